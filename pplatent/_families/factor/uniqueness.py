"""Draws of a small noise variance with the factors integrated out.

A column with little noise fixes a factor, and then its residuals merely repeat the noise variance
that they were drawn under. Given the factors, that variance moves by only sqrt(2 / N) of itself in
a sweep, where its posterior may span orders of magnitude.
"""

import math

import numpy as np
from numpy.random import Generator

from pplatent._families.factor.prior import Prior
from pplatent._families.factor.rows import padded
from pplatent._families.factor.scores import Scores
from pplatent._families.factor.ungrouped import RowScores, entered
from pplatent._jit.lanes import LANES, load, log, spread, store, total, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import lane_linalg, linalg
from pplatent._numerics.arrays import Floats, aligned_zeros
from pplatent._numerics.callbacks import Terms

# Leverages add up to less than K, so few columns pass this.
_LEVERAGE = 0.6
# A noise variance that takes its column out of the factors' distribution.
_IGNORED = 1e200
_MOST_SHRINKAGES = 200


class RowPredictions(Struct):
    """Fills the first entries of `Uniqueness`'s arrays, one for each ungrouped row."""

    block: RowScores
    counts: Floats
    spreads: Floats
    squares: Floats

    @kernel
    def predict(self, column: Floats, _: Floats) -> float:
        block, scores, d = self.block, self.block.scores, int(column[0])
        block.refresh()
        for first in range(0, len(scores.ungrouped), LANES):
            block.project(first)
            block.colour()
            error = load(block.by_column, (d, 0))
            for k in range(len(block.white)):
                error -= scores.coefficients[k, d] * load(block.score, (k, 0))
                store(block.white, (k, 0), spread(scores.coefficients[k, d]))
            lane_linalg.solve_lower(block.lower, block.white)
            store(self.counts, (first,), load(block.used, (0,)))
            for lane, row in enumerate(scores.ungrouped[first : first + LANES]):
                self.counts[first + lane] = not np.isnan(scores.rows.values[row, d])
            store(self.spreads, (first,), lane_linalg.squared_norm(block.white))
            store(self.squares, (first,), error * error)
        return 0.0


class Uniqueness(Struct):
    """Given the other columns, a cell of column d is N(w'E[z], c + psi), with c = w'Cov[z] w.

    The column's leverage is c / (c + psi), in a complete row. Since c does not depend on psi, a
    draw of psi that is confined to high leverages, and made only from there, is exact.

    leverages (padded D)
    counts, spreads, squares   for each ungrouped row and then each group: how many rows have the
                               column, their c and their squared errors
    """

    scores: Scores
    prior: Prior
    leverages: Floats
    counts: Floats
    spreads: Floats
    squares: Floats
    column: Floats
    predict_ungrouped: Terms

    @classmethod
    def of(cls, scores: Scores, prior: Prior) -> "Uniqueness":
        length = padded(len(scores.ungrouped)) + padded(len(scores.groups))
        sums = aligned_zeros(length), aligned_zeros(length), aligned_zeros(length)
        own = entered(scores, lambda: RowPredictions(RowScores.of(scores), *sums), "predict", 1)
        return cls(scores, prior, aligned_zeros(len(scores.noise)), *sums, np.zeros(1), own)

    @kernel
    def is_needed(self) -> bool:
        """Sets `leverages`, w' M^-1 w / psi, and says whether any is high."""
        scores = self.scores
        if not scores.refresh():
            return False
        scores.sum_all()
        scores.invert()
        for d in range(0, len(self.leverages), LANES):
            running = spread(0.0)
            for i in range(len(scores.white)):
                value = spread(0.0)
                for k in range(i + 1):
                    value += scores.whitener[i, k] * load(scores.coefficients, (k, d))
                running += value * value
            store(self.leverages, (d,), running * load(scores.precision, (d,)))
        high = 0
        for leverage in self.leverages:
            high += leverage > _LEVERAGE
        return high > 0

    @kernel
    def draw(self, rng: Generator) -> None:
        """After `is_needed`. The factors must then be drawn again."""
        scores = self.scores
        for d in range(scores.width):
            if self.leverages[d] > _LEVERAGE:
                current, scores.noise[d] = scores.noise[d], _IGNORED
                scores.refresh()
                scores.sum_all()
                scores.invert()
                highest = scores.signal_variance(d) * (1.0 / _LEVERAGE - 1.0)
                self._predict(d)
                scores.noise[d] = self._slice(rng, d, current, highest)
                self.is_needed()

    @kernel
    def _predict(self, d: int) -> None:
        scores, rows = self.scores, self.scores.rows
        linalg.fill(self.counts, 0.0)
        self.column[0] = d
        self.predict_ungrouped.value(self.column)
        for at, group in enumerate(scores.groups, len(self.counts) - len(scores.groups)):
            start, stop = rows.starts[group], rows.starts[group + 1]
            if np.isnan(rows.values[start, d]):
                continue
            scores.factorise(group)
            self.counts[at], self.spreads[at] = rows.counts[group], scores.signal_variance(d)
            squares = 0.0
            for first in range(start, stop, LANES):
                n_rows = scores.project(first, stop)
                scores.colour()
                for lane in range(n_rows):
                    error = rows.values[first + lane, d]
                    for k in range(len(scores.score)):
                        error -= scores.score[k, lane] * scores.coefficients[k, d]
                    squares += error * error
            self.squares[at] = squares

    @kernel
    def _log_density(self, d: int, noise: float) -> float:
        """Of the root of psi."""
        prior = self.prior
        value = (prior.power[d] - 1.0) * math.log(noise) + prior.scale[d] / noise
        value += prior.rate[d] * noise
        running = spread(0.0)
        for at in range(0, len(self.counts), LANES):
            counts, variance = load(self.counts, (at,)), load(self.spreads, (at,)) + noise
            term = counts * log(variance) + load(self.squares, (at,)) / variance
            running += where_less(0.0, counts, term, 0.0)
        return float(-0.5 * (value + total(running)))

    @kernel
    def _slice(self, rng: Generator, d: int, current: float, highest: float) -> float:
        """Neal's slice sampler for the root of psi, shrinking from the whole range."""
        level = self._log_density(d, current) + math.log(1.0 - rng.random())
        low, high = 0.0, math.sqrt(highest)
        for _ in range(_MOST_SHRINKAGES):
            root = high - (high - low) * rng.random()
            if self._log_density(d, root**2) >= level:
                return root**2
            if root**2 < current:
                low = root
            else:
                high = root
        return current
