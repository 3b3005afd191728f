"""The likelihood of ordinal items on one factor, from tables of their probabilities on a grid."""

import math
from typing import Any

import numpy as np

from pplatent._data.table import Table
from pplatent._families.factor.measurement.cells import cell_terms
from pplatent._families.factor.measurement.halves import Half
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
MOST_MULTIPLIED, _LEAST_CHANCE = 6, 1e-40
_MOST_PATTERNS = 4096


class GridRows(Struct):
    """Rows by group. `levels` (N, D) number the levels of all columns; the last is a gap.

    The halves have no patterns unless the probabilities are to be multiplied.
    """

    levels: Ints
    weights: Floats
    source: Ints
    starts: Ints
    first: Half
    second: Half

    @classmethod
    def of(cls, structure: Structure, table: Table) -> "GridRows":
        groups, size = groups_of(table), structure.size
        order = np.argsort(groups, kind="stable")
        levels = table.values[order] + structure.firsts[:-1] + np.arange(size)
        numbers = np.nan_to_num(levels, nan=structure.firsts[-1] + size).astype(np.int64, order="C")
        starts = np.searchsorted(groups[order], np.arange(structure.n_groups + 1))
        most = (np.diff(structure.firsts).max() + 2) ** (MOST_MULTIPLIED // 2)
        is_short = size <= MOST_MULTIPLIED and min(most, len(order)) <= _MOST_PATTERNS
        halved = slice(None if is_short else 0)
        halves = (
            Half.of(own[halved], groups[order][halved], structure.n_groups)
            for own in np.array_split(numbers, 2, axis=1)
        )
        return cls(numbers, table.weights[order], order, starts, *halves)


class Grid(Struct):
    """The trapezoid rule in z, in blocks of LANES nodes.

    No row's posterior is narrower than (1 + sum slopes^2)^(-1/2). At that spacing the relative
    error is at most about 2 exp(-2 pi^2), or 5e-9.

    chances, counts (blocks, levels + 1, LANES)   p(level | z) or its log, and its rows' weight at z
    nodes, prior, row (blocks, LANES)             z, its weight, and one row's posterior
    first, second (blocks, U, LANES)              the halves' tables; the first has the prior in it
    masses, taken, scales (N)                     a row's probability is masses exp(taken), and its
                                                  scale is its weight over its mass
    """

    reduced: Reduced
    rows: GridRows
    n_blocks: int
    chances: Floats
    counts: Floats
    nodes: Floats
    prior: Floats
    row: Floats
    first: Floats
    second: Floats
    masses: Floats
    taken: Floats
    scales: Floats

    @classmethod
    def of(cls, structure: Structure, rows: GridRows) -> "Grid":
        tables = _MOST_BLOCKS, structure.firsts[-1] + structure.size + 1, LANES
        shapes: list[tuple[int, ...]] = [tables, tables, *[(_MOST_BLOCKS + 1, LANES)] * 3]
        shapes += [(_MOST_BLOCKS, len(half.levels), LANES) for half in (rows.first, rows.second)]
        shapes += [(len(rows.weights) + LANES,)] * 3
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
        firsts, precision, multiplies = self.reduced.firsts, 1.0, self.first.shape[1] > 0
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
            of_a_gap = spread(1.0 if multiplies else 0.0)
            store(self.chances, (b, self.chances.shape[1] - 1, 0), of_a_gap)
            linalg.fill(self.counts[b], 0.0)
            for d in range(len(firsts) - 1):
                for t in range(firsts[d], firsts[d + 1] + 1):
                    exponent, factor = self._level_terms(g, d, t, b)[:2]
                    if multiplies:
                        chance = factor * lanes.exp(exponent) + _LEAST_CHANCE
                    else:
                        chance = exponent + lanes.log(factor)
                    store(self.chances, (b, t + d, 0), chance)

    @kernel
    def _weigh(self, levels: Ints) -> tuple[float, float]:
        """Set `row`. Returns its sum, and the log of the factor that was taken out of it."""
        chances, row, running = self.chances, self.row, spread(0.0)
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
    def _weigh_by_halves(self, g: int, is_counting: bool) -> None:
        rows, first, second, n_blocks = self.rows, self.first, self.second, self.n_blocks
        masses, scales, weights = self.masses, self.scales, rows.weights
        of_first, of_second, counts = rows.first.of_row, rows.second.of_row, self.counts[:n_blocks]
        rows.first.tabulate(g, self.chances[:n_blocks], self.prior, first)
        rows.second.tabulate(g, self.chances[:n_blocks], self.prior[:0], second)
        for n in range(rows.starts[g], rows.starts[g + 1]):
            mass = spread(0.0)
            for b in range(n_blocks):
                mass += load(first, (b, of_first[n], 0)) * load(second, (b, of_second[n], 0))
            masses[n] = total(mass)
            scales[n] = weights[n] / masses[n]
        if is_counting:
            rows.first.add_counts(g, first, second, of_second, scales, counts)
            rows.second.add_counts(g, second, first, of_first, scales, counts)

    @kernel
    def _weigh_rows(self, g: int, is_counting: bool) -> None:
        """Set the group's `masses` and `taken`, and if asked its `counts`."""
        rows, counts = self.rows, self.counts
        self._tabulate(g)
        if self.first.shape[1]:
            self._weigh_by_halves(g, is_counting)
            return
        for n in range(rows.starts[g], rows.starts[g + 1]):
            levels = rows.levels[n]
            self.masses[n], self.taken[n] = self._weigh(levels)
            scale = rows.weights[n] / self.masses[n]
            for b in range(self.n_blocks * is_counting):
                share = load(self.row, (b, 0)) * scale
                for level in levels:
                    store(counts, (b, level, 0), load(counts, (b, level, 0)) + share)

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
        rows, masses, value = self.rows, self.masses, 0.0
        linalg.fill(gradient, 0.0)
        for g in range(len(rows.starts) - 1):
            self._weigh_rows(g, len(gradient) > 0)
            if len(gradient):
                self._sum_scores(g)
                self.reduced.pull_back(parameters, g, gradient)
        for n in range(0, len(rows.weights), LANES):
            store(masses, (n,), lanes.log(load(masses, (n,))) + load(self.taken, (n,)))
        for n, weight in enumerate(rows.weights):
            value += weight * masses[n]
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
            self._weigh_rows(g, False)
        for n, place in enumerate(rows.source):
            out[place] = math.log(self.masses[n]) + self.taken[n]
        return 0.0
