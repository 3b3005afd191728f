"""Langevin dynamics, with Metropolis's correction or without it."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pymc as pm
from numpy.random import Generator

from pplatent._arguments import Seed, number_between, one_of
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._mcmc.adaptation import GaussianAdaptation
from pplatent._mcmc.gaussian import Gaussian, squared_norm
from pplatent._mcmc.moves import Move
from pplatent._mcmc.sampler import Plan, Sampler, adaptation, check_differentiable, is_dense
from pplatent._mcmc.state import ChainState
from pplatent._mcmc.stats import ACCEPTANCE, BIASED, PROPOSALS, STEP_SIZE
from pplatent._mcmc.step import Step
from pplatent._mcmc.step_size import StepSize
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Transition
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target

# Without the correction, a step of this share of a variance inflates that variance by 5%.
_UNADJUSTED_SHARE = 0.1
# An unadjusted chain has blown up once it falls this far for each coordinate, or cannot move.
_FATAL_FALL = 1e5
_FATAL_REJECTIONS = 100
# In standard deviations of the noise, for each coordinate.
_LONGEST_DRIFT = 2.0


class Dynamics(Struct):
    """x' = x + step L force(x) + sqrt(2 step) L noise, where force = L' score.

    If `tamed`, the force is clipped. Where it grows without bound, as beside a wall, the way back
    would otherwise be so unlikely that an adjusted chain never went there.
    """

    gaussian: Gaussian
    step: StepSize
    adjusted: bool
    tamed: bool
    scratch: Floats

    @kernel
    def force(self, gradient: Floats, out: Floats) -> None:
        """None where the gradient is not finite: rejecting such points would leave them out."""
        self.gaussian.whiten_gradient(gradient, out)
        if self.adjusted and not math.isfinite(squared_norm(out)):
            linalg.fill(out, 0.0)
        if self.tamed:
            most = _LONGEST_DRIFT * math.sqrt(2.0 / math.exp(self.step.log_value))
            for i in range(len(out)):
                out[i] = min(max(out[i], -most), most)

    @kernel
    def propose(
        self, rng: Generator, point: Floats, force: Floats, noise: Floats, out: Floats
    ) -> None:
        """Fills `noise` too."""
        step, scratch = math.exp(self.step.log_value), self.scratch
        for i in range(len(noise)):
            noise[i] = draws.normal(rng)
            scratch[i] = step * force[i] + math.sqrt(2.0 * step) * noise[i]
        self.gaussian.colour(scratch, out)
        for i in range(len(noise)):
            out[i] += point[i]

    @kernel
    def correction(self, force: Floats, noise: Floats, new_gradient: Floats) -> float:
        """Hastings's, from the noise that would undo the move: -(noise + sqrt(step / 2) forces)."""
        step, new_force, total = math.exp(self.step.log_value), self.scratch, 0.0
        self.force(new_gradient, new_force)
        for i in range(len(noise)):
            back = noise[i] + math.sqrt(0.5 * step) * (force[i] + new_force[i])
            total += 0.5 * (noise[i] ** 2 - back**2)
        return total


class _Diffuser(Struct):
    state: ChainState
    dynamics: Dynamics
    noise: Floats
    force: Floats
    highest: float = -math.inf
    rejections: int = 0
    blown_up: bool = False

    @kernel
    def run(self, rng: Generator, position: Floats, stats: Floats) -> float:
        if self.blown_up:
            return math.nan
        state, dynamics, noise, force = self.state, self.dynamics, self.noise, self.force
        stats[STEP_SIZE] = math.exp(dynamics.step.log_value)
        state.follow(position, stats)
        dynamics.force(state.gradient, force)
        dynamics.propose(rng, state.point, force, noise, state.proposal)
        lp = state.try_proposal(stats)
        if not dynamics.adjusted:
            return self._take(lp, position, stats)
        correction = dynamics.correction(force, noise, state.proposal_gradient)
        dynamics.step.update(state.decide(rng, lp, correction, position, stats))
        return state.lp

    @kernel
    def _take(self, lp: float, position: Floats, stats: Floats) -> float:
        """Accept any point of positive density."""
        state = self.state
        self.highest = max(self.highest, state.lp)
        self.rejections = self.rejections + 1 if lp == -math.inf else 0
        if not self.rejections:
            state.accept(lp, position)
            stats[ACCEPTANCE] += 1
        stats[PROPOSALS] += 1
        stats[BIASED] = 1
        fall = (self.highest - state.lp) / len(state.point)
        if fall > _FATAL_FALL or self.rejections > _FATAL_REJECTIONS:
            self.blown_up = True
            linalg.fill(position, math.nan)
        return state.lp


