"""Stacked penalised regression on a hierarchy of views (van Loon et al., 2022)."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from mvdask.cohort.hierarchy import ROOT, Hierarchy
from mvdask.cohort.views import Data
from mvdask.engine.plan import Costed, Machine, Workload
from mvdask.engine.planner import plan_with_costs
from mvdask.engine.results import LinearView, ViewFit
from mvdask.engine.training import TrainingSet
from mvdask.engine.workspace import Workspace
from mvdask.errors import InputError, some
from mvdask.glm.folds import Splitter, plan_folds
from mvdask.glm.losses import BINOMIAL, FAMILIES, Loss
from mvdask.linalg.learn_scaling import as_standardize
from mvdask.linalg.scaling import Standardize
from mvdask.models import display
from mvdask.models.analysis import SMALLEST_CLASS, Analysis, OuterFold, make_analysis
from mvdask.models.base import FITTED, FITTED_CLASSIFIER, CohortClassifier
from mvdask.models.cross_fitting import Extras
from mvdask.models.encoding import Encoding, adjustments, with_ones
from mvdask.models.linear import LinearViewsEstimator
from mvdask.models.staplr import experiment
from mvdask.models.staplr.learners import assign_base, assign_meta, check_keys, is_tied_to_nodes, seeded
from mvdask.models.staplr.recipe import Recipe
from mvdask.models.staplr.stack import Stack
from mvdask.models.staplr.stacker import Stacker
from mvdask.models.staplr.view_models import CompositeView, predict_outputs
from mvdask.runtime.schemas import saved

# `cv_predictions_` is left out, since it holds a value for each subject.
_FITTED = "covariates_ confounds_ stack_ view_models_ nodes_"
_PARAMETERS = """
    Parameters
    ----------
    views
        For one matrix X, each column's view path. For a cohort or a dict, the views or branches to use.
    base, meta
        The learners of the views and of the branches: a `Penalty`, any scikit-learn estimator, or a dict of
        those by path or depth. Defaults: ridge, and the non-negative lasso.
    cv
        A number of folds or a scikit-learn splitter, for stacking and for choosing lambda.
    standardize
        How each feature is scaled, on the rows given to `fit`. "robust" squashes heavy tails and bounds extreme
        cells before it standardises. True only standardises, as published. False only centres.
    stack_on
        What a branch gets from its children: "link", their log-odds or log rates; or "response", as published.
    imputer
        A scikit-learn imputer for the outputs of absent views. Default: their training mean.
    random_state
        Seeds the folds.
