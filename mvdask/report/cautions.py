"""What a reader of the report could get wrong."""

from mvdask.errors import counted
from mvdask.evaluation import Evaluation
from mvdask.evaluation.findings import AVAILABILITY, COVARIATES, beats_chance
from mvdask.evaluation.metrics import title_of
from mvdask.evaluation.wording import number

FEW_GROUPS = 20
FEW_CASES = 100
SUSPICIOUS = 0.99
POOLING_GAP = 0.03


def cautions(result: Evaluation) -> list[str]:
    """Those that this run has earned, then those that hold for every run."""
    return [*_earned(result), *_standing(result)]


def _earned(result: Evaluation) -> list[str]:
    found = []
    if result.score() >= SUSPICIOUS:
        found.append("The prediction is almost perfect. Check that no feature was used to define the outcome.")
    groups = result.estimate().design.groups
    if result.record["grouped"] and groups < FEW_GROUPS:
        found.append(f"The intervals and the tests rest on only {counted(groups, 'group')}.")
    # The findings speak of these.
    said = [COVARIATES, AVAILABILITY, *(f"{name} alone" for name in result.record.get("ignored_sites", []))]
    for name in result.models:
        if name.endswith(" alone") and name not in said and beats_chance(result, name):
            score = f"{title_of(result.scorer.primary)} {number(result.score(name))}"
            found.append(
                f"The model of {name} does better than chance ({score}). The views may owe part of their score to it."
            )
    if result.labels and abs(result.score() - result.score(metric="auc")) > POOLING_GAP:
        found.append(
            "The pooled AUC differs from the AUC within folds. Pooling also compares subjects of different folds, "
            "whose models have different intercepts, and so is biased."
        )
    if (result.record.get("follow_up") or {}).get("deaths_censored"):
        found.append(
            "Death is treated as censoring. The absolute risks and the Kaplan-Meier curves are those of a population "
            "in which no one dies first, so they overstate the real risk, most of all in the old."
        )
    if result.cases is not None and result.cases[result.tested].sum() < FEW_CASES:
        word = "events" if result.kind == "survival" else "cases"
        found.append(f"With fewer than {FEW_CASES} {word}, calibration and net benefit are known only roughly.")
    if "signal" not in result.tables and result.stored_metric != result.scorer.primary:
        found.append(
            "mvdask 0.1.0 made this evaluation. It tested no view for signal, and its ablation has intervals that are "
            "unadjusted and leave out refitting. Evaluate again for those."
        )
    return found


def _standing(result: Evaluation) -> list[str]:
    found = ["The intervals are for new subjects from the same population as those tested, not for another one."]
    if len(result.predictions) > 1:
        found.append("The spread over repeats shows only the luck of the folds, and is no standard error.")
    if result.labels:
        found.append("PPV, accuracy and calibration hold at this sample's class shares, not at a population's.")
    if result.kind == "survival":
        found.append("The model assumes proportional hazards, and the scores that censoring is unrelated to risk.")
    if result.is_validation:
        found.append("The views' weights and patterns describe the model's training subjects, not this cohort.")
    else:
        found.append("A view that is not selected may still be informative, with others saying the same. See its test.")
    return [
        *found,
        "Whatever was done to the features beforehand, such as harmonising or group ICA, may have seen the test "
        "subjects. That cannot be checked here.",
    ]
