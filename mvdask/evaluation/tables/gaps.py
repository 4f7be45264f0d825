"""A numeric outcome as brain-age studies report it: errors by site, and each subject's gap."""

import numpy as np
import pandas as pd

from mvdask.errors import InputError
from mvdask.evaluation.metrics import Regression
from mvdask.evaluation.tables.performance import Performance, table_of


class GapTables(Performance):
    """The part of an `Evaluation` that says by how much, and for whom, a number is missed."""

    def errors(self, variable: str | None = None, *, merge_small: bool = False) -> pd.DataFrame:
        """The mean absolute error and the bias, within each level of a subject variable such as the site.

        Parameters
        ----------
        variable
            One that was given as `by` or `leave_out`. Default: all subjects, in one row.
        merge_small
            As for `breakdown`.

        Returns
        -------
        DataFrame
            A row for each level: its tested `subjects`, `mae`, and `bias`, the mean of predicted less true. Each has a
            95% interval, such as `mae_low` to `mae_high`.

        Examples
        --------
        >>> result.errors("site")
        """
        if self.kind not in ("gaussian", "poisson"):
            raise InputError("Errors and bias need a numeric outcome. Use metrics() or breakdown().")
        levels = {"all": self.tested} if variable is None else self._levels(variable, merge_small)
        columns = ["subjects", "mae", "mae_low", "mae_high", "bias", "bias_low", "bias_high"]
        rows = []
        for members in levels.values():
            estimates = self.scorer.score(self.predictions_of(), ["mae", "bias"], members)
            rows.append([members.sum(), *estimates["mae"].interval(), *estimates["bias"].interval()])
        return pd.DataFrame(rows, pd.Index(list(levels), name=variable), columns)

    def gaps(self) -> pd.DataFrame:
        """Each subject's gap, predicted less true, such as their brain age less their age.

        Every model overrates the young and underrates the old. So each outer fit draws a line through the gap against
        the outcome, in cross-validated predictions of its training subjects, and that is taken off its test subjects.

        Returns
        -------
        DataFrame
            A row for each tested subject, as the mean over repeats: `outcome`, `prediction`, `gap` and
            `corrected_gap`. The last is NaN where the line is unknown: in an evaluation by release 0.1.0, and where
            `validate` was given a model in place of its evaluation. It uses the true outcome, so it is no prediction,
            and its size must not be reported as accuracy.

        Examples
        --------
        >>> result = mvdask.evaluate(mvdask.StaPLRRegressor(), controls, "age")
        >>> mvdask.validate(result, patients).gaps()["corrected_gap"].mean()
        """
        return self._gaps().iloc[self.tested]

    def gap_summary(self) -> pd.DataFrame:
        """The gaps of all tested subjects together.

        Returns
        -------
        DataFrame
            The rows `gap` and `corrected_gap`: their `mean`, its 95% interval from `low` to `high`, their `sd` over
            subjects, and their `correlation` with the outcome.

        Examples
        --------
        >>> result.gap_summary().loc["corrected_gap", ["mean", "low", "high"]]
        """
        rows = self.scored
        gaps = self._gaps()[rows]
        weight = self.scorer.weight[rows]
        y = gaps["outcome"].to_numpy()
        table = {}
        for name, predictions in (("gap", self.predictions_of()), ("corrected_gap", self._corrected())):
            gap = gaps[name].to_numpy()
            bias = self.scorer.score(predictions, ["bias"])["bias"].interval()
            spread = np.sqrt(np.cov(gap, aweights=weight)) if len(gap) > 1 else np.nan
            correlation = Regression(y, gap, y, weight).correlation().value
            table[name] = bias._asdict() | {"sd": float(spread), "correlation": correlation}
        return table_of(table, "quantity")

    def _gaps(self) -> pd.DataFrame:
        y = self.scorer.y
        corrected = pd.DataFrame(self._corrected()[..., 0].T).mean(axis=1).to_numpy()
        predicted = pd.DataFrame(self.predictions_of()[..., 0].T).mean(axis=1).to_numpy()
        columns = {"outcome": y, "prediction": predicted, "gap": predicted - y, "corrected_gap": corrected - y}
        return pd.DataFrame(columns, self.dataset.indexes["subject"])

    def _corrected(self) -> np.ndarray:
        """(repeats, subjects, 1): the predictions less their fit's bias at each subject's outcome."""
        if self.kind != "gaussian":
            raise InputError("Gaps need a model of a number, such as StaPLRRegressor() of the age.")
        if "bias_line" not in self.dataset:
            return np.full(self.predictions.shape, np.nan)
        intercept, slope = self.dataset["bias_line"].to_numpy().T[:, self.scorer.fold]
        return self.predictions_of() - (intercept + slope * self.scorer.y)[..., None]
