"""Fisher's transform of a correlation, and its extension to a matrix."""

import math

import numpy as np
import pytensor.tensor as pt

from pplatent._blocks.priors.constrained import Correlations
from pplatent._blocks.transforms.entrywise import TANH, Entrywise, Standardised
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Bools, Floats
from pplatent._pymc.bridge import Tensor

# Added to a length in quadrature, so that ratios are defined at zero.
_SMALLEST = 1e-150
_SERIES_BELOW = 1e-3


class FisherZ(Standardised):
    """arctanh(value)."""

    name = "fisher-z"

    def __init__(self) -> None:
        super().__init__(np.ones(()))

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.arctanh(value)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.tanh(value)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return -2 * pt.log(pt.cosh(value))

    def compiled(self, shape: tuple[int, ...], roots: Bools | None = None) -> Entrywise:
        return Entrywise.of(shape, TANH)


class UnitRows(Struct):
    """G matrices L L'. Row i of L is (u tanh(r) / r, sech r), for i coordinates u of length r.

    log |Jacobian| = sum_i K log L[i, i] + (i - 1) log(sinh(r) / r).

    lower (G, K, K), free   L and the coordinates at the last `constrain`
    """

    lower: Floats
    free: Floats
    block: Floats
    inverse: Floats

    @kernel
    def constrain(self, free: Floats, out: Floats) -> float:
        linalg.copy(free, self.free)
        size, at = len(self.block), 0
        for g, lower in enumerate(self.lower):
            for i in range(size):
                r = _length(free[at : at + i])
                for j in range(i):
                    lower[i, j] = free[at + j] * math.tanh(r) / r
                lower[i, i], at = 1.0 / math.cosh(r), at + i
            linalg.lower_times_transpose(lower, self.block, size)
            for i in range(size):
                linalg.copy(self.block[i], out[(g * size + i) * size :])
                out[(g * size + i) * size + i] = 1.0
        return 0.0

    @kernel
    def _factorise(self, values: Floats, g: int) -> bool:
        size = len(self.block)
        for i in range(size):
            linalg.copy(values[(g * size + i) * size :][:size], self.block[i])
        return linalg.cholesky(self.block, self.block, size)

    @kernel
    def unconstrain(self, values: Floats, out: Floats) -> float:
        block, at = self.block, 0
        for g in range(len(self.lower)):
            is_valid = self._factorise(values, g)
            for i in range(len(block)):
                length = _length(block[i, :i])
                stretch = math.asinh(length / block[i, i]) / length if is_valid else math.nan
                for j in range(i):
                    out[at + j] = stretch * block[i, j]
                at += i
        return 0.0

    @kernel
    def pull_back(self, gradient: Floats, out: Floats) -> float:
        size, slopes, at = len(self.block), self.block[0], 0
        for g, lower in enumerate(self.lower):
            own = gradient[g * size * size :]
            for i in range(size):
                linalg.fill(slopes, 0.0)
                for j in range(size):
                    for k in range(0 if i == j else min(i, j) + 1):
                        slopes[k] += (own[i * size + j] + own[j * size + i]) * lower[j, k]
                u, along = self.free[at : at + i], 0.0
                r = _length(u)
                for k in range(i):
                    along += slopes[k] * u[k] / r
                ratio, sech = math.tanh(r) / r, lower[i, i]
                radial = along * (sech * sech - ratio) - slopes[i] * sech * math.tanh(r)
                for k in range(i):
                    out[at + k] = ratio * slopes[k] + radial * u[k] / r
                at += i
        return 0.0

    @kernel
    def log_jacobian(self, values: Floats, gradient: Floats) -> float:
        """The gradient of log L[i, i] is w w' / 2, for row i of L^-1."""
        block, inverse, size, total = self.block, self.inverse, len(self.block), 0.0
        for g in range(len(self.lower)):
            if not self._factorise(values, g):
                return -math.inf
            linalg.invert_lower(block, inverse, size if len(gradient) else 0)
            for i in range(1, size):
                tanh = _length(block[i, :i])
                r = math.asinh(tanh / block[i, i])
                total += size * math.log(block[i, i])
                total += (i - 1) * math.log(tanh / block[i, i] / r)
                bend = 1.0 / 3.0 if r < _SERIES_BELOW else (1.0 / tanh - 1.0 / r) / tanh
                for j in range(i + 1 if len(gradient) else 0):
                    for k in range(i + 1):
                        slope = 0.5 * inverse[i, j] * inverse[i, k]
                        gradient[(g * size + j) * size + k] += (size - (i - 1) * bend) * slope
        return total


@kernel
def _length(vector: Floats) -> float:
    square = _SMALLEST**2
    for entry in vector:
        square += entry * entry
    return math.sqrt(square)


class CorrelationCholesky(Standardised):
    """The coordinates of `UnitRows`, row by row. For one correlation it is Fisher's z."""

    name = "correlation-cholesky"
    ndim_supp = 1

    def __init__(self, pattern: Correlations) -> None:
        super().__init__(np.ones(()))
        self.pattern = pattern

    def free_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (len(self.pattern.below[0]),)

    def _rows(self, value: Tensor) -> tuple[Tensor, Tensor]:
        rows = pt.zeros(self.pattern.fixed.shape)[self.pattern.below].set(value)
        return rows, pt.sqrt((rows**2).sum(axis=-1, keepdims=True) + 1e-30)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        lower = pt.linalg.cholesky(pt.as_tensor(value))
        rows = lower * np.tril(self.pattern.free)
        length = pt.sqrt((rows**2).sum(axis=-1, keepdims=True) + 1e-30)
        return (rows * pt.arctanh(length) / length)[self.pattern.below]

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        rows, r = self._rows(value)
        lower = rows * pt.tanh(r) / r + np.nan_to_num(self.pattern.fixed) / pt.cosh(r)
        return pt.where(self.pattern.free, lower @ lower.mT, 1.0)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        r, size = self._rows(value)[1][..., 1:, 0], self.pattern.fixed.shape[-1]
        return (np.arange(size - 1) * pt.log(pt.sinh(r) / r) - size * pt.log(pt.cosh(r))).sum()

    def compiled(self, shape: tuple[int, ...], roots: Bools | None = None) -> UnitRows:
        lower = np.zeros((math.prod(shape[:-2]), *shape[-2:]))
        return UnitRows(lower, np.zeros(self.free_shape(shape)), *np.zeros((2, *shape[-2:])))
