"""The subject variables of a scan, and any test cohort, cut down to those who have each outcome."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from mvdask.cohort.views import Data
from mvdask.errors import InputError
from mvdask.evaluation.disclosure import SMALLEST_SHOWN
from mvdask.evaluation.scan.outcomes import Outcome, OutcomeChoice
from mvdask.models.analysis import Groups
from mvdask.models.matching import PerSubject, subject_table, vector
from mvdask.models.reading import ReadViews

Given = Mapping[str, Groups]  # By `evaluate`'s keyword.


@dataclass(frozen=True)
class Variables:
    """The subject variables of the call, for all subjects and by `evaluate`'s keyword."""

    tables: Mapping[str, pd.DataFrame]  # Covariates, confounds and breakdowns.
    vectors: Mapping[str, pd.Series]  # The groups, the weights, and what is left out.
    groups_off: bool

    @staticmethod
    def of(data: Data, tables: Given, vectors: Given) -> "Variables":
        read = {role: subject_table(data, value, role) for role, value in tables.items()}
        return Variables(
            {role: table.set_axis(data.subjects) for role, table in read.items() if table is not None},
            {
                role: vector(data, value, role).set_axis(data.subjects)
                for role, value in vectors.items()
                if value is not None and value is not False
            },
            vectors["groups"] is False,
        )

    def for_outcome(self, outcome: Outcome) -> dict[str, Any]:
        """The keywords for the outcome's subjects, without the outcome itself."""
        keywords: dict[str, Any] = {role: values.iloc[outcome.rows] for role, values in self.vectors.items()}
        for role, table in self.tables.items():
            others = ~table.columns.map(str).isin([str(values.name) for values in outcome.revealing])
            if others.any():
                keywords[role] = table.iloc[outcome.rows, others]
        return keywords | ({"groups": False} if self.groups_off else {})


@dataclass(frozen=True)
class TestCohort:
    """A separate cohort, read once for all outcomes."""

    views: ReadViews
    outcomes: Mapping[str, Outcome]
    variables: Variables

    @staticmethod
    def of(test: ReadViews, train: ReadViews, choice: OutcomeChoice, tables: Given, vectors: Given) -> "TestCohort":
        if not (train.data.labelled and test.data.labelled):
            raise InputError(
                "With test=, a scan needs subject ids in both cohorts. Pass stores, or indexed DataFrames."
            )
        try:
            outcomes = {outcome.name: outcome for outcome in choice.on(test.data)}
            return TestCohort(test, outcomes, Variables.of(test.data, tables, vectors))
        except InputError as error:
            raise InputError(f"In the test cohort: {error}") from None

    def obstacle(self, outcome: Outcome) -> str | None:
        if outcome.name not in self.outcomes or len(self.outcomes[outcome.name].rows) < SMALLEST_SHOWN:
            return f"Fewer than {SMALLEST_SHOWN} subjects of the test cohort have it."
        return None

    def for_outcome(self, outcome: Outcome) -> tuple[ReadViews, PerSubject]:
        """As `evaluate` takes it."""
        own = self.outcomes[outcome.name]
        return replace(self.views, data=self.views.data.take(own.rows)), own.y

    def joined(self, keywords: dict[str, Any], outcome: Outcome) -> dict[str, Any]:
        """The keywords of the training subjects, with the test subjects' values too."""
        theirs = self.variables.for_outcome(self.outcomes[outcome.name]) if outcome.name in self.outcomes else {}
        return keywords | {
            role: _stacked(keywords[role], values) for role, values in theirs.items() if values is not False
        }


def _stacked(first: pd.Series | pd.DataFrame, second: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    both = pd.concat([first, second])
    if both.index.has_duplicates:
        raise InputError("The test cohort shares subject ids with the training cohort. Remove them from one.")
    if isinstance(first, pd.Series):
        return both
    return both.astype({name: "category" for name in first if first[name].dtype == "category"})
