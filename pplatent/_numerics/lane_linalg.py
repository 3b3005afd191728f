"""Linear algebra on one small matrix in each lane. The lanes are every array's last axis."""

from typing import Any

from pplatent._jit import lanes
from pplatent._jit.lanes import load, spread, store
from pplatent._jit.numba import kernel
from pplatent._numerics.arrays import Floats


@kernel
def copy(source: Floats, out: Floats) -> None:
    for i in range(len(source)):
        store(out, (i, 0), load(source, (i, 0)))


@kernel
def squared_norm(vector: Floats) -> Any:
    square = spread(0.0)
    for i in range(len(vector)):
        square += load(vector, (i, 0)) * load(vector, (i, 0))
    return square


@kernel
def combination(coefficients: Floats, vector: Floats) -> Any:
    """sum_i coefficients[i] vector[i], for coefficients that all lanes share."""
    value = spread(0.0)
    for i, coefficient in enumerate(coefficients):
        value += coefficient * load(vector, (i, 0))
    return value


@kernel
def cholesky(matrix: Floats) -> Any:
    """In place, in the lower triangle. Returns half the log determinant."""
    value, product = spread(0.0), spread(1.0)
    for j in range(len(matrix)):
        pivot = spread(0.0)
        for i in range(j, len(matrix)):
            entry = load(matrix, (i, j, 0))
            for k in range(j):
                entry -= load(matrix, (i, k, 0)) * load(matrix, (j, k, 0))
            pivot = lanes.sqrt(entry) if i == j else pivot
            store(matrix, (i, j, 0), pivot if i == j else entry / pivot)
        product *= pivot
        if j % 8 == 7:
            value, product = value + lanes.log(product), spread(1.0)
    return value + lanes.log(product)


@kernel
def solve_lower(lower: Floats, vector: Floats) -> None:
    """vector = L^-1 vector."""
    for i in range(len(vector)):
        value = load(vector, (i, 0))
        for k in range(i):
            value -= load(lower, (i, k, 0)) * load(vector, (k, 0))
        store(vector, (i, 0), value / load(lower, (i, i, 0)))


@kernel
def solve_upper(lower: Floats, vector: Floats) -> None:
    """vector = L'^-1 vector."""
    for i in range(len(vector) - 1, -1, -1):
        value = load(vector, (i, 0))
        for k in range(i + 1, len(vector)):
            value -= load(lower, (k, i, 0)) * load(vector, (k, 0))
        store(vector, (i, 0), value / load(lower, (i, i, 0)))


@kernel
def invert(lower: Floats, out: Floats) -> None:
    """out = (L L')^-1."""
    for i in range(len(out)):
        for j in range(len(out)):
            store(out, (i, j, 0), spread(1.0 if i == j else 0.0))
        solve_lower(lower, out[i])
        solve_upper(lower, out[i])
