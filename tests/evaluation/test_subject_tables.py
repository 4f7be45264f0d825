"""The subjects' characteristics and flow, which hold no small count; and the caution about sites."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mvdask
from mvdask.evaluation.disclosure import MERGED

N = 160
MODEL = mvdask.StaPLRClassifier(cv=2, pos_label="AD")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    site = np.arange(N) % 2
    columns = {
        "diagnosis": np.where(rng.random(N) < 0.15 + 0.7 * site, "AD", "CN"),
        "age": np.where(np.arange(N) < 2, np.nan, rng.normal(70, 8, N)),
        "sex": rng.choice(["F", "M"], N),
        "stage": np.r_[["IV"] * 3, rng.choice(["I", "II", "III"], N - 3, p=[0.5, 0.3, 0.2])],
        "site": np.array(["north", "south"])[site],
        "batch": rng.choice(["a", "b"], N),
    }
    return pd.DataFrame(columns, [f"id{i}" for i in range(N)])


@pytest.fixture(scope="module")
def cohort(table, tmp_path_factory):
    """Its one view tells the sites apart, and knows nothing else of the diagnosis."""
    mri = np.random.default_rng(1).normal(size=(N, 4)) + (table[["site"]] == "south").to_numpy()
    return mvdask.write_cohort(tmp_path_factory.mktemp("subjects") / "cohort", {"mri": mri}, table)


@pytest.fixture(scope="module")
def result(cohort):
    return mvdask.evaluate(MODEL, cohort, "diagnosis", 4, covariates=["age", "sex"], by="stage")


def test_the_characteristics_are_those_of_each_class(result, table, tmp_path):
    shown = result.characteristics()
    cases = table[table["diagnosis"] == "AD"]
    women = (cases["sex"] == "F").sum()
    assert list(shown) == ["All", "AD", "CN"] and shown.at[("Subjects", ""), "AD"] == str(len(cases))
    assert shown.at[("age", "mean (SD)"), "AD"] == f"{cases['age'].mean():.1f} ({cases['age'].std():.1f})"
    assert shown.at[("sex", "F"), "AD"] == f"{women} ({women / len(cases):.0%})"
    result.save(tmp_path)
    pd.testing.assert_frame_equal(mvdask.load_evaluation(tmp_path).characteristics(), shown)


def test_no_small_count_is_shown_or_follows_from_the_others(result):
    shown = result.characteristics()
    assert list(shown.loc["stage"].index) == ["I", "II", MERGED]
    assert list(shown.loc["age", "(missing)"]) == ["<5", "", ""]


@pytest.mark.parametrize(
    ("left_out", "expected"),
    [
        ({}, [("start", "", "160")]),
        ({"a": 20, "b": 7}, [("start", "", "187"), ("a", "20", "167"), ("b", "7", "160")]),
        ({"a": 20, "b": 2}, [("start", "", "182"), ("a; or b", "22", "160")]),
        ({"a": 1, "b": 2}, [("start", "", "<165"), ("a; or b", "<5", "160")]),
    ],
)
def test_a_small_step_of_the_flow_joins_its_neighbour(result, monkeypatch, left_out, expected):
    steps = [{"step": step, "left_out": count} for step, count in left_out.items()]
    monkeypatch.setitem(result.record, "flow", [{"step": "start", "remaining": N + sum(left_out.values())}, *steps])
    assert list(result.flow().itertuples(name=None)) == [*expected, ("tested", "", "160")]


def test_a_test_cohort_stands_beside_the_training_cohort(cohort):
    parts = [cohort.isel(subject=rows) for rows in (slice(100), slice(100, None))]
    result = mvdask.evaluate(MODEL, parts[0], "diagnosis", test=parts[1])
    assert dict(result.characteristics().iloc[0]) == {"All": "160", "Training": "100", "Test": "60"}
    assert list(result.flow()["remaining"]) == ["100", "60"]


def test_a_site_that_predicts_the_outcome_is_pointed_out_until_it_is_adjusted_for(result, cohort):
    assert "Caution: site predicts the outcome by itself" in result.describe() and "batch alone" not in result.models
    assert "Caution" not in mvdask.evaluate(MODEL, cohort, "diagnosis", 4, confounds="site").describe()


def test_an_evaluation_of_format_1_gives_the_new_tables_that_it_can(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "formats" / "format-1.zip", tmp_path)
    old = mvdask.load_evaluation(tmp_path / "evaluations" / "staplr")
    assert old.threshold.value == 0.5 and list(old.operating_points().index.unique("rule")) == ["0.5", "prevalence"]
    assert old.characteristics().iloc[0]["All"] == old.flow().at["tested", "remaining"]
    assert list(old.features("mri/table")) == ["weight"] and old.decision_curve()["net_benefit"].notna().all()
    with pytest.raises(mvdask.InputError, match="looks like the cohort that the model was trained on"):
        mvdask.validate(old.model, mvdask.open_cohort(tmp_path / "cohort.zarr"))
    new = mvdask.open_cohort(tmp_path / "new.zarr")
    outcome = np.resize(old.labels, new.sizes["subject"])
    validated = mvdask.validate(old, new, outcome, trained_on=False)
    np.testing.assert_allclose(validated.predictions_of()[0], old.model.predict_proba(new))
