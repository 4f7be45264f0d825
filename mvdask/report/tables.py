"""The report's tables."""

from collections.abc import Iterator

import pandas as pd

from mvdask.evaluation import Evaluation, disclosure
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.metrics import title_of
from mvdask.evaluation.wording import interval, number, readable
from mvdask.report.blocks import Table
from mvdask.report.scales import THIS_MODEL, class_name, time_name
from mvdask.report.score_figures import main_comparisons
from mvdask.report.tree_table import cell

_ABBREVIATIONS = {
    "accuracy": "ACC",
    "balanced_accuracy": "BACC",
    "fold_auc": "AUC",
    "sensitivity": "SEN",
    "specificity": "SPE",
    "ppv": "PPV",
}


def metrics(result: Evaluation) -> Table:
    caption = " ".join(_about_metrics(result))
    table = result.metrics()
    return Table("metrics", "Metrics", caption, readable(table).rename_axis(""), table)


def _about_metrics(result: Evaluation) -> Iterator[str]:
    yield "Each interval is for the final model's score on new subjects."
    if result.kind in ("gaussian", "poisson"):
        yield "The first row is against the training subjects' mean; the pooled one, against the tested subjects'."
    elif result.record["fits"] > 1:
        yield "The first row compares subjects within each outer fold; the pooled one, across folds too."
    if len(result.predictions) > 1:
        yield "The SD shows only how much the folds matter."
    if result.kind == "binary":
        yield f"{result.threshold} A calibrated model has slope 1 and intercept 0."
    if result.kind == "survival":
        yield f"C is Harrell's. The horizon, for Uno's C and observed / expected too, is {time_name(result)}."
    if result.weights is not None:
        yield "All are weighted."


def comparison(result: Evaluation) -> Table:
    table = result.comparison()
    shown = main_comparisons(result, table.dropna(subset="difference"))
    text = readable(shown).rename(columns={"Mean": title_of(result.scorer.primary)})
    paired = {
        "Difference": [number(value, "+") for value in shown["difference"]],
        "Adjusted interval": [interval(*ends, "+") for ends in zip(shown["difference_low"], shown["difference_high"])],
        "Verdict": shown["verdict"],
    }
    text = text.assign(**paired)
    text.loc[text.index == MODEL, list(paired)] = ""
    if shown["views_used"].notna().any():
        text["Views used"] = [
            cell(count, lambda value: f"{value:.1f}".removesuffix(".0")) for count in shown["views_used"]
        ]
    caption = (
        "Each model less this one, on the same folds. The differences' intervals and the verdicts are adjusted for all "
        "comparisons."
    )
    if shown.index.str.startswith("only ").any():
        caption += " The best single view is picked after the fact, which flatters its own score."
    text = text.rename(index={MODEL: THIS_MODEL}).rename_axis("Model")
    return Table("differences", "Paired differences", caption, text, table)


def classes(result: Evaluation, models: list[str], name: str, title: str, by_class: bool = True) -> Table:
    """Each class against the rest, for some models: sorted by class, or else by model."""
    table = pd.concat({model: result.class_metrics(model) for model in models}, names=["model"])
    means = table["mean"].to_dict()
    rows = [(label, model) for model in models for label in result.labels if (model, label, "auc") in means]
    if by_class:
        rows.sort(key=lambda row: result.labels.index(row[0]))
    text = pd.DataFrame(index=pd.Index([str(label) for label, _ in rows], name="Class"))
    if len(models) > 1:
        text["Model"] = [THIS_MODEL if model == MODEL else model for _, model in rows]
    for metric, heading in _ABBREVIATIONS.items():
        text[heading] = [number(means[model, label, metric]) for label, model in rows]
    caption = "Accuracy, balanced accuracy, AUC, sensitivity, specificity and PPV. The CSV has their intervals."
    return Table(name, title, caption, text, table)


def breakdown(result: Evaluation, table: pd.DataFrame, name: str) -> Table:
    """What `result.breakdown` gave."""
    counts = table.drop(columns=["mean", "sd", "low", "high"]).map("{:,}".format)
    parts = ["Events"] if "events" in table else [class_name(result, label) for label in result.labels]
    counts.columns = pd.Index(["Subjects", *parts])
    scores = readable(table).rename(columns={"Mean": title_of(result.scorer.primary)})
    caption = "Where the outcome differs between levels, a model can score by recognising the level."
    if disclosure.MERGED in table.index:
        caption += f" Levels are merged so that no count under {disclosure.SMALLEST_SHOWN} can be read or worked out."
    return Table(name, f"Subjects by {table.index.name}", caption, pd.concat([counts, scores], axis=1), table)


def settings(result: Evaluation) -> Table:
    record = result.record
    # `views` may list every column of a matrix, and the tree already shows what came of it.
    values = {name: value for name, value in record["parameters"].items() if name != "views"}
    values = {"model": record["model"], **values, "outer folds": record["design"], "seed": record["seed"]}
    table = pd.Series(values | record["versions"], dtype=object).map(str).rename_axis("Setting").to_frame("Value")
    return Table("settings", "Settings and versions", "", table, table)
