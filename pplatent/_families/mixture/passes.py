"""The mixture's pass over the rows, with expected or with sampled statistics."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from pplatent._blocks.parameter import Goal
from pplatent._blocks.transforms.simplex import LEAST_PROBABILITY
from pplatent._data.covariates import COVARIATES
from pplatent._data.tiles import TILE, Tiles
from pplatent._families.mixture.emissions.emission import Emission, Product
from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, spread, store, total, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats, aligned_zeros
from pplatent._numerics.layout import Layout


class Mixture(Struct):
    """One thread's copy of the parameters, and the statistics of its last pass.

    parameters (P)          the weights, unless covariates take their place; then the emissions'
    shares (K, TILE)        a tile's responsibilities times row weights, or its sampled counts
    peaks, densities (TILE) p(row) = exp(peak) * density, without the row's weight
    counts (K)              the sum of shares over all rows
    statistics              one array that holds the counts, and then the emissions' statistics

    `emission` is the workspace of all columns. In Python, `parts` holds each emission's own.
    """

    tiles: Tiles
    emission: Any
    parameters: Floats
    weights: Floats
    log_weights: Floats
    shares: Floats
    peaks: Floats
    densities: Floats
    counts: Floats
    statistics: Floats
    parts: ClassVar[list[Any]]

    @classmethod
    def of(
        cls,
        emissions: Sequence[Emission],
        tiles: Sequence[Tiles],
        goal: Goal | None = None,
        others: tuple[int, int] = (0, 0),
    ) -> "Mixture":
        """Each emission has tiles of its own columns.

        Labels that have no weights may have `others`: a number of parameters, which come first,
        and of statistics, which come last.
        """
        count, sizes = emissions[0].count, [emission.layout.size for emission in emissions]
        n_weights = count * (COVARIATES not in emissions[0].options and not any(others))
        lengths = [Layout(emission.statistics).size for emission in emissions]
        ends = np.cumsum([n_weights + others[0], *sizes]), np.cumsum([count, *lengths])
        parameters, statistics = np.zeros(ends[0][-1]), np.zeros(ends[1][-1] + others[1])
        spans = ([slice(*pair) for pair in itertools.pairwise(own)] for own in ends)
        parts = [
            emission.workspace(own, parameters[values], statistics[sums], goal)
            for emission, own, values, sums in zip(emissions, tiles, *spans, strict=True)
        ]
        whole = parts[-1]
        for part, size in zip(parts[-2::-1], sizes[-2::-1], strict=True):
            whole = Product(part, whole, size)
        mixture = cls(
            tiles[0],
            whole,
            parameters,
            parameters[:n_weights],
            log_weights=np.zeros(count),
            shares=aligned_zeros(count, TILE),
            peaks=aligned_zeros(TILE),
            densities=aligned_zeros(TILE),
            counts=statistics[:count],
            statistics=statistics,
        )
        vars(mixture)["parts"] = parts
        return mixture

    @kernel
    def refresh(self) -> bool:
        """Prepare for a pass at `parameters`; False if they are outside the support."""
        linalg.fill(self.log_weights, 0.0)
        for k in range(len(self.weights)):
            if not self.weights[k] >= 0:
                return False
            self.log_weights[k] = math.log(max(self.weights[k], LEAST_PROBABILITY))
        linalg.fill(self.statistics, 0.0)
        is_valid: bool = self.emission.refresh()
        return is_valid

    @kernel
    def gather(self, first: int, stop: int) -> float:
        """Add up those tiles' expected statistics, and return their log-likelihood."""
        log_likelihood = 0.0
        for tile in range(first, stop):
            log_likelihood += self.weigh(tile)
            self.add_expected(tile)
        return log_likelihood

    @kernel
    def add_expected(self, tile: int) -> None:
        self._count(tile)
        for k in range(len(self.counts)):
            self.emission.expect(tile, k, self.shares[k])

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
            self.add_drawn(rng, tile)
        return log_likelihood

    @kernel
    def add_drawn(self, rng: Generator, tile: int) -> None:
        self._count(tile)
        for k in range(len(self.counts)):
            self.emission.draw(rng, tile, k, self.shares[k])

    @kernel
    def weigh(self, tile: int) -> float:
        """shares[k, n] = weight_n w_k p(x_n | k) / p(x_n); returns sum weight_n log p(x_n)."""
        for k in range(len(self.shares)):
            self.score(tile, k, self.shares[k])
        return self.normalise(tile, self.shares)

    @kernel
    def score(self, tile: int, k: int, out: Floats) -> None:
        """out (TILE) = log w_k p(x_n | k)."""
        for n in range(0, self.tiles.rows_in(tile), LANES):
            store(out, (n,), spread(self.log_weights[k]))
        self.emission.add_log_densities(tile, k, out)

    @kernel
    def normalise(self, tile: int, shares: Floats) -> float:
        """The rest of `weigh`, from the scores of any components."""
        row_weights = self.tiles.weights[tile]
        self._exponentiate(self.tiles.rows_in(tile), shares)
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
    def _exponentiate(self, n_rows: int, shares: Floats) -> None:
        """shares = exp(shares - peak). Short loops let the processor overlap their iterations."""
        peaks, densities = self.peaks, self.densities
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
    def _count(self, tile: int) -> None:
        for k in range(len(self.shares)):
            self.counts[k] += self.count(tile, self.shares[k])

    @kernel
    def count(self, tile: int, shares: Floats) -> float:
        count = spread(0.0)
        for n in range(0, self.tiles.rows_in(tile), LANES):
            count += load(shares, (n,))
        return float(total(count))

    @kernel
    def draw_labels(self, key: float, tile: int) -> None:
        """Replace shares by a one in the drawn component, for rows that all have weight one."""
        self.draw_among(key, tile, self.shares)

    @kernel
    def draw_among(self, key: float, tile: int, shares: Floats) -> None:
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
