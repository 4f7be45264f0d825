"""What is known of a view once its files are checked, and before it is written."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mvdask.cohort.maps import Space


@dataclass(frozen=True)
class Planned:
    path: str
    features: pd.Index
    space: Space | None
    dtype: np.dtype
    present: np.ndarray  # which subjects have a row or a file
    source: str  # a digest of the view's section, and of the sizes and dates of its files


def view_counts(present: np.ndarray, n_features: int) -> dict[str, int]:
    return {"features": n_features, "subjects": int(present.sum()), "without": int((~present).sum())}
