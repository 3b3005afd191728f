"""What variational Bayes shares between the noise-free and the noisy model."""

import math
from abc import abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from pplatent._families.ica.ascent import Curvature, QuasiNewton
from pplatent._families.ica.family import ICAFamily
from pplatent._families.ica.prior import CoefficientPrior, NoisePrior
from pplatent._families.variational import Approximation
from pplatent._families.variational_noise import NoiseFactor
from pplatent._numerics.arrays import Floats
from pplatent._numerics.layout import Layout

# The centre climbs until a step adds only this share to its gain, since the spreads will change.
_ENOUGH, _MOST_STEPS = 1e-3, 40
_EPSILON = 1e-15


class ICAApproximation(Approximation[ICAFamily]):
    """q starts with a `centre`, laid out as the parameters are, whose noise is 1 / E[1 / noise].

    An update is a sweep over the spreads, and then a climb of the centre by the point fits' steps.
    Those turn and stretch the sources, which sweeps alone would do at a crawl.

    Coefficients (D, K + 1) are the mixing matrix, with the intercept as its last column.
    """

    def __init__(
        self,
        family: ICAFamily,
        curvature: Callable[[], Curvature],
        cells: Floats,
        spreads: dict[str, tuple[int, ...]],
    ) -> None:
        """`cells` is the weight of the residuals behind each noise variance."""
        super().__init__(family)
        self._curvature, self._cells, given = curvature, cells, family.prior
        self.layout = Layout({"centre": (family.layout.size,)} | spreads)
        self._prior, noise = CoefficientPrior.of(given), NoisePrior.of(given)
        self._noise = NoiseFactor(2 * noise.power, 2 * noise.scale, 2 * noise.rate, cells)
        self._excess = float(cells @ self._noise.at(noise.scale).log_excess) / 2
        self._expected, self._slopes = math.nan, np.zeros(self.layout.size)

    @abstractmethod
    def _add_rows(self, q: Floats, slopes: Floats) -> float:
        """`expect`, as if E log noise were the log of the centre's. It adds to the gradient."""

    @abstractmethod
    def _add_prior(self, q: Floats, slopes: Floats) -> float:
        """The coefficients' E log prior - E log q, likewise."""

    @abstractmethod
    def sweep(self, q: Floats) -> Floats:
        """A q that is no worse, after `expect(q)`."""

    @abstractmethod
    def _draw_coefficients(self, q: Floats, size: int, rng: Generator) -> tuple[Floats, Floats]: ...

    def _split(self, vector: Floats) -> tuple[Floats, Floats]:
        """A copy of the centre's coefficients, and a view of its noise."""
        intercept, mixing, noise = self.family.split(vector[: self.family.layout.size])
        return np.column_stack([mixing, intercept]), noise

    def _join(self, coefficients: Floats, noise: Floats) -> Floats:
        mixing = coefficients[..., :-1].reshape(*coefficients.shape[:-2], -1)
        return np.concatenate([coefficients[..., -1], mixing, noise], axis=-1)

    def _add_to_centre(self, slopes: Floats, coefficients: Floats, noise: Floats) -> None:
        slopes[: self.family.layout.size] += self._join(coefficients, noise)

    def _add_priors(self, q: Floats, slopes: Floats) -> float:
        noise = self._split(q)[1]
        if not (noise > 0).all():
            return -math.inf
        self._split(slopes)[1][:] -= self._noise.divergence_slopes(noise)
        return self._add_prior(q, slopes) - self._noise.divergence(self._noise.at(noise))

    def divergence(self, q: Floats) -> float:
        return -self._add_priors(q, np.zeros_like(q))

    def expect(self, q: Floats) -> float:
        self._slopes[:] = 0
        self._expected = self._add_rows(q, self._slopes) - self._excess
        return self._expected

    def elbo(self, q: Floats, slopes: Floats) -> float:
        """With its gradient in the centre, at least."""
        slopes[:] = 0
        try:
            value = self._add_priors(q, slopes) - self._excess
            return value + self._add_rows(q, slopes) if math.isfinite(value) else -math.inf
        except np.linalg.LinAlgError:
            return -math.inf

    def update(self, q: Floats) -> Floats:
        before, rounding = self._expected - self.divergence(q), self._rounding(q)
        following, after = self._climb(self.sweep(q))
        return q if 0 < before - after < rounding else following

    def _rounding(self, q: Floats) -> float:
        """About the ELBO's rounding error, which a tiny noise magnifies."""
        unit = self.family.unit[: len(self._cells)]
        return _EPSILON * float(self._cells @ (unit**2 / self._split(q)[1]))

    def _climb(self, q: Floats) -> tuple[Floats, float]:
        """Move q's centre, in place. The ELBO is at least the value that is returned."""
        family, centre, slopes = self.family, self.centre(q), np.empty_like(q)

        def elbo(parameters: Floats, gradient: Floats) -> float:
            q[: len(centre)] = parameters
            value = self.elbo(q, slopes)
            gradient[:] = slopes[: len(centre)]
            return value

        shape, floor = (family.size, family.count), np.zeros_like(self._cells)
        newton = QuasiNewton(elbo, self._curvature, shape, family.table.total_weight, floor)
        first = last = newton.step(centre.copy(), centre)
        for _ in range(_MOST_STEPS):
            before, last = last, newton.step(centre.copy(), centre)
            if not last - before > _ENOUGH * (last - first):
                break
        q[: len(centre)] = centre
        return q, last

    @property
    def units(self) -> Floats:
        units, unit = np.ones(self.layout.size), self.family.unit
        coefficients = np.broadcast_to(unit[:, None], self._prior.mean.shape)
        units[: self.family.layout.size] = self._join(coefficients, unit[: len(self._cells)] ** 2)
        return units

    def centre(self, q: Floats) -> Floats:
        return q[: self.family.layout.size].copy()

    def draw(self, q: Floats, size: int, rng: Generator) -> tuple[Floats, Floats]:
        coefficients, ratios = self._draw_coefficients(q, size, rng)
        if not len(self._cells):
            return self._join(coefficients, np.empty((size, 0))), ratios
        noise, more = self._noise.draw(self._noise.at(self._split(q)[1]), size, rng)
        return self._join(coefficients, noise), ratios + more
