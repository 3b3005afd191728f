"""The default priors, and the one form in which the kernels use them and the conjugate ones."""

import math

import numpy as np
from scipy.special import gammaln

from pplatent._bridge.structs import Struct
from pplatent._families.factor.axes import Axes
from pplatent._families.factor.rows import Rows
from pplatent._families.family import Hyperparameters, Objective
from pplatent._numerics.arrays import Floats, aligned_zeros

# Of the priors of an intercept and of the noise's standard deviation, in the column's own.
_SPREAD = 2.0
# The noise's prior is cut off at this share of the variance that PCA leaves, or at the scale which
# keeps the posterior above the rounding error of the largest variance.
_CUT_OFF, _ROUNDING = 1e-6, 1e-15
_LEAST_VARIANCE = 1e-10
_SPARE_SHARE = 0.1


class Prior(Struct):
    """log p = constant - sum precision (coefficient - mean)^2 / 2
               - sum (power log noise + scale / noise + rate noise) / 2,   all in the rows' units.

    `mean` and `precision` are (K + 1, padded D), the intercept last. Matrix t loadings have no
    precision here, since `Relevance` adds their terms. `power`, `scale` and `rate` have an entry
    for each noise variance.
    """

    mean: Floats
    precision: Floats
    power: Floats
    scale: Floats
    rate: Floats
    constant: float


def flat_prior(rows: Rows, count: int, width: int) -> Prior:
    mean, precision = (aligned_zeros(count + 1, len(rows.seen)) for _ in range(2))
    precision[:, len(rows.centre) :] = 1  # keeps the padding's coefficients at zero
    power, scale, rate = np.zeros((3, width))
    return Prior(mean, precision, power, scale, rate, 0.0)


def kernel_prior(
    rows: Rows, given: Hyperparameters, objective: Objective, for_mode: bool = False
) -> Prior:
    """`for_mode` takes the default noise on the log scale, where its density has no spike."""
    centre, unit, size = rows.centre, rows.unit, len(rows.centre)
    loadings, intercept, noise = given["loadings"], given["intercept"], given["noise_variance"]
    sigma = np.vstack([loadings["sigma"].T, intercept["sigma"]])
    prior = flat_prior(rows, len(sigma) - 1, noise["beta"].size)
    if objective is Objective.LIKELIHOOD:
        return prior
    prior.mean[-1, :size] = (intercept["mu"] - centre) / unit
    prior.precision[-1, :size] = (unit / sigma[-1]) ** 2
    if "mu" in loadings:
        prior.mean[:-1, :size] = loadings["mu"].T / unit
        prior.precision[:-1, :size] = (unit / sigma[:-1]) ** 2
    variance = unit[: len(prior.power)] ** 2
    beta = noise["beta"] / variance
    constant = np.log(unit / sigma).sum() - 0.5 * sigma.size * math.log(2 * math.pi)
    if "alpha" in noise:
        alpha, rate = noise["alpha"], 0 * beta
        constant += (alpha * np.log(beta) - gammaln(alpha)).sum()
    else:
        alpha, rate = np.array(-0.5), variance / noise["sigma"] ** 2
        constant += (np.sqrt(2 * beta * rate) + np.log(rate / (2 * math.pi)) / 2).sum()
    power = 2 * (alpha + 1) * np.ones_like(beta)
    if objective is Objective.UNCONSTRAINED or (for_mode and "alpha" not in noise):
        power -= 2
    if objective is Objective.POSTERIOR:
        constant -= len(sigma) * np.log(unit).sum() + np.log(variance).sum()
    return Prior(prior.mean, prior.precision, power, 2 * beta, rate, constant)


def default_hyperparameters(
    rows: Rows, axes: Axes, isotropic: bool, sparse: bool
) -> Hyperparameters:
    """Priors that are each worth about one row, however wide or free of noise the table is.

    The loadings' scale is that of the least of the K principal axes, and the matrix t's tails let
    each factor be as much larger as the data say. With `sparse`, it is a tenth of the variance with
    which the data could measure a loading, so that spare factors fall to that.
    """
    unit, (size, count) = rows.unit, axes.directions.shape
    nu, variance = count + 1, max(axes.variances[-1], _LEAST_VARIANCE) / size
    if sparse:
        measurable = max(axes.residual, _LEAST_VARIANCE) / rows.counts.sum()
        nu, variance = count, _SPARE_SHARE * measurable
    own, cells = (unit[0], rows.seen.sum()) if isotropic else (unit, rows.seen[:size])
    cut_off = np.maximum(_CUT_OFF * axes.residual, _ROUNDING * axes.variances[0] * cells)
    return {
        "intercept": {"mu": rows.centre, "sigma": _SPREAD * unit},
        "loadings": {
            "nu": np.array(float(nu)),
            "sigma": np.broadcast_to(math.sqrt(variance) * unit[:, None], (size, count)),
        },
        "noise_variance": {
            "sigma": np.asarray(_SPREAD * own),
            "beta": np.asarray(cut_off * own**2),
        },
    }
