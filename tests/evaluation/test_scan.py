"""Many outcomes on one cohort: each is what `evaluate` gives, and the table, files and report say so."""

import json
import re
import shlex
from pathlib import Path
from unittest import mock

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from cohorts import make_views
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

import mvdask
from mvdask import report
from mvdask.cli import main
from mvdask.cohort.inputs import from_cohort
from mvdask.engine import staging
from mvdask.engine.scaled_view import ScaledView
from mvdask.evaluation.scan import running as scanning
from mvdask.evaluation.scan.outcomes import OutcomeChoice, matching, suited_comparisons
from mvdask.evaluation.scan.saving import outcome_folders

N = 60
MARKUP = "=<b>$x$ [mg]"
MODEL = mvdask.StaPLRClassifier(cv=2, pos_label="AD")
OPTIONS = {"cv": 3, "covariates": ["age"], "by": "sex"}
FITTED = ["diagnosis", MARKUP, "age"]
UNFITTED = ["constant", "rare", "nobody", "infinite"]


@pytest.fixture(scope="module")
def study():
    views, y = make_views(N, {"mri": 70, "blood": 3})
    rng = np.random.default_rng(1)
    place = np.arange(N)
    variables = {
        "diagnosis": pd.Series(np.where(y, "AD", "CN")).mask(place % 10 == 0),
        MARKUP: pd.Series(views["blood"].mean(axis=1) + rng.normal(size=N)).mask(place >= N - 2),
        "age": rng.normal(60, 5, N),
        "sex": np.resize(["F", "M"], N),
        "stage": np.resize(["I", "II", "III"], N),
        "visits": rng.poisson(1, N).clip(0, 3),
        "constant": 1,
        "rare": (place < 2).astype(int),
        "nobody": np.nan,
        "infinite": np.where(place == 7, np.inf, place),
    }
    return views, pd.DataFrame(variables).set_axis([f"id{i:02}" for i in place])


@pytest.fixture(scope="module")
def store(study, tmp_path_factory):
    path = tmp_path_factory.mktemp("scan") / "cohort.zarr"
    views, table = study
    mvdask.write_cohort(path, views, table.drop(columns="infinite"))
    return path


@pytest.fixture(scope="module")
def cohort(store, study):
    cohort = mvdask.open_cohort(store)
    cohort["infinite"] = cohort["age"].copy(data=study[1]["infinite"].to_numpy())
    return cohort


@pytest.fixture(scope="module")
def scan(cohort):
    return mvdask.scan(MODEL, cohort, FITTED + UNFITTED, **OPTIONS)


def assert_same(ours, theirs):
    assert ours.dataset.indexes["subject"].equals(theirs.dataset.indexes["subject"])
    np.testing.assert_allclose(ours.predictions, theirs.predictions, atol=0.005)
    pd.testing.assert_frame_equal(ours.comparison(), theirs.comparison(), atol=0.01)
    pd.testing.assert_series_equal(ours.importance()["p"], theirs.importance()["p"], atol=0.01)


def counting_evaluations():
    return mock.patch.object(scanning, "evaluate", wraps=scanning.evaluate)


@pytest.mark.parametrize(("name", "model"), [("diagnosis", MODEL), (MARKUP, mvdask.StaPLRRegressor(cv=2))])
def test_an_outcome_is_what_evaluate_gives_on_its_subjects(scan, cohort, study, name, model):
    alone = mvdask.evaluate(model, cohort.sel(subject=study[1][name].dropna().index), name, **OPTIONS)
    assert_same(scan[name], alone)
    row = scan.table().loc[name]
    assert row["subjects"] == study[1][name].count()
    assert list(row[["score", "low", "high"]]) == list(scan[name].metrics().iloc[0][["mean", "low", "high"]])


def test_a_cluster_gives_the_local_scan_and_leaves_checkpoints(scan, cohort, on_cluster, tmp_path):
    names = ["diagnosis", MARKUP, "infinite"]
    with mvdask.settings(checkpoint=tmp_path):
        with on_cluster():
            remote = mvdask.scan(MODEL, cohort, names, **OPTIONS)
        with counting_evaluations() as evaluate:
            resumed = mvdask.scan(MODEL, cohort, list(remote), **OPTIONS)
    assert list(remote) == names[:2] and "finite" in remote.table().at["infinite", "reason"]
    assert evaluate.call_count == 0 and resumed.table()["score"].equals(remote.table()["score"].dropna())
    for name in remote:
        assert_same(remote[name], scan[name])


