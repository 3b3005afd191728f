"""Metropolis-Hastings: a random walk, an independence proposal, or a user's own."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pymc as pm
from numpy.random import Generator

from pplatent._arguments import Seed, number_between, one_of
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._mcmc.adaptation import AdaptiveMove, GaussianAdaptation, WithSliceWarmup
from pplatent._mcmc.gaussian import Gaussian
from pplatent._mcmc.independent import HeavyTailed, IndependentProposer
from pplatent._mcmc.moves import Move
from pplatent._mcmc.sampler import (
    Plan,
    Sampler,
    adaptation,
    check_continuous,
    check_entrywise,
    in_turn,
    proposal_adaptation,
    refresh,
    state,
)
from pplatent._mcmc.state import ChainState
from pplatent._mcmc.stats import STEP_SIZE
from pplatent._mcmc.step import Step
from pplatent._mcmc.step_size import StepSize, occasional_leap
from pplatent._mcmc.users_distributions import UsersDistribution, UsersIndependence
from pplatent._mcmc.users_functions import UsersProposal
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Transition
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target

_BEST_ACCEPTANCE_IN_ONE_DIMENSION = 0.44
_BEST_ACCEPTANCE_IN_MANY = 0.234
_BUILT_IN = ("random_walk", "independence")
_SYMMETRIC = "symmetric"


class _Stepper(Struct):
    """x' = x + scale L noise."""

    state: ChainState
    gaussian: Gaussian
    scale: StepSize
    noise: Floats

    @kernel
    def run(self, rng: Generator, position: Floats, stats: Floats) -> float:
        state, noise, scale = self.state, self.noise, math.exp(self.scale.log_value)
        state.follow(position, stats)
        for i in range(len(noise)):
            noise[i] = scale * draws.normal(rng)
        self.gaussian.colour(noise, state.proposal)
        for i in range(len(noise)):
            state.proposal[i] += state.point[i]
        self.scale.update(state.decide(rng, state.try_proposal(stats), 0.0, position, stats))
        stats[STEP_SIZE] = scale
        return state.lp


class RandomWalk(AdaptiveMove):
    def __init__(self, adaptation: GaussianAdaptation, target_accept: float | None) -> None:
        super().__init__(adaptation)
        size = len(adaptation.state.point)
        extra = (_BEST_ACCEPTANCE_IN_ONE_DIMENSION - _BEST_ACCEPTANCE_IN_MANY) / size
        self._scale = StepSize(target_accept or _BEST_ACCEPTANCE_IN_MANY + extra, adapting=True)
        self._best_if_gaussian = 2.38 / math.sqrt(size)
        self._scale.restart(self._best_if_gaussian)
        stepper = _Stepper(adaptation.state, adaptation.gaussian, self._scale, np.zeros(size))
        self.transition = Transition.bind(_Stepper.run, stepper)

    def learn(self, positions: Floats, stats: Floats) -> None:
        super().learn(positions, stats)
        self._scale.restart(self._best_if_gaussian)

    def freeze(self, positions: Floats, stats: Floats) -> None:
        self._scale.freeze()

    @property
    def settings(self) -> dict[str, float]:
        return {"scale": self._scale.value}


class _IntegerStepper(Struct):
    """Each coordinate in turn moves up or down by 1 + floor(scale |noise|)."""

    state: ChainState
    scales: Floats
    adapting: bool

    @kernel
    def run(self, rng: Generator, position: Floats, stats: Floats) -> float:
        state, scales = self.state, self.scales
        state.follow(position, stats)
        for i in range(len(scales)):
            linalg.copy(state.point, state.proposal)
            leap = occasional_leap(rng)
            noise = leap * draws.normal(rng)
            state.proposal[i] += math.copysign(1.0 + np.floor(scales[i] * abs(noise)), noise)
            acceptance = state.decide(rng, state.try_proposal(stats), 0.0, position, stats)
            if self.adapting and leap == 1.0:
                growth = math.exp(0.2 * (acceptance - _BEST_ACCEPTANCE_IN_ONE_DIMENSION))
                scales[i] = max(scales[i] * growth, 0.7)  # some long steps, to cross gaps
        return state.lp


class IntegerWalk(Move):
    def __init__(self, state: ChainState) -> None:
        self._stepper = _IntegerStepper(state, np.ones(len(state.point)), adapting=True)
        self.transition = Transition.bind(_IntegerStepper.run, self._stepper)

    def freeze(self, positions: Floats, stats: Floats) -> None:
        self._stepper.poke("adapting", False)


