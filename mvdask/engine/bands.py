"""A tall view as bands of rows on the workers, with one small graph for each pass over them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mvdask.cohort.views import AnyReader, feature_blocks
from mvdask.engine.passes import AnyGraph
from mvdask.engine.plan import ViewPlan
from mvdask.engine.scaled_view import ScaledView
from mvdask.glm.objective import Objective
from mvdask.glm.solvers import row_sums
from mvdask.glm.solvers.row_sums import BandObjective
from mvdask.linalg.scaling import Scaling
from mvdask.runtime.graph import Ref


@dataclass(frozen=True)
class Band:
    """Some training rows. Their values are kept, or else read again for each pass."""

    subjects: np.ndarray
    objective: BandObjective
    covariates: np.ndarray  # (rows, c), where c may be 0
    confounds: np.ndarray
    kept: np.ndarray | None = None

    def __sizeof__(self) -> int:  # what the scheduler weighs when it places a task
        return self.objective.roles.nbytes + (0 if self.kept is None else self.kept.nbytes)

    def values(self, reader: AnyReader, scaling: Scaling) -> np.ndarray:
        """The covariates, the scaled features and the confounds, side by side in float32."""
        if self.kept is not None:
            return self.kept
        scaled = ScaledView(reader, self.subjects, scaling).read()
        if not self.covariates.size and not self.confounds.size:
            return scaled
        return np.hstack([self.covariates, scaled, self.confounds], dtype=np.float32)


class BandedRows:
    """The `Rows` of the streaming solvers. `source` and `scaling` are refs that the workers hold."""

    def __init__(
        self,
        new_graph: Callable[[], AnyGraph],
        source: Ref,
        scaling: Ref,
        train: np.ndarray,
        plan: ViewPlan,
        objective: Objective,
    ) -> None:
        self._new_graph = new_graph
        self._view = (source, scaling)
        nothing = np.zeros((len(train), 0))
        covariates = nothing if objective.covariates is None else objective.covariates
        confounds = nothing if objective.confounds is None else objective.confounds
        graph = new_graph()
        bands = []
        for rows in feature_blocks(0, len(train), plan.rows):
            own = BandObjective(objective.loss, objective.target.take(rows), objective.folds.roles[:, rows])
            band = Band(train[rows], own, covariates[rows], confounds[rows])
            bands.append(graph.add(load_band, band, source, scaling, plan.in_memory))
        self._bands = graph.persist(bands)

    def moments(self) -> np.ndarray:
        return self._total(band_moments)

    def confound_sums(self) -> np.ndarray:
        return self._total(band_confound_sums)

    def loss_sums(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        return self._total(band_loss_sums, fits, states)

    def linear(self, states: np.ndarray) -> np.ndarray:
        graph = self._new_graph()
        return np.hstack(graph.compute([graph.add(band_linear, band, *self._view, states) for band in self._bands]))

    def _total(self, function: Callable[..., np.ndarray], *args: np.ndarray) -> np.ndarray:
        """The sum over the bands, in their order."""
        graph = self._new_graph()
        shared = [graph.share(arg) for arg in args]
        total = None
        for band in self._bands:
            total = graph.add(accumulate, total, graph.add(function, band, *self._view, *shared))
        return graph.compute([total])[0]


def load_band(band: Band, reader: AnyReader, scaling: Scaling, keep: bool) -> Band:
    return replace(band, kept=band.values(reader, scaling)) if keep else band


def band_moments(band: Band, reader: AnyReader, scaling: Scaling) -> np.ndarray:
    values = band.values(reader, scaling)
    columns = values[:, : values.shape[1] - band.confounds.shape[1]]
    weight = band.objective.target.weight
    if weight is not None:
        columns = columns * np.sqrt(weight, dtype=np.float32)[:, None]
    return (columns.T @ columns).astype(float)


def band_confound_sums(band: Band, reader: AnyReader, scaling: Scaling) -> np.ndarray:
    return row_sums.confound_sums(band.objective, band.values(reader, scaling), band.confounds.shape[1])


def band_loss_sums(band: Band, reader: AnyReader, scaling: Scaling, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
    return row_sums.loss_sums(band.objective, band.values(reader, scaling), fits, states)


def band_linear(band: Band, reader: AnyReader, scaling: Scaling, states: np.ndarray) -> np.ndarray:
    return states[:, :1] + states[:, 1:].astype(np.float32) @ band.values(reader, scaling).T


def accumulate(total: np.ndarray | None, term: np.ndarray) -> np.ndarray:
    return term if total is None else total + term
