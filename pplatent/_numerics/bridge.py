"""The ratio of two densities' integrals, from draws of both (Meng and Wong, 1996)."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_expit, logsumexp

from pplatent._numerics.arrays import Floats


class Bridge(NamedTuple):
    """The error of `log_ratio` is, to first order, the mean of `first` less that of `second`.

    `overlap` is 1 for equal densities and 0 for disjoint ones.
    """

    log_ratio: float
    first: Floats
    second: Floats
    overlap: float


def bridge(at_first: Floats, at_second: Floats) -> Bridge:
    """log(Z_2 / Z_1), given log(p_2 / p_1) at draws of the first density and of the second."""
    both = np.concatenate([at_first, at_second])
    if not (np.isfinite(at_first).any() and np.isfinite(at_second).any()):
        return Bridge(math.nan, np.zeros_like(at_first), np.zeros_like(at_second), 0.0)

    def sides(log_ratio: float) -> tuple[Floats, Floats]:
        first, second = log_expit(at_first - log_ratio), log_expit(log_ratio - at_second)
        return first - math.log(len(first)), second - math.log(len(second))

    def imbalance(log_ratio: float) -> float:
        first, second = sides(log_ratio)
        return float(logsumexp(first) - logsumexp(second))

    finite = np.clip(both[np.isfinite(both)], -1e12, 1e12)
    low, high = finite.min() - 50, finite.max() + 50
    if not imbalance(low) > 0 > imbalance(high):
        return Bridge(math.nan, np.zeros_like(at_first), np.zeros_like(at_second), 0.0)
    log_ratio = brentq(imbalance, low, high, xtol=1e-6, maxiter=500)
    first, second = sides(log_ratio)
    total = logsumexp(first)
    return Bridge(
        log_ratio,
        len(first) * np.exp(first - total) - 1,
        len(second) * np.exp(second - logsumexp(second)) - 1,
        2 * math.exp(total),
    )
