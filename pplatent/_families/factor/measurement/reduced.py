"""Any measurement model as a plain factor model for each group, and the gradient's way back."""

import math

import numpy as np

from pplatent._families.factor.measurement.structure import (
    CORRELATION,
    INTERCEPT,
    LOADINGS,
    MEAN,
    NOISE,
    PAIRS,
    THRESHOLDS,
    VARIANCE,
    Structure,
)
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints


class Reduced(Struct):
    """(response - mean) / sd = slopes z + e, for Q standard normals z and D standard normals e.

    The first K of z give the factors, centre + root z. The others carry the noise's correlations,
    and leave each column a `share` of its noise variance.

    at (G, NAMES)               `Structure.starts`
    members, blocks             block b has the columns members[blocks[b, 0] : blocks[b + 1, 0]],
                                and the entries of z from blocks[b, 1] to blocks[b + 1, 1]
    mean, sd, share (G, D)      slopes (G, D, Q), centre (G, K), root (G, K, K)
    cuts (G, T)                 (threshold - mean) / sd

    A pass leaves sums over one group's rows, for s and -h, the first and second derivatives of a
    cell's log density in slopes z:

    by_column (D, Q + 2)        E s z, E s and E (s^2 - h)
    by_pair (P), by_cut (T)     E s s', and the derivative in each cut
    """

    at: Ints
    firsts: Ints
    pairs: Ints
    members: Ints
    blocks: Ints
    mean: Floats
    sd: Floats
    share: Floats
    slopes: Floats
    centre: Floats
    root: Floats
    cuts: Floats
    by_column: Floats
    by_pair: Floats
    by_cut: Floats
    scratch: Floats

    @classmethod
    def of(cls, structure: Structure) -> "Reduced":
        n_groups, size, count = structure.n_groups, structure.size, structure.count
        lengths, n_cuts = [len(block) for block in structure.noise_blocks], len(structure.owners)
        ends = np.cumsum([0, *lengths]), np.cumsum([count, *structure.block_widths])
        side = max([count, *lengths])
        return cls(
            structure.starts,
            structure.firsts,
            structure.pairs,
            np.concatenate([np.arange(0), *structure.noise_blocks]),
            np.column_stack(ends),
            mean=np.zeros((n_groups, size)),
            sd=np.zeros((n_groups, size)),
            share=np.ones((n_groups, size)),
            slopes=np.zeros((n_groups, size, structure.width)),
            centre=np.zeros((n_groups, count)),
            root=np.zeros((n_groups, count, count)),
            cuts=np.zeros((n_groups, n_cuts)),
            by_column=np.zeros((size, structure.width + 2)),
            by_pair=np.zeros(len(structure.pairs)),
            by_cut=np.zeros(n_cuts),
            scratch=np.zeros((3, side, side)),
        )

    @kernel
    def entry(self, parameters: Floats, g: int, variable: int, i: int, fixed: float) -> float:
        start = self.at[g, variable]
        return fixed if start < 0 else parameters[start + i]

    @kernel
    def read_factors(self, parameters: Floats, g: int) -> bool:
        root, count = self.root[g], self.root.shape[1]
        for k in range(count):
            self.centre[g, k] = self.entry(parameters, g, MEAN, k, 0.0)
            for j in range(k + 1):
                root[k, j] = self.entry(parameters, g, CORRELATION, k * count + j, 1.0 * (j == k))
        if not linalg.cholesky(root, root, count):
            return False
        for k in range(count):
            sd = math.sqrt(self.entry(parameters, g, VARIANCE, k, 1.0))
            for j in range(k + 1):
                root[k, j] *= sd
        return bool(math.isfinite(linalg.log_diagonal(root, count)))

    @kernel
    def read_block(self, parameters: Floats, g: int, b: int) -> bool:
        """Split the block's correlations R into share I + B B'. False unless R is definite.

        B must be continuous in R, or a sweep could not cross its jumps. A pair takes one column.
        """
        columns, first = self.members[self.blocks[b, 0] : self.blocks[b + 1, 0]], self.blocks[b, 1]
        matrix, lower, inverse = self.scratch[0], self.scratch[1], self.scratch[2]
        size = len(columns)
        for i in range(size):
            for j in range(i + 1):
                matrix[i, j] = 1.0 * (i == j)
                for p in range(len(self.pairs)):
                    if self.pairs[p, 0] == columns[j] and self.pairs[p, 1] == columns[i]:
                        matrix[i, j] = parameters[self.at[g, PAIRS] + p]
        if not linalg.cholesky(matrix, lower, size):
            return False
        if size == 2:
            share, lower[0, 0] = 1.0 - abs(matrix[1, 0]), math.sqrt(abs(matrix[1, 0]))
            lower[1, 0] = math.copysign(lower[0, 0], matrix[1, 0])
        else:
            # The reciprocal of the inverse's Frobenius norm is below the least eigenvalue.
            linalg.invert_lower(lower, inverse, size)
            linalg.transpose_times_lower(inverse, lower, size)
            square = 0.0
            for i in range(size):
                for j in range(size):
                    square += lower[i, j] ** 2
            share = 0.999 / math.sqrt(square)
            for i in range(size):
                matrix[i, i] -= share
            if not linalg.cholesky(matrix, lower, size):
                return False
        for i, d in enumerate(columns):
            self.share[g, d] = share
            for j in range(min(i + 1, self.blocks[b + 1, 1] - first)):
                self.slopes[g, d, first + j] = lower[i, j] / math.sqrt(share)
        return True

    @kernel
    def read_column(self, parameters: Floats, g: int, d: int) -> bool:
        """After the group's factors and blocks."""
        count, root = self.root.shape[1], self.root[g]
        loadings = parameters[self.at[g, LOADINGS] + d * count :]
        sd = math.sqrt(self.entry(parameters, g, NOISE, d, 1.0) * self.share[g, d])
        mean, inverse = self.entry(parameters, g, INTERCEPT, d, 0.0), 1.0 / sd
        for k in range(count):
            mean += loadings[k] * self.centre[g, k]
            slope = 0.0
            for j in range(k, count):
                slope += loadings[j] * root[j, k]
            self.slopes[g, d, k] = slope * inverse
        self.mean[g, d], self.sd[g, d], below = mean, sd, -math.inf
        for t in range(self.firsts[d], self.firsts[d + 1]):
            self.cuts[g, t] = (parameters[self.at[g, THRESHOLDS] + t] - mean) * inverse
            if not self.cuts[g, t] >= below:
                return False
            below = self.cuts[g, t]
        return 0.0 < sd < math.inf

    @kernel
    def read(self, parameters: Floats) -> bool:
        """False outside the support."""
        for g in range(len(self.at)):
            if not self.read_factors(parameters, g):
                return False
            for b in range(len(self.blocks) - 1):
                if not self.read_block(parameters, g, b):
                    return False
            for d in range(self.mean.shape[1]):
                if not self.read_column(parameters, g, d):
                    return False
        return True

    @kernel
    def _add(self, gradient: Floats, g: int, variable: int, i: int, value: float) -> None:
        if self.at[g, variable] >= 0:
            gradient[self.at[g, variable] + i] += value

    @kernel
    def pull_back(self, parameters: Floats, g: int, gradient: Floats) -> None:
        """Add the group's gradient, from its sums.

        The likelihood depends on the responses' covariance alone, so B needs no derivative.
        """
        sums, sd, root, count = self.by_column, self.sd[g], self.root[g], self.root.shape[1]
        overlap, width = self.scratch[0], self.slopes.shape[2]
        linalg.fill(overlap, 0.0)
        for d in range(len(sums)):
            first, inverse = self.at[g, LOADINGS] + d * count, 1.0 / sd[d]
            of_mean = sums[d, width] * inverse
            self._add(gradient, g, INTERCEPT, d, of_mean)
            self._add(gradient, g, NOISE, d, 0.5 * sums[d, width + 1] * inverse**2)
            for k in range(count):
                slope, loading = of_mean * self.centre[g, k], parameters[first + k]
                for j in range(count):
                    slope += sums[d, j] * inverse * root[k, j]
                    overlap[k, j] += loading * sums[d, j] * inverse
                gradient[first + k] += slope
                self._add(gradient, g, MEAN, k, of_mean * loading)
            for t in range(self.firsts[d], self.firsts[d + 1]):
                gradient[self.at[g, THRESHOLDS] + t] += self.by_cut[t] * inverse
        for p in range(len(self.pairs)):
            i, j, place = self.pairs[p, 0], self.pairs[p, 1], self.at[g, PAIRS] + p
            slope = self.by_pair[p] / math.sqrt(self.share[g, i] * self.share[g, j])
            gradient[place] += slope
            for d in (i, j):
                noise = self.entry(parameters, g, NOISE, d, 1.0)
                self._add(gradient, g, NOISE, d, 0.5 * slope * parameters[place] / noise)
        self._pull_back_covariance(parameters, g, gradient)

    @kernel
    def _pull_back_covariance(self, parameters: Floats, g: int, gradient: Floats) -> None:
        """The gradient in the factors' covariance is loadings' (that in L) root^-1 / 2."""
        overlap, count = self.scratch[0], self.root.shape[1]
        for k in range(count):
            linalg.solve_upper(self.root[g], overlap[k], count)
        for k in range(count):
            variance = self.entry(parameters, g, VARIANCE, k, 1.0)
            for j in range(count):
                sds = math.sqrt(variance * self.entry(parameters, g, VARIANCE, j, 1.0))
                slope = 0.25 * (overlap[k, j] + overlap[j, k]) * sds
                correlation = self.entry(parameters, g, CORRELATION, k * count + j, 1.0 * (j == k))
                self._add(gradient, g, CORRELATION, k * count + j, slope)
                self._add(gradient, g, VARIANCE, k, slope * correlation / variance)
