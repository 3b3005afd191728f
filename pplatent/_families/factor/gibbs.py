"""The factor model's blocked Gibbs sweep."""

import math

from numpy.random import Generator

from pplatent._blocks.updates import overrelax_variance
from pplatent._families.factor.expansion import STRETCH_FREEDOM, Expansion
from pplatent._families.factor.latents import Latents
from pplatent._families.factor.regression import Regression
from pplatent._families.factor.uniqueness import Uniqueness
from pplatent._jit.lanes import LANES, load, store, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats
from pplatent._numerics.overrelaxation import Overrelaxation


class Sweep(Struct):
    """Coefficients and noise given the factors; both together; then the factors given the rest.

    Before the last step, noise variances near zero are drawn again without the factors.
    The next sweep reuses the factors, unless the parameters are no longer the `known` ones.
    """

    latents: Latents
    regression: Regression
    expansion: Expansion
    uniqueness: Uniqueness
    update: Overrelaxation
    afresh: Overrelaxation
    update_noise: bool
    turns: bool
    known: Floats

    @kernel
    def run(self, rng: Generator, parameters: Floats, stats: Floats) -> float:
        latents, statistics = self.latents, self.latents.statistics
        if not linalg.equal(parameters, self.known):
            statistics.scores.read(parameters)
            latents.draw(rng, self.afresh)
        self._draw_coefficients(rng)
        if self.update_noise:
            self._draw_noise(rng)
        if self.regression.free[0]:
            self._expand(rng)
        if self.update_noise and statistics.scores.width > 1 and self.uniqueness.is_needed():
            if self.update.correlation != 0:
                latents.whiten()
            self.uniqueness.draw(rng)
        log_likelihood = latents.draw(rng, self.update)
        statistics.scores.write(parameters)
        linalg.copy(parameters, self.known)
        return log_likelihood

    @kernel
    def _draw_coefficients(self, rng: Generator) -> None:
        noise, correlation = self.regression.noise, self.update.correlation
        seen = self.latents.statistics.scores.rows.seen
        self.regression.relevance.log_prior()
        self.regression.relevance.draw(rng)
        draws.fill_normal(rng, math.sqrt(1.0 - correlation**2), noise)
        last = len(seen) - LANES
        for k in range(len(noise)):  # the padding stays at zero
            store(
                noise, (k, last), where_less(0.0, load(seen, (last,)), load(noise, (k, last)), 0.0)
            )
        self.regression.move(1.0 - correlation)

    @kernel
    def _draw_noise(self, rng: Generator) -> None:
        statistics, scores = self.latents.statistics, self.latents.statistics.scores
        for c in range(scores.width):
            power, scale = statistics.pooled(self.regression.prior, c)
            rate = self.regression.prior.rate[c]
            variance = overrelax_variance(
                rng, self.update, 0.5 * power - 1.0, 0.5 * scale, 0.5 * rate, scores.noise[c]
            )
            for d in range(c, len(scores.rows.centre), scores.width):
                scores.noise[d] = variance

    @kernel
    def _expand(self, rng: Generator) -> None:
        expansion = self.expansion
        draws.fill_normal(rng, 1.0, expansion.noise)
        for j in range(len(expansion.thresholds)):
            expansion.noise[j, j] *= math.sqrt(
                0.5 * STRETCH_FREEDOM / draws.gamma(rng, 0.5 * STRETCH_FREEDOM)
            )
            expansion.thresholds[j] = math.log(1.0 - rng.random())
        expansion.move()
        if self.turns:
            expansion.turn(rng)
        if self.update.correlation != 0:
            self.latents.transform(expansion.matrix)
