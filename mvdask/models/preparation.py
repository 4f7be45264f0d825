"""The steps between reading an analysis and fitting it, which need a look at the features."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from mvdask.cohort.views import Data
from mvdask.engine.gram_store import current_store, keeping_grams
from mvdask.engine.staging import staged
from mvdask.errors import InputError, counted
from mvdask.models.analysis import Analysis
from mvdask.models.codes import with_codes_as_levels
from mvdask.models.grouping import with_found_groups
from mvdask.models.leaks import check_outcome_is_no_feature
from mvdask.models.screening import ScreeningRule, screen_training
from mvdask.models.survival import is_survival


@contextlib.contextmanager
def prepared(analysis: Analysis) -> Iterator[Analysis]:
    """The analysis with its views staged, each person's rows in one group, and its codes read as categories."""
    with staged(analysis.data) as data:
        analysis = replace(analysis, data=data)
        check_outcome_is_no_feature(analysis)
        ready = with_codes_as_levels(with_found_groups(analysis))
        try:
            yield ready
        except InputError as error:
            # The folds see only codes, so the class is named here.
            if "one group that holds a class" not in str(error):
                raise
            raise InputError(f"{_rarest_class(ready)} {error}") from None


def _rarest_class(analysis: Analysis) -> str:
    """Describe the class that lies in the fewest groups, or the events."""
    groups = pd.Series(analysis.groups)
    if is_survival(analysis.y):
        with_event = groups[analysis.strata]
        return (
            f"Too few events for the folds: the {counted(len(with_event), 'event')} lie "
            f"in {with_event.nunique()} of the {counted(groups.nunique(), 'group')}."
        )
    counts = groups.groupby(analysis.y).agg(["size", "nunique"]).sort_values("nunique", kind="stable")
    n_subjects, n_groups = counts.iloc[0]
    return (
        f"The class {str(counts.index[0])!r} has {counted(n_subjects, 'subject')}, "
        f"in {n_groups} of the {counted(groups.nunique(), 'group')}."
    )


def sharing_grams(analysis: Analysis, rule: ScreeningRule) -> contextlib.AbstractContextManager[None]:
    """A block within which fits on any subjects of a prepared analysis share one Gram for each view.

    Failed scans stay out of those Grams, since they would make them unlike every training set's.
    """
    if current_store() is not None:
        return contextlib.nullcontext()
    return keeping_grams(screen_training(analysis, rule)[1].without_failed(analysis.data))


def sharing_grams_of(data: Data, rule: ScreeningRule) -> contextlib.AbstractContextManager[None]:
    """The same for staged data whose outcomes vary. Which scans the Grams leave out depends on none of them."""
    return sharing_grams(Analysis(data, np.zeros(len(data.subjects))), replace(rule, by_class=False))
