"""Rows in the plane of two factors, alone or under an arrow for each column."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from pplatent._arguments import whole_number
from pplatent._data.reading import read_new_rows
from pplatent._families.factor.pca import PCA
from pplatent._families.factor.plots.subject import stored_factors
from pplatent._families.factor.stored import Factors
from pplatent._plotting import canvas
from pplatent._plotting.arguments import chosen_columns, chosen_components
from pplatent._plotting.arrows import draw_arrows
from pplatent._plotting.cloud import Cloud, draw_rows
from pplatent._plotting.groups import read_groups

_MOST_DRAWS, _DRAWS_OF_TIPS = 500, 60


def scores(
    result: xr.DataTree | PCA,
    data: Any = None,
    *,
    components: Any = None,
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
        What `pca` returned, or a result of `sample` or `fit` on a factor model or `ppca`. The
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
    _, cloud = _cloud(result, data, components, groups, max_rows)
    ax = canvas.axes(ax, 5.2)
    key = draw_rows(ax, cloud, faint=False)
    canvas.caption(ax, key + cloud.remarks)
    return ax


def biplot(
    result: xr.DataTree | PCA,
    data: Any = None,
    *,
    components: Any = None,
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
    source, cloud = _cloud(result, data, components, groups, max_rows)
    chosen, kind = cloud.components, "loadings"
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


def _cloud(
    result: Any, data: Any, components: Any, groups: Any, max_rows: int
) -> tuple[Factors | PCA, Cloud]:
    source, said = result if isinstance(result, PCA) else stored_factors(result), []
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
        table = source.table if data is None else source.family.with_data(data).table
        count = source.count
        source.family.check_rows()
        if source.is_oblique and source.rotation:
            said.append(f"The factors are those of the {source.rotation} pattern, and correlate.")
    if len(chosen := chosen_components(components, count, 2, getattr(source, "names", ()))) > 2:
        raise ValueError(f"`components` must be one or two numbers, not {components!r}.")
    labels = None if groups is None else read_groups(groups, table)
    if not len(shown := np.flatnonzero(table.informative)):
        raise ValueError("`data` has no row with an observed cell.")
    if hidden := len(table.values) - len(shown):
        said.append(f"Not drawn: {canvas.rows(hidden)} with no values or no weight.")
    shown, thinning = canvas.thinned(shown, whole_number("max_rows", max_rows))
    if isinstance(source, PCA):
        points, sds = source.transform(table.values)[shown], None
        shares = source.explained_variance_ratio
        names = [f"component {k} ({shares[k]:.1%} of the variance)" for k in chosen]
    else:
        draws = source.vectors(_MOST_DRAWS)
        found = source.family.with_table(table.take(shown)).latents(draws, False)
        points, sds = found["scores"].values, found["scores_sd"].values[:, chosen]
        names = [canvas.short(source.titles[k]) for k in chosen]
    labels = None if labels is None else labels.iloc[shown]
    weights = table.weights[shown]
    return source, Cloud(chosen, names, points[:, chosen], sds, weights, labels, said + thinning)
