"""Priors for a matrix that is more than its entries: partly fixed, or a covariance.

Each wraps an elementwise distribution, which is the part that users replace.
"""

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

from pplatent._bridge import pymc as bridge
from pplatent._bridge.pymc import SymbolicRandomVariable, Tensor, Transform
from pplatent._numerics.arrays import Floats, Ints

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
        sizes = (len(block) for block in self.blocks if self.is_whole(block))
        k = np.array([k for size in sizes for k in range(1, size)])
        volume = (k * (k * math.log(2) + betaln((k + 1) / 2, (k + 1) / 2))).sum()
        known = ~np.diag(self.free) & (self.variance_powers != 0)
        return float(self.variance_powers[known] @ np.log(np.diag(self.fixed)[known]) - volume)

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
        cores = [",".join("ij"[: len(shape)]) for shape in (pattern.inner_shape, draw.type.shape)]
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


class _OfFreeEntries(Transform):
    """A matrix as the vector of its free entries, row by row, in units of `unit`."""

    ndim_supp = 1

    def __init__(self, pattern: Any, unit: Floats, centre: Floats | float = 0.0) -> None:
        self.pattern, self.unit, self.centre = pattern, np.array(unit), np.array(centre)

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is type(self)
            and self.pattern == other.pattern
            and np.array_equal(self.unit, other.unit)
            and np.array_equal(self.centre, other.centre)
        )

    def __hash__(self) -> int:
        return hash((type(self), self.unit.tobytes()))


class FreeEntries(_OfFreeEntries):
    name = "free-entries"

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return ((pt.as_tensor(value) - self.centre) / self.unit)[np.nonzero(self.pattern.free)]

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        free = self.pattern.free
        centre, unit = (
            np.broadcast_to(part, free.shape)[free] for part in (self.centre, self.unit)
        )
        known = pt.constant(np.nan_to_num(self.pattern.fixed))
        return known[np.nonzero(free)].set(centre + unit * pt.as_tensor(value))

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        free = self.pattern.free
        return pt.as_tensor(np.log(np.broadcast_to(self.unit, free.shape)[free]).sum())


class FreeCholesky(_OfFreeEntries):
    """The entries of L / unit, for a covariance L L', where its lower triangle is free.

    A pivot is given as the log of its square. The other entries of L follow from the fixed ones.
    """

    name = "free-cholesky"

    @cached_property
    def _active(self) -> tuple[Any, Floats, Floats]:
        """The index of the rows that have a block, their units, and their scaled pattern."""
        rows = np.sort(np.concatenate(self.pattern.blocks))
        square, units = np.ix_(rows, rows), np.outer(self.unit[rows], self.unit[rows])
        return square, units, self.pattern.fixed[square] / units

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        square, units, fixed = self._active
        rows, columns = np.nonzero(np.tril(np.isnan(fixed)))
        flat = pt.linalg.cholesky(pt.as_tensor(value)[square] / units)[rows, columns]
        pivots = np.flatnonzero(rows == columns)
        return flat[pivots].set(2 * pt.log(flat[pivots]))

    def _lower(self, value: Tensor) -> Tensor:
        fixed, value = self._active[2], pt.as_tensor(value)
        free, known = np.isnan(fixed), np.nan_to_num(fixed)
        rows, columns = np.nonzero(np.tril(free))
        pivots = np.flatnonzero(rows == columns)
        lower = pt.zeros(fixed.shape)[rows, columns].set(
            value[pivots].set(pt.exp(value[pivots] / 2))
        )
        for j in range(0 if self.pattern.is_regular else len(fixed)):
            rest = known[:, j] - (lower[:, :j] @ lower[j, :j] if j else 0.0)
            pivot = lower[j, j] if free[j, j] else pt.sqrt(rest[j])
            solved = ~free[:, j] & (np.arange(len(fixed)) > j)
            lower = lower[:, j].set(pt.where(solved, rest / pivot, lower[:, j])[j].set(pivot))
        return lower

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        (square, units, _), lower = self._active, self._lower(value)
        matrix = pt.zeros(self.pattern.fixed.shape)[square].set(lower @ lower.T * units)
        return pt.where(self.pattern.free, matrix, np.nan_to_num(self.pattern.fixed))

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        _, units, fixed = self._active
        free = np.tril(np.isnan(fixed))
        logs = pt.log(pt.diagonal(self._lower(value)))
        total = logs @ (free.sum(axis=0) + np.diag(free)).astype(float) + np.log(units[free]).sum()
        return pt.where(pt.isnan(total), -np.inf, total)
