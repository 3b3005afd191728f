"""A Form as JSON. Rows' labels are written only if the table's plain ones do not give them back."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pplatent._data.calendars import zone_of
from pplatent._data.form import Form
from pplatent._data.reading import positions_of
from pplatent._data.table import Table

type Saved = dict[str, Any]


def form_as_json(form: Form, table: Table) -> str:
    labels, steps = table.row_labels, form.steps
    by_part = [labels] if steps is None else [labels[own] for own in steps]
    saved = {
        "container": form.container,
        "dims": form.dims,
        "name": form.name,
        "columns": _whole_index(form.columns),
        "dtypes": [_dtype(dtype) for dtype in form.dtypes],
        "indexes": list(map(_row_index, form.indexes, by_part)),
        "runs": steps and [_runs(own) for own in steps],
        "is_list": form.is_list,
    }
    return json.dumps(saved, default=_scalar)


def form_from_json(text: str, table: Table) -> Form:
    saved, labels = json.loads(text), table.row_labels
    steps = saved["runs"] and tuple(
        np.concatenate([np.arange(*run) for run in runs]) for runs in saved["runs"]
    )
    if steps:
        indexes = tuple(_read_index(i, labels[own]) for i, own in zip(saved["indexes"], steps))
    else:
        indexes = (_rows_as_they_stand(saved["indexes"][0], labels),)
    return Form(
        saved["container"],
        tuple(saved["dims"]),
        _hashable(saved["name"]),
        _read_index(saved["columns"]),
        tuple(map(_read_dtype, saved["dtypes"])),
        indexes,
        steps,
        saved["is_list"],
    )


def _rows_as_they_stand(saved: Saved, labels: NDArray[Any]) -> pd.Index:
    """A result's rows may have been sorted or cut since."""
    index = _read_index(saved, labels)
    if saved.keys().isdisjoint({"values", "codes", "bounds"}):
        return index
    found = positions_of(labels, index)
    return pd.Index(labels) if found is None else index[found]


def _scalar(value: Any) -> Any:
    if value is pd.NA or value is pd.NaT:
        return None
    return value.item() if isinstance(value, np.number | np.bool_) else str(value)


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _runs(steps: NDArray[Any]) -> list[tuple[int, int]]:
    return [
        (run[0], run[-1] + 1) for run in np.split(steps, np.flatnonzero(np.diff(steps) != 1) + 1)
    ]


def _dtype(dtype: Any) -> str | Saved:
    if isinstance(dtype, pd.CategoricalDtype):
        return {"categories": _whole_index(dtype.categories), "ordered": dtype.ordered}
    return str(dtype)


def _read_dtype(saved: str | Saved) -> Any:
    if isinstance(saved, dict):
        return pd.CategoricalDtype(_read_index(saved["categories"]), saved["ordered"])
    try:
        return pd.api.types.pandas_dtype(saved)
    except (TypeError, ImportError):  # it came from a package that this machine lacks
        return np.dtype(object)


def _without_values(index: pd.Index) -> Saved:
    saved = {"name": index.name, "dtype": _dtype(index.dtype)}
    if isinstance(index, pd.DatetimeIndex):
        saved |= {"dtype": f"datetime64[{index.unit}]", "zone": zone_of(index)}
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        saved["freq"] = index.freqstr
    return saved | {"are_days": index.inferred_type == "date"}


def _row_index(index: pd.Index, labels: NDArray[Any]) -> Saved:
    if not isinstance(index, pd.MultiIndex | pd.IntervalIndex | pd.CategoricalIndex):
        for on_the_clock in (False, True):
            saved = _without_values(index) | {"on_the_clock": on_the_clock}
            with suppress(TypeError, ValueError):
                if _read_index(saved, labels).equals(index):
                    return saved
    return _whole_index(index)


def _whole_index(index: pd.Index) -> Saved:
    if isinstance(index, pd.MultiIndex):
        codes = [own.tolist() for own in index.codes]
        return {"levels": list(map(_whole_index, index.levels)), "codes": codes}
    if isinstance(index, pd.IntervalIndex):
        bounds = _whole_index(index.left), _whole_index(index.right)
        return {"name": index.name, "bounds": bounds, "closed": index.closed}
    saved = _without_values(index)
    if isinstance(index, pd.CategoricalIndex):
        return saved | {"codes": index.codes.tolist()}
    has_ticks = isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex)
    return saved | {"values": (index.asi8 if has_ticks else index).tolist(), "ticks": has_ticks}


def _read_index(saved: Saved, labels: NDArray[Any] | None = None) -> pd.Index:
    if "levels" in saved:
        levels = list(map(_read_index, saved["levels"]))
        return pd.MultiIndex(levels, saved["codes"], names=[level.name for level in levels])
    name = _hashable(saved["name"])
    if "bounds" in saved:
        left, right = map(_read_index, saved["bounds"])
        return pd.IntervalIndex.from_arrays(left, right, saved["closed"], name)
    dtype = _read_dtype(saved["dtype"])
    if "codes" in saved:
        return pd.CategoricalIndex(
            pd.Categorical.from_codes(saved["codes"], dtype=dtype), name=name
        )
    if "values" not in saved:
        index = pd.Index(labels)
    elif not saved["ticks"]:
        index = pd.Index(list(map(_hashable, saved["values"])), object, tupleize_cols=False)
    elif isinstance(dtype, pd.PeriodDtype):
        index = pd.PeriodIndex.from_ordinals(saved["values"], freq=dtype.freq)
    else:
        index = pd.Index(np.array(saved["values"], np.int64).view(dtype))
    index = pd.Index(pd.DatetimeIndex(index).date) if saved["are_days"] else index.astype(dtype)
    if zone := saved.get("zone"):
        index = index.tz_localize(zone if saved.get("on_the_clock") else "UTC").tz_convert(zone)
    if saved.get("freq"):
        with suppress(ValueError):  # the rows were sorted or cut, or it has holidays of its own
            index = type(index)(index, freq=saved["freq"])
    return index.rename(name)
