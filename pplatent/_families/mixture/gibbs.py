"""The mixture's blocked Gibbs sweep."""

import math

from numpy.random import Generator

from pplatent._bridge.numba import kernel
from pplatent._bridge.structs import Struct
from pplatent._families.mixture.passes import Mixture
from pplatent._families.mixture.prior import Prior
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.callbacks import Transition, move
from pplatent._numerics.overrelaxation import Overrelaxation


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
    update: Overrelaxation
    prior: Prior
    reported_prior: Prior
    update_weights: bool
    update_means: bool
    update_covariances: bool
    slots: Ints
    noise: Floats
    concentration: Floats

    @kernel
    def run(self, rng: Generator, parameters: Floats, stats: Floats) -> float:
        mixture = self.mixture
        if not linalg.equal(parameters, mixture.parameters):
            move(self.draw_latents, rng, parameters, stats)
        self._draw_parameters(rng)
        if len(self.slots):
            self._exchange_labels(rng)
        log_likelihood = move(self.draw_latents, rng, mixture.parameters, stats)
        linalg.copy(mixture.parameters, parameters)
        return log_likelihood + mixture.log_prior(self.reported_prior)

    @kernel
    def _draw_parameters(self, rng: Generator) -> None:
        mixture, prior, counts = self.mixture, self.prior, self.mixture.counts
        if self.update_weights:
            for k in range(len(counts)):
                self.concentration[k] = prior.concentration[k] + counts[k]
            self.update.dirichlet(rng, self.concentration, mixture.weights)
        if self.update_means:
            reach = 1.0 - self.update.correlation
            for k in range(len(counts)):
                for d in range(len(self.noise)):
                    self.noise[d] = self.update.normal(rng, 0.0)
                mixture.gaussians.move_mean(prior, k, counts[k], reach, self.noise)
        if self.update_covariances:
            prior.hyperprior.weigh()
            prior.hyperprior.draw(rng)
            mixture.gaussians.draw_covariances(rng, self.update, prior, counts)

    @kernel
    def _exchange_labels(self, rng: Generator) -> None:
        """Offer to swap two components, which only their priors can tell apart.

        Sweeps alone never cross between labellings, so they would weigh them wrongly. Barker's
        rule, unlike Metropolis's, does not alternate periodically when the priors nearly agree.
        """
        count = len(self.slots)
        first = int(rng.random() * count)
        second = (first + 1 + int(rng.random() * (count - 1))) % count
        self.mixture.refresh()
        stay = self.mixture.log_prior(self.prior)
        self._swap(first, second)
        self.mixture.refresh()
        if not rng.random() * (1.0 + math.exp(stay - self.mixture.log_prior(self.prior))) < 1.0:
            self._swap(first, second)

    @kernel
    def _swap(self, first: int, second: int) -> None:
        parameters = self.mixture.parameters
        for m in range(self.slots.shape[1]):
            a, b = self.slots[first, m], self.slots[second, m]
            parameters[a], parameters[b] = parameters[b], parameters[a]
