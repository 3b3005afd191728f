"""A mixture result, seen through some of its continuous columns."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from pplatent._arguments import quoted
from pplatent._families.mixture.base import MixtureBase
from pplatent._families.mixture.emissions.gaussian import GaussianEmission
from pplatent._numerics.arrays import Floats
from pplatent._plotting.arguments import refusal
from pplatent._results.stored import stored_family, stored_parameters


class Marginal(NamedTuple):
    """The mixture over C columns in each draw: (S, K), (S, K, C) and (S, K, C, C).

    For Student's t the covariances are scale matrices, and `df` is (S).
    """

    weights: Floats
    means: Floats
    covariances: Floats
    df: Floats | None


def stored_mixture(result: xr.DataTree) -> tuple[MixtureBase, Floats]:
    family = stored_family(result)
    if not isinstance(family, MixtureBase):
        raise refusal("`gaussian_mixture` or `mixture`", family)
    return family, stored_parameters(result, family)[:]


def first_continuous(family: MixtureBase, count: int) -> list[int]:
    """Those of the first emission, which is a continuous one if any is."""
    own = family.emissions[0].columns
    return list(own[:count] if len(own) >= count else range(count))


def marginal(family: MixtureBase, parameters: Floats, columns: list[int]) -> Marginal:
    own = next((e for e in family.emissions if np.isin(columns, e.columns).all()), None)
    if not isinstance(own, GaussianEmission):
        raise ValueError(
            f"This plot needs continuous columns with one likelihood, which "
            f"{quoted(family.table.columns[columns])} are not. `plots.profiles` shows any column."
        )
    shape, values = own.shape, family.layout.split(parameters)
    places = np.searchsorted(own.columns, columns)
    means, blocks = values[own.names[0]], values[own.names[1]].reshape(-1, *shape.blocks)
    if shape.dense:
        covariances = blocks[(..., *np.ix_(places, places))]
    else:
        covariances = shape.variances(blocks)[..., places, None] * np.eye(len(columns))
    covariances = np.broadcast_to(covariances, (*means.shape[:2], len(columns), len(columns)))
    df = values["df"] if "df" in own.names else None
    return Marginal(family.sizes(parameters), means[..., places], covariances, df)
