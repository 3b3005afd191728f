"""The factor models' likelihoods as PyMC distributions. These share no code with the kernels."""

import math
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt

from pplatent._blocks.likelihoods import checked_parameters, observed_cells
from pplatent._blocks.priors.inverse_wishart import log_diagonal
from pplatent._pymc.bridge import (
    Continuous,
    RVWithOptions,
    Tensor,
    check_parameters,
    normalize_rng_param,
    normalize_size_param,
    register_logp,
    register_support_point,
    rv_size_is_none,
)

_LOG_TAU = math.log(2 * math.pi)


class _LinearRV(RVWithOptions):
    """Its parameters are the intercept, loadings, noise, row weights and perhaps scores."""

    isotropic: ClassVar[bool]

    @classmethod
    def rv_op(
        cls,
        *parameters: Tensor,
        options: dict[str, Any] | None = None,
        size: Any = None,
        rng: Any = None,
    ) -> Any:
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        intercept, loadings, noise, row_weights, *given = parameters
        noise = noise[..., None] if cls.isotropic else noise
        batch = None if rv_size_is_none(size) else tuple(size)
        if batch is None:
            firsts = [part[..., 0] for part in (intercept, loadings[..., 0], noise, *given)]
            batch = tuple(sum(firsts, row_weights).shape)
        width, count = loadings.shape[-2], loadings.shape[-1]
        after, errors = pt.random.normal(size=(*batch, width), rng=rng, return_next_rng=True)
        if given:
            scores = given[0]
        else:
            after, scores = pt.random.normal(size=(*batch, count), rng=after, return_next_rng=True)
        draw = intercept + _times(loadings, scores) + pt.sqrt(noise) * errors
        cores = f"(d),(d,k),{'()' if cls.isotropic else '(d)'},(){',(k)' * len(given)}"
        return cls.row([rng, size, *parameters], [after, draw], cores, options or {})


class FactorAnalysisRV(_LinearRV):
    name = "factor_analysis"
    isotropic = False
    extended_signature = "[rng],[size],(d),(d,k),(d),()->[rng],(d)"
    _print_name = ("FactorAnalysis", "\\operatorname{FactorAnalysis}")


class PPCARV(_LinearRV):
    name = "ppca"
    isotropic = True
    extended_signature = "[rng],[size],(d),(d,k),(),()->[rng],(d)"
    _print_name = ("PPCA", "\\operatorname{PPCA}")


class _Linear(Continuous):
    @classmethod
    def dist(
        cls,
        intercept: Any,
        loadings: Any,
        noise_variance: Any,
        row_weights: Any = 1.0,
        **kwargs: Any,
    ) -> Tensor:
        given = {
            "intercept": (intercept, "(d)"),
            "loadings": (loadings, "(d,k)"),
            "noise_variance": (noise_variance, "()" if cls.rv_type.isotropic else "(d)"),
            "row_weights": (row_weights, "()"),
        }
        if (scores := kwargs.pop("_scores", None)) is not None:  # a factory's explicit latents
            given["scores"] = scores, "(k)"
        return super().dist(checked_parameters(given, "D columns and K factors"), **kwargs)


class FactorAnalysis(_Linear):
    """Rows ``intercept + loadings @ z + noise``, with K standard normal factors z integrated out.

    This is a Gaussian with the covariance ``loadings @ loadings.T + diag(noise_variance)``, at a
    cost linear in D. To integrate out missing cells, pass
    ``observed=pytensor.tensor.constant(values)`` with NaN in them.

    Parameters
    ----------
    intercept
        (..., D). Leading axes give each row its own, as a regression on covariates would.
    loadings
        (..., D, K).
    noise_variance
        (..., D).
    row_weights
        Multiplies each row's log density. It does not affect random draws.
    """

    rv_type = FactorAnalysisRV
    rv_op = FactorAnalysisRV.rv_op


class PPCA(_Linear):
    """`FactorAnalysis` with one `noise_variance`, of shape (...), for all columns."""

    rv_type = PPCARV
    rv_op = PPCARV.rv_op


@register_support_point(_LinearRV)
def _support_point(op: _LinearRV, variable: Tensor, *inputs: Tensor) -> Tensor:
    return pt.broadcast_to(inputs[2], variable.shape)


@register_logp(_LinearRV)
def _logp(op: _LinearRV, values: Any, *inputs: Tensor, **kwargs: Any) -> Tensor:
    _, _, intercept, loadings, noise, row_weights, *given = inputs
    value, seen = observed_cells(values[0])
    noise = noise[..., None] * pt.ones(loadings.shape[-2]) if op.isotropic else noise
    mask = 1.0 if seen is None else seen.astype(np.float64)
    deviations, factor_terms = value - intercept, 0.0
    if given:
        scores = given[0]
    else:
        scores, log_roots = _posterior(deviations * mask / noise, loadings, noise, seen)
        factor_terms = (scores**2).sum(axis=-1) + 2 * log_roots
    cells = (deviations - _times(loadings, scores)) ** 2 / noise + pt.log(noise) + _LOG_TAU
    density = -0.5 * ((cells * mask).sum(axis=-1) + factor_terms)
    return check_parameters(row_weights * density, noise > 0, msg="noise_variance > 0")


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    if matrices.ndim == 2:
        return vectors @ matrices.T
    return (matrices * vectors[..., None, :]).sum(axis=-1)


def _posterior(
    linear_terms: Tensor, loadings: Tensor, noise: Tensor, seen: np.ndarray | None
) -> tuple[Tensor, Tensor]:
    """The mean of z given each row, and half the log determinant of its precision."""
    count, pattern = loadings.shape[-1], None
    if seen is None:
        information = (loadings / noise[..., None]).mT @ loadings
    elif loadings.ndim == 2 and noise.ndim == 1 and seen.ndim == 2:
        patterns, pattern = np.unique(seen, axis=0, return_inverse=True)
        outer = (loadings[:, :, None] * loadings[:, None, :]).reshape((-1, count * count))
        information = ((patterns / noise) @ outer).reshape((len(patterns), count, count))
    else:
        information = (loadings * (seen / noise)[..., None]).mT @ loadings
    lower = pt.linalg.cholesky(information + pt.eye(count))
    whitener = pt.linalg.solve_triangular(lower, pt.eye(count), lower=True)
    covariance, log_roots = whitener.mT @ whitener, log_diagonal(lower)
    if pattern is not None:
        covariance, log_roots = covariance[pattern], log_roots[pattern]
    return _times(covariance, _times(loadings.mT, linear_terms)), log_roots
