"""Store small files of every kind, with what they give. Run once with each release that has a new format."""

import contextlib
import io
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mvdask
from mvdask.cli import main as command

ADJUSTED = {"covariates": "age", "confounds": "site"}
CONFOUNDED = {"confounds": ["site", "age"]}
COMMANDS = [
    "fit cohort.zarr --outcome dx --positive ill --inner-folds 3 --no-checkpoint --out fit-run",
    "evaluate cohort.zarr --outcome dx --positive ill --inner-folds 3 --folds 3 --no-checkpoint --out evaluate-run",
    "report evaluate-run",
]


def write_cohort(name, n, seed):
    """Three stages, with absent views and an empty cell. The first subject of a new cohort is far from the rest."""
    rng = np.random.default_rng(seed)
    stage = np.arange(n) % 3
    variables = {
        "dx": np.where(stage, "ill", "well"),
        "stage": stage,
        "age": rng.normal(70, 5, n),
        "site": np.resize(list("xyyxx"), n),
        "family": np.arange(n) // 2,
    }
    subjects = pd.DataFrame(variables, [f"{name}{i}" for i in range(n)])
    table = rng.normal(size=(n, 3)) + stage[:, None]
    wide = rng.normal(size=(n, 50)) + stage[:, None] / 2
    blood = rng.lognormal(size=(n, 2)) + stage[:, None]
    wide[4] = np.nan
    blood[[4, 7]] = np.nan
    table[2, 1] = np.nan
    if name == "new":
        wide[0] = -30
    views = {
        "mri/table": pd.DataFrame(table, subjects.index, list("abc")),
        "mri/wide": wide.astype("f4"),
        "blood": blood,
    }
    return mvdask.write_cohort(f"{name}.zarr", views, subjects)


def models():
    """Name -> (estimator, outcome, the other arguments of fit)."""
    staplr = mvdask.StaPLRClassifier
    camcco = mvdask.CaMCCoClassifier
    forest = RandomForestClassifier(3, max_depth=2)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    lasso = mvdask.Penalty(l1_ratio=1)
    net = mvdask.ElasticNetClassifier(cv=3, l1_ratios=[0.5], n_lambdas=5)
    return {
        "staplr": (staplr(cv=3), "dx", ADJUSTED | {"groups": "family"}),
        "link": (staplr(cv=StratifiedKFold(3), stack_on="link", pos_label="ill"), "dx", ADJUSTED),
        "imputer": (staplr(cv=3, imputer=SimpleImputer(strategy="median"), standardize=False), "dx", {}),
        "lasso": (staplr(cv=3, base=lasso, meta=mvdask.Penalty(l1_ratio=1, positive=True, relax=True)), "dx", {}),
        "learners": (staplr(cv=3, base={"mri": forest, "blood": pipeline}, meta=LogisticRegression()), "dx", ADJUSTED),
        "gaussian": (mvdask.StaPLRRegressor(cv=3), "stage", ADJUSTED),
        "poisson": (mvdask.StaPLRRegressor(cv=3, family="poisson"), "stage", {}),
        "elastic-net": (net, "dx", ADJUSTED),
        "camcco": (camcco(cv=3, n_repeats=1), "stage", CONFOUNDED),
        "camcco-pca": (camcco(cv=3, n_repeats=1, fusion="pca", strategy="one-vs-one"), "stage", {}),
        "camcco-staplr": (camcco(cv=3, n_repeats=1, fusion="staplr"), "stage", ADJUSTED),
    }


def store_everything():
    cohort = write_cohort("cohort", 45, seed=0)
    new = write_cohort("new", 12, seed=1)
    for name, (model, outcome, options) in models().items():
        model.fit(cohort, outcome, **options).save(f"models/{name}")
        model.prediction_table(new).to_csv(f"models/{name}/predictions.csv")
        if name in ("staplr", "link", "lasso", "elastic-net"):
            model.coefficients("mri/table").to_csv(f"models/{name}/coefficients.csv")
        if hasattr(model, "stack_"):
            model.mrm(0, 1).to_csv(f"models/{name}/mrm.csv")
    fusion = mvdask.SMVCCA(cv=3, n_repeats=1).fit(cohort, "stage", **CONFOUNDED)
    fusion.save("smvcca")
    pd.DataFrame(fusion.transform(new)).to_csv("smvcca/scores.csv")
    asked = {
        "staplr": {"compare": "all", "ablate": True, "by": "site", "permutations": 2, "repeats": 2},
        "gaussian": {"ablate": True},
        "elastic-net": {"compare": ["covariates"]},
        "camcco": {"compare": "all"},
    }
    for name, extras in asked.items():
        model, outcome, options = models()[name]
        result = mvdask.evaluate(model, cohort, outcome, cv=3, **options, **extras)
        result.save(f"evaluations/{name}")
        result.prediction_table().to_csv(f"evaluations/{name}/predictions.csv")
        np.savez(f"evaluations/{name}/rivals.npz", **{rival: result.predictions_of(rival) for rival in result.models})
    with contextlib.redirect_stdout(io.StringIO()):
        assert not any(command(line.split()) for line in COMMANDS)


def main(name):
    target = Path(__file__).resolve().with_name(f"{name}.zip")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        store_everything()
        with zipfile.ZipFile(target, "x", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(Path().rglob("*")):
                if path.is_file():
                    archive.write(path)


if __name__ == "__main__":
    main(sys.argv[1])
