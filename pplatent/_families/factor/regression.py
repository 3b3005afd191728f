"""Each column's coefficients given the factors: D small regressions, one in each lane."""

import numpy as np

from pplatent._blocks.priors.relevance import Relevance
from pplatent._families.factor.passes import Statistics
from pplatent._families.factor.prior import Prior
from pplatent._jit.lanes import LANES, load, spread, sqrt, store
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats, aligned_zeros


class Regression(Struct):
    """A column's coefficients have the precision gram / psi + diag(prior precision).

    Learned scales add weight Lambda^-1 to it. A climb adds the barrier too, which keeps its steps
    within the reach of that term's curvature.

    free (K + 1)                   1 for a row of coefficients that may move, and 0 for one held
    noise (K + 1, padded D)        standard noise to add, or zeros for the mode
    gram, lower (K + 1, K + 1, LANES)   `lower` has the inverses of the factor's diagonal
    """

    statistics: Statistics
    prior: Prior
    relevance: Relevance
    free: Floats
    noise: Floats
    gram: Floats
    lower: Floats
    shift: Floats

    @classmethod
    def of(
        cls,
        statistics: Statistics,
        prior: Prior,
        relevance: Relevance,
        loadings: bool,
        intercept: bool,
    ) -> "Regression":
        count = len(statistics.cross)
        free = np.array([loadings] * (count - 1) + [intercept], np.float64)
        blocks = (aligned_zeros(count, count, LANES) for _ in range(2))
        noise, shift = aligned_zeros(*statistics.cross.shape), aligned_zeros(count, LANES)
        return cls(statistics, prior, relevance, free, noise, next(blocks), next(blocks), shift)

    @kernel
    def move(self, reach: float) -> None:
        """Go `reach` of the way to the conditional mode, add the noise, and recentre `squares`."""
        for d in range(0, self.noise.shape[1], LANES):
            self._gather(d)
            self._factorise(d)
            self._solve(d, reach)
            self._apply(d)

    @kernel
    def _gather(self, d: int) -> None:
        shared, partial, gram, at = self.statistics.shared, self.statistics.partial, self.gram, 0
        for i in range(len(gram)):
            for j in range(i + 1):
                store(gram, (i, j, 0), spread(shared[at]))
                for lane in range(min(LANES, len(partial) - d)):
                    gram[i, j, lane] += partial[d + lane, at]
                at += 1

    @kernel
    def _factorise(self, d: int) -> None:
        gram, lower, free = self.gram, self.lower, self.free
        precision = load(self.statistics.scores.precision, (d,))
        relevance, weights = self.relevance, load(self.relevance.weights, (d,))
        for i in range(len(gram)):
            for j in range(i + 1):
                value = precision * load(gram, (i, j, 0))
                if i < len(gram) - 1:
                    value += weights * (relevance.precision[i, j] + relevance.barrier[i, j])
                value *= free[i] * free[j]
                for k in range(j):
                    value -= load(lower, (i, k, 0)) * load(lower, (j, k, 0))
                if j < i:
                    store(lower, (i, j, 0), value * load(lower, (j, j, 0)))
                else:
                    value += load(self.prior.precision, (i, d)) + (1.0 - free[i])
                    store(lower, (i, i, 0), 1.0 / sqrt(value))

    @kernel
    def _solve(self, d: int, reach: float) -> None:
        """shift = L^-T (reach L^-1 gradient + noise)."""
        lower, shift, prior, scores = self.lower, self.shift, self.prior, self.statistics.scores
        for i in range(len(shift)):
            linear_term = load(prior.mean, (i, d)) - load(scores.coefficients, (i, d))
            value = load(prior.precision, (i, d)) * linear_term + load(self.relevance.slope, (i, d))
            value += load(scores.precision, (d,)) * load(self.statistics.cross, (i, d))
            for k in range(i):
                value -= load(lower, (i, k, 0)) * load(shift, (k, 0))
            store(shift, (i, 0), value * load(lower, (i, i, 0)))
        for i in range(len(shift) - 1, -1, -1):
            value = reach * load(shift, (i, 0)) + load(self.noise, (i, d))
            for k in range(i + 1, len(shift)):
                value -= load(lower, (k, i, 0)) * load(shift, (k, 0))
            store(shift, (i, 0), self.free[i] * value * load(lower, (i, i, 0)))

    @kernel
    def _apply(self, d: int) -> None:
        """squares += shift' gram shift - 2 shift' cross."""
        statistics, shift, gram = self.statistics, self.shift, self.gram
        coefficients, squares = statistics.scores.coefficients, load(statistics.squares, (d,))
        for i in range(len(shift)):
            step = load(shift, (i, 0))
            store(coefficients, (i, d), load(coefficients, (i, d)) + step)
            slope = 0.5 * step * load(gram, (i, i, 0)) - load(statistics.cross, (i, d))
            for j in range(i):
                slope += load(gram, (i, j, 0)) * load(shift, (j, 0))
            squares += 2.0 * step * slope
        store(statistics.squares, (d,), squares)
