"""The pointwise log-likelihood, for LOO and power-scaling."""

import math
from functools import partial
from typing import Literal

import numpy as np
import pymc as pm
import xarray as xr
from scipy.special import logsumexp

from pplatent._arguments import Seed, one_of, within_memory
from pplatent._data.reading import plain_labels
from pplatent._data.table import Table
from pplatent._findings import Finding, note, problem
from pplatent._jit.clock import compiling
from pplatent._model.capabilities import Estimated
from pplatent._model.family import OBSERVED, Family
from pplatent._model.series import TimeSeries
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import batches
from pplatent._pymc.bridge import without_initvals
from pplatent._results.building import SAMPLE_DIMS
from pplatent._results.stored import posterior_of, stored_family, stored_parameters
from pplatent._results.summary import SUMMARY, fitted_partitions

MOST_STORED_VALUES = 25_000_000
# Multiplications that take a few seconds.
_MOST_WORK = 2e10
_SHARE_OF_STEPS_SHIFTED = 0.8
_KINDS = ("pointwise", "left_out", "joint")


def log_likelihood(
    result: xr.DataTree,
    kind: Literal["pointwise", "left_out", "joint"] = "pointwise",
    *,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """A copy of a result with the `log_likelihood` group, for `arviz.loo` and `arviz.psense`.

    Each row's value is multiplied by its weight, and latents are summed out even if the model
    keeps them. Wholly missing and zero-weight rows are left out. If the result is too large, cut
    its draws first: ``log_likelihood(result.isel(draw=slice(None, None, 10)))``.

    Parameters
    ----------
    kind
        "pointwise" is what `sample` stores, and serves both. "joint" is one total for each draw,
        which serves `arviz.psense` on a table of any length. "left_out" is exactly the density of
        each row given all the others. For a series those do not sum to the likelihood, so
        "pointwise" shifts them slightly: it gives the same LOO, and sums to the joint
        log-likelihood plus a constant.

    Notes
    -----
    A step that no other predicts, such as a month that a seasonal series holds only once, gets the
    mean of the other steps' terms.
    """
    one_of("kind", kind, _KINDS)
    family = stored_family(result)
    Estimated.of(family).reseed(random_seed)
    if kind == "joint":
        own = _family_total(result, family)
    else:
        own = _family_rows(result, family, progressbar, kind == "pointwise")
    copy = result.copy()
    others = result["log_likelihood"].to_dataset() if "log_likelihood" in result.children else {}
    copy["log_likelihood"] = own.assign({k: v for k, v in others.items() if k != OBSERVED})
    return copy


def attach(result: xr.DataTree, model: pm.Model, wanted: bool | None) -> list[Finding]:
    """Add the group to a new result, unless it is unwanted or, by default, too large."""
    if wanted and SUMMARY in result.children:
        return [problem("`log_likelihood=True` was not met: LOO needs the rows in memory.")]
    if wanted is False or "observed_data" not in result.children:
        return []
    sizes, has_family = result["posterior"].sizes, "family" in result.attrs
    observed = {str(name): data for name, data in result["observed_data"].data_vars.items()}
    others = [
        name
        for name in observed
        if not (has_family and name in (OBSERVED, result.attrs.get("observed")))
    ]
    n_points = sum(observed[name].size for name in others)
    n_points += len(observed[OBSERVED]) if has_family else 0
    n_draws = sizes["chain"] * sizes["draw"]
    if wanted is None and n_points * n_draws > MOST_STORED_VALUES:
        how = "log_likelihood(result)" if has_family else "pm.compute_log_likelihood(result)"
        limit = f"{MOST_STORED_VALUES:,} values"
        text = f"The pointwise log-likelihood is over {limit}; for LOO, add it with {how}."
        joint = ' For power-scaling, log_likelihood(result, "joint") is enough.'
        return [note(text + joint * has_family)]
    family = stored_family(result) if has_family else None
    if wanted is None and family and not family.has_rows:
        return []
    if wanted is None and Estimated.of(family).row_density_cost * n_draws > _MOST_WORK:
        text = "The pointwise log-likelihood is slow to integrate; for LOO, add it with"
        return [note(f"{text} log_likelihood(result).")]
    group = _family_rows(result, family, False) if family else xr.Dataset()
    if others:
        with compiling, without_initvals(model):
            computed = pm.compute_log_likelihood(
                result, var_names=others, model=model, extend_inferencedata=False, progressbar=False
            )
        for name in others:
            # Rows may have been left out of `x`, and a dimension has one length in a group.
            rows = observed[OBSERVED].dims[:1] if has_family else ()
            array = computed[name].rename(
                {d: f"{name}_{d}" for d in rows if d in computed[name].dims}
            )
            group[name] = array.assign_coords(
                {d: plain_labels(i) for d, i in array.indexes.items()}
            )
    result["log_likelihood"] = group
    return []


def _family_total(result: xr.DataTree, family: Family) -> xr.Dataset:
    posterior, parameters = posterior_of(result), stored_parameters(result, family)
    if SUMMARY not in result.children:
        totals = family.log_likelihoods(parameters)
    elif (partitions := fitted_partitions(result)) is not None:
        blank = family.with_table(family.one_row)
        totals = partitions.total(partial(_total_of_part, blank, parameters[:]))
    else:
        raise ValueError(
            "The log-likelihood needs the fitted rows, which this result does not hold. Ask for it "
            "in the process that fitted the Dask data, or fit rows that are in memory."
        )
    coords = {dim: posterior[dim].values for dim in SAMPLE_DIMS}
    by_draw = totals.reshape(posterior.sizes["chain"], posterior.sizes["draw"])
    return xr.Dataset({OBSERVED: (SAMPLE_DIMS, by_draw)}, coords)


def _total_of_part(family: Family, draws: Floats, part: Table, place: int) -> Floats:
    if not part.informative.any():
        return np.zeros(len(draws))
    return family.with_table(part).log_likelihoods(draws)


def _shift_to_joint(terms: Floats, joint: Floats) -> None:
    """Make a series' left-out terms (S, T) sum to its log-likelihood (S) plus a constant.

    ArviZ reads one array both for LOO and, summed, for power-scaling. Each draw's difference
    between the two totals is shared among the steps, which moves a term by O(1/T). Each step then
    gains the constant that restores its harmonic mean over the draws, which is LOO's estimate.
    The steps with the most uneven importance weights take no share, and so keep their Pareto k.
    """
    (n_draws, n_steps), difference = terms.shape, joint - terms.sum(axis=1)
    if n_draws == 1 or n_steps == 0 or not np.isfinite(difference).all():
        return
    sums = np.concatenate([logsumexp(-terms[:, at], axis=0) for at in batches(n_steps, n_draws)])
    largest_weights = -terms.min(axis=0) - sums
    sharing = np.argsort(largest_weights)[: math.ceil(_SHARE_OF_STEPS_SHIFTED * n_steps)]
    share = difference[:, None] / len(sharing)
    for at in batches(len(sharing), n_draws):
        steps = sharing[at]
        shifted = terms[:, steps] + share
        terms[:, steps] = shifted + logsumexp(-shifted, axis=0) - sums[steps]


def _family_rows(
    result: xr.DataTree, family: Family, progressbar: bool, sums_to_joint: bool = True
) -> xr.Dataset:
    family.check_rows()
    posterior = posterior_of(result)
    table, parameters = family.table, stored_parameters(result, family)
    kept = np.flatnonzero(table.informative)
    within_memory(
        "The pointwise log-likelihood",
        len(parameters) * len(kept),
        'Use fewer draws, as in result.isel(draw=slice(None, None, 10)), or kind="joint".',
    )
    values, done = np.empty((len(parameters), len(kept))), 0
    left_out = (
        family.left_out_log_densities
        if isinstance(family, TimeSeries)
        else family.row_log_densities
    )
    for batch in left_out(parameters, progressbar):
        values[done : done + len(batch)] = (
            batch if len(kept) == len(table.values) else batch[:, kept]
        )
        done += len(batch)
    if table.row_weights is not None:
        values *= table.row_weights[kept]
    if sums_to_joint and isinstance(family, TimeSeries):
        _shift_to_joint(values, family.log_likelihoods(parameters))
    coords = {dim: posterior[dim].values for dim in SAMPLE_DIMS}
    rows = xr.Coordinates(family.row_coords).to_dataset().isel({family.row_dim: kept})
    by_draw = values.reshape(posterior.sizes["chain"], posterior.sizes["draw"], -1)
    attrs: dict[str, float] = {"rows_left_out": len(table.values) - len(kept)}
    if (errors := Estimated.of(family).row_log_density_error(parameters)) is not None:
        attrs["standard_error"] = float(np.linalg.norm((errors * table.weights)[kept]))
    return xr.Dataset(
        {OBSERVED: ((*SAMPLE_DIMS, family.row_dim), by_draw)}, coords | dict(rows.coords), attrs
    )
