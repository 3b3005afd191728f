"""The one form in which the kernels use a prior."""

import math

import numpy as np
from scipy.special import gammaln, multigammaln

from pplatent._bridge.structs import Struct
from pplatent._families.family import Hyperparameters, Objective
from pplatent._families.hierarchical import Hierarchy
from pplatent._families.mixture.hyperprior import Hyperprior
from pplatent._families.mixture.shape import Shape
from pplatent._numerics.arrays import Floats
from pplatent._numerics.conjugates import Gaussian, InverseWishart, log_determinant


class Prior(Struct):
    """log p = constant + sum_k [(concentration_k - 1) log w_k - |mu_k - mean_k|^2_precision / 2]
               - sum_g [sum_i power_gi log L_gii + tr(floor_g Sigma_g^-1) / 2] + hyperprior's term,

    where Sigma = L L'. The likelihood alone, the posterior, and the posterior times the transforms'
    Jacobian differ only in these numbers. `power` is (G, C). `precision` is (K, D, D) and `floor`
    (G, D, D), or if diagonal (K, D) and (G, C). `scale` is `floor` plus what the hyperprior adds.
    """

    concentration: Floats
    mean: Floats
    precision: Floats
    power: Floats
    floor: Floats
    scale: Floats
    hyperprior: Hyperprior
    constant: float


def means_prior(shape: Shape, given: Hyperparameters) -> Gaussian:
    """With matrices for dense covariances, and with variances for the others."""
    means = given["means"]
    if "cov" in means:
        return Gaussian(means["mu"], means["cov"])
    variances = means["sigma"] ** 2
    matrices = variances[..., None] * np.eye(shape.n_features) if shape.dense else variances
    return Gaussian(means["mu"], matrices)


def covariances_prior(
    shape: Shape, given: Hyperparameters
) -> tuple[InverseWishart, Hierarchy | None]:
    """Its fixed part, of (G, D, D) or (K, C, 1, 1), and the hierarchy on top of that, if any."""
    numbers, hierarchy = given["covariances"], None
    batch = shape.blocks[:1] if shape.dense else shape.blocks
    if "hyper_df" in numbers:
        hierarchy = Hierarchy.of(shape.dense, **numbers)
        nu, scale = np.full(batch, hierarchy.df), numbers["floor"]
    elif shape.dense:
        nu, scale = numbers["nu"], numbers["scale"]
    else:
        nu, scale = 2 * numbers["alpha"], 2 * numbers["beta"]
    matrices = shape.blocks if shape.dense else (*batch, 1, 1)
    return InverseWishart(nu.reshape(batch), scale.reshape(matrices)), hierarchy


def kernel_prior(
    shape: Shape, given: Hyperparameters, objective: Objective, unit: Floats, inverses: Floats
) -> Prior:
    """For the workspace that keeps Sigma^-1 in `inverses`, in coordinates of the scale `unit`."""
    n_components, size = shape.n_components, shape.n_features
    concentration, means = given["weights"]["a"].copy(), means_prior(shape, given)
    (nu, matrices), hierarchy = covariances_prior(shape, given)
    width, floor, precision = matrices.shape[-1], matrices.reshape(shape.blocks), means.precision
    power = np.repeat(nu[..., None] + width + 1, width, axis=-1).reshape(len(nu), -1)
    constant = gammaln(concentration.sum()) - gammaln(concentration).sum()
    constant -= (means.log_volume + means.mean.size * math.log(2 * math.pi)) / 2
    constant += (nu / 2 * log_determinant(matrices / 2) - multigammaln(nu / 2, width)).sum()
    if objective is Objective.LIKELIHOOD:
        concentration, hierarchy, constant = np.ones(n_components), None, 0.0
        precision, power, floor = 0 * precision, 0 * power, 0 * floor
    elif objective is Objective.UNCONSTRAINED:
        concentration += 1
        constant += math.log(n_components) + n_components * np.log(unit).sum()
        power -= size + 1 - np.arange(size) if shape.dense else 2
        if shape.dense:
            constant += len(power) * (size * math.log(2) + np.arange(size) @ np.log(unit))
    mean, precision, floor, scale = (x.copy() for x in (means.mean, precision, floor, floor))
    hyperprior = Hyperprior.of(hierarchy, inverses, scale)
    return Prior(concentration, mean, precision, power, floor, scale, hyperprior, constant)
