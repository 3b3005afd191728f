"""ICA's likelihoods as PyMC distributions. They share only numbers with the kernels."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pplatent._blocks.likelihoods import checked_parameters, observed_cells
from pplatent._blocks.priors.inverse_wishart import log_diagonal
from pplatent._families.ica.shapes import COSH, LAPLACE, SHAPES, STUDENT, Mixture, shape_names
from pplatent._families.ica.states import too_many_states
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
    shape_of,
)

_LOG_TAU = math.log(2 * math.pi)


class _ShapedRV(RVWithOptions):
    """`options` holds the sources' shapes too."""

    @classmethod
    def rv_op(
        cls, *parameters: Tensor, options: dict[str, Any], size: Any = None, rng: Any = None
    ) -> Any:
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        batch = None if rv_size_is_none(size) else tuple(size)
        after, draw, cores = cls.draw(rng, batch, options["source"], *parameters)
        return cls.row([rng, size, *parameters], [after, draw], cores, options)

    @staticmethod
    def draw(
        rng: Any, batch: Any, names: list[str], *parameters: Tensor
    ) -> tuple[Any, Tensor, str]:
        """The next generator, the draw, and the parameters' core axes."""
        raise NotImplementedError


class ICARV(_ShapedRV):
    """Its parameters are the intercept, mixing matrix, row weights and, if K < D, the noise."""

    name = "ica"
    extended_signature = "[rng],[size],(d),(d,k),()->[rng],(d)"
    _print_name = ("ICA", "\\operatorname{ICA}")

    @staticmethod
    def draw(
        rng: Any, batch: Any, names: list[str], *parameters: Tensor
    ) -> tuple[Any, Tensor, str]:
        intercept, mixing, row_weights, *noise = parameters
        batch = tuple((intercept[..., 0] + row_weights).shape) if batch is None else batch
        columns = []
        for name in names:
            rng, column = _draw_source(rng, name, batch)
            columns.append(column)
        draw = intercept + pt.stack(columns, axis=-1) @ mixing.T
        if noise:
            rng, errors = pt.random.normal(size=draw.shape, rng=rng, return_next_rng=True)
            draw += pt.sqrt(noise[0]) * (errors - errors @ _inverse(mixing)[0].T @ mixing.T)
        return rng, draw, "(d),(d,k),()" + ",()" * len(noise)


class NoisyICARV(_ShapedRV):
    """Its parameters are the intercept, mixing matrix, row weights, noise and perhaps sources."""

    name = "noisy_ica"
    extended_signature = "[rng],[size],(d),(d,k),(),(d)->[rng],(d)"
    _print_name = ("NoisyICA", "\\operatorname{NoisyICA}")

    @staticmethod
    def draw(
        rng: Any, batch: Any, names: list[str], *parameters: Tensor
    ) -> tuple[Any, Tensor, str]:
        intercept, mixing, row_weights, noise, *given = parameters
        if batch is None:
            batch = tuple(sum((part[..., 0] for part in (intercept, *given)), row_weights).shape)
        rng, sources = (rng, given[0]) if given else _draw_mixtures(rng, names, batch)
        size = (*batch, mixing.shape[0])
        rng, errors = pt.random.normal(size=size, rng=rng, return_next_rng=True)
        draw = intercept + sources @ mixing.T + pt.sqrt(noise) * errors
        return rng, draw, "(d),(d,k),(),(d)" + ",(k)" * len(given)


class SourcesRV(_ShapedRV):
    """A factory's explicit sources. Its one parameter only gives their number."""

    name = "sources"
    extended_signature = "[rng],[size],(d)->[rng],(d)"
    _print_name = ("Sources", "\\operatorname{Sources}")

    @staticmethod
    def draw(
        rng: Any, batch: Any, names: list[str], *parameters: Tensor
    ) -> tuple[Any, Tensor, str]:
        return *_draw_mixtures(rng, names, batch or ()), "(d)"


class Sources(Continuous):
    rv_type = SourcesRV
    rv_op = SourcesRV.rv_op

    @classmethod
    def dist(cls, names: list[str], **kwargs: Any) -> Tensor:
        return super().dist([pt.zeros(len(names))], options={"source": names}, **kwargs)


class ICA(Continuous):
    """Rows ``intercept + mixing @ s``, with K independent sources s and no sensor noise.

    Parameters
    ----------
    intercept
        (..., D). Leading axes give each row its own, as a regression on covariates would.
    mixing
        (D, K), of full rank. A singular matrix has zero density, so give `initval` to a variable
        whose prior is centred on one.
    source
        The sources' density, or a list of K, as for `pplatent.ica` but not "auto".
    noise_variance
        If K < D, the variance of a Gaussian residual in each direction across `mixing`'s columns.
    row_weights
        Multiplies each row's log density. It does not affect random draws.
    """

    rv_type = ICARV
    rv_op = ICARV.rv_op

    @classmethod
    def dist(
        cls,
        intercept: Any,
        mixing: Any,
        source: str | Sequence[str] = "sech",
        noise_variance: Any = None,
        row_weights: Any = 1.0,
        **kwargs: Any,
    ) -> Tensor:
        noise = {} if noise_variance is None else {"noise_variance": (noise_variance, "()")}
        parameters = _checked(intercept, mixing, row_weights, noise, source, kwargs)
        size, count = shape_of(parameters[1])
        if (count < size) != bool(noise):
            raise ValueError(
                "Give `noise_variance` if `mixing` has fewer columns than rows, and only then. For "
                "noise on every sensor, use `NoisyICA`."
            )
        return super().dist(parameters, **kwargs)


