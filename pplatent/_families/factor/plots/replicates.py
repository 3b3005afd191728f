"""Tables like the data, drawn from a factor model, for posterior predictive checks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pplatent._arguments import whole_number, within_memory
from pplatent._data.mixed import GAUSSIAN
from pplatent._data.table import Table
from pplatent._families.factor.stored import Factors
from pplatent._numerics.arrays import Floats, Ints

_WORK, _FEWEST_REPLICATES = 3e10, 20
_COST_OF_A_CELL = 400


class Sample(NamedTuple):
    """Rows whose sums of `constants` * x, and of x x', are those of a table about some centre.

    values (R, C)   zero in missing cells
    seen (R, C)     whether a cell is observed
    constants (R)   for a row of the table itself, the root of its weight
    """

    values: Floats
    seen: Floats
    constants: Floats


def observed(table: Table, columns: Ints) -> Sample:
    values = table.values[np.ix_(np.flatnonzero(table.informative), columns)]
    roots, seen = np.sqrt(table.weights[table.informative]), ~np.isnan(values)
    values -= table.summary.mean[columns]
    values *= roots[:, None]
    return Sample(np.nan_to_num(values, copy=False), seen.astype(float), roots)


class Replicates:
    """Each has the data's missing cells, and as many independent rows as the weights add up to.

    A long run of rows with one missing pattern is drawn as its mean and Bartlett's root of its
    scatter, so the cost does not grow with its length. That holds if the model `is_plain`:
    Gaussian, with independent noise.
    """

    def __init__(self, factors: Factors, columns: Ints, most: int) -> None:
        most, whole = whole_number("draws", most, _FEWEST_REPLICATES), factors.group_table
        structure = factors.family.structure
        self.is_plain = set(structure.kinds) == {GAUSSIAN} and not len(structure.pairs)
        table = Table(whole.values[:, columns], whole.columns[columns], None, whole.row_weights)
        order, ends = table.by_pattern(table.informative)
        firsts = np.concatenate([[0], ends[:-1]])
        counts = np.add.reduceat(table.weights[order], firsts)
        self._width = len(columns) + factors.count
        long = (counts > self._width + 1) & self.is_plain
        self._long_counts = counts[long]
        # Rounding the running total keeps the number of rows when weights are fractional.
        lengths = np.diff(np.round(np.cumsum(counts[~long])), prepend=0).astype(int)
        n_rows = int(lengths.sum() + long.sum() * (self._width + 1))
        within_memory("A replicate of the data", 4 * n_rows * self._width, "Use fewer columns.")
        patterns = ~np.isnan(table.values[order[firsts]])
        runs = patterns[long].repeat(self._width + 1, axis=0), patterns[~long].repeat(lengths, 0)
        self._seen = np.vstack(runs).astype(float)
        cost = self._seen.size * (_COST_OF_A_CELL + min(self._seen.shape))
        count = int(np.clip(_WORK / max(cost, 1), _FEWEST_REPLICATES, most))
        self._draws = np.resize(factors.some_draws(count), count)
        self._factors, self._columns = factors, columns

    def __len__(self) -> int:
        return len(self._draws)

    def __iter__(self) -> Iterator[Sample]:
        rng, count = np.random.default_rng(0), self._factors.count
        for draw in self._draws:
            if not self.is_plain:
                rows = self._factors.solution.at(draw).drawn(len(self._seen), rng)
                rows = (rows - self._factors.table.summary.mean)[:, self._columns]
                yield Sample(rows * self._seen, self._seen, np.ones(len(rows)))
                continue
            (loadings,), (noise,) = self._factors.at(np.array([draw]), self._columns)
            white, constants = self._white(rng)
            values = white[:, :count] @ loadings.T + white[:, count:] * np.sqrt(noise)
            yield Sample(values * self._seen, self._seen, constants)

    def independent(self, sd: Floats) -> Iterator[Sample]:
        """As many tables of independent Gaussian columns."""
        rng = np.random.default_rng(1)
        for _ in self._draws:
            white, constants = self._white(rng)
            yield Sample(white[:, -len(sd) :] * sd * self._seen, self._seen, constants)

    def _white(self, rng: Generator) -> tuple[Floats, Floats]:
        width, constants = self._width, np.ones(len(self._seen))
        white = rng.standard_normal((len(constants), width))
        for at, count in enumerate(self._long_counts):
            first = at * (width + 1)
            rest = slice(first + 1, first + width + 1)
            diagonal = np.sqrt(rng.chisquare(count - 1 - np.arange(width)))
            white[rest] = np.triu(white[rest], 1) + np.diag(diagonal)
            constants[first], constants[rest] = np.sqrt(count), 0
        return white, constants
