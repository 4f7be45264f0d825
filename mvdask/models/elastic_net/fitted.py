"""What a fitted elastic net keeps for one response."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mvdask.cohort.hierarchy import ROOT, branches_of
from mvdask.cohort.views import Data
from mvdask.engine.predict import project_views
from mvdask.engine.readers import narrowed
from mvdask.models import display
from mvdask.models.elastic_net.search import NetFit
from mvdask.models.explanation import CONFOUNDS, Terms
from mvdask.models.readout import Readout
from mvdask.runtime.schemas import Fields, saved


@saved("FittedNet", "net l1_ratios base_rate widths nodes")
@dataclass(frozen=True)
class FittedNet:
    """A net, with the views that its features belong to."""

    net: NetFit
    l1_ratios: np.ndarray  # Of the rows of the net's grid.
    base_rate: float
    widths: dict[str, int]  # Each view's number of features.
    nodes: pd.DataFrame

    @staticmethod
    def of(net: NetFit, l1_ratios: np.ndarray, base_rate: float, data: Data) -> "FittedNet":
        """`data` holds the training subjects."""
        widths = {path: view.reader.n_features for path, view in data.views.items()}
        table = display.count_table(data, dict(zip(sorted(data.views), net.empty_cells)))
        by_node = defaultdict(list)
        for path, at in _places(net, widths).items():
            for node in (ROOT, *branches_of([path]), path):
                by_node[node].append(net.coef[at])
        below = [np.concatenate(by_node[node]) for node in table.index]
        nodes = table.assign(nonzero=[len(coef) for coef in below], l2_norm=[np.linalg.norm(coef) for coef in below])
        return FittedNet(net, l1_ratios, base_rate, widths, nodes)

    @property
    def l1_ratio(self) -> float:
        return float(self.l1_ratios[self.net.best[0]])

    @property
    def lam(self) -> float:
        return float(self.net.lambdas[tuple(self.net.best)])

    @property
    def intercept(self) -> float:
        """For features in their own units, with covariates and confounds at their means."""
        net = self.net
        return float(self._scaled_intercept - net.scaling.mean @ (net.scaling.factor * net.coef))

    def cv_results(self) -> pd.DataFrame:
        net = self.net
        ratios = np.repeat(self.l1_ratios, net.lambdas.shape[1])
        return pd.DataFrame({"l1_ratio": ratios, "lambda": net.lambdas.ravel(), "deviance": net.deviances.ravel()})

    def details(self) -> dict[str, pd.Series]:
        views = self.nodes.loc[list(self.widths)].rename_axis("view")
        return {
            "nonzero": views["nonzero"],
            "l2_norm": views["l2_norm"],
            "selected": (self.nodes["nonzero"].drop(ROOT) > 0).rename_axis("node"),
            "setting": pd.Series({"l1_ratio": self.l1_ratio, "lambda": self.lam}).rename_axis("setting"),
        }

    def selected_views(self) -> list[str]:
        return [path for path in self.widths if len(self._selected(path))]

    def coefficients(self, view: str, standardized: bool) -> np.ndarray:
        at = self._places[view]
        values = np.zeros(self.widths[view])
        values[self._selected(view)] = self.net.coef[at] * (1 if standardized else self.net.scaling.factor[at])
        return values

    def pattern(self, view: str) -> np.ndarray | None:
        return None if self.net.pattern is None else self.net.pattern[self._spans[view]]

    def squashed(self, view: str) -> np.ndarray:
        return self._selected(view)[self.net.scaling.take(self._places[view]).tails.features]

    def covariate_coefficients(self) -> np.ndarray:
        return self.net.covariate_weights

    def terms(self, data: Data, covariates: np.ndarray | None, confounds: np.ndarray | None) -> Terms:
        """An absent view stands at its means. The confounds are removed from all views at once, so they are a term."""
        net = self.net
        places = {path: self._places[path] for path in self.selected_views()}
        views = [
            (narrowed(data.views[path].reader, self._selected(path)), net.scaling.take(at), net.coef[at])
            for path, at in places.items()
        ]
        effects = dict(zip(places, map(np.nan_to_num, project_views(views))))
        if confounds is not None and net.confound_slopes is not None:
            effects[CONFOUNDS] = -confounds[:, 1:] @ net.confound_slopes[1:]
        added = None if covariates is None else covariates * net.covariate_weights
        return Terms(np.full(len(data.subjects), self._scaled_intercept), effects, added)

    @property
    def _scaled_intercept(self) -> float:
        return self.net.intercept - (0 if self.net.confound_slopes is None else self.net.confound_slopes[0])

    @cached_property
    def _spans(self) -> dict[str, slice]:
        return spans_of(self.widths)

    @cached_property
    def _places(self) -> dict[str, slice]:
        return _places(self.net, self.widths)

    def _selected(self, view: str) -> np.ndarray:
        """The view's features that have a coefficient."""
        return self.net.features[self._places[view]] - self._spans[view].start


def spans_of(widths: dict[str, int]) -> dict[str, slice]:
    """Where each view lies among the features of all, which follow the sorted paths."""
    paths = sorted(widths)
    starts = np.cumsum([0, *(widths[path] for path in paths)])
    return dict(zip(paths, map(slice, starts, starts[1:])))


def _places(net: NetFit, widths: dict[str, int]) -> dict[str, slice]:
    """Where each view lies among the features that have a coefficient."""
    spans = spans_of(widths)
    return {path: slice(*np.searchsorted(net.features, [span.start, span.stop])) for path, span in spans.items()}


def net_from_format_1(fields: Fields) -> Fields:
    """Format 1 had one response, whose parts were the model's own attributes."""
    if "net_" not in fields:
        return fields
    others = {name: value for name, value in fields.items() if name not in ("l1_ratio_", "lambda_")}
    l1_ratios = others.pop("cv_results_")["l1_ratio"].unique()
    widths = {path: features.count for path, features in fields["features_"].items()}
    fit = FittedNet(others.pop("net_"), l1_ratios, others.pop("base_rate_"), widths, others.pop("nodes_"))
    return others | {"fits_": [fit], "readout_": Readout.from_format_1(fields)}
