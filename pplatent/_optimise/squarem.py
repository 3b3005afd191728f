"""One run of a monotone map, such as an EM step, accelerated by SQUAREM."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from pplatent._jit.numba import kernel
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function, evaluate

_ROUNDING = 1e-9
# A plain step that gains this share of the tolerance ends the climb without a leap.
_NEGLIGIBLE_SHARE = 1e-3

# A climb's points: the best, its plain step, the one before it, the one on trial, and its step.
_BEST, _NEXT, _PREVIOUS, _TRIAL, _AFTER_TRIAL = range(5)
_FIRST_STEP, _SECOND_STEP, _LEAP = range(3)
_RUNNING, _CONVERGED, _COLLAPSED, _FELL = range(4)
_STATE = np.dtype(
    [(name, float) for name in ("value", "before_cycle", "last_gain", "length", "longest")]
    + [("phase", np.int64), ("verdict", np.int64)]
)
_NO_UNITS = np.zeros(0)


class Stop(StrEnum):
    CONVERGED = "converged"
    MAX_ITER = "max_iter"
    COLLAPSED = "collapsed"
    FELL = "objective_fell"
    STALLED = "stalled"
    MAX_PASSES = "max_passes"
    UNSETTLED = "unsettled"


_STOPS = None, Stop.CONVERGED, Stop.COLLAPSED, Stop.FELL


@dataclass(frozen=True)
class Ascent:
    """`step(x, out)` returns the objective at x, or -inf off its domain, and writes the next x.

    `units` makes x's entries comparable for extrapolation; None turns extrapolation off.
    `wary_step` takes the step's place at extrapolated points, if the step cannot tell its domain.
    """

    step: Callable[[Floats, Floats], float]
    units: Floats | None
    wary_step: Callable[[Floats, Floats], float] | None = None


class Optimiser:
    """The best point so far, with one entry of `history` for each call of the step.

    A compiled step is iterated in a kernel, since on a small table it costs less than a call.
    """

    position: Floats
    value: float
    stop: Stop | None

    def __init__(self, ascent: Ascent, start: Floats) -> None:
        self._ascent = ascent
        self._units = _NO_UNITS if ascent.units is None else ascent.units
        self._points, self._state = np.empty((5, len(start))), np.empty(1, _STATE)
        self._tolerance, self._last_gain = 0.0, math.inf
        self._restart(start, *self._evaluate(start))
        self.history = [self.value]

    @property
    def following(self) -> Floats:
        """The next plain step's point, which has not been evaluated."""
        following: Floats = self._points[_NEXT].copy()
        return following

    def advance(self, iterations: int, tolerance: float) -> None:
        """Climb until a cycle gains no more than `tolerance`. A tighter one resumes the climb."""
        if (
            self.stop is Stop.CONVERGED
            and self._last_gain > _NEGLIGIBLE_SHARE * tolerance
            and tolerance < self._tolerance
        ):
            self.stop = None
        self._tolerance = tolerance = float(tolerance)
        if self.stop is not None or iterations < 1:
            return
        step, state, points = self._ascent.step, self._state, self._points
        if isinstance(step, Function):
            logps = np.empty(iterations)
            taken = _iterate(step, state, points, self._units, tolerance, logps)
            self.history += logps[:taken].tolist()
        else:
            for _ in range(iterations):
                wary = _propose(state, points, self._units)
                value, points[_AFTER_TRIAL] = self._evaluate(points[_TRIAL].copy(), wary)
                verdict = _judge(state, points, len(self._units) > 0, value, tolerance)
                self.history.append(state.item()[0])
                if verdict != _RUNNING:
                    break
        self.value, _, self._last_gain, *_, verdict = state.item()
        self.position, self.stop = points[_BEST].copy(), _STOPS[verdict]

    def leap(self, position: Floats, history: list[float]) -> None:
        """Carry on from where another method has climbed to, if that is higher."""
        value, following = self._evaluate(position)
        if value > self.value:
            self.history += [h for h in history if self.value < h < value] + [value]
            self._restart(position, value, following)

    @property
    def fall(self) -> float:
        """How much the step that ended the climb lost, if it did."""
        return -self._last_gain if self.stop is Stop.FELL else 0.0

    def _evaluate(self, position: Floats, wary: bool = False) -> tuple[float, Floats]:
        step = (self._ascent.wary_step if wary else None) or self._ascent.step
        following = np.empty_like(position)
        return float(step(position, following)), following

    def _restart(self, position: Floats, value: float, following: Floats) -> None:
        self.position, self.value = position, value
        self.stop = None if math.isfinite(value) else Stop.COLLAPSED
        self._points[_BEST], self._points[_NEXT] = position, following
        self._state[0] = value, value, self._last_gain, 1.0, 4.0, _FIRST_STEP, _RUNNING


