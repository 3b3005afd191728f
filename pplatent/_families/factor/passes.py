"""The factor model's pass over the rows, and the statistics that it leaves."""

import math

import numpy as np

from pplatent._families.factor.prior import Prior
from pplatent._families.factor.rows import padded
from pplatent._families.factor.scores import Scores, dot
from pplatent._families.factor.ungrouped import RowStatistics, entered
from pplatent._jit.lanes import LANES, load, spread, store, total, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, aligned_zeros
from pplatent._numerics.callbacks import Terms
from pplatent._numerics.products import multiply


class Statistics(Struct):
    """Sums over rows of the score s = (z, c) and the residual e about the current coefficients.

    cross (K + 1, padded D), squares (padded D)   s e and e^2
    gram, shared (padded triangle)                s s' over all groups, and over complete ones
    partial (D, padded triangle)                  s s' over the other groups that have each column
    residuals (LANES, padded D)                   e, for one block
    """

    scores: Scores
    constant: float
    cross: Floats
    squares: Floats
    gram: Floats
    shared: Floats
    partial: Floats
    group_gram: Floats
    residuals: Floats
    expect_ungrouped: Terms

    @classmethod
    def of(cls, scores: Scores) -> "Statistics":
        rows, count = scores.rows, len(scores.score)
        triangle = padded(count * (count + 1) // 2)
        logs = np.log(rows.unit) + 0.5 * math.log(2 * math.pi)
        cross, squares = aligned_zeros(*scores.coefficients.shape), aligned_zeros(len(rows.seen))
        gram, partial = aligned_zeros(triangle), aligned_zeros(len(scores.outer), triangle)
        return cls(
            scores,
            -float(rows.seen[: len(logs)] @ logs),
            cross,
            squares,
            gram,
            shared=aligned_zeros(triangle),
            partial=partial,
            group_gram=aligned_zeros(triangle),
            residuals=aligned_zeros(LANES, len(squares)),
            expect_ungrouped=entered(
                scores, lambda: RowStatistics.of(scores, cross, squares, gram, partial), "expect"
            ),
        )

    @kernel
    def clear(self) -> None:
        linalg.fill(self.cross, 0.0)
        linalg.fill(self.squares, 0.0)
        linalg.fill(self.gram, 0.0)
        linalg.fill(self.shared, 0.0)
        linalg.fill(self.partial, 0.0)

    @kernel
    def add(self, group: int, first: int, n_rows: int, n_lanes: int) -> None:
        """Add a block whose z is L^-T white: rows from `first`, then rows of zeros."""
        scores, squares, score = self.scores, self.squares, self.scores.score
        values, residuals = scores.rows.values, self.residuals[:n_lanes]
        scores.colour()
        multiply(score.T, scores.coefficients, residuals, False)
        for d in range(0, len(squares), LANES):
            pattern, running = load(values, (scores.rows.starts[group], d)), load(squares, (d,))
            for lane in range(n_lanes):
                x = load(values, (first + lane, d)) if lane < n_rows else spread(0.0)
                residual = where_less(pattern, math.inf, x - load(residuals, (lane, d)), 0.0)
                store(residuals, (lane, d), residual)
                running += residual * residual
            store(squares, (d,), running)
        multiply(score, residuals, self.cross, True)
        at = 0
        for i in range(len(score)):
            for j in range(i + 1):
                self.group_gram[at] += total(load(score, (i, 0)) * load(score, (j, 0)))
                at += 1

    @kernel
    def close_group(self, group: int) -> None:
        rows, partial = self.scores.rows, self.partial
        pattern = rows.values[rows.starts[group]]
        for at in range(0, len(self.gram), LANES):
            gram = load(self.group_gram, (at,))
            store(self.group_gram, (at,), spread(0.0))
            store(self.gram, (at,), load(self.gram, (at,)) + gram)
            if rows.has_gaps[group]:
                for d in range(len(partial)):
                    store(
                        partial,
                        (d, at),
                        load(partial, (d, at)) + (1.0 - np.isnan(pattern[d])) * gram,
                    )
            else:
                store(self.shared, (at,), load(self.shared, (at,)) + gram)

    @kernel
    def log_joint(self) -> float:
        """log p(x, z) without z's constant. Less log p(z | x), it is log p(x) for any z."""
        scores = self.scores
        value = dot(self.squares, scores.precision) + dot(scores.rows.seen, scores.log_noise)
        for k in range(len(scores.white)):
            value += self.gram[k * (k + 3) // 2]
        return self.constant - 0.5 * value

    @kernel
    def pooled(self, prior: Prior, c: int) -> tuple[float, float]:
        """The power and scale of noise variance c, updated by the cells that it governs."""
        power, scale, rows = prior.power[c], prior.scale[c], self.scores.rows
        for d in range(c, len(rows.centre), self.scores.width):
            power += rows.seen[d]
            scale += self.squares[d]
        return power, scale

    @kernel
    def expect(self, parameters: Floats, _: Floats) -> float:
        """The E-step; returns the log-likelihood.

        K rows of zeros whose z are the rows of sqrt(n) L^-1 add the covariance of a group's n z.
        """
        scores, rows, white = self.scores, self.scores.rows, self.scores.white
        scores.read(parameters)
        if not scores.refresh():
            return -math.inf
        self.clear()
        log_posterior = self.expect_ungrouped.value(parameters)
        for group in scores.groups:
            log_posterior += rows.counts[group] * (scores.factorise(group) - 0.5 * len(white))
            stop, end = rows.starts[group + 1], rows.starts[group + 1] + len(white)
            for first in range(rows.starts[group], end, LANES):
                n_rows, n_lanes = scores.project(first, stop), min(LANES, end - first)
                for lane in range(n_rows, n_lanes):
                    white[first + lane - stop, lane] = math.sqrt(rows.counts[group])
                self.add(group, first, n_rows, n_lanes)
            self.close_group(group)
        value = self.log_joint() - log_posterior
        return value if math.isfinite(value) else -math.inf
