"""The two loops of variational Bayes that NumPy cannot take whole."""

from numpy.random import Generator

from pplatent._bridge.numba import kernel
from pplatent._families.statespace.lyapunov import sum_powers
from pplatent._families.statespace.regression import draw_variance
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats


@kernel
def stationary_starts(
    transitions: Floats,
    noises: Floats,
    variances: Floats,
    precisions: Floats,
    log_volumes: Floats,
    scratch: Floats,
) -> None:
    """For each A of `transitions` (N, K, K) and Q of `noises` (N or 1, K, K), solve P = A P A' + Q.

    The results are P's diagonal (N, K), P^-1 and log |P|. They are left alone if A is not stable.
    """
    power, cov, lower, whitener = scratch[0], scratch[1], scratch[2], scratch[3]
    size = len(cov)
    for n in range(len(transitions)):
        for i in range(size):
            linalg.copy(transitions[n, i], power[i])
            linalg.copy(noises[n % len(noises), i], cov[i])
        if sum_powers(power, cov, lower, whitener) and linalg.cholesky(cov, lower, size):
            linalg.invert_lower(lower, whitener, size)
            linalg.transpose_times_lower(whitener, precisions[n], size)
            log_volumes[n] = 2.0 * linalg.log_diagonal(lower, size)
            for i in range(size):
                variances[n, i] = cov[i, i]


@kernel
def draw_variances(rng: Generator, a: Floats, b: Floats, c: Floats, out: Floats) -> None:
    """`draw_variance` for each entry of `out` (draws, V)."""
    for row in out:
        for i in range(len(row)):
            row[i] = draw_variance(rng, a[i], b[i], c[i])
