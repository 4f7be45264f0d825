"""A survival outcome over time: scores at each time, calibration, and Kaplan-Meier curves by predicted risk."""

from numbers import Integral

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mvdask.errors import InputError
from mvdask.evaluation import disclosure
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.intervals import ALPHA, Interval, wilson
from mvdask.evaluation.metrics import TIME_METRICS
from mvdask.evaluation.metrics.risk_sets import RiskSets
from mvdask.evaluation.metrics.score import effective_count
from mvdask.evaluation.tables.performance import Performance, table_of
from mvdask.evaluation.times import follow_up
from mvdask.models.baseline import round_times

CURVE_STEPS = 40
AT_RISK_STEPS = 8
GROUP_NAMES = {2: ["low", "high"], 3: ["low", "middle", "high"]}


class SurvivalTables(Performance):
    """The part of an `Evaluation` that follows a survival outcome over the time since entry."""

    def time_metrics(self, model: str = MODEL) -> pd.DataFrame:
        """The metrics that depend on a time, at each of `times`.

        Parameters
        ----------
        model
            One of `models`.

        Returns
        -------
        DataFrame
            A row for each time and metric, with the columns of `metrics()`.

        Examples
        --------
        >>> result.time_metrics().loc[5, "time_auc"]
        """
        self._check_survival()
        rows = {}
        for time in self.times:
            scorer, predictions = self._at(time, model)
            for metric, estimate in scorer.score(predictions, TIME_METRICS).items():
                rows[time, metric] = estimate.row()
        return table_of(rows, ["time", "metric"])

    def calibration(self, time: float | None = None, bins: int = 10) -> pd.DataFrame:
        """The observed against the predicted risk of a survival outcome, in bins of subjects by that prediction.

        Neighbouring bins are merged until none holds one to four subjects with an event by then, or without.

        Parameters
        ----------
        time
            One of `times`. Default: the horizon.
        bins
            How many there are before merging.

        Returns
        -------
        DataFrame
            A row for each bin: its `subjects`, their mean `predicted` risk, and Kaplan and Meier's `observed` risk,
            with a 95% interval from `low` to `high`.

        Examples
        --------
        >>> result.calibration(5)
        """
        self._check_survival()
        scorer, predictions = self._at(time, MODEL)
        subjects = _Subjects(self, predictions[..., -1])
        rows = []
        for members in subjects.quantile_groups(bins, "bins", scorer.horizon).values():
            predicted = np.average(subjects.risk[members], weights=subjects.weight[members])
            rows.append([members.sum(), predicted, *subjects.among(members).risk_by(scorer.horizon)])
        return pd.DataFrame(rows, columns=["subjects", "predicted", "observed", "low", "high"]).rename_axis("bin")

    def kaplan_meier(self, groups: int = 3) -> pd.DataFrame:
        """Kaplan-Meier curves of equal groups of subjects, by the risk that was predicted for them when unseen.

        The curves are given at round times, and steps are merged until none holds one to four events, so they show no
        subject's own time. Groups with so few events are merged too, as in "low to middle".

        Parameters
        ----------
        groups
            How many there are before merging.

        Returns
        -------
        DataFrame
            A row for each group and time since entry: `survival`, and its 95% interval from `low` to `high`. The groups
            run from the lowest risk up.

        Examples
        --------
        >>> result.kaplan_meier().loc["high", "survival"]
        """
        subjects = self._by_risk()
        grid = np.union1d(round_times(0, subjects.sets.time.max(), CURVE_STEPS), subjects.at_risk_times)[1:]
        rows = []
        for name, group in subjects.named_groups(groups).items():
            for time in group.shown_times(grid, subjects.at_risk_times):
                risk = group.risk_by(time)
                rows.append([name, time, 1 - risk.mean, 1 - risk.high, 1 - risk.low])
        return pd.DataFrame(rows, columns=["group", "time", "survival", "low", "high"]).set_index(["group", "time"])

    def numbers_at_risk(self, groups: int = 3) -> pd.DataFrame:
        """How many subjects of each group of `kaplan_meier` are still at risk beyond a few round times.

        Parameters
        ----------
        groups
            As for `kaplan_meier`.

        Returns
        -------
        DataFrame
            A row for each group, and a column for each time since entry. A number is NaN where it is from one to four,
            or fell by so few since it was last given.

        Examples
        --------
        >>> result.numbers_at_risk().loc["high"]
        """
        subjects = self._by_risk()
        times = subjects.at_risk_times
        rows = {name: group.shown_at_risk(times) for name, group in subjects.named_groups(groups).items()}
        return pd.DataFrame(rows, pd.Index(times, name="time")).T.rename_axis("group")

    def _by_risk(self) -> "_Subjects":
        self._check_survival()
        # Without delayed entry the log hazard ranks alike, and does not move with each fit's baseline.
        return _Subjects(self, self.predictions_of()[..., -1 if "entry" in self.dataset else 0])

    def _check_survival(self) -> None:
        if self.kind != "survival":
            raise InputError("This table needs a survival outcome. Evaluate StaPLRSurvival, or use metrics().")


