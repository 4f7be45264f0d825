"""Long, joined and very wide tables, and those of other programs, against pandas."""

import gzip

import anndata
import mudata
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import mvdask
from mvdask.cohort import inputs
from mvdask.models import reading
from mvdask.study.tables import delimited, transposing

NAN = np.nan
IDS = ["s1", "s2", "s3", "s4"]
TABLE = pd.DataFrame({"a": [1.5, 0.0, 3.25], "b": [0.125, NAN, 7.0]}, pd.Index(["s3", "s1", "s2"], name="id"))


def assert_is_table(frame):
    assert frame.columns.tolist() == ["a", "b"]
    assert_array_equal(frame, TABLE.reindex(IDS))


def test_a_long_table_is_filtered_and_spread(folder):
    long = TABLE.reset_index().melt("id", var_name="Assay", value_name="NPX").dropna().assign(visit=1, LOD=-1.5)
    pd.concat([long.assign(visit=2, NPX=9), long[::-1]]).to_csv(folder.path / "t.csv", sep=";", index=False)
    assert "'names_from'" in folder.check('table = "t.csv"\ncolumns = "NPX"').errors[0]
    view = 'table = "t.csv"\nnames_from = "Assay"\nvalues_from = "NPX"\n'
    assert "5 repeated rows" in folder.check(view).errors[0]
    assert_is_table(folder.frame(view + "where = { visit = 1 }"))


@pytest.mark.parametrize(("name", "write"), [("t.dta", "write_dta"), ("t.sav", "write_sav"), ("t.xpt", "write_xport")])
def test_stata_spss_and_sas(folder, name, write):
    getattr(pyreadstat, write)(TABLE.reset_index(), folder.path / name)
    assert_is_table(folder.frame(f'table = "{name}"'))


def test_spss_labels_missing_values_and_long_ids(folder):
    frame = pd.DataFrame({"id": [1e10, 1e10 + 1], "dx": [1.0, 2], "score": [-9.0, 5], "pain": [0.0, 4]})
    labels = {"dx": {1: "AD", 2: "CN"}, "pain": {0: "none"}}
    pyreadstat.write_sav(frame, folder.path / "t.sav", variable_value_labels=labels, missing_ranges={"score": [-9]})
    folder.write("study.toml", '[subjects]\ntable = "t.sav"\n[views.v]\ntable = "t.sav"\ncolumns = ["score", "dx"]')
    cohort = mvdask.ingest(folder.study, folder.store)
    assert cohort["dx"].to_pandas().to_dict() == {"10000000000": "AD", "10000000001": "CN"}
    assert_array_equal(cohort["pain"], [0, 4])
    assert_array_equal(cohort["views/v/X"], [[NAN, 1], [5, 2]])


def test_a_geo_series_matrix_as_downloaded(folder):
    notes = '!Series_title\t"x"\n\n' + '!Sample_note\t"x"\t"y"\t"z"\n' * 50 + "!series_matrix_table_begin\n"
    table = TABLE.T.to_csv(sep="\t", index_label="ID_REF", quoting=2).replace('""', "null")
    folder.write("t.txt.bgz", gzip.compress(f"{notes}{table}!series_matrix_table_end\n".encode()))
    assert_is_table(folder.frame('table = "t.txt.bgz"'))


def test_somascan_gives_its_reagents_alone(folder):
    folder.write(
        "t.adat",
        "^HEADER\n!Version\t1.2\n^COL_DATA\n!Name\tSeqId\tTarget\n!Type\tString\tString\n^ROW_DATA\n"
        "!Name\tScale\tSampleId\n!Type\tString\tString\n^TABLE_BEGIN\n\t\tSeqId\t11-1\t22-2\n\t\tTarget\tA\tB\n"
        "Scale\tSampleId\t\t\t\n0.9\ts2\t\t410.5\t220.5\n1.1\ts1\t\t390.5\t250.5\n",
    )
    frame = folder.frame('table = "t.adat"').dropna()
    assert frame.to_dict("list") == {"11-1": [390.5, 410.5], "22-2": [250.5, 220.5]}


