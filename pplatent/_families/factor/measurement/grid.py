"""The likelihood of ordinal items on one factor, from tables of their probabilities on a grid."""

import math
from typing import Any

import numpy as np

from pplatent._data.table import Table
from pplatent._families.factor.measurement.cells import cell_terms
from pplatent._families.factor.measurement.reduced import Reduced
from pplatent._families.factor.measurement.rows import groups_of
from pplatent._families.factor.measurement.structure import Structure
from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, spread, store, total, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros
from pplatent._numerics.probit import FAR

_REACH, _MOST_BLOCKS = 7.5, 128
# So few probabilities, none below the floor, can be multiplied. More are added as logarithms.
_MOST_MULTIPLIED, _LEAST_CHANCE = 6, 1e-40


class GridRows(Struct):
    """Rows by group. `levels` (N, D) number the levels of all columns; the last is a gap."""

    levels: Ints
    weights: Floats
    source: Ints
    starts: Ints

    @classmethod
    def of(cls, structure: Structure, table: Table) -> "GridRows":
        groups, size = groups_of(table), structure.size
        order = np.argsort(groups, kind="stable")
        levels = table.values[order] + structure.firsts[:-1] + np.arange(size)
        numbers = np.nan_to_num(levels, nan=structure.firsts[-1] + size).astype(np.int64, order="C")
        starts = np.searchsorted(groups[order], np.arange(structure.n_groups + 1))
        return cls(numbers, table.weights[order], order, starts)


