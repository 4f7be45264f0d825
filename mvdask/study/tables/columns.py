"""Find a table's columns by name, by pattern, or by UK Biobank field and instance."""

import copy
import re
from collections import defaultdict
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from mvdask.errors import InputError, some
from mvdask.study.spec.records import TableSpec
from mvdask.study.tables.cells import tidy
from mvdask.study.tables.header import Sheet

_FIELD_STYLES = [
    re.compile(style, re.IGNORECASE)
    for style in (
        r"(?P<field>\d+)-(?P<instance>\d+)\.(?P<array>\d+)",  # ukbconv
        r"(?:f\.|x)(?P<field>\d+)[._](?P<instance>\d+)[._](?P<array>\d+)",  # for R, after read.csv, PHESANT
        r"(?:participant\.)?p(?P<field>\d+)(?:_i(?P<instance>\d+))?(?:_a(?P<array>\d+))?",  # the RAP
    )
]
_FIELD_START = r"(?i)^(\d|f\.|[xp]\d|participant)"
_TITLE_INSTANCE = re.compile(r"\| Instance (\d+)")
_UNNAMED = r"^(Unnamed: \d+(\.\d+)?|\.\.\.\d+)$"  # What pandas and readr call a blank header.


class Field(NamedTuple):
    number: int
    instance: int | None  # The RAP leaves it out where a field has none.
    array: int

    @property
    def name(self) -> str:
        """One spelling for every header style, so that a model carries over to another export."""
        return f"{self.number}-{self.instance or 0}.{self.array}"


def parse_field(name: str) -> Field | None:
    """Read a column name as a UK Biobank field, if it is one."""
    for style in _FIELD_STYLES:
        found = style.fullmatch(name)
        if found and len(name) < 40:
            instance = found["instance"]
            return Field(int(found["field"]), int(instance) if instance else None, int(found["array"] or 0))
    return None


def _fitting(names: pa.Array, pattern: str) -> list[int]:
    return pc.indices_nonzero(pc.match_substring_regex(names, pattern)).to_pylist()


def wildcard_regex(pattern: str) -> str:
    """`*` and `?` are wildcards. Brackets are not, since names of columns and folders hold them."""
    return re.sub(r"(\\\*)+", ".*", re.escape(pattern)).replace(r"\?", ".")


