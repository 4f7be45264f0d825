"""Each family and penalty against stored results of R's glmnet, on fixed folds and grids."""

import json

import numpy as np
import pytest
from glmnet import cases
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

from mvdask import ElasticNetClassifier, Penalty, StaPLRClassifier, StaPLRRegressor

REFERENCE = json.loads((cases.HERE / "reference.json").read_text())
CLOSE = {"atol": 5e-4, "rtol": 0}


@pytest.mark.parametrize("case", cases.CASES, ids=" / ".join)
def test_penalty_matches_glmnet(case):
    (width, family, _), expected = case, REFERENCE["cases"][" / ".join(case)]
    train, test = np.split(cases.features(width), [cases.N_TRAIN])
    settings = {"base": Penalty(**cases.penalty(*case)), "meta": Penalty(lambdas=[1]), "cv": KFold(cases.N_FOLDS)}
    settings["standardize"] = True
    model = StaPLRClassifier(**settings) if family == "binomial" else StaPLRRegressor(family=family, **settings)
    model.fit({"x": train}, y := cases.outcome(width, family))
    coefficients, intercept = model.coefficients("x").to_numpy(), model.intercepts_["x"]
    close = CLOSE | {"atol": CLOSE["atol"] * (y.std() if family == "gaussian" else 1)}
    if case == ("wider", "gaussian", "adaptive"):  # float32 leaves an error of 1% in the ridge's smallest coefficient
        close["atol"] *= 10

    assert model.lambdas_["x"] == pytest.approx(expected["lambda"], rel=1e-5)
    assert np.count_nonzero(coefficients) == expected["nonzero"]
    assert_allclose(coefficients[: cases.N_COEFFICIENTS], expected["coefficients"], **close)
    assert_allclose(intercept, expected["intercept"], **close)
    assert_allclose(intercept + test @ coefficients, expected["test_link"], **close)
    assert_allclose(model.cv_predictions_["x"][:10], expected["out_of_fold"], **close)


@pytest.mark.parametrize("name", REFERENCE["nets"])
def test_elastic_net_matches_glmnet(name):
    width, expected = name.split(" / ")[0], REFERENCE["nets"][name]
    train, covariate = cases.features(width)[: cases.N_TRAIN], cases.covariate() if "covariate" in name else None
    model = ElasticNetClassifier(cv=KFold(cases.N_FOLDS), standardize=True, **cases.NET)
    model.fit({"x": train}, cases.outcome(width, "binomial"), covariates=covariate)

    assert_allclose(model.cv_results_["lambda"], expected["lambdas"], rtol=1e-5)
    assert_allclose(model.cv_results_["deviance"], expected["deviances"], rtol=1e-3)
    assert (model.l1_ratio_, model.lambda_) == pytest.approx((expected["l1_ratio"], expected["lambda"]), rel=1e-5)
    assert_allclose(model.coefficients("x")[: cases.N_COEFFICIENTS], expected["coefficients"], **CLOSE)
    assert_allclose(model.predict_proba({"x": train}, covariate)[:20, 1], expected["fitted"], **CLOSE)
