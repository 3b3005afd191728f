"""The factor model's pass when the coefficients are uncertain, as they are in variational Bayes."""

import math

import numpy as np

from pplatent._families.factor.passes import Statistics
from pplatent._jit.lanes import LANES, load, spread, store
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats, aligned_zeros


class UncertainPass(Struct):
    """Each observed cell adds s' C s / psi to a row's squared error, for its column's covariance C.

    uncertainties (D, padded triangle)     C / psi for each column
    uncertainty (the same triangle)        their sum over a group's observed columns
    """

    statistics: Statistics
    uncertainties: Floats
    uncertainty: Floats

    @classmethod
    def of(cls, statistics: Statistics) -> "UncertainPass":
        size, triangle = len(statistics.scores.rows.centre), len(statistics.gram)
        return cls(statistics, aligned_zeros(size, triangle), aligned_zeros(triangle))

    @kernel
    def expect(self) -> float:
        """As `Statistics.expect`, at the scores' coefficients and noise."""
        statistics, scores = self.statistics, self.statistics.scores
        rows, white, count = scores.rows, scores.white, len(scores.white)
        if not scores.refresh():
            return -math.inf
        statistics.clear()
        value, last = 0.0, count * (count + 1) // 2
        for group in range(len(rows.counts)):
            self._sum_doubts(rows.values[rows.starts[group]])
            scores.sum_precisions(group)
            for at in range(last):
                scores.packed[at] += self.uncertainty[at]
            value -= rows.counts[group] * (scores.invert() - 0.5 * count)
            stop, end = rows.starts[group + 1], rows.starts[group + 1] + count
            for first in range(rows.starts[group], end, LANES):
                n_rows, n_lanes = scores.project(first, stop), min(LANES, end - first)
                for i in range(count):
                    drag = 0.0
                    for k in range(i + 1):
                        drag += scores.whitener[i, k] * self.uncertainty[last + k]
                    store(
                        white, (i, 0), load(white, (i, 0)) - drag * load(scores.score, (count, 0))
                    )
                for lane in range(n_rows, n_lanes):
                    white[first + lane - stop, lane] = math.sqrt(rows.counts[group])
                statistics.add(group, first, n_rows, n_lanes)
            at = 0
            for i in range(count + 1):
                for j in range(i + 1):
                    value -= (
                        (1.0 if j < i else 0.5) * self.uncertainty[at] * statistics.group_gram[at]
                    )
                    at += 1
            statistics.close_group(group)
        return value + statistics.log_joint()

    @kernel
    def _sum_doubts(self, row: Floats) -> None:
        for at in range(0, len(self.uncertainty), LANES):
            running = spread(0.0)
            for d in range(len(self.uncertainties)):
                running += (1.0 - np.isnan(row[d])) * load(self.uncertainties, (d, at))
            store(self.uncertainty, (at,), running)
