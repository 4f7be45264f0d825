"""Stata, SPSS, SAS, SomaScan and AnnData files, each read by the field's own library."""

import contextlib
import importlib
import io
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from mvdask.errors import InputError, some
from mvdask.study import sources
from mvdask.study.spec.records import Layout
from mvdask.study.tables.blocks import Block, ColumnBlock, FlatBlock
from mvdask.study.tables.cells import tidy
from mvdask.study.tables.header import BATCH_CELLS, Sheet

if TYPE_CHECKING:
    import h5py

STATISTICS_READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


def _library(name: str, url: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(f"{url} needs the package {error.name}. Run pip install 'mvdask[formats]'.") from None


def open_statistics(url: str, layout: Layout) -> Sheet:
    """Read a Stata, SPSS or SAS file whole. The missing values that it declares are empty cells."""
    read = getattr(_library("pyreadstat", url), STATISTICS_READERS[sources.suffix(url)])
    options = {"encoding": layout.encoding} if layout.encoding else {}
    with sources.opened(url) as file, sources.damage_named(url):
        frame, metadata = read(io.BytesIO(file.read()), **options)
    for name, labels in metadata.variable_value_labels.items() if layout.value_labels else ():
        # Where only some values have labels, as at the ends of a scale, the column is a quantity.
        if name in frame and frame[name].dropna().isin(list(labels)).all():
            frame[name] = frame[name].map(labels)
    block = ColumnBlock([_as_column(column) for _, column in frame.items()])
    return Sheet(url, [tidy(name) for name in frame], lambda places: iter([block.select(places)]))


def _as_column(column: pd.Series) -> pa.Array:
    column = column.infer_objects()
    if column.dtype.kind not in "iuf":
        return pa.array(column.astype("string"), pa.string(), from_pandas=True)
    values = pa.array(column, from_pandas=True)
    # These programs keep ids as floats, which would be written as 1e+10.
    with contextlib.suppress(pa.ArrowInvalid):
        return values.cast(pa.int64())
    return values


def open_somascan(url: str) -> Sheet:
    """Read an ADAT file. Its features are named by their SeqId."""
    parse_file = _library("somadata", url).parse_file
    with sources.opened(url) as file, sources.damage_named(url):
        text = io.StringIO(sources.decoded(file.read()).rstrip())
        values, samples, reagents, _ = parse_file(text, compatibility_mode=True)
        matrix = np.array(values, float).reshape(len(values), len(reagents["SeqId"]))
    leading = [pa.array(column, pa.string()) for column in samples.values()]
    block = FlatBlock.of_rows(pa.array(matrix.ravel()), len(matrix)).after(leading)
    names = [tidy(name) for name in (*samples, *reagents["SeqId"])]
    first = names.index("SampleId") if "SampleId" in names else 0
    return Sheet(url, names, lambda places: iter([block.select(places)]), first, len(samples))


def open_anndata(url: str, layout: Layout) -> Sheet:
    """Open an .h5ad file, or a modality of an .h5mu file, as the ids, the columns of `obs`, and the features."""
    anndata_io = _library("anndata.io", url)
    with _modality(url, layout) as group:
        samples = anndata_io.read_elem(group["obs"])
        features = anndata_io.read_elem(group["var"]).index if "mod" not in group else []
    leading = [_as_column(samples.index.to_series()), *(_as_column(column) for _, column in samples.items())]

    def batches(places: list[int]) -> Iterator[Block]:
        if max(places) < len(leading):
            yield ColumnBlock(leading).select(places)
            return
        with _modality(url, layout) as group:
            layers = list(group.get("layers", ()))
            if layout.layer not in (None, *layers) or (layout.layer is None and "X" not in group):
                raise InputError(f"{url} has the layers {some(layers) or '(none)'}. Name one of them with 'layer'.")
            stored = group["X"] if layout.layer is None else group["layers"][layout.layer]
            is_sparse = not hasattr(stored, "shape")
            matrix = anndata_io.read_elem(stored).tocsr() if is_sparse else stored
            height = max(1, BATCH_CELLS // len(features))
            for top in range(0, len(samples), height):
                rows = matrix[top : top + height]
                values = np.asarray(rows.toarray() if is_sparse else rows, float)
                block = FlatBlock.of_rows(pa.array(values.ravel(), from_pandas=True), len(values))
                yield block.after([column[top : top + height] for column in leading]).select(places)

    names = [samples.index.name or "obs_names", *samples.columns, *features]
    return Sheet(url, [tidy(str(name)) for name in names], batches, 0, len(leading))


@contextlib.contextmanager
def _modality(url: str, layout: Layout) -> Iterator["h5py.Group"]:
    with sources.opened(url) as file, sources.damage_named(url), _library("h5py", url).File(file, "r") as root:
        modalities = list(root.get("mod", ()))
        if layout.modality is None and (not modalities or layout.is_subject_table):
            yield root
        elif layout.modality in modalities or (layout.modality is None and len(modalities) == 1):
            yield root["mod"][layout.modality or modalities[0]]
        else:
            raise InputError(f"{url} has the modalities {some(modalities, 10) or '(none)'}. Name one with 'modality'.")
