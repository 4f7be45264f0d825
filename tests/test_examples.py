import runpy
from pathlib import Path

import pytest


@pytest.mark.parametrize(("name", "shown"), [("arrays.py", "views selected"), ("camcco.py", "Step 1")])
def test_example_runs(name, shown, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / name), run_name="__main__")
    assert shown in capsys.readouterr().out
