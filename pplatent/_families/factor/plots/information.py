"""How precisely each column, and all together, measure a factor at each of its values."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from numpy.typing import NDArray
from scipy.special import ndtr

from pplatent._arguments import number_between
from pplatent._families.factor.plots.subject import stored_factors
from pplatent._families.factor.stored import Factors
from pplatent._numerics.arrays import Floats, Ints
from pplatent._plotting import canvas
from pplatent._plotting.arguments import chosen_columns, chosen_components

_MOST_DRAWS = 200
_GRID = np.linspace(-4, 4, 161)


def information(
    result: xr.DataTree,
    features: Iterable[Any] | None = None,
    *,
    component: Any = 0,
    group: Any = None,
    ci_prob: float = 0.89,
    max_features: int = 10,
    ax: Any = None,
) -> NDArray[Any]:
    """Plot each item's information about one factor, and beside it the whole test's.

    The information is one over the squared standard error of a score. It is flat for a continuous
    column. Any other factors are held at their means. Returns the two Axes.

    Parameters
    ----------
    result
        Of `sample` or `fit` on `factor_analysis` or `confirmatory_factor`.
    features, max_features
        The columns in the first panel; by default, those that load most on the factor.
    component, group
        The factor's name or number, and the group; by default the first of each.
    """
    tail, factors = (
        (1 - number_between("ci_prob", ci_prob, 0, 1)) / 2,
        stored_factors(result, group),
    )
    k, *others = chosen_components(component, factors.count, 1, factors.names)
    if others:
        raise ValueError(f"`component` must be one factor, not {component!r}.")
    structure, names = factors.family.structure, factors.table.columns
    strengths, own = factors.strengths()[:, [k]], np.flatnonzero(structure.has_loading[:, k])
    if features is None:
        chosen, remarks = chosen_columns(names[own], strengths[own], None, max_features)
        chosen = own[chosen]
    else:
        chosen, remarks = chosen_columns(names, strengths, features, max_features)
    draws = factors.some_draws(_MOST_DRAWS)
    test = np.zeros((len(draws), len(_GRID)))
    for d in own.tolist():
        test += item_information(factors, draws, d, k)
    if ax is None:
        panels = canvas.figure(3.9, 8.6).subplots(1, 2)
        list(map(canvas.styled, panels))
    else:
        panels = canvas.given_panels(ax, 2, "of the items and the test")
    for d, colour in zip(chosen, canvas.palette(len(chosen)), strict=True):
        curve = item_information(factors, draws, d, k).mean(axis=0)
        panels[0].plot(_GRID, curve, color=colour, label=canvas.short(names[d]), gid="item")
    _legend(panels[0])
    panels[1].plot(_GRID, np.mean(test, axis=0), color=canvas.INK, gid="test")
    if factors.is_sampled:
        band = np.quantile(test, [tail, 1 - tail], axis=0)
        panels[1].fill_between(_GRID, *band, color=canvas.ACCENT, alpha=0.25, linewidth=0)
        remarks.append(f"Band: {canvas.percent(ci_prob)} interval.")
    for panel, kind in zip(panels, ("item", "test"), strict=True):
        canvas.label_axes(
            panel, f"{canvas.short(factors.titles[k])}, in sds", f"{kind} information"
        )
        panel.set_ylim(0, 1.1 * panel.dataLim.y1)
    remarks += ["The sum takes the noise as independent."] * bool(len(structure.pairs))
    remarks += ["For Student's t, as if the rows were Gaussian."] * structure.is_student
    canvas.shared_caption(panels, [" ".join(factors.remarks + remarks)], ax is None)
    return np.asarray(panels)


def _legend(ax: Axes) -> None:
    """Its entries are given, since matplotlib would pass over a name that begins with "_"."""
    lines = ax.get_lines()
    labels = [str(line.get_label()) for line in lines]
    legend = ax.legend(
        lines, labels, frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1)
    )
    for text in legend.get_texts():
        text.set(parse_math=False, usetex=False)


def item_information(factors: Factors, draws: Ints, d: int, k: int) -> Floats:
    """(S, grid): slope^2 sum (phi(a) - phi(b))^2 / p, over the levels with the bounds a and b."""
    solution, structure = factors.solution.at(draws), factors.family.structure
    sd = np.sqrt(solution.noise_variance[:, d, None])
    slope = factors.pattern[draws, d, k, None] / sd
    if not structure.is_ordinal[d]:
        return np.asarray(slope**2 * np.ones_like(_GRID))
    cuts = (solution.thresholds[:, structure.owners == d] - solution.mean[:, d, None]) / sd
    bounds = np.pad(cuts, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))[:, None]
    bounds = bounds - (slope * _GRID)[..., None]
    below, above = np.diff(ndtr(bounds)), -np.diff(ndtr(-bounds))
    chances = np.where(bounds[..., :-1] > 0, above, below)
    slopes = np.diff(np.exp(-0.5 * bounds**2)) / np.sqrt(2 * np.pi)
    return np.asarray(slope**2 * (slopes**2 / np.maximum(chances, 1e-300)).sum(axis=-1))
