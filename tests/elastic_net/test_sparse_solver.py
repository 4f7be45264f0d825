"""Working sets and screening: optimal on every feature, and the same wherever the view is kept."""

import numpy as np
import oracle
import pytest
from cohorts import make_views
from numpy.testing import assert_allclose

import mvdask
from mvdask import ConvergenceError, InputError, Penalty, StaPLRClassifier, StaPLRRegressor
from mvdask.engine import spans
from mvdask.engine.forms import working_set
from mvdask.glm.backends import WorkingSets, fit_features
from mvdask.glm.fitting import fit_glm
from mvdask.glm.folds import TRAIN, Splitter, plan_folds
from mvdask.glm.losses import FAMILIES
from mvdask.glm.objective import Objective
from mvdask.glm.penalty import PenaltyGrid
from mvdask.glm.shrinkage import Shrinkage
from mvdask.glm.solvers.protocol import LOOSE
from mvdask.glm.solvers.working_set import screening
from mvdask.glm.solvers.working_set.paths import Paths
from mvdask.glm.solvers.working_set.segments import PenalisedObjective, chains
from mvdask.glm.solvers.working_set.solver import dense_rows
from mvdask.glm.solvers.working_set.wide_view import InMemory
from mvdask.glm.target import Target


def fit_sparse(view, objective, penalty):
    return fit_glm(WorkingSets(view), objective, penalty)


def problem(family, n, p, confounded=False, stacking=False):
    views, y = make_views(n, {"x": p, "confounds": 2}, family=family)
    X, y = views["x"], y.astype(float)
    confounds = np.column_stack([np.ones(n), views["confounds"] - 50]) if confounded else None
    folds = plan_folds(Splitter(3, 0, family == "binomial"), y, None, stacking)
    return (X - X.mean(axis=0)) / X.std(axis=0), Objective(FAMILIES[family], Target(y), folds, confounds)


def worst_violation(X, penalised, paths, ratio, lambdas):
    """How far any solution is from the optimality conditions of any feature, as a share of its L1 penalty."""
    objective, worst = penalised.objective, 0
    weights = np.ones(X.shape[1]) if penalised.shrinkage.weights is None else penalised.shrinkage.weights[0]
    for fit, roles in enumerate(objective.folds.roles):
        Z, y = X[roles == TRAIN], objective.y[roles == TRAIN]
        if objective.confounds is not None:
            Z = Z - (C := objective.confounds[roles == TRAIN]) @ np.linalg.lstsq(C, Z)[0]
        points, lam = [paths.at((ratio, fit), lam) for lam in lambdas], np.array(lambdas)[:, None]
        b = dense_rows(points, np.arange(X.shape[1]))
        eta = np.array([point.values[:1] for point in points]) + b @ Z.T
        pull = (y - oracle.MEANS[objective.loss.name](eta)) @ Z / len(y) - lam * (1 - ratio) * weights * b
        l1 = lam * ratio * weights
        excess = np.where(
            b == 0, (pull if penalised.shrinkage.positive else np.abs(pull)) - l1, np.abs(pull - l1 * np.sign(b))
        )
        worst = max(worst, (excess / (lam * ratio)).max())
        assert not penalised.shrinkage.positive or b.min() >= 0
    return worst


@pytest.mark.parametrize("family", oracle.MEANS)
@pytest.mark.parametrize("variant", ["plain", "positive", "weights", "confounds", "no room", "copies"])
def test_every_solution_is_optimal_on_every_feature(family, variant, monkeypatch):
    X, objective = problem(family, 60, 3000, variant == "confounds")
    if variant == "no room":  # shortlists so short that segments fail, and have to be repaired
        monkeypatch.setattr(screening, "ROOM_FACTOR", 1)
        monkeypatch.setattr(screening, "SPARE_ROOM", 2)
    if variant == "copies":
        X[:, 1500:] = X[:, :1500]
    weights = np.r_[0, np.resize([0.3, 1, 3], 2999)][None] if variant == "weights" else None
    paths = Paths(
        InMemory(X), penalised := PenalisedObjective(objective, Shrinkage(False, variant == "positive", weights))
    )
    for ratio in (0.1, 1.0):
        lambdas = (paths.nulls[0].lam / ratio * np.geomspace(1, 0.01, 50)).tolist()
        paths.settle({(ratio, fit): lambdas for fit in range(4)}, LOOSE / 100)
        assert worst_violation(X, penalised, paths, ratio, lambdas) < 5e-3


