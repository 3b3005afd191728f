"""Columns that no row has together, and whether a model can still tell how they covary."""

import numpy as np
import scipy.linalg
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from pplatent._arguments import quoted
from pplatent._data.table import COLUMN_DIMS, COMPONENT, Table
from pplatent._findings import Finding
from pplatent._model.family import Family
from pplatent._model.series import TimeSeries
from pplatent._numerics.averaging import batches

_MOST_COLUMNS, _MOST_LOADINGS = 3000, 1500

type Pairs = NDArray[np.bool_]


def overlap_findings(family: Family, table: Table, is_sampled: bool) -> list[Finding]:
    """Draws show the doubt that the prior leaves. A point, or a variational fit, hides it."""
    if len(table.columns) > _MOST_COLUMNS or not table.gaps_by_row.any():
        return []
    together = _seen_together(table)
    if together.all() or not len(pairs := np.argwhere(np.triu(_undetermined(family, together)))):
        return []
    others = f" The same holds for {len(pairs) - 1:,} other pairs." if len(pairs) > 1 else ""
    if is_sampled:
        outcome = "Its draws rest on the prior, and so does either's imputation from the other."
    else:
        outcome = (
            "The estimate of it is arbitrary, and so is either's imputation from the other. Drop "
            "one, add rows that have both, or use `sample`, which shows the doubt."
        )
    text = (
        f"No row has both of the columns {quoted(table.columns[pairs[0]])}, and in this model "
        f"nothing else determines how they covary. {outcome}{others}"
    )
    return [Finding(text, not is_sampled)]


def _seen_together(table: Table) -> Pairs:
    together = np.eye(len(table.columns), dtype=bool)
    if (table.informative & (table.gaps_by_row == 0)).any():
        return np.ones_like(together)
    for span in batches(len(table.values), len(table.columns)):
        seen = np.isfinite(table.values[span][table.informative[span]]).astype(np.float32)
        together |= seen.T @ seen > 0
        if together.all():
            break
    return together


def _undetermined(family: Family, together: Pairs) -> Pairs:
    undetermined = np.zeros_like(together)
    for part in family.parameters.values():
        for dim in (dim for dim in COLUMN_DIMS if part.dims[-2:] == (dim, dim + "_")):
            own = np.isin(family.table.columns, family.coords[dim])
            free = np.outer(own, own) if part.pattern is None else part.pattern.free
            undetermined |= ~together & free
    if isinstance(
        family, TimeSeries
    ):  # a series' states carry one column's past to another's present
        return undetermined
    loadings, count = family.parameters.get("loadings"), len(family.coords[COMPONENT])
    if loadings or count > 1 or "mixing" in family.parameters:
        # Nothing matches components across sets of columns that never meet.
        sets = connected_components(together, directed=False)[1]
        undetermined |= sets[:, None] != sets
    if loadings and len(together) * (count + 1) <= _MOST_LOADINGS:
        # Where K factors can only be mirrored, which is no small change, K + 1 can be turned.
        undetermined |= ~together & _left_free(together, count + 1)
    return undetermined


def _left_free(together: Pairs, count: int) -> Pairs:
    """The entries of W W' that can change while those seen `together` stay, to first order.

    That depends on the pattern alone, so any random W will do (Singer and Cucuringu's test of a
    low-rank completion). The variances count as known, since too many factors are reported apart.
    """
    size, rng = len(together), np.random.default_rng(0)
    loadings = rng.standard_normal((size, count))
    # The sum of squares of V W' + W V' over the entries seen, as a quadratic form in V.
    form = np.einsum("ij,jk,il->ikjl", together, loadings, loadings)
    each = np.arange(size)
    form[each, :, each] += np.einsum("ij,jk,jl->ikl", together, loadings, loadings)
    _, flat = scipy.linalg.eigh(form.reshape(size * count, -1), subset_by_value=(-np.inf, 1e-9))
    change = (flat @ rng.standard_normal(flat.shape[1])).reshape(size, count) @ loadings.T
    free: Pairs = np.abs(change + change.T) > 1e-6
    return free
