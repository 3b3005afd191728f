"""Each step, or each cell, given all the others: de Jong's (1988) cross-validation smoother."""

import math

import numpy as np

from pplatent._families.statespace.binding import INVALID, Binding
from pplatent._families.statespace.filter import LOG_TAU, Filter
from pplatent._families.statespace.system import Series
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg, padded
from pplatent._numerics.arrays import Floats, Ints


class LeavingOut(Struct):
    """parameters -> log p(x[t] | all the other steps), (T).

    It needs only the smoother's r and N, in which nothing has the size of a wide start. Afterwards
    each cell less its mean given all other cells is `errors / precisions` (T, D), and has the
    variance `1 / precisions`. Both are zero for a cell that is missing or has no freedom. The
    step's own precision matrix has the pivots `pivots` (T, D).
    """

    binding: Binding
    filter: Filter
    series: Series
    errors: Floats
    precisions: Floats
    pivots: Floats
    gains: Floats
    entries: Ints
    vectors: Floats
    matrices: Floats

    @classmethod
    def of(cls, binding: Binding, series: Series) -> "LeavingOut":
        kalman, shape = Filter.of(binding.system), series.values.shape
        size, width = kalman.cov.shape
        tape = np.empty(shape), np.empty(shape), np.zeros(shape), np.empty((*shape, size))
        scratch = np.zeros_like(kalman.entries), np.zeros((4, width)), np.zeros((3, size, width))
        return cls(binding, kalman, series, *tape, *scratch)

    @kernel
    def run(self, parameters: Floats, out: Floats) -> float:
        kalman, starts = self.filter, self.series.starts
        if not (self.binding.read(parameters) and kalman.load()):
            raise ValueError(INVALID)
        padded.find_entries(kalman.transposed, self.entries)
        for s in range(len(starts) - 1):
            kalman.begin()
            for t in range(starts[s], starts[s + 1]):
                out[t] = 0.0 if self._filter_step(t) > -math.inf else -math.inf
            linalg.fill(self.vectors[0], 0.0)
            linalg.fill(self.matrices[0], 0.0)
            for t in range(starts[s + 1] - 1, starts[s] - 1, -1):
                out[t] += self._log_density(t)
                self._smooth_step(t)
        return 0.0

    @kernel
    def _filter_step(self, t: int) -> float:
        kalman = self.filter
        kalman.present(self.series, t)
        log_density = kalman.update()
        for d in range(len(kalman.errors)):
            self.precisions[t, d] = kalman.precisions[d]
            self.errors[t, d] = kalman.errors[d] if kalman.precisions[d] else 0.0
            for i in range(len(kalman.cov)):
                self.gains[t, d, i] = kalman.gains[d, i]
        kalman.predict()
        return log_density

    @kernel
    def _log_density(self, t: int) -> float:
        """The step's errors v are independent given the past, and move the state by k v.

        Given the future too, one of them has the precision m = 1 / F + k' N k, and its log density
        the slope g = k' r - v / F. Integrating it out takes N k g / m from r, and N k k' N / m from
        N, which leaves the next in the same form. So the cost is linear in D.
        """
        r, bent, curvature = self.vectors[1], self.vectors[2], self.matrices[1]
        padded.mix(1.0, self.vectors[0], 0.0, self.vectors[0], r)
        padded.copy(self.matrices[0], curvature)
        size, total = len(curvature), 0.0
        for d in range(self.errors.shape[1]):
            if self.precisions[t, d] > 0:
                gain = self.gains[t, d]
                padded.combine(gain, curvature, bent, size)
                precision = self.precisions[t, d] + max(padded.dot(gain, bent, size), 0.0)
                slope = padded.dot(gain, r, size) - self.errors[t, d] * self.precisions[t, d]
                self.pivots[t, d] = precision
                total += math.log(precision) - LOG_TAU - slope * slope / precision
                padded.mix(1.0, r, -slope / precision, bent, r)
                padded.add_outer(-1.0 / precision, bent, bent, curvature, size)
        return 0.5 * total

    @kernel
    def _smooth_step(self, t: int) -> None:
        """Carry r and N from after step t to after the step before, as `Smoother` does."""
        kalman, r, bent, other = self.filter, self.vectors[0], self.vectors[2], self.vectors[3]
        curvature, product, turned = self.matrices[0], self.matrices[1], self.matrices[2]
        size = len(curvature)
        kalman.aim(self.series.exog[t], t)
        for d in range(self.errors.shape[1] - 1, -1, -1):
            if self.precisions[t, d] > 0:
                loading, gain = kalman.emission[d], self.gains[t, d]
                padded.combine(gain, curvature, bent, size)
                self.errors[t, d] *= self.precisions[t, d]
                self.errors[t, d] -= padded.dot(gain, r, size)
                self.precisions[t, d] += max(padded.dot(gain, bent, size), 0.0)
                padded.mix(1.0, r, self.errors[t, d], loading, r)
                padded.mix(self.precisions[t, d], loading, -1.0, bent, other)
                padded.add_outer(1.0, loading, other, curvature, size)
                padded.add_outer(-1.0, bent, loading, curvature, size)
        padded.mix(1.0, r, 0.0, r, other)
        padded.combine(other, kalman.transition, r, size)
        padded.sparse_times(kalman.transposed, self.entries, curvature, product)
        padded.transpose(product, turned)
        padded.sparse_times(kalman.transposed, self.entries, turned, curvature)
        padded.mirror(curvature)
