"""A subject of weight k counts as k rows, at every step of every model."""

import numpy as np
import pandas as pd
import pytest
from cohorts import make_classes, make_survival, make_views, rows_of
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import BaseCrossValidator
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.validation import has_fit_parameter

import mvdask
from mvdask import InputError, Penalty, StaPLRClassifier

N = 90
WIDTHS = {"mri/thickness": 4, "mri/voxels": 110, "blood": 3}
RNG = np.random.default_rng(0)
COUNTS = RNG.integers(1, 4, N)
AGE = np.where(np.arange(N) % 11, RNG.normal(size=N), np.nan)
SITE = RNG.normal(size=N)
NET = {"l1_ratios": [0.5], "lambdas": [0.2, 0.05]}
STACK = {"base": Penalty(lambdas=[10, 1]), "meta": Penalty(1, positive=True, lambdas=[0.05, 0.005])}


class ByPerson(BaseCrossValidator):
    """Deals out the groups in turn, so that a person's repeated rows go where their one weighted row goes."""

    __metadata_request__split = {"groups": True}

    def get_n_splits(self, X=None, y=None, groups=None):
        return 3

    def _iter_test_masks(self, X, y, groups):
        return (pd.factorize(groups)[0] % 3 == k for k in range(3))


def cohort_for(kind):
    if kind == "classes":
        return make_classes(N)
    if kind == "survival":
        views, table = make_survival(N, WIDTHS)
        return views, table[["time", "event"]].to_numpy(float)
    return make_views(N, WIDTHS, family=kind)


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (StaPLRClassifier(**STACK), "binomial"),
        (StaPLRClassifier(**STACK), "classes"),
        (mvdask.StaPLRRegressor(**STACK), "gaussian"),
        (mvdask.StaPLRSurvival(**STACK), "survival"),
        (mvdask.ElasticNetClassifier(**NET), "binomial"),
        (mvdask.ElasticNetRegressor(family="poisson", **NET), "poisson"),
        (mvdask.ElasticNetSurvival(**NET), "survival"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_whole_number_weights_equal_repeated_rows(model, kind):
    views, y = cohort_for(kind)
    next(iter(views.values()))[::7] = np.nan
    model = clone(model).set_params(cv=ByPerson(), standardize=True)
    rows = np.repeat(np.arange(N), COUNTS)
    weighted = clone(model).fit(views, y, np.arange(N), AGE, SITE, sample_weight=COUNTS)
    repeated = clone(model).fit(rows_of(views, rows), y[rows], rows, AGE[rows], SITE[rows])
    plain = clone(model).fit(views, y, np.arange(N), AGE, SITE)
    found, expected, other = (each.prediction(views, AGE, SITE).values for each in (weighted, repeated, plain))
    assert_allclose(found, expected, atol=5e-3, rtol=5e-3)
    assert np.abs(other - expected).max() > 0.05
    assert_allclose(weighted.outcome_mean_, repeated.outcome_mean_)
    if hasattr(model, "mrm"):
        assert_allclose(weighted.mrm(), repeated.mrm(), atol=5e-3, rtol=5e-3)
    if kind == "survival":
        times = np.intersect1d(weighted.baseline_.times, repeated.baseline_.times)[1:]
        assert_allclose(weighted.baseline_.cumulative(times), repeated.baseline_.cumulative(times), rtol=5e-3)


VIEWS, Y = make_views(N, WIDTHS)
IDS = pd.Index([f"s{i}" for i in range(N)])
TABLES = {path: pd.DataFrame(view, IDS) for path, view in VIEWS.items()}


def test_weights_are_matched_by_subject_and_only_their_ratios_matter(tmp_path):
    subjects = pd.DataFrame({"dx": Y, "ipw": 250.0 * COUNTS}, IDS)
    cohort = mvdask.write_cohort(tmp_path / "cohort", TABLES, subjects)
    by_name = StaPLRClassifier(cv=3).fit(cohort, "dx", sample_weight="ipw")
    by_id = StaPLRClassifier(cv=3).fit(TABLES, Y, sample_weight=pd.Series(COUNTS, IDS)[::-1])
    assert_allclose(by_name.predict_proba(cohort), by_id.predict_proba(TABLES), atol=2e-3)
    assert "weighted by ipw" in by_name.describe()
    assert by_name.score(cohort, "dx", "ipw") == pytest.approx(np.average(by_name.predict(cohort) == Y, weights=COUNTS))


def test_the_outcome_of_a_subject_of_weight_zero_does_not_matter():
    weights = np.arange(N) % 5 > 0
    model = StaPLRClassifier(cv=ByPerson())
    fits = (clone(model).fit(VIEWS, y, np.arange(N), sample_weight=weights) for y in (Y, np.where(weights, Y, 1 - Y)))
    assert_allclose(*(fit.predict_proba(VIEWS) for fit in fits), atol=1e-3)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.r_[-9, COUNTS[1:]], "negative for 1 subject: 's0'"),
        (np.r_[1, np.nan, COUNTS[2:]], "missing for 1 subject: 's1'"),
        (np.r_[np.inf, COUNTS[1:]], "must be finite numbers"),
        (np.zeros(N), "zero for every subject"),
        (Y, "class '0' has the weight zero"),
        (COUNTS[1:], "sample_weight has 89 rows"),
        ("ipw", "sample_weight names 'ipw'"),
    ],
    ids=range(7),
)
def test_bad_weights_name_their_cause(weights, message):
    with pytest.raises(InputError, match=message):
        StaPLRClassifier().fit(TABLES, Y, sample_weight=weights)


def test_what_cannot_be_weighted_says_so():
    with pytest.raises(InputError, match="KNeighborsClassifier.. takes no sample_weight"):
        StaPLRClassifier(base={"blood": [Penalty(), KNeighborsClassifier()]}).fit(VIEWS, Y, sample_weight=COUNTS)
    for model in mvdask.CaMCCoClassifier(), mvdask.SMVCCA():
        assert not has_fit_parameter(model, "sample_weight")
        with pytest.raises(InputError, match="cannot use sample_weight"):
            model.fit(VIEWS, Y, sample_weight=COUNTS)
