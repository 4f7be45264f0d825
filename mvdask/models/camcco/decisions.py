"""One decision between groups of classes: fuse some modalities, then apply naive Bayes. Scored on folds, or fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy.special import expit

from mvdask.glm.folds import Split
from mvdask.linalg.lanczos import Precision
from mvdask.models.camcco.bayes import Bayes, mean_auc
from mvdask.models.camcco.confounds import ConfoundBasis, VarianceModel
from mvdask.models.camcco.labels import label_block
from mvdask.models.camcco.mcca import (
    FINAL,
    SEARCHING,
    Adjusted,
    Axes,
    Block,
    Fusion,
    fuse_cca,
    fuse_pca,
    held_out_agreement,
)

Sides = tuple[tuple[int, ...], ...]  # the classes on each side of a decision
# sMVCCA with either label coding; multiview CCA without labels; PCA; or one modality's own features, unless wide.
Method = Literal["soft", "one-hot", "unlabelled", "pca", "alone"]


@dataclass(frozen=True)
class Trial:
    """A way to make a decision, with the dimensions and shrinkages to try."""

    sides: Sides
    modalities: tuple[str, ...]  # sorted
    method: Method
    dimensions: tuple[int, ...]
    shrinkages: tuple[float, ...] = (1.0,)

    @property
    def classes(self) -> tuple[int, ...]:
        return tuple(sorted(label for side in self.sides for label in side))


@dataclass(frozen=True)
class Subjects:
    """The training subjects of the classes that a decision is about."""

    rows: np.ndarray  # (subjects,): their places in the blocks
    classes: np.ndarray  # (subjects,): their class numbers
    basis: ConfoundBasis | None  # None without confounds
    design: np.ndarray  # (rows of the blocks, columns): ones and confounds, expanded by the basis
    n_linear: int  # the design's columns before it was expanded

    @staticmethod
    def of(rows: np.ndarray, classes: np.ndarray, design: np.ndarray) -> "Subjects":
        """`design` holds ones and the confounds as they were given."""
        if design.shape[1] == 1:
            return Subjects(rows, classes, None, design, n_linear=1)
        basis = ConfoundBasis.learn(design[rows])
        return Subjects(rows, classes, basis, basis.expand(design), n_linear=design.shape[1])

    def sides(self, trial: Trial) -> np.ndarray:
        """The number of each subject's side."""
        side_of = np.zeros(self.classes.max() + 1, int)
        for number, classes in enumerate(trial.sides):
            side_of[list(classes)] = number
        return side_of[self.classes]


@dataclass(frozen=True)
class LinearMap:
    """A modality's part of the fused representation: values @ weights - design @ offsets, over its deviation."""

    weights: np.ndarray  # (features, dimensions)
    offsets: np.ndarray  # (columns of the expanded design, dimensions)
    variance: VarianceModel | None  # of the modality as a whole

    def part(self, product: np.ndarray, design: np.ndarray) -> np.ndarray:
        """Return (subjects, dimensions), from `values @ weights` and the expanded design."""
        residuals = product - design @ self.offsets
        return residuals if self.variance is None else residuals / self.variance.deviations(design).T


@dataclass(frozen=True)
class Answer:
    """What a decision says about some subjects."""

    sides: Sides
    probabilities: np.ndarray  # (subjects, sides)
    informed: np.ndarray  # (subjects,): whether each had anything to go on


@dataclass(frozen=True)
class Decision:
    """A fitted decision.

    Its methods take `products`, each modality's `values @ weights` as (subjects, dimensions) with NaN for subjects
    who lack it, and `design`, the (subjects, columns) of ones and confounds.
    """

    sides: Sides
    maps: dict[str, LinearMap]
    bayes: Bayes
    eigenvalues: np.ndarray | None  # None for a modality's own features
    shrinkage: float  # NaN where there is none
    auc: float  # cross-validated, but also what the settings were chosen by
    basis: ConfoundBasis | None  # None where the design is used as it is
    variances: VarianceModel | None  # None where the confounds leave the variances alone

    @property
    def dimensions(self) -> int:
        return self.bayes.means.shape[1]

    def parts(self, products: dict[str, np.ndarray], design: np.ndarray) -> dict[str, np.ndarray]:
        """Each modality's part of the fused representation, with NaN for subjects who lack it."""
        expanded = self._expanded(design)
        return {path: linear.part(products[path], expanded) for path, linear in self.maps.items()}

    def answer(self, products: dict[str, np.ndarray], design: np.ndarray) -> Answer:
        """Subjects with none of the modalities get the priors."""
        fused = np.zeros((self.dimensions, len(design)))
        seen = np.zeros(len(design), bool)
        for part in self.parts(products, design).values():
            present = ~np.isnan(part[:, 0])
            fused[:, present] += part[present].T
            seen |= present
        if self.variances is not None:
            fused /= self.variances.deviations(self._expanded(design))
        evidence = self.bayes.evidence(fused, seen).sum(axis=1)
        return Answer(self.sides, expit(self.bayes.log_odds(evidence)).T, seen)

    def _expanded(self, design: np.ndarray) -> np.ndarray:
        return design if self.basis is None else self.basis.expand(design)


