"""Resuming, adding views and withdrawing subjects."""

import signal
import subprocess
import sys

import fsspec
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import mvdask
from mvdask.cli import main
from mvdask.cohort import store
from mvdask.study.images import bands
from mvdask.study.images import views as image_views

DATA = np.random.default_rng(0).normal(size=(4, 3, 4, 5)).astype("f4")
IMAGES = 'images = "{subject}.nii.gz"\n'
BOTH = IMAGES + '[views."t/a"]\ntable = "t.csv"\n'


@pytest.fixture
def study(folder, monkeypatch):
    monkeypatch.setattr(image_views, "BAND_SUBJECTS", 1)
    for name, data in zip(folder.ids, DATA):
        folder.image(f"{name}.nii.gz", data)
    folder.write("t.csv", "id,a\ns4,4\ns3,7\ns2,2\ns1,9\n")
    return folder


@pytest.fixture
def images_read(monkeypatch):
    urls, read = [], bands.open_file
    monkeypatch.setattr(bands, "open_file", lambda url, *args: urls.append(url) or read(url, *args))
    return urls


def contents(path):
    return {str(file.relative_to(path)): file.read_bytes() for file in path.rglob("*") if file.is_file()}


def assert_whole(cohort):
    assert_array_equal(cohort["views/v/X"], DATA.reshape(4, -1))
    assert_array_equal(cohort["views/t/a/X"][:, 0], [9, 2, 7, 4])


KILLED = """
import os, signal, sys, mvdask
from mvdask.study.images import bands
from mvdask.study.images import views as image_views
image_views.BAND_SUBJECTS, read, seen = 1, bands.open_file, []
def read_until_killed(*args):
    if len(seen) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    seen.append(args)
    return read(*args)
bands.open_file = read_until_killed
with mvdask.settings(workers=1):
    mvdask.ingest(*sys.argv[1:])
"""


def test_a_killed_ingest_does_not_open_and_resumes(study, images_read):
    study.describe(BOTH)
    assert subprocess.run([sys.executable, "-c", KILLED, study.study, study.store]).returncode == -signal.SIGKILL
    with pytest.raises(mvdask.StoreError, match="never finished"):
        mvdask.open_cohort(study.store)
    assert_whole(study.ingest(BOTH))
    assert len(images_read) == 1
    assert_whole(xr.open_datatree(study.store, engine="zarr", consolidated=False))


@pytest.mark.parametrize("step", ["prune_views", "move_matrix", "finish_view", "commit_store"])
def test_an_update_stopped_at_any_step_is_completed_by_the_next_run(study, monkeypatch, step):
    study.ingest(BOTH, 'where = { id = ["s1", "s3", "s4"] }')
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(store, step, lambda *args, **attrs: 1 / 0)
        study.ingest(BOTH)
    with pytest.raises(mvdask.StoreError, match="never finished"):
        mvdask.open_cohort(study.store)
    assert_whole(study.ingest(BOTH))


def test_a_failed_overwrite_leaves_the_old_store_whole(study):
    study.ingest(BOTH)
    study.image("s3.nii.gz", DATA[2] + np.inf)
    with pytest.raises(mvdask.InputError, match=r"s3\.nii\.gz holds infinite"):
        study.ingest(BOTH, overwrite=True)
    assert_whole(mvdask.open_cohort(study.store))


def test_adding_a_view_leaves_the_others_untouched(study, capsys):
    study.ingest(IMAGES)
    dates = {file: file.stat().st_mtime_ns for file in (study.store / "views/v").rglob("*")}
    study.describe(BOTH)
    assert main(["ingest", str(study.study), str(study.store)]) == 0
    assert "4 subjects and 2 views" in capsys.readouterr().out
    assert_whole(mvdask.open_cohort(study.store))
    assert dates == {file: file.stat().st_mtime_ns for file in dates}


