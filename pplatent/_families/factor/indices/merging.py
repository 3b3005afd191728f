"""A model and its table with each unused level merged into a used one beside it."""

from dataclasses import replace

import numpy as np

from pplatent._families.factor.measurement.definition import MeasurementDefinition
from pplatent._families.factor.measurement.rows import groups_of
from pplatent._families.factor.measurement.solution import Solution

_OUT_OF_REACH = 1e6


class MergedLevels:
    """The used levels are numbered from 0, so each column's spare thresholds come last.

    is_kept (G, T)   the thresholds that have rows on both sides
    varies (G, D)    the columns that have more than one level left, or are continuous
    """

    def __init__(self, family: MeasurementDefinition) -> None:
        structure, values = family.structure, family.table.values.copy()
        groups = groups_of(family.table)
        self._sources = np.full((structure.n_groups, len(structure.owners)), -1)
        self.varies = np.ones((structure.n_groups, structure.size), bool)
        for d, used in family.used_levels.items():
            first, seen = structure.firsts[d], ~np.isnan(values[:, d])
            numbers = np.maximum(used.cumsum(axis=1) - 1, 0)
            values[seen, d] = numbers[groups[seen], values[seen, d].astype(int)]
            self.varies[:, d] = numbers[:, -1] > 0
            for g, own in enumerate(numbers):
                kept = np.flatnonzero(np.diff(own))
                self._sources[g, first : first + len(kept)] = first + kept
        self.is_kept, self.table = self._sources >= 0, replace(family.table, values=values)

    def of(self, solution: Solution) -> Solution:
        kept = np.take_along_axis(solution.thresholds, self._sources[None], axis=-1)
        return solution._replace(thresholds=np.where(self.is_kept, kept, _OUT_OF_REACH))
