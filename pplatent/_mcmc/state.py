"""The current point of the coordinates that a move owns, with its density kept between moves."""

import math

import numpy as np
from numpy.random import Generator

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._mcmc.moves import Move
from pplatent._mcmc.stats import ACCEPTANCE, EVALUATIONS, PROPOSALS
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.callbacks import Function, Transition, evaluate


class ChainState(Struct):
    """`point` and `gradient` are the coordinates `indices` of the chain's whole position.

    A move writes `proposal`, calls `try_proposal`, and then `decide` or `accept`.
    """

    density: Function
    indices: Ints
    point: Floats
    gradient: Floats
    lp: float
    proposal: Floats
    proposal_gradient: Floats
    known: Floats
    trial: Floats
    trial_gradient: Floats

    @classmethod
    def of(cls, density: Function, indices: Ints, size: int) -> "ChainState":
        own = [np.zeros(len(indices)) for _ in range(4)]
        whole = np.full(size, np.nan), np.zeros(size), np.zeros(size)
        return cls(density, indices, own[0], own[1], math.nan, own[2], own[3], *whole)

    @kernel
    def follow(self, position: Floats, stats: Floats) -> None:
        """Catch up if another move has changed any coordinate."""
        if not linalg.equal(position, self.known):
            linalg.copy(position, self.known)
            linalg.copy(position, self.trial)
            for i, at in enumerate(self.indices):
                self.proposal[i] = position[at]
            self.accept(self.try_proposal(stats), position)

    @kernel
    def try_proposal(self, stats: Floats) -> float:
        """The proposal's log density; -inf, so that it is rejected, if that is not finite."""
        indices, trial, proposal = self.indices, self.trial, self.proposal
        for i in range(len(indices)):
            trial[indices[i]] = proposal[i]
        lp = evaluate(self.density, trial, self.trial_gradient)
        stats[EVALUATIONS] += 1
        gradient, whole = self.proposal_gradient, self.trial_gradient
        for i in range(len(indices)):
            gradient[i] = whole[indices[i]]
        return lp if math.isfinite(lp) else -math.inf

    @kernel
    def accept(self, lp: float, position: Floats) -> None:
        self.lp = lp
        linalg.copy(self.proposal, self.point)
        linalg.copy(self.proposal_gradient, self.gradient)
        indices, known, point = self.indices, self.known, self.point
        for i in range(len(indices)):
            position[indices[i]] = known[indices[i]] = point[i]

    @kernel
    def decide(
        self, rng: Generator, lp: float, correction: float, position: Floats, stats: Floats
    ) -> float:
        """Metropolis's test, with correction = log q(point | proposal) - log q(proposal | point).

        Returns the probability of acceptance, which is zero if anything is NaN.
        """
        log_ratio = lp - self.lp + correction
        probability = 0.0 if math.isnan(log_ratio) else math.exp(min(log_ratio, 0.0))
        if rng.random() < probability:
            self.accept(lp, position)
        stats[PROPOSALS] += 1
        stats[ACCEPTANCE] += probability
        return probability

    @kernel
    def stay(self, rng: Generator, position: Floats, stats: Floats) -> float:
        self.follow(position, stats)
        return self.lp


class Refresh(Move):
    """Not a move at all: it supplies the log density after moves that do not know it."""

    def __init__(self, state: ChainState) -> None:
        self.transition = Transition.bind(ChainState.stay, state)
