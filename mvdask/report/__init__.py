"""The HTML report of an evaluation or a scan, and each of its figures as a function that returns Matplotlib axes."""

from mvdask.report.canvas import numbers_of, save_figure
from mvdask.report.cascade import plot_cascade, plot_cascade_level
from mvdask.report.explanation import plot_explanation
from mvdask.report.feature_figures import plot_brain_map, plot_features, plot_ranked_features
from mvdask.report.gap_figures import plot_bias, plot_gap, plot_predictions
from mvdask.report.page import write_report
from mvdask.report.risk_figures import plot_calibration, plot_decision_curve
from mvdask.report.scan_figures import plot_scan_scores, plot_scan_views
from mvdask.report.score_figures import (
    plot_breakdown,
    plot_comparison,
    plot_confusion,
    plot_permutations,
    plot_roc,
)
from mvdask.report.survival_figures import plot_kaplan_meier, plot_time_metric
from mvdask.report.view_figures import (
    plot_ablation,
    plot_class_mrm,
    plot_coefficient_norms,
    plot_flat_weights,
    plot_leading_views,
    plot_mrm,
    plot_nonzero,
    plot_weights,
)

__all__ = [
    "numbers_of",
    "plot_ablation",
    "plot_bias",
    "plot_brain_map",
    "plot_breakdown",
    "plot_calibration",
    "plot_cascade",
    "plot_cascade_level",
    "plot_class_mrm",
    "plot_coefficient_norms",
    "plot_comparison",
    "plot_confusion",
    "plot_decision_curve",
    "plot_explanation",
    "plot_features",
    "plot_flat_weights",
    "plot_gap",
    "plot_kaplan_meier",
    "plot_leading_views",
    "plot_mrm",
    "plot_nonzero",
    "plot_permutations",
    "plot_predictions",
    "plot_ranked_features",
    "plot_roc",
    "plot_scan_scores",
    "plot_scan_views",
    "plot_time_metric",
    "plot_weights",
    "save_figure",
    "write_report",
]
