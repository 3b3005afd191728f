"""The Kalman filter, one cell at a time.

Taking a row's cells in turn needs no inverse, so singular noise is no trouble, a missing cell is
simply passed over, and the cost is linear in D. Correlated observation noise joins the state.

The state's covariance is kept as P + W' W, where W starts as the root of the initial covariance
and gives up a row to each cell that sees it. Nothing of the initial variance's size is ever
subtracted, so that variance may be as wide as one likes.
"""

import math
from typing import Any

import numpy as np

from pplatent._families.statespace.system import Series, System
from pplatent._jit.numba import allocating_kernel, kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg, padded
from pplatent._numerics.arrays import Floats, Ints

LOG_TAU = math.log(2 * math.pi)
# Relative sizes that rounding alone produces: of a variance, and of the square of its root.
_ROUNDING, _ROUNDING_OF_A_ROOT = 1e-14, 1e-27
_UNFELT = 1e-20


class Filter(Struct):
    """The state has n entries: S, and D more if the observation noise is correlated.

    Matrices with n columns are padded. After `update`, cell d had the error `errors[d]`, whose
    variance is 1 / `precisions[d]` (zero for a cell that said nothing), and the gain `gains[d]`.
    If it took row j of W, then `taken[d]` = j, and the smoother needs row j of `reflectors`,
    `leftovers` and `shares`.
    """

    system: System
    transition: Floats
    transposed: Floats
    entries: Ints
    emission: Floats
    noise: Floats
    shock_cov: Floats
    initial_root: Floats
    state_root: Floats
    obs_root: Floats
    mean: Floats
    cov: Floats
    predicted: Floats
    wide: Floats
    errors: Floats
    precisions: Floats
    gains: Floats
    taken: Ints
    reflectors: Floats
    leftovers: Floats
    shares: Floats
    vectors: Floats
    matrices: Floats
    n_wide: int
    is_steady: bool
    is_unrepeatable: bool
    constant: float

    @classmethod
    def of(cls, system: System) -> "Filter":
        sizes = len(system.transition), *system.obs_cov.shape
        return cls(system, *filter_workspace.py_func(*sizes))  # type: ignore[attr-defined]

    @kernel
    def load(self) -> bool:
        """Take up the system's present values. False if a covariance is not one."""
        system, states, columns = self.system, len(self.wide), len(self.noise)
        correlated = len(self.cov) > states
        for i in range(states):
            for j in range(states):
                self.transition[i, j] = self.transposed[j, i] = system.transition[i, j]
                self.shock_cov[i, j] = system.state_cov[i, j]
        padded.find_entries(self.transition, self.entries)
        valid = not correlated or linalg.semidefinite_root(system.obs_cov, self.obs_root, columns)
        for d in range(columns):
            for j in range(states):
                self.emission[d, j] = system.observation[d, j]
            self.noise[d] = 0.0 if correlated else system.obs_cov[0, d]
            valid = valid and self.noise[d] >= 0
            for e in range(columns if correlated else 0):
                self.emission[d, states + e] = d == e
                self.shock_cov[states + d, states + e] = system.obs_cov[d, e]
        valid = valid and linalg.semidefinite_root(system.state_cov, self.state_root, states)
        return valid and linalg.semidefinite_root(system.initial_cov, self.initial_root, states)

    @kernel
    def begin(self) -> None:
        """Stand at the first step of a series, before its observation."""
        states = len(self.wide)
        linalg.fill(self.mean, 0.0)
        linalg.fill(self.wide, 0.0)
        padded.copy(self.shock_cov, self.cov)
        self.n_wide, self.is_steady = 0, False
        for j in range(states):
            self.mean[j] = self.system.initial_mean[j, 0]
            for i in range(states):
                self.cov[i, j], self.wide[self.n_wide, i] = 0.0, self.initial_root[i, j]
            self.n_wide += self.initial_root[j, j] > 0
        padded.copy(self.cov, self.predicted)

    @kernel
    def _advance(self, vector: Floats) -> None:
        moved = self.vectors[0]
        padded.combine(vector, self.transposed, moved, len(self.wide))
        padded.mix(1.0, moved, 0.0, moved, vector)

    @kernel
    def predict(self) -> None:
        """Move to the next step: mean = A mean, and `predicted` = A P A' + Q.

        Once that stops changing the filter is steady, and it reuses its gains until a cell comes
        or goes. `cov` is then left as it was after the last update.
        """
        self._advance(self.mean)
        if self.is_steady:
            return
        for j in range(self.n_wide):
            self._advance(self.wide[j])
        cov, predicted, shock_cov = self.cov, self.predicted, self.shock_cov
        ahead, turned = self.matrices[0], self.matrices[1]
        padded.sparse_times(self.transition, self.entries, cov, ahead)
        padded.transpose(ahead, turned)
        padded.sparse_times(self.transition, self.entries, turned, ahead)
        steady, self.is_unrepeatable = not self.is_unrepeatable, False
        for i in range(len(cov)):
            for j in range(i, -1, -1):
                value = ahead[i, j] + shock_cov[i, j]
                if steady:
                    change = (value - predicted[i, j]) ** 2
                    steady = change <= _ROUNDING**2 * abs(predicted[i, i] * predicted[j, j])
                predicted[i, j] = predicted[j, i] = value
        self.is_steady = steady

    @kernel
    def read_again(self) -> None:
        """Prepare for another update at the same step, whose noise is drawn afresh."""
        states, size = len(self.wide), len(self.cov)
        for i in range(size):
            self.mean[i] *= i < states
            for j in range(size):
                self.predicted[i, j] = (self.cov if max(i, j) < states else self.shock_cov)[i, j]
            for j in range(states):
                self.wide[j, i] *= i < states
        self.is_steady, self.is_unrepeatable = False, True

    @kernel
    def update(self) -> float:
        """Condition on the row in `errors`, and return its log density.

        For a cell x = c' z + noise: v = x - c' mean, F = c' P c + r, k = P c / F, and then
        mean += k v and P -= F k k'. Every step takes one call, even if its row is all missing.
        """
        row, precisions, mean, size = self.errors, self.precisions, self.mean, len(self.cov)
        for d in range(len(row) if self.is_steady else 0):
            if math.isnan(row[d]) != (precisions[d] == 0):
                self.is_steady = False
        constant = self.constant if self.is_steady else self._find_gains(row)
        squared_error = 0.0
        for d in range(len(row)):
            if not math.isnan(row[d]):
                error = row[d] = row[d] - padded.dot(self.emission[d], mean, size)
                if precisions[d] > 0:
                    squared_error += error * error * precisions[d]
                    padded.mix(1.0, mean, error, self.gains[d], mean)
                elif not abs(error) <= 1e-9 * self._magnitude(d):
                    squared_error = (
                        math.inf
                    )  # the model leaves this cell no freedom, and it disagrees
        return -0.5 * (constant + squared_error)

    @kernel
    def _magnitude(self, d: int) -> float:
        value = abs(self.system.observation[d, len(self.wide)])
        for i in range(len(self.cov)):
            value += abs(self.emission[d, i] * self.mean[i])
        return value

    @kernel
    def _find_gains(self, row: Floats) -> float:
        """The part of an update that the values do not enter; returns sum log(2 pi F)."""
        cov, linear_term, size = self.cov, self.vectors[0], len(self.cov)
        padded.copy(self.predicted, cov)
        self.is_unrepeatable |= self.n_wide > 0
        constant, product = 0.0, 1.0
        for d in range(len(row)):
            self.precisions[d], self.taken[d] = 0.0, -1
            if math.isnan(row[d]):
                continue
            loading, gain = self.emission[d], self.gains[d]
            padded.combine(loading, cov, linear_term, size)
            variance = max(padded.dot(loading, linear_term, size), 0.0) + self.noise[d]
            reach = self._gather(loading, variance) if self.n_wide else 0.0
            if reach != 0:
                variance = self._take(d, reach, variance)
            elif self.noise[d] > 0 or variance > self._rounding(loading, self.predicted, size):
                padded.mix(1.0 / variance, linear_term, 0.0, linear_term, gain)
                padded.add_outer(-1.0, linear_term, gain, cov, size)
            else:
                continue
            self.precisions[d] = 1.0 / variance
            constant, product = constant + LOG_TAU, product * variance
            if not 1e-100 < product < 1e100:
                constant, product = constant + math.log(product), 1.0
        self.constant = constant + math.log(product)
        return self.constant

    @kernel
    def _rounding(self, loading: Floats, cov: Floats, size: int) -> float:
        value = 0.0
        for i in range(size):
            value += loading[i] ** 2 * cov[i, i]
        return _ROUNDING * value

    @kernel
    def _gather(self, loading: Floats, variance: float) -> float:
        """Reflect W's rows so that only the last, w, is seen by a cell; returns s = c' w."""
        wide, last, states = self.wide, self.n_wide - 1, len(self.wide)
        reflector, along, square = self.reflectors[last], self.vectors[1], 0.0
        for j in range(last + 1):
            reflector[j] = padded.dot(loading, wide[j], states)
            square += reflector[j] ** 2
        rounding = self._rounding(loading, self.system.initial_cov, states)
        if square <= _UNFELT * variance + _ROUNDING_OF_A_ROOT / _ROUNDING * rounding:
            return 0.0
        reach = -math.copysign(math.sqrt(square), reflector[last])
        scale = 1.0 / math.sqrt(square - reach * reflector[last])
        reflector[last] -= reach
        for j in range(last + 1):
            reflector[j] *= scale
        padded.combine(reflector, wide, along, last + 1)
        padded.add_outer(-1.0, reflector, along, wide, last + 1)
        return reach

    @kernel
    def _take(self, d: int, reach: float, narrow: float) -> float:
        """Update with w joining P, and return F = f + s^2, where f = c' P c + r is `narrow`.

        With m = P c, the gain is k = (m + s w) / F, and P += w g' - m k' for g = (f w - s m) / F.
        """
        j = self.n_wide = self.taken[d] = self.n_wide - 1
        linear_term, row, variance = self.vectors[0], self.wide[j], narrow + reach**2
        padded.mix(1.0 / variance, linear_term, reach / variance, row, self.gains[d])
        padded.mix(narrow / variance, row, -reach / variance, linear_term, self.leftovers[j])
        padded.add_outer(1.0, row, self.leftovers[j], self.cov, len(self.cov))
        padded.add_outer(-1.0, linear_term, self.gains[d], self.cov, len(self.cov))
        self.shares[j, 0], self.shares[j, 1] = reach / variance, narrow / variance
        return variance

    @kernel
    def aim(self, exog: Floats, t: int) -> None:
        """Take up step t's emission and noise, if they change with time."""
        drivers, scales = self.system.drivers, self.system.scales
        for i in range(len(drivers)):
            self.emission[drivers[i, 0], drivers[i, 1]] = exog[drivers[i, 2]]
        if len(scales):
            self.noise[0] = self.system.obs_cov[0, 0] * scales[t]
        if len(drivers) or len(scales):
            self.is_steady, self.is_unrepeatable = False, True

    @kernel
    def predicted_spread(self, d: int) -> float:
        """The variance that the predicted state gives to cell d."""
        loading, size = self.emission[d], len(self.cov)
        variance = spread(loading, self.predicted, size)
        for j in range(self.n_wide):
            variance += padded.dot(loading, self.wide[j], size) ** 2
        return variance

    @kernel
    def present(self, series: Series, t: int) -> None:
        """Put row t, less its offsets, in `errors`."""
        if len(self.system.drivers) or len(self.system.scales):
            self.aim(series.exog[t], t)
        for d in range(len(self.errors)):
            self.errors[d] = series.values[t, d] - self.system.offset(d, series.exog[t])

    @kernel
    def log_likelihood(self, series: Series) -> float:
        if not self.load():
            return -math.inf
        total, varies = 0.0, len(self.system.drivers) + len(self.system.scales) > 0
        for i in range(len(series.starts) - 1):
            first, end = series.starts[i], series.starts[i + 1]
            if len(self.cov) == 1 and len(self.noise) == 1 and self.noise[0] > 0 and not varies:
                total += self._scalar_log_likelihood(series, first, end)
                continue
            self.begin()
            for t in range(first, end):
                self.present(series, t)
                total += self.update()
                self.predict()
        return total

    @kernel
    def _scalar_log_likelihood(self, series: Series, first: int, end: int) -> float:
        """One state and one column fit in registers, which is ten times as fast.

        P / r is kept as the ratio `above / below`, so that no step waits for a division. F / r is
        then the factor by which `below` grows, and the log determinant telescopes.
        """
        system, a, c, r = self.system, self.transition[0, 0], self.emission[0, 0], self.noise[0]
        mean, above, below = system.initial_mean[0, 0], system.initial_cov[0, 0] / r, 1.0
        shock, logs, squared_error, count = system.state_cov[0, 0] / r, 0.0, 0.0, 0
        intercept, values, has_exog = system.observation[0, 1], series.values, series.exog.size > 0
        for t in range(first, end):
            x = values[t, 0] - (system.offset(0, series.exog[t]) if has_exog else intercept)
            if math.isnan(x):
                mean *= a
            else:
                before, below = below, below + c * c * above
                inverse = 1.0 / below
                squared_error += (x - c * mean) ** 2 * (before * inverse)
                mean = (a * before * inverse) * mean + a * c * above * inverse * x
                count += 1
            above = a * a * above + shock * below
            if below > 1e100:
                logs, above, below = logs + math.log(below), above / below, 1.0
        return -0.5 * (count * (LOG_TAU + math.log(r)) + logs + math.log(below) + squared_error / r)


