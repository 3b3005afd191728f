"""Run a sampler's chains: compiled on threads, or through PyMC if the model needs Python."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from numpy.random import Generator

from pplatent._findings import note, problem, warn
from pplatent._mcmc.chain import Chain
from pplatent._mcmc.driver import ChainRunner, Runner, drive, warm_up
from pplatent._mcmc.finishing import Run
from pplatent._mcmc.jump import with_jumps
from pplatent._mcmc.sampler import Sampler
from pplatent._mcmc.samplers.nuts import Nuts
from pplatent._mcmc.step import Step
from pplatent._numerics.arrays import Floats
from pplatent._progress import Progress
from pplatent._pymc import nutpie
from pplatent._results.stored import flat_draws
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target

_NUTS_STATS = {"logp": "lp", "n_steps": "n_evaluations", "mean_tree_accept": "acceptance_rate"}


@dataclass(frozen=True)
class Chains:
    """One start and one generator for each chain."""

    target: Target
    search: ModeSearch
    starts: list[Floats]
    rngs: list[Generator]
    draws: int
    tune: int
    thin: int
    cores: int
    progressbar: bool

    def run(self, sampler: Sampler | Nuts) -> tuple[Floats, Run]:
        """Positions (chain, draw, P or more), and what ran."""
        if self.target.space.needs_python:
            positions, run = self._through_pymc(sampler)
        else:
            with Progress(f"Sampling {len(self.rngs)} chains", self.progressbar) as progress:
                positions, run = self._on_threads(sampler, progress)
        if positions.shape[:2] != (len(self.rngs), self.draws):
            kept = f"{positions.shape[1]:,} draws from each of {len(positions)} chains"
            run.findings.append(problem(f"The run was interrupted; it holds {kept}."))
        return positions, run

    @property
    def _names(self) -> tuple[str, ...]:
        return tuple(self.target.space.layout.shapes)

    def _on_threads(self, sampler: Sampler | Nuts, progress: Progress) -> tuple[Floats, Run]:
        space, length = self.target.space, self.tune + self.draws
        # Wide enough for the values too, which later take the positions' place.
        positions = np.empty(
            (len(self.rngs), self.draws, max(space.layout.size, space.values.size))
        )
        each = list(zip(self.starts, self.rngs, positions, strict=True))
        runners: Sequence[Runner]
        cores = self.cores
        if isinstance(sampler, Nuts):
            run = Run("nuts", f"NUTS by {nutpie.prepare()}", dict.fromkeys(self._names, "nuts"))
            lengths = self.tune, self.thin
            runners = [sampler.runner(self.target, *own, *lengths) for own in each]
            moves = []
        else:
            plan = sampler.plan(self.target, self._names, self.search)
            plan = with_jumps(plan, self.target, self.search)
            run = Run(sampler.name, plan.description, plan.updates, list(plan.findings))
            chains = [
                Chain(plan.make(), start, rng, self.tune, self.thin) for start, rng, _ in each
            ]
            runners = ours = list(map(ChainRunner, chains, positions))
            moves = [chain.move for chain in chains]
            if sampler.works_on_values and moves[0].transition is None:
                cores = 1  # users' functions need not be thread-safe, and would hold the GIL anyway
            if plan.pool_warmup is not None:
                warm_up(ours, length, cores, progress)
                plan.pool_warmup(moves)
        positions, run.stats = drive(runners, positions, length, cores, progress)
        run.settings = [move.settings for move in moves]
        return positions, run

    def _through_pymc(self, sampler: Sampler | Nuts) -> tuple[Floats, Run]:
        space, model, names = self.target.space, self.target.model, self._names
        remark = (
            "PyTensor cannot compile this model to run without Python, so the chains ran through "
            "`pm.sample`, which is slower."
        )
        warn(remark, UserWarning)
        options: dict[str, Any]
        if isinstance(sampler, Nuts):
            run, every = Run("nuts", "NUTS by PyMC", dict.fromkeys(names, "nuts")), self.thin
            nuts = {"target_accept": sampler.target_accept, "max_treedepth": sampler.max_treedepth}
            options = {"nuts_sampler": "pymc", "init": "adapt_diag", "nuts": nuts}
        else:
            step, every = Step(sampler, None, model, self.thin, None), 1
            run, options = Run(sampler.name, step.description, step.updates), {"step": step}
        starts = [space.to_values(start) for start in self.starts]
        raw = pm.sample(
            self.draws * every,
            tune=self.tune,
            chains=len(starts),
            cores=self.cores,
            random_seed=self.rngs[0],
            progressbar=self.progressbar,
            quiet=not self.progressbar,
            initvals=[{name: start[name] for name in names} for start in starts],
            compute_convergence_checks=False,
            model=model,
            **options,
        ).isel(draw=slice(every - 1, None, every))
        run.sampler += ", through pm.sample"
        run.findings.append(note(remark))
        for name, stat in raw["sample_stats"].data_vars.items():
            if stat.dims == ("chain", "draw") and stat.dtype != object:
                run.stats[_NUTS_STATS.get(name, name)] = stat.values
        values = starts[0] | flat_draws(raw["posterior"].to_dataset(), list(names))
        shape = run.stats["lp"].shape
        return space.to_positions(values, (int(np.prod(shape)),)).reshape(*shape, -1), run
