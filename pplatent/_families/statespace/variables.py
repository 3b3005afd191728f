"""A structure's variables as a model's parameters, with their default priors."""

import numpy as np
import pymc as pm

from pplatent._blocks.parameter import Parameter
from pplatent._blocks.priors.patterns import Covariance, PartlyFixed
from pplatent._blocks.transforms.cholesky import FreeCholesky
from pplatent._blocks.transforms.entrywise import FreeEntries, LogVariance, Standardised
from pplatent._families.statespace.scales import Scales
from pplatent._families.statespace.structure import Variable
from pplatent._numerics.arrays import Floats


def parameter_of(variable: Variable, scales: Scales) -> Parameter:
    (centre, unit, _), free = scales.of(variable), np.isnan(variable.pattern)
    dims, shape = variable.dims, free.shape
    if variable.kind == "variances":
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
    centre, _, width = scales.of(variable)
    if variable.kind == "coefficients":
        return {"mu": centre, "sigma": width}
    return {"alpha": np.full_like(width, 0.5), "beta": np.array(0.5 / width**2)}
