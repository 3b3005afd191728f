"""The likelihood of a factor model's slopes, given the scatter of standardised responses."""

from typing import Any

import numpy as np

from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, spread, store, total
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, aligned_zeros
from pplatent._numerics.lane_linalg import combination


class Scatter(Struct):
    """Responses r = B z + e, whose `matrix` S = sum r r' (D, D) was taken at the first slopes.

    At other `slopes` B' (Q, D), each response is stretched by s, to keep its place in its own
    distribution. With C = diag(s) B and M = I + B'B, the log-likelihood is, but for a constant,

        N sum log s - (N log |M| + sum s^2 S_dd - tr(M^-1 C' S C)) / 2.

    Columns lie along the lanes, so D is rounded up by columns of zeros.

    squares, variances (D)          S_dd, and 1 + |slopes|^2 at the first slopes
    regression, product (Q, D)      M^-1 C', which gives the mean of z, and that times S
    inverse_root, bend (Q, Q)       L^-1 for M = L L', and N M^-1 + M^-1 C' S C M^-1
    by_stretch (D)                  the derivative in log s, to which a caller may add
    """

    n_rows: float
    matrix: Floats
    slopes: Floats
    regression: Floats
    product: Floats
    squares: Floats
    variances: Floats
    stretches: Floats
    log_stretches: Floats
    by_stretch: Floats
    inverse_root: Floats
    bend: Floats

    @classmethod
    def of(cls, size: int, width: int) -> "Scatter":
        padded = size + -size % LANES
        by_column = aligned_zeros(size, padded), *aligned_zeros(3, width, padded)
        return cls(0.0, *by_column, *aligned_zeros(5, padded), *np.zeros((2, width, width)))

    @kernel
    def _variances(self, d: int) -> Any:
        variances = spread(1.0)
        for k in range(len(self.slopes)):
            variances += load(self.slopes, (k, d)) * load(self.slopes, (k, d))
        return variances

    @kernel
    def add(self, responses: Floats) -> None:
        """Add the products of responses (T, D, LANES) to the `matrix`."""
        for d in range(len(self.matrix)):
            for e in range(d + 1):
                products = spread(0.0)
                for tile in range(len(responses)):
                    products += load(responses, (tile, d, 0)) * load(responses, (tile, e, 0))
                self.matrix[d, e] = self.matrix[e, d] = self.matrix[d, e] + total(products)

    @kernel
    def begin(self, slopes: Floats) -> None:
        """From the first slopes (D, Q), once the `matrix` is set."""
        for d in range(len(slopes)):
            linalg.copy(slopes[d], self.slopes[:, d])
            self.squares[d] = self.matrix[d, d]
        for d in range(0, len(slopes), LANES):
            store(self.variances, (d,), self._variances(d))

    @kernel
    def log_likelihood(self) -> float:
        slopes, bend, n, size = self.slopes, self.bend, self.n_rows, len(self.matrix)
        regression, product, width, value = self.regression, self.product, len(bend), spread(0.0)
        for k in range(width):
            for j in range(k + 1):
                bend[k, j] = (j == k) + _dot(slopes[k], slopes[j])
        linalg.cholesky(bend, bend, width)
        volume = linalg.log_diagonal(bend, width)
        linalg.invert_lower(bend, self.inverse_root, width)
        linalg.transpose_times_lower(self.inverse_root, bend, width)
        for d in range(0, size, LANES):
            logs = 0.5 * lanes.log(self._variances(d) / load(self.variances, (d,)))
            stretches = lanes.exp(logs)
            store(self.log_stretches, (d,), logs)
            store(self.stretches, (d,), stretches)
            for k in range(width):
                store(regression, (k, d), stretches * combination(bend[k], slopes[:, d:]))
        for d in range(0, size, LANES):
            stretches = load(self.stretches, (d,))
            error = stretches * stretches * load(self.squares, (d,))
            for k in range(width):
                store(product, (k, d), combination(regression[k, :size], self.matrix[:, d:]))
                error -= stretches * load(slopes, (k, d)) * load(product, (k, d))
            value += n * load(self.log_stretches, (d,)) - 0.5 * error
            store(self.by_stretch, (d,), n - error)
        for k in range(width):
            for j in range(k + 1):
                bend[k, j] = bend[j, k] = n * bend[k, j] + _dot(regression[k], product[j])
        return float(total(value) - n * volume)

    @kernel
    def differentiate(self) -> None:
        """Replace `product` by the derivative in the slopes, after `log_likelihood`."""
        for d in range(0, len(self.matrix), LANES):
            along = load(self.by_stretch, (d,)) / self._variances(d)
            for k in range(len(self.bend)):
                value = along * load(self.slopes, (k, d)) - combination(
                    self.bend[k], self.slopes[:, d:]
                )
                store(
                    self.product,
                    (k, d),
                    value + load(self.stretches, (d,)) * load(self.product, (k, d)),
                )


@kernel
def _dot(first: Floats, second: Floats) -> float:
    value = spread(0.0)
    for d in range(0, len(first), LANES):
        value += load(first, (d,)) * load(second, (d,))
    return float(total(value))
