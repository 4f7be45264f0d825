"""The methods paragraph and the cautions, filled in from the run."""

import pandas as pd

from mvdask.cohort.hierarchy import Hierarchy
from mvdask.errors import counted
from mvdask.evaluation import Evaluation
from mvdask.evaluation.metrics import title_of
from mvdask.evaluation.scoring import RESAMPLES
from mvdask.evaluation.wording import listed, number, population

FEW_GROUPS = 20
SUSPICIOUS = 0.99
_FUSIONS = {
    "smvcca": "Gaussian naive Bayes on modalities fused by supervised multiview canonical correlation analysis",
    "pca": "Gaussian naive Bayes on the principal components of its modalities",
}


def methods(result: Evaluation) -> str:
    parts = (_data, _model, _preparation, _validation, _extras, _software)
    return " ".join(sentence for part in parts for sentence in part(result))


def _data(result: Evaluation) -> list[str]:
    views = result.tables["views"]
    tops = Hierarchy(views.index).cut(1)
    grouping = f", grouped under {listed(tops)}" if len(tops) < len(views) else ""
    return [
        f"We predicted {result.record['outcome']} in {population(result)} from {counted(len(views), 'view')} with "
        f"{counted(views['features'].sum(), 'feature')} in all{grouping}."
    ]


def _model(result: Evaluation) -> list[str]:
    name, given = result.record["model"], result.record["parameters"]
    folds = f"up to {given['cv']} inner folds" if isinstance(given["cv"], int) else f"inner folds made by {given['cv']}"
    if name.startswith("StaPLR"):
        family = {"binary": "logistic", "gaussian": "linear", "poisson": "Poisson"}[result.kind]
        scale = ", on the link scale," if given["stack_on"] == "link" else ""
        return [
            f"The model was stacked penalised {family} regression (StaPLR; van Loon et al., 2022).",
            f"Each view was fitted by {given['base'] or 'ridge regression'}, and the out-of-fold predictions{scale} "
            f"were combined at each level of the hierarchy by {given['meta'] or 'the non-negative lasso'}.",
            f"Stacking and the choice of penalties used {folds}.",
        ]
    if name.startswith("CaMCCo"):
        design = "a cascade" if given["strategy"] == "cascade" else f"a {given['strategy']} classifier"
        return [
            f"The model was {design} (CaMCCo; Singanamalli et al., 2017), each decision of which was made by "
            f"{_FUSIONS.get(given['fusion'], 'stacked penalised logistic regression (StaPLR)')}.",
            f"Whatever the settings left open was chosen within each training set, using {folds}.",
        ]
    if name.startswith("ElasticNet"):
        return [f"The model was a logistic elastic net on all features together, tuned using {folds}."]
    return [f"The model was {name}, tuned using {folds}."]


def _preparation(result: Evaluation) -> list[str]:
    record, views = result.record, result.tables["views"]
    sentences = ["Features were standardised on the training subjects."] if record["parameters"]["standardize"] else []
    if record["confounds"]:
        sentences.append(
            f"We regressed {', '.join(record['confounds'])} out of the features within each training fold."
        )
    if record["covariates"]:
        sentences.append(f"The model also had the covariates {', '.join(record['covariates'])}.")
    if incomplete := (views["subjects"] < record["subjects"]).sum():
        sentences.append(f"Some subjects lacked {counted(incomplete, 'view')}, and were kept.")
    return sentences


def _validation(result: Evaluation) -> list[str]:
    record, tested = result.record, result.tested
    unit = "whole groups" if record["grouped"] else "subjects"
    trained = f", after training on {record['trained_on']:,} others" if record["trained_on"] < len(tested) else ""
    sentences = [f"Performance was estimated using {record['design']}{trained}; nothing was learnt from test subjects."]
    if record["grouped"]:
        sentences.append(f"No split parted any of the {counted(len(pd.unique(result.scorer.groups)), 'group')}.")
    averaged = " within each repeat, and averaged over repeats" if len(result.predictions) > 1 else ""
    sentences.append(f"Metrics were computed on the pooled test predictions{averaged}.")
    if result.labels:
        sentences.append("Each subject was assigned to their most probable class.")
    return [
        *sentences,
        f"The 95% intervals are percentiles of {RESAMPLES:,} first-order bootstrap resamples of {unit}, "
        "with the predictions held fixed.",
    ]


def _extras(result: Evaluation) -> list[str]:
    sentences = []
    if len(result.models) > 1:
        sentences.append(f"We scored {counted(len(result.models) - 1, 'other model')} on the same folds and resamples.")
    if "without" in result.tables:
        sentences.append("The worth of each view and branch was measured by refitting the upper levels without it.")
    if "null" in result.dataset:
        sentences.append(
            f"The p-value comes from {counted(result.dataset.sizes['permutation'], 'permutation')} of the outcome "
            f"{'between groups ' * result.record['grouped']}within the outer folds of the first repeat."
        )
    return sentences


def _software(result: Evaluation) -> list[str]:
    return [f"We used mvdask {result.record['versions']['mvdask']}, with seed {result.record['seed']}."]


def cautions(result: Evaluation) -> list[str]:
    """What a reader could get wrong. Warnings that this run has earned come first."""
    found, metric = [], result.scorer.primary
    if result.score() >= SUSPICIOUS:
        found.append("The prediction is almost perfect. Check that no feature was used to define the outcome.")
    if result.record["grouped"] and (count := len(pd.unique(result.scorer.groups[result.tested]))) < FEW_GROUPS:
        found.append(f"The intervals resample only {counted(count, 'group')}, so they are probably too narrow.")
    for name in result.models:
        if name.endswith(" alone") and result.metrics(name).at[metric, "low"] > (0.5 if result.labels else 0):
            found.append(
                f"The model of {name} does better than chance ({title_of(metric)} {number(result.score(name))}). "
                "The views may owe part of their score to it."
            )
    if result.labels and abs(result.score() - result.score(metric="fold_auc")) > 0.03:
        found.append(
            "The pooled AUC and the AUC within folds differ. Pooling also compares subjects of different folds, "
            "whose models have different intercepts."
        )
    found.append(
        "The intervals show how scores would vary with other test subjects. They leave out refitting on other "
        "training subjects. The spread over repeats shows only the luck of the folds, and is no standard error."
    )
    if result.labels:
        found.append("PPV, accuracy and calibration hold at this sample's class shares, not at a population's.")
    return [
        *found,
        "A view that is not selected may still be informative, with others saying the same. See its score alone.",
        "Whatever was done to the features beforehand, such as harmonising or group ICA, may have seen the test "
        "subjects. That cannot be checked here.",
    ]
