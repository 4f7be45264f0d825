"""The steps between reading an analysis and fitting it, which need a look at the features."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from mvdask.engine.staging import staged
from mvdask.models.analysis import Analysis
from mvdask.models.codes import with_codes_as_levels
from mvdask.models.grouping import with_found_groups


@contextlib.contextmanager
def prepared(analysis: Analysis) -> Iterator[Analysis]:
    """The analysis with its views staged, each person's rows in one group, and its codes read as categories."""
    with staged(analysis.data) as data:
        yield with_codes_as_levels(with_found_groups(replace(analysis, data=data)))
