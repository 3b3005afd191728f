"""How fast each sampler forgets where it was."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.signal import correlate

from pplatent._arguments import whole_number
from pplatent._numerics.arrays import Floats
from pplatent._plotting import canvas
from pplatent.plots._comparison import finished_runs, legend, ranked_entries

_LAGS = 10, 100
_FORGOTTEN = 0.05


def autocorrelation(
    table: pd.DataFrame,
    var_names: Any = None,
    *,
    coords: Mapping[str, Any] | None = None,
    max_lag: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each method's autocorrelation for the entry with the smallest bulk ESS in any method.

    It is taken about the mean of all chains, so it does not die away if they disagree. A method
    whose draws cannot be trusted is dashed.

    Parameters
    ----------
    table
        From `compare_samplers`, or some of its rows.
    var_names, coords
        The variables to choose from, and their labels by dimension, such as ``{"component": 0}``.
    max_lag
        In stored draws. By default it is 10 to 100, as the slowest method needs.
    """
    last = _LAGS[1] if max_lag is None else whole_number("max_lag", max_lag)
    runs = finished_runs(table)
    entry = next(ranked_entries(runs, var_names, coords, _slowness))
    curves = [_correlations(draws.astype(float))[: last + 1] for draws in entry.draws]
    if max_lag is None:
        needed = max(np.argmax(np.append(curve, 0) < _FORGOTTEN) for curve in curves)
        last = int(np.clip(1.5 * needed, *_LAGS))

    figure = canvas.figure(4.6) if ax is None else None
    ax = canvas.axes(ax) if figure is None else canvas.styled(figure.add_subplot())
    ax.axhline(0, color=canvas.PALE, linewidth=1, zorder=0)
    for i, (run, curve) in enumerate(zip(runs, curves, strict=True)):
        marker = "o" if last <= 30 else ""
        ax.plot(curve[: last + 1], **run.style, marker=marker, ms=3, gid=f"autocorrelation {i}")
    ax.margins(x=0.01)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    canvas.label_axes(ax, "lag, in stored draws", f"autocorrelation of\n{entry.label}")
    legend(figure or ax, table)
    thins = {run.label: run.result.attrs["thin"] for run in runs if run.result is not None}
    if thinned := [f"{label} by {thin}" for label, thin in thins.items() if thin > 1]:
        canvas.caption(ax, [f"Thinned: {', '.join(thinned)}."])
    return ax


def _slowness(draws: list[Floats]) -> Floats:
    from pplatent._pymc.arviz import array_stats  # slow to import

    with np.errstate(all="ignore"):
        sizes = [np.where(np.ptp(run, axis=(1, 2)), array_stats.ess(run), 0) for run in draws]
    return -np.nan_to_num(sizes).min(axis=0)


def _correlations(draws: Floats) -> Floats:
    """By lag, for draws (chain, draw). Chains that never move are perfectly correlated."""
    length = draws.shape[1]
    if not np.ptp(draws):
        return np.ones(length)
    products = np.sum([correlate(x, x)[length - 1 :] for x in draws - draws.mean()], axis=0)
    return products / products[0]
