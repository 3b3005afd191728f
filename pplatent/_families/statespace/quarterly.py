"""Quarterly columns among monthly ones, each a weighted sum of its latest months."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pplatent._arguments import one_of, quoted
from pplatent._data.series import Panel
from pplatent._families.statespace.structure import Structure, Variable
from pplatent._numerics.arrays import Floats

# A flow's growth over a quarter, from its monthly growth (Mariano and Murasawa, 2003); its level.
WEIGHTS = {"growth": (1 / 3, 2 / 3, 1.0, 2 / 3, 1 / 3), "level": (1.0, 1.0, 1.0)}
_MONTH_IN_DAYS = 28, 31


def read_quarterly(given: Any, panel: Panel) -> list[list[Any]]:
    """Each such column's position, and its key in WEIGHTS."""
    if not isinstance(given, Mapping):
        given = dict.fromkeys([given] if np.isscalar(given) else given, "growth")
    columns, values = panel.table.columns, panel.table.values
    known = list(map(str, columns))
    if unknown := [name for name in given if str(name) not in known]:
        raise ValueError(f"`quarterly` names {quoted(unknown)}, not among {quoted(columns)}.")
    found = []
    for name, kind in given.items():
        found.append([d := known.index(str(name)), one_of("quarterly", kind, tuple(WEIGHTS))])
        for steps in np.split(np.arange(len(values)), np.cumsum(panel.lengths)[:-1]):
            _check_months(name, panel, steps[~np.isnan(values[steps, d])])
    return found


def _check_months(name: Any, panel: Panel, steps: Any) -> None:
    if (np.diff(steps) % 3).any():
        raise ValueError(
            f"The quarterly column {quoted([name])} must have a value only in every third row. "
            "Give the table a row for each month, and leave the first two of each quarter missing."
        )
    times = panel.calendar.local(panel.table.row_labels)
    if not (isinstance(times, pd.DatetimeIndex) and len(steps)):
        return
    if (
        not _MONTH_IN_DAYS[0]
        <= np.median(np.abs((times[1:] - times[:-1]).days))
        <= _MONTH_IN_DAYS[1]
    ):
        raise ValueError("`quarterly` needs a table with a row for each month.")
    if early := -times[steps[0]].month % 3:
        raise ValueError(
            f"The quarterly column {quoted([name])} is dated {early} month{'s' * (early > 1)} "
            f"before the end of its quarters, which would make it known too soon. Move it with "
            f".shift({early}). For fiscal quarters that end there, pass "
            "data.reset_index(drop=True)."
        )


def weights_by_lag(quarterly: list[list[Any]], n_columns: int) -> Floats:
    """(D, lags)."""
    weights = np.zeros((n_columns, max((len(WEIGHTS[kind]) for _, kind in quarterly), default=1)))
    weights[:, 0] = 1
    for d, kind in quarterly:
        weights[d, : len(WEIGHTS[kind])] = WEIGHTS[kind]
    return weights


def with_lags(monthly: Structure, weights: Floats) -> Structure:
    """The factor model whose states go on to hold the factors' lags. Its variables are the same."""
    (columns, lags), count, own = weights.shape, monthly.n_states, monthly.matrices
    size, width = count * lags, own["observation"].shape[1] - count
    matrices = {
        "initial_mean": np.zeros((size, 1)),
        "initial_cov": np.zeros((size, size)),
        "transition": np.eye(size, k=-count),
        "state_cov": np.diag(1.0 * (np.arange(size) < count)),
        "observation": np.zeros((columns, size + width)),
        "obs_cov": own["obs_cov"],
    }
    slots = {name: np.arange(m.size).reshape(m.shape) for name, m in matrices.items()}
    moved = {
        "transition": slots["transition"][:count, :count],
        "observation": np.delete(slots["observation"], slice(count, size), axis=1),
        "obs_cov": slots["obs_cov"],
    }
    variables: dict[str, Variable] = {
        name: replace(part, slots=moved[part.matrix].ravel()[part.slots])
        for name, part in monthly.variables.items()
    }
    d, lag, k = np.nonzero(np.repeat(weights[..., None], count, axis=2))
    variables["loadings"] = replace(
        variables["loadings"],
        slots=slots["observation"][d, lag * count + k],
        sources=d * count + k,
        weights=weights[d, lag],
    )
    for part in variables.values():
        matrices[part.matrix].flat[part.slots] = np.nan
    return Structure(matrices, variables, tuple(range(size)), True, n_unreported=size - count)
