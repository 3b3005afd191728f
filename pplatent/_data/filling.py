"""Put drawn cells back into a table as its user holds it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from pplatent._data.form import Form
from pplatent._data.mixed import Levels, plain_level
from pplatent._data.reading import as_rows, positions_of
from pplatent._data.series import indexed_by_date, one_for_each_series
from pplatent._data.table import Table
from pplatent._numerics.arrays import Floats, Ints


class _Part(NamedTuple):
    """`frame` holds the table's `rows`, and has the table's columns at the positions `columns`."""

    frame: pd.DataFrame
    rows: Ints
    columns: Ints
    form: Form


@dataclass(frozen=True, eq=False)
class Original:
    """A Table as it came: one part, or one for each of a list of series."""

    table: Table
    levels: Levels
    parts: list[_Part]
    is_list: bool = False

    @classmethod
    def rebuilt(cls, table: Table, levels: Levels, form: Form | None) -> Self:
        """The modelled columns alone, from their numbers."""
        size = len(table.columns)
        if form is None or (order := positions_of(table.columns, form.columns)) is None:
            order, index = np.arange(size), pd.Index(table.row_labels)
            form = Form(
                "frame", (None, None), None, pd.Index(table.columns), (None,) * size, (index,)
            )
        parts = []
        for index, rows in zip(
            form.indexes, form.steps or [np.arange(len(table.values))], strict=True
        ):
            columns = {
                d: _observed(table.values[rows, d], levels[d], form.dtypes[at])
                for d, at in enumerate(order)
            }
            frame = pd.DataFrame(columns).set_axis(index).set_axis(form.columns[order], axis=1)
            parts.append(_Part(frame, rows, np.arange(size), form))
        return cls(table, levels, parts, form.is_list)

    @classmethod
    def of_rows(cls, table: Table, levels: Levels, data: Any) -> Self:
        """The `data` that the table was read from, with whatever other columns it has."""
        return cls(table, levels, [_part(table, data, np.arange(len(table.values)), None)])

    @classmethod
    def of_series(cls, table: Table, levels: Levels, data: Any) -> Self:
        if (form := table.form) is None or form.steps is None:
            return cls.rebuilt(table, levels, None)
        each = zip(one_for_each_series(data), form.steps, strict=True)
        parts = [_part(table, own, rows, indexed_by_date(own)[1]) for own, rows in each]
        return cls(table, levels, parts, form.is_list)

    @property
    def rows(self) -> Ints:
        """The table's, in the user's order."""
        return np.concatenate([part.rows for part in self.parts])

    @property
    def index(self) -> pd.Index:
        """The labels of `rows`; for a list of series, with each one's number."""
        if not self.is_list:
            return self.parts[0].frame.index
        frames = {number: part.frame.iloc[:, :0] for number, part in enumerate(self.parts)}
        return pd.concat(frames, names=["series"]).index

    @property
    def columns(self) -> pd.Index:
        """The user's labels of the table's columns."""
        return self.parts[0].frame.columns[self.parts[0].columns]

    def filled(self, values: Floats) -> Any:
        """A copy, with `values` (N, D) in the cells that were missing."""
        filled = []
        for frame, rows, columns, form in self.parts:
            frame, missing = frame.copy(), np.isnan(self.table.values[rows])
            for d in np.flatnonzero(missing.any(axis=0)).tolist():
                given = frame.iloc[:, columns[d]]
                column = _typed(values[rows, d], self.levels[d], given.dtype)
                if column.dtype == given.dtype:
                    column[~missing[:, d]] = given.array[~missing[:, d]]
                frame.isetitem(columns[d], column.set_axis(frame.index))
            filled.append(_in_container(frame, form))
        return filled if self.is_list else filled[0]


