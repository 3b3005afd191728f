"""The likelihood of each pattern of answers to one factor's items, on a grid of that factor."""

import math

import numpy as np
from numpy.random import Generator

from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, spread, store, total
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros
from pplatent._numerics.probit import interval

_REACH = 6.0


class Patterns(Struct):
    """With the loading sinh x, a level's chance is the rise of Phi(cut cosh x - f sinh x).

    The levels of all W items are numbered in one run of L, and the number L is a missing cell.

    levels (U, W)                each pattern's
    owners (L), cuts (L, 2)      each level's item, and the standardised thresholds around it
    chances, scores (L + 1, G)   P(level | node), and its log's derivative in x
    likelihood (U, G)            P(pattern | node)
    heights (G), masses          scratch: one row's posterior, and its sums by LANES nodes
    """

    levels: Ints
    owners: Ints
    cuts: Floats
    nodes: Floats
    chances: Floats
    scores: Floats
    likelihood: Floats
    heights: Floats
    masses: Floats

    @classmethod
    def of(cls, levels: Ints, owners: Ints, cuts: Floats, n_blocks: int) -> "Patterns":
        size = n_blocks * LANES
        nodes, heights = aligned_zeros(2, size)
        chances, scores = aligned_zeros(2, len(owners) + 1, size)
        nodes[:], chances[-1] = np.linspace(-_REACH, _REACH, size), 1.0
        scratch = aligned_zeros(len(levels), size), heights, np.zeros(n_blocks)
        return cls(levels, owners, cuts, nodes, chances, scores, *scratch)

    @kernel
    def tabulate(self, point: Floats) -> None:
        """At each item's x."""
        levels, chances, size = self.levels, self.chances, len(self.nodes)
        for c, w in enumerate(self.owners):
            slope, low, high = math.sinh(point[w]), self.cuts[c, 0], self.cuts[c, 1]
            sd = math.sqrt(1.0 + slope * slope)
            for at in range(0, size, LANES):
                f = load(self.nodes, (at,))
                exponent, factor, at_low, at_high = interval(
                    sd * low - slope * f, sd * high - slope * f
                )
                store(chances, (c, at), factor * lanes.exp(exponent))
                score = at_high * (slope * high - sd * f) - at_low * (slope * low - sd * f)
                store(self.scores, (c, at), score)
        for u in range(len(levels)):
            for at in range(0, size, LANES):
                product = spread(1.0)
                for w in range(levels.shape[1]):
                    product *= load(chances, (levels[u, w], at))
                store(self.likelihood, (u, at), product)

    @kernel
    def fill_normal_curve(self, mean: float, precision: float, out: Floats) -> None:
        """out (G) = a prior of the factor at the nodes, but for its constant."""
        for at in range(0, len(out), LANES):
            error = load(self.nodes, (at,)) - mean
            store(out, (at,), lanes.exp(-0.5 * precision * error * error))

    @kernel
    def _marginal(self, u: int, prior: Floats) -> float:
        mass = spread(0.0)
        for at in range(0, len(prior), LANES):
            mass += load(prior, (at,)) * load(self.likelihood, (u, at))
        return float(total(mass))

    @kernel
    def log_likelihood(self, counts: Floats, priors: Floats) -> float:
        """Half of a pattern's `counts` (U) rows have each of its two `priors` (U, 2, G)."""
        value = 0.0
        for u, count in enumerate(counts):
            both = self._marginal(u, priors[u, 0]) * self._marginal(u, priors[u, 1])
            value += 0.5 * count * math.log(both)
        return value

    @kernel
    def add_gradient(self, counts: Floats, priors: Floats, sums: Floats) -> None:
        """Of `log_likelihood` in x, to sums (W, LANES)."""
        for u, count in enumerate(counts):
            first = 0.5 * count / self._marginal(u, priors[u, 0])
            second = 0.5 * count / self._marginal(u, priors[u, 1])
            for at in range(0, len(self.nodes), LANES):
                weight = first * load(priors, (u, 0, at)) + second * load(priors, (u, 1, at))
                weight *= load(self.likelihood, (u, at))
                for w in range(len(sums)):
                    score = load(self.scores, (self.levels[u, w], at))
                    store(sums, (w, 0), load(sums, (w, 0)) + weight * score)

    @kernel
    def draw(self, rng: Generator, u: int, prior: Floats) -> float:
        """From a row's posterior as a polygon through the nodes: a mixture of triangles."""
        heights, masses, mass = self.heights, self.masses, 0.0
        for b in range(len(masses)):
            own = load(prior, (b * LANES,)) * load(self.likelihood, (u, b * LANES))
            store(heights, (b * LANES,), own)
            masses[b] = total(own)
            mass += masses[b]
        rest, at = mass * rng.random(), 0
        while at + LANES < len(heights) and rest >= masses[at // LANES]:
            rest, at = rest - masses[at // LANES], at + LANES
        while at + 1 < len(heights) and rest >= heights[at]:
            rest, at = rest - heights[at], at + 1
        spacing = self.nodes[1] - self.nodes[0]
        return float(self.nodes[at] + spacing * (rng.random() - rng.random()))

    @kernel
    def density(self, u: int, prior: Floats, f: float) -> float:
        """That of `draw`, times the nodes' spacing."""
        place, height = (f - self.nodes[0]) / (self.nodes[1] - self.nodes[0]), 0.0
        below = math.floor(place)
        for at in range(max(below, 0), min(below + 2, len(prior))):
            height += (1.0 - abs(place - at)) * prior[at] * self.likelihood[u, at]
        return height / self._marginal(u, prior)
