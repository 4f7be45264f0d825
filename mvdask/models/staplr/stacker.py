"""The whole StaPLR graph: view fits feed branch fits, up to the root."""

from dataclasses import replace
from typing import Any

import numpy as np

from mvdask.cohort.hierarchy import ROOT
from mvdask.engine.inputs import Request, Workspace
from mvdask.engine.problem import Problem, ViewFit, absent_view, naming
from mvdask.engine.view_fits import fit_views
from mvdask.glm.batch import Batch
from mvdask.glm.folds import Folds
from mvdask.glm.penalty import Penalty
from mvdask.models.staplr import branch as stacking
from mvdask.models.staplr.recipe import Recipe
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.graph import Ref

Job = tuple[Recipe, Problem]


def requests_of(space: Workspace, job: Job) -> dict[str, Request]:
    recipe, problem = job
    return {path: Request.of(space, reader, recipe.learners[path], problem) for path, reader in recipe.readers.items()}


class Stacker:
    """Fits stacks on one cohort, never fitting the same node twice."""

    def __init__(self, space: Workspace) -> None:
        self.space = space
        self._nodes: dict[str, Ref] = {}

    def fit(self, jobs: list[Job], title: str) -> list[dict[str, ViewFit]]:
        """Each job's nodes by path. A branch's `model` is its `Branch`."""
        graph, requests = self.space.graph, [requests_of(self.space, job) for job in jobs]
        fits = fit_views(self.space, [r for job in requests for r in job.values() if r.key not in self._nodes])
        if len(jobs) > 1:  # a branch needs one training set of all views, and a read serves all sets of one view
            fits = dict(zip(fits, graph.persist(list(fits.values()), f"{title}: views")))
            title = f"{title}: branches"
        self._nodes |= fits
        keys = [
            self._add_branches(job, {path: r.key for path, r in views.items()}) for job, views in zip(jobs, requests)
        ]
        wanted = list(dict.fromkeys(key for job in keys for key in job.values()))
        self._nodes |= zip(wanted, graph.persist([self._nodes[key] for key in wanted], title))
        results = dict(zip(wanted, graph.compute([self._nodes[key] for key in wanted])))
        return [{path: results[key] for path, key in job.items()} for job in keys]

    def fit_views(self, requests: list[Request], title: str) -> None:
        """Fit these views now, and hold them for later calls of `fit`."""
        fits = fit_views(self.space, requests)
        self._nodes |= zip(fits, self.space.graph.persist(list(fits.values()), title))

    def _add_branches(self, job: Job, keys: dict[str, str]) -> dict[str, str]:
        (recipe, problem), graph = job, self.space.graph
        for path in recipe.hierarchy.branches_upward():
            children = sorted(recipe.hierarchy.children[path])  # so that the order of the views cannot matter
            settings = (recipe.learners[path], recipe.link_scale, recipe.imputer)
            covariates = problem.covariates if path == ROOT else None
            keys[path] = digest(path, children, [keys[child] for child in children], problem.key, covariates, *settings)
            if keys[path] not in self._nodes:
                inputs = (
                    [self._nodes[keys[child]] for child in children],
                    graph.share(problem),
                    self.space.folds(problem),
                )
                self._nodes[keys[path]] = graph.add(fit_branch, path, children, *inputs, *settings)
        return keys


def fit_branch(
    path: str,
    names: list[str],
    children: list[ViewFit],
    problem: Problem,
    folds: Folds,
    learner: Any,
    link_scale: bool,
    imputer: Any,
) -> ViewFit:
    """A branch trains on the subjects who have any of its children, and the root on everyone."""
    n = len(problem.train)
    outputs = np.column_stack([child.out_of_fold for child in children]) if children else np.zeros((n, 0))
    rows = np.arange(n) if path == ROOT else np.flatnonzero(~np.isnan(outputs).all(axis=1))
    result = absent_view(problem)
    if not len(rows):
        return result
    covariates = problem.covariates[:n] if path == ROOT and problem.covariates is not None else None
    folds = folds.without_stacking() if path == ROOT else folds if len(rows) == n else folds.restrict(rows)
    batch = Batch(problem.family, problem.y[rows], folds)
    if not children:  # an ablation took the root's only child, which leaves a constant or the covariates
        learner, imputer = Penalty(l1_ratio=1), None
    if isinstance(learner, Penalty) and learner.weights is not None:
        learner = Penalty(**vars(learner) | {"weights": [learner.weights[name] for name in names]})
    with naming(path):
        branch, result.out_of_fold[rows] = stacking.fit_branch(
            outputs[rows], covariates, batch, stacking.Stacking(learner, link_scale, imputer)
        )
    return replace(result, lam=branch.lam, model=branch)
