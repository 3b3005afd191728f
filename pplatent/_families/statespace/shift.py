"""Trade the level of the whole path against a learned intercept, which a sweep does only slowly."""

import numpy as np
from numpy.random import Generator

from pplatent._families.statespace.binding import Binding
from pplatent._families.statespace.prior import Prior
from pplatent._families.statespace.smoother import Smoother
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, linalg, padded
from pplatent._numerics.arrays import Floats, Ints


class Shift(Struct):
    """z[t] += s and intercept -= C s leave every cell's mean as it is.

    The first states, the shocks (which gain (I - A) s) and the intercept's prior are all Gaussian
    in s, so s (S) is drawn exactly. `intercepts` (D) are their places among the parameters.
    """

    binding: Binding
    smoother: Smoother
    prior: Prior
    intercepts: Ints
    precision: Floats
    design: Floats
    vectors: Floats

    @classmethod
    def of(cls, binding: Binding, smoother: Smoother, prior: Prior, intercepts: Ints) -> "Shift":
        size = len(binding.system.transition)
        precision, design = np.zeros((2, size, size))
        return cls(binding, smoother, prior, intercepts, precision, design, np.zeros((3, size)))

    @kernel
    def run(self, rng: Generator, parameters: Floats, stats: Floats) -> float:
        kalman, system, path = self.smoother.filter, self.binding.system, self.smoother.means
        if not (self.binding.read(parameters) and kalman.load()):
            return 0.0
        shift, size = self.vectors[0], len(self.precision)
        for i in range(size):
            if kalman.initial_root[i, i] == 0 or kalman.state_root[i, i] == 0:
                return 0.0  # singular noise leaves the path no room
        self._collect(parameters)
        if not linalg.cholesky(self.precision, self.precision, size):
            return 0.0
        linalg.solve_lower(self.precision, shift, size)
        for i in range(size):
            shift[i] += draws.normal(rng)
        linalg.solve_upper(self.precision, shift, size)
        for d, place in enumerate(self.intercepts):
            parameters[place] -= padded.dot(system.observation[d], shift, size)
        for t in range(len(path)):
            for i in range(size):
                path[t, i] += shift[i]
        return 0.0

    @kernel
    def _collect(self, parameters: Floats) -> None:
        """The precision of s, and in vectors[0] the precision times its mean."""
        system, path, starts = self.binding.system, self.smoother.means, self.smoother.series.starts
        linear_term, firsts, shocks, size = (
            self.vectors[0],
            self.vectors[1],
            self.vectors[2],
            len(self.design),
        )
        linalg.fill(self.precision, 0.0)
        linalg.fill(self.vectors, 0.0)
        for s in range(len(starts) - 1):
            for i in range(size):
                firsts[i] += path[starts[s], i] - system.initial_mean[i, 0]
                for t in range(starts[s] + 1, starts[s + 1]):
                    shocks[i] += path[t, i] - padded.dot(system.transition[i], path[t - 1], size)
        kalman, count = self.smoother.filter, len(starts) - 1
        self._add_equation(kalman.initial_root, 0.0, count, firsts)
        self._add_equation(kalman.state_root, 1.0, len(path) - count, shocks)
        for d, place in enumerate(self.intercepts):
            loading, weight = system.observation[d], self.prior.precision[place]
            for i in range(size):
                linear_term[i] += weight * loading[i] * (parameters[place] - self.prior.mean[place])
                for j in range(size):
                    self.precision[i, j] += weight * loading[i] * loading[j]

    @kernel
    def _add_equation(self, root: Floats, lagged: float, count: int, total: Floats) -> None:
        """`count` residuals with this `total` and covariance root each gain (I - lagged A) s."""
        design, transition, size = self.design, self.binding.system.transition, len(total)
        linalg.solve_lower(root, total, size)
        for i in range(size):
            for j in range(size):
                design[i, j] = (i == j) - lagged * transition[j, i]
            linalg.solve_lower(root, design[i], size)
            self.vectors[0, i] -= padded.dot(design[i], total, size)
            for j in range(i + 1):
                self.precision[i, j] += count * padded.dot(design[i], design[j], size)
