"""A move of all the loadings given the standardised responses, with the factors integrated out.

Where two columns carry a factor, the data fix only the product of their standardised loadings.
Given the factors each is known to about N^(-1/2), so Gibbs sampling needs some N sweeps to cross
that ridge. The responses leave it as flat as the data do, and count only through their scatter, so
Hamiltonian Monte Carlo follows it at a cost that is free of N. The factors are then drawn afresh,
which makes a partially collapsed Gibbs step (van Dyk and Park, 2008).

The factors' correlations are updated on the same density. Given the factors, one near 1 could
hardly move.
"""

import math
from collections.abc import Collection

import numpy as np
from numpy.random import Generator

from pplatent._families.factor.measurement.cells import Conditional
from pplatent._families.factor.measurement.interweaving import scalable_columns
from pplatent._families.factor.measurement.scatter import Scatter
from pplatent._families.factor.measurement.structure import (
    CORRELATION,
    LOADINGS,
    NOISE,
    THRESHOLDS,
    Structure,
)
from pplatent._jit.lanes import LANES, load, store, total
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, lane_linalg, linalg
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros
from pplatent._numerics.callbacks import Terms
from pplatent._numerics.univariate import slice_update

# A trajectory's length in slopes, and the tiles whose responses stay in the cache together.
_LENGTH, _TILES_AT_ONCE = 1.0, 16
# The scatter's cost grows with the square of the columns, and a sweep's only with their number.
_MOST_COLUMNS = 100
# A correlation's slice is this many times N^(-1/2), times the width in `slice_update`.
_CORRELATION_UNIT = 4.0


