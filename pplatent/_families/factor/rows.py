"""The rows as the factor model's kernels read them, with long runs of them made short.

Rows with one missing pattern enter the likelihood only through their mean and scatter. So they can
be rotated into at most D + 1 rows x = c intercept + loadings z + noise, and rows of zeros, which
need not be stored. That is why a sweep over complete data does not depend on N.
"""

import numpy as np
from numpy.typing import NDArray

from pplatent._data.table import Table
from pplatent._jit.lanes import LANES
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros

_VALUES_AT_ONCE = 2**16


def padded(size: int) -> int:
    return -(-size // LANES) * LANES


class Rows(Struct):
    """Groups of rows, each with one missing pattern.

    values (R, padded D)  (x - centre) / unit, scaled by the root of the weight; NaN if missing
    constants (R)         each row's c
    starts (G + 1)        group g holds the rows from starts[g] to starts[g + 1]
    counts (G)            how many rows a group stands for, the zeros included
    has_gaps (G)
    seen (padded D)       how many rows have each column
    source (R)            each row's place in the table, if none was rotated
    """

    centre: Floats
    unit: Floats
    values: Floats
    constants: Floats
    starts: Ints
    counts: Floats
    has_gaps: Ints
    seen: Floats
    source: Ints

    @classmethod
    def one_for_each(cls, table: Table) -> "Rows":
        """Every row as it stands, whatever its weight."""
        size, (order, ends) = len(table.columns), table.by_pattern(True)
        values = aligned_zeros(len(order), padded(size))
        np.take(table.values, order, axis=0, out=values[:, :size], mode="clip")
        starts, scale = np.concatenate([[0], ends]), (np.zeros(size), np.ones(size))
        return cls._of(*scale, values, np.ones(len(order)), starts, np.diff(starts) * 1.0, order)

    @classmethod
    def shortened(cls, table: Table, centre: Floats, unit: Floats) -> "Rows":
        size, weights = len(centre), table.weights
        order, ends = table.by_pattern(table.informative)
        firsts, lengths = np.concatenate([[0], ends[:-1]]), np.diff(ends, prepend=0)
        kept = np.minimum(lengths, size - table.gaps_by_row[order[firsts]] + 1)
        starts = np.concatenate([[0], np.cumsum(kept)])
        values, constants = aligned_zeros(starts[-1], padded(size)), np.zeros(starts[-1])
        plain, as_they_are = (
            order[np.repeat(kept == lengths, lengths)],
            np.repeat(kept == lengths, kept),
        )
        constants[as_they_are] = np.sqrt(weights[plain])
        places, step = np.flatnonzero(as_they_are), max(1, _VALUES_AT_ONCE // size)
        for at in range(0, len(plain), step):
            rows, into = table.values[plain[at : at + step]], places[at : at + step]
            values[into, :size] = (rows - centre) / unit * constants[into, None]
        for g in np.flatnonzero(kept < lengths):
            members, span = order[firsts[g] : ends[g]], slice(starts[g], starts[g + 1])
            constants[starts[g]] = np.sqrt(weights[members].sum())
            values[span, :size] = rotated(table, members, centre) / unit
        counts = np.add.reduceat(weights[order], firsts)
        return cls._of(centre, unit, values, constants, starts, counts, np.zeros(0, np.int64))

    @classmethod
    def counted(cls, centre: Floats, unit: Floats, count: float, seen: Floats) -> "Rows":
        """No rows, but the counts of those whose statistics will be gathered elsewhere."""
        values, starts = aligned_zeros(1, padded(len(centre))), np.zeros(2, np.int64)
        rows = cls._of(centre, unit, values, np.zeros(1), starts, np.array([count]), starts[:0])
        rows.seen[: len(seen)], rows.has_gaps[:] = seen, 1
        return rows

    @classmethod
    def _of(
        cls,
        centre: Floats,
        unit: Floats,
        values: Floats,
        constants: Floats,
        starts: Ints,
        counts: Floats,
        source: NDArray[np.integer],
    ) -> "Rows":
        observed = np.isfinite(values[starts[:-1], : len(centre)])
        seen = aligned_zeros(values.shape[1])
        seen[: len(centre)] = np.einsum("g,gd->d", counts, observed)
        has_gaps = (~observed.all(axis=1)).astype(np.int64)
        source = source.astype(np.int64)
        return cls(centre, unit, values, constants, starts, counts, has_gaps, seen, source)

    def gaps_in_blocks(self, members: Ints) -> tuple[NDArray[np.uint32], Ints]:
        """The missing cells (n, 4) of those rows in blocks of LANES, and where each block's begin.

        Each is a lane and a column: first in the order of lanes, and then in that of columns.
        All workspaces share the arrays.
        """
        made: dict[bytes, tuple[NDArray[np.uint32], Ints]] = vars(self).setdefault("_gaps", {})
        if (key := members.tobytes()) not in made:
            places, columns = np.nonzero(np.isnan(self.values)[members])
            starts = np.searchsorted(places, np.arange(0, len(members) + LANES, LANES))
            cells = np.column_stack([places % LANES, columns]).astype(np.uint32)
            made[key] = np.hstack([cells, cells[np.lexsort([columns, places // LANES])]]), starts
        return made[key]

    @property
    def zeros(self) -> Floats:
        """How many rows of zeros each group has; weights can make that fractional or negative."""
        return self.counts - np.diff(self.starts)


def rotated(table: Table, members: NDArray[np.integer], centre: Floats) -> Floats:
    """sqrt(n) times the mean about `centre`, then a square root of the scatter about the mean."""
    observed = np.flatnonzero(np.isfinite(table.values[members[0]]))
    size, complete = len(observed), len(observed) == len(centre)
    sums, scatter, count = np.zeros(size), np.zeros((size, size)), 0.0
    for chunk in np.array_split(
        members, 1 + len(members) // max(_VALUES_AT_ONCE // size, 4 * size)
    ):
        rows = table.values[chunk] if complete else table.values[np.ix_(chunk, observed)]
        rows -= centre[observed]
        roots = np.ones(len(chunk))
        if table.row_weights is not None:
            roots = np.sqrt(table.row_weights[chunk])
            rows *= roots[:, None]
        sums += roots @ rows
        scatter += rows.T @ rows
        count += float(roots @ roots)
    scale = np.sqrt(np.where(np.diag(scatter) > 0, np.diag(scatter), 1.0))
    centred = (scatter - np.outer(sums, sums) / count) / np.outer(scale, scale)
    variances, axes = np.linalg.eigh(centred)
    root = (axes * np.sqrt(np.maximum(variances, 0))).T * scale * (np.diag(scatter) > 0)
    short = np.full((size + 1, len(centre)), np.nan)
    short[:, observed] = np.vstack([sums / np.sqrt(count), root])
    return short
