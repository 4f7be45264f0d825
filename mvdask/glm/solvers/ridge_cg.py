"""Ridge GLMs by preconditioned non-linear conjugate gradients, all fits at once.

One iteration is a matrix product for all fits, in float32, and a Newton step along each fit's direction, in float64.
A state is [intercept, covariates, coefficients, linear predictor]. docs/derivations.md derives the step.
"""

from collections.abc import Sequence

import numpy as np

from mvdask.errors import ConvergenceError
from mvdask.glm.objective import Objective
from mvdask.glm.shrinkage import Shrinkage
from mvdask.glm.solvers import cg_step
from mvdask.glm.solvers.designs import Basis, Design
from mvdask.glm.solvers.newton import Newton
from mvdask.glm.solvers.penalised import PenalisedSolver
from mvdask.glm.solvers.protocol import TIGHT, PathRange, Solution
from mvdask.glm.solvers.warm_starts import RidgePathSolver, Settings

MAX_ITERATIONS = 300
PRECONDITION_EVERY = 12
CARELESS_ITERATIONS = 3  # a fit that needs no more is served well by a bound on the curvature


class RidgeSolver(RidgePathSolver):
    def __init__(self, design: Design, objective: Objective, path_range: PathRange) -> None:
        super().__init__(objective, path_range, design.width)
        self.design = design
        self._compiled = objective.compiled()
        self._free_columns = np.ascontiguousarray(objective.free_columns)
        self._free = slice(0, objective.n_free)
        self._coefficients = slice(objective.n_free, objective.n_free + design.width)

    def coefficients(self, solutions: Sequence[Solution]) -> np.ndarray:
        states = self.states_of(solutions)
        return np.hstack([states[:, self._free], self.design.expand(states[:, self._coefficients])])

    def minimise(self, settings: Settings, states: np.ndarray, tolerance: float) -> np.ndarray:
        if tolerance <= TIGHT:  # the linear predictor is updated, so rounding has crept in along the path
            effects = self.design.matmul(states[:, self._coefficients].astype(np.float32))
            states[:, self._eta] = self.objective.confound_regression.remove(settings.fits, effects)
            states[:, self._eta] += states[:, self._free] @ self._free_columns
        return self.improve(settings, states, tolerance)

    def improve(self, settings: Settings, states: np.ndarray, tolerance: float) -> np.ndarray:
        """`minimise`, taking the states' linear predictors as they are. Any offset in them stays."""
        unfinished = self._iterate(settings, states, tolerance)
        failed = ~np.isfinite(states.sum(axis=1))
        if len(unfinished) or failed.any():
            states[failed] = self.null_states(settings.fits[failed])
            rows = np.union1d(unfinished, np.flatnonzero(failed))
            states[rows] = self._finish(Settings(*(part[rows] for part in settings)), states[rows], tolerance)
        return cg_step.held_out_losses(self._compiled, settings.fits, states)

    def _iterate(self, settings: Settings, states: np.ndarray, tolerance: float) -> np.ndarray:
        """Improve the states in place. Returns the rows that have not converged."""
        design = self.design
        confounds = self.objective.confound_regression
        descent = cg_step.Descent.starting(settings, states, self._free_columns, design.width)
        # Where only the penalty holds a direction, a small gradient can hide a large error in held-out rows.
        leverage = design.mean_variance / 100 if design.can_interpolate else 0.0
        unit = self.objective.unit
        stopping = cg_step.Stopping(tolerance * unit, unit**0.5, leverage, design.is_dual, tolerance <= TIGHT)
        cg_step.start(self._compiled, descent)
        active = np.arange(len(states))
        for iteration in range(MAX_ITERATIONS):
            if iteration % PRECONDITION_EVERY == 0:
                preconditioners = design.preconditioners(descent.curvatures, settings.lambdas)
            if iteration == CARELESS_ITERATIONS:
                stopping = stopping._replace(is_careful=True)
            fits = settings.fits[active]
            gradients = design.rmatmul(confounds.remove_adjoint(fits, descent.slopes[: len(active)]))
            cg_step.add_penalty(descent, active, gradients)
            own = preconditioners if len(active) == len(states) else preconditioners[active]
            steps = design.precondition(gradients, own)
            if confounds.design is not None:
                steps = steps._replace(effects=confounds.remove(fits, steps.effects))
            active = active[: cg_step.advance(self._compiled, descent, active, gradients, steps, stopping)]
            if not len(active):
                break
        return active

    def _finish(self, settings: Settings, states: np.ndarray, tolerance: float) -> np.ndarray:
        """Solve by damped Newton in float64 what the iteration could not."""
        if not isinstance(self.design, Basis):
            raise ConvergenceError(f"the ridge solver did not converge at lambda {settings.lambdas.max():.3g}")
        newton = Newton(self.design.scores, self.objective)
        solutions = np.ascontiguousarray(states[:, : newton.width])
        PenalisedSolver(newton, Shrinkage()).minimise(settings, solutions, tolerance)
        return np.hstack([solutions, newton.linear(settings.fits, solutions)])
