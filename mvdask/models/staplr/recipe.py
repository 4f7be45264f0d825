"""A stacked model before it is fitted, and after."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from mvdask.cohort.hierarchy import Hierarchy
from mvdask.cohort.views import AnyReader
from mvdask.engine.results import ViewFit
from mvdask.engine.training import TrainingSet
from mvdask.models.staplr.portfolio import Portfolio
from mvdask.models.staplr.stack import Stack


@dataclass(frozen=True)
class Recipe:
    """A stacked model, before it meets a training set."""

    readers: dict[str, AnyReader]  # for each leaf
    base: dict[str, Portfolio]  # for each leaf
    meta: dict[str, BaseEstimator]  # for each branch; penalty weights are by child path
    link_scale: bool
    imputer: BaseEstimator | None = None

    @cached_property
    def hierarchy(self) -> Hierarchy:
        return Hierarchy(self.readers)

    def only(self, leaves: list[str]) -> "Recipe":
        """The same model, had only these leaves been collected."""
        return replace(self, readers={path: self.readers[path] for path in leaves})


@dataclass(frozen=True)
class FittedRecipe:
    """A recipe, fitted on one training set. Predictions are means, for that set's test subjects."""

    training: TrainingSet
    recipe: Recipe
    nodes: dict[str, ViewFit]  # by path; a branch's `model` is its `Branch`

    @cached_property
    def stack(self) -> Stack:
        return Stack.of(list(self.recipe.readers), self.nodes, self.training.y)

    def predict(self) -> np.ndarray:
        training = self.training
        outputs = {path: self.nodes[path].test for path in self.recipe.readers}
        covariates = None if training.covariates is None else training.covariates[len(training.train) :]
        confounds = None if training.confounds is None else training.confounds[len(training.train) :]
        branches = {path: self.nodes[path].model for path in self.recipe.hierarchy.children}
        stack = Stack(list(outputs), branches, float(training.y.mean()), ranges=None)  # only the MRM needs the ranges
        return stack.predict(outputs, len(training.test), covariates, confounds)

    def view_alone(self, path: str) -> np.ndarray:
        """One view's own predictions. Those who lack the view get its mean output."""
        fit = self.nodes[path]
        seen = fit.out_of_fold[~np.isnan(fit.out_of_fold)]
        return np.where(np.isnan(fit.test), seen.mean() if len(seen) else self.training.y.mean(), fit.test)

    def mrm(self, depth: int | None = None) -> pd.Series:
        """The default minority report measure of each view, or of each node at `depth`."""
        return self.stack.minority_report(depth)

    def ranks(self) -> pd.Series:
        """Each view's place by how far it moves the prediction in practice, from 1; NaN if it does not."""
        reach = self.mrm().abs()
        if self.stack.ranges is None:  # from 0 to 1, the MRM takes no account of how far a view's output varies
            reach *= [pd.Series(self.nodes[path].out_of_fold).std() for path in reach.index]
        used = self.stack.used()
        return reach.where([path in used for path in reach.index]).rank(ascending=False, method="first")
