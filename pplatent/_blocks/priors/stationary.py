"""The coefficients of a stationary autoregression, or of an invertible moving average.

They correspond one to one to partial autocorrelations r in (-1, 1), through Durbin and Levinson's
recursion: order k has the coefficients a[j] - r[k] a[k - j] of order k - 1, and then r[k].
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import betaln, comb

from pplatent._blocks.priors.patterns import (
    CANDIDATES,
    Pattern,
    PatternRV,
    draws_for_a_share,
    log_share,
)
from pplatent._numerics.arrays import Floats
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor


def from_partials(partials: list[Any]) -> list[Any]:
    """Both lists go by lag, and hold numbers, arrays or tensors."""
    lags: list[Any] = []
    for last in partials:
        lags = [a - last * b for a, b in zip(lags, lags[::-1], strict=True)] + [last]
    return lags


def to_partials(lags: list[Any]) -> list[Any]:
    partials: list[Any] = []
    while lags:
        *lags, last = lags
        partials.insert(0, last)
        lags = [(a + last * b) / (1 - last**2) for a, b in zip(lags, lags[::-1], strict=True)]
    return partials


def jacobian_powers(order: int) -> Floats:
    """(2, order): |d coefficients / d r| = prod (1 + r)^first (1 - r)^second (Jones, 1987)."""
    return np.array([np.arange(order) // 2, np.arange(1, order + 1) // 2], float)


@dataclass(frozen=True, eq=False)
class Stationary(Pattern):
    """The inner distribution, cut off where `sign` times the vector is no stationary process.

    A moving average is invertible if its negative is stationary. If the inner one `is_flat`, it
    covers the whole region, and has exact draws.
    """

    sign: float = 1.0
    is_flat: bool = True
    name = "Stationary"

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """No coefficient in the region is larger than its binomial coefficient."""
        largest = comb(len(self.fixed), np.arange(1, len(self.fixed) + 1))
        return -largest, largest

    def wrap(self, inner: Tensor) -> Tensor:
        given = map(bridge.constant_value, bridge.distribution_parameters(inner))
        is_flat = isinstance(inner.owner.op, pm.Uniform) and all(
            np.all(own == bound) for own, bound in zip(given, self.bounds, strict=True)
        )
        return PatternRV.rv_op(inner, pattern=replace(self, is_flat=is_flat))

    def n_candidates(self) -> int:
        return 1 if self.is_flat else CANDIDATES

    def partials(self, value: Any) -> list[Any]:
        return to_partials([self.sign * value[..., k] for k in range(len(self.fixed))])

    def coefficients(self, partials: Tensor) -> Tensor:
        return self.sign * pt.stack(from_partials([partials[k] for k in range(len(self.fixed))]))

    def _holds(self, value: Tensor) -> Tensor:
        return (pt.abs(pt.stack(self.partials(value))) < 1).all(axis=0)

    def draw(self, candidates: Tensor, rng: Any) -> tuple[Any, Tensor]:
        shapes = jacobian_powers(len(self.fixed)) + 1
        rng, shares = pt.random.beta(*shapes, rng=rng, return_next_rng=True)
        if self.is_flat:
            return rng, self.coefficients(2 * shares - 1)
        holds = self._holds(candidates)
        return rng, pt.where(holds.any(), candidates[pt.argmax(holds.astype("int8"))], np.nan)

    def log_density(self, inner: Tensor, value: Tensor) -> Tensor:
        return pt.switch(self._holds(value), pm.logp(inner, value).sum(), -math.inf)

    def log_mass(self, prior: Tensor) -> tuple[float, float]:
        if prior.owner.op.pattern.is_flat:
            a, b = jacobian_powers(len(self.fixed)) + 1
            volume = (a + b - 1) * math.log(2) + betaln(a, b)
            return float((volume - np.log(2 * self.bounds[1])).sum()), 0.0
        drawn = self._inner_draws(prior, draws_for_a_share(1))
        return log_share((np.abs(self.partials(drawn)) < 1).all(axis=0))

    def start(self, typical: Tensor) -> Tensor:
        return pt.where(self._holds(typical), typical, 0.0)
