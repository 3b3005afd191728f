"""A forecast as a fan of intervals."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from numpy.typing import NDArray

from pplatent._arguments import number_between, whole_number
from pplatent._data.mixed import CATEGORY
from pplatent._data.table import FEATURE
from pplatent._numerics.arrays import Floats
from pplatent._plotting import canvas
from pplatent._plotting.arguments import listed
from pplatent._series import forecasts as queries
from pplatent._series.plots.timeline import Timeline, draw_dots, usual_history

_AREAS = "For labels, the area of a circle is the probability."


def forecast(
    result: xr.DataTree,
    steps: int,
    exog: Any = None,
    *,
    features: Iterable[Any] | None = None,
    data: Any = None,
    series: int = 0,
    history: int | None = None,
    ci_prob: float | Iterable[float] = (0.5, 0.8, 0.95),
    ax: Any = None,
) -> NDArray[Any]:
    """Plot the end of the data and the fan of its forecast, in a panel for each column.

    Returns an array of Axes.

    Parameters
    ----------
    result, steps, exog, data
        As for `pplatent.forecast`.
    features
        The names of the columns to show; by default, the first six.
    series
        Which one to show, if there are several.
    history
        How many past steps to show; by default five times `steps`, and at least 100.
    ci_prob
        The probability of each of the fan's equal-tailed intervals.
    ax
        One Axes for each panel.
    """
    line, steps = Timeline(result, data, series, "forecast"), whole_number("steps", steps)
    shares = sorted({number_between("ci_prob", share, 0, 1) for share in listed(ci_prob)})
    if not shares:
        raise ValueError("`ci_prob` must hold at least one probability.")
    history = usual_history(steps) if history is None else whole_number("history", history)
    columns, own = line.columns(features), slice(series * steps, (series + 1) * steps)
    fan = [
        queries.forecast(result, steps, exog, data=data, ci_prob=share, progressbar=False).isel(
            time=own
        )
        for share in shares
    ]
    past, ahead = line.times[-history:], line.places(fan[0]["time"].values, len(line.times))
    panels = line.panels(ax, len(columns), "column")
    for panel, column in zip(panels, columns, strict=True):
        levels = line.family.levels[column]
        if any(isinstance(own, str) for own in levels):
            draw_dots(panel, past, line.family.table.values[line.steps, column][-history:])
            is_own = fan[0][f"{CATEGORY}_{FEATURE}"] == line.family.table.columns[column]
            _draw_chances(panel, ahead, fan[0]["probability"].values[:, is_own], levels)
            line.remarks += [_AREAS] * (_AREAS not in line.remarks)
            continue
        panel.plot(past, line.values[-history:, column], color=canvas.MUTED, linewidth=0.6)
        draw_dots(panel, past, line.values[-history:, column])
        for share, band in zip(shares, fan, strict=True):
            bounds = (band[side].values[:, column] for side in ("lower", "upper"))
            # One step has no area, so it is drawn by its edge.
            shade = panel.fill_between(ahead, *bounds, color=canvas.ACCENT, lw=8 * (steps == 1))
            shade.set(alpha=0.18, gid=f"band {share:g}")
        mean, marker = fan[0]["mean"].values[:, column], "o" * (steps == 1)
        panel.plot(ahead, mean, color=canvas.ACCENT, linewidth=1.2, marker=marker, gid="mean")
    key = f"Forecast: the mean, with {', '.join(map(canvas.percent, shares))} intervals."
    if len(line.parameters) == 1 and line.family.parameters:
        line.remarks.append("A point fit leaves out the uncertainty of the parameters.")
    return line.finish(panels, list(line.family.table.columns[columns]), key)


def _draw_chances(ax: Axes, times: NDArray[Any], chances: Floats, levels: Sequence[Any]) -> None:
    across, up = np.meshgrid(times, np.arange(len(levels)), indexing="ij")
    ax.scatter(across, up, 120 * chances, color=canvas.ACCENT, alpha=0.5, lw=0, gid="chances")
    canvas.label_ticks(ax.yaxis, levels)
    ax.set_ylim(-0.5, len(levels) - 0.5)
