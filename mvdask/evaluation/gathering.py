"""From the results of single outer fits to arrays and tables over all of them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import is_classifier

from mvdask.errors import InputError, some
from mvdask.evaluation.comparisons import MODEL, availability
from mvdask.evaluation.outer_folds import OuterFolds
from mvdask.evaluation.scoring import Scorer
from mvdask.models.analysis import Analysis, FoldResult

ByFit = list[np.ndarray]


def scorer_for(model: Any, analysis: Analysis, folds: OuterFolds, seed: int) -> Scorer:
    n = len(analysis.y)
    sampling = folds.tested_by(n), np.arange(n) if analysis.groups is None else analysis.groups, seed
    if not is_classifier(model):
        return Scorer(model.family, analysis.y.astype(float), 0, *sampling)
    y, classes = pd.factorize(analysis.y, sort=True)
    return Scorer("binary" if len(classes) == 2 else "multiclass", y, model._positive(classes), *sampling)


def compared(
    results: list[FoldResult], rivals: dict[str, list[FoldResult]], simple: dict[str, ByFit]
) -> dict[str, ByFit]:
    own = {name: [result.comparisons[name] for result in results] for name in results[0].comparisons}
    names = pd.Index([MODEL, *rivals, *own, *simple])
    if names.has_duplicates:
        raise InputError(f"Two comparisons are called {some(names[names.duplicated()])}. Rename yours.")
    return {name: [result.predictions for result in found] for name, found in rivals.items()} | own | simple


def dataset(
    analysis: Analysis, folds: OuterFolds, scorer: Scorer, results: list[FoldResult], others: dict[str, ByFit]
) -> xr.Dataset:
    n = len(analysis.y)
    predictions = folds.spread([result.predictions for result in results], n)
    comparisons = np.empty((len(others), *predictions.shape))
    for place, found in enumerate(others.values()):
        comparisons[place] = folds.spread(found, n)
    # Each subject's place in a fit's training rows, from 1. The order matters, since inner folds are dealt in it.
    trained = np.zeros((len(folds.splits), n), np.min_scalar_type(n))
    for place, fold in enumerate(folds.splits):
        trained[place, fold.train] = 1 + np.arange(len(fold.train))
    labels = np.sort(pd.unique(analysis.y)) if predictions.shape[2] > 1 else np.array([analysis.outcome], object)
    return xr.Dataset(
        {
            "predictions": (("repeat", "subject", "label"), predictions),
            "comparisons": (("model", "repeat", "subject", "label"), comparisons),
            "outcome": ("subject", analysis.y),
            "group": ("subject", scorer.groups),
            "tested_by": (("repeat", "subject"), scorer.fold),
            "trained": (("fit", "subject"), trained),
        },
        {
            "repeat": np.arange(len(predictions)),
            "subject": analysis.data.subjects.to_numpy(),
            "label": labels,
            "model": np.array(list(others), object),
        },
        {"positive": scorer.positive},
    )


def details(results: list[FoldResult]) -> dict[str, pd.DataFrame]:
    """For each detail, a row for each outer fit."""
    return {
        name: pd.concat([result.details[name] for result in results], axis=1, ignore_index=True, sort=False)
        .T.rename_axis(index="fit", columns=first.index.name)
        .infer_objects()
        for name, first in results[0].details.items()
    }


def tables(analysis: Analysis, variables: pd.DataFrame) -> dict[str, pd.DataFrame]:
    present = availability(analysis)
    sizes = {path: view.reader.n_features for path, view in analysis.data.views.items()}
    views = pd.DataFrame({"features": pd.Series(sizes), "subjects": present.sum()}).rename_axis("view")
    if not present.all(axis=None):
        coverage = np.select([present.all(axis=1), present.any(axis=1)], ["all", "some"], "none")
        variables = pd.DataFrame({"views present": coverage}).assign(**variables)
    return {"views": views, "variables": variables}


def ablations(scorer: Scorer, folds: OuterFolds, results: list[FoldResult], n: int) -> dict[str, pd.DataFrame]:
    """Only the scores are kept: the predictions would outweigh the model's own twice for each view."""
    if not results[0].without:
        return {}
    whole = scorer.headline(folds.spread([result.predictions for result in results], n))

    def table(refits: dict[Any, ByFit], name: str) -> pd.DataFrame:
        rows = {key: scorer.headline(folds.spread(found, n)).paired_row(whole) for key, found in refits.items()}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis(name)

    without = {node: [result.without[node] for result in results] for node in results[0].without}
    paths = [result.leading or [result.predictions] for result in results]
    leading = {k + 1: [path[min(k, len(path) - 1)] for path in paths] for k in range(max(map(len, paths)))}
    return {"without": table(without, "node"), "leading": table(leading, "views")}


def null_scores(scorer: Scorer, folds: OuterFolds, shuffled: list[np.ndarray], results: list[FoldResult]) -> np.ndarray:
    first, scores = folds.first_repeat(), []
    for number, y in enumerate(shuffled):
        predictions = first.spread([result.predictions for result in results[number :: len(shuffled)]], len(y))
        coded = pd.factorize(y, sort=True)[0] if predictions.shape[2] > 1 else y.astype(float)
        scores.append(replace(scorer, y=coded).point(predictions[0]))
    return np.array(scores)
