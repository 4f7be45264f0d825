"""One small evaluation, to be run in every way and compared."""

import numpy as np
import pandas as pd

import mvdask

VIEWS = {"structural/thickness": 12, "structural/area": 8, "functional/alff": 300}
COHORT = {"n_subjects": 60, "views": VIEWS, "effects": {"structural/thickness": 3, "functional/alff": 3}}
OPTIONS = ["--outcome", "diagnosis", "--positive", "AD", "--folds", "3", "--repeats", "4", "--inner-folds", "3"]


def simulate(path):
    mvdask.simulate_cohort(path, **COHORT)
    return str(path)


def assert_same_run(folder, expected):
    for name in ("predictions", "metrics", "importance"):
        found, wanted = (pd.read_csv(f"{run}/{name}.csv") for run in (folder, expected))
        pd.testing.assert_frame_equal(found, wanted, rtol=0, atol=1e-9)
    assert np.ptp(mvdask.load_evaluation(folder).predictions.to_numpy()[..., 0]) > 0.5
