"""How often an ingest reads a file."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import mvdask
from mvdask.study.images import arrays
from mvdask.study.images import views as image_views
from mvdask.study.tables import delimited, transposing

IDS = [f"p{i}" for i in range(20)]
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 300)).round(3), IDS).add_prefix("cg")
TABLE.iloc[3, 250] = np.nan


@pytest.fixture
def passes(folder, monkeypatch):
    """Each pass through a text table's rows, as its number of columns. The table has several blocks and chunks."""
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2**12)
    monkeypatch.setattr(delimited, "BATCH_CELLS", 2**10)
    monkeypatch.setattr(transposing, "BATCH_CELLS", 2**9)
    monkeypatch.setattr(transposing, "TEXT_FEATURES", 100)
    monkeypatch.setattr("mvdask.cohort.chunks.CHUNK_COLUMNS", 128)
    monkeypatch.setattr("mvdask.cohort.chunks.CHUNK_CELLS", 2**10)
    folder.write("subjects.csv", "\n".join(["id", *IDS]))
    widths = []
    batches = delimited._Body.batches

    def counted(body, places):
        widths.extend([len(places)] * body.url.endswith("t.csv"))
        return batches(body, places)

    monkeypatch.setattr(delimited._Body, "batches", counted)
    return widths


def test_a_transposed_table_that_fits_is_read_once(folder, passes):
    TABLE[::-1].T.to_csv(folder.path / "t.csv", na_rep="NA")
    cohort = folder.ingest('table = "t.csv"\ntranspose = true')
    assert_array_equal(cohort["views/v/X"], TABLE)
    assert cohort["views/v"].attrs["empty_cells"] == 1
    assert passes == [21]


def test_a_transposed_table_that_does_not_fit_is_read_in_groups(folder, passes, monkeypatch):
    monkeypatch.setattr(transposing, "FEWEST_HELD_CELLS", 300)
    TABLE.T.to_csv(folder.path / "t.csv")
    with mvdask.settings(memory=80_000):
        assert_array_equal(folder.frame('table = "t.csv"\ntranspose = true'), TABLE)
    assert len(passes) < 40  # With a group for each sample, the three bands alone would take 60.


def test_text_in_the_last_row_of_a_transposed_table_is_named(folder, passes):
    TABLE.assign(last=["high", *range(19)]).T.to_csv(folder.path / "t.csv")
    assert "'last' has 'high' for 'p0'" in folder.check('table = "t.csv"\ntranspose = true').errors[0]


@pytest.mark.parametrize(("room", "reads"), [(2**20, [1, 1, 1, 1]), (50, [1, 1, 2, 2])])
def test_vectors_are_parsed_once_while_there_is_room(folder, monkeypatch, room, reads):
    values = np.arange(12).reshape(4, 3) + 0.5
    for name, row in zip(folder.ids, values):
        np.savetxt(folder.path / f"{name}.txt", row)
    counts = Counter()
    parse = arrays.text_table
    monkeypatch.setattr(arrays, "text_table", lambda url, *args: counts.update([url]) or parse(url, *args))
    monkeypatch.setattr(image_views, "KEPT_BYTES", room)
    assert_array_equal(folder.frame('vectors = "{subject}.txt"'), values)
    assert list(counts.values()) == reads
