"""A stacked model before it is fitted, and after."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from mvdask.cohort.hierarchy import ROOT, Hierarchy
from mvdask.cohort.views import AnyReader
from mvdask.engine.results import ViewFit
from mvdask.engine.training import TrainingSet
from mvdask.models.encoded_fold import base_rate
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
    """A recipe, fitted on one training set. Its outputs are means or log relative hazards."""

    training: TrainingSet
    recipe: Recipe
    nodes: dict[str, ViewFit]  # by path; a branch's `model` is its `Branch`

    @cached_property
    def stack(self) -> Stack:
        return Stack.of(list(self.recipe.readers), self.nodes, self.training.target)

    @property
    def test(self) -> np.ndarray:
        """The root's output for the test subjects."""
        outputs = {path: self.nodes[path].test for path in self.recipe.readers}
        return self._root_output(outputs, len(self.training.test), slice(len(self.training.train), None))

    @property
    def out_of_fold(self) -> np.ndarray:
        """The root's output for the training subjects, from its children's out-of-fold outputs.

        A linear root has too few weights to recognise a subject, so it is not fitted again without each fold.
        """
        if not np.isnan(self.nodes[ROOT].out_of_fold).all():
            return self.nodes[ROOT].out_of_fold
        outputs = {path: self.nodes[path].out_of_fold for path in self.recipe.hierarchy.walk()}
        return self._root_output(outputs, len(self.training.train), slice(len(self.training.train)))

    def view_alone(self, path: str) -> ViewFit:
        """One view's own outputs. Those who lack the view get its mean output."""
        fit = self.nodes[path]
        target = self.training.target
        weights = np.where(np.isnan(fit.out_of_fold), 0, target.weight_or_ones)
        mean = np.average(np.nan_to_num(fit.out_of_fold), weights=weights) if weights.any() else base_rate(target)
        return ViewFit(np.nan_to_num(fit.out_of_fold, nan=mean), np.nan_to_num(fit.test, nan=mean))

    def reach(self, mrm: pd.Series) -> pd.Series:
        """From the views' default MRM, how far each moves the prediction in practice; NaN if it does not."""
        reach = mrm.abs()
        if self.stack.ranges is None:  # from 0 to 1, the MRM takes no account of how far a view's output varies
            reach *= [pd.Series(self.nodes[path].out_of_fold).std() for path in reach.index]
        return reach.where([path in self.stack.used for path in reach.index])

    def _root_output(self, outputs: dict[str, np.ndarray], n: int, rows: slice) -> np.ndarray:
        """`rows` are the places of the `n` subjects in the training set's covariates and confounds."""
        training = self.training
        covariates = None if training.covariates is None else training.covariates[rows]
        confounds = None if training.confounds is None else training.confounds[rows]
        branches = {path: self.nodes[path].model for path in self.recipe.hierarchy.children}
        views = list(self.recipe.readers)
        stack = Stack(views, branches, base_rate(training.target), ranges=None)  # only the MRM needs the ranges
        return stack.predict(outputs, n, covariates, confounds)
