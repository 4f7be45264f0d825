"""A linear predictor as a sum of terms: one for each view and covariate."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mvdask.models.encoding import Encoding
from mvdask.models.readout import Readout

INTERCEPT = "(intercept)"
CONFOUNDS = "(confounds)"
SCALES = {
    "binary": "log-odds",
    "multiclass": "log-odds",
    "gaussian": "outcome",
    "poisson": "log rate",
    "survival": "log hazard",
}


@dataclass(frozen=True)
class Terms:
    """The parts of one response's linear predictor."""

    intercept: np.ndarray  # (subjects,)
    views: dict[str, np.ndarray]  # (subjects,) for each
    covariates: np.ndarray | None  # (subjects, encoded columns)

    @property
    def total(self) -> np.ndarray:
        total = sum(self.views.values(), self.intercept)
        return total if self.covariates is None else total + self.covariates.sum(axis=1)

    def table(self, subjects: pd.Index, encoding: Encoding | None) -> pd.DataFrame:
        """A categorical covariate's levels make one term."""
        columns = {INTERCEPT: self.intercept, **self.views}
        if encoding is not None and self.covariates is not None:
            for name, places in encoding.places.items():
                columns[f"{name} (covariate)" if name in columns else name] = self.covariates[:, places].sum(axis=1)
        return pd.DataFrame(columns, subjects).rename_axis(index="subject", columns="term")


def recalibrated(tables: list[pd.DataFrame], readout: Readout) -> list[pd.DataFrame]:
    """Each class's terms, moved to the scale on which the softmax of their sums is the prediction."""
    if readout.recalibration is None:
        return tables
    scaled = [table * slope for table, slope in zip(tables, readout.recalibration.slopes)]
    for table, intercept in zip(scaled, readout.recalibration.intercepts):
        table[INTERCEPT] += intercept
    return scaled
