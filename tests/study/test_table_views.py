"""Choosing rows and columns, joining on ids, and what `check` says of them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import mvdask
from mvdask.cli import main
from mvdask.study.tables import scan

NAN = np.nan


def test_ids_are_text_and_subjects_without_a_row_stay(folder):
    folder.write("subjects.csv", "id,site\n007,01\n7,1\n1E3,2\n1000,2\nNA,3\n")
    folder.write("t.csv", "who,a\n1E3,30\nNA,50\n7,20\n007,10\n0007,99\n")
    cohort = folder.ingest('table = "t.csv"')
    assert cohort.subject.values.tolist() == ["007", "7", "1E3", "1000", "NA"]
    assert cohort["site"].values.tolist() == ["01", "1", "2", "2", "3"]
    assert_array_equal(cohort["views/v/X"][:, 0], [10, 20, 30, NAN, 50])
    assert cohort["views/v/present"].values.tolist() == [True, True, True, False, True]


def test_an_id_rule_is_applied_and_checked_for_collisions(folder):
    folder.write("t.csv", "who,a\n2_t1.long.x,5\n1_t1.long.x,7\n")
    view = "table = 't.csv'\nid_pattern = '(.*)_t.*'\nid_prefix = 's'"
    assert_array_equal(folder.frame(view)["a"], [7, 5, NAN, NAN])
    folder.write("t.csv", "who,a\n1_t1.long.x,5\n1_t2.long.x,7\n")
    assert "duplicate id" in folder.check(view).errors[0]


def test_several_files_make_one_view(folder):
    folder.write("lh.csv", "lh.aparc,lh_a,lh_mean,eTIV\ns1,1,0,9\ns2,2,0,8\n")
    folder.write("rh.csv", "rh.aparc,rh_a,eTIV\ns2,4,8\ns1,3,9\n")
    folder.write("site2.csv", "id,rh_a,lh_a\ns4,6,5\n")
    frame = folder.frame('table = ["lh.csv", "rh.csv", "site2.csv"]\ndrop = "lh_mean"')
    assert frame.columns.tolist() == ["lh_a", "eTIV", "rh_a"]
    assert_array_equal(frame, [[1, 9, 3], [2, 8, 4], [NAN] * 3, [5, NAN, 6]])
    folder.write("rh.csv", "rh.aparc,rh_a,eTIV\ns2,4,9\ns1,3,8\n")
    assert "both have 'eTIV'" in folder.check('table = ["lh.csv", "rh.csv"]').errors[0]


def test_one_file_gives_many_views_in_one_read(folder, monkeypatch):
    opened, open_sheet = [], scan.open_sheet
    monkeypatch.setattr(scan, "open_sheet", lambda *args: opened.append(args) or open_sheet(*args))
    folder.write("t.csv", "id,a_area,a_vol [ml],B_AREA\ns1,1,2,3\n")
    cohort = folder.ingest('table = "t.csv"\ncolumns = "*_area"\n[views.w.x]\ntable = "t.csv"\ncolumns = "A_vol [ml]"')
    assert_array_equal(cohort["views/v/X"][0], [1, 3])
    assert cohort["views/w/x"].feature.values.tolist() == ["a_vol [ml]"]
    assert len(opened) == 1


@pytest.mark.parametrize(
    "header",
    [
        "eid,31-0.0,310-0.0,21003-0.0,21003-2.0,21003-2.1",
        "f.eid,f.31.0.0,f.310.0.0,f.21003.0.0,f.21003.2.0,f.21003.2.1",
        "eid,p31,p310,p21003_i0,p21003_i2_a0,p21003_i2_a1",
        "participant.eid,participant.p31,participant.p310,participant.p21003_i0,participant.p21003_i2,"
        "participant.p21003_i2_a1",
        "eid,x31_0_0,x310_0_0,x21003_0_0,x21003_2_0,x21003_2_1",
        "eid,X31.0.0,X310.0.0,X21003.0.0,X21003.2.0,X21003.2.1",
    ],
)
def test_uk_biobank_fields_under_each_header_style(folder, header):
    folder.write("t.csv", f"{header}\ns1,1,text,50,63,-3\n")
    view = 'table = "t.csv"\nid = "eid"\nfields = ["31-0", 21003]\nmissing = { 21003 = [-1, -3] }'
    frame = folder.frame(f"{view}\ninstance = 2")
    assert frame.columns.tolist() == ["31-0.0", "21003-2.0", "21003-2.1"]
    assert_array_equal(frame.loc["s1"], [1, 63, NAN])
    assert "field 21003 at instance 0, 2" in folder.check(view).errors[0]


def test_uk_biobank_titles_are_picked_by_instance(folder):
    folder.write("t.csv", "Participant ID,Sex,Age | Instance 0,Age | Instance 2\ns1,1,50,63\n")
    assert folder.frame('table = "t.csv"\ncolumns = "Age*"\ninstance = 2').loc["s1"].tolist() == [63]


def test_visits_codes_limits_and_categories(folder):
    rows = [
        "id,visit,tau,adas,z,apoe",
        "s1,bl,<80,-4.00,-4,3/4",
        "s1,m12,90,1,1,4/4",
        "s2,bl,99,7,1,3/3",
        "s3,bl,5,2,0,",
    ]
    folder.write("t.csv", "\n".join(rows))
    view = 'table = "t.csv"\nwhere = { visit = "bl" }\nmissing = { adas = -4 }\nreplace = { tau = { "<80" = 80 } }\n'
    frame = folder.frame(view + 'categorical = ["apoe"]')
    assert frame.columns.tolist() == ["tau", "adas", "z", "apoe=3/3", "apoe=3/4"]
    assert_array_equal(frame[:3], [[80, NAN, -4, 0, 1], [99, 7, 1, 1, 0], [5, 2, 0, NAN, NAN]])
    assert folder.frame(view + 'categorical = { apoe = ["4/4", "3/4", "3/3"] }')["apoe=4/4"].tolist()[:2] == [0, 0]
    assert "undeclared levels: '3/4'" in folder.check(view + 'categorical = { apoe = ["3/3"] }').errors[0]


def test_subject_variables_keep_their_kinds(folder):
    folder.write("t.csv", "id,a\ns1,1\n")
    folder.write(
        "subjects.csv", "id;dx;kg/m2;n;ill;age\ns1;LMCI;20,5;1;TRUE;70\ns2;CN;;0;FALSE;89+\ns3;n/a;31;1;TRUE;8\n"
    )
    cohort = folder.ingest('table = "t.csv"', 'replace = { dx = { LMCI = "MCI" } }')
    found = {name: cohort[name].values.tolist() for name in ("dx", "n", "ill", "age")}
    assert found == {"dx": ["MCI", "CN", ""], "n": [1, 0, 1], "ill": [True, False, True], "age": ["70", "89+", "8"]}
    assert (cohort["n"].dtype, cohort["ill"].dtype) == (int, bool)
    assert_array_equal(cohort["kg_m2"], [20.5, NAN, 31])
    assert "'89+' for 's2'" in str(mvdask.check(folder.study))


def test_relatives_become_families_even_through_outsiders(folder):
    folder.write("t.csv", "id,a\ns1,1\n")
    folder.write("rel.dat", "ID1 ID2 HetHet IBS0 Kinship\ns4 -9 0.07 0.004 0.24\n-9 s2 0.05 0.012 0.06\n")
    assert folder.ingest('table = "t.csv"', 'kinship = "rel.dat"')["family"].values.tolist() == ["s1", "s2", "s3", "s2"]


def test_an_exclusion_list_written_differently_is_refused(folder):
    folder.write("t.csv", "id,a\ns1,1\n")
    folder.write("out.csv", "S2\n")
    assert "'s2', who is not excluded" in folder.check('table = "t.csv"', 'exclude = "out.csv"').errors[0]


def test_check_lists_every_problem_at_once_and_ingest_writes_nothing(folder, capsys):
    rng, ids = np.random.default_rng(0), [f"s{i}" for i in range(30)]
    subjects = pd.DataFrame({"dx": rng.choice(["AD", "CN"], 30)}, pd.Index(ids, name="id"))
    subjects.to_csv(folder.path / "subjects.csv")
    leaky = subjects.assign(group=(subjects.dx == "AD") * 3, order=range(1, 31), fine=rng.normal(size=30))
    leaky.to_csv(folder.path / "leaky.csv")
    folder.write("t.csv", "id,a,b\ns1,1,>5\ns1,2,3\ns2,1,1\nstranger,1,1\ns0,bad,bad\n")
    folder.write("out.txt", "s0\n")
    views = 'table = "t.csv"\ncolums = "a"\n[views.leaky]\ntable = "leaky.csv"\ncategorical = "dx"\n'
    views += '[views.scan]\nimages = "{subject}.nii"\n[views.lost]\ntable = "nowhere.csv"'
    findings = folder.check(views, 'outcome = "dx"\nexclude = "out.txt"')
    causes = ["Did you mean 'columns'", "duplicate id", "'b' has '>5'", "'dx' among the features is the outcome"]
    causes += ["'group' among the features repeats", "'order' among the features is a row counter"]
    causes += ["nowhere.csv does not exist", "matches no subject's file"]
    assert [cause in error for cause, error in zip(causes, findings.errors, strict=True)] == [True] * 8
    assert "1 unmatched id" in findings.warnings[0]
    assert findings.counts["v"] == {"features": 2, "subjects": 2, "without": 27, "unmatched ids": 1}
    assert findings.counts["[subjects]"].items() >= {"rows": 30, "excluded": 1, "included": 29}.items()
    assert main(["check", str(folder.study)]) == main(["ingest", str(folder.study), str(folder.store)]) == 1
    printed = capsys.readouterr()
    assert "8 errors" in printed.out and "8 problems" in printed.err
    assert not folder.store.exists()


def test_head_size_repeated_across_views_is_pointed_out(folder):
    folder.write("a.csv", "id,cuneus,eTIV\ns1,1,900\ns2,2,800\n")
    folder.write("b.csv", "id,cuneus,eTIV\ns2,7,800\ns1,5,900\n")
    folder.describe('table = "a.csv"\n[views.w]\ntable = "b.csv"')
    with pytest.warns(UserWarning, match="the same 1 column: 'eTIV'"):
        mvdask.ingest(folder.study, folder.store)


@pytest.mark.parametrize("slip", ["ad", "AD.", "\N{FULLWIDTH LATIN CAPITAL LETTER A}D"])
def test_a_mistyped_outcome_does_not_become_a_class(folder, slip):
    folder.write("t.csv", "id,a\ns1,1\n")
    folder.write("subjects.csv", f"id,diagnosis\ns1,AD\ns2,CN\ns3,{slip}\n")
    assert "typed in two ways" in folder.check('table = "t.csv"').errors[0]
