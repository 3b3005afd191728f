"""The Wishart distribution W(df, I), tilted by the factor (|X| / |X + diag(floor)|)^(power / 2)."""

import math

import numpy as np
from numpy.random import Generator
from scipy.special import gammaincinv, gammaln

from pplatent._numerics.arrays import Floats


def tilted_wishart(
    df: float, power: float, floor: Floats, size: int, rng: Generator
) -> tuple[float, Floats]:
    """The log of the factor's mean, and the Cholesky factors (size, D, D) of `size` draws.

    Both come from sequential Monte Carlo over the rows of Bartlett's triangle T, which is exact
    if the floor is zero, and most accurate if it ascends. A row's pivot t in X = T T' is t + c in
    X + diag(floor) = M M', where c = floor + |z|^2 - |M^-1 T z|^2 for the row's earlier entries z.
    """
    width = len(floor)
    triangle, ratio = np.zeros((2, size, width, width))  # T, and M^-1 T
    log_mean = 0.0
    for i, least in enumerate(floor):
        z = rng.standard_normal((size, i))
        m = np.matvec(ratio[:, :i, :i], z)
        c = least + np.maximum(np.vecdot(z, z) - np.vecdot(m, m), 0)
        # The proposal is the chi-square whose logarithm has the target's mode.
        own = df - i
        proposed = (own - c + np.sqrt((own - c) ** 2 + 4 * (own + power) * c)) / 2
        t = 2 * gammaincinv(proposed / 2, _stratified(size, rng)[rng.permutation(size)])
        log_weights = (own - proposed) / 2 * np.log(t / 2) - power / 2 * np.log1p(c / t)
        log_weights += gammaln(proposed / 2) - gammaln(own / 2)
        triangle[:, i, :i], triangle[:, i, i] = z, np.sqrt(t)
        ratio[:, i, :i], ratio[:, i, i] = z - np.vecmat(m, ratio[:, :i, :i]), np.sqrt(t)
        ratio[:, i] /= np.sqrt(t + c)[:, None]
        totals = np.exp(log_weights - log_weights.max()).cumsum()
        log_mean += log_weights.max() + math.log(totals[-1] / size)
        kept = np.searchsorted(totals, totals[-1] * _stratified(size, rng))
        for matrices in (triangle, ratio):
            matrices[:, : i + 1, : i + 1] = matrices[kept, : i + 1, : i + 1]
    return log_mean, triangle[rng.permutation(size)]


def _stratified(size: int, rng: Generator) -> Floats:
    return (np.arange(size) + rng.random(size)) / size
