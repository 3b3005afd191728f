"""Priors for a matrix that is more than its entries: partly fixed, or a covariance.

Each wraps an elementwise distribution, which is the part that users replace.
"""

import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.sparse.csgraph import connected_components
from scipy.special import betaln

from pplatent._numerics.arrays import Bools, Floats, Ints
from pplatent._pymc import bridge
from pplatent._pymc.bridge import SymbolicRandomVariable, Tensor

# A constrained draw is the first of this many candidates to qualify.
CANDIDATES = 500


@dataclass(frozen=True, eq=False)
class Pattern(ABC):
    """`fixed` holds the entries that are known, and NaN in the others."""

    fixed: Floats
    name: ClassVar[str]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and np.array_equal(self.fixed, other.fixed, equal_nan=True)

    def __hash__(self) -> int:
        return hash((type(self), self.fixed.shape))

    @cached_property
    def free(self) -> np.ndarray:
        return np.isnan(self.fixed)

    @property
    def inner_shape(self) -> tuple[int, ...]:
        return self.fixed.shape

    def wrap(self, inner: Tensor) -> Tensor:
        return PatternRV.rv_op(inner, pattern=self)

    def unwrap(self, prior: Tensor) -> Tensor | None:
        op = prior.owner.op
        return prior.owner.inputs[1] if isinstance(op, PatternRV) and op.pattern == self else None

    def log_mass(self, prior: Tensor) -> tuple[float, float]:
        """The log of a wrapped prior's total mass, and the Monte Carlo error of that."""
        return 0.0, 0.0

    def _inner_draws(self, prior: Tensor, count: int) -> Floats:
        several = bridge.change_dist_size(self.unwrap(prior), (count,), expand=True)
        return np.asarray(pm.draw(several, random_seed=0, mode="FAST_COMPILE"))

    def n_candidates(self) -> int:
        return 1

    @abstractmethod
    def draw(self, candidates: Tensor, rng: Any) -> tuple[Any, Tensor]:
        """The next rng and a matrix, from draws of the inner distribution along a leading axis."""

    @abstractmethod
    def log_density(self, inner: Tensor, value: Tensor) -> Tensor: ...

    def start(self, typical: Tensor) -> Tensor:
        return pt.where(self.free, typical, np.nan_to_num(self.fixed))


class PartlyFixed(Pattern):
    name = "PartlyFixed"

    def draw(self, candidates: Tensor, rng: Any) -> tuple[Any, Tensor]:
        return pt.random.uniform(rng=rng, return_next_rng=True)[0], self.start(candidates[0])

    def log_density(self, inner: Tensor, value: Tensor) -> Tensor:
        inside = pt.where(self.free, value, bridge.support_point(inner))
        return pm.logp(inner, inside)[np.nonzero(self.free)].sum()


class Covariance(Pattern):
    """The inner distribution is that of the variances. Free correlations are uniform.

    Where only some entries of a block are free, the density is not normalised.
    """

    name = "Covariance"

    @property
    def inner_shape(self) -> tuple[int, ...]:
        return self.fixed.shape[:1]

    @cached_property
    def blocks(self) -> list[Ints]:
        """Sets of rows that may be correlated with each other, and have something to learn."""
        return [rows for rows in correlated_blocks(self.fixed) if self.free[rows].any()]

    def is_whole(self, block: Ints) -> bool:
        return bool(self.free[np.ix_(block, block)].all())

    @cached_property
    def is_regular(self) -> bool:
        return all(map(self.is_whole, self.blocks))

    @cached_property
    def variance_powers(self) -> Floats:
        """Each free covariance is a uniform correlation times the roots of two variances."""
        powers: Floats = -0.5 * (self.free.sum(axis=1) - np.diag(self.free))
        return powers

    @cached_property
    def log_constant(self) -> float:
        """One over the volume of each whole block's correlation matrices, and fixed variances."""
        volume = sum(log_correlation_volume(len(b)) for b in self.blocks if self.is_whole(b))
        known = ~np.diag(self.free) & (self.variance_powers != 0)
        return float(self.variance_powers[known] @ np.log(np.diag(self.fixed)[known]) - volume)

    def log_mass(self, prior: Tensor) -> tuple[float, float]:
        """The volume of a partly fixed block's correlations that leave it positive definite."""
        if self.is_regular:
            return 0.0, 0.0
        variances = self._inner_draws(prior, draws_for_a_share(len(self.fixed)))
        sd = np.sqrt(np.where(np.diag(self.free), variances, np.diag(self.fixed)))
        rng, total, variance = np.random.default_rng(0), 0.0, 0.0
        for block in itertools.filterfalse(self.is_whole, self.blocks):
            at = np.ix_(block, block)
            known = self.fixed[at] / sd[:, block, None] / sd[:, None, block]
            matrices = np.where(self.free[at], rng.uniform(-1, 1, known.shape), known)
            matrices[:, *np.diag_indices(len(block))] = 1
            share, error = log_share(np.linalg.eigvalsh(matrices)[:, 0] > 0)
            total += share + np.tril(self.free[at], -1).sum() * math.log(2)
            variance += error**2
        return total, math.sqrt(variance)

    def n_candidates(self) -> int:
        return 1 if self.is_regular else CANDIDATES

    def draw(self, candidates: Tensor, rng: Any) -> tuple[Any, Tensor]:
        """m unit vectors in m + 1 dimensions have uniform correlations."""
        count, size = self.n_candidates(), len(self.fixed)
        used, whole = np.ones((size, size + 1)), np.eye(size, dtype=bool)
        for block in filter(self.is_whole, self.blocks):
            used[block, len(block) + 1 :], whole[np.ix_(block, block)] = 0, True
        rng, noise = pt.random.normal(size=(count, *used.shape), rng=rng, return_next_rng=True)
        directions = noise * used / pt.sqrt((noise**2 * used).sum(axis=-1, keepdims=True))
        rng, loose = pt.random.uniform(-1, 1, (count, size, size), rng=rng, return_next_rng=True)
        loose = loose * np.tri(size, k=-1)
        correlations = pt.where(whole, directions @ directions.mT, loose + loose.mT)
        sd = pt.sqrt(pt.where(np.diag(self.free), candidates, np.nan_to_num(np.diag(self.fixed))))
        matrices = Pattern.start(self, correlations * (sd[:, :, None] * sd[:, None, :]))
        if self.is_regular:
            return rng, matrices[0]
        rows = np.concatenate(self.blocks)
        least = pt.linalg.eigh(matrices[:, rows][:, :, rows])[0][:, 0]
        return rng, _first(matrices, least > 0)

    def log_density(self, inner: Tensor, value: Tensor) -> Tensor:
        learned = np.flatnonzero(np.diag(self.free))
        variances = pt.diagonal(value)
        inside = pt.where(np.diag(self.free), variances, bridge.support_point(inner))
        terms = pm.logp(inner, inside)[learned]
        if self.variance_powers.any():
            terms += self.variance_powers[learned] * pt.log(variances[learned])
        return terms.sum() + self.log_constant

    def completed(self, variances: Floats) -> Floats:
        """A covariance with the fixed entries, if there is one, and at least these variances.

        Each free covariance in turn takes the value that maximises the determinant.
        """
        known, learned = np.nan_to_num(self.fixed), np.diag(self.free)
        rows, columns = np.nonzero(np.triu(self.free, 1))
        for growth in 4.0 ** np.arange(1 if self.is_regular else 200):
            matrix = known + np.diag(learned * variances * growth)
            for _ in range(0 if self.is_regular else 20):
                for i, j in zip(rows, columns, strict=True):
                    rest = np.delete(np.arange(len(matrix)), [i, j])
                    weights = np.linalg.lstsq(matrix[np.ix_(rest, rest)], matrix[rest, j])[0]
                    matrix[i, j] = matrix[j, i] = matrix[i, rest] @ weights
            if not learned.any() or all(_is_definite(matrix[np.ix_(b, b)]) for b in self.blocks):
                break
        return matrix

    def start(self, typical: Tensor) -> Tensor:
        known = bridge.constant_value(typical)
        return pt.as_tensor(self.completed(np.ones(len(self.fixed)) if known is None else known))


