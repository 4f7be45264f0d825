"""What models with a coefficient for each feature have in common."""

import copy
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mvdask.cohort.hierarchy import as_path_part
from mvdask.cohort.maps import to_image, write_map
from mvdask.cohort.views import Data
from mvdask.errors import InputError, counted, some
from mvdask.linalg.learn_scaling import as_standardize
from mvdask.models.base import CohortEstimator, Label
from mvdask.models.encoded_fold import FoldFit, Method, Outputs
from mvdask.models.encoding import Encoding, with_ones
from mvdask.models.explanation import SCALES, Terms, recalibrated
from mvdask.models.inputs_text import about_inputs
from mvdask.models.matching import PerSubject
from mvdask.models.reading import CohortLike
from mvdask.models.readout import Readout
from mvdask.runtime import files

if TYPE_CHECKING:
    from nibabel.filebasedimages import SerializableImage

# `training_predictions_` is left out, since it holds a value for each subject.
FITTED_LINEAR = "covariates_ confounds_ fits_ readout_"


def class_folders(root: str, labels: Sequence[Label]) -> dict[Label, str]:
    """A folder for each class's files."""
    folders = {label: f"{root}/class_{as_path_part(str(label))}" for label in labels}
    if len({name.casefold() for name in folders.values()}) < len(folders):
        raise InputError("Two classes would share a folder. Write each with model.for_class(label).")
    return folders


class LinearFit(Protocol):
    """What a model keeps for one response."""

    @property
    def base_rate(self) -> float:
        """The mean response, or a log relative hazard of zero."""

    @property
    def nodes(self) -> pd.DataFrame:
        """A row for the root, and for each view and branch."""

    def selected_views(self) -> list[str]:
        """The views that reach the prediction."""

    def coefficients(self, view: str, standardized: bool) -> np.ndarray | None:
        """Of shape (features,); None if the view has none."""

    def pattern(self, view: str) -> np.ndarray | None:
        """Likewise."""

    def squashed(self, view: str) -> np.ndarray:
        """The places of the view's features that have a coefficient and were squashed for their heavy tails."""

    def covariate_coefficients(self) -> np.ndarray | None:
        """The coefficients of the encoded covariates."""


Fit = TypeVar("Fit", bound=LinearFit)


