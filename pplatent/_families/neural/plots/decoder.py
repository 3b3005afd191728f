"""Plots of a neural latent model: where the rows lie, and what the decoder makes of a place."""

import math
from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from numpy.typing import NDArray
from scipy.special import ndtri

from pplatent._arguments import quoted, whole_number, within_memory
from pplatent._families.neural.family import NeuralFamily
from pplatent._families.neural.queries import by_feature, level_probabilities
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors, evenly_thinned
from pplatent._plotting import canvas
from pplatent._plotting.arguments import chosen_components, column_positions, listed, refusal
from pplatent._plotting.cloud import Cloud, draw_rows
from pplatent._plotting.groups import read_groups
from pplatent._results.queries import subject_of

_MOST_DRAWS, _MOST_PANELS, _MOST_DOTS, _IMAGES = 20, 6, 1000, 12
_POINTS_IN_A_LINE = 100
_MISSING = "#f2c879"


def _subject(result: xr.DataTree, data: Any) -> tuple[NeuralFamily, Vectors]:
    family, parameters = subject_of(result, data)
    if not isinstance(family, NeuralFamily):
        raise refusal("`neural_latent`", family)
    if not family.table.informative.any():
        raise ValueError("`data` has no row with an observed cell.")
    return family, evenly_thinned(parameters, _MOST_DRAWS)


def _plane(family: NeuralFamily, components: Any) -> list[int]:
    chosen = chosen_components(components, family.network.count, 2, family.component_labels)
    if len(chosen) > 2:
        raise ValueError(f"`components` must be one or two numbers, not {components!r}.")
    return chosen


def _titles(family: NeuralFamily, chosen: list[int]) -> list[str]:
    return [canvas.titled(label, "latent") for label in family.component_labels[chosen]]


def _some_rows(family: NeuralFamily, most: int) -> tuple[Ints, list[str]]:
    return canvas.thinned(np.flatnonzero(family.table.informative), whole_number("max_rows", most))


def latent_map(
    result: xr.DataTree,
    data: Any = None,
    *,
    components: Any = None,
    groups: Any = None,
    max_rows: int = 3000,
    ax: Axes | None = None,
) -> Axes:
    """Plot each row's posterior mean in the latent space of `neural_latent`.

    The arguments are as for `scores`.
    """
    family, draws = _subject(result, data)
    table, chosen = family.table, _plane(family, components)
    labels = None if groups is None else read_groups(groups, table)
    shown, remarks = _some_rows(family, max_rows)
    found = family.with_table(table.take(shown)).latents(draws, False)
    points, sds = (found[name].values[:, chosen] for name in ("scores", "scores_sd"))
    labels = None if labels is None else labels.iloc[shown]
    ax = canvas.axes(ax, 5.2)
    names = _titles(family, chosen)
    key = draw_rows(ax, Cloud(chosen, names, points, sds, np.ones(len(shown)), labels, []), False)
    canvas.caption(ax, key + remarks)
    return ax


