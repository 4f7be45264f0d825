"""One subject's file as a header and volumes of flat values, whatever its format.

Opening a file reads its header alone. Its values then stream from the same handle, so it is decompressed once.
"""

import contextlib
import enum
import functools
import json
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any
from xml.etree import ElementTree

import nibabel as nib
import numpy as np
from nibabel.freesurfer.mghformat import DATA_OFFSET, MGHHeader

from mvdask.cohort.maps import cifti_space
from mvdask.errors import InputError, counted, some
from mvdask.study import sources
from mvdask.study.spec.records import Volume

MAX_VOLUME_VALUES = 2**28  # It is also the limit of a whole file whose format cannot be streamed.
MAX_FILE_VALUES = 2**33
MAX_HEADER_BYTES = 2**26
MAX_TEXT_BYTES = 2**28
BEST_DEFLATE_RATIO = 1032
_MORPHOMETRY_MAGIC = b"\xff\xff\xff"
PEEK_VALUES = 2**10
# These formats are left to nibabel whole. Each is listed with the files that may go with it.
_COMPANIONS = {
    ".hdr": [".img", ".img.gz", ".mat"],
    ".img": [".hdr", ".hdr.gz", ".mat"],
    ".head": [".BRIK", ".BRIK.gz"],
    ".brik": [".HEAD"],
    ".par": [".REC", ".rec"],
    ".rec": [".PAR", ".par"],
    ".mnc": [],
}
_CIFTI_INTENTS = range(3000, 3100)


@dataclass(frozen=True)
class Grid:
    """Where a file's values lie. Only volumes have an affine; all else is one row of values."""

    format: str
    shape: tuple[int, ...]
    affine: tuple[tuple[float, ...], ...] | None = None
    details: str = ""  # As JSON: a surface's structure, CIFTI's brain models, or the names of a vector's values.


class FirstLine(enum.Enum):
    """Whether a column of text starts with "0", which pandas writes as the header of one that has no name."""

    PLAIN = "it does not"
    ZERO = "it does"
    LONE_ZERO = "it does, and no other line is written as a whole number"


@dataclass(frozen=True)
class Image:
    """An open file. `read` yields the volumes at some ascending places, each flat in Fortran order."""

    grid: Grid
    n_volumes: int
    read: Callable[[list[int]], Iterator[np.ndarray]]
    volume_names: list[str] = field(default_factory=list)
    labels: list[dict[int, str]] = field(default_factory=list)  # An atlas's names, for each volume.
    scaling: tuple[float, float] = (1.0, 0.0)  # The slope and the intercept.
    first_line: FirstLine = FirstLine.PLAIN
    peek: Callable[[], Iterator[np.ndarray]] | None = None  # It yields all the values, in small blocks at first.

    def holds_values(self) -> bool:
        """Return whether anything but NaN is there. It reads only as far as the first number."""
        blocks = self.peek() if self.peek else self.read(list(range(self.n_volumes)))
        return any(not np.isnan(block).all() for block in blocks)

    def scaled(self, values: np.ndarray) -> np.ndarray:
        slope, intercept = self.scaling
        return values if (slope, intercept) == (1, 0) else values.astype(float) * slope + intercept


FileReader = Callable[[str, IO[bytes]], Image]


@contextlib.contextmanager
def open_file(url: str, reader: FileReader, archives: sources.Archives | None = None) -> Iterator[Image]:
    """Open a file with a reader such as `read_image`. A fault, here or while its values are read, names the file."""
    with sources.opened(url, archives) as file, sources.damage_named(url):
        yield reader(url, file)


def is_image_name(url: str) -> bool:
    return sources.suffix(url) in (".nii", ".mgh", ".mgz", ".gii", *_COMPANIONS) or url.lower().endswith(".nii.bz2")


def _companions(url: str) -> list[str]:
    stem, _ = os.path.splitext(url.removesuffix(".gz"))
    return [stem + suffix for suffix in _COMPANIONS.get(sources.suffix(url), [])]


