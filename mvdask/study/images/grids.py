"""Which of a grid's values a view takes, and where they lie in a file whose axes are ordered another way."""

import hashlib
import itertools
import json
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mvdask.cohort.anatomy import atlas_anatomy, with_anatomy
from mvdask.cohort.hierarchy import as_path_part
from mvdask.cohort.maps import Space, volume_space
from mvdask.errors import InputError, counted, some
from mvdask.study.images.arrays import feature_names
from mvdask.study.images.atlases import Map, on_grayordinates, read_label_names, read_map, resampled
from mvdask.study.images.formats import Grid
from mvdask.study.spec.records import ImageSpec, Side

MAX_SHIFT_VOXELS = 0.05  # Rounding in an affine may move a corner of the grid this far.
_TOTALS = ("total", "totals", "sum", "grand total")


def fits(reference: Grid, grid: Grid) -> bool:
    """Return whether two grids hold the same voxels, vertices or named values, in whatever order."""
    if reference.affine is not None and grid.affine is not None:
        return _voxel_map(reference, grid) is not None
    if reference.shape != grid.shape:
        return False
    if reference.details == grid.details:
        return True
    if reference.format == grid.format == "vector":
        return set(feature_names(reference)) == set(feature_names(grid))
    are_surfaces = {reference.format, grid.format} <= {"gifti", "mgh", "nifti"}
    return are_surfaces and "" in (reference.details, grid.details)


def _voxel_map(reference: Grid, grid: Grid) -> np.ndarray | None:
    """Return the whole-number affine from one volume's voxels to another's, if they are the same voxels."""
    exact = np.linalg.solve(np.array(grid.affine), np.array(reference.affine))
    whole = exact.round()
    corners = np.array([(*corner, 1) for corner in itertools.product(*((0, n - 1) for n in reference.shape))]).T
    moved = (whole @ corners)[:3]
    turn = np.abs(whole[:3, :3])
    is_same = (
        (turn @ turn.T == np.eye(3)).all()
        and np.abs((exact - whole) @ corners).max() <= MAX_SHIFT_VOXELS
        and (moved.min(axis=1) == 0).all()
        and (moved.max(axis=1) + 1 == grid.shape).all()
    )
    return whole.astype(int) if is_same else None


def describe(grid: Grid) -> str:
    size = " x ".join(map(str, grid.shape))
    if grid.affine is not None:
        return f"{size} voxels with the affine {(np.round(grid.affine, 3)[:3] + 0.0).tolist()}"
    if grid.format == "cifti":
        return f"{size} grayordinates of {some(model['structure'] for model in json.loads(grid.details)['models'])}"
    if grid.format in ("vector", "matrix"):
        return f"{size} values ({some(feature_names(grid), 3)})"
    return f"{size} vertices" + (f" of {json.loads(grid.details)}" if grid.details else "")


def other_grid(url: str, grid: Grid, reference: Grid, whose: str) -> str:
    """Say how a file differs from the grid that `whose`, such as "the mask has", introduces."""
    if reference.format == grid.format == "vector" and reference.details and grid.details:
        names = pd.Index(feature_names(grid))
        usual = pd.Index(feature_names(reference))
        return (
            f"{url} names other values than {whose}. It lacks {some(usual.difference(names)) or 'none'}, and adds "
            f"{some(names.difference(usual)) or 'none'}. Give every file the same names, or say what a name that "
            "is left out stands for, with fill = 0 or fill = nan."
        )
    can_resample = (
        reference.affine is not None and grid.affine is not None and whose.startswith(("the mask", "the atlas"))
    )
    way_out = "Bring them to one grid first."
    if can_resample:
        way_out = "If they are in one space, say resample = true to bring the mask and the atlas onto the images' grid."
    return f"{url} lies on a different grid: it has {describe(grid)}, and {whose} {describe(reference)}. {way_out}"


