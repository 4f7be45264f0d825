"""The whole StaPLR graph: learners' fits feed views, and views feed branches, up to the root."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from sklearn.base import clone

from mvdask.cohort.hierarchy import ROOT
from mvdask.engine.results import ViewFit, absent_view, naming
from mvdask.engine.runner import fit_views
from mvdask.engine.training import TrainingSet
from mvdask.engine.workspace import Request, Workspace
from mvdask.glm.folds import Folds
from mvdask.glm.objective import Objective
from mvdask.glm.penalty import Penalty
from mvdask.models.staplr.branch import Stacking, fit_branch
from mvdask.models.staplr.confound_effect import is_linear
from mvdask.models.staplr.recipe import Recipe
from mvdask.models.staplr.view_models import join_learners
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.graph import Ref

Requests = dict[tuple[str, str], Request]  # by the view's path and the learner's name
KnownBranches = dict[tuple[str, ...], str]  # a branch's key, by its path and its children's keys


def requests_of(space: Workspace, pair: tuple[Recipe, TrainingSet]) -> Requests:
    """What the engine must fit for a recipe on a training set: each learner of each view."""
    recipe, training = pair
    requests = {}
    for path, reader in recipe.readers.items():
        n = int(reader.present[training.train].sum())
        for name, learner in recipe.base[path].for_shape(n, reader.n_features).items():
            requests[path, name] = Request.of(space, reader, learner, training)
    return requests


class Stacker:
    """Fits stacks on one cohort, never fitting the same node twice."""

    def __init__(self, space: Workspace) -> None:
        self.space = space
        self._nodes: dict[str, Ref] = {}  # each a ViewFit, by a digest of all that it depends on

    def fit(self, pairs: list[tuple[Recipe, TrainingSet]], title: str) -> list[dict[str, ViewFit]]:
        """Fit each recipe on its training set, and return its nodes by path. A branch's `model` is its `Branch`."""
        requests = [requests_of(self.space, pair) for pair in pairs]
        pending = [request for own in requests for request in own.values() if request.key not in self._nodes]
        if len(pairs) == 1:
            self._nodes |= fit_views(self.space, pending)
        else:
            # A branch needs one training set of all views, but a read serves all training sets of one view.
            self.fit_views(pending, f"{title}: views")
            title = f"{title}: branches"
        trees = []
        for (recipe, training), own in zip(pairs, requests):
            views = self._add_views(own, training)
            trees.append(views | self._add_branches(recipe, training, views, known={}))
        return self._compute(trees, title)

    def refit(
        self, whole: Recipe, subsets: list[tuple[TrainingSet, list[Recipe]]], title: str
    ) -> list[list[dict[str, ViewFit]]]:
        """For each training set on which `whole` was fitted, the branches of some recipes with part of its views.

        There are about as many recipes as views, so the work for each must not grow with the views that it keeps.
        """
        trees = []
        for training, recipes in subsets:
            views = self._add_views(requests_of(self.space, (whole, training)), training)
            known: KnownBranches = {}
            trees += [self._add_branches(recipe, training, views, known) for recipe in recipes]
        fitted = iter(self._compute(trees, title))
        return [[next(fitted) for _ in recipes] for _, recipes in subsets]

    def fit_views(self, requests: list[Request], title: str) -> None:
        """Fit these views now, and hold them for later calls of `fit`."""
        fits = fit_views(self.space, requests)
        self._nodes |= zip(fits, self.space.graph.persist(list(fits.values()), title))

    def linear_fits(self, recipe: Recipe, training: TrainingSet) -> dict[str, tuple[Request, Ref]]:
        """For each view that has a `Penalty`, the request of the first, and its fit, which must exist."""
        found: dict[str, tuple[Request, Ref]] = {}
        for (path, _), request in requests_of(self.space, (recipe, training)).items():
            if isinstance(request.learner, Penalty):
                found.setdefault(path, (request, self._nodes[request.key]))
        return found

    def _compute(self, trees: list[dict[str, str]], title: str) -> list[dict[str, ViewFit]]:
        """Turn each tree's keys into their fits."""
        graph = self.space.graph
        wanted = list(dict.fromkeys(key for tree in trees for key in tree.values()))
        self._nodes |= zip(wanted, graph.persist([self._nodes[key] for key in wanted], title))
        results = dict(zip(wanted, graph.compute([self._nodes[key] for key in wanted])))
        return [{path: results[key] for path, key in tree.items()} for tree in trees]

    def _add_views(self, requests: Requests, training: TrainingSet) -> dict[str, str]:
        """Add a task for every view that has none yet. Returns each one's key, by path."""
        by_view: dict[str, dict[str, Request]] = defaultdict(dict)
        for (path, name), request in requests.items():
            by_view[path][name] = request
        return {path: self._add_view(own, training) for path, own in by_view.items()}

    def _add_branches(
        self, recipe: Recipe, training: TrainingSet, views: dict[str, str], known: KnownBranches
    ) -> dict[str, str]:
        """Likewise for the branches, given the views' keys. `known` spares digests among subsets of one recipe."""
        keys: dict[str, str] = {}
        for path in recipe.hierarchy.branches_upward():
            # Sorting keeps the order of the views from mattering.
            children = {child: views.get(child) or keys[child] for child in sorted(recipe.hierarchy.children[path])}
            inputs = (path, *children.values())
            if inputs not in known:
                known[inputs] = self._add_branch(path, children, _stacking(recipe, path, list(children)), training)
            keys[path] = known[inputs]
        return keys

    def _add_view(self, requests: dict[str, Request], training: TrainingSet) -> str:
        keys = [request.key for request in requests.values()]
        has_confounds = training.confounds is not None
        to_deconfound = {name: has_confounds and not is_linear(request.learner) for name, request in requests.items()}
        if len(keys) == 1 and not any(to_deconfound.values()):
            return keys[0]
        key = digest(keys, list(to_deconfound))
        if key not in self._nodes:
            graph = self.space.graph
            fits = [self._nodes[own] for own in keys]
            inputs = (graph.share(to_deconfound), graph.share(training), self.space.folds(training))
            self._nodes[key] = graph.add(join_learners, fits, *inputs)
        return key

    def _add_branch(self, path: str, children: dict[str, str], stacking: Stacking, training: TrainingSet) -> str:
        key = digest(path, children, training.key, training.covariates if path == ROOT else None, stacking)
        if key not in self._nodes:
            graph = self.space.graph
            fits = [self._nodes[child] for child in children.values()]
            inputs = (graph.share(stacking), graph.share(training), self.space.folds(training))
            self._nodes[key] = graph.add(stack_children, path, fits, *inputs)
        return key


