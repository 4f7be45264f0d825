"""Tables as text with a separator: CSV, TSV, and columns between spaces."""

import contextlib
import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import IO

import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mvdask.errors import InputError
from mvdask.study import sources
from mvdask.study.spec.records import Layout
from mvdask.study.tables.blocks import Block, ColumnBlock, FlatBlock
from mvdask.study.tables.header import (
    BATCH_CELLS,
    ID_NAME,
    TOP_ROWS,
    Sheet,
    TextRows,
    find_header,
    name_columns,
    sheet_of_rows,
    starts_with_ids,
    unequal_row,
)

SEPARATORS = [",", ";", "\t", "|", " "]
MAX_LINE_CHARS = 2**26
BLOCK_BYTES = 2**22
SAMPLE_CHARS = 2**13  # The separator is found from about this much text, or from a few lines if they are long.
SAMPLE_LINES = 4
SAMPLE_CELLS = 2**9
LONG_LINE_CHARS = 2**16  # Only a few such lines are searched for the header.
WIDE_COLUMNS = 2**11  # Arrow's cost for each column of each block outweighs its speed from here on.
_GEO_TABLE = "!series_matrix_table_begin"
_NAME_ENCODING = 'Save it as UTF-8, or name its encoding, as in encoding = "cp1252".'


def open_delimited(url: str, layout: Layout, id_name: str | None) -> Sheet:
    """Read the header of a text table."""
    sources.refuse_unread_format(url)
    encoding = layout.encoding or sources.file_encoding(url)
    top = _top_lines(url, encoding, layout.header_row or 0)
    if top and top[0].startswith("!Series_"):
        return _open_geo(url, encoding)
    separator = layout.separator or find_separator(url, top[(layout.header_row or 1) - 1 :])
    if separator == " ":
        return _open_spaced(url, encoding, layout, id_name)
    with _decoding(url, encoding):
        reader = csv.reader(top, delimiter=separator)
        numbered = [(reader.line_num, row) for row in reader]
    header = find_header(url, [row for _, row in numbered], layout, id_name)
    n_skipped, _ = numbered[header.place]
    if not any(line.strip() for line in top[n_skipped:]):
        return name_columns(url, header, lambda _: iter(()), id_name)
    block_bytes = max(BLOCK_BYTES, 8 * max(map(len, top)))
    body = _Body(url, encoding, separator, header.width, n_skipped, block_bytes)
    return name_columns(url, header, body.batches, id_name)


def _open_geo(url: str, encoding: str) -> Sheet:
    """Read the table that follows the notes of a GEO series matrix."""
    with text_lines(url, encoding) as lines:
        n_notes = sum(1 for _ in itertools.takewhile(lambda line: not line.startswith(_GEO_TABLE), lines))
        names = next(csv.reader(lines, delimiter="\t"), [])
    if len(names) < 2:
        raise InputError(f"{url} is a GEO series matrix without a table. Look among the series' supplementary files.")
    body = _Body(url, encoding, "\t", len(names), n_notes + 2, BLOCK_BYTES, comment="!")
    return Sheet(url, names, body.batches, is_by_feature=True)


@contextlib.contextmanager
def text_lines(url: str, encoding: str, advice: str = _NAME_ENCODING) -> Iterator[Iterator[str]]:
    """Read a file line by line. `advice` ends the message if it is in another encoding."""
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


def _top_lines(url: str, encoding: str, header_row: int) -> list[str]:
    top = []
    n_filled = 0
    n_long = 0
    with text_lines(url, encoding) as lines:
        for line in lines:
            top.append(line)
            n_filled += bool(line.strip())
            n_long += len(line) > LONG_LINE_CHARS
            is_enough = n_filled >= TOP_ROWS or n_long >= SAMPLE_LINES
            if (is_enough and len(top) > header_row) or len(line) == MAX_LINE_CHARS:
                break
    return top


