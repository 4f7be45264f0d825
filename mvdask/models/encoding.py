"""Covariates and confounds as numbers, learnt from the training rows."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mvdask.errors import InputError, counted, some
from mvdask.models.analysis import Analysis, OuterFold
from mvdask.runtime.schemas import saved

MOST_LEVELS = 200
FAR = 10  # A number that lies this many standard deviations from the training mean is out of range.
UNSEEN = -1
GAP = -2

Levels = dict[str, list[str] | None]  # For each variable, its levels; None for a number.


@saved("Encoding", "role levels mean scale")
@dataclass(frozen=True)
class Encoding:
    """Numbers are standardised, and categories get a column for each level. A gap or an unseen level takes the mean."""

    role: str
    levels: Levels
    mean: np.ndarray  # (columns,)
    scale: np.ndarray  # (columns,)

    @staticmethod
    def learn(table: pd.DataFrame, y: np.ndarray, role: str, weights: np.ndarray | None = None) -> "Encoding":
        """`y` is the outcome as a vector or as columns of numbers, to make sure that it is not among the variables."""
        levels = {str(name): _levels(column, role) for name, column in table.infer_objects().items()}
        encoding = Encoding(role, levels, *_moments(_columns(table, levels, role), weights))
        if _determines(encoding.apply(table), y):
            raise InputError(
                f"The {role} {some(levels)} determine the outcome completely, so nothing is left to learn. "
                "Leave out the outcome itself, and any variable that coincides with it."
            )
        return encoding

    @property
    def names(self) -> list[str]:
        """The name of each column."""
        names = []
        for name, levels in self.levels.items():
            names += [name] if levels is None else [f"{name}={level}" for level in levels]
        return names

    @property
    def places(self) -> dict[str, slice]:
        """Each variable's columns."""
        ends = np.cumsum([0, *(1 if levels is None else len(levels) for levels in self.levels.values())])
        return dict(zip(self.levels, map(slice, ends, ends[1:])))

    @property
    def coding(self) -> dict[str, str]:
        """How each variable is read, in words."""
        return {name: "number" if ls is None else counted(len(ls), "level") for name, ls in self.levels.items()}

    def apply(self, table: pd.DataFrame) -> np.ndarray:
        """The (rows, columns) matrix."""
        return np.nan_to_num((_columns(table, self.levels, self.role) - self.mean) / self.scale)

    def unseen(self, table: pd.DataFrame) -> dict[str, np.ndarray]:
        """For each categorical variable, which rows hold a level that training did not."""
        columns = _named(table, self.levels, self.role)
        return {
            name: _places(columns[name], levels) == UNSEEN for name, levels in self.levels.items() if levels is not None
        }

    def out_of_range(self, table: pd.DataFrame) -> dict[str, np.ndarray]:
        """For each numeric variable that is more than a flag, which rows lie far from the training rows."""
        columns = _named(table, self.levels, self.role)
        found = {}
        for name, at in self.places.items():
            if self.levels[name] is None:
                values = _numbers(columns[name], self.role)
                found[name] = (np.abs(values - self.mean[at]) > FAR * self.scale[at]) & (values != 0) & (values != 1)
        return found


def label(value: object) -> str:
    """A level as text. 1 and 1.0 are one level, and spaces around a word mean nothing."""
    text = " ".join(str(value).split())
    return text.partition(".")[0] if re.fullmatch(r"-?\d+\.0+", text) else text


