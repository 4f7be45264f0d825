"""A voxel view's weights on three slices."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.ndimage import gaussian_filter

from mvdask.errors import InputError
from mvdask.evaluation import Evaluation
from mvdask.report import canvas

SMOOTHING_MM = 6  # only to choose the slices
GAP = 0.12  # between slices, as a share of the tallest
_AXES = ("x", "y", "z")
_SIDES = (("P", "A"), ("L", "R"), ("L", "R"))


def voxel_views(model: Any) -> list[str]:
    """The selected views that lie on a voxel grid and have a weight for each voxel."""
    found = []
    for view in getattr(model, "selected_views_", []) if hasattr(model, "coefficients") else []:
        if _is_volume(model.features_[view].space):
            try:
                model.coefficients(view)
            except InputError:  # its learner is not linear
                continue
            found.append(view)
    return found


def _is_volume(space: dict[str, Any] | None) -> bool:
    return space is not None and space.get("format") in ("nifti", "mgh") and "affine" in space


def plot_brain_map(result: Any, view: str, ax: Axes | None = None) -> Axes:
    """A view's standardised weights, on slices through their strongest cluster. Takes an evaluation or a model."""
    model = result.model if isinstance(result, Evaluation) else result
    weights = model.coefficients(view, standardized=True)
    if not _is_volume(space := model.features_[view].space):
        raise InputError(f"View {view!r} does not lie on a voxel grid. Use the model's write_coefficients.")
    affine, volume = np.array(space["affine"]), np.full(space["shape"], np.nan)
    volume.flat[weights.index.to_numpy()] = weights.to_numpy()
    step = np.linalg.norm(affine[:3, :3], axis=0)
    strength = np.abs(gaussian_filter(np.nan_to_num(volume), SMOOTHING_MM / step))
    peak = np.array(np.unravel_index(np.where(np.isnan(volume), -1, strength).argmax(), volume.shape))
    voxels = np.array(np.unravel_index(weights.index.to_numpy(), volume.shape)).T
    box = tuple(slice(low, high + 1) for low, high in zip(voxels.min(axis=0), voxels.max(axis=0)))
    limit = np.abs(weights[weights != 0]).quantile(0.995) if weights.any() else 1
    ax = canvas.start(ax, (canvas.WIDE, 2.7))
    _draw_slices(ax, volume[box], peak - voxels.min(axis=0), step, (affine @ np.r_[peak, 1])[:3], limit)
    shown = (voxels == peak).any(axis=1)
    table = pd.DataFrame(voxels[shown] @ affine[:3, :3].T + affine[:3, 3], weights.index[shown], list(_AXES))
    return canvas.finish(ax, table.assign(weight=weights[shown]))


def _draw_slices(
    ax: Axes, volume: np.ndarray, at: np.ndarray, step: np.ndarray, position: np.ndarray, limit: float
) -> None:
    size, left = step * np.array(volume.shape), 0.0
    tallest = size[1:].max()
    text: dict[str, Any] = {"size": canvas.FONT_SIZE, "color": canvas.INK, "va": "top"}
    for axis in range(3):
        plane, (width, height) = volume.take(at[axis], axis).T, np.delete(size, axis)
        extent = (left, left + width, -height / 2, height / 2)
        image = ax.imshow(plane, "RdBu_r", vmin=-limit, vmax=limit, origin="lower", extent=extent, interpolation="none")
        _outline(ax, ~np.isnan(plane), extent)
        below = -0.53 * tallest
        ax.text(left + width / 2, below, f"{_AXES[axis]} = {position[axis]:z.0f} mm", ha="center", **text)
        ax.text(left, below, _SIDES[axis][0], ha="left", **text)
        ax.text(left + width, below, _SIDES[axis][1], ha="right", **text)
        left += width + GAP * tallest
    ax.set(xlim=(-0.02 * tallest, left), ylim=(-0.62 * tallest, 0.52 * tallest))
    ax.set_axis_off()
    bar = ax.figure.colorbar(image, ax=ax, shrink=0.75, pad=0.01, aspect=14)
    bar.set_label("Weight per SD", size=canvas.FONT_SIZE)
    bar.ax.tick_params(labelsize=canvas.FONT_SIZE)


def _outline(ax: Axes, inside: np.ndarray, extent: tuple[float, float, float, float]) -> None:
    """The mask's edge, along the voxels' own borders."""
    xs, ys = np.linspace(*extent[:2], inside.shape[1] + 1), np.linspace(*extent[2:], inside.shape[0] + 1)
    rows, columns = np.nonzero(np.diff(inside, axis=1, prepend=False, append=False))
    ax.vlines(xs[columns], ys[rows], ys[rows + 1], colors=canvas.GREY, linewidth=0.7)
    rows, columns = np.nonzero(np.diff(inside, axis=0, prepend=False, append=False))
    ax.hlines(ys[rows], xs[columns], xs[columns + 1], colors=canvas.GREY, linewidth=0.7)
