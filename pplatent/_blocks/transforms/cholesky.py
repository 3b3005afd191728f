"""Transforms of covariance matrices, through their Cholesky factors."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pplatent._blocks.priors.patterns import Covariance
from pplatent._blocks.transforms.base import Scaled
from pplatent._blocks.transforms.entrywise import PLAIN, Entrywise, variance_kinds
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Bools, Floats, Ints
from pplatent._pymc.bridge import Tensor


class CholeskyFactors(Struct):
    """G covariances L L', each (D, D), that have one pattern of free entries.

    Each free entry on or below the diagonal has a coordinate. `entrywise` turns those into
    `entries`: L[i, j] below the diagonal, and L[i, i]^2 on it. Fixed entries decide the rest of L.

    fixed (D, D)         NaN where free
    numbers (D, D)       each free entry's place among a matrix's `n_each` coordinates, or -1
    members, starts      rows that may be correlated are members[starts[b] : starts[b + 1]]
    powers (D)           log |Jacobian| = constant + sum powers[i] log L[i, i]
    lower (G, D, D)      L at the last `constrain`
    """

    entrywise: Entrywise
    fixed: Floats
    numbers: Ints
    members: Ints
    starts: Ints
    powers: Floats
    n_each: int
    entries: Floats
    lower: Floats
    block: Floats
    inverse: Floats

    @classmethod
    def of(
        cls,
        count: int,
        fixed: Floats,
        blocks: Sequence[Ints],
        unit: Floats,
        pivot_step: float,
        roots: Bools | None = None,
    ) -> "CholeskyFactors":
        """A pivot's coordinate is log(L[i, i]^2 / unit[i]^2) / pivot_step, or a fourth root."""
        free = np.tril(np.isnan(fixed))
        (rows, columns), numbers = np.nonzero(free), np.where(free, 0, -1)
        numbers[rows, columns], is_pivot = np.arange(len(rows)), rows == columns
        pivot_kinds = variance_kinds(None if roots is None else roots[rows, columns])
        entrywise = Entrywise.of(
            (count, len(rows)),
            np.where(is_pivot, pivot_kinds, PLAIN),
            step=np.where(is_pivot, pivot_step, unit[rows]),
            unit=np.where(is_pivot, unit[rows] ** 2, 1.0),
        )
        each = np.where(is_pivot, 2 * entrywise.powers[: len(rows)], 1.0)
        sizes = [len(block) for block in blocks]
        return cls(
            entrywise,
            np.ascontiguousarray(fixed),
            numbers,
            np.concatenate(blocks).astype(np.int64),
            np.cumsum([0, *sizes]),
            np.bincount(columns, each, len(fixed)),
            len(rows),
            np.zeros(count * len(rows)),
            np.zeros((count, *fixed.shape)),
            *np.zeros((2, max(sizes), max(sizes))),
        )

    @kernel
    def constrain(self, free: Floats, out: Floats) -> float:
        status, size = self.entrywise.constrain(free, self.entries), len(self.fixed)
        for g in range(len(self.lower)):
            lower, entries, own = (
                self.lower[g],
                self.entries[g * self.n_each :],
                out[g * size * size :],
            )
            for i in range(size):
                linalg.copy(self.fixed[i], own[i * size :])
            for b in range(len(self.starts) - 1):
                rows = self.members[self.starts[b] : self.starts[b + 1]]
                for a, i in enumerate(rows):
                    for c in range(a + 1):
                        j, known = rows[c], 0.0
                        for e in range(c):
                            known += lower[i, rows[e]] * lower[j, rows[e]]
                        f = self.numbers[i, j]
                        if f >= 0:
                            lower[i, j] = math.sqrt(entries[f]) if i == j else entries[f]
                            own[i * size + j] = known + lower[i, j] * lower[j, j]
                            own[j * size + i] = own[i * size + j]
                            continue
                        rest = self.fixed[i, j] - known
                        lower[i, j] = math.sqrt(rest) if i == j else rest / lower[j, j]
                        if not math.isfinite(lower[i, j]):
                            status = -math.inf
        return status

    @kernel
    def _factorise(self, matrix: Floats, rows: Ints) -> bool:
        """block = the Cholesky factor of those rows of a flattened matrix."""
        block, size = self.block, len(self.fixed)
        for a, i in enumerate(rows):
            for c in range(a + 1):
                block[a, c] = matrix[i * size + rows[c]]
        return linalg.cholesky(block, block, len(rows))

    @kernel
    def unconstrain(self, values: Floats, out: Floats) -> float:
        for g in range(len(self.lower)):
            entries, own = self.entries[g * self.n_each :], values[g * self.fixed.size :]
            for b in range(len(self.starts) - 1):
                rows = self.members[self.starts[b] : self.starts[b + 1]]
                is_valid = self._factorise(own, rows)
                for a, i in enumerate(rows):
                    for c in range(a + 1):
                        f = self.numbers[i, rows[c]]
                        if f >= 0:
                            entry = self.block[a, c] if is_valid else math.nan
                            entries[f] = entry * entry if a == c else entry
                if len(rows) == 1:  # a lone variance may be zero
                    entries[self.numbers[rows[0], rows[0]]] = own[rows[0] * (len(self.fixed) + 1)]
        return self.entrywise.unconstrain(self.entries, out)

    @kernel
    def pull_back(self, gradient: Floats, out: Floats) -> float:
        """`constrain` in reverse. `block` is the gradient in L, and `entries` that in them."""
        size, slopes = len(self.fixed), self.block
        for g in range(len(self.lower)):
            lower, entries, own = (
                self.lower[g],
                self.entries[g * self.n_each :],
                gradient[g * size * size :],
            )
            for b in range(len(self.starts) - 1):
                rows = self.members[self.starts[b] : self.starts[b + 1]]
                for a in range(len(rows)):
                    linalg.fill(slopes[a, : a + 1], 0.0)
                for a in range(len(rows) - 1, -1, -1):
                    for c in range(a, -1, -1):
                        i, j = rows[a], rows[c]
                        f = self.numbers[i, j]
                        if f < 0 and i == j:
                            of_known = -0.5 * slopes[a, a] / lower[i, i]
                        elif f < 0:
                            of_known = -slopes[a, c] / lower[j, j]
                            slopes[c, c] += of_known * lower[i, j]
                        elif i == j:
                            of_known = own[i * size + i]
                            entries[f] = 0.5 * slopes[a, a] / lower[i, i] + of_known
                        else:
                            of_known = own[i * size + j] + own[j * size + i]
                            entries[f] = slopes[a, c] + of_known * lower[j, j]
                            slopes[c, c] += of_known * lower[i, j]
                        for e in range(c):
                            slopes[a, e] += of_known * lower[j, rows[e]]
                            slopes[c, e] += of_known * lower[i, rows[e]]
        return self.entrywise.pull_back(self.entries, out)

    @kernel
    def log_jacobian(self, values: Floats, gradient: Floats) -> float:
        """The gradient of log L[i, i] is w w' / 2, for row i of L^-1."""
        total, size, inverse = self.entrywise.constant, len(self.fixed), self.inverse
        for first in range(0, len(values), size * size):
            for b in range(len(self.starts) - 1):
                rows = self.members[self.starts[b] : self.starts[b + 1]]
                if not self._factorise(values[first:], rows):
                    return -math.inf
                for a, i in enumerate(rows):
                    total += self.powers[i] * math.log(self.block[a, a])
                if not len(gradient):
                    continue
                linalg.invert_lower(self.block, inverse, len(rows))
                for c, i in enumerate(rows):
                    for e, j in enumerate(rows):
                        slope = 0.0
                        for a in range(max(c, e), len(rows)):
                            slope += self.powers[rows[a]] * inverse[a, c] * inverse[a, e]
                        gradient[first + i * size + j] += 0.5 * slope
        return total


