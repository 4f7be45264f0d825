"""Derive each outcome's event and time from the dates of baseline, diagnosis, death and the end of follow-up."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mvdask.cohort.history import FollowUp
from mvdask.errors import counted
from mvdask.study.findings import Findings
from mvdask.study.spec.records import FOLLOW_UP
from mvdask.study.tables.dates import PLACEHOLDERS

ENTRY = "entry_age"
YEAR = np.timedelta64(31_557_600, "s")  # 365.25 days
_LEAVE_OUT = "or leave such subjects out with drop_faulty = true"


@dataclass(frozen=True)
class OutcomeDates:
    """One outcome's dates. Each array is (columns, subjects), with NaT for an empty cell."""

    diagnosis: np.ndarray
    own_end: np.ndarray  # Each subject's own, such as a last visit.
    closing: np.datetime64  # The end for everyone, or NaT.
    is_death: bool  # Whether the outcome is death itself, or includes it.


@dataclass(frozen=True)
class StudyDates:
    """The dates of every subject, as days."""

    ids: pd.Index
    baseline: np.ndarray
    death: np.ndarray | None
    entry_age: np.ndarray | None  # In years, where age is the time scale.
    outcomes: dict[str, OutcomeDates]


@dataclass(frozen=True)
class Derived:
    """The new subject variables, and what the store records about them."""

    variables: pd.DataFrame
    follow_up: dict[str, FollowUp]


def earliest(dates: np.ndarray) -> np.ndarray:
    """Return each subject's first date among some columns, or NaT."""
    return np.fmin.reduce(dates, axis=0, initial=np.datetime64("NaT", "D"))


def derive(dates: StudyDates, drop_faulty: bool, findings: Findings) -> Derived:
    """Make the variables NAME and NAME_time for each outcome, and record its counts and any faulty dates."""
    variables = {} if dates.entry_age is None else {ENTRY: dates.entry_age}
    follow_up = {}
    faults: dict[str, str] = {}
    for name, outcome in dates.outcomes.items():
        timeline = _Timeline(dates, outcome)
        faults = timeline.describe_faults(name) | faults
        left_out, at_risk = timeline.sift()
        variables[name] = np.where(at_risk, timeline.has_event, np.nan)
        variables[f"{name}_time"] = np.where(at_risk, timeline.years(), np.nan)
        has_deaths = dates.death is not None and not outcome.is_death
        n_deaths = int((at_risk & timeline.ends_in_death).sum()) if has_deaths else None
        follow_up[name] = FollowUp(f"{name}_time", None if dates.entry_age is None else ENTRY, n_deaths, left_out)
        counts = {"at risk": int(at_risk.sum()), "events": int((at_risk & timeline.has_event).sum())}
        counts |= {"censored at death": n_deaths} if n_deaths else {}
        n_late = int((at_risk & timeline.is_diagnosed_late).sum())
        counts |= {"diagnosed after the end": n_late} if n_late else {}
        findings.counts[_title(name)] = counts | left_out
    if faults and not drop_faulty:
        findings.error(FOLLOW_UP, f"{'; '.join(faults.values())}. Correct the dates or their keys, {_LEAVE_OUT}.")
    else:
        _warn_of_losses(follow_up, len(dates.ids), findings)
    return Derived(pd.DataFrame(variables, dates.ids), follow_up)


def _title(outcome: str) -> str:
    return f"[outcome {outcome}]"


def _warn_of_losses(follow_up: dict[str, FollowUp], n_subjects: int, findings: Findings) -> None:
    for name, record in follow_up.items():
        if 2 * sum(record.left_out.values()) > n_subjects:
            reason = max(record.left_out, key=record.left_out.__getitem__)
            findings.warn(
                FOLLOW_UP,
                f"most subjects are not at risk of {name!r}: {record.left_out[reason]:,} are {reason}. Check its "
                "columns, and declare any date that stands for no diagnosis with 'missing' in [subjects].",
            )
        elif not findings.counts[_title(name)]["events"]:
            findings.warn(FOLLOW_UP, f"no one is diagnosed with {name!r} during follow-up. Check its columns.")


class _Timeline:
    """What happened to each subject, for one outcome. Any comparison with NaT is false."""

    def __init__(self, dates: StudyDates, outcome: OutcomeDates) -> None:
        self._dates = dates
        is_placeholder = np.isin(outcome.diagnosis, PLACEHOLDERS)
        self._is_undated = is_placeholder.any(axis=0)
        self._diagnosis = earliest(np.where(is_placeholder, np.datetime64("NaT", "D"), outcome.diagnosis))
        self._death = np.full_like(dates.baseline, "NaT") if dates.death is None else dates.death
        self._own_end = earliest(outcome.own_end)
        censoring = np.fmin(self._death, np.fmin(self._own_end, outcome.closing))
        self._exit = np.fmin(self._diagnosis, censoring)
        self.has_event = self._diagnosis == self._exit
        self.ends_in_death = (self._death == self._exit) & ~self.has_event
        self.is_diagnosed_late = self._diagnosis > self._exit

    def years(self) -> np.ndarray:
        """Return the years from baseline to the event or to censoring, or the age then."""
        followed = (self._exit - self._dates.baseline) / YEAR
        return followed if self._dates.entry_age is None else self._dates.entry_age + followed

    def _faults(self) -> dict[str, np.ndarray]:
        baseline = self._dates.baseline
        faults = {
            "died before baseline": self._death < baseline,
            "died before a diagnosis": self._death < self._diagnosis,
            "left follow-up before baseline": self._own_end < baseline,
            "have no end of follow-up": np.isnat(self._exit) & ~np.isnat(baseline) & ~self._is_undated,
        }
        if self._dates.entry_age is not None:
            faults["were born after baseline"] = self._dates.entry_age < 0
        return faults

    def describe_faults(self, name: str) -> dict[str, str]:
        """Return a phrase for each kind of fault that there is, with the dates of its first subject."""
        dated = {"baseline": self._dates.baseline, name: self._diagnosis, "death": self._death, "end": self._own_end}
        phrases = {}
        for fault, found in self._faults().items():
            if found.any():
                row = int(found.argmax())
                shown = ", ".join(f"{what} {days[row]}" for what, days in dated.items() if not np.isnat(days[row]))
                who = counted(int(found.sum()), "subject")
                phrases[fault] = f"{who} {_agreeing(fault, found)}, such as {self._dates.ids[row]!r} ({shown})"
        return phrases

    def sift(self) -> tuple[dict[str, int], np.ndarray]:
        """Count those who were never at risk, each under the first reason that fits, and flag the others."""
        baseline = self._dates.baseline
        entry_age = self._dates.entry_age
        reasons = {
            "without a baseline date": np.isnat(baseline),
            "with faulty dates": np.any(list(self._faults().values()), axis=0),
            "already ill at baseline": self._diagnosis <= baseline,
            "diagnosed at an unknown date": self._is_undated,
            "without follow-up after baseline": self._exit <= baseline,
            "without an age": np.zeros(len(baseline), bool) if entry_age is None else np.isnan(entry_age),
        }
        at_risk = np.ones(len(baseline), bool)
        counts = {}
        for reason, applies in reasons.items():
            if (at_risk & applies).any():
                counts[reason] = int((at_risk & applies).sum())
            at_risk &= ~applies
        return counts, at_risk


def _agreeing(fault: str, found: np.ndarray) -> str:
    return fault if found.sum() > 1 else fault.replace("have ", "has ").replace("were ", "was ")
