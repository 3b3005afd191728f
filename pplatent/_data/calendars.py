"""The regular spacing of a series' labels: finding it, and stepping along it."""

import datetime
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from pplatent._arguments import within_memory
from pplatent._data.reading import row_labels

_DAY = pd.Timedelta(days=1)
_DAYS_IN_A_MONTH = 30.44
# The share of a step by which rounding may move a label, such as a month in decimal years.
ROUNDING = 0.02
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_BUSINESS_DAYS = frozenset(range(5))
# A weekday is off the calendar if the dates pass over it this often and never fall on it.
_FEWEST_PASSES = 3
# Periods that mean a week, a fortnight or a year on some calendar of days.
_PERIODS_IN_DAYS = (5, 6, 7, 14, 365)


@dataclass(frozen=True)
class Calendar:
    """`step` is a number, a pandas frequency, a `weekmask` or the arguments of a DateOffset in a
    dict, or None if unknown.

    Zoned dates step in their `zone`, so that a day stays a day when the clocks change. A result
    labels them by the local clock if `local_labels`, and otherwise in UTC, which repeats no hour.
    `name` is the index's; whole numbers without one are only positions.
    """

    step: float | str | dict[str, Any] | None = None
    zone: str | None = None
    name: str | None = None
    local_labels: bool = False

    @classmethod
    def of(cls, index: pd.Index, step: Any) -> "Calendar":
        zone, name = zone_of(index), None if index.name is None else str(index.name)
        return cls(step, zone, name, zone is not None and _is_whole_days(step))

    @property
    def weekdays(self) -> frozenset[int] | None:
        """The days that it steps through, with Monday as 0, if it goes day by day."""
        if isinstance(self.step, dict) and "weekmask" in self.step:
            return frozenset(map(_WEEKDAYS.index, self.step["weekmask"].split()))
        if self.step in ("B", "C"):
            return _BUSINESS_DAYS
        return frozenset(range(7)) if self.step in ("D", "1D", "24h") else None

    def _range(self, first: pd.Timestamp, end: Any = None, periods: int | None = None) -> pd.Index:
        if first.tz is not None and _is_whole_days(self.step):
            clock = [date and date.tz_localize(None) for date in (first, end)]
            return _localised(self._range(clock[0], clock[1], periods), first.tz)
        if isinstance(self.step, dict) and (weekdays := self.weekdays):
            days = pd.date_range(first, end, periods and 7 * (periods // len(weekdays) + 1), "D")
            return days[days.day_of_week.isin(weekdays)][:periods]
        step = pd.DateOffset(**self.step) if isinstance(self.step, dict) else self.step
        return pd.date_range(first, end, periods, step)

    def fill(self, index: pd.Index) -> tuple[pd.Index, np.ndarray] | None:
        """Every step from a sorted index's first label to its last, and each label's position.

        None if a label lies off the calendar.
        """
        if isinstance(self.step, int | float):
            steps = (index.to_numpy() - index[0]) / self.step
            positions = np.round(steps).astype(np.int64)
            slack = ROUNDING if index.dtype.kind == "f" else 1e-9
            if np.abs(steps - positions).max() > slack or (np.diff(positions) < 1).any():
                return None
            _check_length(positions[-1])
            labels = _counted(index[0], self.step, np.arange(positions[-1] + 1))
            labels[positions] = index
            return pd.Index(labels), positions
        first, second = self._range(index[0], periods=2)
        _check_length((index[-1] - first) / (second - first))
        grid = self._range(index[0], end=index[-1])
        positions = grid.get_indexer(index)
        return None if (positions < 0).any() else (grid, positions)

    def stored(self, labels: Sequence[pd.Index]) -> np.ndarray | None:
        """The labels of several series, end to end, as a result holds them."""
        index = labels[0].append(list(labels[1:]))
        if getattr(index, "tz", None) is not None:
            index = index.tz_localize(None) if self.local_labels else index.tz_convert(None)
        return row_labels(index)

    def local(self, labels: Any) -> pd.Index:
        """A result's labels in the zone that they came in."""
        index = pd.Index(labels)
        if self.zone is None or index.dtype.kind != "M":
            return index
        if self.local_labels:
            return _localised(index, self.zone)
        return index.tz_localize("UTC").tz_convert(self.zone)

    def after(self, labels: np.ndarray, count: int) -> pd.Index:
        """The labels that follow a series' own. With no step they are unused positions."""
        last = labels[-1]
        if self.step is None:
            first = max(len(labels), int(labels.max()) + 1 if labels.dtype.kind in "iu" else 0)
            return pd.RangeIndex(first, first + count)
        if isinstance(self.step, int | float):
            return pd.Index(_counted(last, self.step, np.arange(1, count + 1)), name=self.name)
        date = self.local([last])[0]
        if not date.nanosecond:  # nanoseconds run out in 2262
            date = date.as_unit("us")
        return self._range(date, periods=count + 1)[1:]


def _is_whole_days(step: Any) -> bool:
    offset = to_offset(step) if isinstance(step, str) else None
    is_finer = isinstance(offset, pd.offsets.Tick | pd.offsets.BusinessHour)
    return not is_finer or isinstance(offset, pd.offsets.Day)  # a Tick before pandas 3


def _localised(clock: pd.DatetimeIndex, zone: Any) -> pd.DatetimeIndex:
    """A time that the clocks repeat is its first, and one that they skip is the next there is."""
    return clock.tz_localize(zone, ambiguous=np.ones(len(clock), bool), nonexistent="shift_forward")


def _counted(origin: Any, step: float, counts: np.ndarray) -> np.ndarray:
    """Rounded, so that three steps of 0.1 can be looked up as 0.3."""
    labels = origin + step * counts
    return labels.round(9 - math.floor(math.log10(step))) if labels.dtype.kind == "f" else labels


def _check_length(steps: float) -> None:
    remedy = "Look for a stray date in the index, or pass the stretches as a list of series."
    within_memory(f"A calendar of {steps:,.0f} steps", 100 * steps, remedy)


def zone_of(index: pd.Index) -> str | None:
    """A name by which any machine finds the zone, or failing that its last offset."""
    if getattr(index, "tz", None) is None:
        return None
    name = re.sub(r"tzfile\('(?:.*zoneinfo/)?(.*)'\)", r"\1", str(index.tz))
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError):
        return str(datetime.timezone(index.max().utcoffset()))


def shown(label: Any) -> str:
    """A label for a message, without a time of midnight."""
    if isinstance(label, np.datetime64):
        label = pd.Timestamp(label)
    if isinstance(label, pd.Timestamp):
        return str(label.date() if label.time() == datetime.time() else label)
    return f"{label:.10g}" if isinstance(label, float) else str(label)


def find_calendar(indexes: Sequence[pd.Index]) -> Calendar:
    """The coarsest calendar that holds every sorted index with at least half of the gaps single."""
    spaced = [index for index in indexes if len(index) > 1]
    dated = isinstance(indexes[0], pd.DatetimeIndex)
    if not spaced:
        return Calendar.of(indexes[0], _stated_step(indexes[0]) if dated else 1)
    gaps = pd.concat([index.to_series().diff().iloc[1:] for index in spaced], ignore_index=True)
    usual = gaps.sort_values().iloc[(len(gaps) - 1) // 2]
    for step in _date_steps(spaced, usual) if dated else _number_steps(spaced, usual):
        calendar = Calendar.of(indexes[0], step)
        if all(calendar.fill(index) is not None for index in spaced):
            return calendar
    later = [label for index in spaced for label in index[1:]]
    odd = int(np.argmax(np.abs(gaps / usual - np.maximum(np.round(gaps / usual), 1))))
    remedy = "data.resample(...).mean() or data.asfreq(...)" if dated else "data.reindex(...)"
    raise ValueError(
        f"The index is irregular: the usual gap is {shown(usual)}, but the one before "
        f"{shown(later[odd])} is {shown(gaps[odd])}. Put the rows on a regular calendar with "
        f"{remedy}, or take them as consecutive steps with data.reset_index(drop=True)."
    )


def _number_steps(indexes: Sequence[pd.Index], usual: float) -> Iterator[float]:
    if all(index.dtype.kind == "i" for index in indexes):
        yield int(usual)
    else:  # rounded labels make one gap a poor measure of the step
        longest = max(indexes, key=len)
        count = np.round(np.diff(longest) / usual).sum()
        yield float((longest[-1] - longest[0]) / max(count, 1))


def _stated_step(index: pd.DatetimeIndex) -> Any:
    """The index's own frequency, less any holidays, which become missing steps."""
    if type(index.freq) is pd.offsets.CustomBusinessDay and index.freq.n == 1:
        return _weekly_step(frozenset(np.flatnonzero(index.freq.calendar.weekmask).tolist()))
    named = index.freq is not None and index.freq.n > 0 and not index.freqstr.startswith("<")
    return index.freqstr if named and to_offset(index.freqstr) == index.freq else None


def _weekly_step(weekdays: frozenset[int]) -> Any:
    mask = " ".join(_WEEKDAYS[day] for day in sorted(weekdays))
    return "B" if weekdays == _BUSINESS_DAYS else {"weekmask": mask}


def _date_steps(indexes: Sequence[pd.DatetimeIndex], usual: pd.Timedelta) -> Iterator[Any]:
    index = max(indexes, key=len)
    if stated := _stated_step(index):
        yield stated
    if months := round(usual / _DAY / _DAYS_IN_A_MONTH) * (usual >= 26 * _DAY):
        yield from (f"{months}{anchor}" for anchor in ("MS", "ME", "BMS", "BME"))
        yield {"months": months, "day": int(index.day.max())}
    if days := round(usual / _DAY) * (usual >= 0.95 * _DAY):
        seen = frozenset(int(day) for own in indexes for day in own.day_of_week.unique())
        weekly = [_weekly_step(seen)] if 1 < len(seen) < 7 and days < 7 else []
        weeks = sum((own[-1] - own[0]) // (7 * _DAY) for own in indexes)
        if weeks >= _FEWEST_PASSES:
            yield from weekly
        passes_a_weekend = index[0].weekday() + (index[-1] - index[0]) / _DAY > 6
        if days == 1 and passes_a_weekend:
            yield "B"
        yield f"{days}D"
        yield from ("SMS", "SME") if 13 <= days <= 17 else weekly
    yield to_offset(usual).freqstr


def check_period(period: int, calendar: Calendar, observed: np.ndarray) -> None:
    """Refuse a season that counts another week than the calendar's. `observed` are labels."""
    if (weekdays := calendar.weekdays) is None or period not in _PERIODS_IN_DAYS:
        return
    count, names = len(weekdays), ", ".join(_WEEKDAYS[day] for day in sorted(weekdays))
    rows = np.bincount(calendar.local(observed).day_of_week, minlength=7)
    rare = [day for day in sorted(weekdays) if 2 * rows[day] < rows.max()]
    if rare and period == count - len(rare) and rows.max() >= _FEWEST_PASSES:
        remedy = f"drop the rows on {', '.join(_WEEKDAYS[day] for day in rare)}"
    elif count < 7 and period % count + (period == 365):
        remedy = "make every day a step with data.asfreq('D')"
    else:
        return
    raise ValueError(
        f"`seasonal={period}` counts steps, and a week of these dates has {count}: {names}. Use "
        f"seasonal={count} for a weekly season, or {remedy}."
    )
