"""Time every feature through every interface, at three sizes and on awkward shapes, with peak memory.

    python benchmarks/interfaces.py [latency] [shapes] [small] [usual] [large]

The peer is glmnet, with ridge on views rotated to their principal axes: timed paths, multiplied up to the job's, and
shared perfectly among the cores. It needs Rscript with glmnet on PATH. Where it cannot do the job, a physical limit
stands in its place. camcco.py and ingest.py have those features' peers. glmnet is not charged for confounds or weights,
and for three classes it does the work of two classes three times.
"""

import functools
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import dask.array as da
import numpy as np
import peers
from harness import DATA, PeakMemory, bare_gram_seconds, load_view, paper_store, show, timed
from numba.core.event import install_recorder

import mvdask
from mvdask import CaMCCoClassifier, ElasticNetClassifier, Penalty, StaPLRClassifier, StaPLRRegressor, StaPLRSurvival
from mvdask.cohort.simulate import simulate_subjects, simulate_views
from mvdask.report import write_report
from mvdask.runtime.connect import local_cluster

SIZES = {
    "small": (100, {"a": 5, "b/c": 20, "b/d": 60}),
    "usual": (500, {"a/b": 70, "a/c": 150, "d/e": 5_000, "d/f": 50_000}),
    "large": (2_500, {"a/b": 70, "a/c": 150, "d/e": 5_000, "d/f": 50_000}),
}
MEDIUM = {"a/b": 70, "a/c": 150, "d/e": 20_000}
FOLDS = 5
LONG_SECONDS = 20  # a job that takes longer on a cohort is not repeated through the other interfaces
POSITIVE = ["--outcome", "diagnosis", "--positive", "AD"]


def simulate(n, widths, prevalence=0.3):
    subjects = simulate_subjects(n, 1, prevalence)
    y = (subjects["diagnosis"] == "AD").to_numpy()
    views = simulate_views(y, widths, dict.fromkeys(list(widths)[:6:2], 1.2), 1)
    return {path: view.lazy().compute() for path, view in views.items()}, y, subjects


def peer_seconds(views, y, family="binomial", l1_ratio=0, lowest=None):
    """glmnet's 121 paths for each view."""
    examples = {view.shape: view for view in views.values()}
    total = 0.0
    for shape, count in Counter(view.shape for view in views.values()).items():
        total += count * peers.glmnet_view(np.asarray(examples[shape], np.float32), y, family, l1_ratio, lowest)
    return total


def net_peer_seconds(views, y):
    """Eleven mixing values, of which the ridge and 0.5 are timed."""
    ridge, mixed = (peer_seconds({"": np.hstack([*views.values()])}, y, "binomial", mix, 0.01) for mix in (0, 0.5))
    return (ridge + 10 * mixed) / 11


def measure(case, function, peer=None, own=True):
    with PeakMemory() as peak, install_recorder("numba:compile") as compiled:
        seconds = timed(function)[0]
        seconds = timed(function, 3)[0] if seconds < 1.5 else seconds
    if compiled.buffer:  # That happens once after installing, and `latency` times it.
        return measure(case, function, peer, own)
    row = {"case": case, "seconds": seconds, "peak GB": (peak.own if own else peak.child) / 1e9}
    return row if peer is None else row | {"peer s": peer, "times faster": peer / seconds}


def command(*words, **environment):
    subprocess.run(
        [sys.executable, "-m", "mvdask", *map(str, words)],
        check=True,
        capture_output=True,
        env=os.environ | environment,
    )


def command_with_output(*words, **environment):
    with tempfile.TemporaryDirectory() as folder:
        command(*words, "--out", f"{folder}/out", **environment)


def other_outcomes(y):
    """Cases have the event sooner, and half of them are a third class."""
    rng = np.random.default_rng(0)
    onset = rng.exponential(np.where(y, 3, 15))
    censoring = rng.uniform(0, 10, len(y))
    return {
        "years": np.minimum(onset, censoring),
        "event": (onset <= censoring).astype(int),
        "weight": rng.uniform(0.5, 2, len(y)),
        "stage": np.where(y, rng.choice(["mild", "severe"], len(y)), "well"),
    }


def write(name):
    views, y, subjects = simulate(*SIZES[name])
    subjects = subjects.assign(**other_outcomes(y))
    return views, y, mvdask.write_cohort(DATA / f"{name}.zarr", views, subjects, overwrite=True)