def _levels(column: pd.Series, role: str) -> list[str] | None:
    if pd.api.types.is_numeric_dtype(column):
        return None
    levels = sorted({label(value) for value in column.dropna().unique()})
    owner = f"{str(column.name)!r} in {role}"
    words = [level for level, number in zip(levels, pd.to_numeric(levels, errors="coerce")) if np.isnan(number)]
    if column.dtype != "category" and 0 < len(words) < len(levels) / 5:
        raise InputError(f"{owner} holds numbers, but also {some(words, 3)}. Replace those with numbers or gaps.")
    if len(levels) > min(MOST_LEVELS, len(column) // 2):
        kind = "a category" if column.dtype == "category" else "text"
        raise InputError(
            f"{owner} is {kind} with {len(levels)} different values, such as {some(levels, 3)}. "
            "Make it numeric, or merge its levels."
        )
    return levels


def _places(column: pd.Series, levels: list[str]) -> np.ndarray:
    """Each row's place among the levels. Letter case and spaces count only where they tell two levels apart."""
    exact = {level: place for place, level in enumerate(levels)}
    loose: dict[str, int] = {}
    for level, place in exact.items():
        loose[_folded(level)] = UNSEEN if _folded(level) in loose else place
    codes, values = pd.factorize(column)
    places = [exact.get(str(v), exact.get(label(v), loose.get(_folded(v), UNSEEN))) for v in values]
    return np.array([*places, GAP])[codes]


def _folded(value: object) -> str:
    return label(value).casefold().replace(" ", "")


def _named(table: pd.DataFrame, levels: Levels, role: str) -> dict[str, pd.Series]:
    """The table's columns, by their names as text."""
    columns = {str(name): column for name, column in table.items()}
    lacking = [name for name in levels if name not in columns]
    if lacking:
        raise InputError(f"The model was fitted with the {role} {some(lacking)}. Pass them as {role}=.")
    return columns


def _columns(table: pd.DataFrame, levels: Levels, role: str) -> np.ndarray:
    """The unscaled columns, with NaN for a gap or an unseen level."""
    named = _named(table, levels, role)
    columns = []
    for name, known in levels.items():
        if known is None:
            columns.append(_numbers(named[name], role))
        else:
            places = _places(named[name], known)
            columns += [np.where(places < 0, np.nan, places == place) for place in range(len(known))]
    return np.reshape(columns, (len(columns), len(table))).T


def _moments(raw: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, without its gaps. That of a constant is infinite, which zeroes it."""
    shares = np.where(np.isnan(raw), 0, 1.0 if weights is None else weights[:, None])
    seen = shares > 0
    shares /= np.where(seen.any(axis=0), shares.sum(axis=0), 1)
    mean = np.nansum(shares * raw, axis=0)
    varies = raw.max(axis=0, where=seen, initial=-np.inf) > raw.min(axis=0, where=seen, initial=np.inf)
    return mean, np.where(varies, np.sqrt(np.nansum(shares * (raw - mean) ** 2, axis=0)), np.inf)


def _numbers(column: pd.Series, role: str) -> np.ndarray:
    numbers = column if column.dtype.kind in "biuf" else pd.to_numeric(column, errors="coerce")
    values = numbers.to_numpy(float, na_value=np.nan)
    is_bad = ~np.isfinite(values) & ~pd.isna(column.array)
    if is_bad.any():
        raise InputError(f"{column.name!r} in {role} must hold finite numbers, not {some(column[is_bad], 3)}.")
    return values


def _determines(matrix: np.ndarray, y: np.ndarray) -> bool:
    centred = y - y.mean(axis=0)
    matrix = matrix - matrix.mean(axis=0)
    residual = centred - matrix @ np.linalg.lstsq(matrix, centred)[0]
    return bool(np.any(np.sum(residual**2, axis=0) < 1e-10 * np.sum(centred**2, axis=0)))


@dataclass(frozen=True)
class Encoded:
    """The covariates or the confounds of one fold. Both fields are None if the analysis has none."""

    encoding: Encoding | None
    matrix: np.ndarray | None  # (training and then test rows, columns)

    @staticmethod
    def of(analysis: Analysis, role: str, fold: OuterFold, y: np.ndarray) -> "Encoded":
        """`y` is the training rows' outcome, as for `Encoding.learn`."""
        table = analysis.adjusted_for.get(role)
        if table is None:
            return Encoded(None, None)
        weights = None if analysis.weights is None else analysis.weights[fold.train]
        encoding = Encoding.learn(table.iloc[fold.train], y, role, weights)
        return Encoded(encoding, encoding.apply(table.iloc[np.r_[fold.train, fold.test]]))


def with_ones(matrix: np.ndarray | None) -> np.ndarray | None:
    """The matrix behind a first column of ones."""
    return None if matrix is None else np.column_stack([np.ones(len(matrix)), matrix])
