"""The estimators, against a plain implementation and against what must not matter."""

import dask.array as da
import numpy as np
import oracle
import pandas as pd
import pytest
from cohorts import make_views, rows_of, waived_checks
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import mvdask
from mvdask import InputError, Penalty, StaPLRClassifier, StaPLRRegressor

VIEWS, Y = make_views()
IDS = pd.Index([f"s{i}" for i in range(len(Y))])
TABLES = {path: pd.DataFrame(view, IDS).add_prefix(f"{path[-3:]}_") for path, view in VIEWS.items()}
OUTCOME = pd.Series(np.where(Y, "case", "control"), IDS, name="dx")


@pytest.fixture(scope="module")
def model():
    return StaPLRClassifier(cv=4, pos_label="case").fit(TABLES, OUTCOME)


def with_gaps(views, rng):
    views = {path: view.copy() for path, view in views.items()}
    for path, view in views.items():
        view[rng.random(view.shape) < 0.03] = np.nan
        view[rng.random(len(view)) < (0.35 if "anatomy" in path else 0.1)] = np.nan
    return views


@pytest.mark.parametrize(
    ("family", "extra"),
    [("binomial", None), ("binomial", "gaps"), ("binomial", "adjusted"), ("gaussian", "gaps"), ("poisson", "adjusted")],
)
def test_equals_the_method_written_out(family, extra):
    rng, n = np.random.default_rng(0), 100
    views, y = make_views(family=family)
    views = with_gaps(views, rng) if extra == "gaps" else views
    adjust = {"confounds": rng.normal(size=(120, 2)), "covariates": rng.normal(size=(120, 1)) + y[:, None] / 3}
    adjust = adjust if extra == "adjusted" else {}
    base, meta = [30, 3, 0.3, 0.03], [0.1, 0.01, 0.001]
    settings = {"base": Penalty(lambdas=base), "meta": Penalty(1, True, meta), "cv": KFold(3)}
    settings |= {"stack_on": "response", "standardize": True}
    model = StaPLRClassifier(**settings) if family == "binomial" else StaPLRRegressor(family=family, **settings)
    model.fit(rows_of(views, slice(n)), y[:n], **rows_of(adjust, slice(n)))
    predicted = model._apply(rows_of(views, slice(n, None)), **rows_of(adjust, slice(n, None)))[:, -1]

    expected = oracle.staplr(views, y, n, base, meta, 3, family, **adjust)
    assert model.weights_.gt(0).sum() >= 3
    assert_allclose(model.cv_predictions_, np.column_stack([expected[path][0] for path in views]), atol=3e-4)
    assert_allclose(predicted, expected[""][1], atol=1e-3)


def test_the_published_mrm_follows_its_definition():
    model = StaPLRClassifier(cv=4, stack_on="response").fit(VIEWS, Y)
    weights, intercepts = model.weights_, model.intercepts_

    def output(node, given):
        children = [path for path in weights.index if (path.rpartition("/")[0] or "/") == node]
        return (
            given[node]
            if node in given
            else expit(intercepts[node] + sum(weights[c] * output(c, given) for c in children))
        )

    def by_hand(nodes, a, b, c):
        rest = dict.fromkeys(nodes, c)
        return [output("/", rest | {node: b(node)}) - output("/", rest | {node: a(node)}) for node in nodes]

    zero, one, seen = (lambda _: 0), (lambda _: 1), model.cv_predictions_
    assert_allclose(model.mrm()[list(VIEWS)], by_hand(VIEWS, zero, one, Y.mean()))
    assert_allclose(model.mrm(depth=1)[["mri", "blood"]], by_hand(["mri", "blood"], zero, one, Y.mean()))
    assert_allclose(model.mrm("min", "max", 0.2), by_hand(VIEWS, seen.min().get, seen.max().get, 0.2))
    assert model.mrm(depth=2).index.tolist() == ["mri/anatomy", "mri/voxels", "blood"]


@pytest.mark.parametrize("path", ["blood", "mri/voxels"])
def test_coefficients_are_the_ridge_fit_in_the_features_own_units(model, path):
    X = VIEWS[path]
    expected = oracle.ridge((X - X.mean(axis=0)) / X.std(axis=0), Y, model.lambdas_[path])
    assert model.coefficients(path).index.tolist() == TABLES[path].columns.tolist()
    assert_allclose(model.coefficients(path, standardized=True), expected[1:], atol=1e-4)
    eta = expected[0] + (X - X.mean(axis=0)) / X.std(axis=0) @ expected[1:]
    assert_allclose(model.intercepts_[path] + X @ model.coefficients(path), eta, atol=1e-3)


