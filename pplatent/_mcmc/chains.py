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
from pplatent._mcmc.driver import ChainRunner, Runner, drive, warm_up
from pplatent._mcmc.exploration import Exploration
from pplatent._mcmc.finishing import Run
from pplatent._mcmc.sampler import Plan, Sampler
from pplatent._mcmc.samplers.nuts import Nuts
from pplatent._mcmc.samplers.tempering import TemperingSampler, traffic
from pplatent._numerics.arrays import Floats
from pplatent._progress import Progress
from pplatent._pymc import nutpie
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import PYTHON_COST, Target

# The multiplications that an evaluation takes beside the density's, whatever the model.
_OVERHEAD = 3000
_MOST_DENSE = 300


@dataclass(frozen=True)
class Course:
    """What one round runs. With `tune` None, the last round's moves go on as they are tuned."""

    sampler: Sampler | Nuts
    thin: int
    tune: int | None
    warmup_thin: int = 1
    exploration: Exploration | None = None


@dataclass
class Chains(ABC):
    """One start and one generator for each chain. Each run leaves the starts where it ended."""

    target: Target
    search: ModeSearch
    starts: list[Floats]
    rngs: list[Generator]
    draws: int
    cores: int
    # Whether it can be given the modes that pilot chains have explored.
    explores: ClassVar[bool] = False
    adapts: ClassVar[bool] = True

    def run(self, course: Course, progress: Progress) -> tuple[Floats, Run]:
        """Positions (chain, draw, P or more), and what ran."""
        positions, run, warmup = self._run(course, progress)
        size = self.target.space.layout.size
        if not self.is_complete(positions):
            kept = f"{positions.shape[1]:,} draws from each of {len(positions)} chains"
            run.findings.append(problem(f"The run was interrupted; it holds {kept}."))
        self.starts = list(positions[:, -1, :size].copy())
        if course.exploration is not None:
            run.modes = course.exploration.record(positions[..., :size])
        counts = run.stats.get("n_evaluations", np.zeros_like(run.stats["lp"]))
        drawing = float(np.maximum(counts, course.thin).sum())
        if warmup is None:
            warmup = drawing * (course.tune or 0) * course.warmup_thin / (self.draws * course.thin)
        run.evaluations = drawing + warmup, drawing
        return positions, run

    def is_complete(self, positions: Floats) -> bool:
        return positions.shape[:2] == (len(self.rngs), self.draws)

    @property
    def can_resume(self) -> bool:
        """Whether a course may leave `tune` out."""
        return False

    def evaluation_cost(self, sampler: Sampler | Nuts) -> float:
        """Roughly, in multiplications, with the sampler's own work for it."""
        size = self.target.space.layout.size
        if isinstance(sampler, Nuts):
            return 2 * self.target.pass_cost + 4 * _OVERHEAD + 20 * size
        uses_matrices = sampler.crosses_modes or (sampler.name != "gibbs" and size <= _MOST_DENSE)
        own = _OVERHEAD + uses_matrices * size**2 / 2
        return self.target.pass_cost * (1.5 if sampler.needs_gradient else 1) + own

    @abstractmethod
    def _run(self, course: Course, progress: Progress) -> tuple[Floats, Run, float | None]:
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

    def evaluation_cost(self, sampler: Sampler | Nuts) -> float:
        return super().evaluation_cost(sampler) + PYTHON_COST * self._calls_python

    def _run(self, course: Course, progress: Progress) -> tuple[Floats, Run, float | None]:
        space, sampler, tune = self.target.space, course.sampler, course.tune or 0
        # Wide enough for the values too, which later take the positions' place.
        width = max(space.layout.size, space.values.size)
        positions = np.empty((len(self.rngs), self.draws, width))
        length, cores = tune + self.draws, self.cores
        if isinstance(sampler, Nuts):
            names, self._chains = dict.fromkeys(space.layout.shapes, "nuts"), []
            run = Run("nuts", f"NUTS by {nutpie.prepare()}", names)
            each = zip(self.starts, self.rngs, positions, strict=True)
            lengths = tune * course.warmup_thin, course.thin
            runners: Sequence[Runner] = [sampler.runner(self.target, *o, *lengths) for o in each]
            positions, run.stats = drive(
                runners, positions, lengths[0] + self.draws, cores, progress
            )
            return positions, run, None
        plan = self._prepared(sampler, course)
        run = Run(sampler.name, plan.description, plan.updates, list(plan.findings))
        ours = list(map(ChainRunner, self._chains, positions))
        moves = [chain.move for chain in self._chains]
        if sampler.works_on_values and self._calls_python:
            cores = 1  # users' functions need not be thread-safe, and would hold the GIL anyway
        if plan.pool_warmup is not None and course.tune is not None:
            warm_up(ours, length, cores, progress)
            plan.pool_warmup(moves)
        positions, run.stats = drive(ours, positions, length, cores, progress)
        run.settings, run.tempering = [move.settings for move in moves], traffic(moves)
        return positions, run, sum(runner.warmup_evaluations for runner in ours)

    def _prepared(self, sampler: Sampler, course: Course) -> Plan:
        if course.tune is None:
            assert self._plan is not None
            for chain in self._chains:
                chain.thin = course.thin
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
