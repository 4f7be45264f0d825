"""The built-in learner's settings."""

from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
from sklearn.base import BaseEstimator

from mvdask.errors import InputError

Lambdas = Sequence[float] | np.ndarray | None

LEAST_MIXING = 1e-3  # no lambda makes a ridge null, so its grid starts where this mixing value's would, as in glmnet
CHOICES = {"rule": ("min", "1se"), "metric": ("deviance", "auc", "error")}


class Penalty(BaseEstimator):
    """A penalised GLM that picks its lambda by inner cross-validation.

    It minimises ``mean(-loglik) + lambda * sum(w * ((1 - l1_ratio) / 2 * b**2 + l1_ratio * |b|))``, with a
    free intercept.

    Parameters
    ----------
    l1_ratio
        0 is ridge, 1 the lasso.
    positive
        Keep every coefficient at or above zero.
    lambdas
        The values to choose from. Default: ``10 ** (k / 25)``, as far down as the optimum.
    weights
        Each feature's or child's penalty weight `w`: a sequence in their order, or a mapping by name in which
        the others get 1. Zero leaves one unpenalised. They are scaled to a mean of 1, as in glmnet.
    adaptive
        Divide the weights by the absolute coefficients of a tuned ridge fit on the same rows.
    relax
        Refit the selected features without the penalty.
    rule
        "min" takes the best lambda, "1se" the largest within one standard error of it.
    metric
        What lambda is tuned on: "deviance", or for classifiers "auc" or "error".

    Attributes
    ----------
    is_plain_ridge : bool
        Whether the fit depends on the features only through their Gram, which is the fastest case.

    Examples
    --------
    >>> import mvdask
    >>> model = mvdask.StaPLRClassifier(base=mvdask.Penalty(l1_ratio=0.5, rule="1se"))
    """

    def __init__(
        self,
        l1_ratio: float = 0,
        positive: bool = False,
        lambdas: Lambdas = None,
        weights: Sequence[float] | np.ndarray | Mapping[str, float] | None = None,
        adaptive: bool = False,
        relax: bool = False,
        rule: str = "min",
        metric: str = "deviance",
    ) -> None:
        self.l1_ratio = l1_ratio
        self.positive = positive
        self.lambdas = lambdas
        self.weights = weights
        self.adaptive = adaptive
        self.relax = relax
        self.rule = rule
        self.metric = metric

    @property
    def is_plain_ridge(self) -> bool:
        """Whether the fit depends on the features only through their Gram."""
        return not (self.l1_ratio or self.positive or self.adaptive or self.weights is not None)

    def check(self, family: str) -> None:
        if not (isinstance(self.l1_ratio, Real) and 0 <= self.l1_ratio <= 1):
            raise InputError(f"Penalty's l1_ratio must be one number from 0 to 1, not {self.l1_ratio!r}.")
        if self.lambdas is not None:
            values = as_numbers(self.lambdas)
            if not values.size or not (np.isfinite(values) & (values > 0)).all():
                raise InputError(f"Penalty's lambdas must be positive, finite numbers, not {self.lambdas!r}.")
        if self.weights is not None:
            given = self.weights
            values = as_numbers([1, *dict(given).values()] if hasattr(given, "keys") else given)  # type: ignore[arg-type]
            if not (np.isfinite(values) & (values >= 0)).all() or not values.any():
                raise InputError(
                    "Penalty's weights must be finite, at least zero, and not all zero. For adaptive ones, set "
                    "adaptive=True."
                )
        for name, allowed in CHOICES.items():
            if getattr(self, name) not in allowed:
                raise InputError(f"Penalty's {name} must be one of {allowed}, not {getattr(self, name)!r}.")
        if self.metric != "deviance" and family != "binomial":
            raise InputError(f"metric={self.metric!r} needs classes. Tune a regressor on 'deviance'.")
        if self.relax and not self.l1_ratio:
            raise InputError("relax=True refits what the penalty selects, and ridge selects all. Set l1_ratio > 0.")


class PenaltyGrid(Penalty):
    """An elastic net that picks its mixing value too, and reports the deviance of every setting.

    Parameters
    ----------
    l1_ratios
        The mixing values, falling.
    n_lambdas, lambda_min_ratio
        Each mixing value's lambdas fall on a log scale, from the least that selects nothing to this share of it.
    lambdas
        Falling values in place of those, the same for every mixing value.
    """

    def __init__(self, l1_ratios: np.ndarray, n_lambdas: int, lambda_min_ratio: float, lambdas: Lambdas = None) -> None:
        super().__init__(l1_ratio=float(l1_ratios[0]), lambdas=lambdas)
        self.l1_ratios = l1_ratios
        self.n_lambdas = n_lambdas
        self.lambda_min_ratio = lambda_min_ratio

    def lambdas_below(self, entry: float) -> np.ndarray:
        """A row for each mixing value. `entry` is the least lambda at which the lasso selects nothing."""
        tops = (entry or 1.0) * (1 + 1e-12) / np.maximum(self.l1_ratios, LEAST_MIXING)
        return np.outer(tops, np.geomspace(1, self.lambda_min_ratio, self.n_lambdas))


def as_numbers(values: object) -> np.ndarray:
    """Empty if they are not numbers."""
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError):
        return np.zeros(0)
