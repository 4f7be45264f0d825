"""The logistic elastic net on all views together: the benchmark of van Loon et al. (2022), section 2.3."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from mvdask.cohort.hierarchy import ROOT, is_within
from mvdask.cohort.views import Data
from mvdask.engine.plan import Costed, Machine, Workload
from mvdask.engine.planner import plan_with_costs
from mvdask.engine.predict import project_views
from mvdask.engine.readers import narrowed
from mvdask.engine.results import linear_predictor
from mvdask.engine.training import TrainingSet
from mvdask.engine.workspace import Workspace
from mvdask.errors import InputError
from mvdask.glm.losses import BINOMIAL
from mvdask.glm.penalty import PenaltyGrid, as_numbers
from mvdask.linalg.learn_scaling import as_standardize
from mvdask.linalg.scaling import Standardize
from mvdask.models import display
from mvdask.models.analysis import Analysis, FoldResult, OuterFold
from mvdask.models.base import Folding, Label, Seed
from mvdask.models.classifier import FITTED_CLASSIFIER, CohortClassifier
from mvdask.models.cross_fitting import Extras
from mvdask.models.elastic_net.search import NetFit, all_views, fit_nets, ridge_row, sparse_rows
from mvdask.models.encoding import Encoding, adjustments, with_ones
from mvdask.models.linear import LinearViewsEstimator
from mvdask.models.reading import ViewChoice
from mvdask.runtime.schemas import saved

MOST_SETTINGS = 20_000
FOLDS_AT_ONCE = 10


@dataclass(frozen=True)
class _Encoded:
    """The engine's form of a training set, with the encodings of its covariates and confounds."""

    fold: OuterFold
    training: TrainingSet
    covariates: Encoding | None
    confounds: Encoding | None


