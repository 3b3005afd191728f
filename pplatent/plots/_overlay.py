"""Samplers' marginal posteriors, laid over each other."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from pplatent._arguments import whole_number
from pplatent._numerics.arrays import Floats
from pplatent._plotting import canvas
from pplatent.plots._comparison import Entry, Run, finished_runs, legend, ranked_entries

_TAIL = 0.002
_MOST_QUARTILE_RANGES = 5
_FINE_BINS = 400
_MOST_BARS, _MOST_STEPS = 20, 60


def marginals(
    table: pd.DataFrame,
    var_names: Any = None,
    *,
    coords: Mapping[str, Any] | None = None,
    max_panels: int = 4,
    ax: Any = None,
) -> NDArray[np.object_]:
    """Overlay the methods' marginal posteriors, in one panel for each entry.

    The entries on which the methods' distribution functions differ most come first. A method
    whose draws cannot be trusted is dashed, or hollow among bars.

    Parameters
    ----------
    table
        From `compare_samplers`, or some of its rows.
    var_names, coords
        The variables to choose from, and their labels by dimension, such as ``{"component": 0}``.
    max_panels
        How many entries to show at most.
    ax
        One Axes or several, whose number then replaces `max_panels`.

    Returns
    -------
    numpy.ndarray
        The Axes that were drawn on.
    """
    runs = finished_runs(table)
    panels = [] if ax is None else [canvas.axes(each) for each in np.ravel(ax)]
    count = len(panels) or whole_number("max_panels", max_panels)
    entries = list(islice(ranked_entries(runs, var_names, coords, _disagreement), count))
    if panels:
        legend(panels[0], table)
    else:
        n_columns = 2 if len(entries) == 4 else min(len(entries), 3)
        n_rows = -(-len(entries) // n_columns)
        figure = canvas.figure(max(3.2, 0.8 + 2.0 * n_rows))
        for i in range(len(entries)):
            panels.append(canvas.styled(figure.add_subplot(n_rows, n_columns, i + 1)))
        legend(figure, table)
    for panel, entry in zip(panels, entries, strict=False):
        (_densities if entry.draws[0].dtype.kind == "f" else _probabilities)(panel, runs, entry)
    return np.array(panels[: len(entries)], object)


def _disagreement(draws: list[Floats]) -> Floats:
    """The widest gap between the runs' distribution functions, over the pooled quantiles."""
    pooled = np.hstack([run.reshape(len(run), -1) for run in draws])
    cuts = np.quantile(pooled, np.linspace(0.02, 0.98, 25), axis=1)[..., None, None]
    shares = [[(run <= cut).mean(axis=(1, 2)) for cut in cuts] for run in draws]
    return np.ptp(shares, axis=0).max(axis=0)


def _extent(entry: Entry) -> tuple[float, float]:
    """All but each run's far tails, unless those are all that varies."""
    ends = [np.quantile(d.astype(float), [_TAIL, 1 - _TAIL], method="nearest") for d in entry.draws]
    ends = ends if np.ptp(ends) > 0 else [np.array([d.min(), d.max()]) for d in entry.draws]
    return float(np.min(ends)), float(np.max(ends))


def _densities(ax: Axes, runs: list[Run], entry: Entry) -> None:
    """Gaussian kernels of Silverman's width, reflected at the ends, which may be bounds."""
    low, high = _extent(entry)
    quartiles = np.array([np.quantile(draws, [0.25, 0.75]) for draws in entry.draws])
    if reach := _MOST_QUARTILE_RANGES * np.ptp(quartiles):  # heavy tails would hide the bulk
        low, high = max(low, quartiles.min() - reach), min(high, quartiles.max() + reach)
    edges, width = np.linspace(low, high, _FINE_BINS + 1, retstep=True)
    peaks, smooth = [], []
    for i, (run, draws) in enumerate(zip(runs, entry.draws, strict=True)):
        spread = min(draws.std(), np.ptp(quartiles[i]) / 1.34)
        bandwidth = max(0.9 * spread * draws.size**-0.2 / width, 1.0)
        heights = np.histogram(draws, edges)[0] / draws.size / width
        heights = gaussian_filter1d(heights, bandwidth, mode="reflect")
        ax.plot(edges[:-1] + width / 2, heights, **run.style, gid=f"marginal {i}")
        peaks.append(heights.max())
        if bandwidth > 1:
            smooth.append(heights.max())
    # A stuck chain's spike must not flatten the other curves, even if none can be trusted.
    trusted = [peak for peak, run in zip(peaks, runs, strict=True) if not run.flaw]
    top = min(max(peaks), 2.5 * max(trusted or smooth or peaks))
    ax.set(xlim=edges[[0, -1]], ylim=(0, 1.05 * top))
    ax.locator_params(nbins=5)
    canvas.label_axes(ax, entry.label, "density")


def _probabilities(ax: Axes, runs: list[Run], entry: Entry) -> None:
    """Bars for a few values, and otherwise steps over bins of whole width."""
    low, high = _extent(entry)
    width = np.ceil((high - low + 1) / _MOST_STEPS)
    edges = low - 0.5 + width * np.arange((high - low) // width + 2)
    for i, (run, draws) in enumerate(zip(runs, entry.draws, strict=True)):
        heights = np.histogram(draws.astype(float), edges)[0] / draws.size / width
        if len(heights) > _MOST_BARS:
            ax.stairs(heights, edges, **run.style, gid=f"marginal {i}")
            continue
        each, face = 0.8 / len(runs), "none" if run.flaw else run.colour
        centres = edges[:-1] + 0.1 + each * (i + 0.5)
        ax.bar(centres, heights, 0.8 * each, color=face, edgecolor=run.colour, linewidth=0.8)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    canvas.label_axes(ax, entry.label, "probability")
