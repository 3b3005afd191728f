"""The table of components that `describe` shows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pplatent._data.table import Table
from pplatent._families.mixture.emissions.emission import Emission, Profile
from pplatent._model.family import Draws, MainTable
from pplatent._numerics.arrays import Floats


def joint_profile(emissions: Sequence[Emission], draws: Draws) -> Profile:
    """The emissions' profiles side by side, in the order of the table's columns."""
    parts = [emission.profile(draws) for emission in emissions]
    columns = np.concatenate([part.columns for part in parts])
    order, levels = np.argsort(columns, kind="stable"), [x for part in parts for x in part.levels]
    values = np.concatenate([part.values for part in parts], axis=-1)
    return Profile(columns[order], [levels[at] for at in order], values[..., order])


def profile_table(
    emissions: Sequence[Emission], table: Table, draws: Draws, sizes: Floats, labels: list[Any]
) -> MainTable:
    """`sizes` (S, K), and then each column's means or its levels' probabilities."""
    columns, levels, values = joint_profile(emissions, draws)
    are_levels = np.bincount(columns)[columns] > 1
    each = zip(table.columns[columns], levels, are_levels, strict=True)
    names = ["(size)", *(f"{name}={level}" if own else name for name, level, own in each)]
    title = "Each component's size, and its means or its levels' probabilities"
    rows = np.concatenate([sizes[:, None], values.mT], axis=1)
    return MainTable(title, rows, names, labels, np.r_[True, are_levels])