def _stacking(recipe: Recipe, path: str, children: list[str]) -> Stacking:
    if not children:  # an ablation took the root's only child, which leaves a constant or the covariates
        return Stacking(Penalty(l1_ratio=1), recipe.link_scale)
    learner = recipe.meta[path]
    if isinstance(learner, Penalty) and isinstance(learner.weights, dict):
        learner = clone(learner).set_params(weights=[learner.weights[child] for child in children])
    return Stacking(learner, recipe.link_scale, recipe.imputer)


def stack_children(
    path: str, children: list[ViewFit], stacking: Stacking, training: TrainingSet, folds: Folds
) -> ViewFit:
    """A branch trains on the subjects who have any of its children, and the root on everyone."""
    n = len(training.train)
    outputs = np.column_stack([child.out_of_fold for child in children]) if children else np.zeros((n, 0))
    rows = np.arange(n) if path == ROOT else np.flatnonzero(~np.isnan(outputs).all(axis=1))
    result = absent_view(training)
    target = training.target.take(rows)
    if not target.weight_or_ones.any():
        return result
    covariates = training.covariates[:n] if path == ROOT and training.covariates is not None else None
    confounds = None if training.confounds is None or is_linear(stacking.learner) else training.confounds[rows]
    if len(rows) < n:
        folds = folds.restrict(rows)
    if path == ROOT and is_linear(stacking.learner):  # see `FittedRecipe.out_of_fold`
        folds = folds.without_stacking()
    objective = Objective(training.loss, target, folds, confounds)
    with naming(path):
        branch, out_of_fold = fit_branch(outputs[rows], covariates, objective, stacking)
    result.out_of_fold[rows] = out_of_fold
    return replace(result, lam=branch.lam, model=branch)
