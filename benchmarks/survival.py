"""StaPLRSurvival beside the logistic fit of the same shape, and beside glmnet's Cox model.

    python benchmarks/survival.py [paper] [wide] [tall] [untied] [accuracy=FOLDER]

`paper` is the paper's size, with glmnet on rotated views. `wide` is 20,000 x 100,000 and `tall` 500,000 x 2,000, on two
2 GiB workers. `accuracy` gives Harrell's C on the folder's two survival cohorts, on the same folds as glmnet.
Times are whole days, as dates give them. With `untied` no two are equal, which is the dearest case for a tall view.
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import scale
from harness import DATA, PeakMemory, load_view, paper_store, show, timed
from sklearn.impute import SimpleImputer
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedKFold

import mvdask
from mvdask.cohort.simulate import PAPER_VIEWS
from mvdask.linalg.concordance import concordance
from mvdask.runtime.connect import local_cluster

FOLDS = 5
REPEATS = 4


def follow_up(cohort):
    """The cases have the event, so both models get the same folds."""
    case = (cohort["diagnosis"] == "AD").to_numpy()
    days = 365.25 * (np.random.default_rng(0).uniform(0, 10, len(case)) + 5 * ~case)
    time = days if "untied" in sys.argv else np.ceil(days)
    return pd.DataFrame({"time": time, "event": case}, cohort["subject"].to_numpy())


def fit_both(cohort, repeats=1, views=None):
    outcome = follow_up(cohort)
    fits = {
        "logistic": lambda: mvdask.StaPLRClassifier(views).fit(cohort, "diagnosis"),
        "Cox": lambda: mvdask.StaPLRSurvival(views).fit(cohort, outcome),
    }
    rows = []
    for name, fit in fits.items():
        with PeakMemory() as peak:
            seconds = timed(fit, repeats)[0]
        rows.append({"model": name, "seconds": seconds, "peak GB": max(peak.own, peak.child) / 1e9})
    rows[1]["times the logistic"] = rows[1]["seconds"] / rows[0]["seconds"]
    return rows


def glmnet(x, outcome, l1_ratio, new_x):
    """Its tuned predictions for `new_x`. Needs Rscript on PATH."""
    fold = np.zeros(len(x))
    for number, (_, held_out) in enumerate(StratifiedKFold(10, shuffle=True, random_state=0).split(x, outcome.event)):
        fold[held_out] = number + 1
    arrays = {"x": x, "time": outcome.time, "event": outcome.event, "fold": fold, "new_x": new_x}
    with tempfile.TemporaryDirectory() as folder:
        for name, values in arrays.items():
            np.asarray(values, float).T.tofile(f"{folder}/{name}")
        command = ["Rscript", Path(__file__).with_name("survival_glmnet.R"), folder, str(l1_ratio)]
        one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        return np.array(subprocess.run(command, env=one_thread, check=True, capture_output=True).stdout.split(), float)


def glmnet_seconds(cohort):
    """Each width of view is timed once. The upper stages, and reading, are not charged to it."""
    y = peers.signed_times(**follow_up(cohort))
    examples = {width: path for path, width in PAPER_VIEWS.items()}
    counts = Counter(PAPER_VIEWS.values())
    return sum(counts[width] * peers.glmnet_view(load_view(cohort, path), y, "cox") for width, path in examples.items())


def time_paper():
    cohort = paper_store()
    fit_both(cohort, views=["structural"])  # loads the compiled kernels
    rows = fit_both(cohort, repeats=3)
    peer = glmnet_seconds(cohort)
    rows.append({"model": "glmnet's Cox, rotated (extrapolated)", "seconds": peer})
    rows[2]["times ours"] = peer / rows[1]["seconds"]
    show(f"Paper size, {peers.CORES} cores", rows)


def time_on_cluster(name):
    cohort = scale.store(name)
    with local_cluster(2, "2GiB"):
        fit_both(cohort.isel(subject=slice(200)))  # imports, and the compiled kernels
        for chunk in (DATA / f"{name}.zarr").glob("views/*/X/c/*/*"):
            chunk.read_bytes()  # into the page cache, or the first fit would pay for both
        rows = fit_both(cohort)
    n, views = scale.COHORTS[name]
    show(f"{n:,} x {sum(views.values()):,}", rows)


def predictions(views, outcome, train, test):
    """Each method's log relative hazards. glmnet gets the views side by side, with the training means in the gaps."""
    model = mvdask.StaPLRSurvival().fit({path: view.iloc[train] for path, view in views.items()}, outcome.iloc[train])
    found = {"StaPLRSurvival": model.predict({path: view.iloc[test] for path, view in views.items()})}
    joined = np.hstack(list(views.values()))
    joined = SimpleImputer().fit(joined[train]).transform(joined)
    for name, l1_ratio in (("glmnet ridge", 0), ("glmnet lasso", 1)):
        found[name] = glmnet(joined[train], outcome.iloc[train], l1_ratio, joined[test])
    return found


def compare_accuracy(folder):
    outcome = pd.read_csv(folder / "subjects.csv", index_col=0)[["time", "event"]].query("time > 0")  # as glmnet needs
    tables = sorted(folder.glob("*.csv.gz"))
    views = {path.name.split(".")[0]: pd.read_csv(path, index_col=0).reindex(outcome.index) for path in tables}
    scores = []
    splitter = RepeatedStratifiedKFold(n_splits=FOLDS, n_repeats=REPEATS, random_state=0)
    for train, test in splitter.split(outcome, outcome.event):
        time = outcome.time.to_numpy(float)[test]
        event = outcome.event.to_numpy(bool)[test]
        found = predictions(views, outcome, train, test)
        scores.append({name: concordance(time, event, np.asarray(eta)) for name, eta in found.items()})
    table = pd.DataFrame(scores)
    gains = table.rsub(table["StaPLRSurvival"], axis=0)
    # Nadeau and Bengio's correction, since the folds share their training subjects.
    errors = gains.std() * np.sqrt(1 / len(table) + 1 / (FOLDS - 1))
    rows = [
        {"method": name, "mean C": table[name].mean(), "ours less this": gains[name].mean(), "SE": errors[name]}
        for name in table
    ]
    show(f"{folder.name}: {len(outcome)} subjects, {outcome.event.sum()} events, {REPEATS} x {FOLDS} folds", rows)


def main(parts):
    for part in parts:
        if part == "paper":
            time_paper()
        elif part.startswith("accuracy="):
            for name in ("acc_survival", "brca_survival"):
                compare_accuracy(Path(part.removeprefix("accuracy=")) / name)
        elif part in scale.COHORTS:
            time_on_cluster(part)


if __name__ == "__main__":
    main(sys.argv[1:] or ["paper", "wide", "tall"])