@dataclass(frozen=True)
class _Fold:
    """The blocks on one split of a decision's subjects. Arrays hold the training subjects, then the test subjects."""

    train: np.ndarray  # places among the decision's subjects
    test: np.ndarray
    views: dict[str, Adjusted]
    design: np.ndarray  # (subjects, columns)
    _components: dict[tuple[str, int], Fusion] = field(default_factory=dict)

    @staticmethod
    def of(blocks: dict[str, Block], subjects: Subjects, train: np.ndarray, test: np.ndarray) -> "_Fold":
        train_rows = subjects.rows[train]
        test_rows = subjects.rows[test]
        views = {
            path: Adjusted(block, subjects.design, subjects.n_linear, train_rows, test_rows)
            for path, block in blocks.items()
        }
        return _Fold(train, test, views, subjects.design[np.r_[train_rows, test_rows]])

    def seen(self, trial: Trial) -> np.ndarray:
        """Whether each subject has any of the trial's modalities."""
        return np.any([self.views[path].present for path in trial.modalities], axis=0)

    def fuse(
        self, trial: Trial, sides: np.ndarray, neighbours: np.ndarray | None, precision: Precision
    ) -> Fusion | None:
        """None where a modality's features are used as they are."""
        views = [self.views[path] for path in trial.modalities]
        if trial.method == "alone" and not views[0].is_rotated:
            return None
        count = max(trial.dimensions)
        if trial.method == "alone" and precision is SEARCHING:
            return self._leading_components(trial.modalities[0], count)
        axes = [view.axes for view in views]
        if trial.method in ("alone", "pca"):
            return fuse_pca(axes, count, precision)
        labels = None if trial.method == "unlabelled" else label_block(sides, self.train, neighbours)
        return fuse_cca(axes, labels, trial.shrinkages, count, precision)

    def _leading_components(self, path: str, count: int) -> Fusion:
        """One modality's principal components. They know no labels, so they serve the trials of every class."""
        if (path, count) not in self._components:
            axes = Axes.leading(self.views[path].values, len(self.train), count)
            self._components[path, count] = fuse_pca([axes], count, SEARCHING)
        return self._components[path, count]

    def equalised(self, values: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, VarianceModel | None]:
        """Values (..., variables, subjects) less the confounds' effect on their variance, and the model of it."""
        training = np.flatnonzero(seen[: len(self.train)])
        if self.design.shape[1] == 1 or not len(training):
            return values, None
        variances = VarianceModel.fit(values[..., training], self.design[training])
        if variances is None:
            return values, None
        return values / variances.deviations(self.design), variances


def score_trials(
    blocks: Sequence[Block],
    paths: Sequence[str],
    subjects: Subjects,
    folds: Sequence[Split],
    trials: Sequence[Trial],
    neighbours: Sequence[np.ndarray | None],
) -> list[np.ndarray]:
    """For each trial, its held-out AUCs as (folds, shrinkages, dimensions)."""
    aucs = [np.empty((len(folds), len(trial.shrinkages), len(trial.dimensions))) for trial in trials]
    sides = [subjects.sides(trial) for trial in trials]
    for place, (train, test) in enumerate(folds):
        fold = _Fold.of(dict(zip(paths, blocks)), subjects, train, test)
        for number, trial in enumerate(trials):
            aucs[number][place] = _score(trial, fold, sides[number], neighbours[number])
    return aucs


def _score(trial: Trial, fold: _Fold, sides: np.ndarray, neighbours: np.ndarray | None) -> np.ndarray:
    n_train = len(fold.train)
    dimensions = np.array(trial.dimensions)
    fusion = fold.fuse(trial, sides, neighbours, SEARCHING)
    if fusion is not None and trial.method == "unlabelled":
        agreement = held_out_agreement([fold.views[path].axes for path in trial.modalities], fusion)
        return agreement.cumsum(axis=1)[:, dimensions - 1] / dimensions
    seen = fold.seen(trial)
    values = fold.views[trial.modalities[0]].values.T[None] if fusion is None else fusion.scores
    values, _ = fold.equalised(values, seen)
    bayes = Bayes.fit(values[..., :n_train], sides[fold.train], seen[:n_train])
    evidence = bayes.evidence(values[..., n_train:], seen[n_train:])
    # The variables count independently, so one fit serves every number of leading components.
    summed = evidence.sum(axis=2, keepdims=True) if fusion is None else evidence.cumsum(axis=2)[:, :, dimensions - 1]
    return mean_auc(bayes.log_odds(summed), sides[fold.test])


def fit_decision(
    blocks: Sequence[Block], subjects: Subjects, trial: Trial, neighbours: np.ndarray | None, auc: float
) -> Decision:
    """Fit a trial that has one dimension and one shrinkage, on all the subjects."""
    everyone = np.arange(len(subjects.rows))
    fold = _Fold.of(dict(zip(trial.modalities, blocks)), subjects, everyone, everyone[:0])
    views = list(fold.views.values())
    sides = subjects.sides(trial)
    fusion = fold.fuse(trial, sides, neighbours, FINAL)
    if fusion is None:
        values = views[0].values.T
        weights = [np.eye(len(values))]
    else:
        signs = _signs(fusion.scores[0])
        values = fusion.scores[0] * signs[:, None]
        weights = [view.axes.on_columns(on_axes[0]) * signs for view, on_axes in zip(views, fusion.weights)]
    maps = {}
    for path, view, matrix in zip(trial.modalities, views, weights):
        if view.present.any():
            on_varying = matrix * view.varies[:, None]
            maps[path] = LinearMap(on_varying, view.slopes @ on_varying, view.variance)
    seen = fold.seen(trial)
    values, variances = fold.equalised(values, seen)
    return Decision(
        sides=trial.sides,
        maps=maps,
        bayes=Bayes.fit(values, sides, seen),
        eigenvalues=None if fusion is None else fusion.eigenvalues[0],
        shrinkage=np.nan if trial.method in ("alone", "pca") else trial.shrinkages[0],
        auc=auc,
        basis=subjects.basis,
        variances=variances,
    )


def _signs(scores: np.ndarray) -> np.ndarray:
    """An eigenvector's sign is arbitrary. Make each component's skew positive, which no rotation of a block changes."""
    return np.where(np.sum(scores**3, axis=1) < 0, -1.0, 1.0)
