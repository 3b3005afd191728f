"""The look that all plots share. Nothing here changes matplotlib's global settings."""

from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap, hsv_to_rgb, to_rgba_array
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pplatent._numerics.arrays import Floats, Ints

INK = "#22262b"
MUTED = "#6b7280"
PALE = "#d9dde3"
ACCENT = "#0072b2"
ALARM = "#b3261e"
DIVERGING = LinearSegmentedColormap.from_list(
    "pplatent", ["#9c3d00", "#e8955a", "#fafafa", "#5aa5d2", "#004c7a"]
).with_extremes(bad=PALE)

# Okabe and Ito's colours, which stay distinct under colour blindness, without yellow and black.
_COLOURS = [ACCENT, "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"]
_LONGEST_NAME = 32
_GOLDEN_TURN = (5**0.5 - 1) / 2


def axes(ax: Axes | None, height: float = 4.6, width: float = 6.8) -> Axes:
    """The caller's axes, styled as they are, or new ones."""
    if ax is not None:
        if not isinstance(ax, Axes):
            raise TypeError(f"`ax` must be one matplotlib Axes, not {type(ax).__name__}.")
        return ax
    return styled(figure(height, width).add_subplot())


def figure(height: float, width: float = 6.8) -> Figure:
    return plt.figure(figsize=(width, height), layout="constrained")


def given_panels(ax: Any, count: int, each: str, remedy: str = "") -> NDArray[Any]:
    panels = np.ravel(np.asarray(ax, object))
    if len(panels) != count or not all(isinstance(panel, Axes) for panel in panels):
        raise TypeError(f"`ax` must hold {count} matplotlib Axes, one for each {each}.{remedy}")
    return panels


def styled(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(MUTED)
    ax.tick_params(color=MUTED, labelsize="small")
    return ax


def palette(count: int) -> Floats:
    """Distinct RGB colours (count, 3)."""
    if count <= len(_COLOURS):
        return to_rgba_array(_COLOURS[:count])[:, :3]
    steps = np.arange(count)
    hues = (0.57 + _GOLDEN_TURN * steps) % 1
    return hsv_to_rgb(np.column_stack([hues, np.full(count, 0.75), 0.85 - 0.22 * (steps % 2)]))


def label_axes(ax: Axes, x: Any, y: Any) -> None:
    """Users' names are shown as typed, never read as TeX."""
    ax.set_xlabel(str(x), parse_math=False, usetex=False)
    ax.set_ylabel(str(y), parse_math=False, usetex=False)


def short(name: Any) -> str:
    """A question's whole text, as a column's name, would leave no room for the plot."""
    text, half = str(name), _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[:half]}…{text[1 - half :]}"


def titled(label: Any, noun: str) -> str:
    """A component's name, or its number after the noun."""
    return short(label) if isinstance(label, str) else f"{noun} {label}"


def plain_legend(ax: Axes, **style: Any) -> None:
    """Of the labelled lines, with users' names as typed, even if they begin with an underscore."""
    lines = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
    legend = ax.legend(lines, [str(line.get_label()) for line in lines], frameon=False, **style)
    for text in legend.get_texts():
        text.set(parse_math=False, usetex=False)


def label_ticks(axis: Axis, names: Iterable[Any], **style: Any) -> None:
    labels = [short(name) for name in names]
    axis.set_ticks(range(len(labels)), labels, parse_math=False, usetex=False, **style)
    axis.set_tick_params(length=0)


def colour_bar(ax: Axes, coloured: Any, label: str) -> None:
    bar = ax.figure.colorbar(coloured, ax=ax, shrink=0.6, aspect=25)
    bar.set_label(label, size="small", parse_math=False, usetex=False)
    bar.ax.tick_params(color=MUTED, labelsize="small")
    bar.ax.spines[:].set_visible(False)


def thinned(positions: Ints, most: int) -> tuple[Ints, list[str]]:
    """At most that many of the rows, the same in every call, and what to say about it."""
    if len(positions) <= most:
        return positions, []
    # A fixed stride could fall in step with the order of the rows.
    chosen = np.sort(np.random.default_rng(0).choice(positions, most, replace=False))
    return chosen, [f"Showing a random {most:,} of {rows(len(positions))}."]


def caption(ax: Axes, lines: list[str]) -> None:
    """Small print under the horizontal axis, which leaves the title to the user."""
    ax.annotate(
        "\n".join(lines),
        (0.5, 0),
        (0, -6),
        xycoords=ax.xaxis.label,
        textcoords="offset points",
        ha="center",
        va="top",
        color=MUTED,
        fontsize="small",
        parse_math=False,
        usetex=False,
        gid="caption",
    )


def shared_caption(panels: NDArray[Any], lines: list[str], owns_figure: bool) -> None:
    """Under one of several panels in a row, a wide caption would push the others aside."""
    if owns_figure:
        panels[0].figure.supxlabel("\n".join(lines), color=MUTED, size="small", gid="caption")
    else:
        caption(panels[len(panels) // 2], lines)


def ellipses(means: Floats, covariances: Floats, radius: float) -> Floats:
    """Closed curves (..., points, 2) at a Mahalanobis distance of `radius`; flat if singular."""
    angles = np.linspace(0, 2 * np.pi, 121)
    sd = np.sqrt(np.maximum(np.diagonal(covariances, axis1=-2, axis2=-1), 0))
    correlation = covariances[..., 0, 1] / np.maximum(sd.prod(axis=-1), 1e-300)
    lag = np.arccos(np.clip(correlation, -1, 1))[..., None]
    unit = np.stack(np.broadcast_arrays(np.cos(angles), np.cos(angles - lag)), axis=-1)
    return means[..., None, :] + radius * sd[..., None, :] * unit


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def rows(count: int | np.integer) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"
