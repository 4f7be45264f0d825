"""What the StaPLR estimators share: fitting a stack, predicting from it, and saying what it found."""

from dataclasses import replace
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from mvdask.cohort.hierarchy import ROOT, Hierarchy
from mvdask.cohort.views import Data
from mvdask.engine.plan import Costed, Machine, Workload
from mvdask.engine.planner import plan_with_costs
from mvdask.engine.results import LinearView, ViewFit
from mvdask.engine.training import TrainingSet
from mvdask.engine.workspace import Workspace
from mvdask.errors import InputError
from mvdask.glm.folds import Splitter, plan_folds
from mvdask.glm.losses import Loss
from mvdask.linalg.learn_scaling import as_standardize
from mvdask.models import display
from mvdask.models.analysis import Analysis, OuterFold
from mvdask.models.cross_fitting import Extras
from mvdask.models.encoding import Encoding, adjustments, with_ones
from mvdask.models.linear import LinearViewsEstimator
from mvdask.models.staplr import experiment
from mvdask.models.staplr.branch import Branch
from mvdask.models.staplr.learners import (
    BaseChoice,
    MetaChoice,
    assign_base,
    assign_meta,
    check_keys,
    is_tied_to_nodes,
    seeded,
)
from mvdask.models.staplr.recipe import Recipe
from mvdask.models.staplr.stack import Stack
from mvdask.models.staplr.stacker import Stacker
from mvdask.models.staplr.view_models import CompositeView, ViewModel, predict_outputs

StackOn: TypeAlias = Literal["link", "response"]
RangeEnd: TypeAlias = float | Literal["min", "max"] | None


class _EncodedFold(NamedTuple):
    """The engine's form of an outer fold, with the encodings of its covariates and confounds."""

    training: TrainingSet
    covariates: Encoding | None
    confounds: Encoding | None


