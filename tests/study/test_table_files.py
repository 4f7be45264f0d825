"""One table, saved in the ways that people and their programs save it."""

import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import mvdask
from mvdask.study.tables import delimited, transposing

TABLE = pd.DataFrame({"a": [1.5, -2.25, 3000.5], "b é": [0.125, np.nan, 7.0]}, pd.Index(["s3", "s1", "s2"], name="id"))
PLAIN = TABLE.to_csv(lineterminator="\n")
GERMAN = TABLE.to_csv(sep=";", decimal=",")


def assert_is_table(frame):
    assert frame.columns.tolist() == TABLE.columns.tolist()
    assert_array_equal(frame, TABLE.reindex(["s1", "s2", "s3", "s4"]))


FORMS = {
    "tabs": (TABLE.to_csv(sep="\t", na_rep="n/a"), ""),
    "decimal commas": (GERMAN, ""),
    "thousands points": (GERMAN.replace("3000,5", "3.000,5"), 'decimal = ","'),
    "thousands commas": (PLAIN.replace("3000.5", '"3,000.5"'), 'decimal = "."'),
    "Excel's UTF-8": ("\ufeff" + PLAIN.replace("\n", "\r\n") + ",,\r\n,,\r\n", ""),
    "old Mac": (PLAIN.replace("\n", "\r"), ""),
    "mixed line ends": (PLAIN.replace("\n", "\r\n", 2), ""),
    "cp1252": (PLAIN.encode("cp1252"), ""),
    "a named encoding": (PLAIN.encode("mac-roman"), 'encoding = "mac-roman"'),
    "Unicode Text": (TABLE.to_csv(sep="\t").encode("utf-16"), ""),
    "title": ("Volumes,,\n,,\n" + PLAIN, ""),
    "bare title": ("Volumes, by hand\n\n" + GERMAN, ""),
    "comments": ("# Exported: today, by me\n# Source: lab\n" + PLAIN, ""),
    "sep line": ("sep=;\n" + GERMAN, ""),
    "named header row": ("x,y,z\n\n" + PLAIN.replace("id", "who"), "header_row = 3"),
    "blank rows": (PLAIN.replace("\ns1", "\n\n  \ns1"), ""),
    "spaces": (PLAIN.replace(",", " , "), ""),
    "trailing separator": (PLAIN.replace("\n", ",\n"), ""),
    "trailing separator below the header": (PLAIN.replace("\n", ",\n").replace(",\n", "\n", 1), ""),
    "id last": (TABLE.assign(ID=TABLE.index).to_csv(index=False), ""),
    "R's write.csv": (TABLE.reset_index().set_axis([1, 2, 3]).to_csv(na_rep="NA", quoting=2), ""),
    "R's write.table": (TABLE.to_csv(sep=" ", na_rep="NA", index_label=False), ""),
    "typographic minus": (PLAIN.replace("-", "\N{MINUS SIGN}"), ""),
    "transposed": (TABLE.T.to_csv(), "transpose = true"),
}


@pytest.mark.parametrize("form", FORMS)
def test_text_forms_give_the_same_values(folder, form):
    content, keys = FORMS[form]
    folder.write("t.csv", content)
    assert_is_table(folder.frame(f'table = "t.csv"\n{keys}'))


def offset_workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame(["notes"]).to_excel(book, sheet_name="About", header=False, index=False)
        TABLE.to_excel(book, sheet_name="Data", startrow=2, startcol=1)
        book.sheets["Data"]["B1"] = "Volumes"


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("t [1].TSV.GZ", lambda path: path.write_bytes(gzip.compress(PLAIN.replace(",", "\t").encode()))),
        ("t.parquet", lambda path: TABLE.rename_axis(None).to_parquet(path)),
        ("t.xlsx", offset_workbook),
    ],
)
def test_other_formats_give_the_same_values(folder, name, save):
    save(folder.path / name)
    assert_is_table(folder.frame(f'table = "{name}"'))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id;a\ns1;1,234\ns2;5,678\n", "may separate thousands"),
        ('id,a\ns1,"2,5"\ns2,1.234\n', "points too"),
        ("", "is empty"),
        ("id,a\n", "no rows"),
        ("s1,1,2\ns2,3,4\ns3,5,7\n", "not a header"),
        ("id,a,b\n,mm,kg\ns1,1,2\n", "row of units"),
        ("id,a,b\ns1,1,2\ns2,3\ns3,4,5\n", "2 cells, not 3"),
        ("id,a,b\ns1,1,2\ns2,3,4,9\ns3,4,5\n", "4 cells, not 3"),
        ("id,a,a\ns1,1,2\n", "several columns called 'a'"),
        ("id,a\ns1,inf\n", "'a' has 'inf' for 's1'"),
        ("id,a,note\n" + "x,1,ok\n" * 50 + 's1,1,"tall\ns2,2,ok\n', "never closed"),
        ('"","who","a"\n"1","s1",5\n"2","s2",3\n', "counts rows"),
    ],
)
def test_doubtful_tables_are_refused_with_the_cause(folder, content, cause):
    folder.write("t.csv", content)
    assert cause in " ".join(folder.check('table = "t.csv"').errors)


def test_a_declared_decimal_comma_never_drops_a_stray_point(folder):
    folder.write("t.csv", "id;a\ns1;1,5\ns2;2.5\n")
    assert "'a' has '2.5' for 's2'" in folder.check('table = "t.csv"\ndecimal = ","').errors[0]


def test_a_truncated_gzip_table_is_refused(folder):
    rows = "".join(f"x{i},{i * 7919 % 10007}\n" for i in range(200_000))
    folder.write("t.csv.gz", gzip.compress(f"id,a\ns1,1\n{rows}".encode(), 1)[:-100])
    assert "t.csv.gz cannot be read" in folder.check('table = "t.csv.gz"').errors[0]


@pytest.mark.parametrize("transpose", [False, True])
def test_a_table_larger_than_memory_is_read_in_bands(folder, monkeypatch, transpose):
    monkeypatch.setattr("mvdask.cohort.chunks.CHUNK_CELLS", 2**12)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2**14)
    monkeypatch.setattr(delimited, "BATCH_CELLS", 2**12)
    monkeypatch.setattr(transposing, "FEWEST_HELD_CELLS", 2**13)
    rng, ids = np.random.default_rng(0), [f"p{i}" for i in range(400)]
    table = pd.DataFrame(rng.normal(size=(400, 30)), ids).add_prefix("c").assign(kind=rng.choice(["u", "w"], 400))
    folder.write("subjects.csv", "\n".join(["id", *ids]))
    shuffled = table.sample(390, random_state=0)
    (shuffled.T if transpose else shuffled).to_csv(folder.path / "t.csv")
    with mvdask.settings(memory=2**16):
        frame = folder.frame(f'table = "t.csv"\ncategorical = "kind"\ntranspose = {str(transpose).lower()}')
    assert_array_equal(frame, pd.get_dummies(shuffled, dtype=float).reindex(ids))
