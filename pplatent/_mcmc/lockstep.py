"""Gibbs sampling over partitions. All chains sweep together, so one reading serves them all."""

from contextlib import suppress

import numpy as np
from numpy.random import Generator

from pplatent._mcmc.chains import Chains, Course
from pplatent._mcmc.exploration import Exploration
from pplatent._mcmc.finishing import Run
from pplatent._mcmc.sampler import Sampler
from pplatent._mcmc.samplers.auto import AutoSampler
from pplatent._mcmc.samplers.gibbs import GibbsSampler
from pplatent._mcmc.samplers.nuts import Nuts
from pplatent._mcmc.stats import EVALUATIONS, LP, N_STATS, named_stats
from pplatent._model.family import Draws
from pplatent._model.summed import Summed
from pplatent._numerics.arrays import Floats
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._progress import Progress
from pplatent._targets.dispersal import DISPERSION
from pplatent._targets.modes import ModeSearch
from pplatent._targets.starts import with_values
from pplatent._targets.target import Target

# The multiplications that take as long as Dask does to schedule one pass.
_COST_OF_A_READING = 2e7


def needs_passes(target: Target) -> bool:
    return isinstance(target.family, Summed) and not target.family.is_condensed


def gibbs_for_partitions(target: Target, sampler: Sampler | Nuts) -> GibbsSampler:
    sampler = GibbsSampler() if isinstance(sampler, AutoSampler) else sampler
    if not isinstance(sampler, GibbsSampler) or sampler.works_on_values or sampler.split_merge:
        what = "Your own conditionals need" if sampler.works_on_values else "This method needs"
        raise ValueError(
            f'{what} the rows in memory. For Dask data use the method "gibbs" as it stands, or '
            "`fit`; or give the factory `data.compute()`."
        )
    if reason := target.sweep_traits.why_unavailable:
        raise ValueError(
            f"Sampling this model needs the rows in memory, because {reason}. Use `fit`, or give "
            "the factory `data.compute()`."
        )
    return sampler


class Lockstep(Chains):
    adapts = False

    def __init__(
        self,
        target: Target,
        search: ModeSearch,
        given: list[Draws],
        rngs: list[Generator],
        draws: int,
        sampler: Sampler | Nuts,
    ) -> None:
        assert isinstance(target.family, Summed) and isinstance(sampler, GibbsSampler)
        super().__init__(target, search, [], rngs, draws, 1)
        self._family, self._space = target.family, target.space
        self._log_prior = target.family.parameterisation.density(None, target.family.prior, False)
        self._conditionals = [
            target.family.conditional(Overrelaxation(sampler.correlation)) for _ in rngs
        ]
        self._current = self._starts(search, given)

    @property
    def can_resume(self) -> bool:
        return True

    def evaluation_cost(self, sampler: Sampler | Nuts, found: Exploration | None) -> float:
        return self.target.evaluation_cost + _COST_OF_A_READING / len(self.rngs)

    def _draw_latents(self, parameters: Floats) -> Floats:
        """Returns each chain's log density."""
        seeds = [int(rng.integers(2**63)) for rng in self.rngs]
        totals = self._family.totals(parameters, seeds=seeds)
        for own, point, total in zip(self._conditionals, parameters, totals, strict=True):
            own.given(point, total[1:])
        lp = totals[:, 0] + self._log_prior.map(self._positions(parameters), 0)[0]
        if not np.isfinite(lp).all():
            raise FloatingPointError(
                "A chain reached values of zero density. Check any `initvals`, and that the "
                "priors are in the data's units."
            )
        return lp

    def _sweep(self, parameters: Floats) -> Floats:
        for own, rng, point in zip(self._conditionals, self.rngs, parameters, strict=True):
            own.draw(rng, point)
        return self._draw_latents(parameters)

    def _positions(self, parameters: Floats) -> Floats:
        return self._space.to_positions(
            self._family.layout.split(parameters), parameters.shape[:-1]
        )

    def _parameters(self, positions: Floats) -> Floats:
        return self._family.layout.join(self._space.to_values(positions), positions.shape[:-1])

    def _starts(self, search: ModeSearch, given: list[Draws]) -> Floats:
        """As `Dispersal`: twice as far from the mode as one sweep goes."""
        parameters = self._parameters(np.tile(search.centre, (len(given), 1)))
        self._draw_latents(parameters)
        self._sweep(parameters)
        reach = DISPERSION if search.symmetric else 1.0
        starts = search.centre + reach * (self._positions(parameters) - search.centre)
        each = zip(starts, given, strict=True)
        return self._parameters(np.array([with_values(self._space, *own) for own in each]))

    def _run(
        self, course: Course, draws: int, progress: Progress
    ) -> tuple[Floats, Run, float | None]:
        parameters, n_chains, done = self._current, len(self.rngs), 0
        tune, thin = course.tune or 0, course.thin
        positions = np.empty((n_chains, draws, self._space.layout.size))
        stats = np.zeros((n_chains, draws, N_STATS))
        stats[..., EVALUATIONS] = thin
        self._draw_latents(parameters)
        with suppress(KeyboardInterrupt):
            for sweeps in range(1, tune + draws * thin + 1):
                lp = self._sweep(parameters)
                if sweeps > tune and (sweeps - tune) % thin == 0:
                    positions[:, done], stats[:, done, LP] = self._positions(parameters), lp
                    done += 1
                progress.update(sweeps, tune + draws * thin)
        if not done:
            raise KeyboardInterrupt("Interrupted during warm-up, so there are no draws to return.")
        updates = dict.fromkeys(self._family.parameters, "conjugate")
        run = Run("gibbs", "compiled Gibbs, summed over partitions", updates)
        run.stats = named_stats(stats[:, :done])
        return np.ascontiguousarray(positions[:, :done]), run, n_chains * tune