class StaPLRModel(LinearViewsEstimator):
    """Hierarchical StaPLR for any family. A subclass has the parameters, and writes `_family`."""

    base: BaseChoice
    meta: MetaChoice
    stack_on: StackOn
    imputer: BaseEstimator | None
    comparisons: ClassVar[tuple[str, ...]] = ("flat", "views")

    def _family(self) -> Loss:
        raise NotImplementedError

    def _response(self, y: np.ndarray) -> np.ndarray:
        """The outcome as the solvers want it."""
        return y.astype(float)

    def _columns_of(self, means: np.ndarray, y: np.ndarray | None = None) -> np.ndarray:
        """Predicted means in the shape that users get. `y` stands in for the classes of an unfitted model."""
        return means[:, None]

    def _check(self, analysis: Analysis) -> None:
        super()._check(analysis)
        if self.stack_on not in ("response", "link"):
            raise InputError(f"stack_on must be 'response' or 'link', not {self.stack_on!r}.")
        if self.imputer is not None and not hasattr(self.imputer, "transform"):
            raise InputError(f"imputer must be a scikit-learn imputer, such as KNNImputer(), not {self.imputer!r}.")
        for name in ("base", "meta"):
            check_keys(getattr(self, name), name, Hierarchy(analysis.data.views))

    def _recipe(self, data: Data, seed: int) -> Recipe:
        return Recipe(
            readers={path: view.reader for path, view in data.views.items()},
            base=assign_base(data.views, data, self.base, self._family(), seed),
            meta=assign_meta(Hierarchy(data.views), self.meta, self._family(), seed),
            link_scale=self.stack_on == "link",
            imputer=None if self.imputer is None else seeded(self.imputer, seed),
        )

    def _encode(self, analysis: Analysis, fold: OuterFold, splitter: Splitter) -> _EncodedFold:
        y = self._response(fold.of(analysis).y)[fold.train]
        encodings, (covariates, confounds) = adjustments(analysis, fold, y)
        training = TrainingSet(
            train=fold.train,
            test=fold.test,
            loss=self._family(),
            y=y,
            groups=None if analysis.groups is None else analysis.groups[fold.train],
            splitter=splitter,
            standardize=as_standardize(self.standardize),
            confounds=with_ones(confounds),
            covariates=covariates,
            keep_models=not len(fold.test),
        )
        return _EncodedFold(training, *encodings)

    def _fit(self, analysis: Analysis) -> None:
        splitter = self._splitter()
        training, self.covariates_, self.confounds_ = self._encode(analysis, OuterFold.whole(analysis), splitter)
        recipe = self._recipe(analysis.data, splitter.seed)
        if analysis.groups is not None or not isinstance(self.cv, int):
            plan_folds(splitter, training.y, training.groups)  # Such folds can fail, and should before any read.
        [nodes] = Stacker(Workspace(analysis.data)).fit([(recipe, training)], "Fitting")
        views = list(recipe.readers)
        self.stack_ = Stack.of(views, nodes, training.y)
        self.view_models_: dict[str, ViewModel | None] = {path: nodes[path].model for path in views}
        self.nodes_ = _node_table(nodes, analysis.data, self.stack_)
        self.cv_predictions_ = pd.DataFrame({path: nodes[path].out_of_fold for path in views}, analysis.data.subjects)

    def plan_views(self, analysis: Analysis, sets: int, machine: Machine) -> list[Costed]:
        splitter = self._splitter()
        training = self._encode(analysis, OuterFold.whole(analysis), splitter).training
        recipe = self._recipe(analysis.data, splitter.seed)
        workloads = [
            Workload.expected(reader, learner, training, sets)
            for path, reader in recipe.readers.items()
            for learner in recipe.base[path].for_shape(int(reader.present.sum()), reader.n_features).values()
        ]
        return plan_with_costs(workloads, machine)

    def cross_fitting(self, analysis: Analysis, space: Workspace, extras: Extras) -> experiment.Experiment:
        splitter = self._splitter()
        return experiment.Experiment(
            space,
            self._recipe(analysis.data, splitter.seed),
            self._flat_recipes(analysis.data, splitter.seed) if "flat" in extras.compare else {},
            extras,
            training_of=lambda fold: self._encode(analysis, fold, splitter).training,
            shape=lambda means: self._columns_of(means, analysis.y),
        )

    def _flat_recipes(self, data: Data, seed: int) -> dict[str, Recipe]:
        """The paper's two-level models. Their new nodes take the defaults where a learner is tied to the old."""
        recipe = self._recipe(data, seed)
        base = None if is_tied_to_nodes(self.base) else self.base
        meta = None if is_tied_to_nodes(self.meta) else self.meta
        recipes = {}
        for name, (depth, _) in experiment.FLAT_DEPTHS.items():
            nodes = {path.replace("/", ":"): path for path in recipe.hierarchy.cut(depth)}
            branches = set(nodes.values()) - set(data.views)
            portfolios = recipe.base | assign_base(branches, data, base, self._family(), seed)
            recipes[name] = replace(
                recipe,
                readers={leaf: data.joined(path) for leaf, path in nodes.items()},
                base={leaf: portfolios[path] for leaf, path in nodes.items()},
                meta=assign_meta(Hierarchy(nodes), meta, self._family(), seed),
            )
        return recipes

    def _selected_models(self) -> dict[str, ViewModel]:
        used = self.stack_.used()
        return {path: model for path, model in self.view_models_.items() if path in used and model is not None}

    def _needed_views(self) -> list[str]:
        return list(self._selected_models())

    def _predict(self, data: Data, covariates: pd.DataFrame | None, confounds: pd.DataFrame | None) -> np.ndarray:
        readers = {path: view.reader for path, view in data.views.items() if self.view_models_.get(path) is not None}
        added = None if self.covariates_ is None else self.covariates_.apply(covariates)
        removed = None if self.confounds_ is None else with_ones(self.confounds_.apply(confounds))
        # A view without weight is not read. In a model of format 1, its presence still makes its branch present.
        outputs = {path: np.where(reader.present, self.stack_.base_rate, np.nan) for path, reader in readers.items()}
        outputs |= predict_outputs(self._selected_models(), readers, self._family(), removed)
        return self._columns_of(self.stack_.predict(outputs, len(data.subjects), added, removed))

    @property
    def weights_(self) -> pd.Series:
        """Each view's and branch's weight in its parent."""
        return self.nodes_["weight"].drop(ROOT)

    @property
    def lambdas_(self) -> pd.Series:
        """The lambda that each node chose. The root's path is "/"."""
        return self.nodes_["lambda"]

    @property
    def intercepts_(self) -> pd.Series:
        """Each node's intercept; a view's goes with `coefficients(view)`."""
        return self.nodes_["intercept"]

    @property
    def learner_shares_(self) -> pd.DataFrame:
        """For each view that has several learners, each one's share of its output; NaN for one that it lacks."""
        shares = {
            path: {member.name: member.share for member in model.members}
            for path, model in self.view_models_.items()
            if isinstance(model, CompositeView) and len(model.members) > 1
        }
        return pd.DataFrame(list(shares.values()), pd.Index(shares, name="view"))

    def mrm(
        self,
        a: RangeEnd = None,
        b: RangeEnd = None,
        c: float | None = None,
        depth: int | None = None,
    ) -> pd.Series:
        """Give the minority report measure: how far the prediction moves as one view's output goes from `a` to `b`.

        Parameters
        ----------
        a, b
            Numbers; or "min" and "max", the ends of each view's out-of-fold predictions. Default: the ends of the
            central 95% of those predictions; or with `stack_on="response"`, 0 and 1, as published.
        c
            Where all other views are held. Default: the mean outcome.
        depth
            Cut the tree at this depth and treat its nodes as the views; 1 is the root's children.

        Returns
        -------
        pandas.Series
            By path, in the outcome's units. It is zero for a view that was not selected.

        Examples
        --------
        >>> model.mrm().nlargest(5)  # doctest: +SKIP
        """
        check_is_fitted(self)
        if depth is not None and depth < 1:
            raise InputError(f"depth must be at least 1, which means the root's children; not {depth}.")
        measures = self.stack_.minority_report(depth, self._mrm_end(a), self._mrm_end(b), c)
        return measures.rename("mrm").rename_axis("path")

    def _mrm_end(self, end: RangeEnd) -> dict[str, float] | None:
        """One end of the MRM's range, for each node."""
        if end is None:
            return None
        if not isinstance(end, str):
            return dict.fromkeys(self.nodes_.index, end)
        if end not in ("min", "max"):
            raise InputError(f"a and b must be numbers, 'min' or 'max'; not {end!r}.")
        return self.nodes_[end].to_dict()

    def _coefficients(self, view: str, standardized: bool) -> np.ndarray | None:
        model = self.view_models_[view]
        if not isinstance(model, LinearView):
            return None
        return model.coef if standardized else model.coef * model.scaling.factor

    def _squashed(self, view: str) -> np.ndarray:
        model = self.view_models_[view]
        return model.scaling.tails.features if isinstance(model, LinearView) else np.zeros(0, int)

    def _covariate_coefficients(self) -> np.ndarray | None:
        root = self.stack_.root.calibration or self.stack_.root
        return None if root.weights is None else root.weights[len(root.fills) :]

    def summary(self) -> pd.DataFrame:
        """Tabulate the fit.

        Returns
        -------
        pandas.DataFrame
            For each node: its `features`, the `subjects` who have it, those from whom it is `absent`, its
            `empty_cells`, its `lambda`, its `weight` in its parent, and a view's `mrm`. Its `attrs["notes"]` states
            each variable's coding, the groups, the failed scans and the coefficients' scale.

        Examples
        --------
        >>> model.summary().query("weight > 0")  # doctest: +SKIP
        """
        check_is_fitted(self)
        columns = ["features", "subjects", "absent", "empty_cells", "lambda", "weight"]
        return self._with_notes(self.nodes_[columns].assign(mrm=self.mrm()))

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
            f"{type(self).__name__} of {self.outcome_!r} on {self.n_subjects_:,} subjects. {self._about_outcome()}",
            selected if self.selected_views_ else "Nothing selected: no view adds anything.",
            *self._notes(),
        ]
        lacking = self.nodes_.at[ROOT, "absent"]
        if lacking:
            lines.append(f"{lacking:,} subjects have no view at all.")
        return lines

    def _about_outcome(self) -> str:
        return f"Family: {self._family().name}."

    def _html_repr(self) -> str:
        return display.tree_html(self._headline(), self.summary()) if hasattr(self, "stack_") else super()._html_repr()


def _node_table(nodes: dict[str, ViewFit], data: Data, stack: Stack) -> pd.DataFrame:
    table = display.count_table(data, {path: int(nodes[path].empty_cells.sum()) for path in data.views})
    weights = stack.weights()
    rows = [
        {
            "lambda": nodes[path].lam,
            "weight": weights.get(path, np.nan),
            "intercept": _intercept(nodes[path].model),
            "min": np.fmin.reduce(nodes[path].out_of_fold),
            "max": np.fmax.reduce(nodes[path].out_of_fold),
        }
        for path in table.index
    ]
    return table.join(pd.DataFrame(rows, table.index))


def _intercept(model: ViewModel | Branch | None) -> float:
    """A node's intercept for inputs in their own units; NaN if it has none."""
    if isinstance(model, LinearView):
        return float(model.intercept - model.scaling.mean @ (model.scaling.factor * model.coef))
    return model.intercept if isinstance(model, Branch) else np.nan
