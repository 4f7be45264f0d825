"""The tables of docs/measured/camcco.md: every strategy, and multinomial logistic regression, on the same folds.

python benchmarks/camcco_results.py oasis1 FOLDER     # likewise mfeat; FOLDER holds the cohort's CSV files
python benchmarks/camcco_results.py planted
python benchmarks/camcco_results.py shortcuts FOLDER  # FOLDER holds a folder for each public cohort
"""

import argparse
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from accuracy_tasks import Task, load_task
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mvdask
from mvdask.cli.modelling import PUBLISHED
from mvdask.cohort.simulate import simulate_views
from mvdask.cohort.simulate_stages import PLANTED_MODALITIES, PLANTED_ORDER, simulate_stages

OASIS_VIEWS = ["cognition", "demographics", "thickness_ants", "thickness_antsxnet", "volume_global"]
MFEAT_VIEWS = ["fourier", "karhunen_loeve", "morphological", "pixel_averages", "profile_correlations", "zernike"]
# The views, the outer repeats, and the search's repeats: with 200 digits a class, one is enough.
COHORTS = {"oasis1": ([*OASIS_VIEWS, "volume_hippocampus"], 5, 10), "mfeat": (MFEAT_VIEWS, 1, 1)}
SHORTCUT_COHORTS = ["abide1", "acc_survival", "brca_survival", "csf_ad", "mfeat", "oasis1", "ssi", "tcga_subtype"]
MOST_SUBJECTS = 200


