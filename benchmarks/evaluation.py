"""Ten-fold evaluations of one wide view, in bare Grams, with the columns that the solvers multiply by the Gram.

    python benchmarks/evaluation.py [medium] [wide]

`medium` is 6,000 x 60,000 on this machine's threads. `wide` is 20,000 x 100,000 on two 2 GiB workers, and takes 8 GB of
disk.
"""

import sys
from dataclasses import replace
from unittest import mock

from harness import DATA, PeakMemory, show, timed
from scale import GIB, bare_gram, store

import mvdask
from mvdask.glm.solvers.designs import GramOperator
from mvdask.runtime.connect import local_cluster


def evaluate(cohort):
    return mvdask.evaluate(mvdask.StaPLRClassifier(), cohort, "diagnosis", cv=10)


def warm_up(name):
    """Load the kernels, and bring the store into the page cache, since the bare Gram starts from memory too."""
    cohort = store(name)
    with mvdask.settings(form="shared"):
        mvdask.evaluate(mvdask.StaPLRClassifier(), cohort.isel(subject=slice(700)), "diagnosis", cv=2)
    for chunk in (DATA / f"{name}.zarr").glob("views/*/X/c/*/*"):
        chunk.read_bytes()
    return cohort


def columns_in_one_fit(cohort):
    columns, of = [], GramOperator.of

    def counting(*args):
        operator = of(*args)
        return replace(operator, multiply=lambda block: columns.append(len(block)) or operator.multiply(block))

    with mock.patch.object(GramOperator, "of", counting), mvdask.settings(form="gram"):
        mvdask.StaPLRClassifier().fit(cohort, "diagnosis")
    return {"columns in one fit": sum(columns), "products": len(columns)}


def medium():
    cohort = warm_up("medium")
    seconds = timed(lambda: evaluate(cohort))[0]
    bare = bare_gram(6_000, 60_000)
    show(
        "10 folds of 6,000 x 60,000", [{"seconds": seconds, "bare Grams": seconds / bare} | columns_in_one_fit(cohort)]
    )


def wide():
    with local_cluster(2, "2GiB") as client:
        cohort, before = warm_up("wide"), set(client.nthreads())
        with PeakMemory() as peak:
            seconds = timed(lambda: evaluate(cohort))[0]
        restarts = len(before - set(client.nthreads()))
    row = {"seconds": seconds, "bare Grams": seconds / bare_gram(20_000, 100_000), "client GB": peak.own / 1e9}
    show("10 folds of 20,000 x 100,000", [row | {"worker GiB": peak.child / GIB, "restarts": restarts}])


if __name__ == "__main__":
    for part in sys.argv[1:] or ["medium", "wide"]:
        {"medium": medium, "wide": wide}[part]()
