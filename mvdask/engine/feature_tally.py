"""Each feature's pattern and coefficient over many fits of a view, added up span by span so that none is held whole."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvdask.cohort.chunks import CHUNK_COLUMNS
from mvdask.cohort.views import AnyReader, feature_blocks
from mvdask.engine.passes import pass_spans
from mvdask.engine.results import Loadings, ViewFit
from mvdask.engine.set_passes import SetRows, feature_product_span
from mvdask.engine.workspace import Request, Workspace
from mvdask.glm.penalty import Penalty
from mvdask.linalg.scaling import Standardize
from mvdask.runtime.graph import Graph, Ref
from mvdask.runtime.schemas import saved

PRODUCTS_AT_ONCE = 2**22  # features times fits, in one task

Fitted = tuple[Request, ViewFit | Ref[ViewFit]]


@saved("FeatureTally", "fits weights patterns squares n_positive n_negative n_selected")
@dataclass(frozen=True)
class FeatureTally:
    """Sums and counts over some fits, with an entry for each feature. Tallies of different fits add up.

    Each fit's pattern is divided by the standard deviation of its linear predictor, so that lambda does not scale it.
    """

    fits: int
    weights: np.ndarray
    patterns: np.ndarray
    squares: np.ndarray  # of the patterns
    n_positive: np.ndarray  # of the patterns
    n_negative: np.ndarray
    n_selected: np.ndarray

    @staticmethod
    def of(weights: np.ndarray, patterns: np.ndarray) -> "FeatureTally":
        """The tally of two arrays of shape (fits, features)."""
        return FeatureTally(
            fits=len(weights),
            weights=weights.sum(axis=0),
            patterns=patterns.sum(axis=0),
            squares=np.einsum("kp,kp->p", patterns, patterns),
            n_positive=(patterns > 0).sum(axis=0, dtype=np.uint16),
            n_negative=(patterns < 0).sum(axis=0, dtype=np.uint16),
            n_selected=(weights != 0).sum(axis=0, dtype=np.uint16),
        )

    def __add__(self, other: "FeatureTally") -> "FeatureTally":
        return FeatureTally(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def take(self, features: slice) -> "FeatureTally":
        return FeatureTally(self.fits, **{name: sums[features] for name, sums in vars(self).items() if name != "fits"})

    @property
    def mean_weight(self) -> np.ndarray:
        return self.weights / self.fits

    @property
    def mean_pattern(self) -> np.ndarray:
        return self.patterns / self.fits

    @property
    def pattern_sd(self) -> np.ndarray:
        return np.sqrt(np.maximum(self.squares - self.patterns * self.mean_pattern, 0) / max(self.fits - 1, 1))

    @property
    def selected(self) -> np.ndarray:
        """The share of the fits that gave the feature a weight."""
        return self.n_selected / self.fits

    def agreement(self, pattern: np.ndarray) -> np.ndarray:
        """The share of the fits whose pattern has the sign of this one; 0 where this one is 0."""
        return ((pattern > 0) * self.n_positive + (pattern < 0) * self.n_negative) / self.fits


def tally_features(space: Workspace, groups: Sequence[Sequence[Fitted]]) -> list[FeatureTally | None]:
    """For each group of one view's fits, their tally, from one read. None if no linear model was fitted."""
    linear = [[fitted for fitted in group if _is_linear(fitted[0])] for group in groups]
    graph = space.graph
    tallies = iter(graph.compute([_add_tally(graph, group) for group in linear if group], "Each feature's stability"))
    return [next(tallies) if group else None for group in linear]


def _is_linear(request: Request) -> bool:
    return isinstance(request.learner, Penalty) and request.is_trainable


def _add_tally(graph: Graph, group: list[Fitted]) -> Ref[FeatureTally]:
    first = group[0][0]
    rows = [request.rows for request, _ in group]
    sets = [SetRows(own.train, own.train[:0], own.weight) for own in rows]
    fits = [graph.share(fit) if isinstance(fit, ViewFit) else fit for _, fit in group]
    inputs = (first.training.standardize, graph.share(sets), graph.add(loadings_of, fits))
    width = CHUNK_COLUMNS * max(1, PRODUCTS_AT_ONCE // (len(sets) * CHUNK_COLUMNS))
    spans = [
        run
        for span in pass_spans(len(sets[0].train), first.reader.n_features)
        for run in feature_blocks(span.start, span.stop, width)
    ]
    source = graph.share(first.reader)
    return graph.add(join_tallies, [graph.add(tally_span, source, span, *inputs) for span in spans])


def loadings_of(fits: list[ViewFit]) -> list[Loadings | None]:
    return [fit.loadings for fit in fits]


def tally_span(
    reader: AnyReader, span: slice, standardize: Standardize, sets: list[SetRows], loadings: list[Loadings]
) -> FeatureTally:
    duals = [
        np.column_stack([own.pattern_duals, own.coef]) if own.features is None else own.pattern_duals[:, None]
        for own in loadings
    ]
    products = feature_product_span(reader, span, standardize, sets, duals).T
    firsts = np.cumsum([0, *(dual.shape[1] for dual in duals[:-1])])
    weights = np.zeros((len(sets), products.shape[1]), np.float32)
    for weight, own, first in zip(weights, loadings, firsts):
        if own.features is None:
            weight[:] = products[first + 1]
        else:
            within = slice(*np.searchsorted(own.features, [span.start, span.stop]))
            weight[own.features[within] - span.start] = own.coef[within]
    return FeatureTally.of(weights, products[firsts])


def join_tallies(parts: list[FeatureTally]) -> FeatureTally:
    """The tally of runs of features that stand side by side."""
    sums = {name: np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0]) if name != "fits"}
    return FeatureTally(parts[0].fits, **sums)
