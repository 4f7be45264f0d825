import json
import pickle
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import mvdask
from mvdask.cohort import writer
from mvdask.cohort.inputs import from_cohort

RNG = np.random.default_rng(0)
IDS = [f"s{i}" for i in range(300)]
WIDE = RNG.normal(size=(300, 9000)).astype("f4")
TABLE = pd.DataFrame(RNG.normal(size=(300, 3)), IDS, ["a", "b", "c"])
SUBJECTS = pd.DataFrame({"dx": ["AD", "CN", None] * 100, "age": np.arange(300), "ill": [True, False] * 150}, IDS)


@pytest.fixture
def store(tmp_path):
    mvdask.write_cohort(tmp_path / "c.zarr", {"mri/wide": WIDE, "table": TABLE}, SUBJECTS)
    return tmp_path / "c.zarr"


def test_plain_xarray_reads_the_same_values(store):
    for tree in (xr.open_datatree(store, engine="zarr", consolidated=False), mvdask.open_cohort(store)):
        assert_array_equal(tree["views/mri/wide/X"], WIDE)
        assert_array_equal(tree["views/table/X"], TABLE)
        assert tree["views/table"].feature.values.tolist() == ["a", "b", "c"]
        assert tree.subject.values.tolist() == IDS
        assert tree["dx"].values.tolist()[:3] == ["AD", "CN", ""]
        assert_array_equal(tree["ill"], SUBJECTS.ill)


def test_views_are_joined_by_id(tmp_path):
    extra = pd.DataFrame([[1.0, 2, 3]], ["new"], TABLE.columns)
    lazy = xr.DataArray(da.from_array(WIDE[:0:-1, :5], 70), {"subject": IDS[:0:-1]}, ("subject", "feature"))
    cohort = mvdask.write_cohort(
        tmp_path / "c", {"t": pd.concat([TABLE[:0:-1], extra]), "d": lazy, "bare": WIDE[:, :2]}, SUBJECTS
    )
    assert_array_equal(cohort["views/bare/X"], [*WIDE[:, :2], [np.nan, np.nan]])
    assert cohort.subject.values.tolist() == [*IDS, "new"]
    assert_array_equal(cohort["views/t/X"][1:300], TABLE[1:])
    assert_array_equal(cohort["views/d/X"][1:300], WIDE[1:, :5])
    assert cohort["views/t/present"].values.tolist() == [False] + [True] * 300
    assert cohort["views/d/present"].values.tolist() == [False] + [True] * 299 + [False]


@given(chunks=st.tuples(st.integers(40, 300), st.integers(2000, 9000)), seed=st.integers(0, 99))
def test_any_chunking_and_selection_reads_back(tmp_path_factory, chunks, seed):
    cohort = mvdask.write_cohort(tmp_path_factory.mktemp("c"), {"v": da.from_array(WIDE, chunks, name=False)})
    rng = np.random.default_rng(seed)
    rows, columns = rng.permutation(300)[:50], rng.permutation(9000)[:50]
    reader = from_cohort(cohort.isel(subject=rows)).views["v"].reader
    assert_array_equal(reader.read(np.arange(50), columns), WIDE[np.ix_(rows, columns)])


def flip_a_bit(path):
    raw = bytearray(path.read_bytes())
    raw[10] ^= 1
    path.write_bytes(raw)


