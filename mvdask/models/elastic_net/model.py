"""What the elastic nets share: the grid, the fit, and saying what it found."""

from functools import partial
from numbers import Integral, Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mvdask.cohort.views import Data
from mvdask.engine.plan import Costed, Machine
from mvdask.engine.planner import plan_with_costs
from mvdask.engine.workspace import Workspace
from mvdask.errors import InputError
from mvdask.glm.penalty import PenaltyGrid, as_numbers
from mvdask.models import display
from mvdask.models.analysis import Analysis, OuterFold
from mvdask.models.cross_fitting import Extras
from mvdask.models.elastic_net.fitted import FittedNet
from mvdask.models.elastic_net.outer_folds import NetFolds, fit_folds, fitted_nets
from mvdask.models.elastic_net.search import all_views, ridge_row, sparse_rows
from mvdask.models.encoded_fold import expected_work
from mvdask.models.explanation import Terms
from mvdask.models.linear import LinearViewsEstimator

MOST_SETTINGS = 20_000


class ElasticNetModel(LinearViewsEstimator[FittedNet]):
    """One elastic net on the features of all views, for any outcome. A subclass has the parameters."""

    l1_ratios: ArrayLike
    n_lambdas: int
    lambda_min_ratio: float
    lambdas: ArrayLike | None
    _is_stacked = False

    def plan_views(self, analysis: Analysis, sets: int, machine: Machine) -> list[Costed]:
        trainings = self._method(analysis.y).encode(analysis, OuterFold.whole(analysis)).trainings
        grids = filter(None, [sparse_rows(self._grid()), ridge_row(self._grid())])
        workloads = [expected_work(all_views(analysis.data), grid, trainings, sets) for grid in grids]
        return [costed for work in workloads for costed in plan_with_costs([work], machine)]

    def cross_fitting(self, analysis: Analysis, space: Workspace, extras: Extras) -> NetFolds:
        method = self._method(analysis.y)
        n_responses = method.readout.responses(analysis.y).shape[1]
        return NetFolds(space, self._grid(), extras, partial(method.encode, analysis), n_responses)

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
        grid = self._grid()
        whole = self._method(analysis.y).encode(analysis, OuterFold.whole(analysis))
        [fit] = fit_folds(Workspace(analysis.data), [whole], grid)
        self._keep(fit, fitted_nets(fit, grid, analysis.data))

    def _terms(self, data: Data, covariates: np.ndarray | None, confounds: np.ndarray | None) -> list[Terms]:
        return [fit.terms(data, covariates, confounds) for fit in self.fits_]

    def _outputs(self, data: Data, covariates: np.ndarray | None, confounds: np.ndarray | None) -> list[np.ndarray]:
        return [self.readout_.loss.mean(terms.total) for terms in self._terms(data, covariates, confounds)]

    def _each_class(self, name: str) -> float | pd.Series:
        if self._has_many:
            return pd.Series([getattr(fit, name) for fit in self.fits_], pd.Index(self.classes_, name="class"))
        return float(getattr(self.fits_[0], name))

    @property
    def l1_ratio_(self) -> float | pd.Series:
        """The mixing value that was chosen."""
        return self._each_class("l1_ratio")

    @property
    def lambda_(self) -> float | pd.Series:
        """The lambda that was chosen."""
        return self._each_class("lam")

    @property
    def intercept_(self) -> float | pd.Series:
        """The intercept that goes with `coefficients(view)`, with covariates and confounds at their means."""
        return self._each_class("intercept")

    @property
    def cv_results_(self) -> pd.DataFrame:
        """The mean held-out `deviance` at each `l1_ratio` and `lambda`."""
        return self._by_class([fit.cv_results() for fit in self.fits_])

    def summary(self) -> pd.DataFrame:
        """Tabulate the fit.

        Returns
        -------
        pandas.DataFrame
            For each view and branch: its size, what was missing, and its coefficients' count and L2 norm. With three
            or more classes, each class's count, such as `nonzero_AD`, stands in place of the last two. Its
            `attrs["notes"]` states each variable's coding, the groups, the failed scans and the coefficients' scale.

        Examples
        --------
        >>> net.summary().query("nonzero > 0")  # doctest: +SKIP
        """
        if not self._has_many:
            return self._with_notes(self.nodes_)
        counts = self._by_class([fit.nodes["nonzero"] for fit in self.fits_])
        return self._with_notes(self.fits_[0].nodes[display.COUNTS].join(counts.add_prefix("nonzero_")))

    def describe(self) -> str:
        """Describe the fit.

        Returns
        -------
        str
            The setting that was chosen, and the summary as a tree.

        Examples
        --------
        >>> print(net.describe())  # doctest: +SKIP
        """
        table = self.summary()
        settings = [
            f"Mixing value {fit.l1_ratio:g} and lambda {fit.lam:.3g}: {len(fit.net.coef):,} features selected, "
            f"in {len(fit.selected_views())} of {len(self.features_)} views."
            for fit in self.fits_
        ]
        if self._has_many:
            settings = [f"Class {label!r}. {line}" for label, line in zip(self.classes_.tolist(), settings)]
        return display.tree_text([self._opening(), *settings, *self._notes()], table)


def _falling(values: ArrayLike) -> np.ndarray:
    """The distinct numbers, largest first; none if they are not numbers."""
    return np.unique(as_numbers(values))[::-1].copy()
