"""A family's Gibbs sweeps, repeated and over-relaxed as far as warm-up finds useful."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from pplatent._mcmc.sweep import ConjugateSweep
from pplatent._mcmc.tuner import Candidate, Thinning, correlation_in
from pplatent._model.capabilities import Sparse
from pplatent._model.symmetry import Symmetric
from pplatent._numerics.arrays import Floats
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._targets.target import Target

_TOLERABLE_CORRELATION = 0.2
# Stronger over-relaxation would help the means at the cost of the variances.
_CORRELATION_OF_FAST_COORDINATES = -0.5
_DAMPING_PER_DRAW = 0.25
# Multiplications for one stored draw that nobody would notice.
_CHEAP_WORK = 5e5


class OverrelaxedSweeps(Candidate):
    """Over-relaxation by alpha turns a sweep's correlation rho into rho + alpha (1 - rho).

    Repeats are odd, so that fast coordinates stay anticorrelated. If the latents are over-relaxed
    too, the chain gains momentum, and its autocorrelation time falls to about the square root.
    """

    learns_from_every_coordinate = False

    def __init__(self, target: Target, names: tuple[str, ...], pass_cost: float) -> None:
        super().__init__(pass_cost)
        self._update = Overrelaxation(0.0)
        self.sweep = ConjugateSweep.of(target, names, self._update)
        self.transition, self._settings = self.sweep.transition, dict[str, float]()
        cost = target.sweep_cost or max(pass_cost, target.evaluation_cost / 2)
        self._cheap_repeats = int(_CHEAP_WORK / cost)
        self._target = target
        self._has_momentum = target.sweep_traits.overrelaxes_latents
        self._is_sparse = Sparse.of(target.family).is_sparse

    def learn(self, positions: Floats, stats: Floats) -> None:
        self.windows.append(positions)

    def freeze(self, positions: Floats, stats: Floats) -> None:
        self.windows.append(positions)

    def _in_one_order(self, positions: Floats) -> Floats:
        """A switch of labels would look like slow mixing, though alignment undoes it."""
        target, space = self._target, self._target.space
        if not (
            target.sweep_traits.switches_labels and Symmetric.of(target.family).prior_is_symmetric
        ):
            return positions
        values = space.to_values(positions)
        order = target.symmetries()[0].match(values, space.log_density(positions[:20]), None)
        return space.to_positions(target.transformed(values, order), positions.shape[:1])

    def thinning(self, chains: Sequence[Self]) -> Thinning:
        """Slow sweeps mean rare excursions, which warm-up underrates: be safe where it is cheap."""
        plain, cheap = (
            correlation_in(chains, self._in_one_order),
            min(self._cheap_repeats, self.most_passes),
        )
        if self._has_momentum:
            time = math.sqrt((1 + plain) / (1 - plain))
            thinning = Thinning(int(np.clip(round(0.75 * time), 1, self.most_passes)), time)
            margin = min(thinning.repeats + 4, cheap) if thinning.repeats > 2 else 0
        else:
            repeats = np.arange(1.0, self.most_passes + 1, 2)
            correlations = plain + self._overrelaxation(repeats) * (1 - plain)
            thinning = Thinning.least(repeats, correlations, 1.0, _TOLERABLE_CORRELATION)
            margin = min(5 * thinning.repeats, cheap) | 1 if thinning.repeats > 3 else 0
        if self._is_sparse:  # a spare component wakes too seldom for warm-up to see it
            margin = max(margin, cheap | 1)
        return Thinning(
            max(thinning.repeats, margin), thinning.cost, is_final=margin >= 3 * thinning.repeats
        )

    def _overrelaxation(self, repeats: Floats | int) -> Floats:
        """With momentum every coordinate oscillates, and must be damped by the next draw."""
        if self._has_momentum:
            least = 0.6 if repeats == 1 else 0
            return -np.clip(np.power(_DAMPING_PER_DRAW, 1 / repeats), least, 0.98)
        return -np.minimum(np.power(-_CORRELATION_OF_FAST_COORDINATES, 1 / repeats), 0.9)

    def adopt(self, thinning: Thinning) -> None:
        correlation = float(self._overrelaxation(thinning.repeats))
        self._settings = {"sweeps": thinning.repeats, "overrelax": correlation}
        self._update.poke("correlation", correlation)
        self.sweep.repeat(thinning.repeats)

    @property
    def settings(self) -> dict[str, float]:
        return self._settings
