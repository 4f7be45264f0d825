"""The keys of a study file, and the values that each takes. docs/study-file.md explains them."""

import datetime
import difflib
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeGuard, TypeVar

from mvdask.study.findings import Findings

T = TypeVar("T")
Test = Callable[[object], bool]
Section = dict[str, Any]  # A table of TOML, by key.


class Kind(NamedTuple):
    accepts: Test
    description: str


def _is_text(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and "\0" not in value


def _is_cell(value: object) -> bool:
    return isinstance(value, str | float) or (isinstance(value, int) and abs(value) < 2**63)


def _whole_from(lowest: int) -> Test:
    return lambda value: type(value) is int and lowest <= value < 2**31


def _list_of(test: Test) -> Test:
    return lambda value: isinstance(value, list) and bool(value) and all(map(test, value))


def _table_of(test: Test) -> Test:
    return lambda value: isinstance(value, dict) and bool(value) and all(map(test, value.values()))


def _either(*tests: Test) -> Test:
    return lambda value: any(test(value) for test in tests)


def _one_or_more(test: Test) -> Test:
    return _either(test, _list_of(test))


def _is_field(value: object) -> bool:
    return _whole_from(0)(value) or (
        _is_text(value) and bool(re.fullmatch(r"[0-9]{1,9}(-[0-9]{1,3}|\.\.[0-9]{1,9})?", value))
    )


def _is_id_pattern(value: object) -> bool:
    try:
        return _is_text(value) and len(value) < 200 and re.compile(value).groups == 1
    except (re.error, OverflowError):
        return False


def _is_encoding(value: object) -> bool:
    try:
        return _is_text(value) and bool("a".encode(value))
    except (LookupError, ValueError):
        return False


def _are_hemispheres(value: object) -> bool:
    return isinstance(value, list) and [str(name)[:1].lower() for name in value] == ["l", "r"]


def _one_of(*choices: str) -> Kind:
    return Kind(lambda value: value in choices, " or ".join(f'"{choice}"' for choice in choices))


_is_volume = _either(_whole_from(1), _is_text)
_is_cells = _one_or_more(_is_cell)
FLAG = Kind(lambda value: isinstance(value, bool), "true or false, without quotes")
TEXT = Kind(_is_text, "text in quotes")
NAMES = Kind(_one_or_more(_is_text), 'a name or a list of names, such as ["a", "b"]')
PATHS = Kind(_one_or_more(_is_text), "a path in quotes, or a list of them")
VOLUME = Kind(_is_volume, "a number counted from 1, or a map's name")

_TABLE_KEYS = {
    "id": TEXT,
    "id_pattern": Kind(_is_id_pattern, "a regular expression with one group, such as 'sub-(.*)'"),
    "id_prefix": TEXT,
    "columns": NAMES,
    "drop": NAMES,
    "fields": Kind(_one_or_more(_is_field), 'field numbers, such as [21003, "31-0", "25011..25024"]'),
    "instance": Kind(_whole_from(0), "a whole number, without quotes"),
    "where": Kind(_table_of(_is_cells), 'values by column, such as { visit = "bl" }'),
    "missing": Kind(_either(_is_cells, _table_of(_is_cells)), "codes, such as [-1], or { column = [-1] }"),
    "replace": Kind(_table_of(_table_of(_is_cell)), 'new values by column, such as { tau = { "<80" = 80 } }'),
    "categorical": Kind(_either(NAMES.accepts, _table_of(_list_of(_is_cell))), "names, or levels by column"),
    "rename": Kind(_table_of(_is_text), 'new names by column, such as { "31-0.0" = "sex" }'),
    "transpose": FLAG,
    "annotations": NAMES,
    "names_from": TEXT,
    "values_from": TEXT,
    "modality": TEXT,
    "layer": TEXT,
    "value_labels": FLAG,
    "sheet": TEXT,
    "header_row": Kind(_whole_from(1), "a row number, counted from 1"),
    "separator": Kind(lambda value: value in (",", ";", "\t", "|", " ", ":"), 'one of ",", ";", "\\t", "|", ":", " "'),
    "decimal": Kind(lambda value: value in (".", ","), '"." or ","'),
    "encoding": Kind(_is_encoding, 'the name of a text encoding, such as "cp1252"'),
}
SUBJECT_KEYS = {
    "table": PATHS,
    **_TABLE_KEYS,
    "outcome": TEXT,
    "exclude": NAMES,
    "kinship": TEXT,
    "groups": TEXT,
    "numeric": NAMES,
}
_is_column = _either(_is_text, _whole_from(0))
COLUMN = Kind(_is_column, "a column's name in quotes, or a field number")
COLUMNS = Kind(_one_or_more(_is_column), "a column's name in quotes, a field number, or a list of them")
OUTCOME_KEYS = {
    "diagnosis": COLUMNS,
    "end": Kind(
        _one_or_more(_either(_is_column, lambda value: type(value) is datetime.date)),
        "a date such as 2022-10-31, a column's name in quotes, or a list of them",
    ),
}
FOLLOW_UP_KEYS = {
    "baseline": COLUMN,
    "outcomes": Kind(
        _table_of(_either(COLUMNS.accepts, lambda value: isinstance(value, dict))),
        'columns of dates by outcome, such as { dementia = "dementia_date" }',
    ),
    "end": OUTCOME_KEYS["end"],
    "death": COLUMNS,
    "birth": Kind(
        lambda value: _is_column(value) or (isinstance(value, list) and len(value) == 2 and COLUMNS.accepts(value)),
        "a column of dates, or those of the year and the month, such as [34, 52]",
    ),
    "age": COLUMN,
    "day_first": FLAG,
    "drop_faulty": FLAG,
}
_SCAN_KEYS = {
    "repeats": _one_of("first", "mean"),
    "baseline": PATHS,
    "hemispheres": Kind(_are_hemispheres, 'the names of the left and then the right one, such as ["L", "R"]'),
    "coordinates": TEXT,
}
_REGION_KEYS = {
    "mask": PATHS,
    "atlas": PATHS,
    "atlas_map": VOLUME,
    "labels": Kind(_either(_is_text, _table_of(_is_text)), 'a dseg.tsv, or names by label as in { 17 = "insula" }'),
    "resample": FLAG,
    "template": _one_of("MNI", "fsaverage", "none"),
}
# These are grouped by the key that says where the view comes from. Any view may have `absent` too.
VIEW_KEYS = {
    "table": {"table": PATHS, **_TABLE_KEYS, "coordinates": TEXT},
    "images": {
        "images": PATHS,
        **_SCAN_KEYS,
        **_REGION_KEYS,
        "regions": _one_of("means", "views"),
        "volume": VOLUME,
        "volumes": Kind(
            _either(lambda value: value == "all", _list_of(_is_volume), _table_of(_is_volume)),
            '"all", numbers counted from 1 such as [1, 4], or { name = 1 }',
        ),
        "order": TEXT,
        "id_pattern": _TABLE_KEYS["id_pattern"],
    },
    "timeseries": {
        "timeseries": PATHS,
        **_SCAN_KEYS,
        **_REGION_KEYS,
        "connectivity": _one_of("correlation", "fisher-z", "partial"),
        "header": FLAG,
        "transpose": FLAG,
        "variable": TEXT,
    },
    "vectors": {
        "vectors": PATHS,
        **_SCAN_KEYS,
        "header": FLAG,
        "value": TEXT,
        "name": TEXT,
        "fill": Kind(lambda value: type(value) in (int, float), "a number or nan, without quotes"),
        "variable": TEXT,
    },
    "matrices": {"matrices": PATHS, **_SCAN_KEYS, "variable": TEXT},
}


def listed(value: T | list[T]) -> list[T]:
    return value if isinstance(value, list) else [value]


def lowered(section: Section, owner: str, findings: Findings) -> Section:
    """Return a section with its keys in lower case."""
    keys = {key.lower(): value for key, value in section.items()}
    if len(keys) < len(section):
        findings.error(owner, "a key is given twice, in different letter case. Keep one.")
    return keys


def unknown_key(key: str, known: list[str]) -> str:
    close = difflib.get_close_matches(key[:80], known, 1)
    way_out = f"Did you mean {close[0]!r}?" if close else f"The keys here are {', '.join(known)}."
    return f"unknown key {key[:80]!r}. {way_out}"


def valid_keys(section: Section, kinds: dict[str, Kind], owner: str, findings: Findings) -> Section:
    """Return the keys that are known and have a fitting value. Each other key is an error."""
    valid = {}
    for key, value in lowered(section, owner, findings).items():
        if key not in kinds:
            findings.error(owner, unknown_key(key, list(kinds)))
        elif not kinds[key].accepts(value):
            findings.error(owner, f"{key!r} must be {kinds[key].description}.")
        else:
            valid[key] = value
    return valid
