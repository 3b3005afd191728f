"""Independence Metropolis-Hastings from a Student mixture, for a posterior of few coordinates."""

import math
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from numpy.random import Generator

from pplatent._jit.lanes import LANES
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._mcmc.adaptation import GaussianAdaptation
from pplatent._mcmc.samplers.metropolis import RandomWalk
from pplatent._mcmc.state import ChainState
from pplatent._mcmc.stats import EVALUATIONS
from pplatent._mcmc.student_mixture import StudentMixture
from pplatent._mcmc.tuner import Candidate, Thinning, correlation_in
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function, Schedule, Transition, evaluate

# Past this many coordinates too few proposals are accepted.
MOST_PROPOSED_TOGETHER = 12
# Mildly antithetic, which offsets the correlation that rejections bring.
_CORRELATION = -0.45
# A poor proposal sticks rarely but long, which warm-up underrates, so little is tolerated.
_TOLERABLE_CORRELATION = 0.1
_PROPOSALS_FOR_EACH_WALK = 8
_PASSES_FOR_THE_LANES = 2


class _Proposer(Struct):
    """A proposal that is reversible for the mixture q, so that Metropolis's test compares p / q.

    It draws a component for the new point by the shares, and one for the current point given that
    point. If they differ, the new point is independent. If not, the two have a Student scale in
    common, drawn given the current point, and are correlated.
    """

    state: ChainState
    shares: Floats
    peaks: Floats
    means: Floats
    roots: Floats
    whiteners: Floats
    freedom: float
    power: int
    white: Floats
    terms: Floats
    squares: Floats

    @classmethod
    def of(cls, state: ChainState, q: StudentMixture) -> "_Proposer":
        shape = q.shares, q.peaks, q.means, q.roots, q.whiteners, q.freedom, q.power
        return cls(state, *shape, np.zeros(q.means.shape), *np.zeros((2, len(q.shares))))

    @kernel
    def _density(self, point: Floats) -> float:
        """Also leaves, by component, the whitened point, its squared length and its term."""
        total, means, whiteners = 0.0, self.means, self.whiteners
        for k in range(len(means)):
            square = 0.0
            for i in range(len(point)):
                entry = 0.0
                for j in range(i + 1):
                    entry += whiteners[k, i, j] * (point[j] - means[k, j])
                self.white[k, i], square = entry, square + entry * entry
            self.squares[k] = square
            self.terms[k] = self.peaks[k] * (self.freedom / (self.freedom + square)) ** self.power
            total += self.terms[k]
        return total

    @kernel
    def _propose(
        self, rng: Generator, k: int, correlation: float, scale: float, out: Floats
    ) -> None:
        """From component k, with a Student `scale`, and correlated with the last whitened point."""
        white, stretch = self.white[k], math.sqrt((1.0 - correlation**2) * scale)
        for i in range(len(white)):
            white[i] = correlation * white[i] + stretch * draws.normal(rng)
            entry = self.means[k, i]
            for j in range(i + 1):
                entry += self.roots[k, i, j] * white[j]
            out[i] = entry

    @kernel
    def run(self, rng: Generator, position: Floats, stats: Floats) -> float:
        state, k = self.state, draws.categorical(rng, self.shares)
        state.follow(position, stats)
        before = self._density(state.point)
        correlation, shape, rate = 0.0, 0.5 * self.freedom, 0.5 * self.freedom
        if rng.random() * before < self.terms[k]:
            correlation, shape, rate = _CORRELATION, float(self.power), rate + 0.5 * self.squares[k]
        self._propose(rng, k, correlation, rate / draws.gamma(rng, shape), state.proposal)
        correction = math.log(before / self._density(state.proposal))
        state.decide(rng, state.try_proposal(stats), correction, position, stats)
        return state.lp


class _ProposalsInLanes(Struct):
    """Independent proposals owe nothing to the chain, so `LANES` are made and evaluated at once.

    points (LANES P), logps (LANES)   of which the first `n_used` have been offered
    """

    proposer: _Proposer
    density: Function
    points: Floats
    logps: Floats
    n_used: int

    @kernel
    def run(self, rng: Generator, position: Floats, stats: Floats) -> float:
        own, state, size = self.proposer, self.proposer.state, len(position)
        state.follow(position, stats)
        before = own._density(state.point)
        if self.n_used == LANES:
            for at in range(0, len(self.points), size):
                scale = 0.5 * own.freedom / draws.gamma(rng, 0.5 * own.freedom)
                k = draws.categorical(rng, own.shares)
                own._propose(rng, k, 0.0, scale, self.points[at : at + size])
            evaluate(self.density, self.points, self.logps)
            stats[EVALUATIONS] += _PASSES_FOR_THE_LANES
            self.n_used = 0
        linalg.copy(self.points[self.n_used * size :][:size], state.proposal)
        correction = math.log(before / own._density(state.proposal))
        state.decide(rng, self.logps[self.n_used], correction, position, stats)
        self.n_used += 1
        return state.lp


class MixtureProposal(Candidate):
    """A random walk now and then leads out of places that the mixture underrates."""

    def __init__(
        self,
        adaptation: GaussianAdaptation,
        mixture: Callable[[Generator], StudentMixture],
        pass_cost: float,
        in_lanes: Function | None = None,
    ) -> None:
        super().__init__(pass_cost)
        self._adaptation, self._mixture, self._in_lanes = adaptation, mixture, in_lanes
        self._passes = _PASSES_FOR_THE_LANES / LANES if in_lanes else 1.0
        self._for_each_walk = LANES if in_lanes else _PROPOSALS_FOR_EACH_WALK

    def begin(self, rng: Generator, position: Floats, may_move: bool) -> None:
        mixture, walk = self._mixture(rng), RandomWalk(self._adaptation, None)
        walk.freeze(np.empty(0), np.empty(0))
        assert walk.transition is not None
        own = _Proposer.of(self._adaptation.state, mixture)
        if self._in_lanes is None:
            proposer = Transition.bind(_Proposer.run, own)
        else:
            scratch = np.zeros(LANES * mixture.means.shape[1]), np.zeros(LANES)
            pool = _ProposalsInLanes(own, self._in_lanes, *scratch, LANES)
            proposer = Transition.bind(_ProposalsInLanes.run, pool)
        self._schedule = Schedule.of([proposer, walk.transition])
        self._n_components = len(mixture.shares)
        self.transition = Transition.bind(Schedule.run, self._schedule)
        self.adopt(Thinning(1, 1))

    def learn(self, positions: Floats, stats: Floats) -> None:
        self.windows = [*self.windows[-2:], positions]

    def freeze(self, positions: Floats, stats: Floats) -> None:
        self.learn(positions, stats)

    def thinning(self, chains: Sequence[Self]) -> Thinning:
        repeats = np.arange(1.0, self.most_passes / self._passes + 1)
        return Thinning.least(repeats, correlation_in(chains), self._passes, _TOLERABLE_CORRELATION)

    def adopt(self, thinning: Thinning) -> None:
        count = thinning.repeats
        self._schedule.repeats[:] = count, math.ceil(count / self._for_each_walk)
        self._schedule.periods[1] = math.ceil(self._for_each_walk / count)

    @property
    def settings(self) -> dict[str, float]:
        proposals, walks = self._schedule.repeats / self._schedule.periods
        return {"proposals": proposals, "walks": walks, "proposal_components": self._n_components}
