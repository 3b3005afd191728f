"""Batches of the distributions that serve both as priors and as variational factors.

`divergence` is the KL divergence from a prior of the same kind, summed over the batch. `draw`
gives `size` values, and log prior - log q at each.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from scipy.special import digamma, gammaln, logsumexp

from pplatent._numerics.arrays import Floats


def _by_draw(terms: Floats) -> Floats:
    return terms.reshape(len(terms), -1).sum(axis=1)


def log_determinant(matrices: Floats) -> Floats:
    """Raises LinAlgError unless they are all positive definite."""
    return 2 * np.log(np.linalg.diagonal(np.linalg.cholesky(matrices))).sum(axis=-1)


def inverse(matrices: Floats) -> Floats:
    """Of positive definite matrices, whatever the scales of their rows, and exactly symmetric."""
    root = np.sqrt(np.linalg.diagonal(matrices))
    scale = root[..., None] * root[..., None, :]
    inverted = np.linalg.inv(matrices / scale) / scale
    return (inverted + inverted.mT) / 2


class Dirichlet(NamedTuple):
    a: Floats

    @property
    def mean_log(self) -> Floats:
        return digamma(self.a) - digamma(self.a.sum())

    def _log_ratio(self, prior: Self, logs: Floats) -> Floats:
        constant = gammaln(prior.a.sum()) - gammaln(self.a.sum())
        return constant + (gammaln(self.a) - gammaln(prior.a)).sum() + logs @ (prior.a - self.a)

    def divergence(self, prior: Self) -> float:
        return -float(self._log_ratio(prior, self.mean_log))

    def draw(self, prior: Self, size: int, rng: Generator) -> tuple[Floats, Floats]:
        """In logarithms, since a small `a` gives weights below the least positive number."""
        shape = size, len(self.a)
        logs = np.log(rng.gamma(self.a + 1, size=shape)) - rng.exponential(size=shape) / self.a
        logs -= logsumexp(logs, axis=1, keepdims=True)
        return np.maximum(np.exp(logs), np.finfo(float).tiny), self._log_ratio(prior, logs)


class Gaussian(NamedTuple):
    """Vectors (..., n). `covariance` is (..., n, n), or the diagonal (..., n).

    A prior has matrices only if the distribution that is set against it has them.
    """

    mean: Floats
    covariance: Floats

    @property
    def _is_dense(self) -> bool:
        return self.covariance.ndim > self.mean.ndim

    @property
    def variances(self) -> Floats:
        return np.linalg.diagonal(self.covariance) if self._is_dense else self.covariance

    @property
    def precision(self) -> Floats:
        return inverse(self.covariance) if self._is_dense else 1 / self.covariance

    def _squares(self, values: Floats) -> Floats:
        """Terms that sum to the squared Mahalanobis distance."""
        deviations, precision = values - self.mean, self.precision
        linear_term = np.matvec(precision, deviations) if self._is_dense else precision * deviations
        return deviations * linear_term

    @property
    def log_volume(self) -> float:
        """The sum of the covariances' log determinants."""
        return float((log_determinant if self._is_dense else np.log)(self.covariance).sum())

    @property
    def entropy(self) -> float:
        return (self.log_volume + self.mean.size * math.log(2 * math.pi * math.e)) / 2

    def divergence(self, prior: Self) -> float:
        trace = (prior.precision * (self.covariance if prior._is_dense else self.variances)).sum()
        squares = trace + (prior._squares(self.mean) - 1).sum()
        return float(squares + prior.log_volume - self.log_volume) / 2

    def draw(self, prior: Self, size: int, rng: Generator) -> tuple[Floats, Floats]:
        white = rng.standard_normal((size, *self.mean.shape))
        if self._is_dense:
            values = np.einsum("...ij,s...j->s...i", np.linalg.cholesky(self.covariance), white)
        else:
            values = np.sqrt(self.covariance) * white
        values += self.mean
        squares = _by_draw(white**2 - prior._squares(values))
        return values, (squares + self.log_volume - prior.log_volume) / 2


class InverseWishart(NamedTuple):
    """Matrices (..., D, D), with `nu` (...). At D = 1, InverseGamma(nu / 2, scale / 2)."""

    nu: Floats
    scale: Floats

    @property
    def _halves(self) -> Floats:
        return (self.nu[..., None] - np.arange(self.scale.shape[-1])) / 2

    @property
    def mean_precision(self) -> Floats:
        return self.nu[..., None, None] * inverse(self.scale)

    @property
    def log_excess(self) -> Floats:
        """E log |X| - log |scale / nu|: what uncertainty adds to the log determinant."""
        return (np.log(self.nu / 2)[..., None] - digamma(self._halves)).sum(axis=-1)

    @property
    def _log_normaliser(self) -> Floats:
        return self.nu * log_determinant(self.scale / 2) / 2 - gammaln(self._halves).sum(axis=-1)

    def _log_ratio(self, prior: Self, log_volume: Floats, precision: Floats) -> Floats:
        trace = ((self.scale - prior.scale) * precision).sum(axis=(-2, -1))
        constant = prior._log_normaliser - self._log_normaliser
        return constant + ((self.nu - prior.nu) * log_volume + trace) / 2

    def divergence(self, prior: Self) -> float:
        log_volume = log_determinant(self.scale / self.nu[..., None, None]) + self.log_excess
        return -float(self._log_ratio(prior, log_volume, self.mean_precision).sum())

    def draw(self, prior: Self, size: int, rng: Generator) -> tuple[Floats, Floats]:
        """X^-1 = C^-T B B' C^-1, for scale = C C' and Bartlett's triangle B."""
        width, root = self.scale.shape[-1], np.linalg.cholesky(self.scale)
        squares = rng.chisquare(2 * self._halves, (size, *self._halves.shape))
        bartlett = np.tril(rng.standard_normal((size, *self.scale.shape)), -1)
        bartlett += np.sqrt(squares)[..., None] * np.eye(width)
        whitener, colourer = np.linalg.inv(root).mT @ bartlett, root @ np.linalg.inv(bartlett).mT
        log_volume = log_determinant(self.scale) - np.log(squares).sum(axis=-1)
        ratios = self._log_ratio(prior, log_volume, whitener @ whitener.mT)
        return colourer @ colourer.mT, _by_draw(ratios)
