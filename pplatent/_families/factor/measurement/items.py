"""Updates of each column's own parameters, given the factors and with its responses summed out.

Thresholds drawn given the responses would hardly move (Cowles, 1996). So a column's loadings and
thresholds move together, by Metropolis-Hastings with a Newton step as the proposal (Gamerman,
1997).
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from pplatent._families.factor.measurement.cells import (
    CELLS_IN_A_PRODUCT,
    bounds_of,
    cell_terms,
    cut_score,
)
from pplatent._families.factor.measurement.reduced import Reduced
from pplatent._families.factor.measurement.rows import Tiles
from pplatent._families.factor.measurement.structure import (
    INTERCEPT,
    LOADINGS,
    NOISE,
    PAIRS,
    THRESHOLDS,
    Structure,
)
from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, spread, store, total
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, lane_linalg, linalg
from pplatent._numerics.arrays import Bools, Floats, Ints, aligned_zeros
from pplatent._numerics.callbacks import Terms
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._numerics.univariate import slice_update

# The columns of `entries`. A threshold rests on its `PARENT` as in `LogGaps`, unless that is -1.
_VARIABLE, _NUMBER, _PLACE, _PARENT, _SIDE = range(5)
# The shares of proposals that are short, and that are short or plain.
_SHORT, _PLAIN = 0.125, 0.4
# Beside a level of so few cells the density is far from Gaussian, so short steps are added.
_RARE, _SHORT_STEPS = 8, 4
_INFORMATION_OF_A_LOGARITHM = 0.5


@kernel
def next_correlation(rng: Generator, update: Overrelaxation) -> float:
    """Adler's, for one Newton proposal.

    Rejections rise steeply with over-relaxation, so it takes only half of what is asked. Plain and
    short steps lead out of places where the curvature misleads.
    """
    chance = rng.random()
    if chance < _SHORT:
        return 0.6 + 0.39 * rng.random()
    return 0.0 if chance < _PLAIN else 0.5 * update.correlation


def _blocks(
    structure: Structure, is_moving: Bools, steps: Ints
) -> Iterator[tuple[tuple[int, int, int], Ints]]:
    """Each column's entries that all groups share, and then those of each group."""
    starts, count, n_groups = structure.starts, structure.count, structure.n_groups
    for d in range(structure.size):
        first, stop = structure.firsts[d : d + 2]
        cuts = first + np.argsort(np.abs(steps[first:stop]), kind="stable")
        own = [(LOADINGS, k, d * count + k) for k in range(count)]
        own += [(INTERCEPT, 0, d), *((THRESHOLDS, t - first, t) for t in cuts), (NOISE, 0, d)]
        for span in dict.fromkeys([(0, n_groups), *((g, g + 1) for g in range(n_groups))]):
            rows: list[list[int]] = []
            for variable, number, i in own:
                start = starts[span[0], variable]
                sharing = np.count_nonzero(starts[:, variable] == start)
                if start >= 0 and is_moving[start + i] and sharing == span[1] - span[0]:
                    side = int(np.sign(steps[i])) if variable == THRESHOLDS else 0
                    parent = [row[_PLACE] for row in rows].index(start + i - side) if side else -1
                    rows.append([variable, number, start + i, parent, side])
            if rows:
                yield (d, *span), np.array(rows, np.int64)


def _has_rare_level(structure: Structure, tiles: Tiles, d: int, first: int, stop: int) -> bool:
    cells = tiles.cells[tiles.starts[first] : tiles.starts[stop], d]
    return any(np.count_nonzero(cells == c) < _RARE for c in range(len(structure.levels[d])))


