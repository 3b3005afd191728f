"""Transforms that put variables in the data's units on a unit scale for the samplers."""

import math

import numpy as np
import pytensor.tensor as pt

from pplatent._bridge.pymc import Tensor, Transform
from pplatent._numerics.arrays import Floats


class Scaled(Transform):
    """Transforms with equal constants are equal, which lets a family know its own again.

    A `joint` one has one Jacobian for the whole variable, as a prior with one density needs.
    """

    def __init__(self, unit: Floats, centre: Floats | float = 0.0, joint: bool = False) -> None:
        self.unit, self.centre, self.joint = np.array(unit), np.array(centre), joint

    def _gathered(self, terms: Tensor) -> Tensor:
        return terms.sum() if self.joint else terms

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is type(self)
            and np.array_equal(self.unit, other.unit)
            and np.array_equal(self.centre, other.centre)
        )

    def __hash__(self) -> int:
        return hash((type(self), self.unit.tobytes()))


class Standardised(Scaled):
    """(value - centre) / unit."""

    name = "standardised"
    ndim_supp = 0

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return (pt.as_tensor(value) - self.centre) / self.unit

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.centre + self.unit * pt.as_tensor(value)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._gathered(pt.zeros_like(value) + np.log(self.unit))


class LogVariance(Scaled):
    """log(value / unit^2)."""

    name = "log-variance"
    ndim_supp = 0

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.log(value) - 2 * np.log(self.unit)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.unit**2 * pt.exp(value)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._gathered(pt.as_tensor(value) + 2 * np.log(self.unit))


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
