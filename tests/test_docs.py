"""Each page's Python blocks and mvdask commands run, in order, on what the page says that the reader has."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cohorts import make_views

import mvdask
from mvdask.cli import main
from mvdask.study import demo_files

ROOT = Path(__file__).parents[1]
WIDTHS = {"structural/thickness": 4, "functional/alff": 5, "blood": 3}


def follow(page, names):
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    for language, text in blocks:
        if language == "python":
            exec(compile(text, page, "exec"), names)
            continue
        for line in text.splitlines():
            if line.startswith("mvdask "):
                assert main(shlex.split(line, comments=True)[1:]) == 0, line


@pytest.fixture
def names(tmp_path, monkeypatch):
    """A small study as files, as cohort.zarr and as arrays."""
    monkeypatch.chdir(tmp_path)
    views, y = make_views(40, WIDTHS)
    ids = pd.Index([f"s{i}" for i in range(len(y))], name="id")
    table = pd.DataFrame({"diagnosis": np.where(y, "AD", "CN"), "site": ["north", "south"] * 20}, ids)
    table.to_csv("subjects.csv")
    pd.DataFrame(views["blood"], ids).add_prefix("f").to_csv("blood.csv")
    Path("study.toml").write_text('[subjects]\ntable = "subjects.csv"\n[views.blood]\ntable = "blood.csv"')
    x, (scan, measure) = views["structural/thickness"], ("aabb", "cdef")
    arrays = {"x": x, "new_x": x, "y": y, "scan": scan, "measure": measure, "array": x, "table": table}
    return {"mvdask": mvdask, "views": views, "frame": pd.DataFrame(x, ids), **arrays}


@pytest.mark.parametrize("page", ["README.md", "docs/store.md", "docs/study-file.md", "docs/from-mvs.md"])
def test_pages_that_start_from_files_or_arrays(page, names):
    follow(page, names)


@pytest.mark.parametrize(
    "page", ["staplr", "camcco", "elastic-net", "evaluation", "scaling", "report", "commands", "messy-data", "scan"]
)
def test_pages_that_start_from_a_cohort(page, names):
    cohort = mvdask.write_cohort("cohort.zarr", names["views"], names["table"])
    model = mvdask.StaPLRClassifier(cv=3)
    if page == "report":
        names["result"] = mvdask.evaluate(model, cohort, "diagnosis", cv=3)
        names["result"].save("run")
    follow(f"docs/{page}.md", names | {"cohort": cohort, "model": model})


def test_tutorial(tmp_path, monkeypatch):
    demo_files.write_imaging_study(tmp_path, "small", False)
    monkeypatch.chdir(tmp_path)
    follow("docs/tutorial.md", {})
    assert all(Path(name).exists() for name in ("predictions.csv", "evaluation/report.html", "alff_weights.nii.gz"))
