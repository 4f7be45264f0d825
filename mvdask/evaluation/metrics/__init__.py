"""The metrics of each kind of outcome. A metric is a method of a record of predictions, and gives a `Score`."""

from mvdask.evaluation.intervals import EXPLAINED, POSITIVE, UNBOUNDED
from mvdask.evaluation.metrics.classes import Classification as Classification
from mvdask.evaluation.metrics.classes import Detection as Detection
from mvdask.evaluation.metrics.numbers import Regression as Regression
from mvdask.evaluation.metrics.score import Score as Score
from mvdask.evaluation.metrics.survival import Survival as Survival

# For each kind of outcome, the names of the methods that apply: the leading one, its pooled form, and the rest.
METRICS = {
    "binary": (
        "fold_auc",
        "auc",
        "accuracy",
        "balanced_accuracy",
        "sensitivity",
        "specificity",
        "ppv",
        "npv",
        "average_precision",
        "log_loss",
        "brier",
        "calibration_slope",
        "calibration_intercept",
    ),
    "multiclass": ("fold_auc", "auc", "accuracy", "balanced_accuracy", "log_loss", "brier"),
    "gaussian": ("fold_r2", "r2", "rmse", "mae", "bias", "correlation"),
    "poisson": ("fold_d2", "d2", "deviance", "r2", "rmse", "mae", "bias", "correlation"),
    "survival": ("fold_c", "c", "uno_c", "time_auc", "time_brier", "calibration_slope", "observed_to_expected"),
}
POOLED = {kind: names[1] for kind, names in METRICS.items()}
CLASS_METRICS = ("accuracy", "balanced_accuracy", "fold_auc", "auc", "sensitivity", "specificity", "ppv")
TIME_METRICS = ("time_auc", "time_brier", "uno_c", "observed_to_expected")
THRESHOLDED = ("balanced_accuracy", "sensitivity", "specificity", "ppv", "npv", "net_benefit")
CHANCE = {"fold_auc": 0.5, "fold_r2": 0, "fold_d2": 0, "fold_c": 0.5}
LOSSES = ("log_loss", "brier", "time_brier", "rmse", "mae", "deviance")
# The value that a metric should have, where that is not its highest.
IDEALS = {"calibration_slope": 1, "calibration_intercept": 0, "bias": 0, "observed_to_expected": 1}
# The range of each metric that is not a share.
LIMITS = {
    **dict.fromkeys((*IDEALS, "net_benefit"), UNBOUNDED),
    **dict.fromkeys((*LOSSES, "observed_to_expected"), POSITIVE),
    **dict.fromkeys(("fold_r2", "r2", "fold_d2", "d2"), EXPLAINED),
    "correlation": (-1, 1),
}
TITLES = {
    "fold_auc": "AUC",
    "fold_r2": "R²",
    "fold_d2": "D²",
    "fold_c": "C",
    "auc": "Pooled AUC",
    "r2": "Pooled R²",
    "d2": "Pooled D²",
    "c": "Pooled C",
    "uno_c": "Uno's C",
    "time_auc": "AUC at the horizon",
    "time_brier": "Brier score at the horizon",
    "observed_to_expected": "Observed / expected",
    "ppv": "PPV",
    "npv": "NPV",
    "log_loss": "Log-loss",
    "brier": "Brier score",
    "rmse": "RMSE",
    "mae": "MAE",
}


def title_of(metric: str) -> str:
    return TITLES.get(metric, metric.replace("_", " ").capitalize())
