"""The report's tables."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pandas as pd

from mvdask.cohort.hierarchy import depth_of, is_within
from mvdask.errors import counted
from mvdask.evaluation import Evaluation, disclosure
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.metrics import title_of
from mvdask.evaluation.wording import interval, number, readable
from mvdask.report.blocks import Table, TreeRow
from mvdask.report.canvas import branch_colours
from mvdask.report.scales import child_output, feature_unit
from mvdask.report.score_figures import main_comparisons

LONG_TREE = 60
THIS_MODEL = "This model"
_ABBREVIATIONS = {
    "accuracy": "ACC",
    "balanced_accuracy": "BACC",
    "fold_auc": "AUC",
    "sensitivity": "SEN",
    "specificity": "SPE",
    "ppv": "PPV",
}


def metrics(result: Evaluation) -> Table:
    caption = "Each interval is for the final model's score on new subjects."
    if result.labels:
        caption += " The AUC is taken within each outer fold; the pooled AUC also compares subjects across folds."
    else:
        caption += " The first row is against each training set's mean; the pooled one, against the tested subjects'."
    if len(result.predictions) > 1:
        caption += " The SD shows only how much the folds matter."
    if result.kind == "binary":
        caption += " Subjects are called positive above a probability of 0.5."
        caption += " A calibrated model has slope 1 and intercept 0."
    table = result.metrics()
    return Table("metrics", "Metrics", caption, readable(table).rename_axis(""), table)


def trees(result: Evaluation) -> list[Table]:
    """One table, or for a long tree its most used part, with the whole folded away below."""
    table = result.importance()
    if len(table) <= LONG_TREE or "selected" not in table:
        return [_tree(result, table, "views", "The view tree")]
    shares = table["selected"][result.hierarchy.views]
    leading = shares[shares > 0].nlargest(LONG_TREE // 2).index
    kept = [node for node in table.index if any(is_within(view, node) for view in leading)]
    whole = replace(_tree(result, table, "views", f"All {len(shares):,} views"), folded=True)
    title = f"The {counted(len(leading), 'view')} selected most often, of {len(shares):,}"
    return [_tree(result, table.loc[kept], "views-selected", title), whole] if kept else [whole]


def _tree(result: Evaluation, table: pd.DataFrame, name: str, title: str) -> Table:
    """Some rows of `result.importance()`."""
    total = result.dataset.sizes["subject"]
    formats: dict[str, tuple[str, Callable[[float], str]]] = {
        "features": ("Features", "{:,.0f}".format),
        "subjects": ("Subjects", partial(disclosure.part_of, total=total)),
        "p": ("Adjusted p", "{:.2g}".format),
        "selected": ("Selected", "{:.0%}".format),
        "weight": ("Weight", number),
        "mrm": ("MRM", "{:.3g}".format if table.get("mrm", pd.Series()).abs().max() < 0.1 else number),
        "nonzero": ("Non-zero", "{:,.0f}".format),
        "l2_norm": ("L2 norm", number),
        "alone": (f"{title_of(result.scorer.primary)} alone", number),
        "lost": (f"{title_of(result.stored_metric)} lost", number),
    }
    text = pd.DataFrame(index=pd.Index([node.rpartition("/")[2] for node in table.index], name="View"))
    for column, (heading, show) in formats.items():
        if column in table:
            text[heading] = [_cell(value, show) for value in table[column]]
    colours = branch_colours(result.hierarchy.views)
    shares = table.get("selected", pd.Series(1.0, table.index)).fillna(0)
    rows = [
        TreeRow(depth_of(node) - 1, colours[node.partition("/")[0]], share, node in result.hierarchy.children)
        for node, share in zip(table.index, shares)
    ]
    numbers = table.assign(subjects=disclosure.masked(table["subjects"], total))
    return Table(name, title, _tree_caption(result, table), text, numbers, rows)


def _cell(value: float, show: Callable[[float], str]) -> str:
    if pd.isna(value):
        return ""
    return show(value) if value else "0"


def _tree_caption(result: Evaluation, table: pd.DataFrame) -> str:
    notes = {
        "p": "Adjusted p: a test for signal in it, adjusted for all rows.",
        "selected": "Selected: the share of fits whose prediction uses it.",
        "weight": f"Weight: the median coefficient of its {child_output(result)}, in its parent.",
        "mrm": "MRM: the median minority report measure.",
        "l2_norm": f"L2 norm: of its coefficients, {feature_unit(result.record['parameters']['standardize'])}.",
        "lost": "Lost: the fall in score if it is never collected.",
    }
    fits = f"Over {counted(result.record['fits'], 'outer fit')}."
    return " ".join([fits, *(note for column, note in notes.items() if column in table)])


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
            _cell(count, lambda value: f"{value:.1f}".removesuffix(".0")) for count in shown["views_used"]
        ]
    caption = (
        "Each model less this one, on the same folds. The differences' intervals and the verdicts are adjusted for all "
        "comparisons. The best single view is picked after the fact, which flatters its own score."
    )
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
    counts.columns = pd.Index(["Subjects", *map(str, result.labels)])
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
    return Table("settings", "Settings and versions", "", table, table, folded=True)
