"""A command replaces only its own files, and one run folder holds one run."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cohorts import make_views

import mvdask
from mvdask.cli import main, run_folder
from mvdask.runtime import files

JOB = "c.zarr --outcome y --inner-folds 3 --out run"
FIT = f"fit {JOB}"
EVALUATE = f"evaluate {JOB} --folds 3"
MINE = ["coefficients/figure.svg", "model/NOTES.txt", "report-figures/mine.csv", "notes.txt"]


@pytest.fixture(autouse=True)
def cohort(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    views, y = make_views(80, {"mri[1]/thickness": 4, "blood": 3})
    views["blood"] += y[:, None]
    views["mri[1]/thickness"] += y[:, None]
    return mvdask.write_cohort("c.zarr", views, pd.DataFrame({"y": y, "site": np.resize(["a", "b"], 80)}))


def run(command):
    return main(command.split())


def listing(folder="run"):
    paths = [path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file()]
    return {path for path in paths if not path.startswith(("checkpoints/", "."))}


def add(names, folder="run"):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text("mine")


def are_kept(names, folder="run"):
    return all(Path(folder, name).read_text() == "mine" for name in names)


def test_a_rerun_keeps_the_users_files_and_removes_its_own_stale_ones():
    mine = [*MINE, "predictions.csv", "report.html"]
    assert run(FIT) == 0 and "coefficients/mri[1]/thickness.csv" in listing()
    add(mine)
    assert run(FIT) == run(f"{FIT} --views blood --overwrite") == 0
    results = ["run.json", "summary.csv", "cv_predictions.csv", "coefficients/blood.csv", "model/model.npz"]
    assert are_kept(mine) and listing() >= {*mine, *results} and not Path("run/coefficients/mri[1]").exists()


def test_an_edited_result_is_the_users(capsys):
    assert run(FIT) == 0
    add(["summary.csv", "coefficients/mri[1]/thickness.csv"])
    assert run(FIT) == 1 and "'summary.csv'" in capsys.readouterr().err and are_kept(["summary.csv"])
    assert run(f"{FIT} --views blood --overwrite") == 0
    assert are_kept(["coefficients/mri[1]/thickness.csv"]) and not are_kept(["summary.csv"])


@pytest.mark.parametrize("name", ["summary.csv", "coefficients/blood.csv"])
def test_a_users_file_with_a_results_name_is_not_replaced_unasked(name, capsys):
    add([name])
    assert run(FIT) == 1 and name in capsys.readouterr().err
    assert listing() == {name} and are_kept([name])


def test_stale_figures_go_with_their_report(capsys):
    assert run(f"{EVALUATE} --by site") == run("report run") == 0
    figures = listing("run/report-figures")
    assert run(f"{EVALUATE} --no-ablate --out other") == run("report other --out run") == 0
    assert listing("run/report-figures") < figures
    edited = f"report-figures/{min(listing('run/report-figures'))}"
    add([*MINE, edited])
    assert run("report run") == 1 and "changed since" in capsys.readouterr().err
    assert run(f"{FIT} --overwrite") == 0
    assert {path for path in listing() if path.startswith(("report", "eval"))} == {edited, "report-figures/mine.csv"}
    assert are_kept([*MINE, edited])


def test_folders_of_format_1_lose_only_what_it_wrote():
    shutil.unpack_archive(Path(__file__).with_name("formats") / "format-1.zip")
    fit = "fit cohort.zarr --outcome dx --positive ill --inner-folds 3 --out"
    add([*MINE, "predictions.csv"], "fit-run")
    assert run(f"{fit} fit-run --seed 1") == 1
    assert run(f"{fit} fit-run") == 0 and are_kept([*MINE, "predictions.csv"], "fit-run")
    add(MINE, "evaluate-run")
    assert run(f"{FIT} --views blood --out evaluate-run --overwrite") == run(f"{FIT} --views blood") == 0
    assert listing("evaluate-run") == {*listing(), *MINE} and are_kept(MINE, "evaluate-run")


def test_a_different_run_is_refused_and_the_same_one_is_known_from_any_directory(capsys, monkeypatch):
    assert run(f"{FIT} --outcome nope") == 1  # a run that fails leaves no claim
    assert run(FIT) == 0
    assert run(f"{FIT} --seed 1") == 1 and "another seed" in capsys.readouterr().err
    shutil.copytree("c.zarr", "elsewhere/c.zarr")
    monkeypatch.chdir("elsewhere")
    assert run(f"{FIT} --out ../run") == 1 and "another cohort" in capsys.readouterr().err
    assert run(f"{FIT.replace('c.zarr', '../c.zarr')} --out ../run") == 0


@pytest.mark.parametrize("options", ["", "--overwrite"])
def test_of_two_runs_that_start_together_one_succeeds(options, monkeypatch):
    together, stake = threading.Barrier(2), run_folder.RunFolder._stake
    waited = set()

    def stake_together(folder):
        if folder not in waited:
            waited.add(folder)
            together.wait()
        stake(folder)

    monkeypatch.setattr(run_folder.RunFolder, "_stake", stake_together)
    with ThreadPoolExecutor(2) as pool:
        statuses = list(pool.map(run, [f"{FIT} --seed {seed} {options}" for seed in (0, 1)]))
    assert sorted(statuses) == [0, 1]
    assert mvdask.load_model("run").random_state == statuses.index(0)
    assert [path.name for path in Path("run").glob("run*")] == ["run.json"]


def test_a_run_that_was_overtaken_does_not_replace_the_newer_one(monkeypatch, capsys):
    publish = run_folder.RunFolder.publish

    def overtaken(folder, *args):
        monkeypatch.setattr(run_folder.RunFolder, "publish", publish)
        assert run(f"{FIT} --seed 1") == 1 and "still going" in capsys.readouterr().err
        assert run(f"{FIT} --seed 1 --overwrite") == 0
        publish(folder, *args)

    monkeypatch.setattr(run_folder.RunFolder, "publish", overtaken)
    assert run(f"{FIT} --overwrite") == 1 and mvdask.load_model("run").random_state == 1


def test_a_run_that_stops_while_writing_its_results_resumes(capsys, monkeypatch):
    write = files._write_local

    def fail(path, parts):
        if path.endswith("summary.csv"):
            raise OSError("No space left on device")
        write(path, parts)

    for _ in ("a first run", "one over finished results"):
        with monkeypatch.context() as patch:
            patch.setattr(files, "_write_local", fail)
            assert run(FIT) == 1
        assert not {"run.json", "model/model.json"} & listing()
        assert run(f"{FIT} --seed 1") == 1 and "another seed" in capsys.readouterr().err
        assert run(FIT) == 0
        assert [path.name for path in Path("run").glob("run*")] == ["run.json"]


@pytest.mark.parametrize("content", [b"", b'{"mvdask_run', b"[]", b"{}", b"\xff\xfe\x00", b'{"mvdask_run_format": 1}'])
def test_a_damaged_record_gets_a_message(content, capsys):
    assert run(FIT) == 0
    Path("run/model/model.json").write_bytes(content)
    assert run("predict run c.zarr --out p.csv") == 1 and "is damaged (model.json" in capsys.readouterr().err
    Path("run/run.json").write_bytes(content)
    assert run(FIT) == 1 and "is damaged (run.json" in capsys.readouterr().err
    assert run(f"{FIT} --overwrite") == run("info run") == 0
