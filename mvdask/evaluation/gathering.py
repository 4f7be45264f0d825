"""From the results of single outer fits to arrays and tables over all of them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from mvdask.errors import InputError, some
from mvdask.evaluation.comparisons import MODEL, availability
from mvdask.evaluation.outer_folds import OuterFolds
from mvdask.evaluation.scoring import Scorer
from mvdask.models.analysis import Analysis, FoldResult
from mvdask.models.base import CohortEstimator
from mvdask.models.classifier import CohortClassifier

ByFit = list[np.ndarray]


def scorer_for(model: CohortEstimator, analysis: Analysis, folds: OuterFolds) -> Scorer:
    n = len(analysis.y)
    groups = np.arange(n) if analysis.groups is None else analysis.groups
    if isinstance(model, CohortClassifier):
        y, classes = pd.factorize(analysis.y, sort=True)
        kind = "binary" if len(classes) == 2 else "multiclass"
        positive = model.positive_place(classes)
    else:
        y = analysis.y.astype(float)
        kind = model.get_params()["family"]
        positive = 0
    return Scorer(kind, y, positive, folds.tested_by(n), _training_places(folds, n) > 0, groups)


def _training_places(folds: OuterFolds, n: int) -> np.ndarray:
    """(fits, subjects): each subject's place in a fit's training rows, from 1. Inner folds are dealt in that order."""
    places = np.zeros((len(folds.splits), n), np.min_scalar_type(n))
    for number, fold in enumerate(folds.splits):
        places[number, fold.train] = 1 + np.arange(len(fold.train))
    return places


def compared(
    results: list[FoldResult], rivals: dict[str, list[FoldResult]], simple: dict[str, ByFit]
) -> dict[str, ByFit]:
    """The predictions of every other model, by name."""
    own = {name: [result.comparisons[name] for result in results] for name in results[0].comparisons}
    names = pd.Index([MODEL, *rivals, *own, *simple])
    if names.has_duplicates:
        raise InputError(f"Two comparisons are called {some(names[names.duplicated()])}. Rename yours.")
    return {name: [result.predictions for result in found] for name, found in rivals.items()} | own | simple


def dataset(
    analysis: Analysis, folds: OuterFolds, scorer: Scorer, results: list[FoldResult], others: dict[str, ByFit]
) -> xr.Dataset:
    """All outer predictions, with the outcome and the folds."""
    n = len(analysis.y)
    predictions = folds.spread([result.predictions for result in results], n)
    comparisons = np.empty((len(others), *predictions.shape))
    for place, found in enumerate(others.values()):
        comparisons[place] = folds.spread(found, n)
    labels = np.sort(pd.unique(analysis.y)) if predictions.shape[2] > 1 else np.array([analysis.outcome], object)
    return xr.Dataset(
        {
            "predictions": (("repeat", "subject", "label"), predictions),
            "comparisons": (("model", "repeat", "subject", "label"), comparisons),
            "outcome": ("subject", analysis.y),
            "group": ("subject", scorer.groups),
            "tested_by": (("repeat", "subject"), scorer.fold),
            "trained": (("fit", "subject"), _training_places(folds, n)),
        },
        {
            "repeat": np.arange(len(predictions)),
            "subject": analysis.data.subjects.to_numpy(),
            "label": labels,
            "model": np.array(list(others), object),
        },
        {"positive": scorer.positive, "metric": scorer.primary},
    )


def details(results: list[FoldResult]) -> dict[str, pd.DataFrame]:
    """For each detail, a table with a row for each outer fit."""
    found = {}
    for name, first in results[0].details.items():
        by_fit = pd.concat([result.details[name] for result in results], axis=1, ignore_index=True, sort=False)
        found[name] = by_fit.T.rename_axis(index="fit", columns=first.index.name).infer_objects()
    return found


def tables(analysis: Analysis, variables: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The size of each view, and the variables to break the results down by."""
    present = availability(analysis)
    sizes = {path: view.reader.n_features for path, view in analysis.data.views.items()}
    views = pd.DataFrame({"features": pd.Series(sizes), "subjects": present.sum()}).rename_axis("view")
    if not present.all(axis=None):
        coverage = np.select([present.all(axis=1), present.any(axis=1)], ["all", "some"], "none")
        variables = pd.DataFrame({"views present": coverage}).assign(**variables)
    return {"views": views, "variables": variables}


def ablations(scorer: Scorer, folds: OuterFolds, results: list[FoldResult], n: int) -> dict[str, pd.DataFrame]:
    """A packed `Estimate` for each refit. Their predictions would outweigh the model's own twice for each view."""
    if not results[0].without:
        return {}

    def packed(predictions: ByFit) -> np.ndarray:
        return scorer.headline(folds.spread(predictions, n)).packed()

    without = {node: packed([result.without[node] for result in results]) for node in results[0].without}
    paths = [result.leading or [result.predictions] for result in results]
    counts = range(1, max(map(len, paths)) + 1)
    leading = {count: packed([path[min(count, len(path)) - 1] for path in paths]) for count in counts}
    return {"estimates_without": pd.DataFrame(without), "estimates_leading": pd.DataFrame(leading)}


def null_scores(scorer: Scorer, folds: OuterFolds, shuffled: list[np.ndarray], results: list[FoldResult]) -> np.ndarray:
    """The leading metric for each shuffled outcome. `results` holds all shuffles of one fold, then of the next."""
    first = folds.first_repeat()
    scores = []
    for number, y in enumerate(shuffled):
        predictions = first.spread([result.predictions for result in results[number :: len(shuffled)]], len(y))
        coded = pd.factorize(y, sort=True)[0] if scorer.has_classes else y.astype(float)
        scores.append(replace(scorer, y=coded).point(predictions[0], scorer.primary))
    return np.array(scores)
