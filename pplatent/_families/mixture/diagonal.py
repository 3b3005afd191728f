"""The Gaussian components of a mixture with diagonal or spherical covariances."""

import math

import numpy as np
from numpy.random import Generator

from pplatent._bridge.lanes import LANES, load, spread, store, total
from pplatent._bridge.numba import kernel
from pplatent._bridge.structs import Struct
from pplatent._families.mixture.dense import HALF_LOG_TAU
from pplatent._families.mixture.prior import Prior
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._tables.tiles import TILE, Tiles


class DiagonalGaussians(Struct):
    """The methods of DenseGaussians at O(D) a row. A missing cell simply drops out of the sums.

    means (K, D), covariances (K, C)    views of the current parameters; C is D, or 1 if spherical
    precision, log_sd (K, D)            1 / variance and log sqrt(variance)
    absent, sums, scatter (K, D)        sums of r over gaps, of r * deviation, and of its square
    """

    tiles: Tiles
    means: Floats
    covariances: Floats
    floor: Floats
    precision: Floats
    log_sd: Floats
    deviations: Floats
    absent: Floats
    sums: Floats
    scatter: Floats
    vector: Floats

    @staticmethod
    def n_statistics(n_components: int, size: int) -> int:
        return 3 * n_components * size

    @classmethod
    def of(
        cls, tiles: Tiles, means: Floats, blocks: Floats, floor: Floats, statistics: Floats
    ) -> "DiagonalGaussians":
        sums, scatter, absent = statistics.reshape(3, *means.shape)
        return cls(
            tiles,
            means,
            blocks,
            floor,
            precision=np.zeros(means.shape),
            log_sd=np.zeros(means.shape),
            deviations=aligned_zeros(*means.shape, TILE),
            absent=absent,
            sums=sums,
            scatter=scatter,
            vector=np.zeros(means.shape[1]),
        )

    @kernel
    def factorise(self) -> bool:
        n_components, width = self.covariances.shape
        for k in range(n_components):
            for c in range(width):
                variance = self.covariances[k, c]
                if not self.floor[c] < variance < math.inf:
                    return False
                precision, log_sd = 1.0 / variance, 0.5 * math.log(variance)
                for d in range(c, self.means.shape[1], width):
                    self.precision[k, d], self.log_sd[k, d] = precision, log_sd
        return True

    @kernel
    def log_densities(self, tile: int, k: int, offset: float, out: Floats) -> None:
        values, deviations = self.tiles.values[tile], self.deviations[k]
        mean, precision, n_rows = self.means[k], self.precision[k], self.tiles.rows_in(tile)
        for d in range(len(mean)):
            offset -= self.log_sd[k, d] + HALF_LOG_TAU
        for n in range(0, n_rows, LANES):
            store(out, (n,), spread(offset))
            for d in range(len(mean)):
                store(deviations, (d, n), load(values, (d, n)) - mean[d])
        for run in range(*self.tiles.runs_in(tile)):
            start, stop, gaps = self.tiles.run(tile, run)
            for d in gaps:
                for n in range(start, stop):
                    deviations[d, n] = 0.0
                    out[n] += self.log_sd[k, d] + HALF_LOG_TAU
        for n in range(0, n_rows, LANES):
            distance = spread(0.0)
            for d in range(len(mean)):
                deviation = load(deviations, (d, n))
                distance += precision[d] * deviation * deviation
            store(out, (n,), load(out, (n,)) - 0.5 * distance)

    @kernel
    def gap_variances(self, k: int, gaps: Ints) -> None:
        for a in range(len(gaps)):
            self.vector[a] = 1.0 / self.precision[k, gaps[a]]

    @kernel
    def expect_gaps(self, tile: int, run: int, k: int, shares: Floats) -> None:
        start, stop, gaps = self.tiles.run(tile, run)
        for n in range(start, stop):
            for d in gaps:
                self.absent[k, d] += shares[n]

    @kernel
    def draw_gaps(self, rng: Generator, tile: int, run: int, k: int, copies: Floats) -> None:
        self.expect_gaps(tile, run, k, copies)

    @kernel
    def accumulate(self, tile: int, k: int, shares: Floats) -> None:
        deviations, n_rows = self.deviations[k], self.tiles.rows_in(tile)
        for d in range(len(deviations)):
            first, second = spread(0.0), spread(0.0)
            for n in range(0, n_rows, LANES):
                deviation = load(deviations, (d, n))
                term = load(shares, (n,)) * deviation
                first += term
                second += term * deviation
            self.sums[k, d] += total(first)
            self.scatter[k, d] += total(second)

    @kernel
    def log_prior(self, prior: Prior) -> float:
        value = 0.0
        for k in range(len(self.covariances)):
            for c in range(self.covariances.shape[1]):
                value -= prior.power[k, c] * self.log_sd[k, c]
                value -= 0.5 * prior.floor[k, c] * self.precision[k, c]
            for d in range(self.means.shape[1]):
                value -= 0.5 * prior.precision[k, d] * (self.means[k, d] - prior.mean[k, d]) ** 2
        return value

    @kernel
    def mean_score(self, prior: Prior, k: int) -> None:
        for d in range(self.means.shape[1]):
            pull = prior.precision[k, d] * (prior.mean[k, d] - self.means[k, d])
            self.vector[d] = pull + self.precision[k, d] * self.sums[k, d]

    @kernel
    def move_mean(self, prior: Prior, k: int, count: float, reach: float, noise: Floats) -> None:
        score = self.vector
        self.mean_score(prior, k)
        for d in range(len(score)):
            seen = max(count - self.absent[k, d], 0.0)
            precision = prior.precision[k, d] + seen * self.precision[k, d]
            if precision > 0:  # zero when the likelihood is flat in this mean
                shift = reach * score[d] / precision + noise[d] / math.sqrt(precision)
                self.means[k, d] += shift
                self.scatter[k, d] += shift * (seen * shift - 2.0 * self.sums[k, d])

    @kernel
    def _pool(self, prior: Prior, k: int, c: int, count: float) -> tuple[float, float]:
        """The power and scale of variance (k, c), updated by the cells that it governs."""
        power, scale = prior.power[k, c], prior.scale[k, c]
        for d in range(c, self.means.shape[1], self.covariances.shape[1]):
            power += max(count - self.absent[k, d], 0.0)
            scale += self.scatter[k, d]
        return power, scale

    @kernel
    def maximise_covariances(self, prior: Prior, counts: Floats) -> None:
        for k in range(len(counts)):
            for c in range(self.covariances.shape[1]):
                power, scale = self._pool(prior, k, c, counts[k])
                if power > 1e-9 * counts[k]:  # else the component has seen none of this column
                    self.covariances[k, c] = scale / power

    @kernel
    def draw_covariances(
        self, rng: Generator, update: Overrelaxation, prior: Prior, counts: Floats
    ) -> None:
        """variance ~ InverseGamma(power / 2 - 1, scale / 2)."""
        for k in range(len(counts)):
            for c in range(self.covariances.shape[1]):
                power, scale = self._pool(prior, k, c, counts[k])
                current = 0.5 * scale / self.covariances[k, c]
                self.covariances[k, c] = 0.5 * scale / update.gamma(rng, 0.5 * power - 1.0, current)

    @kernel
    def covariance_score(self, prior: Prior, counts: Floats, unit: Floats, out: Floats) -> None:
        width = self.covariances.shape[1]
        for k in range(len(counts)):
            for c in range(width):
                power, scale = self._pool(prior, k, c, counts[k])
                out[k * width + c] = 0.5 * (scale * self.precision[k, c] - power)

    @kernel
    def constrain(self, free: Floats, unit: Floats) -> None:
        """Set the variances from log(variance / unit^2)."""
        n_components, width = self.covariances.shape
        for k in range(n_components):
            for c in range(width):
                self.covariances[k, c] = unit[c] ** 2 * math.exp(free[k * width + c])

    @kernel
    def unconstrain(self, unit: Floats, out: Floats) -> None:
        n_components, width = self.covariances.shape
        for k in range(n_components):
            for c in range(width):
                out[k * width + c] = math.log(self.covariances[k, c] / unit[c] ** 2)
