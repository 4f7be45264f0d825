"""StaPLR on many outer folds at once, with its rivals and ablations, none of which refits a view."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeAlias

import numpy as np
import pandas as pd

from mvdask.cohort.hierarchy import is_within
from mvdask.engine.feature_tally import FeatureTally, tally_features
from mvdask.engine.results import ViewFit
from mvdask.engine.workspace import Request, Workspace
from mvdask.models.analysis import FoldResult, OuterFold
from mvdask.models.cross_fitting import Extras
from mvdask.models.encoded_fold import EncodedFold, FoldFit, Outputs
from mvdask.models.staplr.recipe import FittedRecipe, Recipe
from mvdask.models.staplr.stacker import Stacker, requests_of

PREDICTIONS_IN_FLIGHT = 2**23  # This bounds the memory for results, and so the outer folds in one graph.
MOST_FOLDS = 128
FOLDS_PER_UNIT = 5  # A part takes this many training sets of one view together, to share their read.
FLAT_DEPTHS = {"flat: views": (None, "view"), "flat: branches": (1, "branch")}

StackedFit: TypeAlias = FoldFit[FittedRecipe]


@dataclass(frozen=True)
class Experiment:
    """StaPLR's `CrossFit`. A unit is one view on a few training sets, and assembling fits the branches."""

    space: Workspace
    recipe: Recipe
    flat: dict[str, Recipe]  # The two-level rivals, by name.
    extras: Extras
    encode: Callable[[OuterFold], EncodedFold]
    n_responses: int

    def batch_size(self, folds: Sequence[OuterFold]) -> int:
        nodes = self.n_responses * len(self.recipe.readers) * (1 + len(self.flat) + 2 * self.extras.ablate)
        return int(np.clip(PREDICTIONS_IN_FLIGHT // (len(self.space.data.subjects) * nodes), 1, MOST_FOLDS))

    def units(self, folds: Sequence[OuterFold]) -> list[list[Request]]:
        """The widest views come first, so that dealing the units out in turn gives the parts like shares."""
        units = defaultdict(list)
        for number, fold in enumerate(map(self.encode, folds)):
            for pair in product([self.recipe, *self.flat.values()], fold.trainings):
                for request in requests_of(self.space, pair).values():
                    units[-request.reader.n_features, request.reader.path, number // FOLDS_PER_UNIT].append(request)
        return [units[key] for key in sorted(units)]

    def compute(self, units: Sequence[list[Request]], title: str) -> Stacker:
        stacker = Stacker(self.space.afresh())
        stacker.fit_views([request for unit in units for request in unit], f"{title}: views")
        return stacker

    def assemble(self, folds: Sequence[OuterFold], computed: Stacker, title: str) -> list[FoldResult]:
        recipes = [self.recipe, *self.flat.values()]
        jobs = [(recipe, fold) for fold in map(self.encode, folds) for recipe in recipes]
        fits = iter(fit_recipes(computed, jobs, title))
        by_fold = [[next(fits) for _ in recipes] for _ in folds]
        results = [self._result(main, dict(zip(self.flat, flat))) for main, *flat in by_fold]
        mains = [main for main, *_ in by_fold]
        if self.extras.ablate:
            self._ablate(computed, mains, results)
        if self.extras.features:
            results[0].features = self._tallies(computed, mains)
        return results

    def _tallies(self, stacker: Stacker, mains: list[StackedFit]) -> dict[str, list[FeatureTally]]:
        groups = defaultdict(list)
        for main in mains:
            for place, training in enumerate(main.fold.trainings):
                for path, fitted in stacker.linear_fits(self.recipe, training).items():
                    groups[path, place].append(fitted)
        tallies = defaultdict(list)
        for (path, _), tally in zip(groups, tally_features(stacker.space, list(groups.values()))):
            if tally is not None:
                tallies[path].append(tally)
        return dict(tallies)

    def _ablate(self, stacker: Stacker, mains: list[StackedFit], results: list[FoldResult]) -> None:
        """Add to each result the predictions without each node, and from only the leading views."""
        nodes = list(self.recipe.hierarchy.walk())
        lacking = [self.recipe.only([v for v in self.recipe.readers if not is_within(v, node)]) for node in nodes]
        wanted = [lacking + self._leading(result) for result in results]
        subsets = [(part.training, recipes) for main, recipes in zip(mains, wanted) for part in main.parts]
        refitted = iter(stacker.refit(self.recipe, subsets, "Refitting without each view"))
        for main, result, recipes in zip(mains, results, wanted):
            by_response = [next(refitted) for _ in main.parts]
            predictions = [_refit(main, *each).test_predictions() for each in zip(recipes, zip(*by_response))]
            result.without = dict(zip(nodes, predictions))
            result.leading = predictions[len(nodes) :]

    def _leading(self, result: FoldResult) -> list[Recipe]:
        """Each fold ranks the views on its own training rows, so the curve owes nothing to its test rows."""
        order = list(result.details["rank"].dropna().sort_values().index)
        return [self.recipe.only(order[: count + 1]) for count in range(len(order))]

    def _result(self, main: StackedFit, flat: dict[str, StackedFit]) -> FoldResult:
        rivals: dict[str, FoldFit[Outputs]] = dict(flat)
        if "views" in self.extras.compare:
            for path in self.recipe.readers:
                rivals[f"only {path}"] = FoldFit(main.fold, [part.view_alone(path) for part in main.parts])
        details = [
            self._details(part, {name: fit.parts[place] for name, fit in flat.items()})
            for place, part in enumerate(main.parts)
        ]
        result = main.result(details, rivals, self.extras)
        for own in (result.details, *result.by_class):
            own["rank"] = own.pop("reach").rank(ascending=False, method="first")
        return result

    def _details(self, main: FittedRecipe, flat: dict[str, FittedRecipe]) -> dict[str, pd.Series]:
        nodes = pd.Index(self.recipe.hierarchy.walk(), name="node")
        mrm = main.stack.minority_report().rename_axis("view")
        details = {
            "weight": pd.Series(main.stack.weights()).rename_axis("node"),
            "selected": pd.Series([node in main.stack.used for node in nodes], nodes),
            "lambda": pd.Series([main.nodes[node].lam for node in nodes], nodes),
            "mrm": mrm,
            "branch_mrm": main.stack.minority_report(depth=1).rename_axis("branch"),
            "reach": main.reach(mrm),
        }
        for name, fitted in flat.items():
            depth, dimension = FLAT_DEPTHS[name]
            leaves = pd.Index(self.recipe.hierarchy.cut(depth), name=dimension)
            details[f"flat_{dimension}_weight"] = pd.Series(list(fitted.stack.weights().values()), leaves)
        return details


def fit_recipes(stacker: Stacker, jobs: list[tuple[Recipe, EncodedFold]], title: str) -> list[StackedFit]:
    """Fit each recipe to every response of its fold, all in one graph, so that they share their Grams and reads."""
    nodes = iter(stacker.fit([(recipe, training) for recipe, fold in jobs for training in fold.trainings], title))
    return [
        FoldFit(fold, [FittedRecipe(training, recipe, next(nodes)) for training in fold.trainings])
        for recipe, fold in jobs
    ]


def _refit(main: StackedFit, recipe: Recipe, branches: Sequence[dict[str, ViewFit]]) -> StackedFit:
    """The same views under other branches, which are given for each response."""
    parts = [FittedRecipe(part.training, recipe, part.nodes | own) for part, own in zip(main.parts, branches)]
    return FoldFit(main.fold, parts)
