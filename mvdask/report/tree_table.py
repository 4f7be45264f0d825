"""The table of views and branches, with long runs of unselected ones folded away."""

from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd

from mvdask.cohort.hierarchy import ROOT, Hierarchy, depth_of
from mvdask.errors import counted
from mvdask.evaluation import Evaluation, disclosure
from mvdask.evaluation.intervals import ALPHA
from mvdask.evaluation.metrics import title_of
from mvdask.evaluation.wording import number
from mvdask.report.blocks import Block, Fold, Table, TreeRow
from mvdask.report.canvas import branch_colours
from mvdask.report.scales import child_output, feature_unit

LONG_TREE = 16
MOST_VIEWS = 24
SHORTEST_RUN = 3


def trees(result: Evaluation) -> list[Block]:
    """One table, or for a long tree its leading part, with the whole folded away below."""
    table = result.importance()
    whole = _tree(result, table, [[node] for node in table.index], "views", "The view tree")
    leading = set(leading_views(result, table)[:MOST_VIEWS])
    rows = list(_folded_rows(result.hierarchy, ROOT, leading))
    if len(table) <= LONG_TREE or len(rows) == len(table):
        return [whole]
    short = _tree(result, table, rows, "views-selected", "The leading views")
    return [short, Fold(f"All {counted(len(result.hierarchy.views), 'view')}", [whole], opens_in_print=False)]


def leading_views(result: Evaluation, table: pd.DataFrame) -> list[str]:
    """Those that carry signal, and then those that most fits use, each with the most important first."""
    views = table.loc[result.hierarchy.views].reindex(columns=["p", "mrm", "l2_norm", "selected"])
    views["confirmed"] = views["p"] < ALPHA
    is_used = views["selected"].astype(float).fillna(1) >= 0.5
    order = ["confirmed", "mrm", "l2_norm", "selected"]
    return list(views[views["confirmed"] | is_used].sort_values(order, ascending=False, kind="stable").index)


def _folded_rows(hierarchy: Hierarchy, branch: str, leading: set[str]) -> Iterator[list[str]]:
    """The nodes that each row stands for, below a branch. Siblings without a leading view share a last row."""
    children = hierarchy.children.get(branch, [])
    others = [child for child in children if leading.isdisjoint(hierarchy.views_under(child))]
    if len(others) < SHORTEST_RUN:
        others = []
    for child in children:
        if child not in others:
            yield [child]
            yield from _folded_rows(hierarchy, child, leading)
    if others:
        yield others


def _tree(result: Evaluation, table: pd.DataFrame, rows: list[list[str]], name: str, title: str) -> Table:
    """`table` is `result.importance()`, and each of `rows` lists the nodes that it stands for."""
    hierarchy = result.hierarchy
    cells = _cells(result, table)
    colours = branch_colours(hierarchy.views)
    shares = table.get("selected", pd.Series(1.0, table.index)).fillna(0)
    names = []
    text = []
    styles = []
    for nodes in rows:
        first = nodes[0]
        colour = colours[first.partition("/")[0]]
        if len(nodes) == 1:
            names.append(first.rpartition("/")[2])
            text.append(cells[first])
            styles.append(TreeRow(depth_of(first) - 1, colour, shares[first], first in hierarchy.children))
        else:
            names.append(counted(sum(len(hierarchy.views_under(node)) for node in nodes), "other view"))
            text.append(_summary_cells(table.loc[nodes]))
            styles.append(TreeRow(depth_of(first) - 1, colour, 0, branch=False))
    shown = pd.DataFrame(text, pd.Index(names, name="View"), list(cells[table.index[0]])).fillna("")
    numbers = table.assign(subjects=disclosure.masked(table["subjects"], result.dataset.sizes["subject"]))
    return Table(name, title, _caption(result, table), shown, numbers, styles)


def _cells(result: Evaluation, table: pd.DataFrame) -> dict[str, dict[str, str]]:
    """Each node's text, by heading."""
    formats: dict[str, tuple[str, Callable[[float], str]]] = {
        "features": ("Features", "{:,.0f}".format),
        "subjects": ("Subjects", partial(disclosure.part_of, total=result.dataset.sizes["subject"])),
        "p": ("Adjusted p", "{:.2g}".format),
        "selected": ("Selected", "{:.0%}".format),
        "weight": ("Weight", number),
        "mrm": ("MRM", "{:.3g}".format if table.get("mrm", pd.Series()).abs().max() < 0.1 else number),
        "nonzero": ("Non-zero", "{:,.0f}".format),
        "l2_norm": ("L2 norm", number),
        "alone": (f"{title_of(result.scorer.primary)} alone", number),
        "lost": (f"{title_of(result.stored_metric)} lost", number),
    }
    formats = {column: each for column, each in formats.items() if column in table}
    return {
        node: {heading: cell(row[column], show) for column, (heading, show) in formats.items()}
        for node, row in table.to_dict("index").items()
    }


def _summary_cells(run: pd.DataFrame) -> dict[str, str]:
    cells = {"Features": f"{run['features'].sum():,.0f}"}
    if "p" in run:
        cells["Adjusted p"] = cell(run["p"].min(), lambda p: f"≥{p:.2g}" if p < 0.995 else "1")
    if "selected" in run:
        cells["Selected"] = cell(run["selected"].max(), "≤{:.0%}".format)
    return cells


def cell(value: float, show: Callable[[float], str]) -> str:
    if pd.isna(value):
        return ""
    return show(value) if value else "0"


def _caption(result: Evaluation, table: pd.DataFrame) -> str:
    notes = {
        "p": "Adjusted p: a test for signal in it, adjusted for all views and branches.",
        "selected": "Selected: the share of fits whose prediction uses it.",
        "weight": f"Weight: the coefficient of its {child_output(result)}, in its parent.",
        "mrm": "MRM: the minority report measure.",
        "l2_norm": f"L2 norm: of its coefficients, {feature_unit(result.record['parameters']['standardize'])}.",
        "lost": "Lost: the fall in score if it is never collected.",
    }
    fits = f"Medians over {counted(result.record['fits'], 'outer fit')}."
    if result.is_validation:
        fits = "Subjects are those of this cohort. The rest describes the model as it was trained."
    elif result.record["fits"] == 1:
        fits = "From the one fit on the training subjects."
    return " ".join([fits, *(note for column, note in notes.items() if column in table)])
