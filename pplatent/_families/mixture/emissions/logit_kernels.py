"""The pass and the updates of a multinomial logit, p(k | x) = exp(b_k x) / sum_l exp(b_l x).

Given the labels, the log-likelihood is sum_k b_k . sums_k - normaliser(b). Kernels work with
standardised covariates.
"""

import math

from numpy.random import Generator

from pplatent._data.tiles import Tiles
from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, spread, store, total, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function, evaluate
from pplatent._numerics.overrelaxation import Overrelaxation

# It keeps Newton's step finite where a covariate separates the classes, and moves no maximum.
_RIDGE = 1e-10
_SHARE_OF_SHORT_STEPS, _SHORTEST_STEP = 0.3, 0.1


class Logits(Struct):
    """K components and Q terms.

    coefficients, standard (K, Q)   a view of the parameters, and those for standardised covariates
    unit, inverse (Q, Q)            coefficients_k = unit standard_k, and back
    logs, chances (K, TILE)         log p(k | x) and p(k | x) for the last tile
    sums (K, Q)                     the sum of r x
    totals                          one vector, of the three sums over rows that need no label:
      normaliser (1)                  of log sum_l exp(b_l x)
      expected (K, Q)                 of p_k x
      pairs (K, K, Q, Q)              of p_k p_l x x', for l < k and its lower triangle, if wanted
    """

    tiles: Tiles
    coefficients: Floats
    standard: Floats
    unit: Floats
    inverse: Floats
    logs: Floats
    chances: Floats
    log_totals: Floats
    weighted: Floats
    sums: Floats
    totals: Floats
    normaliser: Floats
    expected: Floats
    pairs: Floats
    wants_pairs: bool = True

    @kernel
    def refresh(self) -> bool:
        linalg.multiply(self.coefficients, self.inverse.T, self.standard)
        return True

    @kernel
    def _predict(self, tile: int) -> None:
        values, logs, chances = self.tiles.values[tile], self.logs, self.chances
        for n in range(0, self.tiles.rows_in(tile), LANES):
            peak, density = spread(-math.inf), spread(0.0)
            for k in range(len(logs)):
                logit = spread(0.0)
                for q in range(len(values)):
                    logit += self.standard[k, q] * load(values, (q, n))
                store(logs, (k, n), logit)
                peak = where_less(peak, logit, logit, peak)
            for k in range(len(logs)):
                store(chances, (k, n), lanes.exp(load(logs, (k, n)) - peak))
                density += load(chances, (k, n))
            log_total, share = peak + lanes.log(density), 1.0 / density
            store(self.log_totals, (n,), log_total)
            for k in range(len(logs)):
                store(logs, (k, n), load(logs, (k, n)) - log_total)
                store(chances, (k, n), load(chances, (k, n)) * share)

    @kernel
    def add_log_densities(self, tile: int, k: int, out: Floats) -> None:
        if k == 0:
            self._predict(tile)
        for n in range(0, self.tiles.rows_in(tile), LANES):
            store(out, (n,), load(out, (n,)) + load(self.logs, (k, n)))

    @kernel
    def _add_totals(self, tile: int) -> None:
        values, weights = self.tiles.values[tile], self.tiles.weights[tile]
        chances, (first, second), n_rows = self.chances, self._scratch(), self.tiles.rows_in(tile)
        self.normaliser[0] += _dot(weights, self.log_totals, n_rows)
        for k in range(len(chances)):
            _times(weights, chances[k], first, n_rows)
            for q in range(len(values)):
                self.expected[k, q] += _dot(first, values[q], n_rows)
                for other in range(k * self.wants_pairs):
                    _times(first, chances[other], second, n_rows)
                    _times(second, values[q], second, n_rows)
                    for r in range(q + 1):
                        self.pairs[k, other, q, r] += _dot(second, values[r], n_rows)

    @kernel
    def _scratch(self) -> tuple[Floats, Floats]:
        return self.weighted[0], self.weighted[1]

    @kernel
    def expect(self, tile: int, k: int, shares: Floats) -> None:
        if k == 0:
            self._add_totals(tile)
        for q in range(self.sums.shape[1]):
            self.sums[k, q] += _dot(shares, self.tiles.values[tile, q], self.tiles.rows_in(tile))

    @kernel
    def draw(self, rng: Generator, tile: int, k: int, copies: Floats) -> None:
        self.expect(tile, k, copies)

    @kernel
    def normalise(self, standard: Floats, out: Floats) -> float:
        """out = the `totals` at other standardised coefficients, which it keeps."""
        size = self.standard.shape[1]
        for k in range(len(self.standard)):
            linalg.copy(standard[k * size : (k + 1) * size], self.standard[k])
        linalg.fill(self.totals, 0.0)
        for tile in range(len(self.tiles.values)):
            self._predict(tile)
            self._add_totals(tile)
        linalg.copy(self.totals, out)
        return 0.0

    @kernel
    def gradient(self, counts: Floats, out: Floats) -> None:
        count, size = self.sums.shape
        for k in range(count):
            for r in range(size):
                out[k * size + r] = 0.0
                for q in range(size):
                    out[k * size + r] += (self.sums[k, q] - self.expected[k, q]) * self.inverse[
                        q, r
                    ]

    @kernel
    def information(self, pairs: Floats, out: Floats) -> None:
        """out (K, Q, K, Q) = the normaliser's second derivatives."""
        linalg.fill(out, 0.0)
        for k in range(len(pairs)):
            for other in range(k):
                for q in range(pairs.shape[2]):
                    for r in range(pairs.shape[2]):
                        entry = pairs[k, other, max(q, r), min(q, r)]
                        out[k, q, other, r] = out[other, q, k, r] = -entry
                        out[k, q, k, r] += entry
                        out[other, q, other, r] += entry


