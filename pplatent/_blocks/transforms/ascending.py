"""The transform of rising runs of entries, such as each item's thresholds."""

import math

import numpy as np
import pytensor.tensor as pt

from pplatent._blocks.priors.constrained import Ascending
from pplatent._blocks.transforms.entrywise import Standardised
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Bools, Floats, Ints
from pplatent._pymc.bridge import Tensor


class Gaps(Struct):
    """Entry i is its coordinate if sides[i] is 0, and else entry[i - side] + side exp(coordinate).

    `order` has each entry after the one that it rests on. `slopes` are from the last `constrain`.
    """

    sides: Ints
    order: Ints
    slopes: Floats

    @kernel
    def constrain(self, free: Floats, out: Floats) -> float:
        for i in self.order:
            side = self.sides[i]
            self.slopes[i] = side * math.exp(free[i]) if side else 1.0
            out[i] = out[i - side] + self.slopes[i] if side else free[i]
        return 0.0

    @kernel
    def unconstrain(self, values: Floats, out: Floats) -> float:
        for i, side in enumerate(self.sides):
            out[i] = math.log(side * (values[i] - values[i - side])) if side else values[i]
        return 0.0

    @kernel
    def pull_back(self, gradient: Floats, out: Floats) -> float:
        linalg.copy(gradient, out)
        for i in self.order[::-1]:
            if self.sides[i]:
                out[i - self.sides[i]] += out[i]
            out[i] *= self.slopes[i]
        return 0.0

    @kernel
    def log_jacobian(self, values: Floats, gradient: Floats) -> float:
        total = 0.0
        for i, side in enumerate(self.sides):
            if side:
                gap = values[i] - values[i - side]
                total += math.log(side * gap)
                if len(gradient):
                    gradient[i] += 1.0 / gap
                    gradient[i - side] -= 1.0 / gap
        return total


class LogGaps(Standardised):
    """One anchor in each run, and the logs of the gaps from there outwards.

    An anchor at a run's end could be loosely measured, and would bend all the others' posterior.
    """

    name = "log-gaps"
    ndim_supp = 1

    def __init__(self, pattern: Ascending, anchors: Ints) -> None:
        """`anchors` are positions within the runs."""
        steps = [np.arange(size) - anchor for size, anchor in zip(pattern.sizes, anchors)]
        super().__init__(np.tile(np.concatenate(steps), math.prod(pattern.fixed.shape[:-1])))
        self.pattern, self.steps = pattern, self.unit.astype(np.int64)
        self.sides = np.sign(self.steps)

    def free_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (math.prod(shape),)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        flat, gaps = pt.as_tensor(value).ravel(), np.flatnonzero(self.sides)
        return flat[gaps].set(
            pt.log(self.sides[gaps] * (flat[gaps] - flat[gaps - self.sides[gaps]]))
        )

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        value = pt.as_tensor(value)
        anchors = np.arange(len(self.steps)) - self.steps
        gaps = abs(self.sides) * pt.exp(abs(self.sides) * value)
        # Below an anchor each gap lies after its entry, and above it before.
        rises = pt.cumsum(gaps) - gaps * (self.sides < 0)
        return (value[anchors] + rises - rises[anchors]).reshape(self.pattern.fixed.shape)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return (abs(self.sides) * pt.as_tensor(value)).sum()

    def compiled(self, shape: tuple[int, ...], roots: Bools | None = None) -> Gaps:
        order = np.argsort(np.abs(self.steps), kind="stable")
        return Gaps(self.sides, order, np.zeros(len(order)))
