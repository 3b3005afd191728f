"""Read an array that goes with a table, matching its axes by label where it has labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from pplatent._arguments import quoted
from pplatent._data.reading import plain_labels
from pplatent._data.table import COMPONENT, OBS
from pplatent._numerics.arrays import Floats

_SYMMETRY = 1e-6


def read_array(subject: str, value: Any, axes: Mapping[str, NDArray[Any]]) -> Floats:
    """Finite numbers with one entry for each of the labels in `axes`."""
    if isinstance(value, xr.DataArray):
        value = value.squeeze([dim for dim in ("chain", "draw") if value.sizes.get(dim) == 1])
        value = value.transpose(*axes) if set(value.dims) == set(axes) else value
        indexes = [value.indexes.get(dim) for dim in value.dims]
    else:
        indexes = value.axes if isinstance(value, pd.DataFrame | pd.Series) else []
    try:
        array = np.array(np.asarray(value), np.float64, order="C")
    except (TypeError, ValueError):
        raise TypeError(f"{subject} must be an array of numbers, not {value!r:.60}.") from None
    shape = tuple(map(len, axes.values()))
    if array.shape != shape:
        wanted = f"have the shape {shape}, by {quoted(axes)}" if axes else "be one number"
        raise ValueError(f"{subject} must {wanted}, but its shape is {array.shape}.")
    for axis, (index, dim) in enumerate(zip(indexes, axes)):
        if index is not None and (order := _order(subject, dim, index, axes[dim])) is not None:
            array = array.take(order, axis)
    refuse(~np.isfinite(array), f"{subject} holds NaN or infinity", axes)
    return array


def _order(subject: str, dim: str, index: pd.Index, wanted: NDArray[Any]) -> NDArray[Any] | None:
    given = pd.Index(plain_labels(index))
    if given.equals(pd.Index(wanted)):
        return None
    if given.is_unique and pd.Index(wanted).is_unique and given.isin(wanted).all():
        return np.asarray(given.get_indexer(wanted))
    if dim.startswith(COMPONENT):  # users give components names of their own
        return None
    raise ValueError(
        f"{subject} has other labels along {dim!r} than the data: {quoted(given, 3)}, against "
        f"{quoted(wanted, 3)}. Give it the same ones, or use `.to_numpy()` to match by position."
    )


def refuse(faulty: NDArray[np.bool_], fault: str, axes: Mapping[str, NDArray[Any]]) -> None:
    """Raise if any entry is faulty, saying where along the first of `axes`."""
    if not faulty.any():
        return
    if not faulty.ndim:
        raise ValueError(f"{fault}.")
    dim, labels = next(iter(axes.items()))
    first = labels[faulty.reshape(len(faulty), -1).any(axis=1).argmax()]
    raise ValueError(f"{fault}, first in {'row' if dim == OBS else dim} {quoted([first])}.")


def cholesky_roots(subject: str, matrices: Floats, axes: Mapping[str, NDArray[Any]]) -> Floats:
    """The lower roots of a covariance, or of one for each label along the first of `axes`."""
    sd = np.sqrt(np.abs(np.diagonal(matrices, axis1=-2, axis2=-1)))
    unit = np.where(sd > 0, sd, 1)
    scaled = matrices / unit[..., None] / unit[..., None, :]
    refuse(
        np.abs(scaled - scaled.mT).max((-2, -1)) > _SYMMETRY, f"{subject} is not symmetric", axes
    )
    try:
        return np.asarray(np.linalg.cholesky((matrices + matrices.mT) / 2), np.float64)
    except np.linalg.LinAlgError:
        least = np.linalg.eigvalsh(scaled)[..., 0]
        refuse(least <= max(least.min(), 0), f"{subject} is not positive definite", axes)
        raise
