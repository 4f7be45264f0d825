"""An objective as compiled solvers see it.

A kernel reaches the loss through the addresses of its functions. So each solver is compiled and cached once, and
serves a loss that it has never heard of. Addresses hold only within a process, so these records are never sent.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
from llvmlite import ir
from numba import cfunc, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from mvdask.glm.folds import HELD_OUT, TRAIN
from mvdask.glm.losses import Loss
from mvdask.glm.target import Target
from mvdask.linalg.kernels import CAN_CACHE, FASTMATH, kernel, read_only, subroutine

_VECTOR = types.float64[::1]
_OUTCOME = _VECTOR.copy(readonly=True)
_VALUE = types.float64(_VECTOR, _OUTCOME, _VECTOR)
_DERIVATIVES = types.void(_VECTOR, _OUTCOME, _VECTOR, _VECTOR, _VECTOR)
_HELD_OUT = types.float64(_VECTOR, _OUTCOME, _VECTOR, types.uint32[::1], _VECTOR, _VECTOR, _VECTOR)
_COUPLING = types.void(_VECTOR, _OUTCOME, _VECTOR, types.float64[:, ::1], types.float64[:, ::1])


class CompiledObjective(NamedTuple):
    value: int
    derivatives: int
    coupling: int  # 0 for a separable loss, as is the next
    held_out: int
    separable: bool
    has_intercept: bool
    y: np.ndarray  # (rows,)
    outcome: np.ndarray  # `Loss.outcome`, which for a separable loss is `y`
    weight: np.ndarray  # (rows,)
    offset: np.ndarray  # (rows,), or empty
    roles: np.ndarray  # (fits, rows)
    n_train: np.ndarray  # (fits,), what each fit's training loss is divided by


class Coupling(NamedTuple):
    """What the Hessian lacks of its diagonal bound, at one linear predictor."""

    address: int  # 0 if it lacks nothing
    eta: np.ndarray
    outcome: np.ndarray
    weights: np.ndarray


NO_COUPLING = Coupling(0, np.zeros(0), read_only(np.zeros(0)), np.zeros(0))


def compile_objective(
    loss: Loss, target: Target, outcome: np.ndarray, roles: np.ndarray, n_train: np.ndarray
) -> CompiledObjective:
    offset = np.zeros(0) if target.offset is None else target.offset
    return CompiledObjective(
        value=_address(loss.value, _VALUE),
        derivatives=_address(loss.derivatives, _DERIVATIVES),
        coupling=0 if loss.separable else _address(loss.coupling, _COUPLING),
        held_out=0 if loss.separable else _address(loss.held_out, _HELD_OUT),
        separable=loss.separable,
        has_intercept=loss.has_intercept,
        y=read_only(np.ascontiguousarray(target.y, float)),
        outcome=read_only(np.ascontiguousarray(outcome, float)),
        weight=read_only(np.ascontiguousarray(target.weight_or_ones, float)),
        offset=read_only(np.ascontiguousarray(offset, float)),
        roles=read_only(np.ascontiguousarray(roles)),
        n_train=read_only(n_train),
    )


@functools.cache
def _address(function: Callable[..., object], signature: Signature) -> int:
    is_ours = function.__module__.startswith("mvdask.")  # another's may have no file to cache it beside
    return cast(
        int, cfunc(signature, cache=is_ours and CAN_CACHE, error_model="numpy", fastmath=FASTMATH)(function).address
    )


def _call_at_address(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
) -> ir.Value:
    returned = context.get_value_type(signature.return_type)
    function_type = ir.FunctionType(returned, [arg.type for arg in args[1:]])
    return builder.call(builder.inttoptr(args[0], function_type.as_pointer()), args[1:])


@intrinsic
def _call_value(context, address, eta, y, weights):  # type: ignore[no-untyped-def]
    return _VALUE.return_type(types.int64, *_VALUE.args), _call_at_address


@intrinsic
def _call_derivatives(context, address, eta, y, weights, gradient, curvature):  # type: ignore[no-untyped-def]
    return _DERIVATIVES.return_type(types.int64, *_DERIVATIVES.args), _call_at_address


@intrinsic
def _call_coupling(context, address, eta, y, weights, directions, products):  # type: ignore[no-untyped-def]
    return _COUPLING.return_type(types.int64, *_COUPLING.args), _call_at_address


@intrinsic
def _call_held_out(context, address, eta, y, weights, rows, row_weights, gradient, curvature):  # type: ignore[no-untyped-def]
    return _HELD_OUT.return_type(types.int64, *_HELD_OUT.args), _call_at_address


@kernel
def training_weights(objective: CompiledObjective, fit: int, weights: np.ndarray) -> None:
    """Fill in `weights`, of shape (rows,), such that a fit's weighted loss is its mean over the training rows."""
    scale = 1 / objective.n_train[fit]
    for i in range(len(objective.y)):
        weights[i] = scale * objective.weight[i] * (objective.roles[fit, i] == TRAIN)