class LogCholesky(Scaled):
    """The rows of L / unit for a covariance L L', with the diagonal logged."""

    name = "log-cholesky"
    ndim_supp = 1

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        rows, columns = np.tril_indices(len(self.unit))
        lower = pt.linalg.cholesky(pt.as_tensor(value) / np.outer(self.unit, self.unit))
        flat, diagonal = lower[..., rows, columns], np.flatnonzero(rows == columns)
        return flat[..., diagonal].set(pt.log(flat[..., diagonal]))

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        size, value = len(self.unit), pt.as_tensor(value)
        rows, columns = np.tril_indices(size)
        diagonal = np.flatnonzero(rows == columns)
        flat = value[..., diagonal].set(pt.exp(value[..., diagonal])) * self.unit[rows]
        lower = pt.zeros((*value.shape[:-1], size, size))[..., rows, columns].set(flat)
        lower.tag.lower_triangular = True  # lets PyTensor cancel cholesky(L L')
        return lower @ lower.mT

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        size = len(self.unit)
        rows, columns = np.tril_indices(size)
        powers = np.where(rows == columns, size + 1.0 - rows, 0.0)
        constant = size * math.log(2) + (size + 1) * np.log(self.unit).sum()
        return self._gathered(constant + (powers * pt.as_tensor(value)).sum(axis=-1))

    def free_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-2], shape[-1] * (shape[-1] + 1) // 2)

    def compiled(self, shape: tuple[int, ...], roots: Bools | None = None) -> CholeskyFactors:
        whole = np.full(shape[-2:], np.nan), [np.arange(shape[-1])]
        return CholeskyFactors.of(math.prod(shape[:-2]), *whole, self.unit, 2.0)


class FreeCholesky(Scaled):
    """The entries of L / unit, for a covariance L L', where its lower triangle is free.

    A pivot is given as the log of its square. The other entries of L follow from the fixed ones.
    """

    name = "free-cholesky"
    ndim_supp = 1

    def __init__(self, pattern: Covariance, unit: Floats) -> None:
        super().__init__(unit)
        self.pattern = pattern

    def free_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (int(np.tril(self.pattern.free).sum()),)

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

    def compiled(self, shape: tuple[int, ...], roots: Bools | None = None) -> CholeskyFactors:
        return CholeskyFactors.of(1, self.pattern.fixed, self.pattern.blocks, self.unit, 1.0, roots)
