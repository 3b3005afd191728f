"""Chains through `pm.sample`, for a model that PyTensor cannot compile to run without Python."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from pplatent._findings import note, warn
from pplatent._mcmc.chains import Chains, Course
from pplatent._mcmc.finishing import Run
from pplatent._mcmc.samplers.nuts import Nuts
from pplatent._mcmc.stats import thinned_stats
from pplatent._mcmc.step import Step
from pplatent._numerics.arrays import Floats
from pplatent._progress import Progress
from pplatent._results.stored import flat_draws

_NUTS_STATS = {"logp": "lp", "n_steps": "n_evaluations", "mean_tree_accept": "acceptance_rate"}
_REMARK = (
    "PyTensor cannot compile this model to run without Python, so the chains ran through "
    "`pm.sample`, which is slower."
)


@dataclass
class PythonChains(Chains):
    def __post_init__(self) -> None:
        warn(_REMARK, UserWarning)

    def _run(
        self, course: Course, draws: int, progress: Progress
    ) -> tuple[Floats, Run, float | None]:
        space, model, sampler = self.target.space, self.target.model, course.sampler
        names, options = tuple(space.layout.shapes), dict[str, Any]()
        if isinstance(sampler, Nuts):
            run, every = (
                Run("nuts", sampler.described("PyMC"), dict.fromkeys(names, "nuts")),
                course.thin,
            )
            nuts = {"target_accept": sampler.target_accept, "max_treedepth": sampler.max_treedepth}
            options = {"nuts_sampler": "pymc", "init": "adapt_diag", "nuts": nuts}
        else:
            step, every = Step(sampler, None, model, course.thin, None), 1
            run, options = Run(sampler.name, step.description, step.updates), {"step": step}
        starts = [space.to_values(start) for start in self.starts]
        try:
            raw = pm.sample(
                draws * every,
                tune=(course.tune or 0) * course.warmup_thin,
                chains=len(starts),
                cores=self.cores,
                random_seed=self.rngs[0],
                progressbar=progress.is_enabled,
                quiet=not progress.is_enabled,
                initvals=[{name: start[name] for name in names} for start in starts],
                compute_convergence_checks=False,
                model=model,
                **options,
            )
        except ValueError as error:
            if "Not enough samples" in str(error):  # PyMC's answer to Ctrl-C in warm-up
                raise KeyboardInterrupt("Interrupted during warm-up.") from error
            raise
        run.sampler += ", through pm.sample"
        run.findings.append(note(_REMARK))
        for name, stat in raw["sample_stats"].data_vars.items():
            if stat.dims == ("chain", "draw") and stat.dtype != object:
                run.stats[_NUTS_STATS.get(name, name)] = stat.values
        if isinstance(sampler, Nuts):
            run.stats = thinned_stats(run.stats, every)
        kept = raw["posterior"].to_dataset().isel(draw=slice(every - 1, None, every))
        values, shape = starts[0] | flat_draws(kept, list(names)), run.stats["lp"].shape
        return space.to_positions(values, (int(np.prod(shape)),)).reshape(*shape, -1), run, None
