"""Every emission, in the order of their parameters."""

from typing import Any

import numpy as np

from pplatent._data.covariates import COVARIATES
from pplatent._data.table import Table
from pplatent._families.mixture.emissions.categorical import CategoricalEmission
from pplatent._families.mixture.emissions.counts import CountEmission
from pplatent._families.mixture.emissions.emission import Emission
from pplatent._families.mixture.emissions.gaussian import GaussianEmission
from pplatent._families.mixture.emissions.logit import MembershipLogit
from pplatent._families.mixture.emissions.student_t import StudentTEmission

EMISSIONS: tuple[type[Emission], ...] = (
    GaussianEmission,
    StudentTEmission,
    CountEmission,
    CategoricalEmission,
)
NUMERIC = [name for kind in EMISSIONS if not kind.has_levels for name in kind.likelihoods]


def emissions_of(table: Table, options: dict[str, Any]) -> list[Emission]:
    """One for each kind that the option "likelihood" gives to some column, and any covariates'."""
    columns = (np.flatnonzero(np.isin(options["likelihood"], k.likelihoods)) for k in EMISSIONS)
    found = [kind(table, own, options) for kind, own in zip(EMISSIONS, columns) if len(own)]
    return (
        [*found, MembershipLogit(table, np.arange(0), options)] if COVARIATES in options else found
    )
