"""What the engine answers: a fitted view, and its predictions."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mvdask.cohort.views import AnyReader
from mvdask.engine.readers import members, offsets
from mvdask.engine.training import TrainingSet, ViewRows
from mvdask.errors import ConvergenceError
from mvdask.glm.fitting import GlmFit
from mvdask.glm.penalty import Penalty
from mvdask.glm.tuning import DevianceTable
from mvdask.linalg.scaling import HeavyTails, LearntScaling, Scaling
from mvdask.runtime.schemas import Fields, checkpointed, saved

# The numerics know nothing of storage, so their records are declared here.
saved("Penalty", "l1_ratio positive lambdas weights adaptive relax rule metric")(Penalty)
saved("HeavyTails", "features median spread")(HeavyTails)
saved("Scaling", "mean factor limit tails")(Scaling)
checkpointed(LearntScaling)
checkpointed(GlmFit)
checkpointed(DevianceTable)


def scaling_from_format_1(fields: Fields) -> Fields:
    """Format 1 kept a mean and a factor, and bounded nothing."""
    others = {name: value for name, value in fields.items() if name not in ("mean", "factor")}
    return others | {"scaling": Scaling(fields["mean"], fields["factor"])}


def _linear_view_from_format_1(fields: Fields) -> Fields:
    return scaling_from_format_1(fields) | {"pattern": None}


@saved("LinearView", "scaling coef intercept confound_slopes pattern", from_format_1=_linear_view_from_format_1)
@dataclass(frozen=True)
class LinearView:
    """eta = intercept + Z @ coef - confounds @ confound_slopes, for the scaled view Z."""

    scaling: Scaling
    coef: np.ndarray
    intercept: float
    confound_slopes: np.ndarray | None
    pattern: np.ndarray | None = None  # cov(Z, Z @ coef) on the training rows, without the confounds


@checkpointed
@dataclass(frozen=True)
class Loadings:
    """What one more pass over the view turns into a GLM's coefficients and pattern. The numbers are float32."""

    pattern_duals: np.ndarray  # for each training subject who has the view, for a predictor of variance 1
    coef: np.ndarray  # of `features`, or else dual, like the pattern's
    features: np.ndarray | None = None  # the selected ones


@checkpointed
@dataclass(frozen=True)
class ViewFit:
    """A view or a branch, fitted on one training set. Predictions are means, and NaN for subjects who lack it."""

    out_of_fold: np.ndarray
    test: np.ndarray
    lam: float = np.nan
    model: Any = None  # whatever its learner fits; None if not wanted, or if no training subject has the view
    empty_cells: np.ndarray = field(default_factory=lambda: np.zeros(1, int))  # of each member; counted with a model
    covariate_weights: np.ndarray = field(default_factory=lambda: np.zeros(0))
    table: DevianceTable | None = None
    loadings: Loadings | None = None  # of a GLM


def absent_view(training: TrainingSet) -> ViewFit:
    """The fit of a view that no training subject has."""
    return ViewFit(np.full(len(training.train), np.nan), np.full(len(training.test), np.nan))


def predicted(rows: ViewRows, out_of_fold: np.ndarray, test: np.ndarray) -> ViewFit:
    """The predictions for the subjects who have the view, spread over all those of the training set."""
    fit = absent_view(rows.training)
    fit.out_of_fold[rows.in_train] = out_of_fold
    fit.test[rows.in_test] = test
    return fit


def linear_predictor(
    intercept: float, effects: np.ndarray, confound_slopes: np.ndarray | None, confounds: np.ndarray | None
) -> np.ndarray:
    """The linear predictor of some subjects, whose `effects` are Z @ coef."""
    if confound_slopes is None or confounds is None:
        return intercept + effects
    return intercept + (effects - confounds @ confound_slopes)


def glm_predictions(
    rows: ViewRows, fit: GlmFit, test_effects: np.ndarray, selected: np.ndarray | None = None
) -> ViewFit:
    """A GLM's fit, without its model. `test_effects` is Z @ coef on the test subjects.

    `selected` lists the features whose coefficients are not zero. Without it, the coefficients are dual.
    """
    coef = fit.coef if selected is None else fit.coef[selected]
    loadings = Loadings((fit.pattern_duals / (fit.spread or 1)).astype(np.float32), coef.astype(np.float32), selected)
    eta = linear_predictor(fit.intercept, test_effects, fit.confound_slopes, rows.test_confounds)
    if rows.test_covariates is not None:
        eta = eta + rows.test_covariates @ fit.covariate_weights
    result = predicted(rows, fit.out_of_fold, rows.training.loss.mean(eta))
    return replace(result, lam=fit.lam, covariate_weights=fit.covariate_weights, table=fit.table, loadings=loadings)


def with_model(result: ViewFit, model: object, reader: AnyReader, rows: ViewRows, scaling: LearntScaling) -> ViewFit:
    """Add the model and the count of empty cells, if the training set wants them."""
    if not rows.training.keep_models:
        return result
    counted = rows.train if rows.weight is None else rows.train[rows.weight > 0]
    cells = [np.count_nonzero(member.present[counted]) * member.n_features for member in members(reader)]
    observed = np.add.reduceat(scaling.observed, offsets(reader)[:-1], dtype=np.int64)
    return replace(result, model=model, empty_cells=cells - observed)


def glm_result(
    reader: AnyReader,
    rows: ViewRows,
    scaling: LearntScaling,
    fit: GlmFit,
    test_effects: np.ndarray,
    rmatmul: Callable[[np.ndarray], np.ndarray],
) -> ViewFit:
    """The whole result of a GLM whose `coef` are the features'. `rmatmul` multiplies a vector by Z'."""
    result = glm_predictions(rows, fit, test_effects, np.flatnonzero(fit.coef))
    if not rows.training.keep_models:
        return result
    return with_model(result, linear_view(fit, scaling, fit.coef, rmatmul(fit.pattern_duals)), reader, rows, scaling)


def linear_view(fit: GlmFit, scaling: LearntScaling, coef: np.ndarray, pattern: np.ndarray) -> LinearView:
    coef = np.ascontiguousarray(coef)
    return LinearView(scaling.to_save(), coef, fit.intercept, fit.confound_slopes, pattern.astype(np.float32))


def paired_duals(fit: GlmFit) -> np.ndarray:
    """Z' times these, (training subjects, 2), is the coefficients and the pattern of a fit on a Gram."""
    return np.column_stack([fit.coef, fit.pattern_duals])


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Say which node a solver failed on."""
    try:
        yield
    except ConvergenceError as error:
        raise ConvergenceError(
            f"In {path!r}, {error}. Keep the default scaling, look for extreme outliers, or give larger lambdas."
        ) from None
