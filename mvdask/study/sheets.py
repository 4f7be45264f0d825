"""A table's file as a header and batches of cells, whatever its format. Text stays text here."""

import contextlib
import csv
import datetime
import io
import itertools
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mvdask.errors import InputError, some
from mvdask.runtime import files
from mvdask.study import sources
from mvdask.study.cells import as_text, tidy
from mvdask.study.spec import Layout

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
TOP_ROWS = 40  # the header is looked for in this many rows that are not blank
MAX_LINE_CHARS = 2**26
BLOCK_BYTES = 2**22
BATCH_CELLS = 2**21
TRANSPOSED_CELLS = 2**24
ENCODING_BYTES = 2**20
_NAME_ENCODING = 'Save it as UTF-8, or name its encoding, as in encoding = "cp1252".'

Rows = list[list[str]]


@dataclass(frozen=True)
class Sheet:
    """`batches(places)` yields tables that hold just those columns, in that order."""

    url: str
    names: list[str]
    batches: Callable[[list[int]], Iterator[pa.Table]]
    first: int = 0  # the first column that holds anything


def open_sheet(url: str, layout: Layout, id_name: str | None = None) -> Sheet:
    """Read a table's header. `id_name` is a column name that helps to tell the header from a title."""
    if sources.suffix(url) in (".parquet", ".pq"):
        sheet = _parquet_sheet(url)
    elif sources.suffix(url) in WORKBOOKS:
        sheet = _sheet_of_rows(url, workbook_rows(url, layout), layout, id_name)
    else:
        sheet = _text_sheet(url, layout, id_name)
    return _transposed(sheet) if layout.transpose else sheet


def encoding_of(url: str) -> str:
    with sources.opened(url) as file:
        head = file.read(ENCODING_BYTES)
    whole_letters = head.rstrip(bytes(range(128, 256))) if len(head) == ENCODING_BYTES else head
    return sources.decoded(whole_letters)[1]


