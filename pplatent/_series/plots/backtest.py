"""A backtest's errors and coverage, by horizon."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray
from scipy.stats import binom

from pplatent._arguments import quoted
from pplatent._data.table import FEATURE
from pplatent._plotting import canvas

_ERRORS = {"rmse": "RMSE", "mae": "MAE", "crps": "CRPS"}


def backtest(table: pd.DataFrame, *, feature: Any = None, ax: Any = None) -> NDArray[Any]:
    """Plot the errors and the coverage from `backtest`, by horizon. Returns two Axes.

    `feature` names the column to show, if there are several; by default it is the first.
    """
    if not (isinstance(table, pd.DataFrame) and {*_ERRORS, "coverage", "n"} <= set(table.columns)):
        raise TypeError(
            "`plots.backtest` takes the table from `pplatent.backtest(model, horizon)`."
        )
    share, remarks = table.attrs.get("ci_prob", 0.89), []
    if FEATURE in table.index.names:
        names = table.index.unique(FEATURE)
        if (feature := names[0] if feature is None else feature) not in names:
            raise ValueError(f"`feature` must be one of {quoted(names)}, not {feature!r}.")
        table, remarks = table.xs(feature, level=FEATURE), [f"Showing {canvas.short(feature)}."]
    if ax is None:
        panels = np.array(
            [*map(canvas.styled, canvas.figure(4.8).subplots(2, sharex=True))], object
        )
    else:
        panels = canvas.given_panels(ax, 2, "of the errors and the coverage")
    errors, coverage = panels
    for (name, label), colour in zip(_ERRORS.items(), canvas.palette(3), strict=True):
        errors.plot(table.index, table[name], "o-", ms=3, color=colour, label=label, gid=name)
    errors.set_ylim(bottom=0)
    errors.legend(frameon=False, ncols=3, fontsize="small", loc="lower right")
    counts = table["n"].clip(lower=1).to_numpy()
    chance = binom.interval(0.95, counts, share) / counts
    coverage.fill_between(table.index, *chance, color=canvas.PALE, lw=0, step="mid")
    coverage.axhline(share, color=canvas.MUTED, linewidth=0.7)
    coverage.plot(table.index, table["coverage"], "o", ms=4, color=canvas.ACCENT, gid="coverage")
    coverage.set_ylim(-0.04, 1.04)
    coverage.yaxis.set_major_formatter(PercentFormatter(1))
    coverage.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    canvas.label_axes(errors, "", "error")
    canvas.label_axes(coverage, "steps ahead", "coverage")
    key = f"Grey: how far the coverage of true {canvas.percent(share)} intervals strays by chance."
    canvas.caption(coverage, [key, *remarks])
    return panels
