"""One subject's vector, connectivity matrix or regional time series, from text, NumPy, MATLAB or CIFTI."""

import io
import json
import math
from collections.abc import Iterator
from typing import IO

import numpy as np

from mvdask.cohort.anatomy import edge_names
from mvdask.errors import InputError, some
from mvdask.study import sources
from mvdask.study.images.formats import Grid, Image, check_size, is_image_name, read_image, read_whole
from mvdask.study.images.text_arrays import Array, counting, text_matrix, text_table
from mvdask.study.spec.records import ArrayOptions
from mvdask.study.tables.rows import repeated


def read_vector(url: str, file: IO[bytes], options: ArrayOptions) -> Image:
    """Read one row or column."""
    array = _open_binary(url, file, options) or text_table(url, _text(url, file), options)
    if sum(side > 1 for side in array.shape) > 1:
        raise InputError(
            f"{url} has the shape {array.shape}, not one row or column. Choose a column with 'value', "
            "or use the key 'matrices' or 'timeseries'."
        )
    count = math.prod(array.shape)
    names = next((names for names in (array.top, array.side) if len(names) == count), [])
    return Image(
        _vector_grid(url, count, names), 1, lambda _: iter([array.load().ravel()]), first_line=array.first_line
    )


def read_series(url: str, file: IO[bytes], options: ArrayOptions) -> Image:
    """Read an image of many volumes, or a table with a row for each time point, which then counts as a volume."""
    if is_image_name(url):
        return read_image(url, file)
    array = _open_binary(url, file, options) or text_table(url, _text(url, file), options)
    if len(array.shape) != 2:
        raise InputError(f"{url} has the shape {array.shape}, not time points by regions. Save it as such.")
    if array.side and not options.transpose:
        raise InputError(
            f"{url} has names down its side, such as {array.side[0]!r}. If each row is a region, say "
            "transpose = true. Otherwise remove that column."
        )
    n_times, n_regions = array.shape[::-1] if options.transpose else array.shape

    def read(places: list[int]) -> Iterator[np.ndarray]:
        yield from (array.load().T if options.transpose else array.load())[places]

    return Image(_vector_grid(url, n_regions, array.side if options.transpose else array.top), n_times, read)


def read_matrix(url: str, file: IO[bytes], options: ArrayOptions) -> Image:
    """Read each pair of nodes of a symmetric matrix, or of either of its triangles."""
    array = _open_binary(url, file, options) or text_matrix(url, _text(url, file))
    shape = array.shape
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] < 2:
        raise InputError(
            f"{url} has the shape {shape}, not a square matrix. Use the key 'vectors' for a row of values, "
            "and 'timeseries' for time points by regions."
        )
    nodes = array.top or array.side or counting(1, shape[0])
    grid = Grid("matrix", (math.comb(shape[0], 2),), None, json.dumps(nodes))
    return Image(grid, 1, lambda _: iter([_pairs(url, array.load())]))


def _pairs(url: str, matrix: np.ndarray) -> np.ndarray:
    rows, columns = np.triu_indices(len(matrix), 1)
    upper = matrix[rows, columns]
    lower = matrix[columns, rows]
    # A triangle that was not written is empty, or all zeros.
    for written, other in ((upper, lower), (lower, upper)):
        if np.nan_to_num(written).any() and not np.nan_to_num(other).any():
            return written
    in_both = ~np.isnan(upper) & ~np.isnan(lower)
    if not np.allclose(upper[in_both], lower[in_both], 1e-3, 1e-6):
        raise InputError(
            f"{url} is not symmetric, so one triangle would lose values. Save it as one row, and use 'vectors'."
        )
    return np.where(np.isnan(upper), lower, upper)


def _vector_grid(url: str, count: int, names: list[str]) -> Grid:
    twice = repeated(names)
    if twice:
        raise InputError(f"{url} uses the names {some(twice)} twice. Rename them.")
    return Grid("vector", (count,), None, json.dumps(names) if names else "")


def feature_names(grid: Grid) -> list[str]:
    """Name a vector's values, or a matrix's pairs of nodes. Those without names are numbered from 1."""
    names = json.loads(grid.details) if grid.details else counting(1, grid.shape[0])
    return names if grid.format == "vector" else edge_names(names)


def without_first(grid: Grid) -> Grid:
    """Return the grid that a vector has once its first line is taken for a header."""
    names = json.dumps(feature_names(grid)[1:]) if grid.details else ""
    return Grid("vector", (grid.shape[0] - 1,), None, names)


def _text(url: str, file: IO[bytes]) -> str:
    sources.refuse_unread_format(url)
    return sources.decoded(read_whole(url, file))


def _open_binary(url: str, file: IO[bytes], options: ArrayOptions) -> Array | None:
    """Return None for a file that is to be read as text."""
    if sources.suffix(url) == ".npy":
        return _open_npy(url, file)
    if sources.suffix(url) == ".mat":
        # FSL gives this extension to text.
        is_matlab = file.read(6) == b"MATLAB"
        file.seek(0)
        return _open_mat(url, file, options.variable) if is_matlab else None
    return _open_parcels(url, file) if is_image_name(url) else None


def _open_npy(url: str, file: IO[bytes]) -> Array:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds {dtype}, not real numbers")
    check_size(url, shape or (1,), 1)
    size = math.prod(shape) * dtype.itemsize
    return Array(shape, lambda: np.frombuffer(file.read(size), dtype).reshape(shape, order="F" if fortran else "C"))


def _open_mat(url: str, file: IO[bytes], variable: str | None) -> Array:
    from scipy import sparse
    from scipy.io import matlab

    content = io.BytesIO(read_whole(url, file))
    if matlab.matfile_version(content)[0] == 2:
        raise InputError(f"{url} is in MATLAB's format 7.3, which mvdask does not read. Save it with the flag -v7.")
    shapes = {
        name: shape
        for name, shape, kind in matlab.whosmat(content)
        if kind not in ("char", "cell", "struct", "object") and math.prod(shape) > 1
    }
    chosen = [name for name in shapes if variable in (None, name)]
    if len(chosen) != 1:
        raise InputError(f"{url} has the numeric arrays {some(shapes, 10) or '(none)'}. Name one with 'variable'.")
    (name,) = chosen
    check_size(url, shapes[name], 1)

    def load() -> np.ndarray:
        values = matlab.loadmat(content, variable_names=[name])[name]
        return (values.toarray() if sparse.issparse(values) else values).astype(float, casting="same_kind")

    return Array(shapes[name], load)


def _open_parcels(url: str, file: IO[bytes]) -> Array:
    image = read_image(url, file)
    if image.grid.format != "vector":
        raise InputError(f"{url} is an image of voxels or vertices, not of parcels. Use the key 'images'.")

    def load() -> np.ndarray:
        return image.scaled(np.array(list(image.read(list(range(image.n_volumes))))))

    return Array((image.n_volumes, *image.grid.shape), load, feature_names(image.grid))
