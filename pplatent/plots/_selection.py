"""A criterion against the size of the model."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pplatent._arguments import quoted
from pplatent._plotting import canvas
from pplatent._selection.candidates import SIZES
from pplatent._selection.criteria import LOWER_IS_BETTER

_CRITERIA = {
    "bic": "BIC (lower is better)",
    "icl": "ICL (lower is better)",
    "heldout": "held-out log density (higher is better)",
    "loo": "LOO log density (higher is better)",
    "elbo": "ELBO (higher is better)",
    "evidence": "log evidence (higher is better)",
}
_MOST_TICKS = 15


def selection(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot the criterion by size, with a line for each setting of the other arguments.

    `table` is from `select`; it may be cut, joined to others or read back from a file. The best
    candidate is ringed, one with a problem is hollow, and one that failed is named underneath.
    """
    name, labels = _contents(table)
    scores, ok = table[name].to_numpy(float, na_value=np.nan), table["ok"].to_numpy(bool)
    errors = table.get("difference_se", pd.Series(np.nan, table.index)).to_numpy(float)
    across = next((size for size in SIZES if size in labels), labels.columns[-1])
    ax = canvas.axes(ax)
    places = _places(ax, labels[across])
    others = labels.drop(columns=across)
    settings = np.array([_described(row) for row in others.to_dict("records")] or [""] * len(table))
    lines = list(dict.fromkeys(settings))
    for number, (setting, colour) in enumerate(zip(lines, canvas.palette(len(lines)), strict=True)):
        own = np.flatnonzero(settings == setting)
        own = own[np.argsort(places[own], kind="stable")]
        if np.isfinite(errors).any():  # side by side, so that the bars do not hide each other
            places[own] += 0.06 * (number - (len(lines) - 1) / 2)
            low, high = (scores - errors)[own], (scores + errors)[own]
            ax.vlines(places[own], low, high, color=colour, gid="errors")
        ax.plot(places[own], scores[own], "o-", color=colour, ms=5, lw=1.2, label=f" {setting}")
        doubtful = own[~ok[own]]
        ax.plot(places[doubtful], scores[doubtful], "o", color=colour, mfc="white", gid="doubtful")
    best = np.nanargmin(scores) if name in LOWER_IS_BETTER else np.nanargmax(scores)
    ax.plot(places[best], scores[best], "o", color=canvas.INK, mfc="none", ms=13, gid="best")
    if len(lines) > 1:
        title = ", ".join(map(canvas.short, others.columns))
        legend = ax.legend(title=title, frameon=False, fontsize="small", title_fontsize="small")
        for text in [*legend.get_texts(), legend.get_title()]:
            text.set(parse_math=False, usetex=False)
    ax.ticklabel_format(axis="y", useOffset=False)
    canvas.label_axes(ax, across, _CRITERIA[name])
    rows, failed = [_described(row) for row in labels.to_dict("records")], np.isnan(scores)
    notes = [f"Best: {rows[best]}."]
    if (~ok & ~failed).any():
        notes[0] += " A hollow mark has a problem: see its remark."
    remark = table["remark"].iloc[best] if "remark" in table else ""
    if ok[best] and isinstance(remark, str) and remark:  # a CSV reader makes an empty one NaN
        notes.append(remark)
    if np.isfinite(errors).any():
        notes.append("Bars are one standard error of the difference from the best.")
    if failed.any():
        named = [rows[at] for at in np.flatnonzero(failed)]
        more = f" and {len(named) - 4} more" if len(named) > 4 else ""
        notes.append(f"Failed: {'; '.join(named[:4])}{more}.")
    canvas.caption(ax, notes)
    return ax


def _contents(table: Any) -> tuple[str, pd.DataFrame]:
    """The criterion, and the labels: the index's levels and any columns before `rank`."""
    is_table = isinstance(table, pd.DataFrame) and {"rank", "ok"} <= set(table.columns)
    names = [n for n in _CRITERIA if is_table and n in table and table[n].notna().any()]
    if names == ["bic", "icl"] and not (table["icl"].notna() & table["bic"].isna()).any():
        names.pop()  # a mixture's ICL only stands beside its BIC
    if not names:
        raise ValueError(
            "`selection` needs a table from `select`, with a candidate that has a score."
        )
    if len(names) > 1:
        raise ValueError(f"The table holds the criteria {quoted(names)}. Plot one at a time.")
    before = table.iloc[:, : table.columns.get_loc("rank")]
    is_plain = table.index.names == [None] and len(before.columns)
    labels = before if is_plain else before.reset_index()
    return names[0], labels.rename(columns=lambda label: "table" if label == "level_0" else label)


def _places(ax: Axes, values: pd.Series) -> np.ndarray:
    if values.dtype.kind not in "iuf" or values.isna().any():
        texts = [_shown(value) for value in values]
        names = sorted(set(texts), key=lambda t: (t != "None", t.zfill(9 * t.isdigit())))
        canvas.label_ticks(ax.xaxis, names)
        ax.set_xlim(-0.5, len(names) - 0.5)
        return np.array([names.index(text) for text in texts], float)
    if values.nunique() <= _MOST_TICKS:
        ax.set_xticks(values.unique().astype(float))
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=values.dtype.kind != "f"))
    return np.array(values, float)


def _shown(value: Any) -> str:
    """A CSV reader takes "None" for a missing value."""
    return (
        "None"
        if pd.isna(value)
        else canvas.short(f"{value:g}" if isinstance(value, float) else value)
    )


def _described(row: dict[Any, Any]) -> str:
    return ", ".join(map(_shown, row.values()))
