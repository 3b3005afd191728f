"""The pointwise log-likelihood, for LOO."""

import numpy as np
import pymc as pm
import xarray as xr

from pplatent._arguments import Seed, within_memory
from pplatent._data.reading import plain_labels
from pplatent._findings import Finding, note, problem
from pplatent._jit.clock import compiling
from pplatent._model.capabilities import Estimated
from pplatent._model.family import OBSERVED, Family
from pplatent._model.series import TimeSeries
from pplatent._pymc.bridge import without_initvals
from pplatent._results.building import SAMPLE_DIMS
from pplatent._results.stored import posterior_of, stored_family, stored_parameters
from pplatent._results.summary import SUMMARY

MOST_STORED_VALUES = 25_000_000
# Multiplications that take a few seconds.
_MOST_WORK = 2e10


def log_likelihood(
    result: xr.DataTree, *, random_seed: Seed = None, progressbar: bool = True
) -> xr.DataTree:
    """A copy of a result with the `log_likelihood` group, which `arviz.loo` needs.

    Each row's value is multiplied by its weight, and latents are summed out even if the model
    keeps them. Wholly missing and zero-weight rows are left out. If the result is too large, cut
    its draws first: ``log_likelihood(result.isel(draw=slice(None, None, 10)))``.

    For a series it is the density of each step given all the others, earlier and later. Those terms
    do not sum to the likelihood; `log_density` has the ones that do.
    """
    copy = result.copy()
    others = result["log_likelihood"].to_dataset() if "log_likelihood" in result.children else {}
    rows = _family_rows(result, stored_family(result), progressbar, random_seed)
    copy["log_likelihood"] = rows.assign({k: v for k, v in others.items() if k != OBSERVED})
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
        return [note(f"The pointwise log-likelihood is over {limit}; for LOO, add it with {how}.")]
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


def _family_rows(
    result: xr.DataTree, family: Family, progressbar: bool, random_seed: Seed = None
) -> xr.Dataset:
    family.check_rows()
    posterior = posterior_of(result)
    Estimated.of(family).reseed(random_seed)
    table, parameters = family.table, stored_parameters(result, family)
    kept = np.flatnonzero(table.informative)
    within_memory(
        "The pointwise log-likelihood",
        len(parameters) * len(kept),
        "Use fewer draws, as in result.isel(draw=slice(None, None, 10)).",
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
    coords = {dim: posterior[dim].values for dim in SAMPLE_DIMS}
    rows = xr.Coordinates(family.row_coords).to_dataset().isel({family.row_dim: kept})
    by_draw = values.reshape(posterior.sizes["chain"], posterior.sizes["draw"], -1)
    attrs: dict[str, float] = {"rows_left_out": len(table.values) - len(kept)}
    if (errors := Estimated.of(family).row_log_density_error(parameters)) is not None:
        attrs["standard_error"] = float(np.linalg.norm((errors * table.weights)[kept]))
    return xr.Dataset(
        {OBSERVED: ((*SAMPLE_DIMS, family.row_dim), by_draw)}, coords | dict(rows.coords), attrs
    )
