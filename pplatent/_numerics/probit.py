"""A standard normal between two bounds, in lanes: its mass however far out they lie, and draws."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import erfcx, ndtri_exp

from pplatent._jit import lanes
from pplatent._jit.lanes import spread, total, where_less
from pplatent._jit.numba import kernel
from pplatent._numerics.arrays import Floats

# Stands for an infinite bound, whose products with zero would be NaN.
FAR = 1e8
_ROOT_TAU, _KNEE = math.sqrt(math.tau), 4.0
_LEAST_FACTOR = 1e-30
# Quantiles are interpolated for tails from the least to a half, which serves bounds up to `REACH`.
REACH, _LEAST_TAIL, _CENTRE, _RADIUS = 5.0, 1e-23, 1.25, 1.1


def _smooth_part(v: Floats) -> Floats:
    """Mills' ratio over t, where t = (1 + v) / 2 = knee / (knee + x)."""
    t = (1 + v) / 2
    return np.asarray(erfcx(_KNEE * (1 / t - 1) / math.sqrt(2)) * _ROOT_TAU / 2 / t)


def _quantile_gap(v: Floats) -> Floats:
    """x - t, where P(Z > x) = exp(-t^2 / 2) and log t = centre + radius v."""
    t = np.exp(_CENTRE + _RADIUS * v)
    return np.asarray(-ndtri_exp(-0.5 * t * t) - t)


def _interpolated(function: Callable[[Floats], Floats]) -> tuple[float, ...]:
    """On [-1, 1], with the highest power first. The errors of both are below 1e-12."""
    series = np.polynomial.Chebyshev.interpolate(function, 17)
    return tuple(series.convert(kind=np.polynomial.Polynomial).coef[::-1].round(15).tolist())


_MILLS, _QUANTILE = _interpolated(_smooth_part), _interpolated(_quantile_gap)


@kernel
def _mills_ratio(x: Any) -> Any:
    """P(Z > x) / phi(x), for x >= 0."""
    t = _KNEE / (_KNEE + x)
    return t * _polynomial(_MILLS, 2.0 * t - 1.0)


@kernel
def _polynomial(c: tuple[float, ...], v: Any) -> Any:
    value, cube = spread(0.0), v * v * v
    for i in range(0, len(c), 3):  # three terms at a time shorten the chain of dependent steps
        value = value * cube + ((c[i] * v + c[i + 1]) * v + c[i + 2])
    return value


@kernel
def _is_any_finite(far: Any) -> bool:
    """A binary column's cells have one bound each, which halves their work."""
    return bool(total(where_less(far, 0.5 * FAR, 1.0, 0.0)))


@kernel
def interval(lower: Any, upper: Any) -> tuple[Any, Any, Any, Any]:
    """For p = Phi(upper) - Phi(lower): e and f with p = f exp(e), then phi / p at each bound.

    The factor f lies in [1e-30, 1], so that ten can be multiplied before a logarithm is taken.
    """
    middle = lower + upper
    near = where_less(middle, 0.0, 0.0 - upper, lower)
    far = where_less(middle, 0.0, 0.0 - lower, upper)
    half = -0.5 * near * near
    exponent = where_less(near, 0.0, 0.0, half)
    at_near, at_far = lanes.exp(half - exponent), spread(0.0)
    tail = at_near * _mills_ratio(where_less(near, 0.0, 0.0 - near, near))
    mass = where_less(near, 0.0, _ROOT_TAU - tail, tail)
    if _is_any_finite(far):
        at_far = lanes.exp(-0.5 * far * far - exponent)
        mass -= at_far * _mills_ratio(far)
    mass = where_less(mass, _ROOT_TAU * _LEAST_FACTOR, _ROOT_TAU * _LEAST_FACTOR, mass)
    inverse = 1.0 / mass
    at_lower = inverse * where_less(middle, 0.0, at_far, at_near)
    at_upper = inverse * where_less(middle, 0.0, at_near, at_far)
    return exponent, mass * (1.0 / _ROOT_TAU), at_lower, at_upper


@kernel
def _survival(x: Any) -> Any:
    tail = lanes.exp(-0.5 * x * x) * _mills_ratio(where_less(x, 0.0, 0.0 - x, x)) * (1 / _ROOT_TAU)
    return where_less(x, 0.0, 1.0 - tail, tail)


@kernel
def inverse_transform(lower: Any, upper: Any, uniform: Any) -> Any:
    """A standard normal between the bounds, from a uniform on [0, 1).

    The bounds must come within `REACH` of zero.
    """
    sign = where_less(lower + upper, 0.0, -1.0, 1.0)
    near, far = where_less(sign, 0.0, 0.0 - upper, lower), where_less(sign, 0.0, 0.0 - lower, upper)
    above = (1.0 - uniform) * _survival(near)
    if _is_any_finite(far):
        above += uniform * _survival(far)
    tail = where_less(above, 0.5, above, 1.0 - above)
    square = -2.0 * lanes.log(where_less(tail, _LEAST_TAIL, _LEAST_TAIL, tail))
    x = lanes.sqrt(square) + _polynomial(
        _QUANTILE, (0.5 * lanes.log(square) - _CENTRE) * (1 / _RADIUS)
    )
    x = where_less(above, 0.5, x, 0.0 - x)
    return sign * where_less(x, near, near, where_less(x, far, x, far))
