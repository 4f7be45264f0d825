"""Spaces, which say what a view's feature numbers index, and the way back from features to an image.

A space is a small JSON dict. Volumes are numbered in C order on their grid turned to RAS, so that a voxel has the
same number however its file orders the axes.
"""

import itertools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mvdask.cohort.tables import write_table
from mvdask.errors import InputError
from mvdask.runtime import files

if TYPE_CHECKING:
    from nibabel.cifti2 import BrainModelAxis
    from nibabel.filebasedimages import SerializableImage

Space = dict[str, Any]  # docs/store.md lists its keys.
EXTENSIONS = {"nifti": ".nii.gz", "mgh": ".mgz", "gifti": ".shape.gii", "cifti": ".dscalar.nii"}
NIFTI1_MAX_SIDE = 2**15 - 1


def to_image(values: ArrayLike, features: ArrayLike | None, space: Space | None) -> "SerializableImage | None":
    """Put one value for each feature back in its place.

    Parameters
    ----------
    values
        One number for each feature.
    features, space
        The view's feature labels and its `space` attribute.

    Returns
    -------
    nibabel image or None
        It holds float32, and is zero elsewhere. A table, a vector and the means of regions have no image.

    Examples
    --------
    >>> leaf = cohort["views/functional/alff"]
    >>> image = to_image(leaf["X"][0], leaf["feature"], leaf.attrs["space"])
    """
    if space is None or features is None or space.get("format") not in EXTENSIONS:
        return None
    numbers = np.asarray(features)
    data = np.zeros(n_places(space), np.float32)
    data[numbers] = _one_each(values, len(numbers))
    if space["format"] == "cifti":
        return _cifti_image(data, space)
    if space["format"] == "gifti":
        return _gifti_image(data, space)
    return _volume_image(data, numbers, space)


def _cifti_image(data: np.ndarray, space: Space) -> "SerializableImage":
    from nibabel import cifti2

    image = cifti2.Cifti2Image(data[None], (cifti2.ScalarAxis(["mvdask"]), _brain_models(space)))
    image.nifti_header.set_intent("ConnDenseScalar", name="ConnDenseScalar")
    return image


def _gifti_image(data: np.ndarray, space: Space) -> "SerializableImage":
    from nibabel import gifti

    meta = {"AnatomicalStructurePrimary": space["structure"]} if space.get("structure") else {}
    array = gifti.GiftiDataArray(data, "NIFTI_INTENT_SHAPE")
    return gifti.GiftiImage(darrays=[array], meta=gifti.GiftiMetaData(meta))


def _volume_image(data: np.ndarray, numbers: np.ndarray, space: Space) -> "SerializableImage":
    import nibabel as nib

    if "affine" in space:
        turn = _own_orientation(numbers, space["shape"])
        data = nib.apply_orientation(data.reshape(space["shape"]), turn)
        affine = np.array(space["affine"]) @ nib.orientations.inv_ornt_aff(turn, space["shape"])
    else:  # It is a surface, kept as a column of voxels.
        data = data[:, None, None]
        affine = np.eye(4)
    if space["format"] == "mgh":
        return nib.MGHImage(data, affine)
    kind = nib.Nifti1Image if max(data.shape) <= NIFTI1_MAX_SIDE else nib.Nifti2Image
    volume = kind(data, affine)
    volume.header.set_xyzt_units("mm")
    return volume


def write_map(values: ArrayLike, features: ArrayLike | None, space: Space | None, stem: str | os.PathLike[str]) -> str:
    """Write a view's values as an image, or else as a CSV table.

    Parameters
    ----------
    values, features, space
        As for `to_image`.
    stem
        The file's path or URL, without an extension.

    Returns
    -------
    str
        The path that was written.

    Examples
    --------
    >>> leaf = cohort["views/functional/alff"]
    >>> path = write_map(leaf["X"][0], leaf["feature"], leaf.attrs["space"], "first_subject")
    """
    image = to_image(values, features, space)
    if image is None or space is None:
        url = f"{files.locate(stem)}.csv"
        names = pd.RangeIndex(np.size(values)) if features is None else pd.Index(features)
        write_table(pd.DataFrame({"value": _one_each(values, len(names))}, names.rename("feature")), url)
        return url
    from isal import igzip

    url = files.locate(stem) + EXTENSIONS[space["format"]]
    raw = image.to_bytes()
    files.write_bytes(url, igzip.compress(raw, mtime=0) if url.endswith("gz") else raw)
    return url


