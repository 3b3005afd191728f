"""Densities of rounded values: whether one is collapsing, and what it says of their probability."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pplatent._arguments import Seed, quoted, whole_number
from pplatent._data.digest import AbsentRows
from pplatent._data.lattices import lattice_of, step_of
from pplatent._data.table import Table
from pplatent._findings import Finding, problem
from pplatent._model.capabilities import Degenerate
from pplatent._model.family import Family
from pplatent._model.marginal import MarginalFamily
from pplatent._model.series import TimeSeries
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors, evenly_thinned
from pplatent._optimise.search import Objective, Search
from pplatent._optimise.squarem import Optimiser, Stop
from pplatent._progress import Progress
from pplatent._results.stored import stored_family, stored_parameters
from pplatent._results.table_findings import wild_cells

_ROWS, _MOST_COLUMNS, _MOST_CELLS = 200, 32, 2_000_000
# Half a step from its centre, a Gaussian whose sd is a quarter of the step loses this many nats.
_NARROW, _DROP = 1 / 4, 2.0
_LEAST_SHARE, _FEWEST_ROWS = 0.03, 3
# Steps of a series this far apart hardly feel each other's nudges.
_STRIDE = 7
_STARTS_TRACED, _TRACING_CLIMB = 8, (200, 1e-3)
# Rounding does not make one of many values so many times as common as any other.
_FEW_LEVELS, _PILE, _MOST_PILES = 10, 5, 3


def _coarse_columns(table: Table) -> tuple[Ints, Ints, Floats]:
    """Some rows; the rounded columns whose commonest value is most common; and their steps."""
    if isinstance(table, AbsentRows):
        return np.arange(0), np.arange(0), np.zeros(0)
    rows = evenly_thinned(np.flatnonzero(table.informative), _ROWS)
    values = np.sort(table.values[rows], axis=0)
    rises = np.diff(values, axis=0) > 0
    places = np.arange(1, len(values))[:, None]
    runs = places - np.maximum.accumulate(places * (rises | np.isnan(values[1:])), axis=0)
    commonest = 1 + runs.max(axis=0, initial=0)
    tied = np.flatnonzero(
        rises.any(axis=0) & (commonest >= max(_LEAST_SHARE * len(rows), _FEWEST_ROWS))
    )
    most = np.clip(_MOST_CELLS // max(values.size, 1), 1, _MOST_COLUMNS)
    columns = np.sort(tied[np.argsort(-commonest[tied], kind="stable")[:most]])
    steps = np.array([step_of(values[:, d]) for d in columns])
    return rows, columns[steps > 0], steps[steps > 0]


def collapse_advice(family: MarginalFamily, search: Search) -> str:
    """Sentences on why starts collapsed, if many did, from where a few more of them end."""
    table = family.table
    if isinstance(table, AbsentRows) or (
        search.maxima and 4 * search.n_collapsed < search.n_starts
    ):
        return ""
    # Without a result, no diagnosis will name a wild cell.
    wild = [] if search.maxima else wild_cells(family, table)
    if texts := [finding.text for finding in wild if finding.is_problem]:
        return " " + " ".join(texts)
    columns = Degenerate.of(family).collapsed_columns(_collapsed_points(search.objective))
    return "".join(f" {sentence}" for sentence in _remedies(table, columns))


def _collapsed_points(objective: Objective) -> Iterator[Floats]:
    for start in itertools.islice(objective.starts(np.random.default_rng(0)), _STARTS_TRACED):
        optimiser = Optimiser(objective.ascent, start)
        optimiser.advance(*_TRACING_CLIMB)
        if optimiser.stop is Stop.COLLAPSED and math.isfinite(optimiser.value):
            yield optimiser.following


def _remedies(table: Table, columns: Ints) -> list[str]:
    """What to do about ties in each of the columns, which depends on why they tie."""
    binary, piles, steps = [], [], {}
    for d, name in zip(columns, table.columns[columns].tolist(), strict=True):
        cells = table.values[table.informative, d]
        levels, counts = np.unique_counts(cells[~np.isnan(cells)])
        next_most, most = np.sort(counts)[-2:] if len(levels) > 1 else (0, 0)
        if len(levels) == 2:
            binary.append(name)
        elif len(levels) > _FEW_LEVELS and most >= _PILE * next_most:
            piles.append(
                f"Column {name!r} holds exactly {levels[counts.argmax()]:.10g} in {most:,} rows: "
                "model those apart, drop the column, or use NaN if that value means missing."
            )
        elif most >= _FEWEST_ROWS and (step := step_of(levels)):
            steps[name] = step
    sentences = piles[:_MOST_PILES]
    if binary:
        sentences.append(
            f"Column {quoted(binary)} has only two values, which no continuous density suits: "
            "drop it, model each group apart, or use `mixture` or `neural_latent`, which take "
            "binary columns."
        )
    if steps:
        sentences.append(
            f"Column {quoted(steps)} repeats rounded values, which `dequantize(data, {steps})` "
            "would spread out."
        )
    return sentences


def rounding_findings(family: Family, parameters: Vectors) -> list[Finding]:
    """A collapsing density falls steeply on both sides of a row, within half a step."""
    rows, columns, steps = _coarse_columns(family.table)
    if not len(columns):
        return []
    last = parameters[len(parameters) - 1]
    narrow = (
        np.full(len(family.table.columns), Degenerate.of(family).least_sd(last))[columns]
        < _NARROW * steps
    )
    if not narrow.any():
        return []
    columns, steps, width = columns[narrow], steps[narrow], len(family.table.columns)
    nudges = np.zeros((len(columns), width))
    nudges[np.arange(len(columns)), columns] = steps / 2
    logps = _nudged(family, last, rows, np.vstack([np.zeros(width), nudges, -nudges]))
    with np.errstate(invalid="ignore"):
        spiked = logps[0] - np.maximum(*np.split(logps[1:], 2)) > _DROP
    faulty = spiked.sum(axis=1) >= max(_LEAST_SHARE * spiked.shape[1], _FEWEST_ROWS)
    if not faulty.any():
        return []
    return [
        problem(
            f"The density is collapsing onto repeated values of column "
            f"{quoted(family.table.columns[columns[faulty]])}: at "
            f"{spiked[faulty].any(axis=0).mean():.0%} of the rows it is narrower than the step "
            "that they were rounded to, so its height means little. "
            + " ".join(_remedies(family.table, columns[faulty]))
        )
    ]


def _nudged(family: Family, parameters: Floats, rows: Ints, nudges: Floats) -> Floats:
    """Some rows' log densities (M, rows), after adding each of the nudges (M, D) to them."""
    table = family.table

    def densities(other: Table) -> Floats:
        return np.asarray(
            next(family.with_table(other).row_log_densities(parameters[None], False))[0]
        )

    if not isinstance(family, TimeSeries):
        moved = (table.values[rows] + nudges[:, None]).reshape(-1, len(table.columns))
        copies = table.take(np.tile(rows, len(nudges)))
        return densities(replace(copies, values=moved)).reshape(len(nudges), -1)
    chosen = np.arange(len(table.values)) % _STRIDE == _STRIDE - 1
    tables = (replace(table, values=table.values + chosen[:, None] * nudge) for nudge in nudges)
    return np.array([densities(other)[chosen] for other in tables])


