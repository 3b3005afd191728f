"""A run's chains, and those that are compiled and run on threads."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from pplatent._findings import problem
from pplatent._mcmc.chain import Chain
from pplatent._mcmc.crossing import with_jumps
from pplatent._mcmc.driver import ChainRunner, Runner, Stats, drive, warm_up
from pplatent._mcmc.exploration import Exploration
from pplatent._mcmc.finishing import Run
from pplatent._mcmc.ladder import traffic
from pplatent._mcmc.local_moves import has_sweeps
from pplatent._mcmc.sampler import Plan, Sampler, is_dense
from pplatent._mcmc.samplers.nuts import Nuts
from pplatent._mcmc.samplers.tempering import TemperingSampler
from pplatent._mcmc.stats import thinned_stats
from pplatent._numerics.arrays import Floats
from pplatent._progress import Progress
from pplatent._pymc import nutpie
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import PYTHON_COST, Target

_NUTS_OVERHEAD = 12_000
_MOST_HELD = 2**24


@dataclass(frozen=True)
class Course:
    """What one round runs. With `tune` None, the last round's moves go on as they are tuned.

    One that `extends` the last keeps every other draw of that, and makes only the other half. If
    warm-up shows that the draws would take over `most_evaluations`, they are thinned less.
    """

    sampler: Sampler | Nuts
    thin: int
    tune: int | None
    warmup_thin: int = 1
    exploration: Exploration | None = None
    extends: bool = False
    most_evaluations: float | None = None


@dataclass
class Chains(ABC):
    """One start and one generator for each chain. Each run leaves the starts where it ended."""

    target: Target
    search: ModeSearch
    starts: list[Floats]
    rngs: list[Generator]
    draws: int
    cores: int
    _earlier: tuple[Floats, Stats] | None = None
    # Whether it can be given the modes that pilot chains have explored.
    explores: ClassVar[bool] = False
    adapts: ClassVar[bool] = True

    def run(self, course: Course, progress: Progress, may_extend: bool) -> tuple[Floats, Run]:
        """Positions (chain, draw, P or more), and what ran."""
        earlier = self._earlier if course.extends else None
        count = self.draws - (earlier[0].shape[1] if earlier else 0)
        positions, run, warmup = self._run(course, count, progress)
        run.thin = run.thin or course.thin
        size, counts = self.target.space.layout.size, run.stats.get("n_evaluations", 0)
        drawing = total = int(np.maximum(counts, np.full_like(run.stats["lp"], run.thin)).sum())
        if warmup is None:
            warmup = drawing * (course.tune or 0) * course.warmup_thin / (count * course.thin)
        if earlier is not None:
            if positions.shape[:2] != (len(self.rngs), count):
                raise KeyboardInterrupt
            positions = np.concatenate([earlier[0], positions], axis=1)
            run.stats = {n: np.hstack([earlier[1][n], stat]) for n, stat in run.stats.items()}
            drawing *= 2
        if not self.is_complete(positions):
            kept = f"{positions.shape[1]:,} draws from each of {len(positions)} chains"
            run.findings.append(problem(f"The run was interrupted; it holds {kept}."))
        self.starts, self._earlier = list(positions[:, -1, :size].copy()), None
        if may_extend and self.can_resume and positions.size <= _MOST_HELD:
            self._earlier = positions[:, 1::2].copy(), thinned_stats(run.stats, 2)
        if course.exploration is not None:
            run.modes = course.exploration.record(list(positions[..., :size]))
        run.evaluations = total + int(warmup), drawing
        return positions, run

    @property
    def can_extend(self) -> bool:
        return self._earlier is not None

    def is_complete(self, positions: Floats) -> bool:
        return positions.shape[:2] == (len(self.rngs), self.draws)

    @property
    def can_resume(self) -> bool:
        """Whether a course may leave `tune` out."""
        return False

    def evaluation_cost(self, sampler: Sampler | Nuts, found: Exploration | None) -> float:
        """Roughly, in multiplications, with the sampler's own work for it."""
        size, cost = self.target.space.layout.size, self.target.evaluation_cost
        if isinstance(sampler, Nuts):
            return cost + _NUTS_OVERHEAD + 20 * size
        if isinstance(sampler, TemperingSampler):
            return cost * sampler.overhead(self.target, found)
        if self.target.sweep_cost and sampler.name in ("auto", "gibbs") and found is None:
            return self.target.sweep_cost
        if sampler.name == "gibbs":  # for some families, a sweep costs far more than a gradient
            return max(cost, self.target.marginal.pass_cost if self.target.marginal else 0)
        names = tuple(self.target.space.layout.shapes)
        only_sweeps = sampler.name == "auto" and has_sweeps(self.target)
        return cost + size**2 * (is_dense(self.target, names) and not only_sweeps)

    @abstractmethod
    def _run(
        self, course: Course, draws: int, progress: Progress
    ) -> tuple[Floats, Run, float | None]:
        """Also the evaluations in warm-up, if they were counted."""


