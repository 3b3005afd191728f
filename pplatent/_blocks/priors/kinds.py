"""The kinds of prior that kernels serve: their arguments, and their compiled log densities.

A density is a struct with a kernel `log_density(values, gradient)`. It adds its gradient to the
second vector, unless that is empty.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from scipy.special import gammaln, multigammaln

from pplatent._blocks.parameter import Goal, Numbers, Parameter
from pplatent._blocks.priors.hierarchical import (
    HierarchicalInverseGamma,
    HierarchicalInverseWishart,
    Hierarchy,
    stacked_matrices,
)
from pplatent._blocks.priors.hyperprior import Hyperprior
from pplatent._blocks.priors.inverse_wishart import InverseWishart
from pplatent._blocks.priors.matrix_t import MatrixT
from pplatent._blocks.priors.patterns import Covariance, PartlyFixed
from pplatent._blocks.priors.reciprocal_wald import ReciprocalWald
from pplatent._blocks.priors.relevance import Relevance
from pplatent._blocks.updates import add_covariance_score
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import conjugates, linalg
from pplatent._numerics.arrays import Floats, flat


class NormalDensity(Struct):
    """-sum precision (x - mean)^2 / 2."""

    mean: Floats
    precision: Floats

    @kernel
    def log_density(self, values: Floats, gradient: Floats) -> float:
        total = 0.0
        for i, x in enumerate(values):
            slope = self.precision[i] * (self.mean[i] - x)
            total += slope * (x - self.mean[i])
            if len(gradient):
                gradient[i] += slope
        return 0.5 * total


class MvNormalDensity(Struct):
    """The same for K vectors, with `mean` (K, D) and `precision` (K, D, D)."""

    mean: Floats
    precision: Floats

    @kernel
    def log_density(self, values: Floats, gradient: Floats) -> float:
        total, (count, size) = 0.0, self.mean.shape
        for k in range(count):
            for i in range(size):
                slope = 0.0
                for j in range(size):
                    slope += self.precision[k, i, j] * (self.mean[k, j] - values[k * size + j])
                total += slope * (values[k * size + i] - self.mean[k, i])
                if len(gradient):
                    gradient[k * size + i] += slope
        return 0.5 * total


class GIGDensity(Struct):
    """sum power log x - scale / x - rate x, the generalised inverse Gaussian's form.

    The gamma, the inverse gamma, the reciprocal Wald and the Dirichlet all have it. An entry whose
    three numbers are zero adds nothing.
    """

    power: Floats
    scale: Floats
    rate: Floats

    @kernel
    def log_density(self, values: Floats, gradient: Floats) -> float:
        total = 0.0
        for i, x in enumerate(values):
            total, slope = total - self.rate[i] * x, -self.rate[i]
            if self.power[i] != 0:
                total, slope = total + self.power[i] * math.log(x), slope + self.power[i] / x
            if self.scale[i] != 0:
                total, slope = total - self.scale[i] / x, slope + self.scale[i] / x / x
            if len(gradient):
                gradient[i] += slope
        return total


class InverseWishartDensity(Struct):
    """-sum (power log |S| + tr(floor S^-1)) / 2, and the term of a learned scale.

    Matrices are (G, M, C, C), as `Hyperprior` has them. With `scale` at its expectation given S,
    the gradient is S^-1 (scale - power S) S^-1 / 2.
    """

    power: Floats
    floor: Floats
    hyperprior: Hyperprior
    lower: Floats
    whiteners: Floats
    scratch: Floats

    @kernel
    def log_density(self, values: Floats, gradient: Floats) -> float:
        hyperprior, lower, (count, width, size, _) = self.hyperprior, self.lower, self.floor.shape
        total, at = 0.0, 0
        for g in range(count):
            for m in range(width):
                for i in range(size):
                    linalg.copy(values[at : at + size], lower[i])
                    at += size
                if not linalg.cholesky(lower, lower, size):
                    return -math.inf
                precision = hyperprior.precision[g, m]
                linalg.invert_lower(lower, self.whiteners[g, m], size)
                linalg.transpose_times_lower(self.whiteners[g, m], precision, size)
                total -= self.power[g, m] * linalg.log_diagonal(lower, size)
                for i in range(size):
                    for j in range(size):
                        total -= 0.5 * self.floor[g, m, i, j] * precision[i, j]
        total += hyperprior.weigh()
        if len(gradient):
            hyperprior.expect()
            for g in range(count):
                for m in range(width):
                    own, matrix = gradient[(g * width + m) * size * size :], hyperprior.scale[g, m]
                    whitener, power = self.whiteners[g, m], self.power[g, m]
                    add_covariance_score(whitener, matrix, power, self.scratch, own)
        return total


class GIG(NamedTuple):
    """The numbers of `GIGDensity` and the log of its normalising constant, for each entry."""

    power: Floats
    scale: Floats
    rate: Floats
    constant: Floats

    @classmethod
    def of(cls, parameter: Parameter, numbers: Numbers) -> "GIG":
        """In the parameter's shape. In a covariance, only free variances have any."""
        kind, beta = kind_of(parameter, numbers), numbers["beta"]
        if kind is ReciprocalWald:
            rate = 0.5 / numbers["sigma"] ** 2
            parts = -0.5, beta, rate, 2 * np.sqrt(beta * rate) + np.log(rate / math.pi) / 2
        else:
            alpha = numbers["alpha"]
            shape = (alpha - 1, 0, beta) if kind is pm.Gamma else (-alpha - 1, beta, 0)
            parts = *shape, alpha * np.log(beta) - gammaln(alpha)
        arrays = [np.full(parameter.prior_shape, part, np.float64) for part in parts]
        if isinstance(pattern := parameter.pattern, Covariance):
            arrays[0] += pattern.variance_powers
            arrays = [np.diag(part * np.diag(pattern.free)) for part in arrays]
            arrays[3][0, 0] += pattern.log_constant
        elif isinstance(pattern, PartlyFixed):
            arrays = [part * pattern.free for part in arrays]
        return cls(*arrays)


