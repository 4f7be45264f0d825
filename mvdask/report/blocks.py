"""The pieces that a report is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from mvdask.report import canvas


@dataclass(frozen=True)
class Picture:
    name: str  # of its files; never a user's text
    title: str
    caption: str
    svg: bytes
    numbers: pd.DataFrame
    wide: bool

    @staticmethod
    def draw(name: str, title: str, caption: str, plot: Callable[..., Any], *args: Any) -> "Picture":
        ax = plot(*args, ax=canvas.blank_axes())
        if ax.get_title("left"):
            caption += " Only the largest are drawn; the CSV has all."
        wide = ax.figure.get_figwidth() > canvas.WIDE / 2 + 0.1
        return Picture(name, title, caption, canvas.to_svg(ax), canvas.numbers_of(ax), wide)


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    text: pd.DataFrame  # as shown
    numbers: pd.DataFrame
    nodes: list[dict[str, Any]] | None = None  # for a tree: each row's depth, colour and bar
    folded: bool = False


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    blocks: list[Picture | Table] = field(default_factory=list)
