"""The factor model that a plot is given."""

from typing import Any

import xarray as xr

from pplatent._families.factor.common import FACTORIES, FactorModel
from pplatent._families.factor.stored import Factors
from pplatent._plotting.arguments import refusal
from pplatent._results.stored import stored_family


def stored_factors(result: xr.DataTree, group: Any = None) -> Factors:
    family = stored_family(result)
    if not isinstance(family, FactorModel):
        raise refusal(FACTORIES, family)
    return Factors(result, family, group)