@pytest.mark.parametrize("text_features", [0, 10])
def test_annotations_beside_the_samples_of_a_transposed_table(folder, monkeypatch, text_features):
    monkeypatch.setattr(transposing, "TEXT_FEATURES", text_features)
    turned = TABLE.T.rename_axis("gene").reset_index().assign(length=[10, 20]).set_axis(["E1", "E2"])
    turned.to_csv(folder.path / "t.csv", na_rep="NA")
    view = 'table = "t.csv"\ntranspose = true\nnames_from = "gene"\nannotations = "length"'
    assert not folder.check(view).warnings
    assert_is_table(folder.frame(view))


def test_several_subject_tables_and_empty_cells(folder):
    folder.write("north.csv", "id,dx,left\ns1,AD,\ns2,CN,2020\n")
    folder.write("south.csv", "id,left,dx\ns3,n/a,CN\n")
    folder.write("ages.tsv", "age\tid\tdx\n70\ts3\tCN\n60\ts1\tn/a\n50\tx\tAD\n")
    TABLE.to_csv(folder.path / "t.csv")
    study = (
        '[subjects]\ntable = ["north.csv", "south.csv", "ages.tsv"]\nwhere = { left = "" }\n[views.v]\ntable = "t.csv"'
    )
    folder.write("study.toml", study)
    assert not folder.recheck().warnings  # s2 is left out on purpose, so it is not unmatched.
    cohort = mvdask.ingest(folder.study, folder.store)
    assert cohort["age"].to_pandas().to_dict() == {"s1": 60, "s3": 70}
    assert cohort["dx"].values.tolist() == ["AD", "CN"]
    folder.write("study.toml", study.replace('left = ""', 'left = "*"'))
    assert folder.recheck().counts["[subjects]"]["included"] == 1
    folder.write("ages.tsv", "id\tdx\ns1\tCN\n")
    assert "disagree on 'dx'" in folder.recheck().errors[0]


def test_a_range_of_fields(folder):
    folder.write("t.csv", "eid,p9_i2,p10_i2,p10_i3,p12_i2,p100_i2\ns1,1,2,3,4,5\n")
    frame = folder.frame('table = "t.csv"\nfields = "10..20"\ninstance = 2')
    assert frame.loc["s1"].to_dict() == {"10-2.0": 2, "12-2.0": 4}
    assert "'p9_i2'" in folder.check('table = "t.csv"\nfields = "30..40"').errors[0]


def test_each_column_may_have_its_own_decimal_mark(folder):
    folder.write("t.csv", 'id,height,bmi\ns1,"1,62",23.1\ns2,"1,81",27.0\n')
    assert_array_equal(folder.frame('table = "t.csv"')[:2], [[1.62, 23.1], [1.81, 27]])
    for unclear in ('s1,"1,62",2.310', 's1,"1,620",23.1'):
        folder.write("t.csv", f"id,height,bmi\n{unclear}\n")
        assert "decimal mark" in folder.check('table = "t.csv"').errors[0]


def test_a_column_spelt_in_two_ways(folder):
    folder.write("t.csv", "id,Left-Hippocampus\ns1,1.5\n")
    folder.write("u.csv", "id,Left.Hippocampus\ns2,2.5\n")
    view = 'table = ["t.csv", "u.csv"]\n'
    assert "in two ways" in folder.check(view).warnings[0]
    assert not folder.check(view + 'rename = { "Left.Hippocampus" = "Left-Hippocampus" }').warnings


@pytest.mark.parametrize("options", [{}, {"quoting": 2}, {"sep": ";", "decimal": ",", "na_rep": "NA"}])
def test_very_wide_rows_are_split_one_by_one(folder, monkeypatch, options):
    monkeypatch.setattr(delimited, "WIDE_COLUMNS", 2)
    table = TABLE.assign(kind=["x, y", "two\nlines", "z"], code=[-9, 1, 2])
    folder.write("t.csv", table.to_csv(**options) + "\n# The end\n")
    assert_is_table(folder.frame('table = "t.csv"\ndrop = ["kind", "code"]'))
    frame = folder.frame('table = "t.csv"\ncategorical = "kind"\nmissing = [-9]')
    assert_array_equal(frame[["kind=z", "code"]][:3], [[0, 1], [1, 2], [0, NAN]])
    folder.write("t.csv", "id,a,b\ns1,1,2\ns2,3\ns3,4,5\n")
    assert "2 cells, not 3" in folder.check('table = "t.csv"').errors[0]


