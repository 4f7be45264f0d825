"""What the StaPLR estimators share: fitting a stack, predicting from it, and saying what it found."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from mvdask.cohort.hierarchy import ROOT, Hierarchy
from mvdask.cohort.views import Data
from mvdask.engine.plan import Costed, Machine
from mvdask.engine.planner import plan_with_costs
from mvdask.engine.workspace import Workspace
from mvdask.errors import InputError
from mvdask.models import display
from mvdask.models.analysis import Analysis, OuterFold
from mvdask.models.base import Label
from mvdask.models.cross_fitting import Extras
from mvdask.models.encoded_fold import Method, expected_work
from mvdask.models.explanation import Terms
from mvdask.models.linear import LinearViewsEstimator
from mvdask.models.staplr.attribution import attribute
from mvdask.models.staplr.experiment import FLAT_DEPTHS, Experiment, StackedFit, fit_recipes
from mvdask.models.staplr.fitted import FittedStack, RangeEnd
from mvdask.models.staplr.learners import (
    BaseChoice,
    MetaChoice,
    assign_base,
    assign_meta,
    check_keys,
    check_weighted,
    is_tied_to_nodes,
    seeded,
)
from mvdask.models.staplr.recipe import Recipe
from mvdask.models.staplr.stack import Stack
from mvdask.models.staplr.stacker import Stacker
from mvdask.models.staplr.view_models import ViewModel, predict_outputs

StackOn: TypeAlias = Literal["link", "response"]


class StaPLRModel(LinearViewsEstimator[FittedStack]):
    """Hierarchical StaPLR for any outcome. A subclass has the parameters."""

    base: BaseChoice
    meta: MetaChoice
    stack_on: StackOn
    imputer: BaseEstimator | None
    comparisons: ClassVar[tuple[str, ...]] = ("flat", "views")
    _is_stacked = True

    def _check(self, analysis: Analysis) -> None:
        super()._check(analysis)
        if self.stack_on not in ("response", "link"):
            raise InputError(f"stack_on must be 'response' or 'link', not {self.stack_on!r}.")
        if self.imputer is not None and not hasattr(self.imputer, "transform"):
            raise InputError(f"imputer must be a scikit-learn imputer, such as KNNImputer(), not {self.imputer!r}.")
        hierarchy = Hierarchy(analysis.data.views)
        for name, choice in (("base", self.base), ("meta", self.meta)):
            check_keys(choice, name, hierarchy)
            if analysis.weights is not None:
                check_weighted(choice)

    def _recipe(self, data: Data, method: Method) -> Recipe:
        seed = method.splitter.seed
        return Recipe(
            readers={path: view.reader for path, view in data.views.items()},
            base=assign_base(data.views, data, self.base, method.readout.loss, seed),
            meta=assign_meta(Hierarchy(data.views), self.meta, method.readout.loss, seed),
            link_scale=self.stack_on == "link",
            imputer=None if self.imputer is None else seeded(self.imputer, seed),
        )

    def _fit(self, analysis: Analysis) -> None:
        [fit] = self._fit_together(analysis, [OuterFold.whole(analysis)])
        self._keep_stacks(fit, analysis.data)

    def fit_each(self, analysis: Analysis, folds: Sequence[OuterFold]) -> list[Self]:
        """A fitted copy for each fold of a screened analysis. Their outcomes are of its kind, and they test no one."""
        owns = [fold.of(analysis).take(fold.train) for fold in folds]
        for own in owns:
            self._check(own)
        models = [clone(self) for _ in folds]
        for model, own, fit in zip(models, owns, self._fit_together(analysis, folds)):
            model._note_inputs(own)
            model._keep_stacks(fit, own.data)
        return models

    def _fit_together(self, analysis: Analysis, folds: Sequence[OuterFold]) -> list[StackedFit]:
        method = self._method(analysis.y)
        encoded = [method.encode(analysis, fold) for fold in folds]
        recipe = self._recipe(analysis.data, method)
        if analysis.groups is not None or not isinstance(self.cv, int):
            for fold in encoded:
                for training in fold.trainings:
                    training.folds()  # Such folds can fail, and should before any read.
        return fit_recipes(Stacker(Workspace(analysis.data)), [(recipe, fold) for fold in encoded], "Fitting")

    def _keep_stacks(self, fit: StackedFit, data: Data) -> None:
        """`data` holds the training subjects."""
        self._keep(fit, [FittedStack.of(part, data) for part in fit.parts])
        outputs = [{path: part.nodes[path].out_of_fold for path in data.views} for part in fit.parts]
        self.cv_predictions_ = self._by_class([pd.DataFrame(own, data.subjects) for own in outputs])

    def for_class(self, label: Label) -> Self:
        model = super().for_class(label)
        if hasattr(self, "cv_predictions_"):
            model.cv_predictions_ = self.cv_predictions_[label]
        return model

    def plan_views(self, analysis: Analysis, sets: int, machine: Machine) -> list[Costed]:
        method = self._method(analysis.y)
        trainings = method.encode(analysis, OuterFold.whole(analysis)).trainings
        recipe = self._recipe(analysis.data, method)
        workloads = [
            expected_work(reader, learner, trainings, sets)
            for path, reader in recipe.readers.items()
            for learner in recipe.base[path].for_shape(int(reader.present.sum()), reader.n_features).values()
        ]
        return plan_with_costs(workloads, machine)

    def plan_branches(self, data: Data) -> dict[str, list[str]]:
        return Hierarchy(data.views).children

    def cross_fitting(self, analysis: Analysis, space: Workspace, extras: Extras) -> Experiment:
        method = self._method(analysis.y)
        return Experiment(
            space,
            self._recipe(analysis.data, method),
            self._flat_recipes(analysis.data, method) if "flat" in extras.compare else {},
            extras,
            encode=partial(method.encode, analysis),
            n_responses=method.readout.responses(analysis.y).shape[1],
        )

    def _flat_recipes(self, data: Data, method: Method) -> dict[str, Recipe]:
        """The paper's two-level models. Their new nodes take the defaults where a learner is tied to the old."""
        recipe = self._recipe(data, method)
        family = method.readout.loss
        seed = method.splitter.seed
        base = None if is_tied_to_nodes(self.base) else self.base
        meta = None if is_tied_to_nodes(self.meta) else self.meta
        recipes = {}
        for name, (depth, _) in FLAT_DEPTHS.items():
            nodes = {path.replace("/", ":"): path for path in recipe.hierarchy.cut(depth)}
            branches = set(nodes.values()) - set(data.views)
            portfolios = recipe.base | assign_base(branches, data, base, family, seed)
            recipes[name] = replace(
                recipe,
                readers={leaf: data.joined(path) for leaf, path in nodes.items()},
                base={leaf: portfolios[path] for leaf, path in nodes.items()},
                meta=assign_meta(Hierarchy(nodes), meta, family, seed),
            )
        return recipes

    def _view_outputs(self, data: Data, confounds: np.ndarray | None) -> list[dict[str, np.ndarray]]:
        readers = {path: view.reader for path, view in data.views.items()}
        found = predict_outputs([fit.selected_models() for fit in self.fits_], readers, self.readout_.loss, confounds)
        return [fit.unread_outputs(readers) | own for fit, own in zip(self.fits_, found)]

    def _outputs(self, data: Data, covariates: np.ndarray | None, confounds: np.ndarray | None) -> list[np.ndarray]:
        views = zip(self.fits_, self._view_outputs(data, confounds))
        return [fit.stack.predict(own, len(data.subjects), covariates, confounds) for fit, own in views]

    def _terms(self, data: Data, covariates: np.ndarray | None, confounds: np.ndarray | None) -> list[Terms]:
        return [
            attribute(fit.stack, fit.stack.outputs(own, len(data.subjects), covariates, confounds), covariates)
            for fit, own in zip(self.fits_, self._view_outputs(data, confounds))
        ]

    @property
    def stack_(self) -> Stack:
        """The fitted branches."""
        return self._only_fit("stack_").stack

    @property
    def view_models_(self) -> dict[str, ViewModel | None]:
        """Each view's fitted learner; None if no training subject had the view."""
        return self._only_fit("view_models_").view_models

    @property
    def weights_(self) -> pd.Series | pd.DataFrame:
        """Each view's and branch's weight in its parent."""
        return self._node_column("weight").drop(ROOT)

    @property
    def lambdas_(self) -> pd.Series | pd.DataFrame:
        """The lambda that each node chose. The root's path is "/"."""
        return self._node_column("lambda")

    @property
    def intercepts_(self) -> pd.Series | pd.DataFrame:
        """Each node's intercept; a view's goes with `coefficients(view)`."""
        return self._node_column("intercept")

    @property
    def learner_shares_(self) -> pd.DataFrame:
        """For each view that has several learners, each one's share of its output; NaN for one that it lacks."""
        return self._by_class([fit.learner_shares() for fit in self.fits_])

    def _node_column(self, name: str) -> pd.Series | pd.DataFrame:
        return self._by_class([fit.nodes[name] for fit in self.fits_])

    def mrm(
        self,
        a: RangeEnd = None,
        b: RangeEnd = None,
        c: float | None = None,
        depth: int | None = None,
    ) -> pd.Series | pd.DataFrame:
        """Give the minority report measure: how far the prediction moves as one view's output goes from `a` to `b`.

        Parameters
        ----------
        a, b
            Numbers; or "min" and "max", the ends of each view's out-of-fold predictions. Default: the ends of the
            central 95% of those predictions; or with `stack_on="response"`, 0 and 1, as published.
        c
            Where all other views are held. Default: the mean outcome, or a log relative hazard of 0.
        depth
            Cut the tree at this depth and treat its nodes as the views; 1 is the root's children.

        Returns
        -------
        pandas.Series
            By path, in the outcome's units; for survival it is a log hazard ratio. It is zero for a view that was not
            selected. With three or more classes it is a DataFrame, with a column for each class against the rest.

        Examples
        --------
        >>> model.mrm().nlargest(5)  # doctest: +SKIP
        """
        check_is_fitted(self)
        if depth is not None and depth < 1:
            raise InputError(f"depth must be at least 1, which means the root's children; not {depth}.")
        for end in (a, b):
            if isinstance(end, str) and end not in ("min", "max"):
                raise InputError(f"a and b must be numbers, 'min' or 'max'; not {end!r}.")
        measures = [fit.stack.minority_report(depth, fit.range_end(a), fit.range_end(b), c) for fit in self.fits_]
        return self._by_class([own.rename("mrm").rename_axis("path") for own in measures])

    def summary(self) -> pd.DataFrame:
        """Tabulate the fit.

        Returns
        -------
        pandas.DataFrame
            For each node: its `features`, the `subjects` who have it, those from whom it is `absent`, its
            `empty_cells`, its `lambda`, its `weight` in its parent, and a view's `mrm`. With three or more classes,
            each class's MRM, such as `mrm_AD`, stands in place of the last three. Its `attrs["notes"]` states each
            variable's coding, the groups, the failed scans and the coefficients' scale.

        Examples
        --------
        >>> model.summary().query("weight > 0")  # doctest: +SKIP
        """
        if self._has_many:
            return self._with_notes(self.fits_[0].nodes[display.COUNTS].join(self.mrm().add_prefix("mrm_")))
        return self._with_notes(self.nodes_[[*display.COUNTS, "lambda", "weight"]].assign(mrm=self.mrm()))

    def describe(self) -> str:
        """Describe the fit.

        Returns
        -------
        str
            The summary's notes, and its table as a tree.

        Examples
        --------
        >>> print(model.describe())  # doctest: +SKIP
        """
        summary = self.summary()
        return display.tree_text(self._headline(), summary)

    def _headline(self) -> list[str]:
        selected = f"{len(self.selected_views_)} of {len(self.features_)} views selected."
        lines = [
            self._opening(),
            selected if self.selected_views_ else "Nothing selected: no view adds anything.",
            *self._notes(),
        ]
        lacking = self.fits_[0].nodes.at[ROOT, "absent"]
        if lacking:
            lines.append(f"{lacking:,} subjects have no view at all.")
        return lines

    def _html_repr(self) -> str:
        return display.tree_html(self._headline(), self.summary()) if hasattr(self, "fits_") else super()._html_repr()
