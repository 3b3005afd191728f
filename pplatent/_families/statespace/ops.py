"""The Kalman likelihood and the state recursion as PyTensor Ops, so that no graph needs `scan`."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from pplatent._families.statespace.binding import INVALID
from pplatent._families.statespace.filter import Filter, filter_workspace
from pplatent._families.statespace.smoother import Smoother, smoother_workspace
from pplatent._families.statespace.system import Series, System
from pplatent._jit.numba import allocating_kernel
from pplatent._jit.structs import keep_alive
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints
from pplatent._pymc.bridge import Tensor
from pplatent._pymc.ops import KernelOp, is_constant, no_gradient

_system, _series, _filter, _smoother = (s.builder() for s in (System, Series, Filter, Smoother))


@allocating_kernel
def _check(matrices: Any, values: Floats, starts: Ints, exog: Floats) -> None:
    """Kernels check no bounds, and a graph may not know its shapes until it runs."""
    initial_mean, initial_cov, transition, state_cov, observation, obs_cov = matrices[:6]
    states, columns = len(transition), values.shape[1]
    fits = initial_cov.shape == transition.shape == state_cov.shape == (states, states)
    fits &= initial_mean.shape == (states, 1) and observation.shape == (
        columns,
        states + 1 + exog.shape[1],
    )
    fits &= obs_cov.shape == (1, columns) or obs_cov.shape == (columns, columns)
    if not (fits and starts[-1] == len(values)):
        raise ValueError("The series' shape does not agree with the matrices and `lengths`.")


@allocating_kernel
def _log_likelihood(
    m: Floats,
    p: Floats,
    a: Floats,
    q: Floats,
    c: Floats,
    r: Floats,
    values: Floats,
    starts: Ints,
    exog: Floats,
    drivers: Ints,
) -> Any:
    matrices, data = (m, p, a, q, c, r, drivers, np.zeros(0)), (values, exog, starts)
    _check(matrices, values, starts, exog)
    workspace = filter_workspace(len(a), len(r), r.shape[1])
    value = _filter((_system(matrices),) + workspace).log_likelihood(_series(data))
    keep_alive((matrices, data, workspace))
    return (np.array(value),)


@allocating_kernel
def _gradient(
    m: Floats,
    p: Floats,
    a: Floats,
    q: Floats,
    c: Floats,
    r: Floats,
    values: Floats,
    starts: Ints,
    exog: Floats,
    drivers: Ints,
    with_states: Ints,
) -> Any:
    matrices, data = (m, p, a, q, c, r, drivers, np.zeros(0)), (values, exog, starts)
    _check(matrices, values, starts, exog)
    slopes = m.copy(), p.copy(), a.copy(), q.copy(), c.copy(), r.copy()
    workspace = filter_workspace(len(a), len(r), r.shape[1])
    kalman = _filter((_system(matrices),) + workspace)
    tape = smoother_workspace(
        len(values), values.shape[1], len(a), len(kalman.cov), with_states[0] > 0, False
    )
    errors = tape[1]
    linalg.fill(errors, 0.0)
    _smoother((kalman, _series(data), _system(slopes + matrices[6:])) + tape).smooth()
    keep_alive((matrices, data, workspace, tape))
    return slopes + (errors,)


@allocating_kernel
def _first_states(
    m: Floats,
    p: Floats,
    a: Floats,
    q: Floats,
    c: Floats,
    r: Floats,
    values: Floats,
    starts: Ints,
    exog: Floats,
    drivers: Ints,
) -> Any:
    matrices, data = (m, p, a, q, c, r, drivers, np.zeros(0)), (values, exog, starts)
    _check(matrices, values, starts, exog)
    slopes = m.copy(), p.copy(), a.copy(), q.copy(), c.copy(), r.copy()
    workspace, size = filter_workspace(len(a), len(r), r.shape[1]), len(a)
    kalman = _filter((_system(matrices),) + workspace)
    tape = smoother_workspace(len(values), values.shape[1], size, len(kalman.cov), True, False)
    smoother = _smoother((kalman, _series(data), _system(slopes + matrices[6:])) + tape)
    if not smoother.smooth() > -np.inf:
        raise ValueError(INVALID)
    means, covs = np.empty((len(starts) - 1, size)), np.empty((len(starts) - 1, size, size))
    for s in range(len(means)):
        for i in range(size):
            means[s, i] = smoother.means[starts[s], i]
            for j in range(size):
                covs[s, i, j] = smoother.covs[starts[s], i, j]
    keep_alive((matrices, data, workspace, tape, slopes))
    return means, covs


@allocating_kernel
def propagate(transition: Floats, shocks: Floats, starts: Ints) -> Any:
    if starts[-1] != len(shocks) or transition.shape != (shocks.shape[1], shocks.shape[1]):
        raise ValueError("The states' shape does not agree with the transition and `lengths`.")
    for s in range(len(starts) - 1):
        for t in range(starts[s] + 1, starts[s + 1]):
            for i in range(len(transition)):
                for j in range(len(transition)):
                    shocks[t, i] += transition[i, j] * shocks[t - 1, j]
    return (shocks,)


class _Gradient(KernelOp):
    compute = _gradient

    def outputs_like(self, *inputs: Tensor) -> list[Tensor]:
        return list(inputs[:7])


class LogLikelihood(KernelOp):
    """Of a System's six matrices, values (T, D), the series' starts, the exog and the drivers."""

    compute = _log_likelihood

    def outputs_like(self, *inputs: Tensor) -> list[Tensor]:
        return [pt.dscalar()]

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[True]] * 7 + [[False]] * 3

    def pullback(self, inputs: list[Tensor], outputs: Any, cotangents: list[Tensor]) -> Any:
        with_states = not (is_constant(inputs[2]) and is_constant(inputs[4]))
        *slopes, offsets = _Gradient()(*inputs, np.array([with_states], np.int64))
        return [cotangents[0] * slope for slope in (*slopes, -offsets)] + [
            no_gradient() for _ in range(3)
        ]


class FirstStates(KernelOp):
    """From the inputs of `LogLikelihood`, each series' smoothed first state: (N, S), (N, S, S)."""

    compute = _first_states

    def outputs_like(self, *inputs: Tensor) -> list[Tensor]:
        count, size = inputs[7].shape[0] - 1, inputs[2].shape[0]
        return [pt.empty((count, size)), pt.empty((count, size, size))]


class Propagate(KernelOp):
    """z[t] = transition z[t - 1] + shocks[t], beginning afresh at each of the starts."""

    compute = propagate

    def outputs_like(self, *inputs: Tensor) -> list[Tensor]:
        return [inputs[1]]

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[True], [True], [False]]

    def pullback(self, inputs: list[Tensor], outputs: Any, cotangents: list[Tensor]) -> Any:
        transition, _, starts = inputs
        linear_terms = self(transition.T, cotangents[0][::-1], starts[-1] - starts[::-1])[::-1]
        return [
            linear_terms[starts[:-1]].set(0.0)[1:].T @ outputs[0][:-1],
            linear_terms,
            no_gradient(),
        ]
