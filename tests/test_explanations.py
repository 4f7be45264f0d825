"""Patterns show where the signal is, and a subject's terms add up to their prediction."""

import numpy as np
import pandas as pd
import pytest
from cohorts import make_classes, make_survival, make_views, rows_of
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.impute import KNNImputer
from sklearn.naive_bayes import GaussianNB

import mvdask
from mvdask import ElasticNetClassifier, InputError, Penalty, StaPLRClassifier, StaPLRRegressor

N = 300
WIDTHS = {"mri/anatomy/thickness": 4, "mri/anatomy/area": 3, "mri/voxels": 6, "blood": 3}
RNG = np.random.default_rng(7)
COVARIATES = pd.DataFrame({"blood": RNG.normal(size=N), "sex": RNG.choice(["f", "m"], N)})
ADJUSTED = {"covariates": COVARIATES, "confounds": RNG.normal(size=N)}
NET = {"l1_ratios": [0.5], "n_lambdas": 10, "cv": 3}
INVERSE_LINKS = {"log-odds": expit, "log rate": np.exp, "outcome": np.asarray, "log hazard": np.asarray}


def with_gaps(views):
    """Subject 0 lacks every view, and others lack single views or whole branches."""
    absent = np.random.default_rng(1).random((len(views), N, 1)) < 0.25
    absent[:, 0] = True
    return {path: np.where(gaps, np.nan, view) for (path, view), gaps in zip(views.items(), absent)}


def cohort_for(family):
    views, y = make_survival(N, WIDTHS) if family == "cox" else make_views(N, WIDTHS, family=family)
    return with_gaps(views), y[["time", "event"]] if family == "cox" else y


@pytest.mark.parametrize(
    ("model", "family", "options"),
    [
        (StaPLRClassifier(cv=3), "binomial", {}),
        (StaPLRClassifier(cv=3, stack_on="response", standardize=True), "binomial", ADJUSTED),
        (StaPLRClassifier(cv=3, imputer=KNNImputer(), base=[Penalty(), GaussianNB()]), "binomial", {}),
        (StaPLRRegressor(cv=3, family="poisson"), "poisson", ADJUSTED),
        (mvdask.StaPLRSurvival(cv=3), "cox", ADJUSTED),
        (mvdask.ElasticNetRegressor(**NET), "gaussian", ADJUSTED),
    ],
    ids=["link", "published", "portfolio", "poisson", "cox", "net"],
)
def test_a_subjects_terms_add_up_to_their_prediction(model, family, options):
    views, y = cohort_for(family)
    terms = model.fit(views, y, **options).explain(views, **options)
    predicted = model.prediction(views, **options).values[:, -1]
    assert_allclose(INVERSE_LINKS[terms.attrs["scale"]](terms.sum(axis=1)), predicted, atol=1e-9)
    assert np.ptp(terms["(intercept)"]) < 1e-9
    assert terms.filter(like="mri").std().max() > 0.01
    if options:
        assert {"sex", "blood (covariate)" if "blood" in model.selected_views_ else "blood"} <= set(terms)
    if model.get_params().get("imputer") is None:
        for path in model.selected_views_:
            assert_allclose(terms[path][np.isnan(views[path][:, 0])], 0, atol=1e-9)


def test_on_the_link_scale_a_term_follows_the_views_own_predictor_times_the_weights_above_it():
    views, y = make_views(N, WIDTHS, family="gaussian")
    model = StaPLRRegressor(cv=3, standardize=True).fit(views, y)
    view = "mri/anatomy/thickness"
    own = views[view] @ model.coefficients(view) * model.weights_[[view, "mri/anatomy", "mri"]].prod()
    term = model.explain(views)[view]
    assert own.std() > 0.1
    assert_allclose(term - term.mean(), own - own.mean(), atol=1e-6)


