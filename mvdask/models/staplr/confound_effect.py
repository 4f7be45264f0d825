"""Regress the confounds out of a non-linear learner's output (Dinga et al., 2020).

Removing confounds from the features is enough for a linear learner only. A tree finds them again: in a variance, or in
the shifted values that the removal itself leaves in a discrete feature.
"""

from dataclasses import dataclass, replace

import numpy as np

from mvdask.glm.estimators import Learner
from mvdask.glm.forest import Forest, Trees
from mvdask.glm.losses import FAMILIES, GAUSSIAN
from mvdask.glm.objective import Objective
from mvdask.glm.penalty import Penalty
from mvdask.glm.target import Target
from mvdask.models.limits import link_limits
from mvdask.runtime.schemas import saved

SMOOTHER = Forest(seed=0, n_trees=100, least_leaf=5)
MOST_GAIN = 2.0


def is_linear(learner: Learner) -> bool:
    """Whether the learner's output is linear in its inputs, on some link scale."""
    return isinstance(learner, Penalty) or type(learner).__module__.startswith("sklearn.linear_model.")


@saved("ConfoundEffect", "family limits slopes trees")
@dataclass(frozen=True)
class ConfoundEffect:
    """What the confounds add to an output on the link scale: a linear part, and trees for curves and interactions."""

    family: str
    limits: np.ndarray | None  # (2, 1) the least and the greatest output, on the link scale
    slopes: np.ndarray  # (1 + confounds,)
    trees: Trees | None

    def remove(self, means: np.ndarray, confounds: np.ndarray) -> np.ndarray:
        """`confounds` is (subjects, 1 + confounds), and opens with a column of ones. NaN stays NaN."""
        effect = confounds @ self.slopes
        if self.trees is not None:
            effect = effect + self.trees.predict(confounds[:, 1:])
        return FAMILIES[self.family].mean(self.link(means) - effect)

    def link(self, means: np.ndarray) -> np.ndarray:
        links = FAMILIES[self.family].link(means)
        return links if self.limits is None else np.clip(links, *self.limits)


def learn_confound_effect(out_of_fold: np.ndarray, objective: Objective) -> tuple[ConfoundEffect, np.ndarray]:
    """Learn the effect of the objective's confounds. Returns it, and the out-of-fold outputs without it.

    A learner's outputs for the rows that it was trained on would not do: they follow those rows' outcomes.
    """
    family = objective.loss
    confounds = objective.confounds
    assert confounds is not None
    limits = link_limits(out_of_fold[:, None], family)
    effect = ConfoundEffect(family.name, limits, np.zeros(0), None)
    links = effect.link(out_of_fold)

    weights = objective.target.weight_or_ones
    deviations = links - np.average(links, weights=weights)
    roots = np.sqrt(weights)
    slopes = np.linalg.lstsq(confounds * roots[:, None], deviations * roots, rcond=1e-8)[0]
    residuals = deviations - confounds @ slopes
    target = Target(residuals, objective.target.weight)
    trees, curve = SMOOTHER.cross_fit(confounds[:, 1:], Objective(GAUSSIAN, target, objective.folds))
    # Trees flatten a true curve and invent a false one. Their out-of-fold slope says which this is.
    weighted = weights * curve
    gain = float(np.clip(weighted @ residuals / (weighted @ curve), 0, MOST_GAIN)) if weighted.any() else 0.0
    effect = replace(effect, slopes=slopes, trees=replace(trees, value=gain * trees.value) if gain else None)
    return effect, family.mean(links - confounds @ slopes - gain * curve)
