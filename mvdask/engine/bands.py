"""A tall view as bands of rows on the workers, with one small graph for each pass over them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import getitem

import numpy as np

from mvdask.cohort.views import AnyReader, feature_blocks
from mvdask.engine.passes import AnyGraph, add_running_sum
from mvdask.engine.plan import ViewPlan
from mvdask.engine.scaled_view import ScaledView
from mvdask.glm.objective import Objective
from mvdask.glm.solvers import row_sums
from mvdask.glm.solvers.row_sums import BandObjective
from mvdask.linalg.scaling import Scaling
from mvdask.runtime.graph import Ref

LEAST_COUPLED_CELLS = 2**20  # fits times rows, whose slopes one task finds where the loss is no sum over rows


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
    """The `Rows` of the streaming solvers. The workers hold `source` and `scaling`."""

    def __init__(
        self,
        new_graph: Callable[[], AnyGraph],
        source: Ref[AnyReader],
        scaling: Ref[Scaling],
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
        self._runs = feature_blocks(0, len(train), plan.rows)
        for rows in self._runs:
            band = Band(train[rows], BandObjective.of(objective, rows), covariates[rows], confounds[rows])
            bands.append(graph.add(load_band, band, source, scaling, plan.in_memory))
        self._is_separable = objective.loss.separable
        whole = None if self._is_separable else BandObjective.of(objective, slice(None))
        refs: list[Ref] = [graph.share(whole), *bands]
        self._whole, *self._bands = graph.persist(refs)
        self._half_of_the_fits = len(objective.folds.model) // 2
        self._is_in_one_task = plan.in_memory and not plan.is_spread

    def moments(self) -> np.ndarray:
        return self._total(band_moments)

    def confound_sums(self) -> np.ndarray:
        return self._total(band_confound_sums)

    def loss_sums(self, fits: np.ndarray, states: np.ndarray) -> np.ndarray:
        if self._is_separable:
            return self._total(band_loss_sums, fits, states)
        # Workers share the fits' slopes between them. One task takes half of the fits at a time.
        per_task = self._fits_per_task(states)
        runs = feature_blocks(
            0, len(fits), max(per_task, self._half_of_the_fits) if self._is_in_one_task else len(fits)
        )
        return np.vstack([self._coupled_sums(fits[run], states[run], per_task) for run in runs])

    def linear(self, states: np.ndarray) -> np.ndarray:
        graph = self._new_graph()
        return np.hstack(graph.compute([graph.add(band_linear, band, *self._view, states) for band in self._bands]))

    def _fits_per_task(self, states: np.ndarray) -> int:
        """How many fits' slopes on all rows take the room that is planned for a band."""
        cells = max(self._runs[0].stop * max(states.shape), LEAST_COUPLED_CELLS)
        return max(1, cells // self._runs[-1].stop)

    def _coupled_sums(self, fits: np.ndarray, states: np.ndarray, per_task: int) -> np.ndarray:
        """The linear predictors go from tasks by band to tasks by fit, and their slopes come back."""
        graph = self._new_graph()
        shared = graph.share(states)
        effects = [graph.add(band_effects, band, *self._view, shared) for band in self._bands]
        found = []
        for run in feature_blocks(0, len(fits), per_task):
            own = [graph.add(getitem, part, run) for part in effects]
            found.append(graph.add(row_sums.coupled_slopes, self._whole, fits[run], states[run], own))

        def gradient_sums(band: Ref[Band], rows: slice) -> Ref[np.ndarray]:
            slopes = [graph.add(slopes_within, part, rows) for part in found]
            return graph.add(band_gradient_sums, band, *self._view, slopes)

        total = add_running_sum(graph, map(gradient_sums, self._bands, self._runs))
        others: list[Ref] = [graph.add(getitem, part, 0) for part in found]
        gradients, *sums = graph.compute([total, *others])
        return np.hstack([np.vstack(sums), gradients])

    def _total(self, function: Callable[..., np.ndarray], *args: np.ndarray) -> np.ndarray:
        """The sum over the bands, in their order."""
        graph = self._new_graph()
        shared = [graph.share(arg) for arg in args]
        terms = (graph.add(function, band, *self._view, *shared) for band in self._bands)
        return graph.compute([add_running_sum(graph, terms)])[0]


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


def band_effects(band: Band, reader: AnyReader, scaling: Scaling, states: np.ndarray) -> np.ndarray:
    return row_sums.effects_on(band.values(reader, scaling), states)


def slopes_within(found: tuple[np.ndarray, np.ndarray], rows: slice) -> np.ndarray:
    return found[1][:, rows]


def band_gradient_sums(band: Band, reader: AnyReader, scaling: Scaling, slopes: list[np.ndarray]) -> np.ndarray:
    return row_sums.gradient_sums(band.values(reader, scaling), slopes[0] if len(slopes) == 1 else np.vstack(slopes))


def band_linear(band: Band, reader: AnyReader, scaling: Scaling, states: np.ndarray) -> np.ndarray:
    return states[:, :1] + band_effects(band, reader, scaling, states)
