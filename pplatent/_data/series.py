"""Turn the tables that hold time series into one Table with a row for every step."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pplatent._arguments import quoted, within_memory
from pplatent._data.calendars import Calendar, find_calendar, shown, zone_of
from pplatent._data.matching import Rows, Steps, check_distinct, matching_rows
from pplatent._data.mixed import Levels, coded, read_mixed
from pplatent._data.reading import as_frame, matched_columns, plain_labels, read_table
from pplatent._data.table import Table
from pplatent._data.times import are_row_numbers, as_dates, as_times, refuse_unread_order
from pplatent._findings import warn
from pplatent._numerics.arrays import Ints


@dataclass(frozen=True)
class Panel:
    """Independent series end to end, with their regressors, and what was done to line them up."""

    table: Table
    lengths: Ints
    exog: Table | None
    calendar: Calendar
    remarks: list[str]


def one_for_each_series(data: Any) -> list[Any]:
    """A list of tables, Series or matrices is several series; a list of vectors is one's rows."""
    if isinstance(data, Mapping) and any(np.ndim(part) > 1 for part in data.values()):
        raise TypeError("Several series go in a list, not a dict. Pass list(data.values()).")
    if not (isinstance(data, list | tuple) and len(data)):
        return [data]
    if all(getattr(part, "ndim", 0) == 2 or hasattr(part, "to_numpy") for part in data):
        return list(data)
    if all(isinstance(part, list | tuple) or np.ndim(part) == 1 for part in data):
        arrays = all(isinstance(part, np.ndarray) for part in data)
        if len({len(part) for part in data}) > 1 or (arrays and len(data) == 1):
            return list(data)
        if arrays:
            raise ValueError(
                f"A list of {len(data)} equally long vectors could be rows or separate series. "
                "Pass np.array(data) for rows, or [v[:, None] for v in data] for series."
            )
    return [data]


def indexed_by_date(part: Any) -> tuple[Any, Any]:
    """An undated table with its one column of dates as the index, and that column's name."""
    if getattr(part, "dims", None) and isinstance(part.dims, tuple) and part.dims[1:] == ("time",):
        part = part.T
    frame = as_frame(part)
    others = [d for d, kind in enumerate(frame.dtypes) if kind.kind not in "iufb"]
    if not others or frame.shape[1] == 1 or isinstance(as_times(frame.index), pd.DatetimeIndex):
        return part, None
    columns = {d: pd.Index(frame.iloc[:, d]) for d in others}
    dated = [d for d, column in columns.items() if as_dates(column) is not None]
    if not dated and as_times(frame.index) is None:
        for column in columns.values():
            if column.is_unique and not _are_numbers_as_text(column):
                refuse_unread_order(column)
    if len(dated) != 1:
        return part, None
    return frame.set_index(name := frame.columns[dated[0]]), name


def _are_numbers_as_text(column: pd.Index) -> bool:
    """The reader of tables has a better message for those."""
    return bool(column.astype(str).str.fullmatch(r"[-+]?[\d,]*\.?\d*").sum() > len(column) / 2)


def read_panel(
    data: Any,
    exog: Any = None,
    columns: NDArray[Any] | None = None,
    calendar: Calendar | None = None,
    levels: Levels = (),
) -> Panel:
    """`columns` and `calendar` are a fitted model's, for new series to follow.

    The first columns may have `levels`.
    """
    given = one_for_each_series(data)
    parts, date_columns = zip(*map(indexed_by_date, given), strict=True)
    tables = _read_alike(parts, columns, levels)
    rows = list(map(_rows, given, parts, tables))
    calendar, labels, places, remarks = _line_up([own.dated for own in rows], calendar)
    if date_columns[0] is not None:
        remarks.insert(0, f"The column {quoted(date_columns[:1])} was taken as the dates.")
    lengths, names = np.array([len(own) for own in labels]), tables[0].columns
    within_memory("The series", lengths.sum() * len(names), "Look for a stray date in the index.")
    values = np.full((lengths.sum(), len(names)), np.nan)
    for first, place, table in zip(np.cumsum(lengths) - lengths, places, tables, strict=True):
        values[first + place] = table.values
    table, known = Table(values, names, calendar.stored(labels)), None
    if exog is not None:
        known = _read_exog(exog, list(map(Steps, rows, labels, places)), calendar)
        check_known(known, calendar, table.informative)
    return Panel(table, lengths, known, calendar, remarks)


def read_mixed_panel(
    data: Any, exog: Any, likelihood: Any, continuous: Sequence[str]
) -> tuple[Panel, Levels, list[str]]:
    """As `read_mixed`, with the kinds and levels that all the series show together."""
    frames = _matched([as_frame(indexed_by_date(part)[0]) for part in one_for_each_series(data)])
    frames = [frame.set_axis(frames[0].columns, axis=1) for frame in frames]
    _, levels, kinds = read_mixed(pd.concat(frames), likelihood, continuous)
    return read_panel(data, exog, levels=levels), levels, kinds


