"""Rows as dots in a latent plane, or along one latent axis."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb

from pplatent._numerics.arrays import Floats
from pplatent._plotting import canvas
from pplatent._plotting.groups import colour_rows

_ROWS_WITH_BARS = 25


class Cloud(NamedTuple):
    """Scores (N, 1 or 2) on the named `components`, and their standard deviations if known."""

    components: list[int]
    names: list[str]
    points: Floats
    sds: Floats | None
    weights: Floats
    groups: pd.Series | None
    remarks: list[str]


def draw_rows(ax: Axes, cloud: Cloud, faint: bool) -> list[str]:
    """Returns the key to the marks that were used."""
    points, size, names = cloud.points, len(cloud.points), cloud.names
    ax.axvline(0, color=canvas.PALE, linewidth=0.8, zorder=0)
    if len(names) == 1:
        ranks = (points[:, 0].argsort().argsort() + 0.5) / size
        points, names = np.column_stack([points, ranks]), [*names, "share of rows below"]
    else:
        ax.axhline(0, color=canvas.PALE, linewidth=0.8, zorder=0)
        ax.set_aspect("equal", "datalim")
    colours = np.tile(to_rgb(canvas.ACCENT), (size, 1))
    if cloud.groups is not None:
        colours = colour_rows(ax, cloud.groups)
    areas = np.clip(8000 / size, 7, 22) * np.clip(cloud.weights / cloud.weights.mean(), 0.1, 20)
    alpha = (0.8 if size < 1000 or cloud.groups is not None else 0.5) * (0.55 if faint else 1)
    ax.scatter(points[:, 0], points[:, 1], areas, colours, alpha=alpha, linewidths=0, gid="rows")
    canvas.label_axes(ax, *names)
    if cloud.sds is None:
        return []
    few = canvas.thinned(np.arange(size), _ROWS_WITH_BARS)[0]
    steps = cloud.sds[few, :, None] * np.eye(2)[: len(cloud.names)]
    ends = np.stack([points[few, None] - steps, points[few, None] + steps], axis=2)
    bars = LineCollection(list(ends.reshape(-1, 2, 2)), colors=canvas.INK, linewidths=0.7)
    bars.set(alpha=0.7, gid="bars")
    ax.add_collection(bars)
    whose = "each row" if len(few) == size else f"{len(few)} random rows"
    return [f"Bars: one posterior standard deviation each way, for {whose}."]
