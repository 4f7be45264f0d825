"""The one fold planner: which rows train, and which are held out, in every fit of a node."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from mvdask.errors import InputError

Split = tuple[np.ndarray, np.ndarray]
QUANTILES = 10
UNUSED, TRAIN, HELD_OUT = 0, 1, 2  # a row's role in a fit


@dataclass(frozen=True)
class Splitter:
    """`cv`, a number or a scikit-learn splitter, ready to be applied afresh to any subset of the subjects."""

    cv: int | BaseCrossValidator
    seed: int
    stratify: bool
    numeric: bool = False  # the outcome is a number, so its strata are quantiles
    survival: bool = False  # the outcome is an event flag, so the censored are no class that every fold needs

    def split(self, y: np.ndarray, groups: np.ndarray | None = None) -> list[Split]:
        """(training positions, held-out positions) for each fold. `groups` are integer codes."""
        if isinstance(self.cv, int | np.integer):
            labels = self._strata(y, groups)
            fold = self._deal(labels) if groups is None else self._deal_groups(labels, groups)
            return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(fold.max() + 1)]
        # Splitters that ignore groups warn when they are given some.
        routing = getattr(self.cv, "get_metadata_routing", None)
        grouped = routing is None or routing().consumes("split", ["groups"])
        try:
            splits = list(self.cv.split(np.zeros((len(y), 1)), y, groups if grouped else None))
        except ValueError as error:
            raise InputError(f"cv={self.cv!r} cannot split {len(y)} subjects: {error} Use fewer folds.") from None
        check_splits(splits, groups, self.cv)
        return splits

    def count(self, y: np.ndarray, groups: np.ndarray | None = None) -> int:
        """The number of folds; for a number, the most that it can give."""
        return min(int(self.cv), len(y)) if isinstance(self.cv, int | np.integer) else len(self.split(y, groups))

    def _strata(self, y: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
        if self.survival:
            censored = np.flatnonzero(y == 0) if groups is None else np.unique(groups[y == 0])
            if len(censored) < self.cv:
                return np.zeros(len(y), int)
        if self.stratify and not self.numeric:
            return np.unique(y, return_inverse=True)[1]
        # Where folds' means differ, out-of-fold intercepts run against the outcome, and the stack over-shrinks.
        count = int(np.clip(len(y) // self.cv, 1, QUANTILES)) if self.stratify and groups is None else 1
        return y.argsort(kind="stable").argsort() * count // len(y)

    def _count(self, available: int, what: str) -> int:
        if available < 2:
            raise InputError(
                f"A training fold is left with only one {what}, too few to choose lambda inside it. "
                "Add subjects, or use finer groups."
            )
        return min(int(self.cv), available)

    def _deal(self, labels: np.ndarray) -> np.ndarray:
        """Deal the subjects out like cards, a class at a time, and shuffle each class's seats.

        These are the folds of scikit-learn's shuffled splitters, whose checks would take a fifth of a small evaluation.
        """
        count = self._count(np.bincount(labels).min(), "subject of a class")
        generator = np.random.RandomState(self.seed)
        seats = np.arange(len(labels)) % count
        fold = np.empty(len(labels), int)
        if not self.stratify:
            fold[generator.permutation(len(labels))] = np.sort(seats)
            return fold
        dealt = 0
        for first_row in np.sort(np.unique(labels, return_index=True)[1]):
            members = np.flatnonzero(labels == labels[first_row])
            fold[members] = generator.permutation(np.sort(seats[dealt : dealt + len(members)]))
            dealt += len(members)
        return fold

    def _deal_groups(self, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Deal out shuffled groups like cards, those with the most members of the rarest class first."""
        # Numbered by first row, so that the groups' names cannot matter.
        first_row, group = np.unique(groups, return_index=True, return_inverse=True)[1:]
        group = first_row.argsort().argsort()[group]
        members = np.zeros((group.max() + 1, labels.max() + 1), int)
        np.add.at(members, (group, labels), 1)
        count = self._count((members > 0).sum(axis=0).min(), "group that holds a class")
        common_first = np.argsort(-members.sum(axis=0), kind="stable")
        order = np.lexsort([np.random.default_rng(self.seed).random(len(members)), *-members.T[common_first]])
        lap, seat = np.divmod(np.arange(len(order)), count)
        fold = np.empty(len(order), int)
        fold[order] = np.where(lap % 2, count - 1 - seat, seat)  # back and forth evens out the sizes
        return fold[group]


def check_splits(splits: list[Split], groups: np.ndarray | None, cv: int | BaseCrossValidator) -> None:
    for train, held_out in splits:
        if np.isin(held_out, train).any():
            raise InputError(f"cv={cv!r} puts a subject on both sides of a split. Use disjoint folds.")
        if groups is not None and np.isin(groups[held_out], groups[train]).any():
            raise InputError(
                f"cv={cv!r} cuts a group in two, which would leak between folds. "
                "Give a number, or a group-aware splitter such as StratifiedGroupKFold. Groups also come from the "
                "cohort, from a person's id among its variables and from near-identical rows; groups=False "
                "(--no-groups) ignores them."
            )


@dataclass(frozen=True)
class Folds:
    """The nested folds of a node.

    Model 0 trains on every row, and model k on all but stacking fold k. Fit m, for m below `n_models`, is model
    m itself. Every later fit is a *tuning fit*: an inner fold that helps its model choose lambda.
    """

    roles: np.ndarray  # (fits, rows)
    model: np.ndarray  # (fits,) the model that each fit serves
    n_models: int

    @property
    def tuning_fits(self) -> np.ndarray:
        return np.arange(self.n_models, len(self.model))

    def tuning_fits_of(self, model: int) -> np.ndarray:
        return self.n_models + np.flatnonzero(self.model[self.n_models :] == model)

    def restrict(self, rows: np.ndarray) -> "Folds":
        """The same folds, on the subjects who have a view."""
        return replace(self, roles=np.ascontiguousarray(self.roles[:, rows]))

    def select(self, fits: np.ndarray) -> "Folds":
        """Only these fits, as a mask. The models that remain are renumbered."""
        kept = fits & fits[self.model]
        numbers = np.cumsum(kept[: self.n_models]) - 1
        return Folds(self.roles[kept], numbers[self.model[kept]], int(kept[: self.n_models].sum()))

    def without_stacking(self) -> "Folds":
        return self.select(self.model == 0)


def plan_folds(splitter: Splitter, y: np.ndarray, groups: np.ndarray | None, stacking: bool = True) -> Folds:
    everyone = np.arange(len(y))
    outer = splitter.split(y, groups)
    if stacking and len(np.unique(np.concatenate([held_out for _, held_out in outer]))) < len(y):
        raise InputError(
            f"cv={splitter.cv!r} never holds out some subjects, but stacking needs a prediction for each. "
            "Use a k-fold splitter."
        )
    models = [(everyone, everyone[:0]), *(outer if stacking else [])]
    roles = [_roles(len(y), *split) for split in models]
    served = list(range(len(models)))
    for number, (rows, _) in enumerate(models):
        inner = splitter.split(y[rows], None if groups is None else groups[rows]) if number else outer
        roles += [_roles(len(y), rows[train], rows[held_out]) for train, held_out in inner]
        served += [number] * len(inner)
    return Folds(np.array(roles), np.array(served), len(models))


def _roles(n: int, train: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    roles = np.zeros(n, np.int8)
    roles[train] = TRAIN
    roles[held_out] = HELD_OUT
    return roles
