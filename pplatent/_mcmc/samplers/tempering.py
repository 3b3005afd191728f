"""Parallel tempering from the prior, and from Gaussians fitted to the modes, with jumps beside it.

The two ladders meet at the chain, as in Surjanovic, Syed, Bouchard-Côté and Campbell (2022). The
prior's finds modes that nobody knew of, and the fitted one weighs the known ones in few rungs.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import pymc as pm

from pplatent._arguments import Seed, one_of, quoted
from pplatent._findings import note, problem
from pplatent._mcmc.adaptation import GaussianAdaptation, Slice
from pplatent._mcmc.exploration import Exploration, can_explore, explore
from pplatent._mcmc.gaussian_mixture import GaussianMixture
from pplatent._mcmc.hamiltonian import AdaptiveHamiltonian, Hamiltonian
from pplatent._mcmc.jump import Jump
from pplatent._mcmc.ladder import MOST_RUNGS, Ladder, Path, WithLadders
from pplatent._mcmc.local_moves import LocalMoves, can_split_and_merge, has_sweeps, local_passes
from pplatent._mcmc.moments import Moments
from pplatent._mcmc.moves import Cycle, Move
from pplatent._mcmc.sampler import Plan, Sampler, check_entrywise, refresh
from pplatent._mcmc.slice import IntegerSlice
from pplatent._mcmc.state import ChainState
from pplatent._mcmc.step import Step
from pplatent._model.capabilities import AutoMove
from pplatent._numerics.callbacks import Function, Transition
from pplatent._pymc.bridge import improper_priors
from pplatent._results.convergence import FITTED, ORIGINS, PRIOR
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target

_STEPS_ON_A_RUNG, _EVALUATIONS_IN_A_SLICE = 8, 6
_FIRST_BETAS = np.array([0, *np.geomspace(1e-5, 1, 12)])
_JUMPS = 2


@dataclass(frozen=True)
class TemperingSampler(Sampler):
    name: ClassVar[str] = "tempering"
    crosses_modes: ClassVar[bool] = True
    reference: Literal["both", "fitted", "prior"] = "both"

    def __post_init__(self) -> None:
        one_of("reference", self.reference, ("both", FITTED, PRIOR))

    def references(self, target: Target, found: Exploration | None) -> tuple[str, ...]:
        return (FITTED, PRIOR) if self.reference == "both" else (self.reference,)

    def choose_coordinates(self, target: Target) -> None:
        is_slow = target.sweep_traits.auto_move is AutoMove.MARGINAL
        target.choose_coordinates(identified=True, roots=is_slow)

    def check(self, target: Target, names: tuple[str, ...]) -> None:
        if others := [name for name in target.space.layout.shapes if name not in names]:
            raise ValueError(
                f"Tempering swaps whole states, so it cannot leave {quoted(others)} to another "
                "step. Make it for all variables."
            )
        check_entrywise(target, names)

    def plan(self, target: Target, names: tuple[str, ...], search: ModeSearch) -> Plan:
        can_fit = can_explore(target, search)
        found = explore(target, search, np.random.default_rng(0)) if can_fit else None
        return self.across(target, search, found)

    def passes(self, target: Target, found: Exploration | None) -> float:
        """Roughly, the evaluations in one transition."""
        barriers: dict[str, float] = {
            FITTED: found.barrier if found else 0,
            PRIOR: 2 * target.space.layout.size**0.5,
        }
        rungs = 2 * sum(barriers[name] for name in self.references(target, found))
        if target.space.discrete or not target.space.has_gradient:
            return (1 + rungs) * _EVALUATIONS_IN_A_SLICE * target.space.layout.size
        return local_passes(target) + _JUMPS + _STEPS_ON_A_RUNG * rungs

    def overhead(self, target: Target, found: Exploration | None) -> float:
        """What an evaluation costs with the Gaussians' algebra, over what it costs alone."""
        size, n_modes = target.space.layout.size, len(found.modes) if found else 0
        if references := self.references(target, found):
            return 1.3 + size**2 * (0.5 + n_modes * (FITTED in references)) / target.evaluation_cost
        if has_sweeps(target):
            return 1.1 + size**2 * n_modes / (24 * target.evaluation_cost)
        return 1.5 + size**2 * (0.5 + n_modes / 8) / target.evaluation_cost

    def across(self, target: Target, search: ModeSearch, found: Exploration | None) -> Plan:
        local, obstacles = LocalMoves(target, search), self._obstacles(target, found)
        used = [name for name in self.references(target, found) if name not in obstacles]
        if obstacles and not used:
            raise ValueError(
                f"Tempering has no reference to start from: {'; and '.join(obstacles.values())}. "
                'Give proper priors, and leave `reference` at "both".'
            )
        n_modes = len(found.modes) if found else 1

        def make() -> Move:
            ladders = [Ladder(_from_prior(target, local))] if PRIOR in used else []
            last: list[Move] = [*ladders] or [refresh(target)()]  # which gives the log density
            if found is None:
                return WithLadders([*local.adaptive(), *last], ladders)
            inner: list[Move] = []
            if local.uses_trajectories:
                inner.append(Hamiltonian(found.state(True), found.mixture, local.most_steps))
            if n_modes > 1:
                own = found.state(gradient=False)
                inner += [Jump(own, found.mixture, waits=False) for _ in range(_JUMPS)]
            fitted = [Ladder(_from_fitted(found, local))] if FITTED in used else []
            moves = [make() for make in local.sweeps]
            moves += [found.within_domain(inner + fitted)] if inner or fitted else []
            return WithLadders([*moves, *last], fitted + ladders)

        parts = ["Gibbs"] * bool(local.sweeps) + ["Hamiltonian moves"] * local.uses_trajectories
        parts += ["split and merge moves"] * can_split_and_merge(target)
        parts += [f"jumps between {n_modes} regions"] * (n_modes > 1)
        parts += [f"tempering from {' and '.join(ORIGINS[name] for name in used)}"] * bool(used)
        notes = [
            note(f"Tempering could not start from {ORIGINS[name]}, because {reason}.")
            for name, reason in obstacles.items()
        ]
        if search.is_rugged and PRIOR not in used:
            text = "The search kept finding modes. Only tempering from a proper prior could tell"
            notes.append(problem(f"{text} whether the draws miss any."))
        return Plan(make, ", ".join(parts), local.updates, notes)

    def _obstacles(self, target: Target, found: Exploration | None) -> dict[str, str]:
        obstacles = dict[str, str]()
        if found is None:
            obstacles[FITTED] = "no Gaussians describe this posterior's modes"
        if flat := improper_priors(target.model):
            obstacles[PRIOR] = f"the prior of {quoted(flat)} is improper"
        return {
            name: obstacles[name] for name in self.references(target, found) if name in obstacles
        }


