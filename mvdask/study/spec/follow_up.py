"""Read the section [follow_up] of a study file."""

import datetime
import re

from mvdask.errors import InputError
from mvdask.study.findings import Findings
from mvdask.study.spec import keys
from mvdask.study.spec.keys import Section, listed
from mvdask.study.spec.records import FOLLOW_UP, FollowUpSpec, OutcomeSpec

_WRITTEN_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{2,4}")
_EXAMPLES = {"baseline": '"visit_date"', "outcomes": '{ dementia = "dementia_date" }'}


def follow_up_spec(section: object, findings: Findings) -> FollowUpSpec | None:
    """Return None if the section is faulty, since a key that is left out would give wrong times."""
    own = Findings()
    spec = None
    with own.catching(FOLLOW_UP):
        spec = _parse(section, own)
    findings.absorb(own)
    return spec if own.ok else None


def _parse(section: object, findings: Findings) -> FollowUpSpec | None:
    if not isinstance(section, dict):
        raise InputError("it must be a section, with its keys on the lines below.")
    given = keys.valid_keys(section, keys.FOLLOW_UP_KEYS, FOLLOW_UP, findings)
    if not findings.ok:
        return None
    for key, example in _EXAMPLES.items():
        if key not in given:
            raise InputError(f"it needs the key {key!r}, as in {key} = {example}.")
    if "birth" in given and "age" in given:
        raise InputError("either 'birth' or 'age' makes age the time scale. Give only one.")
    return FollowUpSpec(
        baseline=str(given["baseline"]),
        outcomes={name: _outcome(name, value, given, findings) for name, value in given["outcomes"].items()},
        death=_columns(given, "death"),
        birth=_columns(given, "birth"),
        age=str(given["age"]) if "age" in given else None,
        day_first=given.get("day_first"),
        drop_faulty=given.get("drop_faulty", False),
    )


def _columns(given: Section, key: str) -> list[str]:
    return [str(selector) for selector in listed(given.get(key, []))]


def _outcome(name: str, value: object, shared: Section, findings: Findings) -> OutcomeSpec:
    section = value if isinstance(value, dict) else {"diagnosis": value}
    given = shared | keys.valid_keys(section, keys.OUTCOME_KEYS, FOLLOW_UP, findings)
    if "diagnosis" not in given:
        raise InputError(f"the outcome {name!r} needs the key 'diagnosis', with its columns of dates.")
    if "end" not in given:
        raise InputError("it needs the key 'end': a closing date as in end = 2022-10-31, a column of dates, or both.")
    ends = _columns(given, "end")
    closing = [_closing_date(text) for text in ends if _WRITTEN_DATE.fullmatch(text)]
    columns = [text for text in ends if not _WRITTEN_DATE.fullmatch(text)]
    return OutcomeSpec(_columns(given, "diagnosis"), columns, closing)


def _closing_date(text: str) -> datetime.date:
    try:
        return datetime.date.fromisoformat(text)
    except ValueError:
        raise InputError(f"'end' has the date {text!r}. Write it as year, month and day: 2022-10-31.") from None
