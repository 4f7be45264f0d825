"""Split the root's linear predictor among the views.

A branch is linear in its inputs. So a child's term is its weight times the distance of its input from the value that
stands in for it when absent, and a view that a subject lacks has a term of zero. A branch's term is split among its
own children likewise. Where a link or a bound bends a branch's output on its way up, their terms are scaled by the
slope of the chord, which keeps their sum (the rescale rule of Shrikumar et al., 2017).
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from mvdask.cohort.hierarchy import ROOT
from mvdask.errors import InputError
from mvdask.glm.losses import FAMILIES
from mvdask.models.explanation import Terms
from mvdask.models.staplr.branch import Branch
from mvdask.models.staplr.stack import Stack

SHORTEST_CHORD = 1e-6


@dataclass(frozen=True)
class _Sum:
    """A linear branch's predictor: centre + the sum of `children` + the sum of `covariates`."""

    centre: float  # with every child at its stand-in
    children: np.ndarray  # (subjects, children)
    covariates: np.ndarray  # (subjects, covariates)
    weights: np.ndarray  # (children,)
    present: np.ndarray  # (subjects, children)

    @property
    def deviation(self) -> np.ndarray:
        return self.children.sum(axis=1) + self.covariates.sum(axis=1)


def attribute(stack: Stack, outputs: Mapping[str, np.ndarray], covariates: np.ndarray | None) -> Terms:
    """The terms, from `Stack.outputs`. A branch that is not linear has one term, in place of its views'."""
    root = stack.root
    if root.weights is None:
        raise InputError(
            "explain needs a root that adds up its inputs, but meta gives it a scikit-learn estimator. "
            "Give the root a Penalty, or see mrm()."
        )
    walk = _Walk(stack, outputs)
    own = walk.sum_of(ROOT, covariates)
    family = FAMILIES[root.family]
    eta = own.centre + own.deviation
    if root.ceiling is not None:
        eta = np.minimum(eta, np.log(root.ceiling))
    gain = np.divide(eta - own.centre, own.deviation, out=np.ones(len(eta)), where=eta < own.centre + own.deviation)
    intercept = own.centre
    if covariates is None:  # then a subject without any view gets the base rate
        intercept = float(family.link(np.array(stack.base_rate)))
        eta = np.where(outputs[ROOT] == stack.base_rate, intercept, eta)
    added = gain[:, None] * own.covariates
    unassigned = walk.split(ROOT, own, eta - intercept - added.sum(axis=1), gain)
    ordered = {path: walk.terms[path] for path in stack.hierarchy.walk() if path in walk.terms}
    return Terms(intercept + unassigned, ordered, added)


@dataclass(frozen=True)
class _Walk:
    """From the root down, filling in `terms`."""

    stack: Stack
    outputs: Mapping[str, np.ndarray]
    terms: dict[str, np.ndarray] = field(default_factory=dict)

    def sum_of(self, path: str, covariates: np.ndarray | None = None) -> _Sum:
        branch = self._branch(path)
        assert branch.weights is not None
        outputs = self.stack.outputs_below(path, self.outputs, len(self.outputs[ROOT]))
        weights, covariate_weights = np.split(branch.weights, [len(branch.fills)])
        stand_ins = branch.inputs(branch.fills[None], None)[0]
        return _Sum(
            centre=branch.intercept + stand_ins @ weights,
            children=(branch.inputs(outputs, None) - stand_ins) * weights,
            covariates=outputs[:, :0] if covariates is None else covariates * covariate_weights,
            weights=weights,
            present=~np.isnan(outputs),
        )

    def split(self, path: str, own: _Sum, total: np.ndarray, gain: np.ndarray) -> np.ndarray:
        """Share out a branch's term. `gain` is the root's slope in its predictor. Returns what no view accounts for."""
        children = sorted(self.stack.hierarchy.children[path])
        reached = np.array([child in self.stack.reached for child in children], bool)
        terms = gain[:, None] * own.children
        # The stand-in for a branch is not quite what its children's stand-ins give. Those who are present share that.
        shares = np.abs(own.weights) * reached * own.present
        shares[~shares.any(axis=1)] = np.abs(own.weights) * reached
        if shares.any():
            terms += shares / shares.sum(axis=1, keepdims=True) * (total - terms.sum(axis=1))[:, None]
        unassigned = total - terms[:, reached].sum(axis=1)
        for place in np.flatnonzero(reached & (own.weights != 0)).tolist():
            child = children[place]
            below = self.stack.branches.get(child)
            if below is None or below.weights is None or not below.weights.any():
                self.terms[child] = terms[:, place]
                continue
            inner = self.sum_of(child)
            slope = _chord(self._branch(path), place, below, inner)
            unassigned += self.split(child, inner, terms[:, place], gain * own.weights[place] * slope)
        return unassigned

    def _branch(self, path: str) -> Branch:
        branch = self.stack.branches[path]
        assert branch is not None
        return branch


def _chord(parent: Branch, place: int, child: Branch, inner: _Sum) -> np.ndarray:
    """The slope of the parent's input in its child's linear predictor, from the centre to each subject."""
    step = np.where(np.abs(inner.deviation) < SHORTEST_CHORD, SHORTEST_CHORD, inner.deviation)
    outputs = np.tile(parent.fills, (1 + len(step), 1))
    outputs[:, place] = child.bounded(FAMILIES[child.family].mean(inner.centre + np.r_[0, step]))
    inputs = parent.inputs(outputs, None)[:, place]
    return (inputs[1:] - inputs[0]) / step
