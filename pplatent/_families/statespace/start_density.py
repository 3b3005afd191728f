"""The density of each series' first state, for the moves of a sweep that change it."""

import math

import numpy as np

from pplatent._families.statespace.binding import Binding
from pplatent._families.statespace.smoother import Smoother
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg, padded
from pplatent._numerics.arrays import Floats


class StartDensity(Struct):
    """`states` (series, S) are copied from the path that the smoother has drawn."""

    binding: Binding
    smoother: Smoother
    states: Floats
    root: Floats
    white: Floats

    @classmethod
    def of(cls, binding: Binding, smoother: Smoother) -> "StartDensity":
        size, count = len(binding.system.transition), len(smoother.series.starts) - 1
        return cls(
            binding, smoother, np.zeros((count, size)), np.zeros((size, size)), np.zeros(size)
        )

    @kernel
    def take(self) -> None:
        for s, state in enumerate(self.states):
            linalg.copy(self.smoother.means[self.smoother.series.starts[s], : len(state)], state)

    @kernel
    def log_density(self, parameters: Floats, states: Floats) -> float:
        """Up to a constant. It leaves the binding at these parameters.

        A singular start has a density on its support, which fixed entries alone decide.
        """
        system, root, white = self.binding.system, self.root, self.white
        if not (
            self.binding.read(parameters)
            and linalg.semidefinite_root(system.initial_cov, root, len(root))
        ):
            return -math.inf
        value = 0.0
        for i in range(len(root)):
            value -= len(states) * math.log(root[i, i]) if root[i, i] > 0 else 0.0
        for state in states:
            for i in range(len(root)):
                error = state[i] - system.initial_mean[i, 0] - padded.dot(root[i], white, i)
                white[i] = error / root[i, i] if root[i, i] > 0 else 0.0
                value -= 0.5 * white[i] ** 2
        return value
