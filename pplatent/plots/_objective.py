"""The course of an optimisation."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pplatent._plotting import canvas

_NAMES = {"em": "log-likelihood", "map": "log posterior density", "vb": "ELBO"}


def objective(result: xr.DataTree | xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Plot the objective by iteration, for the start that won in `fit`, `em` or `kmeans`."""
    if isinstance(result, xr.DataTree) and "fit" in result.children:
        record, name = result["fit"].to_dataset(), _NAMES[result.attrs["method"]]
    elif isinstance(result, xr.DataTree | xr.Dataset) and "inertia" in result:
        record, name = xr.Dataset(result.data_vars), "inertia"
    else:
        raise ValueError(
            "`objective` needs a result of `fit` or `kmeans`. For a sampler's progress, use "
            "`arviz.plot_trace_dist`."
        )
    record = record.sortby("iteration") if "iteration" in record.indexes else record
    history, ax = record["objective"].values, canvas.axes(ax)
    marker = "o" if len(history) <= 60 else ""
    unit = "epoch" if "epoch" in record else "iteration"
    places = record[unit].values if unit == "epoch" else np.arange(len(history))
    ax.plot(places, history, color=canvas.ACCENT, marker=marker, markersize=4)
    if "held_out_objective" in record and record["n_held_out"] > 0:
        ax.plot(places, record["held_out_objective"].values, color=canvas.palette(2)[1])
        ax.legend(["fitted rows", "held-out rows, scaled to all"], frameon=False, fontsize="small")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False)
    canvas.label_axes(ax, unit, name)
    verdict = "Converged at" if record["converged"].item() else "Not converged; stopped at"
    key = [f"{verdict} {history[-1]:,.8g}."]
    key += ["At each plateau, training goes back to its best weights."] * (unit == "epoch")
    canvas.caption(ax, key)
    return ax
