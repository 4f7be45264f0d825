"""A branch of the hierarchy: from its children's outputs to its own, in fitting and in prediction alike."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import BaseEstimator, clone

from mvdask.glm import estimators
from mvdask.glm.backends import fit_features
from mvdask.glm.losses import FAMILIES, POISSON
from mvdask.glm.objective import Objective
from mvdask.glm.penalty import Penalty
from mvdask.models.encoded_fold import base_rate
from mvdask.models.limits import link_limits
from mvdask.models.staplr.confound_effect import ConfoundEffect, learn_confound_effect
from mvdask.runtime.schemas import Fields, saved


def _from_format_1(fields: Fields) -> Fields:
    """Format 1 bounded neither a branch's inputs nor its output, and left the confounds in that output."""
    weights = fields["weights"]
    n_inputs = getattr(fields["estimator"], "n_features_in_", 0) if weights is None else len(weights)
    unset = dict.fromkeys(["limits", "ceiling", "confound_effect", "calibration"])
    return fields | unset | {"n_covariates": max(n_inputs - len(fields["fills"]), 0)}


@saved(
    "Branch",
    "family fills link_scale n_covariates limits ceiling lam intercept weights estimator imputer "
    "confound_effect calibration",
    from_format_1=_from_format_1,
)
@dataclass(frozen=True)
class Branch:
    """A fitted meta learner. Outputs, its children's and its own, are predicted means or log relative hazards."""

    family: str
    fills: np.ndarray  # (children,) what stands in for each child where it is absent
    link_scale: bool
    n_covariates: int
    limits: np.ndarray | None = None  # (2, children) the least and the greatest input, on the link scale
    ceiling: float | None = None  # the greatest output
    lam: float = np.nan
    intercept: float = np.nan
    weights: np.ndarray | None = None  # (children + covariates,)
    estimator: BaseEstimator | None = None  # in place of the weights
    imputer: BaseEstimator | None = None
    confound_effect: ConfoundEffect | None = None  # on the estimator's output
    calibration: "Branch | None" = None  # of what is left of that output

    @property
    def uses(self) -> np.ndarray:
        """Which children can change the output."""
        if self.calibration is not None and not self.calibration.uses.any():
            return np.zeros(len(self.fills), bool)
        if self.weights is None or self.imputer is not None:
            return np.ones(len(self.fills), bool)
        return self.weights[: len(self.fills)] != 0

    def inputs(self, outputs: np.ndarray, covariates: np.ndarray | None) -> np.ndarray:
        """What the learner sees, from the children's (subjects, children) outputs, with NaN where one is absent."""
        if self.imputer is not None and np.isnan(outputs).any():
            outputs = self.imputer.transform(outputs)
        inputs = np.where(np.isnan(outputs), self.fills, outputs)
        if self.link_scale:
            inputs = FAMILIES[self.family].link(inputs)
        if self.limits is not None:
            inputs = np.clip(inputs, *self.limits)
        return inputs if covariates is None else np.hstack([inputs, covariates])

    def predict(
        self, outputs: np.ndarray, covariates: np.ndarray | None = None, confounds: np.ndarray | None = None
    ) -> np.ndarray:
        """The branch's output. Without `confounds`, it is that of a subject whose confounds have no effect."""
        inputs = self.inputs(outputs, covariates)
        if self.estimator is None:
            means = FAMILIES[self.family].mean(self.intercept + inputs @ self.weights)
        else:
            means = estimators.predict_mean(self.estimator, inputs)
        if self.confound_effect is not None and confounds is not None:
            means = self.confound_effect.remove(means, confounds)
        if self.calibration is not None:
            means = self.calibration.predict(means[:, None], covariates)
        return self.bounded(means)

    def bounded(self, means: np.ndarray) -> np.ndarray:
        return means if self.ceiling is None else np.minimum(means, self.ceiling)


@dataclass(frozen=True)
class Stacking:
    """How one branch joins its children."""

    learner: BaseEstimator  # a Penalty's weights are in the children's order
    link_scale: bool
    imputer: BaseEstimator | None = None


def fit_branch(
    outputs: np.ndarray, covariates: np.ndarray | None, objective: Objective, stacking: Stacking
) -> tuple[Branch, np.ndarray]:
    """Fit on the children's (subjects, children) out-of-fold outputs. Returns the branch, and its own such outputs.

    The children are free of confounds already, so the objective has them only for a learner that could find them again.
    """
    branch = _prepare(outputs, 0 if covariates is None else covariates.shape[1], objective, stacking)
    inputs = branch.inputs(outputs, covariates)
    learner = stacking.learner
    if isinstance(learner, Penalty):
        return _fit_weights(branch, inputs, objective, learner)
    estimator, out_of_fold = estimators.fit_all(learner, inputs, objective)
    branch = replace(branch, estimator=estimator)
    if objective.confounds is None:
        return branch, out_of_fold
    # If the estimator learnt nothing but the confounds, the traces that their removal leaves would still rank the
    # subjects. A non-negative lasso keeps what is left only if it predicts, and restores the covariates.
    effect, out_of_fold = learn_confound_effect(out_of_fold, objective)
    lasso = Stacking(Penalty(l1_ratio=1, positive=True), link_scale=True)
    calibration, out_of_fold = fit_branch(out_of_fold[:, None], covariates, replace(objective, confounds=None), lasso)
    return replace(branch, confound_effect=effect, calibration=calibration), out_of_fold


def _fit_weights(
    branch: Branch, inputs: np.ndarray, objective: Objective, learner: Penalty
) -> tuple[Branch, np.ndarray]:
    # A constant column must centre to exactly zero, which its mean does not promise.
    weight = objective.target.weight_or_ones
    centre = np.where(np.ptp(inputs, axis=0) > 0, weight @ inputs / weight.sum(), inputs[0])
    children, covariates = np.split(inputs - centre, [len(branch.fills)], axis=1)
    fit = fit_features(children, replace(objective, covariates=covariates if covariates.size else None), learner)
    weights = np.concatenate([fit.coef, fit.covariate_weights])
    return replace(branch, lam=fit.lam, intercept=fit.intercept - centre @ weights, weights=weights), fit.out_of_fold


def _prepare(outputs: np.ndarray, n_covariates: int, objective: Objective, stacking: Stacking) -> Branch:
    """A branch that has learnt how to fill and bound its inputs, but has no weights yet."""
    family = objective.loss
    weight = objective.target.weight_or_ones
    counts = weight @ ~np.isnan(outputs)
    fills = np.full(len(counts), base_rate(objective.target))
    np.divide(weight @ np.nan_to_num(outputs), counts, out=fills, where=counts > 0)
    branch = Branch(family.name, fills, stacking.link_scale, n_covariates)
    if stacking.imputer is not None:
        # Imputers drop a column that is empty throughout.
        imputer = clone(stacking.imputer).set_output(transform="default").fit(np.where(counts > 0, outputs, fills))
        branch = replace(branch, imputer=imputer)
    if stacking.link_scale:
        branch = replace(branch, limits=link_limits(np.vstack([outputs, fills]), family))
    if stacking.link_scale and family == POISSON:
        # Two to four times the largest count. Rounding keeps that subject's own count out of saved models.
        branch = replace(branch, ceiling=float(2 ** np.ceil(np.log2(2 * max(objective.y.max(), 1)))))
    return branch
