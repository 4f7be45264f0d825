"""Cox's partial likelihood, with Breslow's treatment of ties and with delayed entry. docs/derivations.md derives it.

At event time k, the events weigh d_k and the rows at risk have the total risk S_k = sum(w * exp(eta)). The loss is
sum(d_k * log(S_k / d_k)) less the events' weighted eta. Shapes use n rows and m event times.
"""

from typing import NamedTuple

import numpy as np

from mvdask.glm.losses.base import Loss
from mvdask.glm.losses.risk_sets import RiskSets, event_totals, sums_at_risk, sums_of_few, sums_over_follow_up, unpacked
from mvdask.glm.losses.risk_tree import find_peaks, tree_sums_at_risk, tree_sums_over_follow_up
from mvdask.glm.target import Target
from mvdask.linalg.kernels import dot, exp, kernel, log, subroutine, total

ETA_RANGE = 300.0  # within which risks, and their ratios, are float64 numbers
MOST_CANCELLATION = 1e7  # a running sum over the difference that is taken from it
LEAST_EXPECTED = 1e-30  # keeps residuals clear of float32's slow subnormal numbers
DAMPING = 1e-9  # keeps the Hessian positive along directions that are constant within every risk set


class Cox(Loss):
    name = "cox"
    separable = False
    has_intercept = False

    def outcome(self, target: Target) -> np.ndarray:
        return RiskSets.of(target).packed()

    @staticmethod
    def value(eta: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        return _value(unpacked(y), eta, weights)

    @staticmethod
    def derivatives(
        eta: np.ndarray, y: np.ndarray, weights: np.ndarray, gradient: np.ndarray, curvature: np.ndarray
    ) -> None:
        """The curvature is each row's expected number of events, which bounds the Hessian."""
        _derivatives(unpacked(y), eta, weights, gradient, curvature)

    @staticmethod
    def held_out(
        eta: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        rows: np.ndarray,
        row_weights: np.ndarray,
        gradient: np.ndarray,
        curvature: np.ndarray,
    ) -> float:
        sets = unpacked(y)
        breslow = _derivatives(sets, eta, weights, gradient, curvature)
        added = np.nan if len(breslow.peaks) else _added_by_few(sets, breslow, eta, rows, row_weights)
        if not np.isnan(added):
            return added
        both = weights.copy()
        for j, i in enumerate(rows):
            both[i] += row_weights[j]
        return _value(sets, eta, both) - _value(sets, eta, weights)

    @staticmethod
    def coupling(
        eta: np.ndarray, y: np.ndarray, weights: np.ndarray, directions: np.ndarray, products: np.ndarray
    ) -> None:
        sets = unpacked(y)
        n = len(eta)
        risks = np.empty(n)
        weighted = np.empty(n)
        breslow = _breslow(sets, eta, weights, risks, weighted)
        n_events = total(breslow.events)
        for a in range(len(directions)):
            product = products[a]
            for i in range(n):
                weighted[i] = risks[i] * directions[a, i]
            means = _at_risk(sets, eta, breslow.peaks, weighted, product)
            for k in range(len(means)):
                means[k] *= breslow.hazards[k] / breslow.events[k] if breslow.events[k] > 0 else 0.0
            overall = dot(breslow.events, means) / n_events
            for k in range(len(means)):
                means[k] = (1 - DAMPING) * breslow.hazards[k] * (means[k] - overall)
            _over_follow_up(sets, eta, breslow.peaks, means, product)
            for i in range(n):
                product[i] *= risks[i]

    def curvature_bound(self, mean: float) -> float:
        return 0.5

    def typical_value(self, mean: float) -> float:
        return mean

    def has_optimum(self, total: np.ndarray, count: np.ndarray) -> np.ndarray:
        return total > 0

    def working_response(self, target: Target) -> np.ndarray:
        """The null model's martingale residuals over their mean curvature: one Newton step in the log hazard."""
        exposure = np.empty(len(target.y))
        hazards = breslow_hazard(target, np.zeros(len(target.y)))[1]
        sums_over_follow_up(RiskSets.of(target), hazards, exposure)
        return (target.y - exposure) / (target.mean or 1.0)


def breslow_hazard(target: Target, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Breslow's baseline: the rising event times, and the hazard at each for a row whose log relative hazard is 0."""
    assert target.time is not None
    sets = RiskSets.of(target)
    weights = np.array(target.weight_or_ones, float)
    breslow = _breslow(sets, np.array(eta, float), weights, np.empty(len(eta)), np.empty(len(eta)))
    peaks = breslow.peaks[len(breslow.events) :] if len(breslow.peaks) else 0.0
    return np.unique(target.time[sets.events]), breslow.hazards * np.exp(-peaks * (breslow.events > 0))


class _Breslow(NamedTuple):
    events: np.ndarray  # (m,) d
    totals: np.ndarray  # (m,) S, over exp(peak) if there are peaks
    hazards: np.ndarray  # (m,) their ratio
    subtracted: float  # the most that running sums took from any S
    peaks: np.ndarray  # of `risk_tree`; empty where running sums will do


@kernel
def _breslow(sets: RiskSets, eta: np.ndarray, weights: np.ndarray, risks: np.ndarray, room: np.ndarray) -> _Breslow:
    """Also fills in each row's risk, (n,), less any factor that the tree supplies. `room`, (n,), is overwritten."""
    doubts = 0
    for i in range(len(eta)):
        doubts += (abs(eta[i]) > ETA_RANGE) & (weights[i] > 0)
        risks[i] = weights[i] * exp(max(min(eta[i], ETA_RANGE), -ETA_RANGE))
    events = event_totals(sets, weights)
    totals, subtracted = sums_at_risk(sets, risks, room)
    for k in range(len(events)):
        doubts += (events[k] > 0) & (totals[k] * MOST_CANCELLATION < subtracted)
    peaks = events[:0]
    if doubts:
        for i in range(len(eta)):
            risks[i] = weights[i]
        peaks = find_peaks(sets, eta, weights)
        totals = tree_sums_at_risk(sets, eta, peaks, risks)
    hazards = np.empty(len(events))
    for k in range(len(events)):
        hazards[k] = events[k] / totals[k] if events[k] > 0 else 0.0
    return _Breslow(events, totals, hazards, subtracted, peaks)


@subroutine
def _value(sets: RiskSets, eta: np.ndarray, weights: np.ndarray) -> float:
    breslow = _breslow(sets, eta, weights, np.empty(len(eta)), np.empty(len(eta)))
    loss = dot(breslow.peaks[len(breslow.events) :], breslow.events)
    for k in range(len(breslow.events)):
        loss -= breslow.events[k] * log(breslow.hazards[k])
    for i in sets.events:
        loss -= weights[i] * eta[i]
    return loss


@subroutine
def _derivatives(
    sets: RiskSets, eta: np.ndarray, weights: np.ndarray, gradient: np.ndarray, curvature: np.ndarray
) -> _Breslow:
    breslow = _breslow(sets, eta, weights, curvature, gradient)
    _over_follow_up(sets, eta, breslow.peaks, breslow.hazards, gradient)
    for i in range(len(eta)):
        expected = curvature[i] * gradient[i]
        expected = 0.0 if expected < LEAST_EXPECTED else expected
        curvature[i] = expected
        gradient[i] = expected - weights[i] * sets.is_event[i]
    return breslow


@subroutine
def _added_by_few(sets: RiskSets, breslow: _Breslow, eta: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> float:
    """What these rows, with these weights, add to the loss behind `breslow`. NaN if running sums will not do."""
    events = np.zeros(len(breslow.events) + 1)
    risks = np.empty(len(rows))
    added = 0.0
    for j, i in enumerate(rows):
        risks[j] = eta[i]
        events[sets.stop[i]] += weights[j] * sets.is_event[i]
        added -= weights[j] * sets.is_event[i] * eta[i]
    doubts = 0
    for j in range(len(rows)):
        doubts += abs(risks[j]) > ETA_RANGE
        risks[j] = weights[j] * exp(max(min(risks[j], ETA_RANGE), -ETA_RANGE))
    totals = sums_of_few(sets, rows, risks)
    subtracted = total(risks) + breslow.subtracted if len(sets.first) else 0.0
    for k in range(len(totals)):
        weight = breslow.events[k] + events[k + 1]
        risk = breslow.totals[k] + totals[k]
        doubts += (weight > 0) & (risk * MOST_CANCELLATION < subtracted)
        added += breslow.events[k] * log(breslow.hazards[k]) - weight * log(weight / risk if weight > 0 else 1.0)
    return np.nan if doubts else added


@subroutine
def _at_risk(sets: RiskSets, eta: np.ndarray, peaks: np.ndarray, values: np.ndarray, room: np.ndarray) -> np.ndarray:
    return tree_sums_at_risk(sets, eta, peaks, values) if len(peaks) else sums_at_risk(sets, values, room)[0]


@subroutine
def _over_follow_up(sets: RiskSets, eta: np.ndarray, peaks: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    if len(peaks):
        tree_sums_over_follow_up(sets, eta, peaks, values, sums)
    else:
        sums_over_follow_up(sets, values, sums)
