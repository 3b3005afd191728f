"""An intervention's effect, in three panels."""

import json
import textwrap
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from pplatent._arguments import whole_number
from pplatent._data.calendars import Calendar
from pplatent._plotting import canvas
from pplatent._series.plots.timeline import TimeAxis, draw_dots, draw_interval, usual_history


def impact(found: xr.Dataset, *, history: int | None = None, ax: Any = None) -> NDArray[Any]:
    """Plot what `impact` found: the data and the forecast, the effect, and its running sum.

    `history` is how many earlier steps to show; by default five times the later ones, and at least
    100. Returns three Axes, with the sentence that states the cumulative effect under the last.
    """
    if not (isinstance(found, xr.Dataset) and {"effect", "cumulative", "before"} <= set(found)):
        raise TypeError("`plots.impact` takes the Dataset from `pplatent.impact(model, start)`.")
    later = found.sizes["time"]
    history = usual_history(later) if history is None else whole_number("history", history)
    found = found.isel(earlier_time=slice(-history, None))
    labels, first = np.r_[found["earlier_time"].values, found["time"].values], found["before"].size
    line = TimeAxis(Calendar(**json.loads(found.attrs["calendar"])), labels)
    panels = line.panels(ax, 3, "of the data, the effect and its sum")
    values = np.r_[found["before"].values, found["observed"].values]
    panels[0].plot(line.times, values, color=canvas.MUTED, linewidth=0.6)
    draw_dots(panels[0], line.times, values)
    for panel, name in zip(panels, ("predicted", "effect", "cumulative"), strict=True):
        mean, _, lower, upper = found[name].values.T
        draw_interval(panel, line.times[first:], mean, lower, upper)
        panel.axvline(line.times[first], color=canvas.MUTED, linewidth=0.7, linestyle="--")
    for panel in panels[1:]:
        panel.axhline(0, color=canvas.MUTED, linewidth=0.7)
    line.remarks += textwrap.wrap(found.attrs["summary"], 95)
    key = "Top: the data, and what the steps before the dashed line predict."
    return line.finish(panels, [found.attrs["feature"], "effect", "cumulative effect"], key)
