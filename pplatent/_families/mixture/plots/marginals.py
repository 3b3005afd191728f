"""A mixture result, seen through some of its columns."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from pplatent._families.mixture.family import GaussianMixtureFamily
from pplatent._numerics.arrays import Floats
from pplatent._plotting.arguments import refusal
from pplatent._results.stored import stored_family, stored_parameters


class Marginal(NamedTuple):
    """The mixture over C columns in each draw: (S, K), (S, K, C) and (S, K, C, C)."""

    weights: Floats
    means: Floats
    covariances: Floats


def stored_mixture(result: xr.DataTree) -> tuple[GaussianMixtureFamily, Floats]:
    family = stored_family(result)
    if not isinstance(family, GaussianMixtureFamily):
        raise refusal("`gaussian_mixture`", family)
    return family, stored_parameters(result, family)[:]


def marginal(family: GaussianMixtureFamily, parameters: Floats, columns: list[int]) -> Marginal:
    shape = family.shape
    weights, means, blocks = shape.split(parameters)
    if shape.dense:
        covariances = blocks[(..., *np.ix_(columns, columns))]
    else:
        covariances = shape.variances(blocks)[..., columns, None] * np.eye(len(columns))
    full = (*weights.shape, len(columns), len(columns))
    return Marginal(weights, means[..., columns], np.broadcast_to(covariances, full))
