"""Gibbs updates that change the sources and the parameters together, leaving b + A s as it is.

A shear adds t s_j to s_i and takes t A_i from A_j; with s_K = 1 and A_K = b it shifts a source. A
stretch multiplies s_i by e^t and divides A_i by it. Each t is drawn from its exact conditional (Liu
and Sabatti's generalised Gibbs step). Together they reach every row of the unmixing matrix.
"""

import math

import numpy as np
from numpy.random import Generator

from pplatent._data.tiles import TILE
from pplatent._families.ica.densities import Densities
from pplatent._families.ica.prior import Prior
from pplatent._families.ica.shapes import COSH, LAPLACE, STUDENT
from pplatent._families.ica.unmixer import Unmixer
from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, spread, store, total, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros
from pplatent._numerics.callbacks import Function, evaluate
from pplatent._numerics.overrelaxation import Overrelaxation

# A slice's first bracket, in units of 1 / sqrt(N), and how often it may be widened.
_WIDTH, _MOST_STEPS = 5.0, 40


class GroupMoves(Struct):
    """sources (K + 1, padded N)   the last row is all ones
    precision, linear_term      (K, padded N): if `conjugate[k]`, source k is Gaussian given its
                                latents, with log p = linear_term s - precision s^2 / 2
    kinds (K)                   equal for sources that have one shape; empty if labels do not matter
    """

    densities: Densities
    prior: Prior
    update: Overrelaxation
    weights: Floats
    total_weight: float
    conjugate: Ints
    kinds: Ints
    moves_mixing: bool
    moves_intercept: bool
    sources: Floats
    precision: Floats
    linear_term: Floats
    tiles: Floats
    square: float
    linear: float
    prior_square: float
    prior_linear: float

    @staticmethod
    def workspace(count: int, length: int) -> tuple[Floats, Floats, Floats, Floats]:
        sources = aligned_zeros(count + 1, length)
        sources[count] = 1
        latents = aligned_zeros(count, length), aligned_zeros(count, length)
        return sources, *latents, aligned_zeros(2, TILE)

    @kernel
    def run(self, rng: Generator, parameters: Floats) -> None:
        count = len(self.conjugate)
        if self.moves_mixing:
            self.prior.draw_scales(rng, parameters)
        for i in range(count):
            for j in range(count + 1):
                if self.moves_mixing if j < count else self.moves_intercept:
                    self._apply(parameters, i, j, self._draw(rng, parameters, i, j))
        for i in range(len(self.kinds) if self.moves_mixing else 0):
            self._relabel(rng, parameters, i, i)
            j = int(rng.random() * count)
            if j != i and self.kinds[i] == self.kinds[j]:
                self._relabel(rng, parameters, i, j)

    @kernel
    def _size(self) -> int:
        return self.prior.size

    @kernel
    def _draw(self, rng: Generator, parameters: Floats, i: int, j: int) -> float:
        """The t of a shear, or of a stretch if i = j."""
        if self.conjugate[i]:
            square, linear = spread(0.0), spread(0.0)
            for n in range(0, len(self.weights), LANES):
                other, precision = load(self.sources, (j, n)), load(self.precision, (i, n))
                linear_term = load(self.linear_term, (i, n))
                square += precision * other * other
                linear += other * (
                    linear_term if i == j else linear_term - precision * load(self.sources, (i, n))
                )
            self.square, self.linear = total(square), total(linear)
        # Taking t A_i from A_j adds t (prior_linear - t prior_square / 2) to the log prior.
        self.prior_square = self.prior_linear = 0.0
        for d in range(self._size()):
            entry = parameters[self.prior.position(d, i)]
            self.prior_square += self.prior.curvature(d, j, j) * entry**2
            self.prior_linear -= self.prior.slope(parameters, d, j) * entry
        if i == j or not self.conjugate[i]:
            return self._slice(rng, i, j)
        precision, slope = self.square + self.prior_square, self.linear + self.prior_linear
        root = math.sqrt(precision)
        return slope / precision + self.update.normal(rng, -slope / root) / root

    @kernel
    def _height(self, i: int, j: int, t: float) -> float:
        """The log of t's conditional density, up to a constant."""
        value, reach, loss = 0.0, t, t
        if i == j:
            value, reach = (self.total_weight - self._size()) * t, math.expm1(t)
            loss = -math.expm1(-t)
        value += loss * (self.prior_linear - 0.5 * loss * self.prior_square)
        if self.conjugate[i]:
            return value + (1.0 + reach) * (self.linear - 0.5 * (1.0 + reach) * self.square)
        tile, unused = self.tiles[0], self.tiles[1]
        for first in range(0, len(self.weights), TILE):
            for n in range(0, TILE, LANES):
                other = load(self.sources, (j, first + n))
                store(tile, (n,), load(self.sources, (i, first + n)) + reach * other)
            self.densities.score(i, tile, self.weights[first:], unused, unused[:0])
        return value + self.densities.collect(i)

    @kernel
    def _slice(self, rng: Generator, i: int, j: int) -> float:
        """Neal's slice sampler, from t = 0."""
        level = self._height(i, j, 0.0) + math.log(1.0 - rng.random())
        width = _WIDTH / math.sqrt(self.total_weight + 4.0)
        low = -width * rng.random()
        high, leftwards = low + width, int(_MOST_STEPS * rng.random())
        for _ in range(leftwards):
            if not self._height(i, j, low) > level:
                break
            low -= width
        for _ in range(_MOST_STEPS - 1 - leftwards):
            if not self._height(i, j, high) > level:
                break
            high += width
        while high - low > 1e-12 * width:
            t = low + (high - low) * rng.random()
            if self._height(i, j, t) > level:
                return t
            low, high = (t, high) if t < 0 else (low, t)
        return 0.0

    @kernel
    def _apply(self, parameters: Floats, i: int, j: int, t: float) -> None:
        reach, loss = (math.expm1(t), -math.expm1(-t)) if i == j else (t, t)
        for d in range(self._size()):
            parameters[self.prior.position(d, j)] -= loss * parameters[self.prior.position(d, i)]
        sources = self.sources
        for n in range(0, len(self.weights), LANES):
            store(sources, (i, n), load(sources, (i, n)) + reach * load(sources, (j, n)))

    @kernel
    def _relabel(self, rng: Generator, parameters: Floats, i: int, j: int) -> None:
        """Offer to swap two sources, or to negate one if i = j, by Barker's rule on the prior."""
        sign, gain, prior = -1.0 if i == j else 1.0, 0.0, self.prior
        for d in range(self._size()):
            for here, there in ((i, j), (j, i)):
                at, moved = (
                    self.prior.position(d, here),
                    sign * parameters[self.prior.position(d, there)],
                )
                change = (parameters[at] - prior.mean[at]) ** 2 - (moved - prior.mean[at]) ** 2
                gain += (0.25 if i == j else 0.5) * prior.precision[at] * change
        if rng.random() * (1.0 + math.exp(-gain)) < 1.0:
            for d in range(self._size()):
                here, there = self.prior.position(d, i), self.prior.position(d, j)
                parameters[here], parameters[there] = (
                    sign * parameters[there],
                    sign * parameters[here],
                )
            sources = self.sources
            for n in range(len(self.weights)):
                sources[i, n], sources[j, n] = sign * sources[j, n], sign * sources[i, n]


