"""The learned scale of the covariances' prior, given the covariances."""

import math
from typing import Self

import numpy as np
from numpy.random import Generator

from pplatent._blocks.priors.hierarchical import Hierarchy
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats
from pplatent._numerics.conjugates import inverse

_NEGLIGIBLE = 1e-16


class Hyperprior(Struct):
    """Given the covariances S, their inverse Wishart's scale is floor + X, where

        X ~ Wishart(hyper_df + G df, (hyper_precision + sum S^-1)^-1)

    over the G that share it: all of them with the probability `shared`, and otherwise each alone.
    A fixed prior has M = 0, and leaves `scale` as it is.

    precision, scale (G, M, C, C)       views of S^-1, and of the scale that the updates read
    floor, hyper_precision (M, C, C)
    constants (M, 2)                    the log factors of the shared and of the separate term
    factors (G + 1, M, C, C)            chol(hyper_precision + sum S^-1) for each alone, then all
    """

    precision: Floats
    scale: Floats
    df: float
    floor: Floats
    hyper_df: float
    hyper_precision: Floats
    constants: Floats
    shared: Floats
    factors: Floats
    matrix: Floats
    product: Floats

    @classmethod
    def of(cls, prior: Hierarchy | None, precision: Floats, scale: Floats) -> Self:
        """`precision` and `scale` are (G, M, C, C)."""
        core = scale.shape[2:]
        if prior is None:
            none = np.zeros((0, *core))
            prior, constants = Hierarchy(len(scale), 0.0, none, 0.0, none), np.zeros((0, 2))
        else:
            constants = prior.log_constants() - math.log(2)
        return cls(
            precision,
            scale,
            prior.df,
            prior.floor.copy(),
            prior.hyper_df,
            inverse(prior.hyper_scale),
            constants,
            shared=np.zeros(len(constants)),
            factors=np.zeros((len(scale) + 1, *prior.floor.shape)),
            matrix=np.zeros(core),
            product=np.zeros(core),
        )

    @kernel
    def weigh(self) -> float:
        """Set `factors` and `shared`; returns log p(S) - sum log InverseWishart(S | df, floor)."""
        count, size, value = len(self.scale), len(self.matrix), 0.0
        for m in range(len(self.floor)):
            pooled, own = self.factors[count, m], self.constants[m, 1]
            for i in range(size):
                for j in range(i + 1):
                    pooled[i, j] = self.hyper_precision[m, i, j]
            for g in range(count):
                factor = self.factors[g, m]
                for i in range(size):
                    for j in range(i + 1):
                        factor[i, j] = self.hyper_precision[m, i, j] + self.precision[g, m, i, j]
                        pooled[i, j] += self.precision[g, m, i, j]
                own -= (self.hyper_df + self.df) * self._factorise(factor)
            shared = self.constants[m, 0]
            shared -= (self.hyper_df + count * self.df) * self._factorise(pooled)
            total = max(shared, own) + math.log1p(math.exp(-abs(shared - own)))
            self.shared[m] = math.exp(shared - total)
            value += total
        return -math.inf if math.isnan(value) else value

    @kernel
    def _factorise(self, matrix: Floats) -> float:
        linalg.cholesky(matrix, matrix, len(matrix))
        return linalg.log_diagonal(matrix, len(matrix))

    @kernel
    def expect(self) -> None:
        """After `weigh`: scale = floor + E X, for EM, the gradient and variational Bayes."""
        count, size = len(self.scale), len(self.matrix)
        for m in range(len(self.floor)):
            self._reset(m)
            for g in range(count + 1):
                share = self.shared[m] if g == count else 1.0 - self.shared[m]
                if share > _NEGLIGIBLE:
                    linalg.invert_lower(self.factors[g, m], self.matrix, size)
                    linalg.transpose_times_lower(self.matrix, self.product, size)
                    self._add_product(g, m, share * self._freedom(g))

    @kernel
    def draw(self, rng: Generator) -> None:
        """After `weigh`: scale = floor + X."""
        count, scratch = len(self.scale), self.matrix[0]
        for m in range(len(self.floor)):
            self._reset(m)
            first, stop = (count, count + 1) if rng.random() < self.shared[m] else (0, count)
            for g in range(first, stop):
                draws.wishart(rng, self._freedom(g), self.factors[g, m], scratch, self.product)
                self._add_product(g, m, 1.0)

    @kernel
    def _freedom(self, g: int) -> float:
        return self.hyper_df + self.df * (g if g == len(self.scale) else 1)

    @kernel
    def _reset(self, m: int) -> None:
        for g in range(len(self.scale)):
            for i in range(len(self.matrix)):
                for j in range(i + 1):
                    self.scale[g, m, i, j] = self.floor[m, i, j]

    @kernel
    def _add_product(self, g: int, m: int, weight: float) -> None:
        """To the lower triangle of scale g, or for g = G of all."""
        first, stop = (0, g) if g == len(self.scale) else (g, g + 1)
        for k in range(first, stop):
            for i in range(len(self.matrix)):
                for j in range(i + 1):
                    self.scale[k, m, i, j] += weight * self.product[i, j]