def find_separator(url: str, top: list[str]) -> str:
    """Return CleverCSV's verdict on the first lines. Any separator serves a table of one column."""
    sample = []
    for line in top:
        if line.strip() and not line.startswith(("# ", "##", "```")):
            sample.append(line)
        if len(sample) >= SAMPLE_LINES and sum(map(len, sample)) >= SAMPLE_CHARS:
            break
    # Below a bare `id`, the spaces are within the ids.
    if not sample or ID_NAME.fullmatch(sample[0].strip()):
        return ","
    try:
        dialect = _detect("".join(shortened(sample)))
    except clevercsv.Error as error:
        raise InputError(f"{url} is not a table of plain text ({error}). Export it as CSV, xlsx or Parquet.") from None
    if dialect is None:
        raise InputError(f'{url} has no clear separator. Name it, as in separator = ",".')
    return dialect.delimiter or ","


def shortened(lines: list[str], n_cells: int = SAMPLE_CELLS) -> list[str]:
    """Cut very long lines short, each after as many of the commonest separator."""
    commonest = max(SEPARATORS, key=lines[-1].count)
    if lines[-1].count(commonest) <= SAMPLE_CELLS or any('"' in line for line in lines):
        return lines
    return [commonest.join(line.rstrip("\n").split(commonest, n_cells)[:n_cells]) + "\n" for line in lines]


@lru_cache(8)
def _detect(sample: str) -> clevercsv.dialect.SimpleDialect | None:
    return clevercsv.Detector().detect(sample, SEPARATORS)


def _open_spaced(url: str, encoding: str, layout: Layout, id_name: str | None) -> Sheet:
    """Read a table whole, since Arrow does not split at runs of spaces."""
    with text_lines(url, encoding) as source:
        lines = list(source)
        rows = _split_at_spaces(lines, id_name)
        sheet = sheet_of_rows(url, rows, layout, id_name)
        if len(rows) < len(lines):
            _refuse_merged_rows(url, lines, " ", len(sheet.names))
    return sheet


def _split_at_spaces(lines: list[str], id_name: str | None) -> TextRows:
    """Split at runs of spaces, which align columns, unless each space counts, as around R's empty cells."""
    aligned = list(csv.reader((line.strip() for line in lines), delimiter=" ", skipinitialspace=True))
    if not any("  " in line or line.endswith(" \n") for line in lines):
        return aligned
    exact = list(csv.reader(lines, delimiter=" "))
    names, *body = [row for row in exact if any(row)] or [[]]
    widths = {len(row) for row in body}
    if widths not in ({len(names)}, {len(names) + 1}) or not all(names) or not all(row[0] for row in body):
        return aligned
    both_fit = all(len(row) == len(names) for row in aligned if row)
    return aligned if both_fit and starts_with_ids(names, body[0], id_name) else exact