@kernel
def _iterate(
    step: Function, state: Any, points: Floats, units: Floats, tolerance: float, logps: Floats
) -> int:
    """Take a step for each of `logps`, or until the climb stops. Returns how many were taken."""
    for taken in range(len(logps)):
        _propose(state, points, units)
        value = evaluate(step, points[_TRIAL], points[_AFTER_TRIAL])
        verdict = _judge(state, points, len(units) > 0, value, tolerance)
        logps[taken] = state[0].value
        if verdict != _RUNNING:
            return taken + 1
    return len(logps)


@kernel
def _propose(state: Any, points: Floats, units: Floats) -> bool:
    """Set the trial point, in cycles of two plain steps and a leap. True if it is extrapolated.

    With r = x1 - x0 and v = x2 - 2 x1 + x0, the leap is to x0 + 2 a r + a^2 v, a = |r| / |v|
    (Varadhan and Roland's SQUAREM).
    """
    now, x0, x1, x2 = state[0], points[_PREVIOUS], points[_BEST], points[_NEXT]
    linalg.copy(x2, points[_TRIAL])
    if now.phase != _LEAP:
        linalg.copy(x1, x0)
        return False
    rise = bend = 0.0
    for i in range(len(units)):
        rise += ((x1[i] - x0[i]) / units[i]) ** 2
        bend += ((x2[i] - x1[i] - (x1[i] - x0[i])) / units[i]) ** 2
    now.length = length = min(math.sqrt(rise / (bend + 1e-300)), now.longest)
    if not length > 1:
        return False
    for i in range(len(units)):
        first = x1[i] - x0[i]
        points[_TRIAL, i] = x0[i] + length * (2 * first + length * (x2[i] - x1[i] - first))
    return True


@kernel
def _judge(state: Any, points: Floats, leaps: bool, value: float, tolerance: float) -> int:
    """Keep the trial point if it climbs, move on in the cycle, and say whether to stop."""
    now, verdict = state[0], _RUNNING
    gain = value - now.value
    if gain > 0:
        now.value = value
        linalg.copy(points[_TRIAL], points[_BEST])
        linalg.copy(points[_AFTER_TRIAL], points[_NEXT])
    if now.phase == _LEAP:
        if not gain > 0:
            now.longest = now.length / 4 if now.length > 8 else 2.0
        elif now.length == now.longest:
            now.longest *= 4
    else:
        now.last_gain = gain
        if gain > 0:
            verdict = _CONVERGED if gain < _NEGLIGIBLE_SHARE * tolerance else _RUNNING
        elif not math.isfinite(value):
            verdict = _COLLAPSED
        else:
            verdict = _CONVERGED if gain >= -_ROUNDING * (1e3 + abs(now.value)) else _FELL
    is_rising = now.value - now.before_cycle > tolerance
    if leaps and (now.phase == _FIRST_STEP or (now.phase == _SECOND_STEP and is_rising)):
        now.phase += 1
    else:
        now.phase, now.before_cycle = _FIRST_STEP, now.value
        if verdict == _RUNNING and not is_rising:
            verdict = _CONVERGED
    now.verdict = verdict
    return verdict
