"""Who is in a study."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mvdask.cohort.history import FollowUp
from mvdask.cohort.variables import SubjectTable

MAX_CLASSES = 10


@dataclass(frozen=True)
class Subjects:
    """The checked subject table, less the excluded.

    Attributes
    ----------
    table
        What the store will hold.
    written
        The same cells as text, for path templates.
    excluded
        The ids on the exclusion lists, both as they are written there and as the cohort would spell them.
    filtered_out
        The ids whose rows `where` left out.
    id_name, outcome
        The names of the id column and of the outcome.
    url
        The table's file.
    follow_up
        The outcomes that were derived from dates.
    outcome_columns
        The names of the columns that those were derived from.
    are_new
        Whether a fitted model is to be applied to them. It then says which columns they need.
    """

    table: SubjectTable
    written: pd.DataFrame
    excluded: frozenset[str]
    filtered_out: frozenset[str]
    id_name: str
    outcome: str | None
    url: str
    follow_up: dict[str, FollowUp]
    outcome_columns: list[str]
    are_new: bool

    def __len__(self) -> int:
        return len(self.variables)

    @property
    def variables(self) -> pd.DataFrame:
        return self.table.variables

    @property
    def ids(self) -> list[str]:
        return self.variables.index.tolist()

    def outcome_names(self) -> list[str]:
        """List the variables that no view may have among its features."""
        derived = [name for event, record in self.follow_up.items() for name in (event, record.time)]
        return [self.outcome, *derived] if self.outcome else derived

    def classes(self) -> np.ndarray:
        """Number each subject's class from 0. It is -1 where the outcome is missing, or is not a class."""
        if self.outcome is not None:
            codes, labels = pd.factorize(self.variables[self.outcome])
            if len(labels) <= MAX_CLASSES:
                return codes
        return np.full(len(self), -1)
