"""The steps between reading an analysis and fitting it, which need a look at the features."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from mvdask.engine.gram_store import current_store, keeping_grams
from mvdask.engine.staging import staged
from mvdask.models.analysis import Analysis
from mvdask.models.codes import with_codes_as_levels
from mvdask.models.grouping import with_found_groups
from mvdask.models.screening import ScreeningRule, screen_training


@contextlib.contextmanager
def prepared(analysis: Analysis) -> Iterator[Analysis]:
    """The analysis with its views staged, each person's rows in one group, and its codes read as categories."""
    with staged(analysis.data) as data:
        yield with_codes_as_levels(with_found_groups(replace(analysis, data=data)))


def sharing_grams(analysis: Analysis, rule: ScreeningRule) -> contextlib.AbstractContextManager[None]:
    """A block within which fits on any subjects of a prepared analysis share one Gram for each view.

    Failed scans stay out of those Grams, since they would make them unlike every training set's.
    """
    if current_store() is not None:
        return contextlib.nullcontext()
    return keeping_grams(screen_training(analysis, rule)[1].without_failed(analysis.data))
