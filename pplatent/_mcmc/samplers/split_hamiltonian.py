"""Split Hamiltonian Monte Carlo (Shahbaba and others, 2014), for a nearly Gaussian posterior."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.random import Generator
from scipy.special import ndtr, ndtri

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._mcmc.adaptation import GaussianAdaptation
from pplatent._mcmc.gaussian import Gaussian, squared_norm
from pplatent._mcmc.moves import Move
from pplatent._mcmc.state import ChainState
from pplatent._mcmc.stats import ACCEPTANCE, STEP_SIZE
from pplatent._mcmc.tuner import FEWEST_DRAWS, Candidate, Thinning, correlation_in
from pplatent._numerics import draws
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Schedule, Transition
from pplatent._targets.laplace import Laplace

# A quarter turn gives an independent draw; a little more makes it antithetic.
_TURN = 0.65 * math.pi
_STEPS = np.arange(1, 33)
_KICKS = np.tan(0.5 * _TURN / _STEPS)
# Longer steps err by more than is foreseen, so they must promise to be this much cheaper.
_RISK = 1.2
# Sweeps reach tails and small modes that a fitted Gaussian does not, so no other move stops them.
_MOVES_FOR_EACH_SWEEP, _PASSES_FOR_THAT_SWEEP = 12, 3


class Integrator(Struct):
    """In whitened coordinates z, log p = -|z|^2 / 2 + r(z).

    The Gaussian part is followed exactly, as a rotation of (z, momentum), and only the remainder r
    is integrated by kicks. With one step this is a Langevin move. A trajectory that
    `is_cut_short` ends after its first step.
    """

    state: ChainState
    gaussian: Gaussian
    n_steps: int
    white: Floats
    momentum: Floats
    force: Floats
    is_cut_short: bool = False

    @kernel
    def run(self, rng: Generator, position: Floats, stats: Floats) -> float:
        state, gaussian = self.state, self.gaussian
        white, momentum, force = self.white, self.momentum, self.force
        state.follow(position, stats)
        gaussian.whiten(state.point, white)
        gaussian.whiten_gradient(state.gradient, force)
        for i in range(len(white)):
            momentum[i] = draws.normal(rng)
        kinetic, lp = 0.5 * squared_norm(momentum), state.lp
        angle = _TURN / self.n_steps * (0.85 + 0.3 * rng.random())
        cosine, sine, kick = math.cos(angle), math.sin(angle), math.tan(0.5 * angle)
        for _ in range(1 if self.is_cut_short else self.n_steps):
            for i in range(len(white)):
                pushed = momentum[i] + kick * (force[i] + white[i])
                momentum[i] = cosine * pushed - sine * white[i]
                white[i] = cosine * white[i] + sine * pushed
            gaussian.colour(white, state.proposal)
            for i in range(len(white)):
                state.proposal[i] += gaussian.mean[i]
            lp = state.try_proposal(stats)
            if lp == -math.inf:
                break
            gaussian.whiten_gradient(state.proposal_gradient, force)
            for i in range(len(white)):
                momentum[i] += kick * (force[i] + white[i])
        state.decide(rng, lp, kinetic - 0.5 * squared_norm(momentum), position, stats)
        stats[STEP_SIZE] = _TURN / self.n_steps
        return state.lp


class SplitHamiltonian(Candidate):
    """Each window sets the steps in a trajectory, and the tuner sets the trajectories in a draw."""

    def __init__(
        self, state: ChainState, gaussian: Gaussian, n_steps: int, pass_cost: float
    ) -> None:
        super().__init__(pass_cost)
        self._integrator = Integrator(state, gaussian, n_steps, *np.zeros((3, len(state.point))))
        self.transition = self._trajectory = Transition.bind(Integrator.run, self._integrator)
        self._settings: dict[str, float] = {}

    @property
    def n_steps(self) -> int:
        return int(self._integrator.peek("n_steps"))

    def _choose_steps(self, stats: Floats) -> None:
        """The energy error's sd goes as the squared kick, and acceptance is 2 Phi(-sd / 2)."""
        half_sd = -ndtri(np.clip(stats[:, ACCEPTANCE].mean(), 0.001, 0.995) / 2)
        acceptance = 2 * ndtr(-half_sd * (_KICKS / _KICKS[self.n_steps - 1]) ** 2)
        # Rejections come in runs, in the tails, so they are costlier than their mean suggests.
        costs = _STEPS * (2 / (acceptance**2 + 1e-9) - 1)
        self._integrator.poke(
            "n_steps", _STEPS[(costs * np.where(self.n_steps > _STEPS, _RISK, 1)).argmin()]
        )
        self.least_cost = float(costs.min())

    def _thinning(self, chains: Sequence[Self], most_repeats: int, tolerable: float) -> Thinning:
        steps = math.ceil(np.mean([chain.n_steps for chain in chains]))
        repeats = np.arange(1.0, np.clip(self.most_passes // steps, 1, most_repeats) + 1)
        passes = steps + _PASSES_FOR_THAT_SWEEP / _MOVES_FOR_EACH_SWEEP
        return Thinning.least(repeats, correlation_in(chains), passes, tolerable)._replace(
            steps=steps
        )

    def adopt(self, thinning: Thinning) -> None:
        self._integrator.poke("n_steps", thinning.steps)
        self._settings |= {"trajectories": thinning.repeats, "n_steps": thinning.steps}

    @property
    def settings(self) -> dict[str, float]:
        return self._settings


class AtMode(SplitHamiltonian):
    """The rival of a family's sweeps, about the Gaussian at the mode."""

    def __init__(self, state: ChainState, mode: Laplace, sweep: Move, pass_cost: float) -> None:
        super().__init__(
            state, Gaussian.of(mode.mean, np.linalg.cholesky(mode.covariance)), 2, pass_cost
        )
        self._sweep = sweep

    def learn(self, positions: Floats, stats: Floats) -> None:
        tried = self.n_steps
        if not self.least_cost:
            self._choose_steps(stats)
        if self.n_steps == tried and len(positions) >= FEWEST_DRAWS:
            self.windows = [positions]

    def thinning(self, chains: Sequence[Self]) -> Thinning:
        return self._thinning(chains, self.most_passes, 0.2)

    def adopt(self, thinning: Thinning) -> None:
        assert self._sweep.transition is not None
        schedule = Schedule.of([self._sweep.transition, self._trajectory])
        period = max(1, _MOVES_FOR_EACH_SWEEP // thinning.repeats)
        schedule.periods[0], schedule.repeats[1] = period, thinning.repeats
        self.transition, self._settings = (
            Transition.bind(Schedule.run, schedule),
            {"sweeps": 1 / period},
        )
        super().adopt(thinning)


class Adaptive(SplitHamiltonian):
    """About a Gaussian that warm-up fits. A `sweep` goes before each trajectory.

    The trajectories may be conditional on latents that it draws. Once the gradients have given the
    Gaussian, one more window judges the move, and the rest of warm-up takes single steps.
    """

    def __init__(
        self, adaptation: GaussianAdaptation, sweep: Move | None, pass_cost: float
    ) -> None:
        n_steps = 1 + round(len(adaptation.state.point) ** 0.25 / 2)
        super().__init__(adaptation.state, adaptation.gaussian, n_steps, pass_cost)
        self._adaptation, self._is_fitted = adaptation, False
        if sweep is not None and sweep.transition is not None:
            self.transition = Transition.bind(
                Schedule.run, Schedule.of([sweep.transition, self._trajectory])
            )

    def learn(self, positions: Floats, stats: Floats) -> None:
        if self.windows:
            return
        tried = self.n_steps
        self._choose_steps(stats)
        if not self._is_fitted:
            self._is_fitted = self._adaptation.regress(positions)
            if not self._is_fitted:
                self._adaptation.learn(positions)
        elif self.n_steps == tried and len(positions) >= FEWEST_DRAWS:
            self.windows = [positions]
            self._integrator.poke("is_cut_short", True)

    def freeze(self, positions: Floats, stats: Floats) -> None:
        self.windows = self.windows or [positions]
        self._integrator.poke("is_cut_short", False)

    def thinning(self, chains: Sequence[Self]) -> Thinning:
        """Trajectories are dear, so more correlation is left than sweeps leave."""
        return self._thinning(chains, _MOVES_FOR_EACH_SWEEP, 0.45)

    def adopt(self, thinning: Thinning) -> None:
        assert self.transition is not None
        schedule = Schedule.of([self.transition])
        schedule.repeats[0] = thinning.repeats
        self.transition = Transition.bind(Schedule.run, schedule)
        super().adopt(thinning)
