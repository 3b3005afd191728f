"""Variational Bayes for a factor model whose factors' scales are learned."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from pplatent._blocks.priors.relevance import Relevance
from pplatent._families.factor.definition import FactorDefinition
from pplatent._families.factor.passes import Statistics
from pplatent._families.factor.prior import Prior
from pplatent._families.factor.variational import FactorApproximation, loadings_scatter
from pplatent._numerics.arrays import Floats
from pplatent._numerics.conjugates import Gaussian, inverse, log_determinant


class ScaledApproximation(FactorApproximation):
    """Lambda's factor is always the best one, InverseWishart(nu + D, M), at M = I + E V'V.

    The terms that it shares with the loadings then add up to the matrix t's log density at that M.
    """

    factors = f"an inverse Wishart for the factors' scales, {FactorApproximation.factors}"

    def __init__(self, family: FactorDefinition, statistics: Statistics, prior: Prior) -> None:
        scores = statistics.scores
        relevance = Relevance.of(scores.coefficients, scores.rows.unit, family.prior["loadings"])
        precision = prior.precision.copy()
        precision[:-1] += relevance.weights
        super().__init__(family, statistics, replace(prior, precision=precision))
        self._weights = relevance.weights[: len(self._rows.unit)]
        self._power, self._constant = relevance.power, relevance.constant

    def _excess(self, scatter: Floats) -> Floats:
        """The log of the matrix t over the normal prior that the plain approximation assumes."""
        volume = log_determinant(np.eye(self.family.count) + scatter)
        return self._constant + (np.linalg.trace(scatter) - self._power * volume) / 2

    def _coefficients_divergence(self, coefficients: Gaussian) -> float:
        scatter = loadings_scatter(coefficients, self._weights)
        return super()._coefficients_divergence(coefficients) - float(self._excess(scatter))

    def _inverse_scales(self, coefficients: Gaussian) -> Floats:
        """E Lambda^-1."""
        scatter = loadings_scatter(coefficients, self._weights)
        return self._power * inverse(np.eye(self.family.count) + scatter)

    def _prior_precision(self, coefficients: Gaussian) -> Floats:
        precision = super()._prior_precision(coefficients)
        precision[:, :-1, :-1] = self._weights[:, None, None] * self._inverse_scales(coefficients)
        return precision

    def _stretching(
        self, coefficients: Gaussian, rows: float, scatter: Floats
    ) -> tuple[float, Floats, Floats]:
        """Lambda moves with the loadings, as in `Expansion`."""
        volume = rows + self._power - len(self._weights)
        return volume, scatter + self._inverse_scales(coefficients), 0 * scatter

    def _draw_coefficients(
        self, coefficients: Gaussian, size: int, rng: Generator
    ) -> tuple[Floats, Floats]:
        drawn, ratios = super()._draw_coefficients(coefficients, size, rng)
        loadings = drawn[..., :-1]
        return drawn, ratios + self._excess((loadings.mT * self._weights) @ loadings)

    def neighbours(self, q: Floats) -> Iterator[Floats]:
        """A sparse q without its weakest factor, and with a spare one revived on the next axis."""
        family = self.family
        if not family.is_sparse:
            return
        values = family.layout.split(self.centre(q))
        active = int(family.effective_sizes(self.centre(q)[None])[0])
        noise_sd = np.sqrt(values["noise_variance"]).reshape(-1, 1)
        axes = np.linalg.svd(values["loadings"] / noise_sd, full_matrices=False)[2].T
        principal = self._rows.unit[:, None] * family.axes.loadings
        for loadings, count in (values["loadings"] @ axes, active - 1), (principal, active + 1):
            if 0 <= count <= family.count:
                kept = loadings * (np.arange(family.count) < count)
                yield self.around(family.layout.join(values | {"loadings": kept}))
