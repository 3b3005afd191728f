"""The inverse Wishart distribution, which PyMC lacks."""

import math
from typing import Any

import pytensor.tensor as pt

from pplatent._pymc.bridge import (
    CholeskyCovTransform,
    Continuous,
    SymbolicRandomVariable,
    Tensor,
    check_parameters,
    normalize_rng_param,
    normalize_size_param,
    register_default_transform,
    rv_size_is_none,
)


class InverseWishartRV(SymbolicRandomVariable):
    name = "inverse_wishart"
    extended_signature = "[rng],[size],(),(d,d)->[rng],(d,d)"
    _print_name = ("InverseWishart", "\\operatorname{InverseWishart}")

    @classmethod
    def rv_op(cls, nu: Tensor, scale: Tensor, *, size: Any = None, rng: Any = None) -> Any:
        """C B^-1 B^-T C' for scale = C C', where B' B is Wishart by Bartlett's decomposition."""
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        width = scale.shape[-1]
        batch = tuple((nu + scale[..., 0, 0]).shape) if rv_size_is_none(size) else tuple(size)
        freedom = nu[..., None] - pt.arange(width)[::-1]
        after, squares = pt.random.chisquare(
            freedom, size=(*batch, width), rng=rng, return_next_rng=True
        )
        after, noise = pt.random.normal(
            size=(*batch, width, width), rng=after, return_next_rng=True
        )
        below = pt.tri(width, k=-1)
        bartlett = below * noise + pt.eye(width) * pt.sqrt(squares)[..., None]
        root = pt.linalg.solve_triangular(bartlett.mT, pt.linalg.cholesky(scale).mT, lower=False)
        return cls([rng, size, nu, scale], [after, root.mT @ root])(rng, size, nu, scale)


class InverseWishart(Continuous):
    """The distribution of a covariance matrix whose inverse is Wishart.

    Its density is proportional to ``|X|^(-(nu + D + 1) / 2) exp(-tr(scale X^-1) / 2)``, and its
    mean is ``scale / (nu - D - 1)``, as in ``scipy.stats.invwishart``.

    Parameters
    ----------
    nu
        Degrees of freedom: any real number above D - 1.
    scale
        A positive definite matrix, (..., D, D).
    """

    rv_type = InverseWishartRV
    rv_op = InverseWishartRV.rv_op

    @classmethod
    def dist(cls, nu: Any, scale: Any, **kwargs: Any) -> Tensor:
        nu, scale = pt.as_tensor(nu).astype("float64"), pt.as_tensor(scale).astype("float64")
        if scale.ndim < 2:
            raise ValueError("`scale` must be a square matrix, such as `variance * np.eye(D)`.")
        return super().dist([nu, scale], **kwargs)

    def support_point(rv: Tensor, size: Tensor, nu: Tensor, scale: Tensor) -> Tensor:
        mode = scale / (nu[..., None, None] + scale.shape[-1] + 1)
        return mode if rv_size_is_none(size) else pt.full((*size, *scale.shape[-2:]), mode)

    def logp(value: Tensor, nu: Tensor, scale: Tensor) -> Tensor:
        width = scale.shape[-1]
        lower, root = pt.linalg.cholesky(value), pt.linalg.cholesky(scale)
        trace = pt.sum(pt.linalg.solve_triangular(lower, root, lower=True) ** 2, axis=(-2, -1))
        log_gamma = pt.gammaln((nu[..., None] - pt.arange(width)) / 2).sum(axis=-1)
        log_gamma += width * (width - 1) / 4 * math.log(math.pi)
        density = nu * (log_diagonal(root) - width * math.log(2) / 2) - log_gamma
        density -= (nu + width + 1) * log_diagonal(lower) + trace / 2
        density = pt.switch(pt.isnan(density), -math.inf, density)
        return check_parameters(density, nu > width - 1, msg="nu > D - 1")


@register_default_transform(InverseWishartRV)
def _transform(op: InverseWishartRV, variable: Tensor) -> Any:
    return CholeskyCovTransform(n=variable.owner.inputs[-1].shape[-1])


def log_diagonal(lower: Tensor) -> Tensor:
    """Half the log determinant of L L'."""
    return pt.log(pt.diagonal(lower, axis1=-2, axis2=-1)).sum(axis=-1)
