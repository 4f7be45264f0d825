import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mvdask
from mvdask.cohort.inputs import from_cohort

VIEW = 'table = "v.csv"'


@pytest.fixture
def study(folder):
    folder.write("v.csv", "id,a\ns1,1.5\ns2,2.5\ns3,0.5\ns4,4.5\n")
    folder.write("subjects.csv", "id,site,score,home\ns1,1,01,h1\ns2,2,02,h2\ns3,3,03,h2\ns4,1,04,h3\n")
    folder.write("kin.csv", "ID1,ID2\ns1,s2\n")
    return folder


def test_write_cohort_keeps_categories_numbers_and_groups(tmp_path):
    table = pd.DataFrame({"site": pd.Categorical([7, 3, None, 7]), "score": [1, 2, 3, 1], "person": [1, 1, 2, 3]})
    cohort = mvdask.write_cohort(tmp_path / "c", {"v": np.eye(4)}, table, numeric="score", groups="person")
    data = from_cohort(cohort.isel(subject=[3, 2, 1]))
    assert data.variables["site"].tolist() == [7, np.nan, 3]
    assert [str(level) for level in data.variables["site"].cat.categories] == ["3", "7"]
    assert data.variables["score"].dtype == np.int64
    assert (data.numeric, data.groups) == ({"score"}, "person")


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"numeric": ["agee"]}, "no column 'agee'"),
        ({"numeric": ["site"]}, "Convert it to numbers"),
        ({"groups": "person"}, "empty for 1 subject"),
        ({"groups": [1, 1, 2]}, "name of one column"),
    ],
)
def test_write_cohort_refuses_a_wrong_declaration(tmp_path, declared, message):
    table = pd.DataFrame({"site": ["a", "b", "c"], "person": [1, None, 2]})
    with pytest.raises(mvdask.InputError, match=message):
        mvdask.write_cohort(tmp_path / "c", {"v": np.eye(3)}, table, **declared)


def test_a_study_file_declares_them_and_a_later_ingest_changes_them(study):
    assert from_cohort(study.ingest(VIEW)).variables["site"].dtype == np.int64
    data = from_cohort(study.ingest(VIEW, 'categorical = "site"\nnumeric = ["score"]\ngroups = "home"'))
    assert data.variables["site"].dtype == "category"
    assert data.variables["score"].tolist() == [1, 2, 3, 4]
    assert (data.numeric, data.groups) == ({"score"}, "home")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('numeric = "home"', "'home' is 'numeric', but has 'h1'"),
        ('numeric = "age"', "'numeric' names 'age'"),
        ('numeric = "site"\ncategorical = "site"', "both"),
        ('groups = "house"', "'groups' names 'house'"),
        ('groups = "home"\nmissing = ["h3"]', "empty for 1 subject: 's4'"),
    ],
)
def test_a_wrong_declaration_is_an_error(study, keys, message):
    (error,) = study.check(VIEW, keys).errors
    assert message in error


def test_coded_biobank_fields_are_categories_unasked(study):
    study.write("subjects.csv", "eid,p54_i2,p21003_i2\ns1,11025,61\ns2,11026,70\ns3,11027,55\ns4,,64\n")
    keys = 'fields = [54, 21003]\nrename = { 54 = "site", 21003 = "age" }'
    variables = from_cohort(study.ingest(VIEW, keys)).variables
    assert variables["site"].cat.categories.tolist() == [11025, 11026, 11027]
    assert variables["age"].dtype == np.int64
    assert from_cohort(study.ingest(VIEW, f'{keys}\nnumeric = "54"')).variables["site"].dtype == float


def test_a_category_may_be_declared_by_its_new_name(study):
    data = from_cohort(study.ingest(VIEW, 'rename = { site = "centre" }\ncategorical = "centre"'))
    assert data.variables["centre"].dtype == "category"


def test_the_manuals_biobank_example_has_sites_and_families(folder):
    manual = (Path(__file__).parents[2] / "docs/study-file.md").read_text()
    example = re.search(r"### UK Biobank\s+```toml(.*?)```", manual, re.DOTALL)[1]
    rows = ["eid,31-0.0,21003-2.0,54-2.0,25011-2.0,25020-2.0", "11,0,61,11025,7.5,3", "12,1,70,11027,7.1,4"]
    folder.write("ukb.csv", "\n".join([*rows, "13,1,66,11026,6.9,2"]))
    folder.write("w99999_20260101.csv", "13\n")
    folder.write("ukb_rel.dat", "ID1 ID2 Kinship\n11 12 0.25\n")
    folder.write("study.toml", example + "absent = true")
    data = from_cohort(mvdask.ingest(folder.study, folder.store))
    assert data.variables["site"].cat.categories.tolist() == [11025, 11027]
    assert data.variables[data.groups].tolist() == ["11", "11"]


def test_kinship_and_groups_join_into_families(study):
    data = from_cohort(study.ingest(VIEW, 'kinship = "kin.csv"'))
    assert data.variables[data.groups].tolist() == ["s1", "s1", "s3", "s4"]
    data = from_cohort(study.ingest(VIEW, 'kinship = "kin.csv"\ngroups = "home"'))
    assert data.variables[data.groups].tolist() == ["s1", "s1", "s1", "s4"]


def test_a_kinship_file_never_goes_unused_in_silence(study):
    study.write("kin.csv", "ID1,ID2\ns1,s2\ns3,S4\n")
    assert "'S4' where the table has 's4'" in study.check(VIEW, 'kinship = "kin.csv"').errors[0]
    study.write("kin.csv", "ID2,Kinship\ns2,0.25\n")
    assert "relates no two subjects" in study.check(VIEW, 'kinship = "kin.csv"').warnings[0]


@pytest.mark.parametrize(("keys", "groups"), [('kinship = "kin.csv"', "family"), ('rename = {home = "family"}', None)])
def test_a_format_1_store_has_default_groups_if_it_had_a_kinship_file(study, keys, groups):
    study.ingest(VIEW, keys)
    root = json.loads((study.store / "zarr.json").read_text())
    kept = {key: root["attributes"][key] for key in ("views", "variables", "source", "ingested")}
    (study.store / "zarr.json").write_text(json.dumps(root | {"attributes": {"mvdask_format": 1, **kept}}))
    assert from_cohort(mvdask.open_cohort(study.store)).groups == groups
