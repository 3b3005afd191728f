"""Priors on entries that must together be in order, or form a correlation matrix.

Each is an elementwise distribution under that condition. Its density is not normalised, and
`log_mass` has the constant.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pplatent._blocks.priors.patterns import (
    CANDIDATES,
    Pattern,
    PatternRV,
    draws_for_a_share,
    log_correlation_volume,
    log_share,
)
from pplatent._numerics.arrays import Bools, Ints
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor


def _arguments(inner: Tensor) -> list[Any]:
    return [bridge.constant_value(given) for given in bridge.distribution_parameters(inner)]


def _first(candidates: Tensor, qualifies: Tensor, n_core: int) -> Tensor:
    """For each of the batch's members, the first candidate that qualifies; NaN if none does."""
    is_first = qualifies & pt.eq(pt.cumsum(qualifies.astype("int64"), axis=0), 1)
    is_first = pt.shape_padright(is_first, n_core)
    return pt.where(is_first.any(axis=0), (candidates * is_first).sum(axis=0), np.nan)


@dataclass(frozen=True, eq=False)
class Ascending(Pattern):
    """Along the last axis lie runs of `sizes` entries, each of which rises.

    If the inner distribution `is_alike` for all entries, sorting its draws gives exact ones.
    """

    sizes: tuple[int, ...] = ()
    is_alike: bool = True
    name = "Ascending"

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) and self.sizes == getattr(other, "sizes", None)

    __hash__ = Pattern.__hash__

    @cached_property
    def runs(self) -> list[Ints]:
        return np.split(np.arange(sum(self.sizes)), np.cumsum(self.sizes)[:-1])

    def wrap(self, inner: Tensor) -> Tensor:
        given = _arguments(inner)
        is_alike = all(one is not None and np.ptp(one) == 0 for one in given)
        return PatternRV.rv_op(inner, pattern=replace(self, is_alike=is_alike))

    def n_candidates(self) -> int:
        return 1 if self.is_alike else CANDIDATES

    def draw(self, candidates: Tensor, rng: Any) -> tuple[Any, Tensor]:
        parts = []
        for run in self.runs:
            own = candidates[..., run[0] : run[-1] + 1]
            rises = (own[..., 1:] > own[..., :-1]).all(axis=-1)
            parts.append(pt.sort(own[0], axis=-1) if self.is_alike else _first(own, rises, 1))
        return pt.random.uniform(rng=rng, return_next_rng=True)[0], pt.concatenate(parts, axis=-1)

    def log_density(self, inner: Tensor, value: Tensor) -> Tensor:
        later = np.concatenate([run[1:] for run in self.runs])
        rises = (value[..., later] > value[..., later - 1]).all()
        return pt.switch(rises, pm.logp(inner, value).sum(), -math.inf)

    def log_mass(self, prior: Tensor) -> tuple[float, float]:
        if prior.owner.op.pattern.is_alike:
            copies = math.prod(self.fixed.shape[:-1])
            return -copies * sum(math.lgamma(size + 1) for size in self.sizes), 0.0
        drawn = self._inner_draws(prior, draws_for_a_share(math.isqrt(self.fixed.size)))
        rises = [(np.diff(drawn[..., run]) > 0).all(axis=-1) for run in self.runs]
        return _product_of_shares(np.stack(rises, axis=-1).reshape(len(drawn), -1).T)

    def start(self, typical: Tensor) -> Tensor:
        steps = np.concatenate([run - run.mean() for run in self.runs])
        return typical + (0.5 if self.is_alike else 1e-3) * steps


@dataclass(frozen=True, eq=False)
class Correlations(Pattern):
    """Correlation matrices (..., K, K). The inner distribution is read below the diagonal."""

    is_uniform: bool = True
    name = "Correlations"

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> "Correlations":
        return cls(np.broadcast_to(np.where(np.eye(shape[-1]), 1.0, np.nan), shape).copy())

    def wrap(self, inner: Tensor) -> Tensor:
        is_uniform = isinstance(inner.owner.op, pm.Uniform) and all(
            np.all(given == bound) for given, bound in zip(_arguments(inner), (-1, 1), strict=True)
        )
        return PatternRV.rv_op(inner, pattern=replace(self, is_uniform=is_uniform))

    @cached_property
    def below(self) -> Any:
        return np.nonzero(np.tril(self.free))

    def n_candidates(self) -> int:
        return 1 if self.is_uniform else CANDIDATES

    def _symmetric(self, entries: Any) -> Any:
        lower = entries * np.tril(self.free)
        return lower + lower.mT + np.nan_to_num(self.fixed)

    def draw(self, candidates: Tensor, rng: Any) -> tuple[Any, Tensor]:
        """K unit vectors in K + 1 dimensions have uniform correlations."""
        shape = (*self.fixed.shape[:-1], self.fixed.shape[-1] + 1)
        rng, noise = pt.random.normal(size=shape, rng=rng, return_next_rng=True)
        if self.is_uniform:
            directions = noise / pt.sqrt((noise**2).sum(axis=-1, keepdims=True))
            return rng, self._symmetric(directions @ directions.mT)
        matrices = self._symmetric(candidates)
        return rng, _first(matrices, pt.linalg.eigh(matrices)[0][..., 0] > 0, 2)

    def log_density(self, inner: Tensor, value: Tensor) -> Tensor:
        inside = pt.where(np.tril(self.free), value, bridge.support_point(inner))
        return pm.logp(inner, inside)[self.below].sum()

    def log_mass(self, prior: Tensor) -> tuple[float, float]:
        size = self.fixed.shape[-1]
        if prior.owner.op.pattern.is_uniform:
            volume = math.prod(self.fixed.shape[:-2]) * log_correlation_volume(size)
            return volume - len(self.below[0]) * math.log(2), 0.0
        matrices = self._symmetric(self._inner_draws(prior, draws_for_a_share(size)))
        passed = np.linalg.eigvalsh(matrices)[..., 0] > 0
        return _product_of_shares(passed.reshape(len(passed), -1).T)

    def start(self, typical: Tensor) -> Tensor:
        return self._symmetric(typical)


def _product_of_shares(passed: Bools) -> tuple[float, float]:
    """Its log and the error of that, for independent rows of trials."""
    shares, errors = np.transpose([log_share(row) for row in passed])
    return float(shares.sum()), float(np.linalg.norm(errors))
