"""What `evaluate` returns."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from mvdask.errors import InputError
from mvdask.evaluation import features, importance
from mvdask.evaluation.findings import findings
from mvdask.evaluation.recalibration import Recalibration
from mvdask.evaluation.saving import SavedEvaluation, read_evaluation, save_evaluation
from mvdask.evaluation.tables.clinical import ClinicalTables
from mvdask.evaluation.tables.gaps import GapTables
from mvdask.evaluation.tables.subjects import SubjectTables
from mvdask.evaluation.tables.survival import SurvivalTables
from mvdask.evaluation.wording import readable, summary_html
from mvdask.models.base import CohortEstimator, Label


class Evaluation(ClinicalTables, GapTables, SurvivalTables, SubjectTables):
    """The result of `evaluate` or `validate`: how well a model predicts, and which views it owes that to.

    In its tables, `mean` and `sd` are over repeats. `low` to `high` is a 95% interval for the final model's score on
    new subjects, which includes the variation from refitting.

    Attributes
    ----------
    kind : str
        The kind of outcome: "binary", "multiclass", "gaussian", "poisson" or "survival".
    labels : list
        The classes, sorted. Other outcomes have none.
    models : list of str
        The name "model", then those of the comparisons.
    predictions : xarray.DataArray
        (repeat, subject, label): outer-fold probabilities; means; or log hazards, and the risks by `times`.
    threshold : Threshold or None
        For two classes, the `rule` and the mean `value` of the threshold behind accuracy, sensitivity and their like.
    times, horizon : list of float, and float
        For survival, the times since entry at which risks are judged, and the last of them.
    weights : ndarray or None
        The sample weights.
    p_value : float
        With `permutations`, the share of them that scored as well, counting the true outcome as one.
    feature_views : list of str
        The views that `features` can describe.
    is_validation : bool
        Whether `validate` made it.
    dataset : xarray.Dataset
        The predictions of the model and of its comparisons, the outcome and the folds.
    details : dict
        For "model", and each estimator that it was compared with: name -> a table with a row for each outer fit.
    record : dict
        Settings, seeds, versions and input fingerprints.
    model : estimator
        The final model: one fit on all subjects, or on all training subjects if there was a test cohort.

    Examples
    --------
    >>> result = mvdask.evaluate(mvdask.StaPLRClassifier(), cohort, "diagnosis", compare="all", ablate=True)
    >>> print(result)
    >>> result.importance().query("p < 0.05")
    """

    def __init__(
        self,
        dataset: xr.Dataset,
        details: dict[str, dict[str, pd.DataFrame]],
        tables: dict[str, pd.DataFrame],
        record: dict[str, Any],
        model: CohortEstimator,
    ) -> None:
        super().__init__(dataset, details, tables, record)
        self.model = model

    def importance(self, label: Label | None = None) -> pd.DataFrame:
        """What each view and branch is worth. Columns that were not computed are left out.

        Parameters
        ----------
        label
            Of three or more classes, the one to tell from the rest. Its `p` is adjusted for the classes too. Default:
            all classes together.

        Returns
        -------
        DataFrame
            A row for each view and branch, with these columns:

            - `features`, `subjects`: its size, and how many subjects have it.
            - `p`: whether it carries signal beyond the covariates and confounds, adjusted for all that were tested.
            - `selected`: the share of outer fits that used it.
            - `weight`, `nonzero`, `l2_norm`: medians over the outer fits.
            - `mrm`, `mrm_low`, `mrm_high`: its median MRM, and a 95% interval.
            - `alone`: its score by itself.
            - `lost`, `lost_low`, `lost_high`: the score lost if it is never collected, and an adjusted 95% interval.

        Examples
        --------
        >>> result.importance().query("p < 0.05")[["mrm", "lost"]]
        """
        table = importance.importance(self, self.place_of(label))
        return table.join(importance.of_model(self.model, label)) if self.is_validation else table

    @property
    def feature_views(self) -> list[str]:
        """The views that `features` can describe."""
        return features.views_of(self.model)

    def features(self, view: str, label: Label | None = None) -> pd.DataFrame:
        """Where in a view the signal lies, and how sure that is.

        Parameters
        ----------
        view
            The path of a view whose learner is linear.
        label
            Of three or more classes, the one to tell from the rest.

        Returns
        -------
        DataFrame
            A row for each feature. With a single outer fit, and in a validation, it has only the first two columns.

            - `weight`: the final model's standardised coefficient. Weights also cancel noise, so do not map them.
            - `pattern`: the final model's `patterns`, which show where the signal is.
            - `stability`: the share of outer fits whose pattern has that sign. They overlap, so noise often reaches 1.
            - `z`: the pattern over its jackknife standard error, as a normal score. It is not adjusted.
            - `selected`: for a sparse learner, the share of outer fits that gave it a weight.

        Examples
        --------
        >>> result.features("functional/alff").query("abs(z) > 3")
        """
        return features.features(self, self.model, view, self.place_of(label))

    def recalibrated(self, predictions: ArrayLike, entry: ArrayLike | None = None) -> np.ndarray:
        """Apply the recalibration that `validate` learnt from all of its subjects to further ones.

        Parameters
        ----------
        predictions
            What `model.predict_proba` gives for classes, and `model.predict` for other outcomes.
        entry
            For survival with delayed entry, each subject's time of entry.

        Returns
        -------
        ndarray
            Of the same shape. For survival it is (subjects, times): the risk by each of `times`.

        Examples
        --------
        >>> result = mvdask.validate(model, local_cohort, recalibrate=True)
        >>> result.recalibrated(model.predict_proba(new_patients))
        """
        if "recalibration" not in self.tables:
            raise InputError("This result has no recalibration. Use validate(..., recalibrate=True).")
        if "entry" in self.dataset and entry is None:
            raise InputError("The outcome has delayed entry, so a risk depends on it. Give each subject's, as entry=.")
        return Recalibration.of(self.kind, self.tables).predict(predictions, self.times, entry)

    def compare_views(self, a: str, b: str) -> pd.Series:
        """Which of two views or branches the model would miss more. Needs `ablate=True`.

        Parameters
        ----------
        a, b
            Paths of views or branches. The interval is not adjusted, so choose the pair before you see the results.

        Returns
        -------
        Series
            `difference`, the score lost without `a` less that lost without `b`, and its paired 95% interval from `low`
            to `high`.

        Examples
        --------
        >>> result.compare_views("structural", "functional")
        """
        return importance.compare_views(self, a, b)

    def leading_views(self) -> pd.DataFrame:
        """The score with only the 1, 2, ... views that led in each fit's own training rows. Needs `ablate=True`.

        Returns
        -------
        DataFrame
            A row for each number of views: the columns of `metrics()`, and the `difference` from the whole model with
            an interval that is adjusted for all rows.

        Examples
        --------
        >>> result.leading_views().loc[3, "mean"]
        """
        return importance.leading_views(self)

    def smallest_set(self, tolerance: float = 0.01) -> list[str]:
        """The fewest views that score about as well as the whole model. Needs `ablate=True`.

        Parameters
        ----------
        tolerance
            How much of the leading metric may be given up.

        Returns
        -------
        list of str
            The views that most often led. Their number is chosen on the test scores, so confirm them on new data.

        Examples
        --------
        >>> mvdask.StaPLRClassifier(views=result.smallest_set(0.02))
        """
        return importance.smallest_set(self, tolerance)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the evaluation, for `mvdask.load_evaluation`. It holds subject ids and outcomes.

        Parameters
        ----------
        path
            A folder or URL.

        Examples
        --------
        >>> result.save("result")
        """
        save_evaluation(SavedEvaluation(self.dataset, self.details, self.tables, self.record, self.model), path)

    def describe(self) -> str:
        """The summary that `print` shows.

        Returns
        -------
        str
            The findings in plain words, then the metrics.

        Examples
        --------
        >>> Path("summary.txt").write_text(result.describe())
        """
        table = readable(self.metrics()).to_string(index_names=False)
        return "\n".join([*findings(self), "", table])

    def __repr__(self) -> str:
        return self.describe()

    def _repr_html_(self) -> str:
        return summary_html(findings(self), readable(self.metrics()))


def load_evaluation(path: str | os.PathLike[str], trusted: Sequence[str] = ()) -> Evaluation:
    """Read an evaluation that `Evaluation.save` or `mvdask evaluate` wrote.

    Parameters
    ----------
    path
        Its folder or URL.
    trusted
        As for `load_model`.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> mvdask.load_evaluation("run").importance()
    """
    return Evaluation(*read_evaluation(path, trusted))
