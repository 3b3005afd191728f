"""The correlations that a factor model leaves unexplained."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from pplatent._arguments import number_between, quoted, within_memory
from pplatent._families.factor.plots.replicates import Replicates, Sample, observed
from pplatent._families.factor.plots.subject import stored_factors
from pplatent._numerics.arrays import Floats
from pplatent._plotting import canvas
from pplatent._plotting.arguments import chosen_columns

_MOST_DRAWS = 1000
_FEWEST_ROWS = 3


def residual_correlations(
    result: xr.DataTree,
    features: Iterable[Any] | None = None,
    *,
    group: Any = None,
    ci_prob: float = 0.89,
    draws: int = 500,
    max_features: int = 40,
    ax: Axes | None = None,
) -> Axes:
    """Plot observed minus implied correlations, and mark those that the model does not predict.

    Each observed correlation uses the rows that have both columns, with their weights. It is marked
    if it lies outside the central `ci_prob` of the same statistic in tables drawn from the model.

    Parameters
    ----------
    result
        Of `sample` or `fit` on a factor model or `ppca`. An ordinal column counts as its levels'
        numbers.
    features, max_features, group
        As for `loadings`. Constant columns are left out.
    draws
        The most tables to draw; a large table gets fewer. They are the same in every call.
    """
    tail, factors = (
        (1 - number_between("ci_prob", ci_prob, 0, 1)) / 2,
        stored_factors(result, group),
    )
    table = factors.group_table
    columns, remarks = chosen_columns(table.columns, factors.strengths(), features, max_features)
    constant = (table.summary.lowest == table.summary.highest)[columns]
    if constant.any():
        remarks.append(f"Constant columns left out: {constant.sum():,}.")
    if len(columns := columns[~constant]) < 2:
        raise ValueError(
            f"A correlation needs two columns that vary, not only {quoted(table.columns[columns])}."
        )
    size, replicates = len(columns), Replicates(factors, columns, draws)
    within_memory("The replicates", 3 * len(replicates) * size**2, "Lower `max_features`.")
    actual = _correlations(observed(table, columns))
    predicted = [_correlations(replicate) for replicate in replicates]
    implied = np.ma.masked_invalid(predicted).mean(axis=0).filled(np.nan)
    if replicates.is_plain:
        standardised = factors.standardised(factors.some_draws(_MOST_DRAWS), columns)
        implied = np.tensordot(standardised, standardised, ([0, 2], [0, 2])) / len(standardised)
    lower, upper = np.quantile(predicted, [tail, 1 - tail], axis=0)

    below = np.tri(size, k=-1, dtype=bool)
    residuals = np.where(below, actual - implied, np.nan)[1:, :-1]
    outside = (below & ((actual < lower) | (actual > upper)))[1:, :-1]
    known = np.isfinite(residuals)
    if blank := below.sum() - known.sum():
        remarks.append(f"Blank: {blank:,} of the pairs, which share too few rows that vary.")
    ax = canvas.axes(ax, 6.2 if size > 12 else 5.2)
    _draw(ax, residuals, outside, table.columns[columns])
    key = [
        f"Dots: {outside.sum():,} of {known.sum():,} pairs are outside the "
        f"{canvas.percent(ci_prob)} interval of {len(replicates):,} predicted tables.",
        f"Chance alone would put up to about {2 * tail * known.sum():,.0f} there.",
    ]
    canvas.caption(ax, key + remarks + factors.remarks * (table is not factors.table))
    return ax


def _correlations(sample: Sample) -> Floats:
    """Pearson's, for each pair over the rows that have both; NaN where there is none."""
    values, seen, constants = sample
    weighted = seen * constants[:, None]
    counts, sums, squares = weighted.T @ weighted, values.T @ weighted, (values**2).T @ seen
    with np.errstate(all="ignore"):
        scatter = squares - sums**2 / counts
        scatter[(scatter <= 1e-12 * squares) | (counts < _FEWEST_ROWS - 1e-9)] = np.nan
        found: Floats = (values.T @ values - sums * sums.T / counts) / np.sqrt(scatter * scatter.T)
    return found


def _draw(ax: Axes, residuals: Floats, outside: Any, names: Any) -> None:
    # A scale that stretched to fit would make the smallest residuals look alarming.
    reach = float(np.nanmax(np.abs(residuals), initial=0.1))
    colours = canvas.DIVERGING.with_extremes(bad="none")
    image = ax.imshow(residuals, colours, vmin=-reach, vmax=reach, gid="residuals")
    down, across = np.nonzero(outside)
    shades = ["white" if abs(value) > 0.65 * reach else canvas.INK for value in residuals[outside]]
    ax.scatter(across, down, min(24, 200 / len(names)), shades, linewidths=0, gid="outside")
    size = "small" if len(names) <= 25 else "x-small"
    upright = max(len(str(name)) for name in names) * len(names) > 36
    canvas.label_ticks(ax.xaxis, names[:-1], rotation=90 * upright, size=size)
    canvas.label_ticks(ax.yaxis, names[1:], size=size)
    ax.spines[:].set_visible(False)
    canvas.colour_bar(ax, image, "observed minus implied correlation")
