"""Identified coordinates for loadings, which leave their rotation out.

Where the posterior is the same for every rotation of the loadings, it is a ring that no Gaussian
fits. Let H be the reflections that turn the K axes of a mode's loadings into the first coordinates.
Each set of loadings has one rotation for which G = H loadings / unit has a lower triangular top
with a positive diagonal, and the Jacobian of that choice is prod_k G[k, k]^(K - 1 - k). Since the
top lies along those axes, no column is singled out and the diagonal stays far from zero.
"""

import math

import numpy as np
import scipy.linalg
from scipy.special import multigammaln

from pplatent._jit.lanes import LANES, load, spread, store, total
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg, padded
from pplatent._numerics.arrays import Bools, Floats, aligned_zeros
from pplatent._numerics.callbacks import Function
from pplatent._numerics.layout import Layout


class Triangular(Struct):
    """The coordinates are the entries of G, row by row.

    reflectors (K, padded D)   v, for H_k = I - v v'
    top (K, D)                 G's top rows are top @ loadings
    matrix (K, padded D)       the loadings over their units, or G, transposed
    """

    unit: Floats
    reflectors: Floats
    top: Floats
    constant: float
    matrix: Floats

    @kernel
    def _reflect(self, forward: bool) -> None:
        reflectors, matrix = self.reflectors, self.matrix
        for step in range(len(matrix)):
            j = step if forward else len(matrix) - 1 - step
            for k in range(len(matrix)):
                running = spread(0.0)
                for d in range(0, matrix.shape[1], LANES):
                    running += load(reflectors, (j, d)) * load(matrix, (k, d))
                overlap = total(running)
                for d in range(0, matrix.shape[1], LANES):
                    store(matrix, (k, d), load(matrix, (k, d)) - overlap * load(reflectors, (j, d)))

    @kernel
    def constrain(self, free: Floats, out: Floats) -> float:
        matrix, count, at, status = self.matrix, len(self.matrix), 0, 0.0
        linalg.fill(matrix, 0.0)
        for d in range(len(self.unit)):
            for k in range(min(d + 1, count)):
                matrix[k, d] = free[at]
                at += 1
            if d < count and not matrix[d, d] > 0:
                status = -math.inf
        self._reflect(False)
        for d, unit in enumerate(self.unit):
            for k in range(count):
                out[d * count + k] = unit * matrix[k, d]
        return status

    @kernel
    def _entries_of(self, values: Floats, divide: bool, out: Floats) -> None:
        """Those of G's shape in H values / unit, or in H values * unit."""
        matrix, count, at = self.matrix, len(self.matrix), 0
        linalg.fill(matrix, 0.0)
        for d, unit in enumerate(self.unit):
            factor = 1.0 / unit if divide else unit
            for k in range(count):
                matrix[k, d] = values[d * count + k] * factor
        self._reflect(True)
        for d in range(len(self.unit)):
            for k in range(min(d + 1, count)):
                out[at] = matrix[k, d]
                at += 1

    @kernel
    def unconstrain(self, values: Floats, out: Floats) -> float:
        self._entries_of(values, True, out)
        return 0.0

    @kernel
    def pull_back(self, gradient: Floats, out: Floats) -> float:
        self._entries_of(gradient, False, out)
        return 0.0

    @kernel
    def log_jacobian(self, values: Floats, gradient: Floats) -> float:
        top, count, value = self.top, len(self.top), self.constant
        for k in range(count - 1):
            diagonal = 0.0
            for d in range(top.shape[1]):
                diagonal += top[k, d] * values[d * count + k]
            value += (count - 1 - k) * math.log(diagonal)
            slope = (count - 1 - k) / diagonal
            for d in range(top.shape[1] if len(gradient) else 0):
                gradient[d * count + k] += slope * top[k, d]
        return value


class _Rotation(Struct):
    """The loadings begin at `first`, and a (K, K) transition at `square`, unless that is -1."""

    top: Floats
    first: int
    square: int
    basis: Floats
    product: Floats

    @kernel
    def _turn(self, vector: Floats, out: Floats) -> None:
        for i in range(len(self.basis)):
            out[i] = padded.dot(self.basis[i], vector, len(self.basis))

    @kernel
    def run(self, values: Floats, out: Floats) -> float:
        """G's top rows, made orthonormal by Gram and Schmidt, become the factors' axes."""
        basis, (count, size), loadings = self.basis, self.top.shape, values[self.first :]
        linalg.copy(values, out)
        linalg.fill(basis, 0.0)
        for i in range(count):
            for d in range(size):
                for k in range(count):
                    basis[i, k] += self.top[i, d] * loadings[d * count + k]
            for j in range(i + 1):
                overlap = padded.dot(basis[i], basis[j], count)
                for k in range(count):
                    along = overlap * basis[j, k]
                    basis[i, k] = basis[i, k] - along if j < i else basis[i, k] / math.sqrt(overlap)
        for d in range(size):
            self._turn(loadings[d * count :], out[self.first + d * count :])
        for i in range(count if self.square >= 0 else 0):
            self._turn(values[self.square + i * count :], self.product[i])
        for i in range(count if self.square >= 0 else 0):
            for j in range(count):
                entry = 0.0
                for k in range(count):
                    entry += basis[i, k] * self.product[k, j]
                out[self.square + i * count + j] = entry
        return 0.0


class IdentifiedLoadings:
    """Takes the place of the transform of "loadings", for the compiled density alone."""

    def __init__(self, unit: Floats, loadings: Floats) -> None:
        """The coordinates are regular around `loadings` (D, K)."""
        (size, count), self._unit = loadings.shape, unit
        axes = np.linalg.svd(loadings / unit[:, None], full_matrices=False)[0]
        (packed, scales), _ = scipy.linalg.qr(axes, mode="raw")
        self._reflectors = aligned_zeros(count, padded.width_for(size))
        self._reflectors[:, :size] = ((np.tril(packed, -1) + np.eye(size, count)) * scales**0.5).T
        self._top = (scipy.linalg.qr(axes, mode="economic")[0].T / unit).copy("C")

    @property
    def log_rotations(self) -> float:
        """The log volume of the orthogonal matrices, which the density is summed over."""
        count = len(self._top)
        powers = count * math.log(2) + count**2 * math.log(math.pi) / 2
        return float(powers - multigammaln(count / 2, count))

    def free_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (math.prod(shape) - shape[1] * (shape[1] - 1) // 2,)

    def compiled(self, shape: tuple[int, ...], roots: Bools | None = None) -> Triangular:
        constant, matrix = (
            shape[1] * np.log(self._unit).sum(),
            aligned_zeros(*self._reflectors.shape),
        )
        return Triangular(self._unit, self._reflectors, self._top, constant, matrix)

    def rotation(self, layout: Layout) -> Function:
        """parameters -> the same, turned so that the loadings have coordinates."""
        square = layout.slices["transition"].start if "transition" in layout.slices else -1
        scratch = np.zeros((2, len(self._top), len(self._top)))
        rotation = _Rotation(self._top, layout.slices["loadings"].start, square, *scratch)
        return Function.bind(_Rotation.run, rotation)
