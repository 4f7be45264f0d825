"""Fit a model on many outer folds: what an estimator declares, and the one runner that carries it out.

An estimator says what its units of work are, how to compute several together, and how to assemble their results.
The runner does the rest for every model: it sets failed scans aside, batches the folds, deals the units out to the
parts of a job array, and checkpoints each finished batch.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import add
from typing import Any, Protocol, TypeVar

from sklearn.base import clone

from mvdask.engine.feature_tally import FeatureTally
from mvdask.engine.workspace import Workspace
from mvdask.models.analysis import Analysis, FoldResult, OuterFold
from mvdask.models.provenance import table_digest
from mvdask.models.screening import Screening, ScreeningRule, screen_folds
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.graph import resumed

Unit = TypeVar("Unit")
Computed = TypeVar("Computed")


@dataclass(frozen=True)
class Extras:
    """What is wanted of each fold, beyond the model's own predictions."""

    compare: tuple[str, ...] = ()  # Out of the estimator's `comparisons`.
    ablate: bool = False
    training: bool = False  # Cross-validated predictions of the training subjects.
    features: bool = False  # Each linear view's coefficients and patterns.


class CrossFit(Protocol[Unit, Computed]):
    """One model's work on the outer folds of one analysis."""

    def batch_size(self, folds: Sequence[OuterFold]) -> int:
        """How many of these folds to take at once. More share more reads, and need more memory."""

    def units(self, folds: Sequence[OuterFold]) -> Sequence[Unit]:
        """The independent pieces of a batch's heavy work, in an order that every machine agrees on."""

    def compute(self, units: Sequence[Unit], title: str) -> Computed:
        """Do any of a batch's units together, in tasks that leave checkpoints. `title` names the progress bar."""

    def assemble(self, folds: Sequence[OuterFold], computed: Computed, title: str) -> list[FoldResult]:
        """Each fold's result, from all the units of its batch."""


class Evaluable(Protocol):
    """What the runner needs of an estimator."""

    def screening_rule(self) -> ScreeningRule:
        """How the model treats subjects who are out of range."""

    def cross_fitting(self, analysis: Analysis, space: Workspace, extras: Extras) -> CrossFit[Any, Any]:
        """The model's work on an analysis that is prepared and screened. `space` holds its data."""


@dataclass
class Part:
    """The `number`-th of `count` shares of a job, from 1. Every part is offered the same units in the same order."""

    number: int
    count: int
    offered: int = field(default=0, init=False)

    def take(self, units: Sequence[Unit]) -> list[Unit]:
        """This part's share of the next units."""
        first = (self.number - 1 - self.offered) % self.count
        self.offered += len(units)
        return list(units[first :: self.count])


@dataclass(frozen=True)
class CrossFitted:
    """For each outer fold: its result, and who was outside its training range."""

    results: list[FoldResult]
    screenings: list[Screening]
    features: dict[str, list[FeatureTally]]  # If asked for, by view: a tally over all the folds for each response.


def cross_fit(
    model: Evaluable,
    analysis: Analysis,
    folds: Sequence[OuterFold],
    extras: Extras = Extras(),
    part: Part | None = None,
) -> CrossFitted:
    """Give what a loop of fits and predictions over the folds of a prepared analysis gives.

    With `part`, only checkpoint that share of the work, and give no results.
    """
    screenings = screen_folds(analysis, folds, model.screening_rule())
    alike = defaultdict(list)  # Folds with the same failed scans see the same data, and so share their reads.
    for place, screening in enumerate(screenings):
        alike[digest(screening.failed)].append(place)
    results: dict[int, FoldResult] = {}
    features: dict[str, list[FeatureTally]] = {}
    for places in alike.values():
        screened = replace(analysis, data=screenings[places[0]].without_failed(analysis.data))
        found = _each_result(model, screened, [folds[place] for place in places], extras, part)
        for result, place in zip(found, places):
            _move_tallies(result, features)
            results[place] = result
    return CrossFitted([results[place] for place in sorted(results)], screenings, features)


def _move_tallies(result: FoldResult, totals: dict[str, list[FeatureTally]]) -> None:
    """Add a result's tallies to the totals, and drop its own, so that memory does not grow with the folds."""
    for view, tallies in result.features.items():
        totals[view] = list(map(add, totals[view], tallies)) if view in totals else tallies
    result.features = {}


def run_folds(model: Evaluable, analysis: Analysis, folds: Sequence[OuterFold]) -> list[FoldResult]:
    """The results of `cross_fit`, for an analysis that is screened already."""
    return list(_each_result(model, analysis, folds, Extras(), None))


def _each_result(
    model: Evaluable, analysis: Analysis, folds: Sequence[OuterFold], extras: Extras, part: Part | None
) -> Iterator[FoldResult]:
    space = Workspace(analysis.data)
    work = model.cross_fitting(analysis, space, extras)
    size = work.batch_size(folds)
    inputs = _inputs_key(model, analysis, space, extras) if space.graph.folder else None
    for start in range(0, len(folds), size):
        batch = folds[start : start + size]
        title = "Outer folds" if size >= len(folds) else f"Outer folds {start + 1}-{start + len(batch)} of {len(folds)}"
        if part is not None:
            units = part.take(work.units(batch))
            if units:
                work.compute(units, title)
        else:
            key = digest(inputs, list(batch)) if inputs else ""
            yield from resumed("outer_folds", key, partial(_run_batch, work, batch, title))


def _run_batch(work: CrossFit[Any, Any], folds: Sequence[OuterFold], title: str) -> list[FoldResult]:
    return work.assemble(folds, work.compute(work.units(folds), title), title)


def _inputs_key(model: Evaluable, analysis: Analysis, space: Workspace, extras: Extras) -> str:
    """A digest of all that a fold's result depends on, apart from the fold."""
    views = {
        path: (space.key(view.reader), None if view.features is None else table_digest(view.features.to_frame()))
        for path, view in analysis.data.views.items()
    }
    tables = {
        role: (table_digest(table), list(map(str, table.dtypes))) for role, table in analysis.adjusted_for.items()
    }
    return digest(clone(model), views, analysis.y, analysis.weights, analysis.groups, tables, extras)