def image_stamp(url: str) -> sources.Stamp:
    """Look up a file, with the other files of its image."""
    stamps = [sources.stamp(url), *(sources.stamp(other) for other in _companions(url) if sources.exists(other))]
    return sources.Stamp(sum(stamp.size for stamp in stamps), " ".join(stamp.version for stamp in stamps))


def volume_places(url: str, image: Image, volumes: list[Volume]) -> list[int]:
    """Return each volume's place in the file, counted from 0."""
    places = []
    for volume in volumes:
        if isinstance(volume, int) and volume <= image.n_volumes:
            places.append(volume - 1)
        elif isinstance(volume, str) and image.volume_names.count(volume) == 1:
            places.append(image.volume_names.index(volume))
        else:
            names = f" called {some(image.volume_names)}" if image.volume_names else ""
            raise InputError(
                f"{url} has no volume {volume!r}, only {counted(image.n_volumes, 'volume')}{names}. "
                "Choose from those, counting from 1."
            )
    return places


def read_image(url: str, file: IO[bytes]) -> Image:
    """Read the header of an image in any of nibabel's formats, or of a FreeSurfer morphometry file."""
    suffix = sources.suffix(url)
    if suffix == ".nii":
        return _nifti(url, file)
    if suffix in (".mgh", ".mgz"):
        header = MGHHeader(file.read(DATA_OFFSET))
        return _streamed(url, file, _Storage.of("mgh", header, header.get_affine()))
    if suffix == ".gii":
        return _gifti(url, file)
    if is_image_name(url):
        return _loaded(url)
    sources.refuse_unread_format(url)
    start = file.read(15)  # The mark, and the counts of vertices, faces and values for each vertex.
    if start.startswith(_MORPHOMETRY_MAGIC):
        n_vertices = int.from_bytes(start[3:7], "big")
        return _streamed(url, file, _Storage(Grid("gifti", (n_vertices,)), 1, np.dtype(">f4"), len(start)))
    raise InputError(
        f"{url} is not NIfTI, Analyze, AFNI, MINC, PAR/REC, MGH, GIFTI, CIFTI or FreeSurfer morphometry. "
        "Convert it, or for text, .npy and .mat files use the key 'vectors', 'matrices' or 'timeseries'."
    )


def check_size(url: str, shape: tuple[int, ...], n_volumes: int, file_limit: int = MAX_VOLUME_VALUES) -> None:
    """Refuse a header that declares nothing, or more than is worth setting memory aside for."""
    count = math.prod(shape)
    if min(*shape, n_volumes) < 1:
        raise InputError(f"{url} declares the shape {shape} and {n_volumes} volumes, so it holds nothing. Restore it.")
    if count > MAX_VOLUME_VALUES or count * n_volumes > file_limit:
        raise InputError(
            f"{url} declares {n_volumes:,} x {count:,} values. The limit is {MAX_VOLUME_VALUES:,} in a volume and "
            f"{file_limit:,} in such a file. Check that its header is sound, or downsample it."
        )


@dataclass(frozen=True)
class _Storage:
    """Where the volumes lie in a file that holds them as plain numbers, one after another."""

    grid: Grid
    n_volumes: int
    dtype: np.dtype
    offset: int
    scaling: tuple[float, float] = (1.0, 0.0)

    @staticmethod
    def of(format: str, header: nib.Nifti1Header | MGHHeader, affine: np.ndarray) -> "_Storage":
        shape = (*map(int, header.get_data_shape()), 1, 1)
        grid = _grid(format, shape, affine)
        dtype = header.get_data_dtype()
        if dtype.kind not in "iuf":
            raise ValueError(f"it holds {dtype}, not real numbers")
        slope, intercept = header.get_slope_inter()
        return _Storage(grid, math.prod(shape[3:]), dtype, header.get_data_offset(), (slope or 1.0, intercept or 0.0))


