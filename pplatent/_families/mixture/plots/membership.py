"""How a mixture's membership follows a covariate."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from pplatent._families.mixture.emissions.logit import evenly_by_weight, mean_chances
from pplatent._families.mixture.tables import bounds, stored_logit
from pplatent._numerics.averaging import evenly_thinned
from pplatent._plotting import canvas
from pplatent._plotting.arguments import column_positions

_DRAWS, _ROWS, _POINTS = 500, 300, 41


def membership(
    result: xr.DataTree, covariate: Any = None, *, ci_prob: float = 0.89, ax: Axes | None = None
) -> Axes:
    """Plot each component's probability against a covariate, before a row's columns are seen.

    Other covariates keep their fitted values, over which the probabilities are averaged.

    Parameters
    ----------
    covariate
        Its name; by default, the first. A number gets curves, and a category gets dots.
    """
    family, logit, coefficients = stored_logit(result, "plots.membership")
    design, fitted, coefficients = logit.design, logit.fitted, evenly_thinned(coefficients, _DRAWS)
    at = 0 if covariate is None else column_positions(np.array(design.columns), [covariate])[0]
    own, rows, weights = design.terms_of(at), fitted.values.copy(), fitted.weights
    levels = design.levels[at] or [0, 1] * bool(np.isin(rows[:, own], (0, 1)).all())
    ends = rows[:, own.start].min(), rows[:, own.start].max()
    if len(rows) > _ROWS:
        rows, weights = rows[evenly_by_weight(weights, _ROWS)], np.ones(_ROWS)
    values = np.eye(len(levels))[:, 1:] if levels else np.linspace(*ends, _POINTS)[:, None]
    chances = np.empty((len(coefficients), len(values), family.count))
    for place, value in enumerate(values):
        rows[:, own] = value
        chances[:, place] = mean_chances(coefficients, rows, weights)

    ax, (lower, upper) = canvas.axes(ax), bounds(chances, ci_prob)
    for k, colour in enumerate(map(tuple, canvas.palette(family.count))):
        mean = chances[..., k].mean(axis=0)
        style: dict[str, Any] = {"color": colour, "label": canvas.short(family.component_labels[k])}
        if levels:
            places = np.arange(len(levels)) + 0.4 * ((k + 0.5) / family.count - 0.5)
            ax.vlines(places, lower[:, k], upper[:, k], color=colour, gid=f"interval {k}")
            ax.plot(places, mean, "o", clip_on=False, gid=f"component {k}", **style)
        else:
            band: dict[str, Any] = {
                "color": colour,
                "alpha": 0.2,
                "linewidth": 0,
                "gid": f"interval {k}",
            }
            ax.fill_between(values[:, 0], lower[:, k], upper[:, k], **band)
            ax.plot(values[:, 0], mean, linewidth=1.8, gid=f"component {k}", **style)
    if levels:
        canvas.label_ticks(ax.xaxis, levels)
        ax.set_xlim(-0.5, len(levels) - 0.5)
    ax.set_ylim(0, 1)
    canvas.plain_legend(ax, title="component", fontsize="small", title_fontsize="small")
    canvas.label_axes(ax, design.columns[at], "probability of the component")
    key = [f"With {canvas.percent(ci_prob)} intervals."] * (len(coefficients) > 1)
    key += ["Averaged over the other covariates."] * (len(design.columns) > 1)
    if key:
        canvas.caption(ax, [" ".join(key)])
    return ax