def discrete_bound(
    result: xr.DataTree,
    data: Any,
    n_samples: int = 10,
    *,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataArray:
    """A lower bound on the log probability that the model gives to each row's rounded values.

    That probability is the density's mass in the row's box. By Jensen's inequality, its log is at
    least the mean log density over the box, plus the log of the box's volume.

    Parameters
    ----------
    result
        Of any factory's model, usually one that was fitted to dequantized rows.
    data
        What `dequantize` returned, or some of its rows.
    n_samples
        How many points of each box to average over. The coordinate `standard_error` is their error.
    """
    n_samples, family = whole_number("n_samples", n_samples, 2), stored_family(result)
    parameters, rng = stored_parameters(result, family), np.random.default_rng(random_seed)
    lattice = lattice_of(data, family.table.columns)
    if not lattice.steps.any():
        raise ValueError(
            "`data` has no dequantized column of the model's. Pass what `dequantize` returned."
        )
    family = family.with_data(data)
    table = family.table
    logps = np.empty((n_samples, len(table.values)))
    with Progress("Redrawing the noise", progressbar) as progress:
        for done in range(n_samples):
            moved = family.with_table(replace(table, values=lattice.redrawn(table.values, rng)))
            logps[done] = moved.predictive_density(parameters, False).values
            progress.update(done + 1, n_samples)
    errors = family.row_dim, logps.std(axis=0, ddof=1) / np.sqrt(n_samples)
    bounds = logps.mean(axis=0) + lattice.log_volumes(table.values)
    coords = family.row_coords | {"standard_error": errors}
    return xr.DataArray(bounds, coords, (family.row_dim,), "discrete_bound")
