"""One command predicts for new people from their files, with the study file that made the cohort."""

import shlex
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mvdask
from mvdask.cli import main

N = 60
STUDY = """
[subjects]
table = ["people.csv", "diagnoses.csv"]
columns = ["dx", "age", "family"]
where = { dx = ["AD", "CN"] }
replace = { dx = { Dementia = "AD" } }
outcome = "dx"
groups = "family"
exclude = "withdrawn.txt"

[views.blood]
table = "blood.csv"
categorical = "apoe"

[views.gut]
vectors = "gut/{subject}.csv"
fill = 0

[views.scan]
images = "scans/{subject}.nii"
mask = "mask.nii"
"""


def run(command):
    return main(shlex.split(command))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A study, and the predictions for its cohort. Each view carries a signal of its own."""
    home = tmp_path_factory.mktemp("study")
    rng = np.random.default_rng(0)
    ids = pd.Index([f"s{i}" for i in range(N)], name="id")
    ill = np.arange(N) % 2
    people = pd.DataFrame({"dx": np.where(ill, "AD", "CN"), "age": rng.normal(70, 5, N), "family": ids}, ids)
    people.drop(columns="dx").to_csv(home / "people.csv")
    people["dx"].to_csv(home / "diagnoses.csv")
    blood = {"tau": rng.normal(1.5 * ill), "apoe": np.where(rng.random(N) < 0.2 + 0.6 * ill, "e4", "e3")}
    pd.DataFrame(blood, ids).to_csv(home / "blood.csv")
    (home / "gut").mkdir()
    (home / "scans").mkdir()
    nib.save(nib.Nifti1Image(np.ones((2, 2, 2), "u1"), np.eye(4)), home / "mask.nii")
    for i, name in enumerate(ids):
        taxa = pd.Series(rng.normal(5 + ill[i], 1, 3), ["a", "b", f"rare{i % 3}"])
        taxa["Total"] = taxa.sum()
        taxa.to_csv(home / f"gut/{name}.csv", header=False)
        nib.save(nib.Nifti1Image(rng.normal(0.6 * ill[i], 1, (2, 2, 2)), np.eye(4)), home / f"scans/{name}.nii")
    (home / "withdrawn.txt").write_text("s59\n")
    (home / "study.toml").write_text(STUDY)
    with pytest.warns(UserWarning, match="taken for a total"):
        cohort = mvdask.ingest(home / "study.toml", home / "cohort.zarr")
    model = mvdask.StaPLRClassifier(cv=3, pos_label="AD").fit(cohort, "dx", covariates="age")
    assert model.selected_views_ == ["blood", "gut", "scan"]
    model.save(home / "model")
    return home, model.prediction_table(cohort)


@pytest.fixture
def home(study, tmp_path, monkeypatch):
    """The study's folder. The current one holds the files of one new person, who is a copy of s4."""
    home, _ = study
    monkeypatch.chdir(tmp_path)
    for folder, suffix in (("gut", "csv"), ("scans", "nii")):
        (tmp_path / "new" / folder).mkdir(parents=True)
        shutil.copy(home / folder / f"s4.{suffix}", f"new/{folder}/patient.{suffix}")
    for name, columns in (("people.csv", ["age"]), ("blood.csv", ["apoe", "tau"])):
        pd.read_csv(home / name, index_col=0).loc[["s4"], columns].rename({"s4": "patient"}).to_csv(f"new/{name}")
    return home


@pytest.mark.parametrize("has_empty_outcome", [False, True])
def test_a_new_person_gets_the_prediction_of_their_twin(study, home, tmp_path, capsys, has_empty_outcome):
    if has_empty_outcome:
        pd.read_csv("new/people.csv").assign(dx=None).to_csv("new/people.csv", index=False)
    assert run(f"predict {home}/model {home}/study.toml --folder new --out p.csv") == 0
    (warning,) = capsys.readouterr().err.splitlines()
    assert "taken for a total" in warning
    found = pd.read_csv("p.csv", index_col=0).select_dtypes(float).dropna(axis=1)
    assert_allclose(found.loc["patient"], study[1].loc["s4", found.columns].astype(float), rtol=1e-6)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "p.csv"]


def test_a_subject_table_alone_picks_people_from_the_studys_files(study, home):
    pd.read_csv(home / "people.csv").tail(3).to_csv("some.csv", index=False)
    assert run(f"predict {home}/model {home}/study.toml --subjects some.csv --out p.csv") == 0
    found = pd.read_csv("p.csv", index_col=0)
    assert found["prediction"].to_dict() == study[1]["prediction"].tail(2).to_dict()  # The last one withdrew.


def test_a_view_in_the_subject_table_follows_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"dx": np.arange(N) % 2, "x": np.arange(N) % 2 + np.cos(np.arange(N))}).rename_axis("id")
    table.to_csv("all.csv")
    table[["x"]].head(1).rename({0: "new"}).to_csv("new.csv")
    (tmp_path / "study.toml").write_text('[subjects]\ntable = "all.csv"\n[views.v]\ntable = "all.csv"\ncolumns = "x"')
    cohort = mvdask.ingest("study.toml", "c.zarr")
    model = mvdask.StaPLRClassifier(cv=3).fit(cohort, "dx")
    model.save("model")
    assert run("predict model study.toml --subjects new.csv --out p.csv") == 0
    assert pd.read_csv("p.csv")["p_1"].item() == pytest.approx(model.predict_proba(cohort)[0, 1])


def test_a_category_whose_name_has_an_equals_sign_keeps_the_models_levels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ticked = np.where(np.arange(N) % 2 + np.cos(np.arange(N)) > 0.5, "Checked", "Unchecked")
    table = pd.DataFrame({"dx": np.arange(N) % 2, "Gait (choice=Slow)": ticked}).rename_axis("id")
    table.to_csv("all.csv")
    table.head(1).rename({0: "new"}).to_csv("new.csv")
    view = 'table = "all.csv"\ndrop = "dx"\ncategorical = "Gait*"'
    (tmp_path / "study.toml").write_text(f'[subjects]\ntable = "all.csv"\ncolumns = "dx"\n[views.v]\n{view}')
    cohort = mvdask.ingest("study.toml", "c.zarr")
    model = mvdask.StaPLRClassifier(cv=3).fit(cohort, "dx")
    model.save("model")
    assert run("predict model study.toml --subjects new.csv --out p.csv") == 0
    assert pd.read_csv("p.csv")["p_1"].item() == pytest.approx(model.predict_proba(cohort)[0, 1])


def test_a_lacking_view_must_be_declared(home, tmp_path, capsys):
    shutil.rmtree("new/scans")
    command = f"predict {home}/model {home}/study.toml --folder new --out p.csv"
    assert run(command) == 1
    assert "name it in --without" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["new"]
    assert run(f"{command} --without scan") == 0
    assert pd.read_csv("p.csv")["views_used"].item() == 2


def test_a_lacking_feature_is_refused(home, capsys):
    pd.read_csv("new/blood.csv").drop(columns="tau").to_csv("new/blood.csv", index=False)
    assert run(f"predict {home}/model {home}/study.toml --folder new --out p.csv") == 1
    assert "'tau'" in capsys.readouterr().err
