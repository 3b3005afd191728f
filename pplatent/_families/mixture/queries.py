"""What a mixture gives to `imputations`, `outliers` and `describe`."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from pplatent._arguments import component_numbers
from pplatent._data.table import Table
from pplatent._families.mixture.completing import completed_rows
from pplatent._families.mixture.emissions.emission import Emission
from pplatent._model.capabilities import Tails
from pplatent._model.family import Draws, MainTable
from pplatent._model.marginal import MarginalFamily
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function
from pplatent._numerics.resampling import choose


class MixtureQueries(MarginalFamily, Tails):
    @cached_property
    @abstractmethod
    def emissions(self) -> Sequence[Emission]: ...

    @abstractmethod
    def membership(self) -> Function: ...

    @abstractmethod
    def sizes(self, parameters: Floats) -> Floats: ...

    def complete(self, parameters: Floats, rng: Generator) -> Iterator[Floats]:
        membership, shape = self.membership(), (len(self.table.values), len(self.component_labels))
        for vector in parameters:
            labels = choose(membership.map(vector, shape[0] * shape[1])[1].reshape(shape), rng)
            yield completed_rows(self.emissions, self.layout.split(vector[None]), labels, rng)

    def tail_rates(self, parameters: Floats) -> Floats | float:
        """For p cells of Student's t, the density falls as r^-(df + p) and the tail as r^-df."""
        for emission in self.emissions:
            if "df" in emission.names:
                df, own = self.layout.split(parameters)["df"], emission.table
                return df / (df + len(own.columns) - own.gaps_by_row)
        return 1.0

    def main_table(self, parameters: Floats) -> MainTable:
        draws, labels = self.layout.split(parameters), self.component_labels.tolist()
        return profile_table(self.emissions, self.table, draws, self.sizes(parameters), labels)

    def reference_component(self, label: Any) -> int:
        """Its position; by default, the first."""
        found = (
            [0] if label is None else component_numbers("reference", label, self.component_labels)
        )
        if len(found) != 1:
            raise ValueError(f"`reference` must be one component, not {label!r}.")
        return found[0]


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
