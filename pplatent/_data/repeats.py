"""Equal rows, kept once with their weights added up."""

import numpy as np
from numpy.typing import NDArray

from pplatent._data.table import Table
from pplatent._jit.numba import kernel


@kernel
def _hash_rows(bits: NDArray[np.uint64], out: NDArray[np.uint64]) -> None:
    for n in range(len(bits)):
        key = np.uint64(0)
        for word in bits[n]:
            key = (key ^ word ^ (word >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
            key ^= key >> np.uint64(29)
        out[n] = key


def condensed(table: Table) -> Table:
    """A table with the same likelihood, without the rows that add nothing to it."""
    rows = np.flatnonzero(table.informative)
    cells = table.values[rows]
    if table.covariates is not None:
        cells = np.hstack([cells, table.covariates[rows]])
    # Sorting a hash of each row's bits is far quicker than sorting the rows.
    cells += 0.0  # zeros and NaNs each get one pattern of bits
    cells[np.isnan(cells)] = np.nan
    bits, keys = np.ascontiguousarray(cells).view(np.uint64), np.empty(len(rows), np.uint64)
    _hash_rows(bits, keys)
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    copies = np.flatnonzero(firsts[groups] != np.arange(len(rows)))
    if not np.array_equal(bits[firsts[groups[copies]]], bits[copies]):
        _, firsts, groups = np.unique(bits, True, True, axis=0)
    order = np.argsort(firsts)
    weights = np.bincount(groups, table.weights[rows], len(firsts))
    return table.take(rows[firsts[order]], weights[order].astype(np.float64))
