"""Against stored results of the authors' R package, mvs, on a simulated cohort. `reference.R` wrote them."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

from mvdask import Penalty, StaPLRClassifier

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())


@pytest.mark.parametrize("case", ["two_levels", "three_levels"])
def test_the_published_settings_give_the_answer_of_mvs(case):
    expected = REFERENCE[case]
    paths = expected["paths"]  # the views, then the branches, then the root
    views = paths[: len(REFERENCE["widths"])]
    train, test = np.split(np.array(REFERENCE["x"]), [REFERENCE["n_train"]])
    model = StaPLRClassifier(
        np.repeat(views, REFERENCE["widths"]),
        base=Penalty(lambdas=REFERENCE["base_lambdas"]),
        meta=Penalty(l1_ratio=1, positive=True, lambdas=REFERENCE["meta_lambdas"]),
        cv=KFold(REFERENCE["n_folds"]),
        standardize=True,
        stack_on="response",
    ).fit(train, REFERENCE["y"][: len(train)])

    assert np.count_nonzero(expected["mrm"]) >= 3
    assert_allclose(model.lambdas_[paths], expected["lambdas"], rtol=1e-5)
    assert_allclose(model.weights_[paths[:-1]], expected["weights"], atol=0.01)
    assert_allclose(model.cv_predictions_[views], expected["cv_predictions"], atol=1e-3)
    assert_allclose(model.predict_proba(test)[:, 1], expected["test_probability"], atol=1e-3)
    assert_allclose(model.mrm()[views], expected["mrm"], atol=1e-3)
