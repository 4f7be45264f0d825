"""Each value is drawn in its place, on the right side of the brain, and on a template only where that is true."""

import socket

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from numpy.testing import assert_allclose, assert_array_equal

from mvdask import report
from mvdask.cohort import anatomy
from mvdask.report import canvas
from mvdask.report.feature_figures import draw_features
from mvdask.report.feature_map import FeatureMap

AFFINE = nib.affines.from_matvec(18 * np.eye(3), [-90, -126, -72])
VOLUME = {"format": "nifti", "shape": [11, 13, 11], "affine": AFFINE.tolist()}
CORTEX = {
    "format": "cifti",
    "models": [
        {"structure": f"CIFTI_STRUCTURE_CORTEX_{side}", "vertices": 642, "indices": "0-641"}
        for side in ("LEFT", "RIGHT")
    ],
}
POINTS = {"a_L": [-40, 0, 10], "b_L": [-30, -60, 20], "a_R": [40, 0, 10], "b_R": [30, -60, 20]}


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("A figure used the network."))


def feature_map(values, space, top=None, **columns):
    return FeatureMap("v", None, pd.DataFrame({"pattern": values, **columns}), "pattern", "Pattern", space, top)


def drawn(features):
    ax = draw_features(features, canvas.blank_axes())
    figure = FigureCanvasAgg(ax.figure)
    figure.draw()
    return ax, np.asarray(figure.buffer_rgba())[::-1, :, :3].astype(int)


def red_places(pixels, panel):
    """Where the red pixels of a panel are, in its own coordinates."""
    rows, columns = np.nonzero(pixels[..., 0] > pixels[..., 2] + 40)
    points = np.column_stack([columns, rows])
    inside = (points >= panel.bbox.min).all(axis=1) & (points < panel.bbox.max).all(axis=1)
    return panel.transData.inverted().transform(points[inside])


@pytest.mark.parametrize("template", [{"template": "MNI"}, {}])
def test_a_voxel_is_drawn_at_its_coordinates(template):
    inside = np.flatnonzero(np.pad(np.ones((7, 9, 7)), 2))
    values = pd.Series(0.0, inside)
    values[np.ravel_multi_index((3, 6, 5), VOLUME["shape"])] = 1
    ax, pixels = drawn(feature_map(values, anatomy.with_anatomy(VOLUME, template)))
    assert report.numbers_of(ax)[["x", "y", "z"]].to_numpy().tolist() == [[-36, -18, 18]]
    coronal = next(each for each in ax.figure.axes if "y = -18" in [text.get_text() for text in each.texts])
    assert_allclose(red_places(pixels, coronal).mean(axis=0), [-36, 18], atol=10)
    assert (len(np.unique(coronal.images[0].get_array().compressed())) > 1) == bool(template)


def test_a_surface_is_drawn_on_its_own_hemisphere():
    values = pd.Series(np.r_[np.zeros(642), np.ones(642)])
    assert feature_map(values, CORTEX).layout == "ranked"
    ax, pixels = drawn(feature_map(values, anatomy.with_anatomy(CORTEX, {"template": "fsaverage"})))
    panels = [each for each in ax.figure.axes if each.name == "3d"]
    assert [text.get_text()[0] for text in ax.texts] == list("LLRR")
    assert [len(red_places(pixels, panel)) > 1000 for panel in panels] == [False, False, True, True]


def test_parcels_are_painted_by_name():
    atlas = anatomy.atlas_anatomy(VOLUME, np.array([5, 9, 7]), np.array([0, 0, 1]), ["a", "b"])
    features = feature_map(pd.Series({"b": -2.0, "a": 3.0}), anatomy.with_anatomy({"format": "regions"}, atlas), top=1)
    assert features.layout == "volume"
    assert pd.Series(features.painted()).dropna().to_dict() == {5: 3, 7: -2, 9: 3}


def test_connections_go_on_the_brain_only_with_coordinates():
    values = pd.Series(0.0, anatomy.edge_names(list(POINTS)))
    values["a_L--b_L"] = 1
    ax, pixels = drawn(feature_map(values, {"anatomy": {"coordinates": POINTS}}))
    from_above = ax.figure.axes[-2]
    assert_allclose(red_places(pixels, from_above).mean(axis=0), [-35, -30], atol=5)
    ax, _ = drawn(feature_map(values, {}))
    assert [label.get_text() for label in ax.get_yticklabels()] == list(POINTS)
    assert_array_equal(np.argwhere(ax.images[0].get_array() == 1), [[0, 1], [1, 0]])


def test_regions_with_coordinates_are_matched_by_name():
    values = pd.Series({"b_R": 1.0, "a_L": 0, "a_R": 0, "b_L": 0})
    ax, pixels = drawn(feature_map(values, {"anatomy": {"coordinates": POINTS}}))
    assert_allclose(red_places(pixels, ax.figure.axes[-2]).mean(axis=0), [30, -60], atol=5)


def test_a_large_pattern_that_varies_over_the_fits_is_not_shown():
    values = pd.Series([9.0, -8, 1, 1, 1, 1, 1, 1], list("abcdefgh"))
    z = [0.5, -5, 5, 5, 5, 5, 5, 5]
    assert feature_map(values, {}, z=z).shown.loc[lambda shown: shown != 0].to_dict() == {"b": -8}
    assert np.count_nonzero(feature_map(values, {}, top=0.25, z=z).shown) == 2
