"""Checks on the errors of a series' one-step predictions."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from scipy.special import ndtri

from pplatent._arguments import quoted, whole_number
from pplatent._model.series import TimeSeries
from pplatent._numerics.arrays import Floats, Ints
from pplatent._plotting import canvas
from pplatent._plotting.arguments import half_width
from pplatent._results.stored import stored_family
from pplatent._series import queries
from pplatent._series.plots.timeline import Timeline


def residuals(
    result: xr.DataTree,
    features: Iterable[Any] | None = None,
    *,
    data: Any = None,
    max_lag: int = 24,
    ci_prob: float = 0.89,
    ax: Any = None,
) -> NDArray[Any]:
    """Plot standardised one-step errors over time, by lag, and against normal quantiles.

    If the model is right, they are independent standard normal noise. Several series are pooled,
    and steps that a wide start leaves unpredicted are left out. Returns an array of three Axes.

    Parameters
    ----------
    result, data
        As for `pplatent.residuals`.
    features
        The names of the columns to show, each in a colour; by default, the first six.
    max_lag
        The longest lag of the autocorrelations.
    ci_prob
        The share of errors, and of autocorrelations, that the grey bands should hold.
    ax
        Three Axes.
    """
    width, line = half_width(ci_prob), Timeline(result, data, 0, "residuals")
    family, max_lag = line.family, whole_number("max_lag", max_lag)
    lengths = np.diff(family.starts)
    line.remarks = [f"The {len(lengths):,} series are pooled."] * (len(lengths) > 1)
    columns = line.columns(features)
    found = queries.residuals(result, data, progressbar=False)
    settled = cast(TimeSeries, stored_family(result)).is_settled(found["sd"].values)
    errors = np.where(settled, found["standardised"].values, np.nan)[:, columns]
    names, counts = family.table.columns[columns], np.isfinite(errors).sum(axis=0)
    if not counts.any():
        raise ValueError(f"No value of {quoted(names)} has enough steps before it to be predicted.")
    if early := int((~settled & ~np.isnan(family.table.values))[:, columns].sum()):
        line.remarks.append(f"Left out: {early:,} that a wide start leaves unpredicted.")
    labels = np.split(family.table.row_labels, family.starts[1:-1])
    times = np.concatenate([line.places(own) for own in labels])
    lags = np.arange(1, min(max_lag, max(lengths.max() // 2, 1)) + 1)
    panels = _panels(line, ax)
    over_time, by_lag, by_rank = panels
    size = float(np.clip(45 / np.sqrt(counts.sum()), 1.5, 4))
    for at, colour in enumerate(map(tuple, canvas.palette(len(columns)))):
        dots: dict[str, Any] = {"color": colour, "mew": 0, "gid": f"column {columns[at]}"}
        over_time.plot(times, errors[:, at], "o", ms=size, **dots)
        places = lags + 0.7 * ((at + 0.5) / len(columns) - 0.5)
        heights, pairs = _autocorrelations(errors[:, at], lengths, lags)
        by_lag.vlines(places, 0, heights, color=colour, linewidth=0.8)
        by_lag.plot(places, heights, "o", ms=3.5 if len(columns) == 1 else 2.2, **dots)
        if at == counts.argmin():
            chance = width * np.sqrt(pairs) / max(counts[at], 1)
            by_lag.fill_between(lags, -chance, chance, color=canvas.PALE, lw=0, zorder=0)
        ranked = np.sort(errors[:, at])[: counts[at]]
        by_rank.plot(
            ndtri((np.arange(counts[at]) + 0.5) / counts[at]), ranked, "o", ms=size, **dots
        )
    if len(columns) > 1:
        _legend(over_time, names)
    over_time.axhspan(-width, width, color=canvas.PALE, linewidth=0, zorder=0)
    by_lag.axhline(0, color=canvas.MUTED, linewidth=0.7)
    by_lag.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    by_rank.axline((0, 0), slope=1, color=canvas.MUTED, linewidth=0.7, zorder=0)
    canvas.label_axes(over_time, line.time_label, "standardised error")
    canvas.label_axes(by_lag, "lag", "autocorrelation")
    canvas.label_axes(by_rank, "normal quantile", "standardised error")
    key = f"One-step errors. Grey: where {canvas.percent(ci_prob)} lie if the model is right."
    canvas.shared_caption(panels, [key, *line.remarks], ax is None)
    return panels


def _autocorrelations(errors: Floats, lengths: Ints, lags: Ints) -> tuple[Floats, Floats]:
    """About zero, and how many pairs each has. No pair spans two series."""
    series, seen = np.repeat(np.arange(len(lengths)), lengths), np.isfinite(errors)
    filled, sums = np.where(seen, errors, 0.0), np.empty((2, len(lags)))
    for at, lag in enumerate(lags):
        paired = (series[lag:] == series[:-lag]) & seen[lag:] & seen[:-lag]
        sums[:, at] = (filled[lag:] * filled[:-lag]) @ paired, paired.sum()
    return sums[0] / max(filled @ filled, 1e-300), sums[1]


def _panels(line: Timeline, ax: Any) -> NDArray[Any]:
    if ax is not None:
        return canvas.given_panels(ax, 3, "check")
    named = canvas.figure(5.4).subplot_mosaic("TT;LQ", width_ratios=[3, 2])
    line.format_times(named["T"])
    return np.array([canvas.styled(panel) for panel in named.values()], object)


def _legend(ax: Axes, names: NDArray[Any]) -> None:
    legend = ax.legend(
        ax.lines[-len(names) :],
        [canvas.short(name) for name in names],
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=6 if max(len(str(name)) for name in names) <= 10 else 2,
        frameon=False,
        fontsize="small",
        markerscale=2,
        handletextpad=0,
        columnspacing=1,
    )
    for text in legend.get_texts():
        text.set(parse_math=False, usetex=False)
