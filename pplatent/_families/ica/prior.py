"""ICA's priors of every compiled kind, in one form for NumPy and one for the kernels."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from scipy.special import gammaln

from pplatent._bridge.numba import kernel
from pplatent._bridge.structs import Struct
from pplatent._families.family import Hyperparameters
from pplatent._families.matrix_t import log_constant
from pplatent._numerics import draws, linalg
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


class NoisePrior(NamedTuple):
    """log p = constant - sum (power log noise + scale / noise + rate noise)."""

    power: Floats
    scale: Floats
    rate: Floats
    constant: float

    @classmethod
    def of(cls, given: Hyperparameters) -> Self:
        noise = given.get("noise_variance", {"alpha": np.zeros(0), "beta": np.zeros(0)})
        beta = np.array(noise["beta"], ndmin=1)
        if "alpha" in noise:
            alpha = np.array(noise["alpha"], ndmin=1)
            return cls(alpha + 1, beta, 0 * beta, (alpha * np.log(beta) - gammaln(alpha)).sum())
        rate = np.array(noise["sigma"], ndmin=1) ** -2.0 / 2
        constant = (2 * np.sqrt(beta * rate) + np.log(rate / math.pi) / 2).sum()
        return cls(np.full_like(beta, 0.5), beta, rate, constant)


class Prior(Struct):
    """The two above, with `mean` and `precision` laid out as the parameters are.

    The Jacobian adds sum log(1 - exp(-noise / knee)); `knee` is empty if that is left out. A matrix
    t is a Gaussian given the `coupling` C (K, K): row d of A has the precision w[d] C.
    """

    mean: Floats
    precision: Floats
    weights: Floats
    exponent: float
    power: Floats
    scale: Floats
    rate: Floats
    knee: Floats
    constant: float
    coupling: Floats
    lower: Floats
    row: Floats

    @classmethod
    def _joined(cls, own: CoefficientPrior, noise: NoisePrior, knee: Floats) -> "Prior":
        mean, precision = (np.r_[part[:, -1], part[:, :-1].ravel()] for part in own[:2])
        count = own.mean.shape[1] - 1
        (coupling, lower), row = np.zeros((2, count, count)), np.zeros(count)
        of_mixing, constant = (own.weights, own.exponent), own.constant + noise.constant
        return cls(mean, precision, *of_mixing, *noise[:3], knee, constant, coupling, lower, row)

    @classmethod
    def flat(cls, size: int, count: int, n_variances: int) -> "Prior":
        zeros, noise = np.zeros((size, count + 1)), np.zeros(n_variances)
        own = CoefficientPrior(zeros, zeros, np.zeros(size), 0.0, 0.0)
        return cls._joined(own, NoisePrior(noise, noise, noise, 0.0), np.zeros(0))

    @classmethod
    def of(cls, given: Hyperparameters, knee: Floats, log_volume: float) -> "Prior":
        """`log_volume` is the constant part of the log Jacobian."""
        own = CoefficientPrior.of(given)
        own = own._replace(constant=own.constant + log_volume)
        return cls._joined(own, NoisePrior.of(given), knee)

    @classmethod
    def for_mode(cls, given: Hyperparameters, noise_unit: Floats) -> "Prior":
        """The default kinds are taken on the log of their scales, where they have no spike."""
        own, noise = CoefficientPrior.of(given), NoisePrior.of(given)
        if own.exponent:
            own = own._replace(exponent=own.exponent - len(own.mean))
        if noise.rate.any():
            constant = noise.constant - np.log(noise_unit).sum()
            noise = noise._replace(power=noise.power - 1, constant=constant)
        return cls._joined(own, noise, np.zeros(0))

    @kernel
    def position(self, d: int, k: int) -> int:
        """Where entry d of column k lies among the parameters."""
        count = len(self.row)
        return len(self.weights) + d * count + k if k < count else d

    @kernel
    def add_to(self, parameters: Floats, gradient: Floats) -> float:
        """The log density, whose gradient is added to `gradient`."""
        value, first = self.constant, len(self.mean)
        for i in range(first):
            pull = self.precision[i] * (self.mean[i] - parameters[i])
            value -= 0.5 * pull * (self.mean[i] - parameters[i])
            gradient[i] += pull
        if self.exponent > 0:
            value += self._add_matrix_t(parameters, gradient)
        for c in range(len(self.power)):
            noise = parameters[first + c]
            value -= self.power[c] * math.log(noise) + self.scale[c] / noise + self.rate[c] * noise
            gradient[first + c] += (self.scale[c] / noise - self.power[c]) / noise - self.rate[c]
        for c, knee in enumerate(self.knee):
            value += math.log(-math.expm1(-parameters[first + c] / knee))
            gradient[first + c] += 1.0 / (knee * math.expm1(parameters[first + c] / knee))
        return value

    @kernel
    def _factorise(self, parameters: Floats) -> bool:
        """lower lower' = I + A' diag(w) A."""
        lower, count = self.lower, len(self.row)
        for i in range(count):
            for j in range(i + 1):
                lower[i, j] = i == j
        for d, weight in enumerate(self.weights):
            own = parameters[self.position(d, 0) :]
            for i in range(count):
                for j in range(i + 1):
                    lower[i, j] += weight * own[i] * own[j]
        return linalg.cholesky(lower, lower, count)

    @kernel
    def _add_matrix_t(self, parameters: Floats, gradient: Floats) -> float:
        row, count = self.row, len(self.row)
        if not self._factorise(parameters):
            return -math.inf
        for d, weight in enumerate(self.weights):
            at = self.position(d, 0)
            linalg.copy(parameters[at : at + count], row)
            linalg.solve_lower(self.lower, row, count)
            linalg.solve_upper(self.lower, row, count)
            for k in range(count):
                gradient[at + k] -= self.exponent * weight * row[k]
        return -self.exponent * linalg.log_diagonal(self.lower, count)

    @kernel
    def draw_coupling(self, rng: Generator, parameters: Floats) -> None:
        """C ~ Wishart(exponent, (I + A' diag(w) A)^-1)."""
        if self.exponent != 0 and self._factorise(parameters):
            draws.wishart(rng, self.exponent, self.lower, self.row, self.coupling)

    @kernel
    def curvature(self, d: int, i: int, j: int) -> float:
        """Given the coupling, the precision between coefficients i and j of column d."""
        value: float = self.precision[self.position(d, i)] if i == j else 0.0
        if max(i, j) < len(self.row):
            value += self.weights[d] * self.coupling[i, j]
        return value

    @kernel
    def slope(self, parameters: Floats, d: int, k: int) -> float:
        """Given the coupling, that of the log density in coefficient k of column d."""
        at, count = self.position(d, k), len(self.row)
        value: float = self.precision[at] * (self.mean[at] - parameters[at])
        for j in range(count if self.exponent > 0 and k < count else 0):
            value -= self.weights[d] * self.coupling[k, j] * parameters[at - k + j]
        return value
