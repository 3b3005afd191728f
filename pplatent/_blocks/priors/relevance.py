"""The learned scales of the factors, in a form that leaves rotations a symmetry.

The rows of V = loadings / sigma are N(0, Lambda), with Lambda ~ InverseWishart(nu, I). Along
Lambda's own axes that is a prior with a variance for each factor: automatic relevance
determination. With Lambda integrated out, V is matrix t.
"""

import math

import numpy as np
from numpy.random import Generator

from pplatent._blocks.parameter import Numbers
from pplatent._blocks.priors.matrix_t import log_constant
from pplatent._jit.lanes import LANES, load, spread, store, total
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, linalg, padded
from pplatent._numerics.arrays import Floats, aligned_zeros


class Relevance(Struct):
    """log p = constant - power log |I + V'V| / 2 + volume log |V'V| / 2, with power = nu + D.

    Under a normal prior on the loadings, `power` and every array but the scratch are zero.

    coefficients          (K + 1, padded D): the loadings over their columns' units, transposed, and
                          a last row that is ignored
    volume                0 for the density of V. With D it is the density of V's direction and of
                          log V'V, whose mode, unlike V's, does not shrink by N / (N + D)
    weights (padded D)    1 / sigma^2, in the same units
    lower, bare (K, K)    the Cholesky factors of I + V'V and of V'V
    precision (K, K)      a draw of Lambda^-1, or its expectation
    barrier (K, K)        volume (V'V)^-1
    """

    coefficients: Floats
    weights: Floats
    power: float
    volume: float
    constant: float
    lower: Floats
    bare: Floats
    precision: Floats
    barrier: Floats
    root: Floats
    slope: Floats

    @classmethod
    def of(
        cls,
        coefficients: Floats,
        unit: Floats,
        given: Numbers | None,
        polar: bool = False,
    ) -> "Relevance":
        """`given` are the numbers of the loadings' prior, or None if it is to be ignored."""
        count, wide = len(coefficients) - 1, coefficients.shape[1]
        weights, numbers = aligned_zeros(wide), (0.0, 0.0, 0.0)
        if given is not None and "nu" in given:
            nu, size = float(given["nu"]), len(unit)
            weights[:size] = (unit / given["sigma"][:, 0]) ** 2
            numbers = nu + size, size * polar, log_constant(nu, size, count)
        scratch = *np.zeros((5, count, count)), aligned_zeros(count + 1, wide)
        return cls(coefficients, weights, *numbers, *scratch)

    @classmethod
    def alone(
        cls, shape: tuple[int, ...], given: Numbers | None, polar: bool = False
    ) -> "Relevance":
        """With `coefficients` of its own, in the data's units, for `read` to fill."""
        workspace = aligned_zeros(shape[1] + 1, padded.width_for(shape[0]))
        return cls.of(workspace, np.ones(shape[0]), given, polar)

    @kernel
    def read(self, loadings: Floats) -> float:
        """`log_prior` of a flattened (D, K) matrix."""
        count = len(self.lower)
        for d in range(len(loadings) // count if self.power else 0):
            for k in range(count):
                self.coefficients[k, d] = loadings[d * count + k]
        return self.log_prior()

    @kernel
    def log_density(self, loadings: Floats, gradient: Floats) -> float:
        value, count = self.read(loadings), len(self.lower)
        if len(gradient):
            self.expect()
        for d in range(len(gradient) // count):
            for k in range(count):
                gradient[d * count + k] += self.slope[k, d]
        return value

    @kernel
    def log_prior(self) -> float:
        """At the `coefficients`. `draw` and `expect` go by the factors that it leaves."""
        if self.power == 0:
            return 0.0
        coefficients, lower, count = self.coefficients, self.lower, len(self.lower)
        for i in range(count):
            for j in range(i + 1):
                running = spread(0.0)
                for d in range(0, len(self.weights), LANES):
                    weighted = load(self.weights, (d,)) * load(coefficients, (i, d))
                    running += weighted * load(coefficients, (j, d))
                self.bare[i, j] = total(running)
                lower[i, j] = self.bare[i, j] + (i == j)
        linalg.cholesky(lower, lower, count)
        value = self.constant - self.power * linalg.log_diagonal(lower, count)
        if self.volume != 0:
            linalg.cholesky(self.bare, self.bare, count)
            value += self.volume * linalg.log_diagonal(self.bare, count)
        return value if math.isfinite(value) else -math.inf

    @kernel
    def draw(self, rng: Generator) -> None:
        """Lambda^-1 ~ Wishart(power, (I + V'V)^-1)."""
        if self.power == 0:
            return
        draws.wishart(rng, self.power, self.lower, self.root[0], self.precision)
        self._set_slope()

    @kernel
    def expect(self) -> None:
        """Lambda^-1 takes its expectation, which makes `slope` the gradient of `log_prior`."""
        if self.power == 0:
            return
        self._invert(self.lower, self.power, self.precision)
        if self.volume != 0:
            self._invert(self.bare, self.volume, self.barrier)
        self._set_slope()

    @kernel
    def _invert(self, lower: Floats, factor: float, out: Floats) -> None:
        """out = factor (L L')^-1."""
        linalg.invert_lower(lower, self.root, len(out))
        linalg.transpose_times_lower(self.root, out, len(out))
        for i in range(len(out)):
            for j in range(len(out)):
                out[i, j] *= factor

    @kernel
    def _set_slope(self) -> None:
        """slope (K + 1, padded D) = (barrier - precision) W' diag(weights), then zeros."""
        coefficients, count = self.coefficients, len(self.root)
        for d in range(0, len(self.weights), LANES):
            for i in range(count):
                value = spread(0.0)
                for j in range(count):
                    net = self.barrier[i, j] - self.precision[i, j]
                    value += net * load(coefficients, (j, d))
                store(self.slope, (i, d), value * load(self.weights, (d,)))
