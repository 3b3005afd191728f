"""Conjugate updates: from a conditional's natural parameters to its mode, a draw or its score."""

import math

from numpy.random import Generator

from pplatent._jit.numba import kernel
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats
from pplatent._numerics.overrelaxation import Overrelaxation


@kernel
def gaussian_step(precision: Floats, step: Floats, size: int, reach: float, noise: Floats) -> bool:
    """Turn `step` from the score into the move reach precision^-1 score + L^-T noise.

    Here precision = L L', which is overwritten. A reach of 1 and no noise go to the mode. A reach
    of 1 - c and normal noise of variance 1 - c^2 give Adler's draw with the correlation c. Returns
    False if the precision is singular.
    """
    is_regular = linalg.cholesky(precision, precision, size)
    linalg.solve_lower(precision, step, size)
    for i in range(size):
        step[i] = reach * step[i] + noise[i]
    linalg.solve_upper(precision, step, size)
    return is_regular


@kernel
def add_covariance_score(
    whitener: Floats, scatter: Floats, count: float, scratch: Floats, out: Floats
) -> None:
    """Add the gradient in S of -(count log |S| + tr(scatter S^-1)) / 2 to a flattened matrix.

    It is W' (W scatter W' - count I) W / 2, where S^-1 = W' W. Only the lower triangles of W and of
    `scatter` (D, D) are read. `scratch` is (2, D, D).
    """
    size, first, second = len(whitener), scratch[0], scratch[1]
    for i in range(size):
        for j in range(i + 1):
            value = 0.0
            for d in range(i + 1):
                value += whitener[i, d] * scatter[max(d, j), min(d, j)]
            first[i, j] = value
        for j in range(i + 1):
            value = -count if i == j else 0.0
            for d in range(j + 1):
                value += first[i, d] * whitener[j, d]
            second[i, j] = second[j, i] = 0.5 * value
    for j in range(size):
        for i in range(j, size):
            value = 0.0
            for d in range(j, size):
                value += second[i, d] * whitener[d, j]
            first[j, i] = value
        for i in range(j, size):
            value = 0.0
            for d in range(i, size):
                value += whitener[d, i] * first[j, d]
            out[i * size + j] += value
            out[j * size + i] += value * (i != j)


@kernel
def overrelax_variance(
    rng: Generator, update: Overrelaxation, a: float, b: float, c: float, current: float
) -> float:
    """An update of v, where log v has the density exp(-a log v - b / v - c v) and c v is small.

    An inverse gamma is that but for the last factor, which Metropolis's test puts back.
    """
    proposal = b / update.gamma(rng, a, b / current)
    loss = c * (proposal - current)
    return proposal if loss <= 0 or rng.random() < math.exp(-loss) else current


@kernel
def variance_mode(a: float, b: float, c: float) -> float:
    """The v that maximises -a log v - b / v - c v."""
    root = math.sqrt(a * a + 4.0 * b * c)
    return 2.0 * b / (a + root) if a > 0 else (root - a) / (2.0 * c)


@kernel
def _fall(x: float, rising: float, falling: float) -> float:
    return rising * (math.expm1(x) - x) + falling * (math.expm1(-x) + x)


@kernel
def _reach(rising: float, falling: float) -> float:
    """Roughly the positive x at which `_fall` is one."""
    steep, gentle = 1.0 / rising, 1.0 / falling
    return min(math.log1p(steep + math.sqrt(2.0 * steep)), gentle + math.sqrt(2.0 * gentle))


@kernel
def draw_variance(rng: Generator, a: float, b: float, c: float) -> float:
    """An exact draw of v where log v has the density exp(-a log v - b / v - c v).

    That is a generalised inverse Gaussian. In x = log(v / mode) its log density lies below the peak
    by the convex `_fall`, so it is bounded by a flat top and, past either end of that, by the line
    from the peak through the end. Over half of the proposals pass, whatever a, b and c are.
    """
    mode = variance_mode(a, b, c)
    rising, falling = c * mode, b / mode
    right, left = _reach(rising, falling), _reach(falling, rising)
    right_fall, left_fall = _fall(right, rising, falling), _fall(-left, rising, falling)
    right_tail = right * math.exp(-right_fall) / right_fall
    total = left + right + right_tail + left * math.exp(-left_fall) / left_fall
    while math.isfinite(total):
        x, bound = rng.random() * total - left, 0.0
        if x > right:
            end, fall = (right, right_fall) if x < right + right_tail else (-left, left_fall)
            bound = fall - math.log1p(-rng.random())
            x = end * bound / fall
        if math.log(rng.random()) < bound - _fall(x, rising, falling):
            return mode * math.exp(x)
    return math.nan
