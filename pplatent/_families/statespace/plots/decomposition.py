"""A structural model's parts, each in a panel."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from numpy.typing import NDArray

from pplatent._arguments import number_between, quoted
from pplatent._families.statespace.decomposition import parts_summary, structural_only
from pplatent._families.statespace.plots.timeline import StateTimeline
from pplatent._numerics.arrays import Floats
from pplatent._plotting import canvas
from pplatent._plotting.arguments import half_width, listed
from pplatent._series.plots.timeline import (
    draw_band,
    draw_dots,
    draw_interval,
    is_solid,
)

_SLOPE = "slope"
_MOST_PARTS, _PERIODS_IN_AN_INSET = 10, 3


def decomposition(
    result: xr.DataTree,
    parts: Iterable[Any] | None = None,
    *,
    data: Any = None,
    series: int = 0,
    ci_prob: float = 0.89,
    ax: Any = None,
) -> NDArray[Any]:
    """Plot a structural model's data and fit over the parts of `decompose`, and the noise left.

    `parts` names those to show; by default, the first ten, and any slope under the trend. A season
    that repeats too often to be seen has its last three periods in an inset. The other arguments
    are those of `states`. Returns an array of Axes.
    """
    share, line = (
        number_between("ci_prob", ci_prob, 0, 1),
        StateTimeline(result, data, series, "decomposition"),
    )
    family = structural_only(line.family, "plots.decomposition")
    found = parts_summary(family, result, line.parameters, (1 - share) / 2, False).isel(
        time=line.steps
    )
    every, fit = found["part"].values.tolist(), found["mean"].values.sum(axis=1)
    names = every[:_MOST_PARTS] if parts is None else list(map(str, listed(parts)))
    if not set(names) <= set(every):
        raise ValueError(f"`parts` must be chosen from {quoted(every)}, not {parts!r}.")
    if len(names) < len(every):
        line.remarks.append(f"Showing {len(names)} of {len(every):,} parts; see `parts`.")
    noise = ["noise"] * ("obs_variance" in family.parameters)
    if parts is None and "slope" in family.state_names:
        names.insert(1, _SLOPE)
    panels = line.panels(ax, 1 + len(names + noise), f"of the data, {', '.join(names + noise)}")
    draw_dots(panels[0], line.times, line.values[:, 0])
    draw_interval(panels[0], line.times, fit, None, None)
    periods = {part.name: part.period for part in family.parts}
    for panel, name in zip(panels[1:], names, strict=False):
        if name not in every:
            states = family.latents(line.parameters, False).isel(time=line.steps).sel(state=name)
            draw_band(
                panel,
                line.times,
                states["states"].values,
                half_width(share) * states["states_sd"].values,
            )
            continue
        curves = [found[key].sel(part=name).values for key in ("mean", "lower", "upper")]
        draw_interval(panel, line.times, *curves)
        if periods.get(name) and is_solid(curves[0]):
            _inset(panel, round(_PERIODS_IN_AN_INSET * periods[name]), line, curves)
    if noise:
        draw_dots(panels[-1], line.times, line.values[:, 0] - fit)
        panels[-1].axhline(0, color=canvas.MUTED, linewidth=0.7)
    key = f"Top: the data, and the sum of the parts. Bands: {canvas.percent(share)}."
    return line.finish(panels, [family.table.columns[0], *names, *noise], key)


def _inset(panel: Axes, steps: int, line: StateTimeline, curves: list[Floats]) -> None:
    inset = panel.inset_axes((0.78, 0.0, 0.22, 1.0), xticks=[], sharey=panel)
    inset.tick_params(left=False, labelleft=False)
    inset.spines[:].set_color(canvas.MUTED)
    draw_interval(inset, np.arange(steps), *(curve[-steps:] for curve in curves))
    line.remarks.append(f"Inset: the last {steps} steps.")
