"""Every form gives the same fit: for each penalty option and container, with p over and under n."""

import functools
import tracemalloc

import dask.array as da
import numpy as np
import oracle
import pandas as pd
import pytest
from cohorts import make_views
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold

import mvdask
from mvdask import CaMCCoClassifier, ElasticNetClassifier, InputError, Penalty, StaPLRClassifier
from mvdask.models.analysis import OuterFold
from mvdask.models.cross_fitting import run_folds
from mvdask.runtime import files
from mvdask.runtime.allocator import LARGEST_REUSED_BYTES
from mvdask.runtime.cluster import PROCESS_BYTES

N = 72
WIDTHS = {"p under n": 12, "p over n": 90}
FORMS = ["direct", "gram", "tiled", "tall", "working_set"]
CONTAINERS = ["arrays", "tables", "dask", "store"]
RIDGE, SPARSE = [10, 1, 0.1], [0.25, 0.15, 0.1]
OPTIONS = {
    "ridge": {"lambdas": RIDGE},
    "ridge, 1se": {"lambdas": RIDGE, "rule": "1se"},
    "ridge, auc": {"lambdas": RIDGE, "metric": "auc"},
    "lasso": {"lambdas": SPARSE, "l1_ratio": 1},
    "net, error": {"lambdas": SPARSE, "l1_ratio": 0.5, "metric": "error"},
    "positive": {"lambdas": RIDGE, "positive": True},
    "weights": {"lambdas": SPARSE, "l1_ratio": 0.5, "weights": {0: 0, 1: 3}},
    "adaptive": {"lambdas": [1, 0.3], "l1_ratio": 1, "adaptive": True},
    "relaxed": {"lambdas": SPARSE[:2], "l1_ratio": 1, "relax": True},
}
# One subject alone is at the last site, so some folds cannot estimate its effect.
CONFOUNDS = pd.DataFrame({"site": [*"ab" * (N // 2 - 1), "a", "c"], "age": np.arange(N) % 11 + 0.5})


@functools.cache
def cohort(width):
    views, y = make_views(N, {"v": width, "hidden": 1})
    views["v"][::9], views["v"][3::5, 2] = np.nan, np.nan
    return views["v"], y


@pytest.fixture(scope="module")
def contain(tmp_path_factory):
    @functools.cache
    def make(container, width):
        X = cohort(width)[0]
        if container == "store":
            return mvdask.write_cohort(tmp_path_factory.mktemp("forms") / "c", {"v": X})
        return {"v": {"arrays": X, "tables": pd.DataFrame(X), "dask": da.from_array(X, (20, 7))}[container]}

    return make


def fitted(X, width, option, form):
    settings = dict(OPTIONS[option])
    if "weights" in settings:
        settings["weights"] = [settings["weights"].get(j, 1) for j in range(width)]
    model = StaPLRClassifier(base=Penalty(**settings), meta=Penalty(lambdas=[0.01]), cv=KFold(2))
    with mvdask.settings(form=form, workers=1):
        model.fit(X, cohort(width)[1], confounds=CONFOUNDS)
    return model.lambdas_["v"], model.cv_predictions_.to_numpy(), model.coefficients("v", standardized=True).to_numpy()


@functools.cache
def by_newton(width, option):
    """The direct form, which tests/glmnet and tests/test_solvers.py hold to independent answers."""
    return fitted({"v": cohort(width)[0]}, width, option, "direct")


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("width", WIDTHS.values(), ids=WIDTHS)
def test_form_by_penalty_by_container(contain, width, form, option):
    if form in ("gram", "tiled") and not option.startswith("ridge"):
        with pytest.raises(InputError, match="cannot fit view 'v' .* 'direct', 'tall', 'working_set'"):
            fitted(contain("arrays", width), width, option, form)
        return
    lam, out_of_fold, coefficients = by_newton(width, option)
    assert coefficients.any()
    for container in CONTAINERS:
        found = fitted(contain(container, width), width, option, form)
        assert found[0] == lam
        assert_allclose(found[1], out_of_fold, atol=1e-3, err_msg=container)
        assert_allclose(found[2], coefficients, atol=1e-3, err_msg=container)


@pytest.mark.parametrize("form", FORMS)
def test_a_level_that_one_subject_has_is_never_learnt_from_that_subject(form):
    views, y = make_views(N, {"v": 12})
    model = StaPLRClassifier(base=Penalty(lambdas=[0.1]), cv=KFold(3), standardize=True)
    with mvdask.settings(form=form, workers=1):
        model.fit(views, y, confounds=CONFOUNDS)
    X, confounds = (views["v"] - views["v"].mean(axis=0)) / views["v"].std(axis=0), model.confounds_.apply(CONFOUNDS)
    eta = oracle.linear(oracle.ridge, X, y, np.arange(48), 0.1, confounds)
    assert_allclose(model.cv_predictions_["v"][48:], oracle.MEANS["binomial"](eta[48:]), atol=1e-3)


def test_a_relaxed_fit_does_not_depend_on_the_route():
    """The 65th column changes the form. The selection is too large to refit."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 64))
    y = X[:, :30].sum(axis=1) + rng.normal(size=40)
    model = mvdask.StaPLRRegressor(base=Penalty(0.1, relax=True, lambdas=[0.5]), cv=3)
    wider = np.column_stack([X, np.zeros(40)])
    assert [mvdask.plan(model, {"v": x}, y).views["form"].item() for x in (X, wider)] == ["direct", "working_set"]
    narrow = model.fit({"v": X}, y).cv_predictions_
    assert np.count_nonzero(model.coefficients("v")) > 37
    assert_allclose(model.fit({"v": wider}, y).cv_predictions_, narrow, atol=2e-3)


@pytest.mark.parametrize("width", WIDTHS.values(), ids=WIDTHS)
def test_the_elastic_nets_ridge_is_the_same_in_every_form(width):
    X, y = cohort(width)
    model = ElasticNetClassifier(l1_ratios=0, lambdas=np.geomspace(10, 0.1, 12), cv=3)
    extra = {"confounds": CONFOUNDS[["age"]], "covariates": y + np.arange(N) % 5.5}
    results = []
    for form in FORMS:
        with mvdask.settings(form=form, workers=1):
            results.append((model.fit({"v": X}, y, **extra).cv_results_, model.predict_proba({"v": X}, **extra)))
    for table, probabilities in results[1:]:
        assert_allclose(table, results[0][0], rtol=1e-3)
        assert_allclose(probabilities, results[0][1], atol=1e-4)


@pytest.mark.parametrize("settings", [{"workers": 1}, {"workers": 8, "memory": "1MB"}], ids=["in tasks", "in rounds"])
def test_the_elastic_nets_outer_folds_share_their_reads(settings, tmp_path, monkeypatch):
    views, y = make_views(40, {"a": 700, "b": 200})
    store, model = mvdask.write_cohort(tmp_path / "c", views), ElasticNetClassifier(l1_ratios=[0, 1], n_lambdas=4, cv=2)
    reads, read = [], files.read_checked
    monkeypatch.setattr(files, "read_checked", lambda *args, **options: reads.append(1) or read(*args, **options))
    counts = []
    for k in (2, 5):
        folds = [OuterFold(*split) for split in KFold(k, shuffle=True, random_state=0).split(y)]
        with mvdask.settings(**settings):
            run_folds(model, model.read_analysis(store, y), folds)
        counts.append(len(reads) - sum(counts))
    assert counts[0] == counts[1] > 0


def test_the_plan_follows_cv_and_covers_every_model():
    views, y = make_views(200, {"wide": 900, "narrow": 6})

    def table(model, **job):
        return mvdask.plan(model, views, y, **job).views

    few, many = table(StaPLRClassifier(cv=3)), table(StaPLRClassifier(cv=KFold(20)), cv=4)
    assert few["fits"].tolist() == [16, 16] and many["fits"].tolist() == [5 * 441] * 2
    assert (many["task_memory"] > 2 * few["task_memory"]).all()
    assert table(StaPLRClassifier(base=Penalty(1)))["form"].tolist() == ["working_set", "direct"]
    assert table(ElasticNetClassifier())["form"].tolist() == ["working_set", "gram"]
    assert table(CaMCCoClassifier())["form"].to_dict() == {"narrow": "direct", "wide": "gram"}
    forest = mvdask.plan(StaPLRClassifier(base=RandomForestClassifier()), views, y)
    assert forest.views["form"].tolist() == ["estimator"] * 2 and "Estimated time   over" in repr(forest)


@pytest.mark.parametrize(
    ("form", "n", "p", "base", "memory"),
    [
        ("direct", 3000, 150, Penalty(), None),
        ("direct", 3000, 40, Penalty(1), None),
        ("gram", 700, 6000, Penalty(), None),
        ("tiled", 1200, 3000, Penalty(), "12MB"),
        ("tall", 30_000, 60, Penalty(), "12MB"),
        ("working_set", 200, 4000, Penalty(1, lambdas=[0.2, 0.1]), None),
        ("working_set", 300, 16_000, Penalty(1, lambdas=[0.2, 0.1]), "24MB"),
    ],
)
def test_measured_peak_memory_is_within_the_plan(form, n, p, base, memory, tmp_path):
    views, y = make_views(n, {"v": p})
    store, model = (
        mvdask.write_cohort(tmp_path / "c", {"v": views["v"].astype("f4")}),
        StaPLRClassifier(base=base, cv=3),
    )
    with mvdask.settings(memory=memory, workers=1):
        with mvdask.settings(form=form):
            model.fit({"v": views["v"][:60, :30]}, y[:60])  # compiling is no part of the peak
        plan = mvdask.plan(model, store, y)
        [view] = plan.views.itertuples()
        tracemalloc.start()
        model.fit(store, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    planned = plan.memory_per_thread + plan.client_memory - 2 * (PROCESS_BYTES + LARGEST_REUSED_BYTES)
    assert view.form == form
    assert planned / 8 < peak <= planned
