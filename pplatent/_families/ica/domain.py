"""One of the copies into which the sources' order and signs divide the parameters."""

import math

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats, Ints


class FundamentalDomain(Struct):
    """Where the mixing matrix A has the order and signs of a reference, as pivoting finds them.

    With M = reference^+ A, each M[k, k] is positive, and no smaller in size than M[k, j] for any
    later source j of its kind. Just one of a matrix's copies is so. In the free coordinates X
    (D, K) of the mixing matrix, M = offset + gain X.
    """

    offset: Floats
    gain: Floats
    kinds: Ints

    @kernel
    def log_indicator(self, free: Floats, unused: Floats) -> float:
        count, size = self.gain.shape
        for k in range(count):
            pivot = 0.0
            for j in range(k, count):
                if self.kinds[j] == self.kinds[k]:
                    entry = self.offset[k, j]
                    for d in range(size):
                        entry += self.gain[k, d] * free[size + d * count + j]
                    pivot = entry if j == k else pivot
                    if abs(entry) > pivot:
                        return -math.inf
        return 0.0
