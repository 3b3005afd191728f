"""A correlation or covariance matrix that was passed in place of the rows behind it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pplatent._numerics.arrays import Floats

# Of a correlation that was printed with two decimals.
_ROUNDING = 0.011


def refuse_covariance_matrix(
    values: Floats, rows: NDArray[Any] | None, columns: NDArray[Any]
) -> None:
    """It may be rounded, or only a triangle; with labels, also reordered or cut to some columns."""
    matrix = _square_part(values, rows, columns)
    if matrix is None or not (matrix.diagonal() > 0).all():
        return
    sd = np.sqrt(matrix.diagonal())
    is_correlation = np.allclose(sd, 1)
    above = np.triu(np.ones(matrix.shape, bool), 1)
    halves = [half[above] for half in (matrix / sd / sd[:, None], matrix.T / sd / sd[:, None])]
    given = [h for h in halves if not (np.isnan(h) | ((h == 0) & is_correlation)).all()]
    if not given or not all((np.abs(half) <= 1 + _ROUNDING).all() for half in given):
        return
    if given[0].any() and np.abs(given[0] - given[-1]).max() <= _ROUNDING:
        raise ValueError(
            f"`data` is a {'correlation' if is_correlation else 'covariance'} matrix, whose "
            f"{len(values)} rows would be taken for as many observations. Pass the table that it "
            "was computed from, with a row for each observation."
        )


def _square_part(values: Floats, rows: NDArray[Any] | None, columns: NDArray[Any]) -> Floats | None:
    size = len(columns)
    if rows is not None and columns.dtype.kind in "UO" and rows.dtype.kind in "UO":
        places = {label: at for at, label in enumerate(rows[: 100 * size])}
        if size > 1 and len(places) == len(rows) and all(name in places for name in columns):
            return values[[places[name] for name in columns]]
    return values if len(values) == size > 2 else None
