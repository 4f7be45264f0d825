"""The report of a rare outcome, a number, a time to an event, several classes and a validation."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import recall_score
from sksurv.nonparametric import kaplan_meier_estimator

import mvdask
from mvdask import report
from mvdask.report import canvas
from mvdask.report.cautions import cautions
from mvdask.report.methods import methods

N = 900


def simulated(seed):
    rng = np.random.default_rng(seed)
    ids = pd.Index([f"patient-{seed}-{i}" for i in range(N)])
    views = {name: pd.DataFrame(rng.normal(size=(N, 3)), ids, list("abc")) for name in ("blood", "mri")}
    risk = 1.5 * views["blood"]["a"]
    onset = rng.exponential(10 * np.exp(-risk))
    end = rng.uniform(2, 12, N)
    variables = {
        "stroke": (rng.random(N) < expit(risk - 4.5)).astype(int),
        "age": 60 + 4 * risk + rng.normal(0, 6, N),
        "years": np.minimum(onset, end),
        "dementia": onset < end,
        "stage": np.where(risk > 1, "b", np.where(views["mri"]["b"] > 0, "m", "neither")),
        "site": rng.choice(["site2", "site10", "site1"], N),
        "weight": rng.integers(0, 4, N),
    }
    return views, pd.DataFrame(variables, ids)


VIEWS, SUBJECTS = simulated(0)


class Page:
    def __init__(self, result, folder):
        self.folder = folder / "report-figures"
        source = Path(report.write_report(result, folder)).read_text()
        self.text = html.unescape(re.sub(r"<style>.*</style>|<[^>]+>", " ", source, flags=re.DOTALL))
        self.cards = [float(value) for value in re.findall(r"</dt><dd>([^<]+)", source)]
        assert not re.search(r"\bnan\b|\bNone\b", self.text.partition("Settings")[0])
        assert not any("patient-" in path.read_text() for path in folder.rglob("*.*"))

    def table(self, name):
        return pd.read_csv(self.folder / f"{name}.csv")


def evaluated(model, y, **options):
    return mvdask.evaluate(model(cv=3), VIEWS, SUBJECTS[y], cv=3, **options)


@pytest.fixture(scope="module")
def rare():
    return evaluated(mvdask.StaPLRClassifier, "stroke")


def test_the_cards_say_something_of_a_rare_outcome(rare, tmp_path):
    page = Page(rare, tmp_path)
    y = SUBJECTS["stroke"]
    called = np.zeros(N, bool)
    for train, test in rare.splits():
        called[test] = rare.predictions_of()[0, test, 1] > y.iloc[train].mean()
    assert y.mean() < 0.04 and all(0.1 < value < 0.95 for value in page.cards)
    assert_allclose(page.cards[1:3], [recall_score(y, called), recall_score(1 - y, ~called)], atol=0.01)
    assert "the share of cases among the training subjects" in page.text and "Aimed at specificity 0.9" in page.text
    curve = page.table("decision-curve")
    assert_allclose(curve["treat_all"], y.mean() - (1 - y.mean()) * curve["threshold"] / (1 - curve["threshold"]))
    assert report.plot_calibration(rare, canvas.blank_axes()).get_xlim()[1] < 0.5


def test_a_validation_has_its_own_report(rare, tmp_path):
    views, subjects = simulated(1)
    result = mvdask.validate(rare, views, subjects["stroke"], recalibrate=True)
    page = Page(result, tmp_path)
    assert "Validating a model of stroke" in page.text and f"trained on {N} other subjects" in page.text
    assert page.cards[0] == round(result.score(), 3) and "slope" in page.table("recalibration")


def test_a_number_gets_its_gap_and_its_bias_by_site(tmp_path):
    result = evaluated(mvdask.StaPLRRegressor, "age", by=SUBJECTS[["site"]], sample_weight=SUBJECTS["weight"])
    page = Page(result, tmp_path)
    table = SUBJECTS.assign(gap=result.predictions_of()[0, :, 0] - SUBJECTS["age"])
    repeated = table.loc[table.index.repeat(table["weight"])]
    bias = page.table("bias-1").set_index("site")["bias"]
    assert list(bias.index) == ["site1", "site2", "site10"]
    assert_allclose(bias, repeated.groupby("site")["gap"].mean()[bias.index])
    gaps = page.table("gap").groupby("quantity")
    slopes = {name: np.polyfit(own["outcome"], own["mean"], 1)[0] for name, own in gaps}
    assert slopes["gap"] < -0.3 and abs(slopes["corrected_gap"]) < 0.1
    lowest = page.table("predictions").iloc[0]
    members = table[table["weight"] > 0].nsmallest(int(lowest["subjects"]), "age").index
    assert_allclose(lowest["mean"] - lowest["outcome"], repeated.loc[members, "gap"].mean())
    assert "Sample weights were used in fitting" in page.text


def test_survival(tmp_path):
    result = evaluated(mvdask.StaPLRSurvival, ["years", "dementia"], times=[2, 5])
    page = Page(result, tmp_path)
    assert all((page.folder / f"{name}.svg").exists() for name in ("time-auc", "time-brier", "calibration"))
    high = SUBJECTS.iloc[np.argsort(result.predictions_of()[0, :, 0])[2 * N // 3 :]]
    times, survival = kaplan_meier_estimator(high["dementia"], high["years"])
    curve = page.table("kaplan-meier").query("group == 'high' and time > 0").dropna(subset="survival")
    assert_allclose(curve["survival"], survival[np.searchsorted(times, curve["time"], "right") - 1])
    ax = report.plot_kaplan_meier(result, canvas.blank_axes())
    written = [(text.get_position()[0], text.get_text()) for text in ax.texts]
    last_row = written[written.index((0, "High risk")) + 1 :]
    assert np.sum(high["years"] > 10) == 3
    assert last_row == [*((time, str(np.sum(high["years"] > time))) for time in range(0, 10, 2)), (10, "–")]
    first_row = written[2 : written.index((0, "Middle risk"))]
    assert [time for time, _ in first_row] == [time for time, _ in last_row] == list(ax.get_xticks())
    assert "Cox regression" in page.text and "Death" not in page.text
    result.record["follow_up"] = {"time": "years", "entry": None, "deaths_censored": 40, "left_out": {}}
    assert "Death before the event was treated as censoring" in methods(result)
    assert any("overstate the real risk" in line for line in cautions(result))


def test_too_few_events_give_no_curve():
    outcome = pd.DataFrame({"time": np.arange(1.0, 61), "event": np.arange(60) % 15 == 0})
    result = mvdask.evaluate(mvdask.StaPLRSurvival(cv=3), {"blood": VIEWS["blood"].to_numpy()[:60]}, outcome, cv=4)
    ax = report.plot_kaplan_meier(result, canvas.blank_axes())
    assert report.numbers_of(ax).empty and not ax.texts


def test_each_class_gets_its_own_views(tmp_path):
    result = evaluated(mvdask.StaPLRClassifier, "stage")
    page = Page(result, tmp_path)
    mrm = page.table("mrm-classes").pivot(index="view", columns="label", values="mrm")
    assert mrm["b"].idxmax() == "blood" and mrm.at["mri", "b"] < 0.05 < mrm.at["mri", "m"]
    assert "blood: b against the rest" in page.text
    shares = result.model.explain(VIEWS).iloc[0]
    ax = report.plot_explanation(shares, canvas.blank_axes(), label="m")
    assert ax.patches[-1].get_x() + ax.patches[-1].get_width() == pytest.approx(shares["m"].sum())


def test_an_explanation_of_many_terms_still_reaches_the_prediction(tmp_path):
    terms = pd.Series({"(intercept)": -2, **{f"$view_{k}$": (-1) ** k * k / 10 for k in range(20)}})
    terms.attrs["scale"] = "log-odds"
    ax = report.plot_explanation(terms, canvas.blank_axes())
    assert len(ax.patches) == 12
    assert ax.patches[-1].get_x() + ax.patches[-1].get_width() == pytest.approx(terms.sum())
    text = Path(report.save_figure(ax, tmp_path / "one.svg")).read_text()
    assert "$view_19$" in text and f"probability {expit(terms.sum()):.2g}" in text
    with pytest.raises(mvdask.InputError, match="must end in"):
        report.save_figure(ax, tmp_path / "one.doc")
    with pytest.raises(mvdask.InputError, match="one subject's row"):
        report.plot_explanation(terms.to_frame().T)