def _places(reference: Grid, voxels: np.ndarray, grid: Grid) -> np.ndarray | None:
    """Find where voxels of `reference`, numbered in C order, lie among the values of a file on `grid`."""
    if reference.affine is None or grid.affine is None:
        if not fits(reference, grid):
            return None
        if reference.details != grid.details and grid.format == "vector":
            return pd.Index(feature_names(grid)).get_indexer(feature_names(reference))[voxels]
        return voxels
    mapping = _voxel_map(reference, grid)
    if mapping is None:
        return None
    # A file's values are in Fortran order.
    steps = np.array([1, grid.shape[0], grid.shape[0] * grid.shape[1]]) @ mapping[:3]
    return sum(step * axis for step, axis in zip(steps, np.unravel_index(voxels, reference.shape))) + steps[3]


@dataclass(frozen=True)
class Output:
    """One of the views that each volume gives."""

    name: str  # A region's name, or empty.
    columns: slice
    features: pd.Index
    space: Space


@dataclass(frozen=True)
class Picker:
    """Takes a view's features from a volume."""

    grid: Grid
    voxels: np.ndarray  # They are numbered in the grid's C order, and grouped by region if there is an atlas.
    region_starts: np.ndarray | None  # None unless regions are averaged.
    fill: float | None = None  # The value of a name that a file leaves out, whose place is then -1.

    @property
    def n_features(self) -> int:
        return len(self.voxels if self.region_starts is None else self.region_starts)

    def places_in(self, url: str, grid: Grid) -> np.ndarray:
        """Find the voxels among the values of a file."""
        if self.fill is not None:
            return pd.Index(feature_names(grid)).get_indexer(feature_names(self.grid))[self.voxels]
        places = _places(self.grid, self.voxels, grid)
        if places is None:
            raise InputError(other_grid(url, grid, self.grid, "the view has"))
        return places

    def reduce(self, values: np.ndarray) -> np.ndarray:
        """Turn the voxels' values into features."""
        if self.region_starts is None:
            return values
        seen = ~np.isnan(values)
        sums = np.add.reduceat(np.where(seen, values, 0), self.region_starts, dtype=float)
        with np.errstate(invalid="ignore"):
            return sums / np.add.reduceat(seen, self.region_starts, dtype=np.int64)


def make_picker(spec: ImageSpec, side: Side, usual: Grid) -> tuple[Picker, list[Output], list[str]]:
    """Read a mask and an atlas, and return any warnings too. `usual` is the grid of most of the subjects' files."""
    warnings = []
    grid = usual
    voxels = None
    if side.mask:
        mask = _onto(read_map(side.mask), usual, spec.resample)
        grid = mask.grid
        voxels = np.flatnonzero(mask.values.reshape(grid.shape, order="F"))
        if (mask.values % 1).any():
            warnings.append(f"the mask {side.mask} has fractions, and all that is not 0 counts as inside it.")
        if not len(voxels):
            raise InputError(f"the mask {side.mask} is empty. Give one that is not 0 where the features lie.")
    if side.atlas:
        regions = _read_regions(spec, side, usual, grid, voxels)
        if regions.lost:
            warnings.append(
                f"{counted(len(regions.lost), 'region')} of {side.atlas} fell outside the mask or the images' grid, "
                f"and so out of the view: {some(regions.lost, 10)}."
            )
        return *_by_region(regions, usual, spec.regions), warnings
    if voxels is None:
        voxels = np.arange(np.prod(grid.shape))
    is_vector = spec.source == "vectors" and len(voxels) > 1
    totals = [j for j, name in enumerate(feature_names(grid) if is_vector else []) if is_total(name)]
    if totals:
        warnings.append(f"{some(feature_names(grid)[j] for j in totals)} is taken for a total, and is left out.")
        voxels = np.delete(voxels, totals)
    space, features = _identity(usual, grid, voxels)
    return Picker(grid, voxels, None, spec.fill), [Output("", slice(None), features, space)], warnings


def is_total(name: str) -> bool:
    return name.casefold().rstrip(":") in _TOTALS


def _onto(source: Map, usual: Grid, resample: bool) -> Map:
    """Bring a map onto the subjects' grid, where that loses nothing or was asked for."""
    if fits(source.grid, usual):
        return source
    if source.grid.format == usual.format == "cifti":
        return on_grayordinates(source, usual)
    are_volumes = source.grid.affine is not None and usual.affine is not None
    return resampled(source, usual) if resample and are_volumes else source


