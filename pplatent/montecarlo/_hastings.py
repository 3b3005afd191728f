"""Metropolis-Hastings moves with a user's own proposal, for a plain density."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from pplatent._mcmc.moves import Move
from pplatent._mcmc.state import ChainState
from pplatent._numerics.arrays import Floats
from pplatent.montecarlo._densities import Proposal, shown

_BLOCK = 1024


class FromFunction(Move):
    """`propose(x, rng)` gives a point; `logp(new, old)` is None if it is symmetric."""

    def __init__(
        self,
        state: ChainState,
        shape: tuple[int, ...],
        propose: Callable[..., Any],
        logp: Callable[..., Any] | None,
    ) -> None:
        self._walker, self._shape, self._propose, self._logp = state, shape, propose, logp

    def _shaped(self, flat: Floats) -> Any:
        return flat.copy().reshape(self._shape)[()]

    def apply(self, rng: Generator, position: Floats, stats: Floats) -> float:
        state = self._walker
        state.follow(position, stats)
        proposed = np.asarray(self._propose(self._shaped(position), rng), np.float64)
        if proposed.shape != self._shape:
            raise ValueError(
                f"`proposal` must return a point of the shape {self._shape}, not {proposed.shape}."
            )
        state.proposal[:] = proposed.ravel()
        lp, correction = state.try_proposal(stats), 0.0
        if self._logp is not None and lp > -math.inf:
            new, old = self._shaped(state.proposal), self._shaped(position)
            forward = float(np.sum(self._logp(new, old)))
            if not math.isfinite(forward):
                raise ValueError(
                    f"`proposal_logp` gives {forward} for a move that `proposal` has just made. It "
                    "must take (new, old), in that order, and return log q(new | old)."
                )
            correction = float(np.sum(self._logp(old, new))) - forward
        state.decide(rng, lp, correction, position, stats)
        return state.peek("lp")


class FromDistribution(Move):
    """Proposals ignore the current point, so SciPy can draw them in blocks."""

    def __init__(self, state: ChainState, proposal: Proposal) -> None:
        self._walker, self._proposal = state, proposal

    def _stream(self, rng: Generator) -> Iterator[tuple[Any, float]]:
        while True:
            yield from zip(*self._proposal.draw(rng, _BLOCK), strict=True)

    def begin(self, rng: Generator, position: Floats, may_move: bool) -> None:
        self._candidates = self._stream(rng)
        self._current = self._proposal.log_density(position.reshape(1, *self._proposal.shape))[0]
        if not self._current > -math.inf:
            raise ValueError(
                f"`proposal` never draws the initial point {shown(position)}, which the target "
                "allows, so the chain could not be exact. Give one with a wider support."
            )

    def apply(self, rng: Generator, position: Floats, stats: Floats) -> float:
        state, (point, log_proposal) = self._walker, next(self._candidates)
        state.follow(position, stats)
        state.proposal[:] = np.ravel(point)
        state.decide(rng, state.try_proposal(stats), self._current - log_proposal, position, stats)
        if (position == state.proposal).all():
            self._current = log_proposal
        return state.peek("lp")
