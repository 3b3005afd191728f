"""Sampled factors, kept from sweep to sweep so that they too can be over-relaxed."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from pplatent._families.factor.passes import Statistics
from pplatent._families.factor.rows import padded
from pplatent._families.factor.ungrouped import RowStatistics, entered
from pplatent._jit.lanes import LANES, load, spread, store, total
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros
from pplatent._numerics.callbacks import Schedule, Terms, Transition
from pplatent._numerics.overrelaxation import Overrelaxation

_FEW_ROWS = 4


class RowLatents(Struct):
    """`Latents` for the ungrouped rows, whose slots come first, in whole blocks."""

    statistics: RowStatistics
    kept: Floats
    noise: Floats

    @kernel
    def _old_deviation(self, i: int, slot: int) -> Any:
        """Entry i of y = L' z - white."""
        block = self.statistics.block
        old = 0.0 - load(block.white, (i, 0))
        for k in range(i, len(block.white)):
            old += load(block.lower, (k, i, 0)) * load(self.kept, (k, slot))
        return old

    @kernel
    def draw(self, rng: Generator, settings: Floats, _: Floats) -> float:
        """Given the correlation and `is_white`. Returns these rows' part of log p(z | x)."""
        statistics, block, kept = self.statistics, self.statistics.block, self.kept
        correlation, is_white, log_posterior = settings[0], settings[1], spread(0.0)
        statistics.open()
        for first in range(0, len(block.scores.ungrouped), LANES):
            draws.fill_normal(rng, math.sqrt(1.0 - correlation**2), self.noise)
            log_posterior += block.project(first)
            for i in range(len(block.white)):
                deviation = load(self.noise, (i, 0))
                if correlation != 0:
                    old = load(kept, (i, first)) if is_white else self._old_deviation(i, first)
                    deviation += correlation * old
                deviation *= load(block.used, (0,))
                store(block.white, (i, 0), load(block.white, (i, 0)) + deviation)
                log_posterior -= 0.5 * deviation * deviation
            statistics.add(first, True)
            statistics.close_block(first)
            for k in range(len(kept)):
                store(kept, (k, first), load(block.score, (k, 0)))
        statistics.close()
        return float(total(log_posterior))

    @kernel
    def whiten(self, _: Floats, __: Floats) -> float:
        block = self.statistics.block
        block.refresh()
        for first in range(0, len(block.scores.ungrouped), LANES):
            block.project(first)
            for i in range(len(block.white)):
                store(self.kept, (i, first), self._old_deviation(i, first))
        return 0.0


