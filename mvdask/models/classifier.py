"""What all classifiers share: their classes, and predictions as probabilities or labels."""

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from mvdask.errors import InputError, some
from mvdask.models import names
from mvdask.models.analysis import Analysis
from mvdask.models.base import FITTED, CohortEstimator, Label, OutcomeKind
from mvdask.models.class_checks import checked_classes
from mvdask.models.matching import PerSubject
from mvdask.models.reading import CohortLike

FITTED_CLASSIFIER = f"{FITTED} classes_ pos_label_"


class CohortClassifier(ClassifierMixin, CohortEstimator):
    """The base of all classifiers, which have the further parameter `pos_label`."""

    pos_label: Label | None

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

        Examples
        --------
        >>> pd.DataFrame(model.predict_proba(new_cohort), columns=model.classes_)  # doctest: +SKIP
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

        Examples
        --------
        >>> model.predict(new_cohort)  # doctest: +SKIP
        """
        return self._prediction_columns(self._apply(X, covariates, confounds))["prediction"]

    def score(self, X: CohortLike, y: PerSubject, sample_weight: PerSubject | None = None) -> float:
        """Measure the accuracy of `predict`.

        Parameters
        ----------
        X
            As for `predict`.
        y, sample_weight
            They are matched to the subjects as in `fit`.

        Returns
        -------
        float

        Examples
        --------
        >>> model.score(new_cohort, "diagnosis")  # doctest: +SKIP
        """
        new = self._read(self._expected().views(X), y, sample_weight=sample_weight)
        return super().score(X, new.y, new.weights)

    def outcome_kind(self, y: np.ndarray) -> OutcomeKind:
        return "binary" if len(pd.unique(y)) <= 2 else "multiclass"

    def positive_place(self, classes: np.ndarray) -> int:
        """The place of the case class among the sorted classes."""
        if self.pos_label is None:
            return 0 if [names.is_control(label) for label in classes] == [False, True] else 1
        if self.pos_label not in classes.tolist():
            raise InputError(
                f"The positive class {self.pos_label!r} is not one of {classes.tolist()}. Pick one of them."
            )
        return int(classes.tolist().index(self.pos_label))

    def _prediction_columns(self, values: np.ndarray) -> dict[str, np.ndarray]:
        columns = {f"p_{label}": column for label, column in zip(self.classes_, values.T)}
        return {"prediction": self.classes_[values.argmax(axis=1)], **columns}

    def _check(self, analysis: Analysis) -> None:
        super()._check(analysis)
        self.positive_place(checked_classes(analysis))

    def _check_new(self, analysis: Analysis) -> None:
        unknown = set(analysis.y.tolist()) - set(self.classes_.tolist())
        if unknown:
            raise InputError(
                f"The outcome {analysis.outcome!r} has the classes {some(sorted(map(str, unknown)))}, but the model "
                f"knows {some(self.classes_, 20)}. Use the same labels, or leave those subjects out."
            )

    def _about_outcome(self) -> str:
        shares = dict(zip(self.classes_.tolist(), self.outcome_mean_))
        if len(shares) == 2:
            return f"Positive class: {self.pos_label_!r} ({shares[self.pos_label_]:.1%})."
        listed = ", ".join(f"{label!r} ({share:.1%})" for label, share in shares.items())
        return f"Classes, each fitted against the rest: {listed}."

    def _note_inputs(self, analysis: Analysis) -> None:
        super()._note_inputs(analysis)
        self.classes_ = np.unique(analysis.y)
        self.pos_label_ = self.classes_.tolist()[self.positive_place(self.classes_)]
