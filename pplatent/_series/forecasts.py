"""The steps that follow each series."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.random import Generator

from pplatent._arguments import Seed, quoted, whole_number, within_memory
from pplatent._data.calendars import Calendar
from pplatent._data.mixed import labelled as with_levels
from pplatent._data.panels import exog_name
from pplatent._data.series import future_exog
from pplatent._data.table import FEATURE, TIME, Table
from pplatent._model.series import TimeSeries
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors, batches
from pplatent._progress import Progress
from pplatent._series.queries import labelled, series_subject, tail_of


@dataclass(frozen=True)
class Future:
    """`longer` has each series go on with missing steps, which are its `rows`."""

    longer: TimeSeries
    rows: Ints

    @classmethod
    def of(cls, family: TimeSeries, steps: int, exog: Floats | None) -> Self:
        table, at = family.table, np.repeat(family.starts[1:], steps)
        constants = {"lengths": np.diff(family.starts) + float(steps)}
        if exog is not None:
            constants[exog_name(family.options)] = np.insert(family.exog, at, exog, axis=0)
        values = np.insert(table.values, at, np.nan, axis=0)
        return cls(family.on(Table(values, table.columns), constants), at + np.arange(len(at)))

    def summary(self, parameters: Vectors, ci_prob: float, progressbar: bool) -> xr.Dataset:
        return self.longer.future_summary(parameters, self.rows, tail_of(ci_prob), progressbar)

    def draws(self, parameters: Vectors, size: int, rng: Generator, progressbar: bool) -> Floats:
        """(size, rows, D), each under a draw of the parameters of its own."""
        family, shape = self.longer, (size, len(self.rows), len(self.longer.table.columns))
        within_memory(f"{size:,} forecasts", np.prod(shape, dtype=float), "Ask for fewer.")
        chosen = rng.choice(len(parameters), size, replace=size > len(parameters))
        drawn = np.empty(shape)
        with Progress("Drawing forecasts", progressbar) as progress:
            for span in batches(size, family.latent_size + parameters.shape[1]):
                drawn[span] = family.draw_future(parameters[chosen[span]], self.rows, rng)
                progress.update(span.stop, size)
        return drawn


def _future(family: TimeSeries, steps: int, exog: Any) -> tuple[Future, TimeSeries]:
    """Also the family on those steps alone, for their labels."""
    table, starts, regressors = family.table, family.starts, family.options["regressors"]
    count, width = len(starts) - 1, len(table.columns)
    within_memory(
        f"A forecast of {steps:,} steps", 8 * count * steps * width, "Ask for fewer `steps`."
    )
    calendar = Calendar(**family.options["calendar"])
    ahead: list[pd.Index] = [
        calendar.after(own, steps) for own in np.split(table.row_labels, starts[1:-1])
    ]
    if (exog is None) == bool(regressors):
        need = f"needs `exog`, with the next {steps} values of {quoted(regressors)}"
        raise ValueError(f"A forecast from this model {need if regressors else 'takes no `exog`'}.")
    known = future_exog(exog, ahead, calendar, np.array(regressors)).values if regressors else None
    later = Table(np.full((count * steps, width), np.nan), table.columns, calendar.stored(ahead))
    lengths = {"lengths": np.full(count, float(steps))}
    return Future.of(family, steps, known), family.on(later, lengths)


def forecast(
    result: xr.DataTree,
    steps: int,
    exog: Any = None,
    *,
    data: Any = None,
    ci_prob: float = 0.89,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """The posterior predictive distribution of the steps that follow each series.

    Returns `mean`, `sd`, and the equal-tailed interval from `lower` to `upper`, each (time,
    feature). They carry the uncertainty of the parameters, the states and the observation noise.
    Discrete columns are laid out as by `impute`.

    Parameters
    ----------
    steps
        How many steps to look ahead.
    exog
        The regressors at those steps, if the model has any: by date if it is dated, and otherwise
        in order. For several series, a list.
    data
        Newer rows, or other series, to forecast from, as for `latents`. Nothing is refitted.
    random_seed
        Has no effect here, nor in `decompose` and `state_covariances`, whose answers
        are the same at every call.
    """
    steps = whole_number("steps", steps)
    family, parameters = series_subject(result, data, "forecast")
    future, later = _future(family, steps, exog)
    return labelled(later, future.summary(parameters, ci_prob, progressbar), ci_prob)


def forecast_draws(
    result: xr.DataTree,
    steps: int,
    size: int = 200,
    exog: Any = None,
    *,
    data: Any = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataArray:
    """`size` joint draws of the steps that follow each series, (sample, time, feature).

    Unlike `forecast`, they hold the correlation between steps, so use them for a sum or a peak.
    The other arguments are as for `forecast`.
    """
    steps, size = whole_number("steps", steps), whole_number("size", size)
    family, parameters = series_subject(result, data, "forecast_draws")
    future, later = _future(family, steps, exog)
    drawn = future.draws(parameters, size, np.random.default_rng(random_seed), progressbar)
    coords = {"sample": np.arange(size), FEATURE: family.table.columns} | later.row_coords
    drawn = with_levels(drawn.reshape(-1, drawn.shape[-1]), family.levels).reshape(drawn.shape)
    return xr.DataArray(drawn, coords, ("sample", TIME, FEATURE), "forecast")