class Latents(Struct):
    """A group's slots are its rows and, if it has rows of zeros, K that stand for all of those.

    kept (K + 1, slots)     each slot's score; group g's begin at slots[g]
    is_white                whether `kept` holds each score's y = L' (z - its mean) instead
    noise (K, LANES)        a block's new deviations from the mean, beside `memory` times the `old`
    """

    statistics: Statistics
    slots: Ints
    kept: Floats
    noise: Floats
    memory: Floats
    old: Floats
    bartlett: Floats
    vector: Floats
    settings: Floats
    draw_ungrouped: Schedule
    whiten_ungrouped: Terms
    is_white: bool = False

    @classmethod
    def of(cls, statistics: Statistics) -> "Latents":
        scores, rows, count = (
            statistics.scores,
            statistics.scores.rows,
            len(statistics.scores.white),
        )
        lengths = np.zeros(len(rows.counts), np.int64)
        lengths[scores.groups] = (np.diff(rows.starts) + count * (rows.zeros > 0))[scores.groups]
        slots = np.cumsum(np.concatenate([[padded(len(scores.ungrouped))], lengths]))
        blocks = aligned_zeros(count + 1, slots[-1] + LANES), aligned_zeros(count, LANES)
        scratch = (
            aligned_zeros(LANES),
            aligned_zeros(LANES),
            np.zeros((count, count)),
            np.zeros(count),
            np.zeros(2),
        )
        sums = statistics.cross, statistics.squares, statistics.gram, statistics.partial
        own = (
            [RowLatents(RowStatistics.of(scores, *sums), *blocks)] if len(scores.ungrouped) else []
        )
        drawing = Schedule.of([Transition.bind(RowLatents.draw, part) for part in own])
        whitening = entered(scores, own.pop, "whiten")
        return cls(statistics, slots, *blocks, *scratch, drawing, whitening)

    @kernel
    def draw(self, rng: Generator, update: Overrelaxation) -> float:
        """Leave the statistics of new factors, and return the log-likelihood."""
        statistics, scores, rows = (
            self.statistics,
            self.statistics.scores,
            self.statistics.scores.rows,
        )
        if not scores.refresh():
            return math.nan
        statistics.clear()
        log_posterior, settings = 0.0, self.settings
        if len(scores.ungrouped):
            settings[0], settings[1] = update.correlation, self.is_white
            log_posterior = self.draw_ungrouped.run(rng, settings, settings)
        for group in scores.groups:
            log_posterior += rows.counts[group] * scores.factorise(group)
            start, stop, offset = rows.starts[group], rows.starts[group + 1], self.slots[group]
            end = start + self.slots[group + 1] - offset
            if end > stop:
                self._draw_zeros(
                    rng, update, offset + stop - start, rows.counts[group] - (stop - start)
                )
            for first in range(start, end, LANES):
                n_rows, n_lanes = scores.project(first, stop), min(LANES, end - first)
                self._draw_noise(rng, update.correlation, n_rows, n_lanes, first - stop)
                log_posterior -= 0.5 * self._add_noise(offset + first - start)
                statistics.add(group, first, n_rows, n_lanes)
                for k in range(len(self.kept)):
                    linalg.copy(scores.score[k, :n_lanes], self.kept[k, offset + first - start :])
            statistics.close_group(group)
        self.is_white = False
        return statistics.log_joint() - log_posterior

    @kernel
    def whiten(self) -> None:
        """Keep each y, which is standard whatever the parameters, while those move without z."""
        scores, rows = self.statistics.scores, self.statistics.scores.rows
        self.whiten_ungrouped.value(self.settings)
        for group in scores.groups:
            scores.factorise(group)
            start, stop, offset = rows.starts[group], rows.starts[group + 1], self.slots[group]
            end = start + self.slots[group + 1] - offset
            for first in range(start, end, LANES):
                scores.project(first, stop)
                slot, n_lanes = offset + first - start, min(LANES, end - first)
                for i in range(len(self.noise)):
                    self._old_deviation(i, slot)
                    linalg.copy(self.old[:n_lanes], self.kept[i, slot:])
        self.is_white = True

    @kernel
    def _old_deviation(self, i: int, slot: int) -> None:
        """old = entry i of y = L' z - white, for a block of slots."""
        scores, old = self.statistics.scores, load(self.kept, (i, slot))
        if not self.is_white:
            old = 0.0 - load(scores.white, (i, 0))
            for k in range(i, len(scores.white)):
                old += scores.lower[k, i] * load(self.kept, (k, slot))
        store(self.old, (0,), old)

    @kernel
    def _draw_noise(
        self, rng: Generator, correlation: float, n_rows: int, n_lanes: int, column: int
    ) -> None:
        """Adler's update for rows; zeros take `bartlett`'s columns, lane 0 being `column`."""
        noise, scale = self.noise, math.sqrt(1.0 - correlation**2)
        for lane in range(LANES):
            self.memory[lane] = correlation if lane < n_rows else 0.0
        if n_rows > _FEW_ROWS:
            draws.fill_normal(rng, scale, noise)
        for k in range(len(noise)):
            for lane in range(0 if n_rows > _FEW_ROWS else n_rows):
                noise[k, lane] = scale * draws.normal(rng)
            for lane in range(n_rows, LANES):
                noise[k, lane] = 0.0
            for lane in range(n_rows, min(n_lanes, k - column + 1)):
                noise[k, lane] = self.bartlett[k, column + lane]

    @kernel
    def _add_noise(self, slot: int) -> float:
        """white += y, for the new y. Returns |y|^2."""
        white, squares = self.statistics.scores.white, spread(0.0)
        for i in range(len(white)):
            self._old_deviation(i, slot)
            deviation = load(self.memory, (0,)) * load(self.old, (0,)) + load(self.noise, (i, 0))
            store(white, (i, 0), load(white, (i, 0)) + deviation)
            squares += deviation * deviation
        return float(total(squares))

    @kernel
    def _draw_zeros(
        self, rng: Generator, update: Overrelaxation, slot: int, freedom: float
    ) -> None:
        """The zeros' whitened sum of z z' is Wishart: B B' with B lower, by Bartlett."""
        bartlett, count, correlation = self.bartlett, len(self.bartlett), update.correlation
        # The old B is defined only if the Wishart has full rank; else draw it afresh.
        if freedom <= count:
            update.correlation = 0.0
        if update.correlation != 0:
            self._old_bartlett(slot)
        for j in range(count):
            half = 0.5 * bartlett[j, j] ** 2
            half = update.gamma(rng, 0.5 * (freedom - j), half) if freedom > j else 0.0
            bartlett[j, j] = math.sqrt(2.0 * half)
            for i in range(j + 1, count):
                bartlett[i, j] = update.normal(rng, bartlett[i, j]) if freedom > j else 0.0
        update.correlation = correlation

    @kernel
    def _old_bartlett(self, slot: int) -> None:
        bartlett, white, lower = self.bartlett, self.vector, self.statistics.scores.lower
        linalg.fill(bartlett, 0.0)
        for at in range(slot, slot + len(white)):
            for i in range(len(white)):
                value = 0.0
                for k in range(i, len(white)):
                    value += lower[k, i] * self.kept[k, at]
                white[i] = self.kept[i, at] if self.is_white else value
                for j in range(i + 1):
                    bartlett[i, j] += white[i] * white[j]
        linalg.cholesky(bartlett, bartlett, len(white))

    @kernel
    def transform(self, matrix: Floats) -> None:
        """z = matrix s for every kept score; `matrix` is (K, K + 1)."""
        kept, new = self.kept, self.noise
        for slot in range(0, self.slots[-1], LANES):
            for i in range(len(matrix)):
                value = spread(0.0)
                for k in range(len(kept)):
                    value += matrix[i, k] * load(kept, (k, slot))
                store(new, (i, 0), value)
            for i in range(len(matrix)):
                store(kept, (i, slot), load(new, (i, 0)))
