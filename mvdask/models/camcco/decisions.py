"""One decision between groups of classes: fuse some modalities, then apply naive Bayes. Scored on folds, or fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit

from mvdask.glm.folds import Split
from mvdask.models.camcco.bayes import Bayes, mean_auc
from mvdask.models.camcco.labels import label_block
from mvdask.models.camcco.mcca import FINAL, SEARCHING, Adjusted, Block, Fusion, fuse_cca, fuse_pca, held_out_agreement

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


@dataclass(frozen=True)
class Subjects:
    """The training subjects of the classes that a decision is about."""

    rows: np.ndarray  # their places in the blocks
    classes: np.ndarray  # their class numbers
    design: np.ndarray  # ones and confounds, for every row of the blocks

    def sides(self, trial: Trial) -> np.ndarray:
        side_of = np.zeros(self.classes.max() + 1, int)
        for number, classes in enumerate(trial.sides):
            side_of[list(classes)] = number
        return side_of[self.classes]


@dataclass(frozen=True)
class LinearMap:
    """A modality's part of the fused representation: values @ weights - design @ offsets."""

    weights: np.ndarray
    offsets: np.ndarray


@dataclass(frozen=True)
class Answer:
    """What a decision says about some subjects."""

    sides: Sides
    probabilities: np.ndarray  # (subjects, sides)
    informed: np.ndarray  # whether a subject had anything to go on


@dataclass(frozen=True)
class Decision:
    sides: Sides
    maps: dict[str, LinearMap]
    bayes: Bayes
    eigenvalues: np.ndarray | None  # None for a modality's own features
    shrinkage: float  # NaN where there is none
    auc: float = np.nan  # cross-validated, but also what the settings were chosen by

    @property
    def dimensions(self) -> int:
        return self.bayes.means.shape[1]

    def parts(self, products: dict[str, np.ndarray], design: np.ndarray) -> dict[str, np.ndarray]:
        """Each modality's part, from its `values @ weights`. Both are NaN for subjects without it."""
        return {path: products[path] - design @ linear.offsets for path, linear in self.maps.items()}

    def fused(self, products: dict[str, np.ndarray], design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sum of the parts, and which subjects have any."""
        total, seen = np.zeros((len(design), self.dimensions)), np.zeros(len(design), bool)
        for part in self.parts(products, design).values():
            present = ~np.isnan(part[:, 0])
            total[present] += part[present]
            seen |= present
        return total, seen

    def answer(self, products: dict[str, np.ndarray], design: np.ndarray) -> Answer:
        """Subjects with none of the modalities get the priors."""
        fused, seen = self.fused(products, design)
        return Answer(self.sides, expit(self.bayes.log_odds(self.bayes.evidence(fused.T, seen).sum(axis=1))).T, seen)


def score_trials(
    blocks: Sequence[Block],
    paths: Sequence[str],
    subjects: Subjects,
    folds: Sequence[Split],
    trials: Sequence[Trial],
    neighbours: Sequence[np.ndarray | None],
) -> list[np.ndarray]:
    """For each trial, its held-out AUCs (shrinkages, dimensions), summed over the folds."""
    totals = [np.zeros((len(trial.shrinkages), len(trial.dimensions))) for trial in trials]
    sides = [subjects.sides(trial) for trial in trials]
    for train, test in folds:
        rows = subjects.rows[train], subjects.rows[test]
        adjusted = {path: Adjusted(block, subjects.design, *rows) for path, block in zip(paths, blocks)}
        for total, trial, side, nearest in zip(totals, trials, sides, neighbours):
            total += _score(trial, [adjusted[path] for path in trial.modalities], side, (train, test), nearest)
    return totals


def _score(
    trial: Trial, views: list[Adjusted], sides: np.ndarray, fold: Split, neighbours: np.ndarray | None
) -> np.ndarray:
    (train, test), n, last = fold, len(fold[0]), np.array(trial.dimensions) - 1
    fusion = _fuse(trial, views, sides, train, neighbours, SEARCHING)
    if fusion is not None and trial.method == "unlabelled":
        return held_out_agreement([view.axes for view in views], fusion).cumsum(axis=1)[:, last] / (last + 1)
    values = views[0].values.T[None] if fusion is None else fusion.scores
    seen = np.any([view.present for view in views], axis=0)
    bayes = Bayes.fit(values[..., :n], sides[train], seen[:n])
    evidence = bayes.evidence(values[..., n:], seen[n:])
    # The variables count independently, so one fit serves every number of leading components.
    summed = evidence.sum(axis=2, keepdims=True) if fusion is None else evidence.cumsum(axis=2)[:, :, last]
    return mean_auc(bayes.log_odds(summed), sides[test])


def _fuse(
    trial: Trial,
    views: list[Adjusted],
    sides: np.ndarray,
    train: np.ndarray,
    neighbours: np.ndarray | None,
    effort: tuple[float, int],
) -> Fusion | None:
    """None where the features are used as they are."""
    if trial.method == "alone" and not views[0].is_rotated:
        return None
    axes, count = [view.axes for view in views], max(trial.dimensions)
    if trial.method in ("alone", "pca"):
        return fuse_pca(axes, count, effort)
    labels = None if trial.method == "unlabelled" else label_block(sides, train, neighbours)
    return fuse_cca(axes, labels, trial.shrinkages, count, effort)


def fit_decision(
    blocks: Sequence[Block], subjects: Subjects, trial: Trial, neighbours: np.ndarray | None, auc: float
) -> Decision:
    """Fit a trial that has one dimension and one shrinkage, on all the subjects."""
    views = [Adjusted(block, subjects.design, subjects.rows, subjects.rows[:0]) for block in blocks]
    sides = subjects.sides(trial)
    fusion = _fuse(trial, views, sides, np.arange(len(sides)), neighbours, FINAL)
    if fusion is None:
        values, weights, eigenvalues = views[0].values.T, [np.eye(len(views[0].varies))], None
    else:
        signs = _signs(fusion.scores[0])
        values, eigenvalues = fusion.scores[0] * signs[:, None], fusion.eigenvalues[0]
        weights = [view.axes.rotation @ on_axes[0].T * signs for view, on_axes in zip(views, fusion.weights)]
    weights = [matrix * view.varies[:, None] for view, matrix in zip(views, weights)]
    measured = [part for part in zip(trial.modalities, views, weights) if part[1].present.any()]
    maps = {path: LinearMap(matrix, view.slopes @ matrix) for path, view, matrix in measured}
    bayes = Bayes.fit(values, sides, np.any([view.present for view in views], axis=0))
    shrinkage = np.nan if trial.method in ("alone", "pca") else trial.shrinkages[0]
    return Decision(trial.sides, maps, bayes, eigenvalues, shrinkage, auc)


def _signs(scores: np.ndarray) -> np.ndarray:
    """An eigenvector's sign is arbitrary. Make each component's skew positive, which no rotation of a block changes."""
    return np.where(np.sum(scores**3, axis=1) < 0, -1.0, 1.0)