def test_an_outcome_is_not_its_own_covariate(scan):
    assert scan["age"].record["covariates"] == []
    assert scan["age"].score() < 0.3
    assert scan["diagnosis"].record["covariates"] == ["age"]


def test_an_outcome_that_cannot_be_fitted_gets_a_row(scan):
    reasons = scan.table()["reason"].dropna()
    assert list(scan) == FITTED and list(reasons.index) == UNFITTED
    for reason, words in zip(reasons, ["same value", "class has fewer", "Fewer than 5", "finite"]):
        assert words in reason
    assert "rare" not in scan
    with pytest.raises(mvdask.InputError, match="could not be fitted. A class"):
        scan["rare"]


def test_an_outcome_is_not_predicted_from_itself_nor_from_its_own_folds(study):
    table = study[1]
    views = {"clinic": pd.DataFrame({"age": table["age"].round(2), "sex": table["sex"].eq("F") + 1.0})}
    scan = mvdask.scan(MODEL, views, table[["age", "sex", "stage"]], leave_out=table["stage"])
    assert list(scan.table()["reason"].str[:15]) == ["It is a feature", "It is a feature", "It sets the out"]
    later = mvdask.scan(MODEL, views, table[["age"]] + np.resize([-3, 3], (N, 1)), cv=2)
    assert list(later) == ["age"]


def test_p_agrees_with_the_intervals_and_q_is_benjamini_hochbergs(scan):
    table = scan.table().dropna(subset="p").sort_values("p")
    clear = (table["low"] > table["metric"].map({"fold_auc": 0.5, "fold_r2": 0})) & ~(table["gain_low"] <= 0)
    assert list(table["p"] < 0.05) == list(clear) and 0 < clear.sum() < len(table)
    assert list(table["q"]) == pytest.approx([min(table["p"].iloc[k:] * 3 / np.arange(k + 1, 4)) for k in range(3)])
    result = scan[MARKUP]
    tests = 0.05 / table.at[MARKUP, "p"]
    gain = result.estimate().minus(result.estimate("covariates alone"), tests)
    assert min(result.estimate().interval(tests).low, gain.low) == pytest.approx(0, abs=1e-4)


def test_a_breakdown_does_not_widen_the_gain(scan, cohort):
    plain = mvdask.scan(MODEL, cohort, MARKUP, cv=3, covariates=["age"])
    only_comparison = plain[MARKUP].comparison().loc["covariates alone", ["difference_high", "difference_low"]]
    assert list(scan.table().loc[MARKUP, ["gain_low", "gain_high"]]) == pytest.approx(list(-only_comparison), abs=1e-3)


def test_the_summary_cautions_on_sites_and_absent_views(scan, tmp_path):
    rng = np.random.default_rng(0)
    site = np.arange(N) % 2
    scanned = np.arange(N) < N // 2
    views = {"mri": rng.normal(site[:, None], size=(N, 3)), "pet": rng.normal(size=(N, 2))}
    views["pet"][~scanned] = np.nan
    outcomes = {"memory": rng.normal(5 * site), "mood": rng.normal(5 * scanned)}
    cohort = mvdask.write_cohort(tmp_path / "c", views, pd.DataFrame({"site": np.array(["a", "b"])[site], **outcomes}))
    text = mvdask.scan(MODEL, cohort, list(outcomes), cv=4).describe()
    assert "Caution: site predicts memory by itself" in text and "which views are absent predicts mood." in text
    assert "Caution" not in scan.describe()


def test_what_only_a_covariate_predicts_is_no_finding():
    rng = np.random.default_rng(0)
    age = rng.normal(size=(N, 1))
    outcomes = pd.DataFrame(rng.normal(2 * age, size=(N, 6)))
    table = mvdask.scan(MODEL, {"mri": rng.normal(age, size=(N, 4))}, outcomes, cv=5, covariates=age).table()
    assert (table["low"] > 0).all() and (table["q"] > 0.05).all()


