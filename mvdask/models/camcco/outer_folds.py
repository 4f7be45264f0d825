"""CaMCCo and its rivals on many outer folds. The folds share their reads, and each fold's search is one task."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mvdask.cohort.hierarchy import Hierarchy, is_within
from mvdask.engine.inputs import Workspace
from mvdask.engine.view_fits import batched
from mvdask.models.analysis import OuterFold
from mvdask.models.camcco.components import Source, add_blocks, blocks_bytes
from mvdask.models.camcco.decisions import Answer, Decision, Sides
from mvdask.models.camcco.mcca import Block
from mvdask.models.camcco.routing import class_probabilities
from mvdask.models.camcco.search import Search, Strategy, Training
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.graph import Inline
from mvdask.runtime.schemas import checkpointed

COMPARISONS = ("views", "all-modalities", "pca", "one-vs-all", "one-shot", "binary")
MOST_FOLDS = 128

checkpointed(Answer)


@checkpointed
@dataclass(frozen=True)
class Trace:
    """One strategy on one outer fold: each decision's answer on the test subjects, and the views or branches used."""

    answers: list[Answer]
    used: list[str]


@checkpointed
@dataclass(frozen=True)
class SearchedRun:
    layout: list[Sides]  # of the model itself
    traces: dict[str, Trace]


def rivals(strategy: Strategy, compare: Collection[str], labels: Any) -> dict[str, Strategy]:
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


def search_runs(
    space: Workspace,
    sources: dict[str, Source],
    folds: Sequence[OuterFold],
    trainings: Sequence[Training],
    own: Strategy,
    wanted: dict[str, Strategy],
) -> list[SearchedRun]:
    largest = max(folds, key=lambda fold: len(fold.train))
    size = blocks_bytes(space, list(sources.values()), largest.train, len(largest.train) + len(largest.test))
    count = np.clip(space.resources.total_bytes // (8 * size + 1), space.resources.threads, MOST_FOLDS)
    views = [(path, space.key(s.reader), s.standardize, s.max_rank) for path, s in sources.items()]
    results = []
    for batch in batched(zip(folds, trainings), int(count)):
        fresh, refs = space.afresh(), []
        blocks = [
            add_blocks(fresh, source, [(fold.train, fold.test) for fold, _ in batch]) for source in sources.values()
        ]
        for (fold, training), *its_blocks in zip(batch, *blocks):
            key = digest(views, fold.train, fold.test, training, own, wanted)
            inputs = (its_blocks, list(sources), training, own, fresh.graph.share(wanted))
            refs.append(fresh.graph.add(search_run, *inputs, key=key, save=True))
        results += fresh.graph.compute(refs, "Outer folds")
    return results


def search_run(
    blocks: list[Block], paths: list[str], training: Training, own: Strategy, wanted: dict[str, Strategy]
) -> SearchedRun:
    named, test = dict(zip(paths, blocks)), slice(len(training.classes), None)
    search, traces = Search(named, training, Inline), {}

    def answer(decision: Decision) -> Answer:
        products = {
            path: np.where(named[path].present[test, None], named[path].values[test] @ linear.weights, np.nan)
            for path, linear in decision.maps.items()
        }
        return decision.answer(products, training.design[test])

    for name, strategy in wanted.items():
        decisions = search.decisions(strategy)
        traces[name] = Trace([answer(decision) for decision in decisions], [p for d in decisions for p in d.maps])
    return SearchedRun(search.layout(own), traces)


def compared(
    traces: dict[str, Trace], strategies: dict[str, Strategy], classes: np.ndarray, hard: bool
) -> dict[str, np.ndarray]:
    """Each rival's probabilities. A binary task has NaN for the classes that it is not about."""
    found = {}
    for name, strategy in strategies.items():
        if name != "binary":
            found[name] = class_probabilities(strategy.layout, traces[name].answers, hard)
            continue
        for answer in traces[name].answers:
            (first,), (second,) = answer.sides
            table = found[f"binary: {classes[first]} vs {classes[second]}"] = np.full(
                (len(answer.informed), len(classes)), np.nan
            )
            table[:, [first, second]] = answer.probabilities
    return found


def details(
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