def test_a_term_is_what_a_view_changes_against_lacking_it():
    views, y = make_views(N, {"a": 3, "b": 3})
    model = StaPLRClassifier(cv=3, stack_on="response").fit(views, y, covariates=COVARIATES)
    whole, lacking = (model.explain(X, COVARIATES) for X in (views, views | {"a": None}))
    assert whole["a"].std() > 0.1
    assert_allclose(whole["a"], whole.sum(axis=1) - lacking.sum(axis=1), atol=1e-9)


@pytest.mark.parametrize("model", [StaPLRClassifier(cv=3), ElasticNetClassifier(**NET)], ids=["staplr", "net"])
def test_the_softmax_of_the_classes_sums_is_the_prediction(model):
    views, y = make_classes(N)
    views = with_gaps(views)
    terms = model.fit(views, y).explain(views)
    sums = np.column_stack([terms[label].sum(axis=1) for label in model.classes_])
    assert_allclose(softmax(sums, axis=1), model.predict_proba(views), atol=1e-7)


def test_a_branch_that_is_no_sum_is_one_term_and_such_a_root_is_refused():
    views, y = make_views(N, WIDTHS)
    model = StaPLRClassifier(cv=3, meta={"mri": GaussianNB()}).fit(views, y)
    terms = model.explain(views)
    assert [name for name in terms if name.startswith("mri")] == ["mri"]
    assert_allclose(expit(terms.sum(axis=1)), model.predict_proba(views)[:, 1], atol=1e-9)
    with pytest.raises(InputError, match="explain needs a root that adds up"):
        StaPLRClassifier(cv=3, meta=GaussianNB()).fit(views, y).explain(views)


@pytest.mark.parametrize(
    "model",
    [StaPLRClassifier(cv=3), StaPLRClassifier(cv=3, base=[GaussianNB(), Penalty()]), ElasticNetClassifier(**NET)],
    ids=["staplr", "portfolio", "net"],
)
def test_patterns_find_the_planted_region_and_skip_the_suppressor(model):
    """Features 0 to 4 hold the signal and a shared noise. Feature 5 holds that noise alone, so it helps to predict."""
    rng = np.random.default_rng(0)
    y = np.arange(600) % 2
    X = rng.normal(size=(600, 30))
    noise = rng.normal(size=600)
    X[:, :5] = 0.5 * X[:, :5] + (noise + 1.5 * y)[:, None]
    X[:, 5] = 0.2 * X[:, 5] + noise
    pattern = model.fit({"v": X}, y).patterns("v").abs()
    assert set(pattern.nlargest(5).index) == set(range(5))
    assert pattern[5] < 0.5 * pattern[:5].min()
    if not isinstance(getattr(model, "base", None), list):
        assert model.coefficients("v", standardized=True).abs().idxmax() == 5


def test_a_pattern_is_the_covariance_on_the_scaled_and_deconfounded_training_rows():
    views, y = make_views(60, {"wide": 90})
    site = np.random.default_rng(0).normal(size=60)
    X = views["wide"] + site[:, None]
    model = StaPLRClassifier(cv=3, standardize=True).fit({"wide": X}, y, confounds=site)
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    design = np.column_stack([np.ones(60), site])
    clean = scaled - design @ np.linalg.lstsq(design, scaled)[0]
    expected = clean.T @ clean @ model.coefficients("wide", standardized=True) / 60
    assert_allclose(model.patterns("wide"), expected, atol=1e-3)


def test_a_loaded_model_knows_its_training_cohort_without_holding_it(tmp_path):
    views, y = make_views(120, {"wide": 30})
    StaPLRClassifier(cv=3).fit(rows_of(views, slice(60)), y[:60]).save(tmp_path)
    model = mvdask.load_model(tmp_path)
    assert model.training_subjects_ is None
    for rows, expected in (np.arange(60)[::-1], True), (np.arange(60, 120), False):
        assert model.was_fitted_on(model.read_new(rows_of(views, rows), y[rows])) == expected
    with pytest.raises(InputError, match="has the classes '2', but the model knows '0', '1'"):
        model.read_new(views, y + 1)
