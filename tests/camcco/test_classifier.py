import io

import numpy as np
import pandas as pd
import pytest
from camcco.oracles import stages
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import LeaveOneOut
from sklearn.utils.estimator_checks import check_estimator

import mvdask
from mvdask import SMVCCA, CaMCCoClassifier, InputError, StaPLRClassifier

QUICK = {"cv": 3, "n_repeats": 1}
STRATEGIES = [{"strategy": name} for name in ("cascade", "one-vs-all", "one-shot", "one-vs-one")]
VARIANTS = [*STRATEGIES, {"routing": "hard"}, {"fusion": "staplr"}]


@pytest.mark.parametrize("estimator", [CaMCCoClassifier(**QUICK), SMVCCA(**QUICK)], ids=lambda e: type(e).__name__)
def test_estimator_checks(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_a_subject_with_no_view_gets_the_base_rates(variant):
    views, y = stages()
    for number, view in enumerate(views.values()):
        view.iloc[[0, 1 + number, 20 + number]] = np.nan
    probabilities = CaMCCoClassifier(**QUICK, **variant).fit(views, y).predict_proba(views)
    assert_allclose(probabilities[0], y.value_counts(normalize=True).sort_index())
    assert_allclose(probabilities.sum(axis=1), 1)
    assert np.mean(np.unique(y)[probabilities.argmax(axis=1)] == y) > 0.65


@pytest.mark.parametrize("fusion", ["smvcca", "staplr"])
def test_a_saved_model_needs_only_its_tests_and_holds_no_subject(tmp_path, fusion):
    views, y = stages(n_subjects=97)
    model = CaMCCoClassifier(**QUICK, fusion=fusion, selection=[["csf", "mri"], ["adas_cog", "pet"]]).fit(views, y)
    model.save(tmp_path)
    loaded = mvdask.load_model(tmp_path)
    needed = {path: views[path].iloc[:, ::-1] for path in loaded.selected_views_}
    assert "plasma" not in needed
    assert_allclose(loaded.predict_proba(needed), model.predict_proba(views))
    assert loaded.describe() == model.describe()
    with np.load(io.BytesIO((tmp_path / "model.npz").read_bytes())) as arrays:
        assert not {97, model.summary().at[2, "subjects"]} & {size for a in arrays.values() for size in a.shape}


def test_view_order_and_threads_do_not_matter():
    views, y = stages()
    with mvdask.settings(workers=1):
        expected = CaMCCoClassifier(n_repeats=2).fit(views, y).predict_proba(views)
    with mvdask.settings(workers=3):
        found = CaMCCoClassifier(n_repeats=2).fit(dict(reversed(views.items())), y).predict_proba(views)
    assert_array_equal(found, expected)


def test_a_cluster_gives_the_same(tmp_path, on_cluster, monkeypatch):
    views, y = stages(csf=150)
    cohort, model = mvdask.write_cohort(tmp_path / "cohort", views, subjects=y.to_frame()), CaMCCoClassifier(**QUICK)
    expected = mvdask.evaluate(model, cohort, "diagnosis", cv=2)
    probabilities = expected.model.predict_proba(cohort)
    with on_cluster():
        monkeypatch.setattr("mvdask.cohort.chunks.StoredMatrix.read", None)  # in this process only
        found = mvdask.evaluate(model, cohort, "diagnosis", cv=2)
        assert_allclose(found.model.predict_proba(cohort), probabilities, atol=1e-9)
    assert_allclose(found.predictions, expected.predictions, atol=1e-9)


def test_staplr_levels_are_staplr_models_with_an_mrm():
    views, y = stages()
    stacker = StaPLRClassifier(cv=3)
    model = CaMCCoClassifier(**QUICK, fusion=stacker, order=["HC", "AD"]).fit(views, y)
    ill = y != "HC"
    second = stacker.fit({path: view[ill] for path, view in views.items()}, y[ill] == "AD")
    pd.testing.assert_series_equal(model.mrm()[2], second.mrm(), check_names=False)
    probabilities = model.predict_proba(views)
    assert_allclose(probabilities[:, 0] / (1 - probabilities[:, 1]), second.predict_proba(views)[:, 1])


@pytest.mark.parametrize("selection", ["ranked", "forward", "all"])
def test_three_subjects_in_a_class_and_views_that_say_nothing(selection):
    views, y = stages()
    kept = y.index[(y != "HC") | (y == "HC").cumsum().le(3)]
    views = {"adas_cog": views["adas_cog"], "constant": views["pet"] * 0 + 0.1, "empty": views["csf"] * np.nan}
    views["rare"] = views["adas_cog"].loc[kept[:1]]
    views = {path: view.reindex(kept) for path, view in views.items()}
    model = CaMCCoClassifier(n_repeats=1, selection=selection).fit(views, y)
    assert model.summary()["auc"].min() > 0.7
    assert np.isfinite(model.predict_proba(views)).all()
    assert "empty" not in model.selected_views_


def test_shows_its_steps_and_keeps_names_as_text():
    views, y = stages()
    views["<b>"] = views.pop("pet")
    model = CaMCCoClassifier(**QUICK, order=["HC"], selection=[["adas_cog", "csf"], ["adas_cog", "<b>"]]).fit(views, y)
    assert "Step 1: HC against AD, MCI\n    tests: adas_cog, csf\n" in model.describe()
    assert "tests: <b>, adas_cog (new: <b>)" in model.describe()
    assert "Not needed: apoe, mri, plasma." in model.describe()
    assert "&lt;b&gt;" in model._repr_html_() and "<b>" not in model._repr_html_()
    assert list(model.weights("csf", level=1).index) == list(views["csf"])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"order": ["HC", "HC"]}, "different classes"),
        ({"order": ["healthy"]}, "different classes"),
        ({"order": ["HC"], "strategy": "one-shot"}, "belong to a cascade"),
        ({"selection": ["csf", "pet"]}, "for each of the 2 levels"),
        ({"selection": [["csf"], ["eeg"]]}, "selection names 'eeg'"),
        ({"selection": "best"}, "'forward'"),
        ({"modalities": ["/", "csf"]}, "lies within"),
        ({"modalities": 0}, "depth"),
        ({"shrinkage": 2}, "from 0 to 1"),
        ({"n_components": [1, 0]}, "n_components"),
        ({"n_repeats": 0}, "n_repeats"),
        ({"fusion": "staplr", "strategy": "one-shot"}, "cannot be one-shot"),
        ({"cv": LeaveOneOut()}, "every class on both sides"),
    ],
)
def test_bad_settings_are_named(parameters, message):
    with pytest.raises(InputError, match=message):
        CaMCCoClassifier(**parameters).fit(*stages())


def test_bad_data_is_named():
    views, y = stages()
    with pytest.raises(InputError, match="'rare' of 'diagnosis' has 2 training subjects"):
        CaMCCoClassifier().fit(views, y.mask(np.arange(len(y)) < 2, "rare"))
    with pytest.raises(InputError, match="'HC' of 'diagnosis' lies in a single group"):
        CaMCCoClassifier().fit(views, y, groups=np.where(y == "HC", -1, np.arange(len(y))))
    with pytest.raises(InputError, match="no place for covariates"):
        CaMCCoClassifier().fit(views, y, covariates=np.arange(len(y)))
    for path in ("csf", "mri"):
        with pytest.raises(InputError, match=f"'{path}'.*infinit"):
            CaMCCoClassifier().fit(views | {path: views[path].mask(views[path] > 2, np.inf)}, y)
