"""Transforms that give each entry of a variable one coordinate of about unit scale."""

import math

import numpy as np
import pytensor.tensor as pt

from pplatent._blocks.priors.patterns import Pattern
from pplatent._blocks.transforms.base import Scaled
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Bools, Floats, Ints, flat
from pplatent._pymc.bridge import Tensor

PLAIN, EXPONENTIAL, FOURTH_POWER, SOFTPLUS, TANH = range(5)


class Entrywise(Struct):
    """Coordinate f gives the entry x at `places[f]`, by its kind, where t = centre + step f.

    PLAIN          x = t
    EXPONENTIAL    x = unit exp(t)
    FOURTH_POWER   x = unit t^4, for t > 0. A variance that may be zero has a long tail in logs and
                   a steep wall on the other side, while its fourth root is almost Gaussian.
    SOFTPLUS       x = unit log(1 + exp(t))
    TANH           x = origin + unit tanh(t)

    So log |dx / df| = constant + power log x, plus log(1 - exp(-x / unit)) for SOFTPLUS and
    log(1 - tanh(t)^2) for TANH. `fixed` holds the entries that have no coordinate, and `slopes`
    holds dx / df at the last `constrain`.
    """

    fixed: Floats
    places: Ints
    kinds: Ints
    centre: Floats
    step: Floats
    unit: Floats
    origin: float
    constant: float
    powers: Floats
    slopes: Floats

    @classmethod
    def of(
        cls,
        shape: tuple[int, ...],
        kinds: Ints | int,
        centre: Floats | float = 0.0,
        step: Floats | float = 1.0,
        unit: Floats | float = 1.0,
        fixed: Floats | None = None,
        origin: float = 0.0,
    ) -> "Entrywise":
        """The arguments broadcast to `shape`. `fixed` is NaN in the free entries."""
        fixed = np.zeros(0) if fixed is None else fixed.flatten()
        places = np.flatnonzero(np.isnan(fixed)) if len(fixed) else np.arange(math.prod(shape))
        kinds = np.full(shape, kinds, np.int64).ravel()[places]
        centre, step, unit = (flat(part, shape)[places] for part in (centre, step, unit))
        powers = np.array([0.0, 1.0, 0.75, 0.0, 0.0])[kinds]
        constant = np.log(step).sum() + (1 - powers) @ np.log(unit)
        constant += np.count_nonzero(kinds == FOURTH_POWER) * math.log(4)
        return cls(fixed, places, kinds, centre, step, unit, origin, constant, powers, step.copy())

    @kernel
    def constrain(self, free: Floats, out: Floats) -> float:
        linalg.copy(self.fixed, out)
        for f, place in enumerate(self.places):
            kind, t = self.kinds[f], self.centre[f] + self.step[f] * free[f]
            if kind == PLAIN:
                out[place] = t
            elif kind == EXPONENTIAL:
                out[place] = self.unit[f] * math.exp(t)
                self.slopes[f] = self.step[f] * out[place]
            elif kind == FOURTH_POWER:
                if not t > 0:
                    return -math.inf
                out[place] = self.unit[f] * t**4
                self.slopes[f] = 4.0 * self.step[f] * out[place] / t
            elif kind == TANH:
                out[place] = self.origin + self.unit[f] * math.tanh(t)
                self.slopes[f] = self.step[f] * self.unit[f] / math.cosh(t) ** 2
            else:
                odds = math.exp(-abs(t))
                out[place] = self.unit[f] * (max(t, 0.0) + math.log1p(odds))
                self.slopes[f] = (
                    self.step[f] * self.unit[f] * (1.0 if t > 0 else odds) / (1.0 + odds)
                )
        return 0.0

    @kernel
    def unconstrain(self, values: Floats, out: Floats) -> float:
        for f, place in enumerate(self.places):
            kind, t = self.kinds[f], (values[place] - self.origin) / self.unit[f]
            if kind == EXPONENTIAL:
                t = math.log(t)
            elif kind == FOURTH_POWER:
                t = math.sqrt(math.sqrt(t))
            elif kind == SOFTPLUS:
                t += math.log(-math.expm1(-t))
            elif kind == TANH:
                t = math.atanh(t)
            out[f] = (t - self.centre[f]) / self.step[f]
        return 0.0

    @kernel
    def pull_back(self, gradient: Floats, out: Floats) -> float:
        for f, place in enumerate(self.places):
            out[f] = gradient[place] * self.slopes[f]
        return 0.0

    @kernel
    def log_jacobian(self, values: Floats, gradient: Floats) -> float:
        total, product = self.constant, 1.0
        for f, place in enumerate(self.places):
            if self.kinds[f] == PLAIN:
                continue
            x, unit = values[place], self.unit[f]
            if self.kinds[f] == SOFTPLUS:
                share = -math.expm1(-x / unit)
                product, slope = product * share, (1.0 - share) / (unit * share)
                if product < 1e-20:
                    total, product = total + math.log(product), 1.0
            elif self.kinds[f] == TANH:
                x = (x - self.origin) / unit
                total, slope = total + math.log1p(-x * x), -2.0 * x / (1.0 - x * x) / unit
            else:
                total += self.powers[f] * math.log(x)
                slope = self.powers[f] / x
            if len(gradient):
                gradient[place] += slope
        return total if product == 1.0 else total + math.log(product)