def future_exog(exog: Any, ahead: list[pd.Index], calendar: Calendar, names: NDArray[Any]) -> Table:
    """The regressors at the steps that follow each series, whose labels are `ahead`."""
    # With no step, a forecast's labels are made up, and nothing can be matched to them.
    future = [
        Steps(Rows(None if calendar.step is None else own, own), own, np.arange(len(own)), True)
        for own in ahead
    ]
    known = _read_exog(exog, future, calendar, names)
    check_known(known, calendar)
    return known


def check_known(exog: Table, calendar: Calendar, needed: NDArray[np.bool_] | bool = True) -> None:
    unknown = np.isnan(exog.values) & np.reshape(needed, (-1, 1))
    if unknown.any():
        first = calendar.local(exog.row_labels)[unknown.any(axis=1).argmax()]
        raise ValueError(
            f"In `exog`, {quoted(exog.columns[unknown.any(axis=0)])} has no value at "
            f"{shown(first)}. Regressors must be known wherever the series is observed or "
            "forecast. They are matched by the index if both are dated, so fill them in or "
            "correct their dates."
        )


def _read_alike(
    parts: Sequence[Any], columns: NDArray[Any] | None, levels: Levels = ()
) -> list[Table]:
    frames = _matched(parts) if columns is None else [matched_columns(p, columns) for p in parts]
    return [
        coded(as_frame(frame), levels) if any(levels) else read_table(frame) for frame in frames
    ]


def _matched(parts: Sequence[Any]) -> list[Any]:
    """With their columns in the first one's order."""
    if len(parts) == 1:
        return list(parts)
    first, *others = (plain_labels(as_frame(part).columns) for part in parts)
    for number, own in enumerate(others, 1):
        if not (sorted(map(str, own)) == sorted(map(str, first)) or len(own) == len(first) == 1):
            raise ValueError(
                f"Series {number} has the columns {quoted(own)}, but series 0 has "
                f"{quoted(first)}. Give all the same columns, with NaN in any that is absent."
            )
    return list(parts) if len(first) == 1 else [matched_columns(part, first) for part in parts]


def _rows(given: Any, part: Any, table: Table) -> Rows:
    """`part` is `given` with any column of dates as its index."""
    dated = as_frame(part).index
    if len(dated) != len(table.values):  # a vector for one row
        return Rows(None, pd.RangeIndex(1))
    index = as_frame(given).index if isinstance(part, pd.DataFrame) else dated
    has_labels = hasattr(given, "iloc") or not index.equals(pd.RangeIndex(len(index)))
    return Rows(index if has_labels else None, dated)


@contextmanager
def about_exog() -> Iterator[None]:
    """The readers and checks of tables speak of the data."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise type(error)(f"In `exog`: {error}".replace("`data`", "it")) from None


def _read_exog(
    exog: Any, series: Sequence[Steps], calendar: Calendar, columns: NDArray[Any] | None = None
) -> Table:
    """The regressors at every step of the series, end to end, with NaN where none is given."""
    names = list(exog) if isinstance(exog, list | tuple) else [exog]
    if names and all(isinstance(name, str) for name in names):
        raise TypeError(f"`exog` takes the values, not the names of columns. Pass data[{names}].")
    with about_exog():
        listed = len(series) > 1 and len(names) == len(series)
        given = [
            [p] if np.isscalar(p) else p for p in (names if listed else one_for_each_series(exog))
        ]
        parts = [indexed_by_date(part)[0] for part in given]
        tables = _read_alike(parts, columns)
    if len(parts) != len(series):
        raise ValueError(
            f"There are {len(series)} series, so `exog` must be a list of as many tables, not "
            f"{len(parts)}."
        )
    values = []
    for own, part, table, steps in zip(given, parts, tables, series, strict=True):
        rows = matching_rows(_rows(own, part, table), steps)
        values.append(np.where(rows[:, None] < 0, np.nan, table.values[rows]))
    labels = calendar.stored([steps.labels for steps in series])
    return Table(np.concatenate(values), tables[0].columns, labels)


def _line_up(
    indexes: list[pd.Index], fitted: Calendar | None
) -> tuple[Calendar, list[pd.Index], list[Ints], list[str]]:
    """The calendar, each series' full labels, the steps at which its rows go, and remarks."""
    for index in indexes:
        refuse_unread_order(index)
    found = [as_times(index) for index in indexes]
    kinds = {(times is None, isinstance(times, pd.DatetimeIndex)) for times in found}
    if len(kinds) > 1:
        raise ValueError("Some of the series are dated and some are not. Index them all alike.")
    times = [own for own in found if own is not None]
    if not times:
        return _as_given(indexes)
    if len(zones := {zone_of(own) for own in times}) > 1:
        raise ValueError(
            f"The series have different time zones, {quoted(sorted(zones, key=str))}. Convert them "
            "to one, or keep each one's clock times with data.tz_localize(None)."
        )
    for own in times:
        check_distinct(own, "The index")
    ordered = [own.sort_values() for own in times]
    calendar = _calendar_for(ordered, fitted)
    labels, places, remarks = [], [], []
    for own, in_order in zip(times, ordered, strict=True):
        filled = (in_order, np.arange(1)) if len(own) == 1 else calendar.fill(in_order)
        if filled is None:
            raise ValueError(
                f"The new dates are off the fitted calendar, whose step is {calendar.step!r}. "
                "Resample them to it."
            )
        labels.append(filled[0])
        places.append(filled[1][in_order.get_indexer(own)])
    if not all(own.is_monotonic_increasing for own in times):
        remarks.append("The rows were put in the order of their dates.")
    return calendar, labels, places, remarks + _skipped(labels, places)


