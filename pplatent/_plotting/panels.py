"""A panel for each factor or source."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pplatent._numerics.arrays import Floats
from pplatent._plotting import canvas


class Shown(NamedTuple):
    """`mean` is (C, K); `bounds` is (2, C, K), or None for a point fit.

    `labels` are the components' names, if they have any.
    """

    names: NDArray[Any]
    components: list[int]
    mean: Floats
    bounds: Floats | None
    quantity: str
    remarks: list[str]
    labels: list[Any] | None = None


def interval_panels(
    shown: Shown, ci_prob: float, ax: Any, noun: str, standardised: bool
) -> NDArray[Any]:
    """A bar and an interval for each column."""
    size, count = shown.mean.shape
    panels, places = _side_by_side(ax, size, count, noun), np.arange(len(shown.names))
    reach = 1.08 * max(
        float(standardised), np.abs(shown.mean if shown.bounds is None else shown.bounds).max()
    )
    colours = canvas.palette(max(shown.components) + 1)
    for at, (k, panel) in enumerate(zip(shown.components, panels, strict=True)):
        mean, colour = shown.mean[:, at], tuple(colours[k])
        panel.barh(places, mean, 0.72, color=colour, alpha=0.3, linewidth=0)
        panel.axvline(0, color=canvas.MUTED, linewidth=0.7)
        if shown.bounds is not None:
            panel.hlines(
                places, *shown.bounds[..., at], canvas.INK, lw=1.1, zorder=3, gid="intervals"
            )
        panel.plot(mean, places, "o", color=colour, markersize=3.5, gid="loadings")
        panel.set(xlim=(-reach, reach), ylim=(len(places) - 0.4, -0.6))
        if standardised:
            panel.set_xticks([-1, 0, 1])
        label = shown.labels[at] if shown.labels else k
        panel.set_title(canvas.titled(label, noun), size="medium", parse_math=False, usetex=False)
        canvas.label_ticks(panel.yaxis, shown.names)
        panel.tick_params(labelleft=at == 0)
        panel.grid(axis="y", color=canvas.PALE, linewidth=0.4)
        panel.set_axisbelow(True)
    key = f"Dots: {shown.quantity}."
    key += "" if shown.bounds is None else f" Lines: {canvas.percent(ci_prob)} intervals."
    canvas.shared_caption(panels, [key, *shown.remarks], ax is None)
    return panels


def _side_by_side(ax: Any, size: int, count: int, noun: str) -> NDArray[Any]:
    if ax is not None:
        return canvas.given_panels(ax, count, noun, f" Choose fewer {noun}s with `components`.")
    figure = canvas.figure(max(2.6, 1.5 + 0.19 * size), max(4.6, 2 + 1.2 * count))
    panels: NDArray[Any] = figure.subplots(1, count, squeeze=False)[0]
    for panel in panels:
        canvas.styled(panel).spines["left"].set_visible(False)
    return panels