def variance_kinds(roots: Bools | None) -> Ints | int:
    return EXPONENTIAL if roots is None else np.where(roots, FOURTH_POWER, EXPONENTIAL)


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

    def compiled(self, shape: tuple[int, ...], roots: Bools | None = None) -> Struct:
        return Entrywise.of(shape, PLAIN, self.centre, self.unit)


class Interval(Standardised):
    """arctanh of the value, once its `bounds` have been moved to -1 and 1."""

    name = "arctanh"

    def __init__(self, lower: float, upper: float) -> None:
        super().__init__(np.array((upper - lower) / 2), (upper + lower) / 2)
        self.bounds = lower, upper

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.arctanh(super().forward(value))

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return super().backward(pt.tanh(value))

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return np.log(self.unit) - 2 * pt.log(pt.cosh(value))

    def compiled(self, shape: tuple[int, ...], roots: Bools | None = None) -> Entrywise:
        return Entrywise.of(shape, TANH, unit=self.unit, origin=float(self.centre))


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

    def compiled(self, shape: tuple[int, ...], roots: Bools | None = None) -> Entrywise:
        return Entrywise.of(shape, variance_kinds(roots), unit=self.unit**2)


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

    def compiled(self, shape: tuple[int, ...], roots: Bools | None = None) -> Entrywise:
        return Entrywise.of(shape, SOFTPLUS, self.centre, self.unit[1], self.unit[0])


class FreeVariances(SoftVariance):
    """The same for the free entries of an array, of which the others are fixed."""

    name = "free-variances"
    ndim_supp = 1

    def __init__(self, pattern: Pattern, unit: Floats, centre: Floats | float = 0.0) -> None:
        super().__init__(unit, centre)
        self.pattern, self._places = pattern, np.nonzero(pattern.free)

    def free_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (int(self.pattern.free.sum()),)

    def _embedded(self, value: Tensor) -> Tensor:
        return pt.zeros(self.pattern.free.shape)[self._places].set(value)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return super().forward(value)[self._places]

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        whole = super().backward(self._embedded(value))
        return pt.where(self.pattern.free, whole, np.nan_to_num(self.pattern.fixed))

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return super().log_jac_det(self._embedded(value))[self._places].sum()

    def compiled(self, shape: tuple[int, ...], roots: Bools | None = None) -> Entrywise:
        knee, step = self.unit
        return Entrywise.of(shape, SOFTPLUS, self.centre, step, knee, self.pattern.fixed)


class FreeEntries(Scaled):
    """A partly fixed matrix as the vector of its free entries, row by row, standardised."""

    name = "free-entries"
    ndim_supp = 1

    def __init__(self, pattern: Pattern, unit: Floats, centre: Floats | float = 0.0) -> None:
        super().__init__(unit, centre)
        self.pattern = pattern

    def free_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (int(self.pattern.free.sum()),)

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

    def compiled(self, shape: tuple[int, ...], roots: Bools | None = None) -> Entrywise:
        return Entrywise.of(shape, PLAIN, self.centre, self.unit, fixed=self.pattern.fixed)
