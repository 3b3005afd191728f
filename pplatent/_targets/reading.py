"""From a PyMC model, as it now stands, back to a family.

Only the graph is consulted, because `pm.do`, `pm.observe` and `copy` keep nothing else.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pplatent._arguments import quoted
from pplatent._blocks.priors.reading import read_hyperparameters
from pplatent._data.panels import dated
from pplatent._data.reading import label_text, plain_labels, row_labels
from pplatent._data.table import FEATURE, Table
from pplatent._families.registry import families_in_use
from pplatent._model.family import OBSERVED, Family, GraphReading
from pplatent._model.marginal import MarginalFamily
from pplatent._model.series import TimeSeries
from pplatent._numerics.arrays import Floats
from pplatent._pymc import bridge
from pplatent._pymc.absent import AbsentRV
from pplatent._pymc.bridge import Tensor


@dataclass(frozen=True)
class Reading:
    """A model whose likelihood is a family's, and how far the rest departs from the factory's.

    conjugate       parameters that the family's sweep may update
    other_priors    free parameters whose prior is not of the conjugate kind
    users_priors    free parameters whose prior, of any kind, is not a factory's default
    fixed           parameters set to a value
    derived         parameters that are functions of the model's variables, or those by other names
    added           every other variable and term that enters the density
    """

    family: Family
    conjugate: tuple[str, ...]
    other_priors: tuple[str, ...]
    users_priors: tuple[str, ...]
    fixed: dict[str, Floats]
    derived: dict[str, Tensor]
    added: tuple[str, ...]
    observed: str
    latent_is_private: bool
    has_own_transforms: bool

    @property
    def unchanged(self) -> bool:
        """Whether the family's compiled density is the model's."""
        return not (self.other_priors or self.fixed or self.derived or self.added)

    @property
    def changes(self) -> str:
        parts = [f"the prior of {name!r} is not conjugate" for name in self.other_priors]
        parts += [f"{name!r} is fixed" for name in self.fixed]
        parts += [f"{name!r} follows from other variables" for name in self.derived]
        return "; ".join(parts + [f"{name!r} was added" for name in self.added])


def check_model(model: Any) -> None:
    if not isinstance(model, pm.Model):
        raise TypeError(
            f"`model` must be a PyMC model, not {type(model).__name__}. Make one from a table "
            "with a factory such as `gaussian_mixture`."
        )


def read_model(model: pm.Model) -> Reading | None:
    """None for a model with no family's likelihood, or with several and none that is named "x"."""
    check_model(model)
    found = [reading for reading in _readings(model) if isinstance(reading, Reading)]
    return found[0] if len(found) == 1 else None


def why_unread(model: pm.Model) -> str:
    """What kept a family's likelihood from being recognised, if the model has one."""
    return next((reason for reason in _readings(model) if isinstance(reason, str)), "")


def _readings(model: pm.Model) -> list[Reading | str | None]:
    own = [variable for variable in model.observed_RVs if variable.name == OBSERVED]
    return [_read(model, observed) for observed in own or model.observed_RVs]


def _read(model: pm.Model, observed: Tensor) -> Reading | str | None:
    if observed.ndim != 2 or (data := bridge.constant_value(model.rvs_to_values[observed])) is None:
        return None
    if isinstance(op := observed.owner.op, AbsentRV):
        summed, table, options, names = op.about
        inputs = dict(zip(names, bridge.distribution_parameters(observed), strict=True))
        given = GraphReading(inputs, options, None)
        family = summed(table, options, None, {})
        return None if len(data) else _read_parameters(model, observed, family, given)
    for kind in families_in_use():
        if (graph := kind.read(observed, data)) is not None:
            return _read_parameters(
                model, observed, _family(model, observed, kind, data, graph), graph
            )
    return None


def _family(
    model: pm.Model, observed: Tensor, kind: type[Family], data: Floats, graph: GraphReading
) -> Family:
    dims = model.named_vars_to_dims.get(observed.name) or (None, None)
    rows, columns = (model.coords.get(dim) for dim in dims)
    if graph.covariates is not None and len(graph.covariates) != len(data):
        raise ValueError(
            f"The model has covariates for {len(graph.covariates):,} rows, and {len(data):,} "
            "observed ones. That serves for predictions; to fit, call the factory again."
        )
    table = Table(
        np.require(data, np.float64, ["C", "W"]),
        plain_labels(range(data.shape[1]) if columns is None else columns),
        None if rows is None else row_labels(rows),
        graph.row_weights,
        graph.covariates,
    )
    options = graph.options
    if issubclass(kind, TimeSeries) and "calendar" not in options:
        labels, own = dated(rows, graph.constants["lengths"])
        table, options = replace(table, rows=labels), own | options
    family, names = (
        kind(table, options, None, graph.constants),
        model.coords.get(kind.component_dim),
    )
    if "n_components" in options or "n_states" in options:
        own = plain_labels(names or ()).tolist()
        if len(own) == len(family.component_labels) and own != family.component_labels.tolist():
            return kind(table, kind.named(options, own), None, graph.constants)
    return family


