"""A view is absent when it is not there or is declared so, and never because it cannot be read."""

import functools
import http.server
import os
import threading

import numpy as np
import pandas as pd
import pytest
from botocore.exceptions import EndpointConnectionError
from fsspec.implementations.memory import MemoryFileSystem
from numpy.testing import assert_array_equal

import mvdask
from mvdask.cohort.inputs import from_cohort
from mvdask.runtime import files


@pytest.fixture
def study(folder, monkeypatch):
    monkeypatch.setattr(files, "READ_PAUSES", ())
    for i, name in enumerate(folder.ids[:3]):
        folder.write(f"{name}/v.txt", f"{i}.5 2.5")
    return folder


def assert_only_s2_is_unreadable(findings):
    (error,) = findings.errors
    (warning,) = findings.warnings
    assert "s2" in error and "cannot be read" in error
    assert "no file for 1 subject" in warning and "s4" in warning


@pytest.mark.parametrize("template", ["{subject}/v.txt", "{subject}/*.txt", "{subject}/a.zip/v.txt"])
def test_a_folder_without_permission_is_an_error(study, monkeypatch, template):
    """Permissions do not bind the superuser, so the system calls refuse here."""

    def refusing(call, path, *args, **options):
        if "/s2/" in f"{path}/":
            raise PermissionError(13, "Permission denied")
        return call(path, *args, **options)

    for name in ("stat", "lstat", "scandir"):
        monkeypatch.setattr(os, name, functools.partial(refusing, getattr(os, name)))
    findings = study.check(f'vectors = "{template}"')
    monkeypatch.undo()
    assert "Permission denied" in findings.errors[0] and "/s2" in findings.errors[0]


@pytest.mark.parametrize("status", [403, 503])
def test_a_web_servers_refusal_is_an_error(study, status):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *args):
            super().__init__(*args, directory=study.path)

        def send_head(self):
            return self.send_error(status) if "s2" in self.path else super().send_head()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            findings = study.check(f'vectors = "http://127.0.0.1:{server.server_port}/{{subject}}/v.txt"')
        finally:
            server.shutdown()
    assert_only_s2_is_unreadable(findings)
    assert str(status) in findings.errors[0]


@pytest.mark.parametrize("error", [OSError("SlowDown"), EndpointConnectionError(endpoint_url="the bucket")])
def test_an_object_stores_failure_is_an_error(study, monkeypatch, error):
    root = f"/{study.path.name}"
    MemoryFileSystem().put(str(study.path), root, recursive=True)
    info = MemoryFileSystem.info

    def failing(fs, path, **options):
        if "/s2/" in path:
            raise error
        return info(fs, path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(MemoryFileSystem, "info", failing)
        findings = study.check(f'vectors = "memory://{root}/{{subject}}/v.txt"')
    MemoryFileSystem().rm(root, recursive=True)
    assert_only_s2_is_unreadable(findings)


def test_a_scan_type_that_was_never_collected_is_declared(study):
    views = 'vectors = "{subject}/v.txt"\n[views.pet]\nimages = "pet/{subject}.nii"\n'
    assert "absent = true" in study.check(views).errors[0]
    data = from_cohort(study.ingest(views + "absent = true"))
    assert (list(data.views), data.absent) == (["v"], ("pet",))
    assert np.array_equal(data.views["v"].reader.present, [True, True, True, False])
    assert "every view is absent" in study.check("absent = true").errors[0]


def test_a_model_predicts_for_a_cohort_without_its_scan_type(folder):
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    views = {path: pd.DataFrame(rng.normal(size=(200, 1)) + y[:, None], columns=["a"]) for path in ("v", "pet/tau")}
    model = mvdask.StaPLRClassifier(cv=3).fit(views, y)
    assert "pet/tau" in model.selected_views_
    folder.write("t.csv", "id,a\ns1,0\ns2,2\ns3,1\ns4,0.5\n")
    cohort = folder.ingest('table = "t.csv"\n[views.pet]\nabsent = true')
    blood = cohort["views/v/X"].to_pandas()
    assert_array_equal(model.predict_proba(cohort), model.predict_proba({"v": blood, "pet/tau": blood * np.nan}))
    with pytest.raises(mvdask.InputError, match="pet/tau"):
        model.predict(folder.ingest('table = "t.csv"\n[views.pett]\nabsent = true'))
