"""The Gaussian components of a mixture with full or tied covariances."""

import math

import numpy as np
from numpy.random import Generator

from pplatent._blocks.updates import add_covariance_score, gaussian_step
from pplatent._data.tiles import TILE, Tiles
from pplatent._families.mixture.emissions.gaussian_prior import Prior
from pplatent._jit.lanes import LANES, load, spread, store, total
from pplatent._jit.numba import kernel
from pplatent._jit.processor import HAS_WIDE_REGISTERS
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros
from pplatent._numerics.overrelaxation import Overrelaxation

HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)
# Sums that are under way at once keep the multipliers busy, if the registers can hold them.
_ABREAST = 2 if HAS_WIDE_REGISTERS else 1


class DenseGaussians(Struct):
    """K components that use G covariances Sigma = L L'; G is K, or 1 when they are tied.

    means (K, D), covariances (G, D, D)     views of the current parameters
    lower, whitener, precision (G, D, D)    L, L^-1 and Sigma^-1
    deviations (K, D, TILE)                 one tile's x - mean, with missing cells filled in
    sums (K, D), scatter (K, D, D)          sum of r * deviation, and of its square (lower triangle)
    distances (TILE)                        the last component's squared Mahalanobis distances
    absent (K, D)                           zeros, since a missing cell is filled in
    floor (D)                               a conditional variance below this has collapsed
    """

    tiles: Tiles
    means: Floats
    covariances: Floats
    floor: Floats
    lower: Floats
    whitener: Floats
    precision: Floats
    log_root_determinant: Floats
    deviations: Floats
    sums: Floats
    scatter: Floats
    absent: Floats
    distances: Floats
    matrix: Floats
    product: Floats
    vector: Floats

    @classmethod
    def of(
        cls, tiles: Tiles, means: Floats, blocks: Floats, floor: Floats, statistics: Floats
    ) -> "DenseGaussians":
        n_components, size = means.shape
        return cls(
            tiles,
            means,
            blocks,
            floor,
            lower=np.zeros(blocks.shape),
            whitener=np.zeros(blocks.shape),
            precision=np.zeros(blocks.shape),
            log_root_determinant=np.zeros(len(blocks)),
            deviations=aligned_zeros(n_components, size, TILE),
            sums=statistics[: means.size].reshape(means.shape),
            scatter=statistics[means.size :].reshape(n_components, size, size),
            absent=np.zeros(means.shape),
            distances=aligned_zeros(TILE),
            matrix=np.zeros((size, size)),
            product=np.zeros((2, size, size)),
            vector=np.zeros(size),
        )

    @kernel
    def refresh(self) -> bool:
        """Refresh the factors of the covariances; False if one is singular."""
        size = self.means.shape[1]
        for g in range(len(self.covariances)):
            lower = self.lower[g]
            if not linalg.cholesky(self.covariances[g], lower, size):
                return False
            for d in range(size):
                if lower[d, d] ** 2 < self.floor[d]:
                    return False
            linalg.invert_lower(lower, self.whitener[g], size)
            linalg.transpose_times_lower(self.whitener[g], self.precision[g], size)
            self.log_root_determinant[g] = linalg.log_diagonal(lower, size)
        return True

    @kernel
    def add_log_densities(self, tile: int, k: int, out: Floats) -> None:
        """out (TILE) += log N(observed cells | component k)."""
        self.measure(tile, k, -0.5, out)

    @kernel
    def measure(self, tile: int, k: int, weight: float, out: Floats) -> None:
        """Find `distances`, and add `weight` times them and the normal's log constant to `out`."""
        g = k % len(self.covariances)
        values, deviations, whitener = self.tiles.values[tile], self.deviations[k], self.whitener[g]
        mean, n_rows, size = self.means[k], self.tiles.rows_in(tile), self.means.shape[1]
        offset = self.log_root_determinant[g] + size * HALF_LOG_TAU
        for n in range(0, n_rows, LANES):
            store(out, (n,), load(out, (n,)) - offset)
            for d in range(size):
                store(deviations, (d, n), load(values, (d, n)) - mean[d])
        for run in range(*self.tiles.runs_in(tile)):
            self._fill_gaps(tile, run, k, out)
        self._add_distances(deviations, whitener, n_rows, weight, out)

    @kernel
    def _add_distances(
        self, deviations: Floats, whitener: Floats, n_rows: int, weight: float, out: Floats
    ) -> None:
        """out += weight |whitener deviations|^2, by two rows and `_ABREAST` blocks at a time."""
        size, last = len(whitener), (n_rows - 1) // LANES * LANES
        for n in range(0, n_rows, _ABREAST * LANES):
            m = min(n + LANES, last) if _ABREAST > 1 else n
            near = far = spread(0.0)
            if size % 2:
                a, c = (
                    whitener[0, 0] * load(deviations, (0, n)),
                    whitener[0, 0] * load(deviations, (0, m)),
                )
                near, far = a * a, c * c
            for i in range(size % 2, size, 2):
                upper, lower, a, c = whitener[i], whitener[i + 1], spread(0.0), spread(0.0)
                b = lower[i + 1] * load(deviations, (i + 1, n))
                d = lower[i + 1] * load(deviations, (i + 1, m))
                for j in range(i + 1):
                    x, y = load(deviations, (j, n)), load(deviations, (j, m))
                    a, b = a + upper[j] * x, b + lower[j] * x
                    c, d = c + upper[j] * y, d + lower[j] * y
                near, far = near + a * a + b * b, far + c * c + d * d
            a, c = load(out, (n,)) + weight * near, load(out, (m,)) + weight * far
            store(self.distances, (n,), near)
            store(self.distances, (m,), far)
            store(out, (n,), a)
            store(out, (m,), c)

    @kernel
    def _factorise_gaps(self, k: int, gaps: Ints) -> None:
        """matrix = the Cholesky factor of the missing cells' precision given the others."""
        precision, factor = self.precision[k % len(self.covariances)], self.matrix
        for a in range(len(gaps)):
            for b in range(a + 1):
                factor[a, b] = precision[gaps[a], gaps[b]]
        linalg.cholesky(factor, factor, len(gaps))

    @kernel
    def _fill_gaps(self, tile: int, run: int, k: int, out: Floats) -> None:
        """Put each missing cell at its conditional mean m, so that the complete-row code applies.

        p(observed) = p(observed, m) / p(m | observed), and the divisor is the same for a whole run.
        """
        start, stop, gaps = self.tiles.run(tile, run)
        precision, deviations = self.precision[k % len(self.covariances)], self.deviations[k]
        factor, vector, n_gaps = self.matrix, self.vector, len(gaps)
        self._factorise_gaps(k, gaps)
        correction = n_gaps * HALF_LOG_TAU - linalg.log_diagonal(factor, n_gaps)
        for n in range(start, stop):
            for a in range(n_gaps):
                deviations[gaps[a], n] = 0.0
            for a in range(n_gaps):
                linear_term = 0.0
                for d in range(len(precision)):
                    linear_term -= precision[gaps[a], d] * deviations[d, n]
                vector[a] = linear_term
            linalg.solve_lower(factor, vector, n_gaps)
            linalg.solve_upper(factor, vector, n_gaps)
            for a in range(n_gaps):
                deviations[gaps[a], n] = vector[a]
            out[n] += correction

    @kernel
    def gap_variances(self, k: int, gaps: Ints) -> None:
        """vector = each missing cell's variance given the observed ones."""
        self._factorise_gaps(k, gaps)
        linalg.invert_lower(self.matrix, self.product[0], len(gaps))
        for a in range(len(gaps)):
            self.vector[a] = 0.0
            for b in range(a, len(gaps)):
                self.vector[a] += self.product[0, b, a] ** 2

    @kernel
    def _scatter_noise(self, k: int, gaps: Ints) -> None:
        """Add v v' to the gaps' scatter, where v is `vector` given the gaps' covariance."""
        vector, scatter = self.vector, self.scatter[k]
        linalg.solve_upper(self.matrix, vector, len(gaps))
        for a in range(len(gaps)):
            for b in range(a + 1):
                scatter[gaps[a], gaps[b]] += vector[a] * vector[b]

    @kernel
    def describe_gaps(self, k: int, gaps: Ints, n: int, share: float, out: Floats) -> None:
        """After `gap_variances`: out (gaps, M, 3) = weight, mean and variance of Gaussians."""
        for a, d in enumerate(gaps):
            out[a, k, 0] = share
            out[a, k, 1] = self.means[k, d] + self.deviations[k, d, n]
            out[a, k, 2] = self.vector[a]

    @kernel
    def expect_gaps(self, tile: int, run: int, k: int, shares: Floats) -> None:
        """Add the missing cells' conditional covariance to the scatter."""
        start, stop, gaps = self.tiles.run(tile, run)
        self._factorise_gaps(k, gaps)
        mass = 0.0
        for n in range(start, stop):
            mass += shares[n]
        for column in range(len(gaps)):
            for a in range(len(gaps)):
                self.vector[a] = math.sqrt(mass) if a == column else 0.0
            self._scatter_noise(k, gaps)

    @kernel
    def draw_gaps(
        self, rng: Generator, tile: int, run: int, k: int, copies: Floats, masses: Floats
    ) -> None:
        """Draw the missing cells. For copies of a row, draw their mean and their scatter.

        The scatters about those means add up to one Wishart, drawn by Bartlett's decomposition.
        `masses` sum the copies' precisions, relative to the component's.
        """
        start, stop, gaps = self.tiles.run(tile, run)
        factor, vector, n_gaps = self.matrix, self.vector, len(gaps)
        self._factorise_gaps(k, gaps)
        freedom = 0.0
        for n in range(start, stop):
            if copies[n] > 0:
                freedom += copies[n] - 1
                for a in range(n_gaps):
                    vector[a] = draws.normal(rng) / math.sqrt(masses[n])
                linalg.solve_upper(factor, vector, n_gaps)
                for a in range(n_gaps):
                    self.deviations[k, gaps[a], n] += vector[a]
        for column in range(int(min(freedom, n_gaps))):
            for a in range(n_gaps):
                vector[a] = draws.normal(rng) if a > column else 0.0
            vector[column] = math.sqrt(2.0 * draws.gamma(rng, 0.5 * (freedom - column)))
            self._scatter_noise(k, gaps)

    @kernel
    def accumulate(self, tile: int, k: int, shares: Floats) -> None:
        """Add a tile's rows to component k's sums and scatter, row n counting shares[n] times."""
        deviations, sums, scatter = self.deviations[k], self.sums[k], self.scatter[k]
        n_rows = self.tiles.rows_in(tile)
        for i in range(0, len(deviations), _ABREAST):
            p = min(i + 1, len(deviations) - 1) if _ABREAST > 1 else i
            a = c = spread(0.0)
            for n in range(0, n_rows, LANES):
                a += load(shares, (n,)) * load(deviations, (i, n))
                c += load(shares, (n,)) * load(deviations, (p, n))
            sums[i], sums[p] = sums[i] + total(a), sums[p] + total(c)
            for j in range(0, p + 1, 2):  # rows i and p by columns j and q, which may coincide
                a = b = c = d = spread(0.0)
                q = min(j + 1, p)
                for n in range(0, n_rows, LANES):
                    u = load(shares, (n,)) * load(deviations, (i, n))
                    v = load(shares, (n,)) * load(deviations, (p, n))
                    x, y = load(deviations, (j, n)), load(deviations, (q, n))
                    a, b, c, d = a + u * x, b + u * y, c + v * x, d + v * y
                upper, lower = scatter[i], scatter[p]
                in_lower = lower[j] + total(c), lower[q] + total(d)
                if p > i:
                    upper[j] += total(a)
                    if q <= i:
                        upper[q] += total(b)
                lower[j], lower[q] = in_lower

    @kernel
    def expect(self, tile: int, k: int, shares: Floats) -> None:
        for run in range(*self.tiles.runs_in(tile)):
            self.expect_gaps(tile, run, k, shares)
        self.accumulate(tile, k, shares)

    @kernel
    def draw(self, rng: Generator, tile: int, k: int, copies: Floats) -> None:
        for run in range(*self.tiles.runs_in(tile)):
            self.draw_gaps(rng, tile, run, k, copies, copies)
        self.accumulate(tile, k, copies)

    @kernel
    def gradient(self, counts: Floats, out: Floats) -> None:
        """Sigma^-1 sums for a mean, and the score of each covariance."""
        count, size = self.means.shape
        linalg.fill(out[: self.means.size + self.covariances.size], 0.0)
        for k in range(count):
            g = k % len(self.covariances)
            for i in range(size):
                for j in range(size):
                    out[k * size + i] += self.precision[g, i, j] * self.sums[k, j]
            own = out[(count + g * size) * size :]
            add_covariance_score(self.whitener[g], self.scatter[k], counts[k], self.product, own)

    @kernel
    def move_mean(
        self, prior: Prior, k: int, count: float, absent: Floats, reach: float, noise: Floats
    ) -> None:
        """Move a mean as `gaussian_step` does, and recentre the scatter.

        Its precision is count Sigma^-1 + the prior's. Only diagonal Gaussians read `absent` (D).
        """
        precision, factor = self.precision[k % len(self.covariances)], self.matrix
        shift, size = self.vector, len(precision)
        for i in range(size):
            shift[i] = 0.0
            for j in range(size):
                shift[i] += prior.precision[k, i, j] * (prior.mean[k, j] - self.means[k, j])
                shift[i] += precision[i, j] * self.sums[k, j]
                factor[i, j] = count * precision[i, j] + prior.precision[k, i, j]
        gaussian_step(factor, shift, size, reach, noise)
        sums, scatter = self.sums[k], self.scatter[k]
        for i in range(size):
            self.means[k, i] += shift[i]
            for j in range(i + 1):
                scatter[i, j] += shift[i] * (count * shift[j] - sums[j]) - sums[i] * shift[j]

    @kernel
    def _pool(self, prior: Prior, g: int, counts: Floats) -> float:
        """Put the prior's scale plus the scatter that covariance g governs in `matrix`."""
        pooled, count = self.matrix, 0.0
        for i in range(len(pooled)):
            for j in range(i + 1):
                pooled[i, j] = prior.scale[g, i, j]
        for k in range(g, len(counts), len(self.covariances)):
            count += counts[k]
            for i in range(len(pooled)):
                for j in range(i + 1):
                    pooled[i, j] += self.scatter[k, i, j]
        return count

    @kernel
    def maximise_covariances(self, prior: Prior, counts: Floats) -> None:
        """L = chol(scale + scatter) diag(count + power)^-1/2."""
        factor, size = self.matrix, len(self.matrix)
        for g in range(len(self.covariances)):
            count = self._pool(prior, g, counts)
            linalg.cholesky(factor, factor, size)
            for j in range(size):
                for i in range(j, size):
                    factor[i, j] /= math.sqrt(count + prior.power[g, j])
            linalg.lower_times_transpose(factor, self.covariances[g], size)

    @kernel
    def draw_covariances(
        self, rng: Generator, update: Overrelaxation, prior: Prior, counts: Floats
    ) -> None:
        """Sigma ~ InverseWishart(nu + count, scale + scatter), where power = nu + D + 1."""
        factor, size = self.matrix, len(self.matrix)
        for g in range(len(self.covariances)):
            nu = self._pool(prior, g, counts) + prior.power[g, 0] - size - 1
            linalg.cholesky(factor, factor, size)
            update.inverse_wishart(rng, nu, self.whitener[g], factor, self.vector)
            linalg.lower_times_transpose(factor, self.covariances[g], size)