class Columns(Struct):
    """A column's log-likelihood given the factors f (T, Q, LANES), whose last rows are z's own.

    gradient (P), information (P, P)            in some of the parameters, minus the Hessian
    terms (P, LANES), sums (P, P + 1, LANES)    scratch: a regressor or a cut's score, and one
                                                group's information with its gradient
    """

    reduced: Reduced
    tiles: Tiles
    factors: Floats
    slopes: Floats
    cuts: Floats
    terms: Floats
    sums: Floats
    gradient: Floats
    information: Floats

    @kernel
    def _add(self, i: int, j: int, value: Any) -> None:
        store(self.sums, (i, j, 0), load(self.sums, (i, j, 0)) + value)

    @kernel
    def log_likelihood(self, parameters: Floats, g: int, d: int, entries: Ints) -> float:
        """Of one group. It adds to the `gradient` and `information` in any entries."""
        reduced, count = self.reduced, self.reduced.root.shape[1]
        noise = reduced.entry(parameters, g, NOISE, d, 1.0)
        sd, first = math.sqrt(noise * reduced.share[g, d]), reduced.firsts[d]
        slopes, cuts = self.slopes, self.cuts[: reduced.firsts[d + 1] - first]
        linalg.copy(reduced.slopes[g, d], slopes)
        for k in range(count):
            slopes[k] = parameters[reduced.at[g, LOADINGS] + d * count + k] / sd
        for c in range(len(cuts)):
            cuts[c] = parameters[reduced.at[g, THRESHOLDS] + first + c] / sd
        intercept = reduced.entry(parameters, g, INTERCEPT, d, 0.0)
        value, product, log_sd, terms = spread(0.0), spread(1.0), math.log(sd), self.terms
        linalg.fill(self.sums[: len(entries)], 0.0)
        for tile in range(self.tiles.starts[g], self.tiles.starts[g + 1]):
            cells, f = load(self.tiles.cells, (tile, d, 0)), self.factors[tile]
            lower, upper = bounds_of(cells, cuts, intercept, sd)
            linked = lane_linalg.combination(slopes[count:], f[count:])
            eta = lane_linalg.combination(slopes[:count], f) + linked
            exponent, factor, score, curvature, at_lower, at_upper = cell_terms(
                len(cuts) > 0, lower, upper, eta
            )
            value += exponent if len(cuts) else exponent - upper * log_sd
            product *= factor
            if tile % CELLS_IN_A_PRODUCT == 0:
                value, product = value + lanes.log(product), spread(1.0)
            bent_lower, bent_upper = (lower - eta) * at_lower, (upper - eta) * at_upper
            for i in range(len(entries)):
                variable, number, own = entries[i, _VARIABLE], entries[i, _NUMBER], spread(0.0)
                if variable == THRESHOLDS:
                    own = cut_score(cells, number, at_lower, at_upper)
                    bend = cut_score(cells, number, bent_lower, bent_upper)
                    store(terms, (i, 0), own)
                    self._add(i, i, own * own + bend)
                    for j in range(i):
                        if entries[j, _VARIABLE] != THRESHOLDS:
                            self._add(i, j, (own * score - bend) * load(terms, (j, 0)))
                        elif abs(entries[j, _NUMBER] - number) == 1:
                            self._add(i, j, own * load(terms, (j, 0)))
                elif variable == NOISE:
                    # Its information is taken as the squared score's mean, known if it is Gaussian.
                    own = (score * (score + linked) - curvature) * (0.5 * sd / noise)
                    self._add(i, i, own * own if len(cuts) else upper * (0.5 * (sd / noise) ** 2))
                else:
                    term = load(f, (number, 0)) if variable == LOADINGS else spread(1.0)
                    store(terms, (i, 0), term)
                    own = score * term
                    for j in range(i + 1):
                        self._add(i, j, curvature * term * load(terms, (j, 0)))
                self._add(i, len(entries), own)
        for i in range(len(entries)):
            self.gradient[i] += total(load(self.sums, (i, len(entries), 0))) / sd
            for j in range(i + 1):
                self.information[i, j] += total(load(self.sums, (i, j, 0))) / sd**2
        return float(total(value + lanes.log(product)))


