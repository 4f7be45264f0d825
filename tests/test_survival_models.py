"""The Cox estimators: their inputs, their absolute risks, and what a saved one holds."""

import numpy as np
import pandas as pd
import pytest
from cohorts import make_survival, rows_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import mvdask
from mvdask import ElasticNetSurvival, InputError, Penalty, StaPLRSurvival
from mvdask.cohort.history import FOLLOW_UP
from mvdask.models.analysis import OuterFold
from mvdask.models.baseline import Baseline
from mvdask.models.cross_fitting import Extras, cross_fit
from mvdask.models.survival import survival_outcome

WIDTHS = {"mri/thickness": 4, "mri/voxels": 150, "blood": 3}
ALL_VIEWS, ALL = make_survival(2120, WIDTHS)
VIEWS, NEW = rows_of(ALL_VIEWS, slice(120)), rows_of(ALL_VIEWS, slice(120, None))
Y, NEW_Y = ALL[["time", "event"]][:120], ALL[["time", "event"]][120:]
MODELS = {"staplr": StaPLRSurvival(cv=5), "net": ElasticNetSurvival(l1_ratios=[0, 0.5], n_lambdas=10, cv=3)}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return clone(MODELS[request.param]).fit(VIEWS, Y)


def at_risk(time, entry):
    """[i, j]: whether j is at risk at i's time."""
    return (time[None] >= time[:, None]) & (entry[None] < time[:, None])


def test_new_subjects_are_ranked_and_risks_match_the_observed_shares(model):
    log_hazard = model.predict(NEW)
    pairs = NEW_Y.event.to_numpy()[:, None] & (NEW_Y.time.to_numpy()[:, None] < NEW_Y.time.to_numpy())
    assert model.score(NEW, NEW_Y) == pytest.approx((log_hazard[:, None] > log_hazard)[pairs].mean(), abs=2e-3)
    assert model.score(NEW, NEW_Y) > 0.6
    assert abs(model.predict(VIEWS).mean()) < 0.1
    # No one is censored before time 5, so until then survival is a plain share.
    observed = (Y.time.to_numpy()[:, None] > [2, 4.9]).mean(axis=0)
    assert_allclose(model.predict_survival(VIEWS, [2, 4.9]).mean(axis=0), observed, atol=0.1)


def test_with_views_that_hold_nothing_the_covariates_get_the_plain_cox_fit_with_ties_and_entry():
    time, event = Y.time.to_numpy(), Y.event.to_numpy()
    entry = time * np.random.default_rng(0).uniform(0, 0.9, 120)
    covariates = VIEWS["blood"][:, :2] - 50

    def loss(beta):
        eta = covariates @ beta
        return (np.log(at_risk(time, entry) @ np.exp(eta)) - eta)[event].sum()

    expected = minimize(loss, np.zeros(2)).x
    for model in MODELS.values():
        fitted = clone(model).fit({"flat": np.ones((120, 2))}, (time, event, entry), covariates=covariates)
        assert_allclose(fitted.covariate_weights_, expected, atol=1e-3)


def test_the_baseline_is_breslows_at_its_knots():
    time, event, eta = ALL.time.to_numpy()[:300] + 50, ALL.event.to_numpy()[:300], ALL.eta.to_numpy()[:300]
    entry = 50 + (time - 50) * np.random.default_rng(0).uniform(0, 0.9, 300)
    steps = event / (at_risk(time, entry) @ np.exp(eta))
    baseline = Baseline.learn(survival_outcome(time, event, entry), eta)
    assert len(baseline.times) > 10
    assert_allclose(baseline.hazard, (time <= baseline.times[:, None]) @ steps)
    assert baseline.start <= entry.min() and baseline.end > time.max()


@pytest.mark.parametrize("step", [1e-6, 1, 30.4375])
def test_the_baseline_pools_events_and_holds_no_one_subjects_time(step):
    time = step * np.ceil(np.random.default_rng(0).uniform(0, 80 * max(step, 1), 100) / step)
    baseline = Baseline.learn(survival_outcome(time, np.ones(100)), np.zeros(100))
    assert all(np.count_nonzero(time == knot) not in range(1, 5) for knot in baseline.times)
    counts = np.bincount(np.searchsorted(baseline.times, time))
    assert counts[counts > 0][:-1].min() >= 5


