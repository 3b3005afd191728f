"""The table of components that `describe` shows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pplatent._data.table import Table
from pplatent._families.mixture.emissions.emission import Emission
from pplatent._model.family import Draws, MainTable
from pplatent._numerics.arrays import Floats


def profile_table(
    emissions: Sequence[Emission], table: Table, draws: Draws, sizes: Floats, labels: list[Any]
) -> MainTable:
    """`sizes` (S, K), and then each column's means or its levels' probabilities."""
    rows = [
        (d, level, own.values[..., at])
        for own in (emission.profile(draws) for emission in emissions)
        for at, (d, level) in enumerate(zip(own.columns, own.levels, strict=True))
    ]
    columns, levels, values = zip(*sorted(rows, key=lambda row: row[0]), strict=True)
    are_levels = np.bincount(columns)[list(columns)] > 1
    each = zip(table.columns[list(columns)], levels, are_levels, strict=True)
    names = ["(size)", *(f"{name}={level}" if own else name for name, level, own in each)]
    title = "Each component's size, and its means or its levels' probabilities"
    return MainTable(title, np.stack([sizes, *values], 1), names, labels, np.r_[True, are_levels])
