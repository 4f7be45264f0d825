"""Store a small file of each format, with what it predicts. Run once for each new format version; keep the old."""

import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

import mvdask


def main(name):
    rng = np.random.default_rng(0)
    stage = np.arange(45) % 3
    subjects = pd.DataFrame(
        {"dx": np.where(stage, "ill", "well"), "stage": stage, "age": rng.normal(70, 5, 45), "site": list("xyyxx") * 9},
        [f"s{i}" for i in range(45)],
    )
    views = {
        "mri/table": pd.DataFrame(rng.normal(size=(45, 3)) + stage[:, None], subjects.index, list("abc")),
        "mri/wide": (rng.normal(size=(45, 60)) + stage[:, None] / 2).astype("f4"),
    }
    views["mri/wide"][4] = np.nan
    models = {
        "staplr": (mvdask.StaPLRClassifier(cv=3), "dx", {"covariates": "age", "confounds": "site"}),
        "regressor": (mvdask.StaPLRRegressor(cv=3), "stage", {}),
        "elastic-net": (mvdask.ElasticNetClassifier(cv=3, l1_ratios=[0.5], n_lambdas=5), "dx", {}),
        "camcco": (mvdask.CaMCCoClassifier(cv=3), "stage", {}),
    }
    with tempfile.TemporaryDirectory() as folder:
        cohort = mvdask.write_cohort(f"{folder}/cohort.zarr", views, subjects)
        for kind, (model, outcome, options) in models.items():
            model.fit(cohort, outcome, **options).save(f"{folder}/{kind}")
            model.prediction_table(cohort).to_csv(f"{folder}/{kind}.csv")
        result = mvdask.evaluate(models["staplr"][0], cohort, "dx", cv=3, compare="all", ablate=True)
        result.save(f"{folder}/evaluation")
        result.metrics().to_csv(f"{folder}/evaluation.csv")
        with zipfile.ZipFile(Path(__file__).with_name(f"{name}.zip"), "x", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(Path(folder).rglob("*")):
                archive.write(path, path.relative_to(folder))


if __name__ == "__main__":
    main(sys.argv[1])
