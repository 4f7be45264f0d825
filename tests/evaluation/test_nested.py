"""`evaluate` is the plain loop, and learns nothing from test rows."""

import numpy as np
import pandas as pd
import pytest
from cohorts import make_views, rows_of
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, RepeatedStratifiedKFold, StratifiedShuffleSplit
from sklearn.tree import DecisionTreeClassifier

from mvdask import (
    CaMCCoClassifier,
    ElasticNetClassifier,
    InputError,
    Penalty,
    StaPLRClassifier,
    StaPLRRegressor,
    evaluate,
)

N = 90
WIDTHS = {"mri/thickness": 6, "mri/voxels": 120, "blood": 3}
MODEL = StaPLRClassifier(cv=3)
NET = ElasticNetClassifier(cv=3, l1_ratios=[0.5], n_lambdas=8)
VIEWS, Y = make_views(N, WIDTHS)
SPLITS = list(KFold(3).split(Y))


def loop(model, views, y, splits, **tables):
    """Each split's test predictions, from a fresh fit."""
    for train, test in splits:
        fitted = clone(model).fit(rows_of(views, train), y[train], **rows_of(tables, train))
        given = {role: table[test] for role, table in tables.items() if role != "groups"}
        predict = getattr(fitted, "predict_proba", fitted.predict)
        yield predict(rows_of(views, test), **given).reshape(len(test), -1)


def by_fit(result, model="model"):
    return [result.predictions_of(model)[result.scorer.fold == fit] for fit in range(result.record["fits"])]


