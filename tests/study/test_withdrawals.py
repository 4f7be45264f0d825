"""People who withdrew leave the store, and stay out."""

import json

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import mvdask

VIEW = 'table = "t.csv"'
EXCLUDE = 'exclude = "out.txt"'


@pytest.fixture
def study(folder):
    folder.write("t.csv", "id,a\ns1,1\ns2,5\ns3,2\ns4,9\n")
    return folder


@pytest.mark.parametrize(
    "text", ["# Withdrawals, 2026\ns1\ns3 # withdrew, by letter; s4 did not\n", "s1 s1\ns3\ts3\n", '"s1",\ns3,#moved']
)
def test_comments_and_repeats_on_a_line_hide_no_id(study, text):
    study.write("out.txt", text)
    assert study.ingest(VIEW, EXCLUDE)["subject"].values.tolist() == ["s2", "s4"]


@pytest.mark.parametrize("line", ["s2 s3", "s2, s3", "s2 withdrew", "s2#withdrew", "- s2", "s2 (moved)", "S2"])
def test_a_line_that_names_someone_and_excludes_no_one_is_an_error(study, line):
    study.write("out.txt", f"s1\n{line}\n")
    (error,) = study.check(VIEW, EXCLUDE).errors
    assert "out.txt" in error and "'s2'" in error


def test_ids_may_hold_spaces_and_hashes(study):
    study.write("subjects.csv", "id\ns1\nlab #4\nAnn B\n")
    study.write("out.txt", "lab #4\nAnn B\n")
    assert study.ingest(VIEW, EXCLUDE)["subject"].values.tolist() == ["s1"]


@pytest.mark.parametrize(("text", "keys"), [("", EXCLUDE), ("s3\n", EXCLUDE), ("s2\n", "")])
def test_the_withdrawn_return_only_on_request(study, text, keys):
    study.write("out.txt", "s2\n")
    study.ingest(VIEW, EXCLUDE)
    study.write("out.txt", text)
    for _ in range(2):
        cohort = study.ingest(VIEW, keys)
        assert "s2" not in cohort["subject"] and 5 not in cohort["views/v/X"]
    with pytest.warns(UserWarning) as warned:
        assert "s2" in mvdask.ingest(study.study, study.store, overwrite=True)["subject"]
    assert any("takes back" in str(warning.message) for warning in warned)


def test_a_format_1_store_notices_a_shorter_list(study):
    study.write("out.txt", "s2\n")
    study.ingest(VIEW, EXCLUDE)
    root = json.loads((study.store / "zarr.json").read_text())
    del root["attributes"]["excluded"]
    root["attributes"]["mvdask_format"] = 1
    (study.store / "zarr.json").write_text(json.dumps(root))
    study.write("out.txt", "")
    with pytest.raises(mvdask.StoreError, match="would gain 's2'"):
        study.ingest(VIEW, EXCLUDE)


def test_a_bucket_that_keeps_objects_in_silence_stops_the_ingest(study, monkeypatch):
    url = f"memory://{study.path.name}/c.zarr"
    study.write("out.txt", "s9\n")
    study.describe(VIEW, EXCLUDE)
    with pytest.warns(UserWarning):
        mvdask.ingest(study.study, url)
    study.write("out.txt", "s2\n")
    delete = MemoryFileSystem.rm

    def keep_chunks(fs, path, **options):
        """As s3fs does when S3 lists a key among the errors of a bulk delete."""
        delete(fs, [name for name in fs.find(path) if "/views/v/X/c/" not in name] or path + "/none")

    with monkeypatch.context() as patch, pytest.raises(mvdask.StoreError, match="kept 1 object"):
        patch.setattr(MemoryFileSystem, "rm", keep_chunks)
        mvdask.ingest(study.study, url)
    assert mvdask.ingest(study.study, url)["views/v/X"].values.tolist() == [[1], [2], [9]]
    fsspec.filesystem("memory").rm(f"/{study.path.name}", recursive=True)
