"""The noisy model's blocked Gibbs sweep. The sources live in its workspace, never in the draws."""

import math

import numpy as np
from numpy.random import Generator

from pplatent._blocks.updates import gaussian_step, overrelax_variance
from pplatent._data.tiles import TILE
from pplatent._families.ica.group_moves import GroupMoves
from pplatent._families.ica.states import States
from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, spread, store, total, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats
from pplatent._numerics.overrelaxation import Overrelaxation

# Where states are not enumerated, a chain's first sources come from this many updates.
_SETTLING = 20


class Sources(Struct):
    """sources, precision, linear_term (K, padded N) are those of `GroupMoves`."""

    states: States
    sources: Floats
    precision: Floats
    linear_term: Floats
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
                store(self.linear_term, (k, first), weight * load(states.current, (k, 1, 0)))
        return float(total(value))

    @kernel
    def redraw(self, rng: Generator, parameters: Floats) -> None:
        """The sources alone, given the states that they have."""
        states = self.states
        states.read(parameters)
        for first in range(0, states.rows.length, LANES):
            states.take(parameters, first)
            states.hold(self.precision, self.linear_term, first)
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
    """Group moves; each column's coefficients and noise given the sources; then the sources.

    A regression alone would crawl where the noise is small, and group moves where it is large.
    The next sweep reuses the sources, unless the parameters are no longer the `known` ones. It
    `keeps_states` even then, if whatever moved the parameters did so given those.

    shared, gram (K + 1, K + 1)   sum (s, 1)(s, 1)' over all rows, and over those that have a column
    """

    latents: Sources
    group_moves: GroupMoves
    update: Overrelaxation
    moves_noise: bool
    keeps_states: bool
    known: Floats
    shared: Floats
    gram: Floats
    lower: Floats
    cross: Floats
    shift: Floats
    residuals: Floats
    white: Floats

    @kernel
    def run(self, rng: Generator, parameters: Floats, stats: Floats) -> float:
        if not linalg.equal(parameters, self.known):
            if self.keeps_states and not math.isnan(self.known[0]):
                self.latents.redraw(rng, parameters)
            else:
                self.latents.draw(rng, parameters, True)
        self.group_moves.run(rng, parameters)
        sources, weights = self.group_moves.sources, self.group_moves.weights
        for i in range(len(sources)):
            for j in range(i + 1):
                self.shared[i, j] = _weighted_product(weights, sources[i], sources[j])
        for d in range(len(self.latents.states.seen)):
            self._regress(rng, parameters, d)
        log_likelihood = self.latents.draw(rng, parameters, False)
        linalg.copy(parameters, self.known)
        return log_likelihood

    @kernel
    def _gather(self, parameters: Floats, d: int) -> float:
        """Fill `gram` and `cross` for a column's residuals, and return their sum of squares."""
        rows, group_moves, gram = self.latents.states.rows, self.group_moves, self.gram
        sources, residuals, count = group_moves.sources, self.residuals, len(gram) - 1
        mixing = parameters[group_moves.prior.position(d, 0) :]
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
            self.cross[k] = _weighted_product(group_moves.weights, residuals, sources[k])
        return _weighted_product(group_moves.weights, residuals, residuals)

    @kernel
    def _regress(self, rng: Generator, parameters: Floats, d: int) -> None:
        squares, group_moves, prior = (
            self._gather(parameters, d),
            self.group_moves,
            self.group_moves.prior,
        )
        gram, lower, shift, size = self.gram, self.lower, self.shift, len(self.gram)
        slot, alpha = len(prior.mean) + d, self.update.correlation
        noise = parameters[slot]
        # The intercept is last, so that it or the mixing matrix alone is one block.
        low, high = (
            0 if group_moves.moves_mixing else size - 1,
            size - 1 + group_moves.moves_intercept,
        )
        for i in range(low, high):
            for j in range(low, i + 1):
                lower[i - low, j - low] = gram[i, j] / noise + prior.curvature(d, i, j)
            shift[i - low] = self.cross[i] / noise + prior.slope(parameters, d, i)
            self.white[i - low] = math.sqrt(1.0 - alpha**2) * draws.normal(rng)
        gaussian_step(lower, shift, high - low, 1.0 - alpha, self.white)
        for i in range(low, high):
            parameters[prior.position(d, i)] += shift[i - low]
            slope = 0.5 * gram[i, i] * shift[i - low] - self.cross[i]
            for j in range(low, i):
                slope += gram[i, j] * shift[j - low]
            squares += 2.0 * shift[i - low] * slope
        if self.moves_noise:
            shape = 0.5 * gram[size - 1, size - 1] - prior.power[d] - 1.0
            scale = prior.scale[d] + 0.5 * max(squares, 0.0)
            parameters[slot] = overrelax_variance(
                rng, self.update, shape, scale, prior.rate[d], noise
            )


@kernel
def _weighted_product(weights: Floats, first: Floats, second: Floats) -> float:
    value = spread(0.0)
    for n in range(0, len(weights), LANES):
        value += load(weights, (n,)) * load(first, (n,)) * load(second, (n,))
    return float(total(value))
