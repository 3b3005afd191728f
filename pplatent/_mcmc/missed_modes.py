"""Which of several runs on one model missed a mode that another found."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import xarray as xr
from numpy.random import Generator

from pplatent._mcmc.align import free_values
from pplatent._mcmc.exploration import can_explore, explore
from pplatent._results import convergence
from pplatent._results.mode_labels import mode_labels
from pplatent._results.stored import unalign
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target

_DRAWS_FROM_A_CHAIN = 250


def runs_that_missed_a_mode(
    model: pm.Model, results: Mapping[str, xr.DataTree], rng: Generator
) -> list[str]:
    """A mode counts by its mass where that can be estimated, and otherwise by any run's draws."""
    if len(results) < 2:
        return []
    target, runs = Target(model).choose_coordinates(identified=True), []
    for result in results.values():
        step = max(result["posterior"].sizes["draw"] // _DRAWS_FROM_A_CHAIN, 1)
        runs.append(free_values(target, unalign(result).isel(draw=slice(None, None, step))))
    sizes = [len(next(iter(values.values()))) for values in runs]
    owners = np.repeat(np.arange(len(runs)), sizes)
    pooled = {name: np.concatenate([values[name] for values in runs]) for name in runs[0]}
    if (labels := mode_labels(target.family, pooled, owners, True)) is None:
        return []
    shares = np.array(
        [
            np.bincount(labels[owners == at], None, labels.max() + 1) / size
            for at, size in enumerate(sizes)
        ]
    )
    most = shares.max(axis=0)
    suspects = ((most > convergence.RIVAL_MASS) & (shares < most / 5)).any(axis=1)
    if suspects.any() and can_explore(target, search := ModeSearch(target, rng, False)):
        positions = [target.space.to_positions(v, (n,)) for v, n in zip(runs, sizes, strict=True)]
        found = explore(target, search, rng, positions)
        missed = [convergence.missed_mass(found.record([own])) for own in positions]
        suspects &= np.array(missed) > convergence.RIVAL_MASS
    return [label for label, is_suspect in zip(results, suspects, strict=True) if is_suspect]
