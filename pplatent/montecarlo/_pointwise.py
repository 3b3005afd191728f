"""A user's log density of one point, as a function that the compiled transitions can call."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

from pplatent._findings import Finding, problem
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.callbacks import Function
from pplatent._numerics.wrapped import in_python
from pplatent.montecarlo._densities import check_function, shown


class Pointwise:
    """Makes each chain its own Function of a flat position, and counts the NaNs that they meet."""

    def __init__(
        self,
        log_target: Callable[..., Any],
        gradient: Callable[..., Any] | None,
        shape: tuple[int, ...],
        vectorized: bool,
    ) -> None:
        check_function("log_target", log_target)
        if gradient is not None:
            check_function("gradient", gradient)
        self._log_target, self._gradient = log_target, gradient
        self.shape, self.size = shape, math.prod(shape)
        self._given_shape = (1, *shape) if vectorized else shape
        self.is_compiled = is_jitted(log_target) and (gradient is None or is_jitted(gradient))
        self.has_gradient = gradient is not None
        self._counters: list[Ints] = []

    def _call(self, name: str, function: Callable[..., Any], position: Floats, size: int) -> Floats:
        point = position.copy().reshape(self._given_shape)[()]
        try:
            with np.errstate(all="ignore"):
                returned = np.asarray(function(point), np.float64)
        except (ArithmeticError, IndexError, TypeError, ValueError) as error:
            error.add_note(
                f"`{name}` was given the one point {shown(point)}. Outside the support, return "
                "-inf. If it takes points along a first axis, pass vectorized=True."
            )
            raise
        if returned.size != size:
            raise ValueError(
                f"`{name}` must return {'one number' if size == 1 else f'{size} numbers'} for a "
                f"point of the shape {self.shape}, but returned the shape {returned.shape}."
            )
        return returned.ravel()

    def in_python(self, position: Floats, out: Floats) -> float:
        value = self._call("log_target", self._log_target, position, 1).item()
        if self._gradient is not None and math.isfinite(value):
            out[:] = self._call("gradient", self._gradient, position, self.size)
        return float(value)

    def function(self) -> Function:
        undefined = np.zeros(1, np.int64)
        self._counters.append(undefined)
        if self.is_compiled:
            entry = _compiled_entry(self._log_target, self._gradient, self._given_shape)
            return Function.bind(entry, _Workspace(np.zeros(self.size), undefined))

        def counted(position: Floats, out: Floats) -> float:
            value = self.in_python(position, out)
            undefined[0] += not value < math.inf
            return value

        return in_python(counted)

    def gradient_findings(self, draws: Floats) -> list[Finding]:
        """Compare the gradient with differences, along a random line through a few draws."""
        if not self.has_gradient:
            return []
        rng, wrong = np.random.default_rng(0), []
        slope, unused = np.zeros((2, self.size))
        for point in draws[rng.integers(len(draws), size=7)]:
            step = 1e-3 * draws.std(axis=0) * rng.standard_normal(self.size)
            self.in_python(point, slope)
            rise = (self.in_python(point + step, unused) - self.in_python(point - step, unused)) / 2
            if math.inf > abs(rise - slope @ step) > 0.05 * abs(rise) + 1e-5:
                wrong.append(point.reshape(self.shape))
        if len(wrong) < 4:  # one or two may straddle a kink
            return []
        return [
            problem(
                f"`gradient` disagrees with differences of `log_target`, as at {shown(wrong[0])}. "
                "That slows an adjusted chain and misleads an unadjusted one. Mend it, or leave it "
                "out."
            )
        ]

    def take_undefined(self) -> int:
        """How many values were NaN or +inf since this was last asked."""
        count = sum(int(counter[0]) for counter in self._counters)
        for counter in self._counters:
            counter[0] = 0
        return count


class _Workspace(Struct):
    point: Floats
    undefined: Ints


@lru_cache(maxsize=32)
def _compiled_entry(log_target: Any, gradient: Any, shape: tuple[int, ...]) -> Any:
    shaped = numba.njit((lambda flat: flat.reshape(shape)) if shape else (lambda flat: flat[0]))
    has_gradient, slope = gradient is not None, gradient or log_target

    def entry(state: Any, position: Any, out: Any) -> float:
        point = state.point  # a copy, which the user's function is free to change
        for i in range(len(point)):
            point[i] = position[i]
        value = float(np.asarray(log_target(shaped(point))).item())
        if not value < math.inf:
            state.undefined[0] += 1
        elif has_gradient and value > -math.inf:
            for i in range(len(point)):
                point[i] = position[i]
            for i, entry in enumerate(np.asarray(slope(shaped(point))).flat):
                out[i] = entry
        return value

    return numba.njit(entry, nogil=True, no_cfunc_wrapper=True)
