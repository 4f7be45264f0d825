"""A weighted Cox model is the same when its work is spread, and under learners other than a `Penalty`."""

from dataclasses import replace

import numpy as np
import pytest
from engines import fit_in
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import mvdask
from mvdask import Penalty
from mvdask.engine import bands, spans
from mvdask.engine.forms import tall
from mvdask.engine.training import TrainingSet
from mvdask.glm.folds import Splitter
from mvdask.glm.forest import Forest
from mvdask.glm.gaussian_kernel import GaussianKernel
from mvdask.glm.losses import COX


def cohort(n, p):
    """Features whose first is the log hazard, and a training set of all but 40 subjects."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(n + 40, p))
    entry = rng.random(n)
    training = TrainingSet(
        *np.split(np.arange(n + 40), [n]),
        COX,
        y=1.0 * (rng.random(n) < 0.6),
        groups=None,
        splitter=Splitter(2, 0, True, survival=True),
        standardize="robust",
        confounds=np.column_stack([np.ones(n + 40), values[:, 1] + rng.normal(size=n + 40)]),
        weight=rng.uniform(0.5, 2, n),
        time=entry + rng.exponential(np.exp(-values[:n, 0])),
        entry=entry,
    )
    return values, training


def assert_same(found, expected):
    assert_allclose(found.test, expected.test, atol=1e-3)
    assert_allclose(found.out_of_fold, expected.out_of_fold, atol=1e-3)
    assert_allclose(found.model.pattern, expected.model.pattern, atol=1e-3)


def test_a_tall_view_on_a_cluster(on_cluster, monkeypatch):
    """It has three bands, and several tasks share its fits."""
    monkeypatch.setattr(tall, "SMALL_CELLS", 0)
    monkeypatch.setattr(bands, "LEAST_COUPLED_CELLS", 1)
    values, training = cohort(600, 5)
    training = replace(training, is_stacked=False)
    penalty = Penalty(lambdas=[0.1])
    [expected] = fit_in("direct", values, penalty, [training])
    with on_cluster():
        [found] = fit_in("tall", values, penalty, [training], workers=None)
    assert_same(found, expected)


def test_a_working_set_in_bands(monkeypatch):
    calls = []
    solve = spans.solve_in_passes
    monkeypatch.setattr(spans, "solve_in_passes", lambda *args: calls.append(1) or solve(*args))
    values, training = cohort(80, 500)
    penalty = Penalty(0.1, lambdas=[1.5])
    [expected] = fit_in(None, values, penalty, [training])
    with mvdask.settings(memory="300kB"):
        [found] = fit_in(None, values, penalty, [training])
    assert calls
    assert_same(found, expected)


@pytest.mark.parametrize("learner", [Forest(0, n_trees=40), GaussianKernel(0), Ridge()], ids=lambda x: type(x).__name__)
def test_other_learners_predict_the_log_hazard(learner):
    values, training = cohort(400, 3)
    [fit] = fit_in(None, values, learner, [replace(training, confounds=None)])
    assert np.corrcoef(fit.test, values[training.test, 0])[0, 1] > 0.6
    assert 0.2 < np.polyfit(values[training.train, 0], fit.out_of_fold, 1)[0] < 1.5
    assert abs(fit.out_of_fold.mean()) < 0.2
