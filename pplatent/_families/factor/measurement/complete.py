"""The likelihood of Gaussian rows without gaps, which share one covariance of the factors."""

import math

import numpy as np

from pplatent._families.factor.measurement.reduced import Reduced
from pplatent._families.factor.measurement.rows import Tiles
from pplatent._families.factor.measurement.structure import Structure
from pplatent._jit.lanes import LANES, load, store, total, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, aligned_zeros
from pplatent._numerics.lane_linalg import combination, squared_norm


class Complete(Struct):
    """As `Pass`, with one factorisation I + B'B = L L' for a group's slopes B.

    A standardised row r has the mode m = (L L')^-1 B' r, the errors s = r - B m, and so

        -2 log p = |m|^2 + |s|^2 + 2 log |L| + sum log(2 pi sd^2).

    lower, inverse (Q, Q)   L and its inverse
    shifts (D, Q)           B (L L')^-1
    errors (D, LANES), mode, white (Q, LANES)
    """

    reduced: Reduced
    tiles: Tiles
    lower: Floats
    inverse: Floats
    shifts: Floats
    errors: Floats
    mode: Floats
    white: Floats

    @classmethod
    def of(cls, structure: Structure, tiles: Tiles) -> "Complete":
        size, width = structure.size, structure.width
        shared = *np.zeros((2, width, width)), np.zeros((size, width))
        by_row = aligned_zeros(size, LANES), *aligned_zeros(2, width, LANES)
        return cls(Reduced.of(structure), tiles, *shared, *by_row)

    @kernel
    def _factorise(self, g: int) -> float:
        """Returns the terms of log p that all the group's rows share."""
        slopes, sd, lower = self.reduced.slopes[g], self.reduced.sd[g], self.lower
        for k in range(len(lower)):
            for j in range(k + 1):
                entry = 1.0 * (j == k)
                for d in range(len(sd)):
                    entry += slopes[d, k] * slopes[d, j]
                lower[k, j] = entry
        linalg.cholesky(lower, lower, len(lower))
        linalg.invert_lower(lower, self.inverse, len(lower))
        value = linalg.log_diagonal(lower, len(lower)) + 0.5 * len(sd) * math.log(math.tau)
        product = 1.0
        for d in range(len(sd)):
            product *= sd[d]
            if not 1e-100 < product < 1e100:
                value, product = value + math.log(product), 1.0
        return -value - math.log(product)

    @kernel
    def _distances(self, g: int, tile: int) -> float:
        """Set `mode` and `errors`. Returns the weighted sum of |m|^2 + |s|^2."""
        reduced, errors, mode, white = self.reduced, self.errors, self.mode, self.white
        slopes, inverse = reduced.slopes[g], self.inverse
        for d in range(len(errors)):
            cells = load(self.tiles.cells, (tile, d, 0))
            scaled = (cells - reduced.mean[g, d]) * (1.0 / reduced.sd[g, d])
            store(errors, (d, 0), where_less(cells, math.inf, scaled, 0.0))
        for k in range(len(mode)):
            store(mode, (k, 0), combination(slopes[:, k], errors))
        for k in range(len(mode)):
            store(white, (k, 0), combination(inverse[k, : k + 1], mode))
        for k in range(len(mode)):
            store(mode, (k, 0), combination(inverse[k:, k], white[k:]))
        for d in range(len(errors)):
            store(errors, (d, 0), load(errors, (d, 0)) - combination(slopes[d], mode))
        weights = load(self.tiles.weights, (tile, 0))
        return float(total(weights * (squared_norm(mode) + squared_norm(errors))))

    @kernel
    def _begin_sums(self, g: int, n_rows: float) -> None:
        """What the spread of z about its mode adds to `Reduced`'s sums."""
        reduced, shifts, covariance, width = self.reduced, self.shifts, self.lower, len(self.mode)
        slopes, sums, pairs = reduced.slopes[g], reduced.by_column, reduced.pairs
        linalg.transpose_times_lower(self.inverse, covariance, width)
        linalg.multiply(slopes, covariance, shifts)
        for d in range(len(sums)):
            square = -1.0
            for k in range(width):
                sums[d, k] = -n_rows * shifts[d, k]
                square += slopes[d, k] * shifts[d, k]
            sums[d, width], sums[d, width + 1] = 0.0, n_rows * square
        for p in range(len(pairs)):
            reduced.by_pair[p] = 0.0
            for k in range(width):
                reduced.by_pair[p] += n_rows * slopes[pairs[p, 0], k] * shifts[pairs[p, 1], k]

    @kernel
    def _add_to_sums(self, tile: int) -> None:
        errors, mode, sums, pairs = (
            self.errors,
            self.mode,
            self.reduced.by_column,
            self.reduced.pairs,
        )
        weights, width = load(self.tiles.weights, (tile, 0)), len(mode)
        for d in range(len(sums)):
            weighted = weights * load(errors, (d, 0))
            for k in range(width):
                sums[d, k] += total(weighted * load(mode, (k, 0)))
            sums[d, width] += total(weighted)
            sums[d, width + 1] += total(weighted * load(errors, (d, 0)))
        for p in range(len(pairs)):
            both = load(errors, (pairs[p, 0], 0)) * load(errors, (pairs[p, 1], 0))
            self.reduced.by_pair[p] += total(weights * both)

    @kernel
    def run(self, parameters: Floats, gradient: Floats) -> float:
        """The log-likelihood, with its gradient unless that is empty."""
        if not self.reduced.read(parameters):
            return -math.inf
        starts, value = self.tiles.starts, 0.0
        linalg.fill(gradient, 0.0)
        for g in range(len(starts) - 1):
            n_rows = 0.0
            for tile in range(starts[g], starts[g + 1]):
                n_rows += total(load(self.tiles.weights, (tile, 0)))
            value += n_rows * self._factorise(g)
            if len(gradient):
                self._begin_sums(g, n_rows)
            for tile in range(starts[g], starts[g + 1]):
                value -= 0.5 * self._distances(g, tile)
                if len(gradient):
                    self._add_to_sums(tile)
            if len(gradient):
                self.reduced.pull_back(parameters, g, gradient)
        return value if math.isfinite(value) else -math.inf

    @kernel
    def value(self, parameters: Floats, unused: Floats) -> float:
        return self.run(parameters, unused[:0])
