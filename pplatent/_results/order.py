"""The order in which a result's columns and steps were fitted, which editing it can change.

Options such as the levels of each column, and arrays such as a stream's statistics, go by that
order and carry no labels.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pplatent._data.table import FEATURE
from pplatent._model.family import Dims
from pplatent._results.arranging import arranged, taken
from pplatent._results.building import COLUMN, STEP


class FittedOrder:
    """`order` is a result's group of that name, and `data` the one that holds its table."""

    def __init__(self, order: xr.Dataset, data: xr.Dataset, row_dim: str) -> None:
        self._row_dim, self._steps = row_dim, order.get(STEP)
        columns = (order if COLUMN in order else data).indexes.get(FEATURE, ())
        if not 0 < len(columns) == order.attrs.get("n_columns", len(columns)):
            raise ValueError(
                "This result was cut along `feature`. A result can be cut by chain and by draw, "
                "but by nothing else: pass `data` with NaN in the columns to leave out."
            )
        places = np.argsort(order[COLUMN].values) if COLUMN in order else np.arange(len(columns))
        self._labels: dict[str, Any] = {FEATURE: pd.Index(columns)[places]}
        if row_dim in (rows := (order if STEP in order else data)).coords:
            self._labels[row_dim] = rows.indexes.get(row_dim, rows[row_dim].values[None])

    def restored(
        self, group: xr.Dataset, dims: Dims, labels: dict[str, Any], name: str
    ) -> xr.Dataset:
        """Labels of time can repeat, so steps are first matched as they stand and then sorted."""
        group = arranged(group, dims, labels | self._labels, f"`{name}`", self._row_dim)
        if self._steps is None:
            return group
        return taken(group, self._row_dim, np.argsort(self._steps.values))
