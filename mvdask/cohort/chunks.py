"""A view's matrix in the store, read and written chunk by chunk.

Chunks are plain bytes with a checksum. Reading them directly costs one copy, runs in the calling thread, and
makes a lost chunk an error whatever Zarr's version or settings.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from mvdask.errors import InputError, StoreError
from mvdask.runtime import files
from mvdask.runtime.checkpoint import digest

CHUNK_COLUMNS = 4096
CHUNK_CELLS = 2**20
REQUESTS_IN_FLIGHT = 8  # An object store's latency would otherwise set the pace.

Selection = slice | np.ndarray


def chunk_shape(n_rows: int, n_columns: int) -> tuple[int, int]:
    """Choose chunks of about a million cells. The rows are split evenly, since Zarr pads the last chunk."""
    columns = min(n_columns, CHUNK_COLUMNS)
    n_bands = math.ceil(n_rows / (CHUNK_CELLS // columns))
    return math.ceil(n_rows / n_bands), columns


def as_slice(index: np.ndarray) -> Selection:
    """Return the same selection as a slice where possible, which NumPy serves without a copy."""
    if len(index) and index[-1] - index[0] == len(index) - 1 and (index[1:] > index[:-1]).all():
        return slice(int(index[0]), int(index[-1]) + 1)
    return index


def outer(rows: Selection, columns: Selection) -> tuple[Selection, Selection]:
    """Return an index that takes every pairing of `rows` and `columns`."""
    if isinstance(rows, np.ndarray) and isinstance(columns, np.ndarray):
        return rows[:, None], columns
    return rows, columns


class _Span(NamedTuple):
    """The part of an index, along one axis, that falls within one chunk."""

    chunk: int
    in_result: Selection
    in_chunk: Selection


def _spans(index: np.ndarray, chunk_size: int) -> list[_Span]:
    if not len(index):
        return []
    order = np.argsort(index, kind="stable")
    starts = np.flatnonzero(np.diff(index[order] // chunk_size)) + 1
    return [
        _Span(int(index[part[0]]) // chunk_size, as_slice(part), as_slice(index[part] % chunk_size))
        for part in np.split(order, starts)
    ]


@dataclass(frozen=True)
class StoredMatrix:
    """Where a view's chunks lie, and what they held when the store was opened.

    Every read is held to those `checksums`. A store that is written again therefore never gives its new rows to
    the subjects of a cohort that is already open.
    """

    view: str
    url: str
    shape: tuple[int, int]
    chunks: tuple[int, int]
    dtype: np.dtype
    checksums: bytes = b""  # Each chunk's, in C order. There are none until the matrix is filled.

    @property
    def grid(self) -> tuple[int, int]:
        """The number of chunks along each axis."""
        return math.ceil(self.shape[0] / self.chunks[0]), math.ceil(self.shape[1] / self.chunks[1])

    def chunk_url(self, i: int, j: int) -> str:
        return f"{self.url}/c/{i}/{j}"

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the block of shape (len(rows), len(columns))."""
        pairs = list(product(_spans(rows, self.chunks[0]), _spans(columns, self.chunks[1])))
        if len(pairs) == 1 and all(isinstance(span.in_result, slice) for span in pairs[0]):
            return self._part(*pairs[0])
        block = np.empty((len(rows), len(columns)), self.dtype)

        def fill(pair: tuple[_Span, _Span]) -> None:
            band, strip = pair
            block[outer(band.in_result, strip.in_result)] = self._part(band, strip)

        if files.is_local(self.url):
            for pair in pairs:
                fill(pair)
        else:
            with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
                list(pool.map(fill, pairs))
        return block

    def announce(self, rows: np.ndarray, columns: np.ndarray) -> None:
        """Say that this block will be read soon."""
        if files.is_local(self.url):
            bands = np.flatnonzero(np.bincount(rows // self.chunks[0]))
            strips = np.flatnonzero(np.bincount(columns // self.chunks[1]))
            files.announce(self.chunk_url(i, j) for i, j in product(bands.tolist(), strips.tolist()))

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

    def read_checksums(self) -> bytes:
        """Read the checksums that the chunks have now, which costs four bytes a chunk."""
        names = [f"c/{i}/{j}" for i, j in np.ndindex(*self.grid)]
        n_bytes = math.prod(self.chunks) * self.dtype.itemsize
        checksums = []
        for name, checksum in zip(names, files.read_checksums(self.url, names, n_bytes)):
            if isinstance(checksum, Exception):
                raise self._unreadable(f"{self.url}/{name}", checksum)
            checksums.append(checksum)
        return b"".join(checksums)

    def fingerprint(self) -> str:
        """Return a digest of the only values that `read` can give."""
        return digest(self.checksums, self.shape, self.chunks, self.dtype.str)

    def _part(self, band: _Span, strip: _Span) -> np.ndarray:
        url = self.chunk_url(band.chunk, strip.chunk)
        start = (band.chunk * self.grid[1] + strip.chunk) * files.CHECKSUM_BYTES
        expected = self.checksums[start : start + files.CHECKSUM_BYTES]
        try:
            chunk = files.read_checked(url, self.chunks, self.dtype, None, expected)
        except (OSError, files.ChecksumError) as error:
            raise self._unreadable(url, error) from None
        return chunk[outer(band.in_chunk, strip.in_chunk)]

    def _unreadable(self, url: str, error: Exception) -> StoreError:
        if isinstance(error, files.ReplacedError):
            return StoreError(
                f"View {self.view!r} has been written again since its cohort was opened ({url}), so its rows may be "
                "other subjects' now. Open the cohort again, or run the command again."
            )
        if isinstance(error, FileNotFoundError | files.ChecksumError):
            fault = "lost or was never written" if isinstance(error, FileNotFoundError) else "damaged"
            return StoreError(
                f"A chunk of view {self.view!r} is {fault} ({url}). If the store was written again after it was "
                "opened, open it again. Otherwise restore the store or write it again."
            )
        return StoreError(f"Cannot read view {self.view!r} ({url}): {error}. Fix that and run the command again.")


def infinity_error(view: str) -> InputError:
    return InputError(f"View {view!r} holds infinite or overflowing values. Correct them, or make them NaN.")
