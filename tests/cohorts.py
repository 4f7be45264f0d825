"""Small simulated inputs for tests."""

import numpy as np
import pandas as pd
from scipy.special import expit

WIDTHS = {"mri/anatomy/thickness": 8, "mri/anatomy/area": 3, "mri/voxels": 200, "blood": 5}


def make_views(n=120, widths=WIDTHS, seed=0, family="binomial"):
    """Views that each carry some of the signal, far from zero and on unequal scales; and an outcome."""
    rng = np.random.default_rng(seed)
    signals = 0.6 * rng.normal(size=n) + 0.8 * rng.normal(size=(len(widths), n))
    views = {
        path: (rng.normal(size=(n, p)) + np.outer(signal, rng.uniform(0.3, 1, p))) * rng.uniform(1, 3, p) + 50
        for (path, p), signal in zip(widths.items(), signals)
    }
    eta = 3 * signals.sum(axis=0) / np.sqrt(len(widths))
    if family == "binomial":
        return views, (rng.random(n) < expit(eta)).astype(int)
    return views, 60 + eta + rng.normal(size=n) if family == "gaussian" else rng.poisson(np.exp(1 + eta / 6)).astype(
        float
    )


def make_messy(family="binomial"):
    """A view of 150 by 900 with heavy tails, rare values, empty cells and absent rows; and an outcome."""
    views, y = make_views(150, {"v": 900, "hidden": 1}, family=family)
    X = views["v"]
    X[:, :300] = np.exp(X[:, :300] - 50)
    X[:, 300:400] = X[:, 300:400] > 54
    X[np.random.default_rng(1).random(X.shape) < 0.05] = np.nan
    X[::13] = np.nan
    return X, y


def rows_of(views, rows):
    return {path: view[rows] for path, view in views.items()}


def make_classes(n=120, seed=0):
    """Three classes of unequal size. The view "a" marks class "x", "branch/b" marks "y", and the third is noise."""
    rng = np.random.default_rng(seed)
    y = rng.choice(["x", "y", "z"], n, p=[0.25, 0.3, 0.45])
    views = {path: rng.normal(size=(n, p)) for path, p in {"a": 4, "branch/b": 150, "branch/noise": 3}.items()}
    views["a"] += (y == "x")[:, None]
    views["branch/b"][:, :40] += 0.6 * (y == "y")[:, None]
    return views, y


def make_survival(n=120, widths=WIDTHS, seed=0):
    """Views, and a table of exponential times with ties and censoring; and of each subject's true log hazard."""
    views, outcome = make_views(n, widths, seed, "gaussian")
    rng = np.random.default_rng(seed + 1)
    eta = (outcome - 60) / 4
    onset = rng.exponential(10 * np.exp(-eta))
    end = rng.uniform(5, 20, n)
    return views, pd.DataFrame({"time": np.ceil(7 * np.minimum(onset, end)) / 7, "event": onset <= end, "eta": eta})


def waived_checks(estimator):
    """Those of scikit-learn's estimator checks that do not apply, with the reason."""
    reason = "It passes a list of splits as cv, which nested folds cannot use. See test_sample_weights.py."
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}
