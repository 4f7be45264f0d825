"""Time every feature through every interface, at three sizes and on awkward shapes, with peak memory.

    python benchmarks/interfaces.py [latency] [sizes] [shapes] [features]

StaPLR's peer is glmnet on views rotated to their principal axes: one timed path, times 121 paths a view, shared
perfectly among the cores. It needs Rscript with glmnet on PATH. The other models have benchmarks of their own
against their peers; here they stand beside the StaPLR fit of the same cohort.
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter

import dask.array as da
import numpy as np
import pandas as pd
import peers
from harness import DATA, PeakMemory, load_view, paper_store, show, timed

import mvdask
from mvdask.cohort.simulate import simulate_subjects, simulate_views
from mvdask.runtime.connect import local_cluster

SIZES = {
    "small": (100, {"a": 5, "b/c": 20, "b/d": 60}),
    "usual": (500, {"a/b": 70, "a/c": 150, "d/e": 5_000, "d/f": 50_000}),
    "ten times": (5_000, {"a/b": 70, "a/c": 150, "d/e": 5_000, "d/f": 50_000}),
}
MEDIUM = {"a/b": 70, "a/c": 150, "d/e": 20_000}


def simulate(n, widths, prevalence=0.3):
    subjects = simulate_subjects(n, 1, prevalence)
    y = (subjects["diagnosis"] == "AD").to_numpy()
    views = simulate_views(y, widths, dict.fromkeys(list(widths)[:6:2], 1.2), 1)
    return {path: view.lazy().compute() for path, view in views.items()}, y, subjects


def peer_seconds(views, y):
    total, examples = 0.0, {view.shape: view for view in views.values()}
    for shape, count in Counter(view.shape for view in views.values()).items():
        view = np.asarray(examples[shape], np.float32)
        present = ~np.isnan(view).all(axis=1)
        rotating, axes = timed(lambda X=view[present]: peers.rotated(peers.standardised(X)))
        total += count * (rotating + peers.glmnet_path(axes, y[present]) * peers.PATHS_PER_VIEW / peers.CORES)
    return total


def measure(case, function, peer=None, own=True):
    with PeakMemory() as peak:
        seconds = timed(function)[0]
        seconds = timed(function, 3)[0] if seconds < 1.5 else seconds
    row = {"case": case, "seconds": seconds, "peak GB": (peak.own if own else peak.child) / 1e9}
    return row if peer is None else row | {"peer s": peer, "times faster": peer / seconds}


def command(*words, **environment):
    subprocess.run(
        [sys.executable, "-m", "mvdask", *map(str, words)],
        check=True,
        capture_output=True,
        env=os.environ | environment,
    )


def fit_command(store, **environment):
    with tempfile.TemporaryDirectory() as out:
        command("fit", store, "--outcome", "diagnosis", "--positive", "AD", "--out", out, **environment)


def write(name):
    views, y, subjects = simulate(*SIZES[name])
    return views, y, mvdask.write_cohort(DATA / f"{name}.zarr", views, subjects, overwrite=True)


def latency():
    views, y, _ = write("small")
    cohort = paper_store()
    with tempfile.TemporaryDirectory() as folder:
        mvdask.StaPLRClassifier().fit(cohort, "diagnosis").save(folder)
        model, one = mvdask.load_model(folder), cohort.isel(subject=[7])
    arrays = {path: load_view(one, path) for path in model.selected_views_}
    with tempfile.TemporaryDirectory() as cache:
        first = measure(
            "first `mvdask fit`, compiling", lambda: fit_command(DATA / "small.zarr", NUMBA_CACHE_DIR=cache), own=False
        )
    rows = [
        measure("100 x 85 fit, warm", lambda: mvdask.StaPLRClassifier().fit(views, y)),
        measure("mvdask --help", lambda: command("--help"), own=False),
        first,
        measure("predict one subject, paper size, arrays", lambda: model.predict_proba(arrays)),
        measure("predict one subject, paper size, store", lambda: model.predict_proba(one)),
    ]
    show("Latency", rows)


def sizes():
    rows = []
    for name in SIZES:
        views, y, cohort = write(name)
        peer, model = peer_seconds(views, y), mvdask.StaPLRClassifier()
        rows.append(measure(f"{name}: arrays", lambda m=model, X=views, y=y: m.fit(X, y), peer))
        del views
        rows.append(measure(f"{name}: cohort", lambda m=model, X=cohort: m.fit(X, "diagnosis"), peer))
        with local_cluster():
            model.fit(cohort.isel(subject=slice(100)), "diagnosis")
            rows.append(measure(f"{name}: cluster", lambda m=model, X=cohort: m.fit(X, "diagnosis"), peer, own=False))
        rows.append(measure(f"{name}: command", lambda name=name: fit_command(DATA / f"{name}.zarr"), peer, own=False))
    show("StaPLR fit", rows)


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
    show("StaPLR fit on awkward shapes", rows)


def features():
    rows = []
    for name in SIZES:
        rows += [row | {"size": name} for row in feature_rows(name)]
    table = pd.DataFrame(rows).pivot_table(index="case", columns="size", sort=False)
    show(
        "Every feature, on a cohort", table.set_axis([": ".join(c[::-1]) for c in table.columns], axis=1).reset_index()
    )


def feature_rows(name):
    views, _, cohort = write(name)
    rows = [measure("write_cohort", lambda X=views: mvdask.write_cohort(DATA / "copy.zarr", X, overwrite=True))]
    del views
    model = mvdask.StaPLRClassifier()
    jobs = {
        "open_cohort": lambda: mvdask.open_cohort(DATA / f"{name}.zarr"),
        "plan": lambda: mvdask.plan(model, cohort, "diagnosis"),
        "StaPLR fit": lambda: model.fit(cohort, "diagnosis"),
        "predict": lambda: model.predict_proba(cohort),
        "mrm": model.mrm,
        "save and load": lambda: (model.save(DATA / "model"), mvdask.load_model(DATA / "model")),
        "fit with confounds": lambda: mvdask.StaPLRClassifier().fit(cohort, "diagnosis", confounds=["age", "site"]),
        "regressor fit": lambda: mvdask.StaPLRRegressor().fit(cohort, "age"),
        "CaMCCo fit": lambda: mvdask.CaMCCoClassifier().fit(cohort, "diagnosis"),
    }
    if name != "ten times":
        jobs["elastic net fit"] = lambda: mvdask.ElasticNetClassifier().fit(cohort, "diagnosis")
        jobs["evaluate, 10 folds"] = lambda: mvdask.evaluate(model, cohort, "diagnosis", cv=10, repeats=1)
    return rows + [measure(case, job) for case, job in jobs.items()]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (latency, sizes, shapes, features)}
    for part in sys.argv[1:] or parts:
        parts[part]()
