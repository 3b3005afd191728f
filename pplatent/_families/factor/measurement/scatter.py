"""The likelihood of a factor model's slopes, given the scatter of standardised responses."""

import math

import numpy as np

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats


class Scatter(Struct):
    """Responses r = B z + e, whose `matrix` S = sum r r' (D, D) was taken at the first slopes.

    At other `slopes` B' (Q, D), each response is stretched by s, to keep its place in its own
    distribution. With C = diag(s) B and M = I + B'B, the log-likelihood is, but for a constant,

        N sum log s - (N log |M| + sum s^2 S_dd - tr(M^-1 C' S C)) / 2.

    variances (D)                   1 + |slopes|^2, at the first slopes
    regression, product (Q, D)      M^-1 C', which gives the mean of z, and that times S
    inverse_root, bend (Q, Q)       L^-1 for M = L L', and N M^-1 + M^-1 C' S C M^-1
    by_stretch (D)                  the derivative in log s, to which a caller may add
    """

    n_rows: float
    matrix: Floats
    slopes: Floats
    regression: Floats
    product: Floats
    variances: Floats
    stretches: Floats
    log_stretches: Floats
    by_stretch: Floats
    inverse_root: Floats
    bend: Floats

    @classmethod
    def of(cls, size: int, width: int) -> "Scatter":
        by_column = *np.zeros((3, width, size)), *np.zeros((4, size))
        return cls(0.0, np.zeros((size, size)), *by_column, *np.zeros((2, width, width)))

    @kernel
    def _variance(self, d: int) -> float:
        variance = 1.0
        for k in range(len(self.slopes)):
            variance += self.slopes[k, d] ** 2
        return variance

    @kernel
    def begin(self, slopes: Floats) -> None:
        """From the first slopes (D, Q)."""
        for d in range(len(slopes)):
            linalg.copy(slopes[d], self.slopes[:, d])
            self.variances[d] = self._variance(d)

    @kernel
    def log_likelihood(self) -> float:
        slopes, stretches, bend, n = self.slopes, self.stretches, self.bend, self.n_rows
        regression, product, width, value = self.regression, self.product, len(bend), 0.0
        for d in range(len(stretches)):
            stretches[d] = math.sqrt(self._variance(d) / self.variances[d])
            self.log_stretches[d] = math.log(stretches[d])
        for k in range(width):
            for j in range(k + 1):
                bend[k, j] = (j == k) + _dot(slopes[k], slopes[j])
        linalg.cholesky(bend, bend, width)
        value -= n * linalg.log_diagonal(bend, width)
        linalg.invert_lower(bend, self.inverse_root, width)
        linalg.transpose_times_lower(self.inverse_root, bend, width)
        linalg.multiply(bend, slopes, regression)
        for k in range(width):
            for d in range(len(stretches)):
                regression[k, d] *= stretches[d]
            for d in range(len(stretches)):
                product[k, d] = _dot(regression[k], self.matrix[d])
        for k in range(width):
            for j in range(width):
                bend[k, j] = n * bend[k, j] + _dot(regression[k], product[j])
        for d in range(len(stretches)):
            error = stretches[d] ** 2 * self.matrix[d, d]
            for k in range(width):
                error -= stretches[d] * slopes[k, d] * product[k, d]
            value += n * self.log_stretches[d] - 0.5 * error
            self.by_stretch[d] = n - error
        return float(value)

    @kernel
    def derivative(self, k: int, d: int) -> float:
        """In one slope, after `log_likelihood`."""
        stretch = self.stretches[d]
        value = self.by_stretch[d] * self.slopes[k, d] / (stretch**2 * self.variances[d])
        for j in range(len(self.bend)):
            value -= self.bend[k, j] * self.slopes[j, d]
        return float(value + stretch * self.product[k, d])


@kernel
def _dot(first: Floats, second: Floats) -> float:
    value = 0.0
    for i in range(len(first)):
        value += first[i] * second[i]
    return value
