"""Learners other than the defaults: scikit-learn estimators, imputers, and learners set by path."""

import numpy as np
import pytest
from cohorts import make_views
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, scale

import mvdask
from mvdask import InputError, Penalty, StaPLRClassifier, StaPLRRegressor

VIEWS, Y = make_views(widths={"a": 4, "b": 6})


def test_equals_scikit_learn_stacking(tmp_path, on_cluster):
    forest, X = RandomForestClassifier(10, random_state=0), scale(np.hstack(list(VIEWS.values())))
    parts = [
        (str(s), make_pipeline(FunctionTransformer(lambda x, s=s: x[:, s]), forest)) for s in (slice(4), slice(4, 10))
    ]
    expected = StackingClassifier(parts, LogisticRegression(), cv=KFold(3)).fit(X, Y).predict_proba(X)
    with on_cluster():
        learners = {"base": RandomForestClassifier(10), "meta": LogisticRegression()}
        model = StaPLRClassifier(**learners, cv=KFold(3), stack_on="response").fit(VIEWS, Y)
    model.save(tmp_path)
    assert_allclose(mvdask.load_model(tmp_path).predict_proba(VIEWS), expected, atol=1e-6)
    assert (model.mrm() > 0).all() and model.weights_.isna().all()


def test_a_value_that_only_one_subject_has_is_not_saved(tmp_path):
    views = {"a": np.column_stack([VIEWS["a"], np.r_[1234.5, np.full(119, np.nan)]])}
    for base in (None, GaussianNB()):
        StaPLRClassifier(base=base, cv=3).fit(views, Y).save(tmp_path)
        assert np.float64(1234.5).tobytes() not in (tmp_path / "model.npz").read_bytes()


def test_an_estimator_loses_the_confounds_within_each_fold():
    views, y = make_views(widths={"a": 4}, family="gaussian")
    site = np.column_stack([np.ones(120), np.random.default_rng(0).normal(size=120)])
    model = StaPLRRegressor(base=Ridge(), cv=KFold(3)).fit(views, y, confounds=site[:, 1])
    for train, test in KFold(3).split(y):
        X = scale(views["a"]) - site @ np.linalg.lstsq(site[train], scale(views["a"])[train])[0]
        assert_allclose(model.cv_predictions_["a"][test], Ridge().fit(X[train], y[train]).predict(X[test]))


def test_partial_fit_streams_a_view_larger_than_memory():
    views, y = make_views(300, {"big": 100})
    with mvdask.settings(memory="500kB"):
        model = StaPLRClassifier(base=GaussianNB(), cv=KFold(3)).fit(views, y)
        blockwise = model.predict_proba(views)
        with pytest.raises(InputError, match="partial_fit"):
            StaPLRClassifier(base=LogisticRegression()).fit(views, y)
    expected = cross_val_predict(GaussianNB(), scale(views["big"]), y, cv=KFold(3), method="predict_proba")[:, 1]
    assert_allclose(model.cv_predictions_["big"], expected, atol=1e-5)
    assert_allclose(blockwise, model.predict_proba(views))


def test_dask_ml_grid_search_drives_our_estimators():
    from dask_ml.model_selection import GridSearchCV

    X, model = np.hstack(list(VIEWS.values())), StaPLRClassifier(["a"] * 4 + ["b"] * 6, cv=3)
    grid = {"base": [Penalty(), Penalty(1, lambdas=[100])]}
    search = GridSearchCV(model, grid, cv=3, scoring="roc_auc").fit(X, Y)
    assert search.best_index_ == 0 and search.best_score_ > 0.7


def test_learners_by_path_and_depth():
    views, y = make_views()
    base = {"mri": Penalty(lambdas=[2]), "mri/anatomy/area": Penalty(lambdas=[3]), 1: Penalty(lambdas=[4])}
    meta = {0: Penalty(1, True, [0.01]), "mri/anatomy": Penalty(1, True, [0.02], weights={"mri/anatomy/area": 1e6})}
    lambdas = StaPLRClassifier(base=base, meta=meta, cv=3).fit(views, y).lambdas_
    assert lambdas[[*views, "/", "mri/anatomy"]].tolist() == [2, 3, 2, 4, 0.01, 0.02]


def test_stacking_on_log_odds():
    model = StaPLRClassifier(stack_on="link", cv=3).fit(VIEWS, Y)
    etas = {path: model.intercepts_[path] + view @ model.coefficients(path) for path, view in VIEWS.items()}
    eta = model.intercepts_["/"] + sum(model.weights_[path] * etas[path] for path in VIEWS)
    assert_allclose(logit(model.predict_proba(VIEWS)[:, 1]), eta)


def test_imputers_fill_absent_views_in_fitting_and_in_prediction(tmp_path):
    rng = np.random.default_rng(0)
    views = {"a": VIEWS["a"], "twin": VIEWS["a"] + rng.normal(size=(120, 4)), "b": VIEWS["b"]}
    views["a"] = np.where(np.arange(120)[:, None] % 3 == 0, np.nan, views["a"])
    default, simple, chained = (
        StaPLRClassifier(imputer=i, cv=3).fit(views, Y) for i in (None, SimpleImputer(), IterativeImputer())
    )
    assert_allclose(simple.predict_proba(views), default.predict_proba(views))
    chained.save(tmp_path)
    paths = sorted(views)
    outputs = np.column_stack([expit(chained.intercepts_[p] + views[p] @ chained.coefficients(p)) for p in paths])
    filled = IterativeImputer().fit(chained.cv_predictions_[paths].to_numpy()).transform(outputs)
    expected = expit(chained.intercepts_["/"] + logit(filled) @ chained.weights_[paths])
    assert_allclose(mvdask.load_model(tmp_path).predict_proba(views)[:, 1], expected)
