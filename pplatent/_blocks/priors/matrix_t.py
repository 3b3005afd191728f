"""The default prior of loadings, as a PyMC distribution."""

import math
from typing import Any

import pytensor.tensor as pt
from scipy.special import multigammaln

from pplatent._blocks.priors.inverse_wishart import InverseWishartRV, log_diagonal
from pplatent._pymc.bridge import (
    Continuous,
    SymbolicRandomVariable,
    Tensor,
    normalize_rng_param,
    normalize_size_param,
)


class MatrixTRV(SymbolicRandomVariable):
    name = "matrix_t"
    extended_signature = "[rng],[size],(),(d,k)->[rng],(d,k)"
    _print_name = ("MatrixT", "\\operatorname{MatrixT}")

    @classmethod
    def rv_op(cls, nu: Tensor, sigma: Tensor, *, size: Any = None, rng: Any = None) -> Any:
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        identity = pt.eye(sigma.shape[-1])
        after, covariance = InverseWishartRV.rv_op(nu, identity, size=size, rng=rng).owner.outputs
        shape = (*tuple(covariance.shape)[:-2], sigma.shape[-2], sigma.shape[-1])
        after, white = pt.random.normal(size=shape, rng=after, return_next_rng=True)
        draw = sigma * (white @ pt.linalg.cholesky(covariance).mT)
        return cls([rng, size, nu, sigma], [after, draw])(rng, size, nu, sigma)


class MatrixT(Continuous):
    """sigma * V, (D, K), where V's rows are N(0, Lambda) and Lambda ~ InverseWishart(nu, I).

    The kernels read only the first column of `sigma`, so all must be the same.
    """

    rv_type = MatrixTRV
    rv_op = MatrixTRV.rv_op

    @classmethod
    def dist(cls, nu: Any, sigma: Any, **kwargs: Any) -> Tensor:
        return super().dist([pt.as_tensor(x).astype("float64") for x in (nu, sigma)], **kwargs)

    def support_point(rv: Tensor, size: Tensor, nu: Tensor, sigma: Tensor) -> Tensor:
        return pt.zeros_like(rv)

    def logp(value: Tensor, nu: Tensor, sigma: Tensor) -> Tensor:
        scaled, size, count = value / sigma, sigma.shape[-2], sigma.shape[-1]
        halves = (nu[..., None] - pt.arange(count)) / 2
        constant = (pt.gammaln(halves + size / 2) - pt.gammaln(halves)).sum(axis=-1)
        constant -= (pt.log(sigma) + math.log(math.pi) / 2).sum(axis=(-2, -1))
        lower = pt.linalg.cholesky(pt.eye(count) + scaled.mT @ scaled)
        return constant - (nu + size) * log_diagonal(lower)


def log_constant(nu: float, size: int, count: int) -> float:
    """The matrix t's normalising constant, over that of a standard normal."""
    gammas = multigammaln((nu + size) / 2, count) - multigammaln(nu / 2, count)
    return float(gammas + size * count * math.log(2) / 2)
