"""The methods paragraph, filled in from the run."""

import re

from mvdask.errors import counted
from mvdask.evaluation import Evaluation, importance
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.findings import inputs, population, target_name
from mvdask.evaluation.metrics import title_of
from mvdask.evaluation.wording import listed
from mvdask.report.scales import child_output, mrm_range, stacks_on_link, time_name

_FUSIONS = {
    "smvcca": "Gaussian naive Bayes on modalities fused by supervised multiview canonical correlation analysis",
    "pca": "Gaussian naive Bayes on the principal components of its modalities",
}
_FLEXIBLE = (
    "ridge regression and, as its size allowed, an elastic net, extremely randomised trees and a Gaussian-kernel ridge"
)
# The record holds the repr of `base`: a list or "flexible", by itself or as a value of a dict.
_SEVERAL_LEARNERS = re.compile(r"(^|: )(\[|'?flexible)")
_REGRESSIONS = {"gaussian": "linear", "poisson": "Poisson", "survival": "Cox"}


def methods(result: Evaluation) -> str:
    parts = (
        *(_data, _follow_up, _model, _preparation, _departures),
        *(_validation, _scores, _intervals, _tests, _patterns, _software),
    )
    return " ".join(sentence for part in parts for sentence in part(result))


def _data(result: Evaluation) -> list[str]:
    views = result.tables["views"]
    tops = result.hierarchy.cut(1)
    grouping = f", grouped under {listed(tops)}" if len(tops) < len(views) else ""
    return [
        f"We predicted {target_name(result)} in {population(result)} from {counted(len(views), 'view')} with "
        f"{counted(views['features'].sum(), 'feature')} in all{grouping}."
    ]


def _follow_up(result: Evaluation) -> list[str]:
    if result.kind != "survival":
        return []
    derived = result.record.get("follow_up") or {}
    sentences = []
    if derived.get("left_out"):
        sentences.append(f"Subjects were left out if they were {', or '.join(derived['left_out'])}.")
    if derived.get("entry"):
        sentences.append("Age was the time scale, and each subject entered the risk set at their age at baseline.")
    elif "entry" in result.dataset:
        sentences.append("Each subject entered the risk set at their own entry time.")
    if derived.get("deaths_censored") is not None:
        sentences.append(
            "Death before the event was treated as censoring, not as a competing risk. Hazards are therefore "
            "cause-specific, and absolute risks are those of a population in which no one dies first."
        )
    else:
        sentences.append("Follow-up that ended for any other reason, a competing event too, was treated as censored.")
    return sentences


def _model(result: Evaluation) -> list[str]:
    name = result.record["model"]
    given = result.record["parameters"]
    folds = f"up to {given['cv']} inner folds" if isinstance(given["cv"], int) else f"inner folds made by {given['cv']}"
    regression = _REGRESSIONS.get(result.kind, "logistic")
    if name.startswith("StaPLR"):
        base = _FLEXIBLE if given["base"] == "flexible" else given["base"]
        return [
            f"The model was stacked penalised {regression} regression (StaPLR; van Loon et al., 2022).",
            f"Each view was fitted by {base or 'ridge regression'}, and the out-of-fold predictions were combined at "
            f"each level of the hierarchy by {given['meta'] or 'the non-negative lasso'}.",
            f"Stacking and the choice of penalties used {folds}.",
            *_about_kind(result),
        ]
    if name.startswith("CaMCCo"):
        design = "a cascade" if given["strategy"] == "cascade" else f"a {given['strategy']} classifier"
        return [
            f"The model was {design} (CaMCCo; Singanamalli et al., 2017), each decision of which was made by "
            f"{_FUSIONS.get(given['fusion'], 'stacked penalised logistic regression (StaPLR)')}.",
            f"Whatever the settings left open was chosen within each training set, using {folds}.",
        ]
    if name.startswith("ElasticNet"):
        return [
            f"The model was a {regression} elastic net on all features together, tuned using {folds}.",
            *_about_kind(result),
        ]
    return [f"The model was {name}, tuned using {folds}."]


def _about_kind(result: Evaluation) -> list[str]:
    if result.kind == "multiclass":
        return ["Each class was fitted against the rest, and the probabilities were recalibrated to add up to one."]
    if result.kind == "survival":
        return [
            "Ties were handled by Breslow's method, penalties were chosen by the cross-validated partial likelihood, "
            "and absolute risks came from Breslow's baseline hazard on the training subjects."
        ]
    return []


def _preparation(result: Evaluation) -> list[str]:
    record = result.record
    standardize = record["parameters"]["standardize"]
    sentences = []
    if standardize == "robust":
        sentences.append(
            "Features were scaled robustly on the training subjects: heavy tails were compressed and extreme values "
            "bounded. A subject who was grossly off on most of a view's features, as after a failed scan, was treated "
            "as lacking that view."
        )
    elif standardize:
        sentences.append("Features were standardised on the training subjects.")
    if record["confounds"]:
        sentences.append("Confounds were regressed out of the features within each training fold.")
        if record["parameters"].get("base") is not None:
            sentences.append("They were also regressed out of any non-linear learner's output (Dinga et al., 2020).")
    if record["covariates"]:
        sentences.append("Covariates entered the model unpenalised.")
    if result.weights is not None:
        used = "every metric" if result.is_validation else "fitting, tuning, stacking and every metric"
        sentences.append(f"Sample weights were used in {used}.")
    incomplete = (result.tables["views"]["subjects"] < record["subjects"]).sum()
    if incomplete:
        sentences.append(f"Some subjects lacked {counted(incomplete, 'view')}, and were kept.")
    return [*sentences, *inputs(result)]


