"""The noise variances' factor of q: inverse gammas, under either kind of prior."""

import math

import numpy as np
from numpy.random import Generator
from scipy.special import gammaln

from pplatent._numerics.arrays import Floats
from pplatent._numerics.conjugates import InverseWishart

# An inverse gamma needs over two degrees of freedom to have a mean.
_LEAST_FREEDOM = 3.0


class NoiseFactor:
    """The default prior is exp(constant - rate psi / 2) times an inverse gamma's formula at the
    shape -1/2. That last factor is not conjugate, but its expectation under q has a closed form.
    """

    def __init__(self, power: Floats, scale: Floats, rate: Floats, cells: Floats) -> None:
        """log prior = constant - (power log psi + scale / psi + rate psi) / 2."""
        self._conjugate = InverseWishart(power - 2, scale[:, None, None])
        self._rate, self._nu, self._constant = rate, power - 2 + cells, 0.0
        self._power, self._mean_rate = self._nu, rate
        if rate.any():
            self._nu = np.maximum(self._nu, _LEAST_FREEDOM)
            self._mean_rate = rate * self._nu / (self._nu - 2)
            product = rate * scale
            terms = np.sqrt(product) + np.log(product / (4 * math.pi)) / 2 + gammaln(-0.5)
            self._constant = float(terms.sum())

    def at(self, noise: Floats) -> InverseWishart:
        """The factor whose 1 / E[1 / psi] is `noise`."""
        return InverseWishart(self._nu, (self._nu * noise)[:, None, None])

    def divergence(self, q: InverseWishart) -> float:
        penalty = float(self._mean_rate @ (q.scale.ravel() / q.nu)) / 2
        return q.divergence(self._conjugate) + penalty - self._constant

    def divergence_slopes(self, noise: Floats) -> Floats:
        """The gradient of `divergence(at(noise))`."""
        nu, scale = self._conjugate.nu, self._conjugate.scale.ravel()
        return ((nu - scale / noise) / noise + self._mean_rate) / 2

    def best(self, squares: Floats) -> Floats:
        """The best `noise`, for the expected sums of squared residuals."""
        scale = self._conjugate.scale.ravel() + squares
        return 2 * scale / (self._power + np.sqrt(self._power**2 + 4 * self._mean_rate * scale))

    def draw(self, q: InverseWishart, size: int, rng: Generator) -> tuple[Floats, Floats]:
        """Variances (S, width), and log prior - log q at each draw."""
        matrices, ratios = q.draw(self._conjugate, size, rng)
        variances = matrices[..., 0, 0]
        return variances, ratios + self._constant - variances @ self._rate / 2