def _skipped(labels: list[pd.Index], places: list[Ints], noun: str = "date") -> list[str]:
    skipped = [own.delete(at) for own, at in zip(labels, places, strict=True)]
    if not (count := sum(map(len, skipped))):
        return []
    first = shown(next(own[0] for own in skipped if len(own)))
    if count == 1:
        return [f"1 skipped {noun}, {first}, was added as a missing step."]
    remark = f"{count:,} skipped {noun}s were added as missing steps, starting at {first}."
    if count > 2 * (given := sum(map(len, places))):
        warn(
            f"{remark} That is many for {given:,} rows. Look for a stray {noun}, or for "
            "stretches to pass as a list of series."
        )
    return [remark]


def _calendar_for(ordered: list[pd.Index], fitted: Calendar | None) -> Calendar:
    if fitted is None:
        return find_calendar(ordered)
    if isinstance(ordered[0], pd.DatetimeIndex):
        applies = isinstance(fitted.step, str | dict)
    else:
        applies = isinstance(fitted.step, int | float) and fitted.name is not None
    calendar = Calendar.of(ordered[0], fitted.step) if applies else find_calendar(ordered)
    # A result labels all its answers in one way.
    same_zone = applies and calendar.zone is not None and fitted.zone is not None
    return replace(calendar, local_labels=fitted.local_labels) if same_zone else calendar


def _as_given(indexes: list[pd.Index]) -> tuple[Calendar, list[pd.Index], list[Ints], list[str]]:
    """Rows in the order given. Row numbers that run one way show which rows were filtered out."""
    places = [np.arange(len(index)) for index in indexes]
    numbers = [index.to_numpy(np.int64) for index in indexes if are_row_numbers(index)]
    gaps = np.concatenate([np.zeros(0, np.int64), *map(np.diff, numbers)])
    if len(numbers) < len(indexes) or not ((gaps > 0).all() or (gaps < 0).all()):
        remark = (
            "The index is neither dates nor numbers in order, so the rows were taken as "
            "consecutive steps in the order given. To have skipped times filled in, convert it to "
            "dates, or name it if it is numbers: data.rename_axis('time')."
        )
        return Calendar(), indexes, places, [remark]
    step = _step_of_row_numbers(gaps) if len(gaps) else 1
    places = [(own - own[0]) // step for own in numbers]
    labels = [pd.RangeIndex(own[0], own[-1] + step, step) for own in numbers]
    within_memory("The series", 100 * sum(map(len, labels)), "Look for a stray row in the index.")
    remarks = [
        f"{remark} If no time passed there, use data.reset_index(drop=True)."
        for remark in _skipped(labels, places, "row")
    ]
    if step < 0:
        remarks.append("The index falls and has no name, so the rows were kept in the order given.")
    return Calendar(step if step > 0 else None), labels, places, remarks


def _step_of_row_numbers(gaps: Ints) -> int:
    """Dropping rows leaves many gaps of one step. Picking one series out of several does not."""
    sizes, counts = np.unique(np.abs(gaps), return_counts=True)
    if (sizes % sizes[0]).any() or 2 * counts[0] < counts.max():
        raise ValueError(
            f"The index has no name and uneven gaps, most often of {sizes[counts.argmax()]:,}, as "
            "after filtering a table. If the rows are consecutive steps, pass "
            "data.reset_index(drop=True). If time passed in the gaps, keep the dates, or fill the "
            "gaps with NaN by data.reindex(...)."
        )
    return int(sizes[0] * np.sign(gaps[0]))
