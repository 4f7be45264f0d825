"""Supervised multiview canonical correlation analysis (Singanamalli et al., 2017), as a transformer."""

from typing import Self, cast

import numpy as np
import pandas as pd
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

from mvdask.cohort.views import Data
from mvdask.engine.workspace import Workspace
from mvdask.errors import InputError, some
from mvdask.linalg.scaling import Standardize
from mvdask.models.analysis import SMALLEST_CLASS, Analysis, Groups, check_class_sizes
from mvdask.models.base import FITTED, Folding, Seed
from mvdask.models.camcco.decisions import Method, Trial
from mvdask.models.camcco.fusion import (
    FITTED_FUSION,
    MOST_COMPONENTS,
    FusionEstimator,
    Modalities,
    Shrinkage,
    check_count,
    check_groups,
    fusion_from_format_1,
)
from mvdask.models.camcco.search import Tuned
from mvdask.models.matching import PerSubject
from mvdask.models.reading import CohortLike, ViewChoice
from mvdask.runtime.schemas import saved

UNLABELLED = "(no labels)"  # the outcome's name when there is none


@saved(
    "SMVCCA",
    "views modalities n_components shrinkage labels max_rank cv n_repeats standardize random_state",
    f"{FITTED} {FITTED_FUSION} shrinkage_ eigenvalues_ _n_features_out _sklearn_output_config",
    from_format_1=fusion_from_format_1,
)
class SMVCCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, FusionEstimator):
    """Components in which the modalities correlate with each other and, if `y` is given, with the classes.

    Parameters
    ----------
    views
        For one matrix X, each column's view path. For a cohort or a dict, the views or branches to use.
    modalities
        What is fused: a list of views and branches, or a depth at which to cut the tree. Default: each view.
    n_components
        The number of components. Any beyond those that the data has are zero.
    shrinkage
        From 0, which is classical CCA, to 1; or a list to choose from by cross-validation. Default: four values.
    labels
        "soft", which blends each label with those of its five nearest neighbours, or "one-hot".
    max_rank
        The most principal components that a modality keeps. Default: all, up to 500; past that, the leading 128.
    cv, n_repeats, random_state
        The folds that choose the shrinkage.
    standardize
        How each feature is scaled, on the rows given to `fit`. "robust" squashes heavy tails and bounds extreme
        cells before it standardises. True only standardises, as published. False only centres.

    Attributes
    ----------
    eigenvalues_ : (n_components,)
        How strongly the blocks agree in each component.
    shrinkage_ : float
        The shrinkage that was chosen.
    modalities_ : list of str
        The views and branches that were fused.

    Examples
    --------
    >>> fusion = mvdask.SMVCCA(n_components=2).fit(cohort, "diagnosis")
    >>> scores = fusion.transform(cohort)
    """

    def __init__(
        self,
        views: ViewChoice = None,
        *,
        modalities: Modalities = None,
        n_components: int = 2,
        shrinkage: Shrinkage = None,
        labels: str = "soft",
        max_rank: int | None = None,
        cv: Folding = 5,
        n_repeats: int = 10,
        standardize: Standardize = "robust",
        random_state: Seed = 0,
    ) -> None:
        self.views = views
        self.modalities = modalities
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.labels = labels
        self.max_rank = max_rank
        self.cv = cv
        self.n_repeats = n_repeats
        self.standardize = standardize
        self.random_state = random_state

    def fit(  # type: ignore[override]  # As in the base, it does not name `sample_weight`.
        self,
        X: CohortLike,
        y: PerSubject | None = None,
        groups: Groups = None,
        covariates: PerSubject | None = None,
        confounds: PerSubject | None = None,
        **refused: PerSubject | None,
    ) -> Self:
        """Fit the components.

        Parameters
        ----------
        X, groups, confounds
            As for any mvdask estimator.
        y
            The classes. Without them this is plain multiview CCA.
        covariates
            Must be None: add a covariate as a view.
        **refused
            This model takes no `sample_weight`.

        Returns
        -------
        self

        Examples
        --------
        >>> fusion = SMVCCA(n_components=2).fit(cohort, "stage")  # doctest: +SKIP
        """
        return super().fit(X, cast(PerSubject, y), groups, covariates, confounds, **refused)

    def transform(self, X: CohortLike, confounds: PerSubject | None = None) -> np.ndarray:
        """Give the fused representation.

        Parameters
        ----------
        X, confounds
            As for `fit`. A cohort supplies its own confounds.

        Returns
        -------
        numpy.ndarray
            (subjects, components): the sum of the modalities' scores. An absent modality adds nothing.

        Examples
        --------
        >>> fusion.transform(new_cohort)  # doctest: +SKIP
        """
        return np.nansum(self._apply(X, None, confounds), axis=0)

    def fit_transform(
        self, X: CohortLike, y: PerSubject | None = None, groups: Groups = None, confounds: PerSubject | None = None
    ) -> np.ndarray:
        """Call `fit`, and then `transform` on the same subjects.

        Parameters
        ----------
        X, y, groups, confounds
            As for `fit`.

        Returns
        -------
        numpy.ndarray of shape (subjects, components)

        Examples
        --------
        >>> SMVCCA(n_components=2).fit_transform(cohort, "stage")  # doctest: +SKIP
        """
        return self.fit(X, y, groups, confounds=confounds).transform(X, confounds)

    def transform_modalities(self, X: CohortLike, confounds: PerSubject | None = None) -> dict[str, np.ndarray]:
        """Give each modality's own scores.

        Parameters
        ----------
        X, confounds
            As for `transform`.

        Returns
        -------
        dict
            Modality -> (subjects, components), with NaN for subjects who lack it.

        Examples
        --------
        >>> fusion.transform_modalities(new_cohort)["csf"]  # doctest: +SKIP
        """
        scores = self._apply(X, None, confounds)
        return dict(zip(self.scalings_, scores))

    def weights(self, modality: str) -> pd.DataFrame:
        """Give a modality's weights.

        Parameters
        ----------
        modality
            One of `modalities_`.

        Returns
        -------
        pandas.DataFrame
            Features by components, per unit of the feature.

        Examples
        --------
        >>> fusion.weights("csf")  # doctest: +SKIP
        """
        check_is_fitted(self)
        return self._weight_table(self.decisions_[0], modality)

    def _outcome(self, data: Data, y: PerSubject | None) -> PerSubject | None:
        return pd.Series(0, data.subjects, name=UNLABELLED) if y is None else super()._outcome(data, y)

    def _check(self, analysis: Analysis) -> None:
        super()._check(analysis)
        check_count("n_components", self.n_components, MOST_COMPONENTS)
        if analysis.covariates is not None:
            raise InputError("SMVCCA takes no covariates. Add them as a view, or remove them with confounds=.")
        if len(analysis.y) < SMALLEST_CLASS:
            raise InputError(f"SMVCCA needs {SMALLEST_CLASS} subjects, and there is {len(analysis.y)} sample(s).")
        if not any(source.reader.present.any() for source in self._sources(analysis.data).values()):
            raise InputError("No subject has any of the modalities. Give views that hold values.")
        if analysis.outcome != UNLABELLED:
            self._check_labels(analysis)

    def _check_labels(self, analysis: Analysis) -> None:
        if type_of_target(analysis.y) not in ("binary", "multiclass"):
            raise InputError(
                f"Unknown label type: the outcome {analysis.outcome!r} has values such as "
                f"{some(pd.unique(analysis.y), 3)}. "
                "Give class labels, or add a number as one more view and leave out y."
            )
        if len(self._shrinkages()) > 1 or len(pd.unique(analysis.y)) < 2:
            check_class_sizes(analysis.y, analysis.outcome)
            check_groups(analysis)

    def _fit(self, analysis: Analysis) -> None:
        space = Workspace(analysis.data)
        is_labelled = analysis.outcome != UNLABELLED
        search = self._search(analysis, space, self._splitter(stratify=is_labelled))
        trial = self._trial(len(pd.unique(analysis.y)), is_labelled)
        chosen = search.tune([trial]) if len(trial.shrinkages) > 1 else [Tuned(trial, np.nan)]
        self._keep(search.fit(chosen), search, space)
        [decision] = self.decisions_
        self.shrinkage_ = decision.shrinkage
        self.eigenvalues_ = decision.eigenvalues
        self._n_features_out = self.n_components

    def _trial(self, n_classes: int, is_labelled: bool) -> Trial:
        """One decision among all the classes, on all the modalities."""
        sides = tuple((label,) for label in range(n_classes))
        paths = tuple(self.modalities_)
        if not is_labelled and len(paths) == 1:  # with nothing to correlate with, keep what varies most
            return Trial(sides, paths, "pca", (self.n_components,))
        method = cast(Method, self.labels) if is_labelled else "unlabelled"
        return Trial(sides, paths, method, (self.n_components,), self._shrinkages())

    def _predict(self, data: Data, covariates: pd.DataFrame | None, confounds: pd.DataFrame | None) -> np.ndarray:
        """Return the scores as (modalities, subjects, components)."""
        [products], design = self._products(data, confounds)
        return np.array(list(self.decisions_[0].parts(products, design).values()))
