"""A multi-class model's decisions, step by step, for terminals and for notebooks."""

from html import escape
from typing import Any

import pandas as pd


def _steps(table: pd.DataFrame) -> list[tuple[str, str, str]]:
    """For each row of `summary()`: the question, the tests that it needs, and how it is answered."""
    steps, done = [], set[str]()
    for number, level in table.iterrows():
        rest = ", ".join(map(str, level["rest"]))
        question = rest if pd.isna(level["split_off"]) else f"{level['split_off']} against {rest}"
        tests, new = ", ".join(level["modalities"]) or "none", [p for p in level["modalities"] if p not in done]
        if done and len(new) < len(level["modalities"]):
            tests += f" (new: {', '.join(new) or 'none'})"
        done |= set(new)
        steps.append((f"Step {number}: {question}", tests, _settings(level)))
    return steps


def _settings(level: Any) -> str:
    parts = [f"AUC {level['auc']:.3f} on {level['subjects']:,} subjects"]
    if pd.notna(level["dimensions"]):
        parts.append(f"{level['dimensions']} dimension{'s' * (level['dimensions'] != 1)}")
    if pd.notna(level["shrinkage"]):
        parts.append(f"shrinkage {level['shrinkage']:g}")
    return ", ".join(parts)


def _footer(table: pd.DataFrame, modalities: list[str]) -> list[str]:
    unused = [path for path in modalities if not any(path in paths for paths in table["modalities"])]
    caution = "These AUCs also chose the model, so they are optimistic: use evaluate for an estimate."
    return [f"Not needed: {', '.join(unused)}.", caution] if unused else [caution]


def steps_text(headline: list[str], table: pd.DataFrame, modalities: list[str]) -> str:
    steps = [f"{question}\n    tests: {tests}\n    {settings}" for question, tests, settings in _steps(table)]
    return "\n".join([*headline, "", *steps, "", *_footer(table, modalities)])


def steps_html(headline: list[str], table: pd.DataFrame, modalities: list[str]) -> str:
    steps = pd.DataFrame(_steps(table), columns=["decision", "tests", "fit"]).to_html(index=False, border=0)
    above, below = ("<br>".join(map(escape, lines)) for lines in (headline, _footer(table, modalities)))
    return f"<div><p>{above}</p>{steps}<p>{below}</p></div>"
