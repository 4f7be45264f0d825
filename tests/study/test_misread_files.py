"""Files that could be read as other values than they hold."""

import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mvdask.study.tables import delimited

NAN = np.nan
VECTORS = 'vectors = "{subject}.csv"'


def r_table(frame, separator, quoted):
    """As write.table(frame, na="") writes it: the row names have no name in the header."""
    mark = '"' * quoted

    def cell(value):
        return f"{mark}{value}{mark}" if isinstance(value, str) else "" if np.isnan(value) else f"{value:g}"

    rows = [frame.columns, *([str(name), *row] for name, row in frame.iterrows())]
    return "".join(separator.join(map(cell, row)) + "\n" for row in rows)


@pytest.mark.parametrize("quoted", [True, False])
@pytest.mark.parametrize("separator", ["\t", ",", " "])
@pytest.mark.parametrize("ids_are_row_names", [True, False])
@pytest.mark.parametrize("n_empty", [1, 55])
def test_r_row_names_shift_no_column(folder, separator, quoted, ids_are_row_names, n_empty):
    ids = [f"s{i}" for i in range(60)]
    table = pd.DataFrame(np.random.default_rng(0).integers(10, 99, (60, 3)) / 4, ids, ["a", "b", "c"])
    table.iloc[:n_empty, 2] = NAN
    table.iloc[n_empty:, 1] = NAN  # Every row has one empty cell, so none looks short beside the others.
    folder.write("subjects.csv", "\n".join(["id", *ids]))
    written = table if ids_are_row_names else table.reset_index(names="id").set_axis(range(1, 61))
    folder.write("t.txt", r_table(written, separator, quoted))
    frame = folder.frame('table = "t.txt"')
    assert frame.columns.tolist() == ["a", "b", "c"]
    assert_array_equal(frame, table)


def test_row_names_beside_an_empty_last_column_are_refused(folder):
    folder.write("subjects.csv", "id\n1\n2\n3\n")
    folder.write("t.csv", "id,a,b\n1,3,0.5,\n2,1,0.7,\n3,2,0.9,\n")
    assert "R's row names" in folder.check('table = "t.csv"').errors[0]


@pytest.mark.parametrize(
    ("name", "separator", "line_end"), [("s.tsv", "\t", "\n"), ("s.csv.gz", ",", "\r\n"), ("s.txt", " ", "\n")]
)
@pytest.mark.parametrize("keys", ["", 'columns = "dx"'])
@pytest.mark.parametrize("rows", [(2, 3), (70, 90)])
def test_lone_quotes_never_merge_rows(folder, monkeypatch, name, separator, line_end, keys, rows):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2**9)
    cells = [["id", "note", "dx"], *([f"s{i}", '"' if i in rows else "ok", "AD" if i % 2 else "CN"] for i in range(99))]
    raw = "".join(separator.join(row) + line_end for row in cells).encode()
    folder.write(name, gzip.compress(raw) if name.endswith("gz") else raw)
    folder.write("t.csv", "id,a\ns1,1\n")
    folder.write("study.toml", f'[subjects]\ntable = "{name}"\n{keys}\n[views.v]\ntable = "t.csv"')
    (error,) = folder.recheck().errors
    assert f"never closed on line {rows[0] + 2}" in error


def test_a_binary_file_is_refused_as_such(folder):
    folder.write("t.csv", "id,a\ns1,1\0\ns2,2\n")
    assert "not a table of plain text" in folder.check('table = "t.csv"').errors[0]


def test_notes_of_several_lines_and_inch_marks_are_ordinary(folder):
    folder.write("t.csv", 'id,note,a,b\ns1,"first, then\nsecond",1,2\n\ns2,5\'11",3,4\ns3,"say ""hi""",5,6\n')
    assert_array_equal(folder.frame('table = "t.csv"\ndrop = "note"')[:3], [[1, 2], [3, 4], [5, 6]])


@pytest.mark.parametrize("text", ["id\ta, left\ns1\t1,5\ns2\t3,25\n", "id;a, left\ns1;1,5\ns2;3,25\n"])
def test_a_comma_in_a_header_is_not_the_separator(folder, text):
    folder.write("t.csv", text)
    assert folder.frame('table = "t.csv"')["a, left"].tolist()[:2] == [1.5, 3.25]


REGIONS = pd.DataFrame({"s1": [4.5, 1.25, 7.0], "s2": [4.75, 1.5, NAN]}, ["hippocampus", "amygdala, left", "thalamus"])