def _grid(format: str, shape: tuple[int, ...], affine: np.ndarray) -> Grid:
    if shape[1:3] == (1, 1):  # It is a surface, whose affine means nothing.
        return Grid(format, shape[:1])
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine) < 4:
        raise ValueError("its affine is not usable")
    return Grid(format, shape[:3], tuple(map(tuple, affine.tolist())))


def _loaded(url: str) -> Image:
    """Open an image of two files, or in a format that is not streamed. Its maps are written as NIfTI."""
    urls = [url, *_companions(url)]
    with sources.on_disk(urls) as path:
        image: Any = nib.load(path)
    is_time_first = isinstance(image, nib.Minc1Image) and image.ndim == 4
    shape = (*map(int, np.roll(image.shape, -1) if is_time_first else image.shape), 1, 1)
    grid = _grid("nifti", shape, image.affine)
    n_volumes = math.prod(shape[3:])
    check_size(url, grid.shape, n_volumes)
    has_one_scale = type(image.dataobj) is nib.arrayproxy.ArrayProxy

    def read(places: list[int]) -> Iterator[np.ndarray]:
        with sources.on_disk(urls) as path:
            proxy = nib.load(path).dataobj  # type: ignore[attr-defined]
            values = np.asarray(proxy.get_unscaled() if has_one_scale else proxy).copy()
        if is_time_first:
            values = np.moveaxis(values, 0, -1)
        yield from values.reshape(-1, n_volumes, order="F").T[places]

    scaling = (float(image.dataobj.slope), float(image.dataobj.inter)) if has_one_scale else (1.0, 0.0)
    return Image(grid, n_volumes, read, scaling=scaling)


def _peek(file: IO[bytes], storage: _Storage) -> Iterator[np.ndarray]:
    file.seek(storage.offset)
    n_left = math.prod(storage.grid.shape) * storage.n_volumes
    count = PEEK_VALUES
    while n_left > 0:
        yield np.frombuffer(file.read(min(count, n_left) * storage.dtype.itemsize), storage.dtype, min(count, n_left))
        n_left -= count
        count = min(2 * count, 2**20)


def _streamed(url: str, file: IO[bytes], storage: _Storage) -> Image:
    check_size(url, storage.grid.shape, storage.n_volumes, MAX_FILE_VALUES)
    size = math.prod(storage.grid.shape) * storage.dtype.itemsize
    packings = sources.is_gzipped(url) + (sources.split_zip(url)[1] is not None)
    if storage.offset + size * storage.n_volumes > sources.stamp(url).size * BEST_DEFLATE_RATIO**packings:
        raise EOFError("it is shorter than its header declares")

    def read(places: list[int]) -> Iterator[np.ndarray]:
        for place in places:
            file.seek(storage.offset + place * size)
            raw = file.read(size)
            if len(raw) < size:
                raise EOFError("it is shorter than its header declares")
            yield np.frombuffer(raw, storage.dtype)
        while packings and file.read(2**20):  # The checksum is tested at the end.
            pass

    return Image(storage.grid, storage.n_volumes, read, scaling=storage.scaling, peek=lambda: _peek(file, storage))


def _nifti(url: str, file: IO[bytes]) -> Image:
    block = file.read(nib.Nifti1Header.sizeof_hdr)
    if not nib.Nifti1Header.may_contain_header(block):
        block += file.read(nib.Nifti2Header.sizeof_hdr - len(block))
    storage, is_cifti = _nifti_storage(block)
    return _cifti(url, file, block, storage) if is_cifti else _streamed(url, file, storage)


@functools.lru_cache(64)  # A study's headers are mostly identical, and parsing them holds the GIL.
def _nifti_storage(block: bytes) -> tuple[_Storage, bool]:
    kind = nib.Nifti1Header if len(block) == nib.Nifti1Header.sizeof_hdr else nib.Nifti2Header
    if not kind.may_contain_header(block):
        raise ValueError("it has no NIfTI header")
    header = kind(block, check=False)
    header["vox_offset"] = max(header.get_data_offset(), header.single_vox_offset)
    if header["pixdim"][0] not in (-1, 1):  # The standard reads this handedness as 1.
        header["pixdim"][0] = 1
    return _Storage.of("nifti", header, header.get_best_affine()), int(header["intent_code"]) in _CIFTI_INTENTS


