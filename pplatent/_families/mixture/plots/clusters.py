"""A mixture's rows and components in the plane of two columns."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from pplatent._arguments import number_between, quoted, whole_number
from pplatent._data.table import Table
from pplatent._families.mixture.base import MixtureBase
from pplatent._families.mixture.plots.marginals import (
    Marginal,
    first_continuous,
    marginal,
    stored_mixture,
)
from pplatent._families.mixture.plots.separation import telling_pair
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import evenly_thinned
from pplatent._plotting import canvas
from pplatent._plotting.arguments import column_positions

_SURE = 0.9
_DRAWS_FOR_MEMBERSHIP = 1000


def clusters(
    result: xr.DataTree,
    features: Iterable[Any] | None = None,
    *,
    mass: float = 0.9,
    draws: int = 40,
    max_rows: int = 3000,
    ax: Axes | None = None,
) -> Axes:
    """Plot the rows, coloured by membership, under each component's ellipse.

    A row's colour is the components' colours mixed by its membership, which uses all its columns.
    It has a dark ring if no component has a probability of 90%. A row that lacks one of the two
    columns is a tick on the axis of the other. A dot's area follows its row's weight.

    Parameters
    ----------
    result
        Of `sample` or `fit` on a mixture.
    features
        The names of two continuous columns. By default they are the first two, unless another pair
        tells the components apart clearly better.
    mass
        The share of a component that its ellipse holds.
    draws
        How many posterior draws get a faint ellipse, around the bold one of the posterior mean.
    max_rows
        Of a longer table, a random sample of this many rows is drawn, the same in every call.
    """
    log_outside = np.log1p(-number_between("mass", mass, 0, 1))
    draws, max_rows = whole_number("draws", draws, 0), whole_number("max_rows", max_rows)
    family, parameters = stored_mixture(result)
    if result.attrs["latents_depend_on_added_terms"]:
        raise ValueError(
            "Terms that you added depend on 'labels', so membership does not follow from the "
            "components alone. Plot that variable's own draws."
        )
    table = family.table
    columns = _two_columns(family, parameters, features)
    mixture = marginal(family, parameters, columns)
    df = None if mixture.df is None else np.median(mixture.df)
    radius = np.sqrt(-2 * log_outside if df is None else df * np.expm1(-2 * log_outside / df))
    shown, omissions = _choose_rows(table, columns, max_rows)
    latents = family.with_table(table.take(shown)).latents(
        evenly_thinned(parameters, _DRAWS_FOR_MEMBERSHIP), False
    )
    points, membership = table.values[np.ix_(shown, columns)], latents["membership"].values

    ax, colours = canvas.axes(ax), canvas.palette(family.count)
    draws = min(draws, len(parameters)) if len(parameters) > 1 else 0
    key = [f"Ellipses hold {canvas.percent(mass)} of a component"]
    key[0] += f": the posterior mean and {draws:,} of the draws." if draws else "."
    key += _draw_rows(ax, points, table.weights[shown], membership, colours)
    _draw_components(ax, mixture, radius, draws, colours, family.component_labels)
    canvas.label_axes(ax, *table.columns[columns])
    canvas.caption(ax, key + omissions)
    return ax


def _two_columns(
    family: MixtureBase, parameters: Floats, features: Iterable[Any] | None
) -> list[int]:
    table = family.table
    if len(table.columns) == 1:
        raise ValueError(
            f"`clusters` needs two columns, and the data has only {quoted(table.columns)}. "
            "Use `plots.density` for one."
        )
    if features is None:
        return telling_pair(family, parameters) or first_continuous(family, 2)
    several = isinstance(features, Iterable) and not isinstance(features, str)
    columns = column_positions(table.columns, list(features) if several else [features])
    if len(columns) != 2 or columns[0] == columns[1]:
        raise ValueError(
            f"`features` must name two different columns of {quoted(table.columns)}, not "
            f"{features!r}. Use `plots.density` for one."
        )
    return columns


def _choose_rows(table: Table, columns: list[int], most: int) -> tuple[Ints, list[str]]:
    """The rows to draw, and what to say about the others."""
    shown = np.flatnonzero(table.informative & ~np.isnan(table.values[:, columns]).all(axis=1))
    said = []
    if hidden := len(table.values) - len(shown):
        why = "" if table.row_weights is None else " or with weight zero"
        said.append(f"Not drawn: {canvas.rows(hidden)} with neither value{why}.")
    shown, thinning = canvas.thinned(shown, most)
    said += thinning
    return shown, [" ".join(said)] if said else []


def _draw_rows(
    ax: Axes, points: Floats, weights: Floats, membership: Floats, colours: Floats
) -> list[str]:
    """Returns the key to the marks that were used."""
    mixed, unsure = np.clip(membership @ colours, 0, 1), membership.max(axis=1) < _SURE
    missing = np.isnan(points)
    whole = ~missing.any(axis=1)
    areas = np.clip(8000 / len(points), 7, 22) * np.clip(weights / weights.mean(), 0.1, 20)
    ax.scatter(
        points[whole, 0],
        points[whole, 1],
        s=areas[whole],
        facecolors=mixed[whole],
        edgecolors=[canvas.INK if doubt else "white" for doubt in unsure[whole]],
        linewidths=list(np.where(unsure[whole], 0.9, 0.3) * (1 if len(points) < 1000 else 0.5)),
        zorder=2,
        gid="rows",
    )
    for axis, edge in enumerate([ax.get_xaxis_transform(), ax.get_yaxis_transform()]):
        alone = missing[:, 1 - axis]
        if alone.any():
            ticks = np.tile([[0.0], [0.025]], (alone.sum(), 1, 2))
            ticks[..., axis] = points[alone, axis, None]
            rug = LineCollection(list(ticks), colors=mixed[alone], transform=edge, linewidths=1)
            rug.set_gid(f"only {'xy'[axis]}")
            ax.add_collection(rug, autolim=False)
            ax.update_datalim(ticks[:, 0], updatex=axis == 0, updatey=axis == 1)
    key = [f"Ringed: less than {canvas.percent(_SURE)} sure."] if unsure[whole].any() else []
    key += [] if whole.all() else ["Ticks: rows with only one of the two values."]
    return [" ".join(key)] if key else []


def _draw_components(
    ax: Axes, mixture: Marginal, radius: float, draws: int, colours: Floats, labels: Any
) -> None:
    """Names go in a legend, since at the centres they would hide each other."""
    is_named = labels.dtype.kind == "U"
    for k, colour in enumerate(map(tuple, colours)):
        means, covariances = mixture.means[:, k], mixture.covariances[:, k]
        if draws:
            few = canvas.ellipses(
                evenly_thinned(means, draws), evenly_thinned(covariances, draws), radius
            )
            faint = LineCollection(list(few), colors=colour, linewidths=0.7, zorder=1)
            faint.set(alpha=min(0.5, 1 / np.sqrt(draws)), gid=f"draws {k}")
            # A nearly empty component's draws can be far larger than the data.
            ax.add_collection(faint, autolim=False)
        centre = means.mean(axis=0)
        outline = canvas.ellipses(centre, covariances.mean(axis=0), radius)
        style: dict[str, Any] = {"label": f"{k}: {canvas.short(labels[k])}", "gid": f"mean {k}"}
        ax.plot(*outline.T, color=colour, linewidth=1.8, zorder=3, **style)
        badge = {"boxstyle": "circle,pad=0.25", "fc": "white", "ec": colour, "alpha": 0.9}
        ax.annotate(
            str(k if is_named else labels[k]),
            tuple(centre),
            ha="center",
            va="center",
            color=canvas.INK,
            size="small",
            bbox=badge,
        ).set_zorder(4)
    if is_named:
        canvas.plain_legend(ax, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
