"""Conditional draws that land on the far side of the current value, which suppresses random walk.

Each kernel is reversible with respect to its conditional distribution, so a Gibbs sweep built from
them is exact. With a `correlation` of zero they are plain draws.
"""

import math

from numpy.random import Generator

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws
from pplatent._numerics.arrays import Floats

_LEAST_SHAPE = 3.0
# A value far out in a tail has no mirror image, and only a plain draw brings it back.
_PLAIN_SHARE = 1 / 32


class Overrelaxation(Struct):
    """`correlation`, in (-1, 0], is that between a standard normal and its successor."""

    correlation: float

    @kernel
    def normal(self, rng: Generator, current: float) -> float:
        """Adler's update of a standard normal."""
        alpha = self.correlation
        noise = draws.normal(rng)
        return alpha * current + math.sqrt(1.0 - alpha * alpha) * noise if alpha else noise

    @kernel
    def gamma(self, rng: Generator, shape: float, current: float) -> float:
        """Update a Gamma(shape, rate 1) variate g = d (1 + z / (3 sqrt d))^3, d = shape - 1/3.

        z is nearly standard normal, so Adler's update of it is a proposal that a Metropolis test
        on log w = z^2 / 2 + d log g - g almost always accepts.
        """
        if self.correlation == 0 or shape < _LEAST_SHAPE:
            return draws.gamma(rng, shape)
        uniform = (rng.random() - _PLAIN_SHARE) * (1.0 / (1.0 - _PLAIN_SHARE))
        if uniform < 0:
            return draws.gamma(rng, shape)
        d = shape - 1.0 / 3.0
        reach, log_root = 3.0 * math.sqrt(d), math.log(current / d) * (1.0 / 3.0)
        z = reach * (math.exp(log_root) - 1.0)
        new_z = self.normal(rng, z)
        t = new_z / reach
        if not t > -1:
            return current
        proposal = d * (1.0 + t) ** 3
        # log w peaks at z = 0, and falls from there by no more than this.
        if 0.75 * d * t**4 < (1.0 - uniform) * min(1.0, 1.0 + t):
            return proposal
        gain = 0.5 * (new_z**2 - z**2) + 3.0 * d * (math.log1p(t) - log_root) - (proposal - current)
        return proposal if uniform < math.exp(gain) else current

    @kernel
    def dirichlet(self, rng: Generator, concentration: Floats, weights: Floats) -> None:
        """Update `weights` (K) through the independent gammas of which they are the shares."""
        scale, total = 0.0, 0.0
        if self.correlation != 0:
            for k in range(len(weights)):
                scale += concentration[k]
            scale = draws.gamma(rng, scale)
        for k in range(len(weights)):
            weights[k] = self.gamma(rng, concentration[k], scale * weights[k])
            total += weights[k]
        for k in range(len(weights)):
            weights[k] /= total

    @kernel
    def inverse_wishart(
        self, rng: Generator, nu: float, whitener: Floats, lower: Floats, column: Floats
    ) -> None:
        """Turn the Cholesky factor C (D, D) of a scale matrix into that of the next draw.

        Bartlett's decomposition in reverse order: B' B ~ Wishart(nu, I) for lower B with
        B[i, i]^2 ~ chi2(nu - D + 1 + i) and standard normals below, so the factor is C B^-1.
        The current draw L L' has B = L^-1 C, where `whitener` is L^-1. `column` (D) is scratch.
        """
        size = len(lower)
        for j in range(size - 1, -1, -1):
            for k in range(j + 1, size):
                current = 0.0
                for m in range(j, k + 1):
                    current += whitener[k, m] * lower[m, j]
                column[k] = self.normal(rng, current)
            half_square = 0.5 * (whitener[j, j] * lower[j, j]) ** 2
            half_square = self.gamma(rng, 0.5 * (nu - size + 1 + j), half_square)
            inverse = 1.0 / math.sqrt(2.0 * half_square)
            for i in range(j, size):
                value = lower[i, j]
                for k in range(j + 1, i + 1):
                    value -= lower[i, k] * column[k]
                lower[i, j] = value * inverse
