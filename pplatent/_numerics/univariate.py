"""A slice update for one number, whose conditional is a struct with the kernel `log_density`."""

import math
from typing import Any

from numpy.random import Generator

from pplatent._jit.numba import kernel

_WIDTH, _MOST_TRIALS = 4.0, 50


@kernel
def slice_update(rng: Generator, conditional: Any, current: float) -> float:
    """It shrinks an interval of fixed width (Neal, 2003), which suits a logarithm."""
    level = conditional.log_density(current) + math.log(1.0 - rng.random())
    low = current - _WIDTH * rng.random()
    high = low + _WIDTH
    for _ in range(_MOST_TRIALS):
        trial = low + (high - low) * rng.random()
        if conditional.log_density(trial) >= level:
            return float(trial)
        low, high = (trial, high) if trial < current else (low, trial)
    return current


@kernel
def curvature(conditional: Any, at: float) -> float:
    """Minus the second derivative of the log density."""
    step = 1e-2
    sides = conditional.log_density(at - step) + conditional.log_density(at + step)
    return float((2.0 * conditional.log_density(at) - sides) / step**2)
