"""What `compare=` asks for, and the simple models that any result should beat."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import pandas as pd
from sklearn.base import clone, is_classifier, is_regressor

import mvdask
from mvdask.errors import InputError, some
from mvdask.models import CLASSIFIERS
from mvdask.models.analysis import Analysis
from mvdask.models.base import CohortEstimator
from mvdask.models.reading import chosen

MODEL = "model"  # The evaluated model's own name among the comparisons.
SHARED_WITH_RIVALS = ("cv", "standardize", "random_state", "pos_label", "family")
# The estimators that a short name stands for, by what they predict.
RIVALS = {
    "classifier": CLASSIFIERS,
    "regressor": {"staplr": "StaPLRRegressor", "elastic-net": "ElasticNetRegressor"},
    "survival model": {"staplr": "StaPLRSurvival", "elastic-net": "ElasticNetSurvival"},
}

Comparison: TypeAlias = str | bool | CohortEstimator | Mapping[str, CohortEstimator] | None
Compare: TypeAlias = Comparison | Sequence[Comparison]


@dataclass
class Comparisons:
    """The models that are scored beside the evaluated one."""

    own: list[str] = field(default_factory=list)  # Out of `model.comparisons`.
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # The inputs of each simple model.
    rivals: dict[str, CohortEstimator] = field(default_factory=dict)


def read_comparisons(
    compare: Compare, model: CohortEstimator, analysis: Analysis, variables: pd.DataFrame
) -> Comparisons:
    """Each breakdown variable, the covariates and a varying pattern of absent views get a model without being asked."""
    found = Comparisons(tables={f"{name} alone": variables[[name]].astype("category") for name in variables})
    if analysis.covariates is not None:
        found.tables["covariates alone"] = analysis.covariates
    present = availability(analysis)
    if present.nunique().max() > 1:
        found.tables["availability alone"] = present
    items: Sequence[object] = compare if isinstance(compare, list | tuple) else [compare]
    for item in items:
        if isinstance(item, Mapping):
            for name, rival in item.items():
                _add_rival(found, str(name), rival, model)
        elif isinstance(item, CohortEstimator):
            _add_rival(found, type(item).__name__, item, model)
        elif item is True or item == "all":
            found.own += model.comparisons
            found.tables |= _adjustment_tables(analysis)
        elif item is not None and item is not False:
            _add_named(found, item, model, analysis)
    found.own = list(dict.fromkeys(found.own))
    return found


def _add_named(found: Comparisons, name: object, model: CohortEstimator, analysis: Analysis) -> None:
    known = ["all", *model.comparisons, "covariates", "availability", *RIVALS[role_of(model)]]
    if not isinstance(name, str) or name not in known:
        raise InputError(f"Cannot compare with {name!r}. Choose from {some(known, 30)}, or give an mvdask estimator.")
    if name in model.comparisons:
        found.own.append(name)
    elif name == "availability":
        found.tables["availability alone"] = availability(analysis)
    elif name == "covariates":
        if not analysis.adjusted_for:
            raise InputError("The comparison 'covariates' needs covariates or confounds. Name some, or leave it out.")
        found.tables |= _adjustment_tables(analysis)
    else:
        shared = {key: getattr(model, key) for key in SHARED_WITH_RIVALS if hasattr(model, key)}
        _add_rival(found, name, getattr(mvdask, RIVALS[role_of(model)][name])(**shared), model)


def _add_rival(found: Comparisons, name: str, rival: object, model: CohortEstimator) -> None:
    if not is_evaluable(rival) or role_of(rival) != role_of(model):
        raise InputError(f"The comparison {name!r} must be an mvdask {role_of(model)}, not {rival!r}.")
    if name == MODEL or name in found.rivals:
        raise InputError(f"Two models are called {name!r}. Name each, as in compare={{'ridge': ..., 'lasso': ...}}.")
    found.rivals[name] = clone(rival)


def is_evaluable(model: object) -> bool:
    """Whether this is one of our estimators, and one that predicts."""
    return isinstance(model, CohortEstimator) and hasattr(model, "predict")


def role_of(model: object) -> str:
    """A key of `RIVALS`."""
    if is_classifier(model):
        return "classifier"
    return "regressor" if is_regressor(model) else "survival model"


def is_stratified(model: CohortEstimator) -> bool:
    """Whether the outer folds share out the classes, or the events, evenly."""
    return not is_regressor(model)


def _adjustment_tables(analysis: Analysis) -> dict[str, pd.DataFrame]:
    return {f"{role} alone": table for role, table in analysis.adjusted_for.items()}


def availability(analysis: Analysis) -> pd.DataFrame:
    """(subjects, views): who has which view."""
    return pd.DataFrame({path: view.reader.present for path, view in analysis.data.views.items()})


def rival_analysis(rival: CohortEstimator, analysis: Analysis) -> Analysis:
    """A rival sees the model's views, or those of them that it names."""
    return analysis if analysis.columns is not None else replace(analysis, data=chosen(analysis.data, rival.views))