def test_most_solutions_need_no_pass_of_their_own():
    X, objective = problem("binomial", 60, 3000)
    matrix, passes, probed = InMemory(X), [], []

    def counting(penalised, wanted, run=matrix.run):
        segments, checks = run(penalised, wanted)
        passes.append(1)
        probed.extend(len(segment.queried) for segment in segments)
        return segments, checks

    matrix.run = counting
    paths = Paths(matrix, PenalisedObjective(objective, Shrinkage(False)))
    paths.settle({(0.5, fit): np.geomspace(0.5, 0.005, 100).tolist() for fit in range(4)}, LOOSE)
    assert len(passes) < 20 and sum(probed) < 100


PENALTIES = [
    Penalty(1),
    Penalty(0.3, positive=True, rule="1se"),
    Penalty(0.5, metric="auc", lambdas=np.geomspace(1, 0.02, 8)),
    Penalty(1, relax=True, lambdas=np.geomspace(0.3, 0.1, 6)),
    Penalty(1, adaptive=True, positive=True, lambdas=np.geomspace(1, 0.01, 8)),
    Penalty(0, adaptive=True, lambdas=np.geomspace(30, 0.1, 8)),
    Penalty(0, weights=np.r_[0, np.resize([1, 4], 79)], lambdas=np.geomspace(30, 0.1, 8)),
]


@pytest.mark.parametrize("penalty", PENALTIES, ids=range(len(PENALTIES)))
def test_confounds_and_options_agree_with_exact_newton(penalty):
    X, objective = problem("binomial", 90, 80, confounded=True, stacking=True)
    ours, exact = fit_sparse(InMemory(X), objective, penalty), fit_features(X, objective, penalty)
    assert ours.lam == pytest.approx(exact.lam)
    for name in ("coef", "intercept", "out_of_fold", "confound_slopes"):
        assert_allclose(getattr(ours, name), getattr(exact, name), atol=1e-3, err_msg=name)


def test_adaptive_ridge_on_axes_agrees_with_the_features():
    X, objective = problem("gaussian", 30, 300, confounded=True, stacking=True)
    penalty = Penalty(adaptive=True, weights=np.r_[0, np.ones(299)], lambdas=np.geomspace(100, 1, 5))
    cramped = InMemory(X)
    cramped.capacity = 0
    rotated, direct = fit_sparse(InMemory(X), objective, penalty), fit_sparse(cramped, objective, penalty)
    assert_allclose(rotated.coef, direct.coef, atol=1e-3)
    # In the folds the pilot's held-out loss is flat at small lambdas, so the two solvers may stop at different ones.
    assert_allclose(rotated.out_of_fold, direct.out_of_fold, atol=2e-2)


def gappy(p=900, n=70, family="binomial"):
    views, y = make_views(n, {"x": p}, family=family)
    views["x"][np.random.default_rng(0).random((n, p)) < 0.02] = np.nan
    views["x"][:5], views["x"][5:, 7] = np.nan, 3.0
    return views, y


@pytest.mark.parametrize(
    "penalty",
    [
        Penalty(0.5),
        Penalty(1, adaptive=True, metric="error", lambdas=[1, 0.3, 0.1]),
        PENALTIES[3],
        Penalty(adaptive=True),
        Penalty(1, metric="error", lambdas=[0.1, 0.03, 0.01]),
    ],
    ids=range(5),
)
def test_streamed_view_gives_what_one_task_gives(penalty, monkeypatch, tmp_path):
    (views, y), age = gappy(), np.arange(70.0) % 9

    def fit():
        return StaPLRClassifier(base=penalty, cv=3).fit(views, y, confounds=age)

    whole = fit()
    monkeypatch.setattr(working_set, "SMALL_CELLS", 0)
    with mvdask.settings(memory="1MB", workers=2, checkpoint=tmp_path):
        streamed = fit()
        monkeypatch.setattr(working_set, "StreamedView", None)
        resumed = fit()
    assert whole.coefficients("x").any() and whole.coefficients("x")[7] == 0
    assert np.isnan(streamed.cv_predictions_["x"][:5]).all()
    # Adaptive weights are scaled to a mean of 1, so rounding in the pilot's smallest coefficient rescales lambda.
    tolerance = 2e-2 if penalty.adaptive else 1e-3
    assert_allclose(streamed.cv_predictions_, whole.cv_predictions_, atol=tolerance)
    assert_allclose(streamed.coefficients("x", True), whole.coefficients("x", True), atol=tolerance)
    assert resumed.coefficients("x").equals(streamed.coefficients("x"))


