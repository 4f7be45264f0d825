"""The page, its files and its figures, for each kind of model."""

import csv
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from cohorts import make_views
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix, roc_auc_score

import mvdask
from mvdask import report
from mvdask.cli import main
from mvdask.cohort.simulate import INFORMATIVE, PAPER_VIEWS, SIZES
from mvdask.report import canvas
from mvdask.report.methods import methods
from mvdask.report.tree_table import trees
from mvdask.study import demo_files

MARKUP, MATHS, FORMULA = "<img src=x onerror=alert(1)>", "_$x^{$", "=1+1"
IDS = pd.Index([f"patient-{i}" for i in range(90)])


def axes():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def hostile():
    """Every name that a user can give is markup, mathematics or a formula."""
    views, y = make_views(90, {MARKUP: 4, f"{FORMULA}/{MATHS}": 3, f"{FORMULA}/海马": 5})
    return mvdask.evaluate(
        mvdask.StaPLRClassifier(cv=3),
        {path: pd.DataFrame(view, IDS) for path, view in views.items()},
        pd.Series(np.array([MARKUP, MATHS + "\x01"])[y], IDS, name=f"</title>{MARKUP}"),
        cv=3,
        repeats=2,
        compare=["all", {FORMULA: mvdask.ElasticNetClassifier(cv=3, l1_ratios=[0.5], n_lambdas=8)}],
        ablate=True,
        by=pd.DataFrame({MARKUP: np.array([FORMULA, "@SUM(A1)"])[np.arange(90) % 2]}, IDS),
        permutations=2,
    )


