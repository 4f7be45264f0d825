"""What all figures share: their axes, colours and labels, the numbers behind them, and the way to SVG."""

import contextlib
import io
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast
from weakref import WeakKeyDictionary

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mvdask.errors import InputError
from mvdask.runtime import files

# Okabe and Ito's colours, which colour-blind readers can tell apart. The first three follow the StaPLR paper.
PALETTE = ("#d55e00", "#009e73", "#0072b2", "#cc79a7", "#e69f00", "#56b4e9", "#6b4c9a", "#8c6d31")
INK = "#1f2933"
MUTED = "#52606d"
BLUE = "#0072b2"
GREY = "#7b8794"
FAINT = "#e4e7eb"
DIVERGING = matplotlib.colormaps["RdBu_r"]
RISE = "#c43c3c"
FALL = "#3783bb"
FONT_SIZE = 9
WIDE = 8.4  # inches
NARROW = 4.6
NARROWEST_PLOT = 2.0
SQUARE = (4.1, 4.0)
LETTERS_PER_INCH = 11
FEW_ROWS = 12
MOST_ROWS = 48
REPORT_DPI = 200
JOURNAL_DPI = 600
_NO_DATE: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
_ABOVE: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": 4, "borderaxespad": 0.2}
_RESIZABLE = "mvdask"
_numbers: WeakKeyDictionary[Axes, pd.DataFrame] = WeakKeyDictionary()


def blank_axes() -> Axes:
    """Axes that pyplot does not know of, whose figure takes the size that its plot asks for."""
    figure = Figure(layout="constrained")
    figure.set_label(_RESIZABLE)
    return figure.add_subplot()


def figure_of(ax: Axes) -> Figure:
    return cast(Figure, ax.get_figure(root=True))


def start(ax: Axes | None, size: tuple[float, float]) -> Axes:
    """The caller's axes, or new ones of this size, in the report's style."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    elif _is_resizable(ax):
        figure_of(ax).set_size_inches(size)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_color(GREY)
    ax.tick_params(labelsize=FONT_SIZE, color=GREY)
    ax.set_axisbelow(True)
    return ax


def _is_resizable(ax: Axes) -> bool:
    return figure_of(ax).get_label() == _RESIZABLE


def start_picture(ax: Axes | None, size: tuple[float, float]) -> Axes:
    """Invisible axes to hold panels. nilearn fixes its panels' places, so the layout is fixed first."""
    fills_figure = ax is None or _is_resizable(ax)
    ax = start(ax, size)
    ax.set_axis_off()
    _fix_layout(figure_of(ax))
    if fills_figure:
        ax.set_position((0, 0, 1, 1))
    return ax


def panel(ax: Axes, bounds: tuple[float, float, float, float], projection: str | None = None) -> Axes:
    """New axes over a part of `ax`, given by its left, bottom, width and height as shares."""
    whole = ax.get_position()
    left, bottom, width, height = np.multiply(bounds, [whole.width, whole.height] * 2)
    return ax.figure.add_axes((whole.x0 + left, whole.y0 + bottom, width, height), projection=projection)


def finish(ax: Axes, numbers: pd.DataFrame, xlabel: str = "", ylabel: str = "") -> Axes:
    """Label the axes, and keep the numbers behind them."""
    ax.set_xlabel(literal(xlabel, int(LETTERS_PER_INCH * figure_of(ax).get_figwidth())), size=FONT_SIZE + 1)
    ax.set_ylabel(literal(ylabel), size=FONT_SIZE + 1)
    _numbers[ax] = numbers
    return ax


def numbers_of(ax: Axes) -> pd.DataFrame:
    """The table behind a figure, with any rows that it had no room for.

    Parameters
    ----------
    ax
        What a `plot_` function returned.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> report.numbers_of(report.plot_mrm(result))
    """
    if ax not in _numbers:
        raise InputError("These axes were not drawn by mvdask.report. Pass what a plot_ function returned.")
    return _numbers[ax]


def short(name: object, limit: int) -> str:
    """A user's text as one line of at most `limit` letters."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return text if len(text) <= limit else f"{text[: limit // 3]}…{text[limit // 3 + 1 - limit :]}"


def literal(name: object, limit: int = 44) -> str:
    """A user's text as one short line that Matplotlib does not read as mathematics."""
    return short(name, limit).replace("$", r"\$")


def branch_colours(views: Iterable[str]) -> dict[str, str]:
    """A colour for each child of the root, or the same for all if there are too many to tell apart."""
    tops = list(dict.fromkeys(view.partition("/")[0] for view in views))
    return dict(zip(tops, PALETTE)) if len(tops) <= len(PALETTE) else dict.fromkeys(tops, BLUE)


def legend(ax: Axes, colours: dict[str, str], corner: str | None = None) -> None:
    """A key to the colours: in a corner such as "lower right", or else above the axes."""
    handles = [Patch(color=colour) for colour in colours.values()]
    place = {"loc": corner} if corner else _ABOVE
    ax.legend(handles, list(colours), frameon=False, fontsize=FONT_SIZE, handlelength=0.8, **place)


def line_legend(ax: Axes) -> None:
    """A key to the labelled lines, above the axes."""
    ax.legend(frameon=False, fontsize=FONT_SIZE, handlelength=1.6, **_ABOVE)


