"""What sets a mixture's components apart, column by column."""

import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from pplatent._families.mixture.tables import bounds, stored_components
from pplatent._numerics.arrays import Floats
from pplatent._plotting import canvas
from pplatent._plotting.arguments import chosen_columns

_MOST_IN_A_LEGEND, _NARROWEST_LABELLED = 8, 0.16

# By a column's place: its levels, and the draws (S, K, levels) or for numbers (S, K, 1).
type Columns = dict[int, tuple[list[Any], Floats]]


def profiles(
    result: xr.DataTree,
    features: Iterable[Any] | None = None,
    *,
    ci_prob: float = 0.89,
    max_features: int = 30,
    ax: Any = None,
) -> NDArray[Any]:
    """Plot each component's level probabilities as stacked bars, and its means as dots.

    Discrete columns get a panel for each component, with an interval at each border between two
    levels. Columns of numbers share one more, in which each is measured from its mean in its sd.

    Parameters
    ----------
    features, max_features
        The columns to show; by default, at most that many of those that differ most.
    ax
        One Axes for each panel.
    """
    family, parameters = stored_components(result, "plots.profiles")
    table, draws = family.table, family.layout.split(parameters)
    columns: Columns = {}
    for own in (emission.profile(draws) for emission in family.emissions):
        for d in np.unique(own.columns):
            at, is_numeric = np.flatnonzero(own.columns == d), own.columns.tolist().count(d) == 1
            values = own.values[..., at]
            if is_numeric:
                values = (values - table.summary.mean[d]) / table.summary.sd[d]
            columns[d] = [own.levels[i] for i in at], values
    gaps = np.array([[np.ptp(columns[d][1].mean(axis=0), axis=0).max()] for d in sorted(columns)])
    shown, remarks = chosen_columns(table.columns, gaps, features, max_features)
    discrete = {d: columns[d] for d in shown if len(columns[d][0]) > 1}
    numeric = {d: columns[d] for d in shown if d not in discrete}
    sizes = dict(zip(family.component_labels, family.sizes(parameters).mean(axis=0), strict=True))
    panels = _panels(ax, family.count, len(discrete), len(numeric))
    if discrete:
        _stack(panels[: family.count], discrete, table.columns, sizes, ci_prob)
    if numeric:
        _dots(panels[-1], numeric, table.columns, sizes, ci_prob)
    key = [f"Lines: {canvas.percent(ci_prob)} intervals."] * (len(parameters) > 1)
    if key := key + [text.replace("load most", "differ most") for text in remarks]:
        canvas.shared_caption(panels, [" ".join(key)], ax is None)
    return panels


def _panels(ax: Any, count: int, n_discrete: int, n_numeric: int) -> NDArray[Any]:
    if ax is not None:
        return canvas.given_panels(ax, count * bool(n_discrete) + bool(n_numeric), "panel")
    heights = [0.6 + 0.27 * n_discrete] * bool(n_discrete)
    heights += [0.7 + (0.15 + 0.07 * count) * n_numeric] * bool(n_numeric)
    figure = canvas.figure(1.2 + sum(heights), max(6.8, 3.4 + 1.7 * count * bool(n_discrete)))
    grid = figure.add_gridspec(len(heights), count, height_ratios=heights)
    places = [grid[0, k] for k in range(count * bool(n_discrete))] + [grid[-1, :]] * bool(n_numeric)
    return np.array([canvas.styled(figure.add_subplot(place)) for place in places])


def _shades(count: int) -> Floats:
    return np.asarray(colormaps["YlGnBu"](np.linspace(0.12, 0.88, count)))