@pytest.fixture(scope="module")
def page(hostile, tmp_path_factory):
    return Path(report.write_report(hostile, tmp_path_factory.mktemp("report")))


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The real demo, on six of its measures."""
    kept = {path: PAPER_VIEWS[path] for path in (*INFORMATIVE, "diffusion/axial_diffusivity", "functional/visual_1")}
    folder = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(demo_files, "PAPER_VIEWS", kept)
        patch.setattr("mvdask.cohort.simulate.PAPER_VIEWS", kept)
        assert main(["demo"]) == 0
    return folder / "mvdask-demo"


def test_names_stay_text_and_ids_stay_out(hostile, page):
    written = list((page.parent / "report-figures").iterdir())
    figures = {path.stem for path in written if path.suffix == ".svg"}
    assert figures >= {"mrm", "weights-1", "weights-2", "flat-views", "flat-branches", "nonzero-1", "norms-1"}
    assert figures >= {"roc", "calibration", "comparison", "ablation", "leading-views", "permutations", "subgroups-1"}
    assert figures <= {path.stem for path in written if path.suffix == ".csv"}
    for html in (page.read_text(), hostile._repr_html_()):
        assert MARKUP not in html and "&lt;img src=x" in html
    assert not any("patient-" in path.read_text() for path in [page, *written])
    for path in written:
        if path.suffix == ".csv":
            cells = [cell for row in csv.reader(path.read_text().splitlines()) for cell in row]
            assert not any(cell.startswith(("=", "@")) for cell in cells), path
        else:
            texts = set(ElementTree.parse(path).getroot().itertext())
            assert path.stem != "mrm" or {MARKUP, f"{FORMULA}/{MATHS}", f"{FORMULA}/海马"} <= texts


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_in_a_browser(page, demo, tmp_path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for source, outcome in ((page, f"</title>{MARKUP}"), (demo / "results/report.html", "diagnosis")):
            alone = Path(shutil.copy(source, tmp_path))  # without its folder of figures
            tab, requests, complaints = browser.new_page(), [], []
            tab.on("request", lambda request, seen=requests: seen.append(request.url))
            for event in ("console", "pageerror", "dialog"):
                tab.on(event, lambda message, seen=complaints: seen.append(message))
            tab.goto(alone.as_uri())
            assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()] and not complaints
            assert tab.inner_text("h1") == f"Predicting {outcome}"
            widths = tab.evaluate("[...document.images].map(image => image.naturalWidth)")
            assert len(widths) == tab.locator("figure.picture").count() > 10 and min(widths) > 300
            assert tab.evaluate("[...document.querySelectorAll('nav a')].every(a => document.querySelector(a.hash))")
            for width in (1280, 390):
                tab.set_viewport_size({"width": width, "height": 800})
                assert tab.evaluate("document.documentElement.scrollWidth") <= width
            assert not tab.locator("#weights-1").is_visible() and not tab.locator("#settings").is_visible()
            tab.click("#section-importance summary")
            assert tab.locator("#weights-1 img").bounding_box()["width"] > 550  # It scrolls, and does not shrink.
            assert tab.evaluate("document.documentElement.scrollWidth") <= 390
            tab.emulate_media(media="print")
            assert tab.locator("#settings").is_visible()
            tab.emulate_media(media="screen")
            with tab.expect_download() as download:
                tab.click("#roc a[download$=csv]")
            assert download.value.path().read_bytes() == (source.parent / "report-figures/roc.csv").read_bytes()


def test_figures_carry_the_results_numbers(hostile):
    ax = axes()
    assert report.plot_mrm(hostile, ax=ax) is ax
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(hostile.details["model"]["mrm"].median().tolist())
    curve = report.numbers_of(report.plot_roc(hostile, ax=axes())).iloc[:, 0]
    assert np.trapezoid(curve, curve.index) == pytest.approx(hostile.score(), abs=2e-3)
    bins = report.numbers_of(report.plot_calibration(hostile, ax=axes()))
    assert bins["observed"] @ bins["subjects"] == pytest.approx(hostile.scorer.y.sum())
    with pytest.raises(mvdask.InputError, match="needs a fitted CaMCCo"):
        report.plot_cascade(hostile, ax=axes())


def test_only_a_report_is_replaced_unasked(hostile, tmp_path):
    (tmp_path / "notes.html").write_text("mine")
    with pytest.raises(mvdask.StoreError, match="not an mvdask report"):
        report.write_report(hostile, tmp_path / "notes.html")
    assert (tmp_path / "notes.html").read_text() == "mine"


def test_of_200_views_the_largest_are_drawn_and_all_are_kept(hostile):
    views = [f"lobe_{i % 12}/region_{i}" for i in range(200)]
    mrm = pd.DataFrame([np.linspace(0, 1, 200)] * 3, columns=views)
    tables = {"views": pd.DataFrame({"features": 3, "subjects": 90}, views)}
    many = type(hostile)(hostile.dataset, {"model": {"mrm": mrm}}, tables, hostile.record, hostile.model)
    ax = report.plot_mrm(many, ax=canvas.blank_axes())
    ax.figure.draw_without_rendering()
    labels = ax.get_yticklabels()
    assert {label.get_text() for label in labels} == set(views[-canvas.MOST_ROWS :])
    boxes = [label.get_window_extent() for label in labels]
    assert not any(a.overlaps(b) for a, b in zip(boxes, boxes[1:]))
    assert sorted(report.numbers_of(ax).index) == sorted(views)


def test_runs_of_unselected_views_share_a_row(hostile):
    views = [f"{branch}/v{i}" for branch in "abcde" for i in range(6)]
    selected = pd.DataFrame([[view in ("a/v1", "b/v5") for view in views]] * 3, columns=views)
    tables = {"views": pd.DataFrame({"features": 3, "subjects": 90}, views)}
    many = type(hostile)(hostile.dataset, {"model": {"selected": selected}}, tables, hostile.record, hostile.model)
    short, fold = trees(many)
    assert list(short.text.index) == ["a", "v1", "5 other views", "b", "v5", "5 other views", "18 other views"]
    assert short.text["Features"].iloc[-1] == "54" and len(fold.blocks[0].text) == 35


def test_regression(tmp_path):
    views, y = make_views(60, {"a": 3, "b": 4}, family="poisson")
    result = mvdask.evaluate(mvdask.StaPLRRegressor(cv=3, family="poisson"), views, y, cv=3, compare=True, ablate=True)
    text = Path(report.write_report(result, tmp_path)).read_text()
    assert "penalised Poisson regression" in text and f"{result.score():.3f}" in text
    assert "AUC" not in re.sub(r'"data:[^"]*"', "", text)


def test_the_demo_finds_the_planted_views_and_blob(demo):
    result = mvdask.load_evaluation(demo / "results/evaluation")
    assert len(result.tables["views"]) == 6
    assert set(result.importance()["mrm"][result.tables["views"].index].nlargest(4).index) == set(INFORMATIVE)
    assert np.count_nonzero(nib.load(demo / "data/mask.nii.gz").dataobj) == SIZES["small"]
    voxels = report.numbers_of(report.plot_brain_map(result, "functional/alff", ax=axes()))
    centre = voxels.nsmallest(15, "pattern")[["x", "y", "z"]].median()
    assert np.linalg.norm(centre - demo_files.BLOB_CENTRE) < 15
    assert "The background is the MNI152 template" in (demo / "results/report.html").read_text()


def test_the_cascade_demo_keeps_edits_and_reports_its_levels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    home = tmp_path / "mvdask-demo/camcco"
    demo_files.write_stages_study(home)
    edited = re.sub(r'\[views."(mri|plasma)"\]\n.*\n', "", (home / "study.toml").read_text())
    (home / "study.toml").write_text(edited)
    (home / "results").mkdir()
    (home / "results/report.html").write_text("mine")
    assert main(["demo", "--model", "camcco"]) == 0
    assert (home / "study.toml").read_text() == edited and (home / "results/report.html").read_text() == "mine"

    result, figures = mvdask.load_evaluation(home / "results-2/evaluation"), home / "results-2/report-figures"
    y, p = result.dataset["outcome"].to_numpy(), result.predictions[0].to_pandas()
    assert len(result.tables["views"]) == 4
    assert pd.read_csv(figures / "cascade.csv")["split_off"][0] == "HC"
    assert (result.confusion() == confusion_matrix(y, p.idxmax(axis=1))).all(axis=None)
    assert result.class_metrics().at[("MCI", "auc"), "mean"] == pytest.approx(roc_auc_score(y == "MCI", p["MCI"]))
    ill = y != "HC"
    level = pd.read_csv(figures / "cascade-level-2.csv", index_col=0)["mean"]
    folds = [test[ill[test]] for _, test in result.splits()]
    odds = (p["AD"] / p["MCI"]).to_numpy()
    assert level["model"] == pytest.approx(np.mean([roc_auc_score(y[rows] == "AD", odds[rows]) for rows in folds]))
    binary = result.predictions_of(name := "binary: AD vs MCI")[0, ill, 0]
    assert result.score(name, "auc") == pytest.approx(roc_auc_score(y[ill] == "AD", binary))
    assert np.isnan(result.comparison().at[name, "difference"])
    assert name in (figures / "binary-tasks.csv").read_text()


def test_permutations_that_differ_only_by_rounding_are_drawn(hostile, monkeypatch):
    monkeypatch.setitem(hostile.dataset, "null", ("permutation", [0.5, np.nextafter(0.5, 1)]))
    assert sum(bar.get_height() for bar in report.plot_permutations(hostile, axes()).patches) == 2


def test_the_methods_name_each_departure_from_the_paper(hostile, monkeypatch):
    def departures(**parameters):
        monkeypatch.setitem(hostile.record, "parameters", hostile.record["parameters"] | parameters)
        return methods(hostile).partition("Unlike the published method")[2].partition(". ")[0]

    found = departures(stack_on="link", standardize="robust", base="flexible")
    assert all(words in found for words in ("link scale", "minority report", "several", "robustly", "failed scans"))
    assert "several learners" in departures(base="[Penalty(), RandomForestClassifier()]")
    assert "several learners" in departures(base="{'a': Penalty(), 'b': 'flexible'}")
    assert not departures(stack_on="response", standardize=True, base="Penalty(lambdas=[1, 2])")


def test_summary_and_methods_state_codings_groups_and_failed_scans():
    views, y = make_views(90, {"scan": 30})
    views["scan"][0] = 0
    site = pd.Series(list("abc") * 30, name="site")
    family = pd.Series(np.arange(90) // 2, name="family")
    result = mvdask.evaluate(mvdask.StaPLRClassifier(cv=3), views, y, cv=3, confounds=site, groups=family)
    for text in (result.describe(), methods(result)):
        assert "site (3 levels)" in text and "45 groups (by family)" in text and "fewer than 5 subjects in scan" in text
