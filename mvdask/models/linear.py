"""What models with a coefficient for each feature have in common."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mvdask.cohort.maps import to_image, write_map
from mvdask.errors import InputError, counted, some
from mvdask.models.base import CohortEstimator
from mvdask.models.encoding import Encoding
from mvdask.models.inputs_text import about_inputs
from mvdask.runtime import files

if TYPE_CHECKING:
    from nibabel.filebasedimages import SerializableImage


class LinearViewsEstimator(CohortEstimator):
    """An estimator whose views have coefficients. A subclass writes the first three methods."""

    covariates_: Encoding | None
    confounds_: Encoding | None

    def _coefficients(self, view: str, standardized: bool) -> np.ndarray | None:
        """Of shape (features,); None if the view has none."""
        raise NotImplementedError

    def _squashed(self, view: str) -> np.ndarray:
        """The places of the view's features that have a coefficient and were squashed for their heavy tails."""
        raise NotImplementedError

    def _covariate_coefficients(self) -> np.ndarray | None:
        """The coefficients of the encoded covariates."""
        raise NotImplementedError

    def _notes(self) -> list[str]:
        """Whole sentences on how the inputs were read, and on the coefficients' scale."""
        scale = "Coefficients are per unit of each feature"
        if self.standardize:
            scale += ", and standardised ones per SD"
        squashed = sum(len(self._squashed(view)) for view in self.selected_views_)
        if squashed:
            scale += f"; for {counted(squashed, 'squashed feature')} with heavy tails, they hold near the median"
        return [*about_inputs(self.inputs_), f"{scale}."]

    def _with_notes(self, table: pd.DataFrame) -> pd.DataFrame:
        noted = table.copy()
        noted.attrs["notes"] = self._notes()
        return noted

    @property
    def selected_views_(self) -> list[str]:
        """The views that reach the prediction, and so the only ones that it needs."""
        return self._needed_views()

    @property
    def covariate_weights_(self) -> pd.Series:
        """Each covariate's coefficient, per unit."""
        weights = self._covariate_coefficients()
        if self.covariates_ is None or weights is None:
            return pd.Series(dtype=float, name="weight")
        return pd.Series(weights / self.covariates_.scale, self.covariates_.names, name="weight")

    def coefficients(self, view: str, standardized: bool = False) -> pd.Series:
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

        Examples
        --------
        >>> model.coefficients("blood", standardized=True).abs().nlargest(5)  # doctest: +SKIP
        """
        check_is_fitted(self)
        if view not in self.features_:
            raise InputError(f"There is no view {view!r}. The views are {some(self.features_, 20)}.")
        values = self._coefficients(view, standardized)
        if values is None:
            raise InputError(
                f"View {view!r} has no coefficients: no subject had it, or its learner is not a single Penalty."
            )
        coefficients = pd.Series(values, self.features_[view].labels, name=view)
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
            A folder or a URL.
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
        check_is_fitted(self)
        if views is None:
            views = [path for path in self.selected_views_ if self._coefficients(path, True) is not None]
        root = files.locate(folder)
        written = []
        for path in views:
            values = self.coefficients(path, standardized=True)
            written.append(write_map(values.to_numpy(), values.index, self.features_[path].space, f"{root}/{path}"))
        return written