class Items(Struct):
    """Block b moves entries[ends[b] : ends[b + 1]], of one column in some groups.

    blocks (B, 4)          the column, where its groups begin and end, and whether a level is rare
    prior_precision (V)    about the prior's, by entry of the parameter vector
    lower (2, P, P)        at the current point and the proposed one: the information's factor L,
    step, point (2, P)     L^-1 times the gradient, and the coordinates
    """

    columns: Columns
    prior: Terms
    blocks: Ints
    ends: Ints
    entries: Ints
    prior_precision: Floats
    lower: Floats
    step: Floats
    point: Floats
    noise: Floats
    saved: Floats
    gradient: Floats

    @classmethod
    def of(
        cls,
        structure: Structure,
        given: tuple[Reduced, Tiles, Floats],
        prior: Terms,
        prior_precision: Floats,
        is_moving: Bools,
        steps: Ints,
    ) -> "Items":
        """`steps` (T) count each threshold's distance from its column's anchor."""
        found = list(_blocks(structure, is_moving, steps))
        blocks = [(*own, _has_rare_level(structure, given[1], *own)) for own, _ in found]
        lengths = [len(entries) for _, entries in found]
        most = max(lengths, default=0)
        scratch = np.zeros(structure.width), np.zeros(len(steps)), aligned_zeros(most, LANES)
        sums = aligned_zeros(most, most + 1, LANES), np.zeros(most), np.zeros((most, most))
        return cls(
            Columns(*given, *scratch, *sums),
            prior,
            np.array(blocks, np.int64).reshape(-1, 4),
            np.cumsum([0, *lengths]),
            np.vstack([np.zeros((0, 5), np.int64), *(entries for _, entries in found)]),
            prior_precision,
            lower=np.zeros((2, most, most)),
            step=np.zeros((2, most)),
            point=np.zeros((2, most)),
            noise=np.zeros(most),
            saved=np.zeros(most),
            gradient=np.zeros(len(is_moving)),
        )

    @kernel
    def _expand(self, parameters: Floats, b: int, side: int) -> float:
        """The log density of the block's coordinates. It fills that side of the arrays."""
        entries, d = self.entries[self.ends[b] : self.ends[b + 1]], self.blocks[b, 0]
        columns, size, matrix, step = self.columns, len(entries), self.lower[side], self.step[side]
        linalg.fill(self.gradient, 0.0)
        linalg.fill(columns.gradient, 0.0)
        linalg.fill(columns.information[:size], 0.0)
        value = self.prior.add(parameters, self.gradient)
        for g in range(self.blocks[b, 1], self.blocks[b, 2]):
            value += columns.log_likelihood(parameters, g, d, entries)
        for i in range(size):
            step[i] = columns.gradient[i] + self.gradient[entries[i, _PLACE]]
            for j in range(i + 1):
                matrix[i, j] = matrix[j, i] = columns.information[i, j]
            matrix[i, i] += self.prior_precision[entries[i, _PLACE]]
        value += self._to_coordinates(parameters, entries, side)
        linalg.cholesky(matrix, matrix, size)
        linalg.solve_lower(matrix, step, size)
        return float(value)

    @kernel
    def _to_coordinates(self, parameters: Floats, entries: Ints, side: int) -> float:
        """Logs of variances and of gaps. Returns the log Jacobian."""
        matrix, step, point, size = (
            self.lower[side],
            self.step[side],
            self.point[side],
            len(entries),
        )
        value = 0.0
        for i in range(size - 1, -1, -1):
            place, parent = entries[i, _PLACE], entries[i, _PARENT]
            point[i] = parameters[place]
            if parent >= 0:
                step[parent] += step[i]
                for j in range(size):
                    matrix[parent, j] += matrix[i, j]
                for j in range(size):
                    matrix[j, parent] += matrix[j, i]
                point[i] -= parameters[entries[parent, _PLACE]]
            if parent >= 0 or entries[i, _VARIABLE] == NOISE:
                for j in range(size):
                    matrix[i, j] *= point[i]
                    matrix[j, i] *= point[i]
                matrix[i, i] += _INFORMATION_OF_A_LOGARITHM
                step[i], point[i] = step[i] * point[i] + 1.0, math.log(abs(point[i]))
                value += point[i]
        return value

    @kernel
    def _log_proposal(self, side: int, size: int, kept: float) -> float:
        """The density of going from that side to the other, where `kept` is Adler's correlation."""
        lower, square = self.lower[side], 0.0
        for i in range(size):
            error = (kept - 1.0) * self.step[side, i]
            for j in range(i, size):
                error += lower[j, i] * (self.point[1 - side, j] - self.point[side, j])
            square += error * error
        return linalg.log_diagonal(lower, size) - 0.5 * square / (1.0 - kept * kept)

    @kernel
    def update(self, rng: Generator, parameters: Floats, update: Overrelaxation) -> None:
        for b in range(len(self.blocks)):
            self._propose(rng, parameters, b, next_correlation(rng, update))
            for _ in range(_SHORT_STEPS * self.blocks[b, 3]):
                self._propose(rng, parameters, b, 0.5 + 0.45 * rng.random())

    @kernel
    def _propose(self, rng: Generator, parameters: Floats, b: int, kept: float) -> None:
        entries, move = self.entries[self.ends[b] : self.ends[b + 1]], self.noise
        size = len(entries)
        before = self._expand(parameters, b, 0)
        for i in range(size):
            move[i] = math.sqrt(1.0 - kept * kept) * draws.normal(rng)
            move[i] += (1.0 - kept) * self.step[0, i]
        linalg.solve_upper(self.lower[0], move, size)
        for i in range(size):
            place, parent, x = (
                entries[i, _PLACE],
                entries[i, _PARENT],
                self.point[0, i] + move[i],
            )
            if parent >= 0:
                x = parameters[entries[parent, _PLACE]] + entries[i, _SIDE] * math.exp(x)
            elif entries[i, _VARIABLE] == NOISE:
                x = math.exp(x)
            self.saved[i], parameters[place] = parameters[place], x
        gain = self._expand(parameters, b, 1) - before
        gain += self._log_proposal(1, size, kept) - self._log_proposal(0, size, kept)
        if not math.log(rng.random()) < gain:
            for i in range(size):
                parameters[entries[i, _PLACE]] = self.saved[i]


