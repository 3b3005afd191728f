"""Variational Bayes with sensor noise, where every factor is conjugate."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from pplatent._families.ica.ascent import Curvature
from pplatent._families.ica.family import ICAFamily
from pplatent._families.ica.marginal import Marginal
from pplatent._families.ica.uncertain import UncertainMarginal
from pplatent._families.ica.variational import ICAApproximation
from pplatent._numerics.arrays import Floats
from pplatent._numerics.conjugates import Gaussian, inverse, log_determinant


class NoisyApproximation(ICAApproximation):
    """Beside its centre, q holds the `doubts` and `messages` of `UncertainMarginal`."""

    def __init__(
        self, family: ICAFamily, marginal: Marginal, curvature: Callable[[], Curvature]
    ) -> None:
        self._pass, table = UncertainMarginal.of(marginal), family.table
        spreads = {"doubts": self._pass.doubts.shape, "messages": self._pass.messages.shape}
        super().__init__(family, curvature, table.weights @ ~np.isnan(table.values), spreads)

    @property
    def factors(self) -> str:
        return (
            "a Gaussian for each column's mixing and intercept, an inverse gamma for each noise "
            "variance, and "
        ) + (
            "for each row a factor for each source's mixture component, and Gaussian sources"
            if self._pass.messages.size
            else "one joint factor for each row's sources and mixture components"
        )

    @property
    def units(self) -> Floats:
        units = super().units
        self.layout.split(units)["messages"][:] = np.inf  # they follow the rest
        return units

    def _coefficients(self, q: Floats) -> Gaussian:
        mean, noise = self._split(q)
        return Gaussian(mean, noise[:, None, None] * self.layout.split(q)["doubts"])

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
        pulls = np.matvec(precisions, self._prior.mean - own.mean)
        self._add_to_centre(slopes, pulls, room / (2 * noise))
        return expected + own.entropy

    def _add_rows(self, q: Floats, slopes: Floats) -> float:
        centre, self._pass.doubts[:], self._pass.messages[:] = self.layout.split(q).values()
        gradient = np.zeros_like(centre)
        value = self._pass.with_gradient(centre, gradient)
        slopes[: len(centre)] += gradient
        return value

    def sweep(self, q: Floats) -> Floats:
        """The coefficients given the old noise, then the noise given them.

        By Fisher's identity, the gradient holds the residuals' squares and products with (s, 1).
        """
        (mean, noise), (pulls, noise_slopes) = self._split(q), self._split(self._slopes)
        gram, prior = self._pass.shared.sum(axis=-1) - self._pass.unseen, self._prior
        gram += np.tril(gram, -1).mT
        tightness = self._tangent(self._coefficients(q))[0]
        covariance = inverse(gram / noise[:, None, None] + tightness)
        shift = np.matvec(covariance, pulls + np.matvec(tightness, prior.mean - mean))
        squares = noise * (self._cells + 2 * noise * noise_slopes)
        squares += np.vecdot(shift, np.matvec(gram, shift) - 2 * noise[:, None] * pulls)
        squares += (gram * covariance).sum(axis=(1, 2))
        noise = self._noise.best(squares)
        return self.layout.join(
            {
                "centre": self._join(mean + shift, noise),
                "doubts": covariance / noise[:, None, None],
                "messages": self._pass.replies,
            }
        )

    def around(self, parameters: Floats) -> Floats:
        """A pair's sides start even, and a mixture of scales at its mean square."""
        doubts = np.eye(self.family.count + 1) / (self._cells + 1)[:, None, None]
        messages = np.array([[s.heavy * s.mixture.variance] for s in self.family.shapes])
        return self.layout.join({"centre": parameters, "doubts": doubts, "messages": messages})

    def _draw_coefficients(self, q: Floats, size: int, rng: Generator) -> tuple[Floats, Floats]:
        own = self._coefficients(q)
        white = rng.standard_normal((size, *own.mean.shape))
        drawn = own.mean + np.matvec(np.linalg.cholesky(own.covariance), white)
        surprise = own.entropy + (white**2 - 1).sum(axis=(1, 2)) / 2
        return drawn, self._prior.log_density(drawn) + surprise
