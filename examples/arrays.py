"""From arrays to a fitted hierarchy, its MRM and a saved model. Runs in a few seconds, in a temporary folder."""

import tempfile

import numpy as np
import pandas as pd

import mvdask

rng = np.random.default_rng(0)
subjects = pd.DataFrame({"diagnosis": rng.choice(["AD", "control"], 200)}, index=[f"sub-{i:03}" for i in range(200)])
ill = (subjects[["diagnosis"]] == "AD").to_numpy()
views = {
    "structural/thickness": rng.normal(size=(200, 68)) - 0.2 * ill,
    "structural/area": rng.normal(size=(200, 68)),
    "functional/alff": rng.normal(size=(200, 20_000)).astype("float32"),
    "blood": pd.DataFrame(rng.normal(size=(200, 2)) + 0.8 * ill, subjects.index, ["nfl", "ptau"]).iloc[:150],
}

with tempfile.TemporaryDirectory() as folder:
    cohort = mvdask.write_cohort(f"{folder}/cohort.zarr", views, subjects)
    model = mvdask.StaPLRClassifier(pos_label="AD").fit(cohort, "diagnosis")
    print(model.describe())
    print(model.coefficients("blood"))

    model.save(f"{folder}/model")
    print(mvdask.load_model(f"{folder}/model").prediction_table(cohort).tail())
