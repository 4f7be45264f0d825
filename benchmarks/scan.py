"""Scans: their cost in bare Grams, their speed beside himalaya, and their tests on noise.

    python benchmarks/scan.py grams      [--subjects 6000] [--features 60000] [--outcomes 10]
    python benchmarks/scan.py himalaya   [--subjects 600] [--features 20000] [--outcomes 10]
    python benchmarks/scan.py noise      [--subjects 150] [--features 40] [--outcomes 100]

`grams` scans yes-or-no outcomes that each lack a random tenth of the subjects, with 5 outer folds and defaults.

`himalaya` scans numbers without gaps, since a multi-target ridge needs the same subjects for all targets. Both sides
start from the same array in memory. For each of 5 outer training sets, and once more for all subjects, both:

- standardise the features on the training rows;
- fit a ridge to each outcome, with its penalty chosen by 10-fold cross-validation;
- predict the training rows out of fold in 10 folds, choosing the penalty anew by 10 folds within each;
- fit a non-negative lasso, tuned by 10 folds, on those predictions, and predict the test rows.

himalaya builds one kernel for each training set, solves all outcomes at once, and tries 20 penalties. mvdask tries 25
to a decade, and also screens the subjects, tests the view by permutation and computes intervals. The last row is
himalaya with the first two steps alone and no fit on all subjects, which is enough where nothing is stacked.
"""

import argparse

import numpy as np
import pandas as pd
from harness import bare_gram_seconds, cached_store, load_view, show, timed
from scipy.special import expit
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold

import mvdask

FOLDS = 5
INNER_FOLDS = 10
GAPS = 0.1
SCAN_SIZE = 20  # Outcomes in each scan of noise.


def store(n, p):
    def write(path):
        return mvdask.simulate_cohort(path, n_subjects=n, views={"voxels": p}, effects={"voxels": 1}, overwrite=True)

    return cached_store(f"scan-{n}x{p}.zarr", write)


def liabilities(X, count, rng):
    """(subjects, count): each is a dense function of the features with an SD of 1."""
    signal = X @ rng.standard_normal((X.shape[1], count), np.float32)
    return (signal - signal.mean(axis=0)) / signal.std(axis=0)


def grams(n, p, count):
    cohort = store(n, p)
    rng = np.random.default_rng(0)
    risk = expit(1.5 * liabilities(load_view(cohort, "voxels"), count, rng) - 1)
    outcomes = pd.DataFrame(rng.binomial(1, risk), cohort.indexes["subject"]).add_prefix("disease_")
    outcomes = outcomes.mask(rng.random(outcomes.shape) < GAPS)
    model = mvdask.StaPLRClassifier()
    mvdask.scan(model, cohort.isel(subject=slice(200)), outcomes.iloc[:, :1], cv=2)  # loads the compiled kernels
    seconds, scan = timed(lambda: mvdask.scan(model, cohort, outcomes, cv=FOLDS))
    bare = bare_gram_seconds(cohort)
    row = {"fitted": len(scan), "mean AUC": scan.table()["score"].mean(), "seconds": seconds, "bare s": bare}
    show(f"{count} outcomes with gaps, {FOLDS} folds, {n:,} x {p:,}", [row | {"bare Grams": seconds / bare}])


def kernel_ridge(kernel, Y, train, test, alphas):
    from himalaya.kernel_ridge import KernelRidgeCV

    ridge = KernelRidgeCV(alphas, kernel="precomputed", cv=INNER_FOLDS, fit_intercept=True, warn=False)
    return ridge.fit(kernel[np.ix_(train, train)], Y[train]).predict(kernel[np.ix_(test, train)])


def himalaya_fold(X, Y, train, test, stacks):
    """(test subjects, outcomes)."""
    scaled = X - X[train].mean(axis=0)
    scaled /= X[train].std(axis=0)
    kernel = scaled @ scaled.T
    alphas = X.shape[1] * np.logspace(-2, 3, 20)
    predictions = kernel_ridge(kernel, Y, train, test, alphas)
    if not stacks:
        return predictions
    inner = KFold(INNER_FOLDS).split(train)
    out_of_fold = np.vstack([kernel_ridge(kernel, Y, train[fit], train[held], alphas) for fit, held in inner])
    for k in range(Y.shape[1]):
        meta = LassoCV(positive=True, cv=INNER_FOLDS).fit(out_of_fold[:, [k]], Y[train, k])
        predictions[:, k] = meta.predict(predictions[:, [k]])
    return predictions


