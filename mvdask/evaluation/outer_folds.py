"""Who trains and who is tested in each outer fit, and which fits make up a repeat."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from numbers import Integral
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit, StratifiedShuffleSplit

from mvdask.errors import InputError, counted, some
from mvdask.glm.folds import Split, Splitter, check_splits
from mvdask.models.analysis import Analysis, OuterFold, check_cv, is_splitter
from mvdask.models.base import Folding, with_seed
from mvdask.models.matching import PerSubject, vector
from mvdask.models.survival import is_survival

UNTESTED = -1

OuterCV: TypeAlias = Folding | Iterable[tuple[ArrayLike, ArrayLike]]


@dataclass(frozen=True)
class OuterFolds:
    """The outer folds of an evaluation. Within a repeat, no subject is tested twice."""

    splits: list[OuterFold]
    repeat: np.ndarray  # Of each outer fold.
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


@dataclass
class HoldOuts:
    """Random hold-outs of whole groups where the analysis turns out to have any, and of subjects otherwise."""

    n_splits: int
    test_size: float
    stratify: bool
    random_state: int | None = None

    def split(self, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None = None) -> Iterator[Split]:
        ungrouped = StratifiedShuffleSplit if self.stratify else ShuffleSplit
        kind = ungrouped if groups is None else GroupShuffleSplit
        return kind(self.n_splits, test_size=self.test_size, random_state=self.random_state).split(X, y, groups)


def cross_validation(analysis: Analysis, cv: OuterCV, repeats: int, seed: int, stratify: bool) -> OuterFolds:
    """The folds of a number, a splitter or a list of splits. `seed` also seeds a splitter that has none."""
    if isinstance(cv, Integral):
        return _k_fold(analysis, int(cv), repeats, seed, stratify)
    if repeats != 1:
        raise InputError(
            "repeats goes with a number of folds. Leave it out, and use a splitter that repeats itself, "
            "such as RepeatedStratifiedKFold."
        )
    splits: Sequence[tuple[ArrayLike, ArrayLike]]
    if is_splitter(cv):
        splits = _split(analysis, with_seed(cv, seed), seed, stratify)
        source = f"made by {type(cv).__name__}"
    elif isinstance(cv, Iterable) and not isinstance(cv, str):
        splits = list(cv)
        source = "given by the analyst"
    else:
        raise InputError(
            f"cv must be a number of folds, a scikit-learn splitter or a list of (train, test) positions; not {cv!r}. "
            "To leave out one site at a time, use leave_out=."
        )
    checked = checked_splits(splits, len(analysis.y), analysis.groups)
    # Hold-outs are drawn independently, so two that happen not to overlap are still two repeats.
    unfolded = [[split] for split in checked] if hasattr(cv, "test_size") else _unfold(checked, len(analysis.y))
    return OuterFolds.of(unfolded, f"{counted(len(checked), 'train-test split')} {source}")


def _split(analysis: Analysis, cv: Folding, seed: int, stratify: bool) -> list[Split]:
    return Splitter(cv, seed, stratify, survival=is_survival(analysis.y)).split(analysis.strata, analysis.groups)


def _k_fold(analysis: Analysis, count: int, repeats: int, seed: int, stratify: bool) -> OuterFolds:
    check_cv(count)
    seeds = np.random.SeedSequence(seed).generate_state(repeats).tolist()
    splits = [_split(analysis, count, each, stratify) for each in seeds]
    kind = f"{'stratified ' if stratify else ''}{len(splits[0])}-fold cross-validation"
    return OuterFolds.of(splits, kind if repeats == 1 else f"{repeats} repeats of {kind}")


def leaving_out(analysis: Analysis, variable: PerSubject) -> OuterFolds:
    """One fold for each value of a variable, such as the site."""
    sites = vector(analysis.data, variable, "leave_out")
    codes, names = pd.factorize(sites, sort=True)
    lacking = analysis.data.subjects[codes < 0]
    if len(lacking):
        raise InputError(f"{sites.name!r} is missing for {some(lacking)}. Fill it in, or leave those subjects out.")
    if len(names) < 2:
        raise InputError(
            f"{sites.name!r} has the one value {some(names)}, so leaving it out leaves no one to train on."
        )
    parted = parted_group(analysis, codes)
    if len(parted):
        raise InputError(
            f"Leaving out one {sites.name!r} at a time cuts a group in two, which would leak between folds: "
            f"{some(parted)} are related or one person. Keep each group's subjects from one place only, or "
            "if they are unrelated, pass groups=False (--no-groups)."
        )
    splits = [(np.flatnonzero(codes != code), np.flatnonzero(codes == code)) for code in range(len(names))]
    return OuterFolds.of([splits], f"leave-one-{sites.name}-out cross-validation ({len(names)} folds)")


def separate_test(analysis: Analysis, n_train: int) -> OuterFolds:
    """One fold, which tests the subjects who follow the first `n_train`."""
    everyone = np.arange(len(analysis.y))
    parted = parted_group(analysis, everyone < n_train)
    if len(parted):
        raise InputError(
            f"The test cohort shares people with the training cohort: {some(parted)} have the same person's id, or "
            "near-identical rows. Remove them from one, or if they are different people, pass groups=False "
            "(--no-groups)."
        )
    return OuterFolds.of([[(everyone[:n_train], everyone[n_train:])]], "a separate test cohort")


def parted_group(analysis: Analysis, sides: np.ndarray) -> pd.Index:
    """The subjects of the first group whose members lie on different sides, if there is one."""
    if analysis.groups is None:
        return analysis.data.subjects[:0]
    n_sides = pd.Series(sides).groupby(analysis.groups).nunique()
    return analysis.data.subjects[np.isin(analysis.groups, n_sides.index[n_sides > 1][:1])]


def checked_splits(splits: Sequence[tuple[ArrayLike, ArrayLike]], n: int, groups: np.ndarray | None) -> list[Split]:
    """Splits of n subjects as positions, if they keep training and test apart."""
    if not splits or not all(isinstance(split, Sized) and len(split) == 2 for split in splits):
        raise InputError("cv must list at least one split, each a pair (train positions, test positions).")
    checked = [(_positions(train, n), _positions(test, n)) for train, test in splits]
    check_splits(checked, groups, "[the given splits]")
    return checked


def _positions(side: ArrayLike, n: int) -> np.ndarray:
    rows = np.asarray(side)
    if rows.dtype == bool and rows.shape == (n,):
        rows = np.flatnonzero(rows)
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