def latency():
    views, y, _ = write("small")
    cohort = paper_store()
    with tempfile.TemporaryDirectory() as folder:
        mvdask.StaPLRClassifier().fit(cohort, "diagnosis").save(folder)
        model, one = mvdask.load_model(folder), cohort.isel(subject=[7])
    arrays = {path: load_view(one, path) for path in model.selected_views_}
    fit = functools.partial(command_with_output, "fit", DATA / "small.zarr", *POSITIVE)
    with tempfile.TemporaryDirectory() as cache:
        first = measure("first `mvdask fit`, compiling", lambda: fit(NUMBA_CACHE_DIR=cache), own=False)
    imports = [sys.executable, "-c", "import dask.threaded, numba, sklearn.base, xarray, zarr"]
    rows = [
        measure("100 x 85 fit, warm", lambda: mvdask.StaPLRClassifier().fit(views, y)),
        measure("mvdask --help", lambda: command("--help"), own=False),
        first,
        measure("importing the libraries alone", lambda: subprocess.run(imports, check=True), own=False),
        measure("predict one subject, paper size, arrays", lambda: model.predict_proba(arrays)),
        measure("predict one subject, paper size, store", lambda: model.predict_proba(one)),
    ]
    show("Latency", rows)


def awkward_cohorts():
    rng = np.random.default_rng(0)
    yield "500 small views", *simulate(300, {f"b{i % 10}/v{i}": 10 for i in range(500)})[:2]
    yield "500 small views, flat", *simulate(300, {f"v{i}": 10 for i in range(500)})[:2]
    yield "five levels", *simulate(300, {"/".join(f"{i:05b}"): 30 for i in range(32)})[:2]
    for n in (1_000, 2_500, 5_000):
        yield f"{n:,} x {n:,}", *simulate(n, {"square": n})[:2]
    yield "2% cases", *simulate(2_000, MEDIUM, prevalence=0.02)[:2]
    views, y, _ = simulate(1_000, MEDIUM)
    yield "1,000 subjects, float32", views, y
    yield "half the views absent", {p: np.where(rng.random((1_000, 1)) < 0.5, np.nan, v) for p, v in views.items()}, y
    yield "float64", {path: view.astype(float) for path, view in views.items()}, y
    yield "int8", {path: view.round().astype(np.int8) for path, view in views.items()}, y
    yield "Dask, a chunk for each row", {p: da.from_array(v, (1, -1), name=False) for p, v in views.items()}, y
    yield "Dask, 20 columns a chunk", {p: da.from_array(v, (-1, 20), name=False) for p, v in views.items()}, y


def shapes():
    rows = [
        measure(name, lambda X=views, y=y: mvdask.StaPLRClassifier().fit(X, y), peer_seconds(views, y))
        for name, views, y in awkward_cohorts()
    ]
    for n, p in (1_000, 2_000), (5_000, 200), (50_000, 100):
        views, y, _ = simulate(n, {"view": p})
        for name, model, peer in (
            ("lasso", StaPLRClassifier(base=Penalty(1)), peer_seconds(views, y, l1_ratio=1)),
            ("elastic net", ElasticNetClassifier(), net_peer_seconds(views, y)),
        ):
            rows.append(measure(f"{name}, {n:,} x {p:,}", functools.partial(model.fit, views, y), peer))
    show("Fits on awkward shapes; StaPLR with ridge views unless named", rows)


class Feature(NamedTuple):
    name: str
    call: Callable  # of the arrays, or of the cohort
    words: list | None  # of the command
    beside: str = ""
    seconds: float = np.nan


def fits(views, y, cohort, store):
    age = cohort["age"].to_numpy().astype(float)
    weights = cohort["weight"].to_numpy()
    stages = cohort["stage"].to_numpy()
    times = follow_up(cohort)
    fit = ["fit", store, *POSITIVE]
    glmnet = peer_seconds(views, y)
    gram = bare_gram_seconds(cohort)
    training = len(y) * (FOLDS - 1) // FOLDS
    yield Feature("StaPLR", lambda X: StaPLRClassifier().fit(X, y), fit, "glmnet", glmnet)
    yield Feature(
        "confounds and weights",
        lambda X: StaPLRClassifier().fit(X, y, confounds=age, sample_weight=weights),
        [*fit, "--confounds", "age", "--sample-weight", "weight"],
        "glmnet",
        glmnet,
    )
    yield Feature(
        "three classes",
        lambda X: StaPLRClassifier().fit(X, stages),
        ["fit", store, "--outcome", "stage"],
        "glmnet",
        3 * glmnet,
    )
    yield Feature(
        "Gaussian",
        lambda X: StaPLRRegressor().fit(X, age),
        ["fit", store, "--outcome", "age", "--family", "gaussian"],
        "glmnet",
        peer_seconds(views, age, "gaussian"),
    )
    yield Feature(
        "survival",
        lambda X: StaPLRSurvival().fit(X, times),
        ["fit", store, "--outcome", "event", "--time", "years"],
        "glmnet",
        peer_seconds(views, peers.signed_times(times["years"], times["event"]), "cox"),
    )
    yield Feature(
        "elastic net",
        lambda X: ElasticNetClassifier().fit(X, y),
        [*fit, "--model", "elastic-net"],
        "glmnet",
        net_peer_seconds(views, y),
    )
    yield Feature(
        f"evaluate, {FOLDS} folds",
        lambda X: mvdask.evaluate(StaPLRClassifier(), X, y, cv=FOLDS, repeats=1),
        ["evaluate", store, *POSITIVE, "--folds", FOLDS, "--no-ablate"],
        "glmnet",
        FOLDS * peer_seconds({path: view[:training] for path, view in views.items()}, y[:training]),
    )
    yield Feature("CaMCCo", lambda X: CaMCCoClassifier().fit(X, y), [*fit, "--model", "camcco"], "bare Gram", gram)
    yield Feature("SMVCCA", lambda X: mvdask.SMVCCA().fit(X, y), None, "bare Gram", gram)


