"""One fit, and the whole 10 x 10 experiment, at the StaPLR paper's size: 249 subjects, 2.9 million features.

python benchmarks/paper.py [fit] [peers] [experiment] [abide=FOLDER]
"""

import sys
from collections import Counter
from unittest import mock

import pandas as pd
import peers
from harness import DATA, PeakMemory, bare_gram_seconds, load_view, paper_store, show, timed

import mvdask
from mvdask.cohort.simulate import PAPER_VIEWS
from mvdask.models.staplr import experiment


def measure(name, function, bare, repeats=1):
    with PeakMemory() as peak:
        seconds = timed(function, repeats)[0]
    return {"job": name, "seconds": seconds, "bare Grams": seconds / bare, "peak GB": peak.own / 1e9}


def time_experiment(cohort, bare):
    """The 10 x 10 evaluation, and the share that each feature's pattern and stability add to it."""
    tally_features, passes = experiment.tally_features, []

    def clocked(*args):
        seconds, tallies = timed(lambda: tally_features(*args))
        passes.append(seconds)
        return tallies

    model = mvdask.StaPLRClassifier()
    with mock.patch.object(experiment, "tally_features", clocked):
        row = measure("10 x 10", lambda: mvdask.evaluate(model, cohort, "diagnosis", cv=10, repeats=10), bare)
    return row | {"stability adds": sum(passes) / (row["seconds"] - sum(passes))}


def time_peers(cohort, ours):
    """Each width of view is timed once. The upper stages, and reading, are not charged to the peers."""
    y, totals = (cohort["diagnosis"] == "AD").to_numpy().astype(float), Counter()
    examples = {width: path for path, width in PAPER_VIEWS.items()}
    for width, count in Counter(PAPER_VIEWS.values()).items():
        X = peers.standardised(load_view(cohort, examples[width]))
        rotating, axes = timed(lambda X=X: peers.rotated(X))
        for name, path in (("glmnet", peers.glmnet_path), ("scikit-learn", peers.sklearn_path)):
            raw = path(X, y)
            share = count * peers.PATHS_PER_VIEW / peers.CORES
            totals[f"{name}, raw"] += share * raw
            totals[f"{name}, rotated"] += share * (raw if axes is X else path(axes, y)) + count * rotating
    rows = [{"peer": name, "seconds": seconds, "times ours": seconds / ours} for name, seconds in totals.items()]
    show("Peers (extrapolated: timed paths x 121 x views, shared perfectly among the cores)", rows)


def time_abide(folder):
    subjects = pd.read_csv(f"{folder}/subjects.csv", index_col=0).sample(828, random_state=0)
    names = [f"smri_{a}_{m}.csv" for a in ("desikan", "destrieux") for m in ("thickness", "area", "volume")]
    names += ["smri_aseg_volume.csv", "fmri_connectivity.csv.gz", "fmri_amplitude.csv"]
    paths = [name.split(".")[0].replace("aseg_volume", "aseg").replace("_", "/") for name in names]
    views = {path: pd.read_csv(f"{folder}/{name}", index_col=0).loc[subjects.index] for path, name in zip(paths, names)}
    cohort = mvdask.write_cohort(DATA / "abide-828.zarr", views, subjects, overwrite=True)
    show("ABIDE", [{"subjects": 828, "seconds": timed(lambda: mvdask.StaPLRClassifier().fit(cohort, "outcome"), 3)[0]}])


def main(parts):
    cohort = paper_store()
    mvdask.StaPLRClassifier(["structural"]).fit(cohort, "diagnosis")  # loads the compiled kernels
    bare = bare_gram_seconds(cohort)
    rows = [{"job": "bare Gram", "seconds": bare}]
    rows.append(measure("one fit", lambda: mvdask.StaPLRClassifier().fit(cohort, "diagnosis"), bare, 3))
    if "experiment" in parts:
        rows.append(time_experiment(cohort, bare))
    show(f"Paper size, {peers.CORES} cores", rows)
    if "peers" in parts:
        time_peers(cohort, rows[1]["seconds"])
    for part in parts:
        if part.startswith("abide="):
            time_abide(part.removeprefix("abide="))


if __name__ == "__main__":
    main(sys.argv[1:] or ["peers", "experiment"])
