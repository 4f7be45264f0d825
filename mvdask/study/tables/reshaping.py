"""Give a table a row for each subject: pivot a long one, or join several."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mvdask.errors import InputError, counted, some
from mvdask.study.spec.records import Layout
from mvdask.study.tables import cells
from mvdask.study.tables.blocks import Block, ColumnBlock, FlatBlock
from mvdask.study.tables.columns import Header
from mvdask.study.tables.header import Sheet, read_text


def pivoted(sheet: Sheet, layout: Layout, usual_id: str | None) -> Sheet:
    """Spread a table with a row for each subject and feature."""
    assert layout.pivot is not None and layout.names_from is not None
    header = Header(sheet)
    id_place = header.id_place(layout.pivot.id, usual_id)
    places = [
        id_place,
        header.one(layout.names_from, "names_from"),
        header.one(layout.pivot.values_from, "values_from"),
    ]
    places += [header.one(name, "where") for name, _ in layout.pivot.where]
    ids, names, values, *tested = read_text(sheet, places)
    kept = cells.to_numpy(pc.or_(ids.is_valid(), values.is_valid()))
    for column, (_, wanted) in zip(tested, layout.pivot.where):
        kept &= cells.meets(column, wanted)
    if not kept.any():
        raise InputError(f"{sheet.url} has no rows, or none that 'where' keeps. Check its values.")
    rows, subjects = pd.factorize(cells.to_numpy(ids)[kept], use_na_sentinel=False)
    columns, features = pd.factorize(cells.to_numpy(names)[kept], sort=True)
    if (columns < 0).any():
        raise InputError(f"{sheet.url} has values with no name in {layout.names_from!r}. Fill in or remove those rows.")
    spots = rows * len(features) + columns
    repeats = np.flatnonzero(pd.Index(spots).duplicated())
    if len(repeats):
        raise InputError(
            f"{sheet.url} has {counted(len(repeats), 'repeated row')}, such as {features[columns[repeats[0]]]!r} for "
            f"{subjects[rows[repeats[0]]]!r}. Pick a visit, a panel or a sample type with 'where', or give "
            "'names_from' a column that tells the rows apart."
        )
    sources = np.full(len(subjects) * len(features), -1)
    sources[spots] = np.flatnonzero(kept)
    block = FlatBlock.of_rows(values.take(pa.array(sources, mask=sources < 0)), len(subjects))
    block = block.after([pa.array(subjects, pa.string(), from_pandas=True)])
    return Sheet(sheet.url, [sheet.names[id_place], *features], lambda wanted: iter([block.select(wanted)]))


def joined(sheets: list[Sheet], id_name: str | None) -> Sheet:
    """Join subject tables. One with the first one's columns adds subjects, and any other adds columns by id."""
    first = sheets[0]
    if len(sheets) == 1:
        return first
    id_place = Header(first).id_place(id_name, None)
    stacked = [sheet for sheet in sheets if sorted(sheet.names) == sorted(first.names)]
    beside = [sheet for sheet in sheets if sorted(sheet.names) != sorted(first.names)]
    id_places = [Header(sheet).id_place(None, first.names[id_place]) for sheet in beside]
    added = (name for sheet, own in zip(beside, id_places) for j, name in enumerate(sheet.names) if j != own)
    taken = {"", *first.names}
    names = first.names + [name for name in dict.fromkeys(added) if name not in taken]

    def stacked_columns(places: list[int]) -> list[pa.Array]:
        own = [[j if sheet is first else sheet.names.index(names[j]) for j in places] for sheet in stacked]
        return [pa.concat_arrays(parts) for parts in zip(*map(read_text, stacked, own))]

    def batches(places: list[int]) -> Iterator[Block]:
        base = sorted({id_place, *(j for j in places if j < len(first.names))})
        columns = dict(zip(base, stacked_columns(base)))
        ids = columns[id_place]
        for sheet, own_id in zip(beside, id_places):
            offered = [j for j in places if j != id_place and names[j] and names[j] in sheet.names]
            own_ids, *own_columns = read_text(sheet, [own_id, *(sheet.names.index(names[j]) for j in offered)])
            rows = _rows_by_id(sheet.url, own_ids, ids)
            for j, column in zip(offered, own_columns):
                columns[j] = _merged(sheet.url, names[j], columns.get(j), column.take(rows))
        yield ColumnBlock([columns[j] for j in places])

    return replace(first, names=names, batches=batches)


def _rows_by_id(url: str, own_ids: pa.Array, ids: pa.Array) -> pa.Array:
    listed = pd.Index(own_ids.drop_null().to_pylist())
    if listed.has_duplicates:
        twice = some(listed[listed.duplicated()].unique())
        raise InputError(
            f"{url} adds columns, but has duplicate ids: {twice}. Keep one row for each, or list it first."
        )
    rows = pc.index_in(ids, own_ids, skip_nulls=True)
    if rows.null_count == len(rows):
        raise InputError(f"no id in {url}, such as {some(listed, 2)}, is in the first table. Write the ids alike.")
    return rows


def _merged(url: str, name: str, earlier: pa.Array | None, column: pa.Array) -> pa.Array:
    if earlier is None:
        return column
    earlier = cells.without_blanks(earlier)
    column = cells.without_blanks(column)
    spelt_alike = [pc.replace_substring_regex(text, r"\.0+$", "") for text in (earlier, column)]
    if cells.any_of(pc.not_equal(*spelt_alike)):
        raise InputError(f"{url} and an earlier table disagree on {name!r}. Rename it in one file, or 'drop' it.")
    return pc.coalesce(earlier, column)
