"""Small simulated inputs for tests."""

import numpy as np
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


def rows_of(views, rows):
    return {path: view[rows] for path, view in views.items()}
