"""Array types, and workspace for vector instructions."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Ints = NDArray[np.int64]

_CACHE_LINE = 64


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    padded = np.zeros(size + _CACHE_LINE // 8)
    start = -padded.ctypes.data % _CACHE_LINE // 8
    return padded[start : start + size].reshape(shape)


def flat(values: Floats | float, shape: tuple[int, ...]) -> Floats:
    """A new vector of the values, broadcast to a shape."""
    return np.full(shape, values, np.float64).ravel()
