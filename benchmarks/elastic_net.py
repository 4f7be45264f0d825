"""The elastic net's 11 x 11 paths on a 249 x 190,981 view, against glmnet and adelie; and the whole paper-sized store.

    python benchmarks/elastic_net.py view --adelie ENV/bin/python --rscript Rscript
    python benchmarks/elastic_net.py store

Ours is the whole of `ElasticNetClassifier().fit`, reading the store. A peer is handed the scaled matrix in memory and
the same lambdas, and walks one fold's path for some of the mixing values, on one core. Its total is EXTRAPOLATED:
interpolated over the mixing values, times 11 paths, over the cores, as if it shared them out without loss.
adelie pins an old NumPy, so it needs an environment of its own.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from harness import PeakMemory, load_view, paper_store, show, timed
from mvdask.engine.problem import Problem
from mvdask.glm.families import BINOMIAL, TRAIN

import mvdask
from mvdask.glm.folds import Splitter
from mvdask.glm.solvers.working_set.paths import InMemory, Paths
from mvdask.glm.solvers.working_set.solver import Axes, spread
from mvdask.linalg.learn_scaling import learn_scaling
from mvdask.models.elastic_net.search import cross_validate, net_setup

HERE, VIEW, FOLD = Path(__file__).parent, "functional/alff", 1
CORES = len(os.sched_getaffinity(0))


def fit(cohort, views=None, **settings):
    return mvdask.ElasticNetClassifier(views, pos_label="AD", **settings).fit(cohort, "diagnosis")


def our_objectives(scaled, setup, ratio, lambdas):
    """At each lambda of one fold's path, from the solver and tolerance that `fit` uses."""
    values = scaled if ratio else Axes((scaled @ scaled.T).astype(float), 2e-7).scores
    paths, train = Paths(InMemory(values), setup), setup.batch.folds.roles[FOLD] == TRAIN
    cross_validate(paths, np.array([ratio]), lambdas[None])
    points = [paths.at((ratio, FOLD), lam) for lam in lambdas.tolist()]
    used = np.unique(np.concatenate([point.features for point in points]))
    coef = spread(points, used)
    eta = np.array([point.values[:1] for point in points]) + coef @ values[train][:, used].T.astype(float)
    penalty = ratio * np.abs(coef).sum(axis=1) + (1 - ratio) / 2 * np.square(coef).sum(axis=1)
    return (np.logaddexp(0, eta) - setup.batch.y[train] * eta).mean(axis=1) + lambdas * penalty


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
    scaled, everyone = learn_scaling(values, True).apply(values), np.arange(len(y))
    setup = net_setup(Problem(everyone, everyone[:0], BINOMIAL, y, None, Splitter(10, 0, True), True))
    train, rows = setup.batch.folds.roles[FOLD] == TRAIN, []
    with tempfile.TemporaryDirectory() as folder:
        scaled[train].T.tofile(f"{folder}/x")
        y[train].tofile(f"{folder}/y")
        for ratio in ratios:
            lambdas = model.cv_results_["lambda"][np.isclose(model.cv_results_["l1_ratio"], ratio)].to_numpy()
            reached = our_objectives(scaled, setup, ratio, lambdas)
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


def whole_store(cohort):
    from distributed import Client, LocalCluster

    with (
        LocalCluster(n_workers=CORES, threads_per_worker=1, memory_limit="2GiB", host="127.0.0.1",
                     dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
    ):  # fmt: skip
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
    parser.add_argument("part", choices=["view", "store"])
    parser.add_argument("--adelie", metavar="PYTHON", help="an interpreter that has adelie")
    parser.add_argument("--rscript", metavar="RSCRIPT", help="an Rscript that has glmnet")
    parser.add_argument("--l1-ratios", type=float, nargs="+", default=[0, 0.1, 0.3, 0.6, 1], help="to time peers at")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    commands = {
        "adelie": [args.adelie, HERE / "elastic_net_adelie.py"],
        "glmnet": [args.rscript, HERE / "elastic_net_glmnet.R"],
    }
    if args.part == "store":
        whole_store(paper_store())
    else:
        compare_on_view(paper_store(), {k: c for k, c in commands.items() if c[0]}, args.l1_ratios, args.repeats)
