"""The part of a negative binomial's log probability that ties a count y to the dispersion phi:

    g(y) = sum over j < y of log(1 + j phi).

Its sum over any counts follows from one fixed histogram. Small counts have a bin each. Above them g
is smooth, so a count's weight is spread over Chebyshev's points in its octave, to within 1e-12.
"""

import math

import numpy as np

from pplatent._jit.numba import kernel
from pplatent._numerics.arrays import Floats

SMALL, _NODES, _OCTAVES = 32, 16, 26
_ANGLES = (np.arange(_NODES) + 0.5) * np.pi / _NODES
_POINTS, _BARYCENTRIC = 1.5 + np.cos(_ANGLES) / 2, (-1.0) ** np.arange(_NODES) * np.sin(_ANGLES)
# The count that each bin stands for.
BINS = np.r_[np.arange(SMALL), np.outer(SMALL * 2.0 ** np.arange(_OCTAVES), _POINTS).ravel()]


@kernel
def excess(x: float) -> float:
    """(x - log(1 + x)) / x^2, which is 1/2 at zero."""
    if x < 1e-2:
        return 1 / 2 - x * (1 / 3 - x * (1 / 4 - x * (1 / 5 - x * (1 / 6 - x * (1 / 7 - x / 8)))))
    return (1.0 - math.log1p(x) / x) / x


@kernel
def stirling(y: float, phi: float) -> float:
    """g(y) less a term in phi alone, by Stirling's series, for y of at least SMALL."""
    x = y * phi
    t, log = phi / (1.0 + x), math.log1p(x)
    loss = y * x * excess(x) if x < 1e-2 else y - log / phi
    return (y - 0.5) * log - loss + t * (1 / 12 - t * t * (1 / 360 - t * t / 1260))


@kernel
def _stirling_slope(y: float, phi: float) -> float:
    x = y * phi
    t = phi / (1.0 + x)
    series = (1 / 12 - t * t * (1 / 120 - t * t / 252)) / (1.0 + x) ** 2
    return y * y * excess(x) - 0.5 * y / (1.0 + x) + series


@kernel
def add_count(y: float, weight: float, histogram: Floats) -> None:
    if y < SMALL:
        histogram[int(y)] += weight
        return
    half, octave = math.frexp(y / SMALL)
    own, total = histogram[SMALL + (octave - 1) * _NODES :], 0.0
    for m in range(_NODES):
        total += _BARYCENTRIC[m] / (2.0 * half - _POINTS[m])
    for m in range(_NODES):
        own[m] += weight / total * _BARYCENTRIC[m] / (2.0 * half - _POINTS[m])


@kernel
def summed(histogram: Floats, phi: float, is_slope: bool) -> float:
    """The sum of g over the counts, or its derivative in phi."""
    value = above = 0.0
    for m in range(SMALL, len(histogram), _NODES):
        for at in range(m, m + _NODES * (histogram[m] != 0)):
            y, above = BINS[at], above + histogram[at]
            value += histogram[at] * (_stirling_slope(y, phi) if is_slope else stirling(y, phi))
    if above:
        value -= above * (_stirling_slope(SMALL, phi) if is_slope else stirling(SMALL, phi))
    for j in range(SMALL - 1, 0, -1):
        if above:
            value += above * (j / (1.0 + j * phi) if is_slope else math.log1p(j * phi))
        above += histogram[j]
    return value
