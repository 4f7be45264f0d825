"""What `compare=` asks for, and the simple models that any result should beat."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

import mvdask
from mvdask.errors import InputError, some
from mvdask.models import CLASSIFIERS
from mvdask.models.analysis import Analysis, OuterFold
from mvdask.models.base import CohortEstimator
from mvdask.models.encoding import Encoding

MODEL = "model"  # the evaluated model's own name among the comparisons


@dataclass
class Comparisons:
    own: list[str] = field(default_factory=list)  # from `model.comparisons`
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # the inputs of each simple model
    rivals: dict[str, Any] = field(default_factory=dict)  # other estimators


def read_comparisons(compare: Any, model: Any, analysis: Analysis, variables: pd.DataFrame) -> Comparisons:
    """Each of `variables`, the breakdown variables, always gets a model of its own."""
    found = Comparisons(tables={f"{name} alone": variables[[name]] for name in variables})
    for item in compare if isinstance(compare, list | tuple) else [compare]:
        if item is None or item is False:
            continue
        if isinstance(item, Mapping | CohortEstimator):
            named = item if isinstance(item, Mapping) else {type(item).__name__: item}
            for name, rival in named.items():
                _add_rival(found, str(name), rival, model)
        elif item is True or item == "all":
            found.own += model.comparisons
            found.tables |= _adjustment_tables(analysis)
            if (table := availability(analysis)).nunique().max() > 1:
                found.tables["availability alone"] = table
        else:
            _add_named(found, item, model, analysis)
    found.own = list(dict.fromkeys(found.own))
    return found


def _add_named(found: Comparisons, name: Any, model: Any, analysis: Analysis) -> None:
    known = ["all", *model.comparisons, "covariates", "availability", *(CLASSIFIERS if is_classifier(model) else ())]
    if name not in known:
        raise InputError(f"Cannot compare with {name!r}. Choose from {some(known, 30)}, or give an mvdask estimator.")
    if name in model.comparisons:
        found.own.append(name)
    elif name == "availability":
        found.tables["availability alone"] = availability(analysis)
    elif name == "covariates":
        if not (tables := _adjustment_tables(analysis)):
            raise InputError("The comparison 'covariates' needs covariates or confounds. Name some, or leave it out.")
        found.tables |= tables
    else:
        shared = {key: getattr(model, key) for key in ("cv", "standardize", "random_state", "pos_label")}
        _add_rival(found, name, getattr(mvdask, CLASSIFIERS[name])(**shared), model)


def _add_rival(found: Comparisons, name: str, rival: Any, model: Any) -> None:
    if not isinstance(rival, CohortEstimator) or is_classifier(rival) != is_classifier(model):
        kind = "classifier" if is_classifier(model) else "regressor"
        raise InputError(f"The comparison {name!r} must be an mvdask {kind}, not {rival!r}.")
    if name == MODEL or name in found.rivals:
        raise InputError(f"Two models are called {name!r}. Name each, as in compare={{'ridge': ..., 'lasso': ...}}.")
    found.rivals[name] = clone(rival)


def _adjustment_tables(analysis: Analysis) -> dict[str, pd.DataFrame]:
    tables = {"covariates alone": analysis.covariates, "confounds alone": analysis.confounds}
    return {name: table for name, table in tables.items() if table is not None}


def availability(analysis: Analysis) -> pd.DataFrame:
    return pd.DataFrame({path: view.reader.present for path, view in analysis.data.views.items()})


def rival_analysis(rival: Any, analysis: Analysis, by_column: bool) -> Analysis:
    """A rival sees the model's views, or those of them that it names."""
    if rival.views is None or by_column:
        return analysis
    return replace(
        analysis, data=analysis.data.only([rival.views] if isinstance(rival.views, str) else list(rival.views))
    )


def predict_from_table(table: pd.DataFrame, y: np.ndarray, fold: OuterFold, family: str) -> np.ndarray:
    """A lightly penalised GLM. For the family "classes", `y` holds class numbers."""
    # No outcome is passed: a variable that gives it away is what this model is there to show.
    encoding = Encoding.learn(table.iloc[fold.train], np.zeros(len(fold.train)), "the variables to compare with")
    # The column of zeros keeps a table that encodes to nothing from being refused.
    train, test = (np.c_[encoding.apply(table.iloc[rows]), np.zeros(len(rows))] for rows in (fold.train, fold.test))
    if family == "classes":
        return LogisticRegression(max_iter=1000).fit(train, y[fold.train]).predict_proba(test)
    glm = Ridge() if family == "gaussian" else PoissonRegressor(alpha=1 / len(train), max_iter=1000)
    return glm.fit(train, y[fold.train]).predict(test)[:, None]
