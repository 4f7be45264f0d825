import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from cohorts import make_views
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

import mvdask
from mvdask.cli import main

FIT = "fit c.zarr --outcome dx --positive AD --inner-folds 3 --out run"


@pytest.fixture
def cohort(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    views, y = make_views()
    for view in views.values():
        view[0] = np.nan
    variables = {"dx": np.where(y, "AD", "CN"), "ill": y, "age": 60 + 5 * y + np.arange(120) % 7}
    subjects = pd.DataFrame(variables, [f"s{i}" for i in range(120)])
    return mvdask.write_cohort("c.zarr", views, subjects.assign(later=subjects.dx.mask(subjects.age == 61)))


def run(command):
    return main(command.split())


def test_fit_and_predict_give_what_the_library_gives(cohort, tmp_path, capsys):
    assert run(FIT) == run("predict run/model c.zarr --out p.csv") == 0
    model = mvdask.StaPLRClassifier(cv=3, pos_label="AD").fit(cohort, "dx")
    table, printed = pd.read_csv("p.csv", index_col=0), capsys.readouterr()
    assert_allclose(table[["p_AD", "p_CN"]], model.predict_proba(cohort))
    assert table.index[table.no_view].tolist() == ["s0"] and "1 subject with none" in printed.err
    assert_allclose(pd.read_csv("run/cv_predictions.csv", index_col=0), model.cv_predictions_)
    assert_allclose(
        pd.read_csv("run/coefficients/blood.csv", index_col=0).iloc[:, 0], model.coefficients("blood", True)
    )
    assert model.describe() in printed.out
    record = json.loads((tmp_path / "run/run.json").read_text())
    assert record["parameters"]["random_state"] == 0 and len(record["fingerprints"]["views"]) == 4


def test_info_and_plan(cohort, capsys):
    assert run("info c.zarr") == run("plan c.zarr --outcome ill --cv 5") == run(FIT) == run("info run") == 0
    out = capsys.readouterr().out
    assert "120 subjects, 4 views" in out and "Estimated time" in out and out.count("Positive class: 'AD'") == 2


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ("--outcome ill", "Positive class: 1"),
        ("--outcome ill --positive 0", "Positive class: 0"),
        ("--outcome age --family gaussian --views mri --covariates dx", "Covariates: dx"),
        ("--outcome later --positive AD --drop-missing", "Leaving out"),
        ("--outcome dx --positive AD --workers 1 --memory 2GB", "views selected"),
    ],
)
def test_fit_options(cohort, capsys, options, shown):
    assert run(f"fit c.zarr --out run --inner-folds 3 {options}") == 0
    assert shown in capsys.readouterr().out


def test_progress_is_shown_here_and_on_a_cluster(cohort, capsys, on_cluster):
    with on_cluster() as client:
        address = client.scheduler.address
    for where in ("", f"--scheduler {address}"):
        assert run(f"{FIT} --progress --no-checkpoint {where}") == 0
        assert "Fitting" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit c.zarr --outcome dx --out run", "Name the cases with --positive"),
        ("fit c.zarr --outcome dx --positive ad --out run", "Its classes are 'AD', 'CN'"),
        ("fit c.zarr --outcome nope --out run", "no subject variable 'nope'"),
        ("fit c.zarr --outcome later --positive AD --out run", "--drop-missing"),
        ("fit c.zarr --outcome ill --views pet --out run", "no view or branch 'pet'"),
        ("fit nothing.zarr --outcome dx --out run", "does not exist"),
        ("predict c.zarr c.zarr --out p.csv", "no saved model"),
        ("info s3://key:secret@cohorts/c", "holds a password"),
    ],
)
def test_bad_input_is_one_line_and_a_failure(cohort, capsys, command, message):
    assert run(command) == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1 and "secret" not in error


ABIDE = {
    f"smri/{a}/{m}": f"smri_{a}_{m}.csv" for a in ("desikan", "destrieux") for m in ("thickness", "area", "volume")
}
ABIDE |= {
    "smri/aseg": "smri_aseg_volume.csv",
    "fmri/connectivity": "fmri_connectivity.csv.gz",
    "fmri/amplitude": "fmri_amplitude.csv",
}


def test_abide_from_store_to_predictions(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subjects = pd.read_csv(shared / "data/abide1/subjects.csv", index_col=0)
    views = {path: pd.read_csv(shared / "data/abide1" / name, index_col=0) for path, name in ABIDE.items()}
    aucs = []
    for split in StratifiedKFold(5, shuffle=True, random_state=0).split(subjects, subjects.outcome):
        for name, ids in zip(("train", "test"), (subjects.index[rows] for rows in split)):
            mvdask.write_cohort(
                name, {path: view.loc[ids] for path, view in views.items()}, subjects.loc[ids], overwrite=True
            )
        assert run("fit train --outcome outcome --positive autism --out run --overwrite") == 0
        assert run("predict run test --out p.csv --overwrite") == 0
        predicted = pd.read_csv("p.csv", index_col=0).p_autism
        aucs.append(roc_auc_score(subjects.outcome[predicted.index] == "autism", predicted))
    print("five-fold AUC", np.mean(aucs))
    assert np.mean(aucs) == pytest.approx(0.77, abs=0.02)


def test_names_that_the_terminal_cannot_encode_are_escaped(tmp_path):
    mvdask.write_cohort(tmp_path / "c", {"海马": np.eye(3)})
    command, env = [sys.executable, "-m", "mvdask", "info", tmp_path / "c"], os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert rb"\u6d77" in subprocess.run(command, env=env, check=True, capture_output=True).stdout
