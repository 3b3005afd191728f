"""The fitted proposal that independence Metropolis-Hastings and SIR share."""

import math

import numpy as np
from numpy.random import Generator

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._mcmc.gaussian import Gaussian, squared_norm
from pplatent._mcmc.state import ChainState
from pplatent._mcmc.stats import ACCEPTANCE, PROPOSALS, RESAMPLINGS, WEIGHT_ESS
from pplatent._numerics import draws
from pplatent._numerics.arrays import Floats

_CAUCHY_SHARE, _AXIS_SHARE = 0.1, 0.3
FIRST_CANDIDATES = 16
_CANDIDATES = 8, 256
_TOLERABLE_STAYING = 0.15


class HeavyTailed(Struct):
    """The fitted Gaussian, widened into a mixture of three kinds of Student distribution.

    Most draws come from a light one, whose radii match the Gaussian's in any dimension. Others come
    from a Cauchy, which bounds the importance weights far out; or from a t for each coordinate
    apart, since a variance's tail runs along one axis, where a round density has next to no mass.
    """

    gaussian: Gaussian
    freedom: float
    axis_freedom: float
    constants: Floats
    white: Floats

    @classmethod
    def of(cls, gaussian: Gaussian) -> "HeavyTailed":
        def constant(nu: float, size: int) -> float:
            return math.lgamma((nu + size) / 2) - math.lgamma(nu / 2) - size * math.log(nu) / 2

        size = len(gaussian.mean)
        freedom, axis_freedom = 8.0 + 3 * size, 1 + math.sqrt(size)
        constants = np.log([1 - _CAUCHY_SHARE - _AXIS_SHARE, _CAUCHY_SHARE, _AXIS_SHARE])
        constants += constant(freedom, size), constant(1, size), size * constant(axis_freedom, 1)
        return cls(gaussian, freedom, axis_freedom, constants, np.zeros(size))

    @kernel
    def _log_density_of_white(self) -> float:
        square, size, nu = squared_norm(self.white), len(self.white), self.freedom
        product = 1.0
        for entry in self.white:
            product *= 1.0 + entry * entry / self.axis_freedom
        light = self.constants[0] - 0.5 * (nu + size) * math.log1p(square / nu)
        cauchy = self.constants[1] - 0.5 * (1.0 + size) * math.log1p(square)
        apart = self.constants[2] - 0.5 * (1.0 + self.axis_freedom) * math.log(product)
        top = max(light, cauchy, apart)
        total = math.exp(light - top) + math.exp(cauchy - top) + math.exp(apart - top)
        return float(top + math.log(total))

    @kernel
    def log_density(self, point: Floats) -> float:
        """Up to a constant."""
        self.gaussian.whiten(point, self.white)
        return self._log_density_of_white()

    @kernel
    def draw(self, rng: Generator, out: Floats) -> float:
        """Fill `out` and return its log density."""
        kind, white, stretch = rng.random(), self.white, 1.0
        is_apart = kind < _AXIS_SHARE
        nu = self.axis_freedom if is_apart else 1.0 if kind > 1 - _CAUCHY_SHARE else self.freedom
        for i in range(len(white)):
            if is_apart or i == 0:
                stretch = math.sqrt(0.5 * nu / draws.gamma(rng, 0.5 * nu))
            white[i] = stretch * draws.normal(rng)
        self.gaussian.colour(white, out)
        for i in range(len(white)):
            out[i] += self.gaussian.mean[i]
        return self._log_density_of_white()


class IndependentProposer(Struct):
    state: ChainState
    proposal: HeavyTailed
    n_candidates: int

    @kernel
    def metropolis(self, rng: Generator, position: Floats, stats: Floats) -> float:
        state = self.state
        state.follow(position, stats)
        correction = self.proposal.log_density(state.point)
        correction -= self.proposal.draw(rng, state.proposal)
        state.decide(rng, state.try_proposal(stats), correction, position, stats)
        return state.lp

    @kernel
    def resample(self, rng: Generator, position: Floats, stats: Floats) -> float:
        """Choose among the current point and n - 1 new ones, in proportion to p / q.

        Each candidate replaces the choice so far with the probability of its share of the weight
        so far. Weights are kept relative to the largest, `peak`.
        """
        state = self.state
        state.follow(position, stats)
        current = peak = state.lp - self.proposal.log_density(state.point)
        total, squares = 1.0, 1.0
        for _ in range(self.n_candidates - 1):
            log_proposal = self.proposal.draw(rng, state.proposal)
            lp = state.try_proposal(stats)
            log_weight = lp - log_proposal
            if not math.isfinite(log_weight):
                continue
            if log_weight > peak:
                rescale, peak = math.exp(peak - log_weight), log_weight
                total, squares = total * rescale, squares * rescale**2
            weight = math.exp(log_weight - peak)
            total, squares = total + weight, squares + weight**2
            if rng.random() * total < weight:
                state.accept(lp, position)
        staying = math.exp(current - peak) / total if peak > -math.inf else 1.0
        record_resampling(staying, total**2 / squares, stats)
        return state.lp


@kernel
def record_resampling(staying: float, weight_ess: float, stats: Floats) -> None:
    stats[PROPOSALS] += 1
    stats[ACCEPTANCE] += 1.0 - staying
    stats[RESAMPLINGS] += 1
    stats[WEIGHT_ESS] += weight_ess


def candidates_needed(tried: int, stats: Floats) -> int:
    """The odds of staying put fall as one over the number of new candidates."""
    moving = np.clip(stats[:, ACCEPTANCE].sum() / stats[:, PROPOSALS].sum(), 1e-3, 1)
    odds = (1 - moving) / moving * (1 - _TOLERABLE_STAYING) / _TOLERABLE_STAYING
    return int(np.clip(1 + math.ceil((tried - 1) * min(odds, 4)), *_CANDIDATES))
