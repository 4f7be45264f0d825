"""Cascaded multiview canonical correlation (Singanamalli et al., 2017): a diagnosis in steps, each with its tests."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from mvdask.cohort.views import Data
from mvdask.engine.plan import Costed, Machine
from mvdask.engine.workspace import Workspace
from mvdask.errors import InputError, some
from mvdask.linalg.scaling import Standardize
from mvdask.models.analysis import Analysis
from mvdask.models.base import Folding, Label, Seed
from mvdask.models.camcco import display as cascade_display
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
from mvdask.models.camcco.outer_folds import COMPARISONS, CascadeFolds, rivals
from mvdask.models.camcco.routing import class_probabilities
from mvdask.models.camcco.search import SELECTIONS, Strategy
from mvdask.models.camcco.staplr_levels import StackedDecision, cross_fit_levels, fit_levels
from mvdask.models.classifier import FITTED_CLASSIFIER, CohortClassifier
from mvdask.models.cross_fitting import Extras
from mvdask.models.encoding import Encoding
from mvdask.models.inputs_text import about_inputs
from mvdask.models.reading import ViewChoice
from mvdask.models.staplr.estimators import StaPLRClassifier
from mvdask.runtime.schemas import saved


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
        The case class, which the last level names if it gets that far. Default: as for `StaPLRClassifier`.

    Attributes
    ----------
    classes_, pos_label_
        The labels, sorted, and the one that is the case class.
    order_
        The classes in the order that they leave the cascade.
    modalities_
        The views and branches that the levels chose from.
    modality_aucs_ : pandas.DataFrame
        Each modality's own cross-validated AUC at each level.
    selected_views_
        The views that any level uses.
    inputs_, failed_scans_
        How the inputs were read, and for each view the ids of the subjects who were treated as lacking it.

    Examples
    --------
    >>> cascade = CaMCCoClassifier(order=["control"]).fit(cohort, "stage")  # doctest: +SKIP
    >>> print(cascade.describe())  # doctest: +SKIP
    """

    comparisons: ClassVar[tuple[str, ...]] = COMPARISONS
    labels: Literal["soft", "one-hot"]
    stacks_: list[StackedDecision]

    def __init__(
        self,
        views: ViewChoice = None,
        *,
        modalities: Sequence[str] | int | None = None,
        order: Sequence[Label] | None = None,
        selection: str | Sequence[Sequence[str] | None] = "fewest",
        fusion: str | StaPLRClassifier = "smvcca",
        n_components: int | Sequence[int] | None = None,
        shrinkage: float | Sequence[float] | None = None,
        labels: Literal["soft", "one-hot"] = "soft",
        strategy: str = "cascade",
        routing: str = "soft",
        max_rank: int | None = None,
        cv: Folding = 5,
        n_repeats: int = 10,
        standardize: Standardize = "robust",
        random_state: Seed = 0,
        pos_label: Label | None = None,
    ) -> None:
        self.views = views
        self.modalities = modalities
        self.order = order
        self.selection = selection
        self.fusion = fusion
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.labels = labels
        self.strategy = strategy
        self.routing = routing
        self.max_rank = max_rank
        self.cv = cv
        self.n_repeats = n_repeats
        self.standardize = standardize
        self.random_state = random_state
        self.pos_label = pos_label

    def _check(self, analysis: Analysis) -> None:
        super()._check(analysis)
        check_groups(analysis)
        check_choice("strategy", self.strategy, ("cascade", "one-vs-all", "one-shot", "one-vs-one"))
        check_choice("routing", self.routing, ("soft", "hard"))
        if self.strategy != "cascade" and (self.order is not None or self.routing == "hard"):
            raise InputError(f"order and hard routing belong to a cascade. Leave them out of {self.strategy!r}.")
        stacker = self._stacker(0)
        if stacker is None and analysis.covariates is not None:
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
        classes = np.unique(analysis.y)
        paths = self._modalities(analysis.data)
        dimensions = None
        if self.n_components is not None:
            given = as_list(self.n_components) or [self.n_components]
            dimensions = tuple(sorted({check_count("n_components", count, MOST_COMPONENTS) for count in given}))
        selection, fixed = self._selection(paths, len(classes))
        return Strategy(
            layout=self.strategy,
            modalities=paths,
            selection=selection,
            method="pca" if self.fusion == "pca" else self.labels,
            dimensions=dimensions,
            shrinkages=self._shrinkages(),
            order=self._order(classes),
            fixed=fixed,
            positive=self.positive_place(classes),
        )

    def _selection(self, paths: tuple[str, ...], n_classes: int) -> tuple[str, tuple[tuple[str, ...] | None, ...]]:
        if not isinstance(self.selection, list | tuple):
            check_choice("selection, unless a list for each level,", self.selection, SELECTIONS)
            return str(self.selection), ()
        counts = {"cascade": n_classes - 1, "one-vs-all": n_classes, "one-shot": 1}
        count = counts.get(self.strategy, n_classes * (n_classes - 1) // 2)
        if len(self.selection) != count or any(isinstance(level, str) for level in self.selection):
            raise InputError(
                f"selection needs a list of modalities, or None, for each of the {count} levels, "
                f"as in {[list(paths[:2])] + [None] * (count - 1)}; not {self.selection!r}."
            )
        return "fewest", tuple(None if one is None else check_paths("selection", one, paths) for one in self.selection)

    def _order(self, classes: np.ndarray) -> tuple[int, ...]:
        given = [] if self.order is None else as_list(self.order)
        known = classes.tolist()
        if any(label not in known for label in given) or len(set(given)) < len(given):
            raise InputError(f"order must list different classes out of {some(known, 20)}; not {self.order!r}.")
        return tuple(known.index(label) for label in given)

    def _fit(self, analysis: Analysis) -> None:
        strategy = self._strategy(analysis)
        splitter = self._splitter()
        space = Workspace(analysis.data)
        search = self._search(analysis, space, splitter)
        stacker = self._stacker(splitter.seed)
        layout = search.layout(strategy)
        self._keep(search.decisions(strategy) if stacker is None else [], search, space)
        self.stacks_ = [] if stacker is None else fit_levels(stacker, analysis, strategy, layout)
        self.class_sizes_ = np.bincount(search.training.classes)
        self.strategy_ = self.strategy
        self.routing_ = self.routing
        self.modality_aucs_ = pd.DataFrame(
            {level: search.ranking(strategy, sides) for level, sides in enumerate(layout, 1)}, self.modalities_
        ).rename_axis(index="modality", columns="level")

    def plan_views(self, analysis: Analysis, sets: int, machine: Machine) -> list[Costed]:
        planned = super().plan_views(analysis, sets, machine)
        stacker = self._stacker(0)
        if stacker is None:
            return planned
        # A stack for each class against the rest costs a little more than a cascade's levels do.
        return planned + stacker.plan_views(replace(analysis, data=self._of_modalities(analysis.data)), sets, machine)

    def plan_branches(self, data: Data) -> dict[str, list[str]]:
        stacker = self._stacker(0)
        return {} if stacker is None else stacker.plan_branches(self._of_modalities(data))

    def _of_modalities(self, data: Data) -> Data:
        return data.only(list(self._modalities(data)))

    def cross_fitting(self, analysis: Analysis, space: Workspace, extras: Extras) -> CascadeFolds:
        strategy = self._strategy(analysis)
        splitter = self._splitter()
        stacker = self._stacker(splitter.seed)
        return CascadeFolds(
            space=space,
            classes=np.unique(analysis.y),
            sources=self._sources(analysis.data),
            strategy=strategy,
            rivals=rivals(strategy, extras.compare, self.labels),
            hard=self.routing == "hard",
            training_of=lambda fold: self._training(analysis, fold, splitter)[0],
            stacked=None if stacker is None else partial(cross_fit_levels, stacker, analysis, strategy),
        )

    def encodings(self) -> dict[str, Encoding]:
        return (self.stacks_[0].model.encodings() if self.stacks_ else {}) | super().encodings()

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

    def _predict(self, data: Data, covariates: pd.DataFrame | None, confounds: pd.DataFrame | None) -> np.ndarray:
        answers: list[Answer] = [level.answer(data, covariates, confounds) for level in self.stacks_]
        products, design = self._products(data, confounds)
        answers += [decision.answer(its, design) for decision, its in zip(self.decisions_, products)]
        return class_probabilities(self.strategy_, answers, self.routing_ == "hard")

    @property
    def outcome_mean_(self) -> np.ndarray:
        return self.class_sizes_ / self.class_sizes_.sum()

    @property
    def order_(self) -> list[Label]:
        """The classes in the order that they leave the cascade; `classes_` under the other strategies."""
        levels = self._levels()
        labels = self.classes_.tolist()
        if self.strategy_ != "cascade":
            return labels
        return [labels[side[0]] for side in (*(level.sides[0] for level in levels), levels[-1].sides[1])]

    @property
    def selected_views_(self) -> list[str]:
        """The views that any level uses, and so the only ones that prediction needs."""
        check_is_fitted(self)
        return self._needed_views()

    def mrm(self, **options: Any) -> pd.DataFrame:
        """Measure how far each view moves each level's prediction, where the levels are StaPLR models.

        Parameters
        ----------
        **options
            As for `StaPLRClassifier.mrm`.

        Returns
        -------
        pandas.DataFrame of shape (views, levels)

        Examples
        --------
        >>> CaMCCoClassifier(fusion="staplr").fit(cohort, "stage").mrm()  # doctest: +SKIP
        """
        if not isinstance(self._levels()[0], StackedDecision):
            raise InputError("The MRM needs StaPLR levels. Use fusion='staplr', or see modality_aucs_.")
        columns = {level: stack.model.mrm(**options) for level, stack in enumerate(self.stacks_, 1)}
        return pd.DataFrame(columns).fillna(0).rename_axis(columns="level")

    def weights(self, modality: str, level: int) -> pd.DataFrame:
        """Give a modality's weights at one level, per unit of each feature.

        Parameters
        ----------
        modality
            One of those that the level fuses.
        level
            Its number, from 1.

        Returns
        -------
        pandas.DataFrame of shape (features, components)

        Examples
        --------
        >>> cascade.weights("csf", level=1)  # doctest: +SKIP
        """
        decision = self._levels()[check_count("level", level, len(self._levels())) - 1]
        if isinstance(decision, StackedDecision):
            raise InputError(f"This level is a StaPLR model. Use stacks_[{level - 1}].model.coefficients(view).")
        return self._weight_table(decision, modality)

    def summary(self) -> pd.DataFrame:
        """Tabulate the cascade.

        Returns
        -------
        pandas.DataFrame
            For each level: the class that it splits off from which others, its modalities, its AUC and its settings.

        Examples
        --------
        >>> cascade.summary()[["split_off", "modalities", "auc"]]  # doctest: +SKIP
        """
        rows = []
        for level, paths in zip(self._levels(), self._chosen()):
            labels = [self.classes_[list(side)].tolist() for side in level.sides]
            first = labels.pop(0)[0] if len(labels) == 2 else None  # One-shot splits off none.
            subjects = sum(self.class_sizes_[list(side)].sum() for side in level.sides)
            settings = (level.dimensions, level.shrinkage) if isinstance(level, Decision) else (np.nan, np.nan)
            rows.append((first, sum(labels, []), paths, level.auc, subjects, *settings))
        columns = ["split_off", "rest", "modalities", "auc", "subjects", "dimensions", "shrinkage"]
        return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="level"), columns)

    def describe(self) -> str:
        """Describe the cascade.

        Returns
        -------
        str
            Its steps, with the tests that each needs.

        Examples
        --------
        >>> print(cascade.describe())  # doctest: +SKIP
        """
        table = self.summary()
        return cascade_display.steps_text(self._headline(), table, self.modalities_)

    def _headline(self) -> list[str]:
        sizes = ", ".join(f"{label} {size:,}" for label, size in zip(self.classes_, self.class_sizes_))
        how = [self.strategy_]
        if self.stacks_:
            how.append("StaPLR levels")
        if self.routing_ == "hard":
            how.append("hard routing")
        lines = [f"CaMCCoClassifier ({', '.join(how)}) of {self.outcome_!r} on {self.n_subjects_:,} subjects: {sizes}."]
        if len(self.classes_) == 2 or self.pos_label is not None:
            lines.append(f"Positive class: {self.pos_label_!r}.")
        return lines + about_inputs(self.inputs_)

    def _html_repr(self) -> str:
        if not hasattr(self, "modality_aucs_"):
            return super()._html_repr()
        return cascade_display.steps_html(self._headline(), self.summary(), self.modalities_)
