"""Mean-field variational Bayes, for noisy sources that are too many for an exact likelihood.

q has a Gaussian for each column's coefficients, an inverse gamma for each noise variance, and a
factor for each source's mixture component. A row's sources stay correlated, which avoids most of a
fully factorised q's pull towards an orthogonal mixing matrix. The intervals are still far too
narrow, because q does not let the sources and the mixing matrix move together.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from pplatent._blocks.variational_noise import NoiseFactor
from pplatent._families.ica.ascent import Curvature, QuasiNewton
from pplatent._families.ica.family import ICAFamily
from pplatent._families.ica.marginal import Marginal
from pplatent._families.ica.prior import CoefficientPrior
from pplatent._families.ica.uncertain import UncertainMarginal
from pplatent._model.variational import Approximation
from pplatent._numerics.arrays import Floats
from pplatent._numerics.conjugates import Gaussian, inverse, log_determinant
from pplatent._numerics.layout import Layout

# The centre climbs until a step adds only this share to its gain, since the spreads will change.
_ENOUGH, _MOST_STEPS = 1e-3, 40
_EPSILON = 1e-15


class NoisyApproximation(Approximation[ICAFamily]):
    """q starts with a `centre`, laid out as the parameters are, whose noise is 1 / E[1 / noise].

    The `uncertainties` and `messages` of `UncertainMarginal` follow.

    An update is a sweep over the spreads, and then a climb of the centre by the point fits' steps.
    Those turn and stretch the sources, which sweeps alone would do at a crawl.

    Coefficients (D, K + 1) are the mixing matrix, with the intercept as its last column.
    """

    factors = (
        "a Gaussian for each column's mixing and intercept, an inverse gamma for each noise "
        "variance, and for each row a factor for each source's mixture component, and Gaussian "
        "sources"
    )

    def __init__(
        self, family: ICAFamily, marginal: Marginal, curvature: Callable[[], Curvature]
    ) -> None:
        super().__init__(family)
        self._pass, table, given = UncertainMarginal.of(marginal), family.table, family.prior
        self._curvature, self._cells = curvature, (cells := table.weights @ ~np.isnan(table.values))
        self.layout = Layout(
            {
                "centre": (family.layout.size,),
                "uncertainties": self._pass.uncertainties.shape,
                "messages": self._pass.messages.shape,
            }
        )
        self._prior, noise = CoefficientPrior.of(given), family.noise_prior
        self._noise = NoiseFactor(-2 * noise.power, 2 * noise.scale, 2 * noise.rate, cells)
        self._excess = float(cells @ self._noise.at(noise.scale).log_excess) / 2
        self._expected, self._slopes = math.nan, np.zeros(self.layout.size)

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
        return _EPSILON * float(self._cells @ (self.family.unit**2 / self._split(q)[1]))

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
        units[: self.family.layout.size] = self._join(coefficients, unit**2)
        self.layout.split(units)["messages"][:] = np.inf  # they follow the rest
        return units

    def centre(self, q: Floats) -> Floats:
        return q[: self.family.layout.size].copy()

    def draw(self, q: Floats, size: int, rng: Generator) -> tuple[Floats, Floats]:
        coefficients, ratios = self._draw_coefficients(q, size, rng)
        noise, more = self._noise.draw(self._noise.at(self._split(q)[1]), size, rng)
        return self._join(coefficients, noise), ratios + more

    def _coefficients(self, q: Floats) -> Gaussian:
        mean, noise = self._split(q)
        return Gaussian(mean, noise[:, None, None] * self.layout.split(q)["uncertainties"])

    def _tangent(self, own: Gaussian) -> tuple[Floats, float]:
        """The precisions (D, K + 1, K + 1) of the Gaussian that bounds the prior best under `own`,
        and the bound on E log prior. By Jensen's inequality, a matrix t's takes E A'A for A'A.
        """
        prior, count = self._prior, self.family.count
        gram = np.eye(count) + prior.gram(own.mean[:, :-1])
        gram += np.tensordot(prior.weights, own.covariance[:, :-1, :-1], 1)
        precisions = np.eye(count + 1) * prior.precision[:, None]
        precisions[:, :-1, :-1] += prior.exponent * prior.weights[:, None, None] * inverse(gram)
        squares = (prior.precision * (own.variances + (own.mean - prior.mean) ** 2)).sum()
        penalty = float(squares + prior.exponent * log_determinant(gram))
        return precisions, prior.constant - penalty / 2

    def _add_prior(self, q: Floats, slopes: Floats) -> float:
        own, noise = self._coefficients(q), self._split(q)[1]
        precisions, expected = self._tangent(own)
        room = own.mean.shape[1] - (precisions * own.covariance).sum(axis=(1, 2))
        linear_terms = np.matvec(precisions, self._prior.mean - own.mean)
        self._add_to_centre(slopes, linear_terms, room / (2 * noise))
        return expected + own.entropy

    def _add_rows(self, q: Floats, slopes: Floats) -> float:
        centre, self._pass.uncertainties[:], self._pass.messages[:] = self.layout.split(q).values()
        gradient = np.zeros_like(centre)
        value = self._pass.with_gradient(centre, gradient)
        slopes[: len(centre)] += gradient
        return value

    def sweep(self, q: Floats) -> Floats:
        """The coefficients given the old noise, then the noise given them.

        By Fisher's identity, the gradient holds the residuals' squares and products with (s, 1).
        """
        (mean, noise), (linear_terms, noise_slopes) = self._split(q), self._split(self._slopes)
        gram, prior = self._pass.shared.sum(axis=-1) - self._pass.unseen, self._prior
        gram += np.tril(gram, -1).mT
        tightness = self._tangent(self._coefficients(q))[0]
        covariance = inverse(gram / noise[:, None, None] + tightness)
        shift = np.matvec(covariance, linear_terms + np.matvec(tightness, prior.mean - mean))
        squares = noise * (self._cells + 2 * noise * noise_slopes)
        squares += np.vecdot(shift, np.matvec(gram, shift) - 2 * noise[:, None] * linear_terms)
        squares += (gram * covariance).sum(axis=(1, 2))
        noise = self._noise.best(squares)
        return self.layout.join(
            {
                "centre": self._join(mean + shift, noise),
                "uncertainties": covariance / noise[:, None, None],
                "messages": self._pass.replies,
            }
        )

    def around(self, parameters: Floats) -> Floats:
        """A pair's sides start even, and a mixture of scales at its mean square."""
        uncertainties = np.eye(self.family.count + 1) / (self._cells + 1)[:, None, None]
        messages = np.array([[s.heavy * s.mixture.variance] for s in self.family.shapes])
        return self.layout.join(
            {"centre": parameters, "uncertainties": uncertainties, "messages": messages}
        )

    def _draw_coefficients(self, q: Floats, size: int, rng: Generator) -> tuple[Floats, Floats]:
        own = self._coefficients(q)
        white = rng.standard_normal((size, *own.mean.shape))
        drawn = own.mean + np.matvec(np.linalg.cholesky(own.covariance), white)
        surprise = own.entropy + (white**2 - 1).sum(axis=(1, 2)) / 2
        return drawn, self._prior.log_density(drawn) + surprise