def draw_diagonal(ax: Axes, low: float, high: float) -> None:
    """The line of perfect agreement, on square axes."""
    margin = 0.02 * (high - low) or 1
    ax.plot([low, high], [low, high], color=GREY, linewidth=0.8, linestyle="--", zorder=1)
    ax.set(xlim=(low - margin, high + margin), ylim=(low - margin, high + margin), aspect="equal")
    ax.locator_params(nbins=6)


def start_rows(
    ax: Axes | None,
    names: Sequence[object],
    notes: Sequence[str],
    out_of: int = 0,
    row_height: float = 0.25,
    width: float = WIDE,
) -> Axes:
    """Axes with a named row for each item, top down, and a note at the right of each."""
    ax = start(ax, (width, 0.9 + len(names) * (0.2 if len(names) > FEW_ROWS else row_height)))
    if out_of > len(names):
        ax.set_title(f"{len(names)} of {out_of:,} shown", loc="left", size=FONT_SIZE, color=MUTED)
    ax.set_yticks(range(len(names)), [literal(name) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.grid(axis="x", color=FAINT)
    for row, note in enumerate(notes):
        ax.text(1.015, row, note, transform=ax.get_yaxis_transform(), va="center", size=FONT_SIZE, color=MUTED)
    return ax


def draw_intervals(ax: Axes, table: pd.DataFrame, colours: str | Sequence[str] = BLUE) -> None:
    """A dot at each row's `mean`, on a line from its `low` to its `high`."""
    rows = np.arange(len(table))
    ax.hlines(rows, table["low"], table["high"], colors=colours, linewidth=1.6)
    ax.scatter(table["mean"], rows, c=colours, s=26, zorder=3)


def draw_cells(ax: Axes, shades: np.ndarray, text: np.ndarray) -> None:
    """A table of (rows, columns), top down. Each cell is centred on whole numbers, and shaded from 0 to 1."""
    rows, columns = (np.arange(count + 1) - 0.5 for count in shades.shape)
    ax.pcolormesh(columns, rows, shades, cmap="Blues", vmin=0, vmax=1, edgecolors="white")
    for (row, column), shade in np.ndenumerate(shades):
        colour = "white" if shade > 0.55 else INK
        ax.text(column, row, str(text[row, column]), ha="center", va="center", color=colour, size=FONT_SIZE)
    ax.set_ylim(rows[-1], rows[0])
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)


def largest(size: pd.Series) -> pd.Index:
    """As many items as a figure has rows for, in their own order. A long figure leaves out those of size zero."""
    if len(size) > FEW_ROWS and (size > 0).any():
        size = size[size > 0]
    kept = size.fillna(-np.inf).nlargest(MOST_ROWS).index
    return size.index[size.index.isin(kept)]


def _fix_layout(figure: Figure) -> None:
    """Lay the figure out now, or saving would draw it all twice."""
    engine = figure.get_layout_engine()
    if engine is not None:
        engine.execute(figure)
    figure.set_layout_engine(None)


def to_svg(ax: Axes) -> bytes:
    """The figure of a report, which is drawn once."""
    with _without_glyph_warnings():
        _fix_layout(figure_of(ax))
    return _to_bytes(ax, "svg", REPORT_DPI)


def to_narrow_svg(ax: Axes) -> bytes | None:
    """A wide chart laid out again for a phone, after `to_svg`. Maps and diagrams have no such form."""
    figure = figure_of(ax)
    is_map = bool(ax.images) or any(isinstance(each, QuadMesh) for each in ax.collections)
    if is_map or not ax.axison or figure.get_figwidth() != WIDE:
        return None
    key = ax.get_legend()
    with _without_glyph_warnings():
        plot = max(NARROWEST_PLOT, key.get_window_extent().width / figure.dpi if key else 0)
    if key and ax.get_title("left"):  # They no longer fit side by side.
        ax.set_title(ax.get_title("left"), loc="left", ha="right", size=FONT_SIZE, color=MUTED)
    labels = WIDE * (1 - ax.get_position().width)
    figure.set_figwidth(max(NARROW, labels + plot))
    figure.set_layout_engine("constrained")
    return to_svg(ax)


def save_figure(ax: Axes, path: str | os.PathLike[str]) -> str:
    """Write a figure for a journal: its text stays editable, and its pictures have 600 dots per inch.

    Parameters
    ----------
    ax
        What a `plot_` function returned.
    path
        A file or URL that ends in .svg, .pdf or .png.

    Returns
    -------
    str
        Where the figure is.

    Examples
    --------
    >>> report.save_figure(report.plot_mrm(result), "figure.pdf")
    """
    url = files.locate(path)
    extension = url.rpartition(".")[2].lower()
    if extension not in _NO_DATE:
        raise InputError(f"A figure's name must end in .svg, .pdf or .png, and {url} does not.")
    files.write_bytes(url, _to_bytes(ax, extension, JOURNAL_DPI))
    return url


def _to_bytes(ax: Axes, extension: str, dpi: int) -> bytes:
    """Text stays text, for editors and for scripts that Matplotlib's own font lacks. Reruns give the same bytes."""
    buffer = io.BytesIO()
    quiet = _without_glyph_warnings() if extension == "svg" else contextlib.nullcontext()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mvdask", "pdf.fonttype": 42}), quiet:
        figure_of(ax).savefig(buffer, format=extension, dpi=dpi, metadata=_NO_DATE[extension])
    return buffer.getvalue()


@contextlib.contextmanager
def _without_glyph_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield
