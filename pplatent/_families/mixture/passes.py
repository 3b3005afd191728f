"""The mixture's pass over the rows, with expected or with sampled statistics."""

import math

import numpy as np
from numpy.random import Generator

from pplatent._bridge import lanes
from pplatent._bridge.lanes import LANES, load, spread, store, total, where_less
from pplatent._bridge.numba import kernel
from pplatent._bridge.structs import Struct
from pplatent._families.mixture.dense import DenseGaussians
from pplatent._families.mixture.diagonal import DiagonalGaussians
from pplatent._families.mixture.prior import Prior
from pplatent._families.mixture.shape import Shape
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats, aligned_zeros
from pplatent._tables.tiles import TILE, Tiles


class Mixture(Struct):
    """One thread's copy of the parameters, and the statistics of its last pass.

    parameters (P)          weights, means and covariances, flattened
    shares (K, TILE)        a tile's responsibilities times row weights, or its sampled counts
    peaks, densities (TILE) p(row) = exp(peak) * density, without the row's weight
    counts (K)              the sum of shares over all rows
    statistics              one array that holds the counts, and then the Gaussians' sums
    """

    tiles: Tiles
    gaussians: DenseGaussians | DiagonalGaussians
    parameters: Floats
    weights: Floats
    log_weights: Floats
    shares: Floats
    peaks: Floats
    densities: Floats
    counts: Floats
    statistics: Floats

    @classmethod
    def of(cls, shape: Shape, tiles: Tiles, floor: Floats | None = None) -> "Mixture":
        parameters = np.zeros(shape.size)
        weights, means, blocks = shape.split(parameters)
        floor = np.zeros(shape.n_features) if floor is None else floor
        kind = DenseGaussians if shape.dense else DiagonalGaussians
        statistics = np.zeros(len(weights) + kind.n_statistics(*means.shape))
        return cls(
            tiles,
            kind.of(tiles, means, blocks, floor, statistics[len(weights) :]),
            parameters,
            weights,
            log_weights=np.zeros(len(weights)),
            shares=aligned_zeros(len(weights), TILE),
            peaks=aligned_zeros(TILE),
            densities=aligned_zeros(TILE),
            counts=statistics[: len(weights)],
            statistics=statistics,
        )

    @kernel
    def refresh(self) -> bool:
        """Prepare for a pass at `parameters`; False if they are outside the support."""
        for k in range(len(self.weights)):
            if not self.weights[k] >= 0:
                return False
            self.log_weights[k] = math.log(max(self.weights[k], 1e-300))
        linalg.fill(self.statistics, 0.0)
        return self.gaussians.factorise()

    @kernel
    def log_prior(self, prior: Prior) -> float:
        value = prior.constant + self.gaussians.log_prior(prior) + prior.hyperprior.weigh()
        for k in range(len(self.weights)):
            value += (prior.concentration[k] - 1.0) * self.log_weights[k]
        return value

    @kernel
    def gather(self, first: int, stop: int) -> float:
        """Add up those tiles' expected statistics, and return their log-likelihood."""
        log_likelihood = 0.0
        for tile in range(first, stop):
            log_likelihood += self.weigh(tile)
            for run in range(*self.tiles.runs_in(tile)):
                for k in range(len(self.weights)):
                    self.gaussians.expect_gaps(tile, run, k, self.shares[k])
            self.accumulate(tile)
        return log_likelihood

    @kernel
    def draw(self, rng: Generator, first: int) -> float:
        """The same from tile `first` on, with labels and missing cells drawn."""
        log_likelihood = 0.0
        for tile in range(first, len(self.tiles.values)):
            log_likelihood += self.weigh(tile)
            if self.tiles.weighted:
                self.draw_counts(rng, tile)
            else:
                self.draw_labels(rng.random(), tile)
            for run in range(*self.tiles.runs_in(tile)):
                for k in range(len(self.weights)):
                    self.gaussians.draw_gaps(rng, tile, run, k, self.shares[k])
            self.accumulate(tile)
        return log_likelihood

    @kernel
    def weigh(self, tile: int) -> float:
        """shares[k, n] = weight_n w_k N(x_n | k) / p(x_n); returns sum weight_n log p(x_n)."""
        shares, row_weights = self.shares, self.tiles.weights[tile]
        for k in range(len(shares)):
            self.gaussians.log_densities(tile, k, self.log_weights[k], shares[k])
        self._exponentiate(self.tiles.rows_in(tile))
        log_likelihood, product = spread(0.0), spread(1.0)
        for n in range(0, self.tiles.rows_in(tile), LANES):
            peak, density = load(self.peaks, (n,)), load(self.densities, (n,))
            weight = load(row_weights, (n,))
            factor = weight / density
            for k in range(len(shares)):
                store(shares, (k, n), factor * load(shares, (k, n)))
            if self.tiles.weighted:
                peak += lanes.log(density)
            else:  # densities lie in [1, K], so one logarithm serves the whole tile
                product *= where_less(0.0, weight, density, 1.0)
            log_likelihood += weight * peak
        return float(total(log_likelihood + lanes.log(product)))

    @kernel
    def _exponentiate(self, n_rows: int) -> None:
        """shares = exp(shares - peak). Short loops let the processor overlap their iterations."""
        shares, peaks, densities = self.shares, self.peaks, self.densities
        for n in range(0, n_rows, LANES):
            peak = load(shares, (0, n))
            for k in range(1, len(shares)):
                value = load(shares, (k, n))
                peak = where_less(peak, value, value, peak)
            store(peaks, (n,), peak)
            store(densities, (n,), spread(0.0))
        for k in range(len(shares)):
            for n in range(0, n_rows, LANES):
                term = lanes.exp(load(shares, (k, n)) - load(peaks, (n,)))
                store(shares, (k, n), term)
                store(densities, (n,), load(densities, (n,)) + term)

    @kernel
    def accumulate(self, tile: int) -> None:
        for k in range(len(self.shares)):
            count = spread(0.0)
            for n in range(0, self.tiles.rows_in(tile), LANES):
                count += load(self.shares, (k, n))
            self.counts[k] += total(count)
            self.gaussians.accumulate(tile, k, self.shares[k])

    @kernel
    def draw_labels(self, key: float, tile: int) -> None:
        """Replace shares by a one in the drawn component, for rows that all have weight one."""
        shares = self.shares
        for n in range(0, self.tiles.rows_in(tile), LANES):
            remainder = lanes.uniforms(key, tile * TILE + n)
            unassigned = load(self.tiles.weights, (tile, n))
            for k in range(len(shares) - 1):
                remainder -= load(shares, (k, n))
                chosen = where_less(remainder, 0.0, unassigned, 0.0)
                store(shares, (k, n), chosen)
                unassigned -= chosen
            store(shares, (len(shares) - 1, n), unassigned)

    @kernel
    def draw_counts(self, rng: Generator, tile: int) -> None:
        """Replace shares by a multinomial split of each row's whole-number weight."""
        shares = self.shares
        for n in range(self.tiles.rows_in(tile)):
            unassigned = tail = self.tiles.weights[tile, n]
            for k in range(len(shares) - 1):
                share = shares[k, n]
                probability = share / tail if share < tail else 1.0
                shares[k, n] = draws.binomial(rng, unassigned, probability)
                unassigned -= shares[k, n]
                tail -= share
            shares[len(shares) - 1, n] = unassigned
