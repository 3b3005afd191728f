"""Centred rows, in the layout that the kernels read."""

import numpy as np

from pplatent._data.tiles import TILE
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats, aligned_zeros


class Rows(Struct):
    """values (T, D, TILE)   the rows less `centre`; NaN where missing, zero in the padding
    weights (T, TILE)     zero in the padding
    """

    centre: Floats
    values: Floats
    weights: Floats
    length: int
    total_weight: float
    weighted: bool

    @classmethod
    def of(cls, values: Floats, weights: Floats, centre: Floats) -> "Rows":
        length, n_tiles = len(values), -(-len(values) // TILE)
        tiles, padded = aligned_zeros(n_tiles, len(centre), TILE), aligned_zeros(n_tiles, TILE)
        whole, by_row = length // TILE, tiles.mT
        np.subtract(
            values[: whole * TILE].reshape(whole, TILE, len(centre)), centre, by_row[:whole]
        )
        by_row[whole:, : length % TILE] = values[whole * TILE :] - centre
        padded.reshape(-1)[:length] = weights
        return cls(centre, tiles, padded, length, weights.sum(), bool((weights != 1).any()))

    def part(self, first: int, stop: int) -> "Rows":
        """A view of those tiles."""
        weights, length = self.weights[first:stop], min(self.length, stop * TILE) - first * TILE
        values = self.values[first:stop]
        return Rows(self.centre, values, weights, length, weights.sum(), self.weighted)

    def moments(self) -> tuple[Floats, Floats]:
        """The mean of complete rows, and a few rows that have their scatter matrix about it."""
        rows, weights = self.values.mT.reshape(-1, len(self.centre)), self.weights.ravel()
        mean = weights @ rows / self.total_weight
        roots = np.linalg.qr(np.sqrt(weights)[:, None] * (rows - mean), mode="r")
        return self.centre + mean, np.ascontiguousarray(roots)
