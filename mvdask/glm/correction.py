"""Carry ridge models that were solved on a nearby Gram over to their own (docs/derivations.md).

With the exact product K_f a in hand, (K_f - K) a is an offset. Solving on K with that offset leaves an error that is of
second order in K_f - K, and the step can be repeated.
"""

from dataclasses import replace

import numpy as np

from mvdask.glm.fitting import Models
from mvdask.glm.objective import Objective
from mvdask.glm.solvers.designs import GramOperator, Kernel
from mvdask.glm.solvers.protocol import TIGHT, PathRange
from mvdask.glm.solvers.ridge_cg import RidgeSolver
from mvdask.glm.solvers.warm_starts import Settings

SKETCH_RANK = 32  # few fits take few steps here, so a finer preconditioner would not repay its products


def corrected(models: Models, effects: np.ndarray, gram: GramOperator, objective: Objective) -> Models:
    """One correction. `effects`, of shape (models, rows), is the exact Gram times the models' dual coefficients."""
    objective = objective.select(objective.can_be_fitted())
    fits = np.arange(len(effects))
    free = models.coefficients[:, : objective.n_free]
    linear = free @ objective.free_columns + objective.confound_regression.remove(fits, effects)
    states = np.hstack([models.coefficients, linear])
    design = Kernel(gram, objective.confound_regression, SKETCH_RANK)
    solver = RidgeSolver(design, objective, PathRange.of_ridge(objective, gram.trace, gram.frobenius, gram.n_features))
    solver.improve(Settings(fits, np.zeros(len(fits)), models.lambdas), states, TIGHT)
    coefficients, linear = np.hsplit(states, [models.coefficients.shape[1]])
    return replace(models, coefficients=coefficients.copy(), linear=linear.copy())
