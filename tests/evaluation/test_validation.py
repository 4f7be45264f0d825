"""`validate`: a fitted model on new subjects, its guard, and its recalibration."""

import numpy as np
import pandas as pd
import pytest
from cohorts import make_views
from scipy.special import logit
from sklearn import metrics as sk
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sksurv.linear_model import CoxPHSurvivalAnalysis

import mvdask
from mvdask.models.survival import survival_outcome

N = 300
TRAIN = slice(N // 2)
NEW = slice(N // 2, None)
IDS = pd.Index([f"id{i}" for i in range(N)])
MODELS = {
    "binary": mvdask.StaPLRClassifier(cv=3),
    "multiclass": mvdask.StaPLRClassifier(cv=3),
    "gaussian": mvdask.ElasticNetRegressor(cv=3, l1_ratios=[0.5], n_lambdas=10),
    "poisson": mvdask.StaPLRRegressor(family="poisson", cv=3),
    "survival": mvdask.StaPLRSurvival(cv=3),
}


class Study:
    def __init__(self, kind):
        views, score = make_views(N, {"mri": 6, "blood": 3}, family="gaussian")
        rng = np.random.default_rng(1)
        rate = np.exp((score - 60) / 4)
        onset = rng.exponential(1 / rate)
        self.y = {
            "binary": np.where(score > 60, "ill", "healthy"),
            "multiclass": np.digitize(score, [58, 62]),
            "gaussian": score,
            "poisson": rng.poisson(rate),
            "survival": survival_outcome(np.minimum(onset, 2), onset < 2),
        }[kind]
        self.views = {path: pd.DataFrame(view, IDS) for path, view in views.items()}
        self.model = MODELS[kind].fit(*self.part(TRAIN))

    def part(self, rows):
        return {path: view.iloc[rows] for path, view in self.views.items()}, self.y[rows]

    def predict(self, views):
        return getattr(self.model, "predict_proba", self.model.predict)(views)


@pytest.fixture(scope="module")
def studies():
    return {kind: Study(kind) for kind in MODELS}


@pytest.mark.parametrize("kind", MODELS)
def test_a_loaded_model_is_scored_as_it_is(studies, kind, tmp_path):
    study = studies[kind]
    study.model.save(tmp_path / "model")
    views, y = study.part(NEW)
    result = mvdask.validate(mvdask.load_model(tmp_path / "model"), views, y)
    expected = study.predict(views).reshape(len(y), -1)
    np.testing.assert_allclose(result.predictions_of()[0, :, : expected.shape[1]], expected)
    result.save(tmp_path / "result")
    loaded = mvdask.load_evaluation(tmp_path / "result")
    assert loaded.kind == kind and loaded.is_validation and not loaded.scorer.refitted
    assert "as fitted on 150 other subjects" in loaded.describe()
    assert "weight" in loaded.features("mri", 1 if kind == "multiclass" else None) and len(loaded.importance()) == 2


@pytest.mark.parametrize(("trained", "tested"), [(bool, int), (int, bool), (bool, float), (int, float)])
def test_the_same_classes_may_be_stored_in_another_type(trained, tested):
    views, y = make_views(90, {"blood": 3})
    model = mvdask.StaPLRClassifier(cv=3).fit({"blood": views["blood"][:60]}, y[:60].astype(trained))
    result = mvdask.validate(model, {"blood": views["blood"][60:]}, y[60:].astype(tested))
    np.testing.assert_array_equal(result.cases, y[60:])


@pytest.mark.parametrize("kind", ["binary", "poisson"])
def test_it_agrees_with_evaluating_on_a_test_cohort(studies, kind):
    study = studies[kind]
    tested = mvdask.evaluate(MODELS[kind], *study.part(TRAIN), test=study.part(NEW))
    validated = mvdask.validate(tested, *study.part(NEW))
    pd.testing.assert_frame_equal(validated.metrics(), tested.metrics(), atol=0.005)
    if kind == "binary":
        pd.testing.assert_frame_equal(validated.operating_points(), tested.operating_points(), atol=0.005)


def test_training_subjects_are_refused_wherever_they_can_be_known(studies, tmp_path):
    study = studies["binary"]
    study.model.save(tmp_path)
    loaded = mvdask.load_model(tmp_path)
    overlapping = study.part(slice(N // 2 - 2, None))
    evaluation = mvdask.evaluate(MODELS["binary"], *study.part(TRAIN), 2)
    evaluation.model = loaded
    for model, options in [(study.model, {}), (evaluation, {}), (loaded, {"trained_on": IDS[TRAIN]})]:
        with pytest.raises(mvdask.InputError, match="trained on 2 subjects of this cohort: 'id148'"):
            mvdask.validate(model, *overlapping, **options)
    with pytest.raises(mvdask.InputError, match="the cohort that the model was trained on"):
        mvdask.validate(loaded, *study.part(TRAIN))
    assert mvdask.validate(study.model, *overlapping, trained_on=False).tested.sum() == N // 2 + 2


def test_a_cohort_of_cases_alone_has_a_sensitivity_and_no_auc(studies):
    study = studies["binary"]
    views, y = study.part(N // 2 + np.flatnonzero(study.y[NEW] == "ill"))
    result = mvdask.validate(study.model, views, y)
    assert result.score(metric="sensitivity") == pytest.approx(sk.accuracy_score(y, study.model.predict(views)))
    assert "AUC is undefined" in result.describe()
    with pytest.raises(mvdask.InputError, match="at least 5 subjects of each class"):
        mvdask.validate(study.model, views, y, recalibrate=True)


def test_only_a_fitted_model_is_validated(studies):
    with pytest.raises(mvdask.InputError, match="use evaluate"):
        mvdask.validate(mvdask.StaPLRClassifier(), *studies["binary"].part(NEW))


@pytest.mark.parametrize("kind", ["binary", "gaussian", "poisson", "survival"])
def test_a_recalibration_is_the_regression_on_the_linear_predictor(studies, kind):
    study = studies[kind]
    views, y = study.part(NEW)
    predicted = study.predict(views)
    result = mvdask.validate(study.model, views, y, recalibrate=True)
    oracle, linear = {
        "binary": lambda: (LogisticRegression(C=np.inf, tol=1e-8), logit(predicted[:, 1])),
        "gaussian": lambda: (LinearRegression(), predicted),
        "poisson": lambda: (PoissonRegressor(alpha=0, tol=1e-8), np.log(predicted)),
        "survival": lambda: (CoxPHSurvivalAnalysis(), predicted),
    }[kind]()
    oracle.fit(linear[:, None], y)
    assert result.tables["recalibration"]["slope"].iloc[-1] == pytest.approx(oracle.coef_.item(), abs=0.01)
    if kind == "survival":
        expected = [1 - curve(result.times) for curve in oracle.predict_survival_function(linear[:, None])]
    else:
        expected = getattr(oracle, "predict_proba", oracle.predict)(linear[:, None])
    np.testing.assert_allclose(result.recalibrated(predicted), expected, atol=0.06 if kind == "survival" else 0.01)
    assert "It was recalibrated" in result.describe()


def test_an_intercept_mends_a_cohort_with_other_class_shares(studies):
    study = studies["multiclass"]
    views, y = study.part(np.flatnonzero((np.arange(N) >= N // 2) & ((study.y == 0) | (np.arange(N) % 4 == 0))))
    result = mvdask.validate(study.model, views, y, recalibrate="intercept")
    assert result.recalibrated(study.predict(views)).mean(axis=0) == pytest.approx(np.bincount(y) / len(y), abs=1e-4)
    assert result.score(metric="log_loss") < result.score("as given", "log_loss")


def test_no_recalibration_is_scored_on_the_rows_that_it_learnt_from(studies):
    study = studies["gaussian"]
    views, y = study.part(NEW)
    before = mvdask.validate(study.model, views, y, recalibrate=True)
    train, test = before.splits()[0]
    after = mvdask.validate(study.model, views, y + 20 * np.isin(range(len(y)), test), recalibrate=True)
    change = np.abs(after.predictions_of() - before.predictions_of())[0, :, 0]
    assert change[test].max() < 1e-9 and change[train].mean() > 1
