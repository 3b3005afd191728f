"""Questions to ask of a result, about the fitted rows or new ones."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
import xarray as xr

from pplatent._arguments import (
    Seed,
    number_between,
    one_of,
    quoted,
    whole_number,
    within_memory,
)
from pplatent._blocks.cells import draws_for
from pplatent._data.table import FEATURE, OBS
from pplatent._model.capabilities import Estimated, Separable
from pplatent._model.family import OBSERVED, Estimator, Family
from pplatent._model.series import TimeSeries
from pplatent._numerics.averaging import Vectors
from pplatent._results.lazy import Query, lazily, partitions_for
from pplatent._results.stored import parameters_for_latents, stored_family, stored_parameters

type Reader = Callable[[xr.DataTree, Family], Vectors]


def subject_of(
    result: xr.DataTree, data: Any, read: Reader = stored_parameters
) -> tuple[Family, Vectors]:
    """The family on the rows in question, and its parameters in every draw."""
    family = stored_family(result)
    family.check_rows()
    parameters = read(result, family)
    if data is not None:
        return family.with_data(data), parameters
    if result.attrs["latents_depend_on_added_terms"]:
        raise ValueError(
            f"Terms that you added depend on {quoted([family.latent_name])}, which changes the "
            "fitted rows' likelihood. Use that variable's own draws, or pass rows as `data`."
        )
    return family, parameters


def _answer(
    result: xr.DataTree,
    data: Any,
    query: Query,
    random_seed: Seed,
    progressbar: bool,
    by_cell: bool = False,
    read: Reader = stored_parameters,
) -> xr.Dataset:
    if (partitions := partitions_for(result, data)) is None:
        family, parameters = subject_of(result, data, read)
        Estimated.of(family).reseed(random_seed)
        return query(family, parameters, progressbar)
    family = stored_family(result)
    Estimated.of(family).reseed(random_seed)
    parameters = read(result, family)
    # Every partition must use the same draws, so they are thinned as for the largest.
    cells = max(partitions.lengths or ()) * len(family.table.columns)
    draws = draws_for(parameters, cells) if by_cell else parameters[:]
    return lazily(query, family, draws, partitions)


def latents(
    result: xr.DataTree, data: Any = None, *, random_seed: Seed = None, progressbar: bool = True
) -> xr.Dataset:
    """Each row's latent variables, averaged over the posterior.

    For a mixture this is `membership` (obs, component), the probability of each component.
    For a factor model it is `scores` and `scores_sd` (obs, component), which go with `pattern`
    after an oblique rotation and otherwise with `loadings`. So it is for `neural_latent`.
    For ICA it is `sources` and `sources_sd` (obs, component).
    For a state-space model it is the smoothed `states` and `states_sd` (time, state), and
    `filtered` and `filtered_sd`, which know only the steps so far.

    `data` gives new rows, whose columns are matched by name; by default it is the fitted ones.
    For a state-space model, rows dated after the fitted series continue it, and any others are a
    new series. Any regressors are further columns.
    For Dask data, given or fitted, the answer is lazy.

    Here and in the other queries, `random_seed` matters only for `neural_latent`, which integrates
    over its latents by importance sampling. Without one, every call gives the same.
    """
    return _answer(result, data, _latents, random_seed, progressbar, read=parameters_for_latents)


def _latents(family: Family, parameters: Vectors, progressbar: bool) -> xr.Dataset:
    return with_labels(family.latents(parameters, progressbar), family)


def with_labels(answer: xr.Dataset, family: Family) -> xr.Dataset:
    dims = {family.component_dim, family.component_dim + "_"} & set(answer.dims)
    return answer.assign_coords(dict.fromkeys(dims, family.component_labels))


def log_density(
    result: xr.DataTree,
    data: Any = None,
    *,
    proposal: Literal["encoder", "prior"] | None = None,
    n_samples: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataArray:
    """The log posterior predictive density of each row's observed cells, ignoring row weights.

    `data` is as for `latents`. The fitted rows flatter the model; compare models on new rows, or
    with `arviz.loo`. For a series it is the density of each step given the steps before.
    Where the density is an estimate, it has the coordinate `standard_error`.

    For `neural_latent` it comes from `n_samples` importance samples for each row (by default 1,024,
    or 16,384 where those leave doubt), and has the coordinate `pareto_k` too. `proposal="prior"`
    gives the plain mean over draws of z from the prior, which needs vastly more.

    `n_samples` is rounded up to a multiple of 32. The estimate is low on average, by about half its
    squared standard error.
    """
    estimator = Estimator(
        None if proposal is None else one_of("proposal", proposal, ("encoder", "prior")),
        None if n_samples is None else whole_number("n_samples", n_samples),
    )
    query = partial(_log_density, estimator)
    return _answer(result, data, query, random_seed, progressbar)["log_density"]


def _log_density(
    estimator: Estimator, family: Family, parameters: Vectors, progressbar: bool
) -> xr.Dataset:
    density = family.predictive_density(parameters, progressbar, estimator)
    if (
        "standard_error" in density.coords
        or (errors := Estimated.of(family).row_log_density_error(parameters)) is None
    ):
        return density.to_dataset()
    return density.assign_coords(standard_error=(family.row_dim, errors)).to_dataset()


def impute(
    result: xr.DataTree,
    data: Any = None,
    *,
    ci_prob: float = 0.89,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """The posterior predictive distribution of each missing cell, given its row or series.

    Returns `mean`, `sd`, and the equal-tailed interval from `lower` to `upper`, each (obs, feature)
    and including observation noise. An observed cell keeps its value, with an `sd` of zero. `data`
    is as for `latents`.

    The interval is solved for exactly over at most 500 evenly spaced draws. With many cells the
    moments too use fewer draws, never under 100, which the attribute `n_draws` records.

    For discrete columns there are also `probability` (obs, category) and
    `most_likely` (obs, discrete). Levels that are numbers are summarised on their own scale; with
    two labels, the `mean` is the second one's probability. With more labels the summaries are NaN.
    """
    query = partial(_predict, False, ci_prob)
    return _answer(result, data, query, random_seed, progressbar, by_cell=True)


def reconstruct(
    result: xr.DataTree,
    data: Any = None,
    *,
    exclude: Any = None,
    ci_prob: float = 0.89,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Every cell as the latent variables explain it, such as ``intercept + loadings @ z``.

    The result is laid out as that of `impute`, but leaves the noise out. For ICA it is
    ``intercept + mixing @ s``, without the sources whose labels are in `exclude`. `data` is as
    for `latents`. A mixture has no such split into signal and noise, and is refused.

    For `neural_latent`, `mean`, `sd` and the interval are NaN in a column of over two levels.
    """
    query = partial(_reconstruct, exclude, ci_prob)
    return _answer(result, data, query, random_seed, progressbar, by_cell=True)