def _read_parameters(
    model: pm.Model, observed: Tensor, family: Family, graph: GraphReading
) -> Reading | str | None:
    dims, latent = model.named_vars_to_dims, graph.latent
    if latent is not None and (latent not in model.free_RVs or latent.name != family.latent_name):
        return None
    inputs = {name: bridge.without_shape_checks(given) for name, given in graph.inputs.items()}
    named = {name: model.named_vars.get(name) for name in inputs}
    is_as_built = (
        observed.name == OBSERVED
        and tuple(dims.get(OBSERVED, ())) == (family.row_dim, FEATURE)
        and all(named[name] is inputs[name] for name in inputs)
    )
    if is_as_built:
        family.check()
    elif obstacle := _obstacle(model, family, inputs):
        return obstacle
    terms = [term for term in model.basic_RVs + model.potentials if term not in {observed, latent}]
    referenced = set().union(*(bridge.parents(model, term) for term in terms))
    free, fixed, derived = {}, {}, {}
    for name, parameter in family.parameters.items():
        variable = inputs[name]
        if variable in model.free_RVs and variable is named[name]:
            free[name] = variable
        elif (
            value := bridge.constant_value(model.rvs_to_values.get(variable, variable))
        ) is not None:
            fixed[name] = np.array(np.broadcast_to(value, parameter.shape), np.float64)
        elif isinstance(family, MarginalFamily):
            derived[name] = pt.broadcast_to(variable, parameter.shape)
            referenced |= bridge.parents(model, derived[name])
        else:
            return None
    found = {
        name: read_hyperparameters(name, family.parameters[name], rv) for name, rv in free.items()
    }
    given_prior = {
        name: numbers
        for name, numbers in found.items()
        if numbers is not None and not _is_confined(model, family, name)
    }
    return Reading(
        family.with_given_prior(given_prior),
        tuple(name for name in given_prior if free[name] not in referenced),
        tuple(name for name in free if name not in given_prior),
        tuple(name for name, rv in free.items() if not bridge.is_marked_as_default(rv)),
        fixed,
        derived,
        tuple(term.name for term in terms if term.name not in family.parameters),
        observed.name,
        latent not in referenced,
        all(
            model.rvs_to_transforms[rv] == family.parameters[n].transform for n, rv in free.items()
        ),
    )


def _is_confined(model: pm.Model, family: Family, name: str) -> bool:
    """Whether a user's transform, such as an ordering, may cut the prior's support."""
    transform = model.rvs_to_transforms[model[name]]
    # The factory's own may have been scaled to other data.
    if transform is None or type(transform) is type(family.parameters[name].transform):
        return False
    return type(transform) is not type(bridge.default_transform(model[name]))


def _obstacle(model: pm.Model, family: Family, inputs: dict[str, Tensor]) -> str:
    """Why a model written by hand cannot have the family's kernels, and its names in a result.

    It is still a PyMC model, and runs as any other does.
    """
    try:
        family.check()
    except ValueError as error:
        return str(error)
    for dim, labels in (family.coords | {family.row_dim: family.table.row_labels}).items():
        if dim not in model.dim_lengths:
            continue
        own = model.coords[dim] or range(int(bridge.constant_value(model.dim_lengths[dim]) or 0))
        is_same = np.array_equal(label_text(plain_labels(own)), label_text(labels))
        if not (is_same or (dim == family.row_dim and len(own) == len(labels))):
            return f"A result needs the dimension {dim!r} for {quoted(labels, 3)}. Rename yours."
    for name, parameter in family.parameters.items():
        if (own := model.named_vars.get(name)) is None:
            continue
        is_whole = own not in model.free_RVs or bridge.shape_of(own) == parameter.shape
        if not (own is inputs[name] and is_whole):
            return f"A result needs the name {name!r} for that whole argument. Rename yours."
    return ""
