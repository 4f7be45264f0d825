"""A table as column names and batches of cells, and how to find those names among a file's first rows."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from mvdask.errors import InputError
from mvdask.study.spec.records import Layout
from mvdask.study.tables.blocks import Block, ColumnBlock
from mvdask.study.tables.cells import as_text, tidy

TOP_ROWS = 40  # The header is looked for in this many rows that are not blank.
BATCH_CELLS = 2**21
ID_NAME = re.compile(r"[\w.#]*id\d?|subject|participant", re.IGNORECASE)
_ROW_NUMBER = re.compile(r"[1-9]\d{0,2}")  # R numbers its rows from 1, so even a subset starts low.

TextRows = list[list[str]]
Batches = Callable[[list[int]], Iterator[Block]]


@dataclass(frozen=True)
class Sheet:
    """A table in any format. `batches(places)` yields blocks that hold just those columns, in that order."""

    url: str
    names: list[str]
    batches: Batches
    first: int = 0  # The first column that holds anything.
    n_annotations: int = 0  # So many columns at the start describe the samples, where the format says so.
    is_by_feature: bool = False  # Whether the format has a row for each feature.


@dataclass(frozen=True)
class HeaderRow:
    """The row that names the columns."""

    place: int  # Among the file's rows.
    names: list[str]
    width: int  # The usual number of cells in a row.
    below: TextRows  # The first rows of that width below it.


def find_header(url: str, rows: TextRows, layout: Layout, id_name: str | None) -> HeaderRow:
    """Tell the header from titles and comments. `id_name` is a name that it is likely to hold."""
    start = (layout.header_row or 1) - 1
    filled = (i for i in range(start, len(rows)) if "".join(rows[i]).strip())
    top = {i: [tidy(cell) for cell in rows[i]] for i in itertools.islice(filled, TOP_ROWS)}
    if not top:
        raise InputError(f"{url} is empty. Export it again.")
    lengths = Counter(len(row) for row in top.values())
    width = max(lengths, key=lambda length: (length > 1, lengths[length], length))
    used = sorted({j for row in top.values() if len(row) == width for j, cell in enumerate(row) if cell})

    def could_be_header(row: list[str]) -> bool:
        has_unnamed_id = len(row) > used[0] and not row[used[0]]
        n_named = sum(map(bool, row)) + has_unnamed_id
        return abs(len(row) - width) <= 1 and 2 * n_named > len(used)

    candidates = [i for i, row in top.items() if could_be_header(row)]
    with_id = [i for i in candidates if id_name and id_name.casefold() in map(str.casefold, top[i])]
    place = min(top) if layout.header_row else (with_id or candidates or list(top))[0]
    names = top[place]
    if any(names[width:]):
        raise InputError(f"{url} has {len(names)} names in its header, but rows of {width} cells. Make them agree.")
    below = [row for i, row in top.items() if i > place and len(row) == width]
    return HeaderRow(place, names[:width], width, below)


def name_columns(url: str, header: HeaderRow, batches: Batches, id_name: str | None) -> Sheet:
    """Give every column its name.

    A header may be one name short for two reasons. R's write.table gives the row names none, so that each name
    belongs one column to the right. Or the rows end with a separator, and their last column is then empty.
    """
    names = header.names + [""] * (header.width - len(header.names))
    first = next(j for j in range(header.width) if any(row[j] for row in [names, *header.below]))
    sheet = Sheet(url, names, batches, first)
    if len(header.names) != header.width - 1 or not header.below:
        return sheet
    last_column = (as_text(batch.column(0)) for batch in batches([header.width - 1]))
    if any(row[-1] for row in header.below) or any(cells.null_count < len(cells) for cells in last_column):
        return replace(sheet, names=["", *header.names])
    if not starts_with_ids(header.names, header.below[0], id_name):
        raise InputError(
            f"{url} has one name fewer than its rows have cells, and its last column is empty. If the first column "
            "holds R's row names, start the header with a separator. Otherwise end the header with one."
        )
    return sheet


def starts_with_ids(names: list[str], first_row: list[str], id_name: str | None) -> bool:
    """Return whether the first name is plainly that of the ids, and stands above no row number."""
    is_id_name = names[0].casefold() == (id_name or "").casefold() or ID_NAME.fullmatch(names[0])
    return bool(is_id_name) and not _ROW_NUMBER.fullmatch(first_row[0])


def sheet_of_rows(url: str, rows: TextRows, layout: Layout, id_name: str | None) -> Sheet:
    """Make a sheet of a table that has been read whole."""
    header = find_header(url, rows, layout, id_name)
    body = [row for row in rows[header.place + 1 :] if "".join(row).strip()]
    for row in body:
        if len(row) != header.width:
            raise unequal_row(url, len(row), header.width, " ".join(row))

    def batches(places: list[int]) -> Iterator[Block]:
        yield ColumnBlock([pa.array([row[j] or None for row in body], pa.string()) for j in places])

    return name_columns(url, header, batches, id_name)


def read_text(sheet: Sheet, places: list[int]) -> list[pa.Array]:
    """Read some whole columns as text, null where empty."""
    in_block = {place: k for k, place in enumerate(sorted(set(places)))}
    pieces = [[as_text(block.column(in_block[j])) for j in places] for block in sheet.batches(list(in_block))]
    return [pa.concat_arrays(own) for own in zip(*pieces)] or [pa.array([], pa.string())] * len(places)


def unequal_row(url: str, n_cells: int, width: int, text: str) -> InputError:
    return InputError(
        f"{url} has a row with {n_cells} cells, not {width}: {text[:60]!r}. Complete the row, or remove it."
    )