@pytest.mark.parametrize(
    ("model", "name", "kind", "parameters"),
    [
        (mvdask.StaPLRClassifier(stack_on="response"), "age", "StaPLRRegressor", {"stack_on": "response"}),
        (mvdask.StaPLRRegressor(views="mri", cv=4), "diagnosis", "StaPLRClassifier", {"views": "mri", "cv": 4}),
        (mvdask.StaPLRRegressor(), "rare", "StaPLRClassifier", {}),
        (mvdask.StaPLRRegressor(family="poisson"), "visits", "StaPLRRegressor", {"family": "poisson"}),
        (mvdask.ElasticNetClassifier(l1_ratios=[1]), "age", "ElasticNetRegressor", {"l1_ratios": [1]}),
        (mvdask.CaMCCoClassifier(random_state=3), "age", "StaPLRRegressor", {"random_state": 3}),
        (mvdask.ElasticNetClassifier(pos_label="AD"), "sex", "ElasticNetClassifier", {"pos_label": None}),
        (mvdask.ElasticNetClassifier(), "stage", "ElasticNetClassifier", {}),
        (mvdask.StaPLRRegressor(cv=4), "stage", "StaPLRClassifier", {"cv": 4}),
        (mvdask.CaMCCoClassifier(), "visits", "CaMCCoClassifier", {}),
    ],
)
def test_each_outcome_gets_an_estimator_of_its_type(cohort, model, name, kind, parameters):
    [outcome] = OutcomeChoice.of(model, name).on(from_cohort(cohort))
    assert type(outcome.model).__name__ == kind
    assert parameters.items() <= outcome.model.get_params().items()


def test_a_dict_names_estimators_in_either_place(cohort):
    counts = mvdask.StaPLRRegressor(family="poisson")
    data = from_cohort(cohort)
    for choice in (
        OutcomeChoice.of({"v*": MODEL, "visits": counts}, None),
        OutcomeChoice.of(MODEL, {"visits": counts}),
    ):
        assert [(outcome.name, outcome.model) for outcome in choice.on(data)] == [("visits", counts)]


def test_patterns_keep_their_order_and_a_name_stands_for_itself():
    names = ["icd_1", "bmi [kg]", "bmi k", "icd_2"]
    assert matching(["bmi [kg]", "icd_2", "icd_*"], names) == ["bmi [kg]", "icd_2", "icd_1"]


def test_each_outcome_gets_the_comparisons_that_suit_it(cohort):
    classes, number = OutcomeChoice.of(MODEL, ["diagnosis", "age"]).on(from_cohort(cohort))
    asked = ["flat", "elastic-net", "covariates", "pca", "misspelt", {"other": mvdask.StaPLRClassifier()}]
    assert suited_comparisons(asked, number, False) == ["flat", "elastic-net", "misspelt", {}]
    *names, rivals = suited_comparisons(asked, classes, True)
    assert names == ["flat", "elastic-net", "covariates", "misspelt"] and rivals["other"].pos_label == "AD"


@pytest.mark.parametrize(
    ("outcomes", "options", "message"),
    [
        ("icd_*", {}, "No outcome is called"),
        ([], {}, "Give the outcomes"),
        ("age", {"covariates": "height"}, "no such subject variable"),
        (["age", "sex", "rare"], {"repeats": 0}, "repeats must be"),
        ("age", {"part": (1, 2)}, "no folder"),
    ],
)
def test_a_mistake_in_the_call_is_an_error_and_not_a_row(cohort, outcomes, options, message):
    with pytest.raises(mvdask.InputError, match=message):
        mvdask.scan(MODEL, cohort, outcomes, **options)


def test_positions_refer_to_all_subjects_and_a_matrix_is_staged_once(study, monkeypatch):
    views, table = study
    X = np.hstack([views["mri"][:, :2], views["blood"]])
    model = mvdask.StaPLRRegressor(["a", "a", "b", "b", "b"], cv=2)
    outcomes = table[[MARKUP, "age"]].reset_index(drop=True).mask(lambda frame: frame.index.to_series() < 5, axis=0)
    splits = list(KFold(2).split(X))
    monkeypatch.setattr(staging, "SMALL_BYTES", 0)
    with mock.patch.object(staging, "write_data", wraps=staging.write_data) as write:
        scan = mvdask.scan(model, da.from_array(X), outcomes, splits, confounds=table["visits"].to_numpy() / 2)
    assert write.call_count == 1
    train, test = np.arange(30, N), np.arange(5, 30)
    by_hand = clone(model).fit(X[train], outcomes["age"].to_numpy()[train], confounds=table["visits"].iloc[train] / 2)
    expected = by_hand.predict(X[test], confounds=table["visits"].iloc[test] / 2)
    np.testing.assert_allclose(scan["age"].predictions.sel(subject=test)[0, :, 0], expected, rtol=1e-3)
    assert len(scan["age"].model.predict(X, confounds=np.zeros(N))) == N


