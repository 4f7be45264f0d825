"""Stores, images, checkpoints and outputs on one S3 server."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import s3fs
from cohorts import make_views
from distributed.protocol.pickle import dumps
from numpy.testing import assert_allclose, assert_array_equal
from s3 import SECRET, s3_server

import mvdask
from mvdask.cli import main
from mvdask.cohort import store
from mvdask.runtime import files, graph

ODD_VIEWS = {"t[1]": np.full((3, 2), 1.0), "t1": np.full((3, 2), 2.0), "a::b/c": np.full((3, 2), 3.0)}


@pytest.fixture(scope="module")
def bucket():
    with s3_server() as environment, pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        yield files.filesystem("s3://cohorts")[0]
        s3fs.S3FileSystem.clear_instance_cache()


def assert_odd_names_stay_apart(url):
    cohort = mvdask.write_cohort(url, ODD_VIEWS)
    for path, values in ODD_VIEWS.items():
        assert_array_equal(cohort["views"][path]["X"], values)
    store.remove_view(url, "t[1]")
    assert "t[1]" not in files.names_in(f"{url}/views")
    assert_array_equal(cohort["views/t1/X"], ODD_VIEWS["t1"])


def test_view_names_are_no_patterns_on_disk(tmp_path):
    assert_odd_names_stay_apart(f"{tmp_path}/cohort.zarr")


def test_view_names_are_no_patterns_in_a_bucket_whose_folder_has_a_marker(bucket):
    bucket.call_s3("put_object", Bucket="cohorts", Key="cohort.zarr/", Body=b"")
    assert_odd_names_stay_apart("s3://cohorts/cohort.zarr")


def test_check_fetches_only_the_start_of_an_image(bucket, tmp_path, monkeypatch):
    volume = np.random.default_rng(0).normal(size=(60, 60, 60)).astype("f4")
    nib.save(nib.Nifti1Image(volume, np.eye(4)), tmp_path / "s1.nii.gz")
    bucket.put_file(tmp_path / "s1.nii.gz", "cohorts/s1.nii.gz")
    (tmp_path / "people.csv").write_text("id\ns1\n")
    study = '[subjects]\ntable = "people.csv"\n[views.v]\nimages = "s3://cohorts/{subject}.nii.gz"'
    (tmp_path / "study.toml").write_text(study)
    sizes = []
    fetch = s3fs.S3File._fetch_range
    monkeypatch.setattr(s3fs.S3File, "_fetch_range", lambda file, a, b: sizes.append(b - a) or fetch(file, a, b))
    assert mvdask.check(tmp_path / "study.toml").ok
    assert 0 < sum(sizes) < volume.nbytes / 4


def test_store_checkpoints_and_outputs_hold_no_credentials(bucket, tmp_path, monkeypatch, capfd, caplog):
    run_here = graph._run_here

    def checked(tasks, *args):
        assert SECRET.encode() not in dumps(tasks)
        return run_here(tasks, *args)

    monkeypatch.setattr(graph, "_run_here", checked)
    views, y = make_views(240, {"wide": 600, "a/narrow": 5, "a/other": 8})
    local = mvdask.write_cohort(tmp_path / "c", views, pd.DataFrame({"y": y}))
    stored = {path: local["views"][path]["X"] for path in views}
    for overwrite in (False, True):
        mvdask.write_cohort("s3://cohorts/c", stored, local.to_dataset().to_dataframe(), overwrite=overwrite)
    with mvdask.settings(memory="3MB"):
        expected = mvdask.StaPLRClassifier(cv=3).fit(local, "y").cv_predictions_
        for _ in range(2):
            assert main(["fit", "s3://cohorts/c", "--outcome=y", "--inner-folds=3", "--out=s3://cohorts/run"]) == 0
    assert main(["predict", "s3://cohorts/run", "s3://cohorts/c", "--out=s3://cohorts/p.csv"]) == 0

    with bucket.open("cohorts/run/cv_predictions.csv") as file:
        assert_allclose(pd.read_csv(file, index_col=0), expected, rtol=1e-12)
    assert any("/tile-" in path for path in bucket.find("cohorts/run"))
    written = [*bucket.find("cohorts/c"), *bucket.find("cohorts/run"), "cohorts/p.csv"]
    assert not any(SECRET.encode() in content for content in bucket.cat(written).values())
    assert SECRET not in "".join(capfd.readouterr()) + caplog.text
