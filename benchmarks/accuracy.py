"""StaPLR's default and "flexible" learners against tuned glmnet, LightGBM and a random forest, on the same folds.

    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/accuracy.py

It needs the public cohorts, the lightgbm package, and an Rscript with glmnet. The peers see all views joined. Every
method tunes on its training rows alone. Times are the CPU seconds of one fit and its predictions, on one thread.
Predictions are cached, so name under --again the methods whose code has changed.
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy_tasks import COHORTS, load_task
from harness import DATA
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, mean_squared_error, r2_score, roc_auc_score

import mvdask

HERE = Path(__file__).resolve().parent
OURS = ["default", "flexible"]
PEERS = ["ridge", "elastic net", "lasso", "LightGBM", "forest"]


def clocked(predict):
    """Make a method return its CPU seconds beside its predictions."""

    def run(train, test, **options):
        start = time.process_time()
        predictions = predict(train, test, **options)
        return predictions, time.process_time() - start

    return run


def mean_filled(train, test):
    imputer = SimpleImputer().fit(train.joined)
    return imputer.transform(train.joined), imputer.transform(test.joined)


@clocked
def staplr(train, test, **options):
    if not train.is_binary:
        return mvdask.StaPLRRegressor(**options).fit(train.views, train.y, train.groups).predict(test.views)
    return mvdask.StaPLRClassifier(**options).fit(train.views, train.y, train.groups).predict_proba(test.views)[:, 1]


@cache
def glmnet_process(rscript):
    """R takes longer to start than most fits take, so one process serves them all. It ends with its input."""
    command = [rscript, HERE / "accuracy_glmnet.R"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def glmnet(train, test, l1_ratio, rscript):
    """cv.glmnet at lambda.min, over ten inner folds that keep the classes even or the groups whole."""
    fold = np.zeros(len(train.y))
    for number, (_, held_out) in enumerate(train.splits(10), 1):
        fold[held_out] = number
    x, new_x = mean_filled(train, test)
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"x": x, "new_x": new_x, "y": train.y, "fold": fold}.items():
            values.T.tofile(f"{folder}/{name}")
        family = "binomial" if train.is_binary else "gaussian"
        process = glmnet_process(rscript)
        print(family, l1_ratio, folder, sep="\t", file=process.stdin, flush=True)
        numbers = np.array(process.stdout.readline().split(), float)
    return numbers[1:], numbers[0]


@clocked
def boosting(train, test):
    """LightGBM, with the size and the number of its trees chosen over three inner folds."""
    import lightgbm

    settings = {
        "objective": "binary" if train.is_binary else "regression",
        "learning_rate": 0.1,
        "feature_fraction": 0.3,
        "min_data_in_leaf": int(np.clip(len(train.y) // 15, 3, 20)),
        "max_bin": 31,
        "num_threads": 1,
        "verbose": -1,
    }
    data = lightgbm.Dataset(train.joined, train.y, params=settings, free_raw_data=False)
    trials = []
    for leaves in (4, 16):
        stop = lightgbm.early_stopping(25, verbose=False)
        history = lightgbm.cv(settings | {"num_leaves": leaves}, data, 1000, train.splits(3), callbacks=[stop])
        [losses] = [values for name, values in history.items() if name.endswith("-mean")]
        trials.append((losses[-1], leaves, len(losses)))
    _, leaves, rounds = min(trials)
    return lightgbm.train(settings | {"num_leaves": leaves}, data, rounds).predict(test.joined)


@clocked
def forest(train, test):
    """300 trees, with the size of their leaves chosen out of bag."""
    x, new_x = mean_filled(train, test)
    if train.is_binary:
        make = partial(RandomForestClassifier, max_features="sqrt")
    else:
        make = partial(RandomForestRegressor, max_features=1 / 3)
    trials = []
    for leaf in (1, 5):
        model = make(300, min_samples_leaf=leaf, oob_score=True, random_state=0).fit(x, train.y)
        out_of_bag = model.oob_decision_function_[:, 1] if train.is_binary else model.oob_prediction_
        trials.append((mean_squared_error(train.y, out_of_bag), leaf, model))
    model = min(trials)[-1]
    return model.predict_proba(new_x)[:, 1] if train.is_binary else model.predict(new_x)


def methods(rscript):
    return {
        "default": staplr,
        "flexible": partial(staplr, base="flexible"),
        "published": partial(staplr, standardize=True, stack_on="response"),
        "ridge": partial(glmnet, l1_ratio=0, rscript=rscript),
        "elastic net": partial(glmnet, l1_ratio=0.5, rscript=rscript),
        "lasso": partial(glmnet, l1_ratio=1, rscript=rscript),
        "LightGBM": boosting,
        "forest": forest,
    }


def cross_predict(method, task):
    """A row for each repeat and subject: its fold, its outcome, its prediction and that fit's CPU seconds."""
    parts = []
    for repeat, splits in enumerate(task.repeats()):
        for fold, (train, test) in enumerate(splits):
            predictions, seconds = method(task.take(train), task.take(test))
            columns = {"repeat": repeat, "fold": fold, "y": task.y[test], "predicted": predictions, "seconds": seconds}
            parts.append(pd.DataFrame(columns))
    return pd.concat(parts)