def test_view_order_and_the_order_of_rows_and_columns_do_not_matter(model):
    first, *others = TABLES
    shuffled = {first: TABLES[first]} | {path: TABLES[path][::-1] for path in reversed(others)}
    again = StaPLRClassifier(cv=4, pos_label="case").fit(shuffled, OUTCOME[::-1])
    mirrored = {path: table.iloc[::-1, ::-1].assign(unknown=1.0) for path, table in TABLES.items()}
    assert_array_equal(again.predict_proba(TABLES), model.predict_proba(TABLES))
    assert_allclose(model.predict_proba(mirrored)[::-1], model.predict_proba(TABLES))


def test_container_chunking_and_workers_do_not_matter(tmp_path, on_cluster, monkeypatch):
    views, y = make_views(60, {"wide": 9000, "a/x": 4, "a/y": 80})
    views = with_gaps(views, np.random.default_rng(0))

    def probabilities(X):
        model = StaPLRClassifier(cv=3).fit(X, y)
        return np.column_stack([model.cv_predictions_, model.predict_proba(X).round(12)])

    expected = probabilities(views)
    cohort = mvdask.write_cohort(tmp_path / "c", views)
    with mvdask.settings(workers=1):
        assert_array_equal(probabilities(cohort), expected)
    with on_cluster():
        assert_array_equal(probabilities(cohort), expected)
        assert_array_equal(probabilities(views), expected)
    assert_array_equal(probabilities({path: da.from_array(view, (7, 999)) for path, view in views.items()}), expected)
    monkeypatch.setattr("mvdask.engine.staging.SMALL_BYTES", 0)
    assert_array_equal(probabilities({path: da.from_array(view, (25, -1)) for path, view in views.items()}), expected)


def test_an_unseeded_splitter_takes_the_models_seed():
    unseeded, seeded = (StaPLRClassifier(cv=KFold(3, shuffle=True, random_state=s)).fit(VIEWS, Y) for s in (None, 0))
    assert_array_equal(unseeded.cv_predictions_, seeded.cv_predictions_)


def test_a_fold_never_sees_its_own_outcomes():
    changed = np.r_[1 - Y[:30], Y[30:]]
    before, after = (StaPLRClassifier(cv=KFold(4)).fit(VIEWS, y).cv_predictions_ for y in (Y, changed))
    assert_allclose(after[:30], before[:30], atol=1e-4)
    assert np.abs(after[30:] - before[30:]).max().min() > 0.01


def test_groups_keep_twins_from_recognising_each_other():
    rng = np.random.default_rng(0)
    family = np.arange(60).repeat(2)
    views, y = {"a/v": rng.normal(size=(60, 300))[family]}, rng.integers(2, size=60)[family]
    leaky, safe = (StaPLRClassifier(cv=5).fit(views, y, groups=g).cv_predictions_["a/v"] for g in (False, family))
    assert np.corrcoef(leaky, y)[0, 1] > 0.6 and np.corrcoef(safe, y)[0, 1] < 0.2


def test_missing_data_is_counted_and_a_subject_without_views_gets_the_base_rate():
    views = with_gaps(VIEWS, np.random.default_rng(1))
    for view in views.values():
        view[0] = np.nan
    model = StaPLRClassifier(cv=3).fit(views, Y)
    absent = np.isnan(views["mri/voxels"]).all(axis=1)
    counts = model.summary().loc["mri/voxels"]
    assert (counts.absent, counts.empty_cells) == (absent.sum(), np.isnan(views["mri/voxels"][~absent]).sum())
    assert model.predict_proba(views)[0, 1] == Y.mean()
    assert np.flatnonzero(model.coverage(views).no_view).tolist() == [0]
    assert "empty cells" in model.describe() and "no view at all" in model.describe()


