"""The fitted stages above the views: pass outputs up the tree, and ask what each view is worth to the root."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mvdask.cohort.hierarchy import ROOT, Hierarchy, branches_of
from mvdask.engine.results import ViewFit
from mvdask.glm.target import Target
from mvdask.models.encoded_fold import base_rate
from mvdask.models.staplr.branch import Branch
from mvdask.runtime.schemas import Fields, saved

TAIL = 0.025  # the share of a node's outputs, at each end, that its usual range leaves out
ByNode = Mapping[str, float]


def _from_format_1(fields: Fields) -> Fields:
    return fields | {"ranges": None, "counts_unused": True}


@saved("Stack", "views branches base_rate ranges counts_unused", from_format_1=_from_format_1)
@dataclass(frozen=True)
class Stack:
    """Every branch of a fitted model. A branch takes its children in sorted order.

    A subject lacks a branch if they lack every child that it uses, so a view without weight changes no prediction.
    """

    views: list[str]
    branches: dict[str, Branch | None]  # None where no training subject had any child
    base_rate: float
    ranges: dict[str, tuple[float, float]] | None  # each node's default ends in the MRM; None means 0 and 1
    counts_unused: bool = False  # whether a child without weight makes its branch present too, as in format 1

    @staticmethod
    def of(views: list[str], nodes: Mapping[str, ViewFit], target: Target) -> "Stack":
        """The stack of these fitted nodes."""
        hierarchy = Hierarchy(views)
        branches = {path: nodes[path].model for path in hierarchy.children}
        ranges = None
        if nodes[ROOT].model.link_scale:  # there 0 and 1 lie infinitely far out
            ranges = {path: usual_range(nodes[path].out_of_fold, target.weight) for path in hierarchy.walk()}
        return Stack(views, branches, base_rate(target), ranges)

    @cached_property
    def hierarchy(self) -> Hierarchy:
        return Hierarchy(self.views)

    @property
    def root(self) -> Branch:
        root = self.branches[ROOT]
        assert root is not None, "the root trains on everyone"
        return root

    def weights(self) -> dict[str, float]:
        """Each node's weight in its parent; NaN under a learner that has none."""
        hierarchy = self.hierarchy
        weights: dict[str, float] = {}
        for path, children in hierarchy.children.items():
            branch = self.branches[path]
            if branch is None or branch.weights is None:
                weights |= dict.fromkeys(children, 0.0 if branch is None else np.nan)
            else:
                weights |= dict(zip(sorted(children), branch.weights.tolist()))
        return {path: weights[path] for path in hierarchy.walk()}

    @cached_property
    def used(self) -> set[str]:
        """The nodes that can change the prediction."""
        hierarchy = self.hierarchy
        used = {ROOT}
        for path in reversed(hierarchy.branches_upward()):
            branch = self.branches[path]
            if path in used and branch is not None:
                used |= {child for child, counts in zip(sorted(hierarchy.children[path]), branch.uses) if counts}
        return used

    @cached_property
    def reached(self) -> set[str]:
        """Those of `used` that some view can change. The others are constants."""
        views = [view for view in self.views if view in self.used]
        return {*views, *branches_of(views)}

    def predict(
        self,
        outputs: Mapping[str, np.ndarray],
        n: int,
        covariates: np.ndarray | None = None,
        confounds: np.ndarray | None = None,
    ) -> np.ndarray:
        """The root's output for `n` subjects, from those of views or branches. NaN, or no entry, means absent."""
        return self.outputs(outputs, n, covariates, confounds)[ROOT]

    def outputs(
        self, given: Mapping[str, np.ndarray], n: int, covariates: np.ndarray | None, confounds: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        """As `predict`, but with the output of every branch too."""
        hierarchy = self.hierarchy
        outputs = dict(given)
        constants: set[str] = set()  # the branches that no view reaches
        for path in hierarchy.branches_upward():
            branch = self.branches[path]
            if path in outputs or branch is None:
                continue
            children = sorted(hierarchy.children[path])
            inputs = self.outputs_below(path, outputs, n)
            if path == ROOT and covariates is not None:
                return outputs | {ROOT: branch.predict(inputs, covariates, confounds)}
            outputs[path] = branch.predict(inputs, None, confounds)
            counts = self.counts_unused | (branch.uses & np.array([child not in constants for child in children], bool))
            if counts.any() or path == ROOT:
                lacking = np.isnan(inputs[:, counts]).all(axis=1)
                outputs[path] = np.where(lacking, self.base_rate if path == ROOT else np.nan, outputs[path])
            else:
                constants.add(path)
        return outputs

    def outputs_below(self, path: str, outputs: Mapping[str, np.ndarray], n: int) -> np.ndarray:
        """Those of a branch's children, as (subjects, children)."""
        children = sorted(self.hierarchy.children[path])
        absent = np.full(n, np.nan)
        return np.reshape([outputs.get(child, absent) for child in children], (len(children), n)).T

    def minority_report(
        self, depth: int | None = None, low: ByNode | None = None, high: ByNode | None = None, rest: float | None = None
    ) -> pd.Series:
        """For each node at `depth`: the root's output with that node at `high`, less the same at `low`.

        The other nodes are held at `rest`, by default the base rate, and the covariates at their means.
        """
        nodes = self.hierarchy.cut(depth)
        ranges = self.ranges or dict.fromkeys(nodes, (0.0, 1.0))
        low = low or {node: ranges[node][0] for node in nodes}
        high = high or {node: ranges[node][1] for node in nodes}
        movers = [node for node in nodes if node in self.used and not np.isnan(low[node] + high[node])]
        measures = pd.Series(0.0, nodes)
        if not movers:
            return measures
        # Each mover gets two made-up subjects, one at each of its ends.
        n = 2 * len(movers)
        outputs = {node: np.full(n, self.base_rate if rest is None else rest, float) for node in nodes}
        for place, node in enumerate(movers):
            outputs[node][2 * place] = low[node]
            outputs[node][2 * place + 1] = high[node]
        covariates = np.zeros((n, self.root.n_covariates)) if self.root.n_covariates else None
        predictions = self.predict(outputs, n, covariates)
        measures[movers] = predictions[1::2] - predictions[::2]
        return measures


def usual_range(outputs: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, float]:
    """The ends of the central 95% of the outputs. However few they are, the most extreme at each end is left out."""
    counts = np.where(np.isnan(outputs), 0, 1.0 if weights is None else weights)
    seen = np.flatnonzero(counts)
    if len(seen) < 3:
        return np.nan, np.nan
    order = seen[np.argsort(outputs[seen])]
    # These are the ranks among rows that are repeated by their weights, with one row for the lightest subject.
    rows = np.cumsum(counts[order] / counts[order].min())
    ranks = [np.ceil(TAIL * (rows[-1] - 1)), np.floor((1 - TAIL) * (rows[-1] - 1))]
    low, high = outputs[order[np.searchsorted(rows, ranks, side="right").clip(1, len(seen) - 2)]]
    return float(low), float(high)
