"""PyMC's and PyTensor's internals: defining distributions, and reading a model's graph."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import (
    Continuous,
    SymbolicRandomVariable,
    _support_point,
    support_point,
)
from pymc.distributions.shape_utils import change_dist_size, rv_size_is_none
from pymc.distributions.transforms import CholeskyCovTransform, _default_transform
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import LogTransform, SimplexTransform, Transform
from pymc.pytensorf import normalize_rng_param
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.random.utils import normalize_size_param
from pytensor.tensor.shape import SpecifyShape

__all__ = [
    "CholeskyCovTransform",
    "Continuous",
    "LogTransform",
    "SimplexTransform",
    "SymbolicRandomVariable",
    "Transform",
    "change_dist_size",
    "check_parameters",
    "graph_replace",
    "normalize_rng_param",
    "normalize_size_param",
    "rv_size_is_none",
    "support_point",
]

type Tensor = Any

register_logp = _logprob.register
register_support_point = _support_point.register
register_default_transform = _default_transform.register


class RVWithOptions(SymbolicRandomVariable):
    """`options` ride along for a factory, since a model's graph is all that copies keep."""

    options: dict[str, Any]
    support = "(d)"

    @classmethod
    def row(cls, inputs: list[Any], outputs: list[Any], cores: str, options: dict[str, Any]) -> Any:
        """The variable from [rng, size, *parameters] to [rng, a row], given their core shapes."""
        op = cls(inputs, outputs, extended_signature=f"[rng],[size],{cores}->[rng],{cls.support}")
        op.options = options
        return op(*inputs)

    def rebuild_rv(self, *parameters: Tensor, **kwargs: Any) -> Any:
        rebuilt = self.rv_op(*parameters, options=self.options, **kwargs)
        return rebuilt[1] if isinstance(rebuilt, list | tuple) else rebuilt


def core_shapes(parameters: Iterable[Tensor]) -> str:
    """Their part of a signature, if none has leading axes."""
    axes = ((f"n{i}_{axis}" for axis in range(own.ndim)) for i, own in enumerate(parameters))
    return ",".join(f"({','.join(own)})" for own in axes)


def default_transform(variable: Tensor) -> Any:
    return _default_transform(variable.owner.op, variable)


@contextmanager
def without_initvals(model: pm.Model) -> Iterator[None]:
    """PyMC refuses to copy a model that has them, as it must to compute a log-likelihood."""
    own = dict(model.rvs_to_initial_values)
    model.rvs_to_initial_values.update(dict.fromkeys(own))
    try:
        yield
    finally:
        model.rvs_to_initial_values.update(own)


def improper_priors(model: pm.Model) -> list[str]:
    """Those with a flat part too, such as the start of a random walk."""
    return _priors_with(model, (pm.Flat, pm.HalfFlat, pm.ICAR))


def unnormalised_priors(model: pm.Model) -> list[str]:
    """Those whose logp may leave a constant out."""
    return _priors_with(model, (pm.CAR, CustomDistRV, CustomSymbolicDistRV))


def _priors_with(model: pm.Model, kinds: tuple[Any, ...]) -> list[str]:
    def has_one(rv: Tensor) -> bool:
        others = [other for other in model.basic_RVs if other is not rv]
        parts = (part for part in ancestors([rv], others) if part not in others)
        return any(part.owner and isinstance(part.owner.op, kinds) for part in parts)

    return [rv.name for rv in model.free_RVs if has_one(rv)]


def is_random(variable: Any) -> bool:
    return (
        isinstance(variable, Variable)
        and variable.owner is not None
        and isinstance(variable.owner.op, RNGConsumerOp)
    )


def distribution_parameters(variable: Tensor) -> list[Tensor]:
    return list(variable.owner.op.dist_params(variable.owner))


def constant_value(variable: Tensor) -> np.ndarray | None:
    """A graph's present value without compiling it, or None if it depends on a random variable."""
    if isinstance(variable, Constant):
        return np.asarray(variable.data)
    if isinstance(variable, SharedVariable):
        return np.asarray(variable.get_value(borrow=True))
    if variable.owner is None or any(map(is_random, ancestors([variable]))):
        return None
    node = variable.owner
    if not all(hasattr(given.type, "dtype") for given in node.inputs):
        return np.asarray(variable.eval())
    inputs = [constant_value(given) for given in node.inputs]
    if any(given is None for given in inputs):
        return None
    if isinstance(node.op, Elemwise) and variable.dtype.startswith("float"):
        # Uncompiled, the reciprocal of an integer, such as a gamma's rate, is rounded to zero.
        inputs = [np.asarray(given, np.float64) for given in inputs]
    outputs: list[list[Any]] = [[None] for _ in node.outputs]
    try:
        node.op.perform(node, inputs, outputs)
    except NotImplementedError:
        return np.asarray(variable.eval())
    return np.asarray(outputs[variable.index][0])


