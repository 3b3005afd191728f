"""Collinear columns that a system could fit with no noise at all.

Its likelihood then grows without limit, and faster than a half-normal prior falls.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import scipy.linalg

from pplatent._arguments import quoted
from pplatent._data.table import Table
from pplatent._families.statespace.structure import Structure
from pplatent._numerics.arrays import Ints

_COLLINEAR = 1e-8  # an sd's share; its square is lost beside a variance
_FEWEST_ROWS, _COLUMNS_AT_ONCE = 6, 256


def refuse(structure: Structure, table: Table, consequence: str) -> None:
    matrices, count = structure.matrices, structure.n_states
    noise = np.diag(matrices["obs_cov"]) if structure.correlated else matrices["obs_cov"][0]
    is_free = np.isnan(noise) & np.isnan(matrices["observation"][:, : count + 1]).all(axis=1)
    is_shared = any(p.matrix == "obs_cov" and not p.dims for p in structure.variables.values())
    if len(free := np.flatnonzero(is_free)) < 2:
        return
    for suspects in chain(_relations(table, free), _close_pairs(table, free)):
        for tied in _relations(table, suspects):  # in all the rows that hold these
            correlated = structure.correlated and np.isnan(matrices["obs_cov"][tied][:, tied]).all()
            can_vanish = not is_shared or len(tied) == len(noise)
            if can_vanish and (len(tied) <= count + 1 or correlated):
                raise ValueError(
                    f"The columns {quoted(table.columns[tied])} are collinear, so the model can "
                    f"fit them with no noise and {consequence}. Drop one. If they are not, look "
                    "for an outlier that dwarfs the other rows."
                )


def _relations(table: Table, columns: Ints) -> Iterator[Ints]:
    """The sets among these columns that are collinear in the rows that hold them all."""
    rows = table.values[:, columns]
    if len(rows := rows[~np.isnan(rows).any(axis=1)]) < _FEWEST_ROWS:
        return
    rows = rows - rows[0]  # exactly, where the mean of large values would be rounded
    scaled = (rows - rows.mean(axis=0)) / table.summary.sd[columns]
    upper, order = scipy.linalg.qr(scaled, mode="r", pivoting=True)
    rank = int((np.abs(np.diag(upper)) > _COLLINEAR * abs(upper[0, 0])).sum())
    weights = scipy.linalg.solve_triangular(upper[:rank, :rank], upper[:rank, rank:])
    for column, others in zip(order[rank:], np.abs(weights.T) > 1e-4, strict=True):
        if 1 < len(tied := np.r_[column, order[:rank][others]]) <= len(rows) / 2 - 1:
            yield columns[np.sort(tied)]


def _close_pairs(table: Table, columns: Ints) -> Iterator[Ints]:
    """Where complete rows are too few: the pairs that agree in half the rows of one, or more."""
    if (table.gaps_by_row == 0).sum() > 2 * len(columns) + _FEWEST_ROWS:
        return
    scaled = ((table.values - table.summary.mean) / table.summary.sd)[:, columns]
    seen, scaled = np.isfinite(scaled).astype(float), np.nan_to_num(scaled)
    counts, squares = seen.sum(axis=0), scaled**2
    for first in range(0, len(columns), _COLUMNS_AT_ONCE):
        own = slice(first, first + _COLUMNS_AT_ONCE)
        shared, ours, theirs = (
            seen[:, own].T @ seen,
            scaled[:, own].T @ seen,
            seen[:, own].T @ scaled,
        )
        product = shared * (scaled[:, own].T @ scaled) - ours * theirs
        spreads = shared * (squares[:, own].T @ seen) - ours**2
        spreads *= shared * (seen[:, own].T @ squares) - theirs**2
        close = product**2 > (1 - 1e-10) * spreads
        close &= 2 * shared >= np.minimum(counts[own, None], counts)
        yield from columns[np.argwhere(np.triu(close, first + 1)) + np.array([first, 0], np.intp)]
