"""Open a table whatever its format, with a row for each subject. Text stays text here."""

import contextlib
import datetime
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from mvdask.errors import InputError, some
from mvdask.study import sources
from mvdask.study.spec.records import Layout
from mvdask.study.tables import packages, reshaping
from mvdask.study.tables.blocks import Block, ColumnBlock
from mvdask.study.tables.cells import tidy
from mvdask.study.tables.delimited import open_delimited
from mvdask.study.tables.header import BATCH_CELLS, Sheet, TextRows, sheet_of_rows
from mvdask.study.tables.transposing import transposed

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


def open_sheet(url: str, layout: Layout, id_name: str | None = None, hold_bytes: float = 0) -> Sheet:
    """Read a table's header.

    `id_name` is a column name that helps to tell the header from a title. Turning a table may take `hold_bytes`.
    """
    sheet = _open_format(url, layout, id_name)
    if layout.pivot:
        return reshaping.pivoted(sheet, layout, id_name)
    return transposed(sheet, layout, hold_bytes) if layout.transpose or sheet.is_by_feature else sheet


def _open_format(url: str, layout: Layout, id_name: str | None) -> Sheet:
    suffix = sources.suffix(url)
    if suffix in (".parquet", ".pq"):
        return _open_parquet(url)
    if suffix in WORKBOOKS:
        return sheet_of_rows(url, workbook_rows(url, layout), layout, id_name)
    if suffix in packages.STATISTICS_READERS:
        return packages.open_statistics(url, layout)
    if suffix == ".adat":
        return packages.open_somascan(url)
    if suffix in (".h5ad", ".h5mu"):
        return packages.open_anndata(url, layout)
    if suffix in (".nii", ".mgh", ".mgz", ".gii"):
        raise InputError(f"{url} is an image, not a table. Use the key 'images'.")
    return open_delimited(url, layout, id_name)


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

    def batches(places: list[int]) -> Iterator[Block]:
        with _parquet_file(url) as file:
            names = [stored[j] for j in places]
            for batch in file.iter_batches(max(1, BATCH_CELLS // len(names)), columns=names, use_threads=False):
                yield ColumnBlock(batch.select(names).columns)

    return Sheet(url, ["" if name.startswith("__index_level_") else tidy(name) for name in stored], batches, first)