class _Group:
    """Some subjects' follow-up, and the families or persons that they belong to."""

    def __init__(self, sets: RiskSets, units: np.ndarray) -> None:
        self.sets = sets
        self.units = pd.factorize(units)[0]

    def risk_by(self, time: float) -> Interval:
        """Wilson's interval, for as many trials as give the variance of Kaplan and Meier's estimate."""
        if not time:
            return Interval(0, 0, 0)
        risk = self.sets.risk_by(time)
        variance = np.square(np.bincount(self.units, risk.influence)).sum()
        if variance > 0:
            trials = risk.value * (1 - risk.value) / variance
        else:
            is_known = self.sets.event | (self.sets.time >= time)
            trials = effective_count(np.bincount(self.units, self.sets.weight * is_known))
        return wilson(risk.value, ndtri(1 - ALPHA / 2) ** 2 / trials) if trials else Interval(np.nan, np.nan, np.nan)

    def shown_times(self, grid: np.ndarray, at_risk_times: np.ndarray) -> np.ndarray:
        """Zero, and those times of the grid that part no one to four events from the others.

        They end once all the events are shown and fewer than five are at risk.
        """
        sets = self.sets
        events = sets.time[sets.event]
        # Where no one is censored, the numbers at risk count events too. So their times are chosen first.
        given = at_risk_times[~np.isnan(self.shown_at_risk(at_risk_times))]
        fixed = given[_parts_no_few(given, events)]
        stretch = np.searchsorted(fixed, grid)
        stretch_of_event = np.searchsorted(fixed, events)
        is_safe = np.concatenate(
            [_parts_no_few(grid[stretch == each], events[stretch_of_event == each]) for each in np.unique(stretch)]
        )
        times = np.r_[0, grid[is_safe & (grid <= sets.time.max())]]
        n_passed = np.searchsorted(np.sort(events), times, side="right")
        is_thin = times >= np.sort(sets.time)[-disclosure.SMALLEST_SHOWN :][0]
        return times[~is_thin | (np.diff(n_passed, prepend=-1) > 0)]

    def shown_at_risk(self, times: np.ndarray) -> np.ndarray:
        """The numbers at risk beyond these times, which start at zero; NaN for one that would give away a few."""
        exits = np.sort(self.sets.time)
        remaining = len(exits) - np.searchsorted(exits, times[1:], side="right")
        return np.r_[len(exits), np.where(_parts_no_few(times[1:], exits), remaining, np.nan)]


def _parts_no_few(grid: np.ndarray, times: np.ndarray) -> np.ndarray:
    """A mask of the grid, such that no one to four of the times lie between two of its points, or after the last."""
    counts = np.bincount(np.searchsorted(grid, times), minlength=len(grid) + 1)
    return np.diff(disclosure.merged_bins(counts[:, None])) > 0


class _Subjects:
    """Those who were tested, each with their mean prediction over the repeats."""

    def __init__(self, result: Performance, predicted: np.ndarray) -> None:
        scorer = result.scorer
        rows = result.scored
        self.risk = np.nanmean(predicted[:, rows], axis=0)
        self.weight = scorer.weight[rows]
        self.sets = RiskSets(follow_up(scorer.y[rows]), scorer.y["event"][rows], self.weight)
        self.units = scorer.groups[rows]

    @property
    def at_risk_times(self) -> np.ndarray:
        """A few round times within the follow-up, from zero."""
        longest = self.sets.time.max()
        grid = round_times(0, longest, AT_RISK_STEPS)
        return grid[grid < longest]

    def among(self, members: np.ndarray) -> _Group:
        sets = self.sets
        return _Group(RiskSets(sets.time[members], sets.event[members], sets.weight[members]), self.units[members])

    def named_groups(self, count: int) -> dict[str, _Group]:
        """The groups of the Kaplan-Meier curves, from the lowest risk up."""
        shown = self.quantile_groups(count, "groups", np.inf)
        names = [_group_name(places, count) for places in shown] if len(shown) > 1 else ["all"]
        return {name: self.among(members) for name, members in zip(names, shown.values())}

    def quantile_groups(self, count: int, role: str, time: float) -> dict[tuple[int, int], np.ndarray]:
        """Masks of groups by risk that may be shown with their events by `time`, by their first and last quantile."""
        if not isinstance(count, Integral) or count < 1:
            raise InputError(f"{role} must be a whole number, at least 1; not {count!r}.")
        cuts = np.quantile(self.risk, np.arange(1, count) / count, weights=self.weight, method="inverted_cdf")
        quantiles, group = np.unique(np.searchsorted(cuts, self.risk), return_inverse=True)
        counts = pd.crosstab(group, self.sets.event & (self.sets.time <= time)).to_numpy()
        if disclosure.is_small(counts.sum(axis=0)).any():
            return {}
        merged = disclosure.merged_bins(counts)
        return {(own.min(), own.max()): merged[group] == key for key, own in pd.Series(quantiles).groupby(merged)}


def _group_name(places: tuple[int, int], count: int) -> str:
    """Such as "high", "low to middle", or of more than three groups "4"."""
    names = [GROUP_NAMES[count][place] if count in GROUP_NAMES else str(place + 1) for place in places]
    return " to ".join(dict.fromkeys(names))
