"""Find the subjects whose row in a view is suspect as a whole: a failed scan, or someone else's row.

The rules are those that the models use. A `sample` is (rows, features), for the features that
`linalg.ranges.sample_features` picks, and `positions` gives each row's place among the subjects.
"""

import numpy as np

from mvdask.errors import counted, some
from mvdask.linalg.likeness import near_duplicates
from mvdask.linalg.units import learn_ordinary
from mvdask.study.subjects import Subjects

Pair = tuple[int, int]  # Two places among the subjects, in rising order.


def failed_rows(sample: np.ndarray, positions: np.ndarray, subjects: Subjects) -> list[str]:
    """Describe the rows that are far off on most features."""
    failed = learn_ordinary(sample, subjects.classes()[positions], by_class=True).failed(sample)
    if not failed.any():
        return []
    ids = subjects.variables.index[positions[failed]]
    return [
        f"most features are grossly off for {counted(len(ids), 'subject')}: {some(ids, 10)}. "
        "Look for a failed scan or other units, and correct the data. Models treat such a row as an absent view."
    ]


def duplicate_pairs(sample: np.ndarray, positions: np.ndarray, subjects: Subjects, near: bool) -> set[Pair]:
    """Find the near-identical rows that no group joins.

    Without `near`, rows are compared only if two are equal, since that takes longer than reading a small table.
    """
    if not near and len({row.tobytes() for row in sample}) == len(sample):
        return set()
    pairs = np.sort(positions[near_duplicates(sample)], axis=1)
    if subjects.table.groups is not None:
        groups = subjects.variables[subjects.table.groups].to_numpy()
        pairs = pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]]
    return {(first, second) for first, second in pairs.tolist()}


def describe_duplicates(pairs: set[Pair], subjects: Subjects) -> list[str]:
    if not pairs:
        return []
    ids = subjects.ids
    shown = "; ".join(f"{ids[first]!r} and {ids[second]!r}" for first, second in sorted(pairs)[:5])
    return [
        f"the rows are duplicates, or nearly so, in {counted(len(pairs), 'pair')} of subjects: {shown}. "
        "If one person has two ids, 'exclude' one, or name the person's column with 'groups' in [subjects]."
    ]
