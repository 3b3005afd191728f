"""The factory for hidden Markov models."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pymc as pm

from pplatent._arguments import one_of, whole_number, within_memory
from pplatent._data.panels import constants_of, options_of
from pplatent._data.series import read_mixed_panel
from pplatent._data.series_forms import with_form
from pplatent._families.mixture.emissions.registry import NUMERIC
from pplatent._families.mixture.markov.family import HiddenMarkovFamily
from pplatent._families.mixture.markov.passes import LEARNED, STATIONARY, UNIFORM
from pplatent._families.mixture.markov.regression import (
    centres_and_spreads,
    gaussian_columns,
    has_regression,
)
from pplatent._families.mixture.shape import COVARIANCE_DIMS
from pplatent._model.building import build_model


def hidden_markov(
    data: Any,
    n_components: int,
    likelihood: str | Mapping[Any, str] | None = None,
    covariance_type: Literal["full", "tied", "diag", "spherical"] = "full",
    initial: Literal["stationary", "learned", "uniform"] = "stationary",
    ar: int = 0,
    exog: Any = None,
    *,
    priors: Mapping[str, Any] | None = None,
) -> pm.Model:
    """Make a PyMC model of a series that switches among `n_components` regimes by a Markov chain.

    Parameters
    ----------
    data
        Steps by columns of numbers, text, booleans or categories, or a list of such series that
        share their parameters. Dates are read as for `structural`. Missing cells and skipped dates
        are integrated out.
    n_components
        The number of regimes, K.
    likelihood, covariance_type, priors
        As for `mixture`.
    initial
        The law of each series' first regime: the chain's "stationary" one, "uniform", or "learned".
    ar
        How many earlier steps the Gaussian columns are regressed on, with coefficients for each
        regime. A step that lacks one of its lags, as the first ones do, serves only as a lag.
    exog
        Regressors for the Gaussian columns, with coefficients for each regime. They are matched to
        the steps as for `structural`.

    Returns
    -------
    pymc.Model
        With "transition" (component, component_), whose rows sum to one; "initial" if that is
        learned; and the variables that `mixture` gives the columns. A regression adds "ar"
        (component, ar_lag, feature, feature_) and "coefficients" (component, feature, regressor).
        Its "means" hold where the lags and regressors are at their averages, and results also have
        the "intercept", which holds where they are zero.

    Notes
    -----
    With `ar`, steps that lack a lag still inform imputed values, but not the regimes. `forecast`
    and `impute` summarise up to 4,000 joint draws, and the pointwise log-likelihood leaves a step
    out as a response but keeps it as a lag. A missing cell among a series' first steps, and a
    regressor that is unknown just before a forecast, are taken to vary as their columns do.
    """
    options: dict[str, Any] = {
        "n_components": whole_number("n_components", n_components),
        "covariance_type": one_of("covariance_type", covariance_type, COVARIANCE_DIMS),
        "initial": one_of("initial", initial, (STATIONARY, LEARNED, UNIFORM)),
        "ar": whole_number("ar", ar, 0),
    }
    panel, levels, kinds = read_mixed_panel(data, exog, likelihood, NUMERIC)
    panel = with_form(panel, data)
    options |= {"likelihood": kinds, "levels": levels} | options_of(panel)
    if has_regression(options) and not len(gaussian_columns(options)):
        raise ValueError(
            '`ar` and `exog` act on the columns whose likelihood is "gaussian", and there are '
            "none. Leave them out, or change `likelihood`."
        )
    if ar >= panel.lengths.max():
        raise ValueError(f"`ar` is {ar}, and no series has more steps than that. Lower it.")
    within_memory(f"{ar:,} lags", 4 * ar * panel.table.values.size, "Lower `ar`.")
    known = np.zeros((len(panel.table.values), 0)) if panel.exog is None else panel.exog.values
    options |= centres_and_spreads(panel.table, known, options)
    return build_model(
        HiddenMarkovFamily(panel.table, options, None, constants_of(panel, options)), priors
    )
