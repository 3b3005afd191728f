"""The likelihood of any measurement model, with the factors integrated out row by row."""

import math
from typing import Any

import numpy as np

from pplatent._families.factor.measurement.cells import Conditional, cut_score
from pplatent._families.factor.measurement.reduced import Reduced
from pplatent._families.factor.measurement.rows import Tiles
from pplatent._families.factor.measurement.structure import DF, Structure
from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, spread, store, total, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import lane_linalg, linalg
from pplatent._numerics.arrays import Floats, aligned_zeros
from pplatent._numerics.probit import FAR, interval
from pplatent._numerics.quadrature import rule_for
from pplatent._numerics.student import MOST_DF, log_less_digamma

# What a pass works out beside each row's density.
_NOTHING, _SCORES, _MOMENTS = range(3)


class Pass(Struct):
    """Continuous rows have a closed form. Others take a `Rule` about their own mode and curvature.

    By Fisher's identity, the gradient is the mean of that given z. `sums` holds a tile's means, and
    `totals` their weighted sums over a group, one row to a lane, in the order of `Reduced`'s:
    D (Q + 2) by column, P by pair, and then D pairs of phi / p in `sums` or T by cut in `totals`.

    mode, point (Q, LANES)         `point` is a node, or for a query the mean of z
    covariance (Q, Q, LANES)       that of z, or for Student's t its scale at u = 1
    distance (LANES)               a continuous row's squared Mahalanobis distance
    exceeds (T, LANES)             the chance that a new cell lies above each threshold
    student (2, D + 1)             by the count of cells: what df adds to the constant, and its
    slope
    """

    conditional: Conditional
    nodes: Floats
    log_weights: Floats
    mode: Floats
    point: Floats
    node: Floats
    covariance: Floats
    distance: Floats
    exceeds: Floats
    sums: Floats
    totals: Floats
    student: Floats
    df: float
    df_slope: float

    @classmethod
    def of(cls, structure: Structure, tiles: Tiles, is_finer: bool = False) -> "Pass":
        size, width, n_cuts = structure.size, structure.width, len(structure.owners)
        rule = rule_for(width, is_finer)[:2] if n_cuts else (np.zeros((0, 0, 0)), np.zeros((0, 0)))
        shared = size * (width + 2) + len(structure.pairs)
        return cls(
            Conditional.of(Reduced.of(structure), tiles),
            *rule,
            mode=aligned_zeros(width, LANES),
            point=aligned_zeros(width, LANES),
            node=aligned_zeros(width + 1, LANES),
            covariance=aligned_zeros(width, width, LANES),
            distance=aligned_zeros(LANES),
            exceeds=aligned_zeros(n_cuts, LANES),
            sums=aligned_zeros(shared + 2 * size * bool(n_cuts), LANES),
            totals=aligned_zeros(shared + n_cuts, LANES),
            student=np.zeros((2, size + 1)),
            df=math.inf,
            df_slope=0.0,
        )

    @kernel
    def _read(self, parameters: Floats) -> bool:
        reduced = self.conditional.reduced
        if reduced.at[0, DF] >= 0:
            self.df = min(parameters[reduced.at[0, DF]], MOST_DF)
            half = 0.5 * self.df
            for p in range(self.student.shape[1]):
                more = half + 0.5 * p
                self.student[0, p] = math.lgamma(more) - math.lgamma(half)
                self.student[0, p] -= 0.5 * p * math.log(half)
                self.student[1, p] = math.log1p(p / self.df) - p / self.df
                self.student[1, p] += log_less_digamma(half) - log_less_digamma(more)
        return bool(self.df > 0 and reduced.read(parameters))

    @kernel
    def _closed_form(self, tile: int, wanted: int) -> Any:
        own, mode = self.conditional, self.mode
        linalg.fill(mode, 0.0)
        volume = own.expand(mode)[1]
        lane_linalg.copy(own.step, mode)
        lane_linalg.solve_upper(own.precision, mode)
        distance, u = -2.0 * own.log_joint(mode), spread(1.0)
        value = -0.5 * distance
        if self.df < math.inf:
            for lane in range(LANES):
                for i in range(2):
                    self.node[i, lane] = self.student[i, int(own.counts[lane])]
            shape, rise = self.df + load(own.counts, (0,)), lanes.log(1.0 + distance / self.df)
            value, u = load(self.node, (0, 0)) - 0.5 * shape * rise, shape / (self.df + distance)
            slope = load(self.node, (1, 0)) - rise + u * distance / self.df
            self.df_slope += 0.5 * total(slope * load(own.tiles.weights, (tile, 0)))
        if wanted != _NOTHING:
            lane_linalg.invert(own.precision, self.covariance)
            lane_linalg.copy(mode, self.point)
            store(self.distance, (0,), distance)
        if wanted == _SCORES:
            self._expect_scores(u)
        return value - volume

    @kernel
    def _expect_scores(self, u: Any) -> None:
        """With C the covariance, b a column's slopes and s its error at the mode:

        E s z = u s mode - C b,    E s = u s,    E s s' = u s s' + b' C b.
        """
        own, sums, width = self.conditional, self.sums, len(self.mode)
        slopes, pairs = own.reduced.slopes[own.group], own.reduced.pairs
        for d in range(len(slopes)):
            score, seen = load(own.terms, (d, 0, 0)), load(own.terms, (d, 1, 0))
            square, first = u * score * score - seen, d * (width + 2)
            for k in range(width):
                shift = seen * lane_linalg.combination(slopes[d], self.covariance[k])
                store(sums, (first + k, 0), u * score * load(self.mode, (k, 0)) - shift)
                square += slopes[d, k] * shift
            store(sums, (first + width, 0), u * score)
            store(sums, (first + width + 1, 0), square)
        for p in range(len(pairs)):
            i, j, product = pairs[p, 0], pairs[p, 1], spread(0.0)
            for k in range(width):
                product += slopes[i, k] * lane_linalg.combination(slopes[j], self.covariance[k])
            product *= load(own.terms, (i, 1, 0)) * load(own.terms, (j, 1, 0))
            product += u * load(own.terms, (i, 0, 0)) * load(own.terms, (j, 0, 0))
            store(sums, (len(slopes) * (width + 2) + p, 0), product)

    @kernel
    def _quadrature(self, tile: int, wanted: int) -> Any:
        own, node, width, mass = self.conditional, self.node, len(self.mode), spread(0.0)
        top, volume = own.climb(self.mode)
        means = self.sums[: len(self.sums) * (wanted == _SCORES)]
        linalg.fill(means, 0.0)
        for m in range(self.nodes.shape[1]):
            for lane in range(LANES):
                v = own.tiles.keys[tile, lane] & (len(self.nodes) - 1)
                for k in range(width):
                    node[k, lane] = self.nodes[v, m, k]
                node[width, lane] = self.log_weights[v, m]
            z = node[:width]
            lane_linalg.solve_upper(own.precision, z)
            for k in range(width):
                store(z, (k, 0), load(z, (k, 0)) + load(self.mode, (k, 0)))
            weight = lanes.exp(own.log_joint(z) - top + load(node, (width, 0)))
            mass += weight
            if wanted == _SCORES:
                self._add_scores(z, weight)
            elif wanted == _MOMENTS:
                self._add_moments(tile, z, where_less(0.0, mass, weight / mass, 1.0))
        for i in range(len(means)):
            store(means, (i, 0), load(means, (i, 0)) / mass)
        return top - volume + lanes.log(mass)

    @kernel
    def _add(self, i: int, value: Any) -> None:
        store(self.sums, (i, 0), load(self.sums, (i, 0)) + value)

    @kernel
    def _add_scores(self, z: Floats, weight: Any) -> None:
        terms, pairs, width = self.conditional.terms, self.conditional.reduced.pairs, len(z)
        rest = len(terms) * (width + 2)
        for d in range(len(terms)):
            score, first = load(terms, (d, 0, 0)), d * (width + 2)
            for k in range(width):
                self._add(first + k, weight * score * load(z, (k, 0)))
            self._add(first + width, weight * score)
            self._add(first + width + 1, weight * (score * score - load(terms, (d, 1, 0))))
            for side in range(2):
                self._add(rest + len(pairs) + 2 * d + side, weight * load(terms, (d, 2 + side, 0)))
        for p in range(len(pairs)):
            both = load(terms, (pairs[p, 0], 0, 0)) * load(terms, (pairs[p, 1], 0, 0))
            self._add(rest + p, weight * both)

    @kernel
    def _add_moments(self, tile: int, z: Floats, share: Any) -> None:
        """Running means, in which this node has the `share` of the weight so far."""
        own, mean, covariance, kept = self.conditional, self.point, self.covariance, 1.0 - share
        for i in range(len(z)):
            for j in range(len(z)):
                gaps = (load(z, (i, 0)) - load(mean, (i, 0))) * (
                    load(z, (j, 0)) - load(mean, (j, 0))
                )
                store(covariance, (i, j, 0), kept * (load(covariance, (i, j, 0)) + share * gaps))
        for i in range(len(z)):
            store(mean, (i, 0), kept * load(mean, (i, 0)) + share * load(z, (i, 0)))
        reduced, g = own.reduced, own.group
        for d in range(len(own.terms)):
            if total(where_less(load(own.tiles.cells, (tile, d, 0)), math.inf, 0.0, 1.0)) > 0:
                eta = lane_linalg.combination(reduced.slopes[g, d], z)
                for t in range(reduced.firsts[d], reduced.firsts[d + 1]):
                    exponent, factor, _, _ = interval(reduced.cuts[g, t] - eta, spread(FAR))
                    chance = factor * lanes.exp(exponent)
                    store(self.exceeds, (t, 0), kept * load(self.exceeds, (t, 0)) + share * chance)

    @kernel
    def _integrate(self, g: int, tile: int, wanted: int) -> Any:
        """The log density of each of the tile's rows."""
        self.conditional.take(g, tile)
        if len(self.nodes):
            value = self._quadrature(tile, wanted)
        else:
            value = self._closed_form(tile, wanted)
        return value + load(self.conditional.constant, (0,))

    @kernel
    def _add_to_totals(self, tile: int, weights: Any) -> None:
        own, sums, totals = self.conditional, self.sums, self.totals
        firsts, shared = own.reduced.firsts, len(totals) - len(self.exceeds)
        for i in range(shared):
            store(totals, (i, 0), load(totals, (i, 0)) + weights * load(sums, (i, 0)))
        for d in range(len(own.terms)):
            cells, at = load(own.tiles.cells, (tile, d, 0)), shared + 2 * d
            for t in range(firsts[d], firsts[d + 1]):
                score = cut_score(
                    cells, t - firsts[d], load(sums, (at, 0)), load(sums, (at + 1, 0))
                )
                store(totals, (shared + t, 0), load(totals, (shared + t, 0)) + weights * score)

    @kernel
    def _hand_over(self) -> None:
        reduced, at = self.conditional.reduced, 0
        for d in range(len(reduced.by_column)):
            for k in range(reduced.by_column.shape[1]):
                reduced.by_column[d, k], at = total(load(self.totals, (at, 0))), at + 1
        for out in (reduced.by_pair, reduced.by_cut):
            for i in range(len(out)):
                out[i], at = total(load(self.totals, (at, 0))), at + 1

    @kernel
    def run(self, parameters: Floats, gradient: Floats) -> float:
        """The log-likelihood, with its gradient unless that is empty."""
        if not self._read(parameters):
            return -math.inf
        tiles, reduced, value = self.conditional.tiles, self.conditional.reduced, 0.0
        linalg.fill(gradient, 0.0)
        self.df_slope, wanted = 0.0, _SCORES if len(gradient) else _NOTHING
        for g in range(len(tiles.starts) - 1):
            linalg.fill(self.totals, 0.0)
            for tile in range(tiles.starts[g], tiles.starts[g + 1]):
                weights = load(tiles.weights, (tile, 0))
                value += total(weights * self._integrate(g, tile, wanted))
                if wanted:
                    self._add_to_totals(tile, weights)
            if wanted:
                self._hand_over()
                reduced.pull_back(parameters, g, gradient)
        if wanted and self.df < MOST_DF:
            gradient[reduced.at[0, DF]] = self.df_slope
        return value if math.isfinite(value) else -math.inf

    @kernel
    def value(self, parameters: Floats, unused: Floats) -> float:
        return self.run(parameters, unused[:0])

    @kernel
    def _by_row(self, parameters: Floats, wanted: int, out: Floats) -> float:
        if not self._read(parameters):
            linalg.fill(out, math.nan if wanted else -math.inf)
            return -math.inf
        tiles, width = self.conditional.tiles, len(self.mode)
        each = 1 + width * (1 + width) + len(self.exceeds) if wanted else 1
        for g in range(len(tiles.starts) - 1):
            for tile in range(tiles.starts[g], tiles.starts[g + 1]):
                store(self.node, (0, 0), self._integrate(g, tile, wanted))
                for lane, n in enumerate(tiles.source[tile]):
                    if n >= 0:
                        out[n * each] = self.distance[lane] if wanted else self.node[0, lane]
                    if n >= 0 and wanted:
                        self._write_moments(lane, out[n * each + 1 :])
        return 0.0

    @kernel
    def _write_moments(self, lane: int, out: Floats) -> None:
        width = len(self.mode)
        for i in range(width):
            out[i] = self.point[i, lane]
            for j in range(width):
                out[width * (1 + i) + j] = self.covariance[i, j, lane]
        for t in range(len(self.exceeds)):
            out[width * (1 + width) + t] = self.exceeds[t, lane]

    @kernel
    def log_densities(self, parameters: Floats, out: Floats) -> float:
        """out (N) = log p(row)."""
        return self._by_row(parameters, _NOTHING, out)

    @kernel
    def moments(self, parameters: Floats, out: Floats) -> float:
        """out has for each row its `distance`, then `point`, `covariance` and `exceeds`."""
        return self._by_row(parameters, _MOMENTS, out)
