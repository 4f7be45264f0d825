"""What all estimators share: reading X, matching features by name, saving, and the hooks that `evaluate` calls."""

import copy
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr
from dask import is_dask_collection
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_regressor
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from mvdask.cohort.chunks import as_slice
from mvdask.cohort.inputs import from_cohort, from_mapping
from mvdask.cohort.views import Data
from mvdask.engine.inputs import Workspace
from mvdask.engine.staging import staged
from mvdask.errors import InputError, some
from mvdask.glm.folds import Splitter
from mvdask.linalg.learn_scaling import as_standardize
from mvdask.linalg.scaling import Standardize
from mvdask.models.analysis import (
    Analysis,
    FoldResult,
    OuterFold,
    check_class_sizes,
    check_cv,
    make_analysis,
    subject_table,
)
from mvdask.models.provenance import table_digest
from mvdask.models.saving import save_model
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.graph import recall, remember
from mvdask.runtime.progress import progress_bar
from mvdask.runtime.schemas import saved

SINGLE_VIEW = "all"
# The fields that every saved estimator has, once it is fitted.
FITTED = "features_ n_features_in_ outcome_ n_subjects_ column_views_ feature_names_in_ _metadata_request"
FITTED_CLASSIFIER = f"{FITTED} classes_ pos_label_"


@saved("Features", "count names space")
@dataclass(frozen=True)
class Features:
    """Which features of a view a model was fitted on."""

    count: int
    names: pd.Index | None
    space: dict[str, Any] | None

    @property
    def labels(self) -> pd.Index:
        return pd.RangeIndex(self.count, name="feature") if self.names is None else self.names.rename("feature")


