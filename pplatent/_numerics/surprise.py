"""Logs of tail probabilities, which stay finite where the probabilities underflow."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, betaln, gammaincc, gammaln

from pplatent._numerics.arrays import Floats

_UNDERFLOW = 1e-280
_FEWEST_COUNTED = 20
_TIE = 1e-9


def log_gamma_tail(shape: Floats | float, x: Floats) -> Floats:
    """log P(Gamma(shape, 1) > x). Far out it is the first term of the continued fraction."""
    x = np.maximum(x, 0)
    tail = gammaincc(shape, x)
    with np.errstate(divide="ignore", invalid="ignore"):
        far = shape * np.log(x) - x - gammaln(shape) - np.log(x + 1 - shape)
        return np.where(tail > _UNDERFLOW, np.log(tail), np.where(np.isposinf(x), -np.inf, far))


def log_distance_tail(distance: Floats, count: NDArray[Any], df: float = np.inf) -> Floats:
    """Of the squared Mahalanobis distance of `count` cells of a Gaussian, or of Student's t."""
    if np.isinf(df):
        return log_gamma_tail(count / 2, distance / 2)
    a, b, x = df / 2, count / 2, df / (df + np.maximum(distance, 0))
    tail = betainc(a, b, x)
    with np.errstate(divide="ignore", invalid="ignore"):
        far = a * np.log(x) + (b - 1) * np.log1p(-x) - np.log(a) - betaln(a, b)
        return np.where(tail > _UNDERFLOW, np.log(tail), far)


def log_tail_among(simulated: Floats, observed: Floats, rate: float = 1.0) -> Floats:
    """log P(log p(X) <= observed), from the log densities of draws of X.

    It is their share while at least 20 lie that low. Beyond, -log p(X) is taken to have the tail of
    a gamma with their mean and variance and this `rate`, which for a Gaussian X is exact.
    """
    simulated, size = np.sort(simulated), len(simulated)
    last = simulated[min(_FEWEST_COUNTED, size // 4) - 1]
    counts = np.searchsorted(simulated, np.maximum(observed, last) + _TIE, side="right")
    counted = np.log((counts + 0.5) / (size + 0.5))
    if not (far := observed + _TIE < last).any():
        return counted
    finite = simulated[np.isfinite(simulated)]
    shape = max(finite.var() * rate**2, 0.5)
    edge, beyond = (
        log_gamma_tail(shape, shape + rate * (finite.mean() - own)) for own in (last, observed[far])
    )
    counted[far] += beyond - edge
    return counted


def log_tails_of_all(log_probabilities: Floats) -> Floats:
    """For each of all possible outcomes, the log probability of those that are no likelier."""
    ordered = np.sort(log_probabilities)
    totals = np.logaddexp.accumulate(ordered)
    last = np.searchsorted(ordered, log_probabilities + _TIE, side="right") - 1
    return np.asarray(totals[last] - totals[-1])
