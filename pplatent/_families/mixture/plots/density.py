"""A mixture's density in one column."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy import stats

from pplatent._arguments import number_between
from pplatent._families.mixture.plots.marginals import first_continuous, marginal, stored_mixture
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import evenly_thinned
from pplatent._plotting import canvas
from pplatent._plotting.arguments import column_positions

_MOST_DRAWS, _MOST_NAMED = 2000, 8


def density(
    result: xr.DataTree,
    feature: Any = None,
    *,
    ci_prob: float = 0.89,
    bins: int | ArrayLike | None = None,
    show_components: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot the marginal density of one column, with its band, over a histogram of the data.

    Parameters
    ----------
    result
        Of `sample` or `fit` on a mixture. At most 2,000 evenly spaced draws are used.
    feature
        A continuous column's name; by default, the first.
    ci_prob
        The probability of the band, which is pointwise and equal-tailed. A point fit has none.
    bins
        A number of bins or their edges. The histogram counts each row by its weight.
    show_components
        Whether to draw each component's part of the density too.
    """
    tail = (1 - number_between("ci_prob", ci_prob, 0, 1)) / 2
    family, parameters = stored_mixture(result)
    table = family.table
    (column,) = (
        first_continuous(family, 1)
        if feature is None
        else column_positions(table.columns, [feature])
    )
    present = table.informative & ~np.isnan(table.values[:, column])
    values, weights = table.values[present, column], table.weights[present]
    chosen: Any = _edges(values, weights) if bins is None else bins
    counts, edges = np.histogram(values, chosen, weights=weights)

    mixture = marginal(family, evenly_thinned(parameters, _MOST_DRAWS), [column])
    means, sds = mixture.means[..., 0], np.sqrt(mixture.covariances[..., 0, 0])
    grid = _grid(edges, np.median(means, axis=0), np.median(sds, axis=0))
    total, parts, df = np.zeros((len(means), len(grid))), [], mixture.df
    for weight, mean, sd in zip(mixture.weights.T, means.T, sds.T, strict=True):
        standard = (grid - mean[:, None]) / sd[:, None]
        part = stats.norm.pdf(standard) if df is None else stats.t.pdf(standard, df[:, None])
        part *= (weight / sd)[:, None]
        total += part
        parts.append(part.mean(axis=0))

    ax, sampled = canvas.axes(ax), len(total) > 1
    # Edges that leave rows out must not inflate the bars against the curve.
    heights = counts / weights.sum() / np.diff(edges)
    ax.stairs(heights, edges, fill=True, color=canvas.PALE, label="data", gid="histogram")
    if sampled:
        lower, upper = np.quantile(total, [tail, 1 - tail], axis=0)
        band = ax.fill_between(grid, lower, upper, color=canvas.ACCENT, alpha=0.22, linewidth=0)
        band.set(label=f"{canvas.percent(ci_prob)} band", gid="band")
    name = "posterior mean" if sampled else "fit"
    ax.plot(grid, total.mean(axis=0), color=canvas.INK, linewidth=1.6, label=name, gid="density")
    if show_components and len(parts) > 1:
        for k, (part, colour) in enumerate(zip(parts, canvas.palette(len(parts)), strict=True)):
            (line,) = ax.plot(grid, part, "--", color=tuple(colour), lw=1.2, gid=f"component {k}")
            if len(parts) <= _MOST_NAMED:
                line.set_label(f" {canvas.titled(family.component_labels[k], 'component')}")
        if len(parts) > _MOST_NAMED:
            ax.plot([], [], "--", color=canvas.MUTED, linewidth=1.2, label="components")
    ax.set_xlim(grid[0], grid[-1])
    for text in ax.legend(frameon=False, fontsize="small").get_texts():
        # The space kept a name that begins with an underscore in the legend.
        text.set(text=text.get_text().removeprefix(" "), parse_math=False, usetex=False)
    canvas.label_axes(ax, table.columns[column], "density")
    if gaps := np.count_nonzero(np.isnan(table.values[:, column])):
        canvas.caption(ax, [f"Not in the histogram: {canvas.rows(gaps)} without this value."])
    return ax


def _edges(values: Floats, weights: Floats) -> Floats:
    """NumPy's rules for bins take no weights."""
    count = int(np.clip(2 * np.sqrt(max(weights.sum(), len(values))), 10, 80))
    low, high = values.min(), values.max()
    if (values % 1).any():
        return np.linspace(low, high, count + 1)
    # Whole numbers need bins of whole width, or the bars alternate in height.
    width = np.ceil((high - low) / count)
    return low - 0.5 + width * np.arange((high - low) // width + 2)


def _grid(edges: Floats, means: Floats, sds: Floats) -> Floats:
    """Even points over the data, and more across each component, which may be very narrow."""
    margin = 0.1 * (edges[-1] - edges[0])
    even = np.linspace(edges[0] - margin, edges[-1] + margin, 400)
    near = (means[:, None] + sds[:, None] * np.linspace(-4, 4, 41)).ravel()
    return np.union1d(even, near[(near > even[0]) & (near < even[-1])])
