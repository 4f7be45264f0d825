"""The fitted stages above the views: pass outputs up the tree, and ask what each view is worth to the root."""

from dataclasses import dataclass

import numpy as np

from mvdask.cohort.hierarchy import ROOT, Hierarchy
from mvdask.engine.problem import ViewFit
from mvdask.models.staplr.branch import Branch
from mvdask.runtime.schemas import saved


@saved("Stack", "views branches base_rate")
@dataclass(frozen=True)
class Stack:
    views: list[str]
    branches: dict[str, Branch | None]  # None where no training subject had any child; children are in sorted order
    base_rate: float

    @staticmethod
    def of(views: list[str], nodes: dict[str, ViewFit], y: np.ndarray) -> "Stack":
        return Stack(views, {path: nodes[path].model for path in Hierarchy(views).children}, float(y.mean()))

    @property
    def hierarchy(self) -> Hierarchy:
        return Hierarchy(self.views)

    def weights(self) -> dict[str, float]:
        """Each node's weight in its parent; NaN under a learner that has none."""
        found: dict[str, float] = {}
        for path, children in self.hierarchy.children.items():
            branch = self.branches[path]
            values = np.zeros(len(children)) if branch is None else branch.weights
            found |= dict(zip(sorted(children), np.full(len(children), np.nan) if values is None else values))
        return {path: float(found[path]) for path in self.hierarchy.walk()}

    def used(self) -> set[str]:
        """The nodes that can change the prediction."""
        hierarchy, used = self.hierarchy, {ROOT}
        for path in reversed(hierarchy.branches_upward()):
            if path in used and (branch := self.branches[path]) is not None:
                used |= {child for child, counts in zip(sorted(hierarchy.children[path]), branch.uses) if counts}
        return used

    def predict(self, outputs: dict[str, np.ndarray], n: int, covariates: np.ndarray | None = None) -> np.ndarray:
        """The root's output, from those of views or branches. NaN, or no entry, means absent."""
        hierarchy, outputs, absent = self.hierarchy, dict(outputs), np.full(n, np.nan)
        for path in hierarchy.branches_upward():
            if path in outputs or (branch := self.branches[path]) is None:
                continue
            columns = [outputs.get(child, absent) for child in sorted(hierarchy.children[path])]
            inputs = np.column_stack(columns) if columns else np.zeros((n, 0))
            if path == ROOT and covariates is not None:
                return branch.predict(inputs, covariates)
            nothing = self.base_rate if path == ROOT else np.nan
            outputs[path] = np.where(np.isnan(inputs).all(axis=1), nothing, branch.predict(inputs))
        return outputs[ROOT]

    def mrm(self, low: dict[str, float], high: dict[str, float], rest: float, n_covariates: int) -> dict[str, float]:
        """For each node in `low`: the root's output with that node at `high`, less the same at `low`."""
        used = self.used()
        movers = [node for node in low if node in used]
        n = 2 * len(movers)
        outputs = {node: np.full(n, rest) for node in low}
        for i, node in enumerate(movers):
            outputs[node][2 * i : 2 * i + 2] = low[node], high[node]
        root = self.predict(outputs, n, np.zeros((n, n_covariates)) if n_covariates else None) if n else np.zeros(0)
        return dict.fromkeys(low, 0.0) | dict(zip(movers, root[1::2] - root[::2]))
