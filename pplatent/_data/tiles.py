"""Rows in the layout that vectorised passes read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pplatent._data.table import Table
from pplatent._jit.lanes import LANES
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros

# Rows handled together: enough to amortise sums across lanes, few enough to stay in cache.
TILE = 8 * LANES


class Tiles(Struct):
    """Complete rows first, then the others grouped by missing pattern, in tiles of TILE rows.

    values (T, D, TILE)  zero in missing cells and in the padding
    weights (T, TILE)    zero in the padding
    source (n)           each row's position in the table
    run_end (R)          one past the last row of each run of rows with one pattern
    run_first (T)        the first run that reaches into each tile
    gap_start (R + 1)    run r lacks the columns gap_columns[gap_start[r] : gap_start[r + 1]]
    """

    values: Floats
    weights: Floats
    source: NDArray[np.int32]
    weighted: bool
    n_complete: int
    run_end: Ints
    run_first: Ints
    gap_start: Ints
    gap_columns: Ints

    @classmethod
    def of(
        cls, table: Table, keep: NDArray[np.bool_] | bool = True, cells: NDArray[Any] | None = None
    ) -> "Tiles":
        """They may hold other `cells` (N, D), of any type, in the order and runs of the table."""
        (source, ends), cells = table.by_pattern(keep), table.values if cells is None else cells
        n_complete = int(np.count_nonzero((table.gaps_by_row == 0) & keep))
        run_end, n_tiles = ends[ends > n_complete], -(-len(source) // TILE)
        missing = np.isnan(cells[source[run_end - 1]])
        weights = np.ones(1) if table.row_weights is None else table.row_weights[source]
        shape = n_tiles, cells.shape[1], TILE
        tiles = cls(
            values=aligned_zeros(*shape)
            if cells.dtype.kind == "f"
            else np.zeros(shape, cells.dtype),
            weights=aligned_zeros(n_tiles, TILE),
            source=source,
            weighted=bool((weights != 1).any()),
            n_complete=n_complete,
            run_end=run_end,
            run_first=np.searchsorted(run_end, TILE * np.arange(n_tiles), side="right"),
            gap_start=np.concatenate([[0], np.cumsum(missing.sum(axis=1))]),
            gap_columns=np.ascontiguousarray(np.nonzero(missing)[1]),
        )
        tiles._fill(cells)
        tiles.weights.reshape(-1)[: len(source)] = weights
        return tiles

    @kernel
    def _fill(self, table: Floats) -> None:
        values, source = self.values, self.source
        for n in range(len(source)):
            for d in range(table.shape[1]):
                x = table[source[n], d]
                values[n // TILE, d, n % TILE] = 0.0 if np.isnan(x) else x

    @kernel
    def rows_in(self, tile: int) -> int:
        return min(TILE, len(self.source) - tile * TILE)

    @kernel
    def runs_in(self, tile: int) -> tuple[int, int]:
        """The range of runs that have rows in a tile."""
        first = self.run_first[tile]
        if (tile + 1) * TILE <= self.n_complete:
            return first, first
        if tile + 1 == len(self.run_first):
            return first, len(self.run_end)
        last = self.run_first[tile + 1]
        start = self.run_end[last - 1] if last else self.n_complete
        return first, last + (start < (tile + 1) * TILE)

    @kernel
    def run(self, tile: int, run: int) -> tuple[int, int, Ints]:
        """A run's range of rows within a tile, and the columns that they lack."""
        start = self.run_end[run - 1] if run else self.n_complete
        gaps = self.gap_columns[self.gap_start[run] : self.gap_start[run + 1]]
        return max(start - tile * TILE, 0), min(self.run_end[run] - tile * TILE, TILE), gaps
