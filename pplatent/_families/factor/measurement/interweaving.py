"""A move for a column that nearly fixes a factor, given which its loadings can hardly change.

Its standardised response is sin(a) t + cos(a) e, for the factors' component t along its loadings
and its noise e. The move changes the angle a and turns (t, e) with it, so that every response stays
as it is and only the other columns object. That interweaves a non-centred update with the centred
ones (Yu and Meng, 2011).
"""

import math
from collections.abc import Collection

import numpy as np
from numpy.random import Generator

from pplatent._families.factor.measurement.cells import Conditional
from pplatent._families.factor.measurement.rows import information_of
from pplatent._families.factor.measurement.structure import LOADINGS, NOISE, THRESHOLDS, Structure
from pplatent._jit.lanes import LANES, load, spread, store, total
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, lane_linalg, linalg
from pplatent._numerics.arrays import Bools, Floats, Ints, aligned_zeros
from pplatent._numerics.callbacks import Terms
from pplatent._numerics.probit import FAR


def scalable_columns(structure: Structure, names: Collection[str]) -> Bools:
    """Those whose loadings can change while their standardised responses stay.

    What groups share could not keep the responses of them all.
    """
    is_free = np.where(structure.is_ordinal, "thresholds" in names, "noise_variance" in names)
    is_free &= "loadings" in names and not structure.equal
    is_free[structure.pairs] = False
    return is_free


@kernel
def _chance(slope: float, others: float) -> float:
    """How often to try: as the column is steep, and dominates the `others`' squared slopes."""
    share = slope**2 / (1.0 + slope**2 + others)
    return min(1.0, 0.3 * slope**2) * share**2


class Interweaving(Struct):
    """`whites` and `turned` (T, Q, LANES) are the rows' z before the move and after it.

    columns (C, 2)       each that may move, and how many loadings it has
    information (G, D)   weighs each column's objection, which is slight if its answers seldom vary
    axis (Q)             the direction of its slopes
    """

    conditional: Conditional
    prior: Terms
    columns: Ints
    information: Floats
    whites: Floats
    turned: Floats
    axis: Floats
    noise: Floats
    trial: Floats

    @classmethod
    def of(
        cls, structure: Structure, conditional: Conditional, prior: Terms, names: Collection[str]
    ) -> "Interweaving":
        columns = np.column_stack([np.arange(structure.size), structure.has_loading.sum(axis=1)])
        shape = len(conditional.tiles.cells), structure.width, LANES
        vectors = np.zeros(structure.width), aligned_zeros(LANES), np.zeros(structure.layout.size)
        return cls(
            conditional,
            prior,
            columns[scalable_columns(structure, names)],
            np.array(
                [information_of(conditional.tiles.rows_of(g)) for g in range(structure.n_groups)]
            ),
            aligned_zeros(*shape),
            aligned_zeros(*shape),
            *vectors,
        )

    @kernel
    def _turn_rows(self, rng: Generator, g: int, d: int, step: float) -> float:
        """Fill `turned`. Returns the gain in the other columns' log-likelihood."""
        own, noise, gain = self.conditional, self.noise, spread(0.0)
        bounds, is_ordinal = own.bounds[d], own.is_ordinal(d)
        for tile in range(own.tiles.starts[g], own.tiles.starts[g + 1]):
            own.take(g, tile)
            z, turned = self.whites[tile], self.turned[tile]
            own.draw_noise(rng, d, z, noise)
            # From here on the cell counts as missing.
            store(bounds, (0, 0), spread(-FAR * is_ordinal))
            store(bounds, (1, 0), spread(FAR * is_ordinal))
            shift = (math.cos(step) - 1.0) * lane_linalg.combination(self.axis, z)
            shift += math.sin(step) * load(noise, (0,))
            for k in range(len(z)):
                store(turned, (k, 0), load(z, (k, 0)) + self.axis[k] * shift)
            gain += own.log_joint(turned) + 0.5 * lane_linalg.squared_norm(turned)
            gain -= own.log_joint(z) + 0.5 * lane_linalg.squared_norm(z)
        return float(total(gain))

    @kernel
    def _turn_column(self, g: int, d: int, n_loadings: int, before: float, after: float) -> float:
        """Change `trial` to the new angle, keeping the response's law. Returns the log Jacobian."""
        reduced, trial = self.conditional.reduced, self.trial
        sines, cosines = math.sin(after) / math.sin(before), math.cos(after) / math.cos(before)
        count, n_cuts = reduced.root.shape[1], reduced.firsts[d + 1] - reduced.firsts[d]
        stretch = sines / cosines if n_cuts else sines
        for k in range(count):
            trial[reduced.at[g, LOADINGS] + d * count + k] *= stretch
        for t in range(reduced.firsts[d], reduced.firsts[d + 1]):
            trial[reduced.at[g, THRESHOLDS] + t] /= cosines
        if not n_cuts:
            trial[reduced.at[g, NOISE] + d] *= cosines**2
        power = -2 - n_cuts if n_cuts else 1
        return float((n_loadings - 1) * math.log(stretch) + power * math.log(cosines))

    @kernel
    def _aim(self, g: int, d: int) -> tuple[float, float]:
        """Set `axis`. Returns the column's slope along it, and the others' weighted squares."""
        slopes, square, others = self.conditional.reduced.slopes[g], 0.0, 0.0
        for slope in slopes[d]:
            square += slope * slope
        for k in range(len(self.axis)):
            self.axis[k] = slopes[d, k] / math.sqrt(square)
        for other in range(len(slopes)):
            along = 0.0
            for k in range(len(self.axis) * (other != d)):
                along += slopes[other, k] * self.axis[k]
            others += self.information[g, other] * along * along
        return math.sqrt(square), others

    @kernel
    def update(self, rng: Generator, parameters: Floats) -> None:
        starts = self.conditional.tiles.starts
        for g in range(len(starts) - 1):
            for c in range(len(self.columns)):
                d = self.columns[c, 0]
                slope, others = self._aim(g, d)
                if not rng.random() < _chance(slope, others):
                    continue
                information = LANES * (starts[g + 1] - starts[g]) * others / (2.0 + others**0.5)
                step = 1.5 * draws.normal(rng) / math.sqrt(information + 25.0)
                angle = math.atan(slope)
                if not 0 < angle + step < 0.5 * math.pi:
                    continue
                linalg.copy(parameters, self.trial)
                gain = self._turn_column(g, d, self.columns[c, 1], angle, angle + step)
                gain += self.prior.value(self.trial) - self.prior.value(parameters)
                gain += math.log(_chance(math.tan(angle + step), others) / _chance(slope, others))
                if math.log(rng.random()) < gain + self._turn_rows(rng, g, d, step):
                    linalg.copy(self.trial, parameters)
                    self.conditional.reduced.read_column(parameters, g, d)
                    for tile in range(starts[g], starts[g + 1]):
                        lane_linalg.copy(self.turned[tile], self.whites[tile])
