import numpy as np
from numpy.testing import assert_allclose

from mvdask import ElasticNetClassifier
from mvdask.glm.solvers.working_set import solver


def test_a_table_read_off_splines_has_the_best_setting_of_one_that_is_solved(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 500))
    y = 2 * X[:, 0] + X[:, 1:6].sum(axis=1) + 2 * rng.normal(size=400) > 0
    model = ElasticNetClassifier(l1_ratios=[0.5, 1], cv=5)
    solve, points = solver.WorkingSetSolver.solve, []
    monkeypatch.setattr(solver.WorkingSetSolver, "solve", lambda *args: points.extend(args[1]) or solve(*args))
    rough = model.fit({"v": X}, y).cv_results_["deviance"]
    assert len(points) < 0.8 * len(rough)
    monkeypatch.setattr(solver, "TABLE_TOLERANCE_PER_ROW", 1e-10)
    exact = model.fit({"v": X}, y).cv_results_["deviance"]
    assert_allclose(rough, exact, rtol=5e-3)
    assert_allclose(exact[rough.idxmin()], exact.min(), rtol=1e-4)
