"""Gaussian vectors that are conditioned to sum to zero, as a softmax's coefficients may be."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pplatent._blocks.parameter import Goal, Numbers, Parameter
from pplatent._blocks.priors.kinds import KINDS, Density, Kind
from pplatent._blocks.transforms.zero_sum import ZeroSum
from pplatent._numerics.arrays import Floats
from pplatent._numerics.conjugates import inverse, log_determinant
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor


class ZeroSumMvNormalRV(bridge.SymbolicRandomVariable):
    name = "zero_sum_mv_normal"
    extended_signature = "[rng],[size],(k,q),(k,q,q)->[rng],(k,q)"
    _print_name = ("ZeroSumMvNormal", "\\operatorname{ZeroSumMvNormal}")

    @classmethod
    def rv_op(cls, mu: Tensor, cov: Tensor, *, size: Any = None, rng: Any = None) -> Any:
        rng, size = bridge.normalize_rng_param(rng), bridge.normalize_size_param(size)
        shape = (*(() if bridge.rv_size_is_none(size) else size), *bridge.shape_of(mu)[-2:])
        after, noise = pt.random.normal(size=shape, rng=rng, return_next_rng=True)
        draw = _conditioned(mu + pt.matvec(pt.linalg.cholesky(cov), noise), cov)
        return cls([rng, size, mu, cov], [after, draw])(rng, size, mu, cov)


def _conditioned(rows: Tensor, cov: Tensor) -> Tensor:
    pull = pt.linalg.solve(cov.sum(axis=-3), rows.sum(axis=-2), b_ndim=1)
    return rows - pt.matvec(cov, pull[..., None, :])


class ZeroSumMvNormal(bridge.Continuous):
    """K Gaussian vectors, given that they sum to zero: the prior of a mixture's `coefficients`.

    Parameters
    ----------
    mu
        Their means before that condition, (K, Q).
    cov
        Their covariances, (K, Q, Q), or one for all. Both arguments are fixed numbers.
    """

    rv_type = ZeroSumMvNormalRV
    rv_op = ZeroSumMvNormalRV.rv_op

    @classmethod
    def dist(cls, mu: Any, cov: Any, **kwargs: Any) -> Tensor:
        mu, cov = np.array(mu, np.float64), np.asarray(cov, np.float64)
        if mu.ndim != 2 or cov.shape[-2:] != mu.shape[-1:] * 2:
            raise ValueError(f"`mu` must be (K, Q) and `cov` (Q, Q), not {mu.shape}, {cov.shape}.")
        cov = np.broadcast_to(cov, mu.shape + mu.shape[-1:]).copy()
        return super().dist([pt.constant(mu), pt.constant(cov)], **kwargs)

    def support_point(rv: Tensor, size: Tensor, mu: Tensor, cov: Tensor) -> Tensor:
        return pt.zeros_like(rv) + _conditioned(mu, cov)

    def logp(value: Tensor, mu: Tensor, cov: Tensor) -> Tensor:
        means, matrices = (np.asarray(bridge.constant_value(given)) for given in (mu, cov))
        gaps = value - means
        squares = (gaps * pt.matvec(inverse(matrices), gaps)).sum(axis=(-2, -1))
        constant = -(log_determinant(matrices).sum() + means.size * math.log(math.tau)) / 2
        density = constant - squares / 2 - _log_density_of_the_sum(means, matrices)
        is_centred = abs(value.sum(axis=-2)) <= 1e-8 * abs(value).sum(axis=-2) + 1e-12
        return pt.switch(is_centred.all(axis=-1), density, -math.inf)


def _log_density_of_the_sum(mu: Floats, cov: Floats) -> float:
    """That of the sum over the root of K, at zero. The density is in orthonormal contrasts."""
    mean, matrix = mu.sum(axis=-2).ravel() / math.sqrt(mu.shape[-2]), cov.mean(axis=-3)
    volume = log_determinant(matrix) + len(mean) * math.log(math.tau)
    return float(-(volume + mean @ inverse(matrix) @ mean).sum() / 2)


@bridge.register_default_transform(ZeroSumMvNormalRV)
def _transform(op: ZeroSumMvNormalRV, variable: Tensor) -> ZeroSum:
    count, size = bridge.shape_of(variable)[-2:]
    return ZeroSum(count, np.eye(size))


def _prior_density(parameter: Parameter, numbers: Numbers, goal: Goal | None) -> Density:
    density, constant = KINDS[pm.MvNormal].density(parameter, numbers, goal)
    return density, constant - _log_density_of_the_sum(numbers["mu"], numbers["cov"])


KINDS[ZeroSumMvNormal] = Kind({"mu": 1, "cov": 2}, _prior_density)


def summing_to_zero(name: str, prior: Any, shape: tuple[int, ...]) -> Any:
    """A user's Normal or MvNormal, under that condition."""
    op = prior.owner.op if bridge.is_random(prior) and prior.name is None else None
    if op is None or isinstance(op, ZeroSumMvNormalRV):
        return prior
    given = [bridge.constant_value(value) for value in bridge.distribution_parameters(prior)]
    if isinstance(op, pm.Normal | pm.MvNormal) and not any(value is None for value in given):
        mu, spread = map(np.asarray, given)
        try:
            if isinstance(op, pm.Normal):
                spread = np.broadcast_to(spread, shape)[..., None] ** 2 * np.eye(shape[1])
            return ZeroSumMvNormal.dist(np.broadcast_to(mu, shape), spread)
        except ValueError:
            raise ValueError(f"The prior for {name!r} must broadcast to {shape}.") from None
    raise ValueError(
        f"{name!r} sums to zero over the components, so its prior must be a Normal or an MvNormal "
        "with fixed numbers. For another, write the model around `pplatent.distributions.Mixture`."
    )
