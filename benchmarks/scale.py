"""Biobank-sized fits on a real cluster of 2 GiB workers, beside the plan and the bare Gram.

    python benchmarks/scale.py [wide] [long] [tall] [speedup] [projection]

The three stores take 20 GB of disk.
"""

import sys
from collections import Counter

import numpy as np
import peers
from harness import DATA, PeakMemory, cached_store, load_view, show, timed
from scipy.linalg.blas import ssyrk
from threadpoolctl import threadpool_limits

import mvdask
from mvdask.cohort.chunks import StoredMatrix
from mvdask.cohort.hierarchy import Hierarchy
from mvdask.cohort.simulate import PAPER_VIEWS
from mvdask.cohort.views import Reader
from mvdask.engine.plan import Machine, Workload
from mvdask.engine.planner import measure_machine, plan_with_costs
from mvdask.engine.tiles import GramOrder, TiledGram
from mvdask.models.planning import summarise
from mvdask.runtime.cluster import Resources, usable_bytes
from mvdask.runtime.connect import local_cluster
from mvdask.runtime.graph import Graph

COHORTS = {
    "medium": (6_000, {"voxels": 60_000}),
    "wide": (20_000, {"voxels": 100_000}),
    "long": (40_000, {"voxels": 50_000}),
    "tall": (500_000, {f"table_{i}": 200 for i in range(10)}),
    "speedup": (10_000, {"voxels": 100_000}),
}
GIB = 2**30


def store(name):
    n, views = COHORTS[name]
    effects = dict.fromkeys(list(views)[:3], 1.0)

    def write(path):
        return mvdask.simulate_cohort(path, n_subjects=n, views=views, effects=effects, overwrite=True)

    return cached_store(f"{name}.zarr", write)


def bare_gram(n, p):
    """`X @ X.T` in memory on all cores, timed on 10,000 x 10,000 and scaled by the number of operations."""
    X = np.random.default_rng(0).standard_normal((10_000, 10_000), np.float32)
    out = np.zeros((10_000, 10_000), np.float32)
    # BLAS alone: NumPy also mirrors the triangle, which would flatter us once scaled up.
    seconds = min(timed(lambda: ssyrk(1, X.T, c=out.T, trans=1, overwrite_c=True))[0] for _ in range(2))
    return seconds * n * n * p / 1e12


def fit(name, workers=2):
    cohort, model = store(name), mvdask.StaPLRClassifier()
    with local_cluster(workers, "2GiB") as client:
        model.fit(cohort.isel(subject=slice(200)), "diagnosis")  # imports, and the compiled kernels
        planned, before = mvdask.plan(model, cohort, "diagnosis"), set(client.nthreads())
        for chunk in (DATA / f"{name}.zarr").glob("views/*/X/c/*/*"):
            chunk.read_bytes()  # into the page cache, since the bare Gram starts from memory too
        with PeakMemory() as peak:
            seconds = timed(lambda: model.fit(cohort, "diagnosis"))[0]
        restarted = len(before - set(client.nthreads()))
    return {
        "cohort": name,
        "workers": workers,
        "seconds": seconds,
        "planned s": planned.seconds,
        "worker GiB": peak.child / GIB,
        "planned GiB": planned.memory_per_thread / GIB,
        "client GiB": peak.own / GIB,
        "planned client GiB": planned.client_memory / GIB,
        "restarts": restarted,
    }


def projection():
    """Plan one fit and a 10-fold evaluation of 100,000 subjects x 2.9 million features, and count their tasks."""
    n, flops, rows = 100_000, measure_machine().flops, []
    for cores, sets in ((64, 1), (512, 1), (512, 11)):
        machine = Machine(Resources(cores, usable_bytes(8 * GIB), False), flops)
        workloads = [
            Workload(path, n, p, 4, mvdask.Penalty(), 121, sets, sets, cohort_rows=n * (sets > 1))
            for path, p in PAPER_VIEWS.items()
        ]
        with mvdask.settings(checkpoint="unwritten"):
            views = plan_with_costs(workloads, machine)
            whole = summarise(views, machine, Hierarchy(PAPER_VIEWS).children)
        graph = Graph()
        tiled = [plan for plan, _ in views if plan.form in ("tiled", "shared")]
        for plan in tiled:
            matrix = StoredMatrix(plan.work.path, "unread", (n, plan.work.p), (256, 4096), np.dtype("f4"))
            reader = Reader(plan.work.path, matrix, np.arange(n))
            TiledGram(graph, GramOrder(reader, reader.rows, None, plan.work.path, plan, np.float32), None)
        rows.append(
            {
                "cores": cores,
                "training sets": sets,
                "forms": dict(Counter(plan.form for plan, _ in views)),
                "tasks in the tile graph": len(graph),
                "solver tasks": sum(plan.work.sets for plan, _ in views if not plan.is_spread),
                "tiles in one product": max(-(-n // plan.rows) * (-(-n // plan.rows) + 1) // 2 for plan in tiled),
                "projected hours": whole.seconds / 3600,
                "TB read": whole.bytes_read / 1e12,
                "TB scratch": whole.scratch / 1e12,
                "client GiB": whole.client_memory / GIB,
            }
        )
    show("100,000 x 2.9 million, 8 GiB a core (a projection: nothing is run)", rows)


def main(parts):
    for name in (part for part in parts if part in COHORTS):
        n, views = COHORTS[name]
        rows = [fit(name)]
        if name == "tall":
            X, y = peers.standardised(load_view(store(name), "table_0")), store(name)["diagnosis"].to_numpy() == "AD"
            peer = peers.glmnet_path(X, y) * peers.PATHS_PER_VIEW * len(views) / peers.CORES
            rows[0] |= {"glmnet s (extrapolated)": peer, "times ours": peer / rows[0]["seconds"]}
        elif name == "speedup":
            rows.append(fit(name, workers=1))
            rows[0]["speedup"] = rows[1]["seconds"] / rows[0]["seconds"]
            with threadpool_limits(1):
                alone = bare_gram(1, 1)
            rows[0]["speedup of a bare Gram"] = alone / bare_gram(1, 1)
        else:
            bare = bare_gram(n, views["voxels"])
            rows[0] |= {"bare s (scaled)": bare, "bare Grams": rows[0]["seconds"] / bare}
        show(f"{n:,} x {sum(views.values()):,}", rows)
    if "projection" in parts:
        projection()


if __name__ == "__main__":
    main(sys.argv[1:] or ["wide", "long", "tall", "speedup", "projection"])
