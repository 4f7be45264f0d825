"""A view's matrix in the store, read and written chunk by chunk.

Chunks are plain bytes with a checksum. Reading them directly costs one copy, runs in the calling thread, and
makes a lost chunk an error whatever Zarr's version or settings.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from mvdask.errors import InputError, StoreError
from mvdask.runtime import files
from mvdask.runtime.checkpoint import digest

CHUNK_COLUMNS = 4096
CHUNK_CELLS = 2**20
REQUESTS_IN_FLIGHT = 8  # to an object store, whose latency would otherwise set the pace

Selection = slice | np.ndarray


def chunk_shape(n_rows: int, n_columns: int) -> tuple[int, int]:
    """About a million cells, with rows split evenly since Zarr pads the last chunk."""
    columns = min(n_columns, CHUNK_COLUMNS)
    bands = -(-n_rows // (CHUNK_CELLS // columns))
    return -(-n_rows // bands), columns


def as_slice(index: np.ndarray) -> Selection:
    """The same selection as a slice where possible, which NumPy serves without a copy."""
    if len(index) and index[-1] - index[0] == len(index) - 1 and (np.diff(index) == 1).all():
        return slice(int(index[0]), int(index[-1]) + 1)
    return index


def outer(rows: Selection, columns: Selection) -> tuple[Any, Any]:
    """An index that takes every pairing of `rows` and `columns`."""
    if isinstance(rows, np.ndarray) and isinstance(columns, np.ndarray):
        return rows[:, None], columns
    return rows, columns


def _by_chunk(index: np.ndarray, size: int) -> list[tuple[int, Selection, Selection]]:
    """Split an index into (chunk number, places in the result, places in the chunk)."""
    order = np.argsort(index, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(index[order] // size)) + 1) if len(index) else []
    return [(int(index[part[0]]) // size, as_slice(part), as_slice(index[part] % size)) for part in parts]


@dataclass(frozen=True)
class StoredMatrix:
    view: str
    url: str
    shape: tuple[int, int]
    chunks: tuple[int, int]
    dtype: np.dtype

    def chunk_url(self, i: int, j: int) -> str:
        return f"{self.url}/c/{i}/{j}"

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        bands, strips = _by_chunk(rows, self.chunks[0]), _by_chunk(columns, self.chunks[1])
        if len(bands) == len(strips) == 1 and isinstance(bands[0][1], slice) and isinstance(strips[0][1], slice):
            return self._chunk(bands[0][0], strips[0][0])[outer(bands[0][2], strips[0][2])]
        block = np.empty((len(rows), len(columns)), self.dtype)

        def fill(band: tuple[int, Selection, Selection], strip: tuple[int, Selection, Selection]) -> None:
            block[outer(band[1], strip[1])] = self._chunk(band[0], strip[0])[outer(band[2], strip[2])]

        if files.is_local(self.url):
            for band, strip in product(bands, strips):
                fill(band, strip)
        else:
            with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
                list(pool.map(lambda pair: fill(*pair), product(bands, strips)))
        return block

    def announce(self, rows: np.ndarray, columns: np.ndarray) -> None:
        if files.is_local(self.url):
            numbers = (np.unique(index // size) for index, size in zip((rows, columns), self.chunks))
            files.announce(self.chunk_url(i, j) for i, j in product(*numbers))

    def write(self, row: int, column: int, block: np.ndarray) -> np.ndarray:
        """Store a block that starts on a chunk's corner and ends on one, or at the matrix's edge.

        Returns the number of observed cells in each row.
        """
        if np.isinf(block).any():
            raise infinity_error(self.view)
        height, width = self.chunks
        for top in range(0, block.shape[0], height):
            for left in range(0, block.shape[1], width):
                chunk = block[top : top + height, left : left + width].astype(self.dtype, copy=False)
                if chunk.shape != self.chunks:
                    chunk = np.pad(chunk, ((0, height - chunk.shape[0]), (0, width - chunk.shape[1])))
                files.write_checked(self.chunk_url((row + top) // height, (column + left) // width), chunk)
        return block.shape[1] - np.isnan(block).sum(axis=1)

    def fingerprint(self) -> str:
        """A digest of the chunks' checksums, which changes with the data and costs four bytes a chunk."""
        counts = [-(-size // chunk) for size, chunk in zip(self.shape, self.chunks)]
        fs, path = files.filesystem(self.url)
        paths = [f"{path}/c/{i}/{j}" for i, j in np.ndindex(*counts)]
        sums = fs.cat_ranges(paths, [-files.CHECKSUM_BYTES] * len(paths), [None] * len(paths))
        for chunk_path, checksum in zip(paths, sums):
            if isinstance(checksum, Exception):
                raise self._unreadable(chunk_path, checksum)
        return digest(b"".join(sums), self.shape, self.chunks, self.dtype.str)

    def _chunk(self, i: int, j: int) -> np.ndarray:
        try:
            return files.read_checked(self.chunk_url(i, j), self.chunks, self.dtype)
        except (OSError, files.ChecksumError) as error:
            raise self._unreadable(self.chunk_url(i, j), error) from None

    def _unreadable(self, url: str, error: Exception) -> StoreError:
        if isinstance(error, FileNotFoundError | files.ChecksumError):
            fault = "lost or was never written" if isinstance(error, FileNotFoundError) else "damaged"
            return StoreError(f"A chunk of view {self.view!r} is {fault} ({url}). Restore the store or write it again.")
        return StoreError(f"Cannot read view {self.view!r} ({url}): {error}. Fix that and run the command again.")


def infinity_error(view: str) -> InputError:
    return InputError(f"View {view!r} holds infinite or overflowing values. Correct them, or make them NaN.")
