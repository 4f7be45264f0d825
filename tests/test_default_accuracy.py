"""The defaults on data with heavy tails, and what a summary says of a fit."""

import numpy as np
import pandas as pd
import pytest
from cohorts import rows_of
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import GroupKFold

from mvdask import ElasticNetClassifier, StaPLRClassifier, StaPLRRegressor


def test_log_normal_abundances_score_nearly_as_well_as_their_logarithms():
    rng = np.random.default_rng(0)
    y = np.arange(1150) % 2
    effects = np.where(np.arange(300) < 30, rng.choice([-1.8, 1.8], 300), 0)
    logs = 2.5 * rng.normal(size=(1150, 300)) + np.outer(y, effects)

    def auc(view, **settings):
        model = StaPLRClassifier(**settings).fit({"taxa": view[:150]}, y[:150])
        return roc_auc_score(y[150:], model.predict_proba({"taxa": view[150:]})[:, 1])

    robust = auc(np.exp(logs))
    assert robust > auc(logs) - 0.05 > 0.9
    assert auc(np.exp(logs), standardize=True) < robust - 0.1


@pytest.mark.filterwarnings("ignore:.*far outside the training range")
def test_gestational_age_is_predicted_within_a_pregnancy(shared):
    folder = shared / "data" / "pregnancy"
    subjects = pd.read_csv(folder / "subjects.csv", index_col=0)
    views = {file.name: pd.read_csv(file, index_col=0).loc[subjects.index].to_numpy() for file in folder.glob("*.gz")}
    weeks = subjects["outcome"].to_numpy()
    woman = subjects["woman"].to_numpy()
    predicted = np.zeros(len(weeks))
    for train, test in GroupKFold(5, shuffle=True, random_state=0).split(weeks, groups=woman):
        model = StaPLRRegressor().fit(rows_of(views, train), weeks[train], woman[train])
        predicted[test] = model.predict(rows_of(views, test))
    assert r2_score(weeks, predicted) > 0.78
    assert 0 < predicted.min() < predicted.max() < 42


@pytest.mark.parametrize("model", [StaPLRClassifier(cv=3), ElasticNetClassifier(cv=3, l1_ratios=[0.1], n_lambdas=5)])
def test_a_summary_states_codings_groups_failed_scans_and_the_coefficients_scale(model):
    rng = np.random.default_rng(0)
    y = np.arange(100) % 2
    table = pd.DataFrame(rng.uniform(50, 52, (100, 8)) + y[:, None]).add_prefix("f")
    table["crp"] = np.exp(1.5 * rng.normal(size=100) + 2 * y)
    table.iloc[0] = 0
    variables = pd.DataFrame({"age": rng.uniform(50, 80, 100), "site": rng.choice(list("abc"), 100)})
    model.fit({"blood": table}, y, np.arange(100) // 2, variables[["age"]], variables[["site"]])

    notes = model.summary().attrs["notes"]
    for fact in ("age (number)", "site (3 levels)", "50 groups", "1 subject in blood", "1 squashed feature"):
        assert fact in " ".join(notes)
    assert all(note in model.describe() for note in notes)
    assert model.coefficients("blood").attrs == {"scale": "per unit", "squashed": ("crp",)}
    assert model.coefficients("blood", standardized=True).attrs["scale"] == "per SD"
