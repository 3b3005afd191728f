"""Products of small matrices whose rows are padded with zeros to whole lanes.

A row of up to sixteen entries is then one operation, with no loop to set up. Arguments called
`weights` are read one number at a time, and need no padding.
"""

from pplatent._jit import lanes
from pplatent._jit.lanes import LANES
from pplatent._jit.numba import kernel
from pplatent._numerics.arrays import Floats, Ints


@kernel
def width_for(size: int) -> int:
    return (size + LANES - 1) // LANES * LANES


@kernel
def copy(source: Floats, out: Floats) -> None:
    """out = source, for matrices."""
    for i in range(len(source)):
        for at in range(0, source.shape[1], LANES):
            lanes.store(out, (i, at), lanes.load(source, (i, at)))


@kernel
def dot(weights: Floats, vector: Floats, size: int) -> float:
    value = 0.0
    for i in range(size):
        value += weights[i] * vector[i]
    return value


@kernel
def mix(a: float, first: Floats, b: float, second: Floats, out: Floats) -> None:
    """out = a first + b second, for vectors."""
    for at in range(0, len(out), LANES):
        lanes.store(out, (at,), a * lanes.load(first, (at,)) + b * lanes.load(second, (at,)))


@kernel
def combine(weights: Floats, matrix: Floats, out: Floats, size: int) -> None:
    """out = sum_k weights[k] matrix[k], over `size` rows."""
    for at in range(0, len(out), LANES):
        total = lanes.spread(0.0)
        for k in range(size):
            if weights[k] != 0:
                total += weights[k] * lanes.load(matrix, (k, at))
        lanes.store(out, (at,), total)


@kernel
def add_outer(scale: float, weights: Floats, vector: Floats, out: Floats, size: int) -> None:
    """out[i] += scale weights[i] vector, for `size` rows."""
    for at in range(0, len(vector), LANES):
        scaled = scale * lanes.load(vector, (at,))
        for i in range(size):
            if weights[i] != 0:
                lanes.store(out, (i, at), lanes.load(out, (i, at)) + weights[i] * scaled)


@kernel
def find_entries(matrix: Floats, out: Ints) -> None:
    """Row i of `out` (n, n + 1): how many entries of row i are not zero, then their columns."""
    for i in range(len(out)):
        count = 0
        for k in range(len(out)):
            if matrix[i, k] != 0:
                count += 1
                out[i, count] = k
        out[i, 0] = count


@kernel
def sparse_times(sparse: Floats, entries: Ints, matrix: Floats, out: Floats) -> None:
    """out = sparse matrix, given the `entries` of the first."""
    for at in range(0, matrix.shape[1], LANES):
        for i in range(len(entries)):
            total = lanes.spread(0.0)
            for e in range(entries[i, 0]):
                k = entries[i, e + 1]
                total += sparse[i, k] * lanes.load(matrix, (k, at))
            lanes.store(out, (i, at), total)


@kernel
def transpose(matrix: Floats, out: Floats) -> None:
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            out[i, j] = matrix[j, i]


@kernel
def mirror(matrix: Floats) -> None:
    """Copy the lower triangle to the upper, or rounding errors would drive them apart."""
    for i in range(len(matrix)):
        for j in range(i):
            matrix[j, i] = matrix[i, j]
