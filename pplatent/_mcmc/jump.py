"""Metropolis jumps between known modes, each described by a Gaussian."""

import math

import numpy as np
from numpy.random import Generator

from pplatent._bridge.numba import kernel
from pplatent._bridge.structs import Struct
from pplatent._mcmc.moves import Cycle, Move
from pplatent._mcmc.walker import Walker
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Transition


class Jumper(Struct):
    """x' = mean_j + L_j L_i^-1 (x - mean_i), from x's mode i to a mode j drawn by `shares` (M).

    A point's mode is the one whose weighted Gaussian is highest there. The jump is refused unless
    x' belongs to j, so that it can be undone, and otherwise accepted with the probability
    p(x') |L_j| share_i / (p(x) |L_i| share_j). `means` are (M, P); `roots` L and their `inverses`
    are (M, P, P).
    """

    walker: Walker
    shares: Floats
    means: Floats
    roots: Floats
    inverses: Floats
    log_peaks: Floats  # log(share / |L|)
    white: Floats
    is_active: bool

    @classmethod
    def of(cls, walker: Walker, shares: Floats, means: Floats, covariances: Floats) -> "Jumper":
        roots, shares = np.linalg.cholesky(covariances), shares / shares.sum()
        log_peaks = np.log(shares) - np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        inverses = np.ascontiguousarray(np.linalg.inv(roots))
        return cls(walker, shares, means, roots, inverses, log_peaks, np.zeros_like(means), False)

    @kernel
    def mode_of(self, point: Floats) -> int:
        """Also leaves L^-1 (point - mean) for each mode in `white`."""
        best, highest = 0, -math.inf
        for m in range(len(self.shares)):
            height = self.log_peaks[m]
            for a in range(len(point)):
                total = 0.0
                for b in range(a + 1):
                    total += self.inverses[m, a, b] * (point[b] - self.means[m, b])
                self.white[m, a] = total
                height -= total * total / 2
            if height > highest:
                best, highest = m, height
        return best

    @kernel
    def run(self, rng: Generator, position: Floats, stats: Floats) -> float:
        if not self.is_active:
            return math.nan
        walker, target, rest = self.walker, 0, rng.random() - self.shares[0]
        while rest > 0 and target < len(self.shares) - 1:
            target += 1
            rest -= self.shares[target]
        source = self.mode_of(position)
        if source == target:
            return math.nan
        walker.follow(position, stats)
        for a in range(len(position)):
            total = self.means[target, a]
            for b in range(a + 1):
                total += self.roots[target, a, b] * self.white[source, b]
            walker.proposal[a] = total
        if self.mode_of(walker.proposal) == target:
            lp = walker.try_proposal(stats)
            log_ratio = lp - walker.lp + self.log_peaks[source] - self.log_peaks[target]
            if rng.random() < math.exp(min(log_ratio, 0.0)):
                walker.accept(lp, position)
        return walker.lp


class Jumping(Cycle):
    """A jump before each local move, once warm-up has tuned that move to a single mode."""

    def __init__(self, jumper: Jumper, local: Move) -> None:
        self._jumper, jump = jumper, Move()
        jump.transition = Transition.bind(Jumper.run, jumper)
        super().__init__([jump, local])

    def freeze(self, positions: Floats, stats: Floats) -> None:
        super().freeze(positions, stats)
        self._jumper.poke("is_active", True)
