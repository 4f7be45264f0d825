import runpy
import shlex
import shutil
from pathlib import Path

import pytest

import mvdask
from mvdask.cli import main


@pytest.mark.parametrize(("name", "shown"), [("arrays.py", "views selected"), ("camcco.py", "Step 1")])
def test_example_runs(name, shown, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / name), run_name="__main__")
    assert shown in capsys.readouterr().out


def test_a_bids_folder_goes_to_a_report_by_the_commands_in_its_study_file(tmp_path, monkeypatch):
    example = Path(__file__).parents[1] / "examples/bids"
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example / "simulate.py"), run_name="__main__")
    lines = Path(shutil.copy(example / "study.toml", tmp_path)).read_text().splitlines()
    for command in (line.lstrip("# ") for line in lines if line.startswith("#     mvdask")):
        assert main(shlex.split(command)[1:]) == 0
    assert "thinning" in Path("run/report.html").read_text()
    assert mvdask.load_evaluation("run").score() > 0.8
