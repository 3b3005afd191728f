"""The noisy model's likelihood, with the sources integrated out, and what follows for each row."""

import math
from typing import Any

import numpy as np

from pplatent._data.tiles import TILE
from pplatent._families.ica.states import PARTICLES, States
from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, spread, store, total
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, aligned_zeros


class Marginal(Struct):
    """mean (K), covariance (K, K)   of a block's sources, with LANES last
    sums (P, LANES)               the gradient so far, times the noise variance or its square
    precision, linear_term        those of `GroupMoves`, if the likelihood is to be the one given
                                  each row's state, up to a constant; and otherwise empty
    """

    states: States
    precision: Floats
    linear_term: Floats
    mean: Floats
    covariance: Floats
    sums: Floats

    @classmethod
    def of(cls, states: States, held: tuple[Floats, Floats] | None = None) -> "Marginal":
        count, size = len(states.sizes), len(states.seen)
        moments = aligned_zeros(count, LANES), aligned_zeros(count, count, LANES)
        precision, linear_term = held or np.zeros((2, 0, 0))
        return cls(
            states, precision, linear_term, *moments, aligned_zeros(size * (count + 2), LANES)
        )

    @kernel
    def value(self, parameters: Floats, gradient: Floats) -> float:
        """The log-likelihood, leaving `gradient` as it is."""
        return self._pass(parameters, False)

    @kernel
    def with_gradient(self, parameters: Floats, gradient: Floats) -> float:
        """By Fisher's identity the gradient is the expected one of log p(x | s)."""
        linalg.fill(self.sums, 0.0)
        value = self._pass(parameters, True)
        self.collect(gradient)
        return value

    @kernel
    def collect(self, gradient: Floats) -> None:
        """The gradient from `sums`."""
        inverse = self.states.inverse_noise
        size, count = len(inverse), len(self.mean)
        for d in range(size):
            gradient[d] = total(load(self.sums, (d, 0))) * inverse[d]
            for at in range(size + d * count, size + (d + 1) * count):
                gradient[at] = total(load(self.sums, (at, 0))) * inverse[d]
            at = size * (count + 1) + d
            gradient[at] = 0.5 * total(load(self.sums, (at, 0))) * inverse[d] ** 2

    @kernel
    def _pass(self, parameters: Floats, sloped: bool) -> float:
        states, rows, value = self.states, self.states.rows, spread(0.0)
        if not states.read(parameters):
            return -math.inf
        for first in range(0, rows.length, LANES):
            weight = load(rows.weights, (first // TILE, first % TILE))
            value += weight * self.infer(parameters, first, sloped)
            if sloped:
                self.add_slopes(parameters, weight)
        return float(total(value))

    @kernel
    def infer(self, parameters: Floats, first: int, moments: bool) -> Any:
        """log p(x) for a block of rows, with their sources' moments if asked."""
        states = self.states
        states.take(parameters, first)
        if len(self.linear_term):
            states.hold(self.precision, self.linear_term, first)
            states.follow(True, moments)
        else:
            states.integrate(moments)
        if moments:
            self.keep_moments()
        return states.log_mass() + (0.0 if len(self.linear_term) else 0.5) * states.error_variance()

    @kernel
    def keep_moments(self) -> None:
        moments, mean = self.states.moments[len(self.mean)], self.mean
        inverse = 1.0 / load(moments, (0, 0, 0))
        for i in range(len(mean)):
            store(mean, (i, 0), inverse * load(moments, (i + 1, 0, 0)))
            for j in range(i + 1):
                second = inverse * load(moments, (i + 1, j + 1, 0))
                value = second - load(mean, (i, 0)) * load(mean, (j, 0))
                store(self.covariance, (i, j, 0), value)
                store(self.covariance, (j, i, 0), value)

    @kernel
    def add_slopes(self, parameters: Floats, weight: Any) -> None:
        states, sums, mean = self.states, self.sums, self.mean
        size, count = len(states.seen), len(mean)
        for d in range(size):
            first, last = size + d * count, size * (count + 1) + d
            residual, seen = load(states.deviations, (d, 0)), weight * load(states.seen, (d, 0))
            for k in range(count):
                residual -= parameters[first + k] * load(mean, (k, 0))
            excess = residual * residual - parameters[last]
            for i in range(count):
                shared = spread(0.0)
                for j in range(count):
                    shared += parameters[first + j] * load(self.covariance, (i, j, 0))
                excess += parameters[first + i] * shared
                slope = residual * load(mean, (i, 0)) - shared
                store(sums, (first + i, 0), load(sums, (first + i, 0)) + seen * slope)
            store(sums, (d, 0), load(sums, (d, 0)) + seen * residual)
            store(sums, (last, 0), load(sums, (last, 0)) + seen * excess)


class RowQueries(Struct):
    """Each kernel fills `out` in the order of the rows. `kept` (K) is 0 for a source left out."""

    marginal: Marginal
    kept: Floats
    n_parts: int
    block: Floats

    @kernel
    def _rows(self, parameters: Floats) -> range:
        if not self.marginal.states.read(parameters):
            raise ValueError("A draw has a noise variance that is not positive.")
        return range(0, self.marginal.states.rows.length, LANES)

    @kernel
    def _in_block(self, first: int) -> int:
        return min(LANES, self.marginal.states.rows.length - first)

    @kernel
    def _write(self, values: Any, first: int, out: Floats, stride: int, offset: int) -> None:
        store(self.block, (0, 0), values)
        for lane in range(self._in_block(first)):
            out[(first + lane) * stride + offset] = self.block[0, lane]

    @kernel
    def log_density(self, parameters: Floats, out: Floats) -> float:
        """out (N)."""
        for first in self._rows(parameters):
            self._write(self.marginal.infer(parameters, first, False), first, out, 1, 0)
        return 0.0

    @kernel
    def error_variance(self, parameters: Floats, out: Floats) -> float:
        """out (N), of `log_density`."""
        for first in self._rows(parameters):
            self.marginal.infer(parameters, first, False)
            self._write(self.marginal.states.error_variance(), first, out, 1, 0)
        return 0.0

    @kernel
    def moments(self, parameters: Floats, out: Floats) -> float:
        """out (N, K, 2) = the mean of s, and of its square."""
        marginal, count = self.marginal, len(self.kept)
        for first in self._rows(parameters):
            marginal.infer(parameters, first, True)
            for k in range(count):
                mean = load(marginal.mean, (k, 0))
                square = mean * mean + load(marginal.covariance, (k, k, 0))
                self._write(mean, first, out, 2 * count, 2 * k)
                self._write(square, first, out, 2 * count, 2 * k + 1)
        return 0.0

    @kernel
    def _signal(self, parameters: Floats, d: int) -> tuple[Any, Any]:
        """The mean and variance of entry d of A s."""
        marginal, kept = self.marginal, self.kept
        mixing = parameters[len(marginal.states.seen) + d * len(kept) :]
        mean, variance = spread(0.0), spread(0.0)
        for i in range(len(kept)):
            mean += kept[i] * mixing[i] * load(marginal.mean, (i, 0))
            for j in range(len(kept)):
                both = kept[i] * mixing[i] * kept[j] * mixing[j]
                variance += both * load(marginal.covariance, (i, j, 0))
        return mean, lanes.where_less(0.0, variance, variance, 0.0)

    @kernel
    def signals(self, parameters: Floats, out: Floats) -> float:
        """out (N, D, 3) = 1, and the mean and variance of b + A s."""
        size = len(self.marginal.states.seen)
        for first in self._rows(parameters):
            self.marginal.infer(parameters, first, True)
            for d in range(size):
                mean, variance = self._signal(parameters, d)
                self._write(spread(1.0), first, out, 3 * size, 3 * d)
                self._write(parameters[d] + mean, first, out, 3 * size, 3 * d + 1)
                self._write(variance, first, out, 3 * size, 3 * d + 2)
        return 0.0

    @kernel
    def gaps(self, parameters: Floats, out: Floats) -> float:
        """out (missing cells, parts, 3) = weights, means and variances.

        Each state or particle is a part; if there are more of them, they are merged by moments.
        """
        states, at = self.marginal.states, 0
        linalg.fill(out, 0.0)
        for first in self._rows(parameters):
            states.take(parameters, first)
            counter, n_states = states.counter, 1
            states.integrate(False)
            log_total, states.counter = states.log_mass(), counter
            for size in states.sizes:
                n_states = n_states * size if states.exact else PARTICLES
            for state in range(n_states):
                self._visit(state)
                store(self.block, (0, 0), lanes.exp(states.log_mass() - log_total))
                end = self._add_part(parameters, first, out[at:], state % self.n_parts)
            at += end
        for part in range(0, len(out), 3):
            # So far these are sums of w, w m and w (m^2 + v), with m less the intercept.
            weight = max(out[part], 1e-300)
            out[part + 1] /= weight
            out[part + 2] = max(out[part + 2] / weight - out[part + 1] ** 2, 0.0)
        self._add_intercepts(parameters, out)
        return 0.0

    @kernel
    def _visit(self, state: int) -> None:
        states = self.marginal.states
        if states.exact:
            for k, size in enumerate(states.sizes):
                states.select(k, spread(state % size))
                state //= size
        else:
            states.particle()
        states.follow(True, True)
        self.marginal.keep_moments()

    @kernel
    def _add_part(self, parameters: Floats, first: int, out: Floats, part: int) -> int:
        seen, block, at = self.marginal.states.seen, self.block, 0
        for d in range(len(seen)):
            if total(load(seen, (d, 0))) < LANES:
                mean, variance = self._signal(parameters, d)
                store(block, (1 + 2 * d, 0), mean)
                store(block, (2 + 2 * d, 0), mean * mean + variance)
        for lane in range(self._in_block(first)):
            for d in range(len(seen)):
                if not seen[d, lane]:
                    weight, into = block[0, lane], at + 3 * part
                    out[into] += weight
                    out[into + 1] += weight * block[1 + 2 * d, lane]
                    out[into + 2] += weight * block[2 + 2 * d, lane]
                    at += 3 * self.n_parts
        return at

    @kernel
    def _add_intercepts(self, parameters: Floats, out: Floats) -> None:
        """And the noise variances."""
        rows, at = self.marginal.states.rows, 0
        size = len(rows.centre)
        for row in range(rows.length):
            for d in range(size):
                if np.isnan(rows.values[row // TILE, d, row % TILE]):
                    for _ in range(self.n_parts):
                        out[at + 1] += parameters[d]
                        out[at + 2] += parameters[d - size]
                        at += 3
