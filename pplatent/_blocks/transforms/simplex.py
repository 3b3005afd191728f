"""The transform of probabilities that sum to one."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt

from pplatent._blocks.transforms.base import Scaled
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Bools, Floats, Ints
from pplatent._pymc.bridge import SimplexTransform, Tensor

LEAST_PROBABILITY = 1e-300


class Softmax(Struct):
    """Simplex s holds the entries from starts[s] to starts[s + 1], and has one coordinate fewer.

    Its coordinates are centred log ratios, of which the last is minus the sum of the others.
    """

    starts: Ints
    constant: float
    values: Floats

    @kernel
    def constrain(self, free: Floats, out: Floats) -> float:
        for s in range(len(self.starts) - 1):
            own, last = self.values[self.starts[s] : self.starts[s + 1]], 0.0
            for k in range(len(own) - 1):
                own[k] = free[self.starts[s] - s + k]
                last -= own[k]
            own[-1] = peak = last
            for value in own:
                peak = max(peak, value)
            total = 0.0
            for k in range(len(own)):
                own[k] = math.exp(own[k] - peak)
                total += own[k]
            for k in range(len(own)):
                own[k] = max(own[k] / total, LEAST_PROBABILITY)
        linalg.copy(self.values, out)
        return 0.0

    @kernel
    def unconstrain(self, values: Floats, out: Floats) -> float:
        for s in range(len(self.starts) - 1):
            own, average = values[self.starts[s] : self.starts[s + 1]], 0.0
            for value in own:
                average += math.log(value) / len(own)
            for k in range(len(own) - 1):
                out[self.starts[s] - s + k] = math.log(own[k]) - average
        return 0.0

    @kernel
    def pull_back(self, gradient: Floats, out: Floats) -> float:
        values = self.values
        for s in range(len(self.starts) - 1):
            last, mean = self.starts[s + 1] - 1, 0.0
            for i in range(self.starts[s], last + 1):
                mean += values[i] * gradient[i]
            for i in range(self.starts[s], last):
                out[i - s] = values[i] * (gradient[i] - mean) - values[last] * (
                    gradient[last] - mean
                )
        return 0.0

    @kernel
    def log_jacobian(self, values: Floats, gradient: Floats) -> float:
        total = self.constant
        for i, value in enumerate(values):
            total += math.log(value)
            if len(gradient):
                gradient[i] += 1.0 / value
        return total


class Simplex(Scaled):
    """PyMC's own transform, for each run of `sizes` entries along the last axis."""

    name = "simplex"
    ndim_supp = 1

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__(np.array(sizes))

    def free_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], shape[-1] - len(self.unit))

    def _runs(self, value: Tensor, sizes: Floats) -> list[Tensor]:
        ends = np.cumsum([0, *sizes]).tolist()
        return [pt.as_tensor(value)[..., start:stop] for start, stop in itertools.pairwise(ends)]

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.concatenate([*map(SimplexTransform().forward, self._runs(value, self.unit))], -1)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        runs = self._runs(value, self.unit - 1)
        return pt.concatenate([*map(SimplexTransform().backward, runs)], -1)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return sum(map(SimplexTransform().log_jac_det, self._runs(value, self.unit - 1)))

    def compiled(self, shape: tuple[int, ...], roots: Bools | None = None) -> Softmax:
        sizes = np.tile(self.unit, math.prod(shape[:-1]))
        return Softmax(np.cumsum([0, *sizes]), np.log(sizes).sum(), np.zeros(math.prod(shape)))