def markdown(table):
    cells = table.map(lambda value: "" if pd.isna(value) else f"{value:.3f}" if isinstance(value, float) else value)
    rows = [[*table.index.names, *table.columns], *cells.reset_index().to_numpy()]
    rows.insert(1, ["---"] * len(rows[0]))
    print("\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows), end="\n\n", flush=True)


def scores(y, predictions):
    """Means over the repeats, on the subjects of the classes that a model is about."""
    rows = []
    for repeat in predictions:
        covered = np.flatnonzero(~np.isnan(repeat).all(axis=0))
        among = np.isin(y, covered)
        truth, found = y[among], repeat[among][:, covered]
        auc = np.mean([roc_auc_score(truth == label, column) for label, column in zip(covered, found.T)])
        guess = covered[found.argmax(axis=1)]
        rows.append((auc, balanced_accuracy_score(truth, guess), np.mean(guess == truth)))
    return pd.Series(np.mean(rows, axis=0), ["AUC", "BACC", "ACC"])


def multinomial(views, y, result, class_weight):
    """Ridge on all the features, with its penalty tuned by log-loss inside each outer fold."""
    X, predictions, splits = np.hstack(list(views.values())), np.zeros(result.predictions.shape), result.splits()
    options = {"l1_ratios": (0,), "scoring": "neg_log_loss", "max_iter": 1000, "use_legacy_attributes": False}
    ridge = LogisticRegressionCV(Cs=np.logspace(-4, 2, 13), class_weight=class_weight, **options)
    model = make_pipeline(SimpleImputer(), StandardScaler(), ridge)
    for fit, (train, test) in enumerate(splits):
        predictions[fit * len(predictions) // len(splits), test] = model.fit(X[train], y[train]).predict_proba(X[test])
    return predictions


def by_class(result, models):
    names = {"accuracy": "ACC", "balanced_accuracy": "BACC", "auc": "AUC", "sensitivity": "SEN", "specificity": "SPE"}
    names["ppv"] = "PPV"
    tables = {model: result.class_metrics(model)["mean"].unstack()[list(names)] for model in models}
    table = pd.concat(tables, names=["strategy", "class"]).rename(columns=names, index={"model": "CaMCCo"})
    return table.swaplevel().sort_index(level=0, sort_remaining=False)


def compare(name, folder):
    paths, repeats, n_repeats = COHORTS[name]
    outcome = pd.read_csv(folder / "subjects.csv", index_col=0)["outcome"]
    views = {path: pd.read_csv(next(folder.glob(f"{path}.csv*")), index_col=0).reindex(outcome.index) for path in paths}
    model, y = mvdask.CaMCCoClassifier(n_repeats=n_repeats), np.unique(outcome, return_inverse=True)[1]
    variants = {
        "CaMCCo, ranked selection": mvdask.CaMCCoClassifier(n_repeats=n_repeats, selection="ranked"),
        "CaMCCo, forward selection": mvdask.CaMCCoClassifier(n_repeats=n_repeats, selection="forward"),
        "CaMCCo, one-hot labels": mvdask.CaMCCoClassifier(n_repeats=n_repeats, labels="one-hot"),
        "CaMCCo, as published": mvdask.CaMCCoClassifier(n_repeats=n_repeats, **PUBLISHED["camcco"]),
        "cascade of StaPLR models": mvdask.CaMCCoClassifier(n_repeats=n_repeats, fusion="staplr"),
    }
    rivals = [*model.comparisons, variants]
    if name == "mfeat":  # with ten classes, the other strategies take many times longer
        rivals = ["one-shot", {"CaMCCo, as published": variants["CaMCCo, as published"]}]
    result = mvdask.evaluate(model, views, outcome, cv=5, repeats=repeats, compare=rivals)
    found = {"CaMCCo" if name == "model" else name: result.predictions_of(name) for name in result.models}
    found["multinomial ridge"] = multinomial(views, y, result, None)
    if outcome.value_counts().nunique() > 1:
        found["multinomial ridge, balanced classes"] = multinomial(views, y, result, "balanced")
    table = pd.DataFrame({name: scores(y, predictions) for name, predictions in found.items()}).T
    binary = table.index.str.startswith("binary")
    markdown(table[~binary].rename_axis("strategy"))
    print(result.model.describe(), end="\n\n")
    if len(result.labels) <= 3:
        markdown(table[binary].rename_axis("task"))
        markdown(by_class(result, ["one-shot", "one-vs-all", "model"]))
        markdown(result.confusion().round(1).astype(str))
        split = StratifiedShuffleSplit(1, train_size=0.4, random_state=0)
        markdown(by_class(mvdask.evaluate(model, views, outcome, cv=split), ["model"]))


def planted(n_seeds=20):
    """How often the simulated cohort's cascade is found."""
    rows = []
    for selection in ("fewest", "ranked", "forward"):
        for seed in range(n_seeds):
            views, subjects = simulate_stages(seed)
            model = mvdask.CaMCCoClassifier(selection=selection).fit(views, subjects["diagnosis"])
            pairs = list(zip(map(set, model.summary()["modalities"]), PLANTED_MODALITIES))
            right = model.order_[0] == PLANTED_ORDER[0]
            every, only = all(found >= true for found, true in pairs), all(found == true for found, true in pairs)
            rows.append((selection, right, right and every, right and only))
    table = pd.DataFrame(rows, columns=["selection", "order", "and every planted modality", "and no other"])
    markdown(table.groupby("selection", sort=False).sum().map(lambda count: f"{count} of {n_seeds}"))


def shortcut_tasks(folder):
    """The public cohorts, cut down to a random sample; then 20 views, of which a few or many carry signal."""
    for name in SHORTCUT_COHORTS:
        task = load_task(folder, name)
        yield name, task.take(np.random.default_rng(0).permutation(len(task.y))[:MOST_SUBJECTS])
    y = np.arange(MOST_SUBJECTS) % 2
    widths = {f"v{number}": 5 for number in range(20)}
    for count, effect in (0, 0), (3, 1.0), (8, 0.7), (16, 0.5):
        views = simulate_views(y, widths, dict.fromkeys(list(widths)[:count], effect), seed=count)
        yield f"signal in {count} of 20 views", Task({path: view.lazy().compute() for path, view in views.items()}, y)


def shortcuts(folder):
    """The default search, beside the same with every count of modalities and every setting on every fold."""

    def evaluated(task):
        return mvdask.evaluate(mvdask.CaMCCoClassifier(), task.views, task.y, cv=task.splits(), groups=False)

    rows = {}
    for name, task in shortcut_tasks(folder):
        default = evaluated(task)
        every_size = {"fusion_sizes": lambda count: range(2, count + 1), "SCREENING_FOLDS": np.inf}
        with patch.multiple("mvdask.models.camcco.search", **every_size):
            full = evaluated(task)
        is_same = np.isclose(default.predictions[0], full.predictions[0]).all(axis=1)
        same = sum(is_same[test].all() for _, test in task.splits())
        rows[name] = {"default": default.score(), "full search": full.score(), "same model": f"{same} of 5"}
        print(name, rows[name], flush=True)
    markdown(pd.DataFrame(rows).T.rename_axis("cohort"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", choices=[*COHORTS, "planted", "shortcuts"])
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    parser.add_argument("--checkpoint", help="a folder to resume from")
    args = parser.parse_args()
    with mvdask.settings(checkpoint=args.checkpoint):
        if args.cohort == "planted":
            planted()
        elif args.cohort == "shortcuts":
            shortcuts(args.folder)
        else:
            compare(args.cohort, args.folder)
