"""What `SMVCCA` and `CaMCCoClassifier` share: modalities, their settings, and weights on the features."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from numbers import Integral, Real
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from mvdask.cohort.hierarchy import ROOT, Hierarchy, is_within
from mvdask.cohort.views import Data
from mvdask.engine.plan import Costed, Machine
from mvdask.engine.predict import project_views
from mvdask.engine.workspace import Workspace
from mvdask.errors import InputError, some
from mvdask.glm.folds import Splitter
from mvdask.linalg.learn_scaling import as_standardize
from mvdask.linalg.scaling import Scaling
from mvdask.models.analysis import Analysis, Groups, OuterFold
from mvdask.models.base import CohortEstimator
from mvdask.models.camcco.components import Source, add_blocks, add_feature_weights, blocks_bytes, plan_modalities
from mvdask.models.camcco.decisions import Decision
from mvdask.models.camcco.search import SHRINKAGES, Search, Training
from mvdask.models.encoding import Encoded, Encoding, with_ones
from mvdask.models.matching import PerSubject
from mvdask.models.reading import CohortLike
from mvdask.runtime.graph import Graph
from mvdask.runtime.schemas import Fields

Modalities: TypeAlias = int | str | Sequence[str] | None  # a depth at which to cut the tree, or paths
Shrinkage: TypeAlias = float | Sequence[float] | None
ByModality: TypeAlias = dict[str, np.ndarray]

MOST_COMPONENTS = 1000
FITTED_FUSION = "confounds_ modalities_ scalings_ decisions_"


def fusion_from_format_1(fields: Fields) -> Fields:
    """Format 1 kept each modality's means, and bounded nothing."""
    if "means_" in fields:
        fields["scalings_"] = {path: Scaling(mean, np.ones(len(mean))) for path, mean in fields.pop("means_").items()}
    return fields