class Independence(WithSliceWarmup):
    def __init__(self, adaptation: GaussianAdaptation) -> None:
        super().__init__(adaptation)
        proposer = IndependentProposer(adaptation.state, HeavyTailed.of(adaptation.gaussian), 2)
        self.transition = self.with_slices(
            Transition.bind(IndependentProposer.metropolis, proposer)
        )


@dataclass(frozen=True)
class MetropolisSampler(Sampler):
    name = "metropolis"
    may_keep_to_one_copy = True
    proposal: Any = "random_walk"
    proposal_logp: Any = None
    target_accept: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.proposal, str):
            one_of("proposal", self.proposal, _BUILT_IN)
        elif not self._has_function:
            UsersDistribution.check(self.proposal)
        if self._has_function != (callable(self.proposal_logp) or self.proposal_logp == _SYMMETRIC):
            raise TypeError(
                "A `proposal` that is a function, and no other, needs `proposal_logp`: either a "
                f'function (new, old) that gives log q(new | old), or "{_SYMMETRIC}".'
            )
        if self.target_accept is not None:
            number_between("target_accept", self.target_accept, 0, 1)
            if self.proposal != "random_walk":
                raise TypeError("`target_accept` tunes only the random walk. Leave it out.")

    @property
    def _has_function(self) -> bool:
        return callable(self.proposal) and not hasattr(self.proposal, "rvs")

    @property
    def works_on_values(self) -> bool:
        return not isinstance(self.proposal, str)

    def check(self, target: Target, names: tuple[str, ...]) -> None:
        if self.proposal == "independence":
            check_continuous(target, names, "The fitted independence proposal")
        elif self.proposal == "random_walk":
            check_entrywise(target, names)

    def plan(self, target: Target, names: tuple[str, ...], search: ModeSearch) -> Plan:
        makers: list[Callable[[], Move]] = []
        if self._has_function:
            kind = "user's proposal"
            logp = None if self.proposal_logp == _SYMMETRIC else self.proposal_logp
            makers += [partial(UsersProposal, target, names, self.proposal, logp), refresh(target)]
        elif self.works_on_values:
            kind, given = "user's proposal", UsersDistribution(target, names, self.proposal)
            makers += [partial(UsersIndependence, target, given), refresh(target)]
        elif self.proposal == "independence":
            kind = "independence proposal"
            makers.append(lambda: Independence(proposal_adaptation(target, names, search)))
        else:
            kind, whole = "random walk", tuple(n for n in names if n in target.space.discrete)
            if real := tuple(name for name in names if name not in whole):
                makers.append(
                    lambda: RandomWalk(adaptation(target, real, search), self.target_accept)
                )
            if whole:
                makers.append(lambda: IntegerWalk(state(target, whole, gradient=False)))
        return Plan(in_turn(makers), f"Metropolis-Hastings, {kind}", dict.fromkeys(names, kind))


class MetropolisHastings(Step):
    """Metropolis-Hastings, for `pm.sample(step=...)` or as the `method` of `pplatent.sample`.

    Parameters
    ----------
    vars, thin
        As for `Gibbs`.
    proposal
        "random_walk", whose scale and covariance adapt in warm-up; "independence", a heavy-tailed
        distribution fitted to the posterior; frozen SciPy distributions, as for `SIR`; or a
        function ``(point, rng)`` that returns new values as a conditional for `Gibbs` does.
    proposal_logp
        With a function as `proposal`: a function ``(new, old)`` of two points that returns
        log q(new | old) for the untransformed values, or "symmetric".
    target_accept
        For the random walk; by default from 0.44 for one coordinate to 0.234 for many.

    Notes
    -----
    In `pm.sample`, give a random walk a `thin` of about three times the number of coordinates.
    """

    name = "metropolis_hastings"

    def __init__(
        self,
        vars: Any = None,
        *,
        proposal: Any = "random_walk",
        proposal_logp: Callable[..., Any] | Literal["symmetric"] | None = None,
        target_accept: float | None = None,
        thin: int = 1,
        model: pm.Model | None = None,
        rng: Seed = None,
    ) -> None:
        sampler = MetropolisSampler(proposal, proposal_logp, target_accept)
        super().__init__(sampler, vars, model, thin, rng)
