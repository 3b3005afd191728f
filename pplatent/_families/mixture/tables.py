"""The tables that a paper prints of a mixture."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pplatent._arguments import number_between
from pplatent._data.covariates import COVARIATE
from pplatent._data.table import COMPONENT
from pplatent._families.mixture import dependence
from pplatent._families.mixture.base import MixtureBase
from pplatent._families.mixture.components import ComponentFamily
from pplatent._families.mixture.emissions.logit import COEFFICIENTS, MembershipLogit
from pplatent._families.mixture.main_table import joint_profile
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import evenly_thinned
from pplatent._results.stored import stored_family, stored_parameters

SIZE = "component size"
_DRAWS_FOR_MEMBERSHIP = 200


def stored_mixture(result: xr.DataTree, user: str) -> tuple[MixtureBase, Floats]:
    family = stored_family(result)
    if not isinstance(family, MixtureBase):
        raise ValueError(f"`{user}` needs a mixture, and this result is of `{family.name}`.")
    return family, stored_parameters(result, family)[:]


def stored_components(result: xr.DataTree, user: str) -> tuple[ComponentFamily, Floats]:
    """Also of a hidden Markov model."""
    if isinstance(family := stored_family(result), ComponentFamily):
        return family, stored_parameters(result, family)[:]
    return stored_mixture(result, user)


def stored_logit(result: xr.DataTree, user: str) -> tuple[MixtureBase, MembershipLogit, Floats]:
    """Also the draws of the coefficients, (S, K, Q)."""
    family, parameters = stored_mixture(result, user)
    if family.logit is None:
        raise ValueError(f"`{user}` needs a `mixture` that was given `covariates`.")
    return family, family.logit, family.layout.split(parameters)[COEFFICIENTS]


def bounds(draws: Floats, ci_prob: float) -> Floats:
    """(2, ...): an equal-tailed interval over the first axis, or NaN for a point fit."""
    tail = (1 - number_between("ci_prob", ci_prob, 0, 1)) / 2
    found: Floats = np.quantile(draws, (tail, 1 - tail), axis=0)
    return found if len(draws) > 1 else found * np.nan


def profiles(result: xr.DataTree, *, ci_prob: float = 0.89) -> pd.DataFrame:
    """Each component of a mixture: its size, and its mean or its levels' probabilities by column.

    Returns
    -------
    pandas.DataFrame
        Its rows are (column, level), after the components' sizes; a column of numbers has the level
        "". Its columns are (component, statistic), for the posterior `mean` and the interval from
        `lower` to `upper`, which a point fit leaves NaN. With covariates, a size is the component's
        probability averaged over the fitted rows. In a hidden Markov model it is its share of
        the steps.
    """
    family, parameters = stored_components(result, "profiles")
    columns, levels, values = joint_profile(family.emissions, family.layout.split(parameters))
    values = np.concatenate([family.sizes(parameters)[..., None], values], axis=-1)
    names = pd.Index([SIZE, *family.table.columns[columns].tolist()], object)
    labels = pd.Index(["", *map(str, levels)], object)
    summary = np.concatenate([values.mean(axis=0)[None], bounds(values, ci_prob)])
    header = family.component_labels, ["mean", "lower", "upper"]
    return pd.DataFrame(
        summary.T.reshape(len(names), -1),
        pd.MultiIndex.from_arrays([names, labels], names=["column", "level"]),
        pd.MultiIndex.from_product(header, names=[COMPONENT, "statistic"]),
    )


def odds_ratios(
    result: xr.DataTree, reference: Any = None, *, ci_prob: float = 0.89
) -> pd.DataFrame:
    """How each covariate of a mixture multiplies the odds of a component against the `reference`.

    Returns
    -------
    pandas.DataFrame
        By (component, covariate): the posterior median `odds_ratio`, and the interval from `lower`
        to `upper`, which a point fit leaves NaN. A ratio is for one unit of a numeric covariate,
        or for a level against the first, with the other covariates held fixed. The reference is
        the first component by default.
    """
    family, logit, coefficients = stored_logit(result, "odds_ratios")
    reference = family.reference_component(reference)
    others = [k for k in range(family.count) if k != reference]
    logs = (coefficients[:, others] - coefficients[:, [reference]])[..., 1:]
    with np.errstate(over="ignore"):
        summary = np.exp([np.median(logs, axis=0), *bounds(logs, ci_prob)]).reshape(3, -1)
    rows = pd.MultiIndex.from_product(
        [family.component_labels[others], logit.design.terms[1:]], names=[COMPONENT, COVARIATE]
    )
    return pd.DataFrame(summary.T, rows, ["odds_ratio", "lower", "upper"])


def bivariate_residuals(result: xr.DataTree, data: Any = None) -> pd.DataFrame:
    """How far each pair of columns is from independent within a mixture's components.

    A pair's table of counts is set against the one that the components imply. Numbers are cut at
    their quartiles. Pairs that the model lets covary, as under a full covariance, are left out.

    Parameters
    ----------
    data
        Other rows in place of the fitted ones.

    Returns
    -------
    pandas.DataFrame
        By pair, the worst first: Pearson's `chi_square`, its `df`, the `residual`, which is their
        ratio, and a `p_value`. That is too large on the fitted rows, since the fit has taken up
        some of the dependence; a residual above about 4 deserves a look. Whole row weights count
        rows; others are scaled to Kish's effective number.
    """
    family, parameters = stored_mixture(result, "bivariate_residuals")
    family = family if data is None else family.with_data(data)
    return dependence.residuals(family, evenly_thinned(parameters, _DRAWS_FOR_MEMBERSHIP))