@dataclass
class ThreadedChains(Chains):
    explores: ClassVar[bool] = True
    _plan: Plan | None = None
    _chains: list[Chain] = field(default_factory=list)

    @property
    def can_resume(self) -> bool:
        return bool(self._chains)

    @property
    def _calls_python(self) -> bool:
        return bool(self._chains) and self._chains[0].move.transition is None

    def evaluation_cost(self, sampler: Sampler | Nuts, found: Exploration | None) -> float:
        return super().evaluation_cost(sampler, found) + PYTHON_COST * self._calls_python

    def _run(
        self, course: Course, draws: int, progress: Progress
    ) -> tuple[Floats, Run, float | None]:
        space, sampler, tune = self.target.space, course.sampler, course.tune or 0
        # Wide enough for the values too, which later take the positions' place.
        width = max(space.layout.size, space.values.size)
        positions = np.empty((len(self.rngs), draws, width))
        length, cores = tune + draws, self.cores
        if isinstance(sampler, Nuts):
            names, self._chains = dict.fromkeys(space.layout.shapes, "nuts"), []
            run = Run("nuts", sampler.described(nutpie.prepare()), names)
            each = zip(self.starts, self.rngs, positions, strict=True)
            lengths = tune * course.warmup_thin, course.thin
            runners: Sequence[Runner] = [sampler.runner(self.target, *o, *lengths) for o in each]
            positions, run.stats = drive(runners, positions, lengths[0] + draws, cores, progress)
            return positions, run, None
        plan = self._prepared(sampler, course)
        run = Run(sampler.name, plan.description, plan.updates, list(plan.findings))
        ours = list(map(ChainRunner, self._chains, positions))
        moves = [chain.move for chain in self._chains]
        if space.needs_python or (sampler.works_on_values and self._calls_python):
            cores = 1  # users' functions need not be thread-safe, and would hold the GIL anyway
        if plan.pool_warmup is not None and course.tune is not None:
            warm_up(ours, length, cores, progress)
            plan.pool_warmup(moves)
        if course.most_evaluations and tune:
            warm_up(ours, length, cores, progress)
            unthinned = sum(runner.warmup_evaluations for runner in ours) * draws / tune
            run.thin = int(np.clip(course.most_evaluations / (unthinned + 1), 1, course.thin))
            for chain in self._chains:
                chain.thin = run.thin
        positions, run.stats = drive(ours, positions, length, cores, progress)
        run.settings, run.tempering = [move.settings for move in moves], traffic(moves)
        return positions, run, sum(runner.warmup_evaluations for runner in ours)

    def _prepared(self, sampler: Sampler, course: Course) -> Plan:
        if course.tune is None:
            assert self._plan is not None
            for chain, start in zip(self._chains, self.starts, strict=True):
                chain.thin, chain.position[:] = course.thin, start
            return self._plan
        target, found = self.target, course.exploration
        if isinstance(sampler, TemperingSampler):
            self._plan = plan = sampler.across(target, self.search, found)
        else:
            names = tuple(target.space.layout.shapes)
            self._plan = plan = with_jumps(sampler.plan(target, names, self.search), found)
        self._chains = [
            Chain(plan.make(), start, rng, course.tune, course.thin, course.warmup_thin)
            for start, rng in zip(self.starts, self.rngs, strict=True)
        ]
        return plan
