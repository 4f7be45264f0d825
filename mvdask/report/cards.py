"""The four numbers at the top of the page."""

from mvdask.evaluation import Evaluation
from mvdask.evaluation.findings import covariate_gain
from mvdask.evaluation.intervals import Interval
from mvdask.evaluation.metrics import title_of
from mvdask.evaluation.wording import interval, number
from mvdask.report.blocks import Card
from mvdask.report.scales import time_name

SPECIFICITY = 0.9
_HEADLINE = {
    "binary": ("fold_auc", "sensitivity", "specificity", "ppv"),
    "multiclass": ("fold_auc", "balanced_accuracy", "accuracy", "log_loss"),
    "gaussian": ("fold_r2", "mae", "correlation", "bias"),
    "poisson": ("fold_d2", "deviance", "mae", "correlation"),
    "survival": ("fold_c", "time_auc", "time_brier", "observed_to_expected"),
}


def cards(result: Evaluation) -> list[Card]:
    """What the views add to any covariates leads, and then the last of the others makes room."""
    found = [_metric_card(result, metric) for metric in _HEADLINE[result.kind]]
    if result.kind == "binary":
        found[-1] = _fixed_specificity_card(result) or found[-1]
    gain = covariate_gain(result)
    if gain is None:
        return found
    return [_card(f"{title_of(result.scorer.primary)} added by views", gain, "to the covariates", "+"), *found[:-1]]


def _card(title: str, score: Interval, note: str = "", sign: str = "") -> Card:
    return Card(title, number(score.mean, sign), interval(score.low, score.high, sign), note)


def _metric_card(result: Evaluation, metric: str) -> Card:
    title = "Harrell's C" if metric == "fold_c" else title_of(metric).removesuffix(" at the horizon")
    note = ""
    if result.threshold and metric != result.scorer.primary:
        note = f"at a risk above {result.threshold.value:.2g}"
    if result.kind == "survival" and metric != result.scorer.primary:
        note = f"at {time_name(result)}"
    return _card(title, result.estimate(metric=metric).interval(), note)


def _fixed_specificity_card(result: Evaluation) -> Card | None:
    """The threshold aims at its specificity in the training subjects, so the card says what the test subjects gave."""
    points = result.operating_points([SPECIFICITY])
    rule = f"specificity {SPECIFICITY:g}"
    if rule not in points.index:
        return None
    sensitivity = Interval(*points.loc[(rule, "sensitivity"), ["mean", "low", "high"]])
    reached = points.at[(rule, "specificity"), "mean"]
    return _card("Sensitivity", sensitivity, f"at a specificity of {reached:.2f}")
