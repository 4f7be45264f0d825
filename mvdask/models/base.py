"""What all estimators share: the steps of a fit and of a prediction, saving, and what `evaluate` asks of them."""

import copy
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import Tags, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted

from mvdask.cohort.views import Data
from mvdask.engine.plan import Costed, Machine
from mvdask.engine.workspace import Workspace
from mvdask.errors import InputError
from mvdask.glm.folds import Splitter
from mvdask.linalg.learn_scaling import as_standardize
from mvdask.linalg.scaling import Standardize
from mvdask.models import reading
from mvdask.models.analysis import Analysis, Groups, check_cv, make_analysis
from mvdask.models.cross_fitting import CrossFit, Extras
from mvdask.models.encoding import Encoding
from mvdask.models.inputs_text import InputsRecord, groups_record
from mvdask.models.matching import PerSubject
from mvdask.models.new_subjects import ExpectedInputs, Prediction
from mvdask.models.preparation import prepared
from mvdask.models.reading import CohortLike, Features, ViewChoice
from mvdask.models.saving import save_model
from mvdask.models.screening import ScreeningRule, ViewRanges, screen_training

Folding: TypeAlias = int | BaseCrossValidator
Seed: TypeAlias = int | np.random.RandomState | None
Label: TypeAlias = str | int | float | bool
OutcomeKind: TypeAlias = Literal["binary", "multiclass", "gaussian", "poisson", "survival"]

# The fields that every saved estimator has, once it is fitted. Format 1 had no `_ranges` or `_inputs`.
FITTED = (
    "features_ n_features_in_ outcome_ n_subjects_ column_views_ feature_names_in_ _metadata_request _ranges _inputs"
)