def test_changed_files_are_read_again(study, images_read):
    study.ingest(BOTH)
    study.write("t.csv", "id,a\ns4,40\ns3,7\ns2,2\ns1,9\n")
    study.write("subjects.csv", "id,dx\ns1,CN\ns2,CN\ns3,CN\ns4,AD\n")
    cohort = study.ingest(BOTH)
    assert (cohort["views/t/a/X"][3, 0], cohort["dx"][0], len(images_read)) == (40, "CN", 4)
    study.image("s1.nii.gz", DATA[1])
    assert_array_equal(study.ingest(BOTH)["views/v/X"][0], DATA[1].ravel())


@pytest.mark.filterwarnings("ignore:.*relates no two")
def test_a_withdrawn_subject_leaves_no_trace(study):
    study.write("t.csv", "id,a,kind\ns4,4,u\ns3,7,u\ns2,2,u\ns1,9,rare\n")
    study.write("rel.dat", "ID1 ID2\ns1 s3\ns1 s4\n")
    study.write("out.csv", "")
    sections = BOTH + 'categorical = "kind"', 'exclude = "out.csv"\nkinship = "rel.dat"'
    study.ingest(*sections)
    study.write("out.csv", "\ufeffs1\r\nsomeone else\r\n")
    cohort = study.ingest(*sections)
    assert cohort.subject.values.tolist() == cohort["family"].values.tolist() == ["s2", "s3", "s4"]
    everything = b"".join(contents(study.store).values())
    assert not any(trace in everything for trace in (b"s1", b"rare", DATA[0].tobytes()[:16]))
    mvdask.ingest(study.study, study.path / "anew.zarr")
    assert contents(study.store) == contents(study.path / "anew.zarr")


@pytest.mark.parametrize(
    ("change", "loss"),
    [
        (lambda study: study.describe(IMAGES), "the views 't/a'"),
        (lambda study: (study.path / "s2.nii.gz").unlink(), "view 'v' for 's2'"),
        (lambda study: study.write("subjects.csv", "id,dx\ns1,AD\ns2,CN\ns3,CN\n"), "1 subject not on an exclusion"),
        (lambda study: study.describe(BOTH, 'drop = "dx"'), "the variables 'dx'"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_nothing_else_is_lost_unless_asked(study, change, loss):
    study.ingest(BOTH)
    change(study)
    with pytest.raises(mvdask.StoreError, match=f"would lose {loss}"):
        mvdask.ingest(study.study, study.store)
    assert_whole(mvdask.open_cohort(study.store))
    for target in (study.store, study.path / "anew.zarr"):
        mvdask.ingest(study.study, target, overwrite=True)
    assert contents(study.store) == contents(study.path / "anew.zarr")


def test_other_folders_and_stores_are_left_alone(study):
    study.describe(BOTH)
    for target in (study.path, study.study):
        with pytest.raises(mvdask.StoreError, match="left alone"):
            mvdask.ingest(study.study, target, overwrite=True)
    mvdask.write_cohort(study.store, {"v": np.ones((2, 2))})
    with pytest.raises(mvdask.StoreError, match="already exists"):
        mvdask.ingest(study.study, study.store)


def test_study_and_store_behind_urls(study):
    study.describe(BOTH.replace(".nii.gz", "*.gz"))
    fs, root = fsspec.filesystem("memory"), f"/{study.path.name}"
    fs.put(str(study.path), root, recursive=True)
    for overwrite in (False, True):
        assert_whole(mvdask.ingest(f"memory://{root}/study.toml", f"memory://{root}/c.zarr", overwrite=overwrite))
    fs.rm(root, recursive=True)


def test_on_a_cluster_only_workers_read(study, on_cluster, monkeypatch):
    for name in ("mvdask.study.sources._open", "mvdask.runtime.files.filesystem"):
        monkeypatch.setattr(name, None)
    with on_cluster():
        study.ingest(IMAGES)
        assert_whole(study.ingest(BOTH))
