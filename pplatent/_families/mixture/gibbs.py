"""The mixture's blocked Gibbs sweep."""

import math

from numpy.random import Generator

from pplatent._families.mixture.passes import Mixture
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.callbacks import Schedule, Terms, Transition, move


@kernel
def draw_latents(mixture: Mixture, rng: Generator, parameters: Floats, _: Floats) -> float:
    """Draw labels and missing cells, leave their statistics, and return the log-likelihood."""
    linalg.copy(parameters, mixture.parameters)
    return mixture.draw(rng, 0) if mixture.refresh() else math.nan


class Sweep(Struct):
    """Parameters given the latents, then latents given the parameters.

    Ending on the latents makes the new point's likelihood free, and the next sweep reuses them
    unless something else has moved the parameters since.

    slots (K, M)  where each component's parameters lie; empty unless labels are to be exchanged
    """

    mixture: Mixture
    draw_latents: Transition
    updates: Schedule
    prior: Terms
    slots: Ints

    @kernel
    def run(self, rng: Generator, parameters: Floats, stats: Floats) -> float:
        mixture = self.mixture
        if not linalg.equal(parameters, mixture.parameters):
            move(self.draw_latents, rng, parameters, stats)
        self.draw_parameters(rng)
        log_likelihood = move(self.draw_latents, rng, mixture.parameters, stats)
        linalg.copy(mixture.parameters, parameters)
        return log_likelihood

    @kernel
    def draw_parameters(self, rng: Generator) -> None:
        self.updates.run(rng, self.mixture.parameters, self.mixture.statistics)
        if len(self.slots):
            self._exchange_labels(rng)

    @kernel
    def _exchange_labels(self, rng: Generator) -> None:
        """Offer to swap two components, which only their priors can tell apart.

        Sweeps alone never cross between labellings, so they would weigh them wrongly. Barker's
        rule, unlike Metropolis's, does not alternate periodically when the priors nearly agree.
        """
        count = len(self.slots)
        first = int(rng.random() * count)
        second = (first + 1 + int(rng.random() * (count - 1))) % count
        stay = self.prior.value(self.mixture.parameters)
        self._swap(first, second)
        go = self.prior.value(self.mixture.parameters)
        if not rng.random() * (1.0 + math.exp(stay - go)) < 1.0:
            self._swap(first, second)

    @kernel
    def _swap(self, first: int, second: int) -> None:
        parameters = self.mixture.parameters
        for m in range(self.slots.shape[1]):
            a, b = self.slots[first, m], self.slots[second, m]
            parameters[a], parameters[b] = parameters[b], parameters[a]
