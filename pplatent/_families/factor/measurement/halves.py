"""A short scale's rows as pairs of answer patterns, one for each half of its columns.

The halves have far fewer patterns than there are rows, so each one's probability is tabulated once.
"""

import numpy as np

from pplatent._jit.lanes import load, spread, store
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats, Ints


class Half(Struct):
    """Group g has the patterns from starts[g] to starts[g + 1]. Tables are (blocks, U, LANES).

    levels (U, W)   each pattern's, numbered as in `GridRows`
    of_row (N)      each row's pattern; pattern u has the rows order[ends[u] : ends[u + 1]]
    """

    levels: Ints
    starts: Ints
    of_row: Ints
    order: Ints
    ends: Ints

    @classmethod
    def of(cls, levels: Ints, groups: Ints, n_groups: int) -> "Half":
        order = np.lexsort([*levels.T, groups])
        keys = np.column_stack([groups, levels])[order]
        is_new = np.diff(keys, axis=0, prepend=-1).any(axis=1)
        of_row = np.empty_like(order)
        of_row[order] = is_new.cumsum() - 1
        starts = np.searchsorted(keys[is_new, 0], np.arange(n_groups + 1))
        ends = np.r_[np.flatnonzero(is_new), len(order)]
        return cls(np.ascontiguousarray(keys[is_new, 1:]), starts, of_row, order, ends)

    @kernel
    def tabulate(self, g: int, chances: Floats, weights: Floats, out: Floats) -> None:
        """The product of each pattern's `chances`, and of any `weights` (blocks, LANES)."""
        levels = self.levels
        for b in range(len(chances)):
            weight = load(weights, (b, 0)) if len(weights) else spread(1.0)
            for u in range(self.starts[g], self.starts[g + 1]):
                product = weight
                for i in range(levels.shape[1]):
                    product *= load(chances, (b, levels[u, i], 0))
                store(out, (b, u, 0), product)

    @kernel
    def add_counts(
        self, g: int, own: Floats, other: Floats, partners: Ints, scales: Floats, counts: Floats
    ) -> None:
        """Add each row's posterior, scales[n] own[u] other[partners[n]], to its levels' counts."""
        levels, order, ends = self.levels, self.order, self.ends
        for b in range(len(counts)):
            for u in range(self.starts[g], self.starts[g + 1]):
                share = spread(0.0)
                for at in range(ends[u], ends[u + 1]):
                    share += scales[order[at]] * load(other, (b, partners[order[at]], 0))
                share *= load(own, (b, u, 0))
                for i in range(levels.shape[1]):
                    store(counts, (b, levels[u, i], 0), load(counts, (b, levels[u, i], 0)) + share)
