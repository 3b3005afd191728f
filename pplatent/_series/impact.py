"""What an intervention changed, against the forecast of a fit to the time before it."""

import json
import math
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pplatent._arguments import Seed, number_between, quoted
from pplatent._data.calendars import Calendar, shown
from pplatent._data.table import TIME
from pplatent._model.family import SUMMARY
from pplatent._numerics.arrays import Floats
from pplatent._series.refitting import Refitter

STATISTIC, EARLIER_TIME = "statistic", "earlier_time"
_DRAWS = 4000


def impact(
    model: pm.Model,
    start: Any,
    *,
    ci_prob: float = 0.89,
    random_seed: Seed = None,
    progressbar: bool = True,
    **options: Any,
) -> xr.Dataset:
    """Estimate the effect of an intervention on a model's one series.

    The model is built and sampled again on the steps before `start`, and its forecast stands for
    what would have happened. Regressors sharpen that, if the intervention left them alone.

    Parameters
    ----------
    start
        The label of the first step under the intervention, such as "1983-02" or 1899. A date
        between two steps means the later one.
    options
        Passed on to `sample`.

    Returns
    -------
    xarray.Dataset
        From `start` on, by (time, statistic): the `predicted` values, the `effect`, which is the
        `observed` less those, and the `cumulative` effect over the observed steps so far. The
        statistics are "mean", "sd", "lower" and "upper". `before` holds the earlier values, and
        the attribute "summary" states the cumulative effect in a sentence.
    """
    ci_prob, refitter = number_between("ci_prob", ci_prob, 0, 1), Refitter.of(model, "impact")
    family, table = refitter.family, refitter.family.table
    if len(table.columns) > 1 or len(family.starts) > 2 or any(family.levels):
        raise ValueError(
            "`impact` needs a model of one series with one column of numbers. Put series that the "
            "intervention left alone in `exog`."
        )
    calendar, labels = Calendar(**family.options["calendar"]), table.row_labels
    times = calendar.local(labels)
    first, rng = _position(times, start), np.random.default_rng(random_seed)
    if not table.informative[first:].any():
        raise ValueError(f"No value is observed from {shown(times[first])} on. Check `start`.")
    steps, options = len(times) - first, options | {"progressbar": progressbar}
    future, parameters, seen = refitter.before(steps, steps, rng, options)
    predicted, observed = future.draws(parameters, _DRAWS, rng, progressbar)[..., 0], seen[:, 0]
    effect = observed - predicted
    draws = {"predicted": predicted, "effect": effect, "cumulative": np.nancumsum(effect, axis=1)}
    summaries = {name: _summary(values, (1 - ci_prob) / 2) for name, values in draws.items()}
    sentence = _sentence(
        table.columns[0], times[first:], observed, summaries["cumulative"][-1], ci_prob
    )
    arrays: dict[str, Any] = {name: ((TIME, STATISTIC), own) for name, own in summaries.items()}
    return xr.Dataset(
        arrays | {"observed": (TIME, observed), "before": (EARLIER_TIME, table.values[:first, 0])},
        {TIME: labels[first:], EARLIER_TIME: labels[:first], STATISTIC: list(SUMMARY)},
        {"summary": sentence, "ci_prob": ci_prob, "feature": str(table.columns[0])}
        | {"calendar": json.dumps(family.options["calendar"])},
    )


def _position(times: pd.Index, start: Any) -> int:
    span = f"after the first step, {shown(times[0])}, and up to the last, {shown(times[-1])}"
    is_dated, first = isinstance(times, pd.DatetimeIndex), 0
    if not (is_dated and isinstance(start, Real)):  # pandas would count nanoseconds
        start = start.start_time if is_dated and isinstance(start, pd.Period) else start
        with suppress(KeyError, TypeError, ValueError):
            first = times.slice_locs(start)[0]
    if not 0 < first < len(times):
        kind = 'a date, such as "2020-03",' if is_dated else "a label of the index,"
        raise ValueError(f"`start` must be {kind} {span}; got {start!r:.60}.")
    return int(first)


def _summary(draws: Floats, tail: float) -> Floats:
    bounds = np.quantile(draws, [tail, 1 - tail], axis=0)
    return np.c_[draws.mean(axis=0), draws.std(axis=0), bounds.T]


def _sentence(name: Any, times: pd.Index, observed: Floats, total: Floats, ci_prob: float) -> str:
    mean, sd, lower, upper = total
    decimals = max(1 - math.floor(math.log10(sd)), 0) if sd > 0 else 3
    mean_text, low, high = (f"{value:+,.{decimals}f}" for value in (mean, lower, upper))
    verdict = "includes" if lower <= 0 <= upper else "excludes"
    return (
        f"Over the {np.isfinite(observed).sum():,} observed steps from {shown(times[0])} to "
        f"{shown(times[-1])}, the cumulative effect on {quoted([name])} is {mean_text}. Its "
        f"{100 * ci_prob:g}% interval, from {low} to {high}, {verdict} zero."
    )
