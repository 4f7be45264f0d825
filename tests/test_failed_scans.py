"""Failed scans, other units and scan types that were never collected, in every model."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from cohorts import rows_of
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold

import mvdask
from mvdask import CaMCCoClassifier, ElasticNetClassifier, InputError, StaPLRClassifier, evaluate
from mvdask.models.analysis import OuterFold
from mvdask.models.screening import screen_folds, screen_new, screen_training

MODELS = {
    "staplr": StaPLRClassifier(cv=3),
    "net": ElasticNetClassifier(cv=3, l1_ratios=[0.5], n_lambdas=8),
    "camcco": CaMCCoClassifier(cv=3, n_repeats=1, selection="all"),
    "camcco on staplr": CaMCCoClassifier(cv=3, n_repeats=1, fusion="staplr"),
}
STAPLR = MODELS["staplr"]


def cohort(n, seed):
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 2
    thickness = 2.5 + 0.1 * (rng.normal(size=(n, 20)) - 0.4 * y[:, None])
    return {"thickness": thickness, "blood": 50 + 10 * (rng.normal(size=(n, 5)) + 0.5 * y[:, None])}, y


def with_rows(views, rows, factor):
    thickness = views["thickness"].copy()
    thickness[rows] *= factor
    return views | {"thickness": thickness}


VIEWS, Y = cohort(200, seed=0)
NEW, NEW_Y = cohort(300, seed=1)
FAILED = with_rows(VIEWS, [0], 0)


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return clone(MODELS[request.param]).fit(FAILED, Y)


def test_a_failed_scan_is_an_absent_view_in_fitting(model):
    without = clone(model).fit(with_rows(VIEWS, [0], np.nan), Y)
    assert_array_equal(model.predict_proba(NEW), without.predict_proba(NEW))
    clean = clone(model).fit(VIEWS, Y)
    aucs = [roc_auc_score(NEW_Y, fit.predict_proba(NEW)[:, 1]) for fit in (model, clean)]
    assert aucs[0] == pytest.approx(aucs[1], abs=0.02)
    assert model.failed_scans_ == {"thickness": [0]} and model.inputs_["failed_scans"] == {"thickness": 1}
    assert "1 subject in thickness" in model.describe()


def test_a_failed_scan_is_an_absent_view_in_prediction_and_is_flagged(model, tmp_path):
    model.save(tmp_path)
    table = mvdask.load_model(tmp_path).prediction_table(with_rows(NEW, [3], 0))
    absent = model.prediction_table(with_rows(NEW, [3], np.nan))
    pd.testing.assert_frame_equal(table.drop(columns="out_of_range"), absent.drop(columns="out_of_range"))
    assert table.query("out_of_range != ''")["out_of_range"].to_dict() == {3: "thickness"}
    with pytest.warns(UserWarning, match="1 subject far outside the training range in 'thickness'"):
        model.predict(rows_of(with_rows(NEW, [3], 0), [3]))


@pytest.mark.parametrize("factor", [0.1, 1000])
def test_other_units_are_refused_by_view(model, factor):
    with pytest.raises(InputError, match="View 'thickness' lies far outside"):
        model.predict(with_rows(NEW, slice(None), factor))


def test_an_ordinary_new_site_passes(model):
    shifted = NEW | {"thickness": 2.5 + 1.3 * (NEW["thickness"] - 2.5) + 0.2}
    assert (model.prediction_table(shifted)["out_of_range"] == "").all()


def test_a_cohort_may_declare_a_scan_type_absent_but_not_misspell_it(model):
    expected = model.predict_proba(with_rows(NEW, slice(None), np.nan))
    assert_allclose(model.predict_proba(NEW | {"thickness": None}), expected)
    with pytest.raises(InputError, match="needs the views 'thickness'.*declare it absent"):
        model.predict({"thicknes": NEW["thickness"], "blood": NEW["blood"]})


@pytest.mark.parametrize("name", MODELS)
def test_evaluate_equals_the_loop_where_folds_disagree_on_what_failed(name):
    # Fourteen doubled rows are too many to be accidents in the second training set, but not in the first.
    views = with_rows(with_rows(rows_of(VIEWS, slice(120)), slice(14), 2), [100], 0)
    splits = [(np.arange(10, 90), np.r_[:10, 90:120]), (np.arange(80), np.arange(80, 120))]
    result = evaluate(MODELS[name], views, Y[:120], splits)
    failed = []
    for repeat, (train, test) in enumerate(splits):
        fitted = clone(MODELS[name]).fit(rows_of(views, train), Y[train])
        expected = fitted.prediction_table(rows_of(views, test))["p_1"]
        assert_allclose(result.predictions[repeat, test, 1], expected, atol=1e-3)
        failed.append(len(fitted.failed_scans_.get("thickness", [])))
    assert failed == [4, 0]


def test_evaluate_counts_and_names_failed_scans_and_scores_as_without_them():
    result = evaluate(STAPLR, FAILED, Y, cv=4)
    assert result.score() == pytest.approx(evaluate(STAPLR, VIEWS, Y, cv=4).score(), abs=0.02)
    assert result.record["failed_scans"] == result.record["out_of_range"] == {"thickness": 1}
    assert result.tables["out_of_range"].to_numpy().tolist() == [[0, "thickness", True]]


def test_evaluate_goes_on_with_a_test_cohort_in_other_units_or_without_a_scan_type():
    centimetres = evaluate(STAPLR, VIEWS, Y, test=(with_rows(NEW, slice(None), 0.1), NEW_Y))
    absent = evaluate(STAPLR, VIEWS, Y, test=(NEW | {"thickness": None}, NEW_Y))
    assert centimetres.record["out_of_range"] == {"thickness": 300} and absent.record["out_of_range"] == {}
    assert_allclose(centimetres.predictions, absent.predictions, atol=1e-3)


def test_a_store_on_a_cluster_gives_the_same(on_cluster, tmp_path):
    table = pd.DataFrame({"y": Y}, [f"s{i}" for i in range(200)])
    store = mvdask.write_cohort(tmp_path / "cohort", FAILED, table)
    expected = evaluate(STAPLR, FAILED, Y, cv=2)
    with on_cluster():
        result = evaluate(STAPLR, store, "y", cv=2)
        flags = result.model.prediction_table(store)["out_of_range"]
    assert_allclose(result.predictions, expected.predictions, atol=1e-3)
    assert result.model.failed_scans_ == {"thickness": ["s0"]} and flags[flags != ""].index.tolist() == ["s0"]


def test_the_published_scaling_keeps_a_failed_scan_but_still_reports_it():
    model = StaPLRClassifier(cv=3, standardize=True).fit(rows_of(FAILED, slice(100)), Y[:100])
    assert model.nodes_.at["thickness", "absent"] == 0 and model.failed_scans_ == {}
    assert model.inputs_["out_of_range"] == {"thickness": 1}


def test_a_covariate_in_other_units_is_flagged():
    age = pd.DataFrame({"age": np.random.default_rng(0).normal(70, 8, 200)})
    model = clone(STAPLR).fit(VIEWS, Y, covariates=age)
    age.loc[5] *= 12
    assert model.prediction_table(VIEWS, age).query("out_of_range != ''")["out_of_range"].to_dict() == {5: "age"}


def test_dask_inputs_give_the_same_table():
    views = with_rows(with_rows(NEW, [1], np.nan), [2], 0)
    model = clone(STAPLR).fit(VIEWS, Y)
    lazy = {path: da.from_array(view, chunks=100) for path, view in views.items()}
    pd.testing.assert_frame_equal(model.prediction_table(lazy), model.prediction_table(views))
    assert model.coverage(lazy)["views_used"][:4].tolist() == [2, 1, 1, 2]


def test_no_site_of_a_real_cohort_is_out_of_range_of_the_others(shared):
    folder = shared / "data" / "abide1"
    subjects = pd.read_csv(folder / "subjects.csv", index_col=0)
    names = ["fmri_amplitude", "smri_aseg_volume", "smri_desikan_thickness"]
    analysis = STAPLR.read_analysis({n: pd.read_csv(folder / f"{n}.csv", index_col=0) for n in names}, subjects.outcome)
    site = subjects["site"][analysis.data.subjects].to_numpy()
    flagged = 0
    for name in np.unique(site):
        ranges, _ = screen_training(analysis.take(np.flatnonzero(site != name)), STAPLR.screening_rule())
        flagged += sum(map(len, screen_new(analysis.data.take(np.flatnonzero(site == name)), ranges).failed.values()))
    assert flagged <= 2


def test_a_test_row_has_no_say_in_what_counts_as_failed():
    folds = [OuterFold(*split) for split in KFold(2).split(Y)][:1]
    wild = with_rows(with_rows(VIEWS, slice(100), 3), [150], 3)
    [screening] = screen_folds(STAPLR.read_analysis(wild, Y), folds, STAPLR.screening_rule())
    assert screening.failed["thickness"].tolist() == [*range(100), 150]


def test_leaving_unselected_views_out_changes_nothing():
    noise = np.random.default_rng(5).normal(size=(200, 6))
    views = {"mri/thickness": with_rows(VIEWS, slice(30), np.nan)["thickness"], "mri/noise": noise}
    model = clone(STAPLR).fit(views, Y)
    assert model.selected_views_ == ["mri/thickness"]
    assert_array_equal(model.predict_proba({"mri/thickness": views["mri/thickness"]}), model.predict_proba(views))
