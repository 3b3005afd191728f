"""From a log-likelihood to the posterior density, in the parameters and in free coordinates."""

import math

import numpy as np
import pytensor.tensor as pt

from pplatent._bridge.numba import kernel
from pplatent._bridge.pymc import Tensor
from pplatent._bridge.structs import Struct
from pplatent._families.ica.prior import Prior
from pplatent._families.transforms import LogVariance, Standardised
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function, evaluate


class Relative(Standardised):
    """unit^-1 (value - centre), for a matrix `unit` (D, D), on a vector or a matrix's columns."""

    name = "relative"

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        value = pt.as_tensor(value)
        free = np.linalg.inv(self.unit) @ (value - self.centre)
        if self.centre.ndim == 1:
            return free
        # PyMC starts at the prior's centre, where the columns are alike and the density is zero.
        # This moves that start, and leaves the density as it is.
        alike = pt.eq(value, value[:, :1] if self.centre.shape[1] > 1 else 0).all()
        return pt.switch(alike, 0.0, free)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.centre + self.unit @ pt.as_tensor(value)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        each = np.linalg.slogdet(self.unit).logabsdet / len(self.unit)
        return self._gathered(pt.zeros_like(value) + each)


class SoftVariance(LogVariance):
    """value = knee log(1 + exp(centre + step free)), where `unit` is (knee, step).

    Noise variances trade off along straight ridges, which their logarithms would bend.
    """

    name = "soft-variance"

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        ratio = pt.as_tensor(value) / self.unit[0]
        return (ratio + pt.log(-pt.expm1(-ratio)) - self.centre) / self.unit[1]

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.unit[0] * pt.softplus(self.centre + self.unit[1] * pt.as_tensor(value))

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        falling = -self.centre - self.unit[1] * pt.as_tensor(value)
        return np.log(self.unit.prod(axis=0)) - pt.softplus(falling)


class Coordinates(Struct):
    """The kernels' form of the transforms.

    `centre` holds the intercept's and the mixing matrix's, as they lie among the parameters.
    `soft` (3, variances) holds `SoftVariance`'s knee, step and centre.
    """

    centre: Floats
    unit: Floats
    inverse: Floats
    soft: Floats
    scratch: Floats

    @kernel
    def _multiply(self, matrix: Floats, given: Floats, out: Floats, transposed: bool) -> None:
        size = len(matrix)
        count = len(self.centre) // size - 1
        for i in range(len(self.centre)):
            out[i] = 0.0
        for d in range(size):
            for e in range(size):
                entry = matrix[e, d] if transposed else matrix[d, e]
                out[d] += entry * given[e]
                row, into = given[size + e * count :], out[size + d * count :]
                for k in range(count):
                    into[k] += entry * row[k]

    @kernel
    def constrain(self, free: Floats, out: Floats) -> float:
        first = len(self.centre)
        self._multiply(self.unit, free, out, False)
        for i in range(first):
            out[i] += self.centre[i]
        for c in range(self.soft.shape[1]):
            t = self.soft[2, c] + self.soft[1, c] * free[first + c]
            out[first + c] = self.soft[0, c] * (max(t, 0.0) + math.log1p(math.exp(-abs(t))))
        return 0.0

    @kernel
    def unconstrain(self, parameters: Floats, out: Floats) -> float:
        first = len(self.centre)
        for i in range(first):
            self.scratch[i] = parameters[i] - self.centre[i]
        self._multiply(self.inverse, self.scratch, out, False)
        for c in range(self.soft.shape[1]):
            ratio = parameters[first + c] / self.soft[0, c]
            t = ratio + math.log(-math.expm1(-ratio))
            out[first + c] = (t - self.soft[2, c]) / self.soft[1, c]
        return 0.0

    @kernel
    def pull_back(self, parameters: Floats, slopes: Floats, out: Floats) -> None:
        """From the gradient in the parameters to that in the free coordinates."""
        self._multiply(self.unit, slopes, out, True)
        for c in range(self.soft.shape[1]):
            at, knee = len(self.centre) + c, self.soft[0, c]
            out[at] = -slopes[at] * knee * self.soft[1, c] * math.expm1(-parameters[at] / knee)

    @property
    def log_volume(self) -> float:
        """The constant part of the log Jacobian."""
        columns = len(self.centre) / len(self.unit)
        return float(columns * np.linalg.slogdet(self.unit).logabsdet + np.log(self.soft[:2]).sum())


class Posterior(Struct):
    likelihood: Function
    prior: Prior

    @kernel
    def of_parameters(self, parameters: Floats, gradient: Floats) -> float:
        value = evaluate(self.likelihood, parameters, gradient)
        return value + self.prior.add_to(parameters, gradient) if value > -math.inf else -math.inf


class Density(Struct):
    coordinates: Coordinates
    posterior: Posterior
    parameters: Floats
    slopes: Floats

    @kernel
    def of_free(self, free: Floats, gradient: Floats) -> float:
        self.coordinates.constrain(free, self.parameters)
        value = self.posterior.of_parameters(self.parameters, self.slopes)
        self.coordinates.pull_back(self.parameters, self.slopes, gradient)
        return value
