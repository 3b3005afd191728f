"""Tables for an energy model, which has no way to integrate a missing cell out."""

from typing import Any

import numpy as np

from pplatent._arguments import quoted
from pplatent._data.table import Table
from pplatent.energy._chains import Reference

MOST_FEATURES = 1000
_COLLINEAR = 1e-10


def complete(table: Table) -> Table:
    if (missing := np.isnan(table.values)).any():
        raise ValueError(
            f"Column {quoted(table.columns[missing.any(axis=0)])} has missing cells, first in row "
            f"{quoted([table.row_labels[missing.any(axis=1).argmax()]])}, and an energy model "
            "needs whole rows. Drop or impute them."
        )
    return table


def check_width(n_features: int) -> None:
    if n_features > MOST_FEATURES:
        raise ValueError(
            f"An energy model takes at most {MOST_FEATURES:,} columns, not {n_features:,}. Reduce "
            "them first, as with `pplatent.pca`."
        )


def gaussian_of(table: Table) -> Reference:
    """The Gaussian of greatest likelihood."""
    size = len(table.columns)
    check_width(size)
    complete(table).check_fittable(size + 2, "an energy model", simpler="drop columns")
    mean, sd = table.summary.mean, table.summary.sd
    standard = (table.values - mean) / sd
    correlation = standard.T @ standard / len(standard)
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < _COLLINEAR:
        involved: Any = table.columns[np.abs(vectors[:, 0]) > 1e-4]
        raise ValueError(
            f"The columns {quoted(involved)} are collinear, so the rows have no density. Drop one."
        )
    return Reference(mean, sd[:, None] * np.linalg.cholesky(correlation))