def test_odd_views_all_fit():
    rng = np.random.default_rng(0)
    only_cases = np.where(Y[:, None] == 1, rng.normal(size=(120, 3)), np.nan)
    only_one = np.r_[np.ones((1, 3)), np.full((119, 3), np.nan)]
    views = {
        "lone/child/one": VIEWS["blood"][:, :1],
        "flat/narrow": np.ones((120, 3)),
        "flat/wide": np.full((120, 500), 0.1),
        "partly": np.column_stack([VIEWS["mri/anatomy/area"], np.zeros(120)]),
        "rare/cases": only_cases,
        "rare/one": only_one,
        "never/measured": np.full((120, 2), np.nan),
        "integers": rng.integers(3, size=(120, 200), dtype=np.int8),
    }
    model = StaPLRClassifier(cv=4).fit(views, Y)
    assert np.isfinite(model.predict_proba(views)).all() and model.score(views, Y) > 0.6
    assert not model.mrm()[["flat/narrow", "flat/wide", "rare/one", "never/measured"]].any()
    assert model.coefficients("partly").iloc[-1] == 0


def test_noise_selects_nothing_and_separation_fits():
    noise = {"a": np.random.default_rng(4).normal(size=(120, 5))}
    model = StaPLRClassifier().fit(noise, Y)
    assert "Nothing selected" in model.describe()
    assert_allclose(model.predict_proba(noise)[:, 1], Y.mean())
    separated = {"a": noise["a"] + 20 * Y[:, None], "b/c": np.outer(Y, np.ones(300))}
    assert_allclose(StaPLRClassifier().fit(separated, Y).predict_proba(separated)[:, 1], Y, atol=1e-2)


@pytest.mark.parametrize("unit", [1e-10, 1e10])
def test_the_unit_of_a_gaussian_outcome_does_not_matter(unit):
    views, y = make_views(family="gaussian")
    plain, scaled = (StaPLRRegressor(cv=3).fit(views, y * factor).predict(views) / factor for factor in (1, unit))
    assert plain.std() > 1
    assert_allclose(scaled, plain, atol=1e-3)


def test_three_cases_are_enough():
    y = np.arange(120) < 3
    assert np.isfinite(StaPLRClassifier().fit(VIEWS, y).cv_predictions_).all(axis=None)


INFINITE = {"v": np.where(np.eye(120, 300), np.inf, 1.0)}


@pytest.mark.parametrize(
    ("settings", "X", "y", "extra", "message"),
    [
        ({}, VIEWS, np.arange(120) < 2, {}, "'True' of 'y' has 2 training subjects"),
        ({}, VIEWS, np.tile([0, 1, -9], 40), {}, "code for a missing value"),
        ({}, TABLES, OUTCOME.mask(IDS == "s3"), {}, "missing .* 1 of 120 subjects: 's3'"),
        ({}, TABLES, OUTCOME[1:], {}, "y is missing for 1 of the 120 subjects: 's0'"),
        ({}, TABLES | {"blood": TABLES["blood"][::-1]}, Y, {}, "cannot be matched by position"),
        ({}, VIEWS, "dx", {}, "no such subject variable"),
        ({}, INFINITE, Y, {}, "'v' holds infinite"),
        ({}, {"v": INFINITE["v"][:, :3]}, Y, {}, "'v' holds infinite"),
        ({"views": ["pet"]}, VIEWS, Y, {}, "no view or branch 'pet'"),
        ({"base": {"pet": Penalty()}}, VIEWS, Y, {}, "unknown path or depth 'pet'"),
        ({"pos_label": "ill"}, TABLES, OUTCOME, {}, "'ill' is not one of"),
        ({}, list(VIEWS.values()), Y, {}, "Name each view"),
        ({"random_state": -1}, VIEWS, Y, {}, "must lie from 0"),
        ({}, VIEWS, Y, {"covariates": [*map(str, range(70, 89)), "89+"] * 6}, r"numbers, but also '89\+'"),
        ({"cv": 1}, VIEWS, Y, {}, "at least 2"),
        ({"base": Penalty(lambdas=[0])}, VIEWS, Y, {}, "positive, finite"),
        ({}, VIEWS, Y, {"confounds": np.where(Y, "north", "south")}, "determine the outcome"),
        ({}, VIEWS, Y, {"groups": np.where(Y, np.nan, 1)}, "groups is missing"),
    ],
)
def test_bad_input_names_its_cause(settings, X, y, extra, message):
    with pytest.raises(InputError, match=message):
        StaPLRClassifier(**settings).fit(X, y, **extra)


