"""ICA's priors of every compiled kind, as variational Bayes and the sweeps use them."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from pplatent._blocks.parameter import Hyperparameters
from pplatent._blocks.priors.kinds import GIG
from pplatent._blocks.priors.matrix_t import log_constant
from pplatent._blocks.priors.relevance import Relevance
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats
from pplatent._numerics.conjugates import log_determinant


class CoefficientPrior(NamedTuple):
    """For coefficients c (D, K + 1), which are the mixing matrix A and then the intercept:

        log p = constant - sum precision (c - mean)^2 / 2 - exponent log det(I + A' diag(w) A) / 2.

    A matrix t has the last term, with the `weights` w (D), in place of A's precisions.
    """

    mean: Floats
    precision: Floats
    weights: Floats
    exponent: float
    constant: float

    @classmethod
    def of(cls, given: Hyperparameters) -> Self:
        mixing, intercept = given["mixing"], given["intercept"]
        sigma = np.column_stack([mixing["sigma"], intercept["sigma"]])
        mean = np.column_stack([mixing.get("mu", 0 * mixing["sigma"]), intercept["mu"]])
        precision, constant = sigma**-2.0, -np.log(sigma * math.sqrt(math.tau)).sum()
        size, count = mixing["sigma"].shape
        if "nu" not in mixing:
            return cls(mean, precision, np.zeros(size), 0.0, constant)
        weights, nu = precision[:, 0].copy(), float(mixing["nu"])
        precision[:, :-1] = 0
        return cls(mean, precision, weights, nu + size, constant + log_constant(nu, size, count))

    def gram(self, mixing: Floats) -> Floats:
        """A' diag(w) A."""
        return (mixing.mT * self.weights) @ mixing

    def log_density(self, coefficients: Floats) -> Floats:
        squares = (self.precision * (coefficients - self.mean) ** 2).sum(axis=(-2, -1))
        gram = self.gram(coefficients[..., :-1])
        volume = log_determinant(np.eye(gram.shape[-1]) + gram)
        return self.constant - (squares + self.exponent * volume) / 2


class Prior(Struct):
    """`mean` and `precision` are laid out as the parameters are, and the noise's are `GIG`'s.

    Given the precision C (K, K) that `relevance` draws, a matrix t is a Gaussian under which row d
    of the mixing matrix has the precision weights[d] C.
    """

    size: int
    count: int
    mean: Floats
    precision: Floats
    relevance: Relevance
    power: Floats
    scale: Floats
    rate: Floats

    @classmethod
    def of(cls, given: Hyperparameters, noise: GIG) -> "Prior":
        own, shape = CoefficientPrior.of(given), given["mixing"]["sigma"].shape
        mean, precision = (np.r_[part[:, -1], part[:, :-1].ravel()] for part in own[:2])
        return cls(
            shape[0], shape[1], mean, precision, Relevance.alone(shape, given["mixing"]), *noise[:3]
        )

    @kernel
    def position(self, d: int, k: int) -> int:
        """Where entry d of column k lies among the parameters."""
        return self.size + d * self.count + k if k < self.count else d

    @kernel
    def draw_scales(self, rng: Generator, parameters: Floats) -> None:
        if self.relevance.read(parameters[self.size : len(self.mean)]) > -math.inf:
            self.relevance.draw(rng)

    @kernel
    def curvature(self, d: int, i: int, j: int) -> float:
        """Given C, the precision between coefficients i and j of column d."""
        value: float = self.precision[self.position(d, i)] if i == j else 0.0
        if max(i, j) < self.count:
            value += self.relevance.weights[d] * self.relevance.precision[i, j]
        return value

    @kernel
    def slope(self, parameters: Floats, d: int, k: int) -> float:
        """Given C, that of the log density in coefficient k of column d."""
        at, relevance = self.position(d, k), self.relevance
        value: float = self.precision[at] * (self.mean[at] - parameters[at])
        for j in range(self.count if relevance.power > 0 and k < self.count else 0):
            value -= relevance.weights[d] * relevance.precision[k, j] * parameters[at - k + j]
        return value
