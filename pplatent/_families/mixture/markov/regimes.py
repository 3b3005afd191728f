"""What the transition matrix says of each regime."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pplatent._data.table import COMPONENT
from pplatent._families.mixture.markov.family import HiddenMarkovFamily
from pplatent._families.mixture.markov.simulation import TRANSITION
from pplatent._families.mixture.markov.transitions import stationary_laws
from pplatent._families.mixture.tables import bounds
from pplatent._numerics.averaging import Vectors
from pplatent._results.queries import subject_of


def markov_subject(result: xr.DataTree, data: Any, verb: str) -> tuple[HiddenMarkovFamily, Vectors]:
    family, parameters = subject_of(result, data)
    if not isinstance(family, HiddenMarkovFamily):
        raise ValueError(
            f"`{verb}` needs a result of `hidden_markov`, and this is one of `{family.name}`."
        )
    return family, parameters


def regimes(result: xr.DataTree, *, ci_prob: float = 0.89) -> pd.DataFrame:
    """How long each component of a hidden Markov model lasts, and how common it is in the long run.

    Returns
    -------
    pandas.DataFrame
        By component, the expected `duration` of a stay, in steps, and the `stationary` probability.
        Each has its posterior `median`, since a duration's mean can be infinite, and the interval
        from `lower` to `upper`, which a point fit leaves NaN.
    """
    family, parameters = markov_subject(result, None, "regimes")
    transition = family.layout.split(parameters[:])[TRANSITION]
    leaving, laws = (
        (transition * (1 - np.eye(family.count))).sum(axis=-1),
        stationary_laws(transition),
    )
    with np.errstate(divide="ignore"):
        durations = 1 / np.r_[np.median(leaving, axis=0)[None], bounds(leaving, ci_prob)[::-1]]
    values = np.r_[durations, np.median(laws, axis=0)[None], bounds(laws, ci_prob)]
    header = ["duration", "stationary"], ["median", "lower", "upper"]
    columns = pd.MultiIndex.from_product(header, names=["quantity", "statistic"])
    return pd.DataFrame(values.T, pd.Index(family.coords[COMPONENT], name=COMPONENT), columns)