def assert_same(found, expected):
    assert_allclose(np.concatenate(list(found)), np.concatenate(list(expected)), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("model", "family", "roles"),
    [
        (MODEL, "binomial", ["groups", "covariates", "confounds"]),
        (StaPLRClassifier(cv=3, standardize=False, pos_label=0), "binomial", []),
        (StaPLRRegressor(cv=3), "gaussian", ["covariates"]),
        (StaPLRRegressor(cv=3, family="poisson"), "poisson", []),
        (NET, "binomial", []),
        (CaMCCoClassifier(cv=3, n_repeats=1), "gaussian", []),
    ],
)
def test_equals_the_plain_loop(model, family, roles):
    views, y = make_views(N, WIDTHS, family=family)
    y = np.array(["a", "b", "c"])[pd.qcut(y, 3, labels=False)] if isinstance(model, CaMCCoClassifier) else y
    views["blood"][:9], views["mri/thickness"][20:30, 1] = np.nan, np.nan
    noise = np.random.default_rng(0).normal(size=(2, N, 1))
    tables = {"groups": np.arange(N) // 2, "covariates": noise[0], "confounds": noise[1]}
    tables, before = {role: tables[role] for role in roles}, dict(vars(model))
    result = evaluate(model, views, y, cv=2, repeats=2, **tables)
    assert result.predictions.dims == ("repeat", "subject", "label") and result.predictions.notnull().all()
    assert not np.array_equal(*(result.scorer.fold % 2))
    assert_same(by_fit(result), loop(model, views, y, result.splits(), **tables))
    assert vars(model) == before and result.model.n_subjects_ == N


def test_a_prediction_ignores_its_own_label_and_the_other_test_rows():
    split, others = SPLITS[:1], SPLITS[0][1][1:]
    age = np.random.default_rng(0).normal(size=N)
    changed, flipped, older = {path: view.copy() for path, view in VIEWS.items()}, Y.copy(), age.copy()
    flipped[SPLITS[0][1]] ^= 1
    older[others] += 40
    for view in changed.values():
        view[others] = view[others] * 30 + 1000
        view[others[:5], 0] = np.nan
    first, second = (
        evaluate(MODEL, views, y, split, confounds=a, covariates=a**2, compare="all").dataset.isel(subject=0)
        for views, y, a in ((VIEWS, Y, age), (changed, flipped, older))
    )
    assert_allclose(second["predictions"], first["predictions"], atol=1e-6)
    assert_allclose(second["comparisons"], first["comparisons"], atol=1e-6)


def test_pure_noise_scores_at_chance():
    rng = np.random.default_rng(0)
    cohorts = [{path: rng.normal(size=(N, p)) for path, p in WIDTHS.items()} for _ in range(6)]
    assert np.mean([evaluate(MODEL, views, Y, cv=3).score() for views in cohorts]) == pytest.approx(0.5, abs=0.06)


def test_twins_with_random_labels_score_at_chance_only_under_groups():
    rng, family = np.random.default_rng(0), np.repeat(np.arange(100), 2)
    views = {"genes": rng.normal(size=(100, 400))[family] + 0.1 * rng.normal(size=(200, 400))}
    y = rng.permutation(np.arange(100) % 2)[family]
    assert evaluate(MODEL, views, y, cv=5, groups=False).score() > 0.85
    assert evaluate(MODEL, views, y, cv=5, groups=family).score() == pytest.approx(0.5, abs=0.1)


def test_confounds_remove_a_site_effect_and_spare_real_signal():
    rng, site = np.random.default_rng(0), np.arange(300) % 2
    y = (rng.random(300) < 0.2 + 0.6 * site).astype(int)
    scanner = rng.normal(size=(300, 30)) + np.outer(site, rng.normal(size=30))
    names = np.array(["north", "south"])[site]
    fooled = evaluate(MODEL, {"mri": scanner}, y, cv=3, by=pd.DataFrame({"site": names}))
    assert fooled.score() > 0.7 and fooled.score("site alone") > 0.7
    assert_allclose(fooled.breakdown("site")["mean"], 0.5, atol=0.12)
    assert evaluate(MODEL, {"mri": scanner}, y, cv=3, confounds=names).score() == pytest.approx(0.5, abs=0.07)
    assert evaluate(MODEL, {"mri": scanner + 0.7 * y[:, None]}, y, cv=3, confounds=names).score() > 0.8


def test_comparisons_and_ablations_are_the_models_that_they_stand_for():
    result = evaluate(MODEL, VIEWS, Y, SPLITS, compare=["flat", "views", {"net": NET}], ablate=True)
    flat = {path.replace("/", "_"): view for path, view in VIEWS.items()}
    joined = {"mri": np.hstack([VIEWS["mri/thickness"], VIEWS["mri/voxels"]]), "blood": VIEWS["blood"]}
    assert_same(by_fit(result, "flat: views"), loop(MODEL, flat, Y, SPLITS))
    assert_same(by_fit(result, "flat: branches"), loop(MODEL, joined, Y, SPLITS))
    assert_same(by_fit(result, "net"), loop(NET, VIEWS, Y, SPLITS))
    without = np.concatenate(list(loop(MODEL, {"blood": VIEWS["blood"]}, Y, SPLITS)))
    lost = result.score() - np.mean([roc_auc_score(Y[test], without[test, 1]) for _, test in SPLITS])
    assert result.importance().at["mri", "lost"] == pytest.approx(lost, abs=2e-3)
    table = result.comparison()
    assert_allclose(table["difference"], table["mean"] - result.score())
    assert table.loc["model", ["difference_low", "difference_high"]].tolist() == [0, 0]
    assert table["views_used"].between(1, 3).all()


def test_the_smallest_set_drops_noise_and_a_redundant_view():
    rng, y = np.random.default_rng(0), np.arange(240) % 2
    a, b, noise = rng.normal(size=(3, 240, 1)) + np.array([1.5, 1.5, 0])[:, None, None] * y[:, None]
    views = {"a": a, "again": a + rng.normal(size=a.shape), "b": b, "noise": noise}
    result = evaluate(MODEL, views, y, cv=3, ablate=True)
    assert sorted(result.smallest_set()) == ["a", "b"]
    lost = result.importance()["lost"]
    assert lost["b"] > lost["a"] > abs(lost["noise"])


def test_availability_alone_exposes_informative_absence():
    views = VIEWS | {"blood": np.where((Y == 1)[:, None] & (np.arange(N) % 4 > 0)[:, None], np.nan, VIEWS["blood"])}
    result = evaluate(MODEL, views, Y, cv=3, compare=True)
    assert result.score("availability alone") > 0.75
    assert result.breakdown("views present")["subjects"].to_dict() == {
        "all": np.isfinite(views["blood"][:, 0]).sum(),
        "some": np.isnan(views["blood"][:, 0]).sum(),
    }


def test_splitters_unfold_into_repeats():
    views = {"blood": VIEWS["blood"]}
    repeated = evaluate(MODEL, views, Y, RepeatedStratifiedKFold(n_splits=2, n_repeats=3, random_state=0))
    assert repeated.predictions.shape == (3, N, 2) and repeated.predictions.notnull().all()
    cv = StratifiedShuffleSplit(2, test_size=0.6, random_state=0)
    held = evaluate(MODEL, views, Y, cv)
    aucs = []
    for risk, (train, test) in zip(held.predictions[:, :, 1].to_numpy(), cv.split(Y, Y), strict=True):
        assert np.isnan(risk[train]).all()
        aucs.append(roc_auc_score(Y[test], risk[test]))
    assert held.metrics().loc["auc", ["mean", "sd"]].tolist() == pytest.approx([np.mean(aucs), np.std(aucs, ddof=1)])


def test_leaving_out_one_site():
    site = pd.Series(np.arange(N) % 3, name="site")
    result = evaluate(MODEL, VIEWS, Y, leave_out=site)
    assert_array_equal(result.scorer.fold[0], site)
    assert result.breakdown("site")["mean"].mean() == pytest.approx(result.score(metric="fold_auc"))
    assert result.models == ["model"]


def frames(rows):
    ids = pd.Index([f"s{i}" for i in rows])
    return {path: pd.DataFrame(view[rows], ids).add_prefix("f") for path, view in VIEWS.items()}


OUTCOME = pd.Series(Y, [f"s{i}" for i in range(N)])


def test_a_test_cohort_is_matched_by_name_and_never_trained_on():
    train, test = frames(range(60)), {path: table.iloc[:, ::-1] for path, table in frames(range(60, N)).items()}
    test["blood"] = test["blood"].iloc[4:]
    result = evaluate(MODEL, train, OUTCOME, test=test, ablate=True)
    expected = clone(MODEL).fit(train, OUTCOME).predict_proba(test)
    assert result.predictions[0, :60].isnull().all() and result.model.n_subjects_ == 60
    assert_allclose(result.predictions.sel(repeat=0, subject=list(OUTCOME.index[60:])), expected, atol=1e-3)
    plain = evaluate(MODEL, rows_of(VIEWS, slice(60)), Y[:60], test=(rows_of(VIEWS, slice(64, N)), Y[64:]))
    assert_allclose(plain.predictions[0, 60:], expected[4:], atol=1e-3)


@pytest.mark.parametrize(("trained", "tested"), [(bool, int), (int, bool), (bool, float), (int, float)])
def test_a_test_cohort_may_store_the_same_classes_in_another_type(trained, tested):
    train, test = ({"blood": VIEWS["blood"][rows]} for rows in (slice(60), slice(60, N)))
    result = evaluate(MODEL, train, Y[:60].astype(trained), test=(test, Y[60:].astype(tested)))
    assert_array_equal(result.cases, Y)
    assert result.score() == pytest.approx(roc_auc_score(Y[60:], result.model.predict_proba(test)[:, 1]), abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": frames(range(59, N))}, "shares 1 subject ids"),
        ({"test": frames(range(60, N)), "groups": pd.Series(np.arange(N) % 40, OUTCOME.index)}, "shares 30 groups"),
        ({"test": frames(range(60, N)), "covariates": np.arange(60)}, "must name subject variables"),
        ({"test": {"blood": frames(range(60, N))["blood"]}}, "needs the views"),
        ({"test": (frames(range(60, N)), Y[60:] + 1)}, "which the training cohort lacks"),
        ({"cv": KFold(3), "groups": np.arange(60) % 10}, "cuts a group"),
        ({"cv": [(np.arange(30), np.arange(30, 60))], "groups": np.arange(60) % 10}, "cuts a group"),
        ({"leave_out": np.arange(60) % 3, "groups": np.arange(60) // 2}, "cuts a group"),
        ({"cv": GroupKFold(3)}, "cannot split"),
        ({"cv": [(np.arange(40), np.arange(39, 60))]}, "both sides"),
        ({"cv": [(np.arange(40), np.arange(40, 61))]}, "positions from 0 to 59"),
        ({"cv": "site"}, "use leave_out="),
        ({"cv": 1}, "at least 2"),
        ({"cv": KFold(3), "repeats": 2}, "repeats itself"),
        ({"repeats": 0}, "at least 1"),
        ({"repeats": 10**9}, "the limit"),
        ({"leave_out": Y[:60]}, "In outer fold 1 of 2: No training subject has the class"),
        ({"leave_out": np.arange(60) % 3, "repeats": 2}, "only one of them"),
        ({"leave_out": np.arange(60) % 3, "cv": 5}, "only one of them"),
        ({"compare": "flatt"}, "Choose from 'all', 'flat'"),
        ({"compare": "covariates"}, "needs covariates"),
        ({"compare": StaPLRRegressor()}, "must be an mvdask classifier"),
        ({"by": pd.Series(OUTCOME.index, OUTCOME.index)}, "Merge its levels"),
        ({"part": (1, 2)}, "no folder"),
        ({"part": (0, 2)}, "from 1 to n"),
        ({"leave_out": np.arange(60), "permutations": 9}, "nothing to shuffle"),
    ],
)
def test_refusals_come_before_any_fit(options, message, monkeypatch):
    monkeypatch.setattr(StaPLRClassifier, "cross_fitting", None)
    with pytest.raises(InputError, match=message):
        evaluate(MODEL, frames(range(60)), OUTCOME, **options)


@pytest.mark.parametrize(
    "learners", [{"meta": Penalty()}, {"meta": DecisionTreeClassifier()}, {"imputer": SimpleImputer()}], ids=str
)
def test_ablating_the_only_branch_leaves_the_base_rate(learners):
    views = {path: view for path, view in VIEWS.items() if path.startswith("mri/")}
    result = evaluate(StaPLRClassifier(cv=3, **learners), views, Y, cv=3, ablate=True)
    assert result.importance().at["mri", "lost"] == pytest.approx(result.score() - 0.5, abs=0.03)


def test_camcco_takes_no_component_from_rounding():
    views = {"copies": VIEWS["blood"][:, :1].repeat(700, axis=1)}
    model = CaMCCoClassifier(cv=3, n_repeats=1)
    result = evaluate(model, views, Y, cv=SPLITS)
    assert result.model.summary().at[1, "dimensions"] == 1
    assert_allclose(result.predictions[0], np.vstack(list(loop(model, views, Y, SPLITS))), atol=1e-4)