def scores(table):
    """The mean AUC within folds, or the R² pooled over each repeat. The median time leaves out compiling."""
    folds = table.groupby(["repeat", "fold"])
    seconds = folds["seconds"].first().median()
    if set(table["y"]) != {0, 1}:
        r2 = np.mean([r2_score(part["y"], part["predicted"]) for _, part in table.groupby("repeat")])
        return {"score": r2, "CPU seconds": seconds}
    auc = np.mean([roc_auc_score(part["y"], part["predicted"]) for _, part in folds])
    return {
        "score": auc,
        "log-loss": log_loss(table["y"], table["predicted"].clip(1e-3, 1 - 1e-3)),
        "CPU seconds": seconds,
    }


def print_tables(results):
    """Ranks and means are over the real cohorts, and leave out the published settings."""
    for measure in ("score", "log-loss", "CPU seconds"):
        table = results[measure].unstack(sort=False).dropna(how="all")
        real = table.drop(index="microbiome", errors="ignore")
        table.loc["mean"] = real.mean()
        if measure != "CPU seconds" and set(OURS + PEERS) <= set(table):
            best_peer = real[PEERS].max(axis=1) if measure == "score" else real[PEERS].min(axis=1)
            table.loc["mean less the best peer"] = real.sub(best_peer, axis=0).mean()
            table.loc["mean rank"] = real[OURS + PEERS].rank(axis=1, ascending=measure != "score").mean()
        print(f"\n{measure}\n{table.to_string(float_format='{:.3f}'.format, na_rep='')}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=HERE.parents[1] / "shared" / "data", help="the public cohorts")
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has glmnet")
    parser.add_argument("--cohorts", nargs="+", choices=COHORTS, default=COHORTS)
    parser.add_argument("--methods", nargs="+", choices=methods(""), default=list(methods("")))
    parser.add_argument("--again", nargs="+", choices=methods(""), default=[], help="methods to run despite the cache")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", ".*far outside the training range")
    (DATA / "accuracy").mkdir(parents=True, exist_ok=True)
    results = {}
    for cohort in args.cohorts:
        task = load_task(args.data, cohort)
        for name in args.methods:
            stored = DATA / "accuracy" / f"{cohort}-{name}.csv"
            if name in args.again or not stored.exists():
                with mvdask.settings(workers=1, progress=False):
                    cross_predict(methods(args.rscript)[name], task).to_csv(stored, index=False)
            results[cohort, name] = scores(pd.read_csv(stored))
    print_tables(pd.DataFrame(results).T)


if __name__ == "__main__":
    main()
