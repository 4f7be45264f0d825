"""Draw a view's features on the brain, through nilearn, with the templates that it ships.

nilearn takes half a second to import, so each function imports it when it draws.
"""

from functools import cache

import nibabel as nib
import numpy as np
from matplotlib.axes import Axes
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from mvdask.cohort import anatomy
from mvdask.report import canvas
from mvdask.report.canvas import DIVERGING, FONT_SIZE, GREY
from mvdask.report.feature_map import FeatureMap

SMOOTHING_MM = 6  # It only serves to choose the slices.
AXIAL_SLICES = 7
BRAIN_WIDTH = 0.88  # The rest of the figure holds the key.
MNI_BRAIN = np.array([[-72, -108, -70], [72, 74, 82]])  # Its lowest and its highest corner, in millimetres.
NOT_ZERO = 1e-30
MESH_VERTICES = 10_242  # Those of fsaverage5, the one surface that nilearn ships.


def draw_volume(features: FeatureMap, ax: Axes | None) -> Axes:
    """Three slices through the strongest cluster, above a row of axial ones."""
    from nilearn import plotting

    # A border of one voxel keeps the outermost ones whole, and gives a single slice a thickness.
    affine = np.array(features.grid["affine"]) @ nib.affines.from_matvec(np.eye(3), [-1, -1, -1])
    values = np.pad(features.painted().reshape(features.grid["shape"]), 1, constant_values=np.nan)
    inside = ~np.isnan(values)
    overlay = nib.Nifti1Image(np.nan_to_num(values).clip(features.norm.vmin, features.norm.vmax), affine)
    heights = nib.affines.apply_affine(affine, np.argwhere(inside))[:, 2]
    peak = _strongest_cluster(values, affine)
    if features.template == anatomy.MNI:
        background = _mni_template()
        heights = heights.clip(*MNI_BRAIN[:, 2])
        peak = peak.clip(*MNI_BRAIN)
    else:  # The view's own mask is then the only honest background.
        background = nib.Nifti1Image(0.85 * inside, affine)
    axial = np.unique(np.linspace(heights.min(), heights.max(), AXIAL_SLICES + 2)[1:-1].round())
    rows = [("ortho", peak, 0.42, 0.57), ("z", axial, 0.04, 0.32)]
    ax = canvas.start_picture(ax, (canvas.WIDE, 4.1))
    for mode, cuts, bottom, height in rows:
        # The small slices show no more of the template at its full resolution, and take longer.
        is_halved = mode == "z" and features.template == anatomy.MNI
        display = plotting.plot_img(
            background.slicer[::2, ::2, ::2] if is_halved else background,
            cut_coords=list(cuts),
            display_mode=mode,
            axes=canvas.panel(ax, (0, bottom, BRAIN_WIDTH, height)),
            threshold=NOT_ZERO,
            cmap="gray",
            vmin=0,
            vmax=1,
            colorbar=False,
            annotate=False,
            draw_cross=False,
            resampling_interpolation="nearest",
        )
        if features.shown.any():
            display.add_overlay(overlay, NOT_ZERO, resampling_interpolation="nearest", **_colours(features))
        display.annotate(size=FONT_SIZE - 1, left_right=mode == "ortho", positions=False)
        for cut in display.axes.values():
            position = f"{cut.direction} = {cut.coord:z.0f}"
            cut.ax.text(0.5, -0.01, position, transform=cut.ax.transAxes, ha="center", va="top", size=FONT_SIZE - 1)
    return ax


def _colours(features: FeatureMap) -> dict[str, object]:
    return {"cmap": DIVERGING, "vmin": features.norm.vmin, "vmax": features.norm.vmax}


@cache
def _mni_template() -> nib.Nifti1Image:
    from nilearn import datasets

    return datasets.load_mni152_template()