def _stack(
    panels: NDArray[Any],
    columns: Columns,
    names: NDArray[Any],
    sizes: dict[Any, float],
    ci_prob: float,
) -> None:
    first = next(iter(columns.values()))[0]
    has_legend = len(first) <= _MOST_IN_A_LEGEND and all(
        own == first for own, _ in columns.values()
    )
    for k, (panel, (name, size)) in enumerate(zip(panels, sizes.items(), strict=True)):
        for place, (levels, draws) in enumerate(columns.values()):
            ends, widths = draws[:, k].cumsum(axis=1), draws[:, k].mean(axis=0)
            lefts, shades = ends.mean(axis=0) - widths, _shades(len(levels))
            panel.barh(place, widths, 0.78, lefts, color=shades, linewidth=0, gid="levels")
            heights = np.full(len(levels) - 1, place + 0.28 * (not has_legend))
            panel.hlines(
                heights, *bounds(ends[:, :-1], ci_prob), "#e69f00", lw=1.4, gid="intervals"
            )
            for level, left, width, shade in zip(levels, lefts, widths, shades, strict=True):
                if not has_legend and width > _NARROWEST_LABELLED:
                    ink = "white" if shade[:3].mean() < 0.55 else canvas.INK
                    style = {"ha": "center", "va": "center", "size": "x-small", "color": ink}
                    text, room = str(level), int(width * 26)
                    text = text if len(text) <= room else f"{text[: room - 1]}…"
                    panel.text(left + width / 2, place, text, parse_math=False, **style)
        panel.set(xlim=(0, 1), ylim=(len(columns) - 0.4, -0.6), xticks=[0, 0.5, 1])
        panel.xaxis.set_major_formatter(PercentFormatter(1))
        ticks = panel.get_xticklabels()  # turned inwards, or one panel's 100% meets the next 0%
        ticks[0].set_horizontalalignment("left")
        ticks[-1].set_horizontalalignment("right")
        title = f"{canvas.titled(name, 'component')} ({size:.0%})"
        panel.set_title(title, size="medium", parse_math=False, usetex=False)
        panel.spines["left"].set_visible(False)
        canvas.label_ticks(panel.yaxis, names[list(columns)])
        panel.tick_params(labelleft=k == 0)
    if has_legend:
        patches = [Patch(color=tuple(shade)) for shade in _shades(len(first))]
        labels = [canvas.short(level) for level in first]
        legend = panels[-1].legend(
            patches,
            labels,
            loc="upper left",
            bbox_to_anchor=(1.02, 1),
            frameon=False,
            fontsize="small",
        )
        for text in legend.get_texts():
            text.set(parse_math=False, usetex=False)
    else:
        _list_levels(panels[-1], [levels for levels, _ in columns.values()])


def _list_levels(ax: Axes, columns: list[list[Any]]) -> None:
    """Beside each bar, in its order, since a narrow level has no room for its name."""
    for place, levels in enumerate(columns):
        lines = textwrap.wrap(" | ".join(map(str, levels)), 34, max_lines=2, placeholder=" …")
        ax.annotate(
            "\n".join(lines),
            (1.03, place),
            xycoords=ax.get_yaxis_transform(),
            va="center",
            size="x-small",
            color=canvas.MUTED,
            parse_math=False,
            usetex=False,
            gid="level names",
        )


def _dots(
    ax: Axes, columns: Columns, names: NDArray[Any], sizes: dict[Any, float], ci_prob: float
) -> None:
    draws = np.concatenate([values for _, values in columns.values()], axis=-1)
    offsets = 0.6 * ((np.arange(len(sizes)) + 0.5) / len(sizes) - 0.5)
    labels = [f"{canvas.short(name)} ({size:.0%})" for name, size in sizes.items()]
    for k, colour in enumerate(map(tuple, canvas.palette(len(sizes)))):
        places, label = np.arange(len(columns)) + offsets[k], labels[k]
        ax.hlines(places, *bounds(draws[:, k], ci_prob), color=colour, lw=1.2, gid="intervals")
        ax.plot(
            draws[:, k].mean(axis=0), places, "o", color=colour, ms=4.5, label=label, gid="means"
        )
    ax.axvline(0, color=canvas.MUTED, linewidth=0.7)
    ax.set(ylim=(len(columns) - 0.5, -0.5), xlabel="component's mean, standardised")
    ax.set_yticks(np.arange(len(columns) - 1) + 0.5, minor=True)
    ax.grid(axis="y", which="minor", color=canvas.PALE, linewidth=0.5)
    ax.tick_params(axis="y", which="minor", length=0)
    canvas.label_ticks(ax.yaxis, names[list(columns)])
    where: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
    canvas.plain_legend(ax, title="component", fontsize="small", title_fontsize="small", **where)
