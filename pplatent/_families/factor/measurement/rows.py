"""The rows as a measurement model's kernels read them: by group, and a lane for each."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from pplatent._data.covariances import with_these_moments
from pplatent._data.table import Table
from pplatent._jit.lanes import LANES
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Bools, Floats, Ints, aligned_zeros

_PRIME = 1_000_003


def groups_of(table: Table) -> Ints:
    """Each row's. The covariates are an intercept, and a dummy for each group but the first."""
    if table.covariates is None:
        return np.zeros(len(table.values), np.int64)
    return (table.covariates @ np.arange(table.covariates.shape[1])).astype(np.int64)


class Tiles(Struct):
    """Group g has the tiles from starts[g] to starts[g + 1]. Rows of no cells fill them up.

    cells (T, D, LANES)   NaN if missing
    weights, source       (T, LANES): each row's weight, and its place in the table or -1
    keys (T, LANES)       a hash of the row's levels, which picks its quasi-random points
    """

    cells: Floats
    weights: Floats
    source: Ints
    keys: Ints
    starts: Ints

    @classmethod
    def of(cls, table: Table, n_groups: int, is_ordinal: Bools) -> "Tiles":
        groups, size = groups_of(table), len(table.columns)
        members = [np.flatnonzero(groups == g) for g in range(n_groups)]
        runs = [np.r_[own, np.full(-len(own) % LANES, -1)] for own in members]
        source = np.concatenate(runs).reshape(-1, LANES)
        cells, weights = aligned_zeros(len(source), size, LANES), aligned_zeros(*source.shape)
        cells[:] = np.where(source[:, None] < 0, np.nan, table.values[source].mT)
        weights[:] = table.weights[source] * (source >= 0)
        codes = np.nan_to_num(table.values[:, is_ordinal], nan=-1).astype(np.int64)
        keys = codes @ np.random.default_rng(0).integers(_PRIME, size=codes.shape[1]) % _PRIME
        starts = np.cumsum([0, *(len(run) // LANES for run in runs)])
        return cls(cells, weights, source, keys[source], starts)

    def rows_of(self, g: int) -> Floats:
        """A group's cells (N, D)."""
        span = slice(*self.starts[g : g + 2])
        return self.cells[span].mT[self.source[span] >= 0]


def information_of(cells: Floats) -> Floats:
    """(D): what a row tells about each column's slope, if that is small and the factor is known.

    It is the share of the response's variance that lies between the levels, and 0 for a gap.
    """
    shares = []
    for column in cells.T:
        counts = np.unique(column[~np.isnan(column)], return_counts=True)[1]
        cuts = ndtri(counts.cumsum()[:-1] / counts.sum())
        heights = np.r_[0, np.exp(-0.5 * cuts**2), 0] / np.sqrt(2 * np.pi)
        shares.append((np.diff(heights) ** 2 / counts).sum() * counts.sum() ** 2 / len(column))
    return np.array(shares)


def shortened(table: Table) -> Table:
    """A table with the same Gaussian likelihood, with at most D + 1 rows for a group's pattern."""
    groups, parts, weights, sources = groups_of(table), [], [], []
    for g in np.unique(groups[table.informative]):
        order, ends = table.by_pattern(table.informative & (groups == g))
        lengths = np.diff(ends, prepend=0)
        is_long = lengths > len(table.columns) + 1
        sources.append(order[~is_long.repeat(lengths)])
        parts.append(table.values[sources[-1]])
        weights.append(table.weights[sources[-1]])
        for end, length in zip(ends[is_long], lengths[is_long], strict=True):
            rows = order[end - length : end]
            values, own = table.values[rows], table.weights[rows]
            mean, seen = own @ values / own.sum(), ~np.isnan(values[0])
            root = np.linalg.qr((values - mean)[:, seen] * np.sqrt(own / own.sum())[:, None], "r")
            parts.append(np.full((len(root) + 1, len(seen)), np.nan))
            parts[-1][:, seen] = with_these_moments(mean[seen], root)
            weights.append(np.full(len(root) + 1, own.sum() / (len(root) + 1)))
            sources.append(rows[: len(root) + 1])
    short = table.take(np.concatenate(sources).astype(np.int64), np.concatenate(weights))
    return replace(short, values=np.vstack(parts))
