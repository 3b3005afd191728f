"""The indices by which papers judge a factor model."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import chi2

from pplatent._arguments import Seed, within_memory
from pplatent._families.factor.common import factor_model_of
from pplatent._families.factor.indices.discrepancy import Discrepancy, LikelihoodRatio
from pplatent._families.factor.indices.margins import Margins
from pplatent._families.factor.measurement.definition import MeasurementDefinition
from pplatent._numerics.averaging import evenly_thinned
from pplatent._progress import Progress
from pplatent._results.stored import stored_parameters

_DRAWS, _ENTRIES = (200, 4000), 2e6


def fit_indices(
    result: xr.DataTree, *, random_seed: Seed = None, progressbar: bool = True
) -> pd.Series:
    """How well a factor model reproduces its columns' means and covariances.

    Returns `chi_square`, `df`, `p_value`, `cfi`, `tli`, `rmsea` and `srmr`. For a point fit of
    Gaussian columns they are the usual ones, with missing cells integrated out. With ordinal
    columns they rest on the limited-information statistic C2, which takes missing cells to be
    missing completely at random.

    For draws they are the posterior means of Garnier-Villarreal and Jorgensen's (2020) Bayesian
    forms, in which `df` goes by the effective number of parameters. `p_value` is then the posterior
    predictive p value, which is near 0.5 for a model that fits. Without a `random_seed`, every
    call draws the same tables.
    """
    family, rng = (
        factor_model_of(result, "`fit_indices`"),
        np.random.default_rng(0 if random_seed is None else random_seed),
    )
    entries = family.structure.n_groups * family.structure.size**2
    most = int(np.clip(_ENTRIES / entries, *_DRAWS))
    draws = evenly_thinned(stored_parameters(result, family), most)
    within_memory("The implied covariances", 4 * len(draws) * entries, "Use fewer columns.")
    misfit: Discrepancy
    if isinstance(family, MeasurementDefinition) and family.structure.is_ordinal.any():
        misfit = Margins(family, draws, rng)
    else:
        misfit = LikelihoodRatio(family, draws)
    chi_square, df = np.maximum([misfit.least.chi_square], 0), misfit.least.df
    p_value = chi2.sf(chi_square[0], df) if df > 0 else np.nan
    if len(draws) > 1:
        n_effective = misfit.by_draw.mean() - misfit.at_centre
        chi_square = chi_square + misfit.by_draw - misfit.by_draw.mean()
        # A skewed posterior can make that estimate exceed the parameters that there are.
        df = max(misfit.n_moments - n_effective, df) if df else 0
        with Progress("Drawing tables", progressbar) as progress:
            replicated = np.sort(misfit.replicated(rng, progress))
        p_value = 1 - np.searchsorted(replicated, misfit.by_draw).mean() / len(replicated)
    excess, worst = np.maximum(chi_square - df, 0), misfit.baseline.chi_square - misfit.baseline.df
    per_df, sizes = 1 / df if df > 0 else 0.0 if df == 0 else np.nan, misfit.sizes
    lower = np.tril_indices(family.structure.size)
    errors = [np.sqrt(np.nanmean(own[lower] ** 2)) for own in misfit.residuals]
    cfi = 1 - excess / np.maximum(np.maximum(worst, excess), 1e-300)
    indices = {
        "chi_square": chi_square,
        "df": df,
        "p_value": p_value,
        "cfi": cfi if df > 0 else 1.0 if df == 0 else np.nan,
        "tli": 1 - (chi_square - df) * per_df * misfit.baseline.df / worst,
        "rmsea": np.sqrt(len(sizes) * excess * per_df / sizes.sum()),
        "srmr": np.average(errors, weights=sizes),
    }
    return pd.Series({name: float(np.mean(value)) for name, value in indices.items()})
