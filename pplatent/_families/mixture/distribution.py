"""The mixture's likelihood as PyMC distributions. These share no code with the kernels."""

import math
from typing import Any, ClassVar

import numpy as np
import pytensor
import pytensor.tensor as pt

from pplatent._arguments import one_of
from pplatent._blocks.likelihoods import checked_parameters, observed_cells
from pplatent._blocks.priors.inverse_wishart import log_diagonal
from pplatent._pymc.bridge import (
    Continuous,
    SymbolicRandomVariable,
    Tensor,
    check_parameters,
    constant_value,
    normalize_rng_param,
    normalize_size_param,
    register_logp,
    register_support_point,
    rv_size_is_none,
)

_CORE_SHAPES = {"full": "(k,d,d)", "tied": "(d,d)", "diag": "(k,d)", "spherical": "(k)"}
_HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)


class _ComponentsRV(SymbolicRandomVariable):
    """A draw from one of K Gaussians. The first parameter chooses which."""

    choice_shape: ClassVar[str]
    extended_signature = "[rng],[size],(k),(k,d),(k,d,d),()->[rng],(d)"

    @property
    def covariance_type(self) -> str:
        shape = self.extended_signature.split("(k,d),", 1)[1].split(",()->")[0]
        return next(name for name, core in _CORE_SHAPES.items() if core == shape)

    def rebuild_rv(self, *parameters: Tensor, **kwargs: Any) -> Any:
        rebuilt = self.rv_op(*parameters, covariance_type=self.covariance_type, **kwargs)
        return rebuilt[1] if isinstance(rebuilt, list | tuple) else rebuilt

    @classmethod
    def rv_op(
        cls, *parameters: Tensor, covariance_type: str, size: Any = None, rng: Any = None
    ) -> Any:
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        choice, means, covariances, row_weights = parameters
        dense, blocks = _by_component(covariances, covariance_type)
        roots = pt.linalg.cholesky(blocks) if dense else pt.sqrt(blocks)
        if rv_size_is_none(size):
            first = choice if cls.choice_shape == "()" else choice[..., 0]
            block = roots[..., 0, 0, 0] if dense else roots[..., 0, 0]
            batch = tuple((first + means[..., 0, 0] + block + row_weights).shape)
        else:
            batch = tuple(size)
        after, labels = rng, choice
        if cls.choice_shape != "()":
            after, labels = pt.random.categorical(choice, size=batch, rng=rng, return_next_rng=True)
        after, noise = pt.random.normal(
            size=(*batch, 1, means.shape[-1]), rng=after, return_next_rng=True
        )
        candidates = means + ((roots * noise[..., None, :]).sum(-1) if dense else roots * noise)
        chosen = pt.eq(labels[..., None], pt.arange(means.shape[-2]))
        draw = pt.switch(chosen[..., None], candidates, 0.0).sum(axis=-2)
        signature = (
            f"[rng],[size],{cls.choice_shape},(k,d),{_CORE_SHAPES[covariance_type]},()->[rng],(d)"
        )
        inputs = [rng, size, *parameters]
        return cls(inputs, [after, draw], extended_signature=signature)(*inputs)


class GaussianMixtureRV(_ComponentsRV):
    name = "gaussian_mixture"
    choice_shape = "(k)"
    _print_name = ("GaussianMixture", "\\operatorname{GaussianMixture}")


class LabelledGaussianRV(_ComponentsRV):
    name = "labelled_gaussian"
    choice_shape = "()"
    _print_name = ("LabelledGaussian", "\\operatorname{LabelledGaussian}")


class GaussianMixture(Continuous):
    """A mixture of K Gaussians over rows of D columns, with the labels summed out.

    To integrate out missing cells, pass ``observed=pytensor.tensor.constant(values)`` with NaN in
    them. Given a bare array, PyMC would make each missing cell a variable to sample instead.

    Parameters
    ----------
    weights
        (..., K), summing to one.
    means
        (..., K, D). Leading axes give each row its own parameters.
    covariances
        (..., K, D, D) if `covariance_type` is "full", (..., D, D) if "tied", and variances
        (..., K, D) if "diag" or (..., K) if "spherical".
    row_weights
        Multiplies each row's log density. It does not affect random draws.
    """

    rv_type = GaussianMixtureRV
    rv_op = GaussianMixtureRV.rv_op

    @classmethod
    def dist(
        cls,
        weights: Any,
        means: Any,
        covariances: Any,
        covariance_type: str = "full",
        row_weights: Any = 1.0,
        **kwargs: Any,
    ) -> Tensor:
        one_of("covariance_type", covariance_type, _CORE_SHAPES)
        given = {
            "weights": (weights, "(k)"),
            "means": (means, "(k,d)"),
            "covariances": (covariances, _CORE_SHAPES[covariance_type]),
            "row_weights": (row_weights, "()"),
        }
        meaning = f"K components, D columns and covariance_type={covariance_type!r}"
        parameters = checked_parameters(given, meaning)
        return super().dist(parameters, covariance_type=covariance_type, **kwargs)


class LabelledGaussian(Continuous):
    """Each row from the component that its label names."""

    rv_type = LabelledGaussianRV
    rv_op = LabelledGaussianRV.rv_op

    @classmethod
    def dist(
        cls, labels: Any, means: Any, covariances: Any, row_weights: Any, **kwargs: Any
    ) -> Any:
        return super().dist([labels, means, covariances, pt.as_tensor(row_weights)], **kwargs)


