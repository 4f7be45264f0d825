"""What the site's build does not check. That build runs the code on every page under docs/."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from cohorts import make_views

import mvdask

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()


def test_the_readmes_program_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    views, y = make_views(40, {"blood": 3})
    ids = pd.Index([f"s{i}" for i in range(len(y))], name="id")
    pd.DataFrame({"diagnosis": np.where(y, "AD", "CN")}, ids).to_csv("subjects.csv")
    pd.DataFrame(views["blood"], ids).add_prefix("f").to_csv("blood.csv")
    Path("study.toml").write_text('[subjects]\ntable = "subjects.csv"\n[views.blood]\ntable = "blood.csv"')
    exec(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1], {})
    assert "blood" in Path("report.html").read_text()


def test_the_readmes_links_lead_to_files():
    targets = re.findall(r"\]\(([^)#]+)", README)
    assert len(targets) > 10
    assert [target for target in targets if not (ROOT / target).exists()] == []


def test_the_pages_that_the_code_names_exist():
    sources = [path for folder in ("mvdask", "benchmarks", "examples") for path in (ROOT / folder).rglob("*.py")]
    pages = {page for path in sources for page in re.findall(r"docs/[\w/-]+\.md", path.read_text())}
    assert pages
    assert [page for page in pages if not (ROOT / page).exists()] == []


def test_the_citation_is_of_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == mvdask.__version__
