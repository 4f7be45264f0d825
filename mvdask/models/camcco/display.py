"""A multi-class model's decisions, step by step, for terminals and for notebooks."""

from html import escape
from typing import NamedTuple

import pandas as pd

from mvdask.errors import counted


class _Step(NamedTuple):
    decision: str  # which class is told from which
    tests: str
    fit: str


def _steps(summary: pd.DataFrame) -> list[_Step]:
    steps = []
    earlier: set[str] = set()
    for number, level in summary.iterrows():
        rest = ", ".join(map(str, level["rest"]))
        question = rest if pd.isna(level["split_off"]) else f"{level['split_off']} against {rest}"
        steps.append(_Step(f"Step {number}: {question}", _tests(level["modalities"], earlier), _settings(level)))
        earlier.update(level["modalities"])
    return steps


def _tests(modalities: list[str], earlier: set[str]) -> str:
    """The step's modalities, and which are new if an earlier step needed some of them."""
    text = ", ".join(modalities) or "none"
    new = [path for path in modalities if path not in earlier]
    return text if len(new) == len(modalities) else f"{text} (new: {', '.join(new) or 'none'})"


def _settings(level: pd.Series) -> str:
    parts = [f"AUC {level['auc']:.3f} on {level['subjects']:,} subjects"]
    if pd.notna(level["dimensions"]):
        parts.append(counted(level["dimensions"], "dimension"))
    if pd.notna(level["shrinkage"]):
        parts.append(f"shrinkage {level['shrinkage']:g}")
    return ", ".join(parts)


def _footer(summary: pd.DataFrame, modalities: list[str]) -> list[str]:
    used = {path for paths in summary["modalities"] for path in paths}
    unused = [path for path in modalities if path not in used]
    caution = "These AUCs also chose the model, so they are optimistic: use evaluate for an estimate."
    return [f"Not needed: {', '.join(unused)}.", caution] if unused else [caution]


def steps_text(headline: list[str], summary: pd.DataFrame, modalities: list[str]) -> str:
    steps = [f"{step.decision}\n    tests: {step.tests}\n    {step.fit}" for step in _steps(summary)]
    return "\n".join([*headline, "", *steps, "", *_footer(summary, modalities)])


def steps_html(headline: list[str], summary: pd.DataFrame, modalities: list[str]) -> str:
    steps = pd.DataFrame(_steps(summary)).to_html(index=False, border=0)
    return f"<div>{_paragraph(headline)}{steps}{_paragraph(_footer(summary, modalities))}</div>"


def _paragraph(lines: list[str]) -> str:
    return f"<p>{'<br>'.join(map(escape, lines))}</p>"
