"""Matrices that users give with labels, put in the order of the columns and of the states."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from pplatent._arguments import quoted
from pplatent._data.reading import label_text, plain_labels, positions_of, row_labels
from pplatent._data.table import FEATURE
from pplatent._families.statespace.general import DIMS
from pplatent._families.statespace.structure import STATE


def by_label(arguments: Mapping[str, Any], columns: Any, states: Any) -> dict[str, Any]:
    """Where `columns` or `states` is None, the first argument that labels them sets their order."""
    orders, found = {FEATURE: columns, STATE: states}, dict(arguments)
    for name in DIMS:
        value, dims = arguments.get(name), DIMS[name]
        if isinstance(value, xr.DataArray):
            value = value.squeeze([dim for dim in ("chain", "draw") if value.sizes.get(dim) == 1])
            value = value.transpose(*dims) if set(value.dims) == set(dims) else value
            value = value.to_pandas() if value.ndim in (1, 2) else value
        if not isinstance(value, pd.DataFrame | pd.Series):
            continue
        if name == "emission" and value.ndim == 1 and columns is not None and len(columns) == 1:
            dims = (STATE,)
        for axis, (index, dim) in enumerate(zip(value.axes, dims)):
            if orders[dim := dim.removesuffix("_")] is None and row_labels(index) is not None:
                numbered = index.dtype.kind == "i" and row_labels(index.sort_values()) is None
                orders[dim] = index.sort_values() if numbered else index
            if orders[dim] is not None:
                value = _along(name, value, axis, orders[dim], dim)
        found[name] = value
    return found


def _along(name: str, value: Any, axis: int, wanted: Any, dim: str) -> Any:
    """Labels that have nothing to do with the wanted ones leave the entries as they stand."""
    own, wanted = plain_labels(value.axes[axis]), plain_labels(wanted)
    if len(own) == len(wanted) and (order := positions_of(wanted, own)) is not None:
        return value.take(order, axis=axis)
    if wanted.dtype.kind == "U" and set(label_text(own)) & set(wanted):
        raise ValueError(
            f"`{name}` is labelled {quoted(own)}, but the "
            f"{'states' if dim == STATE else "data's columns"} are {quoted(wanted)}. Give it the "
            "same labels."
        )
    return value
