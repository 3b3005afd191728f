"""Find the best maxima of a landscape: many starts, then moves from the best of them."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function
from pplatent._optimise.climb import Ascent, Climb, Stop
from pplatent._optimise.quasi_newton import Finisher
from pplatent._progress import Progress

# Objectives are log densities, or scaled like them, so these tolerances are in nats.
_SCOUTING_TOLERANCE = 2e-3
_SAME_HEIGHT = 0.05
_SAME_SIGNATURE = 0.3
_FIRST_ROUND = 9
_PATIENCE = 30
_MOST_KEPT = 16
_WORK_BETWEEN_TICKS = 1e7

# A run is a batch of starts, and then moves from its best maximum until many in a row have failed.
_FEWEST_STARTS, _STARTS_FOR_EACH_AGREEING_RUN = 8, 7
_MOVES_IN_A_BATCH = 4, 8
_MOST_FAILED_MOVES = 40
_MOST_GAINS = 30
_CLOSE_RIVAL = 10.0
_UNANIMOUS_CLIMBS_FOR_A_RUN = 3
# The budget falls faster than a step's work rises, because more rows leave fewer maxima.
_MOST_CLIMBS, _CHEAP_STEP, _BUDGET_POWER = 1500, 1e5, 1.5
_SAVING_ON_A_SAMPLE = 10
_CLIMBS_WITHOUT_HALVING = 100


@dataclass(frozen=True)
class Landscape:
    """What a search needs to know about an objective.

    starts          an endless supply of starting points
    signature       numbers that agree for maxima that differ only by a symmetry
    work            multiplications in one step
    repairs         points near a maximum that may lead to a better one
    is_sound        False for a maximum that must not win
    miniature       the same landscape on a weighted sample of the rows, and how many rows each
                    stands for; None if the data is small
    default_starts  the starts in a run, if the family knows; 1 if a single climb suffices
    slope           the gradient, for finishing where the steps would crawl
    needs_slope     whether the steps alone may stop short of a maximum, or never reach it
    algorithm       what a result calls the ascent
    margin          for a miniature that knows: nats below the best maximum on all rows -> how far
                    below the best that may put one here
    is_spurious     True for a maximum that may win only if there is no other
    """

    ascent: Ascent
    starts: Callable[[Generator], Iterator[Floats]]
    signature: Callable[[Floats], Floats]
    work: float
    repairs: Callable[[Floats, Generator], Iterable[Floats]] = lambda position, rng: ()
    is_sound: Callable[[Floats], bool] = lambda position: True
    miniature: Callable[[Generator], "tuple[Landscape, float] | None"] = lambda rng: None
    default_starts: int | None = None
    slope: Finisher | None = None
    needs_slope: bool = False
    algorithm: str = "accelerated EM"
    margin: Callable[[float], float] | None = None
    is_spurious: Callable[[Floats], bool] = lambda position: False

    @property
    def climbs_in_a_kernel(self) -> bool:
        return isinstance(self.ascent.step, Function) and self.slope is None

    def affordable_climbs(self, rows_each: float) -> float:
        most = _MOST_CLIMBS / (1 if self.climbs_in_a_kernel else 10)
        most *= min(_CHEAP_STEP / self.work, 1) ** _BUDGET_POWER
        return float(most / np.clip(rows_each, 1, _SAVING_ON_A_SAMPLE))

    def same_maximum(self, first: Climb, second: Climb) -> bool:
        if abs(first.objective - second.objective) > _SAME_HEIGHT:
            return False
        difference = self.signature(first.position) - self.signature(second.position)
        return bool(np.abs(difference).max() < _SAME_SIGNATURE)


@dataclass
class Search:
    """`maxima` are distinct and best first; only those within `window` of the best are polished.

    `agreeing_runs` must reach the best. Two suit a posterior, whose mass is seldom in a mode that
    few runs reach.
    """

    landscape: Landscape
    tolerance: float
    max_iter: int
    progress: Progress
    window: float = 1.0
    most_maxima: int = 3
    agreeing_runs: int = 2
    maxima: list[Climb] = field(default_factory=list)
    n_starts: int = 0
    n_collapsed: int = 0
    falls: dict[Climb, float] = field(default_factory=dict)
    _spurious: list[Climb] = field(default_factory=list)

    def run(self, n_init: int | None, rng: Generator) -> None:
        scouted, rows_each = self.landscape.miniature(rng) or (self.landscape, 1.0)
        if n_init is None and self.landscape.default_starts != 1:
            scouts = self._scout_until_convinced(scouted, rows_each, rng)
        else:
            scouts = self._scout(scouted, scouted.starts(rng), n_init or 1, rows_each, rng)
        self._conclude(scouts, scouted, rows_each)
        if not self.maxima and self._spurious:
            self.landscape = replace(self.landscape, is_spurious=lambda position: False)
            self._conclude(self._spurious, scouted, rows_each)

    def _conclude(self, scouts: list[Climb], scouted: Landscape, rows_each: float) -> None:
        """Finish the leaders. They may yet collapse, and then the next in line are tried."""
        on_sample, window = scouted.ascent is not self.landscape.ascent, self.window
        if on_sample and scouts:
            # A sample's luck moves each maximum by about a nat for every other parameter.
            luck = rows_each * len(scouts[0].position) / 2
            window = scouted.margin(window) if scouted.margin else window + luck
        while scouts and not self.maxima:
            leaders = self._leaders(scouts, window)
            scouts = scouts[len(leaders) :]
            if on_sample:
                raced = self._race(
                    self.landscape, [c.position for c in leaders], _SCOUTING_TOLERANCE
                )
                self._conclude(raced, self.landscape, 1.0)
            else:
                for climb in leaders:
                    self.finish(climb)
                self.maxima = self._distinct(self.landscape, leaders)

    def best_of(self, best: Climb, neighbours: Callable[[Floats], Iterable[Floats]]) -> Climb:
        """Move to the best maximum above the neighbours, for as long as that is an improvement."""
        while True:
            found = self._race(self.landscape, neighbours(best.position), self.tolerance)
            if not found or found[0].objective < best.objective + _SCOUTING_TOLERANCE:
                return best
            best = found[0]

    def _scout_until_convinced(
        self, landscape: Landscape, rows_each: float, rng: Generator
    ) -> list[Climb]:
        """Independent runs, until enough have reached the best maximum or the budget is spent."""
        budget = landscape.affordable_climbs(rows_each)
        most = _STARTS_FOR_EACH_AGREEING_RUN * self.agreeing_runs
        size = self.landscape.default_starts or int(np.clip(budget / 4, _FEWEST_STARTS, most))
        margin = self._tolerances(rows_each)[1]
        starts, found, heights = landscape.starts(rng), list[Climb](), list[float]()
        while True:
            if latest := self._scout(landscape, starts, size, rows_each, rng):
                heights.append(latest[0].objective)
            found = self._distinct(landscape, latest, found)
            agreeing = sum(height > max(heights) - margin for height in heights)
            # Where maxima crowd together, a few runs can agree on the wrong one.
            is_crowded = len(found) > 2 and found[2].objective > max(heights) - _CLOSE_RIVAL
            if self._is_unanimous(found):
                is_convinced = self.n_starts >= _UNANIMOUS_CLIMBS_FOR_A_RUN * self.agreeing_runs
            else:
                is_convinced = agreeing >= self.agreeing_runs * (1 + is_crowded)
            if is_convinced or self.n_starts + 2 * size > budget:
                return found

    def _tolerances(self, rows_each: float) -> tuple[float, float]:
        """The gain at which a scout stops, and how far apart two may stop on one maximum."""
        tolerance = max(_SCOUTING_TOLERANCE * rows_each**2, self.tolerance)
        return tolerance, max(_SAME_HEIGHT, 10 * tolerance)

    def _is_unanimous(self, found: list[Climb]) -> bool:
        return len(found) == 1 and not self.n_collapsed

    def _scout(
        self,
        landscape: Landscape,
        starts: Iterator[Floats],
        n_init: int,
        rows_each: float,
        rng: Generator,
    ) -> list[Climb]:
        """One run."""
        tolerance, margin = self._tolerances(rows_each)
        budget = landscape.affordable_climbs(rows_each)
        # A climb that sets out slowly often ends highest, so it is dropped only to save work.
        halving = not landscape.climbs_in_a_kernel or budget < _CLIMBS_WITHOUT_HALVING

        def joined(found: list[Climb], starts: Iterator[Floats], count: int) -> list[Climb]:
            batch = list(itertools.islice(starts, count))
            self.n_starts += len(batch)
            return self._race(landscape, batch, tolerance, halving, found)

        found = list[Climb]()
        for _ in range(1 if n_init == 1 else 4):  # further batches only if every start collapses
            if found := joined([], starts, n_init):
                break
        size = int(np.clip(n_init * 3 // 4, *_MOVES_IN_A_BATCH))
        most_failed = max(min(budget / 4, _MOST_FAILED_MOVES), n_init * 3 // 4, size)
        for _ in range(_MOST_GAINS if found and n_init > 1 else 0):
            to_beat = found[0].objective + margin
            moves = iter(landscape.repairs(found[0].position, rng))
            for _ in range(int(most_failed / size)):
                found = joined(found, moves, size)
                if found[0].objective > to_beat or self._is_unanimous(found):
                    break
            if found[0].objective <= to_beat:
                break
        return found

    def _race(
        self,
        landscape: Landscape,
        starts: Iterable[Floats],
        tolerance: float,
        halving: bool = True,
        known: Sequence[Climb] = (),
    ) -> list[Climb]:
        """With `halving`, climb in rounds of growing length, each of which drops the lower half."""
        tolerance = max(tolerance, self.tolerance)
        running = [Climb(landscape.ascent, start) for start in starts]
        finished: list[Climb] = []
        iterations = _FIRST_ROUND if halving else self.max_iter
        while running:
            for climb in running:
                self._advance(climb, iterations, tolerance)
                if landscape.needs_slope and (climb.stop or iterations > _FIRST_ROUND):
                    self._leap(climb, tolerance)
            finished += [c for c in running if c.stop not in (None, Stop.COLLAPSED)]
            self.n_collapsed += sum(c.stop is Stop.COLLAPSED for c in running)
            running = _highest_first([c for c in running if c.stop is None])
            running = running[: max(2, len(running) // 2)]
            iterations += iterations // 2
        return self._distinct(landscape, finished, known)

    def _advance(self, climb: Climb, iterations: int, tolerance: float) -> None:
        """By whole cycles of three steps."""
        is_compiled = isinstance(self.landscape.ascent.step, Function)
        stride = 3 * math.ceil(_WORK_BETWEEN_TICKS / self.landscape.work / 3) if is_compiled else 3
        end = len(climb.history) + 3 * math.ceil(iterations / 3)
        for done in range(len(climb.history), end, stride):
            climb.advance(min(stride, end - done, self.max_iter - done), tolerance)
            self.progress.tick(len(climb.history) - done)
            if climb.stop is None and len(climb.history) >= self.max_iter:
                climb.stop = Stop.MAX_ITER
            if climb.stop is Stop.FELL:
                self.falls[climb] = climb.fall
            if climb.stop is not None:
                return

    def _distinct(
        self, landscape: Landscape, climbs: list[Climb], known: Sequence[Climb] = ()
    ) -> list[Climb]:
        """The highest sound maxima, each once. Those that are `known` have passed already."""
        kept = list(known)
        for climb in _highest_first(climbs):
            if len(kept) == _MOST_KEPT and climb.objective < kept[-1].objective:
                break
            if any(landscape.same_maximum(climb, other) for other in kept):
                continue
            if climb.stop is Stop.COLLAPSED or not landscape.is_sound(climb.position):
                self.n_collapsed += 1
            elif landscape.is_spurious(climb.position):
                self.n_collapsed += 1
                self._spurious = _highest_first([*self._spurious, climb])[:_MOST_KEPT]
            else:
                kept = _highest_first([*kept, climb])[:_MOST_KEPT]
        return kept

    def _leaders(self, climbs: list[Climb], window: float) -> list[Climb]:
        near = [c for c in climbs if c.objective >= climbs[0].objective - window]
        return near[: self.most_maxima]

    def finish(self, climb: Climb) -> None:
        """Steps that have not converged soon are crawling, and may also seem to have converged."""
        if self.landscape.needs_slope:
            self._leap(climb, self.tolerance)
        elif self.landscape.slope is not None:
            self._advance(climb, _PATIENCE - len(climb.history), self.tolerance)
            if len(climb.history) >= _PATIENCE:
                self._leap(climb, self.tolerance)
        self._advance(climb, self.max_iter, self.tolerance)

    def _leap(self, climb: Climb, tolerance: float) -> None:
        assert self.landscape.slope is not None
        room = self.max_iter - len(climb.history) - 3
        if climb.stop is not Stop.COLLAPSED and room > 0:
            climb.leap(*self.landscape.slope.maximise(climb.position, room, tolerance))
            if self.landscape.needs_slope and climb.stop is None:
                exhausted = len(climb.history) >= self.max_iter - 3
                climb.stop = Stop.MAX_ITER if exhausted else Stop.CONVERGED


def _highest_first(climbs: list[Climb]) -> list[Climb]:
    return sorted(climbs, key=lambda climb: -climb.objective)
