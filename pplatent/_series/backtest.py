"""Forecasts from several origins in the past, scored against what followed."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pplatent._arguments import Seed, number_between, whole_number
from pplatent._data.mixed import Levels, as_numbers
from pplatent._data.table import FEATURE
from pplatent._numerics.arrays import Floats
from pplatent._progress import Progress
from pplatent._series.refitting import Refitter

_DRAWS = 1000


def backtest(
    model: pm.Model,
    horizon: int,
    n_origins: int = 5,
    *,
    ci_prob: float = 0.89,
    random_seed: Seed = None,
    progressbar: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Score a model's forecasts, 1 to `horizon` steps ahead, from origins within its own series.

    At each origin the model is built and sampled again on the earlier steps alone. The last origin
    is `horizon` steps from the end. The others are that far apart, or closer if need be, so that
    every fit has at least half of the series. Regressors are taken as known.

    Parameters
    ----------
    options
        Passed on to `sample`.

    Returns
    -------
    pandas.DataFrame
        By horizon, and by feature if there are several: the `rmse` and `mae` of the forecast's
        mean, the continuous ranked probability score `crps`, the `coverage` of the `ci_prob`
        interval, and the number `n` of values behind them. Lower errors and scores are better.
        A column of three or more labels has only `crps`, which is then half of Brier's score.
    """
    horizon, count = whole_number("horizon", horizon), whole_number("n_origins", n_origins)
    ci_prob, refitter = number_between("ci_prob", ci_prob, 0, 1), Refitter.of(model, "backtest")
    columns, shortest = refitter.family.table.columns, int(np.diff(refitter.family.starts).min())
    if (room := shortest // 2 - horizon) < count - 1:
        raise ValueError(
            f"{count} origins with a horizon of {horizon} need {2 * (horizon + count - 1)} steps, "
            f"and a series has {shortest}. Lower `horizon` or `n_origins`."
        )
    spacing, rng = min(horizon, room // max(count - 1, 1)), np.random.default_rng(random_seed)
    scores, options = [], options | {"progressbar": False}
    with Progress("Backtesting", progressbar) as progress:
        for origin in range(count):
            held_out = horizon + spacing * (count - 1 - origin)
            future, parameters, seen = refitter.before(held_out, horizon, rng, options)
            summary = future.summary(parameters, ci_prob, False)
            draws = future.draws(parameters, _DRAWS, rng, False)
            scores.append(_scores(summary, draws, seen, refitter.family.levels))
            progress.update(origin + 1, count)
    cells = pd.DataFrame(np.reshape(scores, (-1, 4)), columns=["rmse", "mae", "crps", "coverage"])
    by_cell = cells.groupby(np.arange(len(cells)) % (horizon * len(columns)))
    table = by_cell.mean().assign(n=by_cell["crps"].count())
    index = pd.MultiIndex.from_product([range(1, horizon + 1), columns], names=["horizon", FEATURE])
    table = table.set_axis(index if len(columns) > 1 else index.droplevel(FEATURE))
    table["rmse"] **= 0.5
    table.attrs["ci_prob"] = ci_prob
    return table


def _scores(summary: xr.Dataset, draws: Floats, codes: Floats, levels: Levels) -> Floats:
    """The squared error, absolute error, CRPS and coverage of each cell, (rows, D, 4)."""
    mean, lower, upper = (summary[name].values for name in ("mean", "lower", "upper"))
    seen = as_numbers(codes, levels)
    score = crps(as_numbers(draws, levels), seen)
    for d in np.flatnonzero((np.isnan(seen) & ~np.isnan(codes)).any(axis=0)).tolist():
        each = np.arange(len(levels[d]))
        halves = crps(1.0 * (draws[..., d, None] == each), 1.0 * (codes[:, d, None] == each)) / 2
        score[:, d] = np.where(np.isnan(codes[:, d]), np.nan, halves.sum(axis=1))
    covered = np.where(np.isnan(seen + lower), np.nan, (lower <= seen) & (seen <= upper))
    return np.stack([(seen - mean) ** 2, np.abs(seen - mean), score, covered], -1)


def crps(draws: Floats, observed: Floats) -> Floats:
    """E |X - x| - E |X - X'| / 2, without bias, for draws of X along the first axis."""
    size, errors = len(draws), np.sort(draws - observed, axis=0)
    weights = (2 * np.arange(size) - size + 1) / (size * (size - 1))
    return np.asarray(np.abs(errors).mean(axis=0) - np.tensordot(weights, errors, 1))
