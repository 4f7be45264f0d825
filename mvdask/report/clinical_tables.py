"""The tables that a clinical paper needs: thresholds, errors and gaps, and who was studied."""

import pandas as pd

from mvdask.evaluation import Evaluation, disclosure
from mvdask.evaluation.metrics import title_of
from mvdask.evaluation.wording import interval, number
from mvdask.report.blocks import Table
from mvdask.report.scales import class_name

_GAPS = {"gap": "Raw", "corrected_gap": "Bias removed"}


def _short(mean: float, low: float, high: float) -> str:
    return "n/a" if pd.isna(low) else f"{mean:.2f} ({low:.2f}–{high:.2f})"


def operating_points(result: Evaluation) -> Table:
    table = result.operating_points()
    rules = table.index.unique("rule")
    text = pd.DataFrame({"Risk above": [f"{table.loc[rule, 'threshold'].iloc[0]:.2g}" for rule in rules]})
    for metric in table.index.unique("metric"):
        text[title_of(metric)] = [_short(*table.loc[(rule, metric), ["mean", "low", "high"]]) for rule in rules]
    text.index = pd.Index([_rule_name(rule) for rule in rules], name="Threshold")
    caption = (
        f"With 95% intervals. The other tables use one threshold: {_uncapitalised(str(result.threshold))} No threshold "
        "was chosen on test subjects, so a specificity that was aimed at is only about reached."
    )
    return Table("thresholds", "Thresholds", caption, text, table)


def _uncapitalised(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]


def _rule_name(rule: str) -> str:
    if rule[0].isdigit():
        return "Fixed"
    if rule.startswith("specificity"):
        return f"Aimed at {rule}"
    return {"prevalence": "Training prevalence", "Youden": "Youden's index"}.get(rule, rule)


def errors(result: Evaluation, variable: str, name: str) -> Table:
    table = result.errors(variable, merge_small=True)
    text = pd.DataFrame({"Subjects": table["subjects"].map("{:,}".format)})
    for metric in ("mae", "bias"):
        text[title_of(metric)] = table[metric].map(number)
        text[f"{title_of(metric)}, 95% interval"] = list(map(interval, table[f"{metric}_low"], table[f"{metric}_high"]))
    return Table(name, f"MAE and bias by {variable}", "Bias is the mean of predicted less true.", text, table)


def gaps(result: Evaluation) -> Table:
    table = result.gap_summary().dropna(subset="mean")
    columns = {
        "Mean": [number(mean, "+") for mean in table["mean"]],
        "95% interval": [interval(low, high, "+") for low, high in zip(table["low"], table["high"])],
        "SD": table["sd"].map(number).tolist(),
        "Correlation with the outcome": table["correlation"].map(number).tolist(),
    }
    text = pd.DataFrame(columns, pd.Index([_GAPS[name] for name in table.index], name="Gap"))
    caption = "The gap is predicted less true. Every model overrates low outcomes and underrates high ones."
    if "corrected_gap" in table.index:
        caption += (
            " That bias was learnt on training subjects. Removing it uses each subject's true outcome, so the smaller "
            "SD is no gain in accuracy."
        )
    return Table("gaps", "The gap", caption, text, table)


def flow(result: Evaluation) -> Table:
    table = result.flow()
    text = table.set_axis(["Left out", "Remaining"], axis=1).rename(index=lambda step: step[0].upper() + step[1:])
    return Table("flow", "Flow of subjects", "", text.rename_axis("Step"), table)


def characteristics(result: Evaluation) -> Table:
    table = result.characteristics()
    names = [f"{variable}: {level}" if level else variable for variable, level in table.index]
    caption = f"Levels are merged, and cells left out, so that no count under {disclosure.SMALLEST_SHOWN} shows."
    if result.weights is not None:
        caption += " The sample weights do not count here."
    headings = {str(label): class_name(result, label) for label in result.labels}
    text = table.set_axis(pd.Index(names, name="")).rename(columns=headings)
    return Table("characteristics", "Characteristics", caption, text, table)


def recalibration(result: Evaluation) -> Table:
    table = result.tables["recalibration"]
    if result.kind == "binary":  # The other class is the reference.
        table = table.iloc[[result.scorer.positive]]
    text = table.map(number).rename(columns=str.capitalize).rename_axis("")
    if result.labels:
        text = text.rename(index=lambda label: class_name(result, label))
    caption = (
        "Learnt on all of this cohort, for use on later subjects. The scores above come from recalibrations that did "
        "not see the subjects whom they were scored on."
    )
    return Table("recalibration", "Recalibration", caption, text, table)
