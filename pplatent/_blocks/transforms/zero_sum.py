"""The transform of a matrix whose rows sum to zero."""

from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from scipy.linalg import helmert

from pplatent._blocks.transforms.base import Scaled
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Bools, Floats
from pplatent._pymc.bridge import Tensor


class Embedding(Struct):
    """values (V) = matrix @ free (F), and free = inverse @ values."""

    matrix: Floats
    inverse: Floats
    constant: float

    @kernel
    def constrain(self, free: Floats, out: Floats) -> float:
        return _apply(self.matrix, free, out)

    @kernel
    def unconstrain(self, values: Floats, out: Floats) -> float:
        return _apply(self.inverse, values, out)

    @kernel
    def pull_back(self, gradient: Floats, out: Floats) -> float:
        return _apply(self.matrix.T, gradient, out)

    @kernel
    def log_jacobian(self, values: Floats, gradient: Floats) -> float:
        return self.constant


@kernel
def _apply(matrix: Floats, vector: Floats, out: Floats) -> float:
    for i in range(len(out)):
        out[i] = 0.0
        for j in range(len(vector)):
            out[i] += matrix[i, j] * vector[j]
    return 0.0


class ZeroSum(Scaled):
    """value (K, Q) = H free unit', for orthonormal contrasts H (K, K - 1) and a matrix `unit`."""

    name = "zero-sum"
    ndim_supp = 2

    def __init__(self, count: int, unit: Floats) -> None:
        super().__init__(unit, np.zeros(count))
        self.contrasts: Floats = helmert(count).T

    def free_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[0] - 1, shape[1]

    @cached_property
    def _log_volume(self) -> float:
        return float(self.contrasts.shape[1] * np.linalg.slogdet(self.unit).logabsdet)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.contrasts.T @ pt.as_tensor(value) @ np.linalg.inv(self.unit).T

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.contrasts @ pt.as_tensor(value) @ self.unit.T

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.as_tensor(np.float64(self._log_volume))

    def compiled(self, shape: tuple[int, ...], roots: Bools | None = None) -> Embedding:
        matrices = (self.contrasts, self.unit), (self.contrasts.T, np.linalg.inv(self.unit))
        matrix, inverse = (np.array(np.kron(*pair), np.float64, order="C") for pair in matrices)
        return Embedding(matrix, inverse, self._log_volume)
