"""How an outcome becomes the responses that the solvers fit, and how their outputs become predictions."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mvdask.glm.losses import BINOMIAL, COX, GAUSSIAN, POISSON, Loss
from mvdask.models.base import CohortEstimator, OutcomeKind
from mvdask.models.classifier import CohortClassifier
from mvdask.models.limits import link_limits
from mvdask.models.recalibration import Recalibration
from mvdask.runtime.schemas import Fields, saved

_LOSSES = {"binary": BINOMIAL, "multiclass": BINOMIAL, "gaussian": GAUSSIAN, "poisson": POISSON, "survival": COX}


@saved("Readout", "kind positive recalibration limits")
@dataclass(frozen=True)
class Readout:
    """Three or more classes have a response each, which is that class against the rest. Any other outcome has one."""

    kind: OutcomeKind
    positive: int = 1  # Of two classes, the place of the case class.
    recalibration: Recalibration | None = None  # Of more, once it is learnt.
    limits: np.ndarray | None = None  # (2, classes): the log-odds that stand in for probabilities of exactly 0 and 1.

    @staticmethod
    def of(model: CohortEstimator, y: np.ndarray) -> "Readout":
        if isinstance(model, CohortClassifier):
            return Readout(model.outcome_kind(y), model.positive_place(np.sort(pd.unique(y))))
        return Readout(model.outcome_kind(y))

    @staticmethod
    def from_format_1(model: Fields) -> "Readout":
        """That of a fitted model's fields. Format 1 had two classes or a number."""
        if "classes_" in model:
            return Readout("binary", model["classes_"].tolist().index(model["pos_label_"]))
        return Readout(model["family"])

    @property
    def loss(self) -> Loss:
        return _LOSSES[self.kind]

    def responses(self, y: np.ndarray) -> np.ndarray:
        """(subjects, responses). For survival it is the event flag."""
        if self.loss != BINOMIAL:
            return (y["event"] if self.kind == "survival" else y).astype(float)[:, None]
        places, classes = pd.factorize(y, sort=True)
        cases = [self.positive] if self.kind == "binary" else range(len(classes))
        return (places[:, None] == cases).astype(float)

    def recalibrated(self, outputs: np.ndarray, responses: np.ndarray, weights: np.ndarray | None) -> "Readout":
        """From the training subjects' cross-validated outputs for each class."""
        bounded = replace(self, limits=link_limits(outputs, BINOMIAL))
        return replace(bounded, recalibration=Recalibration.learn(bounded._log_odds(outputs), responses, weights))

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """(subjects, classes) probabilities or (subjects, 1), from the (subjects, responses) outputs."""
        if self.recalibration is not None:
            return self.recalibration.probabilities(self._log_odds(outputs))
        if self.kind == "binary":
            return np.hstack([1 - outputs, outputs] if self.positive else [outputs, 1 - outputs])
        return outputs

    def _log_odds(self, outputs: np.ndarray) -> np.ndarray:
        assert self.limits is not None
        return np.select([outputs <= 0, outputs >= 1], list(self.limits), BINOMIAL.link(outputs))
