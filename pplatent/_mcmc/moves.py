"""A move is a transition with its warm-up rules; a cycle of moves is a move too."""

from collections.abc import Sequence

from numpy.random import Generator

from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Schedule, Transition, move


class Move:
    """Compiled moves set `transition`; moves written in Python override `apply` instead."""

    transition: Transition | None = None
    # If False, the windows of a wide model hold only some of its coordinates.
    learns_from_every_coordinate = True

    def apply(self, rng: Generator, position: Floats, stats: Floats) -> float:
        """Move `position` in place, and return its log density, or NaN if that is not at hand."""
        assert self.transition is not None
        return move(self.transition, rng, position, stats)

    def begin(self, rng: Generator, position: Floats, may_move: bool) -> None:
        """Look around the start. The position may change only if warm-up is to follow."""

    def learn(self, positions: Floats, stats: Floats) -> None:
        """Adapt to a window of warm-up draws, (n, P) and (n, N_STATS)."""

    def freeze(self, positions: Floats, stats: Floats) -> None:
        """End warm-up, given its last window, which may be empty. Nothing adapts after this."""

    def check(self, position: Floats) -> None:
        """Raise a helpful error if this move is what made the position non-finite."""

    @property
    def settings(self) -> dict[str, float]:
        """What warm-up chose, for the result."""
        return {}


class Cycle(Move):
    def __init__(self, moves: Sequence[Move]) -> None:
        self.moves = list(moves)
        transitions = [part.transition for part in moves if part.transition is not None]
        if len(transitions) == len(moves):
            self.transition = Transition.bind(Schedule.run, Schedule.of(transitions))

    def apply(self, rng: Generator, position: Floats, stats: Floats) -> float:
        return [part.apply(rng, position, stats) for part in self.moves][-1]

    def begin(self, rng: Generator, position: Floats, may_move: bool) -> None:
        for part in self.moves:
            part.begin(rng, position, may_move)

    def learn(self, positions: Floats, stats: Floats) -> None:
        for part in self.moves:
            part.learn(positions, stats)

    def freeze(self, positions: Floats, stats: Floats) -> None:
        for part in self.moves:
            part.freeze(positions, stats)

    def check(self, position: Floats) -> None:
        for part in self.moves:
            part.check(position)

    @property
    def settings(self) -> dict[str, float]:
        return {name: value for part in self.moves for name, value in part.settings.items()}
