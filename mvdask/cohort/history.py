"""How a cohort came to be: who was left out on the way, and how its follow-up was derived from dates."""

from collections.abc import Hashable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, TypedDict

FOLLOW_UP = "follow_up"  # The attribute of a cohort's root that holds each `FollowUp`, by its event's name.
SELECTION = "selection"  # The attribute in which a command counts those whom its options left out, by reason.
_INGEST_REASONS = {"filtered out": "left out by the study file's filter", "excluded": "withdrawn or excluded"}


@dataclass(frozen=True)
class FollowUp:
    """An outcome that a study file derived from dates. Its event and time are NaN for those who were never at risk.

    Attributes
    ----------
    time
        The variable that holds the years from baseline to the event or to censoring, or the age then.
    entry
        The variable that holds the age at baseline. It is None unless age is the time scale.
    deaths_censored
        The number whose follow-up ended with their death, before any event. It is None if no deaths were given.
    left_out
        The number who were never at risk, by reason, such as "already ill at baseline".
    """

    time: str
    entry: str | None = None
    deaths_censored: int | None = None
    left_out: dict[str, int] = field(default_factory=dict)


class FlowStep(TypedDict):
    """One line of a flow chart."""

    step: str
    left_out: int
    remaining: int


@dataclass(frozen=True)
class History:
    """What a cohort store records of its subjects. Inputs that are no store have an empty history.

    Attributes
    ----------
    n_rows
        The rows of the study's subject table, if the store was ingested.
    left_out
        The number of those rows that the store does not hold, by reason.
    follow_up
        The outcomes that were derived from dates, by the name of their event variable.
    selection
        The number that a command's options left out of those at risk, by reason.
    """

    n_rows: int | None = None
    left_out: dict[str, int] = field(default_factory=dict)
    follow_up: dict[str, FollowUp] = field(default_factory=dict)
    selection: dict[str, int] = field(default_factory=dict)

    @staticmethod
    def of(attrs: Mapping[Hashable, Any]) -> "History":
        """Read the attributes of a cohort's root."""
        counts = attrs.get("ingested", {}).get("[subjects]", {})
        return History(
            n_rows=counts.get("rows"),
            left_out={reason: counts[key] for key, reason in _INGEST_REASONS.items() if key in counts},
            follow_up={event: FollowUp(**fields) for event, fields in attrs.get(FOLLOW_UP, {}).items()},
            selection=dict(attrs.get(SELECTION, {})),
        )

    def flow(self, outcome: str, n_analysed: int) -> list[FlowStep]:
        """Return the steps from the subject table to an analysis. The first leaves no one out."""
        reasons = dict(self.left_out)
        if outcome in self.follow_up:
            reasons |= self.follow_up[outcome].left_out
        reasons |= self.selection
        n_counted = n_analysed + sum(reasons.values())
        remaining = n_counted if self.n_rows is None else self.n_rows
        if remaining < n_counted:  # The cohort was changed by hand, so its counts no longer hold.
            return [FlowStep(step="in the cohort", left_out=0, remaining=n_analysed)]
        reasons["not selected, or without this outcome"] = remaining - n_counted
        first = "in the cohort" if self.n_rows is None else "in the subject table"
        steps = [FlowStep(step=first, left_out=0, remaining=remaining)]
        for reason, count in reasons.items():
            if count:
                remaining -= count
                steps.append(FlowStep(step=reason, left_out=count, remaining=remaining))
        return steps

    def record(self, outcome: str, n_analysed: int) -> dict[str, object]:
        """Return the entries "flow" and "follow_up" of an analysis's record, ready for JSON."""
        follow_up = self.follow_up.get(outcome)
        return {"flow": self.flow(outcome, n_analysed), FOLLOW_UP: None if follow_up is None else asdict(follow_up)}