def test_the_baseline_is_flat_before_the_first_event_and_exact_at_visits():
    time = np.repeat([5.0, 6, 7, 8], [20, 20, 2, 58])
    baseline = Baseline.learn(survival_outcome(time, time < 8), np.zeros(100))
    assert_allclose(baseline.cumulative([4.5, 5, 6, 9]), np.cumsum([0, 20 / 100, 20 / 80, 2 / 60]))


def test_a_saved_model_gives_the_same_and_holds_nothing_of_a_subject(model, tmp_path):
    model.save(tmp_path)
    loaded = mvdask.load_model(tmp_path)
    pd.testing.assert_frame_equal(loaded.prediction_table(NEW, times=[5]), model.prediction_table(NEW, times=[5]))
    assert loaded.describe() == model.describe()
    with np.load(tmp_path / "model.npz") as arrays:
        assert not any(120 in array.shape for array in arrays.values())


def test_every_way_to_give_the_outcome_is_the_same(tmp_path):
    ids = pd.Index([f"s{i}" for i in range(120)])
    subjects = Y.set_axis(ids).set_axis(["years", "dementia"], axis=1)
    cohort = mvdask.write_cohort(tmp_path / "cohort", {"blood": pd.DataFrame(VIEWS["blood"], ids)}, subjects)
    ways = [
        ("years", "dementia"),
        ["years", "dementia"],
        subjects[::-1],
        subjects.set_axis(["time", "event"], axis=1)[["event", "time"]].assign(age=1, sex=2),
        subjects.assign(dementia=np.where(Y.event, "Yes", "no")),
        (subjects.years[::-1], Y.event.to_numpy(int)),
        np.array(list(zip(Y.event, Y.time)), [("Status", "?"), ("Survival_in_days", "<f8")]),
    ]
    for y in ways:
        assert_array_equal(StaPLRSurvival().read_analysis(cohort, y).y, survival_outcome(Y.time, Y.event))
    assert StaPLRSurvival(cv=3).fit(cohort, ways[0]).outcome_names_ == ways[0]


def test_a_derived_event_brings_its_time_and_entry_and_leaves_out_those_never_at_risk(tmp_path):
    ids = pd.Index([f"s{i}" for i in range(120)])
    subjects = pd.DataFrame({"ill": Y.event * 1.0, "exit": Y.time + 50, "age": 50.0, "ipw": 2.0}).set_axis(ids)
    subjects.iloc[:10] = np.nan
    cohort = mvdask.write_cohort(tmp_path / "cohort", {"blood": pd.DataFrame(VIEWS["blood"], ids)}, subjects)
    cohort.attrs[FOLLOW_UP] = {"ill": {"time": "exit", "entry": "age"}}
    for y in "ill", ("exit", "ill"):
        model = StaPLRSurvival(cv=3).fit(cohort, y, covariates=np.arange(120.0) % 7, sample_weight="ipw")
        assert (model.outcome_names_, model.n_subjects_) == (("exit", "ill", "age"), 110)
    assert len(model.read_new(cohort, covariates=np.zeros(120)).covariates) == 110
    with pytest.raises(InputError, match=r"Give y as \(time, event, entry\)"):
        model.read_new(cohort, Y.set_axis(ids), covariates=np.zeros(120))
    in_years = StaPLRSurvival(cv=3).fit(cohort, Y.set_axis(ids))
    with pytest.raises(InputError, match="from baseline, but for 'ill' this cohort has age as its time scale"):
        in_years.read_new(cohort, "ill")
    with pytest.warns(UserWarning, match="takes everyone who was censored for free of it"):
        mvdask.StaPLRClassifier().read_analysis(cohort.sel(subject=ids[10:]), "ill")


