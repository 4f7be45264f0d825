"""Read the subjects whom a fitted model is applied to: match them to its features and variables, and screen them."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mvdask.cohort.views import Data
from mvdask.engine.staging import staged
from mvdask.errors import InputError, some
from mvdask.models import reading
from mvdask.models.analysis import Analysis
from mvdask.models.encoding import Encoding
from mvdask.models.flags import Flags
from mvdask.models.matching import PerSubject, subject_table
from mvdask.models.reading import CohortLike, Features, ReadViews
from mvdask.models.screening import Screening, ScreeningRule, ViewRanges, screen_new, screen_training


@dataclass(frozen=True)
class NewSubjects:
    """Those whom a fitted model is applied to: matched to its features, and screened."""

    data: Data  # As the model sees it, without failed scans.
    covariates: pd.DataFrame | None
    confounds: pd.DataFrame | None
    screening: Screening
    flags: Flags


@dataclass(frozen=True)
class Prediction(NewSubjects):
    values: np.ndarray  # (subjects, classes) probabilities, or (subjects, 1) means or log relative hazards.


@dataclass(frozen=True)
class ExpectedInputs:
    """What a fitted model expects of new subjects."""

    model: str  # Its name, for messages.
    features: Mapping[str, Features]  # Of every view that it was fitted on.
    column_views: np.ndarray | None  # Each column's view, if it was fitted on one matrix.
    needed: list[str]  # The views that prediction reads.
    ranges: Mapping[str, ViewRanges]  # Of those. Format 1 kept none.
    encodings: Mapping[str, Encoding]  # By role.

    def views(self, X: CohortLike) -> Data:
        """Every view that the model knows and X has. The needed ones have their features matched."""
        if isinstance(X, ReadViews):
            data = X.data
        elif reading.has_separate_views(X):
            data = reading.separate_views(X)
        else:
            data = reading.matrix_as_views(X, self.features, self.column_views, self.model)
        known = {path: view for path, view in data.views.items() if path in self.features}
        return replace(data, views=known | reading.matched(data, {path: self.features[path] for path in self.needed}))

    def variables(self, data: Data, given: PerSubject | None, role: str) -> pd.DataFrame | None:
        """The covariates or the confounds: those that were passed, or else the cohort's own."""
        if role not in self.encodings:
            if given is not None:
                raise InputError(f"The model was fitted without {role}. Leave out {role}=, or fit it again with them.")
            return None
        names = list(self.encodings[role].levels)
        if given is None and not set(names) <= set(data.variables):
            raise InputError(f"The model was fitted with the {role} {some(names)}. Pass them as {role}=.")
        table = subject_table(data, names if given is None else given, role)
        if table is not None and isinstance(given, np.ndarray | pd.Categorical) and table.shape[1] == len(names):
            return table.set_axis(names, axis=1)
        return table

    @contextlib.contextmanager
    def subjects(
        self, X: CohortLike, covariates: PerSubject | None, confounds: PerSubject | None
    ) -> Iterator[NewSubjects]:
        """The subjects, whose needed views stay staged within the block. A view in other units is refused."""
        with self._staged(self.views(X)) as data:
            tables = {
                "covariates": self.variables(data, covariates, "covariates"),
                "confounds": self.variables(data, confounds, "confounds"),
            }
            screening = screen_new(data, self.ranges)
            encoded = [(encoding, tables[role]) for role, encoding in self.encodings.items()]
            flags = Flags.of(data.subjects, screening, encoded)
            yield NewSubjects(screening.without_failed(data), **tables, screening=screening, flags=flags)

    def coverage(self, X: CohortLike) -> pd.DataFrame:
        """How many of the needed views each subject has, and whether they have no view at all."""
        with self._staged(self.views(X)) as data:
            return self._coverage(screen_new(data, self.ranges, refuse=False).without_failed(data))

    def table(self, new: NewSubjects, columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
        """Columns of predictions, with the subjects' coverage and flags."""
        table = pd.DataFrame(columns, new.data.subjects)
        return table.join([self._coverage(new.data), new.flags.table()]).rename_axis("subject")

    def has_the_training_centres(self, analysis: Analysis, rule: ScreeningRule) -> bool:
        """Whether the needed views' features have just the centres that they had in training."""
        if not self.ranges:
            return False
        views = {path: analysis.data.views[path] for path in self.ranges}
        with staged(replace(analysis.data, views=views)) as data:
            found, _ = screen_training(replace(analysis, data=data), rule)
        new = np.concatenate([found[path].ranges.centre for path in views])
        own = np.concatenate([self.ranges[path].ranges.centre for path in views])
        return bool(np.isfinite(own).any() and np.allclose(new, own, rtol=1e-6, atol=0, equal_nan=True))

    @contextlib.contextmanager
    def _staged(self, data: Data) -> Iterator[Data]:
        with staged(replace(data, views={path: data.views[path] for path in self.needed})) as needed:
            yield replace(data, views=data.views | needed.views)

    def _coverage(self, data: Data) -> pd.DataFrame:
        present = pd.DataFrame({path: view.reader.present for path, view in data.views.items()}, data.subjects)
        used = present[self.needed].sum(axis=1).astype(int)
        return pd.DataFrame({"views_used": used, "no_view": ~present.any(axis=1)})
