"""Choose a multi-class model's decisions, and each one's modalities and settings, by cross-validation in tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, compress
from numbers import Integral
from typing import NamedTuple

import numpy as np

from mvdask.engine.passes import AnyGraph
from mvdask.errors import InputError
from mvdask.glm.folds import Split, Splitter
from mvdask.models.camcco.bayes import Bayes
from mvdask.models.camcco.confounds import ConfoundBasis, VarianceModel
from mvdask.models.camcco.decisions import (
    Decision,
    LinearMap,
    Method,
    Sides,
    Subjects,
    Trial,
    fit_decision,
    score_trials,
)
from mvdask.models.camcco.labels import list_neighbours
from mvdask.models.camcco.shortlist import SCREENING_FOLDS, contending, fusion_sizes
from mvdask.runtime.graph import Ref
from mvdask.runtime.schemas import saved

# The numerics know nothing of storage, so their records are declared here.
saved("Bayes", "priors means variances")(Bayes)
saved("ConfoundBasis", "knots products")(ConfoundBasis)
saved("VarianceModel", "coef lowest highest")(VarianceModel)
# Format 1 removed a straight line in the confounds from the means, and left the variances alone.
saved("LinearMap", "weights offsets variance", from_format_1=lambda fields: fields | {"variance": None})(LinearMap)
saved(
    "Decision",
    "sides maps bayes eigenvalues shrinkage auc basis variances",
    from_format_1=lambda fields: fields | {"basis": None, "variances": None},
)(Decision)

FOLDS_PER_TASK = 5  # a divisor of SCREENING_FOLDS
SHRINKAGES = (1.0, 0.5, 0.1, 0.01)
LEAST_GAIN = 0.02  # the share of the AUC's shortfall from 1 that a further test must remove
MOST_FUSED = 4  # dimensions that are tried by default
MOST_PRINCIPAL = 10
SELECTIONS = ("fewest", "ranked", "forward", "all")


class Tuned(NamedTuple):
    """A trial narrowed to its best dimension and shrinkage, and the cross-validated AUC of those."""

    trial: Trial
    auc: float

    def is_worth_more_tests_than(self, simpler: "Tuned") -> bool:
        return self.auc - simpler.auc > LEAST_GAIN * (1 - simpler.auc)


@dataclass(frozen=True)
class Training:
    """One training set, whose subjects are the first rows of the blocks."""

    classes: np.ndarray  # numbered from 0
    groups: np.ndarray | None
    design: np.ndarray  # ones and confounds, for every row of the blocks
    splitter: Splitter
    n_repeats: int

    def subjects(self, classes: Sequence[int]) -> Subjects:
        rows = np.flatnonzero(np.isin(self.classes, classes))
        return Subjects.of(rows, self.classes[rows], self.design)

    def folds(self, subjects: Subjects) -> list[Split]:
        """The folds that have every class on both sides. A number of folds is dealt anew for each repeat."""
        y = subjects.classes
        groups = None if self.groups is None else self.groups[subjects.rows]
        repeats = range(self.n_repeats if isinstance(self.splitter.cv, Integral) else 1)
        splitters = [replace(self.splitter, seed=(self.splitter.seed + repeat) % 2**32) for repeat in repeats]
        folds = [fold for splitter in splitters for fold in splitter.split(y, groups)]
        folds = [fold for fold in folds if all(set(y[rows].tolist()) == set(y.tolist()) for rows in fold)]
        if not folds:
            raise InputError(
                f"No fold of cv={self.splitter.cv!r} has every class on both sides, which an AUC needs. "
                "Use a stratified splitter, or fewer folds."
            )
        return folds


@dataclass(frozen=True)
class Strategy:
    """What is fixed, and what is searched."""

    layout: str  # "cascade", "one-vs-all", "one-shot" or "one-vs-one"
    modalities: tuple[str, ...]  # sorted
    selection: str  # one of SELECTIONS
    method: Method
    dimensions: tuple[int, ...] | None
    shrinkages: tuple[float, ...]  # the largest first, since ties go to the first
    order: tuple[int, ...] = ()  # the first classes to split off
    fixed: tuple[tuple[str, ...] | None, ...] = ()  # the modalities of the first decisions
    positive: int = 1  # the class that is named, if it is one of the last two

    def given(self, number: int) -> tuple[str, ...] | None:
        return self.fixed[number] if number < len(self.fixed) else None

    def trial(self, sides: Sides, modalities: Sequence[str]) -> Trial:
        paths = tuple(sorted(modalities))
        principal = tuple(range(1, MOST_PRINCIPAL + 1))
        if len(paths) == 1:
            return Trial(sides, paths, "alone", principal)
        if self.method == "pca":
            return Trial(sides, paths, "pca", self.dimensions or principal)
        dimensions = self.dimensions or tuple(range(1, max(MOST_FUSED, len(sides)) + 1))
        return Trial(sides, paths, self.method, dimensions, self.shrinkages)


class Search:
    """The search on one training set. Strategies share every trial that they have in common."""

    def __init__(self, blocks: dict[str, Ref], training: Training, new_graph: Callable[[], AnyGraph]) -> None:
        self.blocks = blocks
        self.training = training
        self.new_graph = new_graph
        self._fold_aucs: dict[Trial, np.ndarray] = {}  # (the folds scored so far, shrinkages, dimensions)
        self._splits: dict[tuple[int, ...], tuple[Subjects, list[Split]]] = {}

    def decisions(self, strategy: Strategy) -> list[Decision]:
        return self.fit([self._choose(strategy, sides, number) for number, sides in enumerate(self.layout(strategy))])

    def layout(self, strategy: Strategy) -> list[Sides]:
        """The sides of each decision."""
        classes = list(range(self.training.classes.max() + 1))
        if strategy.layout == "one-shot":
            return [tuple((label,) for label in classes)]
        if strategy.layout == "one-vs-one":
            return [((first,), (second,)) for first, second in combinations(classes, 2)]
        if strategy.layout == "one-vs-all":
            layout = [_against_rest(label, classes) for label in classes]
            self._alone(strategy, layout)  # in one graph, where each decision would start its own
            return layout
        levels: list[Sides] = []
        while len(classes) > 1:
            levels.append(_against_rest(self._next_class(strategy, classes, len(levels)), classes))
            classes = list(levels[-1][1])
        return levels

    def _next_class(self, strategy: Strategy, classes: list[int], level: int) -> int:
        if level < len(strategy.order):
            return strategy.order[level]
        if len(classes) == 2:
            return strategy.positive if strategy.positive in classes else classes[1]
        aucs = self._alone(strategy, [_against_rest(label, classes) for label in classes])
        return classes[int(aucs.mean(axis=1).round(9).argmax())]

    def _alone(self, strategy: Strategy, layout: list[Sides]) -> np.ndarray:
        """(decisions, modalities): the AUC of each modality by itself."""
        trials = [strategy.trial(sides, [path]) for sides in layout for path in strategy.modalities]
        return np.reshape([tuned.auc for tuned in self.tune(trials)], (len(layout), -1))

    def ranking(self, strategy: Strategy, sides: Sides) -> list[float]:
        """Each modality's AUC by itself, or NaN if the search had no need of it."""
        trials = [strategy.trial(sides, [path]) for path in strategy.modalities]
        return [
            _narrowed(trial, self._fold_aucs[trial]).auc if trial in self._fold_aucs else np.nan for trial in trials
        ]

    def _choose(self, strategy: Strategy, sides: Sides, number: int) -> Tuned:
        """The modalities and settings of the decision with that number."""

        def tuned(*candidates: Sequence[str]) -> list[Tuned]:
            return self.tune([strategy.trial(sides, paths) for paths in candidates])

        given = strategy.given(number)
        if given or strategy.selection == "all" or len(strategy.modalities) == 1:
            return tuned(given or strategy.modalities)[0]
        [aucs] = self._alone(strategy, [sides])
        ranked = [strategy.modalities[place] for place in np.argsort(-aucs, kind="stable")]
        [chosen] = tuned(ranked[:1])
        if strategy.selection == "forward":
            for _ in ranked[1:]:
                kept = chosen.trial.modalities
                wider = _best(tuned(*([*kept, path] for path in ranked if path not in kept)))
                if not wider.is_worth_more_tests_than(chosen):
                    break
                chosen = wider
            return chosen
        if strategy.selection == "ranked":
            return _best(tuned(*(ranked[:count] for count in range(2, len(ranked) + 1))))
        fusions = [strategy.trial(sides, ranked[:count]) for count in fusion_sizes(len(ranked))]
        best = _best([chosen, *self.tune(self._shortlist(fusions, strategy.trial(sides, ranked[:1])))])
        return best if best.is_worth_more_tests_than(chosen) else chosen

    def _shortlist(self, trials: list[Trial], rival: Trial) -> list[Trial]:
        """The trials, with only the shrinkages that the first folds leave a chance against the others and the rival."""
        _, folds = self._split(rival)
        if len(folds) <= SCREENING_FOLDS:
            return trials
        *masks, _ = contending(self._score([*trials, rival], SCREENING_FOLDS))
        shortlist = []
        for trial, mask in zip(trials, masks):
            if mask.any():
                shortlist.append(replace(trial, shrinkages=tuple(compress(trial.shrinkages, mask))))
                self._fold_aucs.setdefault(shortlist[-1], self._fold_aucs[trial][:, mask])
        return shortlist

    def tune(self, trials: list[Trial]) -> list[Tuned]:
        """Each trial at its best settings. The trials must be about the same classes."""
        if not trials:
            return []
        _, folds = self._split(trials[0])
        return [_narrowed(trial, aucs) for trial, aucs in zip(trials, self._score(trials, len(folds)))]

    def _split(self, trial: Trial) -> tuple[Subjects, list[Split]]:
        """The subjects that a trial is about, and their folds."""
        if trial.classes not in self._splits:
            subjects = self.training.subjects(trial.classes)
            self._splits[trial.classes] = subjects, self.training.folds(subjects)
        return self._splits[trial.classes]

    def _score(self, trials: list[Trial], n_folds: int) -> list[np.ndarray]:
        """Each trial's held-out AUCs on the first folds, as (folds, shrinkages, dimensions). None is scored twice."""
        subjects, folds = self._split(trials[0])
        known = self._fold_aucs
        for trial in trials:
            known.setdefault(trial, np.empty((0, len(trial.shrinkages), len(trial.dimensions))))
        graph = self.new_graph()
        unfinished = [trial for trial in dict.fromkeys(trials) if len(known[trial]) < n_folds]
        neighbours = {trial: self._neighbours(graph, trial, subjects) for trial in unfinished}
        batches = []
        tasks = []
        for start in range(min((len(known[trial]) for trial in unfinished), default=n_folds), n_folds, FOLDS_PER_TASK):
            due = [trial for trial in unfinished if len(known[trial]) <= start]
            paths = sorted({path for trial in due for path in trial.modalities})
            inputs = (self._inputs(paths), paths, graph.share(subjects), folds[start : start + FOLDS_PER_TASK])
            batches.append(due)
            tasks.append(graph.add(score_trials, *inputs, graph.share(due), [neighbours[trial] for trial in due]))
        for due, found in zip(batches, graph.compute(tasks, "Searching")):
            for trial, aucs in zip(due, found):
                known[trial] = np.concatenate([known[trial], aucs])
        return [known[trial][:n_folds] for trial in trials]

    def fit(self, chosen: Sequence[Tuned]) -> list[Decision]:
        """Fit each narrowed trial on all the subjects of its classes, and note its AUC."""
        graph = self.new_graph()
        fits = []
        for trial, auc in chosen:
            subjects = self.training.subjects(trial.classes)
            neighbours = self._neighbours(graph, trial, subjects)
            fits.append(graph.add(fit_decision, self._inputs(trial.modalities), subjects, trial, neighbours, auc))
        return graph.compute(fits)

    def _inputs(self, paths: Sequence[str]) -> list[Ref]:
        return [self.blocks[path] for path in paths]

    def _neighbours(self, graph: AnyGraph, trial: Trial, subjects: Subjects) -> Ref | None:
        if trial.method != "soft":
            return None
        return graph.add(
            list_neighbours, self._inputs(trial.modalities), subjects.design, subjects.n_linear, subjects.rows
        )


def _against_rest(label: int, classes: list[int]) -> Sides:
    return (label,), tuple(other for other in classes if other != label)


def _best(candidates: list[Tuned]) -> Tuned:
    """Ties go to the first."""
    return max(candidates, key=lambda tuned: tuned.auc)


def _narrowed(trial: Trial, fold_aucs: np.ndarray) -> Tuned:
    """`fold_aucs` is (folds, shrinkages, dimensions). Ties go to the fewest dimensions, then to the most shrinkage."""
    aucs = fold_aucs.mean(axis=0).round(9)  # so that equal AUCs tie however they were summed
    dimension, shrinkage = np.unravel_index(aucs.T.argmax(), aucs.T.shape)
    narrowed = replace(trial, dimensions=(trial.dimensions[dimension],), shrinkages=(trial.shrinkages[shrinkage],))
    return Tuned(narrowed, float(aucs[shrinkage, dimension]))
