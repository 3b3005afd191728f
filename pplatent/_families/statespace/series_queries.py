"""Questions that only a state-space result can answer."""

from typing import Any

import xarray as xr

from pplatent._arguments import Seed, within_memory
from pplatent._data.table import TIME
from pplatent._families.statespace import paths
from pplatent._families.statespace.family import StateSpaceFamily
from pplatent._families.statespace.structure import STATE_DIMS
from pplatent._numerics.averaging import Vectors
from pplatent._results.queries import subject_of


def state_space_subject(
    result: xr.DataTree, data: Any, verb: str
) -> tuple[StateSpaceFamily, Vectors]:
    family, parameters = subject_of(result, data)
    if not isinstance(family, StateSpaceFamily):
        raise ValueError(
            f"`{verb}` needs a result of `state_space`, `structural` or `dynamic_factor`, and this "
            f"is one of `{family.name}`."
        )
    return family, parameters


def state_covariances(
    result: xr.DataTree, data: Any = None, *, random_seed: Seed = None, progressbar: bool = True
) -> xr.Dataset:
    """The covariances (time, state, state_) that go with the means from `latents`.

    `cov` is smoothed and `filtered_cov` filtered. `lag_cov` is the smoothed covariance of the next
    step's `state` with this step's `state_`, and NaN at the end of a series. `data` is as
    for `latents`.
    """
    family, parameters = state_space_subject(result, data, "state_covariances")
    names = family.state_names
    within_memory("The covariances", 8 * family.latent_size * len(names), "Pass a shorter `data`.")
    draws = family.for_smoothing(parameters)
    moments = paths.state_moments(family.engine, draws, True, progressbar)
    return xr.Dataset(
        {name: ((TIME, *STATE_DIMS), values[family.places]) for name, values in moments.items()},
        family.row_coords | dict.fromkeys(STATE_DIMS, names),
        {"n_draws": len(draws)},
    )
