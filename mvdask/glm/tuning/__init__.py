"""Choose each model's mixing value and lambda by cross-validation, with any solver.

The held-out loss is smooth in log lambda. So `walk` solves only some stops of the `grid`, loosely, and `choice` draws a
spline through them. Where that leaves doubt about the best grid value, it solves the rivals tightly and compares.
docs/derivations.md has the reasoning.
"""

from dataclasses import dataclass

import numpy as np

from mvdask.glm.objective import Objective
from mvdask.glm.penalty import Penalty
from mvdask.glm.solvers.protocol import TIGHT, Solution, Solver
from mvdask.glm.tuning.choice import choose
from mvdask.glm.tuning.grid import Grid
from mvdask.glm.tuning.scouting import ScoutedWalk
from mvdask.glm.tuning.walk import Walk

LEAST_SCOUTED_ROWS = 600  # with fewer, solves are cheap and curves too unlike each other
LEAST_SCOUTS = 5  # to give a standard error


@dataclass(frozen=True)
class DevianceTable:
    """The mean deviance of a held-out row at every setting. Both arrays are (mixing values, lambdas)."""

    lambdas: np.ndarray
    deviances: np.ndarray


@dataclass(frozen=True)
class Tuned:
    solutions: list[Solution]  # of each model, at its chosen setting
    table: DevianceTable | None  # of model 0, if the penalty asks for one


def tune(solver: Solver, penalty: Penalty) -> Tuned:
    """Pick a setting for every model from its tuning fits, and solve the model there."""
    grid = Grid.of(penalty, solver)
    walk = (ScoutedWalk if _is_worth_scouting(grid, solver.objective) else Walk)(solver, grid, penalty.metric)
    walk.run()
    rows, columns = choose(walk, penalty.rule)
    points = [grid.point(np.array([model]), row, column) for model, (row, column) in enumerate(zip(rows, columns))]
    table = DevianceTable(grid.lambdas, 2 * walk.mean_scores(model=0)) if grid.is_tabulated else None
    return Tuned(solver.solve(points, TIGHT / 10), table)


def _is_worth_scouting(grid: Grid, objective: Objective) -> bool:
    """Only a ridge's curve is smooth enough to extrapolate."""
    is_ridge_search = grid.is_open and grid.is_smooth and not grid.l1_ratios.any()
    has_scouts = objective.folds.n_models > 1 and len(objective.folds.tuning_fits_of(0)) >= LEAST_SCOUTS
    return is_ridge_search and has_scouts and objective.n_rows >= LEAST_SCOUTED_ROWS