def _departures(result: Evaluation) -> list[str]:
    """Each way in which the model differs from its paper's."""
    given = result.record["parameters"]
    if not result.record["model"].startswith(("StaPLR", "CaMCCo")):
        return []
    departures = []
    if stacks_on_link(result) and result.kind not in ("gaussian", "survival"):
        departures.append(f"stacked on the link scale, passing up each view's {child_output(result)}")
    if "mrm" in result.details[MODEL] and mrm_range(result) != "from 0 to 1":
        departures.append(f"moved a view's output {mrm_range(result)} for the minority report measure, not from 0 to 1")
    if _SEVERAL_LEARNERS.search(str(given.get("base"))):
        departures.append("fitted several learners to each view and took a weighted mean of them")
    if given["standardize"] == "robust":
        departures += ["scaled the features robustly", "treated failed scans as absent views"]
    if given.get("selection") == "fewest":
        departures.append("let a decision rest on a single modality, where the paper fuses at least two")
    if given.get("strategy") == "cascade" and given["routing"] == "soft":
        departures.append(
            "multiplied probabilities along the cascade, where the paper stops at the first level's claim"
        )
    if not departures:
        return []
    return [f"Unlike the published method, we {'; '.join(departures)}."]


def _validation(result: Evaluation) -> list[str]:
    record = result.record
    if result.is_validation:
        sentences = [f"The model had been trained on {record['trained_on']:,} other subjects, and was not refitted."]
        if "recalibration" in result.tables:
            sentences.append(
                "It was recalibrated on this cohort by cross-fitting, so on no subject who was being scored."
            )
        return sentences
    trained = "" if result.scorer.refitted else f", after training on {record['trained_on']:,} others"
    sentences = [f"Performance was estimated using {record['design']}{trained}; nothing was learnt from test subjects."]
    if record["grouped"] and "groups" not in record:  # Release 0.1.0 kept no account of them.
        sentences.append(f"No split parted any of the {counted(len(set(result.scorer.groups)), 'group')}.")
    return sentences


def _scores(result: Evaluation) -> list[str]:
    has_folds = result.record["fits"] > 1
    sentences = []
    if result.labels and has_folds:
        sentences.append(
            "The AUC compared subjects only within an outer fold or, where most folds held one class, by their "
            "log-odds beyond the training set's base rate."
        )
    if result.kind == "binary":
        sentences.append(str(result.threshold).replace("is called", "was called"))
        sentences.append("Clinical use was judged by net benefit (Vickers and Elkin, 2006).")
    elif result.kind == "multiclass":
        sentences.append("Each subject was assigned to their most probable class.")
    elif result.kind == "survival":
        times = listed((time_name(result, time) for time in result.times), len(result.times))
        sentences.append(
            f"Discrimination was measured by Harrell's C{' within each outer fold' if has_folds else ''}. Uno's C, the "
            f"cumulative/dynamic AUC and the Brier score were taken at {times} from entry, with inverse probability of "
            "censoring weights."
        )
    else:
        sentences.append(f"{title_of(result.scorer.primary)} was taken against the mean of the training subjects.")
    if "bias_line" in result.dataset:
        sentences.append(
            "The gap between predicted and true was corrected by a line through the gap against the outcome, fitted to "
            "cross-validated predictions of the training subjects."
        )
    if has_folds:
        averaged = " within each repeat, and averaged over repeats" if len(result.predictions) > 1 else ""
        sentences.append(f"Other metrics were computed on the pooled test predictions{averaged}.")
    return sentences


def _intervals(result: Evaluation) -> list[str]:
    unit = "group" if result.record["grouped"] else "subject"
    variance = f"the variance from each {unit}'s influence on the score"
    if result.scorer.refitted:
        variance = f"twice {variance}, to include refitting"
    if result.record["fits"] > 1:
        variance += ", or Nadeau and Bengio's corrected variance over the folds if that was larger"
    return [f"The 95% intervals are for the final model's score on new subjects. They use {variance}."]


def _tests(result: Evaluation) -> list[str]:
    sentences = []
    if "signal" in result.tables:
        sentences.append(
            "Each view and branch was tested for signal beyond any covariates and confounds by a score test, whose "
            "p-values were adjusted for all tests by permuting the residuals."
        )
    if len(result.models) > 1:
        sentences.append(
            f"We scored {counted(len(result.models) - 1, 'other model')} on the same folds, with Bonferroni's "
            "correction for the differences."
        )
    if importance.is_ablated(result):
        corrected = "" if importance.has_old_ablation(result) else ", with Bonferroni's correction"
        sentences.append(
            f"The worth of each view and branch was measured by refitting the upper levels without it{corrected}."
        )
    if "null" in result.dataset:
        between = "between groups " if result.record["grouped"] else ""
        sentences.append(
            f"The model's p-value comes from {counted(result.dataset.sizes['permutation'], 'permutation')} of the "
            f"outcome {between}within the outer folds of the first repeat."
        )
    return sentences


def _patterns(result: Evaluation) -> list[str]:
    if not any(name.startswith("stability") for name in result.tables):
        return []
    return ["Features were interpreted by their patterns (Haufe et al., 2014), with a jackknife over the outer fits."]


def _software(result: Evaluation) -> list[str]:
    return [f"We used mvdask {result.record['versions']['mvdask']}, with seed {result.record['seed']}."]
