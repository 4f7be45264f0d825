"""Turn a table that has a row for each feature and a column for each sample."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mvdask.cohort.views import feature_blocks
from mvdask.errors import InputError
from mvdask.runtime.cores import map_on_cores
from mvdask.study.spec.records import Layout
from mvdask.study.tables import cells
from mvdask.study.tables.blocks import Block, FlatBlock
from mvdask.study.tables.columns import Header
from mvdask.study.tables.header import BATCH_CELLS, Sheet, read_text

FEWEST_HELD_CELLS = 2**24
MOST_HELD_CELLS = 2**27  # As text, more could overflow Arrow's offsets.
TEXT_FEATURES = 2**12  # Up to this many features stay text when turned, since they may be ids or codes.
FEW_SAMPLES = 2**11  # With more, the features are counted first, in case they are few and stay text.
SHARES = 8  # The cores take the samples in this many parts.


class _Numbers(NamedTuple):
    """The features' names, and some samples' values."""

    labels: list[str | None]
    strips: list[np.ndarray]  # Each is (samples, a run of features).

    def flat(self, band: slice) -> pa.Array:
        """Return the values of a band of samples, one sample after another."""
        values = np.empty((band.stop - band.start, len(self.labels)))

        def fill(rows: slice) -> None:
            np.concatenate([strip[band][rows] for strip in self.strips], axis=1, out=values[rows])

        list(map_on_cores(fill, _shares(len(values))))
        return pa.array(values.ravel())


def transposed(sheet: Sheet, layout: Layout, hold_bytes: float) -> Sheet:
    """Turn a table of features by samples. One that outgrows `hold_bytes` is read again for each group of samples."""
    header = Header(sheet)
    label_place = header.one(layout.names_from, "names_from") if layout.names_from else sheet.first
    annotations = [j for name in layout.annotations for j in header.require(name, "annotations")]
    if header.unmet:
        raise InputError(next(iter(header.unmet.values())))
    others = {sheet.first, label_place, *annotations}
    samples = [j for j, name in enumerate(sheet.names) if name and j not in others]
    most_cells = int(min(max(FEWEST_HELD_CELLS, hold_bytes / 8), MOST_HELD_CELLS))
    has_points = layout.decimal != ","
    whole = (
        _read_numbers(sheet, label_place, samples, most_cells) if has_points and len(samples) < FEW_SAMPLES else None
    )
    labels = whole.labels if whole else read_text(sheet, [label_place])[0].to_pylist()
    if not labels:
        raise InputError(f"{sheet.url} has no rows below its header. Export it again.")
    group_size = max(1, most_cells // len(labels))
    height = max(1, 4 * BATCH_CELLS // len(labels))

    def flat_cells(group: list[int]) -> Iterator[pa.Array]:
        """Yield the cells of each band of samples, one sample after another."""
        bands = feature_blocks(0, len(group), height)
        numbers = None
        if has_points and len(labels) > TEXT_FEATURES:
            numbers = whole or _read_numbers(sheet, label_place, group, most_cells)
        if numbers:
            yield from (numbers.flat(band) for band in bands)
        else:
            texts = read_text(sheet, group)
            yield from (pa.concat_arrays(texts[band]) for band in bands)

    def batches(places: list[int]) -> Iterator[Block]:
        wanted = np.array(places)
        for span in feature_blocks(0, len(samples), group_size):
            ids = pa.array([sheet.names[j] for j in samples[span]])
            for flat, band in zip(flat_cells(samples[span]), feature_blocks(0, len(ids), height)):
                yield FlatBlock.of_rows(flat, band.stop - band.start).after([ids[band]]).select(wanted)

    return Sheet(sheet.url, [sheet.names[label_place], *(name or "" for name in labels)], batches)


def _read_numbers(sheet: Sheet, label_place: int, samples: list[int], most_cells: int) -> _Numbers | None:
    """Return None unless the cells fit and are all plain numbers or blanks, which then take less room than text."""
    numbers = _Numbers([], [])
    converting: Iterator[None] = iter(())
    try:
        for block in sheet.batches([*samples, label_place]):
            labels = cells.as_text(block.column(len(samples))).to_pylist()
            numbers.labels.extend(labels)
            if len(numbers.labels) * len(samples) > most_cells:
                return None
            numbers.strips.append(np.empty((len(samples), len(labels))))
            # Other cores convert each block while this one parses the next.
            list(converting)
            converting = map_on_cores(partial(_convert, block, numbers.strips[-1]), _shares(len(samples)))
        list(converting)
    except pa.ArrowException:
        return None
    return numbers


def _shares(n_samples: int) -> list[slice]:
    return feature_blocks(0, n_samples, max(1, math.ceil(n_samples / SHARES)))


def _convert(block: Block, strip: np.ndarray, samples: slice) -> None:
    for k in range(samples.start, samples.stop):
        strip[k] = cells.to_numpy(cells.as_floats(block.column(k)))