def test_rows_are_duplicates_only_if_two_views_agree(folder):
    rng = np.random.default_rng(0)
    ids = pd.Index([f"p{i}" for i in range(60)], name="id")
    folder.write("subjects.csv", "\n".join(["id", *ids]))
    for name in "tu":
        table = pd.DataFrame(rng.normal(size=(60, 12)), ids).add_prefix(name)
        table.loc["p9"] = table.loc["p1"]
        table.loc["p8"] = table.loc["p2" if name == "t" else "p3"]
        table.to_csv(folder.path / f"{name}.csv")
    (warning,) = folder.check('table = "t.csv"\n[views.u]\ntable = "u.csv"').warnings
    assert "1 pair of subjects: 'p1' and 'p9'" in warning


def annotated(table, convert=np.asarray):
    samples = pd.DataFrame({"age": np.arange(len(table)) + 60.0}, table.index.astype(object))
    features = pd.DataFrame(index=table.columns.astype(object))
    return anndata.AnnData(convert(table.to_numpy()), samples, features, layers={"twice": 2 * table.to_numpy()})


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_h5ad_and_h5mu_files(folder, convert):
    with pd.option_context("future.infer_string", False):  # Some versions of anndata cannot write pandas' text type.
        annotated(TABLE, convert).write_h5ad(folder.path / "t.h5ad")
        modalities = {"rna": annotated(TABLE, convert), "other": annotated(TABLE.add_prefix("o"))}
        mudata.MuData(modalities).write(folder.path / "t.h5mu")
    assert_is_table(folder.frame('table = "t.h5ad"'))
    assert_is_table(folder.frame('table = "t.h5mu"\nmodality = "rna"\nlayer = "twice"') / 2)
    assert "'modality'" in folder.check('table = "t.h5mu"').errors[0]
    folder.write("study.toml", '[subjects]\ntable = "t.h5ad"\n[views.v]\ntable = "t.h5ad"\ncolumns = "a"')
    cohort = mvdask.ingest(folder.study, folder.store, overwrite=True)
    assert cohort.attrs["variables"] == ["age"]


def test_anndata_mudata_and_sparse_matrices_as_x(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    ids = pd.Index([f"p{i}" for i in range(40)], object)
    y = pd.Series(np.arange(40) % 2, ids)
    rna = pd.DataFrame(rng.poisson(0.5 + y.to_numpy()[:, None], (40, 4)).astype(float), ids).add_prefix("g")
    protein = pd.DataFrame(rng.normal(size=(40, 3)), ids).add_prefix("p")[:4:-1]
    both = mudata.MuData({"rna": annotated(rna, sparse.csr_matrix), "protein": annotated(protein)})
    both.obs["dx"] = y
    model = mvdask.StaPLRClassifier(cv=3).fit(both, "dx")
    frames = {"rna": rna, "protein": protein}
    expected = mvdask.StaPLRClassifier(cv=3).fit(frames, y).prediction_table(frames)
    assert_allclose(model.prediction_table(both).loc[ids].select_dtypes(float), expected.select_dtypes(float))
    stored = mvdask.write_cohort(tmp_path / "c.zarr", both)
    assert_array_equal(stored["views/protein/X"].to_pandas().loc[protein.index], protein)
    assert_array_equal(reading.as_matrix(both["rna"]), rna)
    for limit in (2**24, 4):
        monkeypatch.setattr(inputs, "DENSE_CELLS", limit)
        monkeypatch.setattr(inputs, "CHUNK_COLUMNS", 2)
        assert_array_equal(reading.as_matrix(sparse.coo_array(rna.to_numpy())), rna)
