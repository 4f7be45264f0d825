"""Find the columns of the subject table that [follow_up] names, and read their dates."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from mvdask.cohort.variables import check_variable_names
from mvdask.errors import InputError, some
from mvdask.study.findings import Findings
from mvdask.study.follow_up import YEAR, Derived, OutcomeDates, StudyDates, derive, earliest
from mvdask.study.spec.records import FollowUpSpec, OutcomeSpec, TableSpec
from mvdask.study.tables.columns import Header, parse_field
from mvdask.study.tables.dates import DAY, read_dates


class DateColumns:
    """The columns behind each key. They need not be among those that [subjects] makes variables of."""

    def __init__(self, spec: FollowUpSpec, table: TableSpec, header: Header) -> None:
        self._spec = spec
        self._table = table
        self._header = header.afresh()
        self._baseline = self._one(spec.baseline, "baseline")
        self._birth = [self._one(selector, "birth") for selector in spec.birth]
        self._age = [self._one(spec.age, "age")] if spec.age else []
        self._death = self._all(spec.death, "death")
        self._diagnoses = {name: self._all(own.diagnosis, name) for name, own in spec.outcomes.items()}
        self._ends = {name: self._all(own.end_columns, "end") for name, own in spec.outcomes.items()}

    def _all(self, selectors: list[str], key: str) -> list[str]:
        """Name the columns that some selectors fit, as in the file's header or as renamed."""
        header = self._header
        old_names = {new: old for old, new in self._table.rename.items()}
        places = []
        for selector in selectors:
            # A field at one instance, such as 53-2, stands for each of its array's columns.
            pattern = f"{selector}.*" if re.fullmatch(r"\d+-\d+", selector) else selector
            found = header.matching(old_names.get(selector, selector)) or header.matching(pattern)
            places += found or [header.one(selector, key)]
        return [header.names[j] for j in dict.fromkeys(places)]

    def _one(self, selector: str, key: str) -> str:
        names = self._all([selector], key)
        if len(names) > 1:
            places = self._header.select(TableSpec([], columns=names, instance=self._table.instance))
            if len(places) != 1:
                raise InputError(f"{key!r} needs one column, but {selector!r} fits {some(names)}. Name one of them.")
            return self._header.names[next(iter(places))]
        return names[0]

    def _outcome_columns(self) -> list[str]:
        """List the columns that tell what happened after baseline."""
        groups = [self._death, *self._diagnoses.values(), *self._ends.values()]
        return list(dict.fromkeys(name for names in groups for name in names))

    def outcome_spellings(self) -> list[str]:
        """List the names that those columns would have among a view's features."""
        names = self._outcome_columns()
        return names + [field.name for field in map(parse_field, names) if field]

    def table_spec(self) -> TableSpec:
        """Return a section that takes these columns, for the same rows as [subjects]."""
        names = [self._baseline, *self._birth, *self._age, *self._outcome_columns()]
        return replace(self._table, columns=names, fields=[], instance=None, drop=[], rename={}, categorical={})

    def derive(self, text: pd.DataFrame, variables: list[str], findings: Findings) -> Derived:
        """Make new variables, beside those named, from the cells that `table_spec` takes, given as text by id."""
        derived = derive(self._read(text), self._spec.drop_faulty, findings)
        taken = {name.casefold() for name in variables}
        for name in derived.variables:
            if name.casefold() in taken:
                raise InputError(
                    f"it makes the variable {name!r}, which the table has too. 'rename' or 'drop' that column in "
                    "[subjects]: its dates can still be used here."
                )
        check_variable_names(list(derived.variables))
        return derived

    def _read(self, text: pd.DataFrame) -> StudyDates:
        columns = {name: text[name] for name in (self._baseline, *self._outcome_columns())}
        birth = " and ".join(self._birth)
        if self._birth:
            columns[birth] = text[birth] if len(self._birth) == 1 else _mid_month(*(text[n] for n in self._birth))
        days = read_dates(columns, self._spec.day_first, written_alike=len(self._table.urls) == 1)
        baseline = days[self._baseline]

        def stacked(names: list[str]) -> np.ndarray:
            return np.array([days[name] for name in names], DAY).reshape(len(names), len(text))

        def outcome(name: str, own: OutcomeSpec) -> OutcomeDates:
            closing = np.datetime64(min(own.closing) if own.closing else "NaT", "D")
            is_death = set(self._death) <= set(self._diagnoses[name])
            return OutcomeDates(stacked(self._diagnoses[name]), stacked(self._ends[name]), closing, is_death)

        entry_age = None
        if self._birth:
            entry_age = (baseline - days[birth]) / YEAR
        elif self._age:
            entry_age = _ages(text[self._age[0]])
        death = earliest(stacked(self._death)) if self._death else None
        outcomes = {name: outcome(name, own) for name, own in self._spec.outcomes.items()}
        return StudyDates(text.index, baseline, death, entry_age, outcomes)


def _mid_month(years: pd.Series, months: pd.Series) -> pd.Series:
    """Write the 15th of each month, which is given by its number or its name."""
    year, month = (column.astype("str").str.removesuffix(".0") for column in (years, months))
    return year + "/" + month + "/15"


def _ages(text: pd.Series) -> np.ndarray:
    ages = pd.to_numeric(text.astype("str").str.replace(",", "."), errors="coerce")
    faulty = text[text.notna() & ~ages.between(0, 125)]
    if len(faulty):
        raise InputError(
            f"column {text.name!r} has {faulty.iloc[0][:40]!r} for {faulty.index[0]!r}, which is not an age in years. "
            "Declare such cells with 'missing' or 'replace' in [subjects]."
        )
    return ages.to_numpy(float)
