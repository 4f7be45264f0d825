"""What an earlier release stored still opens, and still gives the same answers."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.base import clone

import mvdask
from mvdask.cli import main

LINEAR = ["staplr", "link", "lasso", "elastic-net"]
STACKED = ["staplr", "link", "imputer", "lasso", "learners", "gaussian", "poisson"]
MODELS = [*STACKED, "elastic-net", "camcco", "camcco-pca", "camcco-staplr"]


@pytest.fixture(scope="module", params=["format-1.zip"])
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(Path(__file__).with_name(request.param), folder)
    return folder


@pytest.fixture(scope="module")
def new(stored):
    return mvdask.open_cohort(stored / "new.zarr")


def assert_as_stored(table, path):
    """Later releases may add columns."""
    expected = pd.read_csv(path, index_col=0)
    found = pd.DataFrame(table)[expected.columns]
    assert_frame_equal(found, expected, check_dtype=False, check_index_type=False, check_names=False)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_predicts_as_before_and_again_once_saved_anew(stored, new, name, tmp_path):
    folder = stored / "models" / name
    model = mvdask.load_model(folder)
    model.save(tmp_path)
    for loaded in (model, mvdask.load_model(tmp_path)):
        assert_as_stored(loaded.prediction_table(new), folder / "predictions.csv")
        assert type(loaded).__name__ in loaded.describe() and len(loaded.summary())
        if name in LINEAR:
            assert_as_stored(loaded.coefficients("mri/table"), folder / "coefficients.csv")
        if name in STACKED:
            assert_as_stored(loaded.mrm(0, 1), folder / "mrm.csv")


@pytest.mark.parametrize("name", ["lasso", "poisson", "camcco-pca"])
def test_a_model_keeps_the_settings_that_fit_it_again(stored, new, name):
    model = mvdask.load_model(stored / "models" / name)
    cohort = mvdask.open_cohort(stored / "cohort.zarr")
    ordinary = new.isel(subject=slice(1, None))
    refitted = clone(model).fit(cohort, model.outcome_, groups=False)
    # Today a subject who has only unselected views gets the base rate.
    ordinary = ordinary.isel(subject=model.coverage(ordinary)["views_used"].to_numpy() > 0)
    before, after = (fit.prediction_table(ordinary).filter(regex="^p_|^prediction") for fit in (model, refitted))
    assert_frame_equal(after, before, atol=0.005)


def test_a_transformer_gives_the_same_scores(stored, new):
    expected = pd.read_csv(stored / "smvcca/scores.csv", index_col=0)
    assert_allclose(mvdask.load_model(stored / "smvcca").transform(new), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["staplr", "gaussian", "elastic-net", "camcco"])
def test_an_evaluation_opens_whole(stored, name, tmp_path):
    folder = stored / "evaluations" / name
    mvdask.load_evaluation(folder).save(tmp_path)
    for result in map(mvdask.load_evaluation, (folder, tmp_path)):
        assert_as_stored(result.prediction_table(), folder / "predictions.csv")
        with np.load(folder / "rivals.npz") as rivals:
            assert list(result.comparison().index) == list(rivals)
            for rival, predictions in rivals.items():
                assert_allclose(result.predictions_of(rival), predictions)
        assert result.metrics().iloc[0]["mean"] == result.score() > 0.5
        assert "mri/table" in result.importance().index and result.describe()
    if name == "staplr":
        assert result.p_value == pytest.approx(1 / 3)
        assert list(result.breakdown("site").index) == ["x", "y"]
        assert result.importance()["lost"].notna().any() and result.smallest_set()


def test_commands_read_run_folders(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(stored)
    assert main(["info", "fit-run"]) == main(["info", "cohort.zarr"]) == 0
    assert main(["report", "evaluate-run", "--out", str(tmp_path)]) == 0
    for run in ("fit-run", "evaluate-run"):
        assert main(["predict", run, "new.zarr", "--out", str(tmp_path / f"{run}.csv")]) == 0
    assert_frame_equal(pd.read_csv(tmp_path / "fit-run.csv"), pd.read_csv(tmp_path / "evaluate-run.csv"))
