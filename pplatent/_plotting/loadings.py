"""Standardised loadings, as intervals and as a heat map."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from numpy.typing import NDArray

from pplatent._arguments import number_between
from pplatent._families.registry import names_of_those
from pplatent._model.loadings import WithLoadings
from pplatent._numerics.rotations import by_strongest_factor
from pplatent._plotting import canvas
from pplatent._plotting.arguments import chosen_columns, chosen_components, refusal
from pplatent._plotting.panels import Shown, interval_panels
from pplatent._results.stored import stored_family

_MOST_DRAWS = 4000
_MOST_PANELS, _MOST_HEATMAP_FACTORS, _MOST_WITH_NUMBERS = 6, 30, 12


def loadings(
    result: xr.DataTree,
    features: Iterable[Any] | None = None,
    *,
    components: Any = None,
    group: Any = None,
    ci_prob: float = 0.89,
    sort: bool = False,
    max_features: int = 40,
    ax: Any = None,
) -> NDArray[Any]:
    """Plot each column's standardised loading with its interval, in a panel for each factor.

    For correlated factors it is the pattern. Returns an array of Axes.

    Parameters
    ----------
    result
        Of `sample` or `fit` on a factor model, `ppca` or `dynamic_factor`. At most 4,000 draws are
        used. A dynamic factor is scaled to a stationary variance of 1.
    features, max_features
        The names of the columns to show; by default all, or the `max_features` that load most.
    components
        The factors to show, by name or number; by default, the first six.
    group
        Which of a confirmatory model's groups to show; by default, the first.
    ci_prob
        The probability of the equal-tailed intervals. A point fit has none.
    sort
        Whether to group the columns by the factor on which they load most.
    ax
        One Axes for each panel.
    """
    shown = _summarise(
        result, features, components, _MOST_PANELS, ci_prob, sort, max_features, group
    )
    return interval_panels(shown, ci_prob, ax, "factor", standardised=True)


def loadings_heatmap(
    result: xr.DataTree,
    features: Iterable[Any] | None = None,
    *,
    components: Any = None,
    group: Any = None,
    ci_prob: float = 0.89,
    sort: bool = False,
    max_features: int = 40,
    ax: Axes | None = None,
) -> Axes:
    """Plot the mean standardised loadings as colours, with columns down and factors across.

    The arguments are those of `loadings`, but up to 30 factors are shown by default. Up to 12 have
    their numbers printed, in grey where the interval includes zero.
    """
    shown = _summarise(
        result, features, components, _MOST_HEATMAP_FACTORS, ci_prob, sort, max_features, group
    )
    size, count = shown.mean.shape
    ax = canvas.axes(ax, max(2.6, 1.4 + 0.21 * size), min(4.6 + 0.35 * count, 9))
    image = ax.imshow(shown.mean, canvas.DIVERGING, vmin=-1, vmax=1, aspect="auto", gid="loadings")
    unsure = np.zeros((size, count), bool) if shown.bounds is None else shown.bounds.prod(0) <= 0
    unsure &= shown.mean != 0
    if count <= _MOST_WITH_NUMBERS:
        for (row, at), value in np.ndenumerate(shown.mean):
            if value == 0:  # fixed
                continue
            colour = "#9aa1ab" if unsure[row, at] else "white" if abs(value) > 0.6 else canvas.INK
            ax.text(at, row, f"{value:z.2f}", ha="center", va="center", color=colour, size=8)
        if unsure.any():
            shown.remarks.append(f"Grey: the {canvas.percent(ci_prob)} interval includes zero.")
    canvas.label_ticks(ax.xaxis, shown.labels or shown.components)
    canvas.label_ticks(ax.yaxis, shown.names)
    ax.spines[:].set_visible(False)
    ax.set_xlabel("factor")
    canvas.colour_bar(ax, image, shown.quantity)
    canvas.caption(ax, shown.remarks)
    return ax


def _summarise(
    result: xr.DataTree,
    features: Any,
    components: Any,
    most_components: int,
    ci_prob: float,
    sort: bool,
    max_features: int,
    group: Any,
) -> Shown:
    tail, family = (1 - number_between("ci_prob", ci_prob, 0, 1)) / 2, stored_family(result)
    if not isinstance(family, WithLoadings):
        raise refusal(names_of_those(lambda kind: issubclass(kind, WithLoadings)), family)
    factors = family.stored_loadings(result, group)
    chosen, names = (
        chosen_components(components, factors.count, most_components, factors.names),
        factors.table.columns,
    )
    columns, remarks = chosen_columns(names, factors.strengths()[:, chosen], features, max_features)
    if components is None and len(chosen) < factors.count:
        remarks.append(f"Showing the first {len(chosen)} of {factors.count} factors.")
    draws = factors.standardised(factors.some_draws(_MOST_DRAWS), columns, factors.is_oblique)
    draws = draws[..., chosen]
    if sort:
        order = by_strongest_factor(draws.mean(axis=0))
        columns, draws = columns[order], draws[:, order]
    return Shown(
        names[columns],
        chosen,
        draws.mean(axis=0),
        np.quantile(draws, [tail, 1 - tail], axis=0) if factors.is_sampled else None,
        f"standardised {'pattern' if factors.is_oblique else 'loading'}",
        factors.remarks + remarks,
        factors.names[chosen].tolist(),
    )
