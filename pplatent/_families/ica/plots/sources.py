"""A separation: the sources' traces, and the mixing matrix."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from pplatent._arguments import number_between
from pplatent._families.ica.family import ICAFamily
from pplatent._model.family import Family
from pplatent._numerics.averaging import evenly_thinned
from pplatent._plotting import canvas
from pplatent._plotting.arguments import chosen_columns, chosen_components, half_width, refusal
from pplatent._plotting.panels import Shown, interval_panels
from pplatent._results.queries import subject_of
from pplatent._results.stored import stored_family, stored_parameters

_MOST_PANELS, _MOST_ROWS = 8, 10_000
_DRAWS_FOR_TRACES, _DRAWS_FOR_INTERVALS = 200, 4000


def sources(
    result: xr.DataTree,
    data: Any = None,
    *,
    components: Any = None,
    rows: slice | None = None,
    ci_prob: float = 0.89,
    ax: Any = None,
) -> NDArray[Any]:
    """Plot each source along the rows, with a band of uncertainty. Returns an array of Axes.

    Parameters
    ----------
    result, data
        Of `sample` or `fit` on `ica`, and new rows as for `latents`.
    components
        The sources to show, by name or number; by default, the first eight.
    rows
        A slice of the rows' positions; by default, the first 10,000. They are placed by their
        labels if those are rising numbers or times.
    ci_prob
        The probability of the band, as if each value's posterior were Gaussian.
    ax
        One Axes for each source.
    """
    reach = half_width(ci_prob)
    given, parameters = subject_of(result, data)
    family = _separation(given)
    chosen, remarks = _chosen_sources(components, family)
    table = family.table
    if not isinstance(rows, slice | None):
        raise TypeError(f"`rows` must be a slice, such as slice(0, 500), not {rows!r:.80}.")
    positions = np.arange(len(table.values))[rows or slice(_MOST_ROWS)]
    if not len(positions):
        raise ValueError(f"`rows` picks none of the {canvas.rows(len(table.values))}.")
    if rows is None and len(positions) < len(table.values):
        remarks.append(f"Showing the first {len(positions):,} of {canvas.rows(len(table.values))}.")
    draws = evenly_thinned(parameters, _DRAWS_FOR_TRACES)
    found = family.with_table(table.take(positions)).latents(draws, False)
    means, widths = found["sources"].values, reach * found["sources_sd"].values
    places, colours = _places(table.row_labels, positions), canvas.palette(max(chosen) + 1)
    panels = _stacked(ax, len(chosen))
    for k, panel in zip(chosen, panels, strict=True):
        mean, width, colour = means[:, k], widths[:, k], tuple(colours[k])
        if widths.any():
            band = {"color": colour, "alpha": 0.3, "linewidth": 0, "gid": "band"}
            panel.fill_between(places, mean - width, mean + width, **band)
        panel.plot(places, mean, color=colour, lw=1 if len(mean) < 500 else 0.5, gid="source")
        title = f"{canvas.titled(family.component_labels[k], 'source')}\n{family.names[k]}"
        panel.set_ylabel(title, size="small", parse_math=False, usetex=False)
        panel.margins(x=0)
    key = "Lines: the sources, each named with its density."
    key += f" Bands: {canvas.percent(ci_prob)} intervals." if widths.any() else ""
    canvas.caption(panels[-1], [key, *remarks])
    return panels


def mixing(
    result: xr.DataTree,
    features: Iterable[Any] | None = None,
    *,
    components: Any = None,
    standardise: bool = False,
    ci_prob: float = 0.89,
    max_features: int = 40,
    ax: Any = None,
) -> NDArray[Any]:
    """Plot the mixing matrix with its intervals, in a panel for each source.

    It is in the data's units, or with `standardise` in each column's standard deviations. The
    first eight sources are shown by default. The rest is as for `loadings`.
    """
    tail = (1 - number_between("ci_prob", ci_prob, 0, 1)) / 2
    family = _separation(stored_family(result))
    (chosen, remarks), names = _chosen_sources(components, family), family.table.columns
    draws = stored_parameters(result, family).by_name["mixing"]
    draws = evenly_thinned(draws, _DRAWS_FOR_INTERVALS)[..., chosen]
    if standardise:
        sd = family.table.summary.sd
        draws = draws / np.where(sd > 0, sd, np.inf)[:, None]
    columns, cut = chosen_columns(names, draws.mean(axis=0), features, max_features)
    draws = draws[:, columns]
    bounds = np.quantile(draws, [tail, 1 - tail], axis=0) if len(draws) > 1 else None
    quantity = "mixing, in " + ("each column's sd" if standardise else "the data's units")
    shown = Shown(names[columns], chosen, draws.mean(axis=0), bounds, quantity, cut + remarks)
    shown = shown._replace(labels=family.component_labels[chosen].tolist())
    return interval_panels(shown, ci_prob, ax, "source", standardise)


def _separation(family: Family) -> ICAFamily:
    if not isinstance(family, ICAFamily):
        raise refusal("`ica`", family)
    return family


def _chosen_sources(components: Any, family: ICAFamily) -> tuple[list[int], list[str]]:
    count = family.count
    chosen = chosen_components(components, count, _MOST_PANELS, family.component_labels)
    is_cut = components is None and len(chosen) < count
    return chosen, [f"Showing the first {len(chosen)} of {count} sources."] * is_cut


def _places(labels: NDArray[Any], positions: NDArray[Any]) -> NDArray[Any]:
    index = pd.Index(labels[positions])
    usable = index.dtype.kind in "iufM" and index.is_monotonic_increasing and index.is_unique
    return labels[positions] if usable else positions


def _stacked(ax: Any, count: int) -> NDArray[Any]:
    if ax is not None:
        return canvas.given_panels(ax, count, "source", " Choose fewer with `components`.")
    figure = canvas.figure(1.2 + 0.85 * count, 8)
    panels: NDArray[Any] = figure.subplots(count, sharex=True, squeeze=False)[:, 0]
    for panel in panels:
        canvas.styled(panel)
    figure.align_ylabels(panels)
    return panels