def _identity(usual: Grid, grid: Grid, voxels: np.ndarray) -> tuple[Space, pd.Index]:
    """Return the space and the labels of some of a grid's values. The format is that of the subjects' files."""
    if grid.affine is not None:
        coordinates = np.unravel_index(voxels, grid.shape)
        space, numbers = volume_space(usual.format, grid.shape, np.array(grid.affine), coordinates)
        return space, pd.Index(numbers)
    if grid.format == "cifti":
        return json.loads(grid.details), pd.Index(voxels)
    space = {"format": usual.format, "shape": list(grid.shape)}
    if grid.format in ("vector", "matrix"):
        names = pd.Index(feature_names(grid), object)[voxels]
        if names.has_duplicates:
            raise InputError(f"its files use the names {some(names[names.duplicated()])} twice. Rename them.")
        if grid.format == "matrix":
            space = with_anatomy(space, {"regions": json.loads(grid.details)})
        return space, names
    if usual.format == "gifti" and usual.details:
        space["structure"] = json.loads(usual.details)
    return space, pd.Index(voxels)


@dataclass(frozen=True)
class _Regions:
    """An atlas within a mask."""

    grid: Grid
    voxels: np.ndarray  # Grouped by region.
    labels: np.ndarray  # Each voxel's.
    names: pd.Index  # Each region's.
    lost: list[str]  # The regions of the atlas that have no voxel left.


def _read_regions(spec: ImageSpec, side: Side, usual: Grid, grid: Grid, voxels: np.ndarray | None) -> _Regions:
    assert side.atlas is not None
    whole = read_map(side.atlas, spec.atlas_map)
    if np.abs(whole.values - whole.values.round()).max() > 1e-2:
        raise InputError(f"the atlas {side.atlas} has fractions. Give one whose values are whole labels.")
    atlas = _onto(whole, usual, spec.resample)
    if voxels is None:
        grid = atlas.grid
        voxels = np.arange(len(atlas.values))
    places = _places(grid, voxels, atlas.grid)
    if places is None:
        raise InputError(other_grid(side.atlas, atlas.grid, grid, "the mask has"))
    labels = atlas.values[places].round().astype(np.int64)
    order = np.flatnonzero(labels > 0)[np.argsort(labels[labels > 0], kind="stable")]
    if not len(order):
        raise InputError(f"the atlas {side.atlas} has no region, or none within the mask. Label regions from 1.")
    given = side.labels if isinstance(side.labels, dict) else read_label_names(side.labels)

    def named(numbers: np.ndarray) -> list[str]:
        return [given.get(str(label)) or atlas.names.get(label) or str(label) for label in numbers.tolist()]

    kept = np.unique(labels[order])
    names = pd.Index(named(kept))
    if names.has_duplicates:
        raise InputError(f"several regions are called {some(names[names.duplicated()])}. Name them with 'labels'.")
    every_label = np.unique(whole.values.round()).astype(np.int64)
    lost = named(np.setdiff1d(every_label[every_label > 0], kept))
    return _Regions(grid, voxels[order], labels[order], names, lost)


def _by_region(regions: _Regions, usual: Grid, kind: str) -> tuple[Picker, list[Output]]:
    grid = regions.grid
    voxels = regions.voxels
    names = regions.names
    _, starts, places = np.unique(regions.labels, return_index=True, return_inverse=True)
    space, features = _identity(usual, grid, voxels)
    if kind == "views":
        spans = [slice(int(a), int(b)) for a, b in itertools.pairwise([*starts, len(voxels)])]
        outputs = [Output(as_path_part(name), span, features[span], space) for name, span in zip(names, spans)]
        return Picker(grid, voxels, None), outputs
    # Means of other voxels are other features, whatever the regions are called.
    members = np.column_stack([features if features.dtype.kind == "i" else voxels, regions.labels]).astype("<i8")
    atlas_digest = hashlib.sha256(members[members[:, 0].argsort()].tobytes()).hexdigest()[:32]
    geometry: Space = {key: space[key] for key in ("shape", "affine", "structure") if key in space}
    of_means = {"format": "regions", **geometry, "atlas": atlas_digest}
    if features.dtype.kind == "i":
        of_means = with_anatomy(of_means, atlas_anatomy(space, features.to_numpy(), places, names.tolist()))
    return Picker(grid, voxels, starts), [Output("", slice(None), names, of_means)]
