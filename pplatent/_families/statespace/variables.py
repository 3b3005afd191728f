"""A structure's variables as a model's parameters, with their default priors."""

import numpy as np
import pymc as pm

from pplatent._blocks.parameter import Parameter
from pplatent._blocks.priors.patterns import Covariance, PartlyFixed
from pplatent._blocks.priors.stationary import Stationary
from pplatent._blocks.transforms.cholesky import FreeCholesky
from pplatent._blocks.transforms.entrywise import FreeEntries, Interval, LogVariance, Standardised
from pplatent._blocks.transforms.partials import Partials
from pplatent._families.statespace.scales import Scales
from pplatent._families.statespace.structure import LINEAR, Variable
from pplatent._numerics.arrays import Floats
from pplatent._numerics.student import DF_PRIOR


def parameter_of(variable: Variable, scales: Scales) -> Parameter:
    if variable.bounds is not None:
        return Parameter((), (), pm.Uniform, Interval(*variable.bounds))
    if variable.kind in ("autoregression", "average"):
        region = Stationary(variable.pattern, 1.0 if variable.kind == "autoregression" else -1.0)
        shape = variable.pattern.shape
        return Parameter(variable.dims, shape, pm.Uniform, Partials(region), region, pm.Normal)
    (centre, unit, _), free = scales.of(variable), np.isnan(variable.pattern)
    dims, shape = variable.dims, free.shape
    if variable.kind in ("variances", "df"):
        return Parameter(dims, shape, pm.Gamma, LogVariance(unit))
    if variable.kind == "covariance":
        cov = Covariance(variable.pattern)
        return Parameter(dims, shape, pm.Gamma, FreeCholesky(cov, unit), cov)
    stable = scales.structure.stable if variable.matrix == "transition" else None
    if stable or not free.all():
        pattern = stable or PartlyFixed(variable.pattern)
        transform = FreeEntries(pattern, unit, centre)
        return Parameter(dims, shape, pm.Normal, transform, pattern)
    return Parameter(dims, shape, pm.Normal, Standardised(unit, centre))


def default_hyperparameters(variable: Variable, scales: Scales) -> dict[str, Floats]:
    """A variance is Gamma(1 / 2, 1 / (2 s^2)) exactly when its root is HalfNormal(s)."""
    if variable.kind == "df":
        return dict(zip(("alpha", "beta"), map(np.array, DF_PRIOR), strict=True))
    if variable.kind not in LINEAR:
        bounds = parameter_of(variable, scales).transform.bounds
        return dict(zip(("lower", "upper"), map(np.array, bounds), strict=True))
    centre, _, width = scales.of(variable)
    if variable.kind == "coefficients":
        return {"mu": centre, "sigma": width}
    return {"alpha": np.full_like(width, 0.5), "beta": np.array(0.5 / width**2)}
