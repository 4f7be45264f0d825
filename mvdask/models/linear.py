"""What models with a coefficient for each feature have in common."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mvdask.cohort.maps import to_image, write_map
from mvdask.errors import InputError, some
from mvdask.models.base import CohortEstimator
from mvdask.models.encoding import Encoding
from mvdask.models.inputs_text import about_inputs
from mvdask.runtime import files


class LinearViewsEstimator(CohortEstimator):
    covariates_: Encoding | None
    confounds_: Encoding | None

    def _coefficients(self, view: str, standardized: bool) -> np.ndarray | None:
        raise NotImplementedError

    def _covariate_coefficients(self) -> np.ndarray | None:
        """For the encoded covariates."""
        raise NotImplementedError

    def _about_adjustments(self) -> list[str]:
        return about_inputs(self.inputs_)

    @property
    def selected_views_(self) -> list[str]:
        """The views that reach the prediction, and so the only ones that it needs."""
        return self._needed_views()

    @property
    def covariate_weights_(self) -> pd.Series:
        """Each covariate's coefficient, per unit."""
        if self.covariates_ is None or (weights := self._covariate_coefficients()) is None:
            return pd.Series(dtype=float, name="weight")
        return pd.Series(weights / self.covariates_.scale, self.covariates_.names, name="weight")

    def coefficients(self, view: str, standardized: bool = False) -> pd.Series:
        """A view's coefficient for each feature, per unit; with `standardized`, as the penalty saw them."""
        check_is_fitted(self)
        if view not in self.features_:
            raise InputError(f"There is no view {view!r}. The views are {some(self.features_, 20)}.")
        if (values := self._coefficients(view, standardized)) is None:
            raise InputError(f"View {view!r} has no coefficients: no subject had it, or its learner is not a Penalty.")
        return pd.Series(values, self.features_[view].labels, name=view)

    def coefficient_image(self, view: str) -> Any:
        """An image view's standardised coefficients, as a nibabel image in its own format and space."""
        values = self.coefficients(view, standardized=True)
        if (image := to_image(values.to_numpy(), values.index, self.features_[view].space)) is None:
            raise InputError(f"View {view!r} did not come from images. Use coefficients({view!r}).")
        return image

    def write_coefficients(self, folder: str | os.PathLike[str], views: Sequence[str] | None = None) -> list[str]:
        """Write standardised coefficients as images or tables, and return the paths. Default: the selected views."""
        check_is_fitted(self)
        if views is None:
            views = [path for path in self.selected_views_ if self._coefficients(path, True) is not None]
        root, written = files.locate(folder), []
        for path in views:
            values = self.coefficients(path, standardized=True)
            written.append(write_map(values.to_numpy(), values.index, self.features_[path].space, f"{root}/{path}"))
        return written
