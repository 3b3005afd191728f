"""Iterated sampling-importance-resampling."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pymc as pm

from pplatent._arguments import Seed, whole_number
from pplatent._mcmc.adaptation import GaussianAdaptation, WithSliceWarmup
from pplatent._mcmc.independent import (
    FIRST_CANDIDATES,
    HeavyTailed,
    IndependentProposer,
    candidates_needed,
)
from pplatent._mcmc.sampler import (
    Plan,
    Sampler,
    check_continuous,
    in_turn,
    proposal_adaptation,
    refresh,
)
from pplatent._mcmc.step import Step
from pplatent._mcmc.users_distributions import UsersDistribution, UsersResampling
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Transition
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target

_CANDIDATES_FOR_USERS_PROPOSAL = 32
_MOST_CANDIDATES = 100_000  # Ctrl-C cannot stop a transition


class Resampling(WithSliceWarmup):
    """With no `n_candidates` given, warm-up finds how many keep the chain moving."""

    def __init__(self, adaptation: GaussianAdaptation, n_candidates: int | None) -> None:
        super().__init__(adaptation)
        self._fixed, proposal = n_candidates is not None, HeavyTailed.of(adaptation.gaussian)
        self._proposer = IndependentProposer(
            adaptation.state, proposal, n_candidates or FIRST_CANDIDATES
        )
        self.transition = self.with_slices(
            Transition.bind(IndependentProposer.resample, self._proposer)
        )

    def learn(self, positions: Floats, stats: Floats) -> None:
        super().learn(positions, stats)
        self._count_candidates(stats)

    def freeze(self, positions: Floats, stats: Floats) -> None:
        super().freeze(positions, stats)
        self._count_candidates(stats)

    def _count_candidates(self, stats: Floats) -> None:
        if len(stats) and not self._fixed:
            tried = int(self._proposer.peek("n_candidates"))
            self._proposer.poke("n_candidates", candidates_needed(tried, stats))

    @property
    def settings(self) -> dict[str, float]:
        return {"n_candidates": int(self._proposer.peek("n_candidates"))}


@dataclass(frozen=True)
class SIRSampler(Sampler):
    name = "sir"
    may_keep_to_one_copy = True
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

    def plan(self, target: Target, names: tuple[str, ...], search: ModeSearch) -> Plan:
        updates = dict.fromkeys(names, "resampling")
        if self.proposal is None:
            return Plan(
                lambda: Resampling(proposal_adaptation(target, names, search), self.n_candidates),
                "iterated SIR, fitted heavy-tailed proposal",
                updates,
            )
        given = UsersDistribution(target, names, self.proposal)
        count = self.n_candidates or _CANDIDATES_FOR_USERS_PROPOSAL
        make = in_turn([partial(UsersResampling, target, given, count), refresh(target)])
        return Plan(make, "iterated SIR, user's proposal", updates)


class SIR(Step):
    """Iterated sampling-importance-resampling, for `pm.sample` or `pplatent.sample`.

    Each transition chooses among the current point and new candidates by importance weight, which
    makes the chain exact. The statistic `weight_ess` is the weights' effective number.

    Parameters
    ----------
    vars, thin
        As for `Gibbs`.
    n_candidates
        Counting the current point. By default warm-up picks 8 to 256, or it is 32 for your own
        proposal.
    proposal
        By default a heavy-tailed distribution fitted to the posterior. Or a dict of frozen SciPy
        distributions by variable, for the untransformed values; or one such distribution for all
        the values laid end to end, in the model's order.

    Notes
    -----
    Your own proposal must cover the posterior's support.
    """

    name = "sir"

    def __init__(
        self,
        vars: Any = None,
        *,
        n_candidates: int | None = None,
        proposal: Any = None,
        thin: int = 1,
        model: pm.Model | None = None,
        rng: Seed = None,
    ) -> None:
        super().__init__(SIRSampler(n_candidates, proposal), vars, model, thin, rng)
