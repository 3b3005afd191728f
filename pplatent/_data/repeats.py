"""Equal rows, kept once with their weights added up."""

import numpy as np

from pplatent._data.table import Table


def condensed(table: Table) -> Table:
    """A table with the same likelihood, without the rows that add nothing to it."""
    rows = np.flatnonzero(table.informative)
    cells = table.values[rows]
    if table.covariates is not None:
        cells = np.hstack([cells, table.covariates[rows]])
    # Sorting a hash of each row's bits is far quicker than sorting the rows.
    bits = np.where(np.isnan(cells), np.nan, cells + 0.0).view(np.uint64)
    keys = np.zeros(len(rows), np.uint64)
    for column in bits.T:
        keys = (keys ^ column ^ (column >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    if not np.array_equal(bits[firsts][groups], bits):
        _, firsts, groups = np.unique(bits, True, True, axis=0)
    order = np.argsort(firsts)
    weights = np.bincount(groups, table.weights[rows], len(firsts))
    return table.take(rows[firsts[order]], weights[order].astype(np.float64))
