"""The commands give what Python gives for survival, weights, several classes, explanations and validation."""

import shlex

import numpy as np
import pandas as pd
import pytest
from cohorts import make_views
from numpy.testing import assert_allclose

import mvdask
from mvdask import ElasticNetRegressor, ElasticNetSurvival, StaPLRClassifier, StaPLRRegressor, StaPLRSurvival
from mvdask.cli import main
from mvdask.engine.scaled_view import ScaledView

N = 150
QUICK = "--inner-folds 3 --no-checkpoint --out run"
SURVIVAL = "--outcome died --time exit"
NET = "--model elastic-net --set l1_ratios=[0.5] n_lambdas=5"


def run(command):
    return main(shlex.split(command))


def table(path, **options):
    return pd.read_csv(path, **{"index_col": 0, **options})


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    views, age = make_views(N, {"mri": 4, "blood": 3}, family="gaussian")
    rng = np.random.default_rng(0)
    onset = rng.exponential(5 * np.exp((60 - age) / 4))
    entry = rng.uniform(0, 1, N)
    subjects = {
        "age": age,
        "old": (age + rng.normal(0, 2, N) > 61).astype(int),
        "stage": pd.qcut(age + rng.normal(0, 2, N), 3, ["early", "middle", "late"]).astype(str),
        "entry": entry,
        "exit": entry + np.minimum(onset, 8),
        "died": (onset < 8).astype(int),
        "ipw": rng.uniform(0.5, 2, N),
        "site": np.resize(["a", "b"], N),
    }
    path = tmp_path_factory.mktemp("outcomes") / "c.zarr"
    mvdask.write_cohort(path, views, pd.DataFrame(subjects, [f"s{i}" for i in range(N)]))
    return path


