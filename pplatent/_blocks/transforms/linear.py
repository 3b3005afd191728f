"""A transform whose unit is a matrix, for coefficients whose rows are strongly correlated."""

from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pplatent._blocks.transforms.entrywise import Standardised
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Bools, Floats
from pplatent._pymc.bridge import Tensor


class Affine(Struct):
    """value = centre + unit @ free, where all but `unit` (D, D) are (D, K), flattened."""

    centre: Floats
    unit: Floats
    inverse: Floats
    constant: float
    scratch: Floats

    @kernel
    def _multiply(self, matrix: Floats, given: Floats, out: Floats, transposed: bool) -> None:
        count = len(given) // len(matrix)
        linalg.fill(out, 0.0)
        for d in range(len(matrix)):
            for e in range(len(matrix)):
                entry = matrix[e, d] if transposed else matrix[d, e]
                for k in range(count):
                    out[d * count + k] += entry * given[e * count + k]

    @kernel
    def constrain(self, free: Floats, out: Floats) -> float:
        self._multiply(self.unit, free, out, False)
        for i in range(len(out)):
            out[i] += self.centre[i]
        return 0.0

    @kernel
    def unconstrain(self, values: Floats, out: Floats) -> float:
        for i in range(len(values)):
            self.scratch[i] = values[i] - self.centre[i]
        self._multiply(self.inverse, self.scratch, out, False)
        return 0.0

    @kernel
    def pull_back(self, gradient: Floats, out: Floats) -> float:
        self._multiply(self.unit, gradient, out, True)
        return 0.0

    @kernel
    def log_jacobian(self, values: Floats, gradient: Floats) -> float:
        return self.constant


class Relative(Standardised):
    """unit^-1 (value - centre), for a matrix `unit` (D, D), on a vector or a matrix's columns."""

    name = "relative"

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        value = pt.as_tensor(value)
        free = self._inverse @ (value - self.centre)
        if self.centre.ndim == 1:
            return free
        # PyMC starts at the prior's centre, where the columns are alike and the density is zero.
        # This moves that start, and leaves the density as it is.
        alike = pt.eq(value, value[:, :1] if self.centre.shape[1] > 1 else 0).all()
        return pt.switch(alike, 0.0, free)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.centre + self.unit @ pt.as_tensor(value)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._gathered(pt.zeros_like(value) + self._log_scale)

    @cached_property
    def _inverse(self) -> Floats:
        return np.linalg.inv(self.unit)

    @cached_property
    def _log_scale(self) -> float:
        """Each entry's share of the log Jacobian."""
        return float(np.linalg.slogdet(self.unit).logabsdet / len(self.unit))

    def compiled(self, shape: tuple[int, ...], roots: Bools | None = None) -> Any:
        centre, matrices = self.centre.flatten(), (self.unit.copy("C"), self._inverse.copy("C"))
        return Affine(centre, *matrices, len(centre) * self._log_scale, np.zeros_like(centre))
