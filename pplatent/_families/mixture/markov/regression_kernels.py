"""The pass and the update of Gaussian columns whose mean is a regression within each component."""

import numpy as np
from numpy.random import Generator

from pplatent._blocks.updates import gaussian_step
from pplatent._data.tiles import Tiles
from pplatent._families.mixture.emissions.gaussian import Gaussians
from pplatent._jit.lanes import LANES, load, spread, store, total
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.overrelaxation import Overrelaxation


class Regressions(Struct):
    """x = W[k] u + N(0, Sigma[k]), where u (Q) begins with a one, so that W begins with the means.

    The Gaussians read tiles of their own, which are given x less the other terms.

    regressors (T, Q, TILE)           u
    slots (K, D, Q)                   where W lies in `values`, a view of the parameters
    precision, scatter (G, D, C)      views of the Gaussians'; C is D, or 1 if they are diagonal
    cross (K, D, Q), gram (K, Q, Q)   the sums of r error u, and of r u u'
    absent (K, D, Q, Q)               the part of `gram` that lacks each column, if that drops out
    """

    gaussians: Gaussians
    tiles: Tiles
    regressors: Floats
    values: Floats
    slots: Ints
    precision: Floats
    scatter: Floats
    cross: Floats
    gram: Floats
    absent: Floats
    tile: int

    @kernel
    def refresh(self) -> bool:
        return self.gaussians.refresh()

    @kernel
    def add_log_densities(self, tile: int, k: int, out: Floats) -> None:
        self.tile = tile
        for d in range(self.slots.shape[1]):
            for n in range(0, self.tiles.rows_in(tile), LANES):
                rest = load(self.tiles.values, (tile, d, n))
                for a in range(1, self.slots.shape[2]):
                    rest -= self.values[self.slots[k, d, a]] * load(self.regressors, (tile, a, n))
                store(self.gaussians.tiles.values, (tile, d, n), rest)
        self.gaussians.add_log_densities(tile, k, out)

    @kernel
    def expect(self, tile: int, k: int, shares: Floats) -> None:
        self.gaussians.expect(tile, k, shares)
        self._accumulate(tile, k, shares)

    @kernel
    def draw(self, rng: Generator, tile: int, k: int, copies: Floats) -> None:
        self.gaussians.draw(rng, tile, k, copies)
        self._accumulate(tile, k, copies)

    @kernel
    def _accumulate(self, tile: int, k: int, shares: Floats) -> None:
        u, tiles = self.regressors[tile], self.tiles
        for left, sums in ((self.gaussians.deviations[k], self.cross[k]), (u, self.gram[k])):
            for i in range(len(left)):
                for a in range(len(u)):
                    running = spread(0.0)
                    for n in range(0, tiles.rows_in(tile), LANES):
                        running += load(shares, (n,)) * load(left, (i, n)) * load(u, (a, n))
                    sums[i, a] += total(running)
        for run in range(*tiles.runs_in(tile)):
            start, stop, gaps = tiles.run(tile, run)
            for d in gaps[: self.absent.shape[1]]:
                for a in range(len(u)):
                    for b in range(len(u)):
                        for n in range(start, stop):
                            self.absent[k, d, a, b] += shares[n] * u[a, n] * u[b, n]

    @kernel
    def precision_at(self, k: int, d: int, e: int) -> float:
        own = self.precision[k % len(self.precision)]
        return float(own[d, e] if own.shape[1] > 1 else own[d, 0] * (d == e))

    @kernel
    def gram_at(self, k: int, d: int, a: int, b: int) -> float:
        return float(self.gram[k, a, b] - (self.absent[k, d, a, b] if self.absent.size else 0.0))

    @kernel
    def score(self, k: int, d: int, a: int) -> float:
        """Of W: Sigma^-1 cross."""
        value = 0.0
        for e in range(self.slots.shape[1]):
            value += self.precision_at(k, d, e) * self.cross[k, e, a]
        return value

    @kernel
    def gradient(self, counts: Floats, out: Floats) -> None:
        self.gaussians.gradient(counts, out)
        for k, d, a in np.ndindex(self.slots.shape):
            out[self.slots[k, d, a]] = self.score(k, d, a)

    @kernel
    def gap_variances(self, k: int, gaps: Ints) -> None:
        self.gaussians.gap_variances(k, gaps)

    @kernel
    def describe_gaps(self, k: int, gaps: Ints, n: int, share: float, out: Floats) -> None:
        self.gaussians.describe_gaps(k, gaps, n, share, out)
        for at, d in enumerate(gaps):
            for a in range(1, self.slots.shape[2]):
                out[at, k, 1] += self.values[self.slots[k, d, a]] * self.regressors[self.tile, a, n]


class RegressionUpdates(Struct):
    """Each W at once, with the precision Sigma^-1 (x) gram + the prior's.

    free (F, 2)                            the entries (d, a) that move
    mean (K, F), prior (K, F, F)           their prior
    shift (D, Q), matrix, step and noise   scratch
    """

    regressions: Regressions
    free: Ints
    mean: Floats
    prior: Floats
    update: Overrelaxation
    shift: Floats
    matrix: Floats
    step: Floats
    noise: Floats

    @kernel
    def maximise(self, _: Floats, __: Floats) -> float:
        for k in range(len(self.mean)):
            self._move(k, 1.0)
        return 0.0

    @kernel
    def draw(self, rng: Generator, _: Floats, __: Floats) -> float:
        for k in range(len(self.mean)):
            for i in range(len(self.noise)):
                self.noise[i] = self.update.normal(rng, 0.0)
            self._move(k, 1.0 - self.update.correlation)
        return 0.0

    @kernel
    def _move(self, k: int, reach: float) -> None:
        own, free, step = self.regressions, self.free, self.step
        for i in range(len(free)):
            d, a = free[i, 0], free[i, 1]
            step[i] = own.score(k, d, a)
            for j in range(len(free)):
                e, b = free[j, 0], free[j, 1]
                step[i] += self.prior[k, i, j] * (self.mean[k, j] - own.values[own.slots[k, e, b]])
                self.matrix[i, j] = self.prior[k, i, j] + own.precision_at(k, d, e) * own.gram_at(
                    k, d, a, b
                )
        if not gaussian_step(self.matrix, step, len(free), reach, self.noise):
            linalg.fill(step, np.nan)
        for i in range(len(free)):
            self.shift[free[i, 0], free[i, 1]] = step[i]
            own.values[own.slots[k, free[i, 0], free[i, 1]]] += step[i]
        self._recentre(k)

    @kernel
    def _recentre(self, k: int) -> None:
        """The Gaussians' sums and scatter, about the new W."""
        own, shift = self.regressions, self.shift
        cross, is_dense = own.cross[k], own.scatter.shape[2] > 1
        for d, a in np.ndindex(shift.shape):
            moved = 0.0
            for b in range(shift.shape[1]):
                moved += shift[d, b] * own.gram_at(k, d, b, a)
            own.gaussians.sums[k, d] -= moved * (a == 0)
            for e in range(0 if is_dense else d, d + 1):
                change = (moved - cross[d, a]) * shift[e, a] - shift[d, a] * cross[e, a]
                own.scatter[k, d, e * is_dense] += change
