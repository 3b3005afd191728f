"""The default sampler: the fastest exact moves that a model allows.

A path of states pins their variances down, so sweeps mix slowly on a structural model, which gets
moves on the Kalman likelihood alone. A dynamic factor model needs both kinds of move. Sweeps stall
on a column with little noise, and Hamiltonian moves stall on the intercept, whose spread grows
without limit as the factors near a unit root.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.random import Generator

from pplatent._mcmc.adaptation import GaussianAdaptation
from pplatent._mcmc.moments import Moments
from pplatent._mcmc.moves import Move
from pplatent._mcmc.sampler import Plan, Sampler, adaptation, is_dense, state
from pplatent._mcmc.samplers.gibbs import GibbsSampler
from pplatent._mcmc.samplers.mixture_proposal import MOST_PROPOSED_TOGETHER, MixtureProposal
from pplatent._mcmc.samplers.nuts import Nuts
from pplatent._mcmc.samplers.overrelaxed import OverrelaxedSweeps
from pplatent._mcmc.samplers.split_hamiltonian import Adaptive, AtMode
from pplatent._mcmc.samplers.swept_ladder import SweptLadder, has_tempered_sweeps
from pplatent._mcmc.state import ChainState
from pplatent._mcmc.student_mixture import StudentMixture, fit_mixture
from pplatent._mcmc.sweep import ConjugateSweep
from pplatent._mcmc.tuner import Tuner
from pplatent._model.capabilities import AutoMove, Estimated, Sweeping
from pplatent._targets.laplace import Laplace
from pplatent._targets.modes import ModeSearch
from pplatent._targets.spaces import FamilySpace
from pplatent._targets.target import Target


@dataclass(frozen=True)
class AutoSampler(Sampler):
    """It tunes a family's moves. For any other model, `chosen` gives another sampler.

    `most_work` limits the multiplications for one draw, where the run can be lengthened later.
    """

    name = "auto"
    most_work: float | None = None

    def choose_coordinates(self, target: Target) -> None:
        traits = target.sweep_traits
        gets_nuts = traits.auto_move is AutoMove.SWEEPS and traits.why_unavailable
        is_slow = traits.auto_move in (AutoMove.MARGINAL, AutoMove.HAMILTONIAN_WITH_SWEEPS)
        target.choose_coordinates(identified=not gets_nuts, roots=is_slow)

    def chosen(self, target: Target, search: ModeSearch) -> Sampler | Nuts:
        """The best within one mode."""
        space, traits = target.space, target.sweep_traits
        if target.uses_family_density:
            needs_no_sweeps = traits.auto_move is AutoMove.HAMILTONIAN or (
                target.uses_fourth_roots and search.laplace
            )
            return self if needs_no_sweeps or not traits.why_unavailable else Nuts()
        if has_tempered_sweeps(target):
            return SweptLadder()
        # NUTS cannot move a discrete variable, nor cross from one labelling to another.
        if space.discrete or not space.has_gradient or search.relabellings_matter:
            return GibbsSampler()
        is_like_a_gaussian = (
            target.marginal is not None
            and traits.auto_move in (AutoMove.SWEEPS, AutoMove.HAMILTONIAN)
            and not (target.marginal.has_explicit_latents or space.needs_python)
            and _sound_mode(target, search) is not None
        )
        return self if is_like_a_gaussian else Nuts()

    def plan(self, target: Target, names: tuple[str, ...], search: ModeSearch) -> Plan:
        most_passes = self.most_work and self.most_work / (
            target.sweep_cost or target.evaluation_cost
        )
        pool_warmup = partial(Tuner.pool_warmup, most_passes=most_passes)
        return replace(self._plan(target, names, search), pool_warmup=pool_warmup)

    def _plan(self, target: Target, names: tuple[str, ...], search: ModeSearch) -> Plan:
        assert target.marginal is not None
        auto_move, cost = (
            target.sweep_traits.auto_move,
            target.sweep_cost or target.marginal.pass_cost,
        )
        if auto_move is AutoMove.HAMILTONIAN or not target.uses_family_density:
            return _hamiltonian(target, names, search, cost)
        if auto_move is AutoMove.SWEEPS or search.laplace is None:
            return _sweeps(target, names, search, cost)
        if auto_move is AutoMove.MARGINAL and target.space.layout.size <= MOST_PROPOSED_TOGETHER:
            return _mixture_proposal(target, names, search, cost)
        return _hamiltonian(target, names, search, cost)


def _tuned(make: Callable[[], Tuner], description: str, names: tuple[str, ...], kind: str) -> Plan:
    return Plan(make, description, dict.fromkeys(names, kind))


def _sound_mode(target: Target, search: ModeSearch) -> Laplace | None:
    """The Gaussian at the best mode, unless it would miss a tail."""
    if (fitted := search.laplace) is None:
        return None
    variances = target.space.layout.split(np.diag(fitted.covariance))
    return None if Sweeping.of(target.family).has_long_tail(variances) else fitted


def _sweeps(target: Target, names: tuple[str, ...], search: ModeSearch, cost: float) -> Plan:
    lock = threading.Lock()

    def alternative(sweep: Move) -> AtMode | None:
        with lock:  # the first chain to ask computes the Hessian for all
            if target.sweep_cost or (mode := _sound_mode(target, search)) is None:
                return None
            return AtMode(state(target, names, gradient=True), mode, sweep, cost)

    def make() -> Tuner:
        sweeps = OverrelaxedSweeps(target, names, cost)
        return Tuner(sweeps, partial(alternative, sweeps.sweep))

    return _tuned(
        make, "compiled Gibbs, over-relaxed or with Hamiltonian moves", names, "conjugate"
    )


def _hamiltonian(target: Target, names: tuple[str, ...], search: ModeSearch, cost: float) -> Plan:
    assert target.reading is not None
    space, traits, estimated = target.space, target.sweep_traits, Estimated.of(target.family)
    is_wanted = (
        traits.auto_move in (AutoMove.HAMILTONIAN_WITH_SWEEPS, AutoMove.SWEEPS)
        and not traits.why_unavailable
    )
    swept = target.reading.conjugate if is_wanted else ()

    def make() -> Tuner:
        sweep = ConjugateSweep.of(target, swept) if swept else None
        if estimated.why_estimated and isinstance(space, FamilySpace):
            transition, likelihood = estimated.partly_collapsed()
            sweep, density = (
                ConjugateSweep(target, names, transition),
                space.with_prior(likelihood, True),
            )
            own = ChainState.of(density, np.arange(space.layout.size), space.layout.size)
            fitted = GaussianAdaptation(own, None, density, is_dense(target, names))
        else:
            fitted = adaptation(target, names, search, gradient=True)
        fitted.assume_unit_scales(search.centre)
        return Tuner(Adaptive(fitted, sweep, cost))

    description = "Hamiltonian moves about a fitted Gaussian"
    if swept or estimated.why_estimated:
        description = "compiled Gibbs, with Hamiltonian moves"
    return _tuned(make, description, names, "hamiltonian")


def _mixture_proposal(
    target: Target, names: tuple[str, ...], search: ModeSearch, cost: float
) -> Plan:
    fitted = list[StudentMixture]()
    proper = [number for number, mode in enumerate(search.modes) if mode.laplace is not None]
    at_modes = [
        Moments(mode.laplace.mean, np.linalg.cholesky(mode.laplace.covariance))
        for mode in search.modes
        if mode.laplace is not None
    ]

    def mixture(rng: Generator) -> StudentMixture:
        if not fitted:  # the first chain to begin fits it for all
            fitted.append(
                fit_mixture(target.space.log_density, at_modes, search.shares[proper], rng)
            )
        return fitted[0]

    def make() -> Tuner:
        in_lanes = target.space.density_in_lanes()
        return Tuner(MixtureProposal(adaptation(target, names, search), mixture, cost, in_lanes))

    description = "Metropolis-Hastings on the marginal likelihood, from a fitted Student mixture"
    return _tuned(make, description, names, "mixture proposal")
