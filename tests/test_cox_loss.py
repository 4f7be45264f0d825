"""The Cox loss against its definition, which sums over every risk set anew."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

from mvdask.glm.compiled import compile_objective, coupled, coupling_at, derivatives, held_out_loss, loss_value
from mvdask.glm.folds import HELD_OUT, TRAIN, UNUSED
from mvdask.glm.losses import COX
from mvdask.glm.losses.cox import breslow_hazard
from mvdask.glm.target import Target

N = 60


def follow_up(delayed, seed=0):
    """With tied times, entries that tie with events, and rows of weight zero."""
    rng = np.random.default_rng(seed)
    time = rng.integers(1, 25, N).astype(float)
    entry = np.floor(time * rng.random(N)) if delayed else None
    return Target(1.0 * (rng.random(N) < 0.6), 1.0 * rng.integers(0, 4, N), time=time, entry=entry)


def by_definition(target, eta):
    """The loss, its gradient, its Hessian, and the hazard at each event time."""
    weight = target.weight
    loss = -(weight * target.y) @ eta
    gradient = -weight * target.y
    hessian = np.zeros((N, N))
    hazards = []
    for time in np.unique(target.time[target.y == 1]):
        events = (weight * target.y)[target.time == time].sum()
        hazards.append(0.0)
        if events:
            at_risk = (target.time >= time) & (weight > 0) & (True if target.entry is None else target.entry < time)
            logs = np.where(at_risk, eta + np.log(np.maximum(weight, 1)), -np.inf)
            shares = softmax(logs)
            loss += events * (logsumexp(logs) - np.log(events))
            gradient = gradient + events * shares
            hessian += events * (np.diag(shares) - np.outer(shares, shares))
            hazards[-1] = events * np.exp(min(-logsumexp(logs), 700))
    return loss, gradient, hessian, hazards


@pytest.mark.parametrize("delayed", [False, True])
@pytest.mark.parametrize(("spread", "shift"), [(1, 0), (40, 0), (2000, 0), (1, 5000)])
def test_value_and_derivatives(delayed, spread, shift):
    """At a spread of 40, a late entrant's risk hides an early risk set's from any running sum."""
    target = follow_up(delayed)
    eta = shift + spread * np.random.default_rng(1).normal(size=N)
    compiled = compile_objective(COX, target, COX.outcome(target), np.ones((1, N), np.int8), np.ones(1))
    gradient, curvature = np.zeros((2, N))
    derivatives(compiled, eta, target.weight, gradient, curvature)
    hessian = np.diag(curvature) - coupled(coupling_at(compiled, eta, target.weight), np.eye(N))

    expected = by_definition(target, eta)
    assert loss_value(compiled, eta, target.weight) == pytest.approx(expected[0], rel=1e-9)
    assert_allclose(gradient, expected[1], atol=1e-8)
    assert_allclose(hessian - np.outer(curvature, curvature) / curvature.sum(), expected[2], atol=1e-6)


@pytest.mark.parametrize("delayed", [False, True])
@pytest.mark.parametrize(("training_spread", "held_out_spread"), [(1, 1), (1, 40), (1, 2000), (40, 1)])
def test_held_out_loss(delayed, training_spread, held_out_spread):
    target = follow_up(delayed)
    roles = np.resize(np.array([TRAIN, HELD_OUT, TRAIN, UNUSED], np.int8), N)
    eta = np.where(roles == HELD_OUT, held_out_spread, training_spread) * np.random.default_rng(1).normal(size=N)
    compiled = compile_objective(COX, target, COX.outcome(target), roles[None], np.array([7.0]))
    both = by_definition(replace(target, weight=target.weight * (roles != UNUSED)), eta)[0]
    training = by_definition(replace(target, weight=target.weight * (roles == TRAIN)), eta)[0]
    assert held_out_loss(compiled, 0, eta) == pytest.approx(both - training, rel=1e-8)


@pytest.mark.parametrize("delayed", [False, True])
@pytest.mark.parametrize("spread", [1, 40])
def test_breslow_baseline(delayed, spread):
    target = follow_up(delayed)
    eta = spread * np.random.default_rng(1).normal(size=N)
    times, hazards = breslow_hazard(target, eta)
    assert_allclose(times, np.unique(target.time[target.y == 1]))
    assert_allclose(hazards, by_definition(target, eta)[3], rtol=1e-7)
