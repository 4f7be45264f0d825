"""Open a table whatever its format, and turn it if it has a column for each subject. Text stays text here."""

import contextlib
import datetime
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mvdask.errors import InputError, some
from mvdask.study import sources
from mvdask.study.spec.records import Layout
from mvdask.study.tables.cells import as_one_text, as_text, tidy
from mvdask.study.tables.delimited import open_delimited
from mvdask.study.tables.header import BATCH_CELLS, Sheet, TextRows, as_table, sheet_of_rows

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
TRANSPOSED_CELLS = 2**24


def open_sheet(url: str, layout: Layout, id_name: str | None = None) -> Sheet:
    """Read a table's header. `id_name` is a column name that helps to tell the header from a title."""
    if sources.suffix(url) in (".parquet", ".pq"):
        sheet = _open_parquet(url)
    elif sources.suffix(url) in WORKBOOKS:
        sheet = sheet_of_rows(url, workbook_rows(url, layout), layout, id_name)
    else:
        sheet = open_delimited(url, layout, id_name)
    return _transposed(sheet) if layout.transpose else sheet


def workbook_rows(url: str, layout: Layout) -> TextRows:
    """Read the cells of a workbook's chosen sheet, or of its only sheet with a table, as text."""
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


def _cell_text(cell: object, layout: Layout) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", layout.decimal or ".")
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


@contextlib.contextmanager
def _parquet_file(url: str) -> Iterator["ParquetFile"]:
    from pyarrow.parquet import ParquetFile

    with sources.opened(url) as file:
        try:
            yield ParquetFile(file, pre_buffer=False, buffer_size=2**16)
        except pa.ArrowException as error:
            raise InputError(f"{url} is not a readable Parquet file ({error}). Export it again.") from None


def _open_parquet(url: str) -> Sheet:
    with _parquet_file(url) as file:
        schema = file.schema_arrow
    stored = schema.names
    # pandas stores a frame's index, which is its first column to the eye, last.
    index = [name for name in (schema.pandas_metadata or {}).get("index_columns", []) if name in stored]
    is_row_numbers = index == ["__index_level_0__"] and pa.types.is_integer(schema.field(index[0]).type)
    first = stored.index(index[0]) if index and not is_row_numbers else 0

    def batches(places: list[int]) -> Iterator[pa.Table]:
        with _parquet_file(url) as file:
            names = [stored[j] for j in places]
            for batch in file.iter_batches(max(1, BATCH_CELLS // len(names)), columns=names, use_threads=False):
                yield pa.Table.from_batches([batch.select(names)])

    return Sheet(url, ["" if name.startswith("__index_level_") else tidy(name) for name in stored], batches, first)


def _transposed(sheet: Sheet) -> Sheet:
    """Turn a table of features by samples. A large one is read again for each batch of samples."""
    labels = [name for batch in sheet.batches([sheet.first]) for name in as_text(batch.column(0)).to_pylist()]
    if not labels:
        raise InputError(f"{sheet.url} has no rows below its header. Export it again.")
    samples = [j for j, name in enumerate(sheet.names) if name and j != sheet.first]
    step = max(1, TRANSPOSED_CELLS // len(labels))

    def batches(places: list[int]) -> Iterator[pa.Table]:
        # The turned table's first column holds the ids, and its column j is the file's row j - 1.
        rows = np.array([j - 1 for j in places if j], int)
        for start in range(0, len(samples), step):
            group = samples[start : start + step]
            ids = pa.array([sheet.names[k] for k in group])
            chosen = pa.concat_tables(sheet.batches(group)).take(rows)
            by_sample = as_one_text(chosen)
            by_feature = by_sample.take(np.arange(len(by_sample)).reshape(len(group), -1).T.ravel())
            features = (by_feature.slice(i * len(group), len(group)) for i in range(len(rows)))
            yield as_table([next(features) if j else ids for j in places])

    return Sheet(sheet.url, [sheet.names[sheet.first], *(name or "" for name in labels)], batches)
