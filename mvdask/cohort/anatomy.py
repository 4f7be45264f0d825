"""Where in the brain a view's features lie. Only figures read this: it has no part in matching features.

It is kept as `space["anatomy"]`, with any of these keys:

- `template`: "MNI" or "fsaverage", if the view is known to lie in that space.
- `regions`: the names of the regions that the features are, or that they connect.
- `coordinates`: a point in MNI space for each region, by name, if the study gave them.
- `parcels`: the `space` of the atlas, and the packed `labels` that say which region each voxel or vertex has.
"""

import base64
import itertools
import math
import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd

from mvdask.cohort.maps import Space, from_runs, n_places

MNI = "MNI"
FSAVERAGE = "fsaverage"
EDGE = "--"
FEWEST_RECOGNISED_REGIONS = 4
FARTHEST_CORNER_MM = 170
FSAVERAGE_VERTICES = (642, 2562, 10_242, 40_962, 163_842)
# The first voxel of the grids on which FSL, the 2009 templates and SPM put images in MNI space.
_MNI_CORNERS = ((-90, -126, -72), (-96, -132, -78), (-98, -134, -72), (-78, -112, -70), (-78, -112, -50))
# Infant, paediatric and symmetric-hemisphere templates have other shapes, whatever their names begin with.
_TEMPLATE_NAMES = {MNI: r"MNI(152|(?![a-z0-9]))", FSAVERAGE: r"fsaverage(?!_?sym|_?LR)"}


class Parcels(TypedDict):
    space: Space
    labels: str


class Anatomy(TypedDict, total=False):
    template: str
    regions: list[str]
    coordinates: dict[str, list[float]]
    parcels: Parcels


class Edges(NamedTuple):
    """The two ends of each feature, as places among `regions`."""

    regions: list[str]
    first: np.ndarray
    second: np.ndarray


class Hemisphere(NamedTuple):
    side: str  # It is "left" or "right".
    n_vertices: int
    vertices: np.ndarray  # Those that the space has, in its order.
    start: int  # The number in the space of the first of them.


def anatomy_of(space: Space | None) -> Anatomy:
    return (space or {}).get("anatomy", {})


def with_anatomy(space: Space, anatomy: Anatomy) -> Space:
    return space | {"anatomy": {**anatomy_of(space), **anatomy}}


def is_volume(space: Space) -> bool:
    return space.get("format") in ("nifti", "mgh") and "affine" in space


def hemispheres(space: Space) -> list[Hemisphere]:
    """The cortical surfaces among the places of a space, where it is known which side each is."""
    if space.get("format") != "cifti":
        side = _side(space.get("structure", ""))
        if side is None or is_volume(space):
            return []
        return [Hemisphere(side, n_places(space), np.arange(n_places(space)), 0)]
    found = []
    start = 0
    for model in space["models"]:
        vertices = from_runs(model["indices"])
        side = _side(model["structure"])
        if side and model["vertices"]:
            found.append(Hemisphere(side, model["vertices"], vertices, start))
        start += len(vertices)
    return found


def _side(structure: str) -> str | None:
    match = re.search("cortex_?(left|right)", structure.lower())
    return match[1] if match else None


def fits_template(space: Space, template: str) -> bool:
    if template == MNI:
        if not is_volume(space):
            return False
        # A header that has lost its origin puts the first voxel at zero, or the grid far from the brain.
        first, last = millimetres(space, np.array([0, n_places(space) - 1]))
        return bool(first.any() and np.abs([first, last]).max() <= FARTHEST_CORNER_MM)
    sides = hemispheres(space)
    return bool(sides) and all(side.n_vertices in FSAVERAGE_VERTICES for side in sides)


def has_mni_grid(space: Space) -> bool:
    """Whether a volume fills one of the boxes that registration to MNI space writes, at any voxel size."""
    if not is_volume(space):
        return False
    first, last = millimetres(space, np.array([0, n_places(space) - 1]))
    is_centred = abs(first[0] + last[0]) <= 2 * space["affine"][0][0]
    return bool(is_centred and (np.abs(first - _MNI_CORNERS).max(axis=1) <= 1).any())


