"""The area under the ROC curve: the share of case-control pairs in which the case scores higher. Ties count half."""

import numpy as np

from mvdask.linalg.kernels import kernel


def auc(scores: np.ndarray, case: np.ndarray, tie: float = 0.0, weight: np.ndarray | None = None) -> np.ndarray:
    """The AUC of each row of `scores`, (..., subjects), as (...). It is NaN unless both classes are present.

    `case` is a mask, (subjects,). Scores that differ by `tie` or less are tied. A pair counts by the product
    of its subjects' `weight`.
    """
    if weight is not None:
        return np.apply_along_axis(_weighted_auc, -1, scores, case, tie, weight)
    if case.all() or not case.any():
        return np.full(scores.shape[:-1], np.nan)
    rows = np.asarray(scores, float).reshape(-1, len(case))
    cases = np.sort(rows.compress(case, axis=1))
    controls = np.sort(rows.compress(~case, axis=1))
    pairs = cases.shape[1] * controls.shape[1]
    return (_wins(cases, controls, tie) / pairs).reshape(scores.shape[:-1])


def _weighted_auc(scores: np.ndarray, case: np.ndarray, tie: float, weight: np.ndarray) -> float:
    order = np.argsort(scores[~case])
    controls = scores[~case][order]
    below = np.r_[0, np.cumsum(weight[~case][order])]
    beaten = below[np.searchsorted(controls, scores[case] - tie)]
    not_above = below[np.searchsorted(controls, scores[case] + tie, side="right")]
    pairs = weight[case].sum() * below[-1]
    return float(weight[case] @ (beaten + not_above) / 2 / pairs) if pairs else np.nan


@kernel
def _wins(scores: np.ndarray, others: np.ndarray, tie: float) -> np.ndarray:
    """(rows,): the pairs of `scores`, (rows, m), and `others`, (rows, n), that the first wins. Rows are sorted."""
    wins = np.empty(len(scores))
    n = others.shape[1]
    for row in range(len(scores)):
        below = 0
        not_above = 0
        twice = 0
        for score in scores[row]:
            while below < n and others[row, below] < score - tie:
                below += 1
            while not_above < n and others[row, not_above] <= score + tie:
                not_above += 1
            twice += below + not_above
        wins[row] = twice / 2
    return wins