def parents(model: pm.Model, term: Tensor) -> set[Tensor]:
    """The model's random variables that a random variable or a Potential refers to directly."""
    variables = set(model.basic_RVs)
    inputs: Iterable[Tensor] = term.owner.inputs if term in variables else [term]
    return variables.intersection(ancestors(inputs, blockers=variables))


def random_ancestors(variables: Iterable[Tensor]) -> list[Tensor]:
    return [
        part for part in ancestors(variables) if is_random(part) and hasattr(part.type, "dtype")
    ]


def hyperparameters(distribution: Tensor) -> list[Tensor]:
    """The random variables that its parameters refer to directly, in a fixed order.

    Those that are only parts of it, as a mixture's components are, do not count.
    """
    if not (found := random_ancestors(distribution.owner.inputs)):
        return []
    logp = pm.logp(distribution, distribution.type(), warn_rvs=False)
    reached = set(ancestors([logp], blockers=found))
    return [part for part in found if part in reached]


def register(
    model: pm.Model,
    name: str,
    draw: Tensor,
    dims: tuple[str, ...] | None,
    transform: Any,
    observed: Any = None,
) -> Any:
    """Name an unnamed distribution in a model, as calling its class there would have."""
    variable = model.register_rv(
        draw, name, dims=dims, default_transform=transform, observed=observed
    )
    variable.str_repr = pm.printing.str_for_dist.__get__(variable)
    return variable


def mark_as_default(prior: Tensor) -> None:
    """On the node, whose tag outlives `pm.do`, copies and pickling, and which PyMC never reads."""
    prior.owner.tag.is_default_prior = True


def is_marked_as_default(prior: Tensor) -> bool:
    return getattr(prior.owner.tag, "is_default_prior", False)


def keep_form(observed: Tensor, form: Any) -> None:
    """How the user held the data, on the node's tag as for `mark_as_default`."""
    observed.owner.tag.form = form


def form_of(observed: Tensor) -> Any:
    return getattr(observed.owner.tag, "form", None)


def shape_of(variable: Tensor) -> tuple[int, ...]:
    if None not in variable.type.shape:
        return tuple(variable.type.shape)
    lengths = pm.pytensorf.constant_fold(tuple(variable.shape), raise_not_constant=False)
    return tuple(
        int(n.eval(mode="FAST_COMPILE") if isinstance(n, Variable) else n) for n in lengths
    )


def is_positive(variable: Tensor, transform: Any) -> bool:
    """Whether an elementwise transform keeps a variable from going below zero."""
    lowest = transform.backward(pt.full(shape_of(variable), -700.0), *variable.owner.inputs)
    return bool((pm.draw(lowest, mode="FAST_COMPILE") >= 0).all())


def without_shape_checks(variable: Tensor) -> Tensor:
    """Undo the assertions that `pm.do` wraps round a replacement of unknown shape."""
    while variable.owner is not None and isinstance(variable.owner.op, SpecifyShape):
        variable = variable.owner.inputs[0]
    return variable


def without_leading_axes(variable: Tensor) -> Tensor:
    """Undo the axes of length one that a RandomVariable puts before its parameters."""
    variable = without_shape_checks(variable)
    if variable.owner is not None and getattr(variable.owner.op, "is_left_expand_dims", False):
        return variable.owner.inputs[0]
    return variable


def constant_sharing(values: np.ndarray) -> Tensor:
    """A constant that holds the array itself, where `pt.constant` would copy it."""
    return pt.TensorConstant(pt.TensorType("float64", values.shape), values)


def is_standard_normal(variable: Tensor) -> bool:
    if not (is_random(variable) and isinstance(variable.owner.op, pm.Normal)):
        return False
    mu, sigma = map(constant_value, distribution_parameters(variable))
    return mu is not None and sigma is not None and bool((mu == 0).all() and (sigma == 1).all())
