"""Quantiles of one-dimensional Gaussian mixtures."""

import math

from pplatent._jit.numba import kernel
from pplatent._numerics.arrays import Floats

_NEGLIGIBLE = 1e-9


@kernel
def mixture_quantiles(mixtures: Floats, probability: float, guess: Floats, out: Floats) -> None:
    """Solve F(x) = probability for each mixture (cells, M, 3) of weights, means and variances.

    Newton's method from `guess` (cells), falling back on bisection when it leaves the bracket.
    """
    for cell in range(len(mixtures)):
        parts, total, low, high = mixtures[cell], 0.0, math.inf, -math.inf
        for m in range(len(parts)):
            total += parts[m, 0]
            if parts[m, 0] > _NEGLIGIBLE:
                reach = 9.0 * math.sqrt(parts[m, 2])
                low, high = min(low, parts[m, 1] - reach), max(high, parts[m, 1] + reach)
        x = min(max(guess[cell], low), high)
        for _ in range(100 if low < high else 0):
            excess, slope = -probability * total, 0.0
            for m in range(len(parts)):
                if parts[m, 0] > _NEGLIGIBLE:
                    scale = math.sqrt(2.0 * parts[m, 2])
                    z = (x - parts[m, 1]) / scale
                    excess += 0.5 * parts[m, 0] * math.erfc(-z)
                    slope += parts[m, 0] * math.exp(-z * z) / (scale * math.sqrt(math.pi))
            if abs(excess) < 1e-8 * total:
                break
            low, high = (low, x) if excess > 0 else (x, high)
            x -= excess / slope
            if not low < x < high:
                x = 0.5 * (low + high)
        out[cell] = x
