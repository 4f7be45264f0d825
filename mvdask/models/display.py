"""A table of nodes, drawn as a tree for terminals and for notebooks."""

from html import escape

import numpy as np
import pandas as pd
import xarray as xr

from mvdask.cohort.hierarchy import ROOT, Hierarchy, parent_of
from mvdask.cohort.inputs import from_cohort
from mvdask.cohort.views import Data

COUNTS = ["features", "subjects", "absent", "empty_cells"]
_HEADINGS = {"empty_cells": "empty cells", "mrm": "MRM", "nonzero": "non-zero", "l2_norm": "L2 norm"}
_FORMATS = {"lambda": "{:.3g}", "weight": "{:.3f}", "mrm": "{:.3f}", "l2_norm": "{:.3g}"}
MOST_LISTED_VALUES = 8  # of a subject variable


def count_table(data: Data, empty_cells: dict[str, int]) -> pd.DataFrame:
    """For every node: its features, the subjects who have and who lack it, and its empty cells."""
    hierarchy = Hierarchy(data.views)
    present = {path: view.reader.present for path, view in data.views.items()}
    sizes = {path: np.array([view.reader.n_features, empty_cells[path]]) for path, view in data.views.items()}
    for path in hierarchy.branches_upward():
        present[path] = np.any([present[child] for child in hierarchy.children[path]], axis=0)
        sizes[path] = np.sum([sizes[child] for child in hierarchy.children[path]], axis=0)
    paths = pd.Index([ROOT, *hierarchy.walk()], name="path")
    rows = [(sizes[path][0], present[path].sum(), (~present[path]).sum(), sizes[path][1]) for path in paths]
    return pd.DataFrame(rows, paths, COUNTS)


def describe_cohort(cohort: xr.DataTree) -> str:
    """A cohort's subject variables and its tree of views, as text."""
    data = from_cohort(cohort)
    lines = [f"{len(data.subjects):,} subjects, {len(data.views):,} views."]
    for name, column in data.variables.items():
        if column.nunique() <= MOST_LISTED_VALUES:
            summary = ", ".join(f"{label} {count:,}" for label, count in column.value_counts().sort_index().items())
        elif pd.api.types.is_numeric_dtype(column):
            summary = f"mean {column.mean():.4g}, SD {column.std():.4g}"
        else:
            summary = f"{column.nunique():,} values"
        lines.append(f"  {name}: {summary}" + (f"; missing {column.isna().sum():,}" if column.hasnans else ""))
    empty_cells = {path: cohort["views"][path].attrs["empty_cells"] for path in data.views}
    return tree_text(lines, count_table(data, empty_cells))


def _tree_labels(paths: list[str]) -> list[str]:
    """Each node's name behind the lines that join it to the tree. `paths` lists each branch before its children."""
    last = {parent_of(path): path for path in paths if path != ROOT}
    stems = {ROOT: ""}
    labels = []
    for path in paths:
        if path == ROOT:
            labels.append("(all)")
            continue
        stem = stems[parent_of(path)]
        is_last = last[parent_of(path)] == path
        stems[path] = stem + ("   " if is_last else "|  ")
        labels.append(f"{stem}{'`-' if is_last else '|-'} {path.rpartition('/')[2]}")
    return labels


def _cells(table: pd.DataFrame) -> list[list[str]]:
    """The heading and the rows. Counts of what is missing appear only if something is."""
    table = table.drop(columns=[name for name in ("absent", "empty_cells") if name in table and not table[name].any()])
    columns = [["", *_tree_labels(list(table.index))]]
    for name, values in table.items():
        kind, _, label = (name, "", "") if name in _HEADINGS else str(name).partition("_")  # as in "mrm_AD"
        heading = f"{_HEADINGS.get(kind, kind)} {label}".strip()
        columns.append([heading, *(_cell(value, _FORMATS.get(kind, "{:,}")) for value in values)])
    return [list(row) for row in zip(*columns)]


def _cell(value: float, pattern: str) -> str:
    if pd.isna(value):
        return ""
    return "0" if value == 0 else pattern.format(value)


def tree_text(headline: list[str], table: pd.DataFrame) -> str:
    """A table with a row for each node, under some lines of text."""
    rows = _cells(table)
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows]
    return "\n".join([*headline, "", *lines])


def tree_html(headline: list[str], table: pd.DataFrame) -> str:
    """The same as `tree_text`, for a notebook. Nodes without weight are dimmed."""
    heading, *rows = _cells(table)
    body = []
    for row, weight in zip(rows, table.get("weight", np.ones(len(rows)))):
        label = f'<td style="text-align:left;white-space:pre;font-family:monospace">{escape(row[0])}</td>'
        style = ' style="opacity:0.5"' if weight == 0 else ""
        body.append(f"<tr{style}>{label}{''.join(f'<td>{escape(cell)}</td>' for cell in row[1:])}</tr>")
    head = "".join(f"<th>{escape(cell)}</th>" for cell in heading)
    intro = "<br>".join(map(escape, headline))
    return f"<div><p>{intro}</p><table><thead><tr>{head}</tr></thead><tbody>{''.join(body)}</tbody></table></div>"