@kernel
def loss_value(objective: CompiledObjective, eta: np.ndarray, weights: np.ndarray) -> float:
    """`Loss.value`. Vectors may be padded past the objective's rows."""
    weights = weights[: len(objective.y)]
    return _call_value(objective.value, _with_offset(objective, eta), objective.outcome, weights)  # type: ignore[call-arg]


@kernel
def derivatives(
    objective: CompiledObjective, eta: np.ndarray, weights: np.ndarray, slope: np.ndarray, curvature: np.ndarray
) -> None:
    """`Loss.derivatives`. Vectors may be padded past the objective's rows, and their padding is left alone."""
    _call_derivatives(objective.derivatives, _with_offset(objective, eta), objective.outcome, weights, slope, curvature)  # type: ignore[call-arg]


@kernel
def coupling_at(objective: CompiledObjective, eta: np.ndarray, weights: np.ndarray) -> Coupling:
    if objective.separable:
        return Coupling(objective.coupling, eta[:0], objective.outcome, weights)
    return Coupling(objective.coupling, _with_offset(objective, eta), objective.outcome, weights)


@kernel
def coupled(coupling: Coupling, directions: np.ndarray) -> np.ndarray:
    """`Loss.coupling`, for `directions` of shape (k, rows). Any padding of theirs is zero in the result."""
    products = np.zeros(directions.shape)
    _call_coupling(coupling.address, coupling.eta, coupling.outcome, coupling.weights, directions, products)  # type: ignore[call-arg]
    return products


@kernel
def held_out_loss(objective: CompiledObjective, fit: int, eta: np.ndarray) -> float:
    """The loss that a fit's held-out rows add to that of its training rows (Verweij and van Houwelingen, 1993)."""
    if objective.separable:
        return _held_out_sum(objective, objective.roles[fit], eta)
    n = len(objective.y)
    weights = np.empty(n)
    training_weights(objective, fit, weights)
    return derivatives_and_held_out_loss(objective, fit, eta, weights, np.empty(n), np.empty(n))


@subroutine
def derivatives_and_held_out_loss(
    objective: CompiledObjective,
    fit: int,
    eta: np.ndarray,
    weights: np.ndarray,
    slope: np.ndarray,
    curvature: np.ndarray,
) -> float:
    """Both at once, which is cheaper for a loss that is not separable. `weights` are the fit's `training_weights`."""
    if objective.separable:
        derivatives(objective, eta, weights, slope, curvature)
        return _held_out_sum(objective, objective.roles[fit], eta)
    rows = _held_out_rows(objective.roles[fit])
    row_weights = np.empty(len(rows))
    for j in range(len(rows)):
        row_weights[j] = objective.weight[rows[j]] / objective.n_train[fit]
    eta = _with_offset(objective, eta)
    added: float = _call_held_out(
        objective.held_out, eta, objective.outcome, weights, rows, row_weights, slope, curvature
    )  # type: ignore[call-arg]
    return added * objective.n_train[fit]


@subroutine
def _held_out_rows(roles: np.ndarray) -> np.ndarray:
    """Found without a branch, which would be hard to predict."""
    rows = np.empty(len(roles), np.uint32)
    count = np.uint64(0)
    for i in range(len(roles)):
        rows[count] = i
        count += np.uint64(roles[i] == HELD_OUT)
    return rows[: np.int64(count)]


@subroutine
def _held_out_sum(objective: CompiledObjective, roles: np.ndarray, eta: np.ndarray) -> float:
    """Few rows are held out, so they are gathered first."""
    rows = _held_out_rows(roles)
    gathered = np.empty((3, len(rows)))
    has_offset = len(objective.offset) > 0
    for j in range(gathered.shape[1]):
        gathered[0, j] = eta[rows[j]] + (objective.offset[rows[j]] if has_offset else 0.0)
        gathered[1, j] = objective.y[rows[j]]
        gathered[2, j] = objective.weight[rows[j]]
    return _call_value(objective.value, gathered[0], gathered[1], gathered[2])  # type: ignore[call-arg]


@subroutine
def _with_offset(objective: CompiledObjective, eta: np.ndarray) -> np.ndarray:
    rows = eta[: len(objective.y)]
    if not len(objective.offset):
        return rows
    shifted = np.empty(len(rows))
    for i in range(len(rows)):
        shifted[i] = rows[i] + objective.offset[i]
    return shifted


@kernel
def row_vectors(n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Room for one fit's weights, linear predictor, slope and curvature. Any padding that stays unwritten is zero."""
    return np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