def template_in(name: str) -> str | None:
    """The template that a file's name declares, as in "space-MNI152NLin2009cAsym" or "fsaverage5"."""
    file_name = name.rpartition("/")[2]
    for template, pattern in _TEMPLATE_NAMES.items():
        if re.search(f"(?<![a-z])(?<!from-){pattern}", file_name, re.IGNORECASE):
            return template
    return None


def atlas_anatomy(space: Space, numbers: np.ndarray, places: np.ndarray, regions: Sequence[str]) -> Anatomy:
    """Describe an atlas on `space`, whose voxel or vertex `numbers[i]` belongs to `regions[places[i]]`."""
    labels = np.zeros(n_places(space), "<u4")
    labels[numbers] = places + 1
    packed = base64.b64encode(zlib.compress(labels.tobytes())).decode()
    return Anatomy(regions=list(regions), parcels=Parcels(space=space, labels=packed))


def parcel_labels(parcels: Parcels) -> np.ndarray:
    """For each voxel or vertex of the atlas's space, its place among the regions, or -1."""
    return np.frombuffer(zlib.decompress(base64.b64decode(parcels["labels"])), "<u4").astype(np.int64) - 1


def millimetres(space: Space, numbers: np.ndarray) -> np.ndarray:
    """(voxels, 3): where the voxels of a volume lie."""
    affine = np.array(space["affine"])
    return np.column_stack(np.unravel_index(numbers, space["shape"])) @ affine[:3, :3].T + affine[:3, 3]


def coordinates_of(anatomy: Anatomy) -> pd.DataFrame | None:
    """A point in MNI space for each region, by name. None if there is no such point."""
    if "coordinates" in anatomy:
        return pd.DataFrame.from_dict(anatomy["coordinates"], orient="index", columns=list("xyz"))
    if "parcels" not in anatomy or anatomy.get("template") != MNI:
        return None
    labels = parcel_labels(anatomy["parcels"])
    voxels = np.flatnonzero(labels >= 0)
    places = labels[voxels]
    points = pd.DataFrame(millimetres(anatomy["parcels"]["space"], voxels), columns=list("xyz"))
    # The centroid of a curved or two-sided region lies outside it, so the region's nearest voxel is taken.
    distance = (points - points.groupby(places).transform("mean")).pow(2).sum(axis=1)
    return points.loc[distance.groupby(places).idxmin()].set_axis(anatomy["regions"])


def edge_names(regions: Sequence[str]) -> list[str]:
    """A name for each pair of regions, in the order of a matrix's upper triangle."""
    return [f"{first}{EDGE}{second}" for first, second in itertools.combinations(regions, 2)]


def edges_of(features: pd.Index, space: Space | None) -> Edges | None:
    """The regions that each feature connects, or None if the features are no connections."""
    if features.dtype.kind in "iuf":
        return None
    regions = anatomy_of(space).get("regions")
    if space is None or regions is None or space["format"] != "matrix":
        return _recognised_edges([str(name) for name in features])
    places = pd.Index(edge_names(regions)).get_indexer(features)
    first, second = np.triu_indices(len(regions), 1)
    return Edges(regions, first[places], second[places])


def _recognised_edges(names: list[str]) -> Edges | None:
    """Names such as "a--b" are connections. So are such as "a_b", if they are every pair of some regions."""
    for separator in (EDGE, "__", "_", "-", ".", ":", "|", "~"):
        if not all(name.count(separator) == 1 for name in names):
            continue
        codes, regions = pd.factorize(np.array([name.split(separator) for name in names]).ravel())
        first, second = np.sort(codes.reshape(-1, 2)).T
        are_distinct = (first < second).all() and len(np.unique(first * len(regions) + second)) == len(names)
        is_whole = len(regions) >= FEWEST_RECOGNISED_REGIONS and len(names) == math.comb(len(regions), 2)
        if are_distinct and (is_whole or separator == EDGE):
            return Edges(regions.tolist(), first, second)
    return None
