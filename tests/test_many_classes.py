"""Three or more classes: each against the rest, from shared reads, and then recalibrated."""

import numpy as np
import pandas as pd
import pytest
from cohorts import make_classes, rows_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit, softmax
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsClassifier

import mvdask
from mvdask import CaMCCoClassifier, ElasticNetClassifier, InputError, StaPLRClassifier
from mvdask.cohort.views import Reader
from mvdask.models.analysis import OuterFold
from mvdask.models.class_checks import missing_codes
from mvdask.models.cross_fitting import Extras, cross_fit
from mvdask.models.recalibration import Recalibration

VIEWS, Y = make_classes()
MODELS = {"staplr": StaPLRClassifier(cv=3), "net": ElasticNetClassifier(l1_ratios=[0.5], n_lambdas=10, cv=3)}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return clone(MODELS[request.param]).fit(VIEWS, Y)


def test_each_class_has_the_model_that_it_would_get_against_the_rest(model):
    alone = clone(model).fit(VIEWS, Y == "y")
    own = model.for_class("y")
    assert own.classes_.tolist() == ["not y", "y"]
    assert_allclose(own.predict_proba(VIEWS), alone.predict_proba(VIEWS), atol=1e-3)
    assert_allclose(model.coefficients("branch/b")["y"], alone.coefficients("branch/b"), atol=1e-3)
    assert_allclose(model.patterns("branch/b")["y"], alone.patterns("branch/b"), atol=1e-3)


def test_new_subjects_are_told_apart_and_their_probabilities_are_calibrated(model):
    views, y = make_classes(2000, seed=1)
    probabilities = model.predict_proba(views)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert model.score(views, y) > 0.7
    assert_allclose(probabilities.mean(axis=0), model.outcome_mean_, atol=0.1)
    assert_allclose(model.outcome_mean_, pd.Series(Y).value_counts(normalize=True).sort_index())


def test_each_class_has_its_own_mrm():
    model = StaPLRClassifier(cv=3).fit(VIEWS, Y)
    assert model.mrm().idxmax()[["x", "y"]].tolist() == ["a", "branch/b"]
    assert_array_equal(model.summary()["mrm_x"].dropna(), model.mrm()["x"])
    assert "MRM z" in model.describe() and "MRM z" in model._html_repr()
    assert model.weights_.columns.tolist() == ["x", "y", "z"]