class CohortEstimator(BaseEstimator):
    """Subclasses have the parameters `views`, `cv`, `standardize` and `random_state`, and write `_fit`."""

    views: Any
    cv: Any
    standardize: Standardize
    random_state: Any
    comparisons: ClassVar[tuple[str, ...]] = ()  # what `evaluate(compare=...)` may ask of this model

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None, covariates: Any = None, confounds: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X
            A cohort; a dict of view path -> array; or one matrix, whose columns `views` assigns to paths.
        y, groups, covariates, confounds
            Values for each subject, or names of the cohort's subject variables. No split parts a group.
            Covariates enter the model unpenalised. Confounds are regressed out of the features.
        """
        analysis = self._analysis(X, y, groups, covariates, confounds)
        with staged(analysis.data) as data:
            return self._fit_analysis(replace(analysis, data=data))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a folder or URL, for `mvdask.load_model`. It holds no value of any one subject."""
        check_is_fitted(self)
        save_model(self, path)

    def coverage(self, X: Any) -> pd.DataFrame:
        """For each subject: how many of the selected views they have, and `no_view` if they have no view at all."""
        data = self._prediction_data(X)
        present = pd.DataFrame({path: view.reader.present for path, view in data.views.items()}, data.subjects)
        return pd.DataFrame(
            {"views_used": present[self._needed_views()].sum(axis=1).astype(int), "no_view": ~present.any(axis=1)}
        )

    def prediction_table(self, X: Any, covariates: Any = None, confounds: Any = None) -> pd.DataFrame:
        """Predictions by subject id, with each class's probability and the columns of `coverage`."""
        values, coverage = self._apply(X, covariates, confounds), self.coverage(X)
        return pd.DataFrame(self._prediction_columns(values), coverage.index).join(coverage).rename_axis("subject")

    def _prediction_columns(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return {"prediction": values[:, 0]}

    def _analysis(self, X: Any, y: Any, groups: Any = None, covariates: Any = None, confounds: Any = None) -> Analysis:
        """Read and check the inputs of `fit` or `evaluate`."""
        check_cv(self.cv)
        as_standardize(self.standardize)
        if isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        analysis = make_analysis(self._training_data(X), y, groups, covariates, confounds)
        self._check(analysis)
        return analysis

    def _check(self, analysis: Analysis) -> None:
        """Refuse what this model cannot fit. Also called on the training rows of each outer fold."""

    def _fit_analysis(self, analysis: Analysis) -> Self:
        """Fit on an analysis whose data is staged."""
        self._check(analysis)
        views = analysis.data.views
        self.features_ = {path: Features(v.reader.n_features, v.features, v.space) for path, v in views.items()}
        self.n_features_in_ = sum(features.count for features in self.features_.values())
        self.outcome_, self.n_subjects_ = analysis.outcome, len(analysis.y)
        self._fit(analysis)
        return self

    def _fit(self, analysis: Analysis) -> None:
        raise NotImplementedError

    def _needed_views(self) -> list[str]:
        """The views that prediction reads."""
        return list(self.features_)

    def _adjusted_for(self) -> tuple[list[str], list[str]]:
        """The names of the covariates and of the confounds that prediction needs."""
        return [], []

    def _predict(self, data: Data, covariates: pd.DataFrame | None, confounds: pd.DataFrame | None) -> np.ndarray:
        """(subjects, classes) probabilities, or (subjects, 1) means, from staged data with matched features."""
        raise NotImplementedError

    def _apply(self, X: Any, covariates: Any = None, confounds: Any = None) -> np.ndarray:
        """`_predict`, for what a user passed."""
        data = self._prediction_data(X)
        tables = []
        for role, given, names in zip(("covariates", "confounds"), (covariates, confounds), self._adjusted_for()):
            if given is not None and not names:
                raise InputError(f"The model was fitted without {role}. Leave out {role}=, or fit it again with them.")
            if given is None and not set(names) <= set(data.variables):
                raise InputError(f"The model was fitted with the {role} {some(names)}. Pass them as {role}=.")
            table = subject_table(data, names if given is None else given, role)
            if table is not None and isinstance(given, np.ndarray) and table.shape[1] == len(names):
                table = table.set_axis(names, axis=1)
            tables.append(table)
        needed = {path: data.views[path] for path in self._needed_views()}
        with staged(replace(data, views=needed)) as ready:
            return self._predict(replace(data, views=data.views | ready.views), *tables)

    def _splitter(self, stratify: bool = True) -> Splitter:
        seed = self.random_state
        seed = int(seed) if isinstance(seed, Integral) else int(check_random_state(seed).randint(2**31))
        if not 0 <= seed < 2**32:
            raise InputError(f"The seed, random_state, must lie from 0 to {2**32 - 1}, not {seed}.")
        cv = copy.copy(self.cv)
        if not isinstance(getattr(cv, "random_state", 0), Integral):  # else each task would draw other folds
            cv.random_state = seed
        return Splitter(cv, seed, stratify, numeric=is_regressor(self))

    def _training_data(self, X: Any) -> Data:
        for name in ("column_views_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        if isinstance(X, xr.DataTree | Mapping):
            data = from_cohort(X) if isinstance(X, xr.DataTree) else from_mapping(X)
            return (
                data if self.views is None else data.only([self.views] if isinstance(self.views, str) else self.views)
            )
        X = self._matrix(X)
        self.column_views_ = _column_views(X, self.views)
        if isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = X.columns.to_numpy(object)
        return from_mapping(_column_groups(X, self.column_views_))

    def _prediction_data(self, X: Any) -> Data:
        """Every view that the model knows and X has; the needed ones with their features matched."""
        check_is_fitted(self)
        data = (
            from_cohort(X)
            if isinstance(X, xr.DataTree)
            else from_mapping(X if isinstance(X, Mapping) else self._columns(X))
        )
        needed = self._needed_views()
        if lacking := [path for path in needed if path not in data.views]:
            raise InputError(
                f"The model needs the views {some(lacking, 20)}, but X has {some(data.views, 20)}. "
                "Add them, with empty rows for subjects who were not measured."
            )
        views = {path: view for path, view in data.views.items() if path in self.features_}
        for path in needed:
            fitted = self.features_[path]
            views[path] = views[path].matched_to(fitted.names, fitted.count, fitted.space)
        return replace(data, views=views)

    def _columns(self, X: Any) -> dict[str, Any]:
        """Split one matrix into the views that the model knows: by name if both have names, else by position."""
        X = self._matrix(X)
        named = [f.names for f in self.features_.values() if f.names is not None and f.names.dtype.kind not in "iu"]
        if isinstance(X, pd.DataFrame) and len(named) == len(self.features_) and named[0].append(named[1:]).is_unique:
            found = {path: X.columns.astype(str).isin(names) for path, names in zip(self.features_, named)}
            if not any(mask.any() for mask in found.values()):
                raise InputError(f"X has none of the model's features, such as {some(named[0], 3)}. Name its columns.")
            return {path: X.loc[:, mask] for path, mask in found.items() if mask.any()}
        if not hasattr(self, "column_views_"):
            raise InputError("The model was fitted on separate views. Pass a cohort, or a dict of path -> array.")
        if X.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting {self.n_features_in_} features "
                "as input."
            )
        return _column_groups(X, self.column_views_)

    def _matrix(self, X: Any) -> Any:
        if isinstance(X, str | os.PathLike):
            raise InputError(f"X is the path {os.fspath(X)!r}. Open it first, with mvdask.open_cohort.")
        if isinstance(X, list | tuple) and any(getattr(item, "ndim", 0) == 2 for item in X):
            raise InputError("X is a list of matrices. Name each view in a dict, as in {'mri/thickness': table}.")
        if isinstance(X, pd.DataFrame | xr.DataArray | np.ma.MaskedArray) or is_dask_collection(X):
            return X
        return check_array(X, ensure_all_finite=False, estimator=self, input_name="X")

    def _details(self) -> dict[str, pd.Series]:
        """What `evaluate` collects from each outer fit."""
        return {}

    def _cross_fit(
        self,
        analysis: Analysis,
        folds: Sequence[OuterFold],
        compare: Collection[str] = (),
        ablate: bool = False,
        mine: Callable[[int], bool] | None = None,
    ) -> list[FoldResult]:
        """Fit and predict every outer fold on staged data. Subclasses that can share work override this.

        With `mine`, only checkpoint the numbered pieces of work that it accepts, and return nothing.
        """
        space, results = Workspace(analysis.data), []
        views = {path: space.key(view.reader) for path, view in analysis.data.views.items()}
        tables = table_digest(analysis.covariates), table_digest(analysis.confounds)
        with progress_bar("Outer folds", len(folds), "fold") as bar:
            for number, fold in enumerate(folds):
                if mine is None or mine(number):
                    key = digest(
                        clone(self),
                        views,
                        fold.train,
                        fold.test,
                        fold.of(analysis).y,
                        analysis.groups,
                        tables,
                        sorted(compare),
                    )
                    result = recall("run", key) or remember("run", key, self._run(fold.of(analysis), fold, compare))
                    results.append(result)
                bar.update()
        return results if mine is None else []

    def _run(self, analysis: Analysis, fold: OuterFold, compare: Collection[str]) -> FoldResult:
        model, test = clone(self)._fit_analysis(analysis.take(fold.train)), analysis.take(fold.test)
        return FoldResult(model._predict(test.data, test.covariates, test.confounds), details=model._details())


class CohortClassifier(ClassifierMixin, CohortEstimator):
    """Adds the parameter `pos_label`."""

    pos_label: Any
    binary_only: ClassVar[bool] = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not self.binary_only
        return tags

    def predict_proba(self, X: Any, covariates: Any = None, confounds: Any = None) -> np.ndarray:
        """(subjects, classes), with the columns in the order of `classes_`."""
        return self._apply(X, covariates, confounds)

    def predict(self, X: Any, covariates: Any = None, confounds: Any = None) -> np.ndarray:
        """The most probable class of each subject."""
        return self._prediction_columns(self._apply(X, covariates, confounds))["prediction"]

    def _prediction_columns(self, values: np.ndarray) -> dict[str, np.ndarray]:
        columns = {f"p_{label}": column for label, column in zip(self.classes_, values.T)}
        return {"prediction": self.classes_[values.argmax(axis=1)], **columns}

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. `y` is matched to the subjects as in `fit`."""
        return super().score(X, make_analysis(self._prediction_data(X), y).y, sample_weight)

    def _check(self, analysis: Analysis) -> None:
        try:
            check_classification_targets(analysis.y)
        except (ValueError, TypeError):
            raise InputError(
                f"Unknown label type: the outcome {analysis.outcome!r} is continuous or of mixed types, with values "
                f"such as {some(pd.unique(analysis.y), 3)}. Give class labels, or use StaPLRRegressor for a number."
            ) from None
        classes = np.unique(analysis.y)
        if self.binary_only and len(classes) > 2:
            raise InputError(
                f"Only binary classification is supported. The outcome {analysis.outcome!r} has {len(classes)} classes: "
                f"{some(classes)}. Keep two (--classes), or use CaMCCoClassifier (--model camcco)."
            )
        check_class_sizes(analysis.y, analysis.outcome)
        self._positive(classes)

    def _positive(self, classes: np.ndarray) -> int:
        """The place of the case class among the sorted classes."""
        if self.pos_label is None:
            return 1
        if self.pos_label not in classes.tolist():
            raise InputError(
                f"The positive class {self.pos_label!r} is not one of {classes.tolist()}. Pick one of them."
            )
        return int(classes.tolist().index(self.pos_label))

    def _fit_analysis(self, analysis: Analysis) -> Self:
        self.classes_ = np.unique(analysis.y)
        self.pos_label_ = self.classes_.tolist()[self._positive(self.classes_)]
        return super()._fit_analysis(analysis)


def _column_views(X: Any, views: Any) -> np.ndarray:
    """The path of each column."""
    if views is None:
        return np.full(X.shape[1], SINGLE_VIEW)
    if isinstance(views, Mapping | pd.Series) and isinstance(X, pd.DataFrame):
        if lacking := [name for name in X.columns if name not in views]:
            raise InputError(f"views gives no path for the columns {some(lacking)}. Add them, or drop them from X.")
        views = [views[name] for name in X.columns]
    if isinstance(views, Mapping | str) or len(views) != X.shape[1]:
        raise InputError(f"views must list a path for each of the {X.shape[1]} columns of X.")
    return np.array([str(path) for path in views])


def _column_groups(X: Any, paths: np.ndarray) -> dict[str, Any]:
    codes, names = pd.factorize(paths)
    columns = X.iloc if isinstance(X, pd.DataFrame) else X
    return {str(name): columns[:, as_slice(np.flatnonzero(codes == code))] for code, name in enumerate(names)}
