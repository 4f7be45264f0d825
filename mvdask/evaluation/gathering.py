"""From the results of single outer fits to arrays and tables over all of them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from mvdask.errors import InputError, some
from mvdask.evaluation.comparisons import MODEL, availability
from mvdask.evaluation.outer_folds import OuterFolds
from mvdask.evaluation.scoring import Scorer
from mvdask.evaluation.thresholds import Rule, ThresholdChoice, learn_cuts, rule_for
from mvdask.evaluation.times import read_times, risk_labels
from mvdask.models.analysis import Analysis, FoldResult
from mvdask.models.base import CohortEstimator
from mvdask.models.classifier import CohortClassifier
from mvdask.models.survival import entry_of

ByFit = list[np.ndarray]


@dataclass(frozen=True)
class Target:
    """What is predicted, and how predictions are read."""

    kind: str  # a key of METRICS
    labels: np.ndarray  # of the columns of a prediction
    positive: int
    threshold: Rule
    times: tuple[float, ...]

    @staticmethod
    def of(
        model: CohortEstimator,
        training: Analysis,
        tested: np.ndarray,
        threshold: ThresholdChoice,
        times: ArrayLike | None,
    ) -> "Target":
        """For a model that is still to be fitted. `tested` holds the outcomes of those whom it will be tested on."""
        kind = model.outcome_kind(training.y)
        chosen = read_times(times, tested)
        if not isinstance(model, CohortClassifier):
            return Target.of_number(kind, training.outcome, threshold, chosen)
        y, classes = pd.factorize(training.y, sort=True)
        totals = np.bincount(y, training.weights)
        return Target(kind, classes, model.positive_place(classes), rule_for(threshold, totals / totals.sum()), chosen)

    @staticmethod
    def of_number(kind: str, outcome: str, threshold: ThresholdChoice, times: tuple[float, ...]) -> "Target":
        labels = ["log_hazard", *risk_labels(times)] if times else [outcome]
        return Target(kind, np.array(labels, object), 0, rule_for(threshold, np.zeros(0)), times)


def design(analysis: Analysis, folds: OuterFolds, target: Target) -> xr.Dataset:
    """An evaluation's dataset before it has any predictions: the outcome and the folds."""
    n = len(analysis.y)
    by_subject = {
        "outcome": analysis.strata,
        "time": analysis.y["time"] if target.times else None,
        "entry": entry_of(analysis.y),
        "weight": analysis.weights,
        "group": np.arange(n) if analysis.groups is None else analysis.groups,
    }
    tested_by = folds.tested_by(n)
    return xr.Dataset(
        {
            **{name: ("subject", values) for name, values in by_subject.items() if values is not None},
            "tested_by": (("repeat", "subject"), tested_by),
            "trained": (("fit", "subject"), _training_places(folds, n)),
        },
        {"repeat": np.arange(len(tested_by)), "subject": analysis.data.subjects.to_numpy(), "label": target.labels},
        {"positive": target.positive, "threshold": target.threshold, "times": list(target.times)},
    )


def _training_places(folds: OuterFolds, n: int) -> np.ndarray:
    """(fits, subjects): each subject's place in a fit's training rows, from 1. Inner folds are dealt in that order."""
    places = np.zeros((len(folds.splits), n), np.min_scalar_type(n))
    for number, fold in enumerate(folds.splits):
        places[number, fold.train] = 1 + np.arange(len(fold.train))
    return places


def compared(
    results: list[FoldResult], rivals: dict[str, list[FoldResult]], simple: dict[str, list[FoldResult]]
) -> dict[str, ByFit]:
    """The predictions of every other model, by name."""
    own = {name: [result.comparisons[name] for result in results] for name in results[0].comparisons}
    names = pd.Index([MODEL, *rivals, *own, *simple])
    if names.has_duplicates:
        raise InputError(f"Two comparisons are called {some(names[names.duplicated()])}. Rename yours.")
    return _predictions(rivals) | own | _predictions(simple)


def _predictions(models: dict[str, list[FoldResult]]) -> dict[str, ByFit]:
    return {name: [result.predictions for result in results] for name, results in models.items()}


def with_predictions(
    dataset: xr.Dataset, folds: OuterFolds, scorer: Scorer, results: list[FoldResult], others: dict[str, ByFit]
) -> xr.Dataset:
    """The `design` with all outer predictions, and what each fit's training subjects say of how to read them."""
    n = dataset.sizes["subject"]
    predictions = folds.spread([result.predictions for result in results], n)
    comparisons = np.empty((len(others), *predictions.shape))
    for place, found in enumerate(others.values()):
        comparisons[place] = folds.spread(found, n)
    lessons = [
        learn_from(scorer, fold.train, result.training)
        for fold, result in zip(folds.splits, results)
        if result.training is not None
    ]
    whole = dataset.assign(
        predictions=(("repeat", "subject", "label"), predictions),
        comparisons=(("model", "repeat", "subject", "label"), comparisons),
        model=np.array(list(others), object),
    )
    return whole.assign(by_fit(lessons)).assign_attrs(metric=scorer.primary)


