"""The factor model that a plot is given."""

import xarray as xr

from pplatent._families.factor.family import FactorFamily
from pplatent._families.factor.stored import Factors
from pplatent._plotting.arguments import refusal
from pplatent._results.stored import stored_family


def stored_factors(result: xr.DataTree) -> Factors:
    family = stored_family(result)
    if not isinstance(family, FactorFamily):
        raise refusal("`factor_analysis` or `ppca`", family)
    return family.stored_loadings(result)
