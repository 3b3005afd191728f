"""The stationary covariance P = A P A' + Q, for kernels, for NumPy and for PyTensor."""

from typing import Any

import numpy as np

from pplatent._jit.numba import allocating_kernel, kernel
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats
from pplatent._pymc.bridge import Tensor
from pplatent._pymc.ops import KernelOp

# Powers up to 2^40 tell a root from one to twelve digits.
_DOUBLINGS = 40


@kernel
def sum_powers(power: Floats, total: Floats, product: Floats, square: Floats) -> bool:
    """total = sum_k A^k total A'^k by doubling, for A = `power`. False if it diverges.

    All are (K, K). `total` is symmetric, and the other three are overwritten.
    """
    size = len(total)
    for doubling in range(_DOUBLINGS):
        linalg.multiply(power, total, product)
        linalg.multiply(power, power, square)
        for i in range(size):
            for j in range(i + 1):
                for k in range(size):
                    total[i, j] += product[i, k] * power[j, k]
                total[j, i] = total[i, j]
        norm = 0.0
        for i in range(size):
            for j in range(size):
                power[i, j] = square[i, j]
                norm += square[i, j] ** 2
        if not norm < 1e200:
            return False
        if norm < 1e-20 and 2 << doubling >= size:  # by then every state has reached its lags
            return True
    return False


@allocating_kernel
def _solve(power: Floats, noise: Floats) -> Any:
    """Where there is no solution it gives -Q, which the likelihood refuses as no covariance."""
    total = noise.copy()
    return (total if sum_powers(power, total, noise.copy(), noise.copy()) else -noise,)


def stationary_cov(transitions: Floats, noises: Floats) -> Floats:
    """For stable transitions (..., K, K), and noises of the same shape."""
    covs = np.empty(noises.shape)
    for at in np.ndindex(noises.shape[:-2]):
        covs[at] = _solve(transitions[at].copy(), noises[at].copy())[0]
    return covs


class StationaryCov(KernelOp):
    """Of A and a symmetric Q. For the gradient G in P, let M = A' M A + G.

    The gradient in Q is then M, and in A it is 2 M A P.
    """

    compute = _solve

    def outputs_like(self, *inputs: Tensor) -> list[Tensor]:
        return [inputs[1]]

    def pullback(self, inputs: list[Tensor], outputs: Any, cotangents: list[Tensor]) -> Any:
        total = self(inputs[0].T, (cotangents[0] + cotangents[0].T) / 2)
        return [2 * total @ inputs[0] @ outputs[0], total]