"""


class _StaPLR(LinearViewsEstimator):
    base: Any
    meta: Any
    stack_on: str
    imputer: Any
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

    def _training(
        self, analysis: Analysis, fold: OuterFold, splitter: Splitter
    ) -> tuple[TrainingSet, Encoding | None, Encoding | None]:
        """The engine's form of an outer fold, with the encodings of its covariates and confounds."""
        y = self._response(fold.of(analysis).y)[fold.train]
        groups = None if analysis.groups is None else analysis.groups[fold.train]
        encodings, (covariates, confounds) = adjustments(analysis, fold, y)
        settings = (splitter, as_standardize(self.standardize), with_ones(confounds), covariates, not len(fold.test))
        return TrainingSet(fold.train, fold.test, self._family(), y, groups, *settings), encodings[0], encodings[1]

    def _fit(self, analysis: Analysis) -> None:
        everyone, splitter = np.arange(len(analysis.y)), self._splitter()
        training, self.covariates_, self.confounds_ = self._training(
            analysis, OuterFold(everyone, everyone[:0]), splitter
        )
        recipe = self._recipe(analysis.data, splitter.seed)
        if analysis.groups is not None or not isinstance(self.cv, int):  # these can fail, and should before any read
            plan_folds(splitter, training.y, training.groups)
        [nodes] = Stacker(Workspace(analysis.data)).fit([(recipe, training)], "Fitting")
        views = list(recipe.readers)
        self.stack_ = Stack.of(views, nodes, training.y)
        self.view_models_ = {path: nodes[path].model for path in views}
        self.nodes_ = _node_table(nodes, analysis.data, self.stack_)
        self.cv_predictions_ = pd.DataFrame({path: nodes[path].out_of_fold for path in views}, analysis.data.subjects)

    def plan_views(self, analysis: Analysis, sets: int, machine: Machine) -> list[Costed]:
        splitter = self._splitter()
        training = self._training(analysis, OuterFold.whole(analysis), splitter)[0]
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
            training_of=lambda fold: self._training(analysis, fold, splitter)[0],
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
            portfolios = recipe.base | assign_base(
                set(nodes.values()) - set(data.views), data, base, self._family(), seed
            )
            recipes[name] = replace(
                recipe,
                readers={leaf: data.joined(path) for leaf, path in nodes.items()},
                base={leaf: portfolios[path] for leaf, path in nodes.items()},
                meta=assign_meta(Hierarchy(nodes), meta, self._family(), seed),
            )
        return recipes

    def _needed_views(self) -> list[str]:
        used = self.stack_.used()
        return [path for path, model in self.view_models_.items() if path in used and model is not None]

    def _predict(self, data: Data, covariates: pd.DataFrame | None, confounds: pd.DataFrame | None) -> np.ndarray:
        readers = {path: view.reader for path, view in data.views.items() if self.view_models_.get(path) is not None}
        removed = None if self.confounds_ is None else with_ones(self.confounds_.apply(confounds))
        # A view without weight is not read. In a model of format 1, its presence still makes its branch present.
        outputs = {path: np.where(reader.present, self.stack_.base_rate, np.nan) for path, reader in readers.items()}
        outputs |= predict_outputs(
            {path: self.view_models_[path] for path in self._needed_views()}, readers, self._family(), removed
        )
        added = None if self.covariates_ is None else self.covariates_.apply(covariates)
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
        a: float | str | None = None,
        b: float | str | None = None,
        c: float | None = None,
        depth: int | None = None,
    ) -> pd.Series:
        """The minority report measure: how far the prediction moves when one view's output goes from `a` to `b`.

        Parameters
        ----------
        a, b
            Numbers; or "min" and "max", the ends of each view's out-of-fold predictions. Default: the ends of the
            central 95% of those predictions; or with `stack_on="response"`, 0 and 1, as published.
        c
            Where all other views are held. Default: the mean outcome.
        depth
            Cut the tree at this depth and treat its nodes as the views; 1 is the root's children.
        """
        check_is_fitted(self)
        if depth is not None and depth < 1:
            raise InputError(f"depth must be at least 1, which means the root's children; not {depth}.")
        measures = self.stack_.minority_report(depth, self._mrm_end(a), self._mrm_end(b), c)
        return measures.rename("mrm").rename_axis("path")

    def _mrm_end(self, end: float | str | None) -> dict[str, float] | None:
        """One end of the MRM's range, for each node."""
        if end is None:
            return None
        if not isinstance(end, str):
            return dict.fromkeys(self.nodes_.index, end)
        if end not in ("min", "max"):
            raise InputError(f"a and b must be numbers, 'min' or 'max'; not {end!r}.")
        return self.nodes_[end].to_dict()

    def _coefficients(self, view: str, standardized: bool) -> np.ndarray | None:
        if not isinstance(model := self.view_models_[view], LinearView):
            return None
        return model.coef if standardized else model.coef * model.scaling.factor

    def _covariate_coefficients(self) -> np.ndarray | None:
        root = self.stack_.branches[ROOT]
        return None if root is None or root.weights is None else root.weights[len(root.fills) :]

    def summary(self) -> pd.DataFrame:
        """One row for each node: its size, what was missing, its lambda, its weight and a view's MRM."""
        check_is_fitted(self)
        columns = ["features", "subjects", "absent", "empty_cells", "lambda", "weight"]
        return self.nodes_[columns].assign(mrm=self.mrm())

    def describe(self) -> str:
        """The fitted tree as text."""
        return display.tree_text(self._headline(), self.summary())

    def _headline(self) -> list[str]:
        count = len(self.selected_views_)
        lines = [
            f"{type(self).__name__} of {self.outcome_!r} on {self.n_subjects_:,} subjects. {self._about_outcome()}",
            f"{count} of {len(self.features_)} views selected."
            if count
            else "Nothing selected: no view adds anything.",
            *self._about_adjustments(),
        ]
        if lacking := self.nodes_.at[ROOT, "absent"]:
            lines.append(f"{lacking:,} subjects have no view at all.")
        return lines

    def _about_outcome(self) -> str:
        return f"Family: {self._family().name}."

    def _html_repr(self) -> str:
        return display.tree_html(self._headline(), self.summary()) if hasattr(self, "stack_") else super()._html_repr()


