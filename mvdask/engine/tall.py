"""Views with far more subjects than features: bands of rows, and one small graph for each pass over them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mvdask.cohort.views import AnyReader, feature_blocks
from mvdask.engine.passes import AnyGraph, add_matmul, add_scaling
from mvdask.engine.plan import ViewPlan
from mvdask.engine.problem import LinearView, Problem, ViewFit, naming
from mvdask.engine.scaled_view import ScaledView
from mvdask.glm import fitting as glm
from mvdask.glm.batch import Batch, Solver
from mvdask.glm.folds import Folds
from mvdask.glm.penalty import Penalty
from mvdask.glm.solvers import streaming
from mvdask.glm.solvers.proximal import tall_solver
from mvdask.linalg.scaling import Scaling
from mvdask.runtime.graph import Inline, Ref


@dataclass(frozen=True)
class Band:
    """Some training rows. Their values are kept, or else read again for each pass."""

    subjects: np.ndarray
    y: np.ndarray
    roles: np.ndarray
    extra: np.ndarray  # columns that follow the features: any covariates, then any confounds
    kept: np.ndarray | None = None

    def __sizeof__(self) -> int:
        return self.roles.nbytes + (0 if self.kept is None else self.kept.nbytes)

    def values(self, reader: AnyReader, scaling: Scaling) -> np.ndarray:
        if self.kept is not None:
            return self.kept
        scaled = ScaledView(reader, self.subjects, scaling).read()
        return np.hstack([scaled, self.extra], dtype=np.float32) if self.extra.size else scaled


def load_band(band: Band, reader: AnyReader, scaling: Scaling, keep: bool) -> Band:
    return replace(band, kept=band.values(reader, scaling)) if keep else band


def band_moments(band: Band, values: np.ndarray, n_confounds: int) -> np.ndarray:
    features = values[:, : values.shape[1] - n_confounds]
    return (features.T @ features).astype(float)


def band_confounds(band: Band, values: np.ndarray, n_confounds: int) -> np.ndarray:
    return streaming.confound_sums(values, band.roles, n_confounds)


def band_sums(band: Band, values: np.ndarray, request: tuple[int, np.ndarray, np.ndarray]) -> np.ndarray:
    return streaming.pass_sums(values, band.y, band.roles, *request)


def band_linear(band: Band, values: np.ndarray, states: np.ndarray) -> np.ndarray:
    return states[:, :1] + states[:, 1:].astype(np.float32) @ values.T


def pass_band(function: Callable[..., np.ndarray], band: Band, reader: AnyReader, scaling: Scaling, *args: Any) -> Any:
    return function(band, band.values(reader, scaling), *args)


def accumulate(total: np.ndarray | None, term: np.ndarray) -> np.ndarray:
    return term if total is None else total + term


class BandedRows:
    def __init__(
        self,
        new_graph: Callable[[], AnyGraph],
        source: Ref,
        scaling: Ref,
        train: np.ndarray,
        batch: Batch,
        plan: ViewPlan,
        covariates: np.ndarray | None = None,
    ) -> None:
        self.new_graph, self.source, self.scaling, self.batch = new_graph, source, scaling, batch
        self.n_covariates, self.n_confounds = (0 if c is None else c.shape[1] for c in (covariates, batch.confounds))
        extra = np.hstack([np.zeros((len(train), 0)), *(c for c in (covariates, batch.confounds) if c is not None)])
        graph, bands = new_graph(), []
        for rows in feature_blocks(0, len(train), plan.rows):
            band = Band(train[rows], batch.y[rows], batch.folds.roles[:, rows], extra[rows])
            bands.append(graph.add(load_band, band, source, scaling, plan.in_memory))
        self.bands = graph.persist(bands)

    def passes(self) -> streaming.Passes:
        confounded = self.total(band_confounds, self.n_confounds) if self.n_confounds else None
        moments = self.total(band_moments, self.n_confounds)
        return streaming.Passes(self, self.batch, moments, confounded, self.n_covariates)

    def total(self, function: Callable[..., np.ndarray], *args: Any) -> np.ndarray:
        """The sum over the bands, in their order."""
        graph, total = self.new_graph(), None
        shared = [graph.share(arg) for arg in args]
        for band in self.bands:
            total = graph.add(
                accumulate, total, graph.add(pass_band, function, band, self.source, self.scaling, *shared)
            )
        return graph.compute([total])[0]

    def sums(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        return self.total(band_sums, (self.batch.family.code, fits, states))

    def linear(self, states: np.ndarray) -> np.ndarray:
        graph = self.new_graph()
        parts = [graph.add(pass_band, band_linear, band, self.source, self.scaling, states) for band in self.bands]
        return np.hstack(graph.compute(parts))


def fit_tall(
    reader: AnyReader,
    problem: Problem,
    folds: Folds,
    penalty: Penalty,
    plan: ViewPlan,
    new_graph: Callable[[], AnyGraph] = Inline,
    key: str = "",
) -> ViewFit:
    """As one task by default; given `Graph`, the bands spread over the workers."""
    sample, graph = problem.on(reader.present), new_graph()
    source = graph.share(reader)
    learnt = add_scaling(graph, source, sample.train, reader.n_features, problem.standardize, key)
    source, held_scaling = graph.persist([source, learnt])
    [scaling] = graph.compute([held_scaling])
    batch = sample.batch(folds)

    def make_solver(usable: Batch) -> Solver:
        return tall_solver(BandedRows(new_graph, source, held_scaling, sample.train, usable, plan).passes(), penalty)

    def linear(coef: np.ndarray, subjects: np.ndarray = sample.train) -> np.ndarray:
        return graph.compute([add_matmul(graph, source, subjects, scaling, coef)])[0]

    with naming(reader.path):
        fit = glm.fit_with(make_solver, batch, penalty) if scaling.factor.any() else glm.constant_fit(batch)
    coef = fit.coef * (scaling.factor != 0) if len(fit.coef) else np.zeros(reader.n_features)
    fit = glm.finished(fit, batch, coef, linear)
    return sample.linear_result(
        fit, linear(coef, sample.test), sample.empty_cells(scaling), LinearView.of(fit, scaling, coef)
    )
