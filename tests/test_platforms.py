"""The ways of Windows, NFS, Slurm, read-only installs and pipes."""

import ntpath
import os
import resource
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mvdask
from mvdask.cli.terminal import with_flags
from mvdask.cohort import store
from mvdask.runtime import files
from mvdask.runtime.memory import memory_pool
from mvdask.study import sources
from mvdask.study.images.templates import Finder

PACKAGE = Path(mvdask.__file__).parent


def test_templates_under_the_path_rules_of_windows(tmp_path, monkeypatch):
    windows = SimpleNamespace(path=ntpath, sep="\\", fspath=os.fspath)
    with monkeypatch.context() as patch:
        patch.setattr(files, "os", windows)
        patch.setattr(sources, "os", windows)
        study = files.locate(r"C:\data\study.toml")
        pattern = sources.resolve(study.rpartition("/")[0], "bulk\\s1.zip\\T1\\\x01.nii")
        assert sources.resolve("C:/data", r"\\server\share\a.nii") == "//server/share/a.nii"
    assert pattern.startswith("C:/data/bulk/")
    (tmp_path / "bulk").mkdir()
    with zipfile.ZipFile(tmp_path / "bulk/s1.zip", "w") as archive:
        archive.writestr("T1/a.nii", "")
    with sources.Archives() as archives:
        assert Finder(archives).find(pattern.replace("C:/data", str(tmp_path))) == [f"{tmp_path}/bulk/s1.zip/T1/a.nii"]


@pytest.mark.parametrize("path", ["rna:counts", "mri/aux", "what?", "dot./a"])
def test_names_that_windows_forbids_are_refused_there_alone(monkeypatch, path):
    store.check_folder_names("/store", path)
    monkeypatch.setattr(store, "os", SimpleNamespace(name="nt"))
    store.check_folder_names("s3://bucket/store", path)
    store.check_folder_names("C:/store", "mri/auxiliary")
    with pytest.raises(mvdask.InputError, match="Windows"):
        store.check_folder_names("C:/store", path)


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    for name in ("__init__.py", "errors.py", "linalg/__init__.py", "linalg/kernels.py"):
        (tmp_path / "mvdask/linalg").mkdir(parents=True, exist_ok=True)
        shutil.copy(PACKAGE / name, tmp_path / "mvdask" / name)
    (tmp_path / "mvdask/linalg/__pycache__").touch()  # A file in its place stops even root.
    code = "from mvdask.linalg.kernels import *; print(CAN_CACHE, kernel(lambda a: a + 1)(1))"
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env={"HOME": os.devnull}, capture_output=True)
    assert run.stdout.split() == [b"False", b"2"], run.stderr


def test_slurms_limit_on_resident_memory_counts():
    before = resource.getrlimit(resource.RLIMIT_RSS)
    resource.setrlimit(resource.RLIMIT_RSS, (2**28, before[1]))
    try:
        assert memory_pool().size == 2**28
    finally:
        resource.setrlimit(resource.RLIMIT_RSS, before)


def test_a_file_is_found_though_nfs_remembers_its_absence(tmp_path, monkeypatch):
    url = f"{tmp_path}/tile"
    files.write_checked(url, np.arange(3.0))
    refreshed = []
    scandir = os.scandir
    read = files._read_local

    def stale_read(path, room):
        if tmp_path not in refreshed:
            raise FileNotFoundError(path)
        return read(path, room)

    monkeypatch.setattr(os, "scandir", lambda folder: refreshed.append(folder) or scandir(folder))
    monkeypatch.setattr(files, "_read_local", stale_read)
    assert_array_equal(files.read_checked(url, (3,), float), [0, 1, 2])


def test_storage_without_its_package_is_named():
    with pytest.raises(mvdask.InputError, match="s3://"):
        mvdask.open_cohort("nosuchstorage://bucket/cohort.zarr")


@pytest.mark.parametrize(
    ("python", "command"),
    [
        ("If unrelated, pass groups=False (--no-groups).", "If unrelated, pass --no-groups."),
        ("Name it, as in pos_label='AD'.", "Name it, as in --positive AD."),
        ("To leave out a site, use leave_out=.", "To leave out a site, use --leave-out."),
        ("Use fusion='staplr', or ablate=True.", "Use --set fusion=staplr, or --ablate."),
        ("It's lacking 'groups=1' in /a/ablate=1.", "It's lacking 'groups=1' in /a/ablate=1."),
        ("Choose another path, or ask to overwrite it.", "Choose another path, or add --overwrite."),
    ],
)
def test_commands_advise_their_own_flags(python, command):
    assert with_flags(python, ["--no-groups", "--groups", "--positive", "--leave-out", "--set", "--ablate"]) == command


def test_a_closed_pipe_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    run = subprocess.run([sys.executable, "-m", "mvdask", "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (run.returncode, run.stderr) == (0, b"")


def test_a_class_within_one_group_is_named_with_its_counts():
    views = {"v": np.random.default_rng(0).normal(size=(30, 3))}
    model = mvdask.StaPLRClassifier(cv=3, pos_label="ill")
    with pytest.raises(mvdask.InputError, match="'ill' has 8 subjects, in 1 of the 3 groups"):
        mvdask.evaluate(model, views, np.repeat(["ill", "well"], [8, 22]), cv=3, groups=np.arange(30) // 10)
