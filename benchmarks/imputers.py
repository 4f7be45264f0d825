"""Test AUC and log-loss with each way of filling in absent views. Simulated; needs no data."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.metrics import log_loss, roc_auc_score

import mvdask

IMPUTERS = {
    "mean (default)": None,
    "chained equations": IterativeImputer(min_value=0, max_value=1),
    "forest": IterativeImputer(RandomForestRegressor(20, min_samples_leaf=5), max_iter=3),
    "nearest neighbours": KNNImputer(n_neighbors=10),
}
TRAIN, TEST, REPEATS = 400, 2000, 10


def cohort(seed, mechanism):
    """Four views of 20 features that measure one illness with their own noise. Three are absent in about 40%."""
    rng, n = np.random.default_rng(seed), TRAIN + TEST
    illness = rng.normal(size=n)
    views = {f"v{i}": rng.normal(size=(n, 20)) + 0.4 * (illness + rng.normal(size=n))[:, None] for i in range(4)}
    chance = {"none": 0, "at random": 0.4, "not at random": expit(2 * illness - 0.7)}[mechanism]
    for view in list(views.values())[1:]:
        view[rng.random(n) < chance] = np.nan
    return views, rng.random(n) < expit(2.5 * illness)


def main():
    warnings.simplefilter("ignore", ConvergenceWarning)
    rows = []
    for mechanism in ("none", "at random", "not at random"):
        for seed in range(REPEATS):
            views, y = cohort(seed, mechanism)
            train, test = (
                {path: view[rows] for path, view in views.items()} for rows in (slice(TRAIN), slice(TRAIN, None))
            )
            for name, imputer in list(IMPUTERS.items())[: 1 if mechanism == "none" else None]:
                model = mvdask.StaPLRClassifier(imputer=imputer, standardize=True, stack_on="response")
                p = model.fit(train, y[:TRAIN]).predict_proba(test)[:, 1]
                rows.append((mechanism, name, roc_auc_score(y[TRAIN:], p), log_loss(y[TRAIN:], p)))
    table = pd.DataFrame(rows, columns=["missing", "imputer", "AUC", "log-loss"])
    print(table.groupby(["missing", "imputer"], sort=False).agg(["mean", "sem"]).round(3))


if __name__ == "__main__":
    main()
