"""Draw from a model's posterior."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pplatent._arguments import Seed, run_lengths, whole_number, within_memory
from pplatent._jit.clock import Stopwatch
from pplatent._mcmc.chain import check_warmup
from pplatent._mcmc.chains import Chains
from pplatent._mcmc.driver import available_cores, single_threaded_blas
from pplatent._mcmc.finishing import finish
from pplatent._mcmc.lockstep import Lockstep, gibbs_for_partitions, needs_passes
from pplatent._mcmc.methods import chosen_method
from pplatent._mcmc.samplers.auto import AutoSampler
from pplatent._mcmc.samplers.nuts import Nuts
from pplatent._mcmc.stats import N_STATS
from pplatent._model.capabilities import Degenerate
from pplatent._numerics.team import spare_cores
from pplatent._targets.modes import ModeSearch
from pplatent._targets.starts import given_starts
from pplatent._targets.target import Target


def sample(
    model: pm.Model,
    method: Any = "auto",
    draws: int = 1000,
    tune: int = 1000,
    chains: int = 4,
    thin: int = 1,
    *,
    cores: int | None = None,
    initvals: Mapping[Any, Any] | Sequence[Mapping[Any, Any]] | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    log_likelihood: bool | None = None,
    compute_convergence_checks: bool = True,
    **options: Any,
) -> xr.DataTree:
    """Sample a model's posterior, then align and diagnose the draws.

    Chains start around the best mode that a search finds, and run on threads. Ctrl-C returns the
    draws made so far.

    Parameters
    ----------
    model
        A factory's model, changed or not, or any other PyMC model.
    method
        "auto" for the fastest exact sampler; "gibbs", "metropolis", "langevin", "sir" or "nuts";
        or a step such as ``Langevin(adjusted=False)``. Steps made for some of the variables, alone
        or in a list, leave the others to Gibbs.
    draws, tune, chains, thin
        Each chain takes `tune` warm-up transitions, then stores one in every `thin` until it has
        `draws`.
    cores
        How many to use; by default, all that the process's affinity and CPU quota allow. Each runs
        one chain at a time, and any beyond `chains` share the rows of a long table, in a mixture or
        noise-free ICA. It never affects the draws.
    initvals
        Starting values by variable, for all chains or in a list for each.
    log_likelihood
        Whether to store the pointwise log-likelihood, which `arviz.loo` needs. By default it is
        stored up to 25 million values; `pplatent.log_likelihood` adds it later.
    compute_convergence_checks
        Whether to run `diagnose`, which warns about each problem.
    **options
        The arguments of the method's step class; for "nuts", `target_accept` and `max_treedepth`.

    Returns
    -------
    xarray.DataTree
        Its groups include `posterior`, `sample_stats`, `observed_data`, `log_likelihood`, `priors`
        and `diagnostics`. The attributes `sampler` and `warmup_choices` say what ran.
    """
    sampler, own_thin = chosen_method(method, options)
    thin = own_thin * whole_number("thin", thin)
    draws, tune, chains, thin = run_lengths(draws, tune, chains, thin)
    cores = available_cores() if cores is None else whole_number("cores", cores)
    # More helpers than the machine has cores would only wait on each other.
    cores, spare = min(cores, chains), min(cores, available_cores()) - chains
    search_rng, finishing_rng, *rngs = np.random.default_rng(random_seed).spawn(chains + 2)
    stopwatch = Stopwatch()
    target = Target(model)
    if in_lockstep := needs_passes(target):
        sampler = gibbs_for_partitions(target, sampler)
    else:
        sampler.choose_coordinates(target)
    space, names = target.space, tuple(target.space.layout.shapes)
    within_memory(
        f"{chains} chains of {draws:,} draws",
        chains * draws * (target.values_in_a_draw + N_STATS),
        "Ask for fewer `draws`, and raise `thin` instead.",
    )
    check_warmup(tune, space.layout.size, chains)
    Degenerate.of(target.family).check_posterior()
    if target.sweep_traits.why_unavailable:
        target.check_density("`sample`")
    if sampler.name not in ("auto", "gibbs"):
        target.check_density(f"The method {sampler.name!r}")
    sampler.check(target, names)
    with single_threaded_blas(), spare_cores(spare):
        given = given_starts(target, initvals, chains)
        search = ModeSearch(target, search_rng, progressbar, given[0])
        if isinstance(sampler, AutoSampler):
            sampler = sampler.chosen(target, search)
            sampler.check(target, names)
        if isinstance(sampler, Nuts):
            sampler.check_memory(chains * (tune + draws * thin), space.layout.size)
        lengths = draws, tune, thin
        if in_lockstep:
            positions, run = Lockstep(target, sampler, rngs).run(
                search, given, *lengths, progressbar
            )
        else:
            starts = search.starts(rngs, given)
            if not target.uses_family_density:  # only compiling it shows whether it needs Python
                space.density(sampler.needs_gradient)
            all_chains = Chains(target, search, starts, rngs, *lengths, cores, progressbar)
            positions, run = all_chains.run(sampler)
        elapsed = stopwatch.elapsed()
        run.attrs = {
            "tune": tune,
            "thin": thin,
            "compile_time": elapsed.compiling,
            "sampling_cpu_time": elapsed.cpu,
            "sampling_time": elapsed.wall,
        }
        checks = compute_convergence_checks
        return finish(target, search, positions, run, finishing_rng, log_likelihood, checks)
