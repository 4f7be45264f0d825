"""A cheaper walk: the first model's tuning fits go ahead, and the others' solve only where an optimum may lie.

The models share most of their rows, so their curves differ from the scouts' by little, and smoothly. Outside the stops
that they solve, that difference is extrapolated. It only shapes the spline: every curve's lowest stop is a solved one.
"""

import numpy as np

from mvdask.glm.solvers.protocol import LOOSE, Solution
from mvdask.glm.tuning.walk import Walk

PLAUSIBLE = 2.0  # standard errors above the scouts' best loss, within which another model may have its own


class ScoutedWalk(Walk):
    """For one mixing value and a smooth score."""

    @property
    def roughness(self) -> float:
        # With this many rows, curves are smoother, and settling each near tie would cost a quarter of all products.
        return super().roughness / 3

    def run(self) -> None:
        scouts = Walk(self.solver, self.grid, self.metric, n_models=1)
        scouts.run()
        scouted = scouts.curves[:, 0, 0]
        self.ends[:] = len(scouted)
        followers = ~self.serves[0]
        known: dict[int, np.ndarray] = {}  # each following model's mean loss, by stop
        held: dict[int, Solution] = {}
        wanted = _plausible_stops(scouts)
        while wanted:
            for stop in wanted:
                [held[stop]] = self.solver.solve([self.grid.point(self.fits[followers], 0, self.stops[stop])], LOOSE)
                known[stop] = self.pooled(held[stop].losses, self.serves[1:, followers], self.sizes[followers])
                self._release_all_but_near(held, known, stop)
            curves = _extrapolated(known, scouted, self._logs)
            wanted = _next_to(known, curves.argmin(axis=0))
        self.curves = np.column_stack([scouted, curves])[:, None]

    def _release_all_but_near(self, held: dict[int, Solution], known: dict[int, np.ndarray], last: int) -> None:
        stops = np.array(list(known))
        bests = stops[np.array(list(known.values())).argmin(axis=0)]
        wanted = {best + step for best in bests.tolist() for step in (-1, 0, 1)} | {last - 2, last - 1, last}
        for stop in held.keys() - wanted:
            self.solver.release(held.pop(stop))


def _plausible_stops(scouts: Walk) -> list[int]:
    """A run of at least three stops: the scouts' best with its neighbours, and any that is not clearly worse."""
    count = len(scouts.curves)
    best = int(scouts.curves[:, 0, 0].argmin())
    losses = np.array([scouts.scores[column][0] for column in scouts.stops[:count].tolist()]) / scouts.sizes
    excess = losses - losses[best]
    errors = excess.std(axis=1) / np.sqrt(max(len(scouts.sizes) - 1, 1))
    plausible = np.flatnonzero(np.average(excess, axis=1, weights=scouts.sizes) <= PLAUSIBLE * errors)
    first = max(min(best - 1, plausible[0], count - 3), 0)
    last = min(max(best + 1, plausible[-1], 2), count - 1)
    return list(range(first, last + 1))


def _next_to(known: dict[int, np.ndarray], lowest: np.ndarray) -> list[int]:
    """The stops on either side of those that are known, if some curve seems to be lowest beyond them."""
    above = [min(known) - 1] if lowest.min() < min(known) else []
    below = [max(known) + 1] if lowest.max() > max(known) else []
    return above + below


def _extrapolated(known: dict[int, np.ndarray], scouted: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """The following models' curves at all the scouts' stops, as (stops, models), from a run of known stops."""
    stops = np.array(sorted(known))
    values = np.array([known[stop] for stop in stops.tolist()])
    scouted = np.maximum(scouted, 1e-300)
    ratios = np.log(np.maximum(values, 1e-300) / scouted[stops, None])
    curves = np.empty((len(scouted), values.shape[1]))
    # A parabola reaches one stop past each end. Further out, a curve keeps that ratio to the scouts'.
    for edge, beyond, outside in (
        (slice(3), stops[0] - 1, slice(stops[0])),
        (slice(-3, None), stops[-1] + 1, slice(stops[-1] + 1, None)),
    ):
        if 0 <= beyond < len(scouted):
            parabola = np.polyfit(logs[stops[edge]] - logs[beyond], ratios[edge], 2)
            curves[outside] = scouted[outside, None] * np.exp(parabola[-1])
    curves[stops] = values
    return curves
