import runpy
import shlex
import shutil
import sys
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

import mvdask
from mvdask.cli import main

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(("name", "shown"), [("arrays.py", "views selected"), ("camcco.py", "Step 1")])
def test_example_runs(name, shown, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    assert shown in capsys.readouterr().out


def follow(name, *arguments):
    """Simulate an example's files in the current folder, and return the commands at the top of its study file."""
    with mock.patch.object(sys, "argv", ["simulate.py", *arguments]):
        runpy.run_path(str(EXAMPLES / name / "simulate.py"), run_name="__main__")
    lines = Path(shutil.copy(EXAMPLES / name / "study.toml", ".")).read_text().splitlines()
    return [shlex.split(line.lstrip("# "))[1:] for line in lines if line.startswith("#     mvdask")]


def test_a_bids_folder_goes_to_a_report_by_the_commands_in_its_study_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in follow("bids"):
        assert main(command) == 0
    assert "thinning" in Path("run/report.html").read_text()
    assert mvdask.load_evaluation("run").score() > 0.8


def test_a_biobank_export_goes_to_a_report_on_incident_dementia(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in follow("ukb", "600"):
        quick = ["--inner-folds", "3", "--folds", "3", "--no-ablate"] if command[0] == "evaluate" else []
        assert main(command + quick) == 0
    result = mvdask.load_evaluation("run")
    assert result.kind == "survival" and result.score() > 0.62

    export = pd.read_csv("ukb.csv", index_col="eid", parse_dates=["p53_i2", "p42018", "p131036"])
    staying = export.drop(pd.read_csv("withdrawals.csv", header=None)[0])
    at_risk = staying.index[~(staying[["p42018", "p131036"]].min(axis=1) <= staying["p53_i2"])]
    ids = result.dataset.indexes["subject"].astype(int)
    assert sorted(ids) == sorted(at_risk)
    relatives = pd.read_csv("ukb_rel.dat", sep=" ").query("ID1 in @at_risk and ID2 in @at_risk")
    for _, test in result.splits():
        assert relatives["ID1"].isin(ids[test]).equals(relatives["ID2"].isin(ids[test]))
    page = Path("run/report.html").read_text().lower()
    assert "already ill at baseline" in page and "withdrawn or excluded" in page and "death" in page
