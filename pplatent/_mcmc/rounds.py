"""Run chains in ever longer rounds, until they converge or their budget of work is spent.

Each round goes on from where the last one ended, whose draws thus become warm-up. Work is counted
in multiplications and never in seconds, so a seed always gives the same draws.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from pplatent._findings import note, problem
from pplatent._jit.clock import Stopwatch
from pplatent._mcmc.chains import Chains, Course
from pplatent._mcmc.escalation import Escalation
from pplatent._mcmc.finishing import Draft, Run, drafted
from pplatent._mcmc.shortfall import Shortfall
from pplatent._numerics.arrays import Floats
from pplatent._progress import Progress

# At an effort of 1: about half a minute of one core, or this much on a large table.
_BUDGET, _PASSES, _FIRST_ROUNDS = 7e10, 4e4, 3
# The default sampler's first round keeps to this share of it.
FIRST_ROUNDS_WORK = _BUDGET / 4
_GROWTH, _SAFETY, _LEAST_LAST_GROWTH = (2, 8), 1.5, 1.3


@dataclass
class Rounds:
    """With no `effort` there is one round. `judge` says how far a round is from enough."""

    chains: Chains
    escalation: Escalation
    effort: float | None
    rng: Generator
    stopwatch: Stopwatch
    progressbar: bool
    judge: Callable[[Draft], Shortfall] = Shortfall.of

    def __post_init__(self) -> None:
        self._history: list[dict[str, float | str]] = []
        self._spent = self._budget = 0.0
        self._judging = np.zeros(2)

    def run(self, course: Course) -> Draft:
        tune, label = course.tune, f"Sampling {len(self.chains.rngs)} chains"
        draft, run, kept = self._round(course, label)
        try:
            while kept is not None and self.effort is not None:
                with self._not_sampling():
                    shortfall = self.judge(draft)
                self._history[-1]["lacked"] = shortfall.reason if shortfall.factor > 1 else ""
                if (following := self._next(course, run, kept, shortfall, draft)) is None:
                    break
                label = f"Sampling on, for {shortfall.reason}"
                later, later_run, kept = self._round(following, label)
                if kept is None and later_run.evaluations[1] < run.evaluations[1]:
                    raise KeyboardInterrupt
                course, draft, run = following, later, later_run
        except KeyboardInterrupt:
            text = "The run was interrupted while it went on, and holds its last whole round."
            draft.findings.append(note(text))
        draft.result.attrs |= self._attrs(tune, course)
        return draft

    def _round(self, course: Course, label: str) -> tuple[Draft, Run, list[Floats] | None]:
        """Also some positions of each chain, unless it was interrupted."""
        chains = self.chains
        with Progress(label, self.progressbar) as progress:
            positions, run = chains.run(course, progress)
        with self._not_sampling():
            is_complete = chains.is_complete(positions)
            kept = self.escalation.to_explore(positions) if self.effort else []
            draft = drafted(chains.target, chains.search, positions, run, self.rng)
        total = int(run.evaluations[0])
        self._history.append({"sampler": run.sampler, "thin": course.thin, "evaluations": total})
        return draft, run, kept if is_complete else None

    def _next(
        self, course: Course, run: Run, kept: list[Floats], shortfall: Shortfall, draft: Draft
    ) -> Course | None:
        is_short = shortfall.factor > 1 and not (
            shortfall.is_independent and (len(self._history) > 1 or not shortfall.is_fault)
        )
        if not (is_short or self.escalation.can_mend(course, shortfall)):
            return None
        cost = self.chains.evaluation_cost(course.sampler)
        work, drawing = (count * cost for count in run.evaluations)
        if not self._budget:
            least = _PASSES * self.chains.target.pass_cost, _FIRST_ROUNDS * work
            self._budget = (self.effort or 0) * max(_BUDGET, *least)
        self._spent += work
        following = None
        if (left := self._budget - self._spent) >= _LEAST_LAST_GROWTH * drawing:
            growth = np.clip(_SAFETY * shortfall.factor, *_GROWTH) if is_short else 1.0
            following, spent = self.escalation.after(
                course, shortfall, kept, drawing, growth, left, self.rng
            )
            self._spent += spent
        if following is None and shortfall.is_fault:
            draft.findings.append(problem(self._spent_message(shortfall, drawing)))
        return following

    def _spent_message(self, shortfall: Shortfall, drawing: float) -> str:
        assert self.effort is not None
        needed = max(self._spent + 2 * _SAFETY * shortfall.factor * drawing, 2 * self._budget)
        effort = float(f"{self.effort * needed / self._budget:.1g}")
        seconds = self.stopwatch.elapsed().cpu * self._budget / self._spent * effort / self.effort
        time = f"{seconds / 60:,.0f} minutes" if seconds > 100 else f"{math.ceil(seconds)} seconds"
        return (
            f"The run spent its budget of work while it was still waiting for {shortfall.reason}. "
            f"At this rate it needs effort={effort:g} or more, which would take up to about {time} "
            "of one core."
        )

    def _not_sampling(self) -> "_Pause":
        return _Pause(self._judging)

    def _attrs(self, tune: int | None, course: Course) -> dict[str, float | str | None]:
        elapsed, (wall, cpu) = self.stopwatch.elapsed(), self._judging
        attrs: dict[str, float | str | None] = {
            "tune": tune,
            "thin": course.thin,
            "compile_time": elapsed.compiling,
            "sampling_cpu_time": elapsed.cpu - cpu,
            "sampling_time": elapsed.wall - wall,
        }
        if self.effort is not None:
            attrs |= {"effort": self.effort, "rounds": json.dumps(self._history)}
        return attrs


class _Pause:
    """Adds the wall and CPU time of its block to `total`."""

    def __init__(self, total: Floats) -> None:
        self._total = total

    def __enter__(self) -> None:
        self._stopwatch = Stopwatch()

    def __exit__(self, *_: object) -> None:
        self._total += self._stopwatch.elapsed()[:2]
