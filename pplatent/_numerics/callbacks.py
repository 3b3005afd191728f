"""A kernel bound to its struct, callable from Python and from kernels that know neither.

This is how one compiled chain loop serves every sampler, and one sampler every density.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numba import types
from numpy.random import Generator

from pplatent._jit.numba import call_address, code_address, kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats, Ints

_VECTOR = types.float64[::1]


class _Callback(Struct):
    code: int
    state: int
    owner: ClassVar[Any]

    @classmethod
    def _bind(cls, entry: Callable[..., float], state: Struct, *argument_types: Any) -> Any:
        callback = cls(code_address(entry, (state._numba_type_, *argument_types)), state._address)
        vars(callback)["owner"] = state  # keeps the addresses alive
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


class Schedule(Struct):
    """Compiled transitions in turn. Move i runs repeats[i] times on every period[i]-th visit."""

    codes: Ints
    states: Ints
    repeats: Ints
    periods: Ints
    visits: int

    @classmethod
    def of(cls, transitions: Sequence[Transition]) -> "Schedule":
        codes = np.array([transition.code for transition in transitions], np.int64)
        states = np.array([transition.state for transition in transitions], np.int64)
        schedule = cls(codes, states, np.ones_like(codes), np.ones_like(codes), 0)
        schedule.owners = transitions  # keeps the addresses alive
        return schedule

    @kernel
    def run(self, rng: Generator, position: Floats, stats: Floats) -> float:
        lp = math.nan
        self.visits += 1
        for i in range(len(self.codes)):
            for _ in range(self.repeats[i] if self.visits % self.periods[i] == 0 else 0):
                lp = call_address(self.codes[i], self.states[i], (rng, position, stats))
        return lp


def entry_code(state: Struct, name: str) -> int:
    """The address of a struct's kernel that takes two vectors, as a `Function`'s does."""
    return code_address(getattr(type(state), name), (state._numba_type_, _VECTOR, _VECTOR))


class Terms(Struct):
    """A constant, plus functions that each read one span of a vector and add to its gradient.

    spans (n, 2)   where each begins and ends. An empty gradient asks for the value alone.
    """

    codes: Ints
    states: Ints
    spans: Ints
    constant: float

    @classmethod
    def of(cls, parts: Sequence[tuple[Struct, str, slice]], constant: float = 0.0) -> "Terms":
        """Each part is a struct, the name of its kernel, and its span."""
        rows = [(entry_code(s, name), s._address, at.start, at.stop) for s, name, at in parts]
        table = np.array(rows, np.int64).reshape(-1, 4)
        terms = cls(table[:, 0].copy(), table[:, 1].copy(), table[:, 2:].copy(), constant)
        terms.owners = parts  # keeps the addresses alive
        return terms

    @kernel
    def add(self, values: Floats, gradient: Floats) -> float:
        total = self.constant
        for i in range(len(self.codes)):
            start, stop = self.spans[i, 0], self.spans[i, 1]
            own = values[start:stop], gradient[start:stop]
            total += call_address(self.codes[i], self.states[i], own)
        return total

    @kernel
    def value(self, values: Floats) -> float:
        return self.add(values, values[:0])
