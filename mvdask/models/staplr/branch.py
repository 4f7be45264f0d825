"""A branch of the hierarchy: from its children's outputs to its own, in fitting and in prediction alike."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from mvdask.glm import estimators
from mvdask.glm.batch import Batch
from mvdask.glm.families import FAMILIES
from mvdask.glm.fitting import fit_features
from mvdask.glm.penalty import Penalty
from mvdask.runtime.schemas import saved


@saved("Branch", "family fills link_scale lam intercept weights estimator imputer")
@dataclass(frozen=True)
class Branch:
    """`weights` has an entry for each child, then for each covariate."""

    family: str
    fills: np.ndarray  # what stands in for each child where it is absent
    link_scale: bool
    lam: float = np.nan
    intercept: float = np.nan
    weights: np.ndarray | None = None
    estimator: Any = None
    imputer: Any = None

    @property
    def uses(self) -> np.ndarray:
        """Which children can change the output."""
        if self.weights is None or self.imputer is not None:
            return np.ones(len(self.fills), bool)
        return self.weights[: len(self.fills)] != 0

    def inputs(self, outputs: np.ndarray, covariates: np.ndarray | None) -> np.ndarray:
        """From the children's outputs, with NaN where one is absent."""
        if self.imputer is not None and np.isnan(outputs).any():
            outputs = self.imputer.transform(outputs)
        outputs = np.where(np.isnan(outputs), self.fills, outputs)
        if self.link_scale:
            outputs = FAMILIES[self.family].link(outputs)
        return outputs if covariates is None else np.hstack([outputs, covariates])

    def predict(self, outputs: np.ndarray, covariates: np.ndarray | None = None) -> np.ndarray:
        inputs, family = self.inputs(outputs, covariates), FAMILIES[self.family]
        if self.estimator is not None:
            return estimators.predict_mean(self.estimator, inputs)
        return family.mean(self.intercept + inputs @ self.weights)


def fit_branch(
    outputs: np.ndarray,
    covariates: np.ndarray | None,
    batch: Batch,
    learner: Any,
    penalty_weights: np.ndarray | None,
    link_scale: bool,
    imputer: Any,
) -> tuple[Branch, np.ndarray]:
    """Fit on the children's out-of-fold outputs. Returns the branch, and its own out-of-fold outputs."""
    seen = ~np.isnan(outputs)
    fills = np.where(seen.any(axis=0), np.nansum(outputs, axis=0) / np.maximum(seen.sum(axis=0), 1), batch.y.mean())
    if imputer is not None:  # imputers drop a column that is empty throughout
        imputer = clone(imputer).set_output(transform="default").fit(np.where(seen.any(axis=0), outputs, fills))
    branch = Branch(batch.family.name, fills, link_scale, imputer=imputer)
    inputs = branch.inputs(outputs, covariates)
    if not isinstance(learner, Penalty):
        estimator, out_of_fold = estimators.fit_all(learner, inputs, batch)
        return replace(branch, estimator=estimator), out_of_fold
    centre = np.where(np.ptp(inputs, axis=0) > 0, inputs.mean(axis=0), inputs[0])
    fit = fit_features(inputs - centre, batch, learner, penalty_weights, inputs.shape[1] - len(fills))
    return replace(branch, lam=fit.lam, intercept=fit.intercept - centre @ fit.coef, weights=fit.coef), fit.out_of_fold