def _strongest_cluster(values: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """The point, among the voxels that are shown if there are any, at which the smoothed values are largest."""
    filled = np.nan_to_num(values)
    candidates = filled != 0
    if not candidates.any():
        return nib.affines.apply_affine(affine, np.argwhere(~np.isnan(values)).mean(axis=0))
    strength = np.abs(gaussian_filter(filled, SMOOTHING_MM / nib.affines.voxel_sizes(affine)))
    return nib.affines.apply_affine(affine, np.unravel_index(np.where(candidates, strength, -1).argmax(), values.shape))


def draw_surface(features: FeatureMap, ax: Axes | None) -> Axes:
    """Each hemisphere's inflated cortex, from the side and from the middle."""
    from nilearn import datasets, plotting

    meshes = datasets.load_fsaverage()
    depth = datasets.load_fsaverage_data(data_type="sulcal").data.parts
    values = np.nan_to_num(features.painted()).clip(features.norm.vmin, features.norm.vmax)
    panels = [(side, view) for side in anatomy.hemispheres(features.grid) for view in ("lateral", "medial")]
    width = BRAIN_WIDTH / len(panels)
    ax = canvas.start_picture(ax, (canvas.WIDE, 7 / len(panels)))
    for place, (hemisphere, view) in enumerate(panels):
        side = hemisphere.side
        by_vertex = np.zeros(hemisphere.n_vertices)
        by_vertex[hemisphere.vertices] = values[hemisphere.start : hemisphere.start + len(hemisphere.vertices)]
        panel = canvas.panel(ax, (place * width, 0, width, 1), projection="3d")
        plotting.plot_surf(
            meshes["inflated"].parts[side],
            _on_mesh(by_vertex, meshes["sphere"].parts[side].coordinates),
            bg_map=np.where(depth[side] > 0, 0.38, 0.18),
            hemi=side,
            view=view,
            avg_method="median",
            threshold=NOT_ZERO,
            colorbar=False,
            axes=panel,
            **_colours(features),
        )
        panel.collections[0].set_rasterized(True)
        panel.set_box_aspect(None, zoom=1.5)  # type: ignore[call-arg]  # These axes are three-dimensional.
        panel.patch.set_visible(False)
        ax.text((place + 0.5) * width, 0.04, f"{side.capitalize()}, {view}", ha="center", size=FONT_SIZE)
    return ax


def _on_mesh(values: np.ndarray, sphere: np.ndarray) -> np.ndarray:
    """Move values from any fsaverage mesh to fsaverage5. Each such mesh begins with the vertices of the coarser."""
    if len(values) >= MESH_VERTICES:
        return values[:MESH_VERTICES]
    return values[KDTree(sphere[: len(values)]).query(sphere)[1]]


def draw_connectome(features: FeatureMap, ax: Axes | None) -> Axes:
    """The strongest connections, in a glass brain."""
    from nilearn import plotting

    assert features.edges is not None and features.coordinates is not None
    ax = canvas.start_picture(ax, (canvas.WIDE, 2.6))
    matrix = np.nan_to_num(features.matrix(features.shown))
    display = plotting.plot_connectome(
        matrix,
        features.coordinates.loc[features.edges.regions].to_numpy(),
        node_color=GREY,
        node_size=np.where(matrix.any(axis=0), 14, 2),
        edge_cmap=DIVERGING,
        edge_vmin=features.norm.vmin,
        edge_vmax=features.norm.vmax,
        edge_kwargs={"linewidth": 1.5},
        axes=canvas.panel(ax, (0, 0, BRAIN_WIDTH, 1)),
        annotate=False,
        colorbar=False,
    )
    display.annotate(size=FONT_SIZE - 1)
    return ax


def draw_markers(features: FeatureMap, ax: Axes | None) -> Axes:
    """A dot at each region, in a glass brain. Those that are not shown are small and grey."""
    from nilearn import plotting

    assert features.coordinates is not None
    ax = canvas.start_picture(ax, (canvas.WIDE, 2.6))
    points = features.coordinates.loc[features.table.index.map(str)].to_numpy()
    is_shown = features.shown.to_numpy() != 0
    display = plotting.plot_glass_brain(None, axes=canvas.panel(ax, (0, 0, BRAIN_WIDTH, 1)), annotate=False)
    display.add_markers(points, GREY, 3)
    if is_shown.any():
        colours = DIVERGING(features.norm(features.shown.to_numpy()[is_shown]))
        display.add_markers(points[is_shown], colours, 45, edgecolors=canvas.INK, linewidths=0.4)
    display.annotate(size=FONT_SIZE - 1)
    return ax
