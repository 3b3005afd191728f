"""The table from `compare_samplers`, as runs to draw and entries to choose among."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from pplatent._arguments import name_of, quoted
from pplatent._numerics.arrays import Floats
from pplatent._plotting import canvas
from pplatent._results.diagnosis import Examined
from pplatent._results.stored import posterior_of, stored_family

NUTS = "nuts"
_LEGEND_CHARACTERS = 105
_NEEDED = {"converged", "agrees", "ess_per_second", "ratio_to_nuts"}


class Run(NamedTuple):
    """A row of the table. `flaw` is empty if its draws can be trusted."""

    label: str
    result: xr.DataTree | None
    colour: Any
    flaw: str

    @property
    def style(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": "--" if self.flaw else "-", "linewidth": 1.5}


class Entry(NamedTuple):
    """One number of the posterior, with each run's draws of it (chain, draw)."""

    label: str
    draws: list[NDArray[Any]]


def all_runs(table: pd.DataFrame) -> list[Run]:
    """A method keeps its colour in every plot, and in any selection of the table's rows."""
    if not (isinstance(table, pd.DataFrame) and "results" in table.attrs and set(table) >= _NEEDED):
        raise TypeError(
            "This plot needs the table that `compare_samplers` returns, with all its columns."
        )
    if table.empty:
        raise ValueError("The table has no rows. Keep at least one method.")
    results = table.attrs["results"]
    ours = [label for label in results if label != NUTS]
    colours = dict(zip(ours, map(tuple, canvas.palette(len(ours))), strict=True))
    runs = []
    for label, row in table.iterrows():
        result = results.get(label)
        if result is None and pd.notna(row["ess_per_second"]):
            raise ValueError(
                f"The table holds no draws for {label!r}. To rename methods, give "
                "`compare_samplers` a dict."
            )
        runs.append(Run(str(label), result, colours.get(label, canvas.INK), _flaw(row, result)))
    return runs


def _flaw(row: pd.Series, result: xr.DataTree | None) -> str:
    if result is None:
        return "failed"
    flaws = ["biased"] * result.attrs["biased"] + ["not converged"] * (not row["converged"])
    disagrees = pd.notna(row["agrees"]) and not row["agrees"]
    return ", ".join(flaws) or "disagrees with NUTS" * disagrees


def finished_runs(table: pd.DataFrame) -> list[Run]:
    if not (runs := [run for run in all_runs(table) if run.result is not None]):
        raise ValueError("Every method failed, so there are no draws. See the column `remark`.")
    return runs


def ranked_entries(
    runs: list[Run],
    var_names: Any,
    coords: Mapping[str, Any] | None,
    score: Callable[[list[Floats]], Floats],
) -> Iterator[Entry]:
    """The chosen entries that vary, the highest score first, and each distinct one once.

    `score` takes each run's draws (entry, chain, draw) of one variable.
    """
    posteriors = [_chosen(run.result, var_names, coords or {}) for run in runs]
    found = []
    for name, variable in posteriors[0].data_vars.items():
        draws = [np.moveaxis(p[name].values, (0, 1), (-2, -1)) for p in posteriors]
        draws = [run.reshape(-1, *run.shape[-2:]) for run in draws]
        pooled = np.hstack([run.reshape(len(run), run.shape[1] * run.shape[2]) for run in draws])
        usable = np.isfinite(pooled).all(axis=1) & (pooled != pooled[:, :1]).any(axis=1)
        if usable.any():
            scores = score([run[usable].astype(float) for run in draws])
            places = np.flatnonzero(usable)
            found += [(s, variable, draws, at) for s, at in zip(scores, places, strict=True)]
    if not found:
        raise ValueError("None of the chosen entries is finite and varies. Choose others.")
    seen = set()
    for _, variable, draws, at in sorted(found, key=lambda item: -item[0]):
        # A symmetric matrix holds most of its entries twice.
        if (key := b"".join(run[at].tobytes() for run in draws)) not in seen:
            seen.add(key)
            yield Entry(_label(variable, int(at)), [run[at] for run in draws])


def _chosen(result: Any, var_names: Any, coords: Mapping[str, Any]) -> xr.Dataset:
    posterior = posterior_of(result, stored_family(result) if "family" in result.attrs else None)
    if var_names is None:
        posterior = Examined(result).draws
        # Asking for some groups, say, is not asking for the variables that have none.
        names = [n for n, v in posterior.items() if not coords or set(coords) & set(v.dims)]
    else:
        several = isinstance(var_names, Sequence) and not isinstance(var_names, str)
        names = [name_of(name) for name in (var_names if several else [var_names])]
        if unknown := [name for name in names if name not in posterior.data_vars]:
            raise ValueError(
                f"`var_names` has {quoted(unknown)}. Choose from {quoted(posterior.data_vars)}."
            )
    for dim, labels in coords.items():
        if dim not in posterior.indexes:
            raise ValueError(f"`coords` has {dim!r}. Choose from {quoted(posterior.indexes)}.")
        index, wanted = posterior.indexes[dim], list(labels) if np.ndim(labels) else [labels]
        if unknown := [label for label in wanted if label not in index]:
            raise ValueError(f"{dim!r} has no label {quoted(unknown)}, only {quoted(index)}.")
        posterior = posterior.isel({dim: index.isin(wanted)})
    return posterior[names]


def _label(variable: xr.DataArray, at: int) -> str:
    places = zip(variable.dims[2:], np.unravel_index(at, variable.shape[2:]), strict=True)
    labels = ", ".join(str(variable.indexes[dim][i]) for dim, i in places)
    return f"{variable.name}[{labels}]" if variable.ndim > 2 else str(variable.name)


def legend(owner: Axes | Figure, table: pd.DataFrame) -> None:
    """Every row is listed with its flaw, a failed one too. Labels are shown as typed."""
    runs = all_runs(table)
    handles = [Line2D([], [], **run.style, visible=run.result is not None) for run in runs]
    labels = [f"{run.label} ({run.flaw})" if run.flaw else run.label for run in runs]
    placement: dict[str, Any] = {}
    if isinstance(owner, Figure):
        n_columns = max(1, _LEGEND_CHARACTERS // (max(map(len, labels)) + 6))
        placement = {"loc": "outside upper center", "ncols": n_columns}
    # matplotlib would drop a label that starts with an underscore, so the texts come afterwards.
    made = owner.legend(handles, [" "] * len(runs), frameon=False, fontsize="small", **placement)
    for text, label in zip(made.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False, usetex=False)
