"""One elastic net on all views together, tuned over mixing values and lambdas."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mvdask.cohort.views import AnyReader
from mvdask.engine.grams import Grams, add_grams
from mvdask.engine.inputs import Workspace, shape_of
from mvdask.engine.plan import ViewPlan, plan_gram, plan_sparse_tall, too_large
from mvdask.engine.problem import Problem, naming, scaling_from_format_1
from mvdask.engine.sparse import Streamed
from mvdask.engine.tall import BandedRows
from mvdask.errors import InputError
from mvdask.glm import fitting as glm
from mvdask.glm.batch import LOOSE, TIGHT, Batch
from mvdask.glm.folds import plan_folds
from mvdask.glm.solvers.penalised import PenalisedSolver
from mvdask.glm.solvers.proximal import ProximalPasses, walk_together
from mvdask.glm.solvers.ridge_cg import ridge_losses
from mvdask.glm.solvers.working_set.paths import InMemory, Paths
from mvdask.glm.solvers.working_set.segments import Point, Setup
from mvdask.glm.solvers.working_set.solver import Axes, spread
from mvdask.glm.tuning import TIE
from mvdask.linalg.scaling import Scaling
from mvdask.runtime.graph import Graph, one_blas_thread, recall, remember
from mvdask.runtime.progress import progress_bar
from mvdask.runtime.schemas import saved

LEAST_TALL_CELLS = 2**20  # below this, a graph for each pass over the rows costs more than it saves
LEAST_MIXING = 1e-3  # no lambda makes a ridge null, so its grid starts where this mixing value's would, as in glmnet


@dataclass(frozen=True)
class Grid:
    l1_ratios: np.ndarray  # falling
    n_lambdas: int
    lambda_min_ratio: float
    given: np.ndarray | None = None  # falling

    def lambdas(self, top: float) -> np.ndarray:
        """A row for each mixing value. `top` is the least lambda at which the lasso selects nothing."""
        if self.given is not None:
            return np.tile(self.given, (len(self.l1_ratios), 1))
        tops = (top or 1.0) * (1 + 1e-12) / np.maximum(self.l1_ratios, LEAST_MIXING)
        return np.outer(tops, np.geomspace(1, self.lambda_min_ratio, self.n_lambdas))


@saved(
    "NetFit",
    "lambdas deviances best features scaling coef intercept covariate_weights confound_slopes empty_cells",
    from_format_1=scaling_from_format_1,
)
@dataclass(frozen=True)
class NetFit:
    """eta = intercept + ((x - mean) * factor) @ coef + covariates @ covariate_weights - confounds @ confound_slopes"""

    lambdas: np.ndarray  # (mixing values, lambdas), like `deviances`
    deviances: np.ndarray
    best: np.ndarray  # the chosen row and column
    features: np.ndarray  # those with a coefficient
    scaling: Scaling
    coef: np.ndarray
    intercept: float
    covariate_weights: np.ndarray
    confound_slopes: np.ndarray | None
    empty_cells: np.ndarray  # of each view


def fit_net(space: Workspace, reader: AnyReader, problem: Problem, grid: Grid) -> NetFit:
    key = space.key(reader, problem.key, problem.covariates, grid)
    if (fit := recall("fit_net", key)) is None:
        with naming(reader.path), one_blas_thread():
            fit = remember("fit_net", key, _fit_net(space, reader, problem, grid))
    return fit


def net_setup(problem: Problem) -> Setup:
    """The full fit and its tuners, less any that has one class to train on."""
    folds = plan_folds(problem.splitter, problem.y, problem.groups, stacking=False)
    batch = Batch(problem.family, problem.y, folds, problem.confounds)
    usable = batch.family.has_optimum(batch.y_total, batch.n_train)
    if not batch.n_held_out[usable].any():
        raise InputError(f"cv={problem.splitter.cv!r} leaves no fold with both classes to train on. Use other folds.")
    return Setup(replace(batch, folds=folds.select(usable)), covariates=problem.covariates)


@dataclass(frozen=True)
class Choice:
    """A search's grid and deviances, and the full fit at the best of them."""

    lambdas: np.ndarray
    deviances: np.ndarray
    free_values: np.ndarray  # the intercept, then the covariates' weights
    features: np.ndarray
    coef: np.ndarray


def _fit_net(space: Workspace, reader: AnyReader, problem: Problem, grid: Grid) -> NetFit:
    setup, shape = net_setup(problem), shape_of(reader, len(problem.train))
    from_gram = grid.l1_ratios[-1] == 0 and shape.p > shape.n
    if from_gram and (needed := plan_gram(shape).task_bytes + 16 * shape.n**2) > space.resources.task_bytes:
        raise InputError(f"{too_large(shape, needed, space.resources)} Or leave 0 out of l1_ratios.")
    matrix = Streamed(reader, problem.train, problem.standardize, space.resources)
    is_large = shape.n * shape.p >= LEAST_TALL_CELLS or shape.p > matrix.capacity
    if is_large and (plan := plan_sparse_tall(shape, space.resources)):
        found = _search_by_rows(matrix, setup, grid, plan)
    else:
        found = _search_working_sets(space, matrix, problem, setup, grid, from_gram)
    features, coef, scaling = found.features[found.coef != 0], found.coef[found.coef != 0], matrix.scaling
    slopes = None if problem.confounds is None else setup.batch.confound_slopes(matrix.image(features, coef[None])[0])
    return NetFit(
        found.lambdas, found.deviances, np.array(best_place(found.deviances)), features, scaling.take(features),
 coef, float(found.free_values[0]), found.free_values[1:].copy(), slopes,
        np.array(matrix.empty_cells),
    )  # fmt: skip


