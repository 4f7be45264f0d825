"""The Cox models that are compared with R's glmnet, on the features of cases.py.

To make cox_reference.json anew: python tests/glmnet/cox_cases.py [path/to/Rscript]. R needs glmnet and jsonlite.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from glmnet import cases

N = cases.N_TRAIN
PENALTIES = ("ridge", "lasso", "elastic net", "non-negative lasso")
CASES = [
    (width, design, name)
    for width in ("narrow", "wide")
    for design in ("ties", "weights", "delayed entry")
    for name in PENALTIES
    if name in PENALTIES[:2] or design == "delayed entry"
]


def follow_up(design):
    """Each design adds to the one before it. Entries tie with events."""
    rng = np.random.RandomState(3)
    values = cases.features("narrow")[:N]
    onset = rng.exponential(np.exp(-values[:, :4] @ [1.0, -0.8, 0.6, 0.4]))
    end = rng.uniform(0.2, 4, N)
    outcome = {"y": 1.0 * (onset < end), "time": np.ceil(10 * np.minimum(onset, end))}
    if design != "ties":
        outcome["weight"] = rng.uniform(0.2, 3, N)
    if design == "delayed entry":
        outcome["entry"] = 1.0 * rng.randint(0, 10, N)
        outcome["time"] += outcome["entry"]
    return outcome


def penalty(name):
    """The arguments of `Penalty`."""
    settings = cases.PENALTIES[name]
    lambdas = np.geomspace(0.4, 0.03, 12) if "l1_ratio" in settings else np.geomspace(30, 0.02, 12)
    return settings | {"lambdas": lambdas.tolist()}


def features(width, design):
    """Training and then test rows, standardised on the weighted training rows."""
    values = cases.features(width)
    weight = follow_up(design).get("weight")
    values = values - np.average(values[:N], axis=0, weights=weight)
    return values / np.sqrt(np.average(values[:N] ** 2, axis=0, weights=weight))


if __name__ == "__main__":
    request = {
        "folds": {n: cases.fold_numbers(n) for n in (N, N - N // cases.N_FOLDS)},
        "n_coefficients": cases.N_COEFFICIENTS,
        "cases": {
            " / ".join((width, design, name)): {"x": features(width, design).tolist(), **penalty(name)}
            | {key: vector.tolist() for key, vector in follow_up(design).items()}
            for width, design, name in CASES
        },
    }
    script = cases.HERE / "cox_reference.R"
    command = [sys.argv[1] if len(sys.argv) > 1 else "Rscript", script, script.with_suffix(".json")]
    subprocess.run(command, input=json.dumps(request), text=True, check=True)
