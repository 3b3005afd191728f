"""A kernel bound to its struct, callable from Python and from kernels that know neither.

This is how one compiled chain loop serves every sampler, and one sampler every density.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from pplatent._bridge.numba import call_address, code_address, kernel
from pplatent._bridge.structs import Struct
from pplatent._numerics.arrays import Floats

_VECTOR = types.float64[::1]


class _Callback(Struct):
    code: int
    state: int

    @classmethod
    def _bind(cls, entry: Callable[..., float], state: Struct, *argument_types: Any) -> Any:
        callback = cls(code_address(entry, (state._numba_type_, *argument_types)), state._address)
        callback.owner = state  # keeps the addresses alive
        return callback


class Function(_Callback):
    """`value = kernel(state, given, out)`: a log density with its gradient, an EM step, a map.

    The state is scratch space too, so each thread needs a Function of its own.
    """

    @classmethod
    def bind[S: Struct](cls, entry: Callable[[S, Floats, Floats], float], state: S) -> "Function":
        function: Function = cls._bind(entry, state, _VECTOR, _VECTOR)
        return function

    def __call__(self, given: Floats, out: Floats) -> float:
        return evaluate(self, given, out)

    def map(self, given: Floats, out_size: int) -> tuple[Floats, Floats]:
        """Apply to every vector of `given` (..., P): values (...), and outputs (..., out_size)."""
        batch = given.shape[:-1]
        flat = np.require(given, np.float64, ["C", "W"]).reshape(math.prod(batch), given.shape[-1])
        values, out = np.empty(len(flat)), np.empty((len(flat), out_size))
        _evaluate_each(self, flat, values, out)
        return values.reshape(batch), out.reshape(*batch, out_size)


class Maps(NamedTuple):
    """From an unconstrained position to values in the model's units, and back."""

    constrain: Function
    unconstrain: Function


class Transition(_Callback):
    """`lp = kernel(state, rng, position, stats)`: one Markov move of `position`, in place."""

    @classmethod
    def bind[S: Struct](
        cls, entry: Callable[[S, np.random.Generator, Floats, Floats], float], state: S
    ) -> "Transition":
        transition: Transition = cls._bind(entry, state, types.npy_rng, _VECTOR, _VECTOR)
        return transition


@kernel
def evaluate(function: Function, given: Floats, out: Floats) -> float:
    value: float = call_address(function.code, function.state, (given, out))
    return value


@kernel
def move(
    transition: Transition, rng: np.random.Generator, position: Floats, stats: Floats
) -> float:
    lp: float = call_address(transition.code, transition.state, (rng, position, stats))
    return lp


@kernel
def _evaluate_each(function: Function, given: Floats, values: Floats, out: Floats) -> None:
    for i in range(len(given)):
        values[i] = evaluate(function, given[i], out[i])
