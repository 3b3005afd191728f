"""From a family to a PyMC model."""

import json
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pymc as pm

from pplatent._arguments import quoted
from pplatent._blocks.priors.kinds import KINDS
from pplatent._blocks.priors.reading import conjugate_prior, users_prior
from pplatent._data.digest import AbsentRows
from pplatent._jit.clock import compiling
from pplatent._model.family import OBSERVED, Family
from pplatent._model.hyperpriors import Hyperpriors
from pplatent._numerics.arrays import Floats
from pplatent._pymc.bridge import Tensor, constant_sharing, keep_form, mark_as_default, register

# PyMC keeps labels as a tuple of Python objects, which for a long table outweighs the data.
_MOST_POSITIONS_LISTED = 100_000


def build_model(
    family: Family,
    priors: Mapping[str, Any] | None,
    users_priors: Collection[str] = (),
    rebuilt: pm.Model | None = None,
) -> pm.Model:
    """`users_priors` names those of the family's own priors that a user once gave.

    The `priors` may be those of a model that is being `rebuilt`.
    """
    priors = {} if priors is None else priors
    if not isinstance(priors, Mapping):
        raise TypeError("`priors` must be a dict from variables' names to PyMC distributions.")
    family.check()
    _check_declaration(family)
    if unknown := [name for name in priors if name not in family.parameters]:
        raise ValueError(
            f"`priors` names {quoted(unknown)}, but the variables are {quoted(family.parameters)}."
        )
    table = family.table
    values = np.zeros((0, len(table.columns))) if isinstance(table, AbsentRows) else table.values
    source = rebuilt or pm.Model.get_context(error_if_none=False)
    with compiling, pm.Model(model=None) as model:
        if isinstance(table, AbsentRows):
            model.add_coord(family.row_dim, length=table.digest.n_rows)
        elif table.rows is None and len(table.values) > _MOST_POSITIONS_LISTED:
            model.add_coord(family.row_dim, length=len(table.values))
        else:
            model.add_coord(family.row_dim, _python_labels(table.row_labels))
        for dim, labels in family.coords.items():
            model.add_coord(dim, _python_labels(labels))
        variables, taken = {}, {OBSERVED, family.latent_name, *family.parameters, *model.coords}
        hyperpriors = Hyperpriors(model, source, taken, rebuilt is not None)
        for name, parameter in family.parameters.items():
            if name in priors:
                prior, transform = users_prior(
                    name, parameter, hyperpriors.adopted(name, priors[name])
                )
            else:
                prior, transform = (
                    conjugate_prior(parameter, family.prior[name]),
                    parameter.transform,
                )
            variables[name] = register(model, name, prior, parameter.dims, transform)
            if name not in priors and name not in users_priors:
                mark_as_default(variables[name])
        family.observe(model, variables, constant_sharing(values))
        keep_form(model[OBSERVED], table.form)  # a verb is handed only the model
    return model


def _check_declaration(family: Family) -> None:
    """Mistakes in a new family that would otherwise show only after a run."""
    for name, parameter in family.parameters.items():
        if any(kind not in KINDS for kind in parameter.kinds):
            kinds = quoted([kind.__name__ for kind in KINDS])
            raise TypeError(f"No kernel serves the prior declared for {name!r}. Use {kinds}.")
    try:
        json.dumps(family.options)
    except TypeError as error:
        raise TypeError(
            "A family's `options` must fit in JSON. Put arrays in `constants`."
        ) from error


def data_variable(name: str, values: Floats, dims: tuple[str, ...]) -> Tensor:
    """A `pm.Data`, which would refuse the NaN of a regressor that is not needed at some step."""
    variable = pm.Data(name, np.nan_to_num(values), dims=dims)
    variable.set_value(values)
    return variable


def check_sparse(priors: Mapping[str, Any] | None, name: str) -> None:
    if priors is not None and name in priors:
        raise ValueError(
            f"`sparse=True` sets the prior of {name!r}, and so does `priors`. Give only one."
        )


def _python_labels(labels: Any) -> list[Any]:
    return list(labels) if labels.dtype.kind in "Mm" else labels.tolist()
