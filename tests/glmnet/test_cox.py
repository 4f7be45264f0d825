"""Cox models against stored results of R's glmnet, on fixed folds and grids."""

import json
from dataclasses import replace

import numpy as np
import pytest
from engines import fit_in
from glmnet import cases, cox_cases
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

from mvdask import Penalty
from mvdask.engine.training import TrainingSet
from mvdask.glm.folds import Splitter
from mvdask.glm.losses import COX
from mvdask.glm.penalty import PenaltyGrid

REFERENCE = json.loads((cases.HERE / "cox_reference.json").read_text())["cases"]
CLOSE = {"atol": 5e-4, "rtol": 0}


def training_set(design):
    train, test = np.split(np.arange(cases.N_TRAIN + cases.N_TEST), [cases.N_TRAIN])
    splitter = Splitter(KFold(cases.N_FOLDS), 0, False)
    return TrainingSet(
        train, test, COX, groups=None, splitter=splitter, standardize=True, **cox_cases.follow_up(design)
    )


@pytest.mark.parametrize("case", cox_cases.CASES, ids=" / ".join)
def test_cox_matches_glmnet(case):
    width, design, name = case
    expected = REFERENCE[" / ".join(case)]
    [fit] = fit_in(None, cases.features(width), Penalty(**cox_cases.penalty(name)), [training_set(design)])

    assert fit.lam == pytest.approx(expected["lambda"], rel=1e-5)
    assert np.count_nonzero(fit.model.coef) == expected["nonzero"]
    assert_allclose(fit.model.coef[: cases.N_COEFFICIENTS], expected["coefficients"], **CLOSE)
    assert_allclose(fit.test, expected["test"], **CLOSE)
    assert_allclose(fit.out_of_fold[:10], expected["out_of_fold"], **CLOSE)


@pytest.mark.parametrize("design", ["ties", "weights", "delayed entry"])
def test_cross_validated_deviance_matches_glmnet(design):
    grid = PenaltyGrid(np.ones(1), 0, 0, cox_cases.penalty("lasso")["lambdas"])
    [fit] = fit_in(None, cases.features("narrow"), grid, [replace(training_set(design), is_stacked=False)])
    assert_allclose(fit.table.deviances[0], REFERENCE[f"narrow / {design} / lasso"]["deviances"], rtol=1e-3)
