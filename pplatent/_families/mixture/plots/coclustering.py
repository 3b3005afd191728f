"""The probabilities that rows share a component."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Rectangle

from pplatent._arguments import whole_number
from pplatent._families.mixture.coclustering import coclustered, mixture_and_draws
from pplatent._plotting import canvas

_SHADES = LinearSegmentedColormap.from_list("together", ["#ffffff", "#5aa5d2", "#004c7a"])
_OUTLINE = "#e69f00"  # shows against both ends of the shades
_MOST_NAMED = 40


def coclustering(result: xr.DataTree, *, max_rows: int = 1000, ax: Axes | None = None) -> Axes:
    """Plot how likely each pair of rows is to share a component, with the best partition boxed.

    Dark squares on a white ground mean a clear clustering. Shade outside a box shows rows that
    another grouping would join. Of a longer table, a random `max_rows` rows are drawn.
    """
    family, parameters = mixture_and_draws(result)
    rows = np.flatnonzero(family.table.informative)
    shown, omissions = canvas.thinned(rows, whole_number("max_rows", max_rows))
    own = family.with_table(family.table.take(shown, family.table.weights[shown]))
    found = coclustered(own, parameters)
    together, partition = found["together"].values, found["partition"].values
    groups, sizes = np.unique(partition, return_counts=True)
    members = partition[:, None] == groups
    ties = together @ members / sizes
    # Within a group, rows that lean to an earlier group come first, and to a later one last.
    order = np.lexsort([ties @ np.arange(len(groups)) / ties.sum(axis=1), partition])

    ax = canvas.axes(ax, 5.4, 6.2)
    image = ax.imshow(together[np.ix_(order, order)], _SHADES, vmin=0, vmax=1, gid="together")
    ends = sizes.cumsum() - 0.5
    for size, end in zip(sizes, ends, strict=True):
        corner = end - size, end - size
        box = Rectangle(corner, size, size, fill=False, ec=_OUTLINE, lw=1.4, clip_on=False)
        ax.add_patch(box).set_gid("group")
    for axis, turn in (ax.xaxis, 90), (ax.yaxis, 0):
        if len(shown) <= _MOST_NAMED:
            canvas.label_ticks(axis, family.table.row_labels[shown[order]], rotation=turn)
        else:
            axis.set_ticks(ends - sizes / 2, list(map(str, groups)))
    ax.spines[:].set_visible(False)
    canvas.label_axes(ax, "rows, by group", "rows, by group")
    canvas.colour_bar(ax, image, "probability of sharing a component")
    counts = "; ".join(f"{size:,}" for size in sizes)
    canvas.caption(ax, [f"Boxes: the best partition. Rows in each: {counts}.", *omissions])
    return ax
