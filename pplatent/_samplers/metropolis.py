"""Metropolis-Hastings with each kind of proposal."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pplatent._arguments import number_between, one_of
from pplatent._mcmc.independent import Independence
from pplatent._mcmc.moves import Move
from pplatent._mcmc.random_walk import IntegerWalk, RandomWalk
from pplatent._samplers.sampler import (
    Plan,
    Sampler,
    check_continuous,
    check_entrywise,
    in_turn,
    learner,
    proposal_learner,
    refresh,
    walker,
)
from pplatent._samplers.users_distributions import UsersDistribution, UsersIndependence
from pplatent._samplers.users_functions import UsersProposal
from pplatent._targets.survey import Survey
from pplatent._targets.target import Target

_BUILT_IN = ("random_walk", "independence")
_SYMMETRIC = "symmetric"


@dataclass(frozen=True)
class MetropolisSampler(Sampler):
    name = "metropolis"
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

    def plan(self, target: Target, names: tuple[str, ...], survey: Survey) -> Plan:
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
            makers.append(lambda: Independence(proposal_learner(target, names, survey)))
        else:
            kind, whole = "random walk", tuple(n for n in names if n in target.space.discrete)
            if real := tuple(name for name in names if name not in whole):
                makers.append(lambda: RandomWalk(learner(target, real, survey), self.target_accept))
            if whole:
                makers.append(lambda: IntegerWalk(walker(target, whole, gradient=False)))
        return Plan(in_turn(makers), f"Metropolis-Hastings, {kind}", dict.fromkeys(names, kind))