def test_a_saved_model_gives_the_same(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = mvdask.load_model(tmp_path / "model")
    assert_array_equal(loaded.predict_proba(VIEWS), model.predict_proba(VIEWS))
    assert loaded.describe() == model.describe()
    assert not hasattr(loaded, "training_predictions_")
    [file] = [name for name in loaded.write_coefficients(tmp_path / "weights", ["a"]) if "class_x" in name]
    assert_allclose(pd.read_csv(file).iloc[:, -1], model.coefficients("a", standardized=True)["x"], atol=1e-5)


def test_an_outer_fold_gives_what_a_fit_on_its_training_rows_gives(model):
    train, test = np.arange(90), np.arange(90, 120)
    extras = Extras(training=True, features=True)
    found = cross_fit(clone(model), model.read_analysis(VIEWS, Y), [OuterFold(train, test)], extras)
    alone = clone(model).fit(rows_of(VIEWS, train), Y[train])
    [result] = found.results
    assert_allclose(result.predictions, alone.predict_proba(rows_of(VIEWS, test)), atol=5e-3)
    assert_allclose(result.training, alone.training_predictions_, atol=5e-3)
    assert_array_equal(result.details["selected"], np.any([own["selected"] for own in result.by_class], axis=0))
    weights = np.column_stack([tally.mean_weight for tally in found.features["branch/b"]])
    assert_allclose(weights, alone.coefficients("branch/b", standardized=True), atol=1e-3)


def test_an_ablation_gives_what_a_fit_without_the_view_gives():
    model = MODELS["staplr"]
    fold = OuterFold(np.arange(90), np.arange(90, 120))
    [whole] = cross_fit(model, model.read_analysis(VIEWS, Y), [fold], Extras(("flat", "views"), ablate=True)).results
    others = {path: view for path, view in VIEWS.items() if path != "a"}
    [lacking] = cross_fit(model, model.read_analysis(others, Y), [fold]).results
    assert_allclose(whole.without["a"], lacking.predictions, atol=1e-3)
    assert {found.shape for found in [*whole.comparisons.values(), *whole.leading]} == {(30, 3)}


def test_one_read_of_a_view_predicts_all_classes(monkeypatch):
    model = StaPLRClassifier(cv=3, meta=mvdask.Penalty()).fit(VIEWS, Y)
    reads = []
    read = Reader.read
    monkeypatch.setattr(Reader, "read", lambda *args: reads.append(args[0].path) or read(*args))
    model.for_class("x").predict(VIEWS)
    for_one = reads.copy()
    reads.clear()
    model.predict(VIEWS)
    assert reads == for_one


def test_recalibration_finds_the_slopes_and_intercepts_that_made_the_classes():
    rng = np.random.default_rng(0)
    log_odds = 2 * rng.normal(size=(20_000, 3))
    truth = softmax([0, 1, -1] + log_odds * [0.5, 1, 1.3], axis=1)
    found = Recalibration.learn(log_odds, rng.multinomial(1, truth), None)
    assert np.abs(found.probabilities(log_odds) - truth).mean() < 0.01


def test_a_root_that_gives_exactly_zero_or_one_is_recalibrated_like_any_other():
    model = StaPLRClassifier(cv=3, meta=KNeighborsClassifier(9)).fit({"a": VIEWS["a"], "b": VIEWS["branch/b"]}, Y)
    views, y = make_classes(1000, seed=1)
    assert log_loss(y, model.predict_proba({"a": views["a"], "b": views["branch/b"]})) < 0.7


def test_without_signal_every_subject_gets_the_class_shares():
    model = StaPLRClassifier(cv=3).fit({"flat": np.ones((120, 2))}, Y)
    assert_allclose(logit(model.predict_proba({"flat": np.ones((1, 2))})[0]), logit(model.outcome_mean_), atol=1e-4)


@pytest.mark.parametrize("kind", [StaPLRClassifier, ElasticNetClassifier, CaMCCoClassifier])
def test_a_missing_code_is_no_class(kind):
    with pytest.raises(InputError, match="'-9' looks like a code for a missing value, which 40 subjects have"):
        kind().fit(VIEWS, np.tile([0, 1, -9], 40))


@pytest.mark.parametrize(
    ("classes", "codes"),
    [
        ([-3, -1, 0, 1], [-3]),
        ([-4, 1, 2, 3], [-4]),
        ([-1, 1, 2], [-1]),
        ([1, 2, 9], [9]),
        ([0, 1, 2, 999], [999]),
        (["AD", "CN", "NA"], ["NA"]),
        (["-9", "AD", "CN"], ["-9"]),
        ([-1, 1], []),
        ([-1, 0, 1], []),
        ([-2, -1, 0, 1, 2], []),
        ([-2, -1, 0], []),
        (list(range(10)), []),
        ([33, 66, 99], []),
        (["mild", "none", "severe"], []),
    ],
    ids=str,
)
def test_which_classes_are_codes(classes, codes):
    assert np.array(classes)[missing_codes(np.array(classes))].tolist() == codes


@pytest.mark.parametrize(
    ("classes", "case"),
    [
        (["AD", "control"], "AD"),
        (["AD", "CN"], "AD"),
        (["Demented", "Nondemented"], "Demented"),
        (["benign", "malignant"], "malignant"),
        (["female", "male"], "male"),
        (["CN", "control"], "control"),
        ([False, True], True),
    ],
    ids=str,
)
def test_controls_are_not_the_case_class_unless_asked(classes, case):
    assert classes[StaPLRClassifier().positive_place(np.array(classes))] == case
    assert StaPLRClassifier(pos_label=classes[1]).positive_place(np.array(classes)) == 1
