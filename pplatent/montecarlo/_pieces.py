"""Draws from a density whose log is linear on each of many pieces."""

import math

from numpy.random import Generator

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats, Ints


class Pieces(Struct):
    """At x = anchor + t reach, for t in [0, 1], the envelope's log is height + t rise.

    The squeeze's log is t gap below that. All are (K). `cumulative` is the share of the area up to
    each piece's end, and `guide[j]` the piece that holds the share j / len(guide).
    """

    anchor: Floats
    reach: Floats
    height: Floats
    rise: Floats
    growth: Floats  # expm1(rise)
    gap: Floats
    cumulative: Floats
    guide: Ints

    @kernel
    def propose(self, rng: Generator, points: Floats, doubtful: Ints, levels: Floats) -> int:
        """Fill `points`, and count those that the squeeze cannot accept.

        Their positions go in `doubtful`, and the log density that each must exceed in `levels`.
        """
        cumulative, guide, count = self.cumulative, self.guide, 0
        for i in range(len(points)):
            share = rng.random()
            k = guide[int(share * len(guide))]
            while cumulative[k] <= share:
                k += 1
            t, rise = rng.random(), self.rise[k]
            if abs(rise) > 1e-12:
                t = math.log1p(t * self.growth[k]) / rise
            points[i] = self.anchor[k] + t * self.reach[k]
            uniform, gap = 1.0 - rng.random(), t * self.gap[k]
            # 1 - gap is below exp(-gap), and nearly always spares the exponential.
            if not (uniform <= 1.0 - gap or uniform <= math.exp(-gap)):
                doubtful[count] = i
                levels[count] = self.height[k] + t * rise + math.log(uniform)
                count += 1
        return count
