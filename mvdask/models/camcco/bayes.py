"""Gaussian naive Bayes and the AUC, for many sets of variables at once. Variables are (..., variables, subjects)."""

from dataclasses import dataclass

import numpy as np

from mvdask.linalg.auc import auc

SMOOTHING = 1e-9  # the share of a variable's variance that each class has at least
TIE = 1e-9


@dataclass(frozen=True)
class Bayes:
    priors: np.ndarray  # (classes,)
    means: np.ndarray  # (classes, ..., variables, 1)
    variances: np.ndarray  # like the means; infinite for a variable that says nothing

    @staticmethod
    def fit(values: np.ndarray, sides: np.ndarray, seen: np.ndarray) -> "Bayes":
        """`sides` numbers each subject's class. All subjects count in the priors; only the `seen` in the rest."""
        sizes = np.bincount(sides)
        members = (sides == np.arange(len(sizes))[:, None]) & seen
        counts = members.sum(axis=1)
        shares = members / np.maximum(counts, 1)[:, None]  # (classes, subjects)
        flat = values.reshape(-1, len(sides))
        means = shares @ flat.T
        variances = shares @ np.square(flat.T - means[sides])
        mix = counts / max(counts.sum(), 1)
        mean = mix @ means
        total = mix @ (variances + (means - mean) ** 2)
        # One subject has no spread, and their values must not be kept: such a class is like everyone.
        means[counts < 2] = mean
        variances[counts < 2] = total
        varies = (total > 1e-20 * mean**2) & (counts.sum() > 1)
        variances = np.where(varies, variances + SMOOTHING * total, np.inf)
        shape = (len(sizes), *values.shape[:-1], 1)
        return Bayes(sizes / len(sides), (means * varies).reshape(shape), variances.reshape(shape))

    def evidence(self, values: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """(classes, ..., variables, subjects): each variable's log-likelihood, and 0 for subjects not `seen`."""
        spread = np.log(np.where(np.isinf(self.variances), 1, self.variances))
        return ((values - self.means) ** 2 / self.variances + spread) * (-0.5 * seen)

    def log_odds(self, evidence: np.ndarray) -> np.ndarray:
        """(classes, ...): each class against all others, from summed `evidence`."""
        joint = evidence + np.log(self.priors).reshape(-1, *[1] * (evidence.ndim - 1))
        if len(joint) == 2:
            return joint - joint[::-1]
        return np.array([own - np.logaddexp.reduce(np.delete(joint, k, axis=0)) for k, own in enumerate(joint)])


def mean_auc(log_odds: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """The one-vs-rest AUC of (classes, ..., subjects) scores, averaged over the classes."""
    classes = range(len(log_odds) if len(log_odds) > 2 else 1)  # two classes have the same AUC
    return np.mean([auc(log_odds[k], sides == k, TIE) for k in classes], axis=0)
