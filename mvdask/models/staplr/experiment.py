"""StaPLR on many outer folds at once, with its rivals and ablations, none of which refits a view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mvdask.cohort.hierarchy import is_within
from mvdask.cohort.views import Data
from mvdask.engine.inputs import Workspace
from mvdask.engine.problem import Problem
from mvdask.engine.view_fits import batched
from mvdask.models.analysis import FoldResult, OuterFold
from mvdask.models.staplr.recipe import FittedRecipe, Recipe
from mvdask.models.staplr.stacker import Stacker

PREDICTIONS_IN_FLIGHT = 2**23  # bounds the memory for results, and so the outer folds in one graph
MOST_FOLDS = 128


@dataclass(frozen=True)
class Experiment:
    data: Data
    recipe: Recipe
    flat: dict[str, Recipe]
    each_view: bool
    ablate: bool
    shape: Callable[[np.ndarray], np.ndarray]  # from predicted means to a column for each class

    def run(
        self, folds: Sequence[OuterFold], problem_of: Callable[[OuterFold], Problem], mine: Callable[[int], bool] | None
    ) -> list[FoldResult]:
        nodes = len(self.recipe.readers) * (1 + len(self.flat) + 2 * self.ablate)
        size = int(np.clip(PREDICTIONS_IN_FLIGHT // (len(self.data.subjects) * nodes), 1, MOST_FOLDS))
        results, space = [], Workspace(self.data)
        for number, batch in enumerate(batched(folds, size)):
            stacker, problems = Stacker(space.afresh()), [problem_of(fold) for fold in batch]
            title = "Outer folds" + (
                f" {number * size + 1}-{number * size + len(batch)} of {len(folds)}" if len(folds) > size else ""
            )
            if mine is None:
                results += self._run_batch(stacker, problems, title)
            else:
                jobs = [(recipe, problem) for problem in problems for recipe in (self.recipe, *self.flat.values())]
                stacker.fit_part(jobs, lambda piece, shift=number: mine(piece + shift), title)  # type: ignore[misc]
        return results

    def _run_batch(self, stacker: Stacker, problems: list[Problem], title: str) -> list[FoldResult]:
        def fit(recipes: list[list[Recipe]], title: str) -> list[list[FittedRecipe]]:
            jobs = [(recipe, problem) for problem, some in zip(problems, recipes) for recipe in some]
            nodes = iter(stacker.fit(jobs, title))
            return [
                [FittedRecipe(problem, recipe, next(nodes)) for recipe in some]
                for problem, some in zip(problems, recipes)
            ]

        fits = fit([[self.recipe, *self.flat.values()]] * len(problems), title)
        results = [self._result(main, dict(zip(self.flat, flat))) for main, *flat in fits]
        if self.ablate:
            views, nodes = list(self.recipe.readers), list(self.recipe.hierarchy.walk())
            lacking = [self.recipe.only([view for view in views if not is_within(view, node)]) for node in nodes]
            # Each fold ranks the views on its own training rows, so the curve owes nothing to its test rows.
            orders = [list(result.details["rank"].dropna().sort_values().index) for result in results]
            leading = [[self.recipe.only(order[: k + 1]) for k in range(len(order))] for order in orders]
            for result, refits in zip(
                results, fit([lacking + some for some in leading], "Refitting without each view")
            ):
                predictions = [self.shape(refit.predict()) for refit in refits]
                result.without, result.leading = dict(zip(nodes, predictions)), predictions[len(nodes) :]
        return results

    def _result(self, main: FittedRecipe, flat: dict[str, FittedRecipe]) -> FoldResult:
        stack, mrm = main.stack, main.mrm()
        used, nodes = stack.used(), list(self.recipe.hierarchy.walk())
        details = {
            "weight": pd.Series(stack.weights()).rename_axis("node"),
            "selected": pd.Series([node in used for node in nodes], nodes).rename_axis("node"),
            "lambda": pd.Series([main.nodes[node].lam for node in nodes], nodes).rename_axis("node"),
            "mrm": mrm.rename_axis("view"),
            "branch_mrm": main.mrm(depth=1).rename_axis("branch"),
            "rank": main.ranks().rename_axis("view"),
        }
        for name, depth, dimension in (("flat: views", None, "view"), ("flat: branches", 1, "branch")):
            if name in flat:
                weights = list(flat[name].stack.weights().values())
                details[f"flat_{dimension}_weight"] = pd.Series(weights, self.recipe.hierarchy.cut(depth)).rename_axis(
                    dimension
                )
        comparisons = {name: self.shape(fitted.predict()) for name, fitted in flat.items()}
        if self.each_view:
            comparisons |= {f"only {path}": self.shape(main.view_alone(path)) for path in self.recipe.readers}
        return FoldResult(self.shape(main.predict()), comparisons, details=details)
