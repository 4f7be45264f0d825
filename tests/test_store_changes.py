"""A store that changes, or fails, under its readers; and views that a cohort lacks."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import mvdask
from mvdask.cohort import store
from mvdask.cohort.chunks import StoredMatrix
from mvdask.cohort.inputs import from_cohort, from_mapping

Y = np.arange(40) % 2
TABLE = pd.DataFrame({"y": Y}, [f"s{i}" for i in range(40)])
VIEW = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)) + Y[:, None], TABLE.index)


def write(path, table=TABLE):
    return mvdask.write_cohort(path, {"v": VIEW.loc[table.index]}, table, overwrite=True)


def as_format_1(path):
    leaf = json.loads((path / "views/v/zarr.json").read_text())
    del leaf["attributes"]["checksums"]
    (path / "views/v/zarr.json").write_text(json.dumps(leaf))
    return mvdask.open_cohort(path)


@pytest.mark.parametrize("opened", [mvdask.open_cohort, as_format_1])
@pytest.mark.parametrize("table", [TABLE[::-1], TABLE[1:]])
def test_an_open_cohort_never_reads_the_rows_of_a_later_store(tmp_path, opened, table):
    write(tmp_path / "c")
    cohort = opened(tmp_path / "c")
    write(tmp_path / "c", table)
    with pytest.raises(mvdask.StoreError, match="'v' has been written again"):
        cohort["views/v/X"].to_numpy()
    write(tmp_path / "c")
    assert_array_equal(cohort["views/v/X"], VIEW)


def test_a_store_rewritten_in_mid_run_leaves_no_wrong_checkpoint(tmp_path, monkeypatch):
    cohort = write(tmp_path / "c")
    model = mvdask.StaPLRClassifier(cv=3)
    expected = model.fit(cohort, "y").predict_proba(cohort)
    read = StoredMatrix.read

    def read_after_a_rewrite(*args):
        monkeypatch.undo()
        write(tmp_path / "c", TABLE.sample(frac=1, random_state=0))
        return read(*args)

    monkeypatch.setattr(StoredMatrix, "read", read_after_a_rewrite)
    with mvdask.settings(checkpoint=tmp_path / "checkpoints"):
        with pytest.raises(mvdask.StoreError, match="written again"):
            model.fit(cohort, "y")
        cohort = write(tmp_path / "c")
        assert_array_equal(model.fit(cohort, "y").predict_proba(cohort), expected)


def test_a_store_rewritten_while_it_is_opened_does_not_open(tmp_path, monkeypatch):
    write(tmp_path / "c")
    read_view = store._read_view

    def read_after_a_rewrite(*args):
        monkeypatch.undo()
        write(tmp_path / "c", TABLE[::-1])
        return read_view(*args)

    monkeypatch.setattr(store, "_read_view", read_after_a_rewrite)
    with pytest.raises(mvdask.StoreError, match="while it was being opened"):
        mvdask.open_cohort(tmp_path / "c")


def test_empty_rows_of_a_dask_array_are_absent_as_in_numpy():
    gappy = VIEW.to_numpy().copy()
    gappy[:6] = np.nan
    gappy[6:9, 0] = np.nan
    arrays = {"a": gappy, "b": np.roll(gappy, 3, axis=0)}
    lazy = {path: da.from_array(array, (7, 2)) for path, array in arrays.items()}
    assert from_mapping(lazy).take(np.arange(4, 9)).views["a"].reader.present.tolist() == [False] * 2 + [True] * 3
    model = mvdask.StaPLRClassifier(cv=3).fit(arrays, Y)
    assert model.coverage(lazy)["no_view"].sum() == 3
    pd.testing.assert_frame_equal(model.prediction_table(lazy), model.prediction_table(arrays))


def test_a_cohort_declares_the_views_that_it_never_collected(tmp_path):
    data = from_cohort(mvdask.write_cohort(tmp_path / "c", {"v": VIEW, "pet": None}))
    assert list(data.views) == ["v"]
    assert [data.declares_absent(path) for path in ("pet", "pet/tau", "petal", "v")] == [True, True, False, False]


def test_the_availability_model_sees_the_gaps_of_a_dask_array():
    gappy = np.where((np.arange(40) < 30)[:, None] & (Y == 1)[:, None], np.nan, VIEW)
    scores = [
        mvdask.evaluate(mvdask.StaPLRClassifier(cv=3), {"a": a, "b": VIEW.to_numpy()}, Y, cv=2, compare="availability")
        .comparison()
        .loc["availability alone", "mean"]
        for a in (gappy, da.from_array(gappy, 10))
    ]
    assert scores[0] == scores[1] > 0.8
