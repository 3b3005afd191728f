"""The states over time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from numpy.typing import NDArray

from pplatent._families.statespace.plots.timeline import StateTimeline
from pplatent._numerics.arrays import Floats
from pplatent._plotting import canvas
from pplatent._plotting.arguments import half_width
from pplatent._series.plots.timeline import draw_band, draw_dots


def states(
    result: xr.DataTree,
    states: Iterable[Any] | None = None,
    *,
    data: Any = None,
    series: int = 0,
    filtered: bool = False,
    ci_prob: float = 0.89,
    ax: Any = None,
) -> NDArray[Any]:
    """Plot each state's mean with a band, in a panel of its own. Returns an array of Axes.

    A column that is nothing but the state and noise is drawn as dots.

    Parameters
    ----------
    result
        Of `sample` or `fit` on `state_space`, `structural` or `dynamic_factor`.
    states
        Names or positions; by default the first six, without lags or each pair's second.
    data, series
        New rows, as for `latents`; and which one to show, if there are several.
    filtered
        Whether each step knows only the steps so far.
    ci_prob
        The band is the normal interval of this probability with the posterior's mean and sd.
    ax
        One Axes for each panel.
    """
    width, line = half_width(ci_prob), StateTimeline(result, data, series, "states")
    chosen, name = line.states(states), "filtered" if filtered else "states"
    found = line.family.latents(line.parameters, False).isel(time=line.steps)
    panels, read = line.panels(ax, len(chosen), "state"), False
    for panel, state in zip(panels, chosen, strict=True):
        mean, sd = (found[part].values[:, state] for part in (name, f"{name}_sd"))
        if (column := line.column_reading(state)) is not None:
            draw_dots(panel, line.times, line.values[:, column])
            read = True
        if filtered:
            _leave_start_out_of_view(panel, mean, width * sd)
        draw_band(panel, line.times, mean, width * sd)
    key = f"{'Filtered' if filtered else 'Smoothed'} means with {canvas.percent(ci_prob)} bands."
    labels = [line.state_label(state) for state in chosen]
    return line.finish(panels, labels, key + " Dots: the data." * read)


def _leave_start_out_of_view(ax: Axes, mean: Floats, reach: Floats) -> None:
    """Before the data have pinned a state down, its band would flatten everything else."""
    usual = reach <= 10 * np.median(reach)
    if not usual.all():
        dots = [np.asarray(drawn.get_ydata()) for drawn in ax.lines]
        heights = np.concatenate([(mean - reach)[usual], (mean + reach)[usual], *dots])
        low, high = np.nanmin(heights), np.nanmax(heights)
        if low < high:
            ax.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))