@pytest.mark.parametrize("stored", [False, True])
def test_one_gram_serves_all_outcomes(stored, tmp_path):
    views, y = make_views(150, {"v": 900})
    rng = np.random.default_rng(0)
    outcomes = pd.DataFrame({"disease": y, "trait": y + rng.normal(size=150)}).mask(rng.random((150, 2)) < 0.1)
    X = mvdask.write_cohort(tmp_path / "c", views) if stored else views
    model = mvdask.StaPLRClassifier(base=mvdask.Penalty(lambdas=[3.0]), meta=mvdask.Penalty(lambdas=[0.01]), cv=2)
    counting = mock.patch.object(ScaledView, "gram", autospec=True, side_effect=ScaledView.gram)
    with mvdask.settings(form="shared"), counting as gram:
        scan = mvdask.scan(model, X, outcomes, cv=5)
    assert sum(call.args[0].shape[1] for call in gram.call_args_list) == 900 and len(scan) == 2
    assert scan.table().at["disease", "positive"] == "1"
    has_it = outcomes["disease"].notna().to_numpy()
    with mvdask.settings(form="gram"):
        alone = mvdask.evaluate(model, {"v": views["v"][has_it]}, y[has_it], cv=5)
    np.testing.assert_allclose(scan["disease"].predictions, alone.predictions, atol=1e-3)


def test_a_table_of_outcomes_is_matched_by_id_and_may_lack_subjects(cohort, study):
    shuffled = study[1][["age"]].iloc[10:].sample(frac=1, random_state=0)
    [outcome] = OutcomeChoice.of(MODEL, shuffled).on(from_cohort(cohort))
    pd.testing.assert_series_equal(outcome.values, study[1]["age"].iloc[10:], check_names=False, check_index_type=False)
    with pytest.raises(mvdask.InputError, match="same ids"):
        OutcomeChoice.of(MODEL, shuffled.reset_index(drop=True)).on(from_cohort(cohort))


@pytest.mark.parametrize(("count", "left"), [(2, 0), (4, 1)])
def test_parts_leave_work_that_one_call_combines(cohort, scan, tmp_path, count, left):
    with mvdask.settings(checkpoint=tmp_path):
        for number in range(1, count + 1):
            assert mvdask.scan(MODEL, cohort, FITTED, part=(number, count), **OPTIONS) is None
        with counting_evaluations() as evaluate:
            combined = mvdask.scan(MODEL, cohort, FITTED, **OPTIONS)
    assert evaluate.call_count == left  # With four parts, two have shared the first outcome's fits.
    for name in FITTED:
        assert_same(combined[name], scan[name])


class OwnRidge(Ridge):
    """A learner that no file may name unasked."""


class FussyRidge(Ridge):
    def fit(self, X, y):
        if y.mean() > 1000:
            raise RuntimeError("too large")
        return super().fit(X, y)


def test_a_learner_that_fails_on_one_outcome_does_not_stop_the_rest(study):
    views, table = study
    outcomes = pd.DataFrame({"days": table["age"] * 365, "years": table["age"]})
    scan = mvdask.scan(mvdask.StaPLRRegressor(cv=2, base=FussyRidge()), {"blood": views["blood"]}, outcomes, cv=2)
    assert list(scan) == ["years"] and "too large" in scan.table().at["days", "reason"]


def test_a_checkpoint_serves_only_the_same_question(study, tmp_path):
    views, table = study
    X = {"blood": views["blood"]}
    ages = table[["age"]]
    model = mvdask.StaPLRRegressor(cv=2)
    custom = mvdask.StaPLRRegressor(cv=2, base=OwnRidge())
    calls = [(model, X, ages), (model, X, ages), (model, X, ages + 1), (model, {"blood": -X["blood"]}, ages)]
    counts = []
    with mvdask.settings(checkpoint=tmp_path), counting_evaluations() as evaluate:
        for call in [*calls, (custom, X, ages), (custom, X, ages)]:
            assert list(mvdask.scan(*call, cv=2)) == ["age"]
            counts.append(evaluate.call_count)
    assert counts == [1, 1, 2, 3, 4, 5]


