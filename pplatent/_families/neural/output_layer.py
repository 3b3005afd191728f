"""A decoder's output layer as D regressions on the same F features, a column to a lane."""

from typing import Self

from numpy.random import Generator

from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, spread, store, total
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, padded
from pplatent._numerics.arrays import Floats, aligned_zeros


class OutputLayer(Struct):
    """A column's coefficients are N(A^-1 b, A^-1), for A = w f f' + P and b = w f x + P m.

    precisions, pulls (F, D')   the prior's diagonal P, and P m
    sums (F, D' + F')           f x', and then the lower triangle of f f'
    factors (F, F, D')          L with L L' = A, but with the reciprocals of its diagonal
    shifts (F, D')              L^-1 b, and after `draw` the coefficients
    """

    precisions: Floats
    pulls: Floats
    sums: Floats
    factors: Floats
    shifts: Floats
    noise: Floats

    @classmethod
    def of(cls, means: Floats, precisions: Floats) -> Self:
        """The prior's, (D, F)."""
        (size, count), width = means.shape, padded.width_for(len(means))
        own, pulls, shifts, noise = (aligned_zeros(count, width) for _ in range(4))
        own[:], own[:, :size], pulls[:, :size] = 1.0, precisions.T, (precisions * means).T
        sums = aligned_zeros(count, width + padded.width_for(count))
        return cls(own, pulls, sums, aligned_zeros(count, count, width), shifts, noise)

    @kernel
    def sum_up(self, features: Floats, cells: Floats, first: int, stop: int) -> None:
        """Renew the sums that those features enter."""
        width = self.pulls.shape[1]
        for i in range(first, len(features)):
            for j in range(0 if i < stop else first, min(i + 1, stop)):
                self.sums[i, width + j] = _dot(features, i, features, j)
            for d in range(len(cells) if i < stop else 0):
                self.sums[i, d] = _dot(features, i, cells, d)

    @kernel
    def factorise(self, weights: Floats) -> float:
        """Returns the sum over columns of (b' A^-1 b - log |A|) / 2."""
        factors, shifts, width, value = self.factors, self.shifts, len(weights), spread(0.0)
        for d in range(0, width, LANES):
            weight, volume = load(weights, (d,)), spread(1.0)
            for j in range(len(shifts)):
                pivot = weight * self.sums[j, width + j] + load(self.precisions, (j, d))
                shift = weight * load(self.sums, (j, d)) + load(self.pulls, (j, d))
                for k in range(j):
                    pivot -= load(factors, (j, k, d)) * load(factors, (j, k, d))
                    shift -= load(factors, (j, k, d)) * load(shifts, (k, d))
                inverse = 1.0 / lanes.sqrt(pivot)
                store(factors, (j, j, d), inverse)
                store(shifts, (j, d), shift * inverse)
                value, volume = value + 0.5 * shift * shift * inverse * inverse, volume * inverse
                for i in range(j + 1, len(shifts)):
                    entry = weight * self.sums[i, width + j]
                    for k in range(j):
                        entry -= load(factors, (i, k, d)) * load(factors, (j, k, d))
                    store(factors, (i, j, d), entry * inverse)
            value += lanes.log(volume)
        return float(total(value))

    @kernel
    def draw(self, rng: Generator) -> None:
        """After `factorise`."""
        factors, shifts = self.factors, self.shifts
        draws.fill_normal(rng, 1.0, self.noise)
        for d in range(0, shifts.shape[1], LANES):
            for j in range(len(shifts) - 1, -1, -1):
                value = load(shifts, (j, d)) + load(self.noise, (j, d))
                for i in range(j + 1, len(shifts)):
                    value -= load(factors, (i, j, d)) * load(shifts, (i, d))
                store(shifts, (j, d), value * load(factors, (j, j, d)))


@kernel
def _dot(first: Floats, i: int, second: Floats, j: int) -> float:
    value = spread(0.0)
    for n in range(0, first.shape[1], LANES):
        value += load(first, (i, n)) * load(second, (j, n))
    return float(total(value))
