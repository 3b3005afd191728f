"""A sweep over a model with ordinal columns. It needs no quadrature, and keeps no responses."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.random import Generator

from pplatent._families.factor.measurement.cells import Conditional
from pplatent._families.factor.measurement.collapsed import Collapsed
from pplatent._families.factor.measurement.expansion import Expansion
from pplatent._families.factor.measurement.integrated import integrated_moves
from pplatent._families.factor.measurement.interweaving import Interweaving
from pplatent._families.factor.measurement.items import Items, NoiseCorrelations, next_correlation
from pplatent._families.factor.measurement.reduced import Reduced
from pplatent._families.factor.measurement.rows import Tiles
from pplatent._families.factor.measurement.structure import Structure
from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, spread, store, total, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, lane_linalg, linalg
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros
from pplatent._numerics.callbacks import Schedule, Terms
from pplatent._numerics.overrelaxation import Overrelaxation

# Updates from each row's mode, where another move has changed the parameters.
_UPDATES_TO_FORGET = 24


class Sweep(Struct):
    """The columns' parameters, the factors' distribution, and last each row's factors.

    factors (T, Q, LANES)   as `Columns` reads them; `interweaving` keeps their z between sweeps
    z, proposal, noise      (Q, LANES)
    known                   the parameters that those go with
    """

    conditional: Conditional
    interweaving: Interweaving
    collapsed: Collapsed
    integrated: Schedule
    items: Items
    correlations: NoiseCorrelations
    expansion: Expansion
    update: Overrelaxation
    factors: Floats
    z: Floats
    proposal: Floats
    noise: Floats
    known: Floats

    @classmethod
    def of(
        cls,
        structure: Structure,
        tiles: Tiles,
        names: Collection[str],
        prior: Terms,
        prior_precision: Floats,
        steps: Ints,
        update: Overrelaxation,
    ) -> "Sweep":
        """Every row of the `tiles` has the weight 1. `prior` is that of the named variables."""
        layout, reduced = structure.layout, Reduced.of(structure)
        is_free = np.isnan(layout.join(structure.fixed))
        is_moving = is_free & np.isin(np.arange(layout.size), layout.indices(names))
        factors = aligned_zeros(len(tiles.cells), structure.width, LANES)
        given = reduced, tiles, factors
        items = Items.of(structure, given, prior, prior_precision, is_moving, steps)
        conditional = Conditional.of(reduced, tiles)
        interweaving = Interweaving.of(structure, conditional, prior, names)
        return cls(
            conditional,
            interweaving,
            Collapsed.of(
                structure, conditional, interweaving.whites, prior, prior_precision, names
            ),
            integrated_moves(structure, items.columns, prior, prior_precision, names),
            items,
            NoiseCorrelations.of(structure, items.columns, "noise_correlation" in names),
            Expansion.of(structure, prior, names, is_free),
            update,
            factors,
            z=aligned_zeros(structure.width, LANES),
            proposal=aligned_zeros(structure.width, LANES),
            noise=aligned_zeros(structure.width, LANES),
            known=np.full(layout.size, np.nan),
        )

    @kernel
    def _update_rows(self, rng: Generator, kept: float) -> Any:
        """Metropolis-Hastings on z, from a Newton step with Adler's correlation `kept`.

        Returns Laplace's approximation to the log densities, expanded about z and not the mode.
        """
        own, z, proposal, noise = self.conditional, self.z, self.proposal, self.noise
        before, volume = own.expand(z)
        estimate = before - volume + 0.5 * lane_linalg.squared_norm(own.step)
        variance = 1.0 - kept * kept
        draws.fill_normal(rng, math.sqrt(variance), noise)
        forward = volume - 0.5 / variance * lane_linalg.squared_norm(noise)
        for i in range(len(z)):
            store(noise, (i, 0), load(noise, (i, 0)) + (1.0 - kept) * load(own.step, (i, 0)))
        lane_linalg.solve_upper(own.precision, noise)
        for i in range(len(z)):
            store(proposal, (i, 0), load(z, (i, 0)) + load(noise, (i, 0)))
        after, backward = own.expand(proposal)
        for i in range(len(z)):
            error = (1.0 - kept) * load(own.step, (i, 0))
            for j in range(i, len(z)):
                error += load(own.precision, (j, i, 0)) * load(noise, (j, 0))
            backward -= 0.5 / variance * error * error
        level = lanes.log(1.0 - lanes.uniforms(rng.random(), 0))
        gain = after - before + backward - forward
        for i in range(len(z)):
            store(z, (i, 0), where_less(level, gain, load(proposal, (i, 0)), load(z, (i, 0))))
        return estimate + load(own.constant, (0,))

    @kernel
    def _whiten(self, g: int, f: Floats) -> None:
        """z from the factors, as the expansion has changed them."""
        reduced, turn, z = self.conditional.reduced, self.expansion.turns[g], self.z
        count = len(turn) - 1
        lane_linalg.copy(f, z)
        for k in range(count):
            value = lane_linalg.combination(turn[k, :count], f)
            value += turn[k, count] - reduced.centre[g, k]
            value -= lane_linalg.combination(reduced.root[g, k, :k], z)
            store(z, (k, 0), value * (1.0 / reduced.root[g, k, k]))

    @kernel
    def _colour(self, g: int, tile: int) -> None:
        """The factors from z."""
        reduced, f, z = self.conditional.reduced, self.factors[tile], self.interweaving.whites[tile]
        lane_linalg.copy(z, f)
        for k in range(reduced.root.shape[1]):
            store(f, (k, 0), reduced.centre[g, k] + lane_linalg.combination(reduced.root[g, k], z))

    @kernel
    def _add_moments(self, g: int, tile: int) -> None:
        f, moments = self.factors[tile], self.expansion.moments[g]
        count, weights = len(moments) - 1, load(self.conditional.tiles.weights, (tile, 0))
        for k in range(count):
            own = load(f, (k, 0))
            for j in range(k + 1):
                moments[k, j] += total(weights * own * load(f, (j, 0)))
                moments[j, k] = moments[k, j]
            moments[k, count] += total(weights * own)
            moments[count, k] = moments[k, count]
        moments[count, count] += total(weights)

    @kernel
    def _update_factors(self, rng: Generator, afresh: bool) -> float:
        own, tiles, estimate = self.conditional, self.conditional.tiles, spread(0.0)
        for g in range(len(tiles.starts) - 1):
            for tile in range(tiles.starts[g], tiles.starts[g + 1]):
                own.take(g, tile)
                if afresh:
                    own.climb(self.z)
                    for _ in range(_UPDATES_TO_FORGET):
                        self._update_rows(rng, next_correlation(rng, self.update))
                else:
                    self._whiten(g, self.factors[tile])
                    estimate += self._update_rows(rng, next_correlation(rng, self.update))
                lane_linalg.copy(self.z, self.interweaving.whites[tile])
        return float(total(estimate))

    @kernel
    def run(self, rng: Generator, parameters: Floats, stats: Floats) -> float:
        """Returns an estimate of the new log-likelihood."""
        reduced = self.conditional.reduced
        if not linalg.equal(parameters, self.known):
            if not reduced.read(parameters):
                return math.nan
            self._update_factors(rng, True)
        self.collapsed.update(rng, parameters)
        self.interweaving.update(rng, parameters)
        starts = self.conditional.tiles.starts
        for g in range(len(starts) - 1):
            for tile in range(starts[g], starts[g + 1]):
                self._colour(g, tile)
        self.integrated.run(rng, parameters, stats)
        linalg.fill(self.expansion.moments, 0.0)
        for g in range(len(starts) - 1):
            for tile in range(starts[g], starts[g + 1]):
                self._add_moments(g, tile)
        self.items.update(rng, parameters, self.update)
        self.correlations.update(rng, parameters)
        self.expansion.update(rng, parameters)
        linalg.copy(parameters, self.known)
        return self._update_factors(rng, False) if reduced.read(parameters) else math.nan
