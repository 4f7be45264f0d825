"""`evaluate` and `scan` for the time to an event."""

import numpy as np
import pandas as pd
import pytest
from cohorts import rows_of
from sklearn.base import clone
from sksurv.metrics import cumulative_dynamic_auc
from sksurv.nonparametric import kaplan_meier_estimator

import mvdask
from mvdask.cohort.history import FOLLOW_UP
from mvdask.models.survival import survival_outcome

N = 240
TIMES = [0.5, 1]
MODEL = mvdask.StaPLRSurvival(cv=3)


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    frailty, age = rng.normal(size=(2, N))
    ids = [f"id{i}" for i in range(N)]
    views = {"blood": rng.normal(size=(N, 3)) + frailty[:, None], "noise": rng.normal(size=(N, 4))}
    onset = rng.exponential(2 * np.exp(-frailty - age / 2))
    end = rng.uniform(0.3, 3, N)
    columns = {"years": np.minimum(onset, end), "stroke": (onset < end).astype(int), "age": age}
    table = pd.DataFrame(columns | {"sex": np.resize(["F", "M"], N), "start": rng.uniform(0, 2, N)}, ids)
    return views, table, survival_outcome(table["years"], table["stroke"])


@pytest.fixture(scope="module")
def result(study):
    views, table, y = study
    options = {"covariates": table[["age"]], "by": table["sex"], "compare": ["views", "elastic-net"], "ablate": True}
    return mvdask.evaluate(MODEL, views, y, 3, times=TIMES, **options)


def test_evaluate_gives_what_a_loop_of_fits_gives(study, result):
    views, table, y = study
    train, test = result.splits()[0]
    fitted = clone(MODEL).fit(rows_of(views, train), y[train], covariates=table[["age"]].iloc[train])
    new = {"X": rows_of(views, test), "covariates": table[["age"]].iloc[test]}
    expected = np.c_[fitted.predict(**new), 1 - fitted.predict_survival(times=TIMES, **new)]
    np.testing.assert_allclose(result.predictions_of()[0, test], expected, atol=0.005)
    assert np.ptp([y["event"][rows].sum() for _, rows in result.splits()]) <= 1


def test_the_view_that_carries_the_signal_is_found(result):
    table = result.importance()
    assert table.at["blood", "p"] < 0.05 < table.at["noise", "p"]
    assert table.at["blood", "lost_low"] > 0 > table.at["noise", "lost_low"]
    assert list(result.comparison().loc[["covariates alone", "elastic-net"], "verdict"]) == ["worse", "unclear"]
    assert result.describe().startswith("The views add +0.") and "next to no signal" not in result.describe()


def test_the_tables_over_time_match_scikit_survival(study, result):
    y = study[2]
    log_hazard = result.predictions_of()[0, :, 0]
    aucs = result.time_metrics().xs("time_auc", level="metric")["mean"]
    assert list(aucs) == pytest.approx(cumulative_dynamic_auc(y, y, log_hazard, TIMES)[0])
    high = y[log_hazard > np.median(log_hazard)]
    times, survival = kaplan_meier_estimator(high["event"], high["time"])
    curve = result.kaplan_meier(2).loc["high"]
    assert list(curve["survival"]) == pytest.approx(np.r_[1, survival][np.searchsorted(times, curve.index, "right")])
    assert (curve["low"] <= curve["survival"]).all() and (curve["survival"] <= curve["high"]).all()
    events = np.histogram(high["time"][high["event"]], [*curve.index, np.inf])[0]
    assert not set(events) & {1, 2, 3, 4}


@pytest.mark.parametrize("groups", [2, 12])
def test_the_numbers_at_risk_share_their_times_and_give_away_no_few(study, result, groups):
    table = result.numbers_at_risk(groups)
    assert list(table.index) == list(result.kaplan_meier(groups).index.unique("group"))
    assert list(table) == [0, 0.5, 1, 1.5, 2, 2.5] and table[0].sum() == N
    assert table.isna().any(axis=None) or groups == 2
    for _, counts in table.iterrows():
        assert not {*counts.dropna(), *-counts.dropna().diff()} & {1, 2, 3, 4}
    given = table.iloc[-1].dropna()
    highest = study[2]["time"][np.argsort(result.predictions_of()[0, :, 0])[-int(given[0]) :]]
    assert len(given) > 1 and list(given) == [np.sum(highest > time) for time in given.index]


def test_without_censoring_the_curves_and_the_numbers_at_risk_together_give_away_no_few(study):
    views, table, _ = study
    years = table["years"] * np.random.default_rng(0).uniform(0.5, 1, N)
    result = mvdask.evaluate(MODEL, {"blood": views["blood"]}, survival_outcome(years, np.ones(N, bool)), 2)
    for name, at_risk in result.numbers_at_risk().iterrows():
        on_curve = (at_risk[0] * result.kaplan_meier().loc[name, "survival"]).round()
        steps = np.diff(np.union1d(on_curve, at_risk.dropna()))
        assert len(steps) > 5 and steps.min() >= 5


