"""Refuse an outcome whose values cannot be the classes of a model."""

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import check_classification_targets

from mvdask.errors import InputError, counted, some
from mvdask.models.analysis import Analysis, check_class_sizes

MOST_CLASSES = 50
_MISSING_WORDS = frozenset({"", ".", "?", "-", "na", "n/a", "nan", "null", "missing", "unknown"})
_MISSING_NUMBERS = frozenset({77, 88, 98, 99, 777, 888, 998, 999, 7777, 8888, 9999})


def checked_classes(analysis: Analysis) -> np.ndarray:
    """The sorted classes."""
    name = analysis.outcome
    try:
        check_classification_targets(analysis.y)
    except (ValueError, TypeError):
        raise InputError(
            f"Unknown label type: the outcome {name!r} is continuous or of mixed types, with values "
            f"such as {some(pd.unique(analysis.y), 3)}. Give class labels, or use StaPLRRegressor for a number."
        ) from None
    classes, sizes = np.unique(analysis.y, return_counts=True)
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"{name!r} has {len(classes)} classes, and the limit is {MOST_CLASSES}. "
            "Merge some, or use StaPLRRegressor for a number."
        )
    codes = missing_codes(classes)
    if codes.any():
        raise InputError(
            f"Among the classes {some(classes, 8)} of {name!r}, {some(classes[codes])} looks like a code for a "
            f"missing value, which {counted(sizes[codes].sum(), 'subject')} have. Leave them out, with "
            "cohort.sel(subject=...) or --classes. If it is a real class, give it another name."
        )
    check_class_sizes(analysis.y, name)
    if not analysis.counts.all():
        _check_weighted(analysis, classes)
    return classes


def missing_codes(classes: np.ndarray) -> np.ndarray:
    """Which of three or more classes stand for a missing value: a word such as "NA", or a number apart from the rest.

    A negative number is no code if the classes lie evenly around zero, or if it continues their run, as in -1, 0, 1, 2.
    """
    if len(classes) < 3:
        return np.zeros(len(classes), bool)
    words = [str(label).strip().lower() for label in classes]
    numbers = pd.to_numeric(words, errors="coerce").astype(float)
    is_scale = np.isin(-numbers, numbers).all() | np.isin(numbers + 1, numbers) & np.isin(numbers + 2, numbers)
    is_negative = (numbers < 0) & ~is_scale & (np.count_nonzero(~(numbers < 0)) >= 2)
    is_round = np.isin(numbers, list(_MISSING_NUMBERS))
    is_far = is_round & (numbers > 3 * np.nanmax(numbers[~is_round], initial=0))
    is_nine = (numbers == 9) & (set(numbers) in ({0, 1, 9}, {1, 2, 9}))
    return np.isin(words, list(_MISSING_WORDS)) | is_negative | is_far | is_nine


def _check_weighted(analysis: Analysis, classes: np.ndarray) -> None:
    lacking = np.setdiff1d(classes, analysis.y[analysis.counts])
    if len(lacking):
        raise InputError(
            f"Every subject of the class {some(lacking)} has the weight zero. Give some a weight, or leave them out."
        )
    check_class_sizes(analysis.y[analysis.counts], analysis.outcome)