@kernel
def spread(loading: Floats, cov: Floats, size: int) -> float:
    """c' P c, which rounding must not make negative."""
    value = 0.0
    for i in range(size):
        if loading[i] != 0:
            value += loading[i] * padded.dot(loading, cov[i], size)
    return max(value, 0.0)


@allocating_kernel
def filter_workspace(states: int, noise_rows: int, columns: int) -> Any:
    """A Filter's fields after the first, for obs_cov (noise_rows, columns)."""
    size = states + (columns if noise_rows > 1 else 0)
    width = padded.width_for(size)
    square, tall, short = np.zeros((5, size, width)), (columns, width), (states, width)
    return (
        square[0],
        square[1],
        np.zeros((size, size + 1), np.int64),
        np.zeros(tall),
        np.zeros(columns),
        square[2],
        np.zeros((states, states)),
        np.zeros((states, states)),
        np.zeros((noise_rows, noise_rows)),
        np.zeros(width),
        square[3],
        square[4],
        np.zeros(short),
        np.zeros(columns),
        np.zeros(columns),
        np.zeros(tall),
        np.zeros(columns, np.int64),
        np.zeros((states, states)),
        np.zeros(short),
        np.zeros((states, 2)),
        np.zeros((2, width)),
        np.zeros((2, size, width)),
        0,
        0,
        0,
        math.nan,
    )
