"""The noisy model's pass when the parameters are uncertain, as they are in variational Bayes."""

import math
from typing import Any

import numpy as np

from pplatent._data.tiles import TILE
from pplatent._families.ica.marginal import Marginal
from pplatent._families.ica.states import CONSTANT, LINEAR_TERM, PRECISION
from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, spread, store, total, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, aligned_zeros

# How often a pass updates a row's components.
_ROUNDS = 3


class UncertainMarginal(Struct):
    """Each observed cell adds (s, 1)' U (s, 1) to a row's squared error, for its column's U.

    Each source's mixture component has a factor of its own, with the log odds constant + message
    (linear term - precision / 2). A row's sources are then Gaussian given the sides of the pairs,
    which change only the linear terms. A mixture of scales has none, and its best message is E s^2.
    A pair's is E s, less the part that is due to its own linear term.

    uncertainties (D, K + 1, K + 1)   U: the covariance of a column's coefficients, over its noise
    messages, replies (K, padded N)   where a pass starts and ends
    wavering (K, LANES)               the variance of each source's linear term
    shared (K + 1, K + 1, LANES)      sum w E (s, 1)(s, 1)', lower triangle
    unseen (D, K + 1, K + 1)          its part from the rows that lack each column
    """

    marginal: Marginal
    uncertainties: Floats
    messages: Floats
    replies: Floats
    wavering: Floats
    shared: Floats
    unseen: Floats
    products: Floats

    @classmethod
    def of(cls, marginal: Marginal) -> "UncertainMarginal":
        states, count = marginal.states, len(marginal.mean)
        uncertainties, unseen = np.zeros((2, len(states.seen), count + 1, count + 1))
        messages, replies = np.zeros((2, count, states.rows.weights.size))
        shared, products = aligned_zeros(2, count + 1, count + 1, LANES)
        wavering = aligned_zeros(count, LANES)
        return cls(marginal, uncertainties, messages, replies, wavering, shared, unseen, products)

    @kernel
    def with_gradient(self, parameters: Floats, gradient: Floats) -> float:
        """E log p(x, latents) - E log q(latents), as if E log noise were the log of the given."""
        marginal, states, value = self.marginal, self.marginal.states, spread(0.0)
        if not states.read(parameters):
            return -math.inf
        linalg.fill(marginal.sums, 0.0)
        linalg.fill(self.shared, 0.0)
        linalg.fill(self.unseen, 0.0)
        for first in range(0, states.rows.length, LANES):
            weight = load(states.rows.weights, (first // TILE, first % TILE))
            states.take(parameters, first)
            self._add_uncertainty()
            self._alternate(first)
            value += weight * states.log_mass()
            marginal.add_slopes(parameters, weight)
            self._add_products(weight)
        marginal.collect(gradient)
        return float(total(value))

    @kernel
    def _add_uncertainty(self) -> None:
        states, count = self.marginal.states, len(self.marginal.mean)
        gram, linear = states.gram[count], states.linear[count]
        for d in range(len(self.uncertainties)):
            seen, uncertainty = load(states.seen, (d, 0)), self.uncertainties[d]
            store(
                states.base, (0,), load(states.base, (0,)) - 0.5 * uncertainty[count, count] * seen
            )
            for i in range(count):
                store(linear, (i, 0), load(linear, (i, 0)) - uncertainty[count, i] * seen)
                for j in range(i + 1):
                    store(gram, (i, j, 0), load(gram, (i, j, 0)) + uncertainty[i, j] * seen)

    @kernel
    def _alternate(self, first: int) -> None:
        """Improve the components' factors in turn, and leave the sources' moments under them."""
        marginal, count = self.marginal, len(self.messages)
        mean, covariance, states = marginal.mean, marginal.covariance, marginal.states
        for k in range(count):
            self._reply(k, first, load(self.messages, (k, first)))
        for turn in range(_ROUNDS + 1):
            for k in range(count if turn else 0):
                if states.components[k, 0, LINEAR_TERM]:
                    before = load(states.current, (k, LINEAR_TERM, 0))
                    self._reply(k, first, load(mean, (k, 0)) - load(covariance, (k, k, 0)) * before)
                    change = load(states.current, (k, LINEAR_TERM, 0)) - before
                    for i in range(count):
                        moved = load(mean, (i, 0)) + load(covariance, (k, i, 0)) * change
                        store(mean, (i, 0), moved)
            for k in range(count if turn else 0):
                if not states.components[k, 0, LINEAR_TERM]:
                    square = load(mean, (k, 0)) * load(mean, (k, 0))
                    self._reply(k, first, square + self._total_covariance(k, k))
            states.follow(True, True)
            marginal.keep_moments()
        for i in range(count):
            gain = 0.5 * load(covariance, (i, i, 0)) * load(self.wavering, (i, 0))
            store(states.base, (0,), load(states.base, (0,)) + gain)
            for j in range(i + 1):
                store(self.products, (i, j, 0), self._total_covariance(i, j))
        for i in range(count):
            for j in range(count):
                store(covariance, (i, j, 0), load(self.products, (max(i, j), min(i, j), 0)))

    @kernel
    def _total_covariance(self, i: int, j: int) -> Any:
        """That given the pairs' sides, and that from the sides."""
        covariance = self.marginal.covariance
        value = load(covariance, (i, j, 0))
        for k in range(len(covariance)):
            both = load(covariance, (i, k, 0)) * load(covariance, (j, k, 0))
            value += both * load(self.wavering, (k, 0))
        return value

    @kernel
    def _reply(self, k: int, first: int, message: Any) -> None:
        """Make the components' mean the `current` one, with their entropy in its constant."""
        store(self.replies, (k, first), message)
        states, top = self.marginal.states, spread(-math.inf)
        for m in range(states.sizes[k]):
            own = states.components[k, m]
            odds = own[CONSTANT] + message * (own[LINEAR_TERM] - 0.5 * own[PRECISION])
            store(states.odds, (k, m, 0), odds)
            top = where_less(top, odds, odds, top)
        mass = precision = linear_term = constant = spread(0.0)
        for m in range(states.sizes[k]):
            own, odds = states.components[k, m], load(states.odds, (k, m, 0)) - top
            share = lanes.exp(odds)
            mass, constant = mass + share, constant + share * (own[CONSTANT] - odds)
            precision, linear_term = (
                precision + share * own[PRECISION],
                linear_term + share * own[LINEAR_TERM],
            )
        linear_term = linear_term / mass
        store(states.current, (k, PRECISION, 0), precision / mass)
        store(states.current, (k, LINEAR_TERM, 0), linear_term)
        store(states.current, (k, CONSTANT, 0), constant / mass + lanes.log(mass))
        store(
            self.wavering,
            (k, 0),
            states.components[k, 0, LINEAR_TERM] ** 2 - linear_term * linear_term,
        )

    @kernel
    def _add_products(self, weight: Any) -> None:
        marginal, products, count = self.marginal, self.products, len(self.marginal.mean)
        store(products, (count, count, 0), weight)
        for i in range(count):
            mean = load(marginal.mean, (i, 0))
            store(products, (count, i, 0), weight * mean)
            for j in range(i + 1):
                second = load(marginal.covariance, (i, j, 0)) + mean * load(marginal.mean, (j, 0))
                store(products, (i, j, 0), weight * second)
        for i in range(count + 1):
            for j in range(i + 1):
                both = load(self.shared, (i, j, 0)) + load(products, (i, j, 0))
                store(self.shared, (i, j, 0), both)
        for d in range(len(self.unseen)):
            missing = 1.0 - load(marginal.states.seen, (d, 0))
            for i in range(count + 1 if total(missing) > 0 else 0):
                for j in range(i + 1):
                    self.unseen[d, i, j] += total(missing * load(products, (i, j, 0)))
