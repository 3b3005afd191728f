"""Moves of the factors' distribution, given the factors' moments; none changes any cell's density.

Shifting, rescaling or shearing the factors, with the loadings and thresholds following, frees the
directions in which plain Gibbs sampling is slowest. That is parameter expansion, in the form of Liu
and Sabatti's (2000) generalised Gibbs sampler. Each move is a slice update along a group of one
parameter, so its cost does not depend on the number of rows.
"""

import itertools
import math
from collections.abc import Collection, Iterator

import numpy as np
from numpy.random import Generator

from pplatent._families.factor.measurement.reduced import Reduced
from pplatent._families.factor.measurement.structure import (
    CORRELATION,
    INTERCEPT,
    LOADINGS,
    MEAN,
    THRESHOLDS,
    VARIANCE,
    Structure,
)
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Bools, Floats, Ints
from pplatent._numerics.callbacks import Terms
from pplatent._numerics.univariate import slice_update

# Moves of the factors. Any other kind is the number of a variable, of which one entry moves.
_SCALE, _SHEAR, _SHIFT = -1, -2, -3


def _moves(structure: Structure, names: Collection[str]) -> Iterator[tuple[int, ...]]:
    """The kind, two factors, and where the groups begin and end."""
    count, n_groups, has_loading = structure.count, structure.n_groups, structure.has_loading
    each = [(g, g + 1) for g in range(n_groups)]

    def spans(name: str) -> list[tuple[int, int]]:
        return [(0, n_groups)] if name in structure.equal else each

    def are_moving(*wanted: str) -> bool:
        return all(name in names or name not in structure.fixed for name in wanted)

    is_shiftable = "intercept" not in structure.equal or "loadings" in structure.equal
    for k in range(count):
        if are_moving("loadings", "factor_mean", "factor_variance"):
            yield from ((_SCALE, k, k, *span) for span in spans("loadings"))
        if is_shiftable and are_moving("intercept", "thresholds", "factor_mean"):
            yield from ((_SHIFT, k, count, *span) for span in spans("intercept"))
        for variable, name in ((MEAN, "factor_mean"), (VARIANCE, "factor_variance")):
            yield from ((variable, k, k, *span) for span in each[1:] if name in names)
    for k, j in itertools.permutations(range(count), 2):
        keeps_zeros = (has_loading[:, j] | ~has_loading[:, k]).all()
        if keeps_zeros and are_moving("loadings", "factor_mean"):
            yield from ((_SHEAR, k, j, *span) for span in spans("loadings"))
        if j < k and "factor_correlation" in names:
            yield from ((CORRELATION, k, j, *span) for span in each)


