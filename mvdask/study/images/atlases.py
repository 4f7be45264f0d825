"""Read a mask or an atlas, and bring it onto the grid of the subjects' files."""

import json
import re
from dataclasses import dataclass, replace

import nibabel as nib
import numpy as np
import pandas as pd

from mvdask.cohort.maps import from_runs
from mvdask.errors import InputError, some
from mvdask.study import sources
from mvdask.study.images.formats import Grid, open_file, read_image, volume_places
from mvdask.study.spec.records import Layout, Volume
from mvdask.study.tables import cells, sheets
from mvdask.study.tables.columns import Header
from mvdask.study.tables.header import read_text

_NO_REGION = re.compile(r"unknown|\?+|.*medial.?wall.*", re.IGNORECASE)


@dataclass(frozen=True)
class Map:
    """A mask or an atlas."""

    grid: Grid
    values: np.ndarray  # Flat, in Fortran order.
    names: dict[int, str]  # Those that the file gives to its labels.


def read_map(url: str, volume: Volume | None = None) -> Map:
    """Read a file of one volume, or the chosen one of several."""
    if sources.suffix(url) == ".annot":
        return _read_annot(url)
    with open_file(url, read_image) as image:
        if image.n_volumes != 1 and volume is None:
            names = f" ({some(image.volume_names)})" if image.volume_names else ""
            raise InputError(
                f"{url} has {image.n_volumes} volumes{names}, and a mask or an atlas has one. "
                "Save that one, or for an atlas choose it with 'atlas_map'."
            )
        (place,) = volume_places(url, image, [volume or 1])
        (stored,) = image.read([place])
        values = np.nan_to_num(image.scaled(stored))
    slope, _ = image.scaling
    if stored.dtype.kind in "iu" and abs(slope) < 1:
        # Scaled integers hold a whole number only to within half a step.
        values = np.where(np.abs(values - values.round()) <= 0.51 * abs(slope), values.round(), values)
    return Map(image.grid, values, image.labels[place] if image.labels else {})


def _read_annot(url: str) -> Map:
    with sources.damage_named(url), sources.on_disk([url]) as path:
        places, _, raw_names = nib.freesurfer.read_annot(path)
    names = [name.decode() for name in raw_names]
    # FreeSurfer numbers its table from 0, which is a region in a few atlases.
    first = 0 if _NO_REGION.fullmatch(names[0]) else 1
    labels = [0 if _NO_REGION.fullmatch(name) else place + first for place, name in enumerate(names)]
    values = np.array([*labels, 0])[places]  # A vertex without a label has the place -1.
    return Map(Grid("gifti", values.shape), values, dict(zip(labels, names)))


def resampled(source: Map, grid: Grid) -> Map:
    """Give each voxel of `grid` the value of the nearest voxel of a map, so that labels stay whole."""
    from nibabel.processing import resample_from_to

    volume = source.values.reshape(source.grid.shape, order="F").astype(float)
    image = nib.Nifti1Image(volume, np.array(source.grid.affine))
    moved = resample_from_to(image, (grid.shape, np.array(grid.affine)), order=0, mode="grid-constant")
    return replace(source, grid=grid, values=moved.get_fdata().ravel(order="F"))


def on_grayordinates(source: Map, grid: Grid) -> Map:
    """Restate a CIFTI map for files that list other vertices of the same meshes, as with the medial wall.

    A map of other meshes or voxels is returned as it is.
    """
    own = json.loads(source.grid.details)
    wanted = json.loads(grid.details)
    meshes = {model["structure"]: model["vertices"] for model in own["models"]}
    shared = [model for model in wanted["models"] if model["structure"] in meshes]
    same_voxels = all(own.get(key) == wanted.get(key) for key in ("shape", "affine"))
    if not shared or any(meshes[model["structure"]] != model["vertices"] for model in shared):
        return source
    if not same_voxels and not all(model["vertices"] for model in shared):
        return source
    places = _grayordinates(source.grid).get_indexer(_grayordinates(grid))
    return replace(source, grid=grid, values=np.append(source.values, 0)[places])


def _grayordinates(grid: Grid) -> pd.Index:
    models = json.loads(grid.details)["models"]
    indices = [from_runs(model["indices"]) for model in models]
    structures = np.repeat([model["structure"] for model in models], list(map(len, indices)))
    return pd.MultiIndex.from_arrays([structures, np.concatenate(indices)])


def read_label_names(url: str) -> dict[str, str]:
    """Read a table of regions, such as the dseg.tsv of BIDS, with the columns `index` and `name` or `label`."""
    sheet = sheets.open_sheet(url, Layout(), "index")
    header = Header(sheet)
    numbers = header.named("index") or header.named("id")
    names = header.named("name") or header.named("label")
    if not numbers or not names:
        raise InputError(f"{url} needs the columns 'index' and 'name', as in a dseg.tsv. It has {some(sheet.names)}.")
    pairs = zip(*(column.to_pylist() for column in read_text(sheet, [numbers[0], names[0]])))
    return {cells.spellings(number)[0]: name for number, name in pairs if number and name}