class Grid(Struct):
    """The trapezoid rule in z, in blocks of LANES nodes.

    No row's posterior is narrower than (1 + sum slopes^2)^(-1/2). At that spacing the relative
    error is at most about 2 exp(-2 pi^2), or 5e-9.

    chances, counts (blocks, levels + 1, LANES)   p(level | z) or its log, and its rows' weight at z
    nodes, prior, row (blocks, LANES)             z, its weight, and one row's posterior
    masses (N)                                    each row's probability, less what `value` holds
    """

    reduced: Reduced
    rows: GridRows
    n_blocks: int
    chances: Floats
    counts: Floats
    nodes: Floats
    prior: Floats
    row: Floats
    masses: Floats

    @classmethod
    def of(cls, structure: Structure, rows: GridRows) -> "Grid":
        tables = _MOST_BLOCKS, structure.firsts[-1] + structure.size + 1, LANES
        shapes = tables, tables, *[(_MOST_BLOCKS + 1, LANES)] * 3, (len(rows.weights) + LANES,)
        return cls(Reduced.of(structure), rows, 0, *(aligned_zeros(*shape) for shape in shapes))

    @kernel
    def _level_terms(self, g: int, d: int, t: int, b: int) -> tuple[Any, Any, Any, Any, Any, Any]:
        """Those of the level below cut t, or above the column's last, at block b."""
        reduced = self.reduced
        lower = reduced.cuts[g, t - 1] if t > reduced.firsts[d] else -FAR
        upper = reduced.cuts[g, t] if t < reduced.firsts[d + 1] else FAR
        eta = reduced.slopes[g, d, 0] * load(self.nodes, (b, 0))
        return cell_terms(True, spread(lower), spread(upper), eta)

    @kernel
    def _tabulate(self, g: int) -> None:
        firsts, precision = self.reduced.firsts, 1.0
        for d in range(len(firsts) - 1):
            precision += self.reduced.slopes[g, d, 0] ** 2
        needed = 2.0 * _REACH * math.sqrt(precision) / LANES
        self.n_blocks = math.ceil(needed) if needed < _MOST_BLOCKS else _MOST_BLOCKS
        spacing = 2.0 * _REACH / (self.n_blocks * LANES)
        for b in range(self.n_blocks):
            for lane in range(LANES):
                self.nodes[b, lane] = spacing * (b * LANES + lane + 0.5) - _REACH
            z = load(self.nodes, (b, 0))
            store(self.prior, (b, 0), spacing / math.sqrt(math.tau) * lanes.exp(-0.5 * z * z))
            of_a_gap = spread(1.0 if len(firsts) - 1 <= _MOST_MULTIPLIED else 0.0)
            store(self.chances, (b, self.chances.shape[1] - 1, 0), of_a_gap)
            linalg.fill(self.counts[b], 0.0)
            for d in range(len(firsts) - 1):
                for t in range(firsts[d], firsts[d + 1] + 1):
                    exponent, factor = self._level_terms(g, d, t, b)[:2]
                    if len(firsts) - 1 <= _MOST_MULTIPLIED:
                        chance = factor * lanes.exp(exponent) + _LEAST_CHANCE
                    else:
                        chance = exponent + lanes.log(factor)
                    store(self.chances, (b, t + d, 0), chance)

    @kernel
    def _weigh(self, levels: Ints) -> tuple[float, float]:
        """Set `row`. Returns its sum, and the log of the factor that was taken out of it."""
        chances, row, running = self.chances, self.row, spread(0.0)
        if len(levels) <= _MOST_MULTIPLIED:
            for b in range(self.n_blocks):
                product = load(self.prior, (b, 0))
                for level in levels:
                    product *= load(chances, (b, level, 0))
                store(row, (b, 0), product)
                running += product
            return total(running), 0.0
        highest = spread(-math.inf)
        for b in range(self.n_blocks):
            value = spread(0.0)
            for level in levels:
                value += load(chances, (b, level, 0))
            store(row, (b, 0), value)
            highest = where_less(highest, value, value, highest)
        store(row, (_MOST_BLOCKS, 0), highest)
        taken = -math.inf
        for value_in_a_lane in row[_MOST_BLOCKS]:
            taken = max(taken, value_in_a_lane)
        for b in range(self.n_blocks):
            product = load(self.prior, (b, 0)) * lanes.exp(load(row, (b, 0)) - taken)
            store(row, (b, 0), product)
            running += product
        return total(running), taken

    @kernel
    def _sum_scores(self, g: int) -> None:
        reduced, sums = self.reduced, self.reduced.by_column
        linalg.fill(sums, 0.0)
        linalg.fill(reduced.by_cut, 0.0)
        for d in range(len(sums)):
            for t in range(reduced.firsts[d], reduced.firsts[d + 1] + 1):
                for b in range(self.n_blocks):
                    _, _, score, curvature, at_lower, at_upper = self._level_terms(g, d, t, b)
                    count = load(self.counts, (b, t + d, 0))
                    sums[d, 0] += total(count * score * load(self.nodes, (b, 0)))
                    sums[d, 1] += total(count * score)
                    sums[d, 2] += total(count * (score * score - curvature))
                    if t > reduced.firsts[d]:
                        reduced.by_cut[t - 1] -= total(count * at_lower)
                    if t < reduced.firsts[d + 1]:
                        reduced.by_cut[t] += total(count * at_upper)

    @kernel
    def run(self, parameters: Floats, gradient: Floats) -> float:
        """The log-likelihood, with its gradient unless that is empty."""
        if not self.reduced.read(parameters):
            return -math.inf
        rows, counts, value = self.rows, self.counts, 0.0
        linalg.fill(gradient, 0.0)
        for g in range(len(rows.starts) - 1):
            self._tabulate(g)
            for n in range(rows.starts[g], rows.starts[g + 1]):
                levels = rows.levels[n]
                self.masses[n], taken = self._weigh(levels)
                value, scale = value + rows.weights[n] * taken, rows.weights[n] / self.masses[n]
                for b in range(self.n_blocks if len(gradient) else 0):
                    share = load(self.row, (b, 0)) * scale
                    for level in levels:
                        store(counts, (b, level, 0), load(counts, (b, level, 0)) + share)
            if len(gradient):
                self._sum_scores(g)
                self.reduced.pull_back(parameters, g, gradient)
        for n in range(0, len(rows.weights), LANES):
            store(self.masses, (n,), lanes.log(load(self.masses, (n,))))
        for n, weight in enumerate(rows.weights):
            value += weight * self.masses[n]
        return value if math.isfinite(value) else -math.inf

    @kernel
    def value(self, parameters: Floats, unused: Floats) -> float:
        return self.run(parameters, unused[:0])

    @kernel
    def log_densities(self, parameters: Floats, out: Floats) -> float:
        """out (N) = log p(row)."""
        if not self.reduced.read(parameters):
            linalg.fill(out, -math.inf)
            return -math.inf
        rows = self.rows
        for g in range(len(rows.starts) - 1):
            self._tabulate(g)
            for n in range(rows.starts[g], rows.starts[g + 1]):
                mass, taken = self._weigh(rows.levels[n])
                out[rows.source[n]] = math.log(mass) + taken
        return 0.0