def follow_up(cohort):
    return cohort.to_dataset()[["event", "years"]].to_pandas().to_records(index=False)[["event", "years"]]


def uses_of_a_model(views, cohort, store):
    model = StaPLRClassifier(pos_label="AD").fit(cohort, "diagnosis")
    cox = StaPLRSurvival().fit(cohort, follow_up(cohort))
    model.save(DATA / "model")
    cox.save(DATA / "cox")
    diagnosis = cohort["diagnosis"].to_numpy()
    product = timed(lambda: [views[path] @ views[path][0] for path in model.selected_views_], 3)[0]
    yield Feature("predict", model.predict_proba, ["predict", DATA / "model", store], "X @ b", product)
    yield Feature(
        "absolute risk", lambda X: cox.predict_survival(X, [5]), ["predict", DATA / "cox", store, "--times", 5]
    )
    yield Feature("explain", model.explain, ["explain", DATA / "model", store])
    yield Feature(
        "validate",
        lambda X: mvdask.validate(model, X, diagnosis, trained_on=False).metrics(),
        ["validate", DATA / "model", store, "--other-people"],
    )


def through_interfaces(name, jobs, views, cohort):
    """Time each job on a cohort, on arrays, on one local cluster that all share, and as a command."""
    found = {job.name: {"cohort": measure("", functools.partial(job.call, cohort))} for job in jobs}
    quick = [job for job in jobs if found[job.name]["cohort"]["seconds"] < LONG_SECONDS]
    for job in quick:
        found[job.name]["arrays"] = measure("", functools.partial(job.call, views))
    with local_cluster():
        StaPLRClassifier().fit(cohort.isel(subject=slice(100)), "diagnosis")  # the workers' imports
        for job in quick:
            found[job.name]["cluster"] = measure("", functools.partial(job.call, cohort), own=False)
    for job in quick:
        if job.words:
            found[job.name]["command"] = measure("", functools.partial(command_with_output, *job.words), own=False)
    rows = []
    for job in jobs:
        times = {interface: row["seconds"] for interface, row in found[job.name].items()}
        peaks = " ".join(f"{row['peak GB']:.2f}" for row in found[job.name].values())
        peer = {job.beside: job.seconds} if job.beside else {}
        rows.append({"feature": job.name, **times, "peak GB of each": peaks, **peer})
    show(f"{name}: seconds. The peaks of a cohort and of arrays include the arrays, which this process holds", rows)


def size(name):
    views, y, cohort = write(name)
    store = DATA / f"{name}.zarr"
    jobs = [*fits(views, y, cohort, store), *uses_of_a_model(views, cohort, store)]
    through_interfaces(name, jobs, views, cohort)
    show(f"{name}: the rest", small_jobs(views, y, cohort, store))


def small_jobs(views, y, cohort, store):
    result = mvdask.evaluate(StaPLRClassifier(), cohort, y, cv=2, repeats=1)
    result.save(DATA / "evaluation")
    copy = functools.partial(mvdask.write_cohort, DATA / "copy.zarr", views, overwrite=True)
    model = StaPLRClassifier().fit(cohort, y)
    jobs = {
        "write_cohort": copy,
        "writing the bare arrays": lambda: [view.tofile(DATA / "bare") for view in views.values()],
        "open_cohort": lambda: mvdask.open_cohort(store),
        "plan": lambda: mvdask.plan(model, cohort, y),
        "mrm": model.mrm,
        "save and load": lambda: (model.save(DATA / "model"), mvdask.load_model(DATA / "model")),
        "report": lambda: write_report(result, DATA / "report.html", overwrite=True),
    }
    commands = {
        "mvdask info": lambda: command("info", store),
        "mvdask plan": lambda: command("plan", store, *POSITIVE),
        "mvdask report": lambda: command_with_output("report", DATA / "evaluation"),
    }
    return [measure(case, job, own=case in jobs) for case, job in (jobs | commands).items()]


if __name__ == "__main__":
    parts = {"latency": latency, "shapes": shapes} | {name: functools.partial(size, name) for name in SIZES}
    for part in sys.argv[1:] or parts:
        parts[part]()
