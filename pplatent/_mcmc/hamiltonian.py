"""Hamiltonian Monte Carlo that tunes its own step, for densities that may be far from Gaussian."""

import math
from typing import Self

import numpy as np
from numpy.random import Generator

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._mcmc.gaussian import colour, squared_norm, whiten_gradient
from pplatent._mcmc.gaussian_mixture import GaussianMixture
from pplatent._mcmc.moments import Moments
from pplatent._mcmc.moves import Move
from pplatent._mcmc.state import ChainState
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import evenly_thinned
from pplatent._numerics.callbacks import Transition

_TURN, _LARGEST_ANGLE, _FIRST_ANGLE = 1.7, 1.4, 0.4
_ACCEPTANCE = 0.7


class Leapfrog(Struct):
    """A trajectory in the metric of one of the mixture's Gaussians, drawn by its responsibility.

    The test takes in that responsibility at both ends. Steps of angle a drift by sin(a) and kick by
    tan(a / 2), which follows that Gaussian itself without error.

    log_angles, counts (M)   the step in each mode, and the trajectories that have tuned it
    """

    state: ChainState
    mixture: GaussianMixture
    most_steps: int
    adapting: bool
    log_angles: Floats
    counts: Floats
    momentum: Floats
    force: Floats
    velocity: Floats

    @kernel
    def run(self, rng: Generator, position: Floats, stats: Floats) -> float:
        state, mixture, momentum = self.state, self.mixture, self.momentum
        state.follow(position, stats)
        m, correction = 0, 0.0
        if len(mixture.shares) > 1:
            mixture.log_density(state.point)
            m = draws.categorical(rng, mixture.responsibilities)
            correction = -math.log(mixture.responsibilities[m])
        for i in range(len(momentum)):
            momentum[i] = draws.normal(rng)
        correction += 0.5 * squared_norm(momentum)
        angle = math.exp(self.log_angles[m]) * (0.5 + 0.7 * rng.random())
        lp = self._follow(m, angle, min(math.ceil(_TURN / angle), self.most_steps), stats)
        correction -= 0.5 * squared_norm(momentum)
        if len(mixture.shares) > 1 and lp > -math.inf:
            mixture.log_density(state.proposal)
            correction += math.log(mixture.responsibilities[m])
        probability = state.decide(rng, lp, correction, position, stats)
        if self.adapting:
            self.counts[m] += 1
            change = (probability - _ACCEPTANCE) / math.sqrt(1.0 + self.counts[m] / 2)
            self.log_angles[m] = min(self.log_angles[m] + change, math.log(_LARGEST_ANGLE))
        return state.lp

    @kernel
    def _follow(self, m: int, angle: float, n_steps: int, stats: Floats) -> float:
        state, momentum, force, velocity = self.state, self.momentum, self.force, self.velocity
        lower, upper, proposal = self.mixture.lower[m], self.mixture.upper[m], state.proposal
        drift, kick, lp = math.sin(angle), math.tan(0.5 * angle), state.lp
        linalg.copy(state.point, proposal)
        whiten_gradient(lower, state.gradient, force)
        for _ in range(n_steps):
            for i in range(len(force)):
                momentum[i] += kick * force[i]
            colour(upper, momentum, velocity)
            for i in range(len(force)):
                proposal[i] += drift * velocity[i]
            lp = state.try_proposal(stats)
            if lp == -math.inf:
                break
            whiten_gradient(lower, state.proposal_gradient, force)
            for i in range(len(force)):
                momentum[i] += kick * force[i]
        return lp


class Hamiltonian(Move):
    """In the metrics of a mixture that stays as it is."""

    def __init__(self, state: ChainState, mixture: GaussianMixture, most_steps: int) -> None:
        steps = np.full(len(mixture.shares), math.log(_FIRST_ANGLE)), np.zeros(len(mixture.shares))
        scratch = np.zeros((3, len(state.point)))
        self.leapfrog = Leapfrog(state, mixture.for_thread(), most_steps, True, *steps, *scratch)
        self.transition = Transition.bind(Leapfrog.run, self.leapfrog)

    def take_tuning_of(self, other: Self) -> None:
        self.leapfrog.log_angles[:] = other.leapfrog.log_angles

    def freeze(self, positions: Floats, stats: Floats) -> None:
        self.leapfrog.poke("adapting", False)


class AdaptiveHamiltonian(Hamiltonian):
    """In one metric, which each window of warm-up matches to its draws and their gradients."""

    def __init__(self, state: ChainState, metric: Moments, most_steps: int) -> None:
        super().__init__(state, GaussianMixture.of(np.ones(1), [metric]), most_steps)
        self._metric = metric

    def _use(self, metric: Moments) -> None:
        self._metric = metric
        self.leapfrog.mixture.assign(0, metric)
        self.leapfrog.counts[:] = 0

    def take_tuning_of(self, other: Self) -> None:
        super().take_tuning_of(other)
        self._use(other._metric)

    def learn(self, positions: Floats, stats: Floats) -> None:
        size = len(self._metric.mean)
        some = evenly_thinned(positions, 100 + 3 * size * (self._metric.root.ndim == 2))
        scores = self.leapfrog.state.density.map(some, size)[1]
        if (usable := np.isfinite(scores).all(axis=1)).any():
            self._use(self._metric.matching(some[usable], scores[usable]))
