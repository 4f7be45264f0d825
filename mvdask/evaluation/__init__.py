"""Nested cross-validation of any mvdask estimator, and what can be said from it."""

from mvdask.evaluation.nested import evaluate
from mvdask.evaluation.result import Evaluation, load_evaluation

__all__ = ["Evaluation", "evaluate", "load_evaluation"]
