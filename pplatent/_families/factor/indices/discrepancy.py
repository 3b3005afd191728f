"""What the fit indices need of a measure of misfit, and the one for continuous columns."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pplatent._arguments import quoted
from pplatent._families.factor.common import FactorModel
from pplatent._families.factor.indices.saturated import Group, Moments, log_likelihood, maximum
from pplatent._families.factor.measurement.rows import groups_of, shortened
from pplatent._families.factor.measurement.solution import Solution
from pplatent._families.factor.measurement.structure import GROUP
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.resampling import resample
from pplatent._progress import Progress

_REPLICATES, _PIVOTAL_DRAWS, _MOST_CELLS_DRAWN = 200, 20_000, 3e7


class Statistic(NamedTuple):
    chi_square: float
    df: float


class Discrepancy(ABC):
    """At the true parameters it is about chi-squared, with `n_moments` degrees of freedom.

    by_draw (S)       its value at each of the draws
    at_centre         that at the mean of the moments which they imply
    least             the test of the model there, with its parameters fitted
    baseline          that of independent columns
    residuals         for each group, (D, D): sample less mean implied covariances, in sample sds
    """

    n_moments: int
    by_draw: Floats
    at_centre: float
    least: Statistic
    baseline: Statistic
    residuals: list[Floats]

    def __init__(self, family: FactorModel, draws: Floats) -> None:
        self.family, self.structure, table = family, family.structure, family.table
        self.solution = Solution.of(family.structure, family.layout.split(draws))
        groups = np.where(table.informative, groups_of(table), -1)
        self.members = [np.flatnonzero(groups == g) for g in range(self.structure.n_groups)]
        self.sizes = np.array([table.weights[rows].sum() for rows in self.members])
        if (few := self.sizes <= len(table.columns) + 1).any():
            where = f" in the group {quoted(family.coords[GROUP][few])}" if len(few) > 1 else ""
            raise ValueError(
                f"Fit indices compare a model with all {len(table.columns)} columns' covariances, "
                f"which the {self.sizes[few][0]:g} rows{where} cannot determine. Use `select`."
            )

    def drawn(self, solution: Solution, g: int, size: int, rng: Generator) -> Floats:
        """Rows from one draw of the model, with the missing cells of a group's own."""
        table, rows = self.family.table, self.members[g]
        like: Ints = rows[resample(rng, table.weights[rows], size)]
        return np.where(np.isnan(table.values[like]), np.nan, solution.at(g).drawn(size, rng))

    def replicated(self, rng: Generator, progress: Progress) -> Floats:
        """Its values for tables that are drawn from the model, each at the draw that made it."""
        if _REPLICATES * self.sizes.sum() * self.structure.size > _MOST_CELLS_DRAWN:
            return rng.chisquare(self.n_moments, _PIVOTAL_DRAWS)
        values = []
        for draw in rng.integers(len(self.by_draw), size=_REPLICATES):
            own = self.solution.at(draw)
            tables = [self.drawn(own, g, round(size), rng) for g, size in enumerate(self.sizes)]
            values.append(self.of_tables(tables, draw))
            progress.update(len(values), _REPLICATES)
        return np.array(values)

    @abstractmethod
    def of_tables(self, tables: list[Floats], draw: int) -> float: ...


class LikelihoodRatio(Discrepancy):
    """Twice the log-likelihood that is lost against any mean and covariance in each group."""

    def __init__(self, family: FactorModel, draws: Floats) -> None:
        super().__init__(family, draws)
        table = family.table if self.structure.is_student else shortened(family.table)
        own = (
            np.flatnonzero(table.informative & (groups_of(table) == g))
            for g in range(len(self.sizes))
        )
        groups = [Group(table.values[rows], table.weights[rows]) for rows in own]
        solution, size = self.solution, self.structure.size
        centre = Moments(
            solution.mean.mean(axis=0), solution.covariance.mean(axis=0), solution.df.mean()
        )
        top, sample = _saturated(groups, centre)
        together = [group.together.any(axis=0) for group in groups]
        n_pairs = sum(int(np.tril(own, -1).sum()) for own in together)
        self.n_moments = n_pairs + 2 * size * len(groups) + self.structure.is_student
        self.by_draw = 2 * (top - family.log_likelihoods(draws))
        self.at_centre = 2 * (top - log_likelihood(groups, centre))
        self.least = Statistic(self.at_centre, self.n_moments - family.n_parameters)
        self.baseline = Statistic(2 * (top - maximum(groups, sample, True)[0]), n_pairs)
        self.residuals = []
        for g, (matrix, seen) in enumerate(zip(sample.covariance, together, strict=True)):
            sd = np.sqrt(matrix.diagonal())
            self.residuals.append(
                np.where(seen, (matrix - centre.covariance[g]) / np.outer(sd, sd), np.nan)
            )

    def replicated(self, rng: Generator, progress: Progress) -> Floats:
        """For complete Gaussian rows its law is known, from Bartlett's decomposition."""
        table, size = self.family.table, self.structure.size
        if self.structure.is_student or table.gaps_by_row[table.informative].any():
            return super().replicated(rng, progress)
        n = self.sizes[:, None]
        squares = rng.chisquare(n - 1 - np.arange(size), (_PIVOTAL_DRAWS, len(n), size))
        others = rng.chisquare(len(n) * size * (size + 1) / 2, _PIVOTAL_DRAWS)
        return np.asarray((squares - n * np.log(squares / n) - n).sum(axis=(1, 2)) + others)

    def of_tables(self, tables: list[Floats], draw: int) -> float:
        own = self.solution.at(draw)
        groups, truth = (
            [Group(t, np.ones(len(t))) for t in tables],
            Moments(own.mean, own.covariance, own.df[0]),
        )
        return 2 * (maximum(groups, truth, tolerance=1e-2)[0] - log_likelihood(groups, truth))


def _saturated(groups: list[Group], start: Moments) -> tuple[float, Moments]:
    try:
        with np.errstate(all="ignore"):
            top, sample = maximum(groups, start)
        sd = np.sqrt(np.diagonal(sample.covariance, 0, 1, 2))
        least = np.linalg.eigvalsh(sample.covariance / sd[:, None] / sd[..., None]).min()
    except np.linalg.LinAlgError:
        top, least = math.nan, np.float64(0)
    if not (math.isfinite(top) and least > 1e-9):
        raise ValueError(
            "Fit indices compare a model with the columns' own covariance matrix, which is "
            "singular here. Drop any column that is constant or a total of others, or is seldom "
            "observed."
        )
    return top, sample
