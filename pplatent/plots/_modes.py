"""What tells a posterior's modes apart."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from pplatent._arguments import whole_number
from pplatent._plotting import canvas
from pplatent._results.convergence import mode_masses
from pplatent._results.modes import labels_of, telling_entries

_MOST_MODES, _BINS = 8, 50


def modes(result: xr.DataTree, *, entries: int = 3, ax: Any = None) -> NDArray[Any]:
    """Plot each mode's draws, in a row of its own, for the entries in which the modes differ most.

    The last column shows when each chain was in that mode: chains that cross freely fill it evenly.
    Returns the Axes (mode, entries + 1), of the eight heaviest modes at most.
    """
    labels = labels_of(result)
    shown = telling_entries(result, labels, whole_number("entries", entries, 1, 8))
    masses, errors = mode_masses(labels)
    order = np.argsort(-masses, kind="stable")[: min(np.count_nonzero(masses), _MOST_MODES)]
    shape = len(order), len(shown) + 1
    if ax is None:
        figure = canvas.figure(1.1 + 1.15 * shape[0], 0.9 + 2.1 * shape[1])
        panels: NDArray[Any] = figure.subplots(*shape, sharex="col", squeeze=False)
        for panel in panels.flat:
            canvas.styled(panel).spines["left"].set_visible(False)
    else:
        panels = canvas.given_panels(ax, shape[0] * shape[1], "mode and column").reshape(shape)
    for mode, row, colour in zip(order, panels, canvas.palette(len(order)), strict=True):
        for panel, values in zip(row, shown.values(), strict=False):
            bins = np.histogram_bin_edges(values, _BINS, tuple(np.quantile(values, (0.002, 0.998))))
            panel.hist(values.ravel(), bins, color=canvas.PALE, histtype="stepfilled")
            own = values[labels == mode]
            panel.hist(own, bins, color=colour, histtype="stepfilled", gid=f"mode {mode}")
            panel.set_yticks([])
            panel.xaxis.set_major_locator(MaxNLocator(4))
        visits = np.where((labels == mode)[..., None], colour, 1.0)
        row[-1].imshow(visits, aspect="auto", interpolation="nearest", gid="visits")
        row[-1].set_yticks([])
        row[-1].set_ylabel("chain", size="small")
        title = f"mode {mode}\n{masses[mode]:.1%}\n± {errors[mode]:.1%}"
        row[0].set_ylabel(title, rotation=0, ha="right", va="center")
    for panel, name in zip(panels[-1], [*shown, "draw"], strict=True):
        label = "\n[".join(map(canvas.short, name.split("[", 1))) if len(name) > 24 else name
        panel.set_xlabel(label, size="small", parse_math=False, usetex=False)
    left_out = np.count_nonzero(masses) - len(order)
    key = "Grey: all draws." if len(order) > 1 else "Only one mode was found."
    key += f" {left_out} slighter modes are left out." * bool(left_out)
    canvas.shared_caption(panels[-1], [key], ax is None)
    return panels
