"""A voxel view's weights on three slices."""

import contextlib
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from scipy.ndimage import gaussian_filter

from mvdask.errors import InputError
from mvdask.evaluation import Evaluation
from mvdask.models.base import CohortEstimator
from mvdask.models.linear import LinearViewsEstimator
from mvdask.report import canvas
from mvdask.report.scales import feature_unit

SMOOTHING_MM = 6  # only to choose the slices
GAP = 0.12  # between slices, as a share of the tallest
_AXES = ("x", "y", "z")
_SIDES = (("P", "A"), ("L", "R"), ("L", "R"))


class _Cut(NamedTuple):
    """The point that all three slices pass through. Each field has an entry for each axis."""

    voxel: np.ndarray
    millimetres: np.ndarray
    voxel_size: np.ndarray


def voxel_views(model: CohortEstimator) -> list[str]:
    """The selected views that lie on a voxel grid and have a weight for each voxel."""
    if not isinstance(model, LinearViewsEstimator):
        return []
    found = []
    for view in model.selected_views_:
        if _is_volume(model.features_[view].space):
            with contextlib.suppress(InputError):  # its learner may not be linear
                model.coefficients(view)
                found.append(view)
    return found


def _is_volume(space: Mapping[str, object] | None) -> bool:
    return space is not None and space.get("format") in ("nifti", "mgh") and "affine" in space


def plot_brain_map(result: Evaluation | CohortEstimator, view: str, ax: Axes | None = None) -> Axes:
    """A view's weights on the scaled features, on slices through their strongest cluster.

    Parameters
    ----------
    result
        A fitted model, or an evaluation of one.
    view
        The path of a view that lies on a voxel grid.
    ax
        The axes to draw on. Default: a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> report.plot_brain_map(result, "functional/alff")
    """
    model = result.model if isinstance(result, Evaluation) else result
    if not isinstance(model, LinearViewsEstimator):
        raise InputError(f"A {type(model).__name__} has no weight for each voxel. Use StaPLR or the elastic net.")
    weights = model.coefficients(view, standardized=True)
    space = model.features_[view].space
    if space is None or not _is_volume(space):
        raise InputError(f"View {view!r} does not lie on a voxel grid. Use the model's write_coefficients.")
    affine = np.array(space["affine"])
    voxel_size = np.linalg.norm(affine[:3, :3], axis=0)
    volume = np.full(space["shape"], np.nan)
    volume.flat[weights.index.to_numpy()] = weights.to_numpy()
    peak = _strongest_cluster(volume, voxel_size)
    voxels = np.array(np.unravel_index(weights.index.to_numpy(), volume.shape)).T
    box = tuple(slice(low, high + 1) for low, high in zip(voxels.min(axis=0), voxels.max(axis=0)))
    cut = _Cut(peak - voxels.min(axis=0), (affine @ np.r_[peak, 1])[:3], voxel_size)
    limit = np.abs(weights[weights != 0]).quantile(0.995) if weights.any() else 1
    ax = canvas.start(ax, (canvas.WIDE, 2.7))
    image = _draw_slices(ax, volume[box], cut, limit)
    bar = ax.figure.colorbar(image, ax=ax, shrink=0.75, pad=0.01, aspect=14)
    bar.set_label(f"Weight {feature_unit(model.standardize)}", size=canvas.FONT_SIZE)
    bar.ax.tick_params(labelsize=canvas.FONT_SIZE)
    shown = (voxels == peak).any(axis=1)
    table = pd.DataFrame(voxels[shown] @ affine[:3, :3].T + affine[:3, 3], weights.index[shown], list(_AXES))
    return canvas.finish(ax, table.assign(weight=weights[shown]))


def _strongest_cluster(volume: np.ndarray, voxel_size: np.ndarray) -> np.ndarray:
    """The voxel, inside the mask, at which the smoothed weights are largest."""
    strength = np.abs(gaussian_filter(np.nan_to_num(volume), SMOOTHING_MM / voxel_size))
    return np.array(np.unravel_index(np.where(np.isnan(volume), -1, strength).argmax(), volume.shape))


def _draw_slices(ax: Axes, volume: np.ndarray, cut: _Cut, limit: float) -> AxesImage:
    """Three slices side by side. The last one's image is returned, for the colour bar."""
    size = cut.voxel_size * np.array(volume.shape)
    tallest = size[1:].max()
    label = partial(ax.text, y=-0.53 * tallest, size=canvas.FONT_SIZE, color=canvas.INK, va="top")
    left = 0.0
    for axis in range(3):
        plane = volume.take(cut.voxel[axis], axis).T
        width, height = np.delete(size, axis)
        extent = (left, left + width, -height / 2, height / 2)
        image = ax.imshow(plane, "RdBu_r", vmin=-limit, vmax=limit, origin="lower", extent=extent, interpolation="none")
        _outline(ax, ~np.isnan(plane), extent)
        label(left + width / 2, s=f"{_AXES[axis]} = {cut.millimetres[axis]:z.0f} mm", ha="center")
        label(left, s=_SIDES[axis][0], ha="left")
        label(left + width, s=_SIDES[axis][1], ha="right")
        left += width + GAP * tallest
    ax.set(xlim=(-0.02 * tallest, left), ylim=(-0.62 * tallest, 0.52 * tallest))
    ax.set_axis_off()
    return image


def _outline(ax: Axes, inside: np.ndarray, extent: tuple[float, float, float, float]) -> None:
    """The mask's edge, along the voxels' own borders."""
    xs = np.linspace(*extent[:2], inside.shape[1] + 1)
    ys = np.linspace(*extent[2:], inside.shape[0] + 1)
    rows, columns = np.nonzero(np.diff(inside, axis=1, prepend=False, append=False))
    ax.vlines(xs[columns], ys[rows], ys[rows + 1], colors=canvas.GREY, linewidth=0.7)
    rows, columns = np.nonzero(np.diff(inside, axis=0, prepend=False, append=False))
    ax.hlines(ys[rows], xs[columns], xs[columns + 1], colors=canvas.GREY, linewidth=0.7)