Lessons = dict[str, np.ndarray]
LESSONS = {"youden_cut": (), "specificity_cuts": ("specificity",), "bias_line": ("term",)}  # And their dimensions.


def learn_from(scorer: Scorer, rows: np.ndarray, predicted: np.ndarray) -> Lessons:
    """What cross-validated predictions, (rows, labels), of a fit's training subjects teach.

    For two classes that is thresholds. For a number it is the intercept and slope of the error on the outcome.
    """
    is_known = ~np.isnan(predicted[:, 0]) & (scorer.weight[rows] > 0)
    predicted = predicted[is_known]
    y = scorer.y[rows[is_known]]
    weight = scorer.weight[rows[is_known]]
    if scorer.kind == "binary":
        youden, by_specificity = learn_cuts(y == scorer.positive, predicted[:, scorer.positive], weight)
        return {"youden_cut": np.array(youden), "specificity_cuts": by_specificity}
    if scorer.kind == "gaussian":
        error = predicted[:, 0] - y
        centre = np.average(y, weights=weight)
        slope = (weight * (y - centre)) @ error / (weight @ (y - centre) ** 2 or 1)
        return {"bias_line": np.array([np.average(error, weights=weight) - slope * centre, slope])}
    return {}


def by_fit(lessons: list[Lessons]) -> dict[str, xr.Variable]:
    """Each fit's lessons, as variables of the dataset."""
    return {
        name: xr.Variable(("fit", *LESSONS[name]), np.array([each[name] for each in lessons]))
        for name in (lessons[0] if lessons else ())
    }


def of_class(name: str, place: int | None) -> str:
    """The name of a table or a detail, for the class at this place against the rest."""
    return name if place is None else f"{name} of class {place}"


def details(results: list[FoldResult]) -> dict[str, pd.DataFrame]:
    """For each detail, a table with a row for each outer fit."""
    named = [_named_details(result) for result in results]
    found = {}
    for name, first in named[0].items():
        table = pd.concat([each[name] for each in named], axis=1, ignore_index=True, sort=False)
        found[name] = table.T.rename_axis(index="fit", columns=first.index.name).infer_objects()
    return found


def _named_details(result: FoldResult) -> dict[str, pd.Series]:
    own = enumerate(result.by_class)
    return result.details | {of_class(name, place): detail for place, each in own for name, detail in each.items()}


def tables(analysis: Analysis, variables: pd.DataFrame, described: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The size of each view, the variables to break the results down by, and those that describe the subjects."""
    present = availability(analysis)
    sizes = {path: view.reader.n_features for path, view in analysis.data.views.items()}
    views = pd.DataFrame({"features": pd.Series(sizes), "subjects": present.sum()}).rename_axis("view")
    if not present.all(axis=None):
        coverage = np.select([present.all(axis=1), present.any(axis=1)], ["all", "some"], "none")
        variables = pd.DataFrame({"views present": coverage}).assign(**variables)
    return {"views": views, "variables": variables, "characteristics": described}


def ablations(scorer: Scorer, folds: OuterFolds, results: list[FoldResult]) -> dict[str, pd.DataFrame]:
    """A packed `Estimate` for each refit. Their predictions would outweigh the model's own twice for each view."""
    if not results[0].without:
        return {}

    def packed(predictions: ByFit, place: int | None = None) -> np.ndarray:
        return scorer.headline(folds.spread(predictions, len(scorer.y)), label=place).packed()

    without = {node: [result.without[node] for result in results] for node in results[0].without}
    paths = [result.leading or [result.predictions] for result in results]
    counts = range(1, max(map(len, paths)) + 1)
    leading = {count: packed([path[min(count, len(path)) - 1] for path in paths]) for count in counts}
    found = {"estimates_leading": pd.DataFrame(leading)}
    for place in (None, *range(len(results[0].by_class))):
        estimates = {node: packed(predictions, place) for node, predictions in without.items()}
        found[of_class("estimates_without", place)] = pd.DataFrame(estimates)
    return found


def null_scores(scorer: Scorer, folds: OuterFolds, shuffled: list[np.ndarray], results: list[FoldResult]) -> np.ndarray:
    """The leading metric for each shuffled outcome. `results` holds all shuffles of one fold, then of the next."""
    first = folds.first_repeat()
    scores = []
    for number, y in enumerate(shuffled):
        predictions = first.spread([result.predictions for result in results[number :: len(shuffled)]], len(y))
        coded = pd.factorize(y, sort=True)[0] if scorer.has_classes else y.astype(scorer.y.dtype)
        scores.append(replace(scorer, y=coded).point(predictions[0], scorer.primary))
    return np.array(scores)
