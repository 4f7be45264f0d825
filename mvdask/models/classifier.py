"""What all classifiers share: their classes, and predictions as probabilities or labels."""

from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets

from mvdask.errors import InputError, some
from mvdask.models.analysis import Analysis, PerSubject, check_class_sizes, make_analysis
from mvdask.models.base import FITTED, CohortEstimator, Label, OutcomeKind
from mvdask.models.reading import CohortLike

FITTED_CLASSIFIER = f"{FITTED} classes_ pos_label_"


class CohortClassifier(ClassifierMixin, CohortEstimator):
    """The base of all classifiers, which have the further parameter `pos_label`."""

    pos_label: Label | None
    binary_only: ClassVar[bool] = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not self.binary_only
        return tags

    def predict_proba(
        self, X: CohortLike, covariates: PerSubject | None = None, confounds: PerSubject | None = None
    ) -> np.ndarray:
        """Predict each class's probability.

        Parameters
        ----------
        X, covariates, confounds
            As for `predict`.

        Returns
        -------
        numpy.ndarray of shape (subjects, classes)
            The columns are in the order of `classes_`.
        """
        return self._apply(X, covariates, confounds)

    def predict(
        self, X: CohortLike, covariates: PerSubject | None = None, confounds: PerSubject | None = None
    ) -> np.ndarray:
        """Predict each subject's most probable class.

        Parameters
        ----------
        X
            As for `fit`. Only the selected views are needed. One in which most subjects lie far outside the training
            range is refused. Single such subjects are warned of, and `prediction_table` flags them.
        covariates, confounds
            Those that the model was fitted with. The default is the cohort's variables of the same names.

        Returns
        -------
        numpy.ndarray of shape (subjects,)
        """
        return self._prediction_columns(self._apply(X, covariates, confounds))["prediction"]

    def score(self, X: CohortLike, y: PerSubject, sample_weight: ArrayLike | None = None) -> float:
        """Measure the accuracy of `predict`.

        Parameters
        ----------
        X, y
            As for `fit`.
        sample_weight
            A weight for each subject, in their order.

        Returns
        -------
        float
        """
        return super().score(X, make_analysis(self._prediction_data(X), y).y, sample_weight)

    def outcome_kind(self, y: np.ndarray) -> OutcomeKind:
        return "binary" if len(pd.unique(y)) <= 2 else "multiclass"

    def positive_place(self, classes: np.ndarray) -> int:
        """The place of the case class among the sorted classes."""
        if self.pos_label is None:
            return 1
        if self.pos_label not in classes.tolist():
            raise InputError(
                f"The positive class {self.pos_label!r} is not one of {classes.tolist()}. Pick one of them."
            )
        return int(classes.tolist().index(self.pos_label))

    def _prediction_columns(self, values: np.ndarray) -> dict[str, np.ndarray]:
        columns = {f"p_{label}": column for label, column in zip(self.classes_, values.T)}
        return {"prediction": self.classes_[values.argmax(axis=1)], **columns}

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
                f"Only binary classification is supported. The outcome {analysis.outcome!r} has {len(classes)} "
                f"classes: {some(classes)}. Keep two (--classes), or use CaMCCoClassifier (--model camcco)."
            )
        check_class_sizes(analysis.y, analysis.outcome)
        self.positive_place(classes)

    def _note_inputs(self, analysis: Analysis) -> None:
        super()._note_inputs(analysis)
        self.classes_ = np.unique(analysis.y)
        self.pos_label_ = self.classes_.tolist()[self.positive_place(self.classes_)]
