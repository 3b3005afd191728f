"""A correlation or covariance matrix that is passed in place of the rows behind it."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import helmert

from pplatent._arguments import quoted, whole_number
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
            "was computed from. `factor_analysis`, `ppca` and `confirmatory_factor` also take the "
            "matrix, if `n_rows` gives the size of that table."
        )


def with_these_moments(mean: Floats, root: Floats) -> Floats:
    """One more row than `root` has, with this mean and the covariance root' root."""
    count = len(root) + 1
    return np.asarray(mean + np.sqrt(count) * helmert(count).T @ root)


def rows_behind(frame: pd.DataFrame, n_rows: Any, *by_row: Any) -> tuple[pd.DataFrame, Floats]:
    """D + 1 weighted rows of mean zero, with the likelihood of those that gave a sample covariance.

    One triangle is enough. `by_row` are arguments that need real rows, and so must be None.
    """
    n_rows = whole_number("n_rows", n_rows, 3)
    if any(given is not None for given in by_row):
        raise ValueError("With `n_rows`, `data` is one matrix, and takes no weights or groups.")
    if frame.index.is_unique and frame.columns.isin(frame.index).all():
        frame = frame.loc[frame.columns]
    elif len(frame) != frame.shape[1] or frame.index.isin(frame.columns).any():
        raise ValueError(
            "With `n_rows`, `data` must be a covariance or correlation matrix, with a row for each "
            f"column. It has the rows {quoted(frame.index, 4)} and the columns "
            f"{quoted(frame.columns, 4)}."
        )
    matrix = frame.apply(pd.to_numeric).to_numpy(np.float64, na_value=np.nan)
    for half in (np.triu, np.tril):
        if not np.nan_to_num(half(matrix, 1 if half is np.triu else -1)).any():
            matrix = np.where(half(np.ones_like(matrix)), matrix.T, matrix)
    with np.errstate(all="ignore"):
        sd = np.sqrt(matrix.diagonal())
        scaled = matrix / sd / sd[:, None]
    if not (is_sound := np.abs(scaled - scaled.T) <= _ROUNDING).all():
        raise ValueError(
            f"The matrix is not a covariance in {quoted(frame.columns[~is_sound.all(axis=0)])}. It "
            "needs positive variances, and each other entry in one triangle or alike in both."
        )
    values, vectors = np.linalg.eigh((scaled + scaled.T) / 2)
    if values[0] < -1e-10:
        raise ValueError(
            f"No table has this matrix: its correlations have the eigenvalue {values[0]:.2g}. Look "
            "for a mistyped entry. Pairwise deletion can cause it too; then pass the rows."
        )
    root = np.sqrt(np.maximum(values, 0) * (1 - 1 / n_rows))[:, None] * vectors.T * sd
    rows = with_these_moments(np.zeros(len(sd)), root)
    return pd.DataFrame(rows, columns=frame.columns), np.full(len(rows), n_rows / len(rows))


def _square_part(values: Floats, rows: NDArray[Any] | None, columns: NDArray[Any]) -> Floats | None:
    size = len(columns)
    if rows is not None and columns.dtype.kind in "UO" and rows.dtype.kind in "UO":
        places = {label: at for at, label in enumerate(rows[: 100 * size])}
        if size > 1 and len(places) == len(rows) and all(name in places for name in columns):
            return values[[places[name] for name in columns]]
    return values if len(values) == size > 2 else None
