"""Any scikit-learn estimator as a node's learner."""

from typing import TypeAlias, TypeGuard

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.dummy import DummyRegressor
from sklearn.utils.validation import has_fit_parameter

from mvdask.errors import InputError
from mvdask.glm.fitting import constant_means, out_of_fold
from mvdask.glm.folds import HELD_OUT, TRAIN
from mvdask.glm.forest import Forest, Trees
from mvdask.glm.gaussian_kernel import FourierModel, GaussianKernel
from mvdask.glm.losses import BINOMIAL
from mvdask.glm.objective import Objective

Learner: TypeAlias = BaseEstimator | Forest | GaussianKernel  # a Penalty is a BaseEstimator too
Predictor: TypeAlias = BaseEstimator | Trees | FourierModel


def gives_probabilities(estimator: Predictor) -> TypeGuard[BaseEstimator]:
    return hasattr(estimator, "predict_proba") and is_classifier(estimator)


def predict_mean(estimator: Predictor, features: np.ndarray) -> np.ndarray:
    """The probability of the case class, or the predicted outcome."""
    if not len(features):
        return np.zeros(0)
    return estimator.predict_proba(features)[:, 1] if gives_probabilities(estimator) else estimator.predict(features)


def targets(objective: Objective) -> np.ndarray:
    """The outcome as scikit-learn wants it."""
    return objective.y.astype(int) if objective.loss == BINOMIAL else objective.loss.working_response(objective.target)


def weight_argument(learner: BaseEstimator, objective: Objective, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The keyword that gives a learner's `fit` these rows' weights, if they have any."""
    weight = objective.target.weight
    if weight is None:
        return {}
    if not has_fit_parameter(learner, "sample_weight"):
        raise InputError(
            f"{type(learner).__name__} cannot be fitted with sample weights. Use a learner whose fit takes "
            "sample_weight, or leave the weights out."
        )
    return {"sample_weight": weight[rows]}


def stand_in(objective: Objective, model: int) -> BaseEstimator | None:
    """A constant predictor if this model's rows cannot be fitted, as when they hold one class; else None."""
    if objective.loss.has_optimum(objective.y_total, objective.n_train)[model]:
        return None
    return DummyRegressor(strategy="constant", constant=constant_means(objective)[model]).fit([[0]], [0])


def fit_model(
    learner: BaseEstimator, features: np.ndarray, objective: Objective, model: int
) -> tuple[BaseEstimator, np.ndarray]:
    """Fit one model of the folds. Returns it, and its predictions for the rows that it held out."""
    roles = objective.folds.roles[model]
    estimator = stand_in(objective, model)
    if estimator is None:
        rows = np.flatnonzero(roles == TRAIN)
        weights = weight_argument(learner, objective, rows)
        estimator = clone(learner).fit(features[rows], targets(objective)[rows], **weights)
    return estimator, predict_mean(estimator, features[roles == HELD_OUT])


def gather_out_of_fold(objective: Objective, predictions: list[np.ndarray]) -> np.ndarray:
    """Each row's out-of-fold prediction, from each model's predictions for the rows that it held out."""
    means = np.zeros((objective.folds.n_models, len(objective.y)))
    roles = objective.folds.roles[: len(means)]
    means[roles == HELD_OUT] = np.concatenate(predictions)
    return out_of_fold(roles, means)


def fit_all(learner: BaseEstimator, features: np.ndarray, objective: Objective) -> tuple[BaseEstimator, np.ndarray]:
    """Fit every model of the folds. Returns the one that trained on all rows, and the out-of-fold predictions."""
    fits = [fit_model(learner, features, objective, model) for model in range(objective.folds.n_models)]
    return fits[0][0], gather_out_of_fold(objective, [predictions for _, predictions in fits])