class FusionEstimator(CohortEstimator):
    """An estimator whose fitted state is a list of decisions, each a linear map from some modalities."""

    modalities: Modalities
    shrinkage: Shrinkage
    labels: str
    max_rank: int | None
    n_repeats: int

    def fit(  # type: ignore[override]  # scikit-learn passes weights to any `fit` that names them.
        self,
        X: CohortLike,
        y: PerSubject,
        groups: Groups = None,
        covariates: PerSubject | None = None,
        confounds: PerSubject | None = None,
        **refused: PerSubject | None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X, y, groups, covariates, confounds
            As for `StaPLRClassifier.fit`.
        **refused
            This model takes no `sample_weight`.

        Returns
        -------
        self

        Examples
        --------
        >>> cascade.fit(cohort, "stage", confounds="site")  # doctest: +SKIP
        """
        return super().fit(X, y, groups, covariates, confounds, **refused)

    def _check(self, analysis: Analysis) -> None:
        if analysis.weights is not None:
            raise InputError(
                f"{type(self).__name__} cannot use sample_weight, since its components and class priors are those of "
                "the subjects as given. Leave out the weights, or use StaPLRClassifier, which takes any number of "
                "classes."
            )
        super()._check(analysis)
        check_choice("labels", self.labels, ("soft", "one-hot"))
        check_count("n_repeats", self.n_repeats)
        if self.max_rank is not None:
            check_count("max_rank", self.max_rank)
        self._shrinkages()
        self._modalities(analysis.data)

    def plan_views(self, analysis: Analysis, sets: int, machine: Machine) -> list[Costed]:
        return plan_modalities(list(self._sources(analysis.data).values()), len(analysis.y), sets, machine)

    def _shrinkages(self) -> tuple[float, ...]:
        values = SHRINKAGES if self.shrinkage is None else as_list(self.shrinkage)
        if not values or not all(isinstance(value, Real) and 0 <= float(value) <= 1 for value in values):
            raise InputError(f"shrinkage must be a number from 0 to 1, or a list to try; not {self.shrinkage!r}.")
        return tuple(sorted(set(map(float, values)), reverse=True))

    def _modalities(self, data: Data) -> tuple[str, ...]:
        """Sorted, so that the order of the views cannot matter."""
        hierarchy = Hierarchy(data.views)
        if self.modalities is None or isinstance(self.modalities, Integral):
            depth = None if self.modalities is None else check_count("modalities, as a depth,", self.modalities)
            return tuple(sorted(hierarchy.cut(depth)))
        paths = check_paths("modalities", self.modalities, [*hierarchy.walk(), ROOT])
        for inner, outer in permutations(paths, 2):
            if is_within(inner, outer):
                raise InputError(f"The modality {inner!r} lies within {outer!r}. Keep one of them.")
        return paths

    def _sources(self, data: Data) -> dict[str, Source]:
        return {
            path: Source(data.joined(path), as_standardize(self.standardize), self.max_rank)
            for path in self._modalities(data)
        }

    def _training(self, analysis: Analysis, fold: OuterFold, splitter: Splitter) -> tuple[Training, Encoding | None]:
        """The engine's form of an outer fold, with the encoding of its confounds."""
        _, classes = np.unique(fold.of(analysis).y[fold.train], return_inverse=True)
        confounds = Encoded.of(analysis, "confounds", fold, classes)
        groups = None if analysis.groups is None else analysis.groups[fold.train]
        design = _design(confounds.matrix, len(fold.train) + len(fold.test))
        return Training(classes, groups, design, splitter, int(self.n_repeats)), confounds.encoding

    def _search(self, analysis: Analysis, space: Workspace, splitter: Splitter) -> Search:
        """Reduce the modalities, and leave them on the workers for a search over all the subjects."""
        whole = OuterFold.whole(analysis)
        sources = self._sources(analysis.data)
        training, self.confounds_ = self._training(analysis, whole, splitter)
        self.modalities_ = list(sources)
        blocks_bytes(
            space.resources, list(sources.values()), whole.train, len(whole.train)
        )  # refuses what is too large
        blocks = [add_blocks(space, source, [(whole.train, whole.test)])[0] for source in sources.values()]
        held = space.graph.persist(blocks, "Reading the views")
        return Search(dict(zip(sources, held)), training, Graph)

    def _keep(self, decisions: list[Decision], search: Search, space: Workspace) -> None:
        """Keep the decisions with weights on the features, in place of those on the training subjects' blocks."""
        sources = self._sources(space.data)
        everyone = np.arange(self.n_subjects_)
        on_blocks = _stack(decisions)
        refs = [
            add_feature_weights(space, sources[path], search.blocks[path], everyone, weights)
            for path, weights in on_blocks.items()
        ]
        found = dict(zip(on_blocks, space.graph.compute(refs, "Feature weights")))
        self.scalings_ = {path: scaling for path, (scaling, _) in found.items()}
        on_features = _unstack(decisions, {path: weights for path, (_, weights) in found.items()})
        self.decisions_ = [_with_weights(decision, weights) for decision, weights in zip(decisions, on_features)]

    def _products(self, data: Data, confounds: pd.DataFrame | None) -> tuple[list[ByModality], np.ndarray]:
        """Each decision's products of features and weights, from one read of each modality; and the design."""
        stacked = _stack(self.decisions_)
        views = [(data.joined(path), *_on_scale(self.scalings_[path], weights)) for path, weights in stacked.items()]
        products = project_views(views)
        design = _design(None if self.confounds_ is None else self.confounds_.apply(confounds), len(data.subjects))
        return _unstack(self.decisions_, dict(zip(stacked, products))), design

    def _views_of(self, modalities: Sequence[str]) -> list[str]:
        return [view for view in self.features_ if any(is_within(view, path) for path in modalities)]

    def _needed_views(self) -> list[str]:
        return self._views_of(list(self.scalings_))

    def _weight_table(self, decision: Decision, path: str) -> pd.DataFrame:
        if path not in decision.maps:
            raise InputError(f"{path!r} is not among the fused modalities, which are {some(decision.maps, 20)}.")
        views = sorted(self._views_of([path]))
        labels = pd.concat({view: self.features_[view].labels.to_series() for view in views}, names=["view"]).index
        columns = pd.RangeIndex(1, decision.dimensions + 1, name="component")
        if views == [path]:  # only a branch needs to say which view each feature is in
            labels = labels.droplevel("view")
        return pd.DataFrame(decision.maps[path].weights, labels, columns)


def _design(confounds: np.ndarray | None, n: int) -> np.ndarray:
    return np.asarray(with_ones(np.zeros((n, 0)) if confounds is None else confounds))


def _on_scale(scaling: Scaling, weights: np.ndarray) -> tuple[Scaling, np.ndarray]:
    """Weights are kept per unit of each feature. These are the same on its scaled values."""
    factor = scaling.factor[:, None]
    return scaling, np.divide(weights, factor, out=np.zeros_like(weights), where=factor != 0)


def _with_weights(decision: Decision, weights: ByModality) -> Decision:
    maps = {path: replace(linear, weights=weights[path]) for path, linear in decision.maps.items()}
    return replace(decision, maps=maps)


def _stack(decisions: Sequence[Decision]) -> ByModality:
    """Each modality's weights in all the decisions, side by side, so that one read of it serves them all."""
    columns = defaultdict(list)
    for decision in decisions:
        for path, linear in decision.maps.items():
            columns[path].append(linear.weights)
    return {path: np.hstack(columns[path]) for path in sorted(columns)}


def _unstack(decisions: Sequence[Decision], stacked: ByModality) -> list[ByModality]:
    """Give each decision its own columns of matrices that are laid out as by `_stack`."""
    left = dict(stacked)
    parts = []
    for decision in decisions:
        parts.append({path: left[path][:, : decision.dimensions] for path in decision.maps})
        left |= {path: left[path][:, decision.dimensions :] for path in decision.maps}
    return parts


def as_list(value: Any) -> list[Any]:
    """A parameter that may be one value or several, as a list."""
    return list(value) if np.iterable(value) and not isinstance(value, str) else [value]


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise InputError(f"{name} must be one of {some(choices)}; not {value!r}.")


def check_count(name: str, value: object, most: float = np.inf) -> int:
    if not (isinstance(value, Integral) and 1 <= int(value) <= most):
        bounds = "of at least 1" if most == np.inf else f"from 1 to {most:,}"
        raise InputError(f"{name} must be a whole number {bounds}, not {value!r}.")
    return int(value)


def check_paths(name: str, given: object, known: Sequence[str]) -> tuple[str, ...]:
    paths = as_list(given)
    if not paths or any(path not in known for path in paths):
        odd = some(path for path in paths if path not in known) or "nothing"
        raise InputError(f"{name} names {odd}. Choose among {some(known, 20)}.")
    return tuple(sorted(set(map(str, paths))))


def check_groups(analysis: Analysis) -> None:
    if analysis.groups is None:
        return
    counts = pd.Series(analysis.groups).groupby(analysis.y).nunique()
    if counts.min() < 2:
        raise InputError(
            f"Class {some([counts.idxmin()])} of {analysis.outcome!r} lies in a single group, so no fold can "
            "both learn and test it. Use finer groups, or merge or drop that class."
        )
