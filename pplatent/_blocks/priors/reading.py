"""Priors on the way into a model, and conjugate ones on the way back out."""

from typing import Any

import numpy as np
import pymc as pm

from pplatent._blocks.parameter import Parameter
from pplatent._blocks.priors.kinds import KINDS, kind_of
from pplatent._blocks.priors.patterns import Covariance
from pplatent._blocks.transforms.cholesky import FreeCholesky
from pplatent._blocks.transforms.entrywise import FreeEntries, LogVariance, Standardised
from pplatent._blocks.transforms.simplex import Simplex
from pplatent._blocks.transforms.zero_sum import ZeroSum
from pplatent._numerics.arrays import Floats
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor


def conjugate_prior(parameter: Parameter, hyperparameters: dict[str, Floats]) -> Tensor:
    arguments = {name: np.array(value) for name, value in hyperparameters.items()}
    prior = kind_of(parameter, arguments).dist(**arguments, shape=parameter.prior_shape)
    return prior if parameter.pattern is None else parameter.pattern.wrap(prior)


def read_hyperparameters(
    name: str, parameter: Parameter, prior: Tensor
) -> dict[str, Floats] | None:
    """The numbers of a prior of a compiled kind, or None if it is of another or not fixed."""
    if parameter.pattern is not None:
        prior = parameter.pattern.unwrap(prior)
    kinds = {kind.rv_type: kind for kind in parameter.kinds}
    if not bridge.is_random(prior) or (kind := kinds.get(type(prior.owner.op))) is None:
        return None
    arguments = KINDS[kind].arguments
    batch = parameter.prior_shape[: len(parameter.prior_shape) - prior.owner.op.ndim_supp]
    found = {}
    for argument, given in zip(arguments, bridge.distribution_parameters(prior), strict=True):
        if (value := bridge.constant_value(given)) is None:
            return None
        shape = parameter.shape if arguments[argument] else batch
        shape += shape[-1:] * (argument == "cov")
        found[argument] = np.array(np.broadcast_to(value, shape), np.float64, order="C")
        if fault := _fault(argument, found[argument], parameter.shape):
            raise ValueError(f"In the prior for {name!r}, `{argument}` must be {fault}.")
    if kind is pm.Uniform:
        lower, upper = parameter.transform.bounds
        if ((found["lower"] != lower) | (found["upper"] != upper)).any():
            return None
    if kind is pm.Gamma:  # its Op holds the scale
        found["beta"] = np.array(1 / found["beta"])
    return found


def _fault(argument: str, value: Floats, shape: tuple[int, ...]) -> str | None:
    if not np.isfinite(value).all():
        return "finite"
    if argument == "nu":
        return None if (value > shape[-1] - 1).all() else f"above D - 1 = {shape[-1] - 1}"
    if argument in ("scale", "cov"):
        root = np.sqrt(np.abs(np.diagonal(value, axis1=-2, axis2=-1))) + np.finfo(float).tiny
        unit = value / root[..., None] / root[..., None, :]
        definite = np.allclose(unit, unit.mT) and (np.linalg.eigvalsh(unit) > 0).all()
        return None if definite else "symmetric and positive definite"
    signed = argument in ("mu", "lower", "upper", "floor", "hyper_scale")
    return None if signed or (value > 0).all() else "positive"


def users_prior(name: str, parameter: Parameter, given: Any) -> tuple[Tensor, Any]:
    """A copy of a user's prior in the parameter's shape, and the transform to sample it with."""
    subject = f"The prior for {name!r}"
    example = f"{parameter.conjugate.__name__}.dist(...)"
    if not bridge.is_random(given) or given.name is not None:
        raise TypeError(f"{subject} must be an unnamed PyMC distribution, such as {example}.")
    shape, n_core = bridge.shape_of(given), given.owner.op.ndim_supp
    pattern, wanted = parameter.pattern, parameter.prior_shape
    if pattern is not None and n_core:
        if not (n_core == 2 and isinstance(pattern, Covariance) and pattern.free.all()):
            raise ValueError(f"{subject} must be one for single entries, such as {example}.")
        pattern, wanted = None, parameter.shape
    fits = len(shape) <= len(wanted) and all(
        n == own or (n == 1 and axis >= n_core)
        for axis, (n, own) in enumerate(zip(shape[::-1], wanted[::-1], strict=False))
    )
    if not fits:
        raise ValueError(
            f"{subject} has the shape {shape}, which does not broadcast to {wanted}, that is "
            f"{parameter.dims[: len(wanted)]}. Give its arguments those axes, or axes of "
            "length one."
        )
    prior = bridge.change_dist_size(given, wanted[: len(wanted) - n_core], expand=False)
    transform = _transform_for(prior, parameter.transform)
    if transform is None or not prior.dtype.startswith("float"):
        raise ValueError(
            f"{subject} gives values that {name!r} cannot take. Use a continuous distribution "
            f"with the right support, such as {example}."
        )
    if pattern is not None:
        prior, transform = pattern.wrap(prior), parameter.transform
    read_hyperparameters(name, parameter, prior)
    return prior, transform


def _transform_for(prior: Tensor, own: Any) -> Any:
    """The family's transform if it covers the prior's support, or the prior's if that is less."""
    theirs = bridge.default_transform(prior)
    if theirs == own:
        return own
    if isinstance(own, ZeroSum):
        return own if isinstance(theirs, ZeroSum) else None
    if isinstance(own, Standardised | FreeEntries):
        return own if theirs is None else theirs
    if isinstance(own, LogVariance | FreeCholesky) and not prior.owner.op.ndim_supp:
        if isinstance(theirs, bridge.LogTransform):
            return own
        return theirs if theirs is not None and bridge.is_positive(prior, theirs) else None
    expected = bridge.SimplexTransform if isinstance(own, Simplex) else bridge.CholeskyCovTransform
    has_one_sum = not isinstance(own, Simplex) or len(own.unit) == 1
    return own if isinstance(theirs, expected) and has_one_sum else None


def argument_names(parameter: Parameter) -> list[str]:
    return list(dict.fromkeys(name for kind in parameter.kinds for name in KINDS[kind].arguments))


def argument_dims(parameter: Parameter) -> tuple[str, ...]:
    """Each argument has the first few. The covariance of a vector has its last dimension twice."""
    return (*parameter.dims, *(f"{dim}_" for dim in parameter.dims[-1:]))
