"""A mixture result, seen through some of its columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from pplatent._arguments import quoted
from pplatent._data.reading import label_text, plain_labels
from pplatent._families.mixture.family import GaussianMixtureFamily
from pplatent._families.statespace.family import StateSpaceFamily
from pplatent._model.family import Family
from pplatent._numerics.arrays import Floats
from pplatent._results.stored import stored_family, stored_parameters


class Marginal(NamedTuple):
    """The mixture over C columns in each draw: (S, K), (S, K, C) and (S, K, C, C)."""

    weights: Floats
    means: Floats
    covariances: Floats


def refusal(needed: str, family: Family) -> ValueError:
    others = " For a series, see `plots.states`, `plots.forecast` and `plots.residuals`."
    return ValueError(
        f"This plot needs a result of {needed}, not of `{family.name}`."
        + others * isinstance(family, StateSpaceFamily)
    )


def stored_mixture(result: xr.DataTree) -> tuple[GaussianMixtureFamily, Floats]:
    family = stored_family(result)
    if not isinstance(family, GaussianMixtureFamily):
        raise refusal("`gaussian_mixture`", family)
    return family, stored_parameters(result, family)[:]


def column_positions(columns: NDArray[Any], names: Sequence[Any]) -> list[int]:
    positions = []
    for name in names:
        # A result holds labels of mixed or unusual types as text.
        found = label_text(columns) == label_text(plain_labels([name]))[0]
        if not found.any():
            found = pd.Index(columns).isin([name])
        if not found.any():
            raise ValueError(f"There is no column {quoted([name])}. Choose from {quoted(columns)}.")
        positions.append(int(found.argmax()))
    return positions


def marginal(family: GaussianMixtureFamily, parameters: Floats, columns: list[int]) -> Marginal:
    shape = family.shape
    weights, means, blocks = shape.split(parameters)
    if shape.dense:
        covariances = blocks[(..., *np.ix_(columns, columns))]
    else:
        covariances = shape.variances(blocks)[..., columns, None] * np.eye(len(columns))
    full = (*weights.shape, len(columns), len(columns))
    return Marginal(weights, means[..., columns], np.broadcast_to(covariances, full))
