"""The default elastic net against glmnet and adelie, and on the whole paper-sized store.

    python benchmarks/elastic_net.py shapes
    python benchmarks/elastic_net.py view --adelie ENV/bin/python --rscript Rscript
    python benchmarks/elastic_net.py store

`shapes` fits 1,000 x 2,000 and 5,000 x 55,220 from arrays, beside glmnet as in interfaces.py. `view` is 249 x 190,981.

Ours is the whole of `ElasticNetClassifier().fit`, reading the store. A peer is handed the scaled matrix in memory and
the same lambdas, and walks one fold's path for some of the mixing values, on one core. Its total is EXTRAPOLATED:
interpolated over the mixing values, times 11 paths, over the cores, as if it shared them out without loss.
adelie pins an old NumPy, so it needs an environment of its own.
"""

import argparse
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from harness import PeakMemory, load_view, paper_store, show, timed
from interfaces import SIZES, net_peer_seconds, simulate

import mvdask
from mvdask.glm.folds import TRAIN, Splitter, plan_folds
from mvdask.glm.losses import BINOMIAL
from mvdask.glm.objective import Objective
from mvdask.glm.shrinkage import Shrinkage
from mvdask.glm.solvers.protocol import LOOSE, PathPoint
from mvdask.glm.solvers.working_set.solver import wide_solver
from mvdask.glm.solvers.working_set.wide_view import InMemory
from mvdask.glm.target import Target
from mvdask.linalg.learn_scaling import learn_scaling
from mvdask.runtime.connect import local_cluster

HERE = Path(__file__).parent
VIEW = "functional/alff"
FOLD = 1
CORES = len(os.sched_getaffinity(0))
SHAPES = {"square": (1_000, {"view": 2_000}), "large": (5_000, SIZES["large"][1])}


def fit(cohort, views=None, **settings):
    return mvdask.ElasticNetClassifier(views, pos_label="AD", **settings).fit(cohort, "diagnosis")


def our_objectives(scaled, objective, ratio, lambdas):
    """At each lambda of one fold's path, at the tolerance that `fit` uses near the best setting."""
    solver = wide_solver(InMemory(scaled), objective, Shrinkage(not ratio))
    solutions = solver.solve([PathPoint(np.array([FOLD]), ratio, lam) for lam in lambdas.tolist()], LOOSE)
    train = objective.folds.roles[FOLD] == TRAIN
    eta = solver.linear(solutions)[:, train]
    coef = solver.coefficients(solutions)[:, 1:]
    penalty = ratio * np.abs(coef).sum(axis=1) + (1 - ratio) / 2 * np.square(coef).sum(axis=1)
    return (np.logaddexp(0, eta) - objective.y[train] * eta).mean(axis=1) + lambdas * penalty


def peer_path(command, folder, ratio, lambdas):
    """Seconds, and the objective at each lambda."""
    lambdas.tofile(f"{folder}/lambdas")
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.run([*command, folder, str(ratio)], env=one_thread, stdout=subprocess.PIPE, check=True).stdout
    seconds, *objectives = map(float, output.split())
    return seconds, np.array(objectives)


def compare_on_view(cohort, peers, ratios, repeats):
    fit(cohort, "structural", n_lambdas=3)  # compiles the kernels, if they are not cached yet
    ours, model = timed(lambda: fit(cohort, VIEW), repeats)
    without_ridge = timed(lambda: fit(cohort, VIEW, l1_ratios=np.arange(1, 11) / 10), repeats)[0]
    values, y = load_view(cohort, VIEW), (cohort["diagnosis"].to_numpy() == "AD").astype(float)
    scaled = learn_scaling(values, True).apply(values)
    objective = Objective(BINOMIAL, Target(y), plan_folds(Splitter(10, 0, True), y, None, stacking=False))
    train = objective.folds.roles[FOLD] == TRAIN
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        scaled[train].T.tofile(f"{folder}/x")
        y[train].tofile(f"{folder}/y")
        for ratio in ratios:
            lambdas = model.cv_results_["lambda"][np.isclose(model.cv_results_["l1_ratio"], ratio)].to_numpy()
            reached = our_objectives(scaled, objective, ratio, lambdas)
            for peer, command in peers.items():
                seconds, objectives = peer_path(command, folder, ratio, lambdas)
                excess = reached[: len(objectives)] / objectives - 1
                row = {"peer": peer, "l1_ratio": ratio, "seconds": seconds, "lambdas": len(objectives)}
                rows.append(row | {"our excess, worst": excess.max(), "median": np.median(excess)})
    show("One path of a peer. Excess: our objective over theirs, less 1; below zero, ours is better", rows)
    totals = [{"who": "mvdask, measured", "all 121 paths": ours, "110 without ridge": without_ridge}]
    for peer in peers:
        known = {row["l1_ratio"]: row["seconds"] for row in rows if row["peer"] == peer}
        sparse = sorted(ratio for ratio in known if ratio)
        rest = 11 / CORES * np.interp(np.arange(1, 11) / 10, sparse, [known[ratio] for ratio in sparse]).sum()
        whole = rest + 11 / CORES * known.get(0, np.nan)
        times = {"who": f"{peer}, extrapolated", "all 121 paths": whole, "110 without ridge": rest}
        totals.append(times | {"times ours": whole / ours, "without ridge": rest / without_ridge})
    show(f"Seconds on {CORES} cores", totals)


def compare_on_shapes(names):
    mvdask.ElasticNetClassifier(n_lambdas=3).fit(*simulate(100, {"view": 700})[:2])  # compiles the kernels
    for name in names:
        views, y, _ = simulate(*SHAPES[name])
        with PeakMemory() as peak:
            seconds = timed(partial(mvdask.ElasticNetClassifier().fit, views, y), 3 if name == "square" else 1)[0]
        peer = net_peer_seconds(views, y)
        row = {
            "seconds": seconds,
            "peak GB": peak.own / 1e9,
            "glmnet, extrapolated": peer,
            "times faster": peer / seconds,
        }
        show(f"{len(y):,} x {sum(SHAPES[name][1].values()):,}, on {CORES} cores", [row])


def whole_store(cohort):
    with local_cluster(CORES, "2GiB") as client:
        fit(cohort, "structural", n_lambdas=3)
        workers = client.run(os.getpid)
        with PeakMemory() as peak:
            seconds, model = timed(lambda: fit(cohort))
        row = {"features": model.n_features_in_, "seconds": seconds, "worker peak GiB": peak.child / 2**30}
        row |= {"client peak GiB": peak.own / 2**30, "workers restarted": client.run(os.getpid) != workers}
    show(f"The whole store, on {CORES} workers of 2 GiB", [row])
    print(model.describe().split("\n\n")[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["shapes", "view", "store"])
    parser.add_argument("--shapes", nargs="+", choices=list(SHAPES), default=list(SHAPES))
    parser.add_argument("--adelie", metavar="PYTHON", help="an interpreter that has adelie")
    parser.add_argument("--rscript", metavar="RSCRIPT", help="an Rscript that has glmnet")
    parser.add_argument("--l1-ratios", type=float, nargs="+", default=[0, 0.1, 0.3, 0.6, 1], help="to time peers at")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    commands = {
        "adelie": [args.adelie, HERE / "elastic_net_adelie.py"],
        "glmnet": [args.rscript, HERE / "elastic_net_glmnet.R"],
    }
    if args.part == "shapes":
        compare_on_shapes(args.shapes)
    elif args.part == "store":
        whole_store(paper_store())
    else:
        compare_on_view(paper_store(), {k: c for k, c in commands.items() if c[0]}, args.l1_ratios, args.repeats)
