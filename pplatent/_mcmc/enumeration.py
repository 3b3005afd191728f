"""Exact draws of variables that take finitely many values."""

import math

from numpy.random import Generator

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._mcmc.moves import Move
from pplatent._mcmc.state import ChainState
from pplatent._mcmc.stats import EVALUATIONS
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.callbacks import Function, Transition, evaluate


class _Enumerator(Struct):
    """One entry at a time, by the Gumbel-max trick. Entry i has counts[i] values from lowest[i]."""

    state: ChainState
    lowest: Ints
    counts: Ints

    @kernel
    def run(self, rng: Generator, position: Floats, stats: Floats) -> float:
        state = self.state
        state.follow(position, stats)
        for i in range(len(self.counts)):
            current, best = state.point[i], state.lp + draws.gumbel(rng)
            linalg.copy(state.point, state.proposal)
            for value in range(self.lowest[i], self.lowest[i] + self.counts[i]):
                if value != current:
                    state.proposal[i] = value
                    lp = state.try_proposal(stats)
                    perturbed = lp + draws.gumbel(rng)
                    if perturbed > best:
                        best = perturbed
                        state.accept(lp, position)
        return state.lp


class Enumeration(Move):
    def __init__(self, state: ChainState, lowest: Ints, counts: Ints) -> None:
        self.transition = Transition.bind(_Enumerator.run, _Enumerator(state, lowest, counts))


class IndependentForm(Struct):
    """Entries that are independent given the rest, such as a mixture's labels, all at once.

    `own_terms` maps a position to each entry's terms of the log density, so K calls fill
    `table` (K, N) where one entry at a time would need N K.
    """

    own_terms: Function
    indices: Ints
    lowest: Ints
    counts: Ints
    trial: Floats
    table: Floats

    @kernel
    def fit(self, position: Floats, stats: Floats) -> bool:
        linalg.copy(position, self.trial)
        valid = True
        for k in range(len(self.table)):
            for i, at in enumerate(self.indices):
                self.trial[at] = self.lowest[i] + min(k, self.counts[i] - 1)
            valid &= not math.isnan(evaluate(self.own_terms, self.trial, self.table[k]))
            stats[EVALUATIONS] += 1
        return valid

    @kernel
    def log_density(self, point: Floats) -> float:
        value = 0.0
        for i in range(len(point)):
            value += self.table[int(point[i]) - self.lowest[i], i]
        return value

    @kernel
    def draw(self, rng: Generator, current: Floats, out: Floats) -> None:
        for i in range(len(out)):
            out[i], best = current[i], -math.inf
            for k in range(self.counts[i]):
                perturbed = self.table[k, i] + draws.gumbel(rng)
                if perturbed > best:
                    out[i], best = self.lowest[i] + k, perturbed
