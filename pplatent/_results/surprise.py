"""How surprising a row or a cell is, for any family of independent rows that has no closed form."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.random import Generator
from scipy.special import ndtr

from pplatent._data.mixed import CATEGORY, coded
from pplatent._data.reading import label_text, plain_labels
from pplatent._data.table import FEATURE, Table
from pplatent._model.capabilities import Tails
from pplatent._model.family import Family
from pplatent._numerics.arrays import Bools, Floats, Ints
from pplatent._numerics.averaging import Vectors, evenly_thinned
from pplatent._numerics.surprise import log_tail_among, log_tails_of_all
from pplatent._progress import Progress

FEWEST_SAMPLES, _MOST_SAMPLES = 400, 2**17
_SAMPLES_FOR_A_DRAW, _FEWEST_DRAWS, _MOST_DRAWS = 1000, 4, 32
# In multiplications, of which laying a row out takes as long as the first two.
_COST_OF_A_ROW, _COST_OF_A_CELL, _WORK = 500, 100, 5e9
_CELLS_AT_ONCE = 2**21
# Listing every possible row is exact, and so worth this many times the cost of simulating.
_WORTH_OF_EXACTNESS = 4
_PATTERNS_REFINED = 20


class _Pattern(NamedTuple):
    """Rows with the same cells observed and the same covariates."""

    rows: Ints
    seen: Bools


def _patterns(table: Table) -> list[_Pattern]:
    missing = np.isnan(table.values)
    keys = np.packbits(missing, axis=1)
    if table.covariates is not None:
        keys = np.hstack([keys, np.ascontiguousarray(table.covariates).view(np.uint8)])
    numbers = np.unique(np.ascontiguousarray(keys).view(f"V{keys.shape[1]}"), return_inverse=True)[
        1
    ]
    order = np.argsort(numbers.ravel(), kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(numbers.ravel()[order])) + 1)
    return [_Pattern(rows, ~missing[rows[0]]) for rows in runs]


def _row_cost(family: Family, parameters: Vectors) -> float:
    own = Tails.of(family).row_cost or parameters.shape[1]
    return _COST_OF_A_ROW + _COST_OF_A_CELL * len(family.table.columns) + own


def _log_densities(family: Family, table: Table, draws: Floats) -> Floats:
    found = np.concatenate(list(family.with_table(table).row_log_densities(draws, False)))
    return np.where(np.isnan(found), -np.inf, found)  # a cell so far out that some term overflowed


@dataclass(frozen=True)
class Simulation:
    """Under each of some draws, a row's density is set against those of rows like it."""

    parameters: Vectors
    n_samples: int | None
    rng: Generator
    progressbar: bool

    def _size(self, family: Family, n_patterns: int) -> int:
        affordable = _WORK / (n_patterns * _row_cost(family, self.parameters))
        return self.n_samples or int(np.clip(affordable, FEWEST_SAMPLES, _MOST_SAMPLES))

    def log_tails(self, family: Family) -> tuple[Floats, Floats]:
        """Each row's log tail probability and log density, (S, N)."""
        patterns = _patterns(family.table)
        size = self._size(family, len(patterns))
        most = int(np.clip(size // _SAMPLES_FOR_A_DRAW, _FEWEST_DRAWS, _MOST_DRAWS))
        draws = evenly_thinned(self.parameters, most)
        size, densities = size // len(draws), _log_densities(family, family.table, draws)
        tails, done = np.empty_like(densities), 0
        with Progress("Simulating rows", self.progressbar) as progress:
            for draw, observed, out in zip(draws, densities, tails, strict=True):
                for rows, own in _Reference(family, draw, size, self.rng).tails(patterns, observed):
                    out[rows], done = own, done + 1
                    progress.update(done, len(draws) * len(patterns))
        return tails, densities

    def worth_refining(self, family: Family, log_tails: Floats) -> Ints:
        """The rows of the most surprising rows' patterns, if they alone could have more samples."""
        patterns = sorted(_patterns(family.table), key=lambda own: log_tails[own.rows].min())
        first = patterns[:_PATTERNS_REFINED]
        if self._size(family, len(first)) < 2 * self._size(family, len(patterns)):
            return np.arange(0)
        return np.concatenate([pattern.rows for pattern in first])


@dataclass(frozen=True)
class _Reference:
    """For each pattern, `size` rows from the model at one draw, or else every possible row."""

    family: Family
    draw: Floats
    size: int
    rng: Generator

    def tails(self, patterns: list[_Pattern], observed: Floats) -> Iterator[tuple[Ints, Floats]]:
        family, table = self.family, self.family.table
        sizes, is_discrete = np.array([len(own) for own in family.levels]), family.is_discrete
        rates = np.broadcast_to(Tails.of(family).tail_rates(self.draw), observed.shape)
        most = _WORTH_OF_EXACTNESS * self.size
        can_list = [0 < math.prod(sizes[own.seen].tolist()) <= most for own in patterns]
        listed = [own for own, can in zip(patterns, can_list, strict=True) if can]
        simulated = [own for own, can in zip(patterns, can_list, strict=True) if not can]
        for batch in self._batches(listed, most):
            every = [_every_row(sizes, own.seen) for own in batch]
            for (rows, seen), logs in zip(batch, self._densities(batch, every), strict=True):
                codes = table.values[rows][:, seen].astype(np.int64)
                yield rows, log_tails_of_all(logs)[np.ravel_multi_index(codes.T, sizes[seen])]
        for (rows, seen), logs in self._simulated(simulated):
            own = log_tail_among(logs, observed[rows], rates[rows[0]])
            yield rows, np.maximum(own, observed[rows]) if is_discrete[seen].all() else own

    def _batches(self, patterns: list[_Pattern], n_rows: int) -> list[list[_Pattern]]:
        step = max(_CELLS_AT_ONCE // (n_rows * len(self.family.table.columns)), 1)
        return [patterns[first : first + step] for first in range(0, len(patterns), step)]

    def _table(self, patterns: list[_Pattern], parts: list[Floats]) -> Table:
        """The parts end to end, each with its pattern's covariates."""
        table = self.family.table
        models = np.repeat([own.rows[0] for own in patterns], [len(part) for part in parts])
        covariates = None if table.covariates is None else table.covariates[models]
        return Table(np.concatenate(parts), table.columns, covariates=covariates)

    def _densities(self, patterns: list[_Pattern], parts: list[Floats]) -> list[Floats]:
        (logs,) = _log_densities(self.family, self._table(patterns, parts), self.draw[None])
        return np.split(logs, np.cumsum([len(part) for part in parts[:-1]], dtype=np.int64))

    def _simulated(self, patterns: list[_Pattern]) -> Iterator[tuple[_Pattern, Floats]]:
        for batch in self._batches(patterns, self.size):
            each = zip(batch, self._whole_rows(batch), strict=True)
            parts = [np.where(own.seen, rows, np.nan) for own, rows in each]
            yield from zip(batch, self._densities(batch, parts), strict=True)

    def _whole_rows(self, patterns: list[_Pattern]) -> list[Floats]:
        """Patterns with the same covariates share theirs."""
        family, covariates = self.family, self.family.table.covariates
        if covariates is None:
            rows = family.simulate(self.draw[None], np.zeros(self.size, np.int64), self.rng)
            return [coded(pd.DataFrame(rows), family.levels).values] * len(patterns)
        own = covariates[[pattern.rows[0] for pattern in patterns]]
        _, firsts, places = np.unique(own, return_index=True, return_inverse=True, axis=0)
        blank = np.full((self.size, len(family.table.columns)), np.nan)
        table = self._table([patterns[first] for first in firsts], [blank] * len(firsts))
        (drawn,) = family.with_table(table).complete(self.draw[None], self.rng)
        return [drawn[place * self.size : (place + 1) * self.size] for place in places]


def _every_row(sizes: Ints, seen: Bools) -> Floats:
    count = math.prod(sizes[seen].tolist())
    rows = np.full((count, len(seen)), np.nan)
    rows[:, seen] = np.transpose(np.unravel_index(np.arange(count), sizes[seen]))
    return rows


def cell_surprises(family: Family, draws: Floats, progressbar: bool) -> Floats:
    """(N, D): how far each cell's log density, given the rest of its row, lies below the peak's."""
    table = family.table
    if len(table.columns) == 1:
        return np.zeros_like(table.values)
    if (own := Tails.of(family).cell_surprises(draws)) is not None:
        return own
    affordable = _WORK / (table.values.size * _row_cost(family, draws))
    draws = evenly_thinned(draws, max(int(affordable), 1))
    whole, found = _log_densities(family, table, draws).mean(axis=0), np.zeros_like(table.values)
    with Progress("Leaving out columns", progressbar) as progress:
        for d in range(len(table.columns)):
            if len(rows := np.flatnonzero(~np.isnan(table.values[:, d]))):
                rest = replace(table.take(rows), values=table.values[rows])
                rest.values[:, d] = np.nan
                cells = family.with_table(rest).predict(draws, False, float(ndtr(-1)), False)
                found[rows, d] = _log_densities(family, rest, draws).mean(axis=0) - whole[rows]
                found[rows, d] += log_peaks(family, cells, d)
            progress.update(d + 1, len(table.columns))
    return found


def log_peaks(family: Family, cells: xr.Dataset, d: int) -> Floats:
    """The likeliest level's probability, or the height of a Gaussian with the cell's quantiles."""
    if family.levels[d]:
        owners = label_text(plain_labels(cells[f"{CATEGORY}_{FEATURE}"].values))
        own = owners == label_text(family.table.columns)[d]
        return np.asarray(np.log(cells["probability"].values[:, own].max(axis=1)))
    widths = math.sqrt(math.pi / 2) * (cells["upper"] - cells["lower"]).values[:, d]
    return np.asarray(-np.log(np.maximum(widths, 1.0 if family.is_discrete[d] else 1e-300)))