def _cifti(url: str, file: IO[bytes], block: bytes, storage: _Storage) -> Image:
    check_size(url, (storage.n_volumes,), 1)
    if storage.offset > MAX_HEADER_BYTES:
        raise ValueError(f"its header is over {MAX_HEADER_BYTES:,} bytes, the limit")
    head = block + file.read(storage.offset - len(block))
    header = nib.Cifti2Image.from_bytes(head).header
    maps = header.get_axis(0)
    places = header.get_axis(1)
    if isinstance(places, nib.cifti2.BrainModelAxis):
        grid = Grid("cifti", (len(places),), None, json.dumps(cifti_space(places)))
    else:
        grid = Grid("vector", (len(places),), None, json.dumps(places.name.tolist()))
    if len(maps) * len(places) != storage.n_volumes:
        raise ValueError("its header disagrees with its size")

    def read(chosen: list[int]) -> Iterator[np.ndarray]:
        raw = file.read(storage.n_volumes * storage.dtype.itemsize + 1)  # Reaching the end tests the checksum.
        values = np.frombuffer(raw, storage.dtype, storage.n_volumes)
        yield from values.reshape(len(places), len(maps)).T[chosen]

    labels = [{int(key): name for key, (name, _) in table.items()} for table in getattr(maps, "label", [])]
    names = [str(name) for name in getattr(maps, "name", [])]
    return Image(grid, len(maps), read, names, labels, storage.scaling, peek=lambda: _peek(file, storage))


def _gifti(url: str, file: IO[bytes]) -> Image:
    # nibabel decodes every array as it parses, so the sizes are read from the XML first.
    raw = read_whole(url, file)
    root = ElementTree.fromstring(raw)
    arrays = root.findall("DataArray")
    shapes = {
        tuple(int(array.get(f"Dim{i}", 0)) for i in range(int(array.get("Dimensionality", 1)))) for array in arrays
    }
    if len(shapes) != 1 or any(array.get("Intent") == "NIFTI_INTENT_POINTSET" for array in arrays):
        raise InputError(
            f"{url} holds a mesh or unequal arrays, not a value for each vertex. Give a .shape.gii or .func.gii."
        )
    n_vertices, *others = shapes.pop()
    n_volumes = len(arrays) * math.prod(others)
    check_size(url, (n_vertices,), n_volumes)

    def metadata(name: str) -> list[str]:
        return [(item.findtext("Value") or "").strip() for item in root.iter("MD") if item.findtext("Name") == name]

    def read(places: list[int]) -> Iterator[np.ndarray]:
        yield from np.column_stack([array.data for array in nib.GiftiImage.from_bytes(raw).darrays]).T[places]

    structure = next(filter(None, metadata("AnatomicalStructurePrimary")), None)
    grid = Grid("gifti", (n_vertices,), None, json.dumps(structure) if structure else "")
    labels = {int(item.get("Key") or item.get("Index") or 0): item.text or "" for item in root.iter("Label")}
    names = metadata("Name")
    return Image(grid, n_volumes, read, names if len(names) == n_volumes else [], [labels] * n_volumes)


def read_whole(url: str, file: IO[bytes]) -> bytes:
    """Read a text file in blocks, so that a small one does not set aside the room of the largest."""
    raw = b"".join(iter(functools.partial(_next_block, file), b""))
    if len(raw) > MAX_TEXT_BYTES:
        raise InputError(
            f"{url} is over {MAX_TEXT_BYTES // 2**20} MB, the limit for text. Check that it is the right file."
        )
    return raw


def _next_block(file: IO[bytes]) -> bytes:
    return file.read(2**22) if file.tell() <= MAX_TEXT_BYTES else b""