def test_risks_are_calibrated_and_worth_acting_on(result):
    bins = result.calibration(1, bins=2)
    assert bins["subjects"].sum() == N and bins["observed"].is_monotonic_increasing
    assert (bins["low"] < bins["predicted"]).all() and (bins["predicted"] < bins["high"]).all()
    [row] = result.decision_curve([0.4], time=1).itertuples()
    assert row.net_benefit > row.treat_all + 0.05 > 0 and row.low < row.net_benefit < row.high


def test_a_saved_result_has_every_table(study, result, tmp_path):
    result.save(tmp_path)
    loaded = mvdask.load_evaluation(tmp_path)
    assert loaded.describe() == result.describe() and loaded.times == TIMES and loaded.labels == []
    assert list(loaded.prediction_table()) == ["repeat", "fit", "time", "event", "prediction", "risk_0.5", "risk_1"]
    assert dict(loaded.breakdown("sex")["events"]) == dict(study[1].groupby("sex")["stroke"].sum())
    assert list(loaded.characteristics()) == ["All", "No event", "Event"]


def test_noise_is_called_noise_and_shuffles_score_at_chance(study):
    views, _, y = study
    result = mvdask.evaluate(MODEL, {"noise": views["noise"]}, y, 2, permutations=9)
    assert "next to no signal" in result.describe() and len(result.times) == 3
    assert result.dataset["null"].mean() == pytest.approx(0.5, abs=0.04)


def test_with_delayed_entry_times_count_from_each_entry(study):
    views, table, _ = study
    y = survival_outcome(table["start"] + table["years"], table["stroke"], table["start"])
    train, test = slice(160), slice(160, None)
    new = rows_of(views, test)
    result = mvdask.evaluate(MODEL, rows_of(views, train), y[train], test=(new, y[test]), times=0.5)
    survival = result.model.predict_survival(new, [0.5], entry=y["entry"][test])
    np.testing.assert_allclose(result.prediction_table()["risk_0.5"], 1 - survival[:, 0], atol=0.005)
    assert result.score() == pytest.approx(result.model.score(new, y[test]), abs=0.005)


@pytest.mark.parametrize(("times", "message"), [([50], "follow-up ends"), ([-1], "above zero"), ("soon", "above zero")])
def test_times_that_cannot_be_judged_are_refused(study, times, message):
    with pytest.raises(mvdask.InputError, match=message):
        mvdask.evaluate(MODEL, study[0], study[2], times=times)


@pytest.fixture(scope="module")
def cohort(study, tmp_path_factory):
    views, table, _ = study
    variables = table.assign(
        icd_stroke=table["stroke"].mask(np.arange(N) < 9),
        icd_stroke_years=table["years"],
        icd_rare=(np.arange(N) < 3).astype(int),
        icd_rare_years=2.0,
        weight=1.0 + np.arange(N) % 3,
    )
    return mvdask.write_cohort(tmp_path_factory.mktemp("survival") / "cohort", views, variables)


def test_a_scan_takes_each_events_own_time(cohort):
    options = {"cv": 2, "times": [1], "sample_weight": "weight"}
    scan = mvdask.scan(mvdask.StaPLRClassifier(cv=3), cohort, ["icd_*", "sex"], time={"icd_*": "{}_years"}, **options)
    alone = mvdask.evaluate(MODEL, cohort.isel(subject=slice(9, None)), ("years", "stroke"), **options)
    table = scan.table()
    assert dict(table["kind"].fillna("")) == {"icd_stroke": "survival", "icd_rare": "", "sex": "binary"}
    assert table.at["icd_stroke", "score"] == pytest.approx(alone.score(), abs=0.005)
    assert table.at["icd_stroke", "cases"] == alone.cases.sum() and "(events)" in scan.describe()
    assert table.at["icd_stroke", "q"] < 0.05 and "have the event" in table.at["icd_rare", "reason"]
    with pytest.raises(mvdask.InputError, match="needs a time for 'stroke'"):
        mvdask.scan(MODEL, cohort, "stroke")


def test_an_event_that_the_cohort_derived_from_dates_brings_its_time(cohort):
    declared = cohort.copy()
    declared.attrs[FOLLOW_UP] = {"icd_stroke": {"time": "years", "left_out": {"already ill at baseline": 9}}}
    result = mvdask.scan(mvdask.StaPLRClassifier(cv=3), declared, "icd_stroke", cv=2)["icd_stroke"]
    assert result.kind == "survival" and list(result.flow().loc["already ill at baseline"]) == ["9", "231"]


def test_a_scan_can_test_on_a_separate_cohort(cohort):
    test, train = (cohort.isel(subject=rows) for rows in (slice(80), slice(80, None)))
    options = {"covariates": "age", "by": "sex"}
    scan = mvdask.scan(MODEL, train, "icd_stroke", time="years", test=test, **options)
    alone = mvdask.evaluate(MODEL, train, ("years", "stroke"), test=test.isel(subject=slice(9, None)), **options)
    np.testing.assert_allclose(scan["icd_stroke"].predictions, alone.predictions, atol=0.005)
    assert scan.table().at["icd_stroke", "subjects"] == 71
