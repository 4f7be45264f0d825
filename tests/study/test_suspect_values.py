"""What `check` says of failed scans, impossible cells, missing-value codes and duplicates."""

import numpy as np
import pandas as pd
import pytest

import mvdask
from mvdask.study.tables import delimited

N = 80
IDS = pd.Index([f"p{i}" for i in range(N)], name="id")
VIEW = 'table = "t.csv"'


@pytest.fixture
def table(folder, monkeypatch):
    """Thickness in 12 regions, read in several batches."""
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2**10)
    monkeypatch.setattr(delimited, "BATCH_CELLS", 2**8)
    pd.DataFrame({"person": range(N)}, IDS).to_csv(folder.path / "subjects.csv")
    return pd.DataFrame(np.random.default_rng(0).normal(2.5, 0.2, (N, 12)).round(3), IDS).add_prefix("r")


def warnings_of(folder, table, view="", subjects=""):
    table.to_csv(folder.path / "t.csv")
    findings = folder.check(f"{VIEW}\n{view}", subjects)
    assert findings.ok
    return findings.warnings


@pytest.mark.parametrize("factor", [0, 0.1, 10])
def test_a_row_that_is_off_everywhere_is_named(folder, table, factor):
    table.loc["p71"] *= factor
    (warning,) = warnings_of(folder, table)
    assert "grossly off for 1 subject: 'p71'" in warning


@pytest.mark.parametrize("value", [3e16, -4e5])
def test_an_impossible_cell_is_named(folder, table, value):
    table.loc["p60", "r3"] = value
    (warning,) = warnings_of(folder, table)
    assert f"1 column: 'r3' has {value:.3g} for 'p60'" in warning


@pytest.mark.parametrize(
    ("name", "low", "high", "codes"),
    [("x", 0, 300, [-9999]), ("x", 40, 70, [-3, -1]), ("x", 0, 30, [99, 99]), ("onset_age", 0, 70, [-5])],
)
def test_a_missing_value_code_is_named_until_it_is_declared(folder, table, name, low, high, codes):
    table[name] = np.random.default_rng(0).integers(low, high, N)
    table.iloc[-len(codes) :, -1] = codes
    (warning,) = warnings_of(folder, table)
    assert f"codes in 1 column: {name!r} has {', '.join(map(str, sorted(set(codes))))}." in warning
    assert not warnings_of(folder, table, f"missing = {codes}")
    table[[name]].to_csv(folder.path / "subjects.csv")
    (warning,) = warnings_of(folder, table.drop(columns=name))
    assert warning.startswith("[subjects]: likely missing-value codes")


def test_ordinary_columns_raise_no_alarm(folder, table):
    rng = np.random.default_rng(0)
    table = table.assign(
        sign=rng.choice([-1, 1], N),
        copies=rng.integers(-2, 3, N),
        change=rng.integers(-9, 10, N),
        percent=rng.integers(60, 100, N),
        brain_age_gap=rng.normal(5, 4, N),
        age=rng.normal(0, 8, N),
        viral_load=10 ** rng.uniform(0, 8, N),
        rare_taxon=np.where(rng.random(N) < 0.2, 10 ** rng.uniform(-7, 0, N), 0),
    )
    assert not warnings_of(folder, table)


@pytest.mark.parametrize("noise", [0, 0.002])
def test_one_person_under_two_ids_is_named_unless_grouped(folder, table, noise):
    table.loc["p77"] = table.loc["p5"] + noise * np.random.default_rng(1).normal(size=12)
    (warning,) = warnings_of(folder, table)
    assert "1 pair of subjects: 'p5' and 'p77'" in warning
    folder.write("kin.csv", "ID1,ID2\np5,p77\n")
    assert not warnings_of(folder, table, subjects='kinship = "kin.csv"')


def test_an_id_written_in_two_ways_is_pointed_out(folder):
    folder.write("subjects.csv", "id\nsub-01\nSub-01\nsub-02\n12345678901234567891\n12345678901234567892\n")
    folder.write("t.csv", "id,a\nsub-02,1\n")
    (warning,) = folder.check(VIEW).warnings
    assert "1 id may be written in two ways, such as 'sub-01', 'Sub-01'" in warning


def test_ingest_names_failed_and_copied_images(folder, table):
    table.loc["p3"] = 0
    table.loc["p70"] = table.loc["p9"]
    for name, row in table.iterrows():
        folder.image(f"{name}.nii", row.to_numpy("f4").reshape(2, 2, 3))
    folder.describe('images = "{subject}.nii"')
    with pytest.warns(UserWarning) as warned:
        mvdask.ingest(folder.study, folder.store)
    failed, copied = (str(warning.message) for warning in warned)
    assert "grossly off for 1 subject: 'p3'" in failed and "'p9' and 'p70'" in copied
