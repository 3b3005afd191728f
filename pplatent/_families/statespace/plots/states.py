"""The states over time, and a structural model's parts."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from numpy.typing import NDArray

from pplatent._families.statespace.plots.timeline import Timeline, draw_band, draw_dots
from pplatent._numerics.arrays import Floats
from pplatent._plotting import canvas
from pplatent._plotting.arguments import half_width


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
        Names or positions; by default the first six, without a season's lags.
    data, series
        New rows, as for `latents`; and which one to show, if there are several.
    filtered
        Whether each step knows only the steps so far.
    ci_prob
        The band is the normal interval of this probability with the posterior's mean and sd.
    ax
        One Axes for each panel.
    """
    width, line = half_width(ci_prob), Timeline(result, data, series, "states")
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


def decomposition(
    result: xr.DataTree,
    *,
    data: Any = None,
    series: int = 0,
    ci_prob: float = 0.89,
    ax: Any = None,
) -> NDArray[Any]:
    """Plot a structural model's data and fit over its parts. Returns an array of Axes.

    The parts are the level; the slope, season and regression if there are any; and the noise that
    is left. All but the slope add up to the data. The arguments are those of `states`.
    """
    width, line = half_width(ci_prob), Timeline(result, data, series, "decomposition")
    family = line.family
    if family.name != "structural":
        raise ValueError(
            f"`plots.decomposition` needs a result of `structural`, not of `{family.name}`. Use "
            "`plots.states`."
        )
    found = family.latents(line.parameters, False).isel(time=line.steps)
    parts = {
        line.state_label(s): (found["states"].values[:, s], found["states_sd"].values[:, s])
        for s in line.states(None)
    }
    if family.exog.size:
        draws = family.layout.split(family.affordable(line.parameters))["coefficients"]
        known, mean = family.exog[line.steps], draws.mean(axis=0)
        root = np.linalg.qr(draws - mean, "r") / np.sqrt(len(draws))
        parts["regression"] = known @ mean, np.linalg.norm(known @ root.T, axis=1)
    fit = np.sum([mean for name, (mean, _) in parts.items() if name != "slope"], axis=0)
    panels = line.panels(ax, len(parts) + 2, f"of the data, {', '.join(parts)} and noise")
    draw_dots(panels[0], line.times, line.values[:, 0])
    panels[0].plot(line.times, fit, color=canvas.ACCENT, linewidth=0.9, gid="mean")
    for panel, (mean, sd) in zip(panels[1:], parts.values(), strict=False):
        draw_band(panel, line.times, mean, width * sd)
    draw_dots(panels[-1], line.times, line.values[:, 0] - fit)
    panels[-1].axhline(0, color=canvas.MUTED, linewidth=0.7)
    key = f"Top: the data, and the sum of the parts. Bands: {canvas.percent(ci_prob)}."
    return line.finish(panels, [family.table.columns[0], *parts, "noise"], key)
