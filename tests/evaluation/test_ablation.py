"""Ablation gives the plain refits, for work in proportion to the views."""

import numpy as np
from cohorts import make_views, rows_of
from numpy.testing import assert_allclose

from mvdask import Penalty, StaPLRClassifier, evaluate
from mvdask.cohort.hierarchy import Hierarchy, is_within
from mvdask.engine import workspace
from mvdask.models.staplr import stack, stacker
from mvdask.models.staplr.experiment import Experiment

TRAIN = np.arange(60)
TEST = np.arange(60, 80)


def test_each_refit_is_the_model_of_the_views_that_it_keeps(monkeypatch):
    rng = np.random.default_rng(0)
    y = np.arange(80) % 2
    effects = {"a/b/c": 0.8, "a/b/d": 0, "a/e": 0.8, "f/g": 0.8, "h": 0.8}
    views = {path: rng.normal(size=(80, 2)) + effect * y[:, None] for path, effect in effects.items()}
    views["a/e"][::5] = np.nan
    results = []
    assemble = Experiment.assemble
    monkeypatch.setattr(Experiment, "assemble", lambda *args: results.extend(assemble(*args)) or results)
    evaluate(StaPLRClassifier(cv=3), views, y, cv=[(TRAIN, TEST)], ablate=True)

    def plain(paths):
        kept = {path: views[path] for path in paths}
        return StaPLRClassifier(cv=3).fit(rows_of(kept, TRAIN), y[TRAIN]).predict_proba(rows_of(kept, TEST))

    result = results[0]
    assert list(result.without) == list(Hierarchy(views).walk())
    for node, found in result.without.items():
        assert_allclose(found, plain(path for path in views if not is_within(path, node)), atol=1e-4)
    order = result.details["rank"].dropna().sort_values().index
    assert len(result.leading) == len(order) > 1
    for count, found in enumerate(result.leading, 1):
        assert_allclose(found, plain(order[:count]), atol=1e-4)


def test_ten_times_the_views_take_at_most_ten_times_the_keys_ranges_and_fits(monkeypatch):
    calls = []

    def count(module, name):
        function = getattr(module, name)

        def counting(*args):
            calls.append(name)
            return function(*args)

        monkeypatch.setattr(module, name, counting)

    for module, name in (workspace, "digest"), (stacker, "digest"), (stacker, "fit_branch"), (stack, "usual_range"):
        count(module, name)
    model = StaPLRClassifier(cv=2, base=Penalty(lambdas=[1]), meta=Penalty(1, positive=True, lambdas=[0.05]))
    work = []
    for n_views in 4, 40:
        calls.clear()
        views, y = make_views(80, {f"b{i // 2}/v{i}": 1 for i in range(n_views)})
        evaluate(model, views, y, cv=[(TRAIN, TEST)], ablate=True)
        work.append(np.unique(calls, return_counts=True)[1])
    assert len(work[0]) == 3
    assert (work[1] <= 10 * work[0]).all()
