"""One Markov chain: warm-up in windows, then draws. `sample` or a PyMC step advances it."""

import time

import numpy as np
from numpy.random import Generator

from pplatent._arguments import within_memory
from pplatent._jit.numba import kernel
from pplatent._mcmc.moves import Move
from pplatent._mcmc.stats import LP, N_STATS
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Transition, move

# Moves learn from each window as it ends; the last only settles their step sizes.
_WINDOW_ENDS = (0.05, 0.1, 0.2, 0.45, 0.8)
_SHORTEST_WINDOW = 20
_MOST_WATCHED = 1000
_LONGEST_WINDOW = float(np.diff([0, *_WINDOW_ENDS, 1]).max())
# Python sees Ctrl-C only between calls of a kernel, so each lasts about this long.
_BATCH_SECONDS = 0.05


def check_warmup(tune: int, size: int, chains: int = 1) -> None:
    """Each chain keeps the positions and statistics of a whole window."""
    window = _LONGEST_WINDOW * tune * (min(size, _MOST_WATCHED) + N_STATS)
    within_memory(f"{chains * tune:,} warm-up transitions", chains * window, "Lower `tune`.")


class Chain:
    def __init__(
        self,
        step: Move,
        position: Floats,
        rng: Generator,
        tune: int,
        thin: int,
        warmup_thin: int = 1,
    ) -> None:
        self.move = step
        self.position = np.array(position, np.float64)
        self._rng, self.thin, self._warmup_thin = rng, thin, warmup_thin
        self._batch = 1  # the transitions in one call of the kernel
        self._since_draw = 0
        check_warmup(tune, len(self.position))
        step.begin(rng, self.position, may_move=tune > 0)
        ends = [0]
        for end in (round(share * tune) for share in _WINDOW_ENDS):
            if min(end - ends[-1], tune - end) >= _SHORTEST_WINDOW:
                ends.append(end)
        self._windows = np.diff([*ends, tune]).tolist()
        self.warmup_left = tune
        self._open_window()
        if tune == 0:
            self.end_warmup()

    def _open_window(self) -> None:
        length = self._windows.pop(0)
        size = len(self.position)
        width = size if self.move.learns_from_every_coordinate else min(size, _MOST_WATCHED)
        self._positions = np.empty((length, width))
        self._stats = np.zeros((length, N_STATS))
        self._filled = 0

    def warm_up(self, most: int | None = None) -> Floats:
        """Take a batch of warm-up transitions, and return their statistics."""
        batch = max(self._batch // self._warmup_thin, 1)
        count = min(most or batch, len(self._stats) - self._filled)
        span = slice(self._filled, self._filled + count)
        stats = self._stats[span]
        self._run(self._positions[span], stats, self._warmup_thin)
        self._filled += count
        self.warmup_left -= count
        if self.warmup_left == 0:
            self.end_warmup()
        elif self._filled == len(self._stats):
            self.move.learn(self._positions, self._stats)
            self._open_window()
        return stats

    def end_warmup(self) -> None:
        self.move.freeze(self._positions[: self._filled], self._stats[: self._filled])
        self.warmup_left, self._batch = 0, 1  # later transitions may cost more
        self._positions = np.empty((0, len(self.position)))

    def draw(self, positions: Floats, stats: Floats) -> None:
        """Fill the first P columns of `positions` and `stats` (n, N_STATS) with the next draws."""
        done = 0
        while done < len(stats):
            done += self.advance(positions[done:], stats[done:])

    def advance(self, positions: Floats, stats: Floats) -> int:
        """Take a batch of transitions towards those draws, and return how many it finished.

        An unfinished draw keeps its statistics in the next row, where the next call must begin.
        """
        if self._since_draw == 0:
            count = min(self._batch // self.thin, len(stats))
            stats[: count or 1] = 0
            if count:
                self._run(positions[:count], stats[:count], self.thin)
                return count
        steps = min(self._batch, self.thin - self._since_draw)
        self._run(positions[:1], stats[:1], steps)
        self._since_draw = (self._since_draw + steps) % self.thin
        return int(self._since_draw == 0)

    def _run(self, positions: Floats, stats: Floats, thin: int) -> None:
        start = time.perf_counter()
        if self.move.transition is not None:
            _run(self.move.transition, self._rng, self.position, thin, positions, stats)
        else:
            for row, recorded in zip(positions, stats, strict=True):
                for _ in range(thin):
                    recorded[LP] = self.move.apply(self._rng, self.position, recorded)
                _record(self.position, row)
        each = (time.perf_counter() - start + 1e-9) / (len(stats) * thin)
        self._batch = max(1, min(int(_BATCH_SECONDS / each), 32 * self._batch))
        if not np.isfinite(self.position).all():
            self.move.check(self.position)
            raise FloatingPointError(
                "The chain reached values beyond double precision. Look for collinear columns, "
                "and drop one; or for a prior that is nearly improper or far from the data's "
                "scale, and tighten it."
            )


@kernel
def _run(
    transition: Transition,
    rng: Generator,
    position: Floats,
    thin: int,
    positions: Floats,
    stats: Floats,
) -> None:
    for i in range(len(positions)):
        recorded = stats[i]
        for _ in range(thin):
            recorded[LP] = move(transition, rng, position, recorded)
        _record(position, positions[i])


@kernel
def _record(position: Floats, row: Floats) -> None:
    """Copy the position, or evenly spaced coordinates if the row is shorter."""
    if len(row) >= len(position):
        linalg.copy(position, row)
    else:
        for j in range(len(row)):
            row[j] = position[j * len(position) // len(row)]
