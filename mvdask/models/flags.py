"""What a table of predictions says about the subjects whose predictions deserve less trust."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mvdask.errors import counted, some
from mvdask.models.encoding import Encoding
from mvdask.models.screening import Screening


@dataclass(frozen=True)
class Flags:
    """For each view or variable, the positions of the subjects that it concerns."""

    subjects: pd.Index
    out_of_range: dict[str, np.ndarray]
    unseen_level: dict[str, np.ndarray]

    @staticmethod
    def of(subjects: pd.Index, screening: Screening, encoded: Sequence[tuple[Encoding, pd.DataFrame]]) -> "Flags":
        flags = Flags(subjects, dict(screening.out_of_range), {})
        for encoding, table in encoded:
            flags.out_of_range.update(_positions(encoding.out_of_range(table)))
            flags.unseen_level.update(_positions(encoding.unseen(table)))
        return flags

    def table(self) -> pd.DataFrame:
        """For each subject, the names that concern them, or empty text."""
        columns = {"out_of_range": self._listed(self.out_of_range), "unseen_level": self._listed(self.unseen_level)}
        return pd.DataFrame(columns, self.subjects)

    def warn(self, stacklevel: int = 4) -> None:
        """Tell a caller who asked for a bare array, which has no room for the flags."""
        for found, problem in (
            (self.out_of_range, "far outside the training range in"),
            (self.unseen_level, "with a level that training did not have, which counts as the mean, in"),
        ):
            if found:
                who = self.subjects[np.unique(np.concatenate(list(found.values())))]
                message = f"{counted(len(who), 'subject')} {problem} {some(found)}: {some(who)}. See prediction_table."
                warnings.warn(message, stacklevel=stacklevel)

    def _listed(self, found: Mapping[str, np.ndarray]) -> np.ndarray:
        text = np.full(len(self.subjects), "", object)
        for name, rows in found.items():
            text[rows] = [f"{before}; {name}" if before else name for before in text[rows]]
        return text


def _positions(masks: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: np.flatnonzero(mask) for name, mask in masks.items() if mask.any()}
