"""Iterated sampling-importance-resampling."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from pplatent._arguments import whole_number
from pplatent._mcmc.independent import Resampling
from pplatent._samplers.sampler import (
    Plan,
    Sampler,
    check_continuous,
    in_turn,
    proposal_learner,
    refresh,
)
from pplatent._samplers.users_distributions import UsersDistribution, UsersResampling
from pplatent._targets.survey import Survey
from pplatent._targets.target import Target

_CANDIDATES_FOR_USERS_PROPOSAL = 32
_MOST_CANDIDATES = 100_000  # Ctrl-C cannot stop a transition


@dataclass(frozen=True)
class SIRSampler(Sampler):
    name = "sir"
    n_candidates: int | None = None
    proposal: Any = None

    def __post_init__(self) -> None:
        if self.n_candidates is not None:
            whole_number("n_candidates", self.n_candidates, 2, _MOST_CANDIDATES)
        if self.proposal is not None:
            UsersDistribution.check(self.proposal)

    @property
    def works_on_values(self) -> bool:
        return self.proposal is not None

    def check(self, target: Target, names: tuple[str, ...]) -> None:
        if self.proposal is None:
            check_continuous(target, names, "SIR's fitted proposal")

    def plan(self, target: Target, names: tuple[str, ...], survey: Survey) -> Plan:
        updates = dict.fromkeys(names, "resampling")
        if self.proposal is None:
            return Plan(
                lambda: Resampling(proposal_learner(target, names, survey), self.n_candidates),
                "iterated SIR, fitted heavy-tailed proposal",
                updates,
            )
        given = UsersDistribution(target, names, self.proposal)
        count = self.n_candidates or _CANDIDATES_FOR_USERS_PROPOSAL
        make = in_turn([partial(UsersResampling, target, given, count), refresh(target)])
        return Plan(make, "iterated SIR, user's proposal", updates)
