"""The priors as the kernels see them: one term for each entry of the parameter vector."""

import math
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy.special import gammaln

from pplatent._bridge.numba import kernel
from pplatent._bridge.structs import Struct
from pplatent._families.factor.relevance import Relevance
from pplatent._families.factor.rows import padded
from pplatent._families.family import Hyperparameters
from pplatent._families.patterns import Covariance
from pplatent._families.statespace.structure import Structure
from pplatent._numerics.arrays import Floats, aligned_zeros


class Prior(Struct):
    """log p = constant + sum of power log x - rate x - precision (x - mean)^2 / 2.

    Matrix t loadings add the terms of `relevance` instead. They are the `n_loadings` parameters
    from `first_loading` on, column by column of the data.
    """

    mean: Floats
    precision: Floats
    power: Floats
    rate: Floats
    constant: float
    relevance: Relevance
    first_loading: int
    n_loadings: int

    @classmethod
    def of(
        cls, structure: Structure, hyperparameters: Hyperparameters | None, polar: bool = False
    ) -> "Prior":
        """With no hyperparameters it is flat. `polar` is for a mode, as in `Relevance`."""
        relevance, first, count = Relevance.of(aligned_zeros(1, padded(1)), np.ones(1), None), 0, 0
        terms, constant = np.zeros((4, structure.layout.size)), 0.0
        for name, given in (hyperparameters or {}).items():
            part, span = structure.variables[name], structure.layout.slices[name]
            at = span.start + np.arange(part.pattern.size).reshape(part.pattern.shape)
            free, extra = np.isnan(part.pattern), np.zeros(part.pattern.shape)
            if "nu" in given:
                (columns, states), first, count = free.shape, span.start, free.size
                workspace = aligned_zeros(states + 1, padded(columns))
                relevance = Relevance.of(workspace, np.ones(columns), given, polar)
                constant -= np.log(given["sigma"] * math.sqrt(2 * math.pi)).sum()
                continue
            if part.kind == "coefficients":
                sigma = given["sigma"][free]
                terms[:2, at[free]] = given["mu"][free], sigma**-2.0
                constant -= np.log(sigma * math.sqrt(2 * math.pi)).sum()
                continue
            if part.kind == "covariance":
                pattern = Covariance(part.pattern)
                at, free, extra = np.diag(at), np.diag(free), pattern.variance_powers
                constant += pattern.log_constant
            alpha, beta = given["alpha"][free], given["beta"][free]
            terms[2:, at[free]] = alpha - 1 + extra[free], beta
            constant += (alpha * np.log(beta) - gammaln(alpha)).sum()
        return cls(terms[0], terms[1], terms[2], terms[3], constant, relevance, first, count)

    def with_own_workspace(self) -> "Prior":
        return replace(self, relevance=self.relevance.with_own_workspace())

    @kernel
    def _of_loadings(self, parameters: Floats) -> float:
        relevance, states = self.relevance, len(self.relevance.lower)
        for at in range(self.n_loadings):
            relevance.coefficients[at % states, at // states] = parameters[self.first_loading + at]
        return relevance.log_prior()

    @kernel
    def draw_scales(self, rng: Generator, parameters: Floats) -> None:
        self._of_loadings(parameters)
        self.relevance.draw(rng)

    @kernel
    def expect_scales(self, parameters: Floats) -> None:
        self._of_loadings(parameters)
        self.relevance.expect()

    @kernel
    def add_scales(self, place: int, information: Floats, slopes: Floats, p: int) -> None:
        """After either of those: their part in row p of a regression, if that is a loading's."""
        relevance, at = self.relevance, place - self.first_loading
        if 0 <= at < self.n_loadings:
            d, k = divmod(at, len(relevance.lower))
            slopes[p] += relevance.slope[k, d]
            for j in range(k + 1):
                curvature = relevance.precision[k, j] + relevance.barrier[k, j]
                information[p, p - k + j] += relevance.weights[d] * curvature

    @kernel
    def log_density(self, parameters: Floats) -> float:
        value = self.constant + self._of_loadings(parameters)
        for i, x in enumerate(parameters):
            value -= self.rate[i] * x + 0.5 * self.precision[i] * (x - self.mean[i]) ** 2
            if self.power[i] != 0:
                value += self.power[i] * math.log(x)
        return value

    @kernel
    def add_gradient(self, parameters: Floats, out: Floats) -> None:
        self.expect_scales(parameters)
        states = len(self.relevance.lower)
        for at in range(self.n_loadings):
            out[self.first_loading + at] += self.relevance.slope[at % states, at // states]
        for i, x in enumerate(parameters):
            out[i] -= self.rate[i] + self.precision[i] * (x - self.mean[i])
            if self.power[i] != 0:
                out[i] += self.power[i] / x