def _search_by_rows(matrix: Streamed, setup: Setup, grid: Grid, plan: ViewPlan) -> Choice:
    graph, batch, p = Graph(), setup.batch, matrix.n_features
    source, scaling = graph.persist([graph.share(matrix.reader), graph.share(matrix.scaling)])
    rows = BandedRows(Graph, source, scaling, matrix.subjects, batch, plan, setup.covariates)
    minimiser = ProximalPasses(rows.passes())
    weights = np.arange(1, minimiser.width) <= p
    lambdas = grid.lambdas(PenalisedSolver(minimiser, 1, weights=weights).entry_lambdas()[0])
    with progress_bar("Fitting paths", lambdas.shape[1], "lambda") as bar:
        losses, states = walk_together(minimiser, weights, grid.l1_ratios, lambdas, bar.update)
    row, column = best_place(deviances := _deviances(batch, losses))
    best, solver = states[row, column, None], PenalisedSolver(minimiser, grid.l1_ratios[row], weights=weights)
    solver.solve(np.zeros(1, int), lambdas[row, column, None], best, TIGHT / 10)
    return Choice(lambdas, deviances, np.r_[best[0, 0], best[0, 1 + p :]], np.arange(p), best[0, 1 : 1 + p])


def _search_working_sets(
    space: Workspace, matrix: Streamed, problem: Problem, setup: Setup, grid: Grid, from_gram: bool
) -> Choice:
    paths, ratios = Paths(matrix, setup), grid.l1_ratios
    lambdas, count = grid.lambdas(paths.nulls[0].lam), len(ratios) - from_gram
    total = lambdas[:count].size * len(paths.nulls)
    with progress_bar("Fitting paths", total, "fit") as bar:
        deviances = cross_validate(
            paths, ratios[:count], lambdas[:count], lambda left: bar.update(total - left - bar.n)
        )
    if from_gram:
        grams = add_grams(space, matrix.reader, problem.train, [problem.train], problem.standardize)
        [(curve, ridge)] = space.graph.compute([space.graph.add(tune_ridge, grams, problem.train, setup, lambdas[-1])])
        deviances = np.vstack([deviances, curve])
    row, column = best_place(deviances)
    if row == count:
        return Choice(lambdas, deviances, ridge[0], np.arange(matrix.n_features), matrix.pull_back(ridge[1][None])[0])
    point = final_point(paths, ratios[row], lambdas[row, column])
    return Choice(lambdas, deviances, point.free_values, point.features, point.coef)


def cross_validate(
    paths: Paths, ratios: np.ndarray, lambdas: np.ndarray, report: Callable[[int], object] = int
) -> np.ndarray:
    """Walk every path, and give the deviance of a held-out subject at each mixing value and lambda."""
    fits, grids = range(len(paths.nulls)), dict(zip(ratios.tolist(), lambdas.tolist()))
    paths.settle({(ratio, fit): grid for fit in fits for ratio, grid in grids.items()}, LOOSE, report)
    losses = [sum(paths.at((ratio, fit), lam).loss for fit in fits) for ratio, grid in grids.items() for lam in grid]
    return _deviances(paths.setup.batch, np.reshape(losses, lambdas.shape))


def _deviances(batch: Batch, losses: np.ndarray) -> np.ndarray:
    return 2 * losses / batch.n_held_out.sum()


def best_place(deviances: np.ndarray) -> tuple[np.intp, ...]:
    """Ties go to the sparser model: the larger mixing value, then the larger lambda."""
    return np.unravel_index(np.argmax(deviances <= deviances.min() + TIE), deviances.shape)


def final_point(paths: Paths, ratio: float, lam: float) -> Point:
    paths.settle({(float(ratio), 0): [float(lam)]}, TIGHT / 10)
    return paths.at((float(ratio), 0), float(lam))


def ridge_axes(grams: Grams, subjects: np.ndarray) -> Axes:
    """A subject without any view stands at the mean, and so has a row of zeros."""
    gram, rows = np.zeros((len(subjects),) * 2), np.searchsorted(subjects, grams.subjects)
    if len(rows):
        gram[np.ix_(rows, rows)] = grams.centred(0, grams.subjects, grams.subjects[:0])[0]
    return Axes(gram, glm.FLOAT64_RESOLUTION if grams.is_precise else glm.FLOAT32_RESOLUTION)


def tune_ridge(
    grams: Grams, subjects: np.ndarray, setup: Setup, lambdas: np.ndarray
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """The deviance at each lambda; and at the best one, the unpenalised and the dual coefficients."""
    axes = ridge_axes(grams, subjects)
    paths = Paths(InMemory(axes.scores), setup)
    if setup.covariates is None and axes.scores.size:  # the batched solver, far quicker, penalises every column
        curve = _deviances(setup.batch, ridge_losses(axes.scores, setup.batch, lambdas))
    else:
        [curve] = cross_validate(paths, np.zeros(1), lambdas[None])
    point = final_point(paths, 0, lambdas[best_place(curve)])
    return curve, (point.free_values, axes.dual(spread([point], np.arange(len(axes.energies)))[0]))
