"""Which row of a table of regressors belongs to each step of a series."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pplatent._arguments import quoted
from pplatent._data.calendars import ROUNDING, shown
from pplatent._data.reading import positions_of
from pplatent._data.times import are_row_numbers, as_times
from pplatent._numerics.arrays import Ints


@dataclass(frozen=True)
class Rows:
    """`index` is a table's own, or None for an array. `dated` has any column of dates instead."""

    index: pd.Index | None
    dated: pd.Index


@dataclass(frozen=True)
class Steps:
    """One series: its `rows` as given, the `labels` of all its steps, and the rows' `places`."""

    rows: Rows
    labels: pd.Index
    places: Ints
    is_future: bool = False


def matching_rows(exog: Rows, steps: Steps) -> Ints:
    """For each step its row of `exog`, or -1: by time, else by label, else by position."""
    own, wanted, count = exog.index, steps.rows.index, len(steps.places)
    if (times := as_times(exog.dated)) is not None and as_times(steps.rows.dated) is not None:
        return _matching_times(times, steps.labels)
    rows = np.full(len(steps.labels), -1)
    if own is not None and wanted is not None and (found := positions_of(wanted, own)) is not None:
        if own.is_unique and own.dtype.kind == wanted.dtype.kind == steps.labels.dtype.kind == "i":
            return np.asarray(own.get_indexer(steps.labels))  # skipped steps may have rows too
        rows[steps.places] = found
        return rows
    if own is not None and _disagree(own, wanted, steps.is_future):
        theirs = steps.rows.dated if wanted is None else wanted
        absent = theirs[~theirs.astype(object).isin(own)]
        fault = (
            f"it has no row {quoted([shown(absent[0])])}" if len(absent) else "their order differs"
        )
        raise ValueError(
            f"The labels of `exog` do not match those of the "
            f"{'forecast' if steps.is_future else 'series'}: {fault}. Index them alike, or pass "
            "exog.to_numpy() to match by position."
        )
    if len(exog.dated) != count:
        raise ValueError(
            f"`exog` has {len(exog.dated):,} rows where {count:,} are needed. Give it one for "
            "each step, or the same kind of index as the series."
        )
    rows[steps.places] = np.arange(count)
    return rows


def _disagree(own: pd.Index, wanted: pd.Index | None, is_future: bool) -> bool:
    """Rows go by position only if they are in order, and no label says otherwise."""
    if not own.is_monotonic_increasing:
        return True
    is_default = are_row_numbers(own) and own.equals(pd.RangeIndex(len(own)))
    if wanted is None or (is_default and is_future):
        return False
    if own.dtype.kind in "iuf" and wanted.dtype.kind in "iuf" and own.isin(wanted).any():
        return True
    return not is_default and are_row_numbers(own) == are_row_numbers(wanted)


def _matching_times(own: pd.Index, labels: pd.Index) -> Ints:
    check_distinct(own, "The index of `exog`")
    kinds = [_kind(index) for index in (own, labels)]
    if kinds[0] != kinds[1]:
        raise ValueError(
            f"`exog` is indexed by {kinds[0]}, and the series by {kinds[1]}. Index them alike, or "
            "pass exog.to_numpy() to match by position."
        )
    order = own.argsort()
    if own.dtype.kind == "M" or len(labels) + len(own) == 2:
        found = own[order].get_indexer(labels)
    else:
        slack = ROUNDING * np.r_[np.diff(labels), np.diff(own[order])].min()
        found = own[order].astype(float).get_indexer(labels, "nearest", tolerance=slack)
    return np.where(found < 0, -1, order[found])


def _kind(times: pd.Index) -> str:
    if not isinstance(times, pd.DatetimeIndex):
        return "numbers"
    return f"dates with{'out' * (times.tz is None)} a time zone"


def check_distinct(times: pd.Index, subject: str) -> None:
    if times.hasnans:
        raise ValueError(f"{subject} has a missing date. Drop that row, or give it its date.")
    if not times.is_unique:
        raise ValueError(
            f"{subject} has duplicate dates, such as {shown(times[times.duplicated()][0])}. Keep "
            "one row for each, as data.groupby(level=0).mean() does, or pass separate series as a "
            "list."
        )
