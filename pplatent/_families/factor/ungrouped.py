"""Rows whose missing patterns are rare, taken one in each lane with an M of its own.

Scattered gaps give nearly every row its own pattern, and a group of one row would leave all other
lanes idle. The equations are those of `Scores` and `Statistics`. These kernels are entered through
their addresses, so a table without such rows never compiles them.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pplatent._families.factor.rows import padded
from pplatent._families.factor.scores import Scores
from pplatent._jit.lanes import LANES, load, spread, store, total, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.processor import DOUBLES_IN_A_CACHE_LINE, prefetch
from pplatent._jit.structs import Struct
from pplatent._numerics import lane_linalg, linalg
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros
from pplatent._numerics.callbacks import Terms
from pplatent._numerics.products import multiply, transpose

# While a complete row's M is no larger, taking a gap's part out of it loses nothing to rounding.
_MOST_PRECISION = 1e5
_LOG_TAU = math.log(2 * math.pi)


def entered(scores: Scores, make: Callable[[], Struct], name: str, size: int = 0) -> Terms:
    """A struct's kernel on vectors of that size, or nothing if no row is ungrouped."""
    return Terms.of([(make(), name, slice(0, size))] if len(scores.ungrouped) else [])


class RowScores(Struct):
    """The factors' distribution for a block of the `ungrouped` rows. Spare lanes have M = I.

    gaps, gap_starts                  see `Rows.gaps_in_blocks`
    deviations (LANES, padded D)      the rows less their intercepts; zero in missing cells
    precisions (LANES, triangle)      M - I, and `complete` is that of a row without gaps
    by_column, packed                 the transposes of those two
    used (LANES)                      1 in the lanes that hold a row
    lower (K, K, LANES)               L
    """

    scores: Scores
    gaps: NDArray[np.uint32]
    gap_starts: Ints
    weighted: Floats
    complete: Floats
    deviations: Floats
    residuals: Floats
    by_column: Floats
    precisions: Floats
    packed: Floats
    triangles: Floats
    used: Floats
    lower: Floats
    white: Floats
    score: Floats
    subtracts: bool = False

    @classmethod
    def of(cls, scores: Scores) -> "RowScores":
        count, wide = len(scores.white), len(scores.noise)
        triangle, longer = len(scores.packed), padded((count + 1) * (count + 2) // 2)
        # Arrays that are needed in turn share their memory, so that a block stays in the cache.
        cells, triangles = scores.by_column, aligned_zeros(2, longer * LANES)
        return cls(
            scores,
            *scores.rows.gaps_in_blocks(scores.ungrouped),
            weighted=np.zeros((count, wide)),
            complete=aligned_zeros(triangle),
            deviations=scores.weighted,
            residuals=cells.reshape(LANES, wide),
            by_column=cells,
            precisions=triangles[0, : triangle * LANES].reshape(LANES, -1),
            packed=triangles[1, : triangle * LANES].reshape(-1, LANES),
            triangles=triangles,
            used=aligned_zeros(LANES),
            lower=aligned_zeros(count, count, LANES),
            white=aligned_zeros(count, LANES),
            score=aligned_zeros(count + 1, LANES),
        )

    @kernel
    def refresh(self) -> None:
        """After `Scores.refresh`: weighted (K, padded D) = W' Psi^-1, and `complete`."""
        scores, weighted, trace = self.scores, self.weighted, 0.0
        scores.sum_all()
        linalg.copy(scores.packed, self.complete)
        for k in range(len(weighted)):
            trace += self.complete[k * (k + 3) // 2]
            for d in range(weighted.shape[1]):
                weighted[k, d] = scores.coefficients[k, d] * scores.precision[d]
        self.subtracts = trace < _MOST_PRECISION

    @kernel
    def gaps_at(self, first: int) -> tuple[int, int]:
        """The range of the block's `gaps`."""
        return self.gap_starts[first // LANES], self.gap_starts[first // LANES + 1]

    @kernel
    def _read(self, members: Ints) -> None:
        rows, deviations, constants = self.scores.rows, self.deviations, self.score[-1]
        values, intercept, used = rows.values, self.scores.coefficients[-1], self.used
        for lane, row in enumerate(members):
            used[lane], constants[lane] = 1.0, (constant := rows.constants[row])
            for d in range(0, len(intercept), LANES):
                x = load(values, (row, d))
                for at in range(d, d + LANES, DOUBLES_IN_A_CACHE_LINE):
                    prefetch(values, (row + LANES) * len(intercept) + at)
                deviation = x - constant * load(intercept, (d,))
                store(deviations, (lane, d), where_less(x, math.inf, deviation, 0.0))
        for lane in range(len(members), LANES):
            used[lane] = constants[lane] = 0.0
            linalg.fill(deviations[lane], 0.0)

    @kernel
    def _sum_precisions(self, first: int, members: Ints) -> None:
        scores, precisions, outer = self.scores, self.precisions, self.scores.outer
        gaps = self.gaps[slice(*self.gaps_at(first))]
        for at in range(0, len(self.complete) if self.subtracts else 0, LANES):
            running = before = spread(0.0)
            for n in range(len(gaps)):  # a sum in memory would wait for each store
                running += load(outer, (gaps[n, 1], at))
                store(precisions, (gaps[n, 0], at), running)
            for lane in range(len(members)):  # each has a gap
                running = load(precisions, (lane, at))
                store(precisions, (lane, at), load(self.complete, (at,)) - (running - before))
                before = running
        for lane in range(0 if self.subtracts else len(members)):
            scores.sum_observed(scores.rows.values[members[lane]])
            linalg.copy(scores.packed, precisions[lane])

    @kernel
    def project(self, first: int) -> Any:
        """Set `lower` and `white` for the block that begins there. Returns each log |M| / 2."""
        packed, lower, members = self.packed, self.lower, self.scores.ungrouped[first:][:LANES]
        self._read(members)
        self._sum_precisions(first, members)
        transpose(self.deviations, self.by_column)
        transpose(self.precisions, packed)
        multiply(self.weighted, self.by_column[: len(self.scores.outer)], self.white, False)
        used, at = load(self.used, (0,)), 0
        for i in range(len(lower)):
            for j in range(i + 1):
                entry = where_less(0.0, used, load(packed, (at, 0)), 0.0)
                store(lower, (i, j, 0), entry + 1.0 * (i == j))
                at += 1
        log_roots = lane_linalg.cholesky(lower)
        lane_linalg.solve_lower(lower, self.white)
        return log_roots

    @kernel
    def colour(self) -> None:
        """score = L^-T white."""
        lane_linalg.copy(self.white, self.score)
        lane_linalg.solve_upper(self.lower, self.score[:-1])

    @kernel
    def explain(self, first: int, share: float) -> None:
        """residuals (LANES, padded D) = share * deviations - W z, and zero in missing cells."""
        deviations, out = self.deviations, self.residuals
        gaps = self.gaps[slice(*self.gaps_at(first))]
        multiply(self.score.T, self.scores.coefficients[:-1], out, False)
        for d in range(0, out.shape[1], LANES):
            for lane in range(LANES):
                store(out, (lane, d), share * load(deviations, (lane, d)) - load(out, (lane, d)))
        for n in range(len(gaps)):
            out[gaps[n, 0], gaps[n, 1]] = 0.0

    @kernel
    def log_density(self, _: Floats, out: Floats) -> float:
        """As `RowQueries.log_density`."""
        scores, members, white = self.scores, self.scores.ungrouped, self.white
        residuals, padding = self.residuals, (len(scores.noise) - len(scores.outer)) * _LOG_TAU
        self.refresh()
        for first in range(0, len(members), LANES):
            log_roots = self.project(first)
            self.colour()
            self.explain(first, 1.0)
            store(white, (0, 0), 2.0 * log_roots + lane_linalg.squared_norm(self.score[:-1]))
            for lane, row in enumerate(members[first : first + LANES]):
                running = spread(0.0)
                for d in range(0, residuals.shape[1], LANES):
                    residual, x = load(residuals, (lane, d)), load(scores.rows.values, (row, d))
                    running += load(scores.precision, (d,)) * residual * residual
                    running += where_less(x, math.inf, load(scores.log_noise, (d,)) + _LOG_TAU, 0.0)
                out[scores.rows.source[row]] = -0.5 * (white[0, lane] + total(running) - padding)
        return 0.0


class RowStatistics(Struct):
    """Adds blocks to the arrays of `Statistics`, which it shares.

    A column's gram is that of all rows, less that of the rows that lack it.

    products (padded triangle, LANES)   a block's s s', whose transpose is `by_row`
    by_lane (triangle, LANES)           the `products` of all blocks so far
    """

    block: RowScores
    cross: Floats
    squares: Floats
    gram: Floats
    partial: Floats
    products: Floats
    by_row: Floats
    by_lane: Floats
    columns: Ints

    @classmethod
    def of(
        cls, scores: Scores, cross: Floats, squares: Floats, gram: Floats, partial: Floats
    ) -> "RowStatistics":
        block, triangle = RowScores.of(scores), len(cross) * (len(cross) + 1) // 2
        scratch = block.triangles[0].reshape(-1, LANES), block.triangles[1].reshape(LANES, -1)
        sums = aligned_zeros(triangle, LANES), np.zeros(len(squares) + 1, np.int64)
        return cls(block, cross, squares, gram, partial, *scratch, *sums)

    @kernel
    def open(self) -> None:
        self.block.refresh()
        linalg.fill(self.by_lane, 0.0)

    @kernel
    def add(self, first: int, is_row: bool) -> None:
        """Add the block whose z is L^-T white: its rows, or else rows of zeros beside them."""
        score, residuals, products = self.block.score, self.block.residuals, self.products
        self.block.colour()
        self.block.explain(first, 1.0 * is_row)
        at = 0
        for i in range(len(score)):
            for j in range(i + 1):
                earlier = spread(0.0) if is_row else load(products, (at, 0))
                store(products, (at, 0), earlier + load(score, (i, 0)) * load(score, (j, 0)))
                at += 1
        multiply(score, residuals, self.cross, True)
        for d in range(0, len(self.squares), LANES):
            squares = load(self.squares, (d,))
            for lane in range(LANES):
                squares += load(residuals, (lane, d)) * load(residuals, (lane, d))
            store(self.squares, (d,), squares)

    @kernel
    def close_block(self, first: int) -> None:
        products, by_lane, by_row, partial = self.products, self.by_lane, self.by_row, self.partial
        gaps = self.block.gaps[slice(*self.block.gaps_at(first))]
        sums, columns, n_columns, last = self.block.by_column, self.columns, 0, -1
        for n in range(len(gaps)):
            d = int(gaps[n, 3])
            columns[n_columns] = d
            n_columns, last = n_columns + (d != last), d
        columns = columns[:n_columns]
        for at in range(len(by_lane), len(products)):
            store(products, (at, 0), spread(0.0))
        transpose(products, by_row)
        for at in range(len(by_lane)):
            store(by_lane, (at, 0), load(by_lane, (at, 0)) + load(products, (at, 0)))
        for at in range(0, len(products), LANES):
            running = before = spread(0.0)
            for n in range(len(gaps)):
                running += load(by_row, (gaps[n, 2], at))
                store(sums, (gaps[n, 3], 0), running)
            for d in columns:
                running = load(sums, (d, 0))
                store(partial, (d, at), load(partial, (d, at)) - (running - before))
                before = running

    @kernel
    def close(self) -> None:
        for at in range(len(self.by_lane)):
            whole = total(load(self.by_lane, (at, 0)))
            self.gram[at] += whole
            for d in range(len(self.partial)):
                self.partial[d, at] += whole

    @kernel
    def expect(self, _: Floats, __: Floats) -> float:
        """As `Statistics.expect`. Returns these rows' part of its log p(z | x)."""
        block, white, log_roots = self.block, self.block.white, spread(0.0)
        n_rows, count = len(block.scores.ungrouped), len(white)
        self.open()
        for first in range(0, n_rows, LANES):
            log_roots += block.project(first)
            for j in range(-1, count):
                if j >= 0:
                    store(block.score, (count, 0), spread(0.0))
                    for k in range(count):
                        store(white, (k, 0), load(block.used, (0,)) * (1.0 * (k == j)))
                self.add(first, j < 0)
            self.close_block(first)
        self.close()
        return float(total(log_roots)) - 0.5 * count * n_rows
