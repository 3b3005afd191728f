"""The log-likelihood of the parameters, by one pass or, for its gradient, two."""

import math

from numpy.random import Generator

from pplatent._families.statespace.binding import Binding
from pplatent._families.statespace.filter import Filter
from pplatent._families.statespace.smoother import Smoother
from pplatent._families.statespace.system import Series
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats


class Filtering(Struct):
    """parameters -> log-likelihood, in memory that does not grow with the series."""

    binding: Binding
    filter: Filter
    series: Series

    @kernel
    def run(self, parameters: Floats, unused: Floats) -> float:
        if not self.binding.read(parameters):
            return -math.inf
        return self.filter.log_likelihood(self.series)


class Smoothing(Struct):
    """parameters -> log-likelihood with its gradient, leaving the smoother's tape filled."""

    binding: Binding
    smoother: Smoother

    @kernel
    def run(self, parameters: Floats, out: Floats) -> float:
        if not self.binding.read(parameters):
            return -math.inf
        value = self.smoother.smooth()
        self.binding.gather(out)
        return value

    @kernel
    def draw(self, rng: Generator, parameters: Floats, stats: Floats) -> float:
        """Put a draw of the path on the tape. NaN says that there is none."""
        return 0.0 if self.binding.read(parameters) and self.smoother.draw(rng) else math.nan