@saved(
    "ElasticNetClassifier",
    "views l1_ratios n_lambdas lambda_min_ratio lambdas cv standardize random_state pos_label",
    f"{FITTED_CLASSIFIER} covariates_ confounds_ net_ l1_ratio_ lambda_ cv_results_ base_rate_ nodes_",
)
class ElasticNetClassifier(LinearViewsEstimator, CohortClassifier):
    """One logistic elastic net on the features of all views, tuned by cross-validated deviance.

    Parameters
    ----------
    views
        For one matrix X, each column's view path. For a cohort or a dict, the views or branches to use.
    l1_ratios
        The mixing values to choose from: 0 is ridge, 1 the lasso.
    n_lambdas, lambda_min_ratio
        Each mixing value gets this many lambdas, falling on a log scale from the least that selects nothing to
        that share of it.
    lambdas
        Values to choose from in place of those, the same for every mixing value.
    cv
        A number of folds or a scikit-learn splitter, for choosing the mixing value and lambda.
    standardize
        How each feature is scaled, on the rows given to `fit`. "robust" squashes heavy tails and bounds extreme
        cells before it standardises. True only standardises, as published. False only centres.
    random_state
        Seeds the folds.
    pos_label
        The case class. Default: the second of `classes_`.

    Attributes
    ----------
    classes_, pos_label_
        The two labels, sorted, and the one that is the case class.
    l1_ratio_, lambda_
        The setting that was chosen.
    cv_results_ : pandas.DataFrame
        The mean held-out `deviance` at each `l1_ratio` and `lambda`.
    intercept_, covariate_weights_
        The unpenalised coefficients.
    selected_views_
        The views with a non-zero coefficient.
    inputs_, failed_scans_
        How the inputs were read, and for each view the ids of the subjects who were treated as lacking it.

    Examples
    --------
    >>> net = ElasticNetClassifier(l1_ratios=[0.5, 1]).fit(cohort, "diagnosis")  # doctest: +SKIP
    >>> net.coefficients(net.selected_views_[0]).nlargest(5)  # doctest: +SKIP
    """

    binary_only = True

    def __init__(
        self,
        views: ViewChoice = None,
        *,
        l1_ratios: ArrayLike = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0),
        n_lambdas: int = 100,
        lambda_min_ratio: float = 0.01,
        lambdas: ArrayLike | None = None,
        cv: Folding = 10,
        standardize: Standardize = "robust",
        random_state: Seed = 0,
        pos_label: Label | None = None,
    ) -> None:
        self.views = views
        self.l1_ratios = l1_ratios
        self.n_lambdas = n_lambdas
        self.lambda_min_ratio = lambda_min_ratio
        self.lambdas = lambdas
        self.cv = cv
        self.standardize = standardize
        self.random_state = random_state
        self.pos_label = pos_label

    def plan_views(self, analysis: Analysis, sets: int, machine: Machine) -> list[Costed]:
        training = self._encode(analysis, OuterFold.whole(analysis)).training
        grids = filter(None, [sparse_rows(self._grid()), ridge_row(self._grid())])
        workloads = [Workload.expected(all_views(analysis.data), grid, training, sets) for grid in grids]
        return [costed for work in workloads for costed in plan_with_costs([work], machine)]

    def cross_fitting(self, analysis: Analysis, space: Workspace, extras: Extras) -> "_NetFolds":
        return _NetFolds(self, analysis, space)

    def _check(self, analysis: Analysis) -> None:
        super()._check(analysis)
        self._grid()

    def _grid(self) -> PenaltyGrid:
        ratios = _falling(self.l1_ratios)
        if not len(ratios) or not ((ratios >= 0) & (ratios <= 1)).all():
            raise InputError(f"l1_ratios must be numbers from 0 to 1, such as [0.5, 1]; not {self.l1_ratios!r}.")
        given = None if self.lambdas is None else _falling(self.lambdas)
        if given is not None and not (len(given) and ((given > 0) & (given < np.inf)).all()):
            raise InputError(f"lambdas must be positive, finite numbers, not {self.lambdas!r}.")
        if not isinstance(self.n_lambdas, Integral) or self.n_lambdas < 2:
            raise InputError(f"n_lambdas must be a whole number, at least 2, not {self.n_lambdas!r}.")
        if not isinstance(self.lambda_min_ratio, Real) or not 0 < self.lambda_min_ratio < 1:
            raise InputError(f"lambda_min_ratio must lie strictly between 0 and 1, not {self.lambda_min_ratio!r}.")
        count = len(ratios) * (self.n_lambdas if given is None else len(given))
        if count > MOST_SETTINGS:
            raise InputError(f"The grid has {count:,} settings, and the limit is {MOST_SETTINGS:,}. Make it coarser.")
        return PenaltyGrid(ratios, int(self.n_lambdas), float(self.lambda_min_ratio), given)

    def _fit(self, analysis: Analysis) -> None:
        encoded = self._encode(analysis, OuterFold.whole(analysis))
        [(net, _)] = fit_nets(Workspace(analysis.data), [encoded.training], self._grid())
        self._keep(net, encoded, analysis.data)

    def _encode(self, analysis: Analysis, fold: OuterFold) -> _Encoded:
        labels = fold.of(analysis).y[fold.train]
        classes = np.unique(labels)
        y = (labels == classes[self.positive_place(classes)]).astype(float)
        encodings, (covariates, confounds) = adjustments(analysis, fold, y)
        training = TrainingSet(
            train=fold.train,
            test=fold.test,
            loss=BINOMIAL,
            y=y,
            groups=None if analysis.groups is None else analysis.groups[fold.train],
            splitter=self._splitter(),
            standardize=as_standardize(self.standardize),
            confounds=with_ones(confounds),
            covariates=covariates,
            is_stacked=False,
        )
        return _Encoded(fold, training, *encodings)

    def _keep(self, net: NetFit, encoded: _Encoded, data: Data) -> None:
        """Set the fitted attributes. `data` holds the training subjects."""
        self.net_ = net
        self.covariates_ = encoded.covariates
        self.confounds_ = encoded.confounds
        l1_ratios = self._grid().l1_ratios
        row, column = net.best
        self.l1_ratio_ = float(l1_ratios[row])
        self.lambda_ = float(net.lambdas[row, column])
        ratios = np.repeat(l1_ratios, net.lambdas.shape[1])
        self.cv_results_ = pd.DataFrame(
            {"l1_ratio": ratios, "lambda": net.lambdas.ravel(), "deviance": net.deviances.ravel()}
        )
        self.base_rate_ = float(encoded.training.y.mean())
        self.nodes_ = self._node_table(data)

    def _shares(self) -> dict[str, tuple[np.ndarray, slice]]:
        """For each view, its features that have a coefficient, and their places in the arrays of `net_`."""
        paths = sorted(self.features_)
        starts = np.cumsum([0, *(self.features_[path].count for path in paths)])
        cuts = np.searchsorted(self.net_.features, starts)
        places = map(slice, cuts, cuts[1:])
        return {path: (self.net_.features[at] - start, at) for path, start, at in zip(paths, starts, places)}

    def _node_table(self, data: Data) -> pd.DataFrame:
        table = display.count_table(data, dict(zip(sorted(data.views), self.net_.empty_cells)))
        own = {path: self.net_.coef[at] for path, (_, at) in self._shares().items()}
        below = [np.concatenate([coef for path, coef in own.items() if is_within(path, node)]) for node in table.index]
        return table.assign(nonzero=[len(coef) for coef in below], l2_norm=[np.linalg.norm(coef) for coef in below])

    def _needed_views(self) -> list[str]:
        return [path for path in self.features_ if self.nodes_.at[path, "nonzero"]]

    def _predict(self, data: Data, covariates: pd.DataFrame | None, confounds: pd.DataFrame | None) -> np.ndarray:
        net = self.net_
        linear = np.zeros(len(data.subjects))
        views = [
            (narrowed(data.views[path].reader, features), net.scaling.take(at), net.coef[at])
            for path, (features, at) in self._shares().items()
            if len(features)
        ]
        for effect in project_views(views):
            linear += np.nan_to_num(effect)  # An absent view stands at its means.
        if self.covariates_ is not None:
            linear += self.covariates_.apply(covariates) @ net.covariate_weights
        removed = None if self.confounds_ is None else with_ones(self.confounds_.apply(confounds))
        return self._by_class(BINOMIAL.mean(linear_predictor(net.intercept, linear, net.confound_slopes, removed)))

    def _by_class(self, case: np.ndarray) -> np.ndarray:
        """Each class's probability, from that of the case class."""
        return np.where(self.classes_ == self.pos_label_, case[:, None], 1 - case[:, None])

    def _details(self) -> dict[str, pd.Series]:
        views = self.nodes_.loc[list(self.features_)].rename_axis("view")
        return {
            "nonzero": views["nonzero"],
            "l2_norm": views["l2_norm"],
            "selected": (self.nodes_["nonzero"].drop(ROOT) > 0).rename_axis("node"),
            "setting": pd.Series({"l1_ratio": self.l1_ratio_, "lambda": self.lambda_}).rename_axis("setting"),
        }

    @property
    def intercept_(self) -> float:
        """The intercept that goes with `coefficients(view)`, with covariates and confounds at their means."""
        net = self.net_
        removed = 0 if net.confound_slopes is None else net.confound_slopes[0]
        return float(net.intercept - net.scaling.mean @ (net.scaling.factor * net.coef) - removed)

    def _covariate_coefficients(self) -> np.ndarray:
        return self.net_.covariate_weights

    def _coefficients(self, view: str, standardized: bool) -> np.ndarray:
        features, at = self._shares()[view]
        values = np.zeros(self.features_[view].count)
        values[features] = self.net_.coef[at] * (1 if standardized else self.net_.scaling.factor[at])
        return values

    def _squashed(self, view: str) -> np.ndarray:
        features, at = self._shares()[view]
        return features[self.net_.scaling.take(at).tails.features]

    def summary(self) -> pd.DataFrame:
        """Tabulate the fit.

        Returns
        -------
        pandas.DataFrame
            For each view and branch: its size, what was missing, and its coefficients' count and L2 norm. Its
            `attrs["notes"]` states each variable's coding, the groups, the failed scans and the coefficients' scale.
        """
        check_is_fitted(self)
        return self._with_notes(self.nodes_)

    def describe(self) -> str:
        """Describe the fit.

        Returns
        -------
        str
            The setting that was chosen, and the summary as a tree.
        """
        table = self.summary()
        lines = [
            f"ElasticNetClassifier of {self.outcome_!r} on {self.n_subjects_:,} subjects. "
            f"Positive class: {self.pos_label_!r} ({self.base_rate_:.1%}).",
            f"Mixing value {self.l1_ratio_:g} and lambda {self.lambda_:.3g}: {len(self.net_.coef):,} features "
            f"selected, in {len(self.selected_views_)} of {len(self.features_)} views.",
            *self._notes(),
        ]
        norms = [float(f"{norm:.3g}") for norm in table.pop("l2_norm")]
        return display.tree_text(lines, table.assign(**{"L2 norm": norms}).rename(columns={"nonzero": "non-zero"}))


