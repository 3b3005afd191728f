"""Principal component analysis."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from pplatent._arguments import quoted, whole_number
from pplatent._data.reading import read_new_rows, read_table
from pplatent._data.table import Table
from pplatent._data.wild import warn_of_wild_cells
from pplatent._numerics.arrays import Floats


@dataclass(frozen=True, eq=False, repr=False)
class PCA:
    """What `pca` found. All arrays are NumPy's.

    Attributes
    ----------
    components
        (K, D), orthonormal, each with its largest entry positive.
    eigenvalues
        The variances along all the principal axes, kept or not.
    mean, columns
        (D), each column's mean and label.
    notes
        A caution if the columns' scales are very unequal.
    """

    components: Floats
    eigenvalues: Floats
    mean: Floats
    columns: NDArray[Any]
    whiten: bool
    notes: list[str]

    @property
    def explained_variance(self) -> Floats:
        """(K), the variance along each component."""
        return self.eigenvalues[: len(self.components)]

    @property
    def explained_variance_ratio(self) -> Floats:
        """(K), each component's share of the total variance."""
        return self.explained_variance / self.eigenvalues.sum()

    @property
    def _scale(self) -> Floats | float:
        return np.sqrt(self.explained_variance) if self.whiten else 1.0

    def transform(self, data: Any) -> Floats:
        """The scores (N, K) of rows, whose columns are matched by name."""
        table = read_new_rows(data, self.columns)
        _check_complete(table, True)
        return (table.values - self.mean) @ self.components.T / self._scale

    def inverse_transform(self, scores: Any) -> Floats:
        """The rows (..., D), in the data's units, that scores (..., K) stand for."""
        scores, count = np.asarray(scores, np.float64), len(self.components)
        if scores.shape[-1:] != (count,):
            raise ValueError(f"`scores` has the shape {scores.shape}, but needs {count} columns.")
        rows: Floats = (scores * self._scale) @ self.components + self.mean
        return rows

    def __repr__(self) -> str:
        count, size = self.components.shape
        share = self.explained_variance_ratio.sum()
        summary = f"PCA: {count} components of {size} columns, with {share:.1%} of the variance."
        return "\n".join([summary, *(f"Note: {text}" for text in self.notes)])


def pca(
    data: Any, n_components: int, whiten: bool = False, *, row_weights: Any = None, ddof: int = 0
) -> PCA:
    """Find the directions in which complete data varies most, in the data's own units.

    Parameters
    ----------
    data, row_weights
        As for `gaussian_mixture`, but with no missing cells; `ppca` allows them.
    n_components
        The number of directions to keep, K.
    whiten
        Whether `transform` scales the scores to unit variance.
    ddof
        Variances are divided by N - `ddof`. With 0 they are those of `ppca`, and the discarded ones
        sum to the mean squared error of reconstruction; 1 gives scikit-learn's.

    Returns
    -------
    PCA
        With `components` (K, D), `explained_variance`, `transform` and `inverse_transform`.
    """
    count, table = whole_number("n_components", n_components), read_table(data, row_weights)
    _check_complete(table, table.weights > 0)
    if count > len(table.columns):
        raise ValueError(f"`n_components` is {count}, but there are {len(table.columns)} columns.")
    table.check_fittable(count + 1, f"PCA with n_components={count}", allow_constant=True)
    warn_of_wild_cells(table)
    divisor = table.total_weight - whole_number("ddof", ddof, 0)
    if divisor <= 0:
        raise ValueError(f"`ddof` must be below the number of rows, {table.total_weight:g}.")
    kept, mean = table.informative, table.summary.mean
    centred = table.values if kept.all() else table.values[kept]
    centred -= mean
    centred *= np.sqrt(table.weights[kept, None] / divisor)
    singular, components = _decompose(centred, count)
    rounding = 1e-14 * singular[0] + np.abs(components) @ np.spacing(np.abs(mean))
    if whiten and (rank := int((singular[:count] > rounding).sum())) < count:
        raise ValueError(
            f"The data varies in only {rank} directions, so {count} components cannot be whitened. "
            "Lower `n_components`."
        )
    # Of entries that tie to rounding error, the first decides the sign.
    sizes = np.abs(components)
    peaks = (sizes > sizes.max(axis=1, keepdims=True) * (1 - 1e-9)).argmax(axis=1)
    components = components * np.sign(components[np.arange(count), peaks])[:, None]
    caution = table.unequal_scales("PCA")
    return PCA(
        components, singular**2, mean, table.columns, bool(whiten), [caution] * bool(caution)
    )


def _decompose(centred: Floats, count: int) -> tuple[Floats, Floats]:
    """Singular values and right vectors, through the smaller square problem that QR leaves."""
    if len(centred) >= centred.shape[1]:
        _, singular, right = scipy.linalg.svd(np.linalg.qr(centred, mode="r"))
        return singular, right[:count]
    basis, triangle = scipy.linalg.qr(centred.T, mode="economic", overwrite_a=True)
    left, singular, _ = scipy.linalg.svd(triangle)
    return singular, (basis @ left[:, :count]).T


def _check_complete(table: Table, counted: NDArray[np.bool_] | bool) -> None:
    if (incomplete := (table.gaps_by_row > 0) & counted).any():
        columns = table.columns[np.isnan(table.values[incomplete]).any(axis=0)]
        raise ValueError(
            f"Column {quoted(columns)} has missing cells, which PCA cannot use. Drop those rows, "
            "or use `ppca`, which integrates them out."
        )
