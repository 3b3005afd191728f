"""The Kalman filter of one column, under sixteen parameter vectors at once: one in each lane.

It is `Filter`'s recursion, with each update folded into the next prediction. The wide part W of
the covariance does not depend on the parameters, so a `Plan` holds the row that each step takes.
"""

import math
from typing import Any

from pplatent._families.statespace.binding import Binding
from pplatent._families.statespace.filter import LOG_TAU
from pplatent._families.statespace.lane_plan import (
    GAIN,
    LEFTOVER,
    MAGNITUDE,
    N_NUMBERS,
    NARROW,
    NEXT_PULL,
    NEXT_WIDE,
    ONE,
    PREDICTION,
    REACH,
    WIDE,
    Plan,
)
from pplatent._families.statespace.system import Series
from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, spread, store, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats, aligned_zeros
from pplatent._numerics.callbacks import Function, evaluate

# A variance this far below an earlier one may have lost its digits, and `Filter` takes that lane.
_LEAST_SHARE = 1e-8


class LaneFilter(Struct):
    """parameters (LANES P) -> log-likelihoods (LANES).

    `flat`, `slots` (n, LANES) and `vectors` (6, S, LANES) are views of one array.
    """

    binding: Binding
    series: Series
    plan: Plan
    one_by_one: Function
    flat: Floats
    slots: Floats
    vectors: Floats

    @classmethod
    def of(cls, binding: Binding, series: Series, plan: Plan, one_by_one: Function) -> "LaneFilter":
        slots = aligned_zeros(plan.n_slots, LANES)
        slots[ONE] = 1.0
        vectors = slots[N_NUMBERS : plan.state].reshape(-1, plan.wide.shape[1], LANES)
        return cls(binding, series, plan, one_by_one, slots.ravel(), slots, vectors)

    @kernel
    def run(self, parameters: Floats, out: Floats) -> float:
        binding, size, starts = self.binding, self.binding.size, self.series.starts
        for lane in range(LANES):
            out[lane] = 0.0 if binding.read(parameters[lane * size :][:size]) else -math.inf
            for entry in self.plan.entries:
                self.slots[entry[0], lane] = binding.entries[entry[1]]
        deviance = spread(0.0)
        for s in range(len(starts) - 1):
            deviance += self._deviance(starts[s], starts[s + 1])
        found = self.slots[PREDICTION]
        store(found, (0,), -0.5 * deviance)
        for lane in range(LANES):
            if out[lane] == 0 and not math.isfinite(found[lane]):
                found[lane] = evaluate(self.one_by_one, parameters[lane * size :][:size], out[:0])
            out[lane] = found[lane] if out[lane] == 0 else -math.inf
        return 0.0

    @kernel
    def _deviance(self, first: int, end: int) -> Any:
        """-2 log p of one series; NaN in a lane whose digits may have cancelled."""
        plan, slots, deviance, peak = self.plan, self.slots, spread(0.0), spread(1e-290)
        plan.begin.run(self.flat)
        for t in range(first, end):
            offset = self._aim(t)
            plan.observe.run(self.flat)
            error = self.series.values[t, 0] - offset - load(slots, (PREDICTION, 0))
            reach = self._take(t) if plan.taken[t] >= 0 else spread(0.0)
            if math.isnan(self.series.values[t, 0]):
                self._advance(t, spread(0.0), spread(0.0), reach)
                continue
            variance, size = load(slots, (NARROW, 0)) + reach * reach, load(slots, (MAGNITUDE, 0))
            precision, peak = 1.0 / variance, where_less(peak, size, size, peak)
            term = LOG_TAU + lanes.log(variance) + error * error * precision
            deviance += where_less(_LEAST_SHARE * peak, variance, term, math.nan)
            self._advance(t, error, precision, reach)
        return deviance

    @kernel
    def _aim(self, t: int) -> Any:
        """Take up step t's emission, and give its offset. Regressors may be missing with a cell."""
        exog, plan, slots = self.series.exog[t], self.plan, self.slots
        for driver in plan.drivers:
            value = exog[driver[1]]
            store(slots, (driver[0], 0), spread(0.0 if math.isnan(value) else value))
        offset = load(slots, (plan.offsets[0], 0))
        for e in range(len(exog)):
            offset += exog[e] * load(slots, (plan.offsets[1 + e], 0))
        return offset

    @kernel
    def _take(self, t: int) -> Any:
        """The step's wide row w. Returns s = c' w."""
        for i, value in enumerate(self.plan.wide[self.plan.taken[t]]):
            store(self.vectors, (WIDE, i, 0), spread(value))
        self.plan.observe_wide.run(self.flat)
        return load(self.slots, (REACH, 0))

    @kernel
    def _advance(self, t: int, error: Any, precision: Any, reach: Any) -> None:
        """mean = A (mean + k v) and P = A (P - m k' + w g') A' + Q, as in `Filter._take`."""
        plan, slots, vectors = self.plan, self.slots, self.vectors
        state, following, is_wide = plan.state, plan.following, plan.taken[t] >= 0
        for i in range(vectors.shape[1]):
            pull = load(vectors, (NEXT_PULL, i, 0))
            if is_wide:
                row, narrow = load(vectors, (NEXT_WIDE, i, 0)), load(slots, (NARROW, 0))
                store(vectors, (LEFTOVER, i, 0), precision * (narrow * row - reach * pull))
                pull += reach * row
            store(vectors, (GAIN, i, 0), (0.0 - precision) * pull)
            mean = load(slots, (following + i, 0)) + error * precision * pull
            store(slots, (following + i, 0), mean)
        plan.predict.run(self.flat)
        if is_wide:
            plan.predict_wide.run(self.flat)
        for i in range(plan.state_size):
            store(slots, (state + i, 0), load(slots, (following + i, 0)))
