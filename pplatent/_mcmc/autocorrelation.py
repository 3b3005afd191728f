"""A quick estimate of how slowly a chain mixes, for warm-up to act on."""

import numpy as np

from pplatent._jit.lanes import LANES, load, spread, total
from pplatent._jit.numba import kernel
from pplatent._numerics.arrays import Floats


def slowest_time(positions: Floats) -> float:
    """The largest integrated autocorrelation time among the coordinates of draws (n, P)."""
    centred = np.ascontiguousarray((positions - positions.mean(axis=0)).T)
    return _slowest_time(centred)


@kernel
def _slowest_time(series: Floats) -> float:
    """tau = 1 + 2 sum_t rho_t over centred series (P, n), until a pair of lags drowns in noise."""
    slowest, length = 0.0, series.shape[1]
    for values in series:
        variance, time = _lagged_product(values, 0), 1.0
        for lag in range(1, length // 4, 2):
            pair = (_lagged_product(values, lag) + _lagged_product(values, lag + 1)) / variance
            if lag > 1 and not pair > 2.0 * np.sqrt(max(time, 1.0) / length):
                break
            time += 2.0 * pair
        slowest = max(slowest, time if variance > 0 else length)
    return slowest


@kernel
def _lagged_product(values: Floats, lag: int) -> float:
    running, length = spread(0.0), len(values) - lag
    for i in range(0, length - LANES + 1, LANES):
        running += load(values, (i,)) * load(values, (i + lag,))
    value = float(total(running))
    for i in range(length - length % LANES, length):
        value += values[i] * values[i + lag]
    return value
