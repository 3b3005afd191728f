"""Which columns a mixture's components have collapsed in."""

from collections.abc import Iterable

import numpy as np

from pplatent._families.mixture.shape import Shape
from pplatent._numerics.arrays import Floats, Ints

_NO_VARIANCE = 1e-10  # as a share of the column's


def collapsed_columns(shape: Shape, sd: Floats, points: Iterable[Floats]) -> Ints:
    """Those in which a component has no variance, unless it has none in any: then it is one row."""
    blamed = np.zeros(shape.n_features, bool)
    for point in points:
        flat = shape.variances(shape.split(point)[2]) < _NO_VARIANCE * sd**2
        blamed |= flat[flat.sum(axis=1) < max(shape.n_features, 2)].any(axis=0)
    return np.flatnonzero(blamed)
