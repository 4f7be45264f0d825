"""One path by adelie, for elastic_net.py. Prints its seconds, then its objective at each lambda."""

import sys
import time

import adelie
import numpy as np

folder, ratio = sys.argv[1], float(sys.argv[2])
y, lambdas = np.fromfile(f"{folder}/y"), np.fromfile(f"{folder}/lambdas")
x = np.fromfile(f"{folder}/x", np.float32).reshape(-1, len(y)).T  # float32 is its faster precision

start = time.perf_counter()
outcome, grid = adelie.glm.binomial(y.astype(np.float32)), lambdas.astype(np.float32)
fit = adelie.grpnet(x, outcome, alpha=ratio, lmda_path=grid, early_exit=False, progress_bar=False)
seconds = time.perf_counter() - start

coef = fit.betas.toarray().astype(float)
eta = np.asarray(fit.intercepts, float)[:, None] + coef @ x.T.astype(float)
penalty = ratio * np.abs(coef).sum(axis=1) + (1 - ratio) / 2 * np.square(coef).sum(axis=1)
print(seconds, *(np.logaddexp(0, eta) - y * eta).mean(axis=1) + lambdas[: len(coef)] * penalty)
