"""Functions for kernels to call, made from Python code or from other Functions."""

from collections.abc import Callable
from weakref import WeakValueDictionary

import numba
import numpy as np

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function, evaluate

_RELATIVE_STEP = 1e-5


class _InPython(Struct):
    key: int


_CALLABLES: WeakValueDictionary[int, Callable[[Floats, Floats], float]] = WeakValueDictionary()


def _look_up_and_call(key: int, given: Floats, out: Floats) -> float:
    return float(_CALLABLES[key](given, out))


@numba.njit
def _call_python(state: _InPython, given: Floats, out: Floats) -> float:
    key = state.key
    with numba.objmode(value="float64"):
        value = _look_up_and_call(key, given, out)
    return value


def in_python(call: Callable[[Floats, Floats], float]) -> Function:
    """It takes the GIL for each call, and its exceptions pass through the kernels."""
    state = _InPython(id(call))
    _CALLABLES[id(call)] = state.call = call
    return Function.bind(_call_python, state)


class _Differences(Struct):
    density: Function
    shifted: Floats
    unused: Floats

    @kernel
    def with_gradient(self, position: Floats, gradient: Floats) -> float:
        shifted = self.shifted
        linalg.copy(position, shifted)
        for i in range(len(position)):
            step = _RELATIVE_STEP * max(abs(position[i]), 0.1)
            shifted[i] = position[i] + step
            above = evaluate(self.density, shifted, self.unused)
            shifted[i] = position[i] - step
            gradient[i] = (above - evaluate(self.density, shifted, self.unused)) / (2.0 * step)
            shifted[i] = position[i]
        return evaluate(self.density, position, self.unused)


def with_differences(density: Function, size: int) -> Function:
    """The density with a gradient by central differences."""
    return Function.bind(_Differences.with_gradient, _Differences(density, *np.zeros((2, size))))


class _Composed(Struct):
    first: Function
    second: Function
    between: Floats

    @kernel
    def run(self, given: Floats, out: Floats) -> float:
        return evaluate(self.first, given, self.between) + evaluate(self.second, self.between, out)


def composed(first: Function, size: int, second: Function) -> Function:
    """The second applied to the `size` outputs of the first. Their values are added."""
    return Function.bind(_Composed.run, _Composed(first, second, np.zeros(size)))
