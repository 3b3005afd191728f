"""Turn whatever table a user holds into a Table, or say what is wrong with it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from pplatent._arguments import quoted
from pplatent._data.form import Form
from pplatent._data.table import EXTREME, FEATURE, OBS, Table
from pplatent._numerics.arrays import Floats, Ints

NUMBER_WITH_COMMAS = r"\s*[-+]?[\d. ]*,[\d,.]+(?:[eE][-+]?\d+)?\s*"
_NUMERIC_KINDS = "biuf"
_DATE_TYPES = {"datetime", "datetime64", "date", "time", "timedelta", "timedelta64", "period"}


class TextError(ValueError):
    """A column that must hold numbers holds labels."""


def read_table(data: Any, row_weights: Any = None) -> Table:
    """Copy `data` into a Table."""
    frame = as_frame(data)
    if row_weights is not None:
        is_labelled = hasattr(data, "iloc") or not frame.index.equals(pd.RangeIndex(len(frame)))
        row_weights = _read_weights(row_weights, frame, is_labelled)
    return replace(_from_frame(frame, row_weights), form=Form.of(data, frame))


def read_new_rows(data: Any, columns: NDArray[Any]) -> Table:
    return _from_frame(matched_columns(data, columns), None)


def as_rows(data: Any, n_columns: int) -> pd.DataFrame:
    """For a model of several columns, a vector or a dict of values is one row."""
    if isinstance(data, Mapping) and not any(np.ndim(value) for value in data.values()):
        data = [data]
    frame = as_frame(data)
    is_vector = frame.shape[1] == 1 and len(getattr(data, "shape", np.shape(data))) == 1
    return frame.T if is_vector and n_columns > 1 else frame


def matched_columns(data: Any, columns: NDArray[Any]) -> pd.DataFrame:
    """Rows for a fitted model: named columns are found by name, and unnamed ones by position."""
    frame = as_rows(data, len(columns))
    given = _plain_like(frame.columns, columns)
    known = np.isin(label_text(columns), label_text(given))
    # An array's positions are not names, even where the fitted columns are numbered.
    unnamed = isinstance(data, np.ndarray | list | tuple) and _are_positions(given)
    if known.all() and not unnamed:
        frame = frame.set_axis(label_text(given), axis=1)[list(label_text(columns))]
        _refuse_duplicates(plain_labels(frame.columns))
    elif not (_are_positions(given) or _are_positions(columns)):
        raise ValueError(
            f"The new data lacks the fitted columns {quoted(columns[~known])}; it has "
            f"{quoted(given)}. Rename its columns, or add the absent ones filled with NaN."
        )
    elif len(given) != len(columns):
        raise ValueError(
            f"The new data has {len(given)} columns, and the model was fitted to {len(columns)}: "
            f"{quoted(columns)}. Give one value for each, with NaN for those unknown."
        )
    return frame.set_axis(columns, axis=1)


def plain_labels(labels: Any) -> NDArray[Any]:
    """Labels that netCDF can store: numbers, dates, or else text.

    Zoned dates with no time of day keep their day. Other zoned times are put in UTC.
    """
    if not isinstance(labels, pd.Index):
        labels = pd.Index(
            labels if isinstance(labels, np.ndarray) else list(labels), tupleize_cols=False
        )
    if isinstance(labels, xr.CFTimeIndex) and labels.calendar == "proleptic_gregorian":
        labels = labels.to_datetimeindex(time_unit="us")  # as xarray reads dates before 1678
    if isinstance(labels, pd.DatetimeIndex) and labels.tz is not None:
        clock = labels.tz_localize(None)
        labels = clock if clock.dropna().is_normalized else labels.tz_convert(None)
    values = np.asarray(labels)
    if values.dtype == object:
        values = np.asarray(pd.Series(values, dtype=object).infer_objects())
    return values if values.dtype.kind in "iufMm" else np.array([str(value) for value in values])


def row_labels(labels: Any) -> NDArray[Any] | None:
    """Plain labels, or None for 0 to N - 1, which need not be stored."""
    values = plain_labels(labels)
    return None if _are_positions(values) else values


def label_text(labels: NDArray[Any]) -> NDArray[np.str_]:
    """Plain labels as text that does not depend on the unit of dates, which saving changes."""
    if labels.dtype.kind == "M":
        return np.datetime_as_string(labels, "auto")
    return np.array(pd.Index(labels).map(str) if labels.dtype.kind == "m" else labels, str)


def _plain_like(labels: Any, wanted: NDArray[Any]) -> NDArray[Any]:
    """Zoned dates are in UTC if the wanted ones are, as all are in results of format 1."""
    if getattr(labels, "tz", None) is not None and wanted.dtype.kind == "M":
        in_utc = plain_labels(labels.tz_convert(None))
        if not pd.DatetimeIndex(wanted).is_normalized:
            return in_utc
    return plain_labels(labels)


def positions_of(wanted: Any, given: Any) -> Ints | None:
    """Where each wanted label stands among those given; None if any is absent or ambiguous."""
    if isinstance(wanted, pd.Index) and isinstance(given, pd.Index) and wanted.equals(given):
        return np.arange(len(wanted))
    plain = [first := plain_labels(wanted), _plain_like(given, first)]
    as_text = any(labels.dtype.kind == "U" for labels in plain)
    sought, own = (pd.Index(label_text(labels) if as_text else labels) for labels in plain)
    if own.equals(sought):
        return np.arange(len(own))
    if own.is_unique and (found := own.get_indexer(sought)).min(initial=0) >= 0:
        return np.asarray(found)
    return None


def _are_positions(labels: NDArray[Any]) -> bool:
    return labels.dtype.kind in "iu" and np.array_equal(labels, np.arange(len(labels)))


def is_dask(data: Any) -> bool:
    return hasattr(data, "to_delayed") and hasattr(data, "ndim")


def as_frame(data: Any) -> pd.DataFrame:
    if is_dask(data):
        raise TypeError(
            "This needs the rows in memory: pass `data.compute()`. Dask data is taken by "
            "the mixtures, `ppca`, `factor_analysis`, `fit_stream` and the queries."
        )
    if isinstance(data, xr.Dataset) and len(data.dims) > 1:
        raise ValueError(
            f"`data` is a Dataset with the dimensions {quoted(list(data.dims))}. Pass the "
            "DataArray that holds the rows and columns, such as `data['name']`."
        )
    if isinstance(data, xr.Dataset):  # pandas would make columns of its coordinates
        data = data.reset_coords(drop=True)
    if isinstance(data, list | tuple):
        data = np.array(data, dtype=object)
        if data.ndim == 1 and any(isinstance(row, Mapping) for row in data):
            return pd.DataFrame(list(data))
    if getattr(data, "ndim", 1) not in (1, 2):
        raise ValueError(
            f"`data` has {data.ndim} dimensions. Reshape it to rows by columns, or to one column."
        )
    if isinstance(data, xr.DataArray) and (data.dims[0] == FEATURE or data.dims[-1] == OBS):
        data = data.T
    if hasattr(data, "to_pandas"):  # xarray, Polars and Arrow
        data = data.to_pandas()
    if not isinstance(data, pd.DataFrame | pd.Series | np.ndarray | Mapping):
        raise TypeError(
            "`data` must be a NumPy array or a pandas, Polars or xarray table, not "
            f"{type(data).__name__}. Read a file with pandas first; make lazy or sparse data dense."
        )
    return pd.DataFrame(data, copy=False)


def _refuse_duplicates(columns: NDArray[Any]) -> None:
    repeated = pd.Index(columns).duplicated()
    if repeated.any():
        raise ValueError(
            f"Duplicate column names: {quoted(np.unique(columns[repeated]))}. Rename or drop them."
        )


def _from_frame(frame: pd.DataFrame, row_weights: Floats | None) -> Table:
    if frame.empty:
        raise ValueError(f"`data` is empty: it has {len(frame)} rows and {frame.shape[1]} columns.")
    columns = plain_labels(frame.columns)
    _refuse_duplicates(columns)
    if all(isinstance(kind, np.dtype) and kind.kind in _NUMERIC_KINDS for kind in frame.dtypes):
        values = np.array(frame.to_numpy(), np.float64, order="C")
    else:
        values = np.empty(frame.shape)
        for d, name in enumerate(columns):
            values[:, d] = _numbers(frame.iloc[:, d], f"Column {quoted([name])}")
    if (extreme := (values > EXTREME) | (values < -EXTREME)).any():
        fault, remedy = "is too extreme in scale for double precision", "Change its units, or make"
        if (infinite := np.isinf(values)).any():
            extreme, fault, remedy = infinite, "has infinite values", "Make"
        raise ValueError(
            f"Column {quoted(columns[extreme.any(axis=0)])} {fault}, first in row "
            f"{quoted([frame.index[extreme.any(axis=1).argmax()]])}. {remedy} such cells NaN to "
            "treat them as missing."
        )
    return Table(values, columns, row_labels(frame.index), row_weights)


def _numbers(column: pd.Series, subject: str) -> Floats:
    if column.dtype.kind not in _NUMERIC_KINDS:
        column = column.astype(object)
        present = column.dropna()
        if pd.api.types.infer_dtype(present) in _DATE_TYPES:
            raise ValueError(
                f"{subject} holds dates or times. Drop it, make it the index, or convert it to "
                "numbers in a unit of your choice."
            )
        for label, value in present.items():
            if not isinstance(value, Real | Decimal | np.bool_):
                what = "text" if isinstance(value, str | bytes) else "values that are not numbers"
                label, value = _likely_culprit(present, label, value)
                raise (TextError if what == "text" else ValueError)(
                    f"{subject} holds {what}, such as {value!r:.60} in row {quoted([label])}. "
                    + _remedy_for(value)
                )
    numbers: Floats = column.to_numpy(np.float64, na_value=np.nan)
    return numbers


def _likely_culprit(column: pd.Series, label: Any, value: Any) -> tuple[Any, Any]:
    """One stray cell makes a reader keep a whole column as text; point at that cell."""
    unreadable = column[pd.to_numeric(column.astype(str), errors="coerce").isna()]
    return next(iter(unreadable.items()), (label, value))


def _remedy_for(value: Any) -> str:
    if separator := re.search(r"[;\t](?=[-+]?\d)", str(value)):
        return f"If that is a whole row, read the file with pd.read_csv(..., sep={separator[0]!r})."
    if not re.fullmatch(NUMBER_WITH_COMMAS, str(value)):
        return "Drop it, or convert it with `pd.to_numeric`."
    return (
        'If that is a decimal comma, read the file with pd.read_csv(..., decimal=","); if it '
        'separates thousands, with thousands=",".'
    )


def in_order_of_rows(name: str, values: Any, rows: Any) -> Any:
    """A labelled vector, matched to the labels `rows`, which an array of data does not have."""
    if isinstance(values, xr.DataArray) and values.ndim == 1 and values.dims[0] in values.indexes:
        values = values.to_series()
    if not isinstance(values, pd.Series):
        return values
    if rows is not None and (found := positions_of(rows, values.index)) is not None:
        return values.iloc[found]
    if rows is None and values.index.equals(pd.RangeIndex(len(values))):
        return values
    raise ValueError(
        f"`{name}` has another index than the data{', which has none' * (rows is None)}. Give both "
        f"the same labels, or pass `{name}.to_numpy()` to match by position."
    )


def _read_weights(row_weights: Any, frame: pd.DataFrame, is_labelled: bool) -> Floats:
    if isinstance(row_weights, str):
        raise TypeError(
            f"`row_weights` takes the numbers, not a column's name. Pass data[{row_weights!r}], "
            "and drop that column from `data`."
        )
    row_weights = in_order_of_rows("row_weights", row_weights, frame.index if is_labelled else None)
    if np.shape(row_weights) != (len(frame),):
        raise ValueError(
            f"`row_weights` must hold one number for each of the {len(frame)} rows, but its shape "
            f"is {np.shape(row_weights)}."
        )
    weights = np.array(_numbers(as_frame(row_weights).iloc[:, 0], "`row_weights`"))
    invalid = ~(np.isfinite(weights) & (weights >= 0))
    if invalid.any():
        raise ValueError(
            f"`row_weights` must be finite and not negative, but row "
            f"{quoted([frame.index[invalid.argmax()]])} has {weights[invalid][0]}. "
            "Give 0 to leave a row out."
        )
    return weights
