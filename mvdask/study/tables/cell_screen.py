"""Find the cells that are no measurement: impossible values, and missing-value codes that nobody declared."""

import re
from collections import Counter, defaultdict

import numpy as np

from mvdask.errors import counted

# As ADNI, NACC, UK Biobank, PLINK and most questionnaires write "not known", "refused" or "not done".
NEGATIVE_CODES = (-1, -2, -3, -4, -7, -8, -9, -10, -77, -88, -99, -121, -777, -818, -888, -999, -9999, -99999)
POSITIVE_CODES = (77, 88, 99, 777, 888, 999, 7777, 8888, 9999, 99999, 999999)
CODES = np.array([*NEGATIVE_CODES, *POSITIVE_CODES], float)
SMALLEST_GAP = 5  # Between a code and the other values. Scores and copy numbers have gaps of 1 or 2.
SAMPLE_ROWS = 100
SAMPLE_CELLS = 2**23
FEWEST_VALUES = 3
# A cell is impossible at this many times its column's last decile in size. Concentrations and counts have long tails.
IMPOSSIBLE_RATIO = 1e4
IMPOSSIBLE_RATIO_IF_SKEWED = 1e9
MAX_SHOWN = 10
_AGE = re.compile(r"(?<![a-z])age(?![a-z])", re.IGNORECASE)
_NOT_AN_AGE = re.compile(r"gap|diff|delta|resid|adj|cent|scaled|std|norm|(?<![a-z])[cz](?![a-z])", re.IGNORECASE)


class CellScreen:
    """Follows some columns through a table, batch by batch, in memory that does not grow with its rows.

    Codes are counted apart, so `_low`, `_high` and `_extreme` describe each column's other values.
    """

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._low = np.full(len(names), np.nan)
        self._high = np.full(len(names), np.nan)
        self._extreme = np.zeros(len(names))  # The value that is farthest from zero.
        self._whose = np.full(len(names), "", object)  # The subject who has it.
        self._codes: dict[int, Counter[float]] = defaultdict(Counter)
        self._sample: list[np.ndarray] = []
        self._rows_wanted = min(SAMPLE_ROWS, max(FEWEST_VALUES, SAMPLE_CELLS // max(1, len(names))))

    def add(self, values: np.ndarray, ids: list[str]) -> None:
        """Take in a (rows, columns) batch, with NaN for its empty cells."""
        low = np.fmin.reduce(values, axis=0)
        high = np.fmax.reduce(values, axis=0)
        ends_are_codes = np.isin([low, high], CODES)
        has_room = high - low >= SMALLEST_GAP  # Without it, a table of copy numbers would be searched in full.
        suspects = np.flatnonzero(ends_are_codes.all(axis=0) | (ends_are_codes.any(axis=0) & has_room))
        if len(suspects):
            others = self._without_codes(values[:, suspects], suspects)
            low[suspects] = np.fmin.reduce(others, axis=0)
            high[suspects] = np.fmax.reduce(others, axis=0)
        self._low = np.fmin(self._low, low)
        self._high = np.fmax(self._high, high)
        extreme = np.where(-low > high, low, high)
        farther = np.abs(extreme) > np.abs(self._extreme)
        self._extreme = np.where(farther, extreme, self._extreme)
        rows, columns = np.nonzero(values == np.where(farther, extreme, np.nan))
        self._whose[columns[::-1]] = np.array(ids, object)[rows[::-1]]  # The first row is written last.
        if self._rows_wanted > 0:
            step = max(1, len(values) // self._rows_wanted)
            self._sample.append(np.abs(values[::step][: self._rows_wanted]))
            self._rows_wanted -= len(self._sample[-1])

    def _without_codes(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Count the codes in some columns, and return their values with NaN in the codes' place."""
        is_code = np.isin(values, CODES)
        for code in np.unique(values[is_code]).tolist():
            counts = (values == code).sum(axis=0)
            for j, count in zip(columns[counts > 0].tolist(), counts[counts > 0].tolist()):
                self._codes[j][code] += count
        return np.where(is_code, np.nan, values)

    def messages(self) -> list[str]:
        """Describe what is suspect, once every batch is read."""
        messages = []
        impossible = [
            f"{self._names[j]!r} has {self._extreme[j]:.3g} for {self._whose[j]!r}" for j in self._impossible()
        ]
        if impossible:
            messages.append(f"impossible values in {_listed(impossible)}. Correct them, or empty those cells.")
        coded = self._coded()
        if coded:
            messages.append(f"likely missing-value codes in {_listed(coded)}. Declare them with 'missing'.")
        return messages

    def _impossible(self) -> np.ndarray:
        if not self._sample:
            return np.empty(0, int)
        sizes = np.vstack(self._sample)
        sizes.sort(axis=0)  # NaN sorts last.
        n_zeros = (sizes == 0).sum(axis=0)
        n_others = (sizes > 0).sum(axis=0)

        def quantile(share: float) -> np.ndarray:
            """Return a quantile of each column's sizes other than zero."""
            rows = n_zeros + np.floor(share * (n_others - 1)).astype(int)
            return sizes[rows, np.arange(sizes.shape[1])]

        decile = quantile(0.9)
        is_skewed = (decile > 4 * quantile(0.5)) | (10 * n_zeros > n_others)
        ratio = np.where(is_skewed, IMPOSSIBLE_RATIO_IF_SKEWED, IMPOSSIBLE_RATIO)
        return np.flatnonzero((n_others >= FEWEST_VALUES) & (np.abs(self._extreme) / ratio > decile))

    def _coded(self) -> list[str]:
        codes = {
            j: {code for code, count in counts.items() if self._stands_apart(j, code, count)}
            for j, counts in self._codes.items()
        }
        for j in {*self._codes, *np.flatnonzero(self._low < 0).tolist()}:
            if self._is_age(j):
                negative = {value for value in (*self._codes.get(j, ()), self._low[j]) if value < 0}
                codes[j] = codes.get(j, set()) | negative
        return [
            f"{self._names[j]!r} has {', '.join(f'{code:g}' for code in sorted(codes[j]))}"
            for j in sorted(codes)
            if codes[j]
        ]

    def _is_age(self, column: int) -> bool:
        """Tell an age from a centred one, or a gap between two, which reach about as far below zero as above."""
        name = self._names[column]
        if not _AGE.search(name) or _NOT_AN_AGE.search(name):
            return False
        return bool(self._high[column] > max(SMALLEST_GAP, -3 * self._low[column]))

    def _stands_apart(self, column: int, code: float, count: int) -> bool:
        """Return whether a code lies well outside the column's other values. A single 99 may be a long tail."""
        low = self._low[column]
        high = self._high[column]
        gap = max(low - code, code - high)
        is_telling = code < 0 or code >= 999 or (count > 1 and low >= 0)
        return bool(is_telling and gap >= max(SMALLEST_GAP, (high - low) / 2) and (code < 0 or code > high))


def _listed(columns: list[str]) -> str:
    return f"{counted(len(columns), 'column')}: {'; '.join(columns[:MAX_SHOWN])}"
