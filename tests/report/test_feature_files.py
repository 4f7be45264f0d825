"""Patterns lead in the files and the figures of an evaluation."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mvdask
from mvdask import report
from mvdask.report import canvas

RNG = np.random.default_rng(0)
ILL = np.arange(60) % 2
SCANS = RNG.normal(size=(60, 4, 5, 3)).astype("f4")
SCANS[:, 1, 2, 0] += 3 * ILL
EDGES = pd.DataFrame(RNG.normal(size=(60, 3)), columns=["a_L--b", "a_L--=c", "b--=c"]).add(np.outer(ILL, [0, 2, 0]))
STUDY = '[subjects]\ntable = "s.csv"\n[views."mri/alff"]\nimages = "{subject}.nii"\n[views.fc]\ntable = "fc.csv"\n'


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    ids = pd.Index([f"s{i}" for i in range(60)], name="id")
    for name, values in zip(ids, SCANS):
        nib.Nifti1Image(values, np.diag([-2.0, 2, 2, 1])).to_filename(folder / f"{name}.nii")
    pd.DataFrame({"ill": ILL}, ids).to_csv(folder / "s.csv")
    EDGES.set_axis(ids).to_csv(folder / "fc.csv")
    (folder / "study.toml").write_text(STUDY)
    cohort = mvdask.ingest(folder / "study.toml", folder / "cohort.zarr")
    return mvdask.evaluate(mvdask.StaPLRClassifier(cv=3), cohort, "ill", cv=3)


def test_files_hold_each_feature_in_its_place(result, tmp_path):
    written = {Path(url).relative_to(tmp_path).as_posix() for url in mvdask.write_features(result, tmp_path)}
    assert written == {"fc.csv", *(f"mri/alff_{name}.nii.gz" for name in ("pattern", "z", "stability", "weight"))}
    scaled = (SCANS - SCANS.mean(axis=0)) / SCANS.std(axis=0)
    weight, pattern = (nib.load(tmp_path / f"mri/alff_{name}.nii.gz").get_fdata() for name in ("weight", "pattern"))
    assert_allclose(pattern, np.tensordot(np.tensordot(scaled, weight, 3), scaled, 1) / 60, atol=0.05 * pattern.max())
    assert np.unravel_index(pattern.argmax(), pattern.shape) == (1, 2, 0)
    table = pd.read_csv(tmp_path / "fc.csv")
    assert list(table) == ["feature", "pattern", "z", "stability", "weight", "first", "second"]
    assert table.iloc[0][["feature", "first", "second"]].tolist() == ["a_L--=c", "a_L", "'=c"]
    assert len(mvdask.write_features(result.model, tmp_path / "fit")) == 3


def test_figures_show_patterns_unless_asked_for_weights(result):
    for show in (None, "weight"):
        ax = report.plot_ranked_features(result, "fc", canvas.blank_axes(), show=show, count=1)
        assert ax.patches[0].get_width() == result.features("fc")[show or "pattern"].max()
    with pytest.raises(mvdask.InputError, match="not known where in the brain"):
        report.plot_brain_map(result, "fc")
    with pytest.raises(mvdask.InputError, match="share of the features"):
        report.plot_features(result, "mri/alff", top=5)