def test_with_age_as_the_time_scale_times_count_from_each_subjects_entry():
    entry = np.random.default_rng(0).uniform(50, 60, 120)
    model = StaPLRSurvival(cv=3).fit(VIEWS, Y.assign(time=Y.time + entry, entry=entry))
    few = rows_of(NEW, slice(3))
    first, both = model.predict_survival(few, [4, 10], entry=55).T
    assert_allclose(first * model.predict_survival(few, 6, entry=[59, 59, 59])[:, 0], both)
    with pytest.raises(InputError, match="Pass it as entry="):
        model.predict_survival(few, 5)
    with pytest.warns(UserWarning, match="risks of 2 subjects are NaN"):
        assert np.isnan(model.predict_survival(few, 5, entry=[30, 55, 90])[:, 0]).tolist() == [True, False, True]
    with pytest.raises(InputError, match="times holds 70, but the follow-up"):
        model.predict_survival(few, 70, entry=55)


def test_an_outer_fold_gives_what_a_fit_on_its_training_rows_gives(model):
    train, test = np.arange(90), np.arange(90, 120)
    extras = Extras(compare=model.comparisons)
    [result] = cross_fit(clone(model), model.read_analysis(VIEWS, Y), [OuterFold(train, test)], extras).results
    alone = clone(model).fit(rows_of(VIEWS, train), Y[:90])
    expected = alone.predict_survival(rows_of(VIEWS, test), [3, 9])
    assert_allclose(result.baseline.survival(result.predictions[:, 0], [3, 9]), expected, atol=5e-3)
    assert result.baselines.keys() == result.comparisons.keys()


def test_a_cluster_gives_the_same(on_cluster):
    views = VIEWS | {"blood": np.where(np.arange(120)[:, None] % 4, VIEWS["blood"], np.nan)}
    options = {
        "groups": np.arange(120) // 2,
        "covariates": ALL.eta[120:240].to_numpy(),
        "confounds": np.arange(120.0) % 2,
    }
    model = StaPLRSurvival(cv=3, base={"blood": [Penalty(), Penalty(1)]})
    expected = clone(model).fit(views, Y, **options)
    with on_cluster():
        found = clone(model).fit(views, Y, **options)
    assert_allclose(found.training_predictions_, expected.training_predictions_, atol=2e-3)
    assert_allclose(found.mrm(), expected.mrm(), atol=2e-3)


def test_scikit_learn_can_cross_validate_it():
    scores = cross_val_score(StaPLRSurvival(cv=3), VIEWS["blood"], survival_outcome(Y.time, Y.event), cv=2)
    assert scores.mean() > 0.55


@pytest.mark.parametrize("n_censored", [0, 1])
def test_few_censored_subjects_are_no_obstacle(n_censored):
    y = Y.assign(event=np.arange(120) >= n_censored)
    assert StaPLRSurvival(cv=3).fit({"blood": VIEWS["blood"]}, y).n_events_ == 120 - n_censored


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (Y.assign(time=np.r_[-1, Y.time[1:]]), {}, "'time' is negative for 1 subject: '0'"),
        (Y.assign(time=np.r_[np.nan, Y.time[1:]]), {}, r"'time' is missing \(NaN\) for 1 of 120"),
        (Y.assign(time=pd.Timestamp("2020-01-01")), {}, "holds dates or durations"),
        (Y.assign(event=0), {}, "There are no events"),
        (Y.assign(event=np.arange(120) < 2), {}, "Too few events for the folds: 'event' has 2"),
        (Y.assign(event=np.arange(120) < 9), {"groups": np.arange(120) // 5}, "the 9 events lie in 2 of the 24 groups"),
        (Y.assign(event=Y.event + 1), {}, "coded 1 and 2"),
        (Y.assign(event=np.where(Y.event, "Dead", "Alive")), {}, "must be 1 or True for an event"),
        (Y.set_axis(["a", "b"], axis=1)[["b", "a"]], {}, r"in the order \(time, event\)"),
        (Y.assign(entry=np.r_[Y.time[:2], np.zeros(118)]), {}, "'entry' is not before the time 'time' for 2 subjects"),
        (Y.time, {}, "needs a time and an event flag"),
        (Y, {"covariates": Y.time}, "determine the outcome"),
    ],
    ids=range(12),
)
def test_a_bad_outcome_names_its_cause(y, options, message):
    with pytest.raises(InputError, match=message):
        StaPLRSurvival().fit(VIEWS, y, **options)


def test_other_models_point_to_the_survival_model():
    with pytest.raises(InputError, match="use StaPLRSurvival"):
        mvdask.StaPLRClassifier().fit(VIEWS, survival_outcome(Y.time, Y.event))
