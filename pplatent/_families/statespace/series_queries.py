"""Questions that only a state-space result can answer."""

from typing import Any

import numpy as np
import xarray as xr

from pplatent._arguments import Seed, number_between, whole_number, within_memory
from pplatent._blocks.cells import draws_for, summarise
from pplatent._data.table import FEATURE
from pplatent._families.statespace import paths
from pplatent._families.statespace.family import StateSpaceFamily
from pplatent._families.statespace.panels import STATE_DIMS
from pplatent._families.statespace.queries import MIXTURES, PREDICTIONS
from pplatent._families.statespace.structure import STATE, TIME
from pplatent._model.family import SUMMARY
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors, batches
from pplatent._numerics.student import NODES
from pplatent._progress import Progress
from pplatent._results.queries import subject_of


def series_subject(result: xr.DataTree, data: Any, verb: str) -> tuple[StateSpaceFamily, Vectors]:
    family, parameters = subject_of(result, data)
    if not isinstance(family, StateSpaceFamily):
        raise ValueError(
            f"`{verb}` needs a result of `state_space`, `structural` or `dynamic_factor`, and this "
            f"is one of `{family.name}`."
        )
    return family, parameters


def predictions(
    family: StateSpaceFamily,
    parameters: Vectors,
    rows: Ints,
    ci_prob: float,
    progressbar: bool,
    is_future: bool = False,
) -> tuple[Floats, int]:
    """The summary (4, rows, D) of each row given the steps before it, and the draws behind it.

    The scales of Student's t rest on all the data, so they are drawn only for the future.
    """
    tail, width = (1 - number_between("ci_prob", ci_prob, 0, 1)) / 2, len(family.table.columns)
    draws = draws_for(family.affordable(parameters), len(rows) * width)
    kind, parts = (MIXTURES, NODES) if family.structure.is_student else (PREDICTIONS, 1)
    if kind == MIXTURES:
        draws = family.for_smoothing(draws)[:, : None if is_future else draws.shape[1]].copy()
    out, each = np.empty((4, len(rows), width)), max(family.cells_at_once // (width * parts), 1)
    with Progress("Predicting", progressbar) as progress:
        for first in range(0, len(rows), each):
            own = rows[first : first + each]
            summary = summarise(
                family.engine.forward(kind, family.places[own]),
                parts,
                draws,
                len(own) * width,
                tail,
            )
            out[:, first : first + each] = summary.reshape(4, len(own), width)
            progress.update(first + len(own), len(rows))
    return out, len(draws)


def labelled(
    family: StateSpaceFamily, arrays: dict[str, Floats], ci_prob: float, n_draws: int
) -> xr.Dataset:
    return xr.Dataset(
        {name: ((TIME, FEATURE), values) for name, values in arrays.items()},
        family.row_coords | {FEATURE: family.table.columns},
        {"ci_prob": ci_prob, "n_draws": n_draws},
    )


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
    """
    family, parameters = series_subject(result, data, "residuals")
    values = family.table.values
    predicted, n_draws = predictions(
        family, parameters, np.arange(len(values)), ci_prob, progressbar
    )
    errors = values - predicted[0]
    scaled = np.divide(
        errors, predicted[1], out=np.full_like(errors, np.nan), where=predicted[1] > 0
    )
    arrays = dict(zip(SUMMARY, predicted, strict=True)) | {
        "residual": errors,
        "standardised": scaled,
    }
    return labelled(family, arrays, ci_prob, n_draws)


def state_draws(
    result: xr.DataTree,
    size: int = 200,
    data: Any = None,
    *,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataArray:
    """`size` joint draws of the whole path of the states, (sample, time, state).

    Each is made under a draw of the parameters of its own. Unlike `latents`, they hold the
    correlation between steps, so use them for a change, a sum or a peak. `data` is as for
    `latents`.
    """
    size = whole_number("size", size)
    family, parameters = series_subject(result, data, "state_draws")
    within_memory(f"{size:,} paths", size * family.latent_size, "Ask for a smaller `size`.")
    rng = np.random.default_rng(random_seed)
    chosen = rng.choice(len(parameters), size, replace=size > len(parameters))
    drawn = np.empty((size, len(family.table.values), count := len(family.state_names)))
    with Progress("Drawing paths", progressbar) as progress:
        for span in batches(size, family.latent_size + parameters.shape[1]):
            own = family.with_scales(parameters[chosen[span]], rng)
            drawn[span] = paths.draw_paths(family.engine, own, rng, family.places)[..., :count]
            progress.update(span.stop, size)
    coords = {"sample": np.arange(size), STATE: family.state_names} | family.row_coords
    return xr.DataArray(drawn, coords, ("sample", TIME, STATE), "states")


def state_covariances(
    result: xr.DataTree, data: Any = None, *, random_seed: Seed = None, progressbar: bool = True
) -> xr.Dataset:
    """The covariances (time, state, state_) that go with the means from `latents`.

    `cov` is smoothed and `filtered_cov` filtered. `lag_cov` is the smoothed covariance of the next
    step's `state` with this step's `state_`, and NaN at the end of a series. `data` is as
    for `latents`.
    """
    family, parameters = series_subject(result, data, "state_covariances")
    names = family.state_names
    within_memory("The covariances", 8 * family.latent_size * len(names), "Pass a shorter `data`.")
    draws = family.for_smoothing(parameters)
    moments = paths.state_moments(family.engine, draws, True, progressbar)
    return xr.Dataset(
        {name: ((TIME, *STATE_DIMS), values[family.places]) for name, values in moments.items()},
        family.row_coords | dict.fromkeys(STATE_DIMS, names),
        {"n_draws": len(draws)},
    )
