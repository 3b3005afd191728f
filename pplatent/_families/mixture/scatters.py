"""Scatter matrices that rows join and leave one at a time."""

import math
from typing import Self

import numpy as np

from pplatent._jit.lanes import LANES, load, spread, store, total
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg, padded
from pplatent._numerics.arrays import Floats, aligned_zeros


class Scatters(Struct):
    """Matrices A, each kept as W with W' A W = I, which a row changes in O(D^2).

    roots, transposed (K, D, D')   W and W', with rows padded to whole lanes
    half_logdets (K)               log |A| / 2
    white (K, D')                  W' d, for the deviation d that each last `measure`d
    whitener (D, D)                L^-1, for the last `assign`
    """

    roots: Floats
    transposed: Floats
    half_logdets: Floats
    white: Floats
    whitener: Floats
    along: Floats

    @classmethod
    def of(cls, count: int, size: int) -> Self:
        width = padded.width_for(size)
        roots = aligned_zeros(count, size, width), aligned_zeros(count, size, width)
        vectors = np.zeros(count), aligned_zeros(count, width)
        return cls(*roots, *vectors, np.zeros((size, size)), aligned_zeros(width))

    @kernel
    def assign(self, k: int, lower: Floats) -> None:
        """A = L L'."""
        size = len(lower)
        linalg.invert_lower(lower, self.whitener, size)
        for i in range(size):
            for j in range(size):
                self.roots[k, j, i] = self.transposed[k, i, j] = self.whitener[i, j]
        self.half_logdets[k] = linalg.log_diagonal(lower, size)

    @kernel
    def measure(self, k: int, row: Floats, mean: Floats) -> float:
        """d' A^-1 d, for d = row - mean."""
        squares = spread(0.0)
        for at in range(0, len(self.along), LANES):
            white = spread(0.0)
            for i in range(len(mean)):
                white += (row[i] - mean[i]) * load(self.roots, (k, i, at))
            store(self.white, (k, at), white)
            squares += white * white
        return float(total(squares))

    @kernel
    def add(self, k: int, weight: float, square: float) -> None:
        """A += weight d d', after `measure` gave `square` for d."""
        white, size, stretch = self.white[k], len(self.whitener), math.sqrt(1.0 + weight * square)
        self.half_logdets[k] += math.log(stretch)
        shrink = weight / (stretch * (1.0 + stretch))
        padded.combine(white, self.transposed[k], self.along, size)
        padded.add_outer(-shrink, self.along, white, self.roots[k], size)
        padded.add_outer(-shrink, white, self.along, self.transposed[k], size)