def test_prediction_names_what_it_lacks(model):
    path = model.selected_views_[0]
    with pytest.raises(InputError, match=f"lacks 1 of the .* '{TABLES[path].columns[0]}'"):
        model.predict(TABLES | {path: TABLES[path].iloc[:, 1:]})
    with pytest.raises(InputError, match=f"needs the views '{path}'"):
        model.predict({p: table for p, table in TABLES.items() if p != path})
    with pytest.raises(InputError, match="holds infinite"):
        model.predict(TABLES | {path: TABLES[path] * np.inf})


def test_one_matrix_works_in_scikit_learn_tools(model):
    table = pd.concat(TABLES.values(), axis=1)
    paths = [path for path, view in VIEWS.items() for _ in view.T]
    flat = StaPLRClassifier(paths, cv=4, pos_label="case").fit(table, OUTCOME)
    assert_allclose(flat.predict_proba(table.iloc[:, ::-1]), model.predict_proba(TABLES))
    piped = make_pipeline(StandardScaler(), StaPLRClassifier(paths, cv=4, standardize=False, pos_label="case"))
    assert_allclose(piped.fit(table, OUTCOME).predict_proba(table), model.predict_proba(TABLES), atol=1e-4)
    assert cross_val_score(flat, table, OUTCOME, cv=2, scoring="roc_auc").min() > 0.7
    search = GridSearchCV(StaPLRClassifier(paths, base=Penalty(), cv=3), {"base__rule": ["min", "1se"]}, cv=2)
    assert search.fit(table, Y).best_score_ > 0.6


def test_notebook_repr_shows_the_tree_with_names_as_text():
    model = StaPLRClassifier(cv=3).fit({"<b>a": VIEWS["blood"]}, Y)
    for page in (model._repr_html_(), model._repr_mimebundle_()["text/html"]):
        assert "&lt;b&gt;a" in page and "<b>" not in page and "MRM" in page


@parametrize_with_checks([StaPLRClassifier(cv=3), StaPLRRegressor(cv=3)], expected_failed_checks=waived_checks)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_adjustments_that_repeat_or_are_empty(tmp_path):
    views, y = make_views(60, {"v": 3})
    subjects = pd.DataFrame({"age": np.arange(60.0), "unknown": np.nan}, [f"s{i}" for i in range(60)])
    cohort, model = mvdask.write_cohort(tmp_path / "c", views, subjects), StaPLRClassifier(cv=3)
    once, twice = (model.fit(cohort, y, confounds=names).predict_proba(cohort) for names in ("age", ["age", "age"]))
    assert_allclose(twice, once)
    with pytest.raises(InputError, match="confounds has several columns called 'age'"):
        model.fit(cohort, y, confounds=subjects[["age", "age"]])
    with pytest.raises(InputError, match="'unknown' in covariates is missing for every subject"):
        model.fit(cohort, y, covariates=["age", "unknown"])


def test_a_far_outlier_gets_a_finite_poisson_mean():
    views, y = make_views(60, {"v": 3}, family="poisson")
    model = mvdask.StaPLRRegressor(family="poisson", cv=3, meta=mvdask.Penalty()).fit(views, y)
    assert np.isfinite(model.predict({"v": views["v"][:2] * [[1e6], [-1e6]]})).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: StaPLRClassifier(views=[]).fit(X, y), "views is empty"),
        (lambda X, y: StaPLRClassifier(base=mvdask.Penalty([0.1, 1])).fit(X, y), "one number from 0 to 1"),
        (lambda X, y: StaPLRClassifier(base=mvdask.Penalty(lambdas="auto")).fit(X, y), "positive, finite numbers"),
        (lambda X, y: StaPLRClassifier(base=mvdask.Penalty(weights="adaptive")).fit(X, y), "adaptive=True"),
        (lambda X, y: mvdask.plan(StaPLRClassifier(), X, y, repeats=10), "give a number of folds"),
        (lambda X, y: mvdask.write_cohort("memory://c", X["v"]), "views must be a dict"),
        (lambda X, y: mvdask.write_cohort("memory://c", X, {"y": y}), "a pandas DataFrame"),
    ],
)
def test_likely_slips_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call(*make_views(30, {"v": 3}))
