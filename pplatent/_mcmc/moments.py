"""Estimates of a posterior's mean and covariance from few, poorly mixed draws."""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg

from pplatent._mcmc.autocorrelation import slowest_time
from pplatent._numerics.arrays import Floats

# The variance of a whitened score about a Gaussian's, in a posterior that is nearly Gaussian.
_MOST_RESIDUAL = 0.3
_MOST_RESIDUAL_UNDER_ONE_SHAPE = 0.05


class Moments(NamedTuple):
    """`root` is the covariance's Cholesky factor (P, P), or the standard deviations (P)."""

    mean: Floats
    root: Floats

    def whitened(self, draws: Floats) -> Floats:
        if self.root.ndim == 1:
            return (draws - self.mean) / self.root
        return scipy.linalg.solve_triangular(self.root, (draws - self.mean).T, lower=True).T

    def _moved(self, shift: Floats, covariance: Floats) -> "Moments":
        """From a mean and covariance in this Gaussian's whitened coordinates."""
        if self.root.ndim == 1:
            return Moments(self.mean + self.root * shift, self.root * np.sqrt(covariance))
        full = covariance if covariance.ndim == 2 else np.diag(covariance)
        return Moments(self.mean + self.root @ shift, self.root @ np.linalg.cholesky(full))

    def towards(self, draws: Floats) -> "Moments":
        """Move towards the draws' moments, as far as they differ by more than their own noise."""
        white, size = self.whitened(draws), len(self.mean)
        effective = len(draws) / max(slowest_time(white), 1.0)
        # Heavy tails would let one draw set the scale.
        centre = np.median(white, axis=0)
        radii = np.linalg.norm(white - centre, axis=1, keepdims=True)
        limit = np.median(radii) * (1.5 + 4 / math.sqrt(size)) + 1e-300
        white = centre + (white - centre) * (limit / np.maximum(radii, limit))
        shift, identity = white.mean(axis=0), np.ones_like(self.mean)
        white -= shift
        if self.root.ndim == 2:
            identity, covariance, needed = np.diag(identity), white.T @ white / len(white), size
        else:
            covariance, needed = (white**2).mean(axis=0), 1

        def trust(difference: Floats, noise: float) -> float:
            share = 1 - noise / effective / max((difference**2).sum(), 1e-300)
            return float(np.clip(share, 0, effective / (effective + needed)))

        excess = covariance - identity
        return self._moved(
            trust(shift, size) * shift, identity + trust(excess, size * (needed + 1)) * excess
        )

    def regressed(self, draws: Floats, scores: Floats) -> "Moments | None":
        """The Gaussian whose gradient best predicts the `scores`; None if it does so poorly.

        By Stein's identity it tends to the draws' moments, and only the residuals add noise.
        """
        white, white_scores = self.whitened(draws), scores @ self.root
        centre, mean_score = white.mean(axis=0), white_scores.mean(axis=0)
        white, white_scores = white - centre, white_scores - mean_score
        try:
            slopes = np.linalg.solve(white.T @ white, white.T @ white_scores)
            precision = -(slopes + slopes.T) / 2
            covariance = np.linalg.inv(precision)
            residuals = (white_scores + white @ precision) @ np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:
            return None
        if not (residuals**2).mean() < _MOST_RESIDUAL:
            return None
        return self._moved(centre + covariance @ mean_score, covariance)

    def recentred(self, draws: Floats, scores: Floats) -> "Moments | None":
        """As `regressed`, with only the mean and one scale free, so that a few draws are enough."""
        white, white_scores = self.whitened(draws), scores @ self.root
        centre, mean_score = white.mean(axis=0), white_scores.mean(axis=0)
        white, white_scores = white - centre, white_scores - mean_score
        with np.errstate(all="ignore"):
            precision = -np.vdot(white, white_scores) / np.vdot(white, white)
            error = ((white_scores + precision * white) ** 2).mean() / (white_scores**2).mean()
        if not (precision > 0 and error < _MOST_RESIDUAL_UNDER_ONE_SHAPE):
            return None
        mean = self.mean + self.root @ (centre + mean_score / precision)
        return Moments(mean, self.root / math.sqrt(precision))

    def matching(self, draws: Floats, scores: Floats) -> "Moments":
        """The covariance S with S cov(scores) S = cov(draws), about the draws' mean.

        For a Gaussian posterior this is exact however little the draws have moved.
        """
        white = self.whitened(draws)
        white_scores = scores * self.root if self.root.ndim == 1 else scores @ self.root
        with np.errstate(all="ignore"):
            variances = white.std(axis=0) / white_scores.std(axis=0)
        usable = np.isfinite(variances) & (variances > 1e-30)
        n_distinct = 1 + np.count_nonzero(np.diff(draws, axis=0).any(axis=1))
        if n_distinct < 4:
            return self
        if self.root.ndim == 1 or not usable.all() or n_distinct <= 2 * len(self.mean):
            return self._moved(white.mean(axis=0), np.where(usable, variances, 1.0))
        unit = np.sqrt(variances)
        spread, stiffness = (
            np.atleast_2d(np.cov(x.T)) for x in (white / unit, white_scores * unit)
        )
        half, inverse_half = _power(stiffness, 0.5), _power(stiffness, -0.5)
        matched = _power(inverse_half @ _power(half @ spread @ half, 0.5) @ inverse_half, 1.0)
        return self._moved(white.mean(axis=0), matched * np.outer(unit, unit))


def _power(matrix: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    power: Floats = (vectors * np.maximum(values, 1e-13 * values[-1]) ** exponent) @ vectors.T
    return power
