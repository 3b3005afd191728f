"""Find the best maxima of an objective: many starts, then moves from the best of them."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function
from pplatent._optimise.quasi_newton import Finisher
from pplatent._optimise.squarem import Ascent, Optimiser, Stop
from pplatent._progress import Progress

# Objectives are log densities, or scaled like them, so these tolerances are in nats.
_PILOT_TOLERANCE = 2e-3
_SAME_VALUE = 0.05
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

NO_FINITE_START = (
    "No start has a finite density. Look for a variance that is fixed at zero, or for priors or "
    "fixed values that are not in the data's units."
)


@dataclass(frozen=True)
class Objective:
    """What a search needs to know about an objective.

    starts          an endless supply of starting points
    signature       numbers that agree for maxima that differ only by a symmetry
    work            multiplications in one step
    moves_from      points near a maximum that may lead to a better one
    is_sound        False for a maximum that must not win
    subsample       the same objective on a weighted sample of the rows, and how many rows each
                    stands for; None if the data is small
    default_starts  the starts in a run, if the family knows; 1 if a single climb suffices
    slope           the gradient, for finishing where the steps would crawl
    needs_slope     whether the steps alone may stop short of a maximum, or never reach it
    algorithm       what a result calls the ascent
    margin          for a subsample that knows: nats below the best maximum on all rows -> how far
                    below the best that may put one here
    is_spurious     True for a maximum that may win only if there is no other
    is_rugged       whether the best maximum may have so small a basin that two runs often miss it
    """

    ascent: Ascent
    starts: Callable[[Generator], Iterator[Floats]]
    signature: Callable[[Floats], Floats]
    work: float
    moves_from: Callable[[Floats, Generator], Iterable[Floats]] = lambda position, rng: ()
    is_sound: Callable[[Floats], bool] = lambda position: True
    subsample: Callable[[Generator], "tuple[Objective, float] | None"] = lambda rng: None
    default_starts: int | None = None
    slope: Finisher | None = None
    needs_slope: bool = False
    algorithm: str = "accelerated EM"
    margin: Callable[[float], float] | None = None
    is_spurious: Callable[[Floats], bool] = lambda position: False
    is_rugged: bool = False

    @property
    def climbs_in_a_kernel(self) -> bool:
        return isinstance(self.ascent.step, Function) and self.slope is None

    def affordable_climbs(self, rows_each: float) -> float:
        most = _MOST_CLIMBS / (1 if self.climbs_in_a_kernel else 3 if self.is_rugged else 10)
        most *= min(_CHEAP_STEP / self.work, 1) ** _BUDGET_POWER
        return float(most / np.clip(rows_each, 1, _SAVING_ON_A_SAMPLE))

    def same_maximum(self, first: Optimiser, second: Optimiser) -> bool:
        if abs(first.value - second.value) > _SAME_VALUE:
            return False
        difference = self.signature(first.position) - self.signature(second.position)
        return bool(np.abs(difference).max() < _SAME_SIGNATURE)


@dataclass
class Search:
    """`maxima` are distinct and best first; only those within `window` of the best are polished.

    `agreeing_runs` must reach the best. Two suit a posterior, whose mass is seldom in a mode that
    few runs reach.
    """

    objective: Objective
    tolerance: float
    max_iter: int
    progress: Progress
    window: float = 1.0
    most_maxima: int = 3
    agreeing_runs: int = 2
    maxima: list[Optimiser] = field(default_factory=list)
    n_starts: int = 0
    n_collapsed: int = 0
    falls: dict[Optimiser, float] = field(default_factory=dict)
    _spurious: list[Optimiser] = field(default_factory=list)

    def run(self, n_init: int | None, rng: Generator) -> None:
        searched, rows_each = self.objective.subsample(rng) or (self.objective, 1.0)
        if n_init is None and self.objective.default_starts != 1:
            pilots = self._pilot_until_agreed(searched, rows_each, rng)
        else:
            pilots = self._pilot(searched, searched.starts(rng), n_init or 1, rows_each, rng)
        self._conclude(pilots, searched, rows_each)
        if not self.maxima and self._spurious:
            self.objective = replace(self.objective, is_spurious=lambda position: False)
            self._conclude(self._spurious, searched, rows_each)

    def _conclude(self, pilots: list[Optimiser], searched: Objective, rows_each: float) -> None:
        """Finish the leaders. They may yet collapse, and then the next in line are tried."""
        on_sample, window = searched.ascent is not self.objective.ascent, self.window
        if on_sample and pilots:
            # A sample's luck moves each maximum by about a nat for every other parameter.
            luck = rows_each * len(pilots[0].position) / 2
            window = searched.margin(window) if searched.margin else window + luck
        while pilots and not self.maxima:
            leaders = self._leaders(pilots, window)
            pilots = pilots[len(leaders) :]
            if on_sample:
                raced = self._race(self.objective, [c.position for c in leaders], _PILOT_TOLERANCE)
                self._conclude(raced, self.objective, 1.0)
            else:
                for optimiser in leaders:
                    self.finish(optimiser)
                self.maxima = self._distinct(self.objective, leaders)

    def best_of(
        self,
        best: Optimiser,
        neighbours: Callable[[Floats], Iterable[Floats]],
        correction: Callable[[Floats], float] = lambda position: 0.0,
    ) -> Optimiser:
        """Move to the best maximum above the neighbours, for as long as that is an improvement.

        Maxima are compared with their `correction` added.
        """

        def score(top: Optimiser) -> float:
            return top.value + correction(top.position)

        while found := self._race(self.objective, neighbours(best.position), self.tolerance):
            if score(rival := max(found, key=score)) < score(best) + _PILOT_TOLERANCE:
                break
            best = rival
        return best

    def _pilot_until_agreed(
        self, objective: Objective, rows_each: float, rng: Generator
    ) -> list[Optimiser]:
        """Independent runs, until enough have reached the best maximum or the budget is spent."""
        budget = objective.affordable_climbs(rows_each)
        most = _STARTS_FOR_EACH_AGREEING_RUN * self.agreeing_runs
        size = self.objective.default_starts or int(np.clip(budget / 4, _FEWEST_STARTS, most))
        margin = self._tolerances(rows_each)[1]
        starts, found, logps = objective.starts(rng), list[Optimiser](), list[float]()
        while True:
            if latest := self._pilot(objective, starts, size, rows_each, rng):
                logps.append(latest[0].value)
            found = self._distinct(objective, latest, found)
            agreeing = sum(logp > max(logps) - margin for logp in logps)
            # Where maxima crowd together, a few runs can agree on the wrong one.
            is_crowded = len(found) > 2 and found[2].value > max(logps) - _CLOSE_RIVAL
            if self._is_unanimous(found):
                is_convinced = self.n_starts >= _UNANIMOUS_CLIMBS_FOR_A_RUN * self.agreeing_runs
            else:
                is_convinced = agreeing >= self.agreeing_runs * (1 + is_crowded)
            if is_convinced or self.n_starts + 2 * size > budget:
                return found

    def _tolerances(self, rows_each: float) -> tuple[float, float]:
        """The gain at which a pilot run stops, and how far apart two may stop on one maximum."""
        tolerance = max(_PILOT_TOLERANCE * rows_each**2, self.tolerance)
        return tolerance, max(_SAME_VALUE, 10 * tolerance)

    def _is_unanimous(self, found: list[Optimiser]) -> bool:
        return len(found) == 1 and not self.n_collapsed

    def _pilot(
        self,
        objective: Objective,
        starts: Iterator[Floats],
        n_init: int,
        rows_each: float,
        rng: Generator,
    ) -> list[Optimiser]:
        """One run."""
        tolerance, margin = self._tolerances(rows_each)
        budget = objective.affordable_climbs(rows_each)
        # A climb that sets out slowly often ends highest, so it is dropped only to save work.
        halving = not objective.climbs_in_a_kernel or budget < _CLIMBS_WITHOUT_HALVING

        def joined(found: list[Optimiser], starts: Iterator[Floats], count: int) -> list[Optimiser]:
            batch = list(itertools.islice(starts, count))
            self.n_starts += len(batch)
            return self._race(objective, batch, tolerance, halving, found)

        found = list[Optimiser]()
        for _ in range(1 if n_init == 1 else 4):  # further batches only if every start collapses
            if found := joined([], starts, n_init):
                break
        size = int(np.clip(n_init * 3 // 4, *_MOVES_IN_A_BATCH))
        most_failed = max(min(budget / 4, _MOST_FAILED_MOVES), n_init * 3 // 4, size)
        for _ in range(_MOST_GAINS if found and n_init > 1 else 0):
            to_beat = found[0].value + margin
            moves = iter(objective.moves_from(found[0].position, rng))
            for _ in range(int(most_failed / size)):
                found = joined(found, moves, size)
                if found[0].value > to_beat or self._is_unanimous(found):
                    break
            if found[0].value <= to_beat:
                break
        return found

    def _race(
        self,
        objective: Objective,
        starts: Iterable[Floats],
        tolerance: float,
        halving: bool = True,
        known: Sequence[Optimiser] = (),
    ) -> list[Optimiser]:
        """With `halving`, climb in rounds of growing length, each of which drops the lower half."""
        tolerance = max(tolerance, self.tolerance)
        running = [Optimiser(objective.ascent, start) for start in starts]
        finished: list[Optimiser] = []
        iterations = _FIRST_ROUND if halving else self.max_iter
        while running:
            for optimiser in running:
                self._advance(optimiser, iterations, tolerance)
                if objective.needs_slope and (optimiser.stop or iterations > _FIRST_ROUND):
                    self._leap(optimiser, tolerance)
            finished += [c for c in running if c.stop not in (None, Stop.COLLAPSED)]
            self.n_collapsed += sum(c.stop is Stop.COLLAPSED for c in running)
            running = _highest_first([c for c in running if c.stop is None])
            running = running[: max(2, len(running) // 2)]
            iterations += iterations // 2
        return self._distinct(objective, finished, known)

    def _advance(self, optimiser: Optimiser, iterations: int, tolerance: float) -> None:
        """By whole cycles of three steps."""
        is_compiled = isinstance(self.objective.ascent.step, Function)
        stride = 3 * math.ceil(_WORK_BETWEEN_TICKS / self.objective.work / 3) if is_compiled else 3
        end = len(optimiser.history) + 3 * math.ceil(iterations / 3)
        for done in range(len(optimiser.history), end, stride):
            optimiser.advance(min(stride, end - done, self.max_iter - done), tolerance)
            self.progress.tick(len(optimiser.history) - done)
            if optimiser.stop is None and len(optimiser.history) >= self.max_iter:
                optimiser.stop = Stop.MAX_ITER
            if optimiser.stop is Stop.FELL:
                self.falls[optimiser] = optimiser.fall
            if optimiser.stop is not None:
                return

    def _distinct(
        self, objective: Objective, optimisers: list[Optimiser], known: Sequence[Optimiser] = ()
    ) -> list[Optimiser]:
        """The highest sound maxima, each once. Those that are `known` have passed already."""
        kept = list(known)
        for optimiser in _highest_first(optimisers):
            if len(kept) == _MOST_KEPT and optimiser.value < kept[-1].value:
                break
            if any(objective.same_maximum(optimiser, other) for other in kept):
                continue
            if optimiser.stop is Stop.COLLAPSED or not objective.is_sound(optimiser.position):
                self.n_collapsed += 1
            elif objective.is_spurious(optimiser.position):
                self.n_collapsed += 1
                self._spurious = _highest_first([*self._spurious, optimiser])[:_MOST_KEPT]
            else:
                kept = _highest_first([*kept, optimiser])[:_MOST_KEPT]
        return kept

    def _leaders(self, optimisers: list[Optimiser], window: float) -> list[Optimiser]:
        near = [c for c in optimisers if c.value >= optimisers[0].value - window]
        return near[: self.most_maxima]

    def finish(self, optimiser: Optimiser) -> None:
        """Steps that have not converged soon are crawling, and may also seem to have converged."""
        if self.objective.needs_slope:
            self._leap(optimiser, self.tolerance)
        elif self.objective.slope is not None:
            self._advance(optimiser, _PATIENCE - len(optimiser.history), self.tolerance)
            if len(optimiser.history) >= _PATIENCE:
                self._leap(optimiser, self.tolerance)
        self._advance(optimiser, self.max_iter, self.tolerance)

    def _leap(self, optimiser: Optimiser, tolerance: float) -> None:
        assert self.objective.slope is not None
        room = self.max_iter - len(optimiser.history) - 3
        if optimiser.stop is not Stop.COLLAPSED and room > 0:
            optimiser.leap(*self.objective.slope.maximise(optimiser.position, room, tolerance))
            if self.objective.needs_slope and optimiser.stop is None:
                exhausted = len(optimiser.history) >= self.max_iter - 3
                optimiser.stop = Stop.MAX_ITER if exhausted else Stop.CONVERGED


def _highest_first(optimisers: list[Optimiser]) -> list[Optimiser]:
    return sorted(optimisers, key=lambda optimiser: -optimiser.value)
