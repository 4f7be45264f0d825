"""Where in a view the signal lies: each feature's weight and pattern, and how steady those are over the outer fits."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtr

from mvdask.engine.feature_tally import FeatureTally
from mvdask.errors import InputError, some
from mvdask.evaluation.gathering import of_class
from mvdask.evaluation.tables.performance import Performance
from mvdask.models.base import CohortEstimator, Label
from mvdask.models.linear import LinearFit, LinearViewsEstimator

LARGEST_Z = 20.0


def of_model(model: CohortEstimator, view: str, label: Label | None = None) -> pd.DataFrame:
    """A view's standardised `weight` and its `pattern`, by feature.

    A view with several learners has no weight, and a model of release 0.1.0 has no pattern.
    """
    fit = _fit_of(model, label)
    if fit is None:
        raise InputError(f"{type(model).__name__} has no weight for each feature. Use StaPLR or an elastic net.")
    if view not in model.features_:
        raise InputError(f"There is no view {view!r}. The views are {some(model.features_, 20)}.")
    columns = _columns(fit, view)
    if not columns:
        raise InputError(f"View {view!r} has no weights: no subject had it, or none of its learners is a Penalty.")
    return pd.DataFrame(columns, model.features_[view].labels, dtype=float)


def views_of(model: CohortEstimator, label: Label | None = None) -> list[str]:
    """The views that `of_model` can describe, whether or not they are selected."""
    classes = classes_of(model)
    fit = _fit_of(model, classes[0] if label is None and classes else label)
    return [] if fit is None else [view for view in model.features_ if _columns(fit, view)]


def _columns(fit: LinearFit, view: str) -> dict[str, np.ndarray]:
    columns = {"weight": fit.coefficients(view, standardized=True), "pattern": fit.pattern(view)}
    return {name: values for name, values in columns.items() if values is not None}


def classes_of(model: CohortEstimator) -> list[Label]:
    """The classes, if each has its own features. Two classes share theirs."""
    labels = np.asarray(getattr(model, "classes_", [])).tolist()
    return labels if len(labels) > 2 else []


def _fit_of(model: CohortEstimator, label: Label | None) -> LinearFit | None:
    """The part of a model that has one weight for each feature."""
    if not isinstance(model, LinearViewsEstimator):
        return None
    if not classes_of(model):
        return model.fits_[0]
    if label is None:
        raise InputError(f"Each class has its own features. Give label=, one of {some(classes_of(model), 20)}.")
    return model.for_class(label).fits_[0]


def stability_tables(
    model: CohortEstimator, tallies: Mapping[str, Sequence[FeatureTally]], test_to_train: float
) -> dict[str, pd.DataFrame]:
    """What an evaluation keeps of its outer fits' features. `model` is the final one."""
    tables = {}
    classes = classes_of(model)
    for place, label in enumerate(classes) if classes else [(None, None)]:
        fit = _fit_of(model, label)
        for view, by_class in tallies.items():
            tally = by_class[place or 0]
            pattern = None if fit is None else fit.pattern(view)
            if pattern is not None and tally is not None and tally.fits > 1:
                tables[_table_name(view, place)] = _stability(tally, pattern, test_to_train)
    return tables


def _table_name(view: str, place: int | None) -> str:
    return of_class("stability", place) + f": {view}"


def _stability(tally: FeatureTally, pattern: np.ndarray, test_to_train: float) -> pd.DataFrame:
    # Each outer fit lacks one fold, so the fits are a delete-a-group jackknife.
    error = tally.pattern_sd * np.sqrt((1 - 1 / tally.fits) / test_to_train)
    mean = tally.mean_pattern
    columns = {"stability": tally.agreement(pattern), "t": mean / np.maximum(error, 1e-6)}
    # A ridge gives every feature a weight in every fit, unless the feature is constant and so has no pattern either.
    if (tally.n_selected < tally.n_positive + tally.n_negative).any() or tally.n_selected.max() < tally.fits:
        columns["selected"] = tally.selected
    return pd.DataFrame(np.array(list(columns.values()), np.float32).T, columns=list(columns))


def features(result: Performance, model: CohortEstimator, view: str, place: int | None) -> pd.DataFrame:
    """See `Evaluation.features`. `place` is that of a class."""
    table = of_model(model, view, None if place is None else classes_of(model)[place])
    stability = result.tables.get(_table_name(view, place))
    if stability is None:
        return table
    t = stability["t"].to_numpy(float)
    size = np.minimum(-ndtri(stdtr(result.record["fits"] - 1, -np.abs(t))), LARGEST_Z)
    kept = stability.astype(float).round(6).set_axis(table.index)
    return pd.concat([table, kept.assign(t=np.copysign(size, t)).rename(columns={"t": "z"})], axis=1)
