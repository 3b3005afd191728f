"""A series shaded by regime, and the moves between regimes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from numpy.typing import NDArray

from pplatent._data.table import COMPONENT
from pplatent._families.mixture.markov.family import HiddenMarkovFamily
from pplatent._families.mixture.markov.regimes import markov_subject
from pplatent._families.mixture.markov.simulation import TRANSITION
from pplatent._families.mixture.tables import bounds
from pplatent._numerics.arrays import Floats
from pplatent._plotting import canvas
from pplatent._series.plots.timeline import Timeline, draw_dots

_MOST_BANDS, _MOST_JOINED, _MOST_WRITTEN = 2000, 1000, 8


class _RegimeTimeline(Timeline):
    family: HiddenMarkovFamily
    subject = staticmethod(markov_subject)


def regimes(
    result: xr.DataTree,
    features: Iterable[Any] | None = None,
    *,
    data: Any = None,
    series: int = 0,
    filtered: bool = False,
    ax: Any = None,
) -> NDArray[Any]:
    """Plot a series shaded by regime, over a panel of the regimes' probabilities.

    Returns an array of Axes: one for each column, and then that panel.

    Parameters
    ----------
    result
        Of `sample` or `fit` on `hidden_markov`.
    features
        The names of the columns to show; by default, the first six.
    data, series
        New rows, as for `latents`; and which one to show, if there are several.
    filtered
        Whether each step knows only the steps so far.
    ax
        One Axes for each panel.
    """
    line = _RegimeTimeline(result, data, series, "regimes")
    family, columns = line.family, line.columns(features)
    found = family.latents(line.parameters, False).isel(time=line.steps)
    chances = found["filtered" if filtered else "membership"].values
    path = found.indexes["component"].get_indexer(found["path"].values)
    likeliest = chances.argmax(axis=1) if filtered else path
    edges, (chances, shown) = _in_bands(line.times, chances, np.eye(family.count)[likeliest])
    panels, colours = (
        line.panels(ax, len(columns) + 1, "column, and one more"),
        canvas.palette(family.count),
    )
    for panel, column in zip(panels, columns, strict=False):
        _stack(panel, edges, shown, colours, 0.25)
        values = family.table.values[line.steps, column]
        if levels := family.levels[column]:
            canvas.label_ticks(panel.yaxis, levels)
        elif len(values) <= _MOST_JOINED:
            panel.plot(line.times, values, color=canvas.INK, linewidth=0.5, alpha=0.6)
        draw_dots(panel, line.times, values)
    _stack(panels[-1], edges, chances, colours, 0.8)
    panels[-1].set(ylim=(0, 1), xlim=edges[[0, -1]])
    names = [canvas.titled(name, "regime") for name in family.coords[COMPONENT]]
    legend = panels[0].legend(
        [Patch(color=colour, alpha=0.6, lw=0) for colour in colours],
        names,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=min(len(names), 6 if max(map(len, names)) < 10 else 3),
        frameon=False,
        fontsize="small",
    )
    for text in legend.get_texts():
        text.set(parse_math=False, usetex=False)
    key = (
        "Shading: the likeliest regime, given the steps so far."
        if filtered
        else "Shading: the most probable path of regimes."
    )
    return line.finish(panels, [*family.table.columns[columns], "probability"], key)


def _in_bands(times: NDArray[Any], *shares: Floats) -> tuple[NDArray[Any], list[Floats]]:
    """Edges midway between the steps, and the shares' means between them, if steps must merge."""
    times = times.astype("M8[us]" if times.dtype.kind == "M" else float)
    halves = np.diff(times) / 2 if len(times) > 1 else np.ones(1, (times - times).dtype)
    edges = np.r_[times[:1] - halves[0], times + np.r_[halves, halves[-1:]][: len(times)]]
    cuts = np.linspace(0, len(times), min(len(times), _MOST_BANDS) + 1).astype(int)
    return edges[cuts], [np.add.reduceat(own, cuts[:-1]) / np.diff(cuts)[:, None] for own in shares]


def _stack(ax: Axes, edges: NDArray[Any], shares: Floats, colours: Floats, alpha: float) -> None:
    heights = np.c_[np.zeros(len(edges)), np.r_[shares, shares[-1:]].cumsum(axis=1)].T
    for k, colour in enumerate(colours):
        shade = ax.fill_between(
            edges, heights[k], heights[k + 1], step="post", transform=ax.get_xaxis_transform()
        )
        shade.set(color=tuple(colour), alpha=alpha, linewidth=0, zorder=0, gid=f"regime {k}")


def transitions(result: xr.DataTree, *, ci_prob: float = 0.89, ax: Axes | None = None) -> Axes:
    """Plot a hidden Markov model's transition probabilities, with their intervals, as a grid."""
    family, parameters = markov_subject(result, None, "plots.transitions")
    draws, names = family.layout.split(parameters[:])[TRANSITION], family.coords[COMPONENT]
    mean, (lower, upper), ax = draws.mean(axis=0), bounds(draws, ci_prob), canvas.axes(ax, 4.6, 5.6)
    image = ax.imshow(mean, cmap="Blues", vmin=0, vmax=1, gid="transition")
    is_written = len(names) <= _MOST_WRITTEN
    for i, j in np.ndindex(mean.shape if is_written else (0, 0)):
        interval = f"\n{lower[i, j]:.2f} to {upper[i, j]:.2f}" * (len(draws) > 1)
        colour, size = "white" if mean[i, j] > 0.55 else canvas.INK, min(10, 40 / len(names))
        ax.text(j, i, f"{mean[i, j]:.2f}{interval}", ha="center", va="center", c=colour, size=size)
    for axis in (ax.xaxis, ax.yaxis):
        canvas.label_ticks(axis, names)
    ax.spines[:].set_visible(False)
    canvas.label_axes(ax, "to regime", "from regime")
    canvas.colour_bar(ax, image, "probability in one step")
    if is_written and len(draws) > 1:
        canvas.caption(ax, [f"Posterior means, with {canvas.percent(ci_prob)} intervals."])
    return ax