@dataclass(frozen=True)
class _NetFolds:
    """The elastic net's `CrossFit`. A unit is one training set."""

    model: ElasticNetClassifier
    analysis: Analysis
    space: Workspace

    def batch_size(self, folds: Sequence[OuterFold]) -> int:
        return FOLDS_AT_ONCE

    def units(self, folds: Sequence[OuterFold]) -> list[_Encoded]:
        return [self.model._encode(self.analysis, fold) for fold in folds]

    def compute(self, units: Sequence[_Encoded], title: str) -> list[FoldResult]:
        nets = fit_nets(self.space.afresh(), [unit.training for unit in units], self.model._grid())
        return [self._result(unit, net, case) for unit, (net, case) in zip(units, nets)]

    def assemble(self, folds: Sequence[OuterFold], computed: list[FoldResult], title: str) -> list[FoldResult]:
        return computed

    def _result(self, encoded: _Encoded, net: NetFit, case: np.ndarray) -> FoldResult:
        train = encoded.fold.of(self.analysis).take(encoded.fold.train)
        fitted = clone(self.model)
        fitted._note_inputs(train)
        fitted._keep(net, encoded, train.data)
        return FoldResult(fitted._by_class(case), details=fitted._details())


def _falling(values: ArrayLike) -> np.ndarray:
    """The distinct numbers, largest first; none if they are not numbers."""
    return np.unique(as_numbers(values))[::-1].copy()
