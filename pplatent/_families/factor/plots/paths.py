"""A factor model as a path diagram."""

import itertools
import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch
from matplotlib.path import Path
from matplotlib.text import Text

from pplatent._arguments import number_between
from pplatent._families.factor.plots.subject import stored_factors
from pplatent._families.factor.stored import Factors
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.rotations import by_strongest_factor
from pplatent._plotting import canvas
from pplatent._plotting.arguments import chosen_columns

_MOST_DRAWS = 4000  # all of a default run, so that the numbers are those of `factor_table`
# Across the axes: where the factors stand, where the columns' boxes begin, and their uniquenesses.
_FACTORS, _COLUMNS, _NOISE = 0.3, 0.68, 0.92
# The right edge, with room for one lane of noise correlations; and a lane, as wide as a number.
_RIGHT, _LANE = 1.06, 0.055
_LETTERS_IN_AN_OVAL = 16
_NEGATIVE = "#d55e00"
_AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False, "va": "center"}


class _Link(NamedTuple):
    """The arc between two rows whose noise correlates."""

    top: int
    bottom: int
    lane: int
    correlation: float


def path_diagram(
    result: xr.DataTree,
    features: Iterable[Any] | None = None,
    *,
    group: Any = None,
    cutoff: float = 0.3,
    max_features: int = 40,
    ax: Axes | None = None,
) -> Axes:
    """Draw the factors as ovals and the columns as boxes, with the standardised estimates.

    Parameters
    ----------
    result
        Of `sample` or `fit` on `confirmatory_factor`, `factor_analysis` or `ppca`.
    features, max_features, group
        As for `loadings`.
    cutoff
        A loading that no factor lists gets an arrow only if it is this large.
    """
    cutoff, factors = number_between("cutoff", cutoff, 0, 1, True), stored_factors(result, group)
    structure, draws = factors.family.structure, factors.some_draws(_MOST_DRAWS)
    columns, remarks = chosen_columns(
        factors.table.columns, factors.strengths(), features, max_features
    )
    loadings = factors.standardised(draws, columns, pattern=True).mean(axis=0)
    is_listed = structure.listed[columns] & structure.is_confirmatory
    order = by_strongest_factor(loadings * is_listed if structure.is_confirmatory else loadings)
    if structure.is_confirmatory:  # each factor's columns stay in the table's order
        order = np.argsort(np.abs(loadings * is_listed).argmax(axis=1), kind="stable")
    columns, loadings, is_listed = columns[order], loadings[order], is_listed[order]
    is_drawn = is_listed | (structure.has_loading[columns] & (np.abs(loadings) >= cutoff))
    links = _links(factors, columns)
    right = _RIGHT + _LANE * max((link.lane for link in links), default=0)
    is_own = ax is None
    ax = canvas.axes(ax, max(3.2, 0.9 + 0.36 * len(columns)), 7.6 * right / _RIGHT)
    ax.set(xlim=(0, right), ylim=(len(columns) - 0.4, -0.6), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    heights = _heights(np.abs(loadings * is_drawn))
    ovals = [
        _oval(ax, height, title) for height, title in zip(heights, factors.titles, strict=True)
    ]
    _draw_columns(ax, factors, draws, columns, links)
    for row, k in np.argwhere(is_drawn):
        is_nearest = abs(heights[k] - row) == np.abs(heights[is_drawn[row]] - row).min()
        _arrow(
            ax, ovals[k], row, loadings[row, k], along=0.78 if is_nearest else 0.28 + row % 3 / 12
        )
    if factors.correlation is not None:
        pixels = (ax.figure if is_own else ax).bbox.width  # new axes have yet to fill their figure
        _join_factors(ax, ovals, factors.correlation[draws].mean(axis=0), right / pixels)
    key = "Standardised estimates. At the right: each column's uniqueness."
    if (structure.has_loading[columns] & ~is_drawn).any():
        remarks.append(
            f"Not drawn: {'other ' * structure.is_confirmatory}loadings under {cutoff:g}."
        )
    canvas.caption(ax, [key, " ".join(factors.remarks + remarks)])
    return ax


def _heights(sizes: Floats) -> Floats:
    """Each factor stands beside the columns that load most on it, unless that would crowd them."""
    n_rows, count = sizes.shape
    own = [np.flatnonzero((sizes.argmax(axis=1) == k) & sizes.any(axis=1)) for k in range(count)]
    heights = np.array([rows.mean() if len(rows) else np.nan for rows in own])
    if (np.diff(heights, prepend=-2) >= 1.5).all():
        return heights
    return (np.arange(count) + 0.5) * n_rows / count - 0.5


def _oval(ax: Axes, height: float, title: Any) -> Text:
    box = {"boxstyle": "ellipse,pad=0.5", "facecolor": "#e3eff7", "edgecolor": canvas.ACCENT}
    return ax.text(
        _FACTORS,
        height,
        textwrap.fill(canvas.short(title), _LETTERS_IN_AN_OVAL),
        ha="center",
        bbox=box,
        zorder=4,
        gid="factor",
        **_AS_TYPED,
    )


def _join_factors(ax: Axes, ovals: list[Text], correlation: Floats, pixel: float) -> None:
    """Arcs end at the ovals' edges: one with a hidden head would read as a regression."""
    padding = float(ovals[0].get_fontsize()) * ax.figure.dpi / 72
    widths = np.array([oval.get_window_extent().width + padding for oval in ovals])
    # An ellipse is √2 times as wide as its box. In narrow axes the arcs keep a little room.
    edges = np.maximum(_FACTORS - pixel * widths / 2**0.5, _LANE)
    ends = np.column_stack([edges, [oval.get_position()[1] for oval in ovals]])
    for j, k in itertools.combinations(range(len(ovals)), 2):
        span = abs(ends[k, 1] - ends[j, 1]) / np.ptp(ends[:, 1])
        _arc(ax, ends[[j, k]], edges.min() * (0.85 - 0.72 * span), correlation[j, k])


def _draw_columns(
    ax: Axes, factors: Factors, draws: Ints, columns: Ints, links: list[_Link]
) -> None:
    common = np.square(factors.standardised(draws, columns)).sum(axis=-1).mean(axis=0)
    box = {"boxstyle": "square,pad=0.3", "facecolor": "white", "edgecolor": canvas.MUTED}
    names = [canvas.short(name) for name in factors.table.columns[columns]]
    longest = max(map(len, names))
    size, noise = min(9, 190 / longest), min(_NOISE, _COLUMNS + 0.07 + 0.011 * longest)
    for row, name in enumerate(names):
        ax.text(
            _COLUMNS + 0.008, row, name, size=size, bbox=box, zorder=4, gid="column", **_AS_TYPED
        )
        ax.text(noise, row, f"{1 - common[row]:.2f}", size=8, color=canvas.MUTED, **_AS_TYPED)
    for link in links:
        ends = np.array([[noise + 0.04, link.top], [noise + 0.04, link.bottom]])
        _arc(ax, ends, noise + 0.04 + _LANE * (link.lane + 1), link.correlation)


def _links(factors: Factors, columns: Ints) -> list[_Link]:
    """Arcs that pass the same rows take different lanes, with the shorter ones inside."""
    rows = {d: row for row, d in enumerate(columns)}
    each = zip(factors.family.structure.pairs, factors.solution.noise_correlation.mean(axis=0))
    spans = [(*sorted([rows[i], rows[j]]), mean) for (i, j), mean in each if {i, j} <= rows.keys()]
    links: list[_Link] = []
    for top, bottom, mean in sorted(spans, key=lambda span: span[1] - span[0]):
        taken = {link.lane for link in links if link.top < bottom and top < link.bottom}
        links.append(_Link(top, bottom, min(set(range(len(taken) + 1)) - taken), mean))
    return links


def _number(ax: Axes, x: float, y: float, value: float, gid: str) -> None:
    box = {"facecolor": "white", "edgecolor": "none", "pad": 0.8}
    ax.text(x, y, f"{value:z.2f}", ha="center", va="center", size=8, bbox=box, zorder=5, gid=gid)


def _arrow(ax: Axes, oval: Text, row: int, value: float, along: float) -> None:
    start, end = np.array(oval.get_position()), np.array([_COLUMNS, row])
    style: dict[str, Any] = {
        "color": _NEGATIVE if value < 0 else canvas.ACCENT,
        "lw": 0.5 + 1.6 * abs(value),
    }
    ax.add_patch(
        FancyArrowPatch(tuple(start), tuple(end), arrowstyle="-|>", mutation_scale=9, **style)
    )
    x, y = start + along * (end - start)
    _number(ax, x, y, value, "loading")


def _arc(ax: Axes, ends: Floats, middle: float, value: float) -> None:
    """A two-headed curve between two points (2, 2), which bulges as far as x = `middle`."""
    x, y = ends.mean(axis=0)
    pull = x + (middle - x) / 0.75
    points = np.array([ends[0], (pull, ends[0, 1]), (pull, ends[1, 1]), ends[1]])
    path = Path(points, [Path.MOVETO, *[Path.CURVE4] * 3])
    ax.add_patch(
        FancyArrowPatch(path=path, arrowstyle="<|-|>", mutation_scale=8, color=canvas.MUTED, lw=0.8)
    )
    _number(ax, middle, y, value, "correlation")
