"""No count of one to four subjects can be read from a report, or worked out from its totals."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cohorts import make_views

import mvdask
from mvdask import report
from mvdask.evaluation import disclosure


def has_small(counts):
    return np.isin(counts, [1, 2, 3, 4]).any()


@pytest.mark.parametrize("seed", range(5))
def test_merging_leaves_no_small_cell_unless_a_total_is_small(seed):
    for counts in np.random.default_rng(seed).geometric(0.12, (40, 6, 3)) - 1:
        table = pd.DataFrame(counts)
        merged = table.index.isin(disclosure.levels_to_merge(table))
        assert has_small([*counts[~merged], counts[merged].sum(axis=0)]) == has_small(counts.sum(axis=0))
        assert merged.any() == has_small(counts)
        assert has_small(table.groupby(disclosure.merged_bins(counts)).sum()) == has_small(counts.sum(axis=0))


def test_a_confusion_matrix_is_rounded_only_if_it_must_be():
    safe = pd.DataFrame([[21, 0], [7, 33]])
    assert disclosure.rounded(safe).equals(safe)
    assert disclosure.rounded(pd.DataFrame([[21, 0], [2, 33]])).fillna(-1).to_numpy().tolist() == [[20, -1], [-1, 35]]


def test_a_one_person_site_and_a_nearly_complete_view_stay_hidden(tmp_path):
    views, y = make_views(120, {"a": 3, "b": 3})
    views["b"][:2] = np.nan
    site = pd.DataFrame({"site": np.repeat(["lonely", "north", "south", "west"], [1, 29, 40, 50])})
    result = mvdask.evaluate(mvdask.StaPLRClassifier(cv=3), views, y, cv=3, by=site)
    assert result.breakdown("site").at["lonely", "subjects"] == 1
    page = Path(report.write_report(result, tmp_path)).read_text()
    figures = tmp_path / "report-figures"
    assert "&gt;115" in page and not any("lonely" in path.read_text() for path in figures.iterdir())
    assert "lonely" not in page
    for path in figures.glob("*.csv"):
        counts = pd.read_csv(path).filter(regex="^subjects$|^n_")
        assert not has_small(counts) and not has_small(120 - counts), path
        if path.name.startswith("subgroup"):
            assert counts.sum().tolist() == [120, np.sum(y == 0), np.sum(y == 1)]
    bins = pd.read_csv(figures / "calibration.csv")
    cases = (bins["observed"] * bins["subjects"]).round()
    assert len(bins) > 1 and not has_small([cases, bins["subjects"] - cases])


def test_a_class_of_four_is_not_counted(tmp_path):
    views, _ = make_views(60, {"a": 3})
    y = np.where(np.arange(60) < 4, "rare", "common")
    result = mvdask.evaluate(mvdask.StaPLRClassifier(cv=3), views, y, by=pd.DataFrame({"sex": np.arange(60) % 2}))
    assert "60 subjects (a class has fewer than 5)" in result.describe()
    report.write_report(result, tmp_path)
    assert not [path for path in tmp_path.rglob("*") if path.name.startswith(("subgroup", "calibration"))]
