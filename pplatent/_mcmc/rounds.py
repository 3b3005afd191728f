"""Run chains in ever longer rounds, until they converge or their budget of work is spent.

Each round goes on from where the last one ended, whose draws thus become warm-up. Work is counted
in multiplications and never in seconds, so a seed always gives the same draws.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pplatent._findings import note, problem
from pplatent._jit.clock import Stopwatch
from pplatent._mcmc.chains import Chains, Course
from pplatent._mcmc.escalation import Escalation
from pplatent._mcmc.finishing import Draft, drafted
from pplatent._mcmc.shortfall import Shortfall
from pplatent._numerics.arrays import Floats
from pplatent._progress import Progress

# At an effort of 1: about 40 seconds of one core, or this much on a large table.
_BUDGET, _PASSES, _FIRST_ROUNDS = 1.72e11, 6e4, 3
# The default sampler's first round keeps to this share of it.
FIRST_ROUNDS_WORK = _BUDGET / 8
_COST_OF_JUDGING = 2500
# Where the likelihood is far dearer than a sweep, the budget goes by this many of those.
_SWEEPS_FOR_A_PASS = 4


class _Round(NamedTuple):
    """Some `positions` of each chain; and the `evaluations` in all, and those for the draws."""

    course: Course
    draft: Draft
    positions: list[Floats]
    is_complete: bool
    evaluations: int
    drawing: int

    def is_better_than(self, other: "_Round") -> bool:
        chains = (own.draft.result["posterior"].sizes["chain"] for own in (self, other))
        return len(set(chains)) == 1 and self.drawing > other.drawing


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
        self._spent = course.exploration.work if course.exploration else 0.0
        last = self._round(course, label)
        try:
            while last.is_complete and self.effort is not None:
                if (following := self._following(last)) is None:
                    break
                later = self._round(following, f"Sampling on, for {self._history[-1]['lacked']}")
                if not (later.is_complete or later.is_better_than(last)):
                    raise KeyboardInterrupt
                last = later
        except KeyboardInterrupt:
            text = "The run was interrupted while it went on, and holds its last whole round."
            last.draft.findings.append(note(text))
        last.draft.result.attrs |= self._attrs(tune, last.course)
        return last.draft

    def _round(self, course: Course, label: str) -> _Round:
        chains = self.chains
        with Progress(label, self.progressbar) as progress:
            positions, run = chains.run(course, progress, may_extend=self.effort is not None)
        with self._not_sampling():
            is_complete = chains.is_complete(positions)
            kept = self.escalation.to_explore(course, positions) if self.effort else []
            draft = drafted(chains.target, chains.search, positions, run, self.rng)
        (total, drawing), course = run.evaluations, replace(course, thin=run.thin)
        self._history.append({"sampler": run.sampler, "thin": course.thin, "evaluations": total})
        return _Round(course, draft, kept, is_complete, total, drawing)

    def _following(self, last: _Round) -> Course | None:
        course, draft, escalation = last.course, last.draft, self.escalation
        with self._not_sampling():
            shortfall = self.judge(draft)
        if not self._goes_on(course, shortfall):
            return None
        cost = self.chains.evaluation_cost(course.sampler, course.exploration)
        drawing, judging = last.drawing * cost, self._judging_cost
        self._budget = self._budget or self._whole_budget(last.evaluations * cost)
        self._spent += last.evaluations * cost + judging
        found, following = None, None
        if shortfall.misses_a_mode or self._budget - self._spent > drawing:
            found = escalation.explored(course, shortfall, last.positions, self.rng)
        if found is not None:
            self._spent, draft.modes = self._spent + found.work, found.record(last.positions)
            if not self._goes_on(course, shortfall := self.judge(draft)):
                return None
        self._history[-1]["lacked"] = shortfall.reason
        if (left := self._budget - self._spent - judging) > 0:
            following = escalation.after(course, shortfall, found, drawing, left)
        if following is None and shortfall.is_fault:
            draft.findings.append(problem(self._spent_message(shortfall, drawing)))
        return following

    def _goes_on(self, course: Course, shortfall: Shortfall) -> bool:
        had_its_chance = len(self._history) > 1 or not shortfall.is_fault
        is_short = shortfall.factor > 1 and not (shortfall.is_independent and had_its_chance)
        return is_short or self.escalation.can_mend(course, shortfall)

    def _whole_budget(self, first_rounds_work: float) -> float:
        """What a family's pass costs is known well, and what any other model's does is not."""
        target = self.chains.target
        others = 0 if target.family else _FIRST_ROUNDS * first_rounds_work
        one_pass = min(target.evaluation_cost, _SWEEPS_FOR_A_PASS * (target.sweep_cost or math.inf))
        return (self.effort or 0) * max(_BUDGET, _PASSES * one_pass, others)

    @property
    def _judging_cost(self) -> float:
        entries = min(self.chains.target.space.layout.size, 1000)
        return _COST_OF_JUDGING * entries * self.chains.draws * len(self.chains.rngs)

    def _spent_message(self, shortfall: Shortfall, drawing: float) -> str:
        assert self.effort is not None
        needed = max(self._spent + 3 * shortfall.factor * drawing, 2 * self._budget)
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
