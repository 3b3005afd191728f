"""The Gaussian components of a mixture with diagonal or spherical covariances."""

import math

import numpy as np
from numpy.random import Generator

from pplatent._blocks.updates import overrelax_variance
from pplatent._data.tiles import TILE, Tiles
from pplatent._families.mixture.emissions.dense import HALF_LOG_TAU
from pplatent._families.mixture.emissions.gaussian_prior import Prior
from pplatent._jit.lanes import LANES, load, spread, store, total
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros
from pplatent._numerics.overrelaxation import Overrelaxation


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
    distances: Floats
    vector: Floats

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
            distances=aligned_zeros(TILE),
            vector=np.zeros(means.shape[1]),
        )

    @kernel
    def refresh(self) -> bool:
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
    def add_log_densities(self, tile: int, k: int, out: Floats) -> None:
        self.measure(tile, k, -0.5, out)

    @kernel
    def measure(self, tile: int, k: int, weight: float, out: Floats) -> None:
        values, deviations = self.tiles.values[tile], self.deviations[k]
        mean, precision, n_rows = self.means[k], self.precision[k], self.tiles.rows_in(tile)
        offset = 0.0
        for d in range(len(mean)):
            offset += self.log_sd[k, d] + HALF_LOG_TAU
        for n in range(0, n_rows, LANES):
            store(out, (n,), load(out, (n,)) - offset)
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
            store(self.distances, (n,), distance)
            store(out, (n,), load(out, (n,)) + weight * distance)

    @kernel
    def gap_variances(self, k: int, gaps: Ints) -> None:
        for a in range(len(gaps)):
            self.vector[a] = 1.0 / self.precision[k, gaps[a]]

    @kernel
    def describe_gaps(self, k: int, gaps: Ints, n: int, share: float, out: Floats) -> None:
        """After `gap_variances`: out (gaps, M, 3) = weight, mean and variance of Gaussians."""
        for a, d in enumerate(gaps):
            out[a, k, 0] = share
            out[a, k, 1] = self.means[k, d] + self.deviations[k, d, n]
            out[a, k, 2] = self.vector[a]

    @kernel
    def expect_gaps(self, tile: int, run: int, k: int, shares: Floats) -> None:
        start, stop, gaps = self.tiles.run(tile, run)
        for n in range(start, stop):
            for d in gaps:
                self.absent[k, d] += shares[n]

    @kernel
    def draw_gaps(
        self, rng: Generator, tile: int, run: int, k: int, copies: Floats, masses: Floats
    ) -> None:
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
    def expect(self, tile: int, k: int, shares: Floats) -> None:
        for run in range(*self.tiles.runs_in(tile)):
            self.expect_gaps(tile, run, k, shares)
        self.accumulate(tile, k, shares)

    @kernel
    def draw(self, rng: Generator, tile: int, k: int, copies: Floats) -> None:
        self.expect(tile, k, copies)

    @kernel
    def gradient(self, counts: Floats, out: Floats) -> None:
        (count, size), width = self.means.shape, self.covariances.shape[1]
        linalg.fill(out[count * size : count * (size + width)], 0.0)
        for k in range(count):
            for d in range(size):
                precision, seen = self.precision[k, d], max(counts[k] - self.absent[k, d], 0.0)
                out[k * size + d] = precision * self.sums[k, d]
                slope = 0.5 * precision * (self.scatter[k, d] * precision - seen)
                out[count * size + k * width + d % width] += slope

    @kernel
    def move_mean(
        self, prior: Prior, k: int, count: float, absent: Floats, reach: float, noise: Floats
    ) -> None:
        for d in range(len(absent)):
            seen = max(count - absent[d], 0.0)
            score = prior.precision[k, d] * (prior.mean[k, d] - self.means[k, d])
            score += self.precision[k, d] * self.sums[k, d]
            precision = prior.precision[k, d] + seen * self.precision[k, d]
            if precision > 0:  # zero when the likelihood is flat in this mean
                shift = reach * score / precision + noise[d] / math.sqrt(precision)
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
                shape, current = 0.5 * power - 1.0, self.covariances[k, c]
                self.covariances[k, c] = overrelax_variance(
                    rng, update, shape, 0.5 * scale, 0.0, current
                )
