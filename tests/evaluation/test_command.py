"""`mvdask evaluate`, its parts, and the saved result."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from s3 import s3_server

import mvdask
from mvdask.cli import main


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("cohort") / "cohort.zarr"
    mvdask.simulate_cohort(path, n_subjects=80, views={"a/x": 6, "a/y": 100, "b": 3}, effects={"a/x": 3, "b": 1})
    return str(path)


def command(store, out, *more):
    options = "--outcome diagnosis --positive AD --inner-folds 3"
    return main(["evaluate", store, *options.split(), "--out", str(out), *more])


def test_parts_leave_no_view_to_fit_and_combine_to_the_whole(store, tmp_path):
    options = ["--folds", "3", "--repeats", "2", "--compare", "all", "--by", "sex", "--permutations", "2"]
    assert command(store, tmp_path / "whole", *options, "--no-checkpoint") == 0
    for part in ("1/2", "2/2"):
        assert command(store, tmp_path / "split", *options, "--part", part) == 0
    assert [path.name for path in (tmp_path / "split").iterdir()] == ["checkpoints"]
    done = {path: path.stat().st_mtime_ns for path in (tmp_path / "split/checkpoints").iterdir()}
    assert command(store, tmp_path / "split", *options) == 0
    fits = [path for path in (tmp_path / "split/checkpoints").iterdir() if not path.name.startswith("outer_folds")]
    assert done == {path: path.stat().st_mtime_ns for path in fits}
    whole, split = (mvdask.load_evaluation(tmp_path / name) for name in ("whole", "split"))
    xr.testing.assert_allclose(whole.dataset, split.dataset, atol=1e-3)
    record = json.loads((tmp_path / "split/run.json").read_text())
    assert record["seed"] == 0 and "numpy" in record["versions"] and len(record["fingerprints"]["views"]) == 3
    table = pd.read_csv(tmp_path / "split/predictions.csv")
    assert_allclose(table["p_AD"], split.predictions.sel(label="AD").to_numpy().ravel())


def test_a_cluster_gives_the_local_result_on_a_test_cohort(store, on_cluster):
    def run():
        cohort = mvdask.open_cohort(store)
        train, test = cohort.isel(subject=slice(50)), cohort.isel(subject=slice(50, None))
        return mvdask.evaluate(mvdask.StaPLRClassifier(cv=3), train, "diagnosis", test=test, covariates="age")

    with on_cluster():
        remote = run()
    xr.testing.assert_allclose(remote.predictions, run().predictions, atol=1e-6)


def test_holdout_and_a_test_store(store, tmp_path, capsys):
    assert command(store, tmp_path / "held", "--holdout", "0.6", "--repeats", "2") == 0
    assert (
        mvdask.load_evaluation(tmp_path / "held").predictions.count(["subject"]).to_numpy().tolist() == [[48] * 2] * 2
    )
    assert command(store, tmp_path / "same", "--test", store) == 1
    assert "shares 80 subject ids" in capsys.readouterr().err


def test_a_saved_result_is_the_same_and_damage_is_named(store, tmp_path):
    cohort = mvdask.open_cohort(store)
    result = mvdask.evaluate(mvdask.StaPLRClassifier(cv=3), cohort, "diagnosis", 3, compare=True, ablate=True, by="age")
    result.save(tmp_path)
    loaded = mvdask.load_evaluation(tmp_path)
    xr.testing.assert_identical(loaded.dataset, result.dataset)
    for table in ("metrics", "comparison", "importance", "leading_views"):
        pd.testing.assert_frame_equal(getattr(loaded, table)(), getattr(result, table)())
    assert repr(loaded) == repr(result) and len(loaded.breakdown("age")) == 4
    assert np.array_equal(loaded.model.predict_proba(cohort), result.model.predict_proba(cohort))

    (tmp_path / "evaluation.npz").write_bytes((tmp_path / "evaluation.npz").read_bytes()[:-99])
    with pytest.raises(mvdask.StoreError, match="damaged"):
        mvdask.load_evaluation(tmp_path)
    (tmp_path / "evaluation.json").write_text('{"mvdask_evaluation_format": 99, "mvdask": "9"}')
    with pytest.raises(mvdask.StoreError, match="newer format"):
        mvdask.load_evaluation(tmp_path)
    with pytest.raises(mvdask.StoreError, match="no evaluation"):
        mvdask.load_evaluation(store)


def test_the_run_folder_and_the_report_may_be_on_s3(store):
    script = f"""
from mvdask.cli import main
from mvdask.runtime import files
run = "s3://cohorts/run"
options = "--outcome age --family gaussian --views b --folds 2 --inner-folds 2"
assert not main(["evaluate", {store!r}, *options.split(), "--out", run])
assert not main(["report", run])
assert b"Predicting age" in files.read_bytes(run + "/report.html")
assert "mrm.svg" in files.names_in(run + "/report-figures")
"""
    with s3_server() as environment:
        subprocess.run([sys.executable, "-c", script], env=os.environ | environment, check=True)