@kernel
def _dot(first: Floats, second: Floats, n_rows: int) -> float:
    value = spread(0.0)
    for n in range(0, n_rows, LANES):
        value += load(first, (n,)) * load(second, (n,))
    return float(total(value))


@kernel
def _times(first: Floats, second: Floats, out: Floats, n_rows: int) -> None:
    for n in range(0, n_rows, LANES):
        store(out, (n,), load(first, (n,)) * load(second, (n,)))


class LogitUpdates(Struct):
    """Newton's step, in directions that the last component's coefficients balance.

    normalise              as `Logits.normalise`, over all rows wherever they are
    means, precisions      the prior's (K, Q) and (K, Q, Q), for standardised covariates
    reach (Q)              the largest size of each covariate
    matrix (K, Q, K, Q)    minus the log density's second derivatives
    factor (F, F)          L with L L' = the same in the F = (K - 1) Q free directions
    white, step (F)        L^-1 times the gradient in those, and a move
    """

    logits: Logits
    normalise: Function
    means: Floats
    precisions: Floats
    reach: Floats
    update: Overrelaxation
    matrix: Floats
    scores: Floats
    factor: Floats
    white: Floats
    step: Floats
    point: Floats

    @kernel
    def expand(self) -> float:
        """Set `matrix`, `factor` and `white` from the statistics, and return the log density."""
        logits, matrix, scores = self.logits, self.matrix, self.scores
        (count, size), value = scores.shape, -logits.normaliser[0]
        logits.information(logits.pairs, matrix)
        for k in range(count):
            for q in range(size):
                pull = 0.0
                for r in range(size):
                    pull += self.precisions[k, q, r] * (logits.standard[k, r] - self.means[k, r])
                    matrix[k, q, k, r] += self.precisions[k, q, r]
                scores[k, q] = logits.sums[k, q] - logits.expected[k, q] - pull
                value += logits.sums[k, q] * logits.standard[k, q]
                value -= 0.5 * pull * (logits.standard[k, q] - self.means[k, q])
        for i in range(len(self.white)):
            k, q = divmod(i, size)
            self.white[i] = scores[k, q] - scores[-1, q]
            for j in range(i + 1):
                other, r = divmod(j, size)
                entry = matrix[k, q, other, r] + matrix[-1, q, -1, r]
                self.factor[i, j] = entry - matrix[k, q, -1, r] - matrix[-1, q, other, r]
            self.factor[i, i] += _RIDGE * (1.0 + self.factor[i, i])
        if len(self.white):
            linalg.cholesky(self.factor, self.factor, len(self.white))
            linalg.solve_lower(self.factor, self.white, len(self.white))
        return float(value)

    @kernel
    def _stepped(self, length: float) -> None:
        """point = the standardised coefficients, moved by so much of `step`."""
        standard, (count, size) = self.logits.standard, self.scores.shape
        for q in range(size):
            rest = 0.0
            for k in range(count - 1):
                self.point[k * size + q] = standard[k, q] + length * self.step[k * size + q]
                rest -= self.point[k * size + q]
            self.point[(count - 1) * size + q] = rest

    @kernel
    def _accept(self) -> None:
        logits, (count, size) = self.logits, self.scores.shape
        for k in range(count):
            for q in range(size):
                logits.coefficients[k, q] = 0.0
                for r in range(size):
                    logits.coefficients[k, q] += logits.unit[q, r] * self.point[k * size + r]

    @kernel
    def maximise(self, _: Floats, __: Floats) -> float:
        """If no log odds change by over c, log(1 + c) / c of the step is sure to gain."""
        self.expand()
        linalg.copy(self.white, self.step)
        linalg.solve_upper(self.factor, self.step, len(self.step))
        self._stepped(1.0)
        standard, (count, size), change = self.logits.standard, self.scores.shape, 1e-300
        for k in range(count):
            for other in range(k):
                gap = 0.0
                for q in range(size):
                    moved = self.point[k * size + q] - self.point[other * size + q]
                    gap += self.reach[q] * abs(moved - standard[k, q] + standard[other, q])
                change = max(change, gap)
        if math.isfinite(change):
            self._stepped(math.log1p(change) / change)
            self._accept()
        return 0.0

    @kernel
    def draw(self, rng: Generator, _: Floats, __: Floats) -> float:
        """Metropolis-Hastings, by an autoregression on the Gaussian that Newton's step aims at."""
        size, memory = len(self.step), self.update.correlation
        if rng.random() < _SHARE_OF_SHORT_STEPS:
            memory = math.sqrt(1.0 - _SHORTEST_STEP ** (2 * rng.random()))
        sd, log_ratio = math.sqrt(1.0 - memory**2), -self.expand()
        log_ratio -= linalg.log_diagonal(self.factor, size)
        for i in range(size):
            noise = draws.normal(rng)
            self.step[i], log_ratio = (
                (1 - memory) * self.white[i] + sd * noise,
                log_ratio + noise**2 / 2,
            )
        linalg.solve_upper(self.factor, self.step, size)
        self._stepped(1.0)
        evaluate(self.normalise, self.point, self.logits.totals)
        for i in range(len(self.point)):
            self.logits.standard[divmod(i, self.scores.shape[1])] = self.point[i]
        log_ratio += self.expand() + linalg.log_diagonal(self.factor, size)
        for j in range(size):
            back = -(1 - memory) * self.white[j]
            for i in range(j, size):
                back -= self.factor[i, j] * self.step[i]
            log_ratio -= (back / sd) ** 2 / 2
        if math.log(1.0 - rng.random()) < log_ratio:
            self._accept()
        return 0.0