def decoded_grid(
    result: xr.DataTree,
    *,
    image_shape: tuple[int, int] | None = None,
    features: Iterable[Any] | None = None,
    components: Any = None,
    size: int = 11,
    ax: Axes | None = None,
) -> Axes:
    """Plot what the decoder of `neural_latent` expects on a grid of the prior's quantiles.

    Parameters
    ----------
    image_shape
        If rows are pictures, their height and width: each point of the grid is then drawn as one.
    features
        Otherwise the grid is drawn as lines over the data, in two or three columns that are not
        categorical; by default, the first. With three, a given `ax` must be three-dimensional.
    components
        The one or two latent dimensions that vary; by default, the first. The others stay at zero.
    size
        The number of points, or of lines, each way.
    """
    family, draws = _subject(result, None)
    network, chosen, size = (
        family.network,
        _plane(family, components),
        whole_number("size", size, 2),
    )
    within_memory(
        "The grid", 8 * size * max(size, _POINTS_IN_A_LINE) * network.width, "Lower `size`."
    )
    marks = ndtri((np.arange(size) + 0.5) / size)

    def decoded(*axes: Floats) -> Floats:
        grid = np.stack(np.meshgrid(*axes[: len(chosen)]), axis=-1)
        z = np.zeros((grid[..., 0].size, network.count))
        z[:, chosen] = grid.reshape(len(z), -1)
        return by_feature(network, family.decoded(draws, z)).reshape(
            -1, len(axes[0]), len(network.sizes)
        )

    if image_shape is not None:
        pictures = _pictures(family, decoded(marks, marks[::-1]), image_shape)
        ax = canvas.axes(ax, 6.0 if len(chosen) == 2 else 1.6, 6.0)
        _mosaic(ax, family, pictures)
        ticks = [f"{mark:.1f}" for mark in marks]
        ax.set_xticks(np.arange(size) + 0.5, ticks)
        ax.set_yticks(np.arange(len(pictures)) + 0.5, ticks[::-1] if len(chosen) == 2 else [""])
        canvas.label_axes(ax, *[*_titles(family, chosen), ""][:2])
        return ax
    columns, along = (
        _axes_of_grid(family, features),
        np.linspace(marks[0], marks[-1], _POINTS_IN_A_LINE),
    )
    lines = [decoded(along, marks)] + [decoded(marks, along).swapaxes(0, 1)] * (len(chosen) - 1)
    names = [canvas.short(name) for name in family.table.columns[columns]]
    drawn: Any = _space(ax) if len(columns) == 3 else canvas.axes(ax)
    shown, remarks = _some_rows(family, _MOST_DOTS)
    drawn.plot(*family.table.values[shown][:, columns].T, ".", color=canvas.MUTED, ms=2, alpha=0.5)
    for title, colour, bundle in zip(_titles(family, chosen), canvas.palette(2), lines):
        for at, line in enumerate(bundle):
            label = None if at else f"along {title}"
            drawn.plot(*line[:, columns].T, color=colour, lw=1.1, label=label, gid="grid")
    canvas.label_axes(drawn, *names[:2])
    if len(columns) == 3:
        drawn.set_zlabel(names[2], parse_math=False, usetex=False)
        drawn.set_box_aspect(None, zoom=0.85)  # room for that label
    canvas.plain_legend(drawn, fontsize="small", title=" ".join(remarks), title_fontsize="small")
    shown_on: Axes = drawn
    return shown_on


def _space(ax: Axes | None) -> Axes:
    if ax is not None and canvas.axes(ax).name != "3d":
        raise TypeError('Three `features` need an `ax` made with projection="3d". Or name two.')
    return ax or canvas.figure(5.6).add_subplot(projection="3d")


def _axes_of_grid(family: NeuralFamily, features: Any) -> list[int]:
    network, names = family.network, family.table.columns
    single = [int(d) for d in network.order[: network.n_single]]
    if features is None:
        columns = single[: 3 if len(names) == 3 else 2]
    else:
        columns = list(column_positions(names, listed(features)))
    if len(columns) not in (2, 3) or not set(columns) <= set(single):
        raise ValueError(
            "`features` must name two or three Gaussian or binary columns, of which the model has "
            f"{quoted(names[single]) or 'none'}. For pictures, give `image_shape`."
        )
    return columns


def _pictures(family: NeuralFamily, values: Floats, shape: Any) -> Floats:
    sides, network = [whole_number("image_shape", n) for n in np.ravel(shape)], family.network
    if len(sides) != 2 or math.prod(sides) != len(network.sizes):
        raise ValueError(
            f"`image_shape` must be a height and a width whose product is the number of columns, "
            f"{len(network.sizes)}, not {shape!r}."
        )
    if network.n_single < len(network.sizes):
        raise ValueError("Categorical columns have no shade of grey. Leave `image_shape` out.")
    return values.reshape(*values.shape[:2], *sides)