@dataclass(frozen=True)
class JumpSampler(TemperingSampler):
    """The same moves with no ladder, which `"auto"` tries first."""

    name: ClassVar[str] = "auto"

    def references(self, target: Target, found: Exploration | None) -> tuple[str, ...]:
        return ()


def _whole(density: Function, size: int) -> ChainState:
    return ChainState.of(density, np.arange(size), size)


def _slices(density: Function, indices: np.ndarray, size: int, at: Moments | None) -> Slice:
    dense = at is not None and at.root.ndim == 2
    return Slice(GaussianAdaptation(ChainState.of(density, indices, size), at, None, dense))


def _from_fitted(found: Exploration, local: LocalMoves) -> Path:
    mixture, size, gradient = found.mixture, found.size, local.has_gradient

    def rung_move(beta: float, density: Function, nearest: Any) -> Move:
        if beta == 0:
            independent = Move()
            independent.transition = Transition.bind(GaussianMixture.draw, mixture.for_thread())
            return independent
        if not gradient:
            return _slices(density, np.arange(size), size, found.modes[0].gaussian)
        move = Hamiltonian(_whole(density, size), mixture, _STEPS_ON_A_RUNG)
        if isinstance(nearest, Hamiltonian):
            move.take_tuning_of(nearest)
        return move

    ends, for_moves = ((mixture.density(g), found.density(g)) for g in (False, gradient))
    copies = found.folding.log_copies if found.folding else 0.0
    betas = np.linspace(0, 1, min(2 + math.ceil(2 * found.barrier), MOST_RUNGS // 4))
    return Path(FITTED, ends, for_moves, size * gradient, betas, rung_move, False, copies)


def _from_prior(target: Target, local: LocalMoves) -> Path:
    space, size, gradient = target.space, target.space.layout.size, local.has_gradient
    whole = space.layout.indices(space.discrete)
    real = np.setdiff1d(np.arange(size), whole)

    def rung_move(beta: float, density: Function, nearest: Any) -> Move:
        if not gradient:
            moves: list[Move] = [_slices(density, real, size, None)] if len(real) else []
            moves += [IntegerSlice(ChainState.of(density, whole, size))] if len(whole) else []
            return Cycle(moves)
        move = AdaptiveHamiltonian(_whole(density, size), local.first_metric, _STEPS_ON_A_RUNG)
        if nearest is not None:
            move.take_tuning_of(nearest)
        return move

    ends, for_moves = ((space.prior_density(g), space.density(g)) for g in (False, gradient))
    return Path(PRIOR, ends, for_moves, size * gradient, _FIRST_BETAS, rung_move, gradient)


class Tempering(Step):
    """Parallel tempering, for `pm.sample(step=...)` or as the `method` of `pplatent.sample`.

    Each chain has ladders of flatter densities below it, whose states it can take over, and jumps
    between the modes that are known. Warm-up chooses the ladders. It moves all variables.

    Parameters
    ----------
    reference
        Where the ladders start: "prior", which can find new modes; "fitted", a Gaussian for each
        known mode, which needs far fewer rungs; or "both".
    thin
        As for `Gibbs`.

    Notes
    -----
    A ladder has up to 100 `rungs`. Its `barrier` is about half the rungs that it needs, and its
    `log_ratio` is the log of the ratio of its two ends' integrals, with an `error`. An improper
    prior leaves only the fitted ladder, and a `pm.Potential` counts as likelihood.
    """

    name = "tempering"

    def __init__(
        self,
        vars: Any = None,
        *,
        reference: Literal["both", "fitted", "prior"] = "both",
        thin: int = 1,
        model: pm.Model | None = None,
        rng: Seed = None,
    ) -> None:
        super().__init__(TemperingSampler(reference), vars, model, thin, rng)
