import numpy as np
import pandas as pd
import pytest
from camcco.oracles import stages
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import StratifiedShuffleSplit

import mvdask
from mvdask import CaMCCoClassifier
from mvdask.cli import main
from mvdask.cohort.chunks import StoredMatrix
from mvdask.cohort.hierarchy import branches_of
from mvdask.models.camcco import components

QUICK = {"cv": 3, "n_repeats": 1}
HOLD_OUT = StratifiedShuffleSplit(1, train_size=0.4, random_state=0)


def rows(views, positions):
    return {path: view.iloc[positions] for path, view in views.items()}


@pytest.mark.parametrize(
    ("parameters", "given"),
    [
        ({}, ()),
        ({"selection": "forward", "standardize": False, "routing": "hard"}, ("groups", "confounds")),
        ({"modalities": 1, "max_rank": 5}, ()),
        ({"fusion": "staplr", "selection": [["csf", "scan/mri"], None]}, ("groups", "covariates")),
    ],
)
def test_evaluate_equals_the_plain_loop(monkeypatch, parameters, given):
    if "max_rank" in parameters:
        monkeypatch.setattr(components, "MOST_GRAM_TRAIN", 10)
    views, y = stages(csf=100)
    views = {"scan/mri": views["mri"], "scan/pet": views["pet"], "csf": views["csf"], "adas_cog": views["adas_cog"]}
    views["csf"].iloc[::9], views["scan/pet"].iloc[::7], views["scan/mri"].iloc[::4, 3] = np.nan, np.nan, np.nan
    age = pd.Series(np.random.default_rng(0).normal(70, 8, len(y)), y.index, name="age")
    extra = {name: pd.Series(np.arange(len(y)) // 2, y.index) if name == "groups" else age for name in given}
    model = CaMCCoClassifier(**QUICK, **parameters)
    result = mvdask.evaluate(model, views, y, cv=3, **extra)
    for fit, (train, test) in enumerate(result.splits()):
        fitted = clone(model).fit(rows(views, train), y, **extra)
        expected = fitted.predict_proba(rows(views, test), extra.get("covariates"), extra.get("confounds"))
        assert_allclose(result.predictions[0, test], expected, atol=1e-4)
        details = result.details["model"]
        assert details["level"].loc[fit, fitted.order_].tolist() == [1, 2, 2]
        used = {*fitted.selected_views_, *branches_of(fitted.selected_views_)}
        assert details["selected"].loc[fit].to_dict() == {node: node in used for node in [*views, "scan"]}


def test_each_comparison_is_the_model_with_other_parameters():
    views, y = stages()
    model = CaMCCoClassifier(["adas_cog", "csf", "mri"], **QUICK)
    result = mvdask.evaluate(model, views, y, cv=HOLD_OUT, compare="all")
    [(train, test)] = HOLD_OUT.split(y, y)
    rivals = {f"only {path}": {"modalities": [path]} for path in model.views} | {
        "all modalities": {"selection": "all"},
        "PCA: all": {"selection": "all", "fusion": "pca"},
        "PCA: selected": {"fusion": "pca"},
        "one-vs-all": {"strategy": "one-vs-all"},
        "one-shot": {"strategy": "one-shot"},
    }
    assert result.models == ["model", *rivals, "binary: AD vs HC", "binary: AD vs MCI", "binary: HC vs MCI"]
    for name, parameters in rivals.items():
        expected = clone(model).set_params(**parameters).fit(rows(views, train), y).predict_proba(rows(views, test))
        assert_allclose(result.predictions_of(name)[0, test], expected, atol=1e-4, err_msg=name)


def test_a_binary_task_is_a_fit_on_its_two_classes():
    views, y = stages()
    model = CaMCCoClassifier(["adas_cog", "csf", "pet"], standardize=False, **QUICK)
    result = mvdask.evaluate(model, views, y, cv=HOLD_OUT, compare="binary")
    [(train, test)] = HOLD_OUT.split(y, y)
    found = result.predictions_of("binary: AD vs MCI")[0, test]
    expected = model.fit(rows(views, train[y.iloc[train] != "HC"]), y).predict_proba(rows(views, test))
    assert_allclose(found[:, [0, 2]], expected, atol=1e-7)
    assert np.isnan(found[:, 1]).all()


def test_more_outer_folds_cost_no_more_reads(tmp_path, monkeypatch):
    views, y = stages()
    cohort = mvdask.write_cohort(tmp_path / "cohort", views, subjects=y.to_frame())
    reads, read = [], StoredMatrix.read
    monkeypatch.setattr(StoredMatrix, "read", lambda *args: reads.append(folds) or read(*args))
    for folds in (2, 5):
        mvdask.evaluate(CaMCCoClassifier(selection="all", **QUICK), cohort, "diagnosis", cv=folds)
    assert reads.count(2) == reads.count(5) > 0


def test_parts_leave_checkpoints_that_combine(tmp_path, monkeypatch):
    views, y = stages()
    model, options = CaMCCoClassifier(**QUICK), {"cv": 2, "compare": "one-shot", "permutations": 1}
    expected = mvdask.evaluate(model, views, y, **options)
    with mvdask.settings(checkpoint=tmp_path):
        for part in (1, 2):
            mvdask.evaluate(model, views, y, part=(part, 2), **options)
        monkeypatch.setattr("mvdask.models.camcco.outer_folds.Search", None)
        found = mvdask.evaluate(model, views, y, **options)
    for name in ("predictions", "comparisons", "null"):
        assert_allclose(found.dataset[name], expected.dataset[name], atol=1e-4)


def test_the_commands(tmp_path, capsys):
    views, y = stages()
    store = str(tmp_path / "cohort.zarr")
    cohort = mvdask.write_cohort(store, views, subjects=y.to_frame())
    options = [store, "--outcome", "diagnosis", "--model", "camcco", "--inner-folds", "2", "--views", "csf", "pet"]
    assert not main(["fit", *options, "--out", f"{tmp_path}/fit"])
    assert "Step 1: HC against AD, MCI" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "fit/summary.csv")["split_off"][0] == "HC"

    assert not main(["predict", f"{tmp_path}/fit", store, "--out", f"{tmp_path}/predictions.csv"])
    expected = CaMCCoClassifier(["csf", "pet"], cv=2).fit(cohort, "diagnosis").predict_proba(cohort)
    assert_allclose(pd.read_csv(tmp_path / "predictions.csv")[["p_AD", "p_HC", "p_MCI"]], expected, atol=1e-6)

    assert not main(["evaluate", *options, "--holdout", "0.6", "--compare", "all", "--out", f"{tmp_path}/evaluation"])
    result = mvdask.load_evaluation(tmp_path / "evaluation")
    assert result.confusion().to_numpy().sum() == 54
    assert result.class_metrics("one-vs-all").at[("HC", "auc"), "mean"] > 0.7


def test_a_separate_test_cohort():
    (views, y), (new, truth) = stages(), stages(seed=1, n_subjects=40)
    new, truth = {path: view.add_prefix("new-", axis=0) for path, view in new.items()}, truth.add_prefix("new-")
    model = CaMCCoClassifier(selection="all", **QUICK)
    result = mvdask.evaluate(model, views, y, test=(new, truth))
    assert_allclose(result.predictions[0, len(y) :], model.fit(views, y).predict_proba(new), atol=1e-4)


def test_the_plan_counts_the_fits_of_staplr_levels():
    views, y = stages()
    fused = mvdask.plan(CaMCCoClassifier(modalities=["csf", "mri"]), views, y, cv=3)
    stacked = mvdask.plan(CaMCCoClassifier(modalities=["csf", "mri"], fusion="staplr"), views, y, cv=3)
    alone = mvdask.plan(mvdask.StaPLRClassifier(["csf", "mri"], cv=5), views, y, cv=3)
    assert stacked.views["fits"].sum() == alone.views["fits"].sum() > fused.views["fits"].sum()
    assert stacked.seconds > fused.seconds
