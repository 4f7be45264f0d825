"""Outcomes shuffled under the null hypothesis, on unchanged outer folds."""

import numpy as np
import pandas as pd

from mvdask.errors import InputError


def permuted_outcomes(
    y: np.ndarray, groups: np.ndarray | None, fold: np.ndarray, count: int, seed: int
) -> list[np.ndarray]:
    """Outcomes move between whole groups, and only within an outer fold.

    The folds were stratified on the true outcome. Shuffling across them would unbalance them under the null
    alone, which lowers the null's scores and makes the p-value too small.
    """
    rng = np.random.default_rng([seed, 1])
    group = np.arange(len(y)) if groups is None else pd.factorize(groups)[0]
    size = np.bincount(group)
    members = np.argsort(group, kind="stable")  # the subjects, group by group
    start = np.cumsum(size) - size
    first = members[start]
    pool = fold[first]  # groups swap only within a pool
    place = np.zeros(len(y), int)  # within the donor's group, of each subject's new outcome
    if (y != y[first][group]).any():  # a group passes on its whole list of outcomes, so only to one of its size
        pool = pool * (size.max() + 1) + size
        place[members] = np.arange(len(y)) - start[group[members]]
    by_pool = np.argsort(pool, kind="stable")
    donor = np.empty(len(size), int)
    outcomes = []
    for _ in range(count):
        donor[by_pool] = np.lexsort([rng.random(len(size)), pool])
        outcomes.append(y[members[start[donor][group] + place]])
    if all((outcome == y).all() for outcome in outcomes):
        raise InputError(
            "The permutation test has nothing to shuffle: no outer fold holds two subjects, or two like groups, "
            "with different outcomes. Use fewer, larger folds."
        )
    return outcomes
