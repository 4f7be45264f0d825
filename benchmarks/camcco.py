"""CaMCCo against a peer, with ten times the views, and on large cohorts with 2 GiB workers.

    python benchmarks/camcco.py [peer] [scaling] [paper] [large]

`peer` needs cca-zoo 4.0.1. It runs a few of the search's 50 folds, and its full time is extrapolated from those.
`scaling` also times StaPLR's ablation.
"""

import argparse
from functools import partial

from harness import PeakMemory, cached_store, paper_store, show, timed
from interfaces import SIZES, simulate

import mvdask
from mvdask.cohort.simulate import simulate_views
from mvdask.cohort.simulate_stages import STAGES, simulate_stages
from mvdask.runtime.connect import local_cluster


def peer():
    from camcco_peer import compare  # only this part needs cca-zoo

    compare()


def cascade_seconds(views, y):
    return timed(lambda: mvdask.CaMCCoClassifier().fit(views, y))[0]


def ablation_seconds(views, y):
    """What `ablate=True` adds to an evaluation of two folds."""
    run = partial(mvdask.evaluate, mvdask.StaPLRClassifier(), views, y, cv=2, repeats=1)
    return timed(partial(run, ablate=True))[0] - timed(run)[0]


def many_views(count):
    return simulate(300, {f"b{i % 5}/v{i}": 10 for i in range(count)})[:2]


def scaling():
    for job in cascade_seconds, ablation_seconds:  # to load the compiled code
        job(*simulate(*SIZES["small"])[:2])
    usual = simulate(*SIZES["usual"])[:2]
    seconds = timed(lambda: mvdask.CaMCCoClassifier().fit(*usual), 3)[0]
    show("CaMCCo with default settings", [{"shape": "500 x 55,220", "seconds": seconds}])
    rows = []
    for name, job, count in ("CaMCCo", cascade_seconds, 5), ("ablation", ablation_seconds, 15):
        few = job(*many_views(count))
        many = job(*many_views(10 * count))
        rows.append({"job": name, "views": count, "seconds": few, "with ten times": many, "growth": many / few})
    show("300 subjects, and views of 10 features in 5 branches", rows)


def write_large(path):
    subjects = simulate_stages(n_subjects=10_000, widths={"mri": 1, "plasma": 1})[1]
    stage = subjects["diagnosis"].map({label: k for k, label in enumerate(STAGES)}).to_numpy()
    widths = {"voxels": 20_000, "connectivity": 2_415, "plasma": 146, "csf": 3}
    views = simulate_views(stage, widths, {"voxels": 1.0, "csf": 1.0}, seed=0)
    return mvdask.write_cohort(path, {name: view.lazy() for name, view in views.items()}, subjects, overwrite=True)


def large_store():
    return cached_store("stages-10000.zarr", write_large)


def on_small_workers(name, cohort, **choices):
    rows = []
    with local_cluster(2, "2GiB"):
        for label, modalities in choices.items():
            model = mvdask.CaMCCoClassifier(modalities=modalities)
            with PeakMemory() as peak:
                seconds = timed(lambda model=model: model.fit(cohort, "diagnosis"))[0]
            print(model.describe(), flush=True)
            row = {"modalities": f"{len(model.modalities_)} {label}", "seconds": seconds}
            rows.append(row | {"worker MiB": peak.child >> 20, "client MiB": peak.own >> 20})
    show(f"{name}, on two workers of 2 GiB", rows)


PARTS = {
    "peer": peer,
    "scaling": scaling,
    "paper": lambda: on_small_workers("249 subjects x 2.9 million features", paper_store(), branches=1, views=None),
    "large": lambda: on_small_workers("10,000 subjects x 22,564 features", large_store(), views=None),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"any of {', '.join(PARTS)}")
    for part in parser.parse_args().parts:
        PARTS[part]()
