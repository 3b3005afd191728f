"""Colours for rows, from a label or a number for each."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.lines import Line2D

from pplatent._arguments import quoted
from pplatent._data.reading import in_order_of_rows
from pplatent._data.table import Table
from pplatent._numerics.arrays import Floats
from pplatent._plotting import canvas

_MOST_GROUPS = 20
_UNLABELLED = to_rgb("#b4bac2")


def read_groups(groups: Any, table: Table) -> pd.Series:
    """A value for each of the table's rows. A Series is matched by its index."""
    if np.ndim(groups) != 1:
        raise ValueError('`groups` must hold one value for each row, such as data["species"].')
    groups = in_order_of_rows("groups", groups, table.row_labels)
    series = pd.Series(groups, name=getattr(groups, "name", None))
    if len(series) != len(table.values):
        raise ValueError(
            f"`groups` has {len(series):,} values, for {canvas.rows(len(table.values))}."
        )
    if series.nunique() > _MOST_GROUPS and not pd.api.types.is_numeric_dtype(series):
        raise ValueError(
            f"`groups` has more than {_MOST_GROUPS} labels, too many to tell apart by colour: "
            f"{quoted(series.unique(), 3)}. Merge some."
        )
    return series


def colour_rows(ax: Axes, groups: pd.Series) -> Floats:
    """RGB colours (N, 3), whose key is added to the plot."""
    title = "" if groups.name is None else canvas.short(groups.name)
    if groups.nunique() > _MOST_GROUPS:
        values = groups.to_numpy(float, na_value=np.nan)
        finite = np.isfinite(values)
        scale = ScalarMappable(Normalize(values[finite].min(), values[finite].max()), "viridis")
        canvas.colour_bar(ax, scale, title)
        return np.where(finite[:, None], scale.to_rgba(values)[:, :3], _UNLABELLED)
    levels = pd.Categorical(groups).remove_unused_categories()
    colours = np.vstack([canvas.palette(len(levels.categories)), _UNLABELLED])
    names = [canvas.short(name) for name in levels.categories] + ["missing"] * groups.hasnans
    dots = [Line2D([], [], ls="", marker="o", color=tuple(c), ms=5) for c in colours[: len(names)]]
    legend = ax.legend(
        dots,
        names,
        title=title,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
        title_fontsize="small",
        handletextpad=0.1,
    )
    for text in [legend.get_title(), *legend.get_texts()]:
        text.set(parse_math=False, usetex=False)
    return colours[levels.codes]
