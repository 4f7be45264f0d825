"""Against the authors' R package, mvs, on real cohorts."""

import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

from mvdask import Penalty, StaPLRClassifier


@pytest.mark.parametrize("name", ["csf_ad", "abide1"])
def test_same_answer_as_mvs(shared, name):
    case = json.loads((shared / "reference" / f"{name}.json").read_text())
    folder, expected = shared / "data" / case["data"], case["expected"]
    tables = {path: pd.read_csv(folder / file, index_col=0) for path, file in case["views"].items()}
    model = StaPLRClassifier(
        base=Penalty(lambdas=case["base_lambdas"]),
        meta=Penalty(l1_ratio=1, positive=True, lambdas=case["meta_lambdas"]),
        cv=KFold(10),
        standardize=True,
        stack_on="response",
        pos_label=case["positive"],
    )
    outcome = pd.read_csv(folder / "subjects.csv", index_col=0)["outcome"]
    model.fit({path: table.loc[case["train"]] for path, table in tables.items()}, outcome)
    probabilities = model.predict_proba({path: table.loc[case["test"]] for path, table in tables.items()})

    close = {"atol": 1e-3, "rtol": 0}
    assert_allclose(
        probabilities[:, list(model.classes_).index(case["positive"])], expected["test_probability"], **close
    )
    assert_allclose(model.cv_predictions_, pd.DataFrame(expected["cv_predictions"]), **close)
    assert_allclose(model.mrm(), pd.Series(expected["mrm"]), **close)
    # Where a branch selects nothing, all large lambdas tie, and glmnet's rounding picks among them.
    decided = [path for path in expected["lambdas"] if path in tables or model.weights_.filter(like=f"{path}/").any()]
    assert_allclose(model.lambdas_[[*decided, "/"]], pd.Series(expected["lambdas"])[[*decided, "/"]], rtol=1e-4)
    assert model.weights_.to_dict() == pytest.approx(expected["weights"], abs=0.01)
