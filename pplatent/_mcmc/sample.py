"""Draw from a model's posterior."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from pplatent._arguments import Seed, run_lengths, thinning, whole_number, within_memory
from pplatent._jit.clock import Stopwatch
from pplatent._mcmc.chain import check_warmup
from pplatent._mcmc.chains import Chains, ThreadedChains
from pplatent._mcmc.compiling_ahead import compiling_ahead
from pplatent._mcmc.driver import available_cores, single_threaded_blas
from pplatent._mcmc.escalation import Escalation
from pplatent._mcmc.finishing import Draft
from pplatent._mcmc.lockstep import Lockstep, gibbs_for_partitions, needs_passes
from pplatent._mcmc.methods import chosen_method
from pplatent._mcmc.python_chains import PythonChains
from pplatent._mcmc.rounds import FIRST_ROUNDS_WORK, Rounds
from pplatent._mcmc.sampler import Sampler
from pplatent._mcmc.samplers.auto import AutoSampler
from pplatent._mcmc.samplers.nuts import Nuts
from pplatent._mcmc.samplers.tempering import TemperingSampler
from pplatent._mcmc.shortfall import Shortfall
from pplatent._mcmc.stats import N_STATS
from pplatent._model.capabilities import Degenerate
from pplatent._numerics.team import spare_cores
from pplatent._targets.dispersal import Dispersal
from pplatent._targets.modes import ModeSearch
from pplatent._targets.starts import given_starts
from pplatent._targets.target import Target


def sample(
    model: pm.Model,
    method: Any = "auto",
    draws: int = 1000,
    tune: int = 1000,
    chains: int = 4,
    thin: int | Literal["auto"] = "auto",
    *,
    effort: float = 1.0,
    cores: int | None = None,
    initvals: Mapping[Any, Any] | Sequence[Mapping[Any, Any]] | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    log_likelihood: bool | None = None,
    compute_convergence_checks: bool = True,
    **options: Any,
) -> xr.DataTree:
    """Sample a model's posterior, then align and diagnose the draws.

    Chains start around the modes that a search finds, and run on threads until they converge.
    Ctrl-C returns the draws made so far.

    Parameters
    ----------
    model
        A factory's model, changed or not, or any other PyMC model.
    method
        "auto" for the fastest exact sampler, which crosses between modes where it must; "gibbs",
        "metropolis", "langevin", "sir", "nuts" or "tempering"; or a step such as
        ``Langevin(adjusted=False)``. Steps made for some of the variables, alone or in a list,
        leave the others to Gibbs.
    draws, tune, chains
        Each chain takes `tune` warm-up transitions, and then stores `draws`.
    thin
        The transitions for each stored draw. "auto" goes on with more of them, and a longer
        warm-up, until R-hat and ESS pass with a margin. A number runs exactly that.
    effort
        The most work that "auto" may spend, as a multiple of about 40 seconds of one core. A
        large table is allowed more.
    cores
        How many to use; by default, all that the process's affinity and CPU quota allow. Each runs
        one chain at a time, and any beyond `chains` share the rows of a long table, in a mixture or
        noise-free ICA. On a first run they also compile side by side. It never affects the draws.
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
        and `diagnostics`. The attributes `sampler`, `thin`, `rounds` and `warmup_choices` say
        what ran.

    Notes
    -----
    A run of under 500 draws in all is not lengthened. A large table is allowed 60,000 passes over
    its rows, and a costly plain PyMC model three times its first round. With no usable mode, a
    discrete variable or no gradient, chains start near PyMC's initial point. A variable's numeric
    `initval` overrules the search, as `initvals` does. Warm-up fits a covariance that is dense up
    to 300 coordinates, and diagonal beyond unless a gradient costs more than multiplying by a
    dense one. Moves work on the transformed variables, and reject a density of NaN or infinity.
    NUTS has a `target_accept` of 0.8, which "auto" raises to 0.95 and then 0.99 if it diverges, and
    a `max_treedepth` of 10.

    `sample_stats` has `lp`, the log density of the transformed variables; `acceptance_rate` and
    `n_evaluations` since the last stored draw; `step_size`; SIR's `weight_ess`; `biased`; and
    `mode`, from 0 for the heaviest. NUTS reports the first three, `mode`, and its own.
    `biased` marks unadjusted Langevin, and `acceptance_rate` is 1 if no move can be rejected.
    `n_evaluations` measures work: sixteen proposals that a series scores at once count as two.
    """
    sampler, own_thin = chosen_method(method, options)
    thin, budget = thinning(thin, effort)
    lengths = Lengths(*run_lengths(draws, tune, chains, own_thin * thin), budget)
    cores = available_cores() if cores is None else whole_number("cores", cores)
    with single_threaded_blas():
        target, spare = Target(model), min(cores, available_cores()) - 1
        with compiling_ahead(target, sampler.name in ("auto", "gibbs"), spare):
            draft = run_chains(target, sampler, lengths, cores, initvals, random_seed, progressbar)
            return draft.finished(model, log_likelihood, compute_convergence_checks)


class Lengths(NamedTuple):
    """With an `effort`, those of the first round."""

    draws: int
    tune: int
    chains: int
    thin: int
    effort: float | None


def run_chains(
    target: Target,
    sampler: Sampler | Nuts,
    lengths: Lengths,
    cores: int | None,
    initvals: Any,
    random_seed: Seed,
    progressbar: bool,
    judge: Callable[[Draft], Shortfall] = Shortfall.of,
) -> Draft:
    draws, tune, count, thin, effort = lengths
    cores = available_cores() if cores is None else whole_number("cores", cores)
    # More helpers than the machine has cores would only wait on each other.
    cores, spare = min(cores, count), min(cores, available_cores()) - count
    search_rng, finishing_rng, *rngs = np.random.default_rng(random_seed).spawn(count + 2)
    stopwatch, is_auto = Stopwatch(), isinstance(sampler, AutoSampler)
    if is_auto and effort is not None:
        sampler = AutoSampler(most_work=effort * FIRST_ROUNDS_WORK / (count * draws))
    if in_lockstep := needs_passes(target):
        sampler = gibbs_for_partitions(target, sampler)
    else:
        sampler.choose_coordinates(target)
    space, names = target.space, tuple(target.space.layout.shapes)
    _check(target, sampler, lengths)
    with spare_cores(spare):
        given = given_starts(target, initvals, count)
        search = ModeSearch(target, search_rng, progressbar, given[0])
        if isinstance(sampler, AutoSampler):
            sampler = sampler.chosen(target, search)
            sampler.check(target, names)
        if isinstance(sampler, Nuts):
            sampler.check_memory(count * (tune + draws * thin), space.layout.size)
        chains: Chains
        if in_lockstep:
            chains = Lockstep(target, search, given, rngs, draws, sampler)
        else:
            starts = Dispersal(search).for_chains(rngs, given)
            if not target.uses_family_density:  # only compiling it shows whether it needs Python
                space.density(sampler.needs_gradient)
            through_pymc = space.needs_python and not isinstance(sampler, TemperingSampler)
            kind = PythonChains if through_pymc else ThreadedChains
            chains = kind(target, search, starts, rngs, draws, cores)
        escalation = Escalation(chains, is_auto, any(given), tune, thin)
        rounds = Rounds(chains, escalation, effort, finishing_rng, stopwatch, progressbar, judge)
        return rounds.run(escalation.first(sampler, effort is not None, search_rng))


def _check(target: Target, sampler: Sampler | Nuts, lengths: Lengths) -> None:
    """Refuse what cannot be done, before any work."""
    layout = target.space.layout
    within_memory(
        f"{lengths.chains} chains of {lengths.draws:,} draws",
        lengths.chains * lengths.draws * (target.values_in_a_draw + N_STATS),
        "Ask for fewer `draws`, and raise `thin` instead.",
    )
    check_warmup(lengths.tune, layout.size, lengths.chains)
    Degenerate.of(target.family).check_posterior()
    if target.sweep_traits.why_unavailable:
        target.check_density("`sample`")
    if sampler.name not in ("auto", "gibbs"):
        target.check_density(f"The method {sampler.name!r}")
    sampler.check(target, tuple(layout.shapes))