def _mosaic(ax: Axes, family: NeuralFamily, pictures: Floats) -> None:
    """Pictures (down, across, height, width), each in a unit square, shaded as the data range."""
    down, across, height, width = pictures.shape
    low, high = family.table.summary.lowest.min(), family.table.summary.highest.max()
    framed = np.pad(pictures, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=low)
    ax.imshow(
        framed.swapaxes(1, 2).reshape(down * (height + 2), -1),
        plt.get_cmap("gray_r").with_extremes(bad=_MISSING),
        vmin=low,
        vmax=high,
        extent=(0, across, down, 0),
        aspect=(height + 2) / (width + 2),
        interpolation="nearest",
    )
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)


def reconstructions(
    result: xr.DataTree,
    data: Any = None,
    *,
    image_shape: tuple[int, int] | None = None,
    features: Iterable[Any] | None = None,
    max_rows: int | None = None,
    ax: Any = None,
) -> NDArray[Any]:
    """Plot rows against what `reconstruct` makes of them, for a result of `neural_latent`.

    With `image_shape`, one panel shows `max_rows` random pictures (by default 12) above their
    reconstructions. Otherwise each of `features` (by default the first six columns) has a panel,
    of at most 1,000 rows by default. A discrete column's shows the probability of the row's level.
    """
    family, draws = _subject(result, data)
    network, table = family.network, family.table
    usual = _MOST_DOTS if image_shape is None else _IMAGES
    shown, remarks = _some_rows(family, usual if max_rows is None else max_rows)
    values = table.values[shown]
    means = family.with_table(table.take(shown)).queries(draws, False).targets(True, 0.5)[0]
    expected, chances = by_feature(network, means), level_probabilities(network, means)
    if image_shape is not None:
        pictures = _pictures(family, np.array([values, expected]), image_shape)
        panel = canvas.axes(ax if ax is None else canvas.given_panels(ax, 1, "plot")[0], 1.8, 8)
        _mosaic(panel, family, pictures)
        panel.set_xticks([])
        panel.set_yticks([0.5, 1.5], ["data", "reconstructed"])
        canvas.caption(panel, remarks + ["Yellow: missing."] * bool(np.isnan(values).any()))
        return np.array([panel])
    if features is None:
        columns = list(range(min(len(table.columns), _MOST_PANELS)))
        cut = len(columns) < len(table.columns)
        remarks += [f"Showing the first {len(columns)} of {len(table.columns):,} columns."] * cut
    elif not (columns := list(column_positions(table.columns, listed(features)))):
        raise ValueError("`features` must name at least one column.")
    panels = (
        _panels(len(columns)) if ax is None else canvas.given_panels(ax, len(columns), "column")
    )
    for panel, d in zip(panels, columns, strict=True):
        seen = ~np.isnan(values[:, d])
        x, y, label = values[seen, d], expected[seen, d], "reconstructed"
        if d in chances:
            y, label = chances[d][seen, x.astype(int)], "probability of that level"
            x = x + np.random.default_rng(0).uniform(-0.25, 0.25, len(x))
            canvas.label_ticks(panel.xaxis, family.options["levels"][d])
            panel.set_ylim(-0.03, 1.03)
        elif len(x):
            panel.axline((x[0], x[0]), slope=1, color=canvas.PALE, zorder=0)
        panel.scatter(x, y, 8, canvas.ACCENT, alpha=0.5, linewidths=0, gid="rows")
        canvas.label_axes(panel, canvas.short(table.columns[d]), label)
    canvas.shared_caption(panels, remarks, ax is None)
    return panels


def _panels(count: int) -> NDArray[Any]:
    across = min(count, 3)
    down = math.ceil(count / across)
    figure = canvas.figure(2.7 * down, 3.0 * across)
    return np.array([canvas.styled(figure.add_subplot(down, across, n + 1)) for n in range(count)])