@pytest.mark.parametrize(
    "save",
    [
        lambda series: series.rename_axis("region").rename("volume").to_csv(),
        lambda series: series.to_csv(header=False, sep="\t", na_rep="NA"),
        lambda series: series.rename(None).to_csv(),
        lambda series: series.rename_axis("region").rename(None).to_csv(),
        lambda series: "sep=;\nVolumes;\n" + series.rename_axis("region").to_csv(sep=";", decimal=","),
        lambda series: series.rename_axis("region").to_csv(lineterminator=",\n"),
        lambda series: series.reset_index().iloc[:, ::-1].to_csv(index=False, na_rep="NA"),
        lambda series: series.to_frame().T.to_csv(),
        lambda series: series.to_frame().T.to_csv(index=False),
    ],
)
def test_named_values_are_joined_by_name(folder, save):
    folder.write("s1.csv", save(REGIONS["s1"]))
    folder.write("s2.csv", save(REGIONS["s2"][::-1]))
    frame = folder.frame(VECTORS)
    assert sorted(frame.columns) == sorted(REGIONS.index)
    assert_array_equal(frame[REGIONS.index][:2], REGIONS.T)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ("region,v\na,1\nc,2\n", "lacks 'b', and adds 'c'"),
        ("region,v\na,1\na,2\n", "'a' twice"),
        ("1\n2\n", "different"),
    ],
)
def test_other_names_are_refused(folder, other, cause):
    for name in ("s1", "s2"):
        folder.write(f"{name}.csv", "region,v\na,1\nb,2\n")
    folder.write("s3.csv", other)
    (error,) = folder.check(VECTORS).errors
    assert "s3.csv" in error and cause in error


@pytest.mark.parametrize(
    "save",
    [
        lambda values: pd.Series(values).to_csv(index=False),
        lambda values: pd.Series(values).to_csv(),
        lambda values: pd.DataFrame([values]).to_csv(index=False),
    ],
)
def test_the_header_of_pandas_is_no_feature(folder, save):
    values = [[0.0, 0.5, NAN], [0.25, 1.0, 0.75]]
    for name, row in zip(folder.ids, values):
        folder.write(f"{name}.csv", save(row))
    frame = folder.frame(VECTORS)
    assert frame.columns.tolist() == ["1", "2", "3"]
    assert_array_equal(frame[:2], values)


def test_a_first_value_of_zero_stays_or_is_asked_about(folder):
    folder.write("s1.csv", "0\n3\n")
    folder.write("s2.csv", "2\n5\n")
    assert_array_equal(folder.frame(VECTORS)[:2], [[0, 3], [2, 5]])
    folder.write("s2.csv", "0\n5\n")
    assert "header = false" in folder.check(VECTORS).errors[0]
    assert_array_equal(folder.frame(f"{VECTORS}\nheader = false")[:2], [[0, 3], [0, 5]])
    assert_array_equal(folder.frame(f"{VECTORS}\nheader = true")[:2], [[3], [5]])


SERIES = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 4)).round(3))
COUNTS = (SERIES * 100).astype(int)


@pytest.mark.parametrize(
    ("series", "text", "keys"),
    [
        (SERIES, SERIES.to_csv(index=False, header=False), ""),
        (COUNTS, COUNTS.to_csv(index=False, header=False), ""),
        (SERIES, SERIES.to_csv(index=False), ""),
        (COUNTS, COUNTS.to_csv(index=False, header=[1, 2, 3, 4], sep=" "), ""),
        (SERIES, SERIES.to_csv(index=False, header=[17, 53, 10, 49], sep=";", decimal=","), ""),
        (SERIES, SERIES.to_csv(index_label="time"), ""),
        (SERIES, SERIES.to_csv(index=False, header=[1.0, 2.0, 3.0, 4.0]), ""),
        (COUNTS * 10**6, (COUNTS * 1e6).to_csv(index=False, header=False, float_format="%g"), ""),
        (SERIES, SERIES.to_csv(header=False), ""),
        (SERIES, SERIES.T.to_csv(index_label="region"), "transpose = true"),
        (SERIES, SERIES.T.set_axis([17, 53, 10, 49]).to_csv(header=False), "transpose = true"),
        (pd.concat([SERIES.columns.to_frame().T, SERIES]), SERIES.to_csv(index=False), "header = false"),
    ],
    ids=range(12),
)
def test_the_numbers_of_regions_and_time_points_are_no_signal(folder, series, text, keys):
    folder.write("s1.csv", text)
    frame = folder.frame(f'timeseries = "{{subject}}.csv"\n{keys}')
    assert_allclose(frame.loc["s1"], series.corr().to_numpy()[np.triu_indices(4, 1)], atol=1e-6)
