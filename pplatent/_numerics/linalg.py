"""Linear algebra on small matrices, where calling LAPACK would cost more than the work.

Each kernel works on the leading `size` x `size` block, so one workspace serves every size.
"""

import math

from pplatent._jit.numba import kernel
from pplatent._numerics.arrays import Floats


@kernel
def copy(source: Floats, out: Floats) -> None:
    """out = source, for vectors."""
    for i in range(len(source)):
        out[i] = source[i]


@kernel
def equal(first: Floats, second: Floats) -> bool:
    differences = 0
    for i in range(len(first)):
        differences += first[i] != second[i]
    return differences == 0


@kernel
def fill(out: Floats, value: float) -> None:
    """Set every element of an array of any shape."""
    flat = out.flat
    for i in range(out.size):
        flat[i] = value


@kernel
def softmax(values: Floats) -> float:
    """Turn log weights into shares, in place. Returns the log of their total."""
    highest, total = -math.inf, 0.0
    for value in values:
        highest = max(highest, value)
    for i in range(len(values)):
        values[i] = math.exp(values[i] - highest)
        total += values[i]
    for i in range(len(values)):
        values[i] /= total
    return highest + math.log(total)


@kernel
def cholesky(matrix: Floats, out: Floats, size: int) -> bool:
    """Lower L with L L' = matrix, from its lower triangle; `out` may be `matrix`.

    If the matrix is not positive definite this returns False, and the factor starts with a NaN,
    which reaches whatever is computed from it. The upper triangle is left as it was.
    """
    for j in range(size):
        pivot = matrix[j, j]
        for k in range(j):
            pivot -= out[j, k] * out[j, k]
        if not 0.0 < pivot < math.inf:
            out[0, 0] = math.nan
            return False
        out[j, j] = math.sqrt(pivot)
        inverse = 1.0 / out[j, j]
        for i in range(j + 1, size):
            value = matrix[i, j]
            for k in range(j):
                value -= out[i, k] * out[j, k]
            out[i, j] = value * inverse
    return True


@kernel
def semidefinite_root(matrix: Floats, out: Floats, size: int) -> bool:
    """Lower L with L L' = matrix, and a zero column for each direction of no variance.

    False if the matrix is not positive semidefinite. `out` must be another array.
    """
    for j in range(size):
        for i in range(size):
            value = matrix[i, j] if i >= j else 0.0
            for k in range(j if i >= j else 0):
                value -= out[i, k] * out[j, k]
            out[i, j] = value
        pivot, scale = out[j, j], matrix[j, j]
        if not -1e-9 * scale <= pivot < math.inf:
            return False
        inverse = 1.0 / math.sqrt(pivot) if pivot > 1e-15 * scale else 0.0
        for i in range(j, size):
            if inverse == 0 and not out[i, j] ** 2 <= 1e-9 * scale * matrix[i, i]:
                return False
            out[i, j] *= inverse
    return True


@kernel
def multiply(left: Floats, right: Floats, out: Floats) -> None:
    """out = left right, for whole matrices; `out` must be another array."""
    for i in range(len(left)):
        for j in range(right.shape[1]):
            value = 0.0
            for k in range(len(right)):
                value += left[i, k] * right[k, j]
            out[i, j] = value


@kernel
def log_diagonal(lower: Floats, size: int) -> float:
    """sum_i log L[i, i], which is half the log determinant of L L'."""
    value, product = 0.0, 1.0
    for i in range(size):
        product *= lower[i, i]
        if not 1e-100 < product < 1e100:
            value, product = value + math.log(product), 1.0
    return value + math.log(product)


@kernel
def solve_lower(lower: Floats, vector: Floats, size: int) -> None:
    """vector = L^-1 vector."""
    for i in range(size):
        value = vector[i]
        for k in range(i):
            value -= lower[i, k] * vector[k]
        vector[i] = value / lower[i, i]


@kernel
def solve_upper(lower: Floats, vector: Floats, size: int) -> None:
    """vector = L'^-1 vector."""
    for i in range(size - 1, -1, -1):
        value = vector[i]
        for k in range(i + 1, size):
            value -= lower[k, i] * vector[k]
        vector[i] = value / lower[i, i]


@kernel
def invert_lower(lower: Floats, out: Floats, size: int) -> None:
    """The lower triangle of out = L^-1; `out` must be another array."""
    for i in range(size):
        inverse = 1.0 / lower[i, i]
        for j in range(i):
            value = 0.0
            for k in range(j, i):
                value -= lower[i, k] * out[k, j]
            out[i, j] = value * inverse
        out[i, i] = inverse


@kernel
def lower_times_transpose(lower: Floats, out: Floats, size: int) -> None:
    """out = L L', both triangles."""
    for i in range(size):
        for j in range(i + 1):
            value = 0.0
            for k in range(j + 1):
                value += lower[i, k] * lower[j, k]
            out[i, j] = out[j, i] = value


@kernel
def transpose_times_lower(lower: Floats, out: Floats, size: int) -> None:
    """out = L' L, both triangles."""
    for i in range(size):
        for j in range(i + 1):
            value = 0.0
            for k in range(i, size):
                value += lower[k, i] * lower[k, j]
            out[i, j] = out[j, i] = value
