"""Probabilistic PCA and factor analysis on rows that are elsewhere."""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.linalg
from numpy.random import Generator

from pplatent._blocks.parameter import Hyperparameters
from pplatent._data.digest import rows_at, stacked
from pplatent._data.held import Held
from pplatent._data.table import Table
from pplatent._families.factor.axes import Axes
from pplatent._families.factor.family import FactorAnalysisFamily, FactorFamily, PPCAFamily
from pplatent._families.factor.gibbs import Sweep
from pplatent._families.factor.latents import Latents
from pplatent._families.factor.passes import Statistics
from pplatent._families.factor.rows import Rows, rotated
from pplatent._families.factor.variational import FactorApproximation
from pplatent._model.summed import Summed
from pplatent._model.sums import Conditional, Sums
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function
from pplatent._numerics.layout import Layout
from pplatent._numerics.overrelaxation import Overrelaxation


def condensed(table: Table) -> Table:
    """Each long run of one missing pattern, as the corners of a simplex with its mean and scatter.

    The likelihood reads nothing else, so it stays exactly as it was.
    """
    order, ends = table.by_pattern(table.informative)
    lengths, parts = np.diff(ends, prepend=0), []
    long = lengths > 2 * (len(table.columns) + 1)
    for end, length in zip(ends[long], lengths[long], strict=True):
        members = order[end - length : end]
        weight = length if table.row_weights is None else table.row_weights[members].sum()
        centre = table.values[members[0]]
        rows = rotated(table, members, centre)
        corners = math.sqrt(len(rows)) * scipy.linalg.helmert(len(rows)).T @ rows[1:]
        values = centre + (rows[0] + corners) / math.sqrt(weight)
        parts.append(Table(values, table.columns, None, np.full(len(rows), weight / len(rows))))
    return stacked([*parts, rows_at(table, order[np.repeat(~long, lengths)].astype(np.int64))])


class FactorSums(Sums):
    """The fields of `Statistics`, without padding; `by_column` is each column's own gram."""

    def __init__(
        self, statistics: Statistics, approximation: FactorApproximation | None = None
    ) -> None:
        super().__init__(approximation)
        self._statistics = statistics
        self._unit = statistics.scores.rows.unit
        size, count = len(self._unit), len(statistics.cross)
        self._triangle = np.tril_indices(count)
        packed = len(self._triangle[0])
        self.layout = Layout(
            {
                "cross": (count, size),
                "squares": (size,),
                "gram": (packed,),
                "by_column": (size, packed),
            }
        )

    def _expect(self, parameters: Floats) -> float:
        return self._statistics.expect(parameters, parameters)

    @cached_property
    def _latents(self) -> Latents:
        return Latents.of(self._statistics)

    def draw_latents(self, rng: Generator, parameters: Floats) -> float:
        self._statistics.scores.read(parameters)
        return self._latents.draw(rng, Overrelaxation(0.0))

    def read(self) -> Floats:
        own, unit, packed = self._statistics, self._unit, len(self._triangle[0])
        by_column = own.shared + (own.partial if len(own.partial) else 0)
        return self.layout.join(
            {
                "cross": own.cross[:, : len(unit)] * unit,
                "squares": own.squares[: len(unit)] * unit**2,
                "gram": own.gram[:packed],
                "by_column": by_column[..., :packed],
            }
        )

    def write(self, statistics: Floats) -> None:
        own, unit = self._statistics, self._unit
        cross, squares, gram, by_column = self.layout.split(statistics).values()
        own.cross[:, : len(unit)], own.squares[: len(unit)] = cross / unit, squares / unit**2
        own.gram[: len(gram)], own.shared[:], own.partial[:, : len(gram)] = gram, 0, by_column

    def _unpacked(self, by_column: Floats) -> Floats:
        (i, j), count = self._triangle, len(self._statistics.cross)
        grams = np.empty((len(by_column), count, count))
        grams[:, i, j] = grams[:, j, i] = by_column
        return grams

    def moved(self, statistics: Floats, old: Floats, new: Floats) -> Floats:
        cross, squares, _, by_column = self.layout.split(statistics := statistics.copy()).values()
        change, size = new - old, len(squares)
        shift = np.c_[change[size : cross.size].reshape(size, -1), change[:size]]
        explained = np.matvec(self._unpacked(by_column), shift)
        squares += np.vecdot(shift, explained - 2 * cross.T)
        cross -= explained.T
        return statistics

    def log_joint(self, position: Floats) -> float:
        value = self._statistics.log_joint()
        if not isinstance(self._approximation, FactorApproximation):
            return value
        coefficients, noise = self._approximation.split(position)
        grams = self._unpacked(self.layout.split(self.read())["by_column"])
        uncertainty = (noise.mean_precision * coefficients.covariance * grams).sum()
        return float(value - (uncertainty + (grams[:, -1, -1] * noise.log_excess).sum()) / 2)


class _FactorConditional(Conditional):
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._statistics = sweep, sweep.latents.statistics
        self.sums = FactorSums(self._statistics)

    def draw(self, rng: Generator, out: Floats) -> None:
        self._sweep._draw_coefficients(rng)
        self._sweep._draw_noise(rng)
        self._sweep._expand(rng)
        self._statistics.scores.write(out)


class SummedFactors(Summed, FactorFamily):
    condense = staticmethod(condensed)
    may_have_levels = False

    @classmethod
    def sums_of(cls, family: Any, approximation: Any = None) -> Sums:
        if approximation is None:
            return FactorSums(family._statistics())
        return FactorSums(approximation.statistics, approximation)

    def conditional(self, update: Overrelaxation) -> Conditional:
        sweep = self.in_memory.sweep(self, self.parameters, update).owner
        return _FactorConditional(sweep)

    def holding(self, held: Held) -> Self:
        other = super().holding(held)
        vars(other).pop("_rows", None)
        return other

    @cached_property
    def default_prior(self) -> Hyperparameters:
        return self.local.default_prior

    @cached_property
    def axes(self) -> Axes:
        return self.local.axes

    @cached_property
    def _rows(self) -> Rows:
        if self.is_condensed:
            return self.local._rows
        summary = self.table.summary
        return Rows.counted(summary.mean, self.unit, self.table.total_weight, summary.weight)

    def _pass(self, statistics: Statistics) -> Function:
        if self.is_condensed:
            return super()._pass(statistics)
        return self._summed_pass(FactorSums(statistics))


class SummedPPCA(SummedFactors, PPCAFamily):
    in_memory = PPCAFamily


class SummedFactorAnalysis(SummedFactors, FactorAnalysisFamily):
    in_memory = FactorAnalysisFamily