class LangevinMove(Move):
    def __init__(
        self,
        adaptation: GaussianAdaptation,
        preconditioned: bool,
        adjusted: bool,
        step_size: float | None,
        target_accept: float,
        tamed: bool = False,
    ) -> None:
        size = len(adaptation.state.point)
        self._adaptation, self._preconditioned = adaptation, preconditioned
        self._given, self._adjusted = step_size, adjusted
        self._step = StepSize(target_accept, adapting=adjusted and step_size is None)
        shape = (
            adaptation.gaussian if preconditioned else Gaussian.of(np.zeros(size), np.ones(size))
        )
        dynamics = Dynamics(shape, self._step, adjusted, tamed, np.zeros(size))
        self._diffuser = _Diffuser(adaptation.state, dynamics, np.zeros(size), np.zeros(size))
        self.transition = Transition.bind(_Diffuser.run, self._diffuser)

    def _restart(self) -> None:
        if self._given is not None:
            self._step.restart(self._given)
            return
        narrowest = 1.0 if self._preconditioned else self._adaptation.gaussian.least_variance()
        best_if_gaussian = 1.36 / len(self._adaptation.state.point) ** (1 / 3)
        self._step.restart(narrowest * (best_if_gaussian if self._adjusted else _UNADJUSTED_SHARE))

    def begin(self, rng: Generator, position: Floats, may_move: bool) -> None:
        if self._preconditioned or self._given is None:
            self._adaptation.begin(rng, position, may_move)
        self._restart()

    def learn(self, positions: Floats, stats: Floats) -> None:
        if self._adjusted and self._preconditioned:  # biased draws would feed their own bias
            self._adaptation.learn(positions)
            self._restart()

    def freeze(self, positions: Floats, stats: Floats) -> None:
        self._step.freeze()

    def check(self, position: Floats) -> None:
        if self._diffuser.peek("blown_up"):
            raise FloatingPointError(
                f"Unadjusted Langevin blew up at step_size={self._step.value:.6g}. It is stable "
                "only below twice the posterior's smallest variance. Lower `step_size`, or set "
                "adjusted=True."
            )

    @property
    def settings(self) -> dict[str, float]:
        return {"step_size": self._step.value}


@dataclass(frozen=True)
class LangevinSampler(Sampler):
    name = "langevin"
    needs_gradient = True
    step_size: float | None = None
    adjusted: bool = True
    preconditioner: str = "auto"
    target_accept: float = 0.574

    def __post_init__(self) -> None:
        if self.step_size is not None:
            number_between("step_size", self.step_size, 0, math.inf)
        if self.adjusted not in (True, False):
            raise TypeError(f"`adjusted` must be True or False, not {self.adjusted!r}.")
        one_of("preconditioner", self.preconditioner, ("auto", "dense", "diag", "none"))
        number_between("target_accept", self.target_accept, 0, 1)

    def check(self, target: Target, names: tuple[str, ...]) -> None:
        check_differentiable(target, names, "Langevin")

    def plan(self, target: Target, names: tuple[str, ...], search: ModeSearch) -> Plan:
        shape, by_size = self.preconditioner, "dense" if is_dense(target, names) else "diag"
        if shape == "auto":
            shape = by_size if self.adjusted else "none"
        dense = (by_size if shape == "none" else shape) == "dense"

        def make() -> LangevinMove:
            fitted = adaptation(target, names, search, gradient=True, dense=dense)
            return LangevinMove(
                fitted, shape != "none", self.adjusted, self.step_size, self.target_accept
            )

        kind = "Metropolis-adjusted Langevin" if self.adjusted else "unadjusted Langevin (biased)"
        return Plan(make, f"{kind}, preconditioner {shape}", dict.fromkeys(names, kind))


class Langevin(Step):
    """Langevin sampling, for `pm.sample(step=...)` or as the `method` of `pplatent.sample`.

    It proposes ``x + step_size * C @ score(x) + sqrt(2 * step_size * C) @ noise`` on the
    transformed variables, where C is the preconditioner.

    Parameters
    ----------
    vars, thin
        As for `Gibbs`.
    step_size
        By default it adapts in warm-up; unadjusted, it is a tenth of the smallest variance.
    adjusted
        False leaves out Metropolis's correction, so the draws are biased, and marked so.
    preconditioner
        "dense", "diag" or "none". "auto" is dense up to 300 coordinates, and none if unadjusted.

    Notes
    -----
    Unadjusted, a Gaussian's variance v becomes v / (1 - step_size / (2 v)), however long the chain
    runs. From `step_size = 2 v` it is unstable, and raises a `FloatingPointError` if it blows up.
    """

    name = "langevin"

    def __init__(
        self,
        vars: Any = None,
        *,
        step_size: float | None = None,
        adjusted: bool = True,
        preconditioner: Literal["auto", "dense", "diag", "none"] = "auto",
        target_accept: float = 0.574,
        thin: int = 1,
        model: pm.Model | None = None,
        rng: Seed = None,
    ) -> None:
        sampler = LangevinSampler(step_size, adjusted, preconditioner, target_accept)
        super().__init__(sampler, vars, model, thin, rng)
