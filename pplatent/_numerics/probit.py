"""The mass of a standard normal between two bounds, in lanes, however far out they lie."""

import math
from typing import Any

import numpy as np
from scipy.special import erfcx

from pplatent._jit import lanes
from pplatent._jit.lanes import spread, where_less
from pplatent._jit.numba import kernel
from pplatent._numerics.arrays import Floats

# Stands for an infinite bound, whose products with zero would be NaN.
FAR = 1e8
_ROOT_TAU, _KNEE = math.sqrt(math.tau), 4.0
_LEAST_FACTOR = 1e-30


def _smooth_part(v: Floats) -> Floats:
    """Mills' ratio over t, where t = (1 + v) / 2 = knee / (knee + x)."""
    t = (1 + v) / 2
    return np.asarray(erfcx(_KNEE * (1 / t - 1) / math.sqrt(2)) * _ROOT_TAU / 2 / t)


# The highest power comes first. The relative error is below 1e-12.
_COEFFICIENTS = tuple(
    np.polynomial.Chebyshev.interpolate(_smooth_part, 17)
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
    .round(15)
    .tolist()
)


@kernel
def _mills_ratio(x: Any) -> Any:
    """P(Z > x) / phi(x), for x >= 0."""
    t = _KNEE / (_KNEE + x)
    v, value, c = 2.0 * t - 1.0, spread(0.0), _COEFFICIENTS
    cube = v * v * v
    for i in range(0, len(c), 3):  # three terms at a time shorten the chain of dependent steps
        value = value * cube + ((c[i] * v + c[i + 1]) * v + c[i + 2])
    return t * value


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
    at_near, at_far = lanes.exp(half - exponent), lanes.exp(-0.5 * far * far - exponent)
    tail = at_near * _mills_ratio(where_less(near, 0.0, 0.0 - near, near))
    mass = where_less(near, 0.0, _ROOT_TAU - tail, tail) - at_far * _mills_ratio(far)
    mass = where_less(mass, _ROOT_TAU * _LEAST_FACTOR, _ROOT_TAU * _LEAST_FACTOR, mass)
    inverse = 1.0 / mass
    at_lower = inverse * where_less(middle, 0.0, at_far, at_near)
    at_upper = inverse * where_less(middle, 0.0, at_near, at_far)
    return exponent, mass * (1.0 / _ROOT_TAU), at_lower, at_upper
