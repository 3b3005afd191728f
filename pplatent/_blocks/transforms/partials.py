"""An autoregression's coefficients as Fisher's transforms of its partial autocorrelations."""

import math

import numpy as np
import pytensor.tensor as pt

from pplatent._blocks.priors.stationary import Stationary, jacobian_powers
from pplatent._blocks.transforms.entrywise import Standardised
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Bools, Floats
from pplatent._pymc.bridge import Tensor


class Levinson(Struct):
    """Row k of `orders` (p, p) has the coefficients of order k + 1, so its diagonal is r.

    `orders` is from the last `constrain`, and `lowered` the same from given values.
    log |Jacobian| = sum powers[0] log(1 + r) + powers[1] log(1 - r).
    """

    sign: float
    powers: Floats
    orders: Floats
    lowered: Floats
    slopes: Floats

    @kernel
    def constrain(self, free: Floats, out: Floats) -> float:
        orders = self.orders
        for k in range(len(free)):
            r = orders[k, k] = math.tanh(free[k])
            for j in range(k):
                orders[k, j] = orders[k - 1, j] - r * orders[k - 1, k - 1 - j]
        for j in range(len(free)):
            out[j] = self.sign * orders[-1, j]
        return 0.0

    @kernel
    def _lower(self, values: Floats) -> bool:
        """False outside the region."""
        orders = self.lowered
        for j in range(len(values)):
            orders[-1, j] = self.sign * values[j]
        for k in range(len(values) - 1, -1, -1):
            r = orders[k, k]
            if not abs(r) < 1:
                return False
            for j in range(k):
                orders[k - 1, j] = (orders[k, j] + r * orders[k, k - 1 - j]) / (1.0 - r * r)
        return True

    @kernel
    def unconstrain(self, values: Floats, out: Floats) -> float:
        is_inside = self._lower(values)
        for k in range(len(out)):
            out[k] = math.atanh(self.lowered[k, k]) if is_inside else math.nan
        return 0.0

    @kernel
    def pull_back(self, gradient: Floats, out: Floats) -> float:
        orders, slopes, kept = self.orders, self.slopes[0], self.slopes[1]
        linalg.copy(gradient, slopes)
        for k in range(len(out) - 1, -1, -1):
            r, total = orders[k, k], slopes[k]
            linalg.copy(slopes, kept)
            for j in range(k):
                total -= kept[j] * orders[k - 1, k - 1 - j]
                slopes[j] -= r * kept[k - 1 - j]
            out[k] = self.sign * total * (1.0 - r * r)
        return 0.0

    @kernel
    def log_jacobian(self, values: Floats, gradient: Floats) -> float:
        if not self._lower(values):
            return -math.inf
        orders, slopes, kept, total = self.lowered, self.slopes[0], self.slopes[1], 0.0
        for k in range(len(values)):
            r, up, down = orders[k, k], self.powers[0, k], self.powers[1, k]
            total += up * math.log1p(r) + down * math.log1p(-r)
            linalg.copy(slopes, kept)
            slopes[k] = up / (1.0 + r) - down / (1.0 - r)
            for j in range(k):
                slopes[j] = (kept[j] + r * kept[k - 1 - j]) / (1.0 - r * r)
                along = orders[k, k - 1 - j] + 2.0 * r * orders[k - 1, j]
                slopes[k] += kept[j] * along / (1.0 - r * r)
        for j in range(len(gradient)):
            gradient[j] += self.sign * slopes[j]
        return total


class Partials(Standardised):
    name = "partials"
    ndim_supp = 1

    def __init__(self, pattern: Stationary) -> None:
        super().__init__(np.ones(()))
        self.pattern, self.bounds = pattern, pattern.bounds
        self._powers = jacobian_powers(len(pattern.fixed)) + 1

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.arctanh(pt.stack(self.pattern.partials(pt.as_tensor(value))))

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.pattern.coefficients(pt.tanh(value))

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        twice = 2 * pt.as_tensor(value)
        return (self._powers * (math.log(2) - pt.softplus(pt.stack([-twice, twice])))).sum()

    def compiled(self, shape: tuple[int, ...], roots: Bools | None = None) -> Levinson:
        orders, lowered = np.zeros((2, *shape, *shape))
        return Levinson(self.pattern.sign, self._powers, orders, lowered, np.zeros((2, *shape)))
