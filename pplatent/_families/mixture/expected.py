"""What follows from expected statistics: the EM step, and the likelihood's gradient."""

import math

from pplatent._blocks.transforms.simplex import LEAST_PROBABILITY
from pplatent._data.tiles import TILE
from pplatent._families.mixture.passes import Mixture
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function, Terms, evaluate


@kernel
def expect(mixture: Mixture, parameters: Floats, _: Floats) -> float:
    """The E-step: leave expected statistics in `mixture` and return the log-likelihood."""
    linalg.copy(parameters, mixture.parameters)
    return mixture.gather(0, len(mixture.tiles.values)) if mixture.refresh() else -math.inf


class Maximiser(Struct):
    """`updates` call the kernel `maximise` of each block of parameters."""

    mixture: Mixture
    expect: Function
    updates: Terms
    penalty: Terms

    @kernel
    def step(self, parameters: Floats, out: Floats) -> float:
        """Return the objective at `parameters`, and put the next EM iterate in `out`."""
        log_likelihood = evaluate(self.expect, parameters, out)
        if not log_likelihood > -math.inf:
            return -math.inf
        objective = log_likelihood + self.penalty.value(parameters)
        self.updates.value(parameters)
        linalg.copy(self.mixture.parameters, out)
        return objective

    @kernel
    def assume(self, shares: Floats, out: Floats) -> float:
        """The M-step from the present parameters, if the rows had these memberships (N, K)."""
        mixture, tiles, count = self.mixture, self.mixture.tiles, len(self.mixture.counts)
        mixture.refresh()
        for tile in range(len(tiles.values)):
            mixture.weigh(tile)
            for n in range(tiles.rows_in(tile)):
                for k in range(count):
                    share = shares[tiles.source[tile * TILE + n] * count + k]
                    mixture.shares[k, n] = share * tiles.weights[tile, n]
            mixture.add_expected(tile)
        self.updates.value(out)
        linalg.copy(mixture.parameters, out)
        return 0.0


class Gradient(Struct):
    mixture: Mixture
    expect: Function

    @kernel
    def run(self, parameters: Floats, gradient: Floats) -> float:
        """By Fisher's identity, the gradient is the expected complete-data one."""
        mixture, counts = self.mixture, self.mixture.counts
        log_likelihood = evaluate(self.expect, parameters, gradient)
        if not log_likelihood > -math.inf:
            return -math.inf
        for k in range(len(mixture.weights)):
            gradient[k] = counts[k] / max(mixture.weights[k], LEAST_PROBABILITY)
        mixture.emission.gradient(counts, gradient[len(mixture.weights) :])
        return log_likelihood