class NoiseCorrelations(Struct):
    """Slice updates of each, under its uniform prior. `blocks` (P) has each pair's block."""

    columns: Columns
    blocks: Ints
    no_entries: Ints
    parameters: Floats
    group: int
    pair: int
    unit: float

    @classmethod
    def of(cls, structure: Structure, columns: Columns, is_moving: bool) -> "NoiseCorrelations":
        blocks = [
            b
            for first, _ in structure.pairs[: len(structure.pairs) * is_moving]
            for b, block in enumerate(structure.noise_blocks)
            if first in block
        ]
        arrays = np.array(blocks, np.int64), np.zeros((0, 5), np.int64)
        return cls(columns, *arrays, np.zeros(structure.layout.size), 0, 0, 1.0)

    @kernel
    def log_density(self, x: float) -> float:
        """It leaves the correlation x * unit in `parameters`, and read."""
        reduced, g, b = self.columns.reduced, self.group, self.blocks[self.pair]
        self.parameters[reduced.at[g, PAIRS] + self.pair], value = x * self.unit, 0.0
        if not reduced.read_block(self.parameters, g, b):
            return -math.inf
        for d in reduced.members[reduced.blocks[b, 0] : reduced.blocks[b + 1, 0]]:
            value += self.columns.log_likelihood(self.parameters, g, d, self.no_entries)
        return value

    @kernel
    def update(self, rng: Generator, parameters: Floats) -> None:
        reduced, starts = self.columns.reduced, self.columns.tiles.starts
        linalg.copy(parameters, self.parameters)
        for g in range(len(reduced.at)):
            self.group, self.unit = g, 1.0 / math.sqrt(LANES * (starts[g + 1] - starts[g]))
            for p in range(len(self.blocks)):
                self.pair, place = p, reduced.at[g, PAIRS] + p
                found = slice_update(rng, self, parameters[place] / self.unit)
                parameters[place] = self.parameters[place] = found * self.unit
                reduced.read_block(parameters, g, self.blocks[p])