def _reconstruct(
    exclude: Any, ci_prob: float, family: Family, parameters: Vectors, progressbar: bool
) -> xr.Dataset:
    if exclude is not None:
        family = Separable.of(family).without_components(exclude)
    return _predict(True, ci_prob, family, parameters, progressbar)


def _predict(
    denoised: bool, ci_prob: float, family: Family, parameters: Vectors, progressbar: bool
) -> xr.Dataset:
    tail = (1 - number_between("ci_prob", ci_prob, 0, 1)) / 2
    return family.predict(parameters, denoised, tail, progressbar).assign_attrs(ci_prob=ci_prob)


def simulate(
    result: xr.DataTree, size: int, *, random_seed: Seed = None, progressbar: bool = True
) -> xr.DataArray:
    """New rows (obs, feature) from the posterior predictive, each under a draw of its own.

    A state-space model gives `size` new series (series, time, feature) on the steps of the longest
    fitted one. Unless an initial state was given, they set out from where that one did.
    """
    family, size = stored_family(result), whole_number("size", size)
    family.check_rows()
    rows = {OBS: np.arange(1), FEATURE: family.table.columns}
    coords = family.simulated_coords if isinstance(family, TimeSeries) else rows
    each = math.prod(map(len, coords.values()))
    within_memory(f"A simulation of size {size:,}", 4 * size * each, "Ask for a smaller `size`.")
    parameters, rng = stored_parameters(result, family), np.random.default_rng(random_seed)
    drawn = family.simulate(parameters, rng.integers(len(parameters), size=size), rng)
    return xr.DataArray(
        drawn, coords | {next(iter(coords)): np.arange(size)}, tuple(coords), OBSERVED
    )
