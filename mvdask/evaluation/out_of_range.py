"""The subjects of an evaluation who lay far outside a training range, by name and by count."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from mvdask.models.screening import Screening


def out_of_range_table(subjects: pd.Index, judged: Iterable[tuple[np.ndarray, Screening]]) -> pd.DataFrame:
    """A row for each subject and view: `subject`, `view`, and whether it was `set_aside` as a failed scan.

    `judged` pairs each screening with the positions of the subjects for whom it counts.
    """
    set_aside: dict[tuple[str, int], bool] = {}
    for rows, screening in judged:
        for view, off in screening.out_of_range.items():
            for row in np.intersect1d(off, rows):
                set_aside[view, row] = set_aside.get((view, row), False) or view in screening.failed
    records = [(subjects[row], view, aside) for (view, row), aside in sorted(set_aside.items())]
    return pd.DataFrame(records, columns=["subject", "view", "set_aside"]).astype({"set_aside": bool})


def out_of_range_counts(table: pd.DataFrame) -> dict[str, dict[str, int]]:
    """What an evaluation's record holds of that table."""
    return {
        "out_of_range": table["view"].value_counts(sort=False).to_dict(),
        "failed_scans": table["view"][table["set_aside"]].value_counts(sort=False).to_dict(),
    }