class Expansion(Struct):
    """Each group's factors f have a last entry of 1, so that a shift is a shear too.

    moments, turns (G, K + 1, K + 1)   sum f f', and the matrix by which the moves have changed f
    parameters, trial                  the vector before a move and after it, as are `moments`
                                       and `moved`
    """

    reduced: Reduced
    prior: Terms
    moves: Ints
    is_free: Ints
    current: int
    unit: float
    moments: Floats
    moved: Floats
    turns: Floats
    parameters: Floats
    trial: Floats
    inverse: Floats

    @classmethod
    def of(
        cls, structure: Structure, prior: Terms, names: Collection[str], is_free: Bools
    ) -> "Expansion":
        moves = np.array(list(_moves(structure, names)), np.int64).reshape(-1, 5)
        count = structure.count
        moments, moved, turns = np.zeros((3, structure.n_groups, count + 1, count + 1))
        parameters, trial = np.zeros((2, len(is_free)))
        scratch = moments, moved, turns, parameters, trial, np.zeros((count, count))
        return cls(Reduced.of(structure), prior, moves, is_free.astype(np.int64), 0, 1.0, *scratch)

    @kernel
    def _place(self, g: int, variable: int, i: int) -> int:
        """That of a free entry, or -1. One that groups share counts for the first of them."""
        at = self.reduced.at
        is_new = g == self.moves[self.current, 3] or at[g, variable] != at[g - 1, variable]
        place = at[g, variable] + i
        return int(place) if at[g, variable] >= 0 and is_new and self.is_free[place] else -1

    @kernel
    def _change(self, place: int, factor: float, addend: float) -> int:
        if place >= 0:
            self.trial[place] = factor * self.trial[place] + addend
        return int(place >= 0)

    @kernel
    def _follow(self, g: int, kind: int, k: int, j: int, x: float) -> float:
        """Change a group's parameters with its factors. Returns the log Jacobian of both."""
        reduced, count = self.reduced, len(self.inverse)
        loadings, scale = self.parameters[reduced.at[g, LOADINGS] :], math.exp(x)
        power, mean = self.moments[g, count, count], self._place(g, MEAN, k)
        for d in range(len(reduced.firsts) - 1):
            along = x * loadings[d * count + k]
            if kind == _SCALE:
                power -= self._change(self._place(g, LOADINGS, d * count + k), 1.0 / scale, 0.0)
            elif kind == _SHEAR:
                self._change(self._place(g, LOADINGS, d * count + j), 1.0, -along)
            else:
                self._change(self._place(g, INTERCEPT, d), 1.0, -along)
                for t in range(reduced.firsts[d], reduced.firsts[d + 1]):
                    self._change(self._place(g, THRESHOLDS, t), 1.0, along)
        if kind != _SCALE:
            other = 1.0 if kind == _SHIFT else reduced.entry(self.parameters, g, MEAN, j, 0.0)
            self._change(mean, 1.0, x * other)
            return 0.0
        power += self._change(mean, scale, 0.0)
        return float(x * (power + 2 * self._change(self._place(g, VARIANCE, k), scale**2, 0.0)))

    @kernel
    def _combine(self, matrix: Floats, x: float) -> None:
        """Do to a matrix's rows what the move does to f."""
        kind, k, j = (
            self.moves[self.current, 0],
            self.moves[self.current, 1],
            self.moves[self.current, 2],
        )
        step = math.expm1(x) if kind == _SCALE else x
        for i in range(len(matrix) if kind < 0 else 0):
            matrix[k, i] += step * matrix[j, i]

    @kernel
    def _log_density_of_factors(self, g: int) -> float:
        reduced, moments, inverse, count = (
            self.reduced,
            self.moved[g],
            self.inverse,
            len(self.inverse),
        )
        if not reduced.read_factors(self.trial, g):
            return -math.inf
        linalg.invert_lower(reduced.root[g], inverse, count)
        n, mean, square = moments[count, count], reduced.centre[g], 0.0
        for i in range(count):
            for j in range(i + 1):
                scatter = moments[i, j] + n * mean[i] * mean[j]
                scatter -= mean[i] * moments[j, count] + mean[j] * moments[i, count]
                for k in range(i, count):
                    square += (1.0 if i == j else 2.0) * inverse[k, i] * inverse[k, j] * scatter
        return float(-0.5 * square - n * linalg.log_diagonal(reduced.root[g], count))

    @kernel
    def log_density(self, scaled: float) -> float:
        """After the current move by scaled * unit, which it leaves in `trial` and `moved`."""
        move, x, count, value = self.moves[self.current], scaled * self.unit, len(self.inverse), 0.0
        kind, k, j = move[0], move[1], move[2]
        linalg.copy(self.parameters, self.trial)
        for g in range(move[3], move[4]):
            if kind < 0:
                value += self._follow(g, kind, k, j, x)
            elif kind == CORRELATION:
                self._change(self._place(g, kind, k * count + j), 1.0, x)
                self._change(self._place(g, kind, j * count + k), 1.0, x)
            elif kind == MEAN:
                self._change(self._place(g, kind, k), 1.0, x)
            else:
                value += x * self._change(self._place(g, kind, k), math.exp(x), 0.0)
        for g in range(move[3], move[4]):
            for i in range(count + 1):
                linalg.copy(self.moments[g, i], self.moved[g, i])
            self._combine(self.moved[g], x)
            self._combine(self.moved[g].T, x)
            value += self._log_density_of_factors(g)
        return float(value + self.prior.value(self.trial))

    @kernel
    def update(self, rng: Generator, parameters: Floats) -> None:
        """From `moments`, and leaving `turns`."""
        count = len(self.inverse)
        linalg.copy(parameters, self.parameters)
        for turn in self.turns:
            linalg.fill(turn, 0.0)
            for k in range(count + 1):
                turn[k, k] = 1.0
        for number, move in enumerate(self.moves):
            self.current, self.unit = number, 1.5 / math.sqrt(self.moments[move[3], count, count])
            found = slice_update(rng, self, 0.0)
            if found != 0:  # and so the last point that was tried
                linalg.copy(self.trial, self.parameters)
                for g in range(move[3], move[4]):
                    self._combine(self.turns[g], found * self.unit)
                    for i in range(count + 1):
                        linalg.copy(self.moved[g, i], self.moments[g, i])
        linalg.copy(self.parameters, parameters)
