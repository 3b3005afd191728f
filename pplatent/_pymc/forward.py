"""A model's generative graph with its observed nodes clamped, and the log weight of each draw."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import Flat, HalfFlat
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import graph_replace

from pplatent._arguments import quoted
from pplatent._pymc.bridge import Tensor, default_transform, shape_of, without_initvals


class Forward:
    """The outputs are the variables `names`, then the log weight."""

    def __init__(
        self, model: pm.Model, evidence: Mapping[str, Any], clamp: bool, weighted: bool
    ) -> None:
        if not isinstance(model, pm.Model):
            raise TypeError(f"`model` must be a PyMC model, not {type(model).__name__}.")
        _check_evidence(model, evidence)
        restricted = restrictions(model)
        self.unhonoured = [*(potential.name for potential in model.potentials), *restricted]
        with without_initvals(model):
            model = remove_value_transforms(model)  # a copy, whose generators we may reseed
        observed = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs if clamp}
        observed |= {model[name]: np.asarray(value) for name, value in evidence.items()}
        drawn = [rv for rv in model.basic_RVs if rv not in observed]
        _check_drawable(drawn, observed)
        clamped = {rv: _like(rv, value) for rv, value in observed.items()}
        log_weight = pt.constant(np.float64(0))
        if weighted:
            for name, transform in restricted.items():
                log_weight += pt.switch(_allows(transform, model[name]), 0.0, -np.inf)
            if terms := [*observed, *model.potentials]:
                log_weight += _likelihood(model, terms, clamped)
        reported = [*drawn, *model.deterministics]
        if not reported:
            raise ValueError("Every variable of the model is observed, so there is none to draw.")
        self.names = [variable.name for variable in reported]
        self._outputs = _with_replaced([*reported, log_weight], clamped)

    def compile(self, rng: np.random.Generator) -> Callable[[], list[Any]]:
        """The function behind `pm.draw`."""
        seed = rng.integers(2**63, size=2).tolist()
        function: Callable[[], list[Any]] = pm.compile([], self._outputs, random_seed=seed)
        return function


def _check_evidence(model: pm.Model, evidence: Mapping[str, Any]) -> None:
    free = [rv.name for rv in model.free_RVs]
    if unknown := [name for name in evidence if name not in free]:
        raise ValueError(
            f"`evidence` names {quoted(unknown)}, but the model's unobserved random variables are "
            f"{quoted(free)}."
        )
    for name, value in evidence.items():
        value, shape = np.asarray(value), shape_of(model[name])
        if value.shape != shape or value.dtype.kind not in "biuf" or not np.isfinite(value).all():
            raise ValueError(
                f"`evidence` for {name!r} must be finite numbers in the shape {shape}."
            )
        if model[name].dtype.startswith("int") and (value % 1).any():
            raise ValueError(f"`evidence` for {name!r} must be whole numbers.")


def _check_drawable(drawn: list[Tensor], observed: Mapping[Tensor, Any]) -> None:
    if flat := [rv.name for rv in drawn if isinstance(rv.owner.op, (Flat, HalfFlat))]:
        raise ValueError(f"Nothing can be drawn from the flat prior of {quoted(flat)}. Replace it.")
    nodes = {rv.owner for rv in observed}
    if split := [rv.name for rv in drawn if rv.owner in nodes]:
        raise ValueError(
            f"{quoted(split)} is the missing part of a multivariate observation, which cannot be "
            "drawn forwards given the rest. Drop the incomplete rows, or use `pplatent.sample`."
        )


def restrictions(model: pm.Model) -> dict[str, Any]:
    """Transforms that a user added, such as `ordered`, which may cut a prior's support."""
    return {
        rv.name: transform
        for rv in model.free_RVs
        if (transform := model.rvs_to_transforms[rv]) is not None
        and type(transform) is not type(default_transform(rv))
        and not type(transform).__module__.startswith("pplatent")  # ours only rescale
    }


def _allows(transform: Any, variable: Tensor) -> Tensor:
    given = variable.owner.inputs
    back = transform.backward(transform.forward(variable, *given), *given)
    return pt.all(pt.abs(back - variable) <= 1e-6 * (1 + pt.abs(variable)))


def _like(variable: Tensor, value: Any) -> Tensor:
    return variable.type.filter_variable(pt.as_tensor(value).astype(variable.dtype))


def _likelihood(model: pm.Model, terms: list[Tensor], clamped: Mapping[Tensor, Tensor]) -> Tensor:
    """PyMC's density is a function of value variables: put the random ones in their place."""
    logp = model.logp(terms, jacobian=False)
    values = {model.rvs_to_values[rv]: clamped.get(rv, rv) for rv in model.free_RVs}
    return graph_replace(logp.copy(), values, strict=False)


def _with_replaced(outputs: list[Tensor], clamped: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """In place, on a graph that is ours. `graph_replace` would miss a clamped node's descendant
    that is clamped too, and copy the nodes between them."""
    graph = FunctionGraph(outputs=[output.copy() for output in outputs], clone=False)
    for variable, value in clamped.items():
        if variable in graph.variables:
            graph.replace(variable, value, import_missing=True)
    return list(graph.outputs)