class NoisyICA(Continuous):
    """Rows ``intercept + mixing @ s + noise``, with K independent sources s integrated out.

    Each source is the small Gaussian mixture that stands for its density, and the log density
    sums over at most 256 combinations of their components. To integrate out missing cells, pass
    ``observed=pytensor.tensor.constant(values)`` with NaN in them.

    Parameters
    ----------
    intercept, mixing, source, row_weights
        As for `ICA`.
    noise_variance
        (D).
    """

    rv_type = NoisyICARV
    rv_op = NoisyICARV.rv_op

    @classmethod
    def dist(
        cls,
        intercept: Any,
        mixing: Any,
        noise_variance: Any,
        source: str | Sequence[str] = "sech",
        row_weights: Any = 1.0,
        **kwargs: Any,
    ) -> Tensor:
        given = {"noise_variance": (noise_variance, "(d)")}
        if (sources := kwargs.pop("_sources", None)) is not None:  # a factory's explicit latents
            given["sources"] = sources, "(k)"
        return super().dist(
            _checked(intercept, mixing, row_weights, given, source, kwargs), **kwargs
        )


def _checked(
    intercept: Any, mixing: Any, row_weights: Any, more: dict[str, Any], source: Any, kwargs: Any
) -> list[Tensor]:
    """The parameters as tensors. The sources' shapes go into kwargs["options"]."""
    given = {"intercept": (intercept, "(d)"), "mixing": (mixing, "(d,k)")}
    given |= {"row_weights": (row_weights, "()")} | more
    parameters = checked_parameters(given, "D columns and K sources")
    for (name, (_, core)), tensor in zip(given.items(), parameters, strict=True):
        if name in ("mixing", "noise_variance") and tensor.ndim != len(core) // 2 - (core == "()"):
            raise ValueError(
                f"`{name}` is the same for all rows, so its shape must be {core.upper()}."
            )
    size, count = shape_of(parameters[1])
    if count > size:
        raise ValueError(f"`mixing` has {count} sources, which is more than its {size} columns.")
    kwargs["options"] = kwargs.get("options", {}) | {"source": shape_names(source, count)}
    return parameters


def _draw_source(rng: Any, name: str, batch: Any) -> tuple[Any, Tensor]:
    common, random = {"size": batch, "rng": rng, "return_next_rng": True}, pt.random
    if name == "sech":
        rng, uniform = random.uniform(**common)
        return rng, pt.log(pt.tan(math.pi / 2 * uniform))
    if name == "quartic":  # a Gamma(5/4) radius times a uniform
        rng, gamma = random.gamma(1.25, scale=4.0, **common)
        rng, uniform = random.uniform(-1.0, 1.0, **common | {"rng": rng})
        return rng, gamma**0.25 * uniform
    draw: Any = {
        "student_t": lambda: random.t(3.0, **common),
        "laplace": lambda: random.laplace(**common),
        "logistic": lambda: random.logistic(**common),
    }.get(name, lambda: _draw_mixture(rng, SHAPES[name].mixture, batch))()
    return draw[0], draw[1]


def _draw_mixture(rng: Any, mixture: Mixture, batch: Any) -> tuple[Any, Tensor]:
    rng, uniform = pt.random.uniform(size=batch, rng=rng, return_next_rng=True)
    rng, normal = pt.random.normal(size=batch, rng=rng, return_next_rng=True)
    draw = mixture.means[0] + mixture.sds[0] * normal
    for edge, mean, sd in zip(np.cumsum(mixture.weights), mixture.means[1:], mixture.sds[1:]):
        draw = pt.switch(uniform < edge, draw, mean + sd * normal)
    return rng, draw


def _draw_mixtures(rng: Any, names: list[str], batch: Any) -> tuple[Any, Tensor]:
    columns = []
    for name in names:
        rng, column = _draw_mixture(rng, SHAPES[name].mixture, batch)
        columns.append(column)
    return rng, pt.stack(columns, axis=-1)


@register_support_point(_ShapedRV)
def _support_point(op: _ShapedRV, variable: Tensor, *inputs: Tensor) -> Tensor:
    return pt.broadcast_to(inputs[2], variable.shape)


def _inverse(mixing: Tensor) -> tuple[Tensor, Tensor]:
    """The pseudo-inverse of a tall matrix A, and log det(A'A) / 2."""
    lower = pt.linalg.cholesky(mixing.T @ mixing)
    return pt.linalg.cho_solve((lower, True), mixing.T), log_diagonal(lower)