def himalaya_scan(X, Y, splits, stacks):
    """The mean R² over the outcomes, against each training set's mean."""
    error = np.zeros(Y.shape[1])
    null_error = np.zeros(Y.shape[1])
    for train, test in splits:
        error += np.square(Y[test] - himalaya_fold(X, Y, train, test, stacks)).sum(axis=0)
        null_error += np.square(Y[test] - Y[train].mean(axis=0)).sum(axis=0)
    if stacks:
        himalaya_fold(X, Y, np.arange(len(Y)), np.arange(1), stacks)
    return np.mean(1 - error / null_error)


def himalaya(n, p, count):
    X = load_view(store(n, p), "voxels")
    rng = np.random.default_rng(0)
    Y = liabilities(X, count, rng) + rng.standard_normal((n, count), np.float32)
    splits = list(KFold(FOLDS, shuffle=True, random_state=0).split(X))
    model = mvdask.StaPLRRegressor(standardize=True)
    outcomes = pd.DataFrame(Y).add_prefix("trait_")
    mvdask.scan(model, {"voxels": X[:200]}, outcomes.iloc[:200, :1], cv=2)  # loads the compiled kernels
    contenders = {
        "mvdask": lambda: mvdask.scan(model, {"voxels": X}, outcomes, cv=splits).table()["score"].mean(skipna=False),
        "himalaya": lambda: himalaya_scan(X, Y, splits, stacks=True),
        "himalaya, tuning only": lambda: himalaya_scan(X, Y, splits, stacks=False),
    }
    rows = [dict(zip(["program", "seconds", "mean R²"], [name, *timed(run)])) for name, run in contenders.items()]
    show(
        f"{count} numeric outcomes, {FOLDS} folds, {n:,} x {p:,}",
        [row | {"times ours": row["seconds"] / rows[0]["seconds"]} for row in rows],
    )


# Each draws (subjects, outcomes) from the ages, (subjects, outcomes). The last two are scanned with age as a covariate.
NULLS = {
    "two classes": lambda rng, age: rng.binomial(1, 0.5, age.shape),
    "12% cases": lambda rng, age: rng.binomial(1, 0.12, age.shape),
    "skewed number": lambda rng, age: rng.lognormal(size=age.shape),
    "two classes, by age": lambda rng, age: rng.binomial(1, expit(1.5 * age)),
    "number, by age": lambda rng, age: rng.normal(age),
}


def noise_scan(name, n, p, seed):
    """The table of a new cohort whose views follow age, and say nothing more about any outcome."""
    rng = np.random.default_rng([seed, list(NULLS).index(name)])
    age = rng.normal(size=(n, 1))
    views = {"narrow": rng.normal(age, size=(n, 3)), "wide": rng.normal(0.3 * age, size=(n, p))}
    outcomes = pd.DataFrame(NULLS[name](rng, np.tile(age, SCAN_SIZE)))
    outcomes = outcomes.mask(rng.random(outcomes.shape) < GAPS)
    covariates = age if name.endswith("by age") else None
    return mvdask.scan(mvdask.StaPLRClassifier(cv=3), views, outcomes, cv=FOLDS, covariates=covariates).table()


def noise(n, p, count):
    rows = []
    for name in NULLS:
        tables = [noise_scan(name, n, p, seed) for seed in range(max(1, count // SCAN_SIZE))]
        p_values = pd.concat(tables)["p"].dropna()
        row = {"outcome": name, "tested": len(p_values), "least p": p_values.min()}
        row |= {f"p < {level}": (p_values < level).sum() for level in (0.2, 0.05, 0.01)}
        rows.append(row | {"scans": len(tables), "with a finding": sum((table["q"] < 0.05).any() for table in tables)})
    show(f"Outcomes that the views do not predict, {n:,} subjects", rows)


PARTS = {"grams": (grams, 6000, 60_000, 10), "himalaya": (himalaya, 600, 20_000, 10), "noise": (noise, 150, 40, 100)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=PARTS)
    for size in ("subjects", "features", "outcomes"):
        parser.add_argument(f"--{size}", type=int)
    args = parser.parse_args()
    part, subjects, features, outcomes = PARTS[args.part]
    part(args.subjects or subjects, args.features or features, args.outcomes or outcomes)