class Collapsed(Struct):
    """The coordinates x are loadings over the noise's sd. No row tells more than 1 about any.

    A response over its noise's sd has the variance 1 + |slopes|^2. As that grows by stretch^2, an
    ordinal column's thresholds grow by the stretch, and a continuous one's noise shrinks by it.

    entries (P, 2)                    each moving loading's column and factor
    correlations (C, 2)               the two factors of each that moves
    group, pair                       the one that `log_density` is about
    responses (T, D, LANES)           over the noise's sd, before the move; 0 in rows that fill up
    point, momentum, force, mass (P)  of the trajectory
    start                             the parameters at which the responses were drawn
    trial, gradient                   the parameters at the `point`, and their prior's gradient
    """

    conditional: Conditional
    scatter: Scatter
    prior: Terms
    prior_precision: Floats
    columns: Ints
    entries: Ints
    correlations: Ints
    group: int
    pair: int
    whites: Floats
    responses: Floats
    noise: Floats
    point: Floats
    momentum: Floats
    force: Floats
    mass: Floats
    start: Floats
    trial: Floats
    gradient: Floats

    @classmethod
    def of(
        cls,
        structure: Structure,
        conditional: Conditional,
        whites: Floats,
        prior: Terms,
        prior_precision: Floats,
        names: Collection[str],
    ) -> "Collapsed":
        """`whites` (T, Q, LANES) are the rows' z, which the move replaces."""
        size = structure.size * (structure.size <= _MOST_COLUMNS)
        is_moving = scalable_columns(structure, names) & bool(size)
        entries = np.argwhere(structure.has_loading & is_moving[:, None])
        # A correlation changes the slopes of every column, so all must be able to follow.
        count = structure.count * ("factor_correlation" in names and is_moving.all())
        return cls(
            conditional,
            Scatter.of(size, structure.width),
            prior,
            prior_precision,
            np.flatnonzero(is_moving),
            np.ascontiguousarray(entries),
            np.column_stack(np.tril_indices(count, -1)),
            0,
            0,
            whites,
            aligned_zeros(len(whites), size, LANES),
            aligned_zeros(structure.width, LANES),
            *np.zeros((4, len(entries))),
            *np.zeros((3, structure.layout.size)),
        )

    @kernel
    def _draw_responses(self, rng: Generator, g: int) -> None:
        own, scatter = self.conditional, self.scatter
        linalg.fill(scatter.matrix, 0.0)
        scatter.n_rows = 0.0
        for first in range(own.tiles.starts[g], own.tiles.starts[g + 1], _TILES_AT_ONCE):
            stop = min(first + _TILES_AT_ONCE, own.tiles.starts[g + 1])
            for tile in range(first, stop):
                own.take(g, tile)
                responses, weights = self.responses[tile], load(own.tiles.weights, (tile, 0))
                scatter.n_rows += total(weights)
                for d in range(len(responses)):
                    signal = own.draw_noise(rng, d, self.whites[tile], responses[d])
                    store(responses, (d, 0), weights * (load(responses, (d, 0)) + signal))
            scatter.add(self.responses[first:stop])

    @kernel
    def _draw_factors(self, rng: Generator, g: int) -> None:
        """Given the responses, at the slopes that `scatter` was last evaluated at."""
        scatter, starts, noise = self.scatter, self.conditional.tiles.starts, self.noise
        size = len(scatter.matrix)
        for tile in range(starts[g], starts[g + 1]):
            draws.fill_normal(rng, 1.0, noise)
            for k in range(len(noise)):
                mean = lane_linalg.combination(scatter.regression[k, :size], self.responses[tile])
                spread = lane_linalg.combination(scatter.inverse_root[k:, k], noise[k:])
                store(self.whites, (tile, k, 0), mean + spread)

    @kernel
    def _rescale(self, g: int, d: int) -> None:
        """Fit the column's thresholds or noise in `trial` to its stretch."""
        reduced, stretch = self.conditional.reduced, self.scatter.stretches[d]
        for t in range(reduced.firsts[d], reduced.firsts[d + 1]):
            place = reduced.at[g, THRESHOLDS] + t
            self.trial[place] = self.start[place] * stretch
        if not self.conditional.is_ordinal(d):
            place = reduced.at[g, NOISE] + d
            self.trial[place] = self.start[place] / stretch**2

    @kernel
    def _evaluate(self, g: int) -> float:
        """The log density at the `point`. It sets `trial` and `force`."""
        reduced, scatter, trial = self.conditional.reduced, self.scatter, self.trial
        root, slopes, entries = reduced.root[g], scatter.slopes, self.entries
        first, count = reduced.at[g, LOADINGS], len(root)
        for d in self.columns:
            for k in range(count):
                slopes[k, d] = 0.0
        for i in range(len(entries)):
            for k in range(entries[i, 1] + 1):
                slopes[k, entries[i, 0]] += self.point[i] * root[entries[i, 1], k]
        value = scatter.log_likelihood()
        for d in self.columns:
            self._rescale(g, d)
        for i in range(len(entries)):
            trial[first + entries[i, 0] * count + entries[i, 1]] = self.point[i] * self._sd(g, i)
        linalg.fill(self.gradient, 0.0)
        value += self.prior.add(trial, self.gradient)
        value += self._follow_stretches(g)
        scatter.differentiate()
        for i in range(len(entries)):
            d, j = entries[i, 0], entries[i, 1]
            self.force[i] = self.gradient[first + d * count + j] * self._sd(g, i)
            for k in range(j + 1):
                self.force[i] += scatter.product[k, d] * root[j, k]
        return float(value)

    @kernel
    def _sd(self, g: int, i: int) -> float:
        """That of the noise in an entry's column, at the `point`."""
        own, d = self.conditional, self.entries[i, 0]
        return 1.0 if own.is_ordinal(d) else float(own.reduced.sd[g, d] / self.scatter.stretches[d])

    @kernel
    def _follow_stretches(self, g: int) -> float:
        """Each parameter that goes as stretch^power adds to the derivative in the log stretch.

        Returns the log Jacobian of them all.
        """
        reduced, value = self.conditional.reduced, 0.0
        for entry in self.entries:
            if not self.conditional.is_ordinal(entry[0]):
                place = reduced.at[g, LOADINGS] + entry[0] * reduced.root.shape[1] + entry[1]
                value += self._follow(entry[0], place, -1)
        for d in self.columns:
            for t in range(reduced.firsts[d], reduced.firsts[d + 1]):
                value += self._follow(d, reduced.at[g, THRESHOLDS] + t, 1)
            if not self.conditional.is_ordinal(d):
                value += self._follow(d, reduced.at[g, NOISE] + d, -2)
        return value

    @kernel
    def _follow(self, d: int, place: int, power: int) -> float:
        self.scatter.by_stretch[d] += power * (1.0 + self.trial[place] * self.gradient[place])
        return float(power * self.scatter.log_stretches[d])

    @kernel
    def _begin(self, rng: Generator, parameters: Floats, g: int) -> None:
        """A narrow prior adds to a loading's mass, by a measure that the move leaves unchanged."""
        reduced, scatter = self.conditional.reduced, self.scatter
        scatter.begin(reduced.slopes[g])
        linalg.copy(parameters, self.start)
        linalg.copy(parameters, self.trial)
        for i in range(len(self.entries)):
            d = self.entries[i, 0]
            place = reduced.at[g, LOADINGS] + d * reduced.root.shape[1] + self.entries[i, 1]
            variance = reduced.sd[g, d] ** 2 * scatter.variances[d]
            unit = 1.0 if self.conditional.is_ordinal(d) else variance
            self.mass[i] = scatter.n_rows + self.prior_precision[place] * unit
            self.momentum[i] = math.sqrt(self.mass[i]) * draws.normal(rng)

    @kernel
    def _go_to_start(self, g: int) -> None:
        reduced = self.conditional.reduced
        for i in range(len(self.entries)):
            d = self.entries[i, 0]
            place = reduced.at[g, LOADINGS] + d * reduced.root.shape[1] + self.entries[i, 1]
            self.point[i] = self.start[place] / reduced.sd[g, d]

    @kernel
    def _kinetic_energy(self) -> float:
        energy = 0.0
        for i in range(len(self.mass)):
            energy += 0.5 * self.momentum[i] ** 2 / self.mass[i]
        return energy

    @kernel
    def _trajectory(self, rng: Generator, g: int) -> float:
        """Leapfrog steps. Returns the log of the acceptance ratio."""
        point, momentum, force = self.point, self.momentum, self.force
        step = (0.6 + 0.8 * rng.random()) / (len(point) + 10.0) ** 0.25
        before = self._evaluate(g) - self._kinetic_energy()
        after = before
        for _ in range(math.ceil(_LENGTH * math.sqrt(self.scatter.n_rows) / step)):
            for i in range(len(point)):
                momentum[i] += 0.5 * step * force[i]
                point[i] += step * momentum[i] / self.mass[i]
            after = self._evaluate(g)
            for i in range(len(point)):
                momentum[i] += 0.5 * step * force[i]
        return after - self._kinetic_energy() - before

    @kernel
    def _place(self, transposed: int) -> int:
        reduced, factors = self.conditional.reduced, self.correlations[self.pair]
        within = factors[transposed] * reduced.root.shape[1] + factors[1 - transposed]
        return int(reduced.at[self.group, CORRELATION] + within)

    @kernel
    def log_density(self, scaled: float) -> float:
        """Of one correlation at the `point`, which it leaves in `trial`, and read."""
        self.trial[self._place(0)] = self.trial[self._place(1)] = scaled * self._unit()
        is_valid = self.conditional.reduced.read_factors(self.trial, self.group)
        return self._evaluate(self.group) if is_valid else -math.inf

    @kernel
    def _unit(self) -> float:
        return _CORRELATION_UNIT / math.sqrt(self.scatter.n_rows)

    @kernel
    def _update_correlations(self, rng: Generator, g: int) -> None:
        self.group = g
        for pair in range(len(self.correlations)):
            self.pair = pair
            self.log_density(slice_update(rng, self, self.trial[self._place(0)] / self._unit()))

    @kernel
    def update(self, rng: Generator, parameters: Floats) -> None:
        reduced = self.conditional.reduced
        for g in range(len(reduced.at) if len(self.entries) else 0):
            self._draw_responses(rng, g)
            self._begin(rng, parameters, g)
            self._go_to_start(g)
            if not math.log(rng.random()) < self._trajectory(rng, g):
                self._go_to_start(g)
                self._evaluate(g)
            self._update_correlations(rng, g)
            linalg.copy(self.trial, parameters)
            for d in self.columns:
                reduced.read_column(parameters, g, d)
            self._draw_factors(rng, g)
