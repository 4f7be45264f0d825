"""Join the probabilities of each class against the rest into probabilities that add up to one."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from mvdask.runtime.schemas import saved

# This pulls the slopes towards 1. It decides them only where the log-odds hardly vary, or part the classes perfectly.
RIDGE = 0.01


@saved("Recalibration", "intercepts slopes")
@dataclass(frozen=True)
class Recalibration:
    """p = softmax(intercepts + slopes * log-odds). Both are (classes,), and no slope is negative."""

    intercepts: np.ndarray
    slopes: np.ndarray

    @staticmethod
    def learn(log_odds: np.ndarray, members: np.ndarray, weights: np.ndarray | None) -> "Recalibration":
        """Minimise the mean log loss + RIDGE |slopes - 1|² / 2.

        `log_odds` are cross-validated, and `members` is 1 for a subject's own class. Both are (subjects, classes).
        """
        count = log_odds.shape[1]
        shares = np.ones(len(log_odds)) if weights is None else weights
        shares = shares / shares.sum()
        # As in Platt's scaling, the labels are softened, here as if one subject's were drawn at random. Otherwise
        # classes that the training subjects happen to part perfectly would be predicted with certainty.
        doubt = shares[shares > 0].min()
        members = (1 - doubt) * members + doubt * (shares @ members)
        centre = shares @ log_odds
        centred = log_odds - centre

        def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
            intercepts, slopes = values.reshape(2, count)
            logs = log_softmax(intercepts + slopes * centred, axis=1)
            errors = np.exp(logs) - members
            loss = RIDGE / 2 * np.sum((slopes - 1) ** 2) - np.sum(shares @ (members * logs))
            return loss, np.r_[shares @ errors, shares @ (errors * centred) + RIDGE * (slopes - 1)]

        start = np.r_[centre, np.ones(count)]
        bounds = [(None, None)] * count + [(0, None)] * count
        options = {"ftol": 1e-13, "gtol": 1e-8}
        best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        intercepts, slopes = best.reshape(2, count)
        return Recalibration(intercepts - slopes * centre, slopes)

    def probabilities(self, log_odds: np.ndarray) -> np.ndarray:
        return softmax(self.intercepts + self.slopes * log_odds, axis=1)
