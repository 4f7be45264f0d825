"""Spot features that would give the outcome away: the outcome itself under any coding, or a row counter."""

import re

import numpy as np
import pandas as pd

from mvdask.errors import some
from mvdask.study.findings import Findings
from mvdask.study.subjects import Subjects

MAX_CLASSES = 10
SUSPECT_ROWS = 5  # with fewer rows, chance explains any pattern
CERTAIN_ROWS = 20
_COUNTER_NAME = re.compile(r"X|V1|#|(?i:n[or]\.?|idx|index|level_0|row.?(names?|num(ber)?|id|no)?)")


class Leaks:
    """Follows some columns through a table, batch by batch, in memory that does not grow with its rows."""

    def __init__(self, subjects: Subjects, names: list[str], asked_by_name: np.ndarray) -> None:
        self._subjects, self._names, self._asked = subjects, np.array(names, object), asked_by_name
        outcome = subjects.variables[subjects.outcome] if subjects.outcome else pd.Series(np.nan, subjects.ids)
        self._classes, labels = pd.factorize(outcome.to_numpy())
        self._outcome = outcome.to_numpy(float) if outcome.dtype.kind in "biuf" else np.full(len(outcome), np.nan)
        n_classes = len(labels) if len(labels) <= MAX_CLASSES else 0
        # The range of each column within each class, then of its distance to the row number and to the outcome.
        self._low, self._high = np.full((2, n_classes + 2, len(names)), np.nan)
        self._n_seen, self._n_labelled = np.zeros((2, len(names)), int)

    def add(self, values: np.ndarray, positions: np.ndarray, row_numbers: np.ndarray) -> None:
        classes, seen = self._classes[positions], ~np.isnan(values)
        self._n_seen += seen.sum(axis=0)
        self._n_labelled += seen[classes >= 0].sum(axis=0)
        for k in range(len(self._low) - 2):
            self._widen(k, values[classes == k])
        self._widen(-2, values - row_numbers[:, None])
        if not np.isnan(outcome := self._outcome[positions]).all():
            self._widen(-1, values - outcome[:, None])

    def _widen(self, k: int, values: np.ndarray) -> None:
        self._low[k] = np.fmin(self._low[k], np.fmin.reduce(values, axis=0, initial=np.nan))
        self._high[k] = np.fmax(self._high[k], np.fmax.reduce(values, axis=0, initial=np.nan))

    def report(self, owner: str, findings: Findings) -> None:
        outcome, names = self._subjects.outcome, self._names
        low, high = self._low[:-2], self._high[:-2]
        apart = np.fmax.reduce(low, axis=0, initial=np.nan) > np.fmin.reduce(high, axis=0, initial=np.nan)
        recoded = (apart & ~(high > low).any(axis=0)) | ((self._low[-1] == 0) & (self._high[-1] == 0))
        variables = {name.casefold() for name in self._subjects.variables}
        is_outcome = np.array([name.casefold() == (outcome or "").casefold() for name in names], bool)
        is_variable = np.array([name.casefold() in variables for name in names], bool)
        counts_rows = (self._low[-2] == self._high[-2]) & np.isin(self._low[-2], (0, 1, 2))
        named_as_counter = np.array([bool(_COUNTER_NAME.fullmatch(name)) for name in names], bool)

        def tell(found: np.ndarray, certain: np.ndarray | bool, fault: str) -> None:
            for report, which in ((findings.error, found & certain), (findings.warn, found & ~np.array(certain))):
                if which.any():
                    report(owner, f"{some(names[which])} among the features {fault}")

        copies = recoded & ~is_outcome & (self._n_labelled >= SUSPECT_ROWS)
        way_out = "Leave it out with 'drop', or if it is a real measurement, name it in 'columns'."
        tell(is_outcome, True, "is the outcome. Leave it out with 'drop'.")
        tell(copies, ~self._asked & (self._n_labelled >= CERTAIN_ROWS), f"repeats the outcome {outcome!r}. {way_out}")
        tell(
            counts_rows & (self._n_seen >= np.where(named_as_counter, 3, SUSPECT_ROWS)),
            ~self._asked & (named_as_counter | (self._n_seen >= CERTAIN_ROWS)),
            f"is a row counter, which gives the outcome away in a sorted table. {way_out}",
        )
        if len(low) == 2:
            separating = apart & ~recoded & (self._n_labelled >= 2 * CERTAIN_ROWS)
            tell(separating, False, f"separates the classes of {outcome!r} fully. Check that it did not define them.")
        if outcome is None:
            tell(is_variable & ~self._asked, False, "is in the subject table too. Name the 'outcome' in [subjects].")