@pytest.mark.parametrize("harm", [Path.unlink, flip_a_bit, lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize("chunk", ["X/c/1/1", "present/c/0"])
def test_a_bad_chunk_names_its_view(store, harm, chunk):
    harm(store / "views/mri/wide" / chunk)
    with pytest.raises(mvdask.StoreError, match="'mri/wide'"):
        mvdask.open_cohort(store)["views/mri/wide/X"].load()


def test_a_store_is_replaced_only_on_request_and_only_by_a_whole_one(store):
    with pytest.raises(mvdask.StoreError, match="already exists"):
        mvdask.write_cohort(store, {"v": WIDE})
    with pytest.raises(mvdask.InputError, match="'v' holds infinite"):
        mvdask.write_cohort(store, {"v": np.full((3, 2), np.inf)}, overwrite=True)
    own_view = mvdask.open_cohort(store)["views/table/X"][::2]
    assert_array_equal(mvdask.write_cohort(store, {"v": own_view}, overwrite=True)["views/v/X"], TABLE[::2])
    assert [path.name for path in store.parent.iterdir()] == ["c.zarr"]


def test_a_store_behind_a_link_is_replaced_where_it_lies(tmp_path):
    mvdask.write_cohort(tmp_path / "scratch/c", {"old": TABLE})
    (tmp_path / "link").symlink_to(tmp_path / "scratch/c")
    mvdask.write_cohort(tmp_path / "link", {"new": TABLE}, overwrite=True)
    assert (tmp_path / "link").is_symlink()
    assert_array_equal(mvdask.open_cohort(tmp_path / "scratch/c")["views/new/X"], TABLE)
    assert [path.name for path in (tmp_path / "scratch").iterdir()] == ["c"]


def test_an_effect_in_a_view_that_is_not_simulated_is_refused(tmp_path):
    with pytest.raises(mvdask.InputError, match="effects names 'thickness', but the views are 'mri/thickness'"):
        mvdask.simulate_cohort(tmp_path / "c", views={"mri/thickness": 3}, effects={"thickness": 1})


def test_other_files_are_never_overwritten(tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    for target in (tmp_path, tmp_path / "thesis.txt"):
        with pytest.raises(mvdask.StoreError, match="left alone"):
            mvdask.write_cohort(target, {"v": WIDE}, overwrite=True)
    assert (tmp_path / "thesis.txt").read_text() == "years of work"


@pytest.mark.parametrize(("change", "message"), [({"mvdask_format": 3}, "newer"), ({"views": []}, "never finished")])
def test_newer_and_unfinished_stores_do_not_open(store, change, message):
    root = json.loads((store / "zarr.json").read_text())
    root["attributes"] |= change
    (store / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(mvdask.StoreError, match=message):
        mvdask.open_cohort(store)


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ({"a": TABLE, "a/b": TABLE}, "both a view and a branch"),
        ({"../a": TABLE}, "unusable part"),
        ({"a": TABLE, "A": TABLE}, "letter case"),
        ({"/".join("a" * 17): TABLE}, "levels deep"),
        ({f"v{i}": TABLE for i in range(10_001)}, "limit is 10,000"),
        ({"a": pd.concat([TABLE, TABLE[:1]])}, "duplicate subject ids: 's0'"),
        ({"a": TABLE, "b": TABLE.reset_index(drop=True)}, "'b' shares no subject id"),
        ({"a": TABLE, "b": TABLE[::-1], "c": WIDE}, "'c' has 300 rows and no subject ids"),
        ({"a": TABLE.assign(site="x")}, "not numbers: 'site'"),
    ],
)
def test_bad_views_are_refused_before_anything_is_written(tmp_path, views, message):
    with pytest.raises(mvdask.InputError, match=message):
        mvdask.write_cohort(tmp_path / "c", views)
    assert not (tmp_path / "c").exists()


def test_writing_on_a_cluster(tmp_path, on_cluster):
    with on_cluster(), mvdask.settings(progress=True):
        cohort = mvdask.write_cohort(tmp_path / "c", {"a": WIDE, "b": da.from_array(WIDE, 200).persist()[:, :500]})
        assert_array_equal(cohort["views/a/X"], WIDE)
        assert_array_equal(cohort["views/b/X"], WIDE[:, :500])


def test_a_cluster_is_sent_each_cell_once_in_whatever_order_the_rows_are(tmp_path, on_cluster, monkeypatch):
    shuffled = pd.DataFrame(WIDE, IDS).sample(290, random_state=0)
    sent = []
    block_reader = writer._block_reader
    monkeypatch.setattr(writer, "_block_reader", lambda *args: sent.append(block_reader(*args)) or sent[-1])
    with on_cluster():
        mvdask.write_cohort(tmp_path / "c", {"v": shuffled}, SUBJECTS)
    assert len(sent) > 1
    assert sum(len(pickle.dumps(reader)) for reader in sent) < 1.01 * shuffled.to_numpy().nbytes
    assert_array_equal(mvdask.open_cohort(tmp_path / "c")["views/v/X"], shuffled.reindex(IDS))