class InverseWisharts(NamedTuple):
    """A prior of covariances, of any kind: nu (G, M), scale (G, M, C, C), and what learns more."""

    nu: Floats
    scale: Floats
    hierarchy: Hierarchy | None

    @classmethod
    def of(cls, parameter: Parameter, numbers: Numbers) -> "InverseWisharts":
        dense, hierarchy = parameter.conjugate is InverseWishart, None
        if "hyper_df" in numbers:
            hierarchy, nu, scale = Hierarchy.of(dense, **numbers), numbers["df"], numbers["floor"]
        elif dense:
            nu, scale = numbers["nu"], numbers["scale"]
        else:
            nu, scale = 2 * numbers["alpha"], 2 * numbers["beta"]
        matrices = stacked_matrices(scale, dense).copy("C")
        nu = flat(nu, matrices.shape[:2] if nu.size == 1 else nu.shape)
        return cls(nu.reshape(matrices.shape[:2]), matrices, hierarchy)


def normal_precision(parameter: Parameter, numbers: Numbers) -> Floats:
    """In the parameter's shape, and zero in its fixed entries."""
    return numbers["sigma"] ** -2.0 * (1 if parameter.pattern is None else parameter.pattern.free)


type Density = tuple[Struct, float]


def _normal(parameter: Parameter, numbers: Numbers, goal: Goal | None) -> Density:
    precision = np.ravel(normal_precision(parameter, numbers))
    constant = np.log(precision[precision > 0] / math.tau).sum() / 2
    return NormalDensity(numbers["mu"].flatten(), precision), constant


def _mv_normal(parameter: Parameter, numbers: Numbers, goal: Goal | None) -> Density:
    prior = conjugates.Gaussian(numbers["mu"].copy("C"), numbers["cov"])
    constant = -(prior.log_volume + prior.mean.size * math.log(math.tau)) / 2
    return MvNormalDensity(prior.mean, prior.precision.copy("C")), constant