@contextlib.contextmanager
def text_lines(url: str, encoding: str, advice: str = _NAME_ENCODING) -> Iterator[Iterator[str]]:
    with sources.opened(url) as file, _decoding(url, encoding, advice):
        text = io.TextIOWrapper(file, "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding)
        yield iter(partial(text.readline, MAX_LINE_CHARS), "")


@contextlib.contextmanager
def _decoding(url: str, encoding: str, advice: str = _NAME_ENCODING) -> Iterator[None]:
    try:
        yield
    except (UnicodeError, pa.ArrowInvalid, csv.Error) as error:
        if not isinstance(error, UnicodeError) and "UTF8" not in str(error):
            raise InputError(f"{url} is not a readable table ({str(error)[:200]}). Check its quotes.") from None
        raise InputError(f"{url} is not {encoding} text. {advice}") from None


def _text_sheet(url: str, layout: Layout, id_name: str | None) -> Sheet:
    top, filled, encoding = [], 0, layout.encoding or encoding_of(url)
    with text_lines(url, encoding) as lines:
        for line in lines:
            top.append(line)
            filled += bool(line.strip())
            if filled >= TOP_ROWS and len(top) > (layout.header_row or 0) or len(line) == MAX_LINE_CHARS:
                break
    separator = layout.separator or _separator(url, top[(layout.header_row or 1) - 1 :])
    if separator == " ":  # runs of spaces, which Arrow does not split
        with text_lines(url, encoding) as lines:
            rows = list(csv.reader((line.strip() for line in lines), delimiter=" ", skipinitialspace=True))
        return _sheet_of_rows(url, rows, layout, id_name)
    with _decoding(url, encoding):
        reader = csv.reader(top, delimiter=separator)
        ending_on = [(reader.line_num, row) for row in reader]
    place, names, first = _header(url, [row for _, row in ending_on], layout, id_name)
    skipped = ending_on[place][0]
    block = max(BLOCK_BYTES, 8 * max(map(len, top)))
    options = {"skip_rows": skipped, "block_size": block, "encoding": encoding}
    has_rows = any(line.strip() for line in top[skipped:])
    batches = partial(_text_batches, url, separator, len(names), options) if has_rows else lambda _: iter(())
    return Sheet(url, names, batches, first)


@cache
def _database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def _separator(url: str, lines: list[str]) -> str:
    """DuckDB's verdict on the first lines. It knows no spaces, so those are left when it sees one column."""
    lines = [line for line in lines if line.strip() and not line.startswith(("# ", "##", "```"))]
    if not lines:
        return ","
    with tempfile.TemporaryDirectory() as folder, _database().cursor() as database:
        with open(sample := os.path.join(folder, "top.csv"), "w", encoding="utf-8") as file:
            file.writelines(lines)
        query = (
            "select Delimiter from sniff_csv(?, all_varchar=true, comment='', quote='\"', escape='\"', "
            "ignore_errors=?, max_line_size=?) where len(Columns) > 1"
        )
        for lenient in (False, True):  # the second look gets past a faulty row, so that reading can name it
            with contextlib.suppress(duckdb.Error):
                if found := database.execute(query, [sample, lenient, 4 * max(map(len, lines)) + 2**16]).fetchall():
                    return found[0][0]
    if any(mark in lines[-1] for mark in ",;\t|"):
        raise InputError(
            f"{url} has rows of unequal length, so its separator is unclear. "
            'Give every row the same cells, or name it, as in separator = ",".'
        )
    return " " if " " in lines[-1].strip() else ","


def _header(url: str, rows: Rows, layout: Layout, id_name: str | None) -> tuple[int, list[str], int]:
    """The header's place among the rows, a name for every column, and the first column in use."""
    start = (layout.header_row or 1) - 1
    full = ((i, [tidy(cell) for cell in row]) for i, row in enumerate(rows) if i >= start and "".join(row).strip())
    top = dict(itertools.islice(full, TOP_ROWS))
    if not top:
        raise InputError(f"{url} is empty. Export it again.")
    lengths = Counter(len(row) for row in top.values())
    width = max(lengths, key=lambda length: (length > 1, lengths[length], length))
    used = sorted({j for row in top.values() if len(row) == width for j, cell in enumerate(row) if cell})

    def could_be_header(row: list[str]) -> bool:
        named = sum(map(bool, row)) + (len(row) > used[0] and not row[used[0]])  # the id column may lack a name
        return abs(len(row) - width) <= 1 and 2 * named > len(used)

    candidates = [i for i, row in top.items() if could_be_header(row)]
    with_id = [i for i in candidates if id_name and id_name.casefold() in map(str.casefold, top[i])]
    place = min(top) if layout.header_row else (with_id or candidates or list(top))[0]
    names, below = top[place], [row for i, row in top.items() if i > place and len(row) == width]
    if len(names) == width - 1 and all(row[-1] for row in below):
        names = ["", *names]  # R's write.table leaves out the name of its first column
    if any(names[width:]):
        raise InputError(f"{url} has {len(names)} names in its header, but rows of {width} cells. Make them agree.")
    names = (names + [""] * width)[:width]
    return place, names, min(j for row in [names, *below] for j, cell in enumerate(row) if cell)


def _text_batches(
    url: str, separator: str, width: int, options: dict[str, Any], places: list[int]
) -> Iterator[pa.Table]:
    misfits = []

    def on_misfit(row: Any) -> str:
        if not row.text.replace(separator, "").strip() or row.text.startswith("#"):
            return "skip"
        misfits.append(f"a row with {row.actual_columns} cells, not {width}: {row.text[:60]!r}")
        return "error"

    last = str(width - 1)
    wanted = list(dict.fromkeys([*map(str, places), last]))
    with sources.opened(url) as file, _decoding(url, options["encoding"]):
        plain = files.is_local(url) and not sources.is_gzipped(url) and sources.split_zip(url)[1] is None
        try:
            reader = pyarrow.csv.open_csv(
                pa.OSFile(url) if plain else file,
                pyarrow.csv.ReadOptions(column_names=list(map(str, range(width))), use_threads=False, **options),
                pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=on_misfit),
                pyarrow.csv.ConvertOptions(
                    include_columns=wanted,
                    column_types=dict.fromkeys(wanted, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
            for table in _gathered(reader):
                _refuse_open_quote(url, table[last], separator, width)
                yield table.select(range(len(places)))
        except pa.ArrowInvalid:
            if misfits:
                raise InputError(f"{url} has {misfits[0]}. Complete the row, or remove it.") from None
            raise


def _refuse_open_quote(url: str, last_column: Any, separator: str, width: int) -> None:
    """A quote left open in the last column swallows the rows below it, and no row looks short."""
    for cell in last_column.filter(pc.match_substring_regex(last_column, r"[\r\n]")).to_pylist():
        if any(line.count(separator) >= width - 1 for line in cell.splitlines()[1:]):
            raise InputError(f"{url} has a quote that is never closed, before {cell[:40]!r}. Close or remove it.")


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Join small batches: a few columns of a wide table come only a few rows at a time."""
    held, cells = [], 0
    for batch in batches:
        held.append(batch)
        cells += batch.num_rows * batch.num_columns
        if cells >= BATCH_CELLS:
            yield pa.Table.from_batches(held).combine_chunks()
            held, cells = [], 0
    if cells:
        yield pa.Table.from_batches(held).combine_chunks()


def _table(columns: list[Any]) -> pa.Table:
    return pa.table(columns, names=list(map(str, range(len(columns)))))


def _sheet_of_rows(url: str, rows: Rows, layout: Layout, id_name: str | None) -> Sheet:
    place, names, first = _header(url, rows, layout, id_name)
    body = [row for row in rows[place + 1 :] if "".join(row).strip()]
    if misfit := next((row for row in body if len(row) != len(names)), None):
        raise InputError(
            f"{url} has a row with {len(misfit)} cells, not {len(names)}: {' '.join(misfit)[:60]!r}. "
            "Complete the row, or remove it."
        )

    def batches(places: list[int]) -> Iterator[pa.Table]:
        yield _table([pa.array([row[j] or None for row in body], pa.string()) for j in places])

    return Sheet(url, names, batches, first)


def workbook_rows(url: str, layout: Layout) -> Rows:
    """The cells of a workbook's chosen sheet, or of its only sheet with a table, as text."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with sources.opened(url) as file:
            book = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        wanted = [name for name in book.sheet_names if (layout.sheet or name).casefold() == name.casefold()]
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in wanted]
    except CalamineError as error:
        raise InputError(f"{url} is not a readable workbook ({error}). Save it again as .xlsx or CSV.") from None
    sheets = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1] or sheets[:1]
    if len(sheets) != 1:
        raise InputError(f'{url} has the sheets {some(book.sheet_names, 10)}. Name one of them with sheet = "...".')
    return [[_cell_text(cell, layout) for cell in row] for row in sheets[0].to_python(skip_empty_area=False)]


def _cell_text(cell: Any, layout: Layout) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", layout.decimal or ".")
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


@contextlib.contextmanager
def _parquet_file(url: str) -> Iterator[Any]:
    from pyarrow import parquet

    with sources.opened(url) as file:
        try:
            yield parquet.ParquetFile(file, pre_buffer=False, buffer_size=2**16)
        except pa.ArrowException as error:
            raise InputError(f"{url} is not a readable Parquet file ({error}). Export it again.") from None


def _parquet_sheet(url: str) -> Sheet:
    with _parquet_file(url) as file:
        schema = file.schema_arrow
    stored = schema.names
    # pandas stores a frame's index, which is its first column to the eye, last.
    index = [name for name in (schema.pandas_metadata or {}).get("index_columns", []) if name in stored]
    row_numbers = index == ["__index_level_0__"] and pa.types.is_integer(schema.field(index[0]).type)
    first = stored.index(index[0]) if index and not row_numbers else 0

    def batches(places: list[int]) -> Iterator[pa.Table]:
        with _parquet_file(url) as file:
            names = [stored[j] for j in places]
            for batch in file.iter_batches(max(1, BATCH_CELLS // len(names)), columns=names, use_threads=False):
                yield pa.Table.from_batches([batch.select(names)])

    return Sheet(url, ["" if name.startswith("__index_level_") else tidy(name) for name in stored], batches, first)


def _transposed(sheet: Sheet) -> Sheet:
    """A features-by-samples table, turned. A large one is read again for each batch of samples."""
    labels = [name for batch in sheet.batches([sheet.first]) for name in as_text(batch.column(0)).to_pylist()]
    samples = [j for j, name in enumerate(sheet.names) if name and j != sheet.first]

    def batches(places: list[int]) -> Iterator[pa.Table]:
        rows = np.array([j - 1 for j in places if j], int)
        step = max(1, TRANSPOSED_CELLS // max(1, len(labels)))
        for group in (samples[start : start + step] for start in range(0, len(samples), step)):
            chosen = pa.concat_tables(sheet.batches(group)).take(rows)
            by_sample = pa.concat_arrays([as_text(column) for column in chosen.columns])
            by_feature = by_sample.take(np.arange(len(by_sample)).reshape(len(group), -1).T.ravel())
            pieces = (by_feature.slice(i * len(group), len(group)) for i in range(len(rows)))
            yield _table([next(pieces) if j else pa.array([sheet.names[k] for k in group]) for j in places])

    if not labels:
        raise InputError(f"{sheet.url} has no rows below its header. Export it again.")
    return Sheet(sheet.url, [sheet.names[sheet.first], *(name or "" for name in labels)], batches)
