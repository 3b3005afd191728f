"""Matrix products for a pass over rows, with as many running sums as the registers hold.

A multiplication waits for the one before it in the same sum, so several sums must be under way
at once. A last group that is short repeats its last row, which costs no more than the wait.
"""

from pplatent._jit.lanes import LANES, load, spread, store
from pplatent._jit.numba import kernel
from pplatent._jit.processor import HAS_WIDE_REGISTERS
from pplatent._jit.shuffles import SIDE, transpose_square
from pplatent._numerics.arrays import Floats

_SUMS = 4 if HAS_WIDE_REGISTERS else 2


@kernel
def multiply(weights: Floats, matrix: Floats, out: Floats, adds: bool) -> None:
    """out (M, W) = weights (M, K) matrix (K, W), plus `out` if it `adds`. W is in whole lanes."""
    last = len(out) - 1
    for at in range(0, out.shape[1], LANES):
        for i in range(0, len(out), _SUMS):
            j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            a = b = c = d = spread(0.0)
            if adds:
                a, b = load(out, (i, at)), load(out, (j, at))
                c, d = load(out, (k, at)), load(out, (m, at))
            for n in range(len(matrix)):
                x = load(matrix, (n, at))
                a += weights[i, n] * x
                b += weights[j, n] * x
                c += weights[k, n] * x
                d += weights[m, n] * x
            store(out, (i, at), a)
            store(out, (j, at), b)
            if HAS_WIDE_REGISTERS:
                store(out, (k, at), c)
                store(out, (m, at), d)


@kernel
def transpose(matrix: Floats, out: Floats) -> None:
    """out = matrix', where both are padded to whole lanes in each direction."""
    for left in range(0, len(out), SIDE):
        for top in range(0, len(matrix), SIDE):
            transpose_square(matrix, out, top, left)