class LinearViewsEstimator(CohortEstimator, Generic[Fit]):
    """An estimator whose views have coefficients for each response. A subclass writes the first two methods."""

    fits_: list[Fit]  # For each response: one, or one for each of three or more classes.
    classes_: np.ndarray  # Only a classifier has these two.
    pos_label_: Label
    _is_stacked: ClassVar[bool]

    def _outputs(self, data: Data, covariates: np.ndarray | None, confounds: np.ndarray | None) -> list[np.ndarray]:
        """Each response's predicted means or log relative hazards. The covariates and confounds are encoded."""
        raise NotImplementedError

    def _terms(self, data: Data, covariates: np.ndarray | None, confounds: np.ndarray | None) -> list[Terms]:
        """Likewise, the parts of each response's linear predictor."""
        raise NotImplementedError

    def _method(self, y: np.ndarray) -> Method:
        return Method(Readout.of(self, y), self._splitter(), as_standardize(self.standardize), self._is_stacked)

    def _keep(self, fit: FoldFit[Outputs], fits: list[Fit]) -> None:
        """Set the fitted attributes."""
        self.fits_ = fits
        self.readout_ = fit.readout
        self.covariates_: Encoding | None = fit.fold.covariates
        self.confounds_: Encoding | None = fit.fold.confounds
        self.training_predictions_ = fit.training_predictions()
        baseline = fit.baseline()
        if baseline is not None:
            self.baseline_ = baseline

    def _encoded(
        self, covariates: pd.DataFrame | None, confounds: pd.DataFrame | None
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        added = None if self.covariates_ is None else self.covariates_.apply(covariates)
        removed = None if self.confounds_ is None else with_ones(self.confounds_.apply(confounds))
        return added, removed

    def _predict(self, data: Data, covariates: pd.DataFrame | None, confounds: pd.DataFrame | None) -> np.ndarray:
        outputs = self._outputs(data, *self._encoded(covariates, confounds))
        return self.readout_.predictions(np.column_stack(outputs))

    def _needed_views(self) -> list[str]:
        selected = {view for fit in self.fits_ for view in fit.selected_views()}
        return [view for view in self.features_ if view in selected]

    @property
    def _has_many(self) -> bool:
        """Whether there is a response for each class."""
        check_is_fitted(self)
        return len(self.fits_) > 1

    def _only_fit(self, name: str) -> Fit:
        if self._has_many:
            raise AttributeError(f"Each class has its own {name}. Find it in model.for_class(label).")
        return self.fits_[0]

    def _by_class(self, parts: Sequence[pd.Series | pd.DataFrame]) -> pd.Series | pd.DataFrame:
        """The one response's part, or those of all classes side by side."""
        return pd.concat(parts, axis=1, keys=self.classes_.tolist(), names=["class"]) if self._has_many else parts[0]

    def _opening(self) -> str:
        return f"{type(self).__name__} of {self.outcome_!r} on {self.n_subjects_:,} subjects. {self._about_outcome()}"

    def _notes(self) -> list[str]:
        """Whole sentences on how the inputs were read, and on the coefficients' scale."""
        scale = "Coefficients are per unit of each feature"
        if self.standardize:
            scale += ", and standardised ones per SD"
        squashed = sum(len(self._squashed(view)) for view in self.selected_views_)
        if squashed:
            scale += f"; for {counted(squashed, 'squashed feature')} with heavy tails, they hold near the median"
        return [*about_inputs(self.inputs_), f"{scale}."]

    def _squashed(self, view: str) -> np.ndarray:
        return np.unique(np.concatenate([fit.squashed(view) for fit in self.fits_]))

    def _by_feature(self, view: str, values: list[np.ndarray | None], lacking: str) -> pd.Series | pd.DataFrame:
        if any(own is None for own in values):
            raise InputError(f"View {view!r} has no {lacking}.")
        return self._by_class([pd.Series(own, self.features_[view].labels, name=view) for own in values])

    def _check_view(self, view: str) -> None:
        check_is_fitted(self)
        if view not in self.features_:
            raise InputError(f"There is no view {view!r}. The views are {some(self.features_, 20)}.")

    def _with_notes(self, table: pd.DataFrame) -> pd.DataFrame:
        noted = table.copy()
        noted.attrs["notes"] = self._notes()
        return noted

    @property
    def selected_views_(self) -> list[str]:
        """The views that reach the prediction, and so the only ones that it needs."""
        return self._needed_views()

    @property
    def nodes_(self) -> pd.DataFrame:
        """A row for the root, and for each view and branch."""
        return self._by_class([fit.nodes for fit in self.fits_])

    @property
    def outcome_mean_(self) -> np.ndarray:
        means = np.array([fit.base_rate for fit in self.fits_])
        return means if self._has_many else self.readout_.predictions(means[None])[0]

    @property
    def covariate_weights_(self) -> pd.Series | pd.DataFrame:
        """Each covariate's coefficient, per unit."""
        found = [fit.covariate_coefficients() for fit in self.fits_]
        encoding = self.covariates_
        if encoding is None or any(weights is None for weights in found):
            return self._by_class([pd.Series(dtype=float, name="weight")] * len(found))
        return self._by_class([pd.Series(weights / encoding.scale, encoding.names, name="weight") for weights in found])

    def for_class(self, label: Label) -> Self:
        """Give the model of one class against the rest, out of a classifier of three or more.

        Parameters
        ----------
        label
            One of `classes_`.

        Returns
        -------
        estimator
            A fitted two-class model of the same kind. Its probabilities are those before the classes are joined.

        Examples
        --------
        >>> print(model.for_class("AD").describe())  # doctest: +SKIP
        """
        if not self._has_many:
            raise InputError("for_class needs a classifier of three or more classes. Use the model itself.")
        if label not in self.classes_.tolist():
            raise InputError(f"There is no class {label!r}. The classes are {self.classes_.tolist()}.")
        names = sorted([str(label), f"not {label}"])
        model = copy.copy(self)
        model.__dict__.pop("training_predictions_", None)
        model.set_params(pos_label=str(label))
        model.pos_label_ = str(label)
        model.classes_ = np.array(names, object)
        model.fits_ = [self.fits_[self.classes_.tolist().index(label)]]
        model.readout_ = Readout("binary", names.index(str(label)))
        return model

    def explain(
        self, X: CohortLike, covariates: PerSubject | None = None, confounds: PerSubject | None = None
    ) -> pd.DataFrame:
        """Split each subject's prediction into a term for each view and covariate.

        A view's term is what it changes against a subject who lacks it, and a covariate's what it changes against its
        training mean. These describe the model, and are no causes.

        Parameters
        ----------
        X, covariates, confounds
            As for `predict`.

        Returns
        -------
        pandas.DataFrame
            Subjects by terms: "(intercept)", the selected views and the covariates. A row adds up to the subject's
            linear predictor, whose scale is in ``attrs["scale"]``. With three or more classes the columns are
            (class, term), and the softmax of the classes' sums is `predict_proba`.

        Examples
        --------
        >>> model.explain(new_cohort).loc["sub-007"].sort_values()  # doctest: +SKIP
        """
        with self._expected().subjects(X, covariates, confounds) as new:
            terms = self._terms(new.data, *self._encoded(new.covariates, new.confounds))
        new.flags.warn(stacklevel=3)
        tables = [own.table(new.data.subjects, self.covariates_) for own in terms]
        table = self._by_class(recalibrated(tables, self.readout_))
        table.attrs["scale"] = SCALES[self.readout_.kind]
        return table

    def patterns(self, view: str) -> pd.Series | pd.DataFrame:
        """Give each feature's covariance with the view's linear predictor (Haufe et al., 2014).

        Coefficients also cancel noise, so a feature without signal can get a large one. Patterns show where the signal
        is. They are measured on the scaled, deconfounded training rows. A view with several learners gives those of
        its first `Penalty`, and an elastic net gives the covariance with its one predictor from all views.

        Parameters
        ----------
        view
            The view's path.

        Returns
        -------
        pandas.Series
            By feature. With three or more classes it is a DataFrame, with a column for each.

        Examples
        --------
        >>> model.patterns("functional/alff").abs().nlargest(5)  # doctest: +SKIP
        """
        self._check_view(view)
        lacking = "patterns: no subject had it, none of its learners is a Penalty, or release 0.1.0 fitted it"
        return self._by_feature(view, [fit.pattern(view) for fit in self.fits_], lacking)

    def coefficients(self, view: str, standardized: bool = False) -> pd.Series | pd.DataFrame:
        """Give a view's coefficients.

        Parameters
        ----------
        view
            The view's path.
        standardized
            Give them as the penalty saw them, per SD of each feature, and not per unit.

        Returns
        -------
        pandas.Series
            By feature. Its `attrs["scale"]` is "per unit" or "per SD". Its `attrs["squashed"]` lists the features
            that robust scaling squashed: their coefficient is the slope at the median, or per SD after squashing.
            With three or more classes it is a DataFrame, with a column for each.

        Examples
        --------
        >>> model.coefficients("blood", standardized=True).abs().nlargest(5)  # doctest: +SKIP
        """
        self._check_view(view)
        lacking = "coefficients: no subject had it, or its learner is not a single Penalty"
        coefficients = self._by_feature(view, [fit.coefficients(view, standardized) for fit in self.fits_], lacking)
        coefficients.attrs["scale"] = "per SD" if standardized and self.standardize else "per unit"
        coefficients.attrs["squashed"] = tuple(coefficients.index[self._squashed(view)])
        return coefficients

    def coefficient_image(self, view: str) -> "SerializableImage":
        """Put an image view's standardised coefficients back in their places.

        Parameters
        ----------
        view
            The path of a view that was ingested from images.

        Returns
        -------
        nibabel image
            In the view's own format and space.

        Examples
        --------
        >>> model.coefficient_image("functional/alff").to_filename("alff.nii.gz")  # doctest: +SKIP
        """
        if self._has_many:
            raise InputError("Each class has its own image. Use model.for_class(label).coefficient_image(view).")
        values = self.coefficients(view, standardized=True)
        image = to_image(values.to_numpy(), values.index, self.features_[view].space)
        if image is None:
            raise InputError(f"View {view!r} did not come from images. Use coefficients({view!r}).")
        return image

    def write_coefficients(self, folder: str | os.PathLike[str], views: Sequence[str] | None = None) -> list[str]:
        """Write standardised coefficients, as an image or a table for each view.

        Parameters
        ----------
        folder
            A folder or a URL. Each of three or more classes gets a folder of its own in it.
        views
            The views to write. Default: the selected views that have coefficients.

        Returns
        -------
        list of str
            The files that were written.

        Examples
        --------
        >>> model.write_coefficients("coefficients")  # doctest: +SKIP
        """
        root = files.locate(folder)
        if self._has_many:
            folders = class_folders(root, self.classes_.tolist())
            return [
                file for label, own in folders.items() for file in self.for_class(label).write_coefficients(own, views)
            ]
        if views is None:
            views = [path for path in self.selected_views_ if self.fits_[0].coefficients(path, True) is not None]
        written = []
        for path in views:
            values = self.coefficients(path, standardized=True)
            written.append(write_map(values.to_numpy(), values.index, self.features_[path].space, f"{root}/{path}"))
        return written