def _source_logp(name: str, s: Tensor) -> Tensor:
    shape = SHAPES[name]
    u = np.float64(shape.rate) * s
    if shape.formula == COSH:
        u = u + pt.softplus(-2 * u)
    elif shape.formula == STUDENT:
        u = pt.log1p(u**2)
    else:
        u = pt.abs(u) if shape.formula == LAPLACE else u**4
    return np.float64(shape.constant) - np.float64(shape.precision / 2) * s**2 - shape.power * u


@register_logp(ICARV)
def _logp(op: ICARV, values: Any, *inputs: Tensor, **kwargs: Any) -> Tensor:
    _, _, intercept, mixing, row_weights, *noise = inputs
    (value, seen), names = observed_cells(values[0]), op.options["source"]
    if seen is not None:
        raise ValueError("`ICA` cannot integrate out missing cells. Use `NoisyICA`.")
    deviations = value - intercept
    if noise:
        unmixing, log_volume = _inverse(mixing)
    else:
        unmixing = pt.linalg.solve(mixing, pt.eye(len(names)))
        log_volume = pt.linalg.slogdet(mixing)[1]
    sources, density = deviations @ unmixing.T, -log_volume
    for name in dict.fromkeys(names):
        own = [k for k, other in enumerate(names) if other == name]
        density += _source_logp(name, sources[..., own]).sum(axis=-1)
    if noise:
        squares = ((deviations - sources @ mixing.T) ** 2).sum(axis=-1) / noise[0]
        density -= 0.5 * (squares + (mixing.shape[0] - len(names)) * (pt.log(noise[0]) + _LOG_TAU))
    valid = [pt.isfinite(log_volume), *(variance > 0 for variance in noise)]
    return check_parameters(row_weights * density, *valid, msg="full rank, noise_variance > 0")


@register_logp(SourcesRV)
def _sources_logp(op: SourcesRV, values: Any, *inputs: Tensor, **kwargs: Any) -> Tensor:
    density = 0.0
    for k, name in enumerate(op.options["source"]):
        mixture = SHAPES[name].mixture
        weights, means, sds = np.array([mixture.weights, mixture.means, mixture.sds])
        squares = ((values[0][..., k, None] - means) / sds) ** 2
        density += pt.logsumexp(np.log(weights / sds) - 0.5 * (squares + _LOG_TAU), axis=-1)
    return density


@register_logp(NoisyICARV)
def _noisy_logp(op: NoisyICARV, values: Any, *inputs: Tensor, **kwargs: Any) -> Tensor:
    _, _, intercept, mixing, row_weights, noise, *given = inputs
    value, seen = observed_cells(values[0])
    mask = np.ones(1) if seen is None else seen.astype(np.float64)
    deviations, precision = value - intercept, mask / noise
    density = -0.5 * ((pt.log(noise) + _LOG_TAU) * mask).sum(axis=-1)
    if given:
        density -= 0.5 * ((deviations - given[0] @ mixing.T) ** 2 * precision).sum(axis=-1)
    else:
        density += _sum_over_states(op.options["source"], deviations, mixing, noise, mask)
    return check_parameters(row_weights * density, noise > 0, msg="noise_variance > 0")


def _sum_over_states(
    names: list[str], deviations: Tensor, mixing: Tensor, noise: Tensor, mask: np.ndarray
) -> Tensor:
    """log E exp(-sum mask (deviations - mixing s)^2 / 2 noise) over the sources s.

    Each state's exponent is a sum of squares at its best s. The shorter form, a difference, would
    round to spurious peaks at a tiny noise, where any prior but an inverse gamma lets chains go.
    """
    if reason := too_many_states(names):
        raise ValueError(
            f"PyMC cannot evaluate this model, because {reason}. Sample a factory's model with "
            'pplatent.sample(model, "gibbs"), keeping its priors conjugate; or use fewer sources.'
        )
    mixtures, identity = [SHAPES[name].mixture for name in names], np.eye(len(names))
    states = itertools.product(*(zip(m.weights, m.means, m.sds, strict=True) for m in mixtures))
    weights, means, sds = np.array(list(states)).transpose(2, 0, 1)
    patterns, pattern = np.unique(mask.reshape(-1, mask.shape[-1]), axis=0, return_inverse=True)
    pattern, precision = pattern.reshape(mask.shape[:-1]), mask / noise
    information = (mixing * (patterns / noise)[..., None]).mT @ mixing
    lower = pt.linalg.cholesky(information[:, None] + identity / sds[:, None] ** 2)
    covariances = pt.linalg.cho_solve((lower, True), identity)
    linear_terms = ((deviations * precision) @ mixing)[..., None, :] + means / sds**2
    best = (covariances[pattern] * linear_terms[..., None, :]).sum(axis=-1)
    residuals = deviations[..., None, :] - best @ mixing.T
    squares = (residuals**2 * precision[..., None, :]).sum(axis=-1)
    squares += (((best - means) / sds) ** 2).sum(axis=-1)
    constants = np.log(weights / sds).sum(axis=1) - log_diagonal(lower)
    return pt.logsumexp(constants[pattern] - 0.5 * squares, axis=-1)