class CohortEstimator(BaseEstimator):
    """The base of all estimators.

    A subclass has the parameters `views`, `cv`, `standardize` and `random_state`. It writes `_fit` and `_predict`,
    and `cross_fitting` if it can be evaluated.
    """

    views: ViewChoice
    cv: Folding
    standardize: Standardize
    random_state: Seed
    comparisons: ClassVar[tuple[str, ...]] = ()  # What `evaluate(compare=...)` may ask of this model.
    training_subjects_: pd.Index | None = None  # The ids, if X had any. They are never saved.
    _takes_survival: ClassVar[bool] = False
    _ranges: Mapping[str, ViewRanges] = {}
    _inputs: InputsRecord | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def fit(
        self,
        X: CohortLike,
        y: PerSubject,
        groups: Groups = None,
        covariates: PerSubject | None = None,
        confounds: PerSubject | None = None,
        sample_weight: PerSubject | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X
            A cohort; a dict of view path -> array; or one matrix, whose columns `views` assigns to paths.
        y
            The outcome. Like those below, it is the name of a subject variable, or a value for each subject.
            For a survival model it is two names, as in ``("years", "dementia")``, and a third for a delayed entry;
            the name of an event that a study file derived; a DataFrame with the columns `time`, `event` and perhaps
            `entry`; or scikit-survival's array.
        groups
            Subjects that no split may part. The default is the cohort's own groups, joined by any variable that is
            a person's id. Near-identical rows are always joined, unless this is False.
        covariates
            Variables that enter the model unpenalised.
        confounds
            Variables to regress out of the features.
        sample_weight
            How many people each subject stands for. A weight of 2 counts as two rows that no split parts, and only
            the ratios between the weights matter.

        Returns
        -------
        self

        Examples
        --------
        >>> model.fit(cohort, "diagnosis", covariates=["age", "sex"], confounds="site")  # doctest: +SKIP
        """
        with prepared(self.read_analysis(X, y, groups, covariates, confounds, sample_weight)) as analysis:
            return self.fit_analysis(analysis)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model for `mvdask.load_model`.

        It holds no id, row or prediction of any subject. But someone who has a person's features can tell from a
        wide view's coefficients whether that person was trained on, so share a model as you would share the cohort.

        Parameters
        ----------
        path
            A folder or a URL.

        Examples
        --------
        >>> model.save("model")  # doctest: +SKIP
        """
        check_is_fitted(self)
        save_model(self, path)

    @property
    def inputs_(self) -> InputsRecord:
        """How the fit read its inputs: each variable's coding, the groups, and the counts of subjects out of range."""
        check_is_fitted(self)
        return self._inputs or self._inputs_record()

    @property
    def outcome_names_(self) -> tuple[str, ...]:
        """The names of the variables that make up the outcome."""
        check_is_fitted(self)
        return (self.outcome_,)

    @property
    def outcome_mean_(self) -> np.ndarray:
        """The prediction that knows nothing: the training subjects' class shares, their mean, or a log hazard of 0."""
        raise NotImplementedError

    def coverage(self, X: CohortLike) -> pd.DataFrame:
        """Count what each subject's prediction rests on.

        Parameters
        ----------
        X
            As for `predict`.

        Returns
        -------
        pandas.DataFrame
            By subject: `views_used`, how many of the selected views they have, and `no_view`, whether they have no
            view at all. A failed scan is a view that they lack.

        Examples
        --------
        >>> model.coverage(new_cohort).query("no_view")  # doctest: +SKIP
        """
        return self._expected().coverage(X)

    def prediction_table(
        self, X: CohortLike, covariates: PerSubject | None = None, confounds: PerSubject | None = None
    ) -> pd.DataFrame:
        """Predict, and say for each subject what the prediction rests on.

        Parameters
        ----------
        X, covariates, confounds
            As for `predict`.

        Returns
        -------
        pandas.DataFrame
            By subject: `prediction`, each class's probability, and the columns of `coverage`. Then `out_of_range`
            names the views and variables in which they lie far outside the training range, and `unseen_level` the
            variables in which they have a level that training did not. Both are empty for an ordinary subject.

        Examples
        --------
        >>> model.prediction_table(cohort).query("out_of_range != ''")  # doctest: +SKIP
        """
        found = self.prediction(X, covariates, confounds)
        return self._expected().table(found, self._prediction_columns(found.values))

    # The steps of `fit` and `predict`, for `evaluate`, the commands and models that hold other models.

    def read_analysis(
        self,
        X: CohortLike,
        y: PerSubject | None,
        groups: Groups = None,
        covariates: PerSubject | None = None,
        confounds: PerSubject | None = None,
        sample_weight: PerSubject | None = None,
    ) -> Analysis:
        """Match and check the inputs of `fit`. This reads no view, and leaves the estimator as it is."""
        check_cv(self.cv)
        as_standardize(self.standardize)
        data, columns = reading.training_data(X, self.views)
        analysis = self._read(data, y, groups, covariates, confounds, sample_weight)
        self.check_analysis(analysis)
        if analysis.outcome in data.history.follow_up and not self._takes_survival:
            warnings.warn(
                f"{analysis.outcome!r} is an event during follow-up, and this model takes everyone who was censored "
                "for free of it, however short their follow-up. Use StaPLRSurvival.",
                stacklevel=3,
            )
        return replace(analysis, columns=columns)

    def read_new(
        self,
        X: CohortLike,
        y: PerSubject | None = None,
        groups: Groups = None,
        sample_weight: PerSubject | None = None,
        covariates: PerSubject | None = None,
        confounds: PerSubject | None = None,
    ) -> Analysis:
        """Match new subjects, and their outcome, to a fitted model. The default outcome is the model's own variables.

        It may leave out those who were never at risk, so predict for `ReadViews(analysis.data, None)`.
        """
        expected = self._expected()
        data = expected.views(X)
        added = expected.variables(data, covariates, "covariates")
        removed = expected.variables(data, confounds, "confounds")
        analysis = self._read(data, self._own_outcome(data) if y is None else y, groups, sample_weight=sample_weight)
        self._check_new(analysis)
        rows = data.subjects.isin(analysis.data.subjects)
        return replace(
            analysis,
            covariates=None if added is None else added[rows],
            confounds=None if removed is None else removed[rows],
        )

    def was_fitted_on(self, analysis: Analysis) -> bool:
        """Whether the new subjects are just those that it trained on, judged by their number and their features."""
        if len(analysis.y) != self.n_subjects_:
            return False
        if self._ranges:
            return self._expected().has_the_training_centres(analysis, self.screening_rule())
        # Format 1 kept no ranges, so its outcome's mean has to tell.
        columns = analysis.y[:, None] == self.classes_ if is_classifier(self) else analysis.y[:, None]
        return bool(np.allclose(columns.astype(float).mean(axis=0), self.outcome_mean_, rtol=1e-9, atol=0))

    def prediction(
        self, X: CohortLike, covariates: PerSubject | None = None, confounds: PerSubject | None = None
    ) -> Prediction:
        """The predictions, with all that is known of the subjects. It warns of nothing."""
        with self._expected().subjects(X, covariates, confounds) as new:
            return Prediction(**vars(new), values=self._predict(new.data, new.covariates, new.confounds))

    def check_analysis(self, analysis: Analysis) -> None:
        """Refuse an analysis that this model cannot fit, or parameters that it cannot use."""
        self._check(analysis)

    def outcome_kind(self, y: np.ndarray) -> OutcomeKind:
        """What this model takes an analysis's outcome for."""
        raise NotImplementedError

    def screening_rule(self) -> ScreeningRule:
        """How this model treats subjects who are out of range. The published methods keep them."""
        return ScreeningRule(sets_aside=self.standardize == "robust", by_class=is_classifier(self))

    def fit_analysis(self, analysis: Analysis) -> Self:
        """Fit on an analysis that is `prepared`."""
        ranges, screening = screen_training(analysis, self.screening_rule())
        screened = replace(analysis, data=screening.without_failed(analysis.data))
        self._check(screened)
        self._note_inputs(screened)
        self._fit(screened)
        self._ranges = ranges
        self._inputs = self._inputs_record()
        self._inputs["groups"] = groups_record(analysis)
        self._inputs["sample_weight"] = analysis.weights_name
        self.training_subjects_ = analysis.data.subjects if analysis.data.labelled else None
        self._inputs["out_of_range"] = {path: len(rows) for path, rows in screening.out_of_range.items()}
        self._inputs["failed_scans"] = {path: len(rows) for path, rows in screening.failed.items()}
        self.failed_scans_ = {path: analysis.data.subjects[rows].tolist() for path, rows in screening.failed.items()}
        return self

    def predict_screened(
        self, data: Data, covariates: pd.DataFrame | None, confounds: pd.DataFrame | None
    ) -> np.ndarray:
        """(subjects, classes) probabilities, or (subjects, 1) means, from data that is staged, matched and screened."""
        return self._predict(data, covariates, confounds)

    def plan_views(self, analysis: Analysis, sets: int, machine: Machine) -> list[Costed]:
        """How each view would be fitted on so many training sets, and at what cost. It reads no view."""
        raise NotImplementedError

    def plan_branches(self, data: Data) -> dict[str, list[str]]:
        """The children of each branch that a fit would stack."""
        return {}

    def cross_fitting(self, analysis: Analysis, space: Workspace, extras: Extras) -> CrossFit[Any, Any]:
        """This model's work on the outer folds of an analysis that is prepared and screened."""
        raise NotImplementedError

    def encodings(self) -> dict[str, Encoding]:
        """The encodings of the covariates and of the confounds that prediction needs, by role."""
        found = (getattr(self, "covariates_", None), getattr(self, "confounds_", None))
        return {encoding.role: encoding for encoding in found if encoding is not None}

    # What a subclass writes or extends.

    def _outcome(self, data: Data, y: PerSubject | None) -> PerSubject | None:
        is_column = isinstance(y, np.ndarray) and y.shape[1:] == (1,)
        return column_or_1d(y, warn=True) if is_column else y

    def _check(self, analysis: Analysis) -> None:
        """Refuse what this model cannot fit. It is also called on the training rows of each outer fold."""

    def _own_outcome(self, data: Data) -> PerSubject:
        """The fitted model's outcome, as variables of new subjects."""
        return self.outcome_

    def _check_new(self, analysis: Analysis) -> None:
        """Refuse an outcome that the fitted model's predictions cannot be compared with."""

    def _about_outcome(self) -> str:
        """A sentence for `describe`."""
        raise NotImplementedError

    def _note_inputs(self, analysis: Analysis) -> None:
        self.features_ = {path: Features.of(view) for path, view in analysis.data.views.items()}
        self.n_features_in_ = sum(features.count for features in self.features_.values())
        self.outcome_ = analysis.outcome
        self.n_subjects_ = len(analysis.y)
        for name in ("column_views_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        if analysis.columns is not None:
            self.column_views_ = analysis.columns.paths
            if analysis.columns.names is not None:
                self.feature_names_in_ = analysis.columns.names

    def _fit(self, analysis: Analysis) -> None:
        raise NotImplementedError

    def _needed_views(self) -> list[str]:
        """The views that prediction reads."""
        return list(self.features_)

    def _predict(self, data: Data, covariates: pd.DataFrame | None, confounds: pd.DataFrame | None) -> np.ndarray:
        raise NotImplementedError

    def _prediction_columns(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return {"prediction": values[:, 0]}

    # What a subclass uses.

    def _read(
        self,
        data: Data,
        y: PerSubject | None,
        groups: Groups = None,
        covariates: PerSubject | None = None,
        confounds: PerSubject | None = None,
        sample_weight: PerSubject | None = None,
    ) -> Analysis:
        outcome = self._outcome(data, y)
        return make_analysis(data, outcome, groups, covariates, confounds, sample_weight, self._takes_survival)

    def _splitter(self, stratify: bool = True) -> Splitter:
        given = self.random_state
        seed = int(given) if isinstance(given, Integral) else int(check_random_state(given).randint(2**31))
        if not 0 <= seed < 2**32:
            raise InputError(f"The seed, random_state, must lie from 0 to {2**32 - 1}, not {seed}.")
        return Splitter(
            with_seed(self.cv, seed), seed, stratify, numeric=is_regressor(self), survival=self._takes_survival
        )

    def _apply(
        self, X: CohortLike, covariates: PerSubject | None = None, confounds: PerSubject | None = None
    ) -> np.ndarray:
        """`_predict`, for what a user passed."""
        found = self.prediction(X, covariates, confounds)
        found.flags.warn()
        return found.values

    def _expected(self) -> ExpectedInputs:
        check_is_fitted(self)
        needed = self._needed_views()
        return ExpectedInputs(
            model=type(self).__name__,
            features=self.features_,
            column_views=getattr(self, "column_views_", None),
            needed=needed,
            ranges={path: self._ranges[path] for path in needed if path in self._ranges},
            encodings=self.encodings(),
        )

    def _inputs_record(self) -> InputsRecord:
        """As much as the encodings tell."""
        encodings = self.encodings()
        names = {role: list(encoding.levels) for role, encoding in encodings.items()}
        return InputsRecord(
            covariates=names.get("covariates", []),
            confounds=names.get("confounds", []),
            sample_weight=None,
            coding={name: text for encoding in encodings.values() for name, text in encoding.coding.items()},
            groups=None,
            out_of_range={},
            failed_scans={},
        )


def with_seed(cv: Folding, seed: int) -> Folding:
    """`cv`, seeded if it is a splitter without a seed of its own. Otherwise each use would draw other folds."""
    if isinstance(getattr(cv, "random_state", 0), Integral):
        return cv
    seeded: Any = copy.copy(cv)
    seeded.random_state = seed
    return seeded
