"""CaMCCo and its rivals on many outer folds. The folds share their reads, and each fold's search is one task."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mvdask.cohort.hierarchy import Hierarchy, is_within
from mvdask.engine.workspace import Workspace
from mvdask.models.analysis import FoldResult, OuterFold
from mvdask.models.camcco.components import Source, add_blocks, blocks_bytes
from mvdask.models.camcco.decisions import Answer, Decision, Method, Sides
from mvdask.models.camcco.mcca import Block
from mvdask.models.camcco.routing import class_probabilities
from mvdask.models.camcco.search import Search, Strategy, Training
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.graph import Inline
from mvdask.runtime.schemas import checkpointed

COMPARISONS = ("views", "all-modalities", "pca", "one-vs-all", "one-shot", "binary")
MOST_FOLDS = 128
OWN = "model"  # The model's name among its rivals.

checkpointed(Answer)


@checkpointed
@dataclass(frozen=True)
class Trace:
    """One strategy on one outer fold: each decision's answer on the test subjects, and the views or branches used."""

    answers: list[Answer]
    used: list[str]


@checkpointed
@dataclass(frozen=True)
class SearchedFold:
    """The search of one outer fold."""

    layout: list[Sides]  # Of the model itself.
    traces: dict[str, Trace]  # By the strategy's name.


def rivals(strategy: Strategy, compare: Collection[str], labels: Method) -> dict[str, Strategy]:
    """The paper's comparisons. Each changes one part of the model, and keeps its other settings."""
    free = replace(strategy, fixed=())
    selecting = replace(strategy, selection="ranked") if strategy.selection == "all" else strategy
    flat = replace(free, order=())
    offered = {
        "views": {f"only {path}": replace(free, modalities=(path,)) for path in strategy.modalities},
        "all-modalities": {"all modalities": replace(free, selection="all", method=labels)},
        "pca": {
            "PCA: all": replace(free, selection="all", method="pca"),
            "PCA: selected": replace(selecting, method="pca"),
        },
        "one-vs-all": {"one-vs-all": replace(flat, layout="one-vs-all")},
        "one-shot": {"one-shot": replace(flat, layout="one-shot")},
        "binary": {"binary": replace(flat, layout="one-vs-one")},
    }
    return {name: rival for kind in COMPARISONS if kind in compare for name, rival in offered[kind].items()}


@dataclass(frozen=True)
class CascadeFolds:
    """CaMCCo's `CrossFit`. A unit is one outer fold."""

    space: Workspace
    classes: np.ndarray
    sources: dict[str, Source]
    strategy: Strategy
    rivals: dict[str, Strategy]
    hard: bool  # Whether the routing is.
    training_of: Callable[[OuterFold], Training]
    stacked: Callable[[Sequence[OuterFold], Sequence[list[Sides]]], list[Trace]] | None  # Fits StaPLR levels.

    def batch_size(self, folds: Sequence[OuterFold]) -> int:
        largest = max(folds, key=lambda fold: len(fold.train))
        n_rows = len(largest.train) + len(largest.test)
        size = blocks_bytes(self.space.resources, list(self.sources.values()), largest.train, n_rows)
        resources = self.space.resources
        return int(np.clip(resources.total_bytes // (8 * size + 1), resources.threads, MOST_FOLDS))

    def units(self, folds: Sequence[OuterFold]) -> list[OuterFold]:
        """A search keeps only its answers on test subjects, so a fold without any has nothing to leave."""
        return [fold for fold in folds if len(fold.test)]

    def compute(self, units: Sequence[OuterFold], title: str) -> list[SearchedFold]:
        searched = self._search(units, title)
        if self.stacked is None:
            return searched
        traces = self.stacked(units, [fold.layout for fold in searched])
        return [replace(fold, traces=fold.traces | {OWN: own}) for fold, own in zip(searched, traces)]

    def assemble(self, folds: Sequence[OuterFold], computed: list[SearchedFold], title: str) -> list[FoldResult]:
        return [self._result(searched) for searched in computed]

    def _search(self, folds: Sequence[OuterFold], title: str) -> list[SearchedFold]:
        space = self.space.afresh()
        wanted = self.rivals | ({OWN: self.strategy} if self.stacked is None else {})
        views = [(path, space.key(s.reader), s.standardize, s.max_rank) for path, s in self.sources.items()]
        splits = [(fold.train, fold.test) for fold in folds]
        by_source = [add_blocks(space, source, splits) for source in self.sources.values()]
        refs = []
        for fold, *blocks in zip(folds, *by_source):
            training = self.training_of(fold)
            key = digest(views, fold.train, fold.test, training, self.strategy, wanted)
            inputs = (blocks, list(self.sources), training, self.strategy, space.graph.share(wanted))
            refs.append(space.graph.add(search_fold, *inputs, key=key, save=True))
        return space.graph.compute(refs, title)

    def _result(self, searched: SearchedFold) -> FoldResult:
        own = searched.traces[OWN]
        layout = self.strategy.layout
        return FoldResult(
            class_probabilities(layout, own.answers, self.hard),
            _compared(searched.traces, self.rivals, self.classes, self.hard),
            details=_details(layout, searched.layout, own.used, self.classes, self.space.data.views),
        )


def search_fold(
    blocks: list[Block], paths: list[str], training: Training, own: Strategy, wanted: dict[str, Strategy]
) -> SearchedFold:
    """Run each wanted strategy's search on one fold. The blocks hold its training and then its test subjects."""
    named = dict(zip(paths, blocks))
    test = slice(len(training.classes), None)
    search = Search({path: Inline().share(block) for path, block in named.items()}, training, Inline)

    def answer(decision: Decision) -> Answer:
        products = {
            path: np.where(named[path].present[test, None], named[path].values[test] @ linear.weights, np.nan)
            for path, linear in decision.maps.items()
        }
        return decision.answer(products, training.design[test])

    traces = {}
    for name, strategy in wanted.items():
        decisions = search.decisions(strategy)
        traces[name] = Trace([answer(decision) for decision in decisions], [p for d in decisions for p in d.maps])
    return SearchedFold(search.layout(own), traces)


def _compared(
    traces: dict[str, Trace], strategies: dict[str, Strategy], classes: np.ndarray, hard: bool
) -> dict[str, np.ndarray]:
    """Each rival's probabilities. A binary task has NaN for the classes that it is not about."""
    found = {}
    for name, strategy in strategies.items():
        if name != "binary":
            found[name] = class_probabilities(strategy.layout, traces[name].answers, hard)
            continue
        for answer in traces[name].answers:
            pair = [side[0] for side in answer.sides]
            table = np.full((len(answer.informed), len(classes)), np.nan)
            table[:, pair] = answer.probabilities
            found["binary: {} vs {}".format(*classes[pair])] = table
    return found


def _details(
    strategy: str, layout: list[Sides], used: Collection[str], classes: np.ndarray, views: Iterable[str]
) -> dict[str, pd.Series]:
    """At which level each class left, and which views and branches were used. Outside a cascade there is one level."""
    levels = np.full(len(classes), len(layout) if strategy == "cascade" else 1)
    if strategy == "cascade":
        levels[[sides[0][0] for sides in layout]] = np.arange(1, len(layout) + 1)
    nodes = list(Hierarchy(views).walk())
    selected = [any(is_within(node, path) or is_within(path, node) for path in used) for node in nodes]
    return {
        "level": pd.Series(levels, pd.Index(classes, name="label")),
        "selected": pd.Series(selected, pd.Index(nodes, name="node")),
    }
