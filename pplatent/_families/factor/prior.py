"""The default priors, and the one form in which the updates use them and the conjugate ones."""

import math

import numpy as np

from pplatent._blocks.parameter import Goal, Hyperparameters, Parameter
from pplatent._blocks.priors.kinds import GIG
from pplatent._families.factor.axes import Axes
from pplatent._families.factor.rows import Rows
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats, aligned_zeros

# Of the priors of an intercept and of the noise's standard deviation, in the column's own.
_SPREAD = 2.0
# The noise's prior is cut off at this share of the variance that PCA leaves, or at the scale which
# keeps the posterior above the rounding error of the largest variance.
_CUT_OFF, _ROUNDING = 1e-6, 1e-15
_LEAST_VARIANCE = 1e-10
_SPARE_SHARE = 0.1


class Prior(Struct):
    """log p = const - sum precision (coefficient - mean)^2 / 2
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


def flat_prior(rows: Rows, count: int, width: int) -> Prior:
    mean, precision = (aligned_zeros(count + 1, len(rows.seen)) for _ in range(2))
    precision[:, len(rows.centre) :] = 1  # keeps the padding's coefficients at zero
    power, scale, rate = np.zeros((3, width))
    return Prior(mean, precision, power, scale, rate)


def kernel_prior(
    rows: Rows, noise: Parameter, given: Hyperparameters, goal: Goal | None = None
) -> Prior:
    """For the updates that climb towards a `goal`, or else for draws."""
    centre, unit, size = rows.centre, rows.unit, len(rows.centre)
    loadings, intercept, numbers = given["loadings"], given["intercept"], given["noise_variance"]
    prior = flat_prior(rows, loadings["sigma"].shape[1], numbers["beta"].size)
    if goal is Goal.LIKELIHOOD:
        return prior
    prior.mean[-1, :size] = (intercept["mu"] - centre) / unit
    prior.precision[-1, :size] = (unit / intercept["sigma"]) ** 2
    if "mu" in loadings:
        prior.mean[:-1, :size] = loadings["mu"].T / unit
        prior.precision[:-1, :size] = (unit / loadings["sigma"].T) ** 2
    own, variance = GIG.of(noise, numbers), unit[: len(prior.power)] ** 2
    in_logs = goal is Goal.UNCONSTRAINED or (goal is Goal.POSTERIOR and "sigma" in numbers)
    prior.power[:] = -2 * (own.power + in_logs)
    prior.scale[:], prior.rate[:] = 2 * own.scale / variance, 2 * own.rate * variance
    return prior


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
