"""A Gaussian fitted to the posterior: the shape of every proposal and preconditioner."""

import numpy as np

from pplatent._jit.lanes import LANES, store
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats
from pplatent._numerics.lane_linalg import combination


class Gaussian(Struct):
    """x = mean + L z with z standard. `lower` is L (P, P) and `upper` L'; or both are (1, P).

    Keeping both lets every product run along rows, which vectorises without reordering sums.
    """

    mean: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def of(cls, mean: Floats, root: Floats) -> "Gaussian":
        """`root` is L (P, P) or its diagonal (P)."""
        shape = (len(root) if root.ndim == 2 else 1, len(mean))
        gaussian = cls(np.zeros(len(mean)), np.zeros(shape), np.zeros(shape))
        gaussian.assign(mean, root)
        return gaussian

    def assign(self, mean: Floats, root: Floats) -> None:
        self.mean[:], self.lower[:], self.upper[:] = mean, root, root.T

    def least_variance(self) -> float:
        roots = np.linalg.svdvals(self.lower) if len(self.lower) > 1 else self.lower
        return float(roots.min() ** 2)

    @kernel
    def colour(self, white: Floats, out: Floats) -> None:
        colour(self.upper, white, out)

    @kernel
    def whiten(self, point: Floats, out: Floats) -> None:
        whiten(self.mean, self.upper, point, out)

    @kernel
    def whiten_gradient(self, gradient: Floats, out: Floats) -> None:
        whiten_gradient(self.lower, gradient, out)


@kernel
def colour(upper: Floats, white: Floats, out: Floats) -> None:
    """out = L white."""
    size = len(white)
    if len(upper) >= LANES:
        for block in range(0, size, LANES):
            at = min(block, size - LANES)  # the last block overlaps the one before
            store(out, (at,), combination(white[: at + LANES], upper[:, at:]))
        return
    for i in range(size):
        out[i] = 0.0 if len(upper) > 1 else upper[0, i] * white[i]
    for j in range(size if len(upper) > 1 else 0):
        _add_multiple(white[j], upper[j, j:], out[j:])


@kernel
def whiten(mean: Floats, upper: Floats, point: Floats, out: Floats) -> None:
    """out = L^-1 (point - mean)."""
    size = len(point)
    for i in range(size):
        out[i] = point[i] - mean[i]
    for j in range(size):
        out[j] /= upper[j % len(upper), j]
        if len(upper) > 1:
            _add_multiple(-out[j], upper[j, j + 1 :], out[j + 1 :])


@kernel
def whiten_gradient(lower: Floats, gradient: Floats, out: Floats) -> None:
    """out = L' gradient, the gradient with respect to z."""
    size = len(gradient)
    if len(lower) >= LANES:
        for block in range(0, size, LANES):
            at = min(block, size - LANES)
            store(out, (at,), combination(gradient[at:], lower[at:, at:]))
        return
    for i in range(size):
        out[i] = 0.0 if len(lower) > 1 else lower[0, i] * gradient[i]
    for j in range(size if len(lower) > 1 else 0):
        _add_multiple(gradient[j], lower[j, : j + 1], out[: j + 1])


@kernel
def colour_gradient(lower: Floats, gradient: Floats) -> None:
    """gradient = L'^-1 gradient, which undoes `whiten_gradient`."""
    for j in range(len(gradient) - 1, -1, -1):
        gradient[j] /= lower[j % len(lower), j]
        if len(lower) > 1:
            _add_multiple(-gradient[j], lower[j, :j], gradient[:j])


@kernel
def _add_multiple(factor: float, row: Floats, out: Floats) -> None:
    for i in range(len(row)):
        out[i] += factor * row[i]


@kernel
def squared_norm(vector: Floats) -> float:
    total = 0.0
    for value in vector:
        total += value * value
    return total