def has_latents(densities: Densities) -> Ints:
    """Which sources `Sweep` can make Gaussian. It does not draw Polya-Gamma variates."""
    pairs = (densities.formula == COSH) & (densities.power < 0)
    mixtures = pairs | np.isin(densities.formula, (STUDENT, LAPLACE))
    return (mixtures & (not densities.weighted)).astype(np.int64)


class Sweep(Struct):
    """The square noise-free model's sweep."""

    unmixer: Unmixer
    group_moves: GroupMoves
    likelihood: Function

    @kernel
    def run(self, rng: Generator, parameters: Floats, stats: Floats) -> float:
        unmixer, group_moves = self.unmixer, self.group_moves
        if unmixer.read(parameters) == -math.inf:
            return math.nan
        for tile in range(len(unmixer.rows.values)):
            unmixer.project(tile)
            for k in range(len(group_moves.conjugate)):
                linalg.copy(unmixer.sources[k], group_moves.sources[k, tile * TILE :])
        for k in range(len(group_moves.conjugate)):
            if group_moves.conjugate[k]:
                self._draw_latents(rng, k)
        group_moves.run(rng, parameters)
        return evaluate(self.likelihood, parameters, parameters[:0])

    @kernel
    def _draw_latents(self, rng: Generator, k: int) -> None:
        """A precision: Gamma(2) for Student's t, inverse Gaussian for Laplace. Or a pair's side."""
        group_moves, densities, key = self.group_moves, self.group_moves.densities, rng.random()
        formula, rate = densities.formula[k], densities.rate[k]
        if formula == LAPLACE:
            draws.fill_normal(rng, 1.0, group_moves.precision[k : k + 1])
        for n in range(0, len(group_moves.weights), LANES):
            s, weight = load(group_moves.sources, (k, n)), load(group_moves.weights, (n,))
            uniform = 1.0 - lanes.uniforms(key, 2 * n)
            if formula == STUDENT:
                gamma = 0.0 - lanes.log(uniform * (1.0 - lanes.uniforms(key, 2 * n + LANES)))
                precision = 2.0 * gamma / (3.0 + s * s)
            elif formula == LAPLACE:  # Michael, Schucany and Haas's method, for the variance
                size, normal = lanes.sqrt(s * s + 1e-200), load(group_moves.precision, (k, n))
                half = 0.5 * normal * normal
                root = size + half + lanes.sqrt(half * (half + 2.0 * size))
                precision = where_less(
                    uniform * (root + size), root, 1.0 / root, root / size / size
                )
            else:
                precision, against = spread(densities.precision[k]), -2.0 * rate * s
                odds = lanes.exp(where_less(against, 300.0, against, 300.0))
                side = where_less(uniform * (1.0 + odds), 1.0, rate, -rate)
                store(group_moves.linear_term, (k, n), weight * side)
            store(group_moves.precision, (k, n), weight * precision)