@pytest.mark.parametrize("streamed", [False, True])
def test_evaluate_gives_what_a_loop_gives(streamed, monkeypatch):
    monkeypatch.setattr(working_set, "SMALL_CELLS", 0 if streamed else 2**24)
    views, y = gappy(family="poisson")
    model = StaPLRRegressor(family="poisson", base=Penalty(0.5, lambdas=[1, 0.3]), cv=3)
    result = mvdask.evaluate(model, views, y, cv=2)
    for train, test in result.splits():
        expected = model.fit({"x": views["x"][train]}, y[train]).predict({"x": views["x"][test]})
        assert_allclose(result.predictions[0, test, 0], expected, rtol=1e-4)


def test_unscaled_features_and_outcome_of_any_size():
    X, objective = problem("gaussian", 60, 80, stacking=True)
    X, objective = X * np.logspace(-3, 4, 80), Objective(objective.loss, Target(1e6 + objective.y), objective.folds)
    penalty = Penalty(1, lambdas=np.geomspace(1e4, 1, 9))
    assert_allclose(
        fit_sparse(InMemory(X), objective, penalty).out_of_fold,
        fit_features(X, objective, penalty).out_of_fold,
        atol=1e-2,
        rtol=0,
    )


def test_memory_that_holds_hardly_a_feature_is_refused():
    views, y = gappy(p=100, n=400)
    with mvdask.settings(memory="200kB", form="working_set"), pytest.raises(InputError, match="more memory"):
        StaPLRClassifier(base=Penalty(positive=True), cv=3).fit(views, y)


def test_overflow_is_an_error_and_not_a_result():
    X, objective = problem("binomial", 40, 80)
    X[:, 0] *= 1e40
    with pytest.raises(ConvergenceError), np.errstate(all="ignore"):
        fit_sparse(InMemory(X), objective, Penalty(positive=True, lambdas=[1]))


def test_chained_paths_are_optimal_and_a_rough_table_is_close():
    X, objective = problem("binomial", 120, 900)
    penalised = PenalisedObjective(objective, Shrinkage(False))
    ratios = np.array([1.0, 0.7, 0.4, 0.1])
    grid = PenaltyGrid(ratios, 40, 0.02)
    table = fit_sparse(InMemory(X), objective, grid).table
    paths = Paths(InMemory(X), penalised)
    rows = dict(zip(ratios.tolist(), table.lambdas.tolist()))
    paths.settle({(ratio, fit): lambdas for ratio, lambdas in rows.items() for fit in range(4)}, LOOSE / 100)
    assert max(worst_violation(X, penalised, paths, ratio, lambdas) for ratio, lambdas in rows.items()) < 5e-3
    losses = [[sum(paths.at((ratio, fit), lam).loss for fit in (1, 2, 3)) for lam in rows[ratio]] for ratio in rows]
    exact = 2 * np.array(losses) / 120
    assert_allclose(table.deviances, exact, rtol=1e-3)
    assert table.deviances.argmin() == exact.argmin()


def test_a_small_view_is_fetched_once_for_all_rounds(monkeypatch):
    views, y = gappy()
    fetched = []

    def counting(*args, fetch=spans.fetch):
        fetched.append(len(args[-1]))
        return fetch(*args)

    monkeypatch.setattr(spans, "fetch", counting)
    with mvdask.settings(workers=2):
        mvdask.ElasticNetClassifier(l1_ratios=[0.5, 1], n_lambdas=10, cv=3).fit(views, y)
    assert sum(fetched) == 900


def test_mixing_values_of_one_fit_form_a_chain():
    X, objective = problem("binomial", 60, 80)
    view = InMemory(X)
    lengths = []

    def counting(penalised, segments, run=view.run):
        lengths.append([len(chain) for chain in chains(segments)])
        return run(penalised, segments)

    view.run = counting
    fit_sparse(view, objective, PenaltyGrid(np.array([1.0, 0.7, 0.3]), 20, 0.1))
    assert lengths[1] == [3, 3, 3]
