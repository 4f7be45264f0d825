"""Sites coded as numbers, and rows that belong to one person, inflate no score."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import KFold, ShuffleSplit

import mvdask
from mvdask import CaMCCoClassifier, ElasticNetClassifier, InputError, StaPLRClassifier, evaluate
from mvdask.evaluation.outer_folds import HoldOuts
from mvdask.linalg.likeness import level_effect_p, near_duplicates
from mvdask.models.preparation import prepared

MODEL = StaPLRClassifier(cv=3)
MODELS = [MODEL, ElasticNetClassifier(cv=3, l1_ratios=[0.5], n_lambdas=8), CaMCCoClassifier(cv=3, n_repeats=1)]


def site_effects_only(n=300, n_sites=12, seed=0):
    rng = np.random.default_rng(seed)
    site = rng.integers(1, n_sites + 1, n)
    prevalence = rng.permutation(np.resize([0.15, 0.85], n_sites))
    y = (rng.random(n) < prevalence[site - 1]).astype(int)
    return {"mri": rng.normal(size=(n, 30)) + rng.normal(size=(n_sites, 30))[site - 1]}, y, site


def repeat_visits(noise, n_people=60, seed=0):
    """Three visits of each person, whose diagnosis is a coin flip."""
    rng = np.random.default_rng(seed)
    person = rng.permutation(np.arange(n_people).repeat(3))
    x = rng.normal(size=(n_people, 200))[person] + noise * rng.normal(size=(len(person), 200))
    return x, rng.permutation(np.arange(n_people) % 2)[person], person


def store(path, x, groups=None, numeric=(), **variables):
    table = pd.DataFrame(variables, [f"s{i}" for i in range(len(x))])
    return mvdask.write_cohort(path / "cohort", {"mri": x}, table, groups=groups, numeric=numeric)


def as_prepared(*inputs, **options):
    with prepared(MODEL.read_analysis(*inputs, **options)) as analysis:
        return analysis


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_sites_coded_as_numbers_are_the_same_as_sites_in_words(model):
    views, y, site = site_effects_only()
    words = pd.DataFrame({"site": [f"s{code:02}" for code in site]})
    expected = clone(model).fit(views, y, confounds=words).predict_proba(views, confounds=words)
    codes = pd.DataFrame({"site": site})
    fitted = clone(model).fit(views, y, confounds=codes)
    assert_allclose(fitted.predict_proba(views, confounds=codes.astype(float)), expected, atol=1e-3)
    assert "Confounds: site (12 levels)." in fitted.describe()


def test_site_effects_alone_score_at_chance():
    views, y, site = site_effects_only()
    result = evaluate(MODEL, views, y, cv=3, confounds=pd.DataFrame({"ScannerID": site}))
    assert result.score() == pytest.approx(0.5, abs=0.08)
    assert result.record["coding"] == {"ScannerID": "12 levels"}


@pytest.mark.parametrize("n_sites", [3, 12])
@pytest.mark.parametrize("role", ["covariates", "confounds"])
def test_codes_under_an_unknown_name_are_refused_until_declared(n_sites, role, tmp_path):
    views, y, site = site_effects_only(n_sites=n_sites)
    with pytest.raises(InputError, match=f"holds {n_sites} whole numbers.*categorical"):
        as_prepared(views, y, **{role: site})
    assert as_prepared(views, y, **{role: pd.Categorical(site)}).adjusted_for[role].dtypes.iloc[0] == "category"
    cohort = store(tmp_path, views["mri"], numeric=["p54"], y=y, p54=site)
    assert as_prepared(cohort, "y", **{role: "p54"}).adjusted_for[role].dtypes.iloc[0] == "int64"


def test_quantities_in_whole_numbers_need_no_ceremony_whatever_their_name():
    rng = np.random.default_rng(0)
    age, flag, schooling, stage = (rng.integers(low, high, 600) for low, high in ((20, 90), (0, 2), (6, 21), (0, 4)))
    effects = np.c_[((age - 50) / 15) ** 2, flag, np.log(schooling) * 3, 3 * (stage == 3)]
    views = {"mri": rng.normal(size=(600, 30)) + effects @ rng.normal(size=(4, 30))}
    analysis = as_prepared(views, np.arange(600) % 2, confounds=np.c_[age, flag, schooling, stage])
    assert (analysis.confounds.dtypes == "int64").all()


def test_noise_acts_like_codes_no_more_often_than_the_p_value_says():
    rng = np.random.default_rng(0)
    blocks = (np.exp(rng.normal(size=(80, 1)) + rng.normal(size=(80, 10))) for _ in range(200))
    assert np.mean([level_effect_p(block, rng.integers(0, 8, 80)) < 0.05 for block in blocks]) <= 0.05


def test_results_are_broken_down_by_codes_and_by_quartiles_of_a_quantity():
    views, y, site = site_effects_only(n_sites=35)
    by = pd.DataFrame({"site": site, "p54": site + 11000.0, "age": np.arange(300) % 60 + 20})
    levels = evaluate(MODEL, views, y, cv=2, by=by).tables["variables"]
    assert levels.nunique().to_dict() == {"site": 35, "p54": 35, "age": 4}
    assert "11001" in set(levels["p54"]) and "Q1: up to 34.75" in set(levels["age"])


def test_a_level_is_matched_whatever_its_case_or_spaces_and_an_unseen_one_is_flagged():
    views, y, site = site_effects_only(n_sites=3)
    words = pd.DataFrame({"site": np.array(["New York", "Pitt", "Yale"])[site - 1]})
    model = clone(MODEL).fit({"mri": views["mri"] + y[:, None]}, y, confounds=words)
    expected = model.prediction_table(views, confounds=words)
    sloppy = pd.DataFrame({"site": np.array(["newyork", " PITT ", "Yale"])[site - 1]})
    pd.testing.assert_frame_equal(model.prediction_table(views, confounds=sloppy), expected)
    sloppy.loc[:1, "site"] = "Leiden", None
    assert model.prediction_table(views, confounds=sloppy)["unseen_level"].tolist() == ["site", *[""] * 299]
    with pytest.warns(UserWarning, match="1 subject with a level that training did not have"):
        model.predict(views, confounds=sloppy)


def test_levels_that_only_case_tells_apart_stay_apart():
    views, y, site = site_effects_only(n_sites=3)
    model = clone(MODEL).fit(views, y, covariates=pd.DataFrame({"allele": np.array(["AA", "Aa", "aa"])[site - 1]}))
    assert model.covariate_weights_.index.tolist() == ["allele=AA", "allele=Aa", "allele=aa"]


def test_a_cohorts_groups_are_the_default_and_a_call_overrides_them(tmp_path):
    x, y, person = repeat_visits(noise=1)
    cohort = store(tmp_path, x, groups="kin", y=y, kin=person)
    result = evaluate(MODEL, cohort, "y", cv=3)
    assert_array_equal(result.predictions, evaluate(MODEL, {"mri": x}, y, cv=3, groups=person).predictions)
    assert result.record["groups"] == {"count": 60, "variables": ["kin"], "source": "cohort", "duplicates": 0}
    assert as_prepared(cohort, "y", groups=False).groups is None
    assert_array_equal(as_prepared(cohort, "y", groups=np.arange(180) // 9).groups, np.arange(180) // 9)
    with pytest.raises(InputError, match="shares .* groups"):
        evaluate(MODEL, cohort.isel(subject=slice(120)), "y", test=cohort.isel(subject=slice(120, None)))


@pytest.mark.parametrize("name", ["patient_id", "v3"])
def test_a_persons_id_among_the_variables_keeps_their_visits_together(name, tmp_path):
    x, y, person = repeat_visits(noise=1)
    cohort = store(tmp_path, x, y=y, age=50 + person % 25, **{name: 1000 + person})
    result = evaluate(MODEL, cohort, "y", cv=3)
    assert result.score() < 0.6 < 0.75 < evaluate(MODEL, cohort, "y", cv=3, groups=False).score()
    assert f"60 groups (by {name}, found" in result.model.describe()


def test_a_few_people_with_many_visits_are_found_and_a_placeholder_is_no_person(tmp_path):
    x, y, person = repeat_visits(noise=1)
    few = np.arange(180) % 6
    cohort = store(tmp_path / "few", x + x[few], y=y, patient=few)
    assert len(set(as_prepared(cohort, "y").groups)) == 6
    cohort = store(tmp_path / "twins", x, y=y, twin_pair=np.where(person < 40, 0, person))
    assert len(set(as_prepared(cohort, "y").groups)) == 3 * 40 + 20


def test_other_variables_that_repeat_make_no_groups(tmp_path):
    rng = np.random.default_rng(0)
    v1, v2 = rng.integers(0, 40, (2, 200))
    x = rng.normal(size=(200, 30)) + np.outer(v1, rng.normal(size=30)) / 10
    cohort = store(tmp_path, x, y=np.arange(200) % 2, v1=v1, v2=v2.astype(str), family_history=v2 % 2)
    assert as_prepared(cohort, "y").groups is None


@pytest.mark.parametrize("noise", [0, 0.1])
def test_one_person_under_several_ids_is_one_group(noise):
    x, y, person = repeat_visits(noise)
    result = evaluate(MODEL, {"mri": x}, y, cv=3)
    assert_array_equal(result.predictions, evaluate(MODEL, {"mri": x}, y, cv=3, groups=person).predictions)
    assert result.record["groups"]["duplicates"] == 180 and result.score() < 0.65
    with pytest.raises(InputError, match="shares people"):
        evaluate(MODEL, {"mri": x[:120]}, y[:120], test=({"mri": x[120:]}, y[120:]))
    with pytest.raises(InputError, match="cuts a group"):
        evaluate(MODEL, {"mri": x}, y, cv=KFold(3))
    [(train, test)] = evaluate(MODEL, {"mri": x}, y, cv=HoldOuts(1, 0.3, stratify=True)).splits()
    assert not set(person[train]) & set(person[test])


@pytest.mark.parametrize("factors", [1, 3, 40])
@pytest.mark.parametrize("shape", [np.positive, np.exp, lambda x: np.clip(np.round(x + 1), 0, 4)])
def test_features_that_move_together_or_take_few_values_make_no_duplicates(factors, shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, factors)) @ rng.normal(size=(factors, 40))
    assert not len(near_duplicates(shape(x / x.std() + 0.02 * rng.normal(size=x.shape))))


def test_a_copy_is_found_in_a_long_table():
    x = np.random.default_rng(0).normal(size=(10_000, 12))
    x[9000] = x[5]
    assert near_duplicates(x).tolist() == [[5, 9000]]


def test_random_state_seeds_an_outer_splitter():
    views, y, _ = site_effects_only(n=90)
    cv = ShuffleSplit(1, test_size=0.3)
    first, again, other = (evaluate(MODEL, views, y, cv, random_state=seed).splits()[0][1] for seed in (0, 0, 1))
    assert_array_equal(first, again)
    assert set(first) != set(other) and cv.random_state is None


def test_plan_leaves_the_estimator_unfitted():
    views, y, _ = site_effects_only(n=90)
    model = clone(MODEL)
    mvdask.plan(model, pd.DataFrame(views["mri"]).add_prefix("f"), y)
    assert vars(model) == vars(clone(MODEL))
