"""The rows that the model least expects."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from pplatent._arguments import Seed, whole_number
from pplatent._model.capabilities import Estimated, Tails
from pplatent._model.family import Family
from pplatent._model.series import TimeSeries
from pplatent._numerics.arrays import Bools, Floats
from pplatent._numerics.averaging import Vectors, evenly_thinned
from pplatent._results.forms import original_of
from pplatent._results.queries import subject_of
from pplatent._results.surprise import FEWEST_SAMPLES, Simulation, cell_surprises

_VALUES_HELD, _FEWEST_DRAWS, _MOST_DRAWS = 10**7, 10, 200
_DRAWS_FOR_BLAME = 20
_MOST_SAMPLES = 10**7


def outliers(
    result: xr.DataTree,
    data: Any = None,
    *,
    n_samples: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """The rows, most surprising first, each with the column most to blame.

    Parameters
    ----------
    data
        As for `latents`.
    n_samples
        Where there is no closed form, how many simulated rows each row is set against. By default
        it is up to 131,072, and fewer if there are many patterns of missing cells; the most
        surprising rows get the most. Past the least likely of them the tail is extrapolated.
    random_seed
        For those rows. Without one, every call gives the same.

    Returns
    -------
    pandas.DataFrame
        `tail_probability` is the chance that the model gives a row of no higher density, with the
        same cells observed and the same covariates. Under the model it is uniform, whatever is
        missing; for discrete rows, as nearly as their ties allow. A step of a series is judged
        given all the other steps. The order holds even where the probability underflows to zero.
        `column` has the cell that is least expected, given the row's other cells. A row with
        nothing to judge has neither, and comes last.

    Notes
    -----
    The probability is chi-square for Gaussian factor models and series, and F for Student's t.
    Discrete rows with few possible values get the exact sum. Otherwise at least 400 rows are
    simulated, and a gamma tail is extrapolated past the 20th lowest.
    """
    if n_samples is not None:
        whole_number("n_samples", n_samples, FEWEST_SAMPLES, _MOST_SAMPLES)
    family, parameters = subject_of(result, data)
    original, table = original_of(result, family, data), family.table
    logs, blamed = np.full(len(table.values), np.nan), np.zeros(len(table.values), np.int64)
    if len(rows := np.flatnonzero(table.gaps_by_row < len(table.columns))):
        is_new = np.full(len(logs), data is not None) | (table.weights == 0)
        if isinstance(family, TimeSeries):
            rows, is_new = np.arange(len(logs)), np.zeros_like(is_new)
        else:
            family = family.with_table(table.take(rows))
        rng = np.random.default_rng(0 if random_seed is None else random_seed)
        Estimated.of(family).reseed(rng)
        simulation = Simulation(parameters, n_samples, rng, progressbar)
        logs[rows] = _log_tails(family, parameters, is_new[rows], simulation)
        cells = cell_surprises(family, evenly_thinned(parameters, _DRAWS_FOR_BLAME), progressbar)
        blamed[rows] = np.where(np.isnan(family.table.values), -np.inf, cells).argmax(axis=1)
    logs = np.where(table.gaps_by_row < len(table.columns), logs, np.nan)[original.rows]
    columns = np.where(
        np.isnan(logs), None, original.columns.to_numpy(object)[blamed[original.rows]]
    )
    found = pd.DataFrame({"tail_probability": np.exp(logs), "column": columns})
    return found.set_axis(original.index).iloc[np.argsort(logs, kind="stable")]


def _log_tails(
    family: Family, parameters: Vectors, is_new: Bools, simulation: Simulation
) -> Floats:
    most = int(np.clip(_VALUES_HELD // len(is_new), _FEWEST_DRAWS, _MOST_DRAWS))
    draws = evenly_thinned(parameters, most)
    if (exact := Tails.of(family).log_tails(draws)) is not None:
        if not is_new.any():
            return np.asarray(exact.mean(axis=0))
        return _pooled(exact, np.concatenate(list(family.row_log_densities(draws, False))), is_new)
    logs = _pooled(*simulation.log_tails(family), is_new)
    if len(rows := simulation.worth_refining(family, logs)):
        some = family.with_table(family.table.take(rows))
        logs[rows] = _pooled(*simulation.log_tails(some), is_new[rows])
    return logs


def _pooled(log_tails: Floats, log_densities: Floats, is_new: Bools) -> Floats:
    """The posterior mean of (S, N), given the row itself.

    A tail probability is exactly uniform at one draw from a posterior that has seen the row
    (Johnson, 2007), so for a new row the draws are weighted by its density. The mean of the
    logarithms stays closer to uniform than that of the probabilities.
    """
    weights = softmax(np.where(is_new, np.nan_to_num(log_densities), 0.0), axis=0)
    return np.asarray((weights * np.where(weights > 0, log_tails, 0.0)).sum(axis=0))