def _part(table: Table, data: Any, rows: Ints, dates: Any) -> _Part:
    """`dates` names a column that holds them."""
    frame = as_rows(data, len(table.columns))
    if len(frame) != len(rows):  # an xarray with its steps last
        frame = frame.T
    is_unnamed = isinstance(data, np.ndarray | list | tuple) and frame.columns.dtype.kind == "i"
    distinct = np.flatnonzero(~frame.columns.duplicated() & (frame.columns != dates))
    found = None if is_unnamed else positions_of(table.columns, frame.columns[distinct])
    columns = distinct[: len(table.columns)] if found is None else distinct[found]
    return _Part(frame, rows, columns, Form.of(data, frame))


def _observed(values: Floats, levels: Sequence[Any], dtype: Any) -> pd.Series:
    """A model may have been given other data since its factory saw the types."""
    with suppress(TypeError, ValueError):
        column = _typed(values, levels, dtype)
        if levels or np.array_equal(column.to_numpy(np.float64, na_value=np.nan), values, True):
            return column
    return pd.Series(values)


def _typed(values: Floats, levels: Sequence[Any], dtype: Any) -> pd.Series:
    """Numbers, or the numbers of `levels`, in that type if it can hold them."""
    missing = np.isnan(values)
    if isinstance(dtype, pd.CategoricalDtype) and (levels or len(dtype.categories)):
        codes, dtype = _codes(np.where(missing, 0, values), levels, dtype)
        return pd.Series(pd.Categorical.from_codes(np.where(missing, -1, codes), dtype=dtype))
    if levels:
        labels = np.array([*levels, np.nan], object)[np.where(missing, -1, values).astype(np.int64)]
        column = pd.Series(labels, dtype=object)
        with suppress(TypeError, ValueError):
            if dtype is not None and list(pd.array(list(levels), object).astype(dtype)) == list(
                levels
            ):
                return column.astype(dtype)
        return column.infer_objects()
    kind = getattr(dtype, "kind", "")
    if kind == "b":
        values = np.where(missing, np.nan, values > 0.5)
    elif kind in ("i", "u"):
        limits = np.iinfo(getattr(dtype, "numpy_dtype", dtype))
        values = np.clip(np.round(values), limits.min, np.nextafter(limits.max + 1.0, 0) // 1)
    elif kind != "f" and dtype != np.dtype(object):
        return pd.Series(values)
    return pd.Series(values).astype(dtype)


def _codes(
    values: Floats, levels: Sequence[Any], dtype: pd.CategoricalDtype
) -> tuple[Ints, pd.CategoricalDtype]:
    """A number takes the nearest category. Levels that new rows' categories lack are added."""
    if not levels:
        numbers = dtype.categories.to_numpy(np.float64)
        order = np.argsort(numbers)
        return order[np.searchsorted((numbers[order][1:] + numbers[order][:-1]) / 2, values)], dtype
    known = {plain_level(category): category for category in dtype.categories}
    if not known.keys() >= set(levels):
        known = dict(zip(levels, levels, strict=True)) | known
        dtype = pd.CategoricalDtype(list(known.values()), dtype.ordered)
    places = {level: place for place, level in enumerate(known)}
    return np.array([places[level] for level in levels])[values.astype(np.int64)], dtype


def _in_container(frame: pd.DataFrame, form: Form) -> Any:
    if form.container in ("list", "other"):
        frame = frame.infer_objects()
    if form.container == "polars":
        with suppress(ImportError):  # a saved result may be opened where there is no Polars
            return import_module("polars").from_pandas(frame)
    held: Any = frame
    if len(form.dims) == 1:
        held = (frame.iloc[:, 0] if frame.shape[1] == 1 else frame.iloc[0]).rename(form.name)
    if form.container == "xarray":
        names = [axis.name for axis in held.axes]
        dims = names if set(names) == set(form.dims) else form.dims
        return xr.DataArray(held, dims=dims, name=form.name).transpose(*form.dims)
    return held.to_numpy(copy=True) if form.container in ("array", "list") else held