class Header:
    """A table's column names. A selector is a name in any letter case, a pattern, or a field number."""

    def __init__(self, sheet: Sheet) -> None:
        self.url = sheet.url
        self.first = sheet.first
        self.n_annotations = sheet.n_annotations
        # There may be a million names, so Arrow finds the few that need a closer look.
        text = pa.array(sheet.names, pa.string())
        self.names = list(sheet.names)
        for j in _fitting(text, _UNNAMED):
            self.names[j] = ""
        fields = {j: parse_field(self.names[j]) for j in _fitting(text, _FIELD_START)}
        self.fields = {j: field for j, field in fields.items() if field}
        self.unmet: dict[tuple[str, str], str] = {}  # A message for each key and selector that fit no column.
        folded = [name.casefold() for name in self.names]
        self._last_named = dict(zip(folded, range(len(folded))))
        self._earlier_named: dict[str, list[int]] = defaultdict(list)
        for j, name in enumerate(folded if len(self._last_named) < len(folded) else ()):
            if self._last_named[name] != j:
                self._earlier_named[name].append(j)
        self._by_field: dict[str, list[int]] = defaultdict(list)
        for j, field in self.fields.items():
            self._by_field[field.name].append(j)
            self._by_field[str(field.number)].append(j)

    def afresh(self) -> "Header":
        """Return the same header, for another section's selectors."""
        header = copy.copy(self)
        header.unmet = {}
        return header

    def named(self, name: str) -> list[int]:
        """Find the columns with this name, in another letter case only if there is none in this one."""
        name = tidy(name)
        folded = name.casefold()
        if folded not in self._last_named:
            return self._by_field.get(name, [])
        places = [*self._earlier_named.get(folded, []), self._last_named[folded]]
        return [j for j in places if self.names[j] == name] or places

    def matching(self, selector: str) -> list[int]:
        """Find the columns that a selector fits."""
        places = self.named(selector)
        if places or not {"*", "?"} & set(selector):
            return places
        pattern = re.compile(wildcard_regex(tidy(selector)), re.IGNORECASE | re.DOTALL)
        return [
            j
            for j, name in enumerate(self.names)
            if pattern.fullmatch(name) or (j in self.fields and pattern.fullmatch(self.fields[j].name))
        ]

    def require(self, selector: str, key: str) -> list[int]:
        """Like `matching`. A miss is only noted, since the column may be in another of the view's files."""
        places = self.matching(selector)
        if not places:
            self.unmet[key, selector] = str(self._lacks(selector, key))
        return places

    def one(self, name: str, key: str) -> int:
        """Find the single column that a key needs."""
        places = self.matching(name)
        if not places:
            raise self._lacks(name, key)
        if len(places) > 1:
            raise InputError(f"{key!r} needs one column, but {name!r} fits {self._some(places)}. Name one of them.")
        return places[0]

    def id_place(self, name: str | None, usual: str | None) -> int:
        """Find the id column: the one named, else the one with the subject table's name for it, else the first."""
        wanted = usual if name is None else name
        if name == "":
            return self.first
        if wanted:
            suffix = f".{wanted}".casefold()  # As in f.eid and participant.eid.
            prefixed = (j for j, other in enumerate(self.names) if other.casefold().endswith(suffix))
            places = self.named(wanted) or list(prefixed)
            if places:
                return self.first if self.first in places else places[0]
        if name is not None:
            raise self._lacks(name, "id")
        return self.first

    def select(self, spec: TableSpec) -> dict[int, str]:
        """Return the chosen columns, in the order asked for, with the names that they get."""
        places = [j for selector in spec.columns for j in self.require(selector, "columns")]
        if not (spec.columns or spec.fields):
            are_wanted = spec.layout.is_subject_table and self.n_annotations > 0
            places = list(range(self.n_annotations) if are_wanted else range(self.n_annotations, len(self.names)))
        chosen = {j: self.names[j] for j in places if self.names[j]}
        if spec.instance is not None:
            chosen = {j: self._field_name(j) for j in chosen if self._instance(j) in (None, spec.instance)}
        for field in self._listed_fields(spec.fields):
            chosen |= {j: self._field_name(j) for j in self._field_places(field, spec.instance)}
        for selector in spec.drop:
            for j in self.require(selector, "drop"):
                chosen.pop(j, None)
        renamed = {j: tidy(new) for old, new in spec.rename.items() for j in self.require(old, "rename")}
        return chosen | {j: name for j, name in renamed.items() if j in chosen}

    def _listed_fields(self, fields: list[str | int]) -> list[str]:
        """Replace each range, such as "25011..25024", by the fields that the table has within it."""
        listed: list[str] = []
        for field in map(str, fields):
            low, _, high = field.partition("..")
            within = {held.number for held in self.fields.values() if high and int(low) <= held.number <= int(high)}
            if high and not within:
                self._note_no_field(field)
            listed += map(str, sorted(within)) if high else [field]
        return listed

    def _note_no_field(self, field: str) -> None:
        self.unmet["fields", field] = (
            f"{self.url} has no field {field}. Its header has {some(filter(None, self.names), 8)}. "
            "Export the field, or if the headers are titles, name them in 'columns'."
        )

    def _field_name(self, place: int) -> str:
        return self.fields[place].name if place in self.fields else self.names[place]

    def _instance(self, place: int) -> int | None:
        if place in self.fields:
            return self.fields[place].instance
        found = _TITLE_INSTANCE.search(self.names[place])
        return int(found[1]) if found else None

    def _field_places(self, field: str, instance: int | None) -> list[int]:
        number, _, own_instance = field.partition("-")
        instance = int(own_instance) if own_instance else instance
        places = self._by_field.get(str(int(number)))
        if not places:
            self._note_no_field(number)
            return []
        held = sorted({self.fields[j].instance or 0 for j in places})
        chosen = [j for j in places if instance is None or self.fields[j].instance in (None, instance)]
        if not chosen or (instance is None and len(held) > 1):
            raise InputError(
                f"{self.url} has field {number} at instance {', '.join(map(str, held))}. Choose one with the key "
                f"'instance', or for this field alone as in fields = [\"{number}-{held[0]}\"]."
            )
        return sorted(chosen, key=lambda j: self.fields[j].array)

    def _some(self, places: list[int]) -> str:
        return some(self.names[j] for j in places)

    def _lacks(self, name: str, key: str) -> InputError:
        return InputError(
            f"{self.url} has no column {name!r}, which {key!r} names. Its header has "
            f"{some(filter(None, self.names), 8)}. Correct the name, or set 'header_row' if that is not the header."
        )
