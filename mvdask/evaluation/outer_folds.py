"""Who trains and who is tested in each outer fit, and which fits make up a repeat."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from mvdask.errors import InputError, some
from mvdask.glm.folds import Split, Splitter, check_splits
from mvdask.models.analysis import Analysis, OuterFold, check_cv, vector

UNTESTED = -1


@dataclass(frozen=True)
class OuterFolds:
    """Within a repeat, no subject is tested twice."""

    splits: list[OuterFold]
    repeat: np.ndarray  # of each outer fold
    description: str

    @staticmethod
    def of(repeats: list[list[Split]], description: str) -> "OuterFolds":
        folds = [OuterFold(train, test) for splits in repeats for train, test in splits]
        return OuterFolds(folds, np.repeat(np.arange(len(repeats)), list(map(len, repeats))), description)

    def spread(self, values: list[np.ndarray], n: int, fill: float = np.nan) -> np.ndarray:
        """Each outer fold's values for its test subjects, as (repeats, subjects, ...)."""
        whole = np.full((self.repeat[-1] + 1, n, *values[0].shape[1:]), fill)
        for fold, repeat, value in zip(self.splits, self.repeat, values):
            whole[repeat, fold.test] = value
        return whole

    def tested_by(self, n: int) -> np.ndarray:
        """(repeats, subjects): the number of the outer fold that tests each subject."""
        return self.spread([np.full(len(fold.test), k) for k, fold in enumerate(self.splits)], n, UNTESTED)

    def first_repeat(self) -> "OuterFolds":
        count = np.count_nonzero(self.repeat == 0)
        return OuterFolds(self.splits[:count], self.repeat[:count], self.description)


def cross_validation(analysis: Analysis, cv: Any, repeats: int, seed: int, stratify: bool) -> OuterFolds:
    if isinstance(cv, Integral):
        check_cv(cv)
        seeds = np.random.SeedSequence(seed).generate_state(repeats).tolist()
        splits = [Splitter(cv, each, stratify).split(analysis.y, analysis.groups) for each in seeds]
        kind = f"{'stratified ' * stratify}{len(splits[0])}-fold cross-validation"
        return OuterFolds.of(splits, kind if repeats == 1 else f"{repeats} repeats of {kind}")
    if repeats != 1:
        raise InputError(
            "repeats goes with a number of folds. Leave it out, and use a splitter that repeats itself, "
            "such as RepeatedStratifiedKFold."
        )
    if hasattr(cv, "split") and not isinstance(cv, str):
        given, source = Splitter(cv, seed, stratify).split(analysis.y, analysis.groups), f"made by {type(cv).__name__}"
    elif isinstance(cv, Iterable) and not isinstance(cv, str):
        given, source = list(cv), "given by the analyst"
    else:
        raise InputError(
            f"cv must be a number of folds, a scikit-learn splitter or a list of (train, test) positions; not {cv!r}. "
            "To leave out one site at a time, use leave_out=."
        )
    checked = _checked(given, analysis)
    # Hold-outs are drawn independently, so two that happen not to overlap are still two repeats.
    unfolded = [[split] for split in checked] if hasattr(cv, "test_size") else _unfold(checked, len(analysis.y))
    return OuterFolds.of(unfolded, f"{len(checked)} train-test split{'s' * (len(checked) > 1)} {source}")


def leaving_out(analysis: Analysis, variable: Any) -> OuterFolds:
    sites = vector(analysis.data, variable, "leave_out")
    codes, names = pd.factorize(sites, sort=True)
    if len(lacking := analysis.data.subjects[codes < 0]):
        raise InputError(f"{sites.name!r} is missing for {some(lacking)}. Fill it in, or leave those subjects out.")
    if len(names) < 2:
        raise InputError(
            f"{sites.name!r} has the one value {some(names)}, so leaving it out leaves no one to train on."
        )
    if analysis.groups is not None and pd.Series(codes).groupby(analysis.groups).nunique().max() > 1:
        raise InputError(
            f"Leaving out one {sites.name!r} at a time cuts a group in two, which would leak between folds. "
            "Keep each group's subjects from one place only."
        )
    splits = [(np.flatnonzero(codes != code), np.flatnonzero(codes == code)) for code in range(len(names))]
    return OuterFolds.of([splits], f"leave-one-{sites.name}-out cross-validation ({len(names)} folds)")


def _checked(splits: list[Any], analysis: Analysis) -> list[Split]:
    if not splits or not all(hasattr(split, "__len__") and len(split) == 2 for split in splits):
        raise InputError("cv must list at least one split, each a pair (train positions, test positions).")
    checked = [(_positions(train, len(analysis.y)), _positions(test, len(analysis.y))) for train, test in splits]
    check_splits(checked, analysis.groups, "[the given splits]")
    return checked


def _positions(side: Any, n: int) -> np.ndarray:
    rows = np.asarray(side)
    rows = np.flatnonzero(rows) if rows.dtype == bool and rows.shape == (n,) else rows
    valid = rows.ndim == 1 and rows.size and rows.dtype.kind in "iu" and rows.min() >= 0 and rows.max() < n
    if not valid or np.bincount(rows.astype(int)).max() > 1:
        raise InputError(
            f"Each side of a split must hold different positions from 0 to {n - 1}, and at least one; "
            f"not [{some(rows.ravel())}]."
        )
    return rows.astype(int)


def _unfold(splits: list[Split], n: int) -> list[list[Split]]:
    """A new repeat starts when a subject is tested again."""
    repeats: list[list[Split]] = []
    tested = np.ones(n, bool)
    for train, test in splits:
        if tested[test].any():
            repeats.append([])
            tested[:] = False
        repeats[-1].append((train, test))
        tested[test] = True
    return repeats
