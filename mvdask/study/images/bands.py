"""Read the scans of a band of consecutive subjects, and write their rows."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np

from mvdask.cohort.chunks import StoredMatrix
from mvdask.errors import InputError
from mvdask.linalg.ranges import sample_features
from mvdask.study import sources
from mvdask.study.images.features import Extractor
from mvdask.study.images.formats import FileReader, Grid, Image, open_file, volume_places
from mvdask.study.images.scans import Scan, SubjectFile, SubjectScans
from mvdask.study.spec.records import Volume


@dataclass(frozen=True)
class BandWriter:
    """What all the bands of a section share."""

    reader: FileReader
    volumes: list[Volume]
    extractor: Extractor
    columns: list[slice]
    matrices: list[StoredMatrix]


def write_band(writer: BandWriter, first_row: int, band: list[SubjectScans]) -> tuple[np.ndarray, np.ndarray]:
    """Return the fields of a `WrittenBand` as a plain tuple, which a checkpoint can hold."""
    n_features = writer.extractor.n_features
    block = np.empty((len(writer.volumes), len(band), n_features), np.float32)
    block[:, [i for i, own in enumerate(band) if not own.visit]] = np.nan
    present = {i: own for i, own in enumerate(band) if own.visit}
    with sources.Archives() as archives, np.errstate(over="ignore", invalid="ignore"):
        reader = _ScanReader(writer, archives)
        if any(own.visit[0][0].own_volume is not None for own in present.values()):
            reader.fill_from_stacks({i: own.visit[0] for i, own in present.items()}, block[0])
        else:
            for i, own in present.items():
                block[:, i] = reader.mean(own.visit)
                if own.baseline:
                    block[:, i] -= reader.mean(own.baseline)
    parts = (volume[:, columns] for volume in block for columns in writer.columns)
    observed = np.array([matrix.write(first_row, 0, part) for matrix, part in zip(writer.matrices, parts)])
    return observed, block[0][:, sample_features(n_features)]


class _ScanReader:
    def __init__(self, writer: BandWriter, archives: sources.Archives) -> None:
        self._writer = writer
        self._archives = archives
        self._last: dict[int, tuple[Grid, np.ndarray]] = {}  # Each hemisphere's last grid, and its places there.

    def mean(self, scans: list[Scan]) -> np.ndarray:
        """Return the (volumes, features) mean, each cell over the scans that have it."""
        if len(scans) == 1:
            return self._features(scans[0])
        total = np.zeros((len(self._writer.volumes), self._writer.extractor.n_features))
        count = np.zeros(total.shape, int)
        for values in map(self._features, scans):
            total += np.nan_to_num(values)
            count += ~np.isnan(values)
        return total / count

    def fill_from_stacks(self, scans: dict[int, Scan], out: np.ndarray) -> None:
        """Fill some rows of `out`, of shape (subjects, features), in one pass through each file."""
        rows = sorted(scans, key=lambda row: scans[row][0].own_volume or 0)
        places = [scans[row][0].own_volume or 0 for row in rows]
        start = 0
        for side, file in enumerate(scans[rows[0]]):
            stop = start + self._writer.extractor.pickers[side].n_features
            with open_file(file.url, self._writer.reader, self._archives) as image:
                for row, values in zip(rows, self._picked(file.url, image, side, places), strict=True):
                    out[row, start:stop] = values
            start = stop

    def _features(self, scan: Scan) -> np.ndarray:
        picked = [self._volumes(file, side) for side, file in enumerate(scan)]
        if len({len(values) for values in picked}) > 1:
            raise InputError(f"{scan[0].url} and {scan[1].url} differ in their number of time points. Restore them.")
        return self._writer.extractor.combine(picked)

    def _opened(self, file: SubjectFile) -> AbstractContextManager[Image]:
        values = file.values
        if values is None:
            return open_file(file.url, self._writer.reader, self._archives)
        return nullcontext(Image(file.grid, file.n_volumes, lambda places: iter(values[places])))

    def _volumes(self, file: SubjectFile, side: int) -> np.ndarray:
        """Return the (volumes, picked values) of one file."""
        extractor = self._writer.extractor
        url = file.url
        with self._opened(file) as image:
            if extractor.connectivity:
                return np.array(list(self._picked(url, image, side, list(range(image.n_volumes)))))
            wanted = np.array(volume_places(url, image, self._writer.volumes))
            in_file_order = np.unique(wanted).tolist()
            out = np.empty((len(wanted), extractor.pickers[side].n_features), np.float32)
            # A strict zip runs the reader to its end, where the checksum is tested.
            for place, values in zip(in_file_order, self._picked(url, image, side, in_file_order), strict=True):
                out[wanted == place] = values
        return out

    def _picked(self, url: str, image: Image, side: int, volumes: list[int]) -> Iterator[np.ndarray]:
        picker = self._writer.extractor.pickers[side]
        if side not in self._last or self._last[side][0] != image.grid:
            self._last[side] = (image.grid, picker.places_in(url, image.grid))
        _, places = self._last[side]
        for volume in image.read(volumes):
            values = image.scaled(volume.take(places))
            if picker.fill is not None:
                values = np.where(places < 0, picker.fill, values)
            values = picker.reduce(values)
            if np.isinf(values.astype(np.float32, copy=False)).any():
                raise InputError(f"{url} holds infinite or overflowing values. Correct them, or make them NaN.")
            yield values
