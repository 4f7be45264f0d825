"""The pieces that a report is made of."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import pandas as pd
from matplotlib.axes import Axes

from mvdask.report import canvas


@dataclass(frozen=True)
class Picture:
    name: str  # of its files; never a user's text
    title: str
    caption: str
    svg: bytes
    numbers: pd.DataFrame
    wide: bool
    ax: Axes

    @staticmethod
    def draw(name: str, title: str, caption: str, plot: Callable[..., Axes], *args: object) -> "Picture":
        ax = plot(*args, ax=canvas.blank_axes())
        if ax.get_title("left").endswith(" shown"):
            caption += " The CSV has more."
        wide = canvas.figure_of(ax).get_figwidth() > canvas.WIDE / 2 + 0.1
        return Picture(name, title, caption, canvas.to_svg(ax), canvas.numbers_of(ax), wide, ax)


@dataclass(frozen=True)
class TreeRow:
    """How a row of the view tree is drawn."""

    depth: int
    colour: str
    share: float  # of the outer fits that used it
    branch: bool


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    text: pd.DataFrame  # as shown
    numbers: pd.DataFrame
    nodes: list[TreeRow] | None = None


@dataclass(frozen=True)
class Fold:
    """Figures and tables that stay closed until the reader opens them."""

    title: str
    blocks: Sequence[Picture | Table]
    opens_in_print: bool = True  # Otherwise only its title is printed.


Block = Picture | Table | Fold


def unfolded(blocks: Iterable[Block]) -> list[Picture | Table]:
    return [each for block in blocks for each in (block.blocks if isinstance(block, Fold) else [block])]


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    blocks: list[Block] = field(default_factory=list)


@dataclass(frozen=True)
class Card:
    """A headline number at the top of the page."""

    title: str
    value: str
    interval: str
    note: str  # Under which condition it holds, if any.
