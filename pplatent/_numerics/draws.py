"""Draws from standard distributions, each compiled once for all kernels."""

import math

from numpy.random import Generator

from pplatent._jit import lanes
from pplatent._jit.lanes import LANES
from pplatent._jit.numba import kernel
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats

# A gamma of tiny shape underflows; this keeps weights positive and variances finite.
_SMALLEST_GAMMA = 1e-150
_FEW_TRIALS = 16


@kernel
def normal(rng: Generator) -> float:
    return rng.standard_normal()


@kernel
def fill_normal(rng: Generator, scale: float, out: Floats) -> None:
    """Normals into a matrix of whole lanes, by Box and Muller's method: four times the speed."""
    key, size = rng.random(), out.size
    for at in range(0, size, 2 * LANES):
        radius = scale * lanes.sqrt(-2.0 * lanes.log(1.0 - lanes.uniforms(key, at)))
        half_angle = math.pi * (lanes.uniforms(key, at + LANES) - 0.5)
        cosine, sine = lanes.cos(half_angle), lanes.sin(half_angle)
        lanes.store(out, (0, at), radius * (cosine * cosine - sine * sine))
        if at + LANES < size:
            lanes.store(out, (0, at + LANES), 2.0 * radius * sine * cosine)


@kernel
def truncated_normal(rng: Generator, lower: float, upper: float) -> float:
    """By rejection from a normal, a uniform or an exponential (Robert, 1995)."""
    sign = -1.0 if lower + upper < 0 else 1.0
    near, far = min(sign * lower, sign * upper), max(sign * lower, sign * upper)
    peak = max(near, 0.0)
    while near < far:
        if far * far - peak * peak < 2.0:
            x = near + (far - near) * rng.random()
            chance = math.exp(0.5 * (peak * peak - x * x))
        elif near < 0.3:
            x, chance = abs(normal(rng)) if near >= 0 else normal(rng), 1.0
        else:
            rate = 0.5 * (near + math.sqrt(near * near + 4.0))
            x = near + rng.standard_exponential() / rate
            chance = math.exp(-0.5 * (x - rate) ** 2)
        if near <= x <= far and (chance == 1.0 or rng.random() < chance):
            return sign * x
    return lower


@kernel
def gamma(rng: Generator, shape: float) -> float:
    """Gamma(shape, rate 1)."""
    return max(rng.standard_gamma(shape), _SMALLEST_GAMMA)


@kernel
def wishart(rng: Generator, df: float, lower: Floats, column: Floats, out: Floats) -> None:
    """out ~ Wishart(df, (L L')^-1), which is L^-T B B' L^-1 for Bartlett's triangle B.

    lower, out (K, K); column (K) is scratch.
    """
    size = len(out)
    linalg.fill(out, 0.0)
    for k in range(size):
        for i in range(size):
            column[i] = normal(rng) if i > k else 0.0
        column[k] = math.sqrt(2.0 * gamma(rng, 0.5 * (df - k)))
        linalg.solve_upper(lower, column, size)
        for i in range(size):
            for j in range(i + 1):
                out[i, j] += column[i] * column[j]
    for i in range(size):
        for j in range(i):
            out[j, i] = out[i, j]


@kernel
def binomial(rng: Generator, trials: float, probability: float) -> float:
    """Binomial for a whole number of trials, in O(log trials).

    The median of the trials' uniforms is beta distributed and settles half of them at once.
    """
    successes = 0.0
    while trials > _FEW_TRIALS:
        rank = math.floor(trials / 2) + 1.0
        below = gamma(rng, rank)
        median = below / (below + gamma(rng, trials + 1.0 - rank))
        if median < probability:
            successes += rank
            trials -= rank
            probability = (probability - median) / (1.0 - median)
        else:
            trials = rank - 1.0
            probability /= median
    for _ in range(int(trials)):
        successes += rng.random() < probability
    return successes


@kernel
def log_gamma(rng: Generator, shape: float) -> float:
    """The log of a Gamma(shape, rate 1) variate, which cannot underflow."""
    return math.log(gamma(rng, shape + 1.0)) + math.log(1.0 - rng.random()) / shape


@kernel
def categorical(rng: Generator, shares: Floats) -> int:
    k, rest = 0, rng.random() - shares[0]
    while rest >= 0 and k < len(shares) - 1:
        k += 1
        rest -= shares[k]
    return k


@kernel
def gumbel(rng: Generator) -> float:
    return -math.log(-math.log(rng.random()))
