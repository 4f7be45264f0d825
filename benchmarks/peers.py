"""One path by each peer, on one core. A StaPLR view costs them 121 of these."""

import os
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
from harness import timed
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

PATHS_PER_VIEW = 121
CORES = len(os.sched_getaffinity(0))


def standardised(X):
    centred = np.nan_to_num(X - np.nanmean(X, axis=0))
    return centred / np.maximum(centred.std(axis=0), 1e-12)


def rotated(X):
    """A wide view on its principal axes, which leaves a ridge fit unchanged."""
    if X.shape[1] <= X.shape[0]:
        return X
    eigenvalues, vectors = np.linalg.eigh((X @ X.T).astype(float))
    return vectors[:, 1:] * np.sqrt(np.maximum(eigenvalues[1:], 0))


def _paths(X):
    return int(np.clip(1e6 // X.size, 1, 10))


def glmnet_path(X, y, family="binomial", l1_ratio=0, lowest=None):
    """Needs Rscript, with glmnet, on PATH. `lowest` is its lambda.min.ratio. For "cox", `y` is `signed_times`."""
    settings = [_paths(X), family, l1_ratio, lowest or (0.01 if 0.9 * len(X) < X.shape[1] else 1e-4)]
    with tempfile.NamedTemporaryFile() as file:
        np.vstack([y, X.T], dtype=np.float32).tofile(file.name)
        command = ["Rscript", Path(__file__).with_name("glmnet_path.R"), file.name, len(X), X.shape[1] + 1, *settings]
        one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        return float(subprocess.run(map(str, command), env=one_thread, check=True, capture_output=True).stdout)


def signed_times(time, event):
    return np.where(event, time, -time)


def glmnet_view(X, y, family="binomial", l1_ratio=0, lowest=None):
    """All of a view's paths, shared perfectly among the cores. A ridge gets the view on its principal axes."""
    present = ~np.isnan(X).all(axis=1)
    prepare = np.asarray if l1_ratio else rotated
    preparing, prepared = timed(lambda: prepare(standardised(X[present])))
    return preparing + glmnet_path(prepared, y[present], family, l1_ratio, lowest) * PATHS_PER_VIEW / CORES


def sklearn_path(X, y):
    """Warm-started L-BFGS over glmnet's default grid."""
    train = np.arange(len(y)) % 10 != 0
    X, y = X[train], y[train]
    top = np.abs((y - y.mean()) @ X).max() / len(y) / 1e-3

    def path():
        model = LogisticRegression(warm_start=True, max_iter=1000)
        for lam in top * np.logspace(0, -2 if X.shape[1] > len(y) else -4, 100):
            model.set_params(C=1 / (lam * len(y))).fit(X, y)

    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        return timed(path)[0]
