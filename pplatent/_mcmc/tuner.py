"""The default sampler's warm-up: which moves to make, and how many for each stored draw.

Costs are counted in passes over the data, never in seconds, so a seed always gives the same draws.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, cast

import numpy as np
from numpy.random import Generator

from pplatent._mcmc.autocorrelation import slowest_time
from pplatent._mcmc.moves import Move
from pplatent._numerics.arrays import Floats

# Multiplications that one stored draw may cost, and the passes that it may take regardless.
_MOST_WORK, _PASSES = 1e8, (3, 301)
# The draws from which an autocorrelation time can be judged.
FEWEST_DRAWS = 150
# Another move is tried if an effective draw costs this many passes, and must be this much cheaper.
_COST_WORTH_A_TRIAL, _REQUIRED_SPEEDUP = 6, 1.5


class Thinning(NamedTuple):
    """Transitions for each stored draw, and the passes that one effective draw then costs.

    `steps` are those in each transition. A thinning that `is_final` gives way to no alternative.
    """

    repeats: int
    cost: float
    steps: int = 1
    is_final: bool = False

    @classmethod
    def least(
        cls, repeats: Floats, correlation: Floats | float, passes: float, most: float
    ) -> "Thinning":
        """The fewest repeats that bring stored draws' correlation below `most`, or the last."""
        remaining = np.maximum(correlation, 0.0) ** repeats
        enough = remaining < most
        at = enough.argmax() if enough.any() else -1
        time = (1 + remaining[at]) / (1 - remaining[at])
        return cls(int(repeats[at]), passes * repeats[at] * time)


class Candidate(Move):
    """A move that the tuner can judge, by the `windows` of its warm-up that it keeps."""

    def __init__(self, pass_cost: float) -> None:
        self.windows: list[Floats] = []
        self.most_passes = int(np.clip(_MOST_WORK / pass_cost, *_PASSES))
        # The least that an effective draw can cost, as far as is known.
        self.least_cost = 0.0

    def thinning(self, chains: Sequence[Self]) -> Thinning:
        """From this move's warm-up in some chains."""
        raise NotImplementedError

    def adopt(self, thinning: Thinning) -> None:
        raise NotImplementedError


def correlation_in(
    chains: Sequence[Candidate], mapped: Callable[[Floats], Floats] = np.asarray
) -> float:
    """That of the first-order autoregression which mixes as the slowest coordinate does.

    The slowest of many noisy estimates errs high, so the truth is lower.
    """
    draws = np.concatenate([window for chain in chains for window in chain.windows])
    time = max(slowest_time(mapped(draws)), 1.0) if len(draws) >= FEWEST_DRAWS / 3 else 1.0
    return (time - 1) / (time + 1)


class Tuner(Move):
    """Warm-up runs the first move. If that is slow, an alternative gets a window or two."""

    def __init__(
        self, first: Candidate, make_alternative: Callable[[], Candidate | None] = lambda: None
    ) -> None:
        self._first = self._current = first
        self._make_alternative, self._alternative = make_alternative, cast(Candidate | None, None)
        self._cost: float | None = None
        self._trials = 0
        self.learns_from_every_coordinate = first.learns_from_every_coordinate

    def _use(self, move: Candidate) -> None:
        self._current, self.transition = move, move.transition

    def begin(self, rng: Generator, position: Floats, may_move: bool) -> None:
        self._first.begin(rng, position, may_move)
        self._use(self._first)

    def learn(self, positions: Floats, stats: Floats) -> None:
        first, current = self._first, self._current
        current.learn(positions, stats)
        if current is not first:
            self._trials += 1
            is_hopeless = _REQUIRED_SPEEDUP * current.least_cost > (self._cost or 0)
            self._use(first if current.windows or is_hopeless or self._trials == 2 else current)
        elif self._cost is None and sum(map(len, first.windows)) >= FEWEST_DRAWS:
            self._cost = first.thinning([first]).cost
            self._alternative = (
                self._make_alternative() if self._cost > _COST_WORTH_A_TRIAL else None
            )
            self._use(self._alternative or first)

    def freeze(self, positions: Floats, stats: Floats) -> None:
        if self._current is self._first:
            self._first.freeze(positions, stats)
        self._use(self._first)

    @staticmethod
    def pool_warmup(tuners: Sequence["Tuner"], most_passes: float | None = None) -> None:
        """Choose one schedule from all chains' warm-up, which one alone can badly misjudge."""
        moves = [tuner._first for tuner in tuners]
        for move in moves + [tuner._alternative for tuner in tuners if tuner._alternative]:
            if most_passes is not None:
                move.most_passes = int(np.clip(most_passes, _PASSES[0], move.most_passes))
        thinning = moves[0].thinning(moves)
        tried = [
            tuner._alternative
            for tuner in tuners
            if tuner._alternative and tuner._alternative.windows
        ]
        if (
            tried
            and not thinning.is_final
            and _REQUIRED_SPEEDUP * (other := tried[0].thinning(tried)).cost < thinning.cost
        ):
            alternatives = (tuner._alternative or tuner._make_alternative() for tuner in tuners)
            moves, thinning = [alternative for alternative in alternatives if alternative], other
        for tuner, chosen in zip(tuners, moves, strict=True):
            chosen.adopt(thinning)
            tuner._first.windows = chosen.windows = []
            tuner._use(chosen)

    @property
    def settings(self) -> dict[str, float]:
        return self._current.settings
