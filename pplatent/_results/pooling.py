"""Rubin's rules, for an analysis that was run on each of several imputed tables."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype
from scipy import stats

from pplatent._arguments import number_between, quoted


def pool(
    estimates: Iterable[Any],
    standard_errors: Iterable[Any] | None = None,
    *,
    df: float | None = None,
    ci_prob: float = 0.89,
) -> pd.DataFrame:
    """Combine an analysis of each of the `imputations` by Rubin's rules.

    Parameters
    ----------
    estimates
        For each table, a fit with `params` and `bse`, such as those of statsmodels. Or, with
        `standard_errors`, a list with a number, vector, dict or Series for each table, or a
        DataFrame with a row for each.
    df
        The residual degrees of freedom of one analysis. By default it is the fits' `df_resid`, or
        else infinite.

    Returns
    -------
    pandas.DataFrame
        For each coefficient, its `estimate`, `se`, `lower` and `upper`, the two-sided `p_value`
        against zero, and Barnard and Rubin's (1999) `df`. `missing_share` is the share of its
        variance that is due to the missing cells.
    """
    tail = (1 - number_between("ci_prob", ci_prob, 0, 1)) / 2
    if standard_errors is None:
        fits = list(estimates) if np.iterable(estimates) else [estimates]
        if not all(hasattr(fit, "params") and hasattr(fit, "bse") for fit in fits):
            raise TypeError(
                "`pool` needs a fit with `params` and `bse` for each table, as statsmodels gives. "
                "For any other analysis, pass its estimates and its `standard_errors`."
            )
        estimates, standard_errors = [fit.params for fit in fits], [fit.bse for fit in fits]
        if df is None:
            df = min((getattr(fit, "df_resid", np.inf) for fit in fits), default=np.inf)
    whole = np.inf if df is None or df == np.inf else number_between("df", df, 0, np.inf)
    values, errors = (
        _by_table("estimates", estimates),
        _by_table("standard_errors", standard_errors),
    )
    if len(values) != len(errors) or set(values) != set(errors):
        raise ValueError("`standard_errors` must have the same tables and labels as `estimates`.")
    if (errors <= 0).any(axis=None):
        raise ValueError("`standard_errors` must be positive.")
    count, mean = len(values), values.mean()
    between = (1 + 1 / count) * values.var()
    total = (errors[values.columns] ** 2).mean() + between
    share, se = between / total, total**0.5
    observed = (1 - share) * whole * (1 - 2 / (whole + 3))
    freedom = 1 / (share**2 / (count - 1) + 1 / observed)
    reach = stats.t.isf(tail, freedom) * se
    return pd.DataFrame(
        {
            "estimate": mean,
            "se": se,
            "lower": mean - reach,
            "upper": mean + reach,
            "p_value": 2 * stats.t.sf((mean / se).abs(), freedom),
            "df": freedom,
            "missing_share": share,
        }
    )


def _by_table(name: str, given: Any) -> pd.DataFrame:
    """A row for each table, and a column for each coefficient."""
    if isinstance(given, Mapping):
        raise TypeError(
            f"`{name}` is a dict, whose keys could be tables or coefficients. Pass a list with an "
            "entry for each table, or a DataFrame with a row for each."
        )
    frame = pd.DataFrame(given if isinstance(given, pd.DataFrame) else map(pd.Series, given))
    if is_integer_dtype(frame.columns) and not is_integer_dtype(frame.index):
        raise ValueError(
            f"`{name}` has named rows and numbered columns, but needs a row for each table. Pass "
            "its transpose, or name the coefficients."
        )
    if len(frame) < 2:
        raise ValueError(f"`{name}` must come from at least two imputed tables, not {len(frame)}.")
    frame = frame.astype(float)
    if len(absent := frame.columns[~np.isfinite(frame).all()]):
        raise ValueError(
            f"Some tables have no finite `{name}` for {quoted(absent)}. Each analysis must "
            "estimate the same coefficients, so merge rare levels and drop collinear regressors."
        )
    return frame