def _variances(parameter: Parameter, numbers: Numbers, goal: Goal | None) -> Density:
    """The reciprocal Wald has a spike near zero, so MAP takes it on the log scale."""
    power, scale, rate, constant = map(np.ravel, GIG.of(parameter, numbers))
    if goal is Goal.POSTERIOR and "sigma" in numbers:
        power, constant = power + (rate > 0), constant + np.log(np.where(rate, 2 * rate, 1))
    return GIGDensity(power, scale, rate), constant.sum()


def _uniform(parameter: Parameter, numbers: Numbers, goal: Goal | None) -> Density:
    """Over all that the parameter's transform reaches."""
    flat = NormalDensity(*np.zeros((2, math.prod(parameter.shape))))
    widths = np.subtract(numbers["upper"], numbers["lower"])
    return flat, -math.prod(parameter.free_shape) * float(np.log(widths).mean())


def dirichlet_density(a: Floats, sums: Floats) -> Density:
    """`sums` are those of `a` over each simplex."""
    constant = gammaln(sums).sum() - gammaln(a).sum()
    return GIGDensity(a.ravel() - 1, *np.zeros((2, a.size))), constant


def _dirichlet(parameter: Parameter, numbers: Numbers, goal: Goal | None) -> Density:
    return dirichlet_density(numbers["a"], numbers["a"].sum(axis=-1))


def _matrix_t(parameter: Parameter, numbers: Numbers, goal: Goal | None) -> Density:
    constant = -np.log(numbers["sigma"] * math.sqrt(math.tau)).sum()
    polar = goal is not None and parameter.polar_mode
    return Relevance.alone(parameter.shape, numbers, polar), constant


def _inverse_wishart(parameter: Parameter, numbers: Numbers, goal: Goal | None) -> Density:
    nu, scale, hierarchy = InverseWisharts.of(parameter, numbers)
    size = scale.shape[-1]
    constant = (nu * conjugates.log_determinant(scale / 2) / 2 - multigammaln(nu / 2, size)).sum()
    hyperprior = Hyperprior.of(hierarchy, np.zeros(scale.shape), scale.copy())
    scratch = np.zeros((size, size)), np.zeros(scale.shape), np.zeros((2, size, size))
    return InverseWishartDensity(nu + size + 1, scale, hyperprior, *scratch), constant


class Kind(NamedTuple):
    """`arguments` are in the order of the Op's inputs, each with the number of axes that it adds.

    `density` gives a new struct and the constant that it leaves out. It is told the goal of a fit,
    or None for the model's own density.
    """

    arguments: dict[str, int]
    density: Callable[[Parameter, Numbers, Goal | None], Density]


_LEARNED = Kind({"df": 0, "floor": 1, "hyper_df": 0, "hyper_scale": 1}, _inverse_wishart)
KINDS: dict[Any, Kind] = {
    pm.Dirichlet: Kind({"a": 1}, _dirichlet),
    pm.Normal: Kind({"mu": 0, "sigma": 0}, _normal),
    pm.Uniform: Kind({"lower": 0, "upper": 0}, _uniform),
    pm.MvNormal: Kind({"mu": 1, "cov": 2}, _mv_normal),
    pm.InverseGamma: Kind({"alpha": 0, "beta": 0}, _variances),
    pm.Gamma: Kind({"alpha": 0, "beta": 0}, _variances),
    InverseWishart: Kind({"nu": 0, "scale": 2}, _inverse_wishart),
    ReciprocalWald: Kind({"sigma": 0, "beta": 0}, _variances),
    MatrixT: Kind({"nu": 0, "sigma": 2}, _matrix_t),
    HierarchicalInverseWishart: _LEARNED,
    HierarchicalInverseGamma: _LEARNED,
}


def kind_of(parameter: Parameter, numbers: Numbers) -> Any:
    (kind,) = (kind for kind in parameter.kinds if KINDS[kind].arguments.keys() == numbers.keys())
    return kind
