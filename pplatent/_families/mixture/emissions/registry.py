"""Every emission, in the order of their parameters."""

from typing import Any

import numpy as np

from pplatent._data.table import Table
from pplatent._families.mixture.emissions.categorical import CategoricalEmission
from pplatent._families.mixture.emissions.emission import Emission
from pplatent._families.mixture.emissions.gaussian import GaussianEmission
from pplatent._families.mixture.emissions.student_t import StudentTEmission

EMISSIONS: tuple[type[Emission], ...] = GaussianEmission, StudentTEmission, CategoricalEmission


def emissions_of(table: Table, options: dict[str, Any]) -> list[Emission]:
    """One for each kind that the option "likelihood" gives to some column."""
    columns = (np.flatnonzero(np.isin(options["likelihood"], k.likelihoods)) for k in EMISSIONS)
    return [kind(table, own, options) for kind, own in zip(EMISSIONS, columns) if len(own)]
