"""Lightly penalised GLMs of a few subject variables: the models that any result should beat."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

from mvdask.evaluation.metrics.risk_sets import RiskSets, cox_regression
from mvdask.models.analysis import FoldResult, OuterFold
from mvdask.models.baseline import Baseline
from mvdask.models.encoding import Encoding


def fit_table(table: pd.DataFrame, y: np.ndarray, weights: np.ndarray | None, fold: OuterFold, kind: str) -> FoldResult:
    """The predictions for a fold. Classes are given as their numbers."""
    # No outcome is passed: a variable that gives it away is what this model is there to show.
    encoding = Encoding.learn(table.iloc[fold.train], np.zeros(len(fold.train)), "the variables to compare with")
    # The column of zeros keeps a table that encodes to nothing from being refused.
    train, test = (np.c_[encoding.apply(table.iloc[rows]), np.zeros(len(rows))] for rows in (fold.train, fold.test))
    outcome = y[fold.train]
    weight = None if weights is None else weights[fold.train] / weights[fold.train].mean()
    if kind == "survival":
        coef = cox_regression(RiskSets.of(outcome, weight), train, ridge=1.0).coef
        return FoldResult((test @ coef)[:, None], baseline=Baseline.learn(outcome, train @ coef, weight))
    if kind in ("binary", "multiclass"):
        return FoldResult(LogisticRegression(max_iter=1000).fit(train, outcome, weight).predict_proba(test))
    glm = Ridge() if kind == "gaussian" else PoissonRegressor(alpha=1 / len(train), max_iter=1000)
    return FoldResult(glm.fit(train, outcome, weight).predict(test)[:, None])