def log_correlation_volume(size: int) -> float:
    """That of all correlation matrices of this size (Lewandowski, Kurowicka and Joe, 2009)."""
    k = np.arange(1, size)
    return float((k * (k * math.log(2) + betaln((k + 1) / 2, (k + 1) / 2))).sum())


def draws_for_a_share(size: int) -> int:
    """How many matrices of this size an estimate of a prior's mass can afford."""
    return int(np.clip(4e5 / size**2, 50, 2e4))


def log_share(passed: Bools) -> tuple[float, float]:
    """The log of the share that passed, and its standard error."""
    count = max(float(passed.sum()), 0.5)
    return math.log(count / len(passed)), math.sqrt(1 / count - 1 / len(passed))


def _is_definite(matrix: Floats) -> bool:
    sd = np.sqrt(np.abs(np.diag(matrix))) + 1e-150
    return bool(np.linalg.eigvalsh(matrix / np.outer(sd, sd))[0] > 1e-3)


def correlated_blocks(covariance: Floats) -> list[Ints]:
    """The rows of a matrix, in which NaN may be anything, split into independent sets."""
    count, labels = connected_components(covariance != 0, directed=False)
    return [np.flatnonzero(labels == label) for label in range(count)]


def _first(candidates: Tensor, qualifies: Tensor) -> Tensor:
    return pt.where(qualifies.any(), candidates[pt.argmax(qualifies.astype("int8"))], np.nan)


class PatternRV(SymbolicRandomVariable):
    """Its inputs are an rng, the inner distribution, and that again with an axis of candidates."""

    name = "pattern"
    pattern: Pattern

    @classmethod
    def rv_op(cls, inner: Tensor, pattern: Pattern) -> Tensor:
        rng = bridge.normalize_rng_param(None)
        candidates = bridge.change_dist_size(inner, (pattern.n_candidates(),), expand=True)
        inputs = [rng, inner.type(), candidates.type()]
        after, draw = pattern.draw(inputs[2], rng)
        cores = [",".join("ijk"[: len(shape)]) for shape in (pattern.inner_shape, draw.type.shape)]
        op = cls(
            inputs,
            [after, pt.specify_shape(draw, pattern.fixed.shape)],
            extended_signature=f"[rng],({cores[0]}),(n,{cores[0]})->[rng],({cores[1]})",
            on_unused_input="ignore",
        )
        op.pattern, op._print_name = pattern, (pattern.name, f"\\operatorname{{{pattern.name}}}")
        return op(rng, inner, candidates)


@bridge.register_logp(PatternRV)
def _logp(op: PatternRV, values: Any, rng: Any, inner: Tensor, *_: Any, **kwargs: Any) -> Tensor:
    return op.pattern.log_density(inner, values[0])


@bridge.register_support_point(PatternRV)
def _support_point(op: PatternRV, variable: Tensor, rng: Any, inner: Tensor, *_: Any) -> Tensor:
    return op.pattern.start(bridge.support_point(inner))
