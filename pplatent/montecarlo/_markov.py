"""The step methods' own transitions and warm-up, on a plain log density."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from pplatent._arguments import MOST_CHAINS, Seed, number_between, one_of, run_lengths, whole_number
from pplatent._findings import Finding, note, problem
from pplatent._mcmc.adaptation import GaussianAdaptation
from pplatent._mcmc.chain import Chain
from pplatent._mcmc.driver import (
    ChainRunner,
    available_cores,
    drive,
    single_threaded_blas,
    warm_up,
)
from pplatent._mcmc.moments import Moments
from pplatent._mcmc.moves import Move
from pplatent._mcmc.samplers.langevin import LangevinMove
from pplatent._mcmc.samplers.metropolis import Independence, RandomWalk
from pplatent._mcmc.state import ChainState
from pplatent._mcmc.stats import N_STATS
from pplatent._numerics.arrays import Floats
from pplatent._numerics.wrapped import with_differences
from pplatent._progress import Progress
from pplatent._targets.laplace import laplace
from pplatent.montecarlo._chain_record import chain_record
from pplatent.montecarlo._densities import (
    LogTarget,
    Proposal,
    check_room,
    shown,
    undefined_findings,
)
from pplatent.montecarlo._draws import Draws
from pplatent.montecarlo._hastings import FromDistribution, FromFunction
from pplatent.montecarlo._pointwise import Pointwise

_MOST_DENSE = 300
# Without a gradient, the curvature costs evaluations in the square of the dimension.
_MOST_FOR_NESTED_DIFFERENCES = 50
_SYMMETRIC = "symmetric"


def metropolis(
    log_target: Callable[..., Any],
    initial: Any,
    draws: int = 5000,
    tune: int = 2000,
    chains: int = 4,
    thin: int = 1,
    *,
    proposal: Any = "random_walk",
    proposal_logp: Any = None,
    target_accept: float | None = None,
    vectorized: bool = False,
    cores: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Draws:
    """Metropolis-Hastings chains on a plain log density.

    Parameters
    ----------
    log_target
        Takes one point in the shape of `initial`, and gives its log density up to a constant. If
        it is a `numba.njit` function, whole chains run in compiled code, on `cores` threads.
    initial
        A point of positive density, or a function `rng -> point` to give each chain its own.
    draws, tune, chains, thin
        Each chain takes `tune` warm-up transitions, then stores one in every `thin` until it has
        `draws`.
    proposal
        "random_walk" or "independence", which warm-up fits to the target; a frozen SciPy
        distribution; or a function `(x, rng) -> point`.
    proposal_logp
        For a function: `(new, old) -> log q(new | old)`, or "symmetric".
    target_accept
        For the random walk; by default from 0.44 in one dimension down to 0.234 in many.
    vectorized
        Whether `log_target` wants points along a first axis, as the direct samplers give them.

    Returns
    -------
    Draws
        With the chains end to end in `samples`, and `ess`, `r_hat` and `acceptance_rate`. It warns
        if they have not converged.
    """
    is_function = callable(proposal) and not hasattr(proposal, "rvs")
    if is_function != (callable(proposal_logp) or proposal_logp == _SYMMETRIC):
        raise TypeError(
            "A `proposal` that is a function, and no other, needs `proposal_logp`: either a "
            f'function (new, old) that gives log q(new | old), or "{_SYMMETRIC}".'
        )
    if target_accept is not None:
        number_between("target_accept", target_accept, 0, 1)
        if proposal != "random_walk":
            raise TypeError("`target_accept` tunes only the random walk. Leave it out.")
    run = _Run.of(log_target, None, initial, vectorized, chains, random_seed)
    shape, findings = run.density.shape, []
    if isinstance(proposal, str):
        kind = one_of("proposal", proposal, ("random_walk", "independence")).replace("_", " ")
    else:
        kind, cores = "user's", 1  # their functions need not be thread-safe
        if not is_function:
            source = Proposal(proposal)
            findings = run.check_proposal(source)

    def make(rng: Generator, start: Floats) -> Move:
        if is_function:
            logp = None if proposal_logp == _SYMMETRIC else proposal_logp
            return FromFunction(run.state(gradient=False), shape, proposal, logp)
        if not isinstance(proposal, str):
            return FromDistribution(run.state(gradient=False), source)
        adaptation = run.adaptation(rng, start, tune > 0, False, len(start) <= _MOST_DENSE)
        if proposal == "independence":
            return Independence(adaptation)
        return RandomWalk(adaptation, target_accept)

    method = f"Metropolis-Hastings, {kind} proposal"
    return run.sample(method, make, draws, tune, thin, cores, progressbar, findings)


def langevin(
    log_target: Callable[..., Any],
    initial: Any,
    draws: int = 5000,
    tune: int = 2000,
    chains: int = 4,
    thin: int = 1,
    *,
    gradient: Callable[..., Any] | None = None,
    step_size: float | None = None,
    adjusted: bool = True,
    preconditioner: str = "auto",
    target_accept: float = 0.574,
    vectorized: bool = False,
    cores: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Draws:
    """Langevin chains on a plain log density: x' = x + step score(x) + sqrt(2 step) noise.

    The adjusted chain clips a very steep score, so that it can visit the edge of a support.

    Parameters
    ----------
    log_target, initial, draws, tune, chains, thin, vectorized, cores
        As for `metropolis`.
    gradient
        The gradient of `log_target` at a point. By default it is taken by central differences,
        at two evaluations for each coordinate; the adjusted chain is exact all the same.
    step_size, adjusted, preconditioner, target_accept
        As for the step method `pplatent.Langevin`.
    """
    if step_size is not None:
        number_between("step_size", step_size, 0, math.inf)
    if adjusted not in (True, False):
        raise TypeError(f"`adjusted` must be True or False, not {adjusted!r}.")
    one_of("preconditioner", preconditioner, ("auto", "dense", "diag", "none"))
    number_between("target_accept", target_accept, 0, 1)
    run = _Run.of(log_target, gradient, initial, vectorized, chains, random_seed)
    shaped = adjusted if preconditioner == "auto" else preconditioner != "none"
    dense = {"dense": True, "diag": False}.get(preconditioner, run.density.size <= _MOST_DENSE)

    def make(rng: Generator, start: Floats) -> Move:
        adaptation = run.adaptation(rng, start, tune > 0, True, dense)
        return LangevinMove(adaptation, shaped, adjusted, step_size, target_accept, tamed=adjusted)

    method = "Metropolis-adjusted Langevin" if adjusted else "unadjusted Langevin (biased)"
    findings = [] if gradient else [note("The gradient was taken by central differences.")]
    return run.sample(method, make, draws, tune, thin, cores, progressbar, findings)


@dataclass(frozen=True)
class _Run:
    """One start and one generator for each chain."""

    density: Pointwise
    starts: list[Floats]
    rngs: list[Generator]

    @classmethod
    def of(
        cls, log_target: Any, gradient: Any, initial: Any, vectorized: bool, chains: int, seed: Seed
    ) -> "_Run":
        rngs = np.random.default_rng(seed).spawn(whole_number("chains", chains, 1, MOST_CHAINS))
        starts = [np.array(initial(rng) if callable(initial) else initial, float) for rng in rngs]
        density = Pointwise(log_target, gradient, starts[0].shape, vectorized)
        for start in starts:
            if start.shape != density.shape or not (start.size and np.isfinite(start).all()):
                raise ValueError(
                    f"`initial` must be finite, and of one shape for all chains: {shown(start)}."
                )
            value = density.in_python(start.ravel(), np.zeros(start.size))
            if not math.isfinite(value):
                raise ValueError(
                    f"`log_target` is {value} at the initial point {shown(start)}. Give an "
                    "`initial` of positive, finite density."
                )
        return cls(density, [start.ravel() for start in starts], rngs)

    def state(self, gradient: bool) -> ChainState:
        function, size = self.density.function(), self.density.size
        if gradient and not self.density.has_gradient:
            function = with_differences(function, size)
        return ChainState.of(function, np.arange(size), size)

    def adaptation(
        self, rng: Generator, start: Floats, may_move: bool, gradient: bool, dense: bool
    ) -> GaussianAdaptation:
        """Slice towards the mass, moving `start`, and take the curvature there if it is sound.

        Gradients at the draws are not used, as they are for a model: a plain density may end at a
        wall, where they say nothing about its spread.
        """
        GaussianAdaptation(self.state(gradient=False), None, None, False).begin(
            rng, start, may_move
        )
        at_mode = None
        most = _MOST_DENSE if self.density.has_gradient else _MOST_FOR_NESTED_DIFFERENCES
        if len(start) <= most:
            function = self.state(gradient=True).density
            with np.errstate(all="ignore"):
                found = laplace(function, start)
            if found is not None and found.fits(self.density.function(), rng):
                covariance = found.covariance
                root = np.linalg.cholesky(covariance) if dense else np.sqrt(np.diag(covariance))
                at_mode = Moments(found.mean, root)
        return GaussianAdaptation(self.state(gradient), at_mode, None, dense)

    def check_proposal(self, source: Proposal) -> list[Finding]:
        if source.shape != self.density.shape:
            raise ValueError(
                f"`proposal` draws points of the shape {source.shape}, and `initial` has the shape "
                f"{self.density.shape}. Give it one parameter for each coordinate."
            )
        unused = np.zeros(self.density.size)
        target = LogTarget(
            lambda points: [self.density.in_python(x.ravel().astype(float), unused) for x in points]
        )
        points = source.draw(np.random.default_rng(0), 100)[0]
        values = target.probe(points)
        return source.support_findings(target, points, values) if values.max() > -math.inf else []

    def sample(
        self,
        method: str,
        make: Callable[[Generator, Floats], Move],
        draws: int,
        tune: int,
        thin: int,
        cores: int | None,
        progressbar: bool,
        findings: list[Finding],
    ) -> Draws:
        draws, tune, count, thin = run_lengths(draws, tune, len(self.rngs), thin)
        density = self.density
        cores = min(available_cores() if cores is None else whole_number("cores", cores), count)
        cores = cores if density.is_compiled else 1
        check_room(count * draws, (density.size + N_STATS,), "draws")
        check_room(count * tune, (density.size + N_STATS,), "tune")
        positions = np.empty((count, draws, density.size))
        with single_threaded_blas(), Progress(f"Sampling {count} chains", progressbar) as progress:
            runners = [
                ChainRunner(Chain(make(rng, start), start, rng, tune, thin), rows)
                for rng, start, rows in zip(self.rngs, self.starts, positions, strict=True)
            ]
            warm_up(runners, tune + draws, cores, progress)
            density.take_undefined()  # warm-up strays far enough to overflow a sound function
            kept, stats = drive(runners, positions, tune + draws, cores, progress)
        if kept.shape != positions.shape:
            held = f"{kept.shape[1]:,} draws from each of {len(kept)} chains"
            findings = [*findings, problem(f"The run was interrupted; it holds {held}.")]
        stats = {name: stat for name, stat in stats.items() if not np.isnan(stat).all()}
        findings = findings + undefined_findings(density.take_undefined())
        findings += density.gradient_findings(kept.reshape(-1, density.size))
        return chain_record(method, kept.reshape(*kept.shape[:2], *density.shape), stats, findings)
