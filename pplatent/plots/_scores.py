"""Rows in the plane of two factors, alone or under an arrow for each column."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb

from pplatent._arguments import whole_number
from pplatent._data.reading import read_new_rows
from pplatent._families.factor.pca import PCA
from pplatent._numerics.arrays import Floats
from pplatent.plots import _canvas as canvas
from pplatent.plots._arrows import draw_arrows
from pplatent.plots._factors import Factors, chosen_columns, chosen_components
from pplatent.plots._groups import colour_rows, read_groups

_MOST_DRAWS, _DRAWS_OF_TIPS = 500, 60
_ROWS_WITH_BARS = 25


class Cloud(NamedTuple):
    """Scores (N, 1 or 2) and their standard deviations, which `pca` lacks.

    A neural model has no `source`.
    """

    source: Factors | PCA | None
    components: list[int]
    points: Floats
    sds: Floats | None
    weights: Floats
    groups: pd.Series | None
    remarks: list[str]


def scores(
    result: xr.DataTree | PCA,
    data: Any = None,
    *,
    components: Iterable[int] | int | None = None,
    groups: Any = None,
    max_rows: int = 3000,
    ax: Axes | None = None,
) -> Axes:
    """Plot each row's scores on two components, or on one against their rank.

    For a model, up to 25 random rows have bars of one posterior standard deviation. A dot's area
    follows its row's weight.

    Parameters
    ----------
    result
        What `pca` returned, or a result of `sample` or `fit` on `factor_analysis` or `ppca`. The
        scores are those of `latents`, from at most 500 draws.
    data
        The rows to show, which `pca` needs; by default, the fitted ones.
    components
        One or two; by default, the first two.
    groups
        A label or a number for each row, to colour by. A pandas Series is matched by its index.
    max_rows
        Of a longer table, a random sample of this many rows is drawn, the same in every call.
    """
    cloud = _cloud(result, data, components, groups, max_rows)
    ax = canvas.axes(ax, 5.2)
    key = draw_rows(ax, cloud, faint=False)
    canvas.caption(ax, key + cloud.remarks)
    return ax


def biplot(
    result: xr.DataTree | PCA,
    data: Any = None,
    *,
    components: Iterable[int] | int | None = None,
    groups: Any = None,
    features: Iterable[Any] | None = None,
    max_features: int = 15,
    max_rows: int = 3000,
    ax: Axes | None = None,
) -> Axes:
    """Plot `scores` under an arrow for each column, which points to where that column is high.

    The arrows are loadings, or the pattern if it is oblique: standardised for `factor_analysis`,
    and in the data's units otherwise. One factor, which the caption gives, stretches them all.
    Faint dots are draws of their tips. `features` and `max_features` are as for `loadings`.
    """
    cloud = _cloud(result, data, components, groups, max_rows)
    source, chosen, kind = cloud.source, cloud.components, "loadings"
    assert source is not None
    if isinstance(source, PCA):
        strengths = source.components.T * np.sqrt(source.explained_variance)
        names = source.columns
    else:
        strengths, names = source.strengths(), source.table.columns
    columns, remarks = chosen_columns(names, strengths[:, chosen], features, max_features)
    if isinstance(source, PCA):
        # Either way, a row's scores times an arrow give its part of that column.
        tips = (strengths if source.whiten else source.components.T)[None, columns]
    elif source.family.isotropic:
        tips = source.slopes(source.some_draws(_MOST_DRAWS), columns)
    else:
        tips = source.standardised(source.some_draws(_MOST_DRAWS), columns, source.is_oblique)
        kind = "standardised loadings"
    tips = tips[..., chosen]
    longest = np.linalg.norm(tips.mean(axis=0), axis=1).max()
    reach = np.quantile(np.linalg.norm(cloud.points, axis=1), 0.95)
    stretch = float(f"{reach / longest:.2g}") if longest > 0 and reach > 0 else 1.0

    ax = canvas.axes(ax, 5.8)
    draw_rows(ax, cloud._replace(sds=None), faint=True)
    draw_arrows(ax, stretch * tips, names[columns], _DRAWS_OF_TIPS)
    key = f"Arrows: {kind}, times {stretch:g}."
    key += " Around their tips: posterior draws." * (len(tips) > 1)
    canvas.caption(ax, [key, *remarks, *cloud.remarks])
    return ax


def _cloud(result: Any, data: Any, components: Any, groups: Any, max_rows: int) -> Cloud:
    source, said = result if isinstance(result, PCA) else Factors(result), []
    if isinstance(source, PCA):
        if data is None:
            raise ValueError("What `pca` returns holds no rows. Pass them too, as `data`.")
        table, count = read_new_rows(data, source.columns), len(source.components)
    else:
        if data is None and result.attrs["latents_depend_on_added_terms"]:
            raise ValueError(
                "Terms that you added depend on 'scores', so they do not follow from the loadings "
                "alone. Plot that variable's own draws, or pass rows as `data`."
            )
        table = source.table if data is None else read_new_rows(data, source.table.columns)
        count = source.count
        if source.is_oblique:
            said.append(f"The factors are those of the {source.rotation} pattern, and correlate.")
    if len(chosen := chosen_components(components, count, 2)) > 2:
        raise ValueError(f"`components` must be one or two numbers, not {components!r}.")
    labels = None if groups is None else read_groups(groups, table)
    if not len(shown := np.flatnonzero(table.informative)):
        raise ValueError("`data` has no row with an observed cell.")
    if hidden := len(table.values) - len(shown):
        said.append(f"Not drawn: {canvas.rows(hidden)} with no values or no weight.")
    shown, thinning = canvas.thinned(shown, whole_number("max_rows", max_rows))
    if isinstance(source, PCA):
        points, sds = source.transform(table.values)[shown], None
    else:
        draws = source.vectors(_MOST_DRAWS)
        found = source.family.with_table(table.take(shown)).latents(draws, False)
        points, sds = found["scores"].values, found["scores_sd"].values[:, chosen]
    labels = None if labels is None else labels.iloc[shown]
    weights = table.weights[shown]
    return Cloud(source, chosen, points[:, chosen], sds, weights, labels, said + thinning)


def draw_rows(ax: Axes, cloud: Cloud, faint: bool) -> list[str]:
    """Returns the key to the marks that were used."""
    points, size, source = cloud.points, len(cloud.points), cloud.source
    names = [f"{'latent' if source is None else 'factor'} {k}" for k in cloud.components]
    if isinstance(source, PCA):
        shares = source.explained_variance_ratio
        names = [f"component {k} ({shares[k]:.1%} of the variance)" for k in cloud.components]
    ax.axvline(0, color=canvas.PALE, linewidth=0.8, zorder=0)
    if len(names) == 1:
        ranks = (points[:, 0].argsort().argsort() + 0.5) / size
        points, names = np.column_stack([points, ranks]), [*names, "share of rows below"]
    else:
        ax.axhline(0, color=canvas.PALE, linewidth=0.8, zorder=0)
        ax.set_aspect("equal", "datalim")
    colours = np.tile(to_rgb(canvas.ACCENT), (size, 1))
    if cloud.groups is not None:
        colours = colour_rows(ax, cloud.groups)
    areas = np.clip(8000 / size, 7, 22) * np.clip(cloud.weights / cloud.weights.mean(), 0.1, 20)
    alpha = (0.8 if size < 1000 or cloud.groups is not None else 0.5) * (0.55 if faint else 1)
    ax.scatter(points[:, 0], points[:, 1], areas, colours, alpha=alpha, linewidths=0, gid="rows")
    canvas.label_axes(ax, *names)
    if cloud.sds is None:
        return []
    few = canvas.thinned(np.arange(size), _ROWS_WITH_BARS)[0]
    steps = cloud.sds[few, :, None] * np.eye(2)[: len(cloud.components)]
    ends = np.stack([points[few, None] - steps, points[few, None] + steps], axis=2)
    bars = LineCollection(list(ends.reshape(-1, 2, 2)), colors=canvas.INK, linewidths=0.7)
    bars.set(alpha=0.7, gid="bars")
    ax.add_collection(bars)
    whose = "each row" if len(few) == size else f"{len(few)} random rows"
    return [f"Bars: one posterior standard deviation each way, for {whose}."]
