"""A program that follows an earlier release's docs still runs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cohorts import make_views
from formats import interface
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import mvdask
from mvdask import report

RELEASED = json.loads(Path(__file__).with_name("interface-0.1.0.json").read_text())


def test_every_documented_call_takes_the_arguments_that_it_took():
    calls = interface.calls()
    for name, parameters in RELEASED["calls"].items():
        before, now = parameters.split(), calls[name].split()
        by_position = [item.strip("=") for item in before if not item.startswith("*")]
        assert [item.strip("=") for item in now[: len(by_position)]] == by_position, name
        assert {item.strip("*=") for item in before} <= {item.strip("*=") for item in now}, name
        assert {item for item in now if not item.endswith("=")} <= set(before), name


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_every_command_takes_the_options_that_it_took(command):
    assert set(RELEASED["commands"][command].split()) <= set(interface.options(command).split())


def test_the_documented_results_are_where_they_were(tmp_path):
    views, y = make_views(60, {"structural/thickness": 4, "structural/area": 3, "blood": 3})
    views["blood"][0] = np.nan
    table = pd.DataFrame({"diagnosis": np.where(y, "AD", "CN"), "site": ["north", "south"] * 30, "age": range(60)})
    cohort = mvdask.write_cohort(tmp_path / "c", views, subjects=table)
    assert cohort["views/blood/X"].to_pandas().shape == (60, 3)
    imputer = IterativeImputer(min_value=0, max_value=1)
    model = mvdask.StaPLRClassifier(cv=3, imputer=imputer, pos_label="AD").fit(cohort, "diagnosis", None, "age")
    assert model.cv_predictions_.stack().dropna().between(0, 1).all()
    assert list(model.mrm(0, 1, 0.5, 1).index) == ["structural", "blood"] and "/" in model.lambdas_
    assert {"prediction", "p_AD", "views_used", "no_view"} <= set(model.prediction_table(cohort))
    assert list(model.covariate_weights_.index) == ["age"]

    result = mvdask.evaluate(model, cohort, "diagnosis", 3, 2, compare="all", ablate=True, by="site")
    assert result.score("model", "auc") == result.metrics().at["auc", "mean"]
    assert {"mean", "sd", "low", "high", "difference"} <= set(result.comparison())
    assert {"selected", "weight", "mrm", "alone", "lost"} <= set(result.importance())
    assert result.predictions.dims == ("repeat", "subject", "label") and len(result.breakdown("site")) == 2
    assert len(report.numbers_of(report.plot_weights(result, "structural")))
