"""How a user held a table: what its numbers and plain labels leave out."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from pplatent._numerics.arrays import Ints


@dataclass(frozen=True, eq=False)
class Form:
    """`dtypes` go by column. There is one index, or one for each of a list of series.

    container   "frame", "series", "array", "list", "xarray", "polars" or "other"
    dims        the names of an xarray's dimensions, or else None for each axis
    name        of a Series or a DataArray
    steps       for series, where the rows of each index stand in the table
    """

    container: str
    dims: tuple[Any, ...]
    name: Any
    columns: pd.Index
    dtypes: tuple[Any, ...]
    indexes: tuple[pd.Index, ...]
    steps: tuple[Ints, ...] | None = None
    is_list: bool = False

    @classmethod
    def of(cls, data: Any, frame: pd.DataFrame) -> Self:
        """`frame` is `data` as pandas has it."""
        container, name = _container(data), None
        dims: tuple[Any, ...] = None, None
        if container == "xarray":
            dims = data.dims
        elif container == "list":
            dims = (None,) * (1 + any(np.ndim(row) for row in data[:1]))
        elif container in ("series", "array"):
            dims = (None,) * data.ndim
        if container in ("series", "xarray"):
            name = data.name
        return cls(container, dims, name, frame.columns, tuple(frame.dtypes), (frame.index,))


def _container(data: Any) -> str:
    if isinstance(data, np.ndarray):
        return "other" if data.dtype.names else "array"
    if isinstance(data, list | tuple):
        return "other" if any(hasattr(row, "keys") for row in data[:1]) else "list"
    if type(data).__module__.startswith("polars") and hasattr(data, "columns"):
        return "polars"
    kinds = {pd.DataFrame: "frame", pd.Series: "series", xr.DataArray: "xarray"}
    return next((name for kind, name in kinds.items() if isinstance(data, kind)), "other")
