"""Row-by-row quantities at one value of the parameters, from which the queries are averaged."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pplatent._data.tiles import TILE
from pplatent._families.mixture.emissions.emission import Emission
from pplatent._families.mixture.passes import Mixture
from pplatent._jit.lanes import LANES, load, log, store
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints


class RowQueries(Struct):
    """Each kernel fills `out` in the order of the table's rows, whose weights must be one.

    block          the workspace of the columns that `gaps` is about
    first_gap (N)  how many of their missing cells come before each row
    cells          (D, M, 3), for one row's gaps
    """

    mixture: Mixture
    block: Any
    first_gap: Ints
    cells: Floats

    @classmethod
    def of(
        cls, mixture: Mixture, emissions: Sequence[Emission], number: int, n_parts: int
    ) -> "RowQueries":
        """Only `gaps` needs an emission's `number`, and the Gaussians that describe each cell."""
        gaps = emissions[number].table.gaps_by_row.astype(np.int64) if n_parts else np.arange(0)
        cells = np.zeros((len(emissions[number].columns), n_parts, 3))
        return cls(mixture, mixture.parts[number], np.cumsum(gaps) - gaps, cells)

    @kernel
    def _load(self, parameters: Floats) -> None:
        linalg.copy(parameters[: len(self.mixture.parameters)], self.mixture.parameters)
        if not self.mixture.refresh():
            raise ValueError("A draw has a negative weight or a singular covariance.")

    @kernel
    def log_density(self, parameters: Floats, out: Floats) -> float:
        """out (N) = log p(x_n)."""
        mixture, tiles, peaks = self.mixture, self.mixture.tiles, self.mixture.peaks
        self._load(parameters)
        for tile in range(len(tiles.values)):
            mixture.weigh(tile)
            for n in range(0, tiles.rows_in(tile), LANES):
                store(peaks, (n,), load(peaks, (n,)) + log(load(mixture.densities, (n,))))
            for n in range(tiles.rows_in(tile)):
                out[tiles.source[tile * TILE + n]] = peaks[n]
        return 0.0

    @kernel
    def membership(self, parameters: Floats, out: Floats) -> float:
        """out (N, K) = p(label_n = k | x_n)."""
        mixture, tiles, count = self.mixture, self.mixture.tiles, len(self.mixture.counts)
        self._load(parameters)
        for tile in range(len(tiles.values)):
            mixture.weigh(tile)
            for n in range(tiles.rows_in(tile)):
                for k in range(count):
                    out[tiles.source[tile * TILE + n] * count + k] = mixture.shares[k, n]
        return 0.0

    @kernel
    def gaps(self, parameters: Floats, out: Floats) -> float:
        """out (missing cells, M, 3) = weight, mean and variance of each cell's Gaussian mixture.

        Memberships (N, K) may follow the parameters, to take the place of the mixture's own.
        """
        given = parameters[len(self.mixture.parameters) :]
        mixture, block, cells, tiles = self.mixture, self.block, self.cells, self.block.tiles
        count, n_parts = len(mixture.counts), self.cells.shape[1]
        self._load(parameters)
        for tile in range(len(tiles.values)):
            mixture.weigh(tile)
            for run in range(*tiles.runs_in(tile)):
                start, stop, gaps = tiles.run(tile, run)
                for k in range(count):
                    block.gap_variances(k, gaps)
                    for n in range(start, stop):
                        row = tiles.source[tile * TILE + n]
                        share = given[row * count + k] if len(given) else mixture.shares[k, n]
                        block.describe_gaps(k, gaps, n, share, cells)
                        first = self.first_gap[row]
                        for a in range(len(gaps)):
                            for m in range(k * n_parts // count, (k + 1) * n_parts // count):
                                linalg.copy(cells[a, m], out[3 * ((first + a) * n_parts + m) :])
        return 0.0
