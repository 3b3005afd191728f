"""Two states against each other, with their uncertainty."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from pplatent._arguments import number_between, quoted, whole_number
from pplatent._families.statespace.plots.timeline import StateTimeline
from pplatent._families.statespace.series_queries import state_covariances
from pplatent._plotting import canvas
from pplatent._series.plots.timeline import draw_dots


def track(
    result: xr.DataTree,
    states: Iterable[Any] | None = None,
    *,
    data: Any = None,
    series: int = 0,
    filtered: bool = False,
    mass: float = 0.89,
    ellipses: int = 25,
    ax: Axes | None = None,
) -> Axes:
    """Plot the path of two states in their plane, with ellipses along it.

    If two columns are nothing but these states and noise, their readings are drawn too.

    Parameters
    ----------
    result, data, series, filtered
        As for `states`.
    states
        Two names or positions. By default they are the first two that columns read directly, or
        else the first two.
    mass
        The probability that an ellipse holds, of a normal with the posterior's covariance.
    ellipses
        At how many evenly spaced steps to draw one.
    """
    radius = np.sqrt(-2 * np.log1p(-number_between("mass", mass, 0, 1)))
    count, line = (
        whole_number("ellipses", ellipses, 0),
        StateTimeline(result, data, series, "track"),
    )
    pair = _two_states(line, states)
    moments = line.family.latents(line.parameters, False)
    means = moments["filtered" if filtered else "states"].values[line.steps, pair]
    covs = state_covariances(result, data, progressbar=False)["filtered_cov" if filtered else "cov"]
    steps = np.unique(np.linspace(len(means) - 1, 0, min(count, len(means))).round().astype(int))
    outlines = canvas.ellipses(
        means[steps], covs.values[line.steps][np.ix_(steps, pair, pair)], radius
    )
    ax = canvas.axes(ax, 5.2)
    key = [f"{'Filtered' if filtered else 'Smoothed'} path, from the open circle."]
    key += [f"Ellipses hold {canvas.percent(mass)}."] * bool(count)
    columns = [column for s in pair if (column := line.column_reading(s)) is not None]
    if len(columns) == 2:
        draw_dots(ax, *line.values[:, columns].T)
        key.append("Dots: the readings.")
        sd = line.family.scales.column[columns]
        if sd.max() < 10 * sd.min():  # they may well be distances in one unit
            ax.set_aspect("equal", "datalim")
    shaded = PolyCollection(list(outlines), facecolors=(canvas.MUTED, 0.12), gid="ellipses")
    shaded.set(edgecolor=(canvas.MUTED, 0.6), linewidth=0.6, zorder=1)
    ax.add_collection(shaded, autolim=False)
    if count:  # the ellipse of a wide start would flatten everything else
        sizes = np.ptp(outlines, axis=1)
        usual = (sizes <= 20 * np.median(sizes, axis=0)).all(axis=1)
        ax.update_datalim(outlines[usual].reshape(-1, 2))
    ax.plot(*means.T, color=canvas.ACCENT, linewidth=1.2, gid="mean")
    ax.plot(*means[0], "o", color=canvas.ACCENT, markerfacecolor="white", markersize=5)
    canvas.label_axes(ax, *map(line.state_label, pair))
    canvas.caption(ax, [" ".join(key), *line.remarks])
    return ax


def _two_states(line: StateTimeline, states: Any) -> list[int]:
    names = line.family.state_names
    if states is None:
        read = [s for s in range(len(names)) if line.column_reading(s) is not None]
        pair = read[:2] if len(read) > 1 else list(range(len(names)))[:2]
    else:
        pair = line.states(states)
    if len(pair) != 2:
        raise ValueError(
            f"A track needs two different `states`, and the model has {quoted(names)}. Use "
            "`plots.states` for any other number."
        )
    return pair
