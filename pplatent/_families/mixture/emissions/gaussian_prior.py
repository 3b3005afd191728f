"""The one form in which the Gaussian components' updates use a prior."""

import numpy as np

from pplatent._blocks.parameter import Goal, Numbers
from pplatent._blocks.priors.hyperprior import Hyperprior
from pplatent._blocks.priors.kinds import InverseWisharts
from pplatent._families.mixture.shape import Shape
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats
from pplatent._numerics.conjugates import Gaussian


class Prior(Struct):
    """log p = const - sum_k |mu_k - mean_k|^2_precision / 2
                     - sum_g [sum_i power_gi log L_gii + tr(scale_g Sigma_g^-1) / 2],

    where Sigma = L L'. The likelihood alone, the posterior, and the posterior times the transforms'
    Jacobian differ only in these numbers. `power` is (G, C). `precision` is (K, D, D) and `scale`
    (G, D, D), or if diagonal (K, D) and (G, C). A `hyperprior` sets `scale`, if that is learned.
    """

    mean: Floats
    precision: Floats
    power: Floats
    scale: Floats
    hyperprior: Hyperprior


def means_prior(shape: Shape, means: Numbers) -> Gaussian:
    """With matrices for dense covariances, and with variances for the others."""
    if "cov" in means:
        return Gaussian(means["mu"], means["cov"])
    variances = means["sigma"] ** 2
    matrices = variances[..., None] * np.eye(shape.n_features) if shape.dense else variances
    return Gaussian(means["mu"], matrices)


def kernel_prior(
    shape: Shape, means: Gaussian, covariances: InverseWisharts, goal: Goal | None, inverses: Floats
) -> Prior:
    """For the workspace that keeps Sigma^-1 in `inverses`, and a fit's `goal` or else draws."""
    (nu, scale, hierarchy), precision = covariances, means.precision
    width = scale.shape[-1]
    power, scale = np.repeat(nu + width + 1, width, axis=1), scale.copy()
    if goal is Goal.LIKELIHOOD:
        hierarchy, precision, power, scale = None, 0 * precision, 0 * power, 0 * scale
    elif goal is Goal.UNCONSTRAINED:
        power -= width + 1 - np.arange(width)
    hyperprior = Hyperprior.of(hierarchy, inverses.reshape(len(scale), -1, width, width), scale)
    blocks = scale.reshape(shape.blocks)
    return Prior(means.mean.copy("C"), precision.copy("C"), power, blocks, hyperprior)
