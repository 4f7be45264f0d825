"""One runner batches, splits and checkpoints the outer folds of every model."""

import numpy as np
import pytest
from cohorts import make_views
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.model_selection import KFold

import mvdask
from mvdask import CaMCCoClassifier, ElasticNetClassifier, StaPLRClassifier, evaluate
from mvdask.models.analysis import FoldResult, OuterFold
from mvdask.models.cross_fitting import Part, cross_fit
from mvdask.models.screening import ScreeningRule

VIEWS, Y = make_views(90, {"mri": 20, "blood": 3})
VIEWS["mri"][7] = 0
FOLDS = [OuterFold(*split) for split in KFold(5).split(Y)]
ANALYSIS = StaPLRClassifier().read_analysis(VIEWS, Y)


class BaseRate(BaseEstimator):
    """The least that a new model has to declare. It is its own `CrossFit`, and prints what it is asked to compute."""

    def screening_rule(self):
        return ScreeningRule(sets_aside=True, by_class=True)

    def cross_fitting(self, analysis, space, extras):
        self.analysis = analysis
        return self

    def batch_size(self, folds):
        return 3

    def units(self, folds):
        return folds

    def compute(self, units, title):
        assert np.flatnonzero(~self.analysis.data.views["mri"].reader.present).tolist() == [7]
        print(*(fold.test[0] for fold in units))
        return [fold.of(self.analysis).y[fold.train].mean() for fold in units]

    def assemble(self, folds, computed, title):
        return [FoldResult(np.full((len(fold.test), 1), rate)) for fold, rate in zip(folds, computed)]


def test_folds_with_the_same_failed_scans_are_batched_together_and_resumed(capsys, tmp_path):
    with mvdask.settings(checkpoint=tmp_path):
        first, again = (cross_fit(BaseRate(), ANALYSIS, FOLDS).results for _ in range(2))
        assert capsys.readouterr().out.splitlines() == ["0 18 36", "54 72"]
        [other] = cross_fit(BaseRate(), StaPLRClassifier().read_analysis(VIEWS, 1 - Y), FOLDS[:1]).results
    for fold, result, resumed in zip(FOLDS, first, again, strict=True):
        assert_allclose(result.predictions, Y[fold.train].mean())
        assert_array_equal(resumed.predictions, result.predictions)
    assert_allclose(other.predictions, 1 - first[0].predictions)


def test_the_parts_do_each_unit_once(capsys):
    for number in (1, 2):
        assert cross_fit(BaseRate(), ANALYSIS, FOLDS, part=Part(number, 2)).results == []
    assert capsys.readouterr().out.splitlines() == ["0 36", "72", "18", "54"]


@pytest.mark.parametrize(
    "model",
    [
        StaPLRClassifier(cv=3),
        ElasticNetClassifier(cv=3, l1_ratios=[0.5], n_lambdas=8),
        CaMCCoClassifier(cv=3, n_repeats=1),
    ],
    ids=lambda model: type(model).__name__,
)
def test_the_parts_leave_only_the_assembling(model, tmp_path):
    expected = evaluate(model, VIEWS, Y, cv=3)
    with mvdask.settings(checkpoint=tmp_path):
        for number in (1, 2):
            assert evaluate(model, VIEWS, Y, cv=3, part=(number, 2)) is None
        before = set(tmp_path.iterdir())
        combined = evaluate(model, VIEWS, Y, cv=3)
    added = {path.name.partition("-")[0] for path in set(tmp_path.iterdir()) - before}
    assert "outer_folds" in added and not [label for label in added if label.startswith(("fit", "search"))]
    assert_allclose(combined.predictions, expected.predictions, atol=1e-3)
