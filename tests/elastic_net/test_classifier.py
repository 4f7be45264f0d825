import subprocess
import sys
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
from cohorts import make_views, rows_of, waived_checks
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.model_selection import GroupKFold, KFold
from sklearn.utils.estimator_checks import parametrize_with_checks

import mvdask
from mvdask import ElasticNetClassifier, InputError
from mvdask.cli import main
from mvdask.cohort.views import Reader

# Not in sorted order, and with a view of pure noise.
VIEWS, Y = make_views(90, {"mri/voxels": 700, "mri/thickness": 8, "blood": 5})
VIEWS["noise"] = np.random.default_rng(1).normal(size=(90, 2))
IDS = pd.Index([f"s{i}" for i in range(90)])
TABLES = {path: pd.DataFrame(view, IDS).add_prefix("f") for path, view in VIEWS.items()}
SUBJECTS = pd.DataFrame({"dx": np.where(Y, "AD", "CN"), "age": 60.0 + 4 * Y + np.arange(90) % 11}, IDS)


def net(**settings):
    return ElasticNetClassifier(**{"l1_ratios": [0.5, 1], "n_lambdas": 12, "cv": 3} | settings)


@pytest.fixture(scope="module")
def lasso():
    return net(l1_ratios=1, lambdas=[0.1], pos_label="AD").fit(TABLES, SUBJECTS.dx, covariates=SUBJECTS.age)


