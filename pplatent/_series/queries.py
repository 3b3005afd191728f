"""Questions that only a model of a series can answer."""

from typing import Any

import numpy as np
import xarray as xr

from pplatent._arguments import Seed, number_between, whole_number, within_memory
from pplatent._data.table import FEATURE
from pplatent._families.registry import names_of_those
from pplatent._model.series import TimeSeries
from pplatent._numerics.averaging import Vectors, batches
from pplatent._progress import Progress
from pplatent._results.queries import subject_of


def series_factories() -> str:
    return names_of_those(lambda kind: issubclass(kind, TimeSeries))


def series_subject(result: xr.DataTree, data: Any, verb: str) -> tuple[TimeSeries, Vectors]:
    family, parameters = subject_of(result, data)
    if not isinstance(family, TimeSeries):
        raise ValueError(
            f"`{verb}` needs a result of {series_factories()}, and this is one of `{family.name}`."
        )
    return family, parameters


def tail_of(ci_prob: float) -> float:
    return (1 - number_between("ci_prob", ci_prob, 0, 1)) / 2


def labelled(family: TimeSeries, summary: xr.Dataset, ci_prob: float) -> xr.Dataset:
    coords = family.row_coords | {FEATURE: family.table.columns}
    return summary.assign_coords(coords).assign_attrs(ci_prob=ci_prob)


def residuals(
    result: xr.DataTree,
    data: Any = None,
    *,
    ci_prob: float = 0.89,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Each step against its prediction from the steps before.

    Returns the prediction, laid out as by `forecast`, with the `residual`, which is the observed
    value less the `mean`, and that over the `sd` as `standardised`. If the model is right, the
    last is close to independent standard normal noise. After a wide start, the first few steps
    have so large an `sd` that they say nothing. `data` is as for `latents`.

    A hidden Markov model's predictions are not Gaussian, so there `standardised` is the normal
    quantile of the predicted probability of a lower value. A discrete value takes a random point
    within its own probability (Dunn and Smyth, 1996), the same in every call unless `random_seed`
    is given.
    """
    family, parameters = series_subject(result, data, "residuals")
    rng = np.random.default_rng(0 if random_seed is None else random_seed)
    errors = family.one_step_errors(parameters, tail_of(ci_prob), rng, progressbar)
    return labelled(family, errors, ci_prob)


def state_draws(
    result: xr.DataTree,
    size: int = 200,
    data: Any = None,
    *,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataArray:
    """`size` joint draws of the whole path of the states, (sample, time, state).

    For a hidden Markov model they are the components, (sample, time).

    Each is made under a draw of the parameters of its own. Unlike `latents`, they hold the
    correlation between steps, so use them for a change, a sum or a peak. `data` is as for
    `latents`.
    """
    size = whole_number("size", size)
    family, parameters = series_subject(result, data, "state_draws")
    within_memory(f"{size:,} paths", size * family.latent_size, "Ask for a smaller `size`.")
    rng = np.random.default_rng(random_seed)
    chosen = rng.choice(len(parameters), size, replace=size > len(parameters))
    parts = []
    with Progress("Drawing paths", progressbar) as progress:
        for span in batches(size, family.latent_size + parameters.shape[1]):
            parts.append(family.draw_paths(parameters[chosen[span]], rng))
            progress.update(span.stop, size)
    drawn = xr.concat(parts, "sample").rename("states")
    return drawn.assign_coords({"sample": np.arange(size)} | family.row_coords)
