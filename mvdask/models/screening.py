"""Find the subjects whose values lie far outside a view's training range, as after a failed scan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mvdask.cohort.views import ABSENT, Data, Reader
from mvdask.errors import InputError
from mvdask.linalg.ranges import Ranges, evenly_spaced, sample_features
from mvdask.linalg.units import are_below, learn_ordinary, least_size
from mvdask.models.analysis import Analysis, OuterFold
from mvdask.models.samples import for_each_view, read_sample
from mvdask.runtime.schemas import saved

# One subject may be unusual, but not most of a cohort, so a cohort is held to narrower ranges.
COHORT_REACH = 5.0
SMALLEST_COHORT = 10
FEWEST_REFUSED = 3
MOST_ROWS = 2**15  # To learn from. This is enough to see a class of one in a thousand.

saved("Ranges", "centre below above positive zero_is_off")(Ranges)


@dataclass(frozen=True)
class ScreeningRule:
    """How a model treats the subjects who are out of range."""

    sets_aside: bool  # Whether a failed scan counts as an absent view.
    by_class: bool  # Whether the outcome is a class.


@saved("ViewRanges", "features ranges least_size sets_aside")
@dataclass(frozen=True)
class ViewRanges:
    """What a fitted model knows of one view's ordinary values."""

    features: np.ndarray
    ranges: Ranges
    least_size: float  # A cohort whose rows are mostly smaller is in other units.
    sets_aside: bool

    def is_shrunk(self, cohort: np.ndarray) -> bool:
        """Whether these (subjects, sampled features), who all have the view, are together on a far smaller scale."""
        if len(cohort) < SMALLEST_COHORT or not self.ranges.is_wide:
            return False
        return self.ranges.shrunk(cohort) or are_below(self.least_size, cohort, self.ranges)


@dataclass(frozen=True)
class Screening:
    """Positions of subjects, for each view that has any."""

    out_of_range: dict[str, np.ndarray]
    failed: dict[str, np.ndarray]  # Those of `out_of_range` who count as lacking the view.

    @staticmethod
    def of(verdicts: Mapping[str, "_Verdict"]) -> "Screening":
        off = {path: verdict.off for path, verdict in verdicts.items() if len(verdict.off)}
        return Screening(off, {path: rows for path, rows in off.items() if verdicts[path].sets_aside})

    def without_failed(self, data: Data) -> Data:
        """The data, in which each failed scan is an absent view."""
        views = dict(data.views)
        for path, subjects in self.failed.items():
            rows = views[path].reader.rows.copy()
            rows[subjects] = ABSENT
            views[path] = views[path].with_rows(rows)
        return replace(data, views=views)


@dataclass(frozen=True)
class _Verdict:
    """On one view."""

    off: np.ndarray
    sets_aside: bool
    cohort_is_off: bool = False


def screen_training(analysis: Analysis, rule: ScreeningRule) -> tuple[dict[str, ViewRanges], Screening]:
    """Learn each view's ranges from all subjects, and find those who are outside them."""
    views = analysis.data.views
    found = for_each_view(_learn_view, [view.reader for view in views.values()], analysis.y, rule)
    ranges = {path: known for path, (known, _) in zip(views, found)}
    return ranges, Screening.of({path: verdict for path, (_, verdict) in zip(views, found)})


def screen_folds(analysis: Analysis, folds: Sequence[OuterFold], rule: ScreeningRule) -> list[Screening]:
    """For each fold, all subjects who are outside the ranges of its training subjects.

    So are all its test subjects in a view that has shrunk, which a fitted model would refuse.
    """
    views = analysis.data.views
    found = for_each_view(_judge_folds, [view.reader for view in views.values()], analysis.y, folds, rule)
    return [Screening.of(dict(zip(views, verdicts))) for verdicts in zip(*found)]


def screen_new(data: Data, ranges: Mapping[str, ViewRanges], refuse: bool = True) -> Screening:
    """Judge new subjects by a fitted model's ranges. With `refuse`, a view in which most are off is an error."""
    readers = {path: view.reader for path, view in data.views.items() if path in ranges}
    verdicts = dict(zip(readers, for_each_view(_judge_new, list(readers.values()), ranges)))
    for path, verdict in verdicts.items():
        if refuse and verdict.cohort_is_off:
            raise InputError(
                f"View {path!r} lies far outside the range that the model was fitted on: most of its "
                f"{readers[path].present.sum():,} subjects are off on most of its features. Give it in the training "
                "cohort's units and with the same processing. To predict without it, declare it absent: "
                f"{{{path!r}: None}} in a dict of views, or `absent = true` in the study file."
            )
    return Screening.of(verdicts)


def _learn(
    block: np.ndarray, features: np.ndarray, train: np.ndarray, y: np.ndarray, rule: ScreeningRule
) -> ViewRanges:
    """`block` and `y` hold all subjects, and `train` lists the training subjects who have the view."""
    rows = np.sort(train)[evenly_spaced(len(train), MOST_ROWS)]
    training = block[rows]
    ranges = learn_ordinary(training, y[rows], rule.by_class)
    return ViewRanges(features, ranges, least_size(training, ranges), rule.sets_aside and ranges.is_wide)


def _learn_view(reader: Reader, y: np.ndarray, rule: ScreeningRule) -> tuple[ViewRanges, _Verdict]:
    features = sample_features(reader.n_features)
    block = read_sample(reader, features)
    known = _learn(block, features, np.flatnonzero(reader.present), y, rule)
    return known, _Verdict(np.flatnonzero(known.ranges.off(block)), known.sets_aside)


def _judge_folds(reader: Reader, y: np.ndarray, folds: Sequence[OuterFold], rule: ScreeningRule) -> list[_Verdict]:
    features = sample_features(reader.n_features)
    block = read_sample(reader, features)
    present = reader.present
    verdicts = []
    for fold in folds:
        known = _learn(block, features, fold.train[present[fold.train]], y if fold.y is None else fold.y, rule)
        off = known.ranges.off(block)
        test = fold.test[present[fold.test]]
        if known.is_shrunk(block[test]):
            off[test] = True
        verdicts.append(_Verdict(np.flatnonzero(off), known.sets_aside))
    return verdicts


def _judge_new(reader: Reader, ranges: Mapping[str, ViewRanges]) -> _Verdict:
    known = ranges[reader.path]
    block = read_sample(reader, known.features)
    off = np.flatnonzero(known.ranges.off(block))
    present = block[reader.present]
    if len(present) >= SMALLEST_COHORT and known.ranges.is_wide:
        cohort_is_off = known.ranges.off(present, COHORT_REACH).mean() > 0.5 or known.is_shrunk(present)
    else:
        cohort_is_off = len(off) >= FEWEST_REFUSED and 2 * len(off) > len(present)
    return _Verdict(off, known.sets_aside, bool(cohort_is_off))
