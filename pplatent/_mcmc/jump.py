"""Metropolis jumps between known modes, each described by a Gaussian."""

import math

from numpy.random import Generator

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._mcmc.gaussian_mixture import GaussianMixture
from pplatent._mcmc.moves import Move
from pplatent._mcmc.state import ChainState
from pplatent._numerics import draws
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Transition


class Jumper(Struct):
    """x' = mean_j + L_j L_i^-1 (x - mean_i), for i drawn by its responsibility and j by its share.

    The Jacobian and both choices reduce to the mixture's density q, so the jump is accepted with
    the probability p(x') q(x) / (p(x) q(x')).
    """

    state: ChainState
    mixture: GaussianMixture
    is_active: bool
    tried: int
    accepted: int

    @kernel
    def run(self, rng: Generator, position: Floats, stats: Floats) -> float:
        state, mixture = self.state, self.mixture
        if not self.is_active:
            return math.nan
        before = mixture.log_density(position)
        source, target = (
            draws.categorical(rng, mixture.responsibilities),
            draws.categorical(rng, mixture.shares),
        )
        if source == target:
            return math.nan
        state.follow(position, stats)
        mixture.place(target, mixture.white[source], state.proposal)
        lp = state.try_proposal(stats)
        log_ratio = lp - state.lp + before - mixture.log_density(state.proposal)
        self.tried += 1
        if math.log(1.0 - rng.random()) < log_ratio:
            state.accept(lp, position)
            self.accepted += 1
        return state.lp


class Jump(Move):
    """One that `waits` lets warm-up tune the other moves to a single mode first."""

    def __init__(self, state: ChainState, mixture: GaussianMixture, waits: bool) -> None:
        self._jumper = Jumper(state, mixture.for_thread(), not waits, 0, 0)
        self.transition = Transition.bind(Jumper.run, self._jumper)

    def freeze(self, positions: Floats, stats: Floats) -> None:
        self._jumper.poke("is_active", True)

    @property
    def settings(self) -> dict[str, float]:
        return {"jump_rate": self._jumper.peek("accepted") / max(self._jumper.peek("tried"), 1)}
