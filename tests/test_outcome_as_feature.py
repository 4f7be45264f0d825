"""No model predicts an outcome from a feature that is that outcome."""

import numpy as np
import pandas as pd
import pytest

import mvdask
from mvdask import CaMCCoClassifier, ElasticNetRegressor, InputError, StaPLRClassifier, StaPLRRegressor, StaPLRSurvival

RNG = np.random.default_rng(0)
SUBJECTS = pd.DataFrame(
    {
        "mmse": RNG.normal(25, 3, 60),
        "stage": np.resize(["CN", "MCI", "AD"], 60),
        "ill": np.arange(60) % 2,
        "years": RNG.uniform(1, 9, 60),
    },
    [f"s{i}" for i in range(60)],
)
MRI = pd.DataFrame(RNG.normal(size=(60, 3)), SUBJECTS.index).add_prefix("region")


@pytest.mark.parametrize(
    ("model", "y", "feature"),
    [
        (StaPLRRegressor(), SUBJECTS["mmse"], SUBJECTS["mmse"].round(2)),
        (ElasticNetRegressor(), SUBJECTS["mmse"], SUBJECTS["mmse"][::-1][:40]),
        (StaPLRClassifier(), SUBJECTS["ill"], SUBJECTS["ill"] + 1),
        (CaMCCoClassifier(), SUBJECTS["stage"], SUBJECTS["stage"].map({"CN": 0, "MCI": 5, "AD": 1})),
        (StaPLRSurvival(), SUBJECTS[["years", "ill"]], 12 * SUBJECTS["years"]),
        (StaPLRSurvival(), SUBJECTS[["years", "ill"]], SUBJECTS["ill"]),
    ],
)
def test_fit_and_evaluate_refuse_it(model, y, feature):
    views = {"mri": MRI, "clinic": feature.to_frame()}
    message = f"{feature.name!r} is also a feature of the view 'clinic'"
    with pytest.raises(InputError, match=message):
        model.fit(views, y)
    with pytest.raises(InputError, match=message):
        mvdask.evaluate(model, views, y, cv=3)


def test_a_store_is_refused_unless_that_view_is_left_out(tmp_path):
    cohort = mvdask.write_cohort(tmp_path / "cohort", {"mri": MRI, "clinic": SUBJECTS[["mmse"]]}, SUBJECTS)
    with pytest.raises(InputError, match="'mmse' is also a feature"):
        StaPLRRegressor(cv=3).fit(cohort, "mmse")
    assert list(StaPLRRegressor("mri", cv=3).fit(cohort, "mmse").features_) == ["mri"]


def test_an_earlier_measurement_of_the_same_name_is_used():
    baseline = SUBJECTS[["mmse"]] + RNG.normal(0, 0.3, (60, 1))
    assert "clinic" in StaPLRRegressor(cv=3).fit({"mri": MRI, "clinic": baseline}, SUBJECTS["mmse"]).selected_views_
