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
# A rival is tried if an effective draw costs this many passes, and must then be this much cheaper.
_COST_WORTH_A_RIVAL, _HANDICAP = 6, 1.5


class Pace(NamedTuple):
    """Transitions for each stored draw, and the passes that one effective draw then costs.

    `steps` are those in each transition. A pace that `is_firm` gives way to no rival.
    """

    repeats: int
    cost: float
    steps: int = 1
    is_firm: bool = False

    @classmethod
    def least(
        cls, repeats: Floats, correlation: Floats | float, passes: float, most: float
    ) -> "Pace":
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

    def pace(self, chains: Sequence[Self]) -> Pace:
        """From this move's warm-up in some chains."""
        raise NotImplementedError

    def adopt(self, pace: Pace) -> None:
        raise NotImplementedError


def correlation_in(chains: Sequence[Candidate]) -> float:
    """That of the first-order autoregression which mixes as the slowest coordinate does.

    The slowest of many noisy estimates errs high, so the truth is lower.
    """
    draws = np.concatenate([window for chain in chains for window in chain.windows])
    time = max(slowest_time(draws), 1.0) if len(draws) >= FEWEST_DRAWS / 3 else 1.0
    return (time - 1) / (time + 1)


class Tuner(Move):
    """Warm-up runs the first move. If that is slow, a rival gets a window or two."""

    def __init__(
        self, first: Candidate, make_rival: Callable[[], Candidate | None] = lambda: None
    ) -> None:
        self._first = self._current = first
        self._make_rival, self._rival = make_rival, cast(Candidate | None, None)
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
            is_hopeless = _HANDICAP * current.least_cost > (self._cost or 0)
            self._use(first if current.windows or is_hopeless or self._trials == 2 else current)
        elif self._cost is None and sum(map(len, first.windows)) >= FEWEST_DRAWS:
            self._cost = first.pace([first]).cost
            self._rival = self._make_rival() if self._cost > _COST_WORTH_A_RIVAL else None
            self._use(self._rival or first)

    def freeze(self, positions: Floats, stats: Floats) -> None:
        if self._current is self._first:
            self._first.freeze(positions, stats)
        self._use(self._first)

    @staticmethod
    def pool_warmup(tuners: Sequence["Tuner"]) -> None:
        """Choose one schedule from all chains' warm-up, which one alone can badly misjudge."""
        moves = [tuner._first for tuner in tuners]
        pace = moves[0].pace(moves)
        tried = [tuner._rival for tuner in tuners if tuner._rival and tuner._rival.windows]
        if (
            tried
            and not pace.is_firm
            and _HANDICAP * (other := tried[0].pace(tried)).cost < pace.cost
        ):
            rivals = (tuner._rival or tuner._make_rival() for tuner in tuners)
            moves, pace = [rival for rival in rivals if rival], other
        for tuner, chosen in zip(tuners, moves, strict=True):
            chosen.adopt(pace)
            tuner._first.windows = chosen.windows = []
            tuner._use(chosen)

    @property
    def settings(self) -> dict[str, float]:
        return self._current.settings