@parametrize_with_checks(
    [net(l1_ratios=[0, 0.5, 1], n_lambdas=8, lambda_min_ratio=1e-4)], expected_failed_checks=waived_checks
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_named_coefficients_give_the_predictions(lasso):
    eta = lasso.intercept_ + sum(table @ lasso.coefficients(path) for path, table in TABLES.items())
    eta += lasso.covariate_weights_["age"] * (SUBJECTS.age - SUBJECTS.age.mean())
    shuffled = {path: table.iloc[:, ::-1] for path, table in TABLES.items()}
    assert_allclose(lasso.predict_proba(shuffled, SUBJECTS.age)[:, 0], expit(eta), atol=1e-9)
    assert np.corrcoef(eta, Y)[0, 1] > 0.5


def test_summary_counts_each_view_and_branch(lasso, tmp_path):
    summary, scaled = lasso.summary(), {path: lasso.coefficients(path, standardized=True) for path in VIEWS}
    for node, paths in {"/": VIEWS, "mri": ["mri/voxels", "mri/thickness"], "blood": ["blood"]}.items():
        values = np.concatenate([scaled[path] for path in paths])
        assert summary.at[node, "nonzero"] == np.count_nonzero(values) > 0
        assert summary.at[node, "l2_norm"] == pytest.approx(np.linalg.norm(values))
    assert "Mixing value 1 and lambda 0.1" in lasso.describe() and "|- mri" in lasso.describe()
    assert len(lasso.write_coefficients(tmp_path)) == len(lasso.selected_views_)
    assert_allclose(pd.read_csv(tmp_path / "blood.csv", index_col=0)["value"], scaled["blood"])


def test_a_saved_model_needs_only_its_selected_views(lasso, tmp_path):
    lasso.save(tmp_path / "model")
    loaded, needed = mvdask.load_model(tmp_path / "model"), {path: TABLES[path] for path in lasso.selected_views_}
    assert "noise" not in needed and loaded.describe() == lasso.describe()
    assert_allclose(loaded.predict_proba(needed, SUBJECTS.age), lasso.predict_proba(TABLES, SUBJECTS.age))
    with pytest.raises(InputError, match="needs the views"):
        loaded.predict({"noise": TABLES["noise"]}, SUBJECTS.age)


@pytest.mark.parametrize("width", [20, 700])
def test_ridge_with_gaps_groups_and_confounds_matches_the_oracle(width):
    views = {"b": VIEWS["mri/voxels"][:, :width].copy(), "a": VIEWS["blood"].copy()}
    views["a"][::7], views["b"][::5], views["b"][1::9, 3] = np.nan, np.nan, np.nan  # row 0 has no view at all
    train, lambdas, groups, age = np.arange(75), [10, 1, 0.1], np.arange(75) // 3, SUBJECTS.age.to_numpy()
    model = net(l1_ratios=0, lambdas=lambdas, cv=GroupKFold(3), standardize=True)
    model.fit(rows_of(views, train), Y[train], groups, confounds=age[train])
    X = np.hstack(list(views.values()))
    X = np.nan_to_num((X - np.nanmean(X[train], axis=0)) / np.nanstd(X[train], axis=0))
    folds = list(GroupKFold(3).split(train, groups=groups))
    expected = oracle.tuned(oracle.ridge, X, Y, train, lambdas, folds, confounds=age)
    assert_allclose(model.predict_proba(views, confounds=age)[:, 1], expected, atol=1e-4)
    assert model.summary().loc["b", ["absent", "empty_cells"]].tolist() == [
        15,
        np.isnan(views["b"][train]).sum() - 15 * width,
    ]


def test_small_memory_reads_small_blocks_and_changes_nothing(monkeypatch):
    views, y = make_views(60, {"a": 9000, "b": 3000})
    expected, sizes, read = net().fit(views, y), [], Reader.read
    monkeypatch.setattr(Reader, "read", lambda *args: sizes.append((block := read(*args)).size) or block)
    with mvdask.settings(memory="2MB", workers=1):
        model = net().fit(views, y)
    assert max(sizes) <= 60 * 4096
    assert_allclose(model.cv_results_, expected.cv_results_, atol=1e-3)
    assert_allclose(model.predict_proba(views), expected.predict_proba(views), atol=1e-4)


def test_a_cluster_gives_the_same_and_a_checkpoint_resumes(on_cluster, tmp_path, monkeypatch):
    cohort = mvdask.write_cohort(tmp_path / "c.zarr", TABLES, SUBJECTS)
    expected = net(l1_ratios=[0, 0.5]).fit(cohort, "dx", confounds="age")
    with mvdask.settings(checkpoint=tmp_path / "kept"):
        with on_cluster():
            model = net(l1_ratios=[0, 0.5]).fit(cohort, "dx", confounds="age")
            assert_allclose(model.predict_proba(cohort), expected.predict_proba(cohort), atol=1e-5)
        assert_allclose(model.cv_results_, expected.cv_results_, atol=1e-5)
        assert net(l1_ratios=[0, 0.5]).fit(cohort, "dx", covariates="age").covariate_weights_["age"] != 0
        monkeypatch.setattr("mvdask.glm.fitting.tune", None)
        assert net(l1_ratios=[0, 0.5]).fit(cohort, "dx", confounds="age").cv_results_.equals(model.cv_results_)


@pytest.mark.parametrize("value", [2.0, np.nan])
@pytest.mark.parametrize("width", [3, 700])
def test_features_that_never_vary_give_the_base_rate(width, value):
    views = {"x": np.full((90, width), value), "y": np.ones((90, 1))}
    model = net(l1_ratios=[0, 1]).fit(views, Y)
    assert model.selected_views_ == []
    assert_allclose(model.predict_proba(views)[:, 1], Y.mean())


@pytest.mark.parametrize(
    "settings",
    [{"l1_ratios": []}, {"l1_ratios": [2]}, {"l1_ratios": "all"}, {"lambdas": [0]}, {"lambdas": [np.nan]},
     {"n_lambdas": 1}, {"n_lambdas": 2.5}, {"lambda_min_ratio": 1}],
    ids=str,
)  # fmt: skip
def test_bad_grids_are_named(settings):
    with pytest.raises(InputError, match=f"^{next(iter(settings))} must"):
        net(**settings).fit(VIEWS, Y)


def test_wide_views_that_nobody_has_give_the_base_rate():
    views = {path: np.full((90, 60), np.nan) for path in "ab"}
    assert_allclose(net(l1_ratios=[0, 1]).fit(views, Y).predict_proba(views)[:, 1], Y.mean(), atol=1e-6)


def test_other_bad_input():
    with pytest.raises(InputError, match="limit is 20,000"):
        net(n_lambdas=10**9).fit(VIEWS, Y)
    with pytest.raises(InputError, match="'blood' holds infinite"):
        net().fit(VIEWS | {"blood": np.where(VIEWS["blood"] > 55, np.inf, 1)}, Y)
    with pytest.raises(InputError, match="no fold with both classes"):
        net(cv=KFold(2)).fit(VIEWS, np.arange(90) < 45)


def test_evaluate_gives_what_a_loop_gives():
    result = mvdask.evaluate(net(), VIEWS, Y, cv=2)
    for fit, (train, test) in enumerate(result.splits()):
        model = net().fit(rows_of(VIEWS, train), Y[train])
        assert_allclose(result.predictions[0, test], model.predict_proba(rows_of(VIEWS, test)), atol=1e-9)
        details = {name: table.loc[fit] for name, table in result.details["model"].items()}
        assert details["setting"].tolist() == [model.l1_ratio_, model.lambda_]
        assert details["nonzero"].to_dict() == model.summary()["nonzero"][list(VIEWS)].to_dict()
        assert result.views_used().at[fit, "model"] == len(model.selected_views_)


def test_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cohort = mvdask.write_cohort("c.zarr", {path: TABLES[path] for path in ("blood", "mri/thickness")}, SUBJECTS)
    options = "c.zarr --outcome dx --positive AD --model elastic-net --inner-folds 3"
    for command in (
        f"fit {options} --out a",
        "predict a/model c.zarr --out p.csv",
        f"evaluate {options} --folds 2 --out b",
    ):
        assert main(command.split()) == 0
    model = ElasticNetClassifier(cv=3, pos_label="AD").fit(cohort, "dx")
    assert model.describe() in capsys.readouterr().out
    assert_allclose(pd.read_csv("p.csv")[["p_AD", "p_CN"]], model.predict_proba(cohort))
    assert_allclose(pd.read_csv("a/summary.csv", index_col=0), model.summary())
    assert Path("a/coefficients/blood.csv").is_file() and any(Path("b").iterdir())


def test_the_example_asks_for_a_real_folder(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "paper_comparison.py"
    done = subprocess.run([sys.executable, script, "--abide", tmp_path], capture_output=True, text=True)
    assert done.returncode == 2 and "no subjects.csv" in done.stderr