@register_support_point(_ComponentsRV)
def _support_point(op: _ComponentsRV, variable: Tensor, *inputs: Tensor) -> Tensor:
    return pt.broadcast_to(inputs[3][..., 0, :], variable.shape)


@register_logp(_ComponentsRV)
def _logp(op: _ComponentsRV, values: Any, *inputs: Tensor, **kwargs: Any) -> Tensor:
    _, _, choice, means, covariances, row_weights = inputs
    densities = gaussian_log_densities(values[0], means, covariances, op.covariance_type)
    conditions = [] if op.covariance_type in ("full", "tied") else [covariances > 0]
    if isinstance(op, LabelledGaussianRV):
        chosen = pt.eq(choice[..., None], pt.arange(means.shape[-2]))
        density = pt.switch(chosen, densities, 0.0).sum(axis=-1)
    else:
        density = log_sum(choice, densities)
        conditions += [choice >= 0, pt.isclose(choice.sum(axis=-1), 1.0)]
    message = "weights on the simplex and variances > 0"
    return check_parameters(row_weights * density, *conditions, msg=message)


def log_sum(weights: Tensor, densities: Tensor) -> Tensor:
    """log sum_k weights[k] exp(densities[..., k])."""
    terms = pt.log(weights) + densities
    peak = pt.max(terms, axis=-1, keepdims=True)
    peak = pytensor.gradient.disconnected_grad(pt.switch(pt.isinf(peak), 0.0, peak))
    return peak[..., 0] + pt.log(pt.exp(terms - peak).sum(axis=-1))


def gaussian_log_densities(value: Tensor, means: Tensor, covariances: Tensor, kind: str) -> Tensor:
    """log N(observed cells | component k), (..., K), for a `covariance_type`."""
    dense, blocks = _by_component(covariances, kind)
    return (_dense if dense else _diagonal)(value, means, blocks)


def _by_component(covariances: Tensor, covariance_type: str) -> tuple[bool, Tensor]:
    """Whether they are dense, and the covariances as (..., K, D, D) or (..., K, D), broadcast."""
    if covariance_type == "tied":
        covariances = covariances[..., None, :, :]
    if covariance_type == "spherical":
        covariances = covariances[..., None]
    return covariance_type in ("full", "tied"), covariances


def _diagonal(value: Tensor, means: Tensor, variances: Tensor) -> Tensor:
    """log N(observed cells | component k), (..., K)."""
    value, seen = observed_cells(value)
    cells = -0.5 * ((value[..., None, :] - means) ** 2 / variances + pt.log(variances))
    cells -= _HALF_LOG_TAU
    return (cells if seen is None else pt.switch(seen[..., None, :], cells, 0.0)).sum(axis=-1)


def _dense(value: Tensor, means: Tensor, covariances: Tensor) -> Tensor:
    """log N(observed cells | component k), (..., K)."""
    value, seen = observed_cells(value)
    if not (value.ndim == 2 and means.ndim == 2 and covariances.ndim == 3):
        return _row_by_row(value, means, *_whiten(covariances, seen), seen)
    if seen is None:
        return _complete(value, means, covariances)
    # Factorise once for each missing pattern, not for each row.
    values, n_seen = constant_value(value), seen.sum(axis=1)
    assert values is not None
    densities = pt.zeros((len(seen), means.shape[0]))
    if len(complete := np.flatnonzero(n_seen == seen.shape[1])):
        densities = densities[complete].set(_complete(values[complete], means, covariances))
    if len(partial := np.flatnonzero((n_seen > 0) & (n_seen < seen.shape[1]))):
        patterns, pattern = np.unique(seen[partial], axis=0, return_inverse=True)
        whiteners, log_roots = _whiten(covariances, patterns)
        densities = densities[partial].set(
            _row_by_row(
                values[partial], means, whiteners[pattern], log_roots[pattern], seen[partial]
            )
        )
    return densities


def _whiten(covariances: Tensor, seen: np.ndarray | None) -> tuple[Tensor, Tensor]:
    """L^-1 and log |L| of the covariances, with a unit variance standing in for each gap."""
    identity = pt.eye(covariances.shape[-1])
    if seen is not None:
        both = seen[..., None, :, None] & seen[..., None, None, :]
        covariances = pt.switch(both, covariances, identity)
    lower = pt.linalg.cholesky(covariances)
    return pt.linalg.solve_triangular(lower, identity, lower=True), log_diagonal(lower)


def _complete(value: Tensor, means: Tensor, covariances: Tensor) -> Tensor:
    whiteners, log_roots = _whiten(covariances, None)
    white = whiteners @ (value.T - means[:, :, None])
    return -0.5 * (white**2).sum(axis=1).T - log_roots - means.shape[-1] * _HALF_LOG_TAU


def _row_by_row(
    value: Tensor, means: Tensor, whiteners: Tensor, log_roots: Tensor, seen: np.ndarray | None
) -> Tensor:
    deviations, n_seen = value[..., None, :] - means, means.shape[-1]
    if seen is not None:
        deviations = pt.switch(seen[..., None, :], deviations, 0.0)
        n_seen = seen.sum(axis=-1, keepdims=True)
    white = (whiteners * deviations[..., None, :]).sum(axis=-1)
    return -0.5 * (white**2).sum(axis=-1) - log_roots - n_seen * _HALF_LOG_TAU
