"""Draws of a factor model's variables in one form, and what follows from them, in NumPy."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from pplatent._families.factor.measurement.structure import Structure
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors, batches


class Solution(NamedTuple):
    """Every variable, fixed or free, with leading axes for the draws and the groups, (S, G)."""

    structure: Structure
    intercept: Floats
    loadings: Floats
    thresholds: Floats
    noise_variance: Floats
    noise_correlation: Floats
    factor_mean: Floats
    factor_variance: Floats
    factor_correlation: Floats
    df: Floats

    @classmethod
    def of(cls, structure: Structure, draws: Mapping[str, Floats]) -> "Solution":
        """Views of the draws. One noise variance stands for that of every column."""
        parts, count = {}, len(draws["loadings"])
        for name, fixed in structure.every_fixed.items():
            own = draws.get(name)
            if own is not None:
                own = own if structure.is_by_group(name) else own[:, None]
                own = own[..., None] if own.ndim == fixed.ndim else own
            parts[name] = np.broadcast_to(fixed if own is None else own, (count, *fixed.shape))
        return cls(structure, **parts)

    def at(self, *index: Any) -> "Solution":
        """Some draws, or some draws and groups."""
        return Solution(self.structure, *(np.asarray(part)[index] for part in self[1:]))

    @property
    def pattern(self) -> Floats:
        """The loadings for factors of unit variance."""
        return self.loadings * np.sqrt(self.factor_variance)[..., None, :]

    @property
    def orthogonal(self) -> Floats:
        """The loadings on independent standard factors."""
        if not self.structure.is_confirmatory:
            return self.loadings
        return self.pattern @ root_of(self.factor_correlation)

    @property
    def mean(self) -> Floats:
        """That of the responses; for Student's t, their centre."""
        return self.intercept + np.matvec(self.loadings, self.factor_mean)

    @property
    def variance(self) -> Floats:
        return np.square(self.orthogonal).sum(axis=-1) + self.noise_variance

    @property
    def covariance(self) -> Floats:
        """That of the responses; for Student's t, their scale matrix."""
        own, (first, second) = self.orthogonal, self.structure.pairs.T
        matrix, sd = own @ own.mT, np.sqrt(self.noise_variance)
        matrix[..., *np.diag_indices(self.structure.size)] += self.noise_variance
        matrix[..., first, second] += self.noise_correlation * sd[..., first] * sd[..., second]
        matrix[..., second, first] = matrix[..., first, second]
        return matrix

    @property
    def standard_thresholds(self) -> Floats:
        """In standard deviations from the response's mean."""
        owners = self.structure.owners
        return (self.thresholds - self.mean[..., owners]) / np.sqrt(self.variance[..., owners])

    def drawn(self, size: int, rng: Generator) -> Floats:
        """Rows (size, D), of a solution with one leading axis of that length, or with none."""
        structure, (first, second) = self.structure, self.structure.pairs.T
        noise = rng.standard_normal((size, structure.size))
        if len(linked := np.unique(structure.pairs)):
            matrix = np.zeros((*self.df.shape, len(linked), len(linked))) + np.eye(len(linked))
            places = np.searchsorted(linked, first), np.searchsorted(linked, second)
            matrix[..., *places] = matrix[..., *places[::-1]] = self.noise_correlation
            noise[:, linked] = np.matvec(root_of(matrix), noise[:, linked])
        factors = rng.standard_normal((size, structure.count))
        rows = np.matvec(self.orthogonal, factors) + np.sqrt(self.noise_variance) * noise
        if structure.is_student:
            rows *= np.sqrt(self.df / rng.chisquare(self.df, size))[:, None]
        rows += self.mean
        if len(ordinal := np.flatnonzero(structure.is_ordinal)):
            exceeds = rows[:, structure.owners] > self.thresholds
            rows[:, ordinal] = np.add.reduceat(exceeds, structure.firsts[ordinal], 1, np.float64)
        return rows


def root_of(correlation: Floats) -> Floats:
    """The symmetric one, which a singular matrix has too."""
    values, vectors = np.linalg.eigh(correlation)
    root: Floats = vectors * np.sqrt(np.maximum(values, 0))[..., None, :] @ vectors.mT
    return root


def simulated(
    structure: Structure, parameters: Vectors, chosen: Ints, groups: Ints, rng: Generator
) -> Floats:
    """A row for each of the `chosen` draws, in its group. An ordinal cell is its level's number."""
    rows = np.empty((len(chosen), structure.size))
    for span in batches(len(chosen), structure.layout.size):
        every = Solution.of(structure, structure.layout.split(parameters[chosen[span]]))
        count = span.stop - span.start
        rows[span] = every.at(np.arange(count), groups[span]).drawn(count, rng)
    return rows
