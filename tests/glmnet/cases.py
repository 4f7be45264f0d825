"""The simulated data and the settings that are compared with R's glmnet.

To make reference.json anew: python tests/glmnet/cases.py [path/to/Rscript]. R needs glmnet and jsonlite.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from sklearn.model_selection import KFold

HERE = Path(__file__).parent
N_TRAIN, N_TEST, N_FOLDS, N_COEFFICIENTS = 120, 10, 4, 12
# Each width takes another route: exact Newton steps; all features as candidates; working sets with screening.
WIDTHS = {"narrow": 12, "wide": 150, "wider": 700}
FAMILIES = ("binomial", "gaussian", "poisson")
PENALTIES = {
    "ridge": {},
    "lasso": {"l1_ratio": 1},
    "elastic net": {"l1_ratio": 0.4},
    "non-negative lasso": {"l1_ratio": 1, "positive": True},
    "non-negative ridge": {"positive": True},
    "weighted net": {"l1_ratio": 0.7, "weights": True},
    "weighted ridge": {"weights": True},
    "adaptive": {"l1_ratio": 1, "adaptive": True},
    "relaxed": {"l1_ratio": 1, "relax": True},
    "one standard error": {"l1_ratio": 1, "rule": "1se"},
    "ridge, one standard error": {"rule": "1se"},
    "auc": {"l1_ratio": 0.5, "metric": "auc"},
    "error": {"l1_ratio": 0.5, "metric": "error"},
}
CASES = [
    (width, family, name)
    for width in WIDTHS
    for family in FAMILIES
    for name, settings in PENALTIES.items()
    if family == "binomial" or "metric" not in settings
]
NET = {"l1_ratios": [1, 0.5, 0.1, 0], "n_lambdas": 20, "lambda_min_ratio": 0.01}


def features(width):
    """Training and then test rows, standardised on the training rows. RandomState's stream never changes."""
    rng = np.random.RandomState(1)
    values = rng.standard_normal((WIDTHS[width], N_TRAIN + N_TEST)).T
    # Only some features are correlated: glmnet's coordinate descent cannot reach its tolerance if hundreds are.
    values[:, :30] += 0.6 * rng.standard_normal((N_TRAIN + N_TEST, 1))
    return (values - values[:N_TRAIN].mean(axis=0)) / values[:N_TRAIN].std(axis=0)


def outcome(width, family):
    rng, values = np.random.RandomState(2), features(width)[:N_TRAIN]
    signal = values[:, :4] @ [1.0, -0.8, 0.6, 0.4] + 1.5 * values[:, :30].mean(axis=1)
    if family == "binomial":
        return (signal + rng.logistic(size=N_TRAIN) > 0.3).astype(float)
    return (
        50 + 3 * (signal + 1.5 * rng.standard_normal(N_TRAIN))
        if family == "gaussian"
        else rng.poisson(np.exp(0.5 + signal / 3))
    )


def covariate():
    return outcome("narrow", "gaussian") / 10 - 5


def penalty(width, family, name):
    """The arguments of `Penalty`."""
    settings = dict(PENALTIES[name])
    top = {"binomial": 0.4, "gaussian": 6.0, "poisson": 1.6}[family]
    if "l1_ratio" not in settings:
        lambdas = np.geomspace(100, 0.3 if width == "wider" else 0.05, 14)
    elif "relax" in settings:  # further down, unpenalised fits separate the classes and have no optimum
        lambdas = np.geomspace(top, top / 4, 10)
    else:
        lambdas = np.geomspace(top, top / 30, 16) * (10 if "adaptive" in settings else 1)
    if "weights" in settings:
        settings["weights"] = [0.0, *np.resize([2.0, 0.5, 1.0], WIDTHS[width] - 1)]
    return settings | {"lambdas": lambdas.tolist()}


def fold_numbers(n):
    return [k + 1 for k, (_, held_out) in enumerate(KFold(N_FOLDS).split(range(n))) for _ in held_out]


if __name__ == "__main__":
    request = {
        "features": {width: features(width).tolist() for width in WIDTHS},
        "folds": {n: fold_numbers(n) for n in (N_TRAIN, N_TRAIN - N_TRAIN // N_FOLDS)},
        "n_coefficients": N_COEFFICIENTS,
        "cases": {
            " / ".join(case): {"width": case[0], "family": case[1], "y": outcome(*case[:2]).tolist(), **penalty(*case)}
            for case in CASES
        },
        "nets": {
            f"{width}{' / covariate' * added}": {"width": width, "y": outcome(width, "binomial").tolist(), **NET}
            | ({"covariate": covariate().tolist()} if added else {})
            for width in WIDTHS
            for added in (False, True)
        },
    }
    command = [sys.argv[1] if len(sys.argv) > 1 else "Rscript", HERE / "reference.R", HERE / "reference.json"]
    subprocess.run(command, input=json.dumps(request), text=True, check=True)
