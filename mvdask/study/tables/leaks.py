"""Spot features that would give the outcome away: the outcome itself under any coding, or a row counter."""

import re

import numpy as np

from mvdask.errors import some
from mvdask.study.findings import Findings
from mvdask.study.subjects import Subjects

SUSPECT_ROWS = 5  # With fewer rows, chance explains any pattern.
CERTAIN_ROWS = 20
_COUNTER_NAME = re.compile(r"X|V1|#|(?i:n[or]\.?|idx|index|level_0|row.?(names?|num(ber)?|id|no)?)")
_WAY_OUT = "Leave it out with 'drop', or if it is a real measurement, name it in 'columns'."


class _Range:
    """The lowest and the highest value so far in each column. They are NaN until it has one."""

    def __init__(self, n_columns: int) -> None:
        self.low = np.full(n_columns, np.nan)
        self.high = np.full(n_columns, np.nan)

    def widen(self, values: np.ndarray, columns: slice | np.ndarray = slice(None)) -> None:
        self.low[columns] = np.fmin(self.low[columns], np.fmin.reduce(values, axis=0, initial=np.nan))
        self.high[columns] = np.fmax(self.high[columns], np.fmax.reduce(values, axis=0, initial=np.nan))


class _Offset(_Range):
    """Finds the columns that differ from some reference by a constant."""

    def add(self, values: np.ndarray, reference: np.ndarray) -> None:
        # A few rows rule out nearly every column.
        for rows in (slice(SUSPECT_ROWS), slice(SUSPECT_ROWS, None)):
            left = np.flatnonzero(~(self.low < self.high))
            self.widen(values[rows, left] - reference[rows, None], left)

    def is_always(self, *values: int) -> np.ndarray:
        return (self.low == self.high) & np.isin(self.low, values)


class Leaks:
    """Follows some columns through a table, batch by batch, in memory that does not grow with its rows."""

    def __init__(self, subjects: Subjects, names: list[str], asked_by_name: np.ndarray) -> None:
        self._subjects = subjects
        self._names = np.array(names, object)
        self._asked = asked_by_name
        self._classes = subjects.classes()
        self._is_labelled = np.zeros(len(subjects), bool)
        self._outcome = None  # It is kept only if it is a number.
        if subjects.outcome is not None:
            outcome = subjects.variables[subjects.outcome]
            self._is_labelled = outcome.notna().to_numpy()
            self._outcome = outcome.to_numpy(float) if outcome.dtype.kind in "biuf" else None
        self._in_class = [_Range(len(names)) for _ in range(self._classes.max() + 1)]
        self._less_row_number = _Offset(len(names))
        self._less_outcome = _Offset(len(names))
        self._n_seen = np.zeros(len(names), int)
        self._n_labelled = np.zeros(len(names), int)

    def add(self, values: np.ndarray, empty: np.ndarray | None, positions: np.ndarray, row_numbers: np.ndarray) -> None:
        """Take in a (rows, columns) batch, its empty cells if any, and each row's place in the cohort and the file."""
        is_labelled = self._is_labelled[positions]
        self._n_seen += len(values) if empty is None else (~empty).sum(axis=0)
        self._n_labelled += is_labelled.sum() if empty is None else (~empty[is_labelled]).sum(axis=0)
        for label, in_class in enumerate(self._in_class):
            in_class.widen(values[self._classes[positions] == label])
        self._less_row_number.add(values, row_numbers)
        if self._outcome is not None:
            self._less_outcome.add(values, self._outcome[positions])

    def report(self, owner: str, findings: Findings) -> None:
        """Record the leaks, once every batch is read. What may be chance, or was asked for, is only a warning."""
        outcome = self._subjects.outcome

        def tell(found: np.ndarray, is_certain: np.ndarray, fault: str) -> None:
            for report, which in ((findings.error, found & is_certain), (findings.warn, found & ~is_certain)):
                if which.any():
                    report(owner, f"{some(self._names[which])} among the features {fault}")

        never = np.zeros(len(self._names), bool)
        is_outcome = self._named(self._subjects.outcome_names())
        tell(is_outcome, ~never, "is the outcome. Leave it out with 'drop'.")

        is_source = self._named(self._subjects.outcome_columns) & ~is_outcome
        tell(is_source, ~never, "is a date in [follow_up], which gives the outcome away. Leave it out with 'drop'.")

        separates, is_recoded = self._against_classes()
        is_copy = (is_recoded | self._less_outcome.is_always(0)) & ~is_outcome & (self._n_labelled >= SUSPECT_ROWS)
        is_certain = ~self._asked & (self._n_labelled >= CERTAIN_ROWS)
        tell(is_copy, is_certain, f"repeats the outcome {outcome!r}. {_WAY_OUT}")

        counts_rows = self._less_row_number.is_always(0, 1, 2)
        has_counter_name = never.copy()
        has_counter_name[counts_rows] = [bool(_COUNTER_NAME.fullmatch(name)) for name in self._names[counts_rows]]
        enough_rows = self._n_seen >= np.where(has_counter_name, 3, SUSPECT_ROWS)
        is_counter = counts_rows & enough_rows
        is_certain = ~self._asked & (has_counter_name | (self._n_seen >= CERTAIN_ROWS))
        tell(is_counter, is_certain, f"is a row counter, which gives the outcome away in a sorted table. {_WAY_OUT}")

        if len(self._in_class) == 2:
            is_suspect = separates & ~is_recoded & (self._n_labelled >= 2 * CERTAIN_ROWS)
            tell(is_suspect, never, f"separates the classes of {outcome!r} fully. Check that it did not define them.")
        if outcome is None:
            is_variable = self._named(list(self._subjects.variables)) & ~self._asked
            tell(is_variable, never, "is in the subject table too. Name the 'outcome' in [subjects].")

    def _named(self, names: list[str]) -> np.ndarray:
        wanted = {name.casefold() for name in names}
        if not wanted:
            return np.zeros(len(self._names), bool)
        return np.array([name.casefold() in wanted for name in self._names], bool)

    def _against_classes(self) -> tuple[np.ndarray, np.ndarray]:
        """Find the columns in which two classes do not overlap, and those of them with one value for each class."""
        shape = (len(self._in_class), len(self._names))
        low = np.reshape([in_class.low for in_class in self._in_class], shape)
        high = np.reshape([in_class.high for in_class in self._in_class], shape)
        separates = np.fmax.reduce(low, axis=0, initial=np.nan) > np.fmin.reduce(high, axis=0, initial=np.nan)
        return separates, separates & ~(high > low).any(axis=0)
