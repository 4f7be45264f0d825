"""The sections on how well the model predicts, for whom, and who was studied."""

from collections.abc import Iterator

from mvdask.evaluation import Evaluation, disclosure
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.disclosure import SMALLEST_SHOWN
from mvdask.evaluation.metrics import title_of
from mvdask.report import clinical_tables, gap_figures, risk_figures, score_figures, survival_figures, tables
from mvdask.report.blocks import Block, Fold, Picture

LONG_TABLE = 16
draw = Picture.draw


def performance(result: Evaluation) -> Iterator[Block]:
    yield tables.metrics(result)
    if result.labels:
        yield from _of_classes(result)
    elif result.kind == "survival":
        yield from _of_survival(result)
    else:
        yield from _of_numbers(result)
    if "recalibration" in result.tables:
        yield clinical_tables.recalibration(result)
    if "null" in result.dataset:
        caption = "The whole model is refitted on each shuffled outcome, on the folds of the first repeat."
        yield draw("permutations", "Permutation test", caption, score_figures.plot_permutations, result)


def _calibration(result: Evaluation) -> Iterator[Picture]:
    caption = "Subjects in bins of their prediction, with 95% intervals"
    if result.kind == "survival":
        caption += " for Kaplan and Meier's estimate."
    else:
        caption += " that treat them as independent."
    caption += f" Bins are merged until none has a count under {SMALLEST_SHOWN}."
    picture = draw("calibration", "Calibration", caption, risk_figures.plot_calibration, result)
    if len(picture.numbers):
        yield picture


def _of_classes(result: Evaluation) -> Iterator[Block]:
    caption = "On unseen subjects" + (", averaged over the outer folds." if result.record["fits"] > 1 else ".")
    if len(result.predictions) > 1:
        caption += " The band is the range over repeats."
    yield draw("roc", "ROC curve", caption, score_figures.plot_roc, result)
    yield from _calibration(result)
    if result.kind == "multiclass":
        caption = "Subjects by their most probable class."
        if len(result.predictions) > 1:
            caption += " Each count is the mean over the repeats."
        if disclosure.is_small(result.confusion()).any():
            caption += f" Counts are rounded to the nearest {SMALLEST_SHOWN}, to hide the small ones."
        yield draw("confusion-matrix", "Confusion matrix", caption, score_figures.plot_confusion, result)
        yield tables.classes(result, [MODEL], "classes", "Each class against the rest")


def _of_survival(result: Evaluation) -> Iterator[Block]:
    caption = (
        "Thirds of the subjects, by the risk that was predicted for each when unseen, with 95% bands. A third with "
        "1 to 4 events is merged with its neighbour, and ties stay together. So that no subject's own time "
        "shows, the estimates are at round times with no 1 to 4 events between them, and straight lines join them. "
        "A dash stands for a number at risk that would give away so few."
    )
    curves = draw("kaplan-meier", "Kaplan-Meier curves", caption, survival_figures.plot_kaplan_meier, result)
    if len(curves.numbers):
        yield curves
    over_time = survival_figures.plot_time_metric
    caption = "How well the risk tells those with the event by then from those still without. Dashed: chance."
    yield draw("time-auc", "AUC over time", caption, over_time, result, "time_auc")
    caption = "The mean squared error of the risk by then. It grows with the share who have had the event."
    yield draw("time-brier", "Brier score over time", caption, over_time, result, "time_brier")
    yield from _calibration(result)
    caption = "The observed risk over the mean predicted one. Below the dashed line, too many events are predicted."
    yield draw("time-calibration", "Calibration over time", caption, over_time, result, "observed_to_expected")


def _of_numbers(result: Evaluation) -> Iterator[Block]:
    caption = "The mean prediction in bins of the outcome, in bands of one and two SDs. No single subject is drawn."
    yield draw("predictions", "Predicted against true", caption, gap_figures.plot_predictions, result)
    if result.kind == "gaussian":
        caption = "Means in bins of the outcome, with 95% intervals that treat the subjects as independent."
        yield draw("gap", "The gap", caption, gap_figures.plot_gap, result)
        yield clinical_tables.gaps(result)
        yield Fold("Calibration", list(_calibration(result)))
    else:
        yield from _calibration(result)


def decisions(result: Evaluation) -> Iterator[Block]:
    if result.kind == "binary":
        yield clinical_tables.operating_points(result)
    if result.kind in ("binary", "survival"):
        caption = (
            "The share who are rightly treated, less the share wrongly treated times the threshold's odds, with a 95% "
            "band. The model helps where it lies above the other lines, at this sample's rate of the outcome. "
            f"Thresholds that would show a count under {SMALLEST_SHOWN} have no dot."
        )
        curve = draw("decision-curve", "Decision curve", caption, risk_figures.plot_decision_curve, result)
        if curve.numbers["net_benefit"].count() > 1:
            yield curve


def subgroups(result: Evaluation) -> Iterator[Block]:
    for number, variable in enumerate(result.tables["variables"], 1):
        table = result.breakdown(variable, merge_small=True)
        if table.empty:
            continue
        counts = tables.breakdown(result, table, f"subgroup-counts-{number}")
        if list(table.index) == [disclosure.MERGED]:
            yield Fold(f"{counts.title}: its levels are too small to show", [counts], opens_in_print=False)
            continue
        title = f"{title_of(result.scorer.primary)} by {variable}"
        caption = "Within each level, with 95% intervals. The dashed line is the score on everyone."
        scores = draw(f"subgroups-{number}", title, caption, score_figures.plot_breakdown, result, variable)
        if result.kind in ("gaussian", "poisson"):
            caption = "With 95% intervals. A level whose outcomes are low is overrated by any model, and the reverse."
            yield draw(
                f"bias-{number}", f"Bias and MAE by {variable}", caption, gap_figures.plot_bias, result, variable
            )
            yield Fold(
                f"More by {variable}", [clinical_tables.errors(result, variable, f"errors-{number}"), scores, counts]
            )
        else:
            yield scores
            yield Fold(counts.title, [counts])


def subjects(result: Evaluation) -> Iterator[Block]:
    yield clinical_tables.flow(result)
    table = clinical_tables.characteristics(result)
    yield Fold("The subjects' characteristics", [table]) if len(table.text) > LONG_TABLE else table
