"""Variational Bayes for probabilistic PCA and factor analysis, in the rows' units."""

import numpy as np
from numpy.random import Generator

from pplatent._blocks.variational_noise import NoiseFactor
from pplatent._families.factor.definition import FactorDefinition
from pplatent._families.factor.passes import Statistics
from pplatent._families.factor.prior import Prior
from pplatent._families.factor.uncertain import UncertainPass
from pplatent._model.variational import Approximation
from pplatent._numerics.arrays import Floats
from pplatent._numerics.conjugates import Gaussian, InverseWishart, inverse
from pplatent._numerics.layout import Layout


class FactorApproximation(Approximation[FactorDefinition]):
    """q holds each column's `coefficients` (loadings, then intercept) with their `spread`, and
    `noise` = 1 / E[1 / psi]. The noise's degrees of freedom are the same after any update.
    """

    factors = (
        "a Gaussian for each column's loadings and intercept, an inverse gamma for each noise "
        "variance, and a Gaussian for each row's scores"
    )

    def __init__(self, family: FactorDefinition, statistics: Statistics, prior: Prior) -> None:
        super().__init__(family)
        self.statistics, self._pass = statistics, UncertainPass.of(statistics)
        self._rows, size, count = statistics.scores.rows, len(family.table.columns), family.count
        self._coefficients = Gaussian(prior.mean[:, :size].T, 1 / prior.precision[:, :size].T)
        self._seen = self._pooled(self._rows.seen[:size])
        # The same, unless these rows are only a part of the table.
        cells = self._pooled(family.table.summary.weight)
        self._noise = NoiseFactor(prior.power, prior.scale, prior.rate, cells)
        self._triangle = np.tril_indices(count + 1)
        self._layout = Layout(
            {
                "coefficients": (size, count + 1),
                "spread": (size, count + 1, count + 1),
                "noise": (family.width,),
            }
        )

    @property
    def units(self) -> Floats:
        return np.ones(self._layout.size)

    def _pooled(self, by_column: Floats) -> Floats:
        return by_column.reshape(self.family.width, -1).sum(axis=1)

    def _join(self, coefficients: Gaussian, noise: Floats) -> Floats:
        return np.concatenate([coefficients.mean.ravel(), coefficients.covariance.ravel(), noise])

    def split(self, q: Floats) -> tuple[Gaussian, InverseWishart]:
        coefficients, spread, noise = self._layout.split(q).values()
        return Gaussian(coefficients, spread), self._noise.at(noise)

    def divergence(self, q: Floats) -> float:
        coefficients, noise = self.split(q)
        return self._coefficients_divergence(coefficients) + self._noise.divergence(noise)

    def _coefficients_divergence(self, coefficients: Gaussian) -> float:
        return coefficients.divergence(self._coefficients)

    def expect(self, q: Floats) -> float:
        (coefficients, spread, noise), scores = (
            self._layout.split(q).values(),
            self.statistics.scores,
        )
        size, (i, j) = len(coefficients), self._triangle
        scores.coefficients[:, :size], scores.noise[:size] = coefficients.T, noise
        self._pass.uncertainties[:, : len(i)] = spread[:, i, j] / noise[:, None]
        return self._pass.expect() - float(self._seen @ self.split(q)[1].log_excess) / 2

    def _unpacked(self, packed: Floats) -> Floats:
        i, j = self._triangle
        matrices = np.empty((*packed.shape[:-1], i[-1] + 1, i[-1] + 1))
        matrices[..., i, j] = matrices[..., j, i] = packed[..., : len(i)]
        return matrices

    def _prior_precision(self, coefficients: Gaussian) -> Floats:
        """(D, K + 1, K + 1), which a hierarchical prior bases on the current coefficients."""
        return np.eye(self.family.count + 1) / self._coefficients.covariance[:, None]

    def update(self, q: Floats) -> Floats:
        """The coefficients given the old noise, the noise given them, then a change of basis."""
        (old, noise), statistics = self.split(q), self.statistics
        size, precision, tightness = len(old.mean), noise.mean_precision, self._prior_precision(old)
        gram = self._unpacked(
            statistics.shared + (statistics.partial if len(statistics.partial) else 0)
        )
        cross = statistics.cross[:, :size].T
        spread = inverse(precision * gram + tightness)
        linear_term = np.matvec(tightness, self._coefficients.mean - old.mean)
        shift = np.matvec(spread, precision[:, 0] * cross + linear_term)
        squares = statistics.squares[:size] + (gram * spread).sum(axis=(1, 2))
        squares += np.vecdot(shift, np.matvec(gram, shift) - 2 * cross)
        variances = self._noise.best(self._pooled(squares))
        return self._join(self._rebased(Gaussian(old.mean + shift, spread)), variances)

    def _rebased(self, coefficients: Gaussian) -> Gaussian:
        """Scores s -> T s and coefficients -> T^-T coefficients, if that raises the ELBO.

        No residual changes, so only the priors and entropies judge it. T centres the scores, and
        maps them by the symmetric A that maximises
        volume log |A| - tr(A G A') / 2 - tr(A^-T Q A^-1) / 2, where G is their scatter.
        """
        gram, count = self._unpacked(self.statistics.gram), self.family.count
        rows, offset = gram[-1, -1], gram[:-1, -1] / gram[-1, -1]
        scatter = gram[:-1, :-1] - rows * np.outer(offset, offset)
        volume, scatter, penalty = self._stretching(coefficients, rows, scatter)
        root = np.linalg.cholesky(scatter)
        sizes, axes = np.linalg.eigh(root.T @ penalty @ root)
        half = np.linalg.solve(root.T, axes) * np.sqrt(
            (volume + np.sqrt(volume**2 + 4 * sizes)) / 2
        )
        left, stretches, _ = np.linalg.svd(half)
        mapping = np.eye(count + 1)
        mapping[:-1, :-1] = (left * stretches) @ left.T
        mapping[:-1, -1] = -mapping[:-1, :-1] @ offset
        back = np.linalg.inv(mapping)
        spread = back.T @ coefficients.covariance @ back
        moved = Gaussian(coefficients.mean @ back, (spread + spread.mT) / 2)
        gain = rows * np.log(stretches).sum()
        gain -= np.trace((mapping @ gram @ mapping.T - gram)[:-1, :-1]) / 2
        gain += self._coefficients_divergence(coefficients) - self._coefficients_divergence(moved)
        return moved if gain > 0 else coefficients

    def _stretching(
        self, coefficients: Gaussian, rows: float, scatter: Floats
    ) -> tuple[float, Floats, Floats]:
        """The volume, G and Q of `_rebased`; exact if the prior treats all factors alike."""
        weights = (1 / self._coefficients.covariance[:, :-1]).mean(axis=1)
        return rows - len(weights), scatter, loadings_scatter(coefficients, weights)

    def around(self, parameters: Floats) -> Floats:
        scores, size = self.statistics.scores, len(self._rows.centre)
        scores.read(parameters)
        identity, noise = np.eye(self.family.count + 1), scores.noise[:size]
        spread = (noise / (self._rows.seen[:size] + 1))[:, None, None] * identity
        return self._join(
            Gaussian(scores.coefficients[:, :size].T, spread), noise[: self.family.width]
        )

    def _in_data_units(self, coefficients: Floats, noise: Floats) -> Floats:
        centre, unit, batch = self._rows.centre, self._rows.unit, coefficients.shape[:-2]
        values = {
            "intercept": centre + unit * coefficients[..., -1],
            "loadings": unit[:, None] * coefficients[..., :-1],
            "noise_variance": (unit[: self.family.width] ** 2 * noise).reshape(
                batch + self.family.layout.shapes["noise_variance"]
            ),
        }
        return self.family.layout.join(values, batch)

    def centre(self, q: Floats) -> Floats:
        coefficients, _, noise = self._layout.split(q).values()
        return self._in_data_units(coefficients, noise)

    def draw(self, q: Floats, size: int, rng: Generator) -> tuple[Floats, Floats]:
        coefficients, noise = self.split(q)
        drawn, ratios = self._draw_coefficients(coefficients, size, rng)
        variances, more = self._noise.draw(noise, size, rng)
        return self._in_data_units(drawn, variances), ratios + more

    def _draw_coefficients(
        self, coefficients: Gaussian, size: int, rng: Generator
    ) -> tuple[Floats, Floats]:
        return coefficients.draw(self._coefficients, size, rng)


def loadings_scatter(coefficients: Gaussian, weights: Floats) -> Floats:
    """E sum_d weight_d w_d w_d', (K, K)."""
    loadings = coefficients.mean[:, :-1]
    uncertainty = np.tensordot(weights, coefficients.covariance[:, :-1, :-1], 1)
    return (loadings.T * weights) @ loadings + uncertainty