@pytest.fixture(autouse=True)
def cohort(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return mvdask.open_cohort(store)


def at_site(cohort, site):
    return cohort.isel(subject=np.flatnonzero(cohort["site"] == site))


@pytest.mark.parametrize(
    ("options", "model", "y", "weights"),
    [
        (SURVIVAL, StaPLRSurvival(), ("exit", "died"), None),
        (f"{SURVIVAL} --entry entry --weights ipw", StaPLRSurvival(), ("exit", "died", "entry"), "ipw"),
        (f"{SURVIVAL} {NET}", ElasticNetSurvival(l1_ratios=[0.5], n_lambdas=5), ("exit", "died"), None),
        (f"--outcome age --family gaussian {NET}", ElasticNetRegressor(l1_ratios=[0.5], n_lambdas=5), "age", None),
        ("--outcome stage --sample-weight ipw", StaPLRClassifier(), "stage", "ipw"),
    ],
)
def test_fit_and_predict_give_what_python_gives(store, cohort, options, model, y, weights):
    assert run(f"fit {store} {options} {QUICK}") == 0
    times = {"times": [2, 4]} if isinstance(y, tuple) else {}
    assert run(f"predict run {store} --out p.csv {'--times 2 4' if times else ''}") == 0
    expected = model.set_params(cv=3).fit(cohort, y, sample_weight=weights).prediction_table(cohort, **times)
    numbers = expected.select_dtypes(float)
    assert_allclose(table("p.csv")[numbers.columns], numbers, rtol=1e-6)


def test_a_survival_evaluation_and_scan_have_the_times_asked_for(store, cohort):
    options = f"--time exit --entry entry --times 2 4 --folds 3 --no-ablate {QUICK}"
    assert run(f"evaluate {store} --outcome died {options}") == 0
    assert set(table("run/time_metrics.csv").index) == {2, 4}
    assert run(f"scan {store} --outcomes died {options}2") == 0
    y = ("exit", "died", "entry")
    expected = mvdask.evaluate(StaPLRSurvival(cv=3), cohort, y, cv=3, repeats=1, ablate=False, times=[2, 4])
    assert mvdask.load_evaluation("run").score() == pytest.approx(expected.score())
    scanned = mvdask.load_scan("run2")["died"]
    assert scanned.times == [2, 4] and scanned.model.outcome_names_ == y


def test_a_survival_job_is_planned(store, capsys):
    assert run(f"plan {store} {SURVIVAL} --entry entry --folds 3") == 0
    assert "blood" in capsys.readouterr().out


def test_thresholds_and_specificity(store, capsys):
    assert run(f"evaluate {store} --outcome old --folds 3 --no-ablate --threshold 0.3 --specificity 85% {QUICK}") == 0
    result = mvdask.load_evaluation("run")
    assert result.threshold.value == 0.3
    sensitivity = result.operating_points([0.85]).loc[("specificity 0.85", "sensitivity"), "mean"]
    points = table("run/operating_points.csv", index_col=[0, 1])
    assert points.loc[("specificity 0.85", "sensitivity"), "mean"] == pytest.approx(sensitivity)
    assert f"sensitivity {sensitivity:.3f}" in capsys.readouterr().out
    for option, threshold in (("", 0.3), ("--threshold 0.8", 0.8)):
        assert run(f"predict run {store} {option} --overwrite --out p.csv") == 0
        assert (table("p.csv")["prediction"] == (table("p.csv")["p_1"] > threshold)).all()


def test_a_model_of_controls_gives_the_others_their_gaps(store, cohort):
    options = "--outcome age --family gaussian --folds 3 --no-ablate --where site=a --apply-to"
    assert run(f"evaluate {store} {options} {QUICK}") == 0
    controls = at_site(cohort, "a")
    patients = at_site(cohort, "b")
    assert list(table("run/gaps.csv").index) == list(controls.indexes["subject"])
    gaps = table("run/applied/gaps.csv")
    assert list(gaps.index) == list(patients.indexes["subject"])
    predictions = StaPLRRegressor(cv=3).fit(controls, "age").predict(patients)
    assert_allclose(gaps["gap"], predictions - patients["age"], atol=1e-2)
    assert gaps["corrected_gap"].notna().all()
    steps = mvdask.load_evaluation("run").record["flow"]
    assert steps[-1] == {"step": "not meeting site=a", "left_out": N // 2, "remaining": N // 2}


def test_validation_scores_a_saved_model_and_refuses_its_own_subjects(store, cohort, capsys):
    assert run(f"evaluate {store} --outcome old --where site=a --folds 3 --no-ablate {QUICK}") == 0
    assert run(f"validate run {store} --out other") == 1
    assert "--other-people" in capsys.readouterr().err
    assert run(f"validate run {store} --where site=b --recalibrate --out other") == 0
    expected = mvdask.validate(mvdask.load_evaluation("run"), at_site(cohort, "b"), recalibrate=True)
    assert_allclose(table("other/metrics.csv")["mean"], expected.metrics()["mean"])
    assert run(f"validate run {store} --where site=b --out other") == 1
    assert "another recalibrate" in capsys.readouterr().err
    assert run(f"predict other {store} --out p.csv") == 0
    assert_allclose(table("p.csv")[["p_0", "p_1"]], expected.recalibrated(expected.model.predict_proba(cohort)))


def test_the_run_folder_of_a_fit_knows_its_subjects(store, capsys):
    assert run(f"fit {store} --outcome old --where site=a {QUICK}") == 0
    assert run(f"validate run {store} --out other") == 1
    assert f"trained on {N // 2} subjects of this cohort" in capsys.readouterr().err


def test_a_recalibrated_survival_model_predicts_its_new_risks(store, cohort):
    model = StaPLRSurvival(cv=3).fit(at_site(cohort, "a"), ("exit", "died", "entry"))
    model.save("model")
    assert run(f"validate model {store} --where site=b --times 2 4 --recalibrate intercept --out other") == 0
    assert run(f"predict other {store} --out p.csv") == 0
    risks = mvdask.load_evaluation("other").recalibrated(model.predict(cohort), cohort["entry"])
    assert_allclose(table("p.csv")[["risk_2", "risk_4"]], risks)
    assert run(f"predict other {store} --times 3 --out q.csv") == 1


def test_commands_on_different_subjects_share_a_gram(monkeypatch):
    views, y = make_views(90, {"v": 300})
    gaps = {name: np.where(np.arange(90) % 9 == k, np.nan, y) for k, name in enumerate("ab")}
    mvdask.write_cohort("wide.zarr", views, pd.DataFrame(gaps))
    built = []
    gram = ScaledView.gram
    monkeypatch.setattr(ScaledView, "gram", lambda *args, **options: built.append(1) or gram(*args, **options))
    command = "evaluate wide.zarr --drop-missing --folds 3 --inner-folds 3 --no-ablate"
    with mvdask.settings(form="shared"):
        assert run(f"{command} --outcome a --checkpoint kept --out a") == 0
        n_built = len(built)
        assert run(f"{command} --outcome b --checkpoint kept --out b") == 0
        assert len(built) == n_built > 0
    assert run(f"{command} --outcome b --no-checkpoint --out plain") == 0
    assert_allclose(table("b/predictions.csv")["p_1.0"], table("plain/predictions.csv")["p_1.0"], atol=0.02)


@pytest.mark.parametrize("outcome", ["old", "stage"])
def test_explanations_add_up_and_are_drawn(store, cohort, tmp_path, outcome):
    model = StaPLRClassifier(cv=3).fit(cohort, outcome, covariates="site")
    model.save("model")
    assert run(f"explain model {store} --ids s3 s7 --out why") == 0
    totals = table("why/explanations.csv")["(total)"].loc[["s3"]]
    terms = model.explain(cohort).loc["s3"]
    assert_allclose(totals, terms.sum() if outcome == "old" else terms.groupby(level=0).sum())
    assert sorted(path.name for path in (tmp_path / "why/figures").iterdir()) == ["s3.svg", "s7.svg"]


def test_a_model_without_shares_is_not_explained(store, cohort, capsys):
    mvdask.CaMCCoClassifier(cv=3, n_repeats=1).fit(cohort, "old").save("model")
    assert run(f"explain model {store} --out why") == 1
    assert "no sum over views" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--outcome died --entry entry", "--entry needs --time"),
        ("--outcome died --family cox", "--family cox needs --time"),
        (f"{SURVIVAL} --family gaussian", "Leave one out"),
        (f"{SURVIVAL} --model camcco", "CaMCCo predicts only classes"),
        (f"{SURVIVAL} --as-published", "Neither paper has a survival model"),
        (f"{SURVIVAL} --positive 1", "Code the event as 1"),
        (f"{SURVIVAL} --specificity 0.9", "--specificity needs an outcome of two classes"),
        ("--outcome exit --time died", "The event flag 'exit' must be"),
        ("--outcome died --time years", "no subject variable 'years'"),
        ("--outcome died --time 5", "write --times 5"),
        ("--outcome old --times 5", "--times goes with a survival model"),
        ("--outcome old --apply-to", "--apply-to needs --where"),
        ("--outcome old --where site=a --apply-to site=a", "No subject is left"),
    ],
)
def test_options_that_do_not_fit_get_one_message(store, capsys, options, message):
    assert run(f"evaluate {store} {options} {QUICK}") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
