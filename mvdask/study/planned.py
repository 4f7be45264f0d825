"""What is known of a view once its files are checked, and before it is written."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from mvdask.cohort.maps import Space

NEVER_COLLECTED = "If this cohort never collected the view, say absent = true."


@dataclass(frozen=True)
class PlannedView:
    path: str
    features: pd.Index
    space: Space | None
    dtype: np.dtype
    present: np.ndarray  # Which subjects have a row or a file.
    source: str  # A digest of the view's section, and of the sizes and dates of its files.


class WrittenBand(NamedTuple):
    """What a task reports of the consecutive subjects that it has written."""

    observed: np.ndarray  # (views, subjects): the number of cells that are not empty.
    sample: np.ndarray | None = None  # (subjects, sampled features), where the checks have not seen the values.


def view_counts(present: np.ndarray, n_features: int) -> dict[str, int]:
    return {"features": n_features, **subject_counts(present)}


def subject_counts(present: np.ndarray) -> dict[str, int]:
    return {"subjects": int(present.sum()), "without": int((~present).sum())}
