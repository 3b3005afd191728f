"""A structural series, taken apart."""

from typing import Any

import numpy as np
import xarray as xr

from pplatent._arguments import Seed, number_between
from pplatent._blocks.cells import predicted
from pplatent._data.table import TIME
from pplatent._families.statespace.family import StateSpaceFamily
from pplatent._families.statespace.parts import TREND
from pplatent._families.statespace.queries import PartQuery
from pplatent._families.statespace.series_queries import state_space_subject
from pplatent._families.statespace.structural import StructuralFamily
from pplatent._model.family import SUMMARY
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors
from pplatent._numerics.callbacks import Function
from pplatent._results.stored import stored_family

PART = "part"


def decompose(
    result: xr.DataTree,
    data: Any = None,
    *,
    ci_prob: float = 0.89,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """A structural model's parts: the trend, each season, the cycle, ARMA errors, each regressor.

    Returns `mean`, `sd`, `lower` and `upper`, each (time, part). The means add up to that of
    `reconstruct`. A regressor's part is measured from its mean in the fitted steps, and the trend
    holds the rest. A drifting coefficient multiplies its regressor as given. `data` is as for
    `latents`.
    """
    tail = (1 - number_between("ci_prob", ci_prob, 0, 1)) / 2
    family, parameters = state_space_subject(result, data, "decompose")
    found = parts_summary(
        structural_only(family, "decompose"), result, parameters, tail, progressbar
    )
    return found.assign_attrs(ci_prob=ci_prob)


def structural_only(family: StateSpaceFamily, verb: str) -> StructuralFamily:
    if not isinstance(family, StructuralFamily):
        raise ValueError(
            f"`{verb}` needs a result of `structural`, not of `{family.name}`. Use `latents` or "
            "`plots.states`."
        )
    return family


def parts_summary(
    family: StructuralFamily, result: xr.DataTree, parameters: Vectors, tail: float, progress: bool
) -> xr.Dataset:
    fitted = stored_family(result)
    assert isinstance(fitted, StructuralFamily)
    names, members, regressors, origins = _design(
        family, fitted.exog[fitted.table.informative].mean(axis=0)
    )
    draws, shape = family.for_smoothing(parameters), (len(family.table.values), len(names))

    def parts(rows: Ints) -> tuple[Function, int]:
        own, loading = family.engine.smoothing(states=True), np.zeros(len(family.state_names))
        query = PartQuery(
            own.binding, own.smoother, family.places[rows], members, regressors, origins, loading
        )
        return Function.bind(PartQuery.run, query), 1

    every = np.ones(shape, bool)
    filled = predicted(np.zeros(shape), every, parts, draws, tail, progress, family.cells_at_once)
    return xr.Dataset(
        {name: ((TIME, PART), values) for name, values in zip(SUMMARY, filled, strict=True)},
        family.row_coords | {PART: names},
        {"n_draws": len(draws)},
    )


def _design(family: StructuralFamily, means: Floats) -> tuple[list[str], Floats, Ints, Floats]:
    """The parts' names, and their members, regressors and origins as `PartQuery` has them."""
    fixed, states = family.fixed_regressors, family.state_names
    own = family.parts[: len(family.parts) - len(family.drivers)]
    members = {part.name: np.isin(states, part.states) for part in own}
    if len(fixed) or "intercept" in family.parameters:
        members = {TREND: np.zeros(len(states), bool)} | members
    names = [
        f"{name} (regressor)" if name in members else str(name)
        for name in family.options["regressors"]
    ]
    count = len(members)
    held = np.r_[
        list(members.values()) or np.zeros((0, len(states))), np.zeros((len(names), len(states)))
    ]
    held[count + family.drivers[:, 2], family.drivers[:, 1]] = 1
    regressors, origins = np.full(len(held), -1), np.zeros((len(held), 1 + len(names)))
    regressors[count + fixed], origins[count + fixed, 1 + fixed] = fixed, -means[fixed]
    origins[0, 0], origins[0, 1 + fixed] = 1, means[fixed]
    return [*members, *names], held, regressors, origins