@dataclass(frozen=True)
class _Body:
    """The rows below a header. Arrow parses them block by block, or if they are very long, splits them one by one."""

    url: str
    encoding: str
    separator: str
    width: int
    n_skipped: int  # The lines down to the header's last.
    block_bytes: int
    comment: str = "#"

    def batches(self, places: list[int]) -> Iterator[Block]:
        return self._by_row(places) if len(places) >= WIDE_COLUMNS else self._by_column(places)

    def _by_row(self, places: list[int]) -> Iterator[Block]:
        wanted = np.array(places)
        misfits = _Misfits(self.separator, self.comment)
        rows = []
        with text_lines(self.url, self.encoding) as source:
            lines = itertools.islice(source, self.n_skipped, None)
            for line in lines:
                row = self._split(line, lines)
                if len(row) == self.width:
                    rows.append(row)
                elif not misfits.is_idle(line):
                    raise unequal_row(self.url, len(row), self.width, line)
                if 2 * len(rows) * self.width >= BATCH_CELLS and len(rows) >= 8:
                    yield FlatBlock.of_rows(pa.concat_arrays(rows), len(rows)).select(wanted)
                    rows = []
        if rows:
            yield FlatBlock.of_rows(pa.concat_arrays(rows), len(rows)).select(wanted)

    def _split(self, line: str, following: Iterator[str]) -> pa.Array:
        """Return a row's cells, null where empty. A quoted cell may take in some following lines."""
        if '"' in line:
            reader = csv.reader(itertools.chain([line], following), delimiter=self.separator)
            row = pa.array(next(reader), pa.string())
            if reader.line_num > 1:
                with text_lines(self.url, self.encoding) as lines:
                    _refuse_merged_rows(self.url, lines, self.separator, self.width, self.n_skipped)
        else:
            row = pc.split_pattern(pa.array([line.rstrip("\n")]), self.separator).values
        is_empty = pc.equal(pc.binary_length(row), 0)
        return pc.if_else(is_empty, None, row) if pc.any(is_empty).as_py() else row

    def _by_column(self, places: list[int]) -> Iterator[Block]:
        misfits = _Misfits(self.separator, self.comment)
        n_rows = 0
        with sources.opened(self.url) as file, _decoding(self.url, self.encoding):
            counter = _LineCounter(file)
            try:
                for table in _gathered(self._reader(counter, places, misfits)):
                    n_rows += len(table)
                    yield ColumnBlock(table.columns)
            except pa.ArrowInvalid:
                if misfits.fault is None:
                    raise
        # Arrow converts only the wanted columns, but a stray quote in any column makes fewer rows than lines.
        if counter.has_quotes and counter.n_lines != self.n_skipped + n_rows + misfits.n_skipped:
            with text_lines(self.url, self.encoding) as lines:
                _refuse_merged_rows(self.url, lines, self.separator, self.width, self.n_skipped)
        if misfits.fault is not None:
            raise unequal_row(self.url, misfits.fault.actual_columns, self.width, misfits.fault.text)

    def _reader(self, file: "_LineCounter", places: list[int], misfits: "_Misfits") -> Iterable[pa.RecordBatch]:
        wanted = [str(j) for j in places]
        read = pyarrow.csv.ReadOptions(
            column_names=[str(j) for j in range(self.width)],
            use_threads=False,
            skip_rows=self.n_skipped,
            block_size=self.block_bytes,
            encoding=self.encoding,
        )
        parse = pyarrow.csv.ParseOptions(
            delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=misfits
        )
        convert = pyarrow.csv.ConvertOptions(
            include_columns=wanted,
            column_types=dict.fromkeys(wanted, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        )
        return pyarrow.csv.open_csv(file, read, parse, convert)


@dataclass
class _Misfits:
    """Tells Arrow what to do with a row of another length: skip it if it is blank or a comment, and else stop."""

    separator: str
    comment: str
    n_skipped: int = 0
    fault: pyarrow.csv.InvalidRow | None = None

    def is_idle(self, line: str) -> bool:
        return not line.replace(self.separator, "").strip() or line.startswith(self.comment)

    def __call__(self, row: pyarrow.csv.InvalidRow) -> str:
        if self.is_idle(row.text):
            self.n_skipped += 1
            return "skip"
        self.fault = row
        return "error"


class _LineCounter(io.RawIOBase):
    """Counts a file's lines as Arrow reads it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._n_ended = 0
        self._is_mid_line = False
        self.has_quotes = False

    @property
    def n_lines(self) -> int:
        return self._n_ended + self._is_mid_line

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        block = self._file.read(size)
        if block:
            line_end = b"\n" if b"\n" in block else b"\r"
            self._n_ended += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(line_end)))
            self._is_mid_line = not block.endswith(line_end)
            self.has_quotes = self.has_quotes or b'"' in block
        return block


def _refuse_merged_rows(url: str, lines: Iterable[str], separator: str, width: int, n_skipped: int = 0) -> None:
    """Refuse a quoted cell that runs from one whole row into another. A note of several lines does not."""
    to_parse, to_keep = itertools.tee(itertools.islice(lines, n_skipped, None))
    reader = csv.reader(to_parse, delimiter=separator)
    n_read = 0
    for _ in reader:
        row_lines = list(itertools.islice(to_keep, reader.line_num - n_read))
        if sum(line.count(separator) >= width - 1 for line in row_lines) > 1:
            raise InputError(
                f"{url} has a quote that is never closed on line {n_skipped + n_read + 1}, so the rows below would "
                f"become part of one cell: {row_lines[0].strip()[:60]!r}. Close or remove it, and any others."
            )
        n_read = reader.line_num


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Join small batches: a few columns of a wide table come only a few rows at a time."""
    held = []
    n_cells = 0
    for batch in batches:
        held.append(batch)
        n_cells += batch.num_rows * batch.num_columns
        if n_cells >= BATCH_CELLS:
            yield pa.Table.from_batches(held).combine_chunks()
            held = []
            n_cells = 0
    if n_cells:
        yield pa.Table.from_batches(held).combine_chunks()
