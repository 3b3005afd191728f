"""Samplers' speeds, side by side."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from pplatent._plotting import canvas
from pplatent.plots._comparison import all_runs


def efficiency(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot each method's effective draws per CPU second, on a log scale, in the table's order.

    `table` is from `compare_samplers`. A method that has not converged, is biased or disagrees
    with NUTS has a hollow mark and says so; one that failed has no mark.
    """
    runs, speeds = all_runs(table), table["ess_per_second"].to_numpy(float)
    ax = canvas.axes(ax, height=1.1 + 0.4 * len(runs))
    yardstick = (table["ess_per_second"] / table["ratio_to_nuts"]).dropna().to_numpy()[:1]
    shown = np.concatenate([speeds[speeds > 0], yardstick])
    low, high = np.log10([shown.min(), shown.max()]) if len(shown) else (1.0, 1.0)
    left, right = 10 ** np.floor(low - 0.1), 10 ** np.ceil(high + 0.1)
    ax.set(xscale="log", xlim=(left, right), ylim=(len(runs) - 0.4, -0.6))
    for speed in yardstick:
        ax.axvline(speed, color=canvas.MUTED, linewidth=0.8, linestyle=":", gid="yardstick")
    for row, (run, speed) in enumerate(zip(runs, speeds, strict=True)):
        ax.axhline(row, color=canvas.PALE, linewidth=0.8, zorder=0)
        if speed > 0:
            ax.plot([left, speed], [row, row], **run.style)
            face = "white" if run.flaw else run.colour
            ax.plot(speed, row, "o", color=run.colour, mfc=face, ms=8, mew=1.5, gid=f"speed {row}")
        ax.annotate(
            run.flaw or (f"{speed:,.0f}" if speed >= 100 else f"{speed:.2g}"),
            (1, row),
            (6, 0),
            xycoords=ax.get_yaxis_transform(),
            textcoords="offset points",
            va="center",
            color=canvas.ALARM if run.flaw else canvas.INK,
            fontsize="small",
            gid=f"verdict {row}",
        )
    ax.set_yticks(range(len(runs)), [run.label for run in runs], parse_math=False, usetex=False)
    ax.tick_params(axis="y", length=0)
    ax.xaxis.set_major_formatter("{x:,.10g}")
    ax.xaxis.set_minor_locator(NullLocator())
    canvas.label_axes(ax, "smallest bulk ESS per CPU second", "")
    notes = ["The dotted line is NUTS."] * len(yardstick)
    if any(run.flaw and run.result is not None for run in runs):
        notes.append("Do not use the draws behind a hollow mark.")
    canvas.caption(ax, [" ".join(notes)])
    return ax