def _node_table(nodes: dict[str, ViewFit], data: Data, stack: Stack) -> pd.DataFrame:
    table = display.count_table(data, {path: int(nodes[path].empty_cells.sum()) for path in data.views})
    weights, rows = stack.weights(), []
    for path in table.index:
        fit, model = nodes[path], nodes[path].model
        offset = model.scaling.mean @ (model.scaling.factor * model.coef) if isinstance(model, LinearView) else 0
        ends = np.fmin.reduce(fit.out_of_fold), np.fmax.reduce(fit.out_of_fold)
        rows.append((fit.lam, weights.get(path, np.nan), getattr(model, "intercept", np.nan) - offset, *ends))
    return table.join(pd.DataFrame(rows, table.index, ["lambda", "weight", "intercept", "min", "max"]))


@saved(
    "StaPLRClassifier",
    "views base meta cv standardize stack_on imputer random_state pos_label",
    f"{FITTED_CLASSIFIER} {_FITTED}",
)
class StaPLRClassifier(_StaPLR, CohortClassifier):
    __doc__ = f"""Hierarchical StaPLR for two classes: ridge in each view, stacked by the non-negative lasso.
    {_PARAMETERS}    pos_label
        The case class. Default: the second of `classes_`.
    """
    binary_only = True

    def __init__(
        self,
        views: Any = None,
        *,
        base: Any = None,
        meta: Any = None,
        cv: Any = 10,
        standardize: Standardize = "robust",
        stack_on: str = "link",
        imputer: Any = None,
        random_state: Any = 0,
        pos_label: Any = None,
    ) -> None:
        self.views, self.base, self.meta, self.cv, self.standardize = views, base, meta, cv, standardize
        self.stack_on, self.imputer, self.random_state, self.pos_label = stack_on, imputer, random_state, pos_label

    def _family(self) -> Loss:
        return BINOMIAL

    def _response(self, y: np.ndarray) -> np.ndarray:
        classes = np.sort(pd.unique(y))
        return (y == classes[self.positive_place(classes)]).astype(float)

    def _columns_of(self, means: np.ndarray, y: np.ndarray | None = None) -> np.ndarray:
        positive = self.positive_place(self.classes_ if y is None else np.sort(pd.unique(y)))
        return np.column_stack([1 - means, means] if positive else [means, 1 - means])

    def _about_outcome(self) -> str:
        return f"Positive class: {self.pos_label_!r} ({self.stack_.base_rate:.1%})."


@saved("StaPLRRegressor", "views family base meta cv standardize stack_on imputer random_state", f"{FITTED} {_FITTED}")
class StaPLRRegressor(RegressorMixin, _StaPLR):
    __doc__ = f"""Hierarchical StaPLR for a number or a count.
    {_PARAMETERS}    family
        "gaussian" or "poisson".
    """

    def __init__(
        self,
        views: Any = None,
        *,
        family: str = "gaussian",
        base: Any = None,
        meta: Any = None,
        cv: Any = 10,
        standardize: Standardize = "robust",
        stack_on: str = "link",
        imputer: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.views, self.family, self.base, self.meta, self.cv = views, family, base, meta, cv
        self.standardize, self.stack_on, self.imputer, self.random_state = standardize, stack_on, imputer, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family == "poisson"
        return tags

    def predict(self, X: Any, covariates: Any = None, confounds: Any = None) -> np.ndarray:
        """The expected outcome of each subject."""
        return self._apply(X, covariates, confounds)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R squared. `y` is matched to the subjects as in `fit`."""
        return super().score(X, make_analysis(self._prediction_data(X), y).y, sample_weight)

    def _family(self) -> Loss:
        if self.family not in ("gaussian", "poisson"):
            raise InputError(f"family must be 'gaussian' or 'poisson', not {self.family!r}.")
        return FAMILIES[self.family]

    def _check(self, analysis: Analysis) -> None:
        super()._check(analysis)
        y, name = pd.to_numeric(analysis.y, errors="coerce").astype(float), analysis.outcome
        if len(bad := analysis.y[~np.isfinite(y)]):
            raise InputError(
                f"The outcome {name!r} must be finite numbers, not {some(bad, 3)}. For classes, use a classifier."
            )
        if self._family().name == "poisson" and (y.min() < 0 or np.count_nonzero(y) < SMALLEST_CLASS <= len(y)):
            raise InputError(
                f"A Poisson outcome needs counts: none negative, and {SMALLEST_CLASS} above zero. Check {name!r}."
            )
        if len(y) <= SMALLEST_CLASS:
            raise InputError(f"Nested folds need more than {SMALLEST_CLASS} subjects, and there is {len(y)} sample(s).")
