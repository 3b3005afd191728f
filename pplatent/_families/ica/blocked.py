"""The noisy model's blocked Gibbs sweep. The sources live in its workspace, never in the draws."""

import math

import numpy as np
from numpy.random import Generator

from pplatent._bridge import lanes
from pplatent._bridge.lanes import LANES, load, spread, store, total, where_less
from pplatent._bridge.numba import kernel
from pplatent._bridge.structs import Struct
from pplatent._families.ica.prior import Prior
from pplatent._families.ica.shears import Shears
from pplatent._families.ica.states import States
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._tables.tiles import TILE

# Where states are not enumerated, a chain's first sources come from this many updates.
_SETTLING = 20


class Sources(Struct):
    """sources, precision, pull (K, padded N) are those of `Shears`."""

    states: States
    sources: Floats
    precision: Floats
    pull: Floats
    noise: Floats

    @kernel
    def draw(self, rng: Generator, parameters: Floats, afresh: bool) -> float:
        """Draw each row's state, and then all its sources together. Returns log p(x).

        If states are too many to enumerate, each is drawn given the old sources, and the value
        is log p(x, state).
        """
        states, rows, value = self.states, self.states.rows, spread(0.0)
        if not states.read(parameters):
            return math.nan
        states.key = rng.random()
        for first in range(0, rows.length, LANES):
            weight = load(rows.weights, (first // TILE, first % TILE))
            states.take(parameters, first)
            if states.exact:
                states.enumerate(False, True)
                states.eliminate()
                self._given_state(rng, first)
            else:
                self._without_enumerating(rng, first, afresh)
            value += weight * states.log_mass()
            for k in range(len(states.sizes)):
                store(self.precision, (k, first), weight * load(states.current, (k, 0, 0)))
                store(self.pull, (k, first), weight * load(states.current, (k, 1, 0)))
        return float(total(value))

    @kernel
    def redraw(self, rng: Generator, parameters: Floats) -> None:
        """The sources alone, given the states that they have."""
        states = self.states
        states.read(parameters)
        for first in range(0, states.rows.length, LANES):
            states.take(parameters, first)
            states.hold(self.precision, self.pull, first)
            states.eliminate()
            self._given_state(rng, first)

    @kernel
    def _without_enumerating(self, rng: Generator, first: int, afresh: bool) -> None:
        states = self.states
        for update in range(_SETTLING if afresh else 1):
            if afresh and update == 0:
                states.propose()
            else:
                for k in range(len(states.sizes)):
                    states.weigh(k, spread(0.0), load(self.sources, (k, first)), True)
            states.pick()
            states.follow(True, False)
            self._given_state(rng, first)

    @kernel
    def _given_state(self, rng: Generator, first: int) -> None:
        states, sources = self.states, self.sources
        draws.fill_normal(rng, 1.0, self.noise)
        for k in range(len(states.sizes)):
            value = lanes.sqrt(load(states.given, (k, 1, 0))) * load(self.noise, (k, 0))
            for i in range(k):
                value -= load(states.slope, (k, i, 0)) * load(sources, (i, first))
            store(sources, (k, first), value + load(states.given, (k, 0, 0)))


class BlockedSweep(Struct):
    """Shears; each column's coefficients and noise given the sources; then the sources again.

    A regression alone would crawl where the noise is small, and shears alone where it is large.
    The next sweep reuses the sources, unless the parameters are no longer the `known` ones. It
    `keeps_states` even then, if whatever moved the parameters did so given those.

    shared, gram (K + 1, K + 1)   sum (s, 1)(s, 1)' over all rows, and over those that have a column
    """

    latents: Sources
    shears: Shears
    update: Overrelaxation
    reported_prior: Prior
    moves_noise: bool
    keeps_states: bool
    known: Floats
    shared: Floats
    gram: Floats
    lower: Floats
    cross: Floats
    shift: Floats
    residuals: Floats
    scratch: Floats

    @kernel
    def run(self, rng: Generator, parameters: Floats, stats: Floats) -> float:
        if not linalg.equal(parameters, self.known):
            if self.keeps_states and not math.isnan(self.known[0]):
                self.latents.redraw(rng, parameters)
            else:
                self.latents.draw(rng, parameters, True)
        self.shears.run(rng, parameters)
        sources, weights = self.shears.sources, self.shears.weights
        for i in range(len(sources)):
            for j in range(i + 1):
                self.shared[i, j] = _weighted_product(weights, sources[i], sources[j])
        for d in range(len(self.latents.states.seen)):
            self._regress(rng, parameters, d)
        log_likelihood = self.latents.draw(rng, parameters, False)
        linalg.copy(parameters, self.known)
        return log_likelihood + self.reported_prior.add_to(parameters, self.scratch)

    @kernel
    def _gather(self, parameters: Floats, d: int) -> float:
        """Fill `gram` and `cross` for a column's residuals, and return their sum of squares."""
        rows, shears, gram = self.latents.states.rows, self.shears, self.gram
        sources, residuals, count = shears.sources, self.residuals, len(gram) - 1
        mixing = parameters[shears.prior.position(d, 0) :]
        for i in range(count + 1):
            linalg.copy(self.shared[i], gram[i])
        for first in range(0, rows.length, LANES):
            x = load(rows.values, (first // TILE, d, first % TILE))
            residual = x + (rows.centre[d] - parameters[d])
            for k in range(count):
                residual -= mixing[k] * load(sources, (k, first))
            store(residuals, (first,), where_less(x, math.inf, residual, 0.0))
            if total(where_less(x, math.inf, 0.0, 1.0)) > 0:
                for n in range(first, first + LANES):
                    if np.isnan(rows.values[n // TILE, d, n % TILE]):
                        for i in range(count + 1):
                            for j in range(i + 1):
                                gram[i, j] -= sources[i, n] * sources[j, n]
        for k in range(count + 1):
            self.cross[k] = _weighted_product(shears.weights, residuals, sources[k])
        return _weighted_product(shears.weights, residuals, residuals)

    @kernel
    def _regress(self, rng: Generator, parameters: Floats, d: int) -> None:
        squares, shears, prior = self._gather(parameters, d), self.shears, self.shears.prior
        gram, lower, shift, size = self.gram, self.lower, self.shift, len(self.gram)
        slot, alpha = len(prior.mean) + d, self.update.correlation
        noise = parameters[slot]
        # The intercept is last, so that it or the mixing matrix alone is one block.
        low, high = 0 if shears.moves_mixing else size - 1, size - 1 + shears.moves_intercept
        for i in range(low, high):
            for j in range(low, i + 1):
                lower[i - low, j - low] = gram[i, j] / noise + prior.curvature(d, i, j)
            shift[i - low] = self.cross[i] / noise + prior.slope(parameters, d, i)
        linalg.cholesky(lower, lower, high - low)
        linalg.solve_lower(lower, shift, high - low)
        for i in range(high - low):
            shift[i] = (1.0 - alpha) * shift[i] + math.sqrt(1.0 - alpha**2) * draws.normal(rng)
        linalg.solve_upper(lower, shift, high - low)
        for i in range(low, high):
            parameters[prior.position(d, i)] += shift[i - low]
            slope = 0.5 * gram[i, i] * shift[i - low] - self.cross[i]
            for j in range(low, i):
                slope += gram[i, j] * shift[j - low]
            squares += 2.0 * shift[i - low] * slope
        if self.moves_noise:
            shape = prior.power[d] - 1.0 + 0.5 * gram[size - 1, size - 1]
            scale = prior.scale[d] + 0.5 * max(squares, 0.0)
            # An inverse gamma is the conditional but for exp(-rate noise), which Metropolis tests.
            proposal = scale / self.update.gamma(rng, shape, scale / noise)
            loss = prior.rate[d] * (proposal - noise)
            if loss <= 0 or rng.random() < math.exp(-loss):
                parameters[slot] = proposal


@kernel
def _weighted_product(weights: Floats, first: Floats, second: Floats) -> float:
    value = spread(0.0)
    for n in range(0, len(weights), LANES):
        value += load(weights, (n,)) * load(first, (n,)) * load(second, (n,))
    return float(total(value))
