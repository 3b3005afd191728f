"""Metropolis jumps between known modes, each described by a Gaussian."""

import math
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from pplatent._findings import note
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._mcmc.moves import Cycle, Move
from pplatent._mcmc.sampler import Plan, state
from pplatent._mcmc.state import ChainState
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Transition
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target


class Jumper(Struct):
    """x' = mean_j + L_j L_i^-1 (x - mean_i), from x's mode i to a mode j drawn by `shares` (M).

    A point's mode is the one whose weighted Gaussian is highest there. The jump is refused unless
    x' belongs to j, so that it can be undone, and otherwise accepted with the probability
    p(x') |L_j| share_i / (p(x) |L_i| share_j). `means` are (M, P); `roots` L and their `inverses`
    are (M, P, P).
    """

    state: ChainState
    shares: Floats
    means: Floats
    roots: Floats
    inverses: Floats
    log_peaks: Floats  # log(share / |L|)
    white: Floats
    is_active: bool

    @classmethod
    def of(cls, state: ChainState, shares: Floats, means: Floats, covariances: Floats) -> "Jumper":
        roots, shares = np.linalg.cholesky(covariances), shares / shares.sum()
        log_peaks = np.log(shares) - np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        inverses = np.ascontiguousarray(np.linalg.inv(roots))
        return cls(state, shares, means, roots, inverses, log_peaks, np.zeros_like(means), False)

    @kernel
    def mode_of(self, point: Floats) -> int:
        """Also leaves L^-1 (point - mean) for each mode in `white`."""
        best, highest = 0, -math.inf
        for m in range(len(self.shares)):
            logp = self.log_peaks[m]
            for a in range(len(point)):
                total = 0.0
                for b in range(a + 1):
                    total += self.inverses[m, a, b] * (point[b] - self.means[m, b])
                self.white[m, a] = total
                logp -= total * total / 2
            if logp > highest:
                best, highest = m, logp
        return best

    @kernel
    def run(self, rng: Generator, position: Floats, stats: Floats) -> float:
        if not self.is_active:
            return math.nan
        state, target, rest = self.state, 0, rng.random() - self.shares[0]
        while rest > 0 and target < len(self.shares) - 1:
            target += 1
            rest -= self.shares[target]
        source = self.mode_of(position)
        if source == target:
            return math.nan
        state.follow(position, stats)
        for a in range(len(position)):
            total = self.means[target, a]
            for b in range(a + 1):
                total += self.roots[target, a, b] * self.white[source, b]
            state.proposal[a] = total
        if self.mode_of(state.proposal) == target:
            lp = state.try_proposal(stats)
            log_ratio = lp - state.lp + self.log_peaks[source] - self.log_peaks[target]
            if rng.random() < math.exp(min(log_ratio, 0.0)):
                state.accept(lp, position)
        return state.lp


class Jumping(Cycle):
    """A jump before each local move, once warm-up has tuned that move to a single mode."""

    def __init__(self, jumper: Jumper, local: Move) -> None:
        self._jumper, jump = jumper, Move()
        jump.transition = Transition.bind(Jumper.run, jumper)
        super().__init__([jump, local])

    def freeze(self, positions: Floats, stats: Floats) -> None:
        super().freeze(positions, stats)
        self._jumper.poke("is_active", True)


def with_jumps(plan: Plan, target: Target, search: ModeSearch) -> Plan:
    """A jump moves every variable, so a plan for only some of them makes none."""
    names, shares = tuple(target.space.layout.shapes), search.shares_to_jump_by
    if not len(shares) or plan.updates.keys() != set(names):
        return plan
    gaussians = [mode.laplace for mode in search.modes[: len(shares)] if mode.laplace]
    means = np.array([gaussian.mean for gaussian in gaussians])
    covariances = np.array([gaussian.covariance for gaussian in gaussians])

    def make() -> Jumping:
        whole = state(target, names, gradient=False)
        return Jumping(Jumper.of(whole, shares, means, covariances), plan.make())

    text = (
        f"The posterior has {len(shares)} separate modes, and the chains jump between them. A mean "
        "or an interval may fall where there is no mass, so look at the densities."
    )
    description = f"{plan.description}, with jumps between {len(shares)} modes"
    return replace(plan, make=make, description=description, findings=[*plan.findings, note(text)])
