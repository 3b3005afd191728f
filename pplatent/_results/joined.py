"""Results that `xarray.concat` has made from several runs."""

import numpy as np
import xarray as xr

from pplatent._arguments import quoted
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Ints
from pplatent._results.building import SAMPLE_DIMS

_FEWEST_DRAWS_COMPARED = 10
# Runs disagree where their means lie this many times the sum of their sds apart.
_GAP = 2


def first_runs(group: xr.Dataset) -> xr.Dataset:
    """The first of the copies that joining makes of a group with no draws in it."""
    return group.isel(dict.fromkeys(SAMPLE_DIMS, 0), drop=True, missing_dims="ignore")


def shared_by_runs(group: xr.Dataset, name: str) -> xr.Dataset:
    if not set(SAMPLE_DIMS) & set(group.dims):
        return group
    first = first_runs(group)
    copies, kept = group.variables, first.variables
    if unlike := [key for key in group if not copies[key].broadcast_equals(kept[key])]:
        raise ValueError(
            f"This result joins runs that differ in {quoted(unlike)} of `{name}`. Only sampled "
            "chains of one model, on the same data, can be joined."
        )
    return first


def run_of_each_chain(result: xr.DataTree, posterior: xr.Dataset) -> Ints:
    """Each run numbers its chains afresh. If they were renumbered, the runs count as equal."""
    chains = posterior.get_index("chain")
    if not chains.is_unique:
        return np.cumsum(chains == chains[0]) - 1
    by_chain = {"draw", "reference"}  # groups with either have chains of their own
    copied = (group for group in result.children.values() if by_chain.isdisjoint(group.coords))
    count = max((group.sizes.get("chain", 1) for group in copied), default=1)
    return np.arange(len(chains)) * count // len(chains)


def disagreement(draws: Draws, runs: Ints) -> str:
    """Each run was aligned on its own, so averaging over all may mix one component with another."""
    for name, values in draws.items() if runs.any() else ():
        by_chain = values.reshape(len(runs), -1, *values.shape[1:])
        parts = (by_chain[runs == run] for run in np.unique(runs))
        moments = [
            (part.mean((0, 1)), part.std((0, 1)))
            for part in parts
            if part.shape[0] * part.shape[1] >= _FEWEST_DRAWS_COMPARED
        ]
        for mean, sd in moments[1:]:
            if not np.allclose(mean, moments[0][0], 1e-9, _GAP * (sd + moments[0][1])):
                return (
                    f"The joined runs disagree about {name!r}, as they do if their components are "
                    "in different orders. Align them together: align(model, result)."
                )
    return ""
