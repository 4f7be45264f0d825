"""The report's tables."""

from typing import Any

import pandas as pd

from mvdask.cohort.hierarchy import depth_of
from mvdask.errors import counted
from mvdask.evaluation import Evaluation
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.metrics import CLASS_METRICS, title_of
from mvdask.evaluation.wording import interval, number, readable
from mvdask.report.blocks import Table
from mvdask.report.canvas import branch_colours
from mvdask.report.score_figures import main_comparisons

LONG_TREE = 60
_SHORT = dict(zip(CLASS_METRICS, ("ACC", "BACC", "AUC", "SEN", "SPE", "PPV")))


def metrics(result: Evaluation) -> Table:
    caption = f"The interval resamples {'groups' if result.record['grouped'] else 'subjects'}."
    if len(result.predictions) > 1:
        caption += " The SD shows only how much the folds matter."
    if result.kind == "binary":
        caption += (
            " Subjects are called positive above a probability of 0.5. A calibrated model has slope 1 and intercept 0."
        )
    return Table("metrics", "Metrics", caption, readable(result.metrics()).rename_axis(""), result.metrics())


def trees(result: Evaluation) -> list[Table]:
    """One table, or for a long tree its most used part, with the whole folded away below."""
    table = result.importance()
    caption = f"Over {counted(result.record['fits'], 'outer fit')}."
    notes = {
        "selected": " Selected: the share of fits whose prediction uses it.",
        "weight": " Weight: the median, in its parent. MRM: the median minority report measure.",
        "lost": " Lost: the fall in score if it is never collected.",
    }
    caption += "".join(note for column, note in notes.items() if column in table)
    if len(table) <= LONG_TREE or "selected" not in table:
        return [_tree(result, table, "views", "The view tree", caption)]
    views = table["selected"][result.tables["views"].index]
    leading = views[views > 0].nlargest(LONG_TREE // 2).index
    kept = [node for node in table.index if any(f"{view}/".startswith(f"{node}/") for view in leading)]
    whole = _tree(result, table, "views", f"All {len(views):,} views", caption, folded=True)
    title = f"The {counted(len(leading), 'view')} selected most often, of {len(views):,}"
    return [_tree(result, table.loc[kept], "views-selected", title, caption), whole] if kept else [whole]


def _tree(result: Evaluation, table: pd.DataFrame, name: str, title: str, caption: str, folded: bool = False) -> Table:
    metric, views = title_of(result.scorer.primary), result.tables["views"].index
    columns: dict[str, tuple[str, Any]] = {
        "features": ("Features", "{:,.0f}".format),
        "subjects": ("Subjects", "{:,.0f}".format),
        "selected": ("Selected", "{:.0%}".format),
        "weight": ("Weight", number),
        "mrm": ("MRM", number),
        "nonzero": ("Non-zero", "{:,.0f}".format),
        "l2_norm": ("L2 norm", number),
        "alone": (f"{metric} alone", number),
        "lost": (f"{metric} lost", number),
    }
    text = pd.DataFrame(
        {
            heading: ["" if pd.isna(value) else show(value) if value else "0" for value in table[column]]
            for column, (heading, show) in columns.items()
            if column in table
        },
        pd.Index([node.rpartition("/")[2] for node in table.index], name="View"),
    )
    colours, shares = branch_colours(views), table.get("selected", pd.Series(1.0, table.index))
    nodes = [
        {"depth": depth_of(n) - 1, "colour": colours[n.partition("/")[0]], "share": share, "branch": n not in views}
        for n, share in shares.fillna(0).items()
    ]
    return Table(name, title, caption, text, table, nodes, folded)


def comparison(result: Evaluation) -> Table:
    table = result.comparison()
    shown = main_comparisons(result, table.dropna(subset="difference"))
    text = readable(shown).rename(columns={"Mean": title_of(result.scorer.primary)})
    text["Difference"] = [number(value, "+") for value in shown["difference"]]
    text["Its interval"] = [interval(*ends, "+") for ends in zip(shown["difference_low"], shown["difference_high"])]
    text.loc[text.index == MODEL, ["Difference", "Its interval"]] = ""
    if shown["views_used"].notna().any():
        text["Views used"] = ["" if pd.isna(v) else f"{v:.1f}".removesuffix(".0") for v in shown["views_used"]]
    caption = (
        "Each model less this one, on the same folds and resamples. An interval that spans zero shows no clear gap. "
        "The best single view is picked after the fact, which flatters it."
    )
    text = text.rename(index={MODEL: "This model"}).rename_axis("Model")
    return Table("differences", "Paired differences", caption, text, table)


def classes(result: Evaluation, models: list[str], name: str, title: str, by_class: bool = True) -> Table:
    table = pd.concat({model: result.class_metrics(model) for model in models}, names=["model"])
    means = table["mean"].to_dict()
    rows = [(label, model) for model in models for label in result.labels if (model, label, "auc") in means]
    if by_class:
        rows.sort(key=lambda row: result.labels.index(row[0]))
    text = pd.DataFrame(
        {short: [number(means[m, label, metric]) for label, m in rows] for metric, short in _SHORT.items()}
    )
    if len(models) > 1:
        text.insert(0, "Model", ["This model" if model == MODEL else model for _, model in rows])
    text.index = pd.Index([str(label) for label, _ in rows], name="Class")
    caption = "Accuracy, balanced accuracy, AUC, sensitivity, specificity and PPV. The CSV has their intervals."
    return Table(name, title, caption, text, table)


def breakdown(result: Evaluation, variable: str, name: str) -> Table:
    table = result.breakdown(variable)
    counts = table.drop(columns=["mean", "sd", "low", "high"]).map("{:,}".format)
    counts.columns = pd.Index(["Subjects", *map(str, result.labels)])
    scores = readable(table).rename(columns={"Mean": title_of(result.scorer.primary)})
    caption = "Where the outcome differs between levels, a model can score by recognising the level."
    return Table(name, f"Subjects by {variable}", caption, pd.concat([counts, scores], axis=1), table)


def settings(result: Evaluation) -> Table:
    record = result.record
    # `views` may list every column of a matrix, and the tree already shows what came of it.
    values = {name: value for name, value in record["parameters"].items() if name != "views"}
    values = {"model": record["model"], **values, "outer folds": record["design"], "seed": record["seed"]}
    table = pd.Series(values | record["versions"], dtype=object).map(str).rename_axis("Setting").to_frame("Value")
    return Table("settings", "Settings and versions", "", table, table, folded=True)
