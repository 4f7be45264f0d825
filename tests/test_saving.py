import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from cohorts import make_views
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB

import mvdask
from mvdask.runtime import checkpoint


class HomeMade(GaussianNB):
    pass


@pytest.fixture
def saved(tmp_path):
    views, y = make_views(113)
    views["noise"] = np.ones((113, 7))
    subjects = pd.DataFrame(
        {"dx": np.where(y, "AD", "CN"), "site": ["x", "y"] * 56 + ["x"]}, [f"person{i}" for i in range(113)]
    )
    cohort = mvdask.write_cohort(tmp_path / "c", views, subjects)
    model = mvdask.StaPLRClassifier(cv=KFold(3), pos_label="AD").fit(cohort, "dx", covariates="site", confounds="site")
    model.save(tmp_path / "m")
    return model, cohort, tmp_path / "m"


def test_a_loaded_model_is_the_same_model(saved):
    model, cohort, path = saved
    loaded = mvdask.load_model(path)
    assert_array_equal(loaded.predict_proba(cohort), model.predict_proba(cohort))
    assert loaded.describe() == model.describe() and repr(loaded) == repr(model)
    assert loaded.coefficients("blood").equals(model.coefficients("blood"))


def test_a_saved_model_holds_no_pickle_and_nothing_for_each_subject(saved):
    with np.load(saved[2] / "model.npz", allow_pickle=False) as arrays:
        assert not any(113 in array.shape or b"person" in array.tobytes() for array in arrays.values())


def test_prediction_reads_and_needs_only_views_with_weight(saved, tmp_path):
    model, cohort, _ = saved
    expected = model.predict_proba(cohort)
    shutil.rmtree(tmp_path / "c/views/noise/X/c")
    assert_array_equal(model.predict_proba(cohort), expected)
    assert_array_equal(model.predict_proba(cohort.filter(lambda node: node.name != "noise")), expected)


def test_damaged_and_newer_models_are_refused(saved):
    path = saved[2]
    (path / "model.npz").write_bytes((path / "model.npz").read_bytes()[:-100])
    with pytest.raises(mvdask.StoreError, match="damaged"):
        mvdask.load_model(path)
    (path / "model.json").write_text(json.dumps({"mvdask_model_format": 99, "mvdask": "9"}))
    with pytest.raises(mvdask.StoreError, match="newer format"):
        mvdask.load_model(path)


def test_foreign_classes_load_only_when_trusted(tmp_path):
    views, y = make_views(widths={"a": 3})
    model = mvdask.StaPLRClassifier(base=HomeMade(), cv=3).fit(views, y)
    model.save(tmp_path)
    with pytest.raises(mvdask.InputError, match="HomeMade"):
        mvdask.load_model(tmp_path)
    assert_allclose(
        mvdask.load_model(tmp_path, [f"{__name__}.HomeMade"]).predict_proba(views), model.predict_proba(views)
    )


def test_a_worker_that_imported_little_writes_checkpoints_that_can_be_read(tmp_path):
    """The record holds a scaling, whose schema is declared in a module that this process has not imported."""
    script = (
        "import sys, numpy as np\n"
        "from mvdask.linalg.scaling import Scaling\n"
        "from mvdask.runtime import checkpoint\n"
        "checkpoint.save(sys.argv[1], Scaling(np.arange(3.0), np.ones(3)))"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "part.npz"], check=True)
    assert_array_equal(checkpoint.load(str(tmp_path / "part.npz")).mean, [0, 1, 2])
