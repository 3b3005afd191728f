"""From a PyMC model, as it now stands, back to a family.

Only the graph is consulted, because `pm.do`, `pm.observe` and `copy` keep nothing else.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from pplatent._blocks.priors.reading import read_hyperparameters
from pplatent._data.reading import plain_labels, row_labels
from pplatent._data.table import FEATURE, Table
from pplatent._families.registry import families_in_use
from pplatent._model.family import OBSERVED, Family, GraphReading
from pplatent._numerics.arrays import Floats
from pplatent._pymc import bridge
from pplatent._pymc.absent import AbsentRV


@dataclass(frozen=True)
class Reading:
    """A model whose likelihood is a family's, and how far the rest departs from the factory's.

    conjugate       parameters that the family's sweep may update
    other_priors    free parameters whose prior is not of the conjugate kind
    users_priors    free parameters whose prior, of any kind, is not a factory's default
    fixed           parameters set to a value
    added           every other variable and term that enters the density
    """

    family: Family
    conjugate: tuple[str, ...]
    other_priors: tuple[str, ...]
    users_priors: tuple[str, ...]
    fixed: dict[str, Floats]
    added: tuple[str, ...]
    latent_is_private: bool
    has_own_transforms: bool

    @property
    def unchanged(self) -> bool:
        """Whether the family's compiled density is the model's."""
        return not (self.other_priors or self.fixed or self.added)

    @property
    def changes(self) -> str:
        parts = [f"the prior of {name!r} is not conjugate" for name in self.other_priors]
        parts += [f"{name!r} is fixed" for name in self.fixed]
        return "; ".join(parts + [f"{name!r} was added" for name in self.added])


def check_model(model: Any) -> None:
    if not isinstance(model, pm.Model):
        raise TypeError(
            f"`model` must be a PyMC model, not {type(model).__name__}. Make one from a table "
            "with a factory such as `gaussian_mixture`."
        )


def read_model(model: pm.Model) -> Reading | None:
    """None for a model that is no family's, or whose likelihood has been changed."""
    check_model(model)
    observed = model.named_vars.get(OBSERVED)
    if observed not in model.observed_RVs or observed.ndim != 2:
        return None
    data = bridge.constant_value(model.rvs_to_values[observed])
    if data is None:
        return None
    if isinstance(op := observed.owner.op, AbsentRV):
        summed, table, options, names = op.about
        inputs = dict(zip(names, bridge.distribution_parameters(observed), strict=True))
        given = GraphReading(inputs, options, None)
        return None if len(data) else _read_parameters(model, summed, given, table)
    for kind in families_in_use():
        graph = kind.read(observed, data)
        if graph is not None:
            return _read_parameters(model, kind, graph, _table(model, kind, data, graph))
    return None


def _table(model: pm.Model, kind: type[Family], data: Floats, graph: GraphReading) -> Table:
    rows, columns = model.coords.get(kind.row_dim), model.coords.get(FEATURE)
    return Table(
        np.require(data, np.float64, ["C", "W"]),
        plain_labels(range(data.shape[1]) if columns is None else columns),
        None if rows is None else row_labels(rows),
        graph.row_weights,
        graph.covariates,
    )


def _read_parameters(
    model: pm.Model, kind: type[Family], graph: GraphReading, table: Table
) -> Reading | None:
    family, dims = kind(table, graph.options, None, graph.constants), model.named_vars_to_dims
    if tuple(dims.get(OBSERVED, ())) != (kind.row_dim, FEATURE):
        return None
    latent = graph.latent
    if latent is not None and (latent not in model.free_RVs or latent.name != kind.latent_name):
        return None
    family.check()
    own = {model[OBSERVED], graph.latent}
    terms = [term for term in model.basic_RVs + model.potentials if term not in own]
    referenced = set().union(*(bridge.parents(model, term) for term in terms))
    conjugate, other_priors, users_priors, fixed, own_transforms = [], [], [], {}, True
    given_prior = {}
    for name, parameter in family.parameters.items():
        variable = bridge.without_shape_checks(graph.inputs[name])
        if variable is not model.named_vars.get(name):
            return None
        if variable in model.free_RVs:
            if tuple(dims.get(name, ())) != parameter.dims:
                return None
            own_transforms &= model.rvs_to_transforms[variable] == parameter.transform
            if not bridge.is_marked_as_default(variable):
                users_priors.append(name)
            if (found := read_hyperparameters(name, parameter, variable)) is None:
                other_priors.append(name)
                continue
            given_prior[name] = found
            if variable not in referenced:
                conjugate.append(name)
        elif (value := bridge.constant_value(model.rvs_to_values.get(variable, variable))) is None:
            return None
        else:
            fixed[name] = np.array(np.broadcast_to(value, parameter.shape), np.float64)
    added = tuple(term.name for term in terms if term.name not in family.parameters)
    private = graph.latent not in referenced
    return Reading(
        family.with_given_prior(given_prior),
        tuple(conjugate),
        tuple(other_priors),
        tuple(users_priors),
        fixed,
        added,
        private,
        own_transforms,
    )
