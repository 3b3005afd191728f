"""The default prior of a noise variance, as a PyMC distribution."""

import math
from typing import Any

import pytensor.tensor as pt

from pplatent._pymc.bridge import (
    Continuous,
    LogTransform,
    SymbolicRandomVariable,
    Tensor,
    normalize_rng_param,
    normalize_size_param,
    register_default_transform,
    rv_size_is_none,
)


class ReciprocalWaldRV(SymbolicRandomVariable):
    name = "reciprocal_wald"
    extended_signature = "[rng],[size],(),()->[rng],()"
    _print_name = ("ReciprocalWald", "\\operatorname{ReciprocalWald}")

    @classmethod
    def rv_op(cls, sigma: Tensor, beta: Tensor, *, size: Any = None, rng: Any = None) -> Any:
        """sqrt(x) - sqrt(m^2 / x) is half-normal(sigma) in size, where m^2 = 2 beta sigma^2.

        Of the two solutions, x and m^2 / x, the first has the chance x / (x + m).
        """
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        shape = tuple((sigma + beta).shape) if rv_size_is_none(size) else tuple(size)
        after, gap = pt.random.normal(0, sigma, size=shape, rng=rng, return_next_rng=True)
        after, uniform = pt.random.uniform(size=shape, rng=after, return_next_rng=True)
        middle = sigma * pt.sqrt(2 * beta)
        larger = (pt.abs(gap) + pt.sqrt(gap**2 + 4 * middle)) ** 2 / 4
        draw = pt.switch(uniform * (larger + middle) < larger, larger, middle**2 / larger)
        return cls([rng, size, sigma, beta], [after, draw])(rng, size, sigma, beta)


class ReciprocalWald(Continuous):
    """A variance whose inverse is Wald: p(x) ~ x^(-1/2) exp(-x / (2 sigma^2) - beta / x).

    Its root is half-normal with the scale `sigma`, except that variances below `beta` are cut off.
    That keeps a posterior proper where the likelihood has no bound.
    """

    rv_type = ReciprocalWaldRV
    rv_op = ReciprocalWaldRV.rv_op

    @classmethod
    def dist(cls, sigma: Any, beta: Any, **kwargs: Any) -> Tensor:
        return super().dist([pt.as_tensor(x).astype("float64") for x in (sigma, beta)], **kwargs)

    def support_point(rv: Tensor, size: Tensor, sigma: Tensor, beta: Tensor) -> Tensor:
        """Near the lower quartile."""
        point = sigma**2 / 8 + beta
        return point if rv_size_is_none(size) else pt.full(size, point)

    def logp(value: Tensor, sigma: Tensor, beta: Tensor) -> Tensor:
        constant = pt.sqrt(2 * beta) / sigma - pt.log(sigma) - math.log(2 * math.pi) / 2
        density = constant - (pt.log(value) + value / sigma**2) / 2 - beta / value
        return pt.switch(value > 0, density, -math.inf)


@register_default_transform(ReciprocalWaldRV)
def _transform(op: ReciprocalWaldRV, variable: Tensor) -> Any:
    return LogTransform()
