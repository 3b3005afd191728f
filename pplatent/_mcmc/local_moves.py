"""The moves that explore one mode, on any model: beside jumps and swaps, and in pilot chains."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from pplatent._mcmc.hamiltonian import AdaptiveHamiltonian
from pplatent._mcmc.moments import Moments
from pplatent._mcmc.moves import Cycle, Move
from pplatent._mcmc.sampler import state
from pplatent._mcmc.samplers.gibbs import GibbsSampler
from pplatent._mcmc.samplers.overrelaxed import OverrelaxedSweeps
from pplatent._mcmc.sweep import ConjugateSweep
from pplatent._mcmc.tuner import Thinning
from pplatent._model.capabilities import AutoMove, Sweeping
from pplatent._numerics.arrays import Floats
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target

# Sweeps in a transition: alone, and before each of its two splits and merges.
_SWEEPS, _SWEEPS_BETWEEN = 9, 3
# A trajectory's most steps, beside sweeps and alone.
_STEPS = 6, 24
# The most coordinates for a dense metric, without a mode's curvature to begin from and with it.
_MOST_DENSE = 80, 200
# Past this many coordinates, a trajectory adds too little to a full set of sweeps.
_MOST_BESIDE_SWEEPS = 150


def _sweeps(target: Target, names: tuple[str, ...], splits: bool) -> Move:
    sweeps, move = OverrelaxedSweeps(target, names, 1.0), Move()
    collapsed = (
        ConjugateSweep.with_split_and_merge(target, names, moves_all=True) if splits else None
    )
    sweeps.adopt(Thinning(_SWEEPS_BETWEEN if collapsed else _SWEEPS, 1.0))
    move.transition = sweeps.transition
    return Cycle([move, collapsed] * 2) if collapsed else move


def has_sweeps(target: Target) -> bool:
    """Whether the model's family has conjugate updates that are worth their cost."""
    traits, reading = target.sweep_traits, target.reading
    is_worth_it = traits.auto_move in (AutoMove.SWEEPS, AutoMove.HAMILTONIAN_WITH_SWEEPS)
    return bool(is_worth_it and reading and reading.conjugate and not traits.why_unavailable)


def can_split_and_merge(target: Target) -> bool:
    if target.reading is None or not has_sweeps(target):
        return False
    return Sweeping.of(target.family).split_and_merge(target.reading.conjugate) is not None


def local_passes(target: Target) -> float:
    """Roughly, the evaluations in one transition."""
    return _SWEEPS + 6 + 9 * can_split_and_merge(target)


class LocalMoves:
    """Conjugate `sweeps` where they pay, and Hamiltonian moves; or else Gibbs with slices alone."""

    def __init__(self, target: Target, search: ModeSearch, splits: bool = True) -> None:
        self._target, self._search, space = target, search, target.space
        self.names, family = tuple(space.layout.shapes), target.marginal
        self.has_gradient = not space.discrete and space.has_gradient
        self.sweeps: list[Callable[[], Move]] = []
        self.updates = dict.fromkeys(self.names, "hamiltonian")
        needs_gibbs = not target.uses_family_density and (
            search.relabellings_matter or (family is not None and family.has_explicit_latents)
        )
        if needs_gibbs or not self.has_gradient:
            GibbsSampler().check(target, self.names)
            plan = GibbsSampler().plan(target, self.names, search)
            self.sweeps, self.updates = [plan.make], plan.updates
        elif target.reading and has_sweeps(target):
            self.sweeps = [partial(_sweeps, target, target.reading.conjugate, splits)]
            self.updates |= dict.fromkeys(target.reading.conjugate, "conjugate")
        self.most_steps = _STEPS[not self.sweeps]
        sweeps_suffice = bool(self.sweeps) and (
            needs_gibbs or (target.uses_family_density and space.layout.size > _MOST_BESIDE_SWEEPS)
        )
        self.uses_trajectories = self.has_gradient and not sweeps_suffice

    @cached_property
    def first_metric(self) -> Moments:
        """From the curvature at the mode, or else from the gradient's size near the centre."""
        search, size = self._search, self._target.space.layout.size
        dense = size <= _MOST_DENSE[search.laplace is not None]
        if search.laplace is not None:
            if dense:
                return Moments(search.centre, np.linalg.cholesky(search.laplace.covariance))
            return Moments(search.centre, np.diag(search.laplace.precision) ** -0.5)
        sd: Floats = np.ones(size)
        if self.has_gradient:
            near = search.centre + np.random.default_rng(0).normal(0, 1e-3, (2, size))
            gradients = self._target.space.density(gradient=True).map(near, size)[1]
            sd = np.nan_to_num(1 + np.abs(gradients[0] - gradients[1]) / 1e-3, nan=1.0) ** -0.5
        return Moments(search.centre, np.diag(sd) if dense else sd)

    def adaptive(self) -> list[Move]:
        """For a chain that has no fitted Gaussians to go by."""
        moves = [make() for make in self.sweeps]
        if self.uses_trajectories:
            own = state(self._target, self.names, gradient=True)
            moves.append(AdaptiveHamiltonian(own, self.first_metric, self.most_steps))
        return moves
