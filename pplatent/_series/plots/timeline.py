"""A result seen along time: one of its series, and panels that share the axis."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from pplatent._data.calendars import Calendar
from pplatent._data.mixed import as_numbers
from pplatent._numerics.arrays import Floats
from pplatent._plotting import canvas
from pplatent._plotting.arguments import column_positions, listed
from pplatent._series.queries import series_subject

MOST_PANELS = 6
# A line with more turns than this is solid ink on a page, so it is drawn by stretches.
_MOST_TURNS, _STRETCHES = 300, 120
RIBBON = "Where a line would be solid ink, a ribbon shows its range around its local mean."


def usual_history(steps: int) -> int:
    """How many past steps leave room to read that many predicted ones."""
    return max(5 * steps, 100)


class TimeAxis:
    """`times` are the places of a series' steps, and `remarks` say what a plot leaves out."""

    def __init__(self, calendar: Calendar, labels: NDArray[Any]) -> None:
        self.calendar, self.remarks = calendar, list[str]()
        self.times = self.places(labels)

    def places(self, labels: NDArray[Any], first: int = 0) -> NDArray[Any]:
        """Where labels go on the axis: at their local clock time, or with no calendar in order."""
        if self.calendar.step is None:
            return first + np.arange(len(labels))
        index = self.calendar.local(labels)
        return np.asarray(index if self.calendar.zone is None else index.tz_localize(None))

    def panels(self, ax: Any, count: int, each: str) -> NDArray[Any]:
        """The caller's axes, or new ones stacked over one axis of time."""
        if ax is not None:
            return canvas.given_panels(ax, count, each)
        figure = canvas.figure(max(3.6, 1.0 + 1.25 * count))
        panels = figure.subplots(count, sharex=True, squeeze=False)[:, 0]
        for panel in panels:
            canvas.styled(panel)
        figure.align_ylabels()
        self.format_times(panels[-1])
        return panels

    def format_times(self, ax: Axes) -> None:
        if self.times.dtype.kind == "M":
            ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=4, maxticks=9))
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        elif self.times.dtype.kind == "i":
            ticks = MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
            ax.xaxis.set_major_locator(ticks)

    @property
    def time_label(self) -> str:
        calendar = self.calendar
        name = calendar.name or ("time" if self.times.dtype.kind == "M" else "step")
        return name if calendar.zone is None else f"{name} ({calendar.zone})"

    def finish(self, panels: NDArray[Any], names: Sequence[Any], key: str) -> NDArray[Any]:
        for panel, name in zip(panels, names, strict=True):
            canvas.label_axes(panel, self.time_label * (panel is panels[-1]), canvas.short(name))
        has_ribbon = any(shade.get_gid() == "range" for own in panels for shade in own.collections)
        canvas.caption(panels[-1], [key, *self.remarks, *[RIBBON] * has_ribbon])
        return panels


class Timeline(TimeAxis):
    """`steps` are the rows of one of a result's series."""

    subject = staticmethod(series_subject)

    def __init__(self, result: xr.DataTree, data: Any, series: Any, plot: str) -> None:
        self.family, self.parameters = self.subject(result, data, f"plots.{plot}")
        starts, count = self.family.starts, len(self.family.starts) - 1
        if not (isinstance(series, Integral) and 0 <= int(series) < count):
            raise ValueError(
                f"`series` must be a whole number from 0 to {count - 1}, not {series!r}."
            )
        self.steps = slice(starts[int(series)], starts[int(series) + 1])
        calendar = Calendar(**self.family.options["calendar"])
        super().__init__(calendar, self.family.table.row_labels[self.steps])
        self.remarks = [f"Showing series {series}, one of {count:,}."] * (count > 1)
        self.values = as_numbers(self.family.table.values[self.steps], self.family.levels)

    def columns(self, features: Any) -> list[int]:
        names = self.family.table.columns
        if features is None:
            return self._first(list(range(len(names))), "columns", "features")
        if not (chosen := column_positions(names, listed(features))):
            raise ValueError("`features` must name at least one column.")
        return list(dict.fromkeys(chosen))

    def _first(self, every: list[int], kind: str, argument: str) -> list[int]:
        if len(every) > MOST_PANELS:
            self.remarks.append(
                f"Showing the first {MOST_PANELS} of {len(every):,} {kind}; see `{argument}`."
            )
        return every[:MOST_PANELS]


def is_solid(line: Floats) -> bool:
    """Whether it swings up and down too often to follow. A fine ripple does not count."""
    changes = np.diff(line[np.isfinite(line)])
    if len(changes) < _MOST_TURNS:
        return False
    turns = np.count_nonzero(changes[1:] * changes[:-1] < 0)
    return bool(
        turns > _MOST_TURNS and np.abs(changes).sum() > 0.2 * _MOST_TURNS * np.ptp(changes.cumsum())
    )


def draw_interval(
    ax: Axes, times: NDArray[Any], mean: Floats, lower: Floats | None, upper: Floats | None
) -> None:
    style: dict[str, Any] = {"color": canvas.ACCENT, "zorder": 2}
    if is_solid(mean):
        # A whole number of weeks keeps a daily series' local mean from beating against them.
        width = -(-len(mean) // (7 * _STRETCHES)) * 7
        low, high = (pd.Series(mean if side is None else side) for side in (lower, upper))
        window: dict[str, Any] = {"window": width, "center": True, "min_periods": 1}
        ribbon = low.rolling(**window).min(), high.rolling(**window).max()
        ax.fill_between(times, *ribbon, alpha=0.2, lw=0, gid="range", **style)
        mean = pd.Series(mean).rolling(**window | {"min_periods": width}).mean().to_numpy()
    elif lower is not None and upper is not None:
        ax.fill_between(times, lower, upper, alpha=0.25, lw=0, gid="band", **style)
    ax.plot(times, mean, marker="o" * (len(times) == 1), linewidth=1.2, gid="mean", **style)


def draw_band(ax: Axes, times: NDArray[Any], mean: Floats, reach: Floats) -> None:
    draw_interval(ax, times, mean, mean - reach, mean + reach)


def draw_dots(ax: Axes, across: NDArray[Any], up: Floats, gid: str = "data") -> None:
    size = float(np.clip(36 / np.sqrt(len(up)), 1.2, 4))
    ax.plot(across, up, "o", color=canvas.INK, ms=size, mew=0, alpha=0.7, zorder=1.5, gid=gid)
