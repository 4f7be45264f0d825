"""Find the subjects whose row in a view is suspect as a whole: a failed scan, or someone else's row."""

import numpy as np

from mvdask.errors import counted, some
from mvdask.linalg.likeness import near_duplicates
from mvdask.linalg.ranges import learn_ranges
from mvdask.study.subjects import Subjects


def screen_rows(sample: np.ndarray, positions: np.ndarray, subjects: Subjects, near_copies: bool) -> list[str]:
    """Describe the suspect rows, by the rules that the models use.

    Parameters
    ----------
    sample : (rows, sampled features)
        The values of the features that `linalg.ranges.sample_features` picks.
    positions : (rows,)
        Each row's place among the subjects.
    near_copies
        Whether to compare the rows even if no two are equal, which takes longer than reading a small table.
    """
    ids = subjects.variables.index[positions]
    messages = []
    failed = learn_ranges(sample, subjects.classes()[positions]).failed(sample)
    if failed.any():
        messages.append(
            f"most features are grossly off for {counted(int(failed.sum()), 'subject')}: {some(ids[failed], 10)}. "
            "Look for a failed scan or other units, and correct the data. Models treat such a row as an absent view."
        )
    if near_copies or len({row.tobytes() for row in sample}) < len(sample):
        pairs = near_duplicates(sample)
        if subjects.table.groups is not None:
            groups = subjects.variables[subjects.table.groups].to_numpy()[positions]
            pairs = pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]]
        if len(pairs):
            shown = "; ".join(f"{ids[first]!r} and {ids[second]!r}" for first, second in pairs[:5])
            messages.append(
                f"the rows are duplicates, or nearly so, in {counted(len(pairs), 'pair')} of subjects: {shown}. "
                "If one person has two ids, 'exclude' one, or name the person's column with 'groups' in [subjects]."
            )
    return messages
