"""Covariates and confounds as numbers, learnt from the training rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mvdask.errors import InputError, some
from mvdask.models.analysis import Analysis, OuterFold
from mvdask.runtime.schemas import saved

MOST_LEVELS = 200


@saved("Encoding", "role levels mean scale")
@dataclass(frozen=True)
class Encoding:
    """Numbers are standardised, and text gets a column for each level. A gap or an unseen level takes the mean."""

    role: str
    levels: dict[str, list[str] | None]  # for each variable; None for a number
    mean: np.ndarray
    scale: np.ndarray

    @staticmethod
    def learn(table: pd.DataFrame, y: np.ndarray, role: str) -> "Encoding":
        """`y` is the outcome as numbers, to make sure that it is not among the variables."""
        levels: dict[str, list[str] | None] = {}
        for name, column in table.infer_objects().items():
            found = None if pd.api.types.is_numeric_dtype(column) else sorted(set(column.dropna().astype(str)))
            if found is not None:
                _check_levels(found, len(table), f"{str(name)!r} in {role}")
            levels[str(name)] = found
        raw = Encoding(role, levels, np.zeros(0), np.zeros(0))._raw(table)
        scale = raw.std(ddof=0).where(raw.max() > raw.min(), np.inf)
        encoding = Encoding(role, levels, raw.mean().fillna(0).to_numpy(), scale.to_numpy())
        matrix, centred = encoding.apply(table), y - y.mean()
        residual = centred - matrix @ np.linalg.lstsq(matrix, centred)[0]
        if residual @ residual < 1e-10 * (centred @ centred):
            raise InputError(
                f"The {role} {some(levels)} determine the outcome completely, so nothing is left to learn. "
                "Leave out the outcome itself, and any variable that coincides with it."
            )
        return encoding

    @property
    def names(self) -> list[str]:
        return [
            f"{n}={level}" if ls is not None else n for n, ls in self.levels.items() for level in ls or [""] if ls != []
        ]

    def apply(self, table: pd.DataFrame) -> np.ndarray:
        return np.nan_to_num((self._raw(table).to_numpy(float) - self.mean) / self.scale)

    def _raw(self, table: pd.DataFrame) -> pd.DataFrame:
        table, columns = table.rename(columns=str), []
        if lacking := [name for name in self.levels if name not in table]:
            raise InputError(f"The model was fitted with the {self.role} {some(lacking)}. Pass them as {self.role}=.")
        for name, levels in self.levels.items():
            if levels is None:
                values = pd.to_numeric(table[name], errors="coerce").to_numpy(float, na_value=np.nan)
                if len(bad := table[name][table[name].notna().to_numpy() & ~np.isfinite(values)]):
                    raise InputError(f"{name!r} in {self.role} must hold finite numbers, not {some(bad, 3)}.")
                columns.append(values)
            else:
                codes = pd.Index(levels).get_indexer(table[name].astype(str))
                columns += [np.where(codes < 0, np.nan, codes == code) for code in range(len(levels))]
        return pd.DataFrame(dict(enumerate(columns)), index=range(len(table)))


def _check_levels(levels: list[str], n_rows: int, owner: str) -> None:
    """Refuse text that is not categories: numbers with a few stray entries, such as "89+", or ids."""
    words = [level for level, number in zip(levels, pd.to_numeric(levels, errors="coerce")) if np.isnan(number)]
    if 0 < len(words) < len(levels) / 5:
        raise InputError(f"{owner} holds numbers, but also {some(words, 3)}. Replace those with numbers or gaps.")
    if len(levels) > min(MOST_LEVELS, n_rows // 2):
        raise InputError(
            f"{owner} is text with {len(levels)} different values, such as {some(levels, 3)}. "
            "Make it numeric, or merge its levels."
        )


def adjustments(
    analysis: Analysis, fold: OuterFold, y: np.ndarray
) -> tuple[list[Encoding | None], list[np.ndarray | None]]:
    """The encodings of covariates and confounds, and their matrices for the fold's training and then test rows."""
    encodings: list[Encoding | None] = []
    matrices: list[np.ndarray | None] = []
    for role, table in (("covariates", analysis.covariates), ("confounds", analysis.confounds)):
        encodings.append(encoding := None if table is None else Encoding.learn(table.iloc[fold.train], y, role))
        matrices.append(
            None if encoding is None or table is None else encoding.apply(table.iloc[np.r_[fold.train, fold.test]])
        )
    return encodings, matrices


def with_ones(matrix: np.ndarray | None) -> np.ndarray | None:
    return None if matrix is None else np.column_stack([np.ones(len(matrix)), matrix])
