"""Starting values that users give, and the error for a start that the model rules out."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pplatent._arguments import name_of, quoted
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Floats
from pplatent._pymc.bridge import parents
from pplatent._targets.spaces import Space
from pplatent._targets.target import Target


def given_starts(target: Target, initvals: Any, n_chains: int) -> list[Draws]:
    """For each chain, the model's own numeric initial values, overruled by `initvals`."""
    model, shapes = target.model, target.space.values.shapes
    own: dict[str, Any] = {
        variable.name: value
        for variable, value in model.rvs_to_initial_values.items()
        if isinstance(value, np.ndarray | np.generic | list | float | int)
        and variable.name in shapes
    }
    each = (
        [initvals or {}] * n_chains
        if initvals is None or isinstance(initvals, Mapping)
        else initvals
    )
    if len(each) != n_chains or not all(isinstance(start, Mapping) for start in each):
        raise ValueError(f"`initvals` must be a dict, or a list of {n_chains}, one for each chain.")
    starts = []
    for given in each:
        start = own | {name_of(key): value for key, value in given.items()}
        for name, value in start.items():
            if name not in target.space.layout.shapes:
                known = quoted(target.space.layout.shapes)
                raise ValueError(
                    f"`initvals` names {name!r}, but the chains' variables are {known}."
                )
            try:
                start[name] = np.broadcast_to(np.asarray(value, np.float64), shapes[name])
            except ValueError:
                raise ValueError(
                    f"`initvals` must give {name!r} in the shape {shapes[name]}."
                ) from None
            if name in target.space.discrete and (start[name] % 1 != 0).any():
                raise ValueError(f"`initvals` must give whole numbers for {name!r}.")
        starts.append(start)
    return starts


def with_values(space: Space, position: Floats, values: Draws | None) -> Floats:
    """Other variables keep their coordinates, and so stay within bounds that the values move."""
    values, position = values or {}, position.copy()
    own = space.layout.indices(values)
    for _ in values:  # one value's coordinates may rest on another's, through a third variable
        position[own] = space.to_positions(space.to_values(position) | values)[own]
    return position


def check_start(target: Target, position: Floats) -> None:
    """Refuse a start of zero density, naming the variables and terms that make it so."""
    if np.isfinite(target.space.log_density(position)):
        return
    model, layout = target.model, target.space.layout
    faulty = layout.names_at(np.flatnonzero(~np.isfinite(position)))
    if not faulty and not target.uses_family_density:
        values = {model.rvs_to_values[model[n]]: v for n, v in layout.split(position).items()}
        point = {variable.name: value.astype(variable.dtype) for variable, value in values.items()}
        logps = model.point_logps(point, mode="FAST_COMPILE")
        faulty = [name for name, lp in logps.items() if not np.isfinite(lp)]
    causes = {v.name for name in faulty for v in parents(model, model[name])} - set(faulty)
    given = f", given {quoted(sorted(causes))}" if causes else ""
    raise ValueError(
        f"The starting point has zero density, because of {quoted(faulty or layout.shapes)}"
        f"{given}. Give `initvals` that the model allows, and check that the data lie within the "
        "likelihood's support."
    )
