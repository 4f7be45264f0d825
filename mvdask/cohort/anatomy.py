"""Where in the brain a view's features lie. Only figures read this: it has no part in matching features.

It is kept as `space["anatomy"]`, with any of these keys:

- `template`: "MNI" or "fsaverage", if the view is known to lie in that space.
- `regions`: the names of the regions that the features are, or that they connect.
- `coordinates`: a point in each region, in millimetres.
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

from mvdask.cohort.maps import Space, n_places

MNI = "MNI"
FSAVERAGE = "fsaverage"
EDGE = "--"
FEWEST_RECOGNISED_REGIONS = 4
# Infant, paediatric and symmetric-hemisphere templates have other shapes, whatever their names begin with.
_TEMPLATE_NAMES = {MNI: r"MNI(152|(?![a-z0-9]))", FSAVERAGE: r"fsaverage(?!_?sym|_?LR)"}


class Parcels(TypedDict):
    space: Space
    labels: str


class Anatomy(TypedDict, total=False):
    template: str
    regions: list[str]
    coordinates: list[list[float]]
    parcels: Parcels


class Edges(NamedTuple):
    """The two ends of each feature, as places among `regions`."""

    regions: list[str]
    first: np.ndarray
    second: np.ndarray


def anatomy_of(space: Space | None) -> Anatomy:
    return (space or {}).get("anatomy", {})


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
    anatomy = Anatomy(regions=list(regions), parcels=Parcels(space=space, labels=packed))
    if "affine" in space and space["format"] != "cifti":
        anatomy["coordinates"] = _central_points(space, numbers, places)
    return anatomy


def parcel_labels(parcels: Parcels) -> np.ndarray:
    """For each voxel or vertex of the atlas's space, its place among the regions, or -1."""
    return np.frombuffer(zlib.decompress(base64.b64decode(parcels["labels"])), "<u4").astype(np.int64) - 1


def millimetres(space: Space, numbers: np.ndarray) -> np.ndarray:
    """(voxels, 3): where the voxels of a volume lie."""
    affine = np.array(space["affine"])
    return np.column_stack(np.unravel_index(numbers, space["shape"])) @ affine[:3, :3].T + affine[:3, 3]


def _central_points(space: Space, numbers: np.ndarray, places: np.ndarray) -> list[list[float]]:
    """Each region's voxel nearest to its centroid. The centroid of a curved or two-sided region lies outside it."""
    points = pd.DataFrame(millimetres(space, numbers))
    distance = (points - points.groupby(places).transform("mean")).pow(2).sum(axis=1)
    return points.loc[distance.groupby(places).idxmin()].round(1).to_numpy().tolist()


def edge_names(regions: Sequence[str]) -> list[str]:
    """A name for each pair of regions, in the order of a matrix's upper triangle."""
    return [f"{first}{EDGE}{second}" for first, second in itertools.combinations(regions, 2)]


def edges_of(features: pd.Index, space: Space | None) -> Edges | None:
    """The regions that each feature connects, or None if the features are no connections."""
    if features.dtype.kind in "iuf":
        return None
    regions = anatomy_of(space).get("regions")
    if regions is None:
        return _recognised_edges([str(name) for name in features])
    if space is None or space.get("format") != "matrix":
        return None
    places = pd.Index(edge_names(regions)).get_indexer(features)
    first, second = np.triu_indices(len(regions), 1)
    return None if (places < 0).any() else Edges(regions, first[places], second[places])


def _recognised_edges(names: list[str]) -> Edges | None:
    """Names such as "a_b" are connections only if they are every pair of some regions, once each."""
    n_regions = (1 + math.isqrt(1 + 8 * len(names))) // 2
    if math.comb(n_regions, 2) != len(names) or n_regions < FEWEST_RECOGNISED_REGIONS:
        return None
    for separator in (EDGE, "__", "_", "-", ".", ":", "|", "~"):
        ends = [name.split(separator) for name in names]
        if any(len(pair) != 2 for pair in ends):
            continue
        codes, regions = pd.factorize(np.array(ends).ravel())
        first, second = np.sort(codes.reshape(-1, 2)).T
        if len(regions) == n_regions and (first < second).all() and len(set(zip(first, second))) == len(names):
            return Edges(regions.tolist(), first, second)
    return None