def test_a_saved_scan_opens_whole_and_replaces_an_earlier_one(scan, tmp_path):
    scan.save(tmp_path)
    loaded = mvdask.load_scan(tmp_path)
    pd.testing.assert_frame_equal(loaded.table(), scan.table())
    pd.testing.assert_frame_equal(loaded.importance("mrm"), scan.importance("mrm"))
    (tmp_path / "outcomes/diagnosis/notes.txt").write_text("mine")
    mvdask.Scan({"age": scan["age"]}).save(tmp_path)
    assert [path.parent.name for path in tmp_path.rglob("evaluation.npz")] == ["age"]
    assert (tmp_path / "outcomes/diagnosis/notes.txt").exists()
    header = json.loads((tmp_path / "scan.json").read_text())
    for change, message in [({"mvdask_scan_format": 99}, "newer format"), ({"outcomes": 3}, "damaged")]:
        (tmp_path / "scan.json").write_text(json.dumps(header | change))
        with pytest.raises(mvdask.StoreError, match=message):
            mvdask.load_scan(tmp_path)


def test_every_outcome_has_a_folder_of_its_own():
    folders = outcome_folders(["bmi", "Age", "age", "../x", "__/x", "é" * 300, ""])
    assert folders["bmi"] == "outcomes/bmi" and len({folder.lower() for folder in folders.values()}) == 7
    assert all(re.fullmatch(r"outcomes/[\w-]{1,60}(\.\w{8})?", folder, re.ASCII) for folder in folders.values())


def test_the_report_keeps_text_as_text_and_hides_small_counts(scan, tmp_path):
    page = Path(report.write_report(scan, tmp_path)).read_text()
    assert "=&lt;b&gt;$x$ [mg]" in page and "<b>$x$" not in page
    assert "=&lt;b&gt;$x$ [mg]" in (tmp_path / "report-figures/signal.svg").read_text()
    assert "<td>&gt;55</td>" in page and "<td>58</td>" not in page  # Two subjects lack that outcome.
    assert "finite numbers" not in page  # That reason quotes a subject's value.
    numbers = pd.read_csv(tmp_path / "report-figures/outcomes.csv", index_col=0)
    assert np.isnan(numbers.at[f"'{MARKUP}", "subjects"]) and "finite" not in numbers.at["infinite", "reason"]
    drawn = pd.read_csv(tmp_path / "report-figures/signal.csv", index_col=0)
    assert drawn.at["diagnosis", "blood"] == pytest.approx(scan["diagnosis"].importance().at["blood", "p"])


def test_the_command_gives_what_python_gives_and_guards_its_folder(store, scan, tmp_path, capsys):
    def run(options):
        common = f"--inner-folds 2 --folds 3 --covariates age --by sex --out {tmp_path}"
        return main(["scan", str(store), *shlex.split(f"{options} {common}")])

    first = "--outcomes 'diag*' rare --positive AD --estimator 'visits=StaPLRRegressor(family=poisson, cv=2)'"
    assert run(f"{first} --part 1/2") == 0 and not (tmp_path / "scan.csv").exists()
    assert run(first) == 0 and "'rare' was not fitted" in capsys.readouterr().err
    assert_same(mvdask.load_scan(tmp_path)["diagnosis"], scan["diagnosis"])
    table = pd.read_csv(tmp_path / "scan.csv", index_col=0)
    assert table.at["diagnosis", "positive"] == "AD" and table.at["visits", "kind"] == "poisson"
    assert run("--outcomes sex") == 1 and "holds a run with another" in capsys.readouterr().err
    assert run("--outcomes sex --positive f --overwrite") == 1 and "not a class of any" in capsys.readouterr().err
    (tmp_path / "outcomes/visits/report.html").write_text('<meta name="generator" content="mvdask">')
    (tmp_path / "outcomes/visits/notes.txt").write_text("mine")
    assert run("--outcomes rare --overwrite") == 1  # Nothing could be fitted.
    assert [path.name for path in (tmp_path / "outcomes").rglob("*.*")] == ["notes.txt"]
