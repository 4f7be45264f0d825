"""StaPLR on many outer folds at once, with its rivals and ablations, none of which refits a view."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mvdask.cohort.hierarchy import is_within
from mvdask.engine.training import TrainingSet
from mvdask.engine.workspace import Request, Workspace
from mvdask.models.analysis import FoldResult, OuterFold
from mvdask.models.cross_fitting import Extras
from mvdask.models.staplr.recipe import FittedRecipe, Recipe
from mvdask.models.staplr.stacker import Stacker, requests_of

PREDICTIONS_IN_FLIGHT = 2**23  # This bounds the memory for results, and so the outer folds in one graph.
MOST_FOLDS = 128
FOLDS_PER_UNIT = 5  # A part takes this many training sets of one view together, to share their read.
FLAT_DEPTHS = {"flat: views": (None, "view"), "flat: branches": (1, "branch")}


@dataclass(frozen=True)
class Experiment:
    """StaPLR's `CrossFit`. A unit is one view on a few training sets, and assembling fits the branches."""

    space: Workspace
    recipe: Recipe
    flat: dict[str, Recipe]  # The two-level rivals, by name.
    extras: Extras
    training_of: Callable[[OuterFold], TrainingSet]
    shape: Callable[[np.ndarray], np.ndarray]  # From predicted means to a column for each class.

    def batch_size(self, folds: Sequence[OuterFold]) -> int:
        nodes = len(self.recipe.readers) * (1 + len(self.flat) + 2 * self.extras.ablate)
        return int(np.clip(PREDICTIONS_IN_FLIGHT // (len(self.space.data.subjects) * nodes), 1, MOST_FOLDS))

    def units(self, folds: Sequence[OuterFold]) -> list[list[Request]]:
        """The widest views come first, so that dealing the units out in turn gives the parts like shares."""
        units = defaultdict(list)
        for number, training in enumerate(map(self.training_of, folds)):
            for recipe in (self.recipe, *self.flat.values()):
                for request in requests_of(self.space, (recipe, training)).values():
                    units[-request.reader.n_features, request.reader.path, number // FOLDS_PER_UNIT].append(request)
        return [units[key] for key in sorted(units)]

    def compute(self, units: Sequence[list[Request]], title: str) -> Stacker:
        stacker = Stacker(self.space.afresh())
        stacker.fit_views([request for unit in units for request in unit], f"{title}: views")
        return stacker

    def assemble(self, folds: Sequence[OuterFold], computed: Stacker, title: str) -> list[FoldResult]:
        trainings = [self.training_of(fold) for fold in folds]
        recipes = [self.recipe, *self.flat.values()]
        nodes = iter(computed.fit([(recipe, training) for training in trainings for recipe in recipes], title))
        fits = [[FittedRecipe(training, recipe, next(nodes)) for recipe in recipes] for training in trainings]
        results = [self._result(main, dict(zip(self.flat, flat))) for main, *flat in fits]
        if self.extras.ablate:
            self._ablate(computed, [main for main, *_ in fits], results)
        return results

    def _ablate(self, stacker: Stacker, mains: list[FittedRecipe], results: list[FoldResult]) -> None:
        """Add to each result the predictions without each node, and from only the leading views."""
        nodes = list(self.recipe.hierarchy.walk())
        lacking = [self.recipe.only([v for v in self.recipe.readers if not is_within(v, node)]) for node in nodes]
        subsets = [(main.training, lacking + self._leading(result)) for main, result in zip(mains, results)]
        refitted = stacker.refit(self.recipe, subsets, "Refitting without each view")
        for main, result, (training, recipes), branches in zip(mains, results, subsets, refitted):
            refits = (FittedRecipe(training, recipe, main.nodes | own) for recipe, own in zip(recipes, branches))
            predictions = [self.shape(refit.predict()) for refit in refits]
            result.without = dict(zip(nodes, predictions))
            result.leading = predictions[len(nodes) :]

    def _leading(self, result: FoldResult) -> list[Recipe]:
        """Each fold ranks the views on its own training rows, so the curve owes nothing to its test rows."""
        order = list(result.details["rank"].dropna().sort_values().index)
        return [self.recipe.only(order[: count + 1]) for count in range(len(order))]

    def _result(self, main: FittedRecipe, flat: dict[str, FittedRecipe]) -> FoldResult:
        comparisons = {name: self.shape(fitted.predict()) for name, fitted in flat.items()}
        if "views" in self.extras.compare:
            comparisons |= {f"only {path}": self.shape(main.view_alone(path)) for path in self.recipe.readers}
        return FoldResult(self.shape(main.predict()), comparisons, details=self._details(main, flat))

    def _details(self, main: FittedRecipe, flat: dict[str, FittedRecipe]) -> dict[str, pd.Series]:
        used = main.stack.used()
        nodes = pd.Index(self.recipe.hierarchy.walk(), name="node")
        details = {
            "weight": pd.Series(main.stack.weights()).rename_axis("node"),
            "selected": pd.Series([node in used for node in nodes], nodes),
            "lambda": pd.Series([main.nodes[node].lam for node in nodes], nodes),
            "mrm": main.mrm().rename_axis("view"),
            "branch_mrm": main.mrm(depth=1).rename_axis("branch"),
            "rank": main.ranks().rename_axis("view"),
        }
        for name, fitted in flat.items():
            depth, dimension = FLAT_DEPTHS[name]
            leaves = pd.Index(self.recipe.hierarchy.cut(depth), name=dimension)
            details[f"flat_{dimension}_weight"] = pd.Series(list(fitted.stack.weights().values()), leaves)
        return details
