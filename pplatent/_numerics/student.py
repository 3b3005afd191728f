"""What models with Student's t share.

A row is Gaussian with its scale matrix over u, where u ~ Gamma(df / 2, df / 2). Given p observed
cells at the squared distance d, u is Gamma((df + p) / 2, (df + d) / 2).
"""

import math

from pplatent._jit.numba import kernel
from pplatent._numerics.arrays import Floats

# Juarez and Steel's (2010) prior: a gamma with this shape and rate.
DF_PRIOR = 2.0, 0.1
TYPICAL_DF = 10.0
# Beyond this the density is Gaussian to within rounding.
MOST_DF = 1e6
# The Gaussians that stand for a missing cell's Student's t.
NODES = 24


@kernel
def log_less_digamma(x: float) -> float:
    """log x - digamma(x), by the recurrence and then the asymptotic series."""
    shifted, total = x, 0.0
    while shifted < 15.0:
        shifted, total = shifted + 1.0, total + 1.0 / shifted
    r = 1.0 / shifted**2
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))
    return total + math.log(x / shifted) + 0.5 / shifted + series


@kernel
def as_gaussians(shape: float, share: float, mean: float, variance: float, out: Floats) -> None:
    """Weights, means and variances (NODES, 3) for Normal(mean, variance E u / u), u ~ Gamma(shape).

    By the trapezoid rule in z = log(u / E u), whose density is exp(shape (z - exp z)). The weights
    sum to `share`.
    """
    low, mass = -4.0 / math.sqrt(shape) - 9.0 / shape, 0.0
    high = math.log1p(4.5 / math.sqrt(shape) + 6.0 / shape)
    for q in range(NODES):
        z = low + (high - low) * q / (NODES - 1)
        out[q, 0] = math.exp(shape * (z - math.expm1(z)))
        out[q, 1], out[q, 2] = mean, variance * math.exp(-z)
        mass += out[q, 0]
    for q in range(NODES):
        out[q, 0] *= share / mass
