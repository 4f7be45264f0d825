"""Several learners for one view: which they are, and the weighted mean that joins their predictions."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.optimize import nnls
from sklearn.base import BaseEstimator

from mvdask.glm.estimators import Learner
from mvdask.glm.folds import HELD_OUT, TRAIN, Folds
from mvdask.glm.forest import Forest
from mvdask.glm.gaussian_kernel import GaussianKernel
from mvdask.glm.penalty import Penalty

# What "flexible" adds to ridge depends on the view's shape alone, so that results do not depend on the machine.
FEWEST_SUBJECTS = 20
MOST_FEATURES = 20_000
MOST_CELLS = 2**24
MOST_KERNEL_SUBJECTS = 10_000
MOST_SUBJECTS_PER_SPARSE_FEATURE = 10  # with more, a sparse penalty fits much as ridge does

PRIOR_SD = 0.5  # of each weight, about an equal share


@dataclass(frozen=True)
class Listed:
    """The learners that a user gave, whatever the view's size."""

    learners: tuple[BaseEstimator, ...]

    def for_shape(self, n: int, p: int) -> dict[str, Learner]:
        """The learners by name, for a view of `n` training subjects and `p` features."""
        return {f"{place}: {type(learner).__name__}": learner for place, learner in enumerate(self.learners)}


@dataclass(frozen=True)
class Flexible:
    """A learner for each common shape of signal: spread thinly, held by few features, in steps, or smoothly curved."""

    seed: int

    def for_shape(self, n: int, p: int) -> dict[str, Learner]:
        """The learners by name, for a view of `n` training subjects and `p` features."""
        learners: dict[str, Learner] = {"ridge": Penalty()}
        if n < FEWEST_SUBJECTS or p > MOST_FEATURES or n * p > MOST_CELLS:
            return learners
        if n <= MOST_SUBJECTS_PER_SPARSE_FEATURE * p:
            learners["elastic net"] = Penalty(l1_ratio=0.5)
        learners["trees"] = Forest(self.seed)
        if n <= MOST_KERNEL_SUBJECTS:
            learners["kernel"] = GaussianKernel(self.seed)
        return learners


Portfolio: TypeAlias = Listed | Flexible


def fit_shares(
    outputs: np.ndarray, y: np.ndarray, folds: Folds, sample_weight: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Weigh the learners by their (subjects, learners) out-of-fold outputs.

    Returns the weights, and the view's out-of-fold outputs, for which each fold's weights come from the other folds.
    """
    errors = outputs - y[:, None]
    if sample_weight is not None and sample_weight.any():
        errors *= np.sqrt(sample_weight / sample_weight.mean())[:, None]
    totals = np.zeros(len(y))
    counts = np.zeros(len(y))
    for roles in folds.roles[1 : folds.n_models]:
        held_out = roles == HELD_OUT
        totals[held_out] += outputs[held_out] @ _shares(errors[roles == TRAIN])
        counts += held_out
    return _shares(errors), totals / counts


def _shares(errors: np.ndarray) -> np.ndarray:
    """The w >= 0 with sum(w) = 1 that minimises |errors @ w|² / s² + |w|² / PRIOR_SD², for (subjects, learners).

    s² is the best learner's mean squared error. The second term pulls towards equal shares, which are hard to beat
    until the subjects are many.
    """
    count = errors.shape[1]
    if not errors.any():
        return np.full(count, 1 / count)
    squared_errors = np.mean(errors**2, axis=0)
    spread = np.sqrt(max(squared_errors.min(), 1e-12 * squared_errors.max()))
    # As the weights add up to 1, the objective is |A w|². Its minimiser on the simplex is the v >= 0 that minimises
    # |A v|² + (sum(v) - 1)², rescaled.
    design = np.vstack([errors / spread, np.eye(count) / PRIOR_SD]) / np.sqrt(len(errors))
    weights = nnls(np.vstack([design, np.ones(count)]), np.r_[np.zeros(len(design)), 1])[0]
    return weights / weights.sum()
