"""What every sampler gives to `sample` and to the PyMC step."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from pplatent._arguments import quoted
from pplatent._findings import Finding
from pplatent._mcmc.adaptation import GaussianAdaptation
from pplatent._mcmc.confined import Confined
from pplatent._mcmc.moments import Moments
from pplatent._mcmc.moves import Cycle, Move
from pplatent._mcmc.state import ChainState, Refresh
from pplatent._model.symmetry import Symmetric
from pplatent._numerics.callbacks import Function
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target

# Past this many coordinates, a dense covariance costs more to learn and apply than it gains.
_MOST_DENSE = 300


@dataclass(frozen=True)
class Plan:
    """`make` gives each chain a fresh move; `updates` says what each variable gets.

    `pool_warmup` is shown all chains' moves once their warm-up has ended.
    """

    make: Callable[[], Move]
    description: str
    updates: dict[str, str]
    findings: list[Finding] = field(default_factory=list)
    pool_warmup: Callable[[list[Any]], None] | None = None


class Sampler(ABC):
    name: ClassVar[str]
    needs_gradient: ClassVar[bool] = False
    # Whether its own plan crosses between modes, and so needs no jumps added.
    crosses_modes: ClassVar[bool] = False
    # Whether it may use `proposal_adaptation`.
    may_keep_to_one_copy: ClassVar[bool] = False

    @property
    def works_on_values(self) -> bool:
        """Whether it needs the whole PyMC model, where a family's compiled density would not do."""
        return False

    def choose_coordinates(self, target: Target) -> None:
        """A continuous symmetry is left out, since no Gaussian fits a ring."""
        target.choose_coordinates(all_variables=self.works_on_values, identified=True)

    def check(self, target: Target, names: tuple[str, ...]) -> None:  # noqa: B027
        """Refuse, before any work, variables that this sampler cannot move."""

    @abstractmethod
    def plan(self, target: Target, names: tuple[str, ...], search: ModeSearch) -> Plan:
        """How to sample the named free variables given the others."""


def state(target: Target, names: tuple[str, ...], gradient: bool) -> ChainState:
    layout = target.space.layout
    return ChainState.of(target.space.density(gradient), layout.indices(names), layout.size)


def is_dense(target: Target, names: tuple[str, ...]) -> bool:
    return len(target.space.layout.indices(names)) <= _MOST_DENSE


def adaptation(
    target: Target,
    names: tuple[str, ...],
    search: ModeSearch,
    gradient: bool = False,
    dense: bool | None = None,
) -> GaussianAdaptation:
    """`gradient` says whether the move itself needs one."""
    if dense is None:
        # The mode's curvature needs no draws, and is worth its products where a gradient is dearer.
        is_cheap = gradient and 2 * target.space.layout.size**2 < target.evaluation_cost
        dense = is_dense(target, names) or (is_cheap and search.laplace is not None)
    return _adaptation_of(state(target, names, gradient), target, search, dense)


def _adaptation_of(
    own: ChainState, target: Target, search: ModeSearch, dense: bool
) -> GaussianAdaptation:
    at_mode = None
    if search.laplace is not None:
        covariance = search.laplace.covariance[np.ix_(own.indices, own.indices)]
        root = np.linalg.cholesky(covariance) if dense else np.sqrt(np.diag(covariance))
        at_mode = Moments(search.laplace.mean[own.indices], root)
    return GaussianAdaptation(own, at_mode, None if at_mode else target.space.scores(), dense)


def own_copy(target: Target, search: ModeSearch) -> Function | None:
    """The log indicator of the family's own domain around the best mode, if it has one."""
    mode = search.laplace if target.uses_family_density and search.symmetric else None
    return Symmetric.of(target.family).fundamental_domain(mode.mean) if mode else None


def proposal_adaptation(
    target: Target, names: tuple[str, ...], search: ModeSearch
) -> GaussianAdaptation:
    """For an independence proposal, which keeps to one symmetric copy if it has all variables."""
    own = state(target, names, gradient=False)
    is_whole = len(own.indices) == target.space.layout.size
    if is_whole and (domain := own_copy(target, search)) is not None:
        confined = Function.bind(Confined.log_density, Confined(own.density, domain))
        own = ChainState.of(confined, own.indices, len(own.indices))
    return _adaptation_of(own, target, search, is_dense(target, names))


def in_turn(makers: list[Callable[[], Move]]) -> Callable[[], Move]:
    return makers[0] if len(makers) == 1 else lambda: Cycle([make() for make in makers])


def refresh(target: Target) -> Callable[[], Move]:
    return lambda: Refresh(state(target, (), gradient=False))


def check_entrywise(target: Target, names: tuple[str, ...]) -> None:
    """Counts with a fixed total could never move one entry at a time."""
    discrete = (name for name in names if name in target.space.discrete)
    if joint := [name for name in discrete if target.model[name].owner.op.ndim_supp]:
        raise ValueError(
            f"The entries of {quoted(joint)} are discrete and tied to each other, so they need a "
            "move of your own: MetropolisHastings(proposal=...) or Gibbs(conditionals=...)."
        )


def check_continuous(target: Target, names: tuple[str, ...], sampler: str) -> None:
    if discrete := [name for name in names if name in target.space.discrete]:
        raise ValueError(
            f"{sampler} moves only continuous variables, and {quoted(discrete)} is discrete. "
            'Sum it out of the model, or use the method "gibbs".'
        )


def check_differentiable(target: Target, names: tuple[str, ...], sampler: str) -> None:
    check_continuous(target, names, sampler)
    if not target.space.has_gradient:
        raise ValueError(
            f"{sampler} needs the gradient of the model's density, which PyTensor cannot derive. "
            'Give the Op at fault a gradient, or use the method "metropolis".'
        )
