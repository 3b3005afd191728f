"""A biplot's arrows, with names that keep out of each other's way."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import evenly_thinned
from pplatent._plotting import canvas

# Of small type, as shares of the height of the axes.
_LETTER_WIDTH, _LINE_HEIGHT = 0.0145, 0.036


def draw_arrows(ax: Axes, tips: Floats, names: NDArray[Any], n_dots: int) -> None:
    """`tips` is (S, C, 2); or (S, C, 1) for arrows that lie level, one above another."""
    tails, level = np.zeros((len(names), 2)), tips.shape[-1] == 1
    if level:
        tails[:, 1] = 1 - (np.arange(len(names)) + 0.5) / len(names)
        tips = np.dstack([tips, np.broadcast_to(tails[:, 1], tips.shape[:2])])
    mean, labels = tips.mean(axis=0), [canvas.short(name) for name in names]
    if len(tips) > 1:
        dots = evenly_thinned(tips, n_dots).reshape(-1, 2)
        ax.scatter(dots[:, 0], dots[:, 1], 3, canvas.ALARM, alpha=0.25, linewidths=0, gid="tips")
    style = {"arrowstyle": "-|>", "color": canvas.INK, "lw": 0.9, "shrinkA": 0, "shrinkB": 0}
    for at, (tail, tip) in enumerate(zip(tails, mean, strict=True)):
        ax.annotate("", tuple(tip), tuple(tail), arrowprops=style, size=8, gid=f"arrow {at}")
    ax.update_datalim(mean)
    width, height = ax.dataLim.size
    sizes = np.array([[_LETTER_WIDTH * (len(label) + 1), _LINE_HEIGHT] for label in labels])
    sizes *= [width, 0] if level else max(height, 0.8 * width)
    centres = _spread(mean, mean - tails, sizes)
    halo = [withStroke(linewidth=2.5, foreground="white")]
    for label, tip, centre, size in zip(labels, mean, centres, sizes, strict=True):
        near = np.clip(tip, centre - size / 2, centre + size / 2)  # the nearest point of the name
        ax.plot(*np.transpose([tip, near]), color=canvas.MUTED, linewidth=0.5)
        text = ax.text(centre[0], centre[1], label, ha="center", va="center", size="small")
        text.set(color=canvas.INK, path_effects=halo, parse_math=False, usetex=False)
    ax.update_datalim(np.vstack([centres - sizes / 2, centres + sizes / 2]))
    ax.autoscale_view()


def _spread(tips: Floats, directions: Floats, sizes: Floats) -> Floats:
    """Centres of boxes: each beside its tip, then moved up or down until it is clear.

    A name on the tip of another arrow would be taken for that arrow's, so tips are obstacles too.
    """
    centres = tips + np.where(directions < 0, -0.5, 0.5) * sizes * [1.1, 0.6]
    order = np.argsort(np.abs(directions[:, 1]))
    for done, at in enumerate(order):
        others = order[:done]
        obstacles = np.vstack([centres[others], tips])
        clearance = (sizes[at] + np.vstack([sizes[others], np.zeros_like(tips)])) / 2
        while (np.abs(centres[at] - obstacles) < clearance).all(axis=1).any():
            centres[at, 1] += np.copysign(sizes[at, 1] / 4, directions[at, 1])
    return centres
