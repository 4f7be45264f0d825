"""Cascaded multiview canonical correlation (Singanamalli et al., 2017): a diagnosis in steps, each with its tests."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from mvdask.cohort.views import Data
from mvdask.engine.inputs import Workspace
from mvdask.errors import InputError, some
from mvdask.linalg.scaling import Standardize
from mvdask.models.analysis import Analysis, FoldResult, OuterFold
from mvdask.models.base import FITTED_CLASSIFIER, CohortClassifier
from mvdask.models.camcco import display as cascade_display
from mvdask.models.camcco import outer_folds as camcco_runs
from mvdask.models.camcco.decisions import Answer, Decision
from mvdask.models.camcco.fusion import (
    FITTED_FUSION,
    MOST_COMPONENTS,
    FusionEstimator,
    as_list,
    check_choice,
    check_count,
    check_groups,
    check_paths,
    fusion_from_format_1,
)
from mvdask.models.camcco.routing import class_probabilities
from mvdask.models.camcco.search import SELECTIONS, Strategy
from mvdask.models.camcco.staplr_levels import StackedDecision, cross_fit_levels, fit_levels
from mvdask.models.staplr.estimators import StaPLRClassifier
from mvdask.runtime.schemas import saved

MOST_CLASSES = 50
OWN = "model"  # the model's name among its rivals


@saved(
    "CaMCCoClassifier",
    "views modalities order selection fusion n_components shrinkage labels strategy routing max_rank cv n_repeats "
    "standardize random_state pos_label",
    f"{FITTED_CLASSIFIER} {FITTED_FUSION} stacks_ class_sizes_ strategy_ routing_ modality_aucs_",
    from_format_1=fusion_from_format_1,
)
class CaMCCoClassifier(FusionEstimator, CohortClassifier):
    """Any number of classes, split off one at a time. Each level fuses the modalities that suit it.

    Parameters
    ----------
    views
        For one matrix X, each column's view path. For a cohort or a dict, the views or branches to use.
    modalities
        What a level chooses from: a list of views and branches, or a depth at which to cut the tree.
        Default: each view.
    order
        The classes to split off first. Default: at each level, the one with the highest mean AUC over the modalities.
    selection
        "fewest", the best modality alone unless fusing the best two or more does better; "ranked", the paper's rule,
        which always fuses two or more; "forward", adding whichever helps most while any does; "all"; or for each
        level a list of modalities, or None for "fewest".
    fusion
        "smvcca" or "pca", followed by Gaussian naive Bayes; or "staplr", or a `StaPLRClassifier`, for each level.
    n_components, shrinkage
        A value, or a list to choose from. Defaults: 1 to 4 (1 to 10 for PCA), and four values from 0.01 to 1.
    labels
        How sMVCCA codes the classes: "soft" or "one-hot".
    strategy
        "cascade", "one-vs-all", "one-shot" or "one-vs-one".
    routing
        "soft" multiplies probabilities along the cascade. With "hard", the first level to claim a subject keeps them.
    max_rank
        The most principal components that a modality keeps. Default: all, up to 500; past that, the leading 128.
    cv, n_repeats, random_state
        The folds of the search. A scikit-learn splitter is used once, as it is.
    standardize
        How each feature is scaled, on the rows given to `fit`. "robust" squashes heavy tails and bounds extreme
        cells before it standardises. True only standardises, as published. False only centres.
    pos_label
        The case class, which the last level names if it gets that far. Default: the second of `classes_`.
    """

    comparisons: ClassVar[tuple[str, ...]] = camcco_runs.COMPARISONS
    stacks_: list[StackedDecision]

    def __init__(
        self,
        views: Any = None,
        *,
        modalities: Any = None,
        order: Any = None,
        selection: Any = "fewest",
        fusion: Any = "smvcca",
        n_components: Any = None,
        shrinkage: Any = None,
        labels: str = "soft",
        strategy: str = "cascade",
        routing: str = "soft",
        max_rank: int | None = None,
        cv: Any = 5,
        n_repeats: int = 10,
        standardize: Standardize = "robust",
        random_state: Any = 0,
        pos_label: Any = None,
    ) -> None:
        self.views, self.modalities, self.order, self.selection = views, modalities, order, selection
        self.fusion, self.n_components, self.shrinkage, self.labels = fusion, n_components, shrinkage, labels
        self.strategy, self.routing, self.max_rank, self.cv, self.n_repeats = strategy, routing, max_rank, cv, n_repeats
        self.standardize, self.random_state, self.pos_label = standardize, random_state, pos_label

    def _check(self, analysis: Analysis) -> None:
        super()._check(analysis)
        check_groups(analysis)
        check_choice("strategy", self.strategy, ("cascade", "one-vs-all", "one-shot", "one-vs-one"))
        check_choice("routing", self.routing, ("soft", "hard"))
        if self.strategy != "cascade" and (self.order is not None or self.routing == "hard"):
            raise InputError(f"order and hard routing belong to a cascade. Leave them out of {self.strategy!r}.")
        if (count := len(pd.unique(analysis.y))) > MOST_CLASSES:
            raise InputError(f"{analysis.outcome!r} has {count} classes, and the limit is {MOST_CLASSES}. Merge some.")
        if (stacker := self._stacker(0)) is None and analysis.covariates is not None:
            raise InputError(
                "Naive Bayes has no place for covariates. Add them as a view, remove them with confounds, "
                "or use fusion='staplr'."
            )
        if stacker is not None and self.strategy == "one-shot":
            raise InputError("StaPLR decides between two sides, so it cannot be one-shot. Use strategy='cascade'.")
        self._strategy(analysis)

    def _stacker(self, seed: int) -> StaPLRClassifier | None:
        if isinstance(self.fusion, StaPLRClassifier):
            return clone(self.fusion).set_params(views=None, pos_label=None)
        check_choice("fusion, unless a StaPLRClassifier,", self.fusion, ("smvcca", "pca", "staplr"))
        if self.fusion != "staplr":
            return None
        return StaPLRClassifier(cv=self.cv, standardize=self.standardize, random_state=seed)

    def _strategy(self, analysis: Analysis) -> Strategy:
        """The parameters, checked against the analysis."""
        classes, paths = np.unique(analysis.y), self._modalities(analysis.data)
        dimensions = None
        if self.n_components is not None:
            given = as_list(self.n_components) or [self.n_components]
            dimensions = tuple(sorted({check_count("n_components", count, MOST_COMPONENTS) for count in given}))
        selection, fixed = self._selection(paths, len(classes))
        method: Any = "pca" if self.fusion == "pca" else self.labels
        settings = (method, dimensions, self._shrinkages())
        return Strategy(
            self.strategy, paths, selection, *settings, self._order(classes), fixed, self._positive(classes)
        )

    def _selection(self, paths: tuple[str, ...], n_classes: int) -> tuple[str, tuple[tuple[str, ...] | None, ...]]:
        if not isinstance(self.selection, list | tuple):
            check_choice("selection, unless a list for each level,", self.selection, SELECTIONS)
            return self.selection, ()
        counts = {"cascade": n_classes - 1, "one-vs-all": n_classes, "one-shot": 1}
        count = counts.get(self.strategy, n_classes * (n_classes - 1) // 2)
        if len(self.selection) != count or any(isinstance(level, str) for level in self.selection):
            raise InputError(
                f"selection needs a list of modalities, or None, for each of the {count} levels, "
                f"as in {[list(paths[:2])] + [None] * (count - 1)}; not {self.selection!r}."
            )
        return "fewest", tuple(None if one is None else check_paths("selection", one, paths) for one in self.selection)

    def _order(self, classes: np.ndarray) -> tuple[int, ...]:
        given, known = [] if self.order is None else as_list(self.order), classes.tolist()
        if any(label not in known for label in given) or len(set(given)) < len(given):
            raise InputError(f"order must list different classes out of {some(known, 20)}; not {self.order!r}.")
        return tuple(known.index(label) for label in given)

    def _fit(self, analysis: Analysis) -> None:
        strategy, splitter, space = self._strategy(analysis), self._splitter(), Workspace(analysis.data)
        search, stacker = self._search(analysis, space, splitter), self._stacker(splitter.seed)
        layout = search.layout(strategy)
        self._keep(search.decisions(strategy) if stacker is None else [], search, space)
        self.stacks_ = [] if stacker is None else fit_levels(stacker, analysis, strategy, layout)
        self.class_sizes_ = np.bincount(search.training.classes)
        self.strategy_, self.routing_ = self.strategy, self.routing
        self.modality_aucs_ = pd.DataFrame(
            {level: search.ranking(strategy, sides) for level, sides in enumerate(layout, 1)}, self.modalities_
        ).rename_axis(index="modality", columns="level")

    def _cross_fit(
        self,
        analysis: Analysis,
        folds: Sequence[OuterFold],
        compare: Collection[str] = (),
        ablate: bool = False,
        mine: Callable[[int], bool] | None = None,
    ) -> list[FoldResult]:
        if not (folds := [fold for number, fold in enumerate(folds) if mine is None or mine(number)]):
            return []
        strategy, splitter, classes = self._strategy(analysis), self._splitter(), np.unique(analysis.y)
        stacker, rivals = self._stacker(splitter.seed), camcco_runs.rivals(strategy, compare, self.labels)
        trainings = [self._training(analysis, fold, splitter)[0] for fold in folds]
        wanted = rivals | ({OWN: strategy} if stacker is None else {})
        space, sources = Workspace(analysis.data), self._sources(analysis.data)
        searched = camcco_runs.search_runs(space, sources, folds, trainings, strategy, wanted)
        if stacker is None:
            traces = [fold.traces[OWN] for fold in searched]
        else:
            traces = cross_fit_levels(stacker, analysis, strategy, folds, [fold.layout for fold in searched])
        hard = self.routing == "hard"
        return [
            FoldResult(
                class_probabilities(self.strategy, own.answers, hard),
                camcco_runs.compared(fold.traces, rivals, classes, hard),
                details=camcco_runs.details(self.strategy, fold.layout, own.used, classes, analysis.data.views),
            )
            for fold, own in zip(searched, traces)
            if mine is None
        ]

    def _levels(self) -> Sequence[Decision | StackedDecision]:
        check_is_fitted(self)
        return self.stacks_ or self.decisions_

    def _chosen(self) -> list[list[str]]:
        """Each level's modalities."""
        stacked = [level.modalities(self.modalities_) for level in self.stacks_]
        return stacked or [list(decision.maps) for decision in self.decisions_]

    def _needed_views(self) -> list[str]:
        stacked = [view for level in self.stacks_ for view in level.model.selected_views_]
        return self._views_of([*self.scalings_, *stacked])

    def _adjusted_for(self) -> tuple[list[str], list[str]]:
        return self.stacks_[0].model._adjusted_for() if self.stacks_ else super()._adjusted_for()

    def _predict(self, data: Data, covariates: pd.DataFrame | None, confounds: pd.DataFrame | None) -> np.ndarray:
        answers: list[Answer] = [level.answer(data, covariates, confounds) for level in self.stacks_]
        products, design = self._products(data, confounds)
        answers += [decision.answer(its, design) for decision, its in zip(self.decisions_, products)]
        return class_probabilities(self.strategy_, answers, self.routing_ == "hard")

    def _details(self) -> dict[str, pd.Series]:
        layout = [level.sides for level in self._levels()]
        return camcco_runs.details(self.strategy_, layout, self._needed_views(), self.classes_, self.features_)

    @property
    def order_(self) -> list[Any]:
        """The classes in the order that they leave the cascade; `classes_` under the other strategies."""
        levels, labels = self._levels(), self.classes_.tolist()
        if self.strategy_ != "cascade":
            return labels
        return [labels[side[0]] for side in (*(level.sides[0] for level in levels), levels[-1].sides[1])]

    @property
    def selected_views_(self) -> list[str]:
        """The views that any level uses, and so the only ones that prediction needs."""
        check_is_fitted(self)
        return self._needed_views()

    def mrm(self, **options: Any) -> pd.DataFrame:
        """With StaPLR levels: each view's minority report measure at each level. See `StaPLRClassifier.mrm`."""
        if not isinstance(self._levels()[0], StackedDecision):
            raise InputError("The MRM needs StaPLR levels. Use fusion='staplr', or see modality_aucs_.")
        columns = {level: stack.model.mrm(**options) for level, stack in enumerate(self.stacks_, 1)}
        return pd.DataFrame(columns).fillna(0).rename_axis(columns="level")

    def weights(self, modality: str, level: int) -> pd.DataFrame:
        """A modality's weight for each feature and component at a level, from 1; per unit of the feature."""
        decision = self._levels()[check_count("level", level, len(self._levels())) - 1]
        if isinstance(decision, StackedDecision):
            raise InputError(f"This level is a StaPLR model. Use stacks_[{level - 1}].model.coefficients(view).")
        return self._weight_table(decision, modality)

    def summary(self) -> pd.DataFrame:
        """One row for each level: the class that it splits off from which others, and with which modalities."""
        rows = []
        for level, paths in zip(self._levels(), self._chosen()):
            labels = [self.classes_[list(side)].tolist() for side in level.sides]
            first = labels.pop(0)[0] if len(labels) == 2 else None  # one-shot splits off none
            subjects = sum(self.class_sizes_[list(side)].sum() for side in level.sides)
            settings = (level.dimensions, level.shrinkage) if isinstance(level, Decision) else (np.nan, np.nan)
            rows.append((first, sum(labels, []), paths, level.auc, subjects, *settings))
        columns = ["split_off", "rest", "modalities", "auc", "subjects", "dimensions", "shrinkage"]
        return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="level"), columns)

    def describe(self) -> str:
        """The cascade as text, with the tests that each step needs."""
        table = self.summary()
        return cascade_display.steps_text(self._headline(), table, self.modalities_)

    def _headline(self) -> list[str]:
        sizes = ", ".join(f"{label} {size:,}" for label, size in zip(self.classes_, self.class_sizes_))
        how = [self.strategy_, *["StaPLR levels"] * bool(self.stacks_), *["hard routing"] * (self.routing_ == "hard")]
        lines = [f"CaMCCoClassifier ({', '.join(how)}) of {self.outcome_!r} on {self.n_subjects_:,} subjects: {sizes}."]
        if len(self.classes_) == 2 or self.pos_label is not None:
            lines.append(f"Positive class: {self.pos_label_!r}.")
        adjusted = zip(("Covariates", "Confounds"), self._adjusted_for())
        return lines + [f"{role}: {', '.join(names)}." for role, names in adjusted if names]

    def _html_repr(self) -> str:
        if not hasattr(self, "modality_aucs_"):
            return super()._html_repr()
        return cascade_display.steps_html(self._headline(), self.summary(), self.modalities_)