def _one_each(values: ArrayLike, n_features: int) -> np.ndarray:
    if np.shape(values) != (n_features,):
        raise InputError(f"A map needs one value for each of {n_features} features, not shape {np.shape(values)}.")
    return np.asarray(values)


def n_places(space: Space) -> int:
    """Count the voxels, vertices or grayordinates that a space numbers."""
    if space["format"] == "cifti":
        return sum(len(from_runs(model["indices"])) for model in space["models"])
    return int(np.prod(space["shape"]))


def volume_space(
    format: str, shape: tuple[int, ...], affine: np.ndarray, voxels: Sequence[np.ndarray]
) -> tuple[Space, np.ndarray]:
    """Return a grid's space, and the numbers in it of some voxels, given as their three coordinates on that grid."""
    from nibabel.orientations import inv_ornt_aff, io_orientation

    turn = io_orientation(affine)
    ras_shape, ras_voxels = _turned(turn, shape, voxels)
    ras_affine = (affine @ inv_ornt_aff(turn, shape)).round(6) + 0.0  # Adding zero clears the sign of -0.0.
    space = {"format": format, "shape": ras_shape, "affine": ras_affine.tolist()}
    return space, np.ravel_multi_index(ras_voxels, ras_shape)


def _turned(turn: np.ndarray, shape: Sequence[int], voxels: Sequence[np.ndarray]) -> tuple[list[int], list[np.ndarray]]:
    """Return a shape and voxel coordinates after `nibabel.apply_orientation`."""
    axes = np.argsort(turn[:, 0])
    coordinates = [voxels[axis] if turn[axis, 1] > 0 else shape[axis] - 1 - voxels[axis] for axis in axes]
    return [int(shape[axis]) for axis in axes], coordinates


def _own_orientation(numbers: np.ndarray, shape: list[int]) -> np.ndarray:
    """Find the turn from RAS back to the axes of the view's mask.

    Features are listed in the C order of the mask's own array, so that is the turn under which they ascend.
    Features in any other order stay in RAS, which is the same image in world coordinates.
    """
    voxels = np.unravel_index(numbers, shape)
    turns = [
        np.column_stack([axes, flips])
        for axes in itertools.permutations(range(3))
        for flips in itertools.product((1, -1), repeat=3)
    ]
    for turn in turns:
        turned_shape, turned_voxels = _turned(turn, shape, voxels)
        if (np.diff(np.ravel_multi_index(turned_voxels, turned_shape)) > 0).all():
            return turn
    return turns[0]


def cifti_space(axis: "BrainModelAxis") -> Space:
    """Return the space of a CIFTI brain-model axis: each structure's vertices or voxels, in the file's order."""
    models = []
    for name, _, part in axis.iter_structures():
        vertices = axis.nvertices.get(name)
        indices = part.vertex if vertices else np.ravel_multi_index(part.voxel.T, axis.volume_shape, order="F")
        models.append({"structure": str(name), "vertices": vertices and int(vertices), "indices": _as_runs(indices)})
    if axis.affine is None:
        return {"format": "cifti", "models": models}
    shape = [int(side) for side in axis.volume_shape]
    return {"format": "cifti", "models": models, "shape": shape, "affine": axis.affine.tolist()}


def _brain_models(space: Space) -> "BrainModelAxis":
    from nibabel.cifti2 import BrainModelAxis

    parts = []
    for model in space["models"]:
        indices = from_runs(model["indices"])
        name = model["structure"]
        if model["vertices"]:
            parts.append(BrainModelAxis.from_surface(indices, model["vertices"], name))
        else:
            voxels = np.column_stack(np.unravel_index(indices, space["shape"], order="F"))
            parts.append(BrainModelAxis(name, voxels, None, np.array(space["affine"]), tuple(space["shape"])))
    return sum(parts[1:], parts[0])


def _as_runs(indices: np.ndarray) -> str:
    """Write consecutive numbers as ranges, such as "0-6 8-20"."""
    ends = np.flatnonzero(np.diff(indices) != 1)
    firsts = indices[np.r_[0, ends + 1]].tolist()
    lasts = indices[np.r_[ends, -1]].tolist()
    return " ".join(f"{first}-{last}" for first, last in zip(firsts, lasts))


def from_runs(runs: str) -> np.ndarray:
    """Read ranges, such as "0-6 8-20", as numbers."""
    bounds = (map(int, run.split("-")) for run in runs.split())
    return np.concatenate([np.arange(first, last + 1) for first, last in bounds])
