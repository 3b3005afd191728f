"""Moves of the factors and the coefficients together, which leave every residual as it is.

Given the factors, the loadings' scale and the intercept are pinned far more tightly than the data
pin them, so plain EM and Gibbs crawl. These moves (parameter expansion) free them.

Learned scales move along too, or they would pin the loadings' size to 1 / sqrt(D) where the data
leave it 1 / sqrt(N). The loadings' prior then has no say, and Lambda^-1 joins the factors' scatter.
"""

import math

import numpy as np
from numpy.random import Generator

from pplatent._blocks.priors.relevance import Relevance
from pplatent._families.factor.passes import Statistics
from pplatent._families.factor.prior import Prior
from pplatent._families.factor.rows import padded
from pplatent._jit.lanes import LANES, load, spread, store, total
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats

STRETCH_FREEDOM = 10.0
_DECADES_OF_ANGLES = 3


class Expansion(Struct):
    """The moves amount to z = matrix s, for the score s = (z, c).

    gram (K + 1, K + 1)     sum of s s', kept up to date
    noise (K, padded K + 1) standard noise for each entry of `matrix`, or zeros for the mode
    thresholds (K)          log uniforms for the tests of the scalings, or zeros for the mode
    volume                  the power of a scaling's Jacobian: N, less D if the loadings' volume
                            counts, plus nu + D if Lambda moves
    """

    statistics: Statistics
    prior: Prior
    relevance: Relevance
    moves_intercept: bool
    volume: float
    gram: Floats
    matrix: Floats
    noise: Floats
    thresholds: Floats

    @classmethod
    def of(
        cls,
        statistics: Statistics,
        prior: Prior,
        relevance: Relevance,
        intercept: bool,
        sampling: bool,
    ) -> "Expansion":
        rows, count = statistics.scores.rows, len(statistics.scores.white)
        volume = rows.counts.sum() - (len(rows.centre) if sampling else 0)
        volume += relevance.power - relevance.volume
        gram, matrix = np.zeros((count + 1, count + 1)), np.zeros((count, count + 1))
        noise = np.zeros((count, padded(count + 1)))
        return cls(
            statistics, prior, relevance, intercept, volume, gram, matrix, noise, np.zeros(count)
        )

    @kernel
    def move(self) -> None:
        gram, count, at = self.gram, len(self.matrix), 0
        linalg.fill(self.matrix, 0.0)
        for i in range(count + 1):
            for j in range(i + 1):
                gram[i, j] = gram[j, i] = self.statistics.gram[at]
                at += 1
        for j in range(count):
            self.matrix[j, j] = 1.0
            for k in range(count):
                gram[j, k] += self.relevance.precision[j, k]
        for j in range(count):
            for k in range(count - 1 + self.moves_intercept, -1, -1):
                if k != j:
                    self._shear(j, k)
            self._stretch(j)

    @kernel
    def _prior_sums(self, j: int, k: int) -> tuple[float, float]:
        """sum precision_k w_j^2 and sum precision_k w_j (w_k - mean_k), over the columns."""
        coefficients, prior = self.statistics.scores.coefficients, self.prior
        square, slope = spread(0.0), spread(0.0)
        for d in range(0, coefficients.shape[1], LANES):
            own = load(coefficients, (j, d))
            weighted = load(prior.precision, (k, d)) * own
            square += weighted * own
            slope += weighted * (load(coefficients, (k, d)) - load(prior.mean, (k, d)))
        return total(square), total(slope)

    @kernel
    def _shear(self, j: int, k: int) -> None:
        """z_j += t s_k and w_k -= t w_j, where t has a Gaussian conditional."""
        gram, matrix, coefficients = self.gram, self.matrix, self.statistics.scores.coefficients
        square, slope = self._prior_sums(j, k)
        sd = 1.0 / math.sqrt(gram[k, k] + square)
        t = sd * (sd * (slope - gram[j, k]) + self.noise[j, k])
        for d in range(0, coefficients.shape[1], LANES):
            store(coefficients, (k, d), load(coefficients, (k, d)) - t * load(coefficients, (j, d)))
        diagonal = gram[j, j] + t * (2.0 * gram[j, k] + t * gram[k, k])
        for i in range(len(gram)):
            if i != j:
                gram[j, i] = gram[i, j] = gram[j, i] + t * gram[k, i]
            matrix[j, i] += t * (matrix[k, i] if k < len(matrix) else i == k)
        gram[j, j] = diagonal

    @kernel
    def _stretch(self, j: int) -> None:
        """z_j *= e^t and w_j /= e^t, with log p = volume t - (g e^2t + q e^-2t) / 2 + h e^-t.

        t is proposed around the mode for h = 0, which is a prior mean of zero. One tail is only
        exponential, so a Gaussian proposal would never leave it: the noise is Student's.
        """
        q, slope = self._prior_sums(j, j)
        g, h, volume = self.gram[j, j], q - slope, self.volume
        root = math.sqrt(volume**2 + 4.0 * g * q)
        mode = 0.5 * math.log(
            (volume + root) / (2.0 * g) if volume > 0 else 2.0 * q / (root - volume)
        )
        sd, noise = 1.0 / math.sqrt(2.0 * root), self.noise[j, j]
        t = mode + sd * noise
        factor = math.exp(t)
        gain = volume * t - 0.5 * (g * (factor**2 - 1.0) + q * (factor**-2 - 1.0))
        gain += h * (1.0 / factor - 1.0)
        if noise != 0:
            tails = (STRETCH_FREEDOM + noise**2) / (STRETCH_FREEDOM + (mode / sd) ** 2)
            gain += 0.5 * (STRETCH_FREEDOM + 1.0) * math.log(tails)
        if gain > self.thresholds[j]:
            self._scale(j, factor)

    @kernel
    def _scale(self, j: int, factor: float) -> None:
        coefficients = self.statistics.scores.coefficients
        for d in range(0, coefficients.shape[1], LANES):
            store(coefficients, (j, d), load(coefficients, (j, d)) * (1.0 / factor))
        for i in range(len(self.gram)):
            self.gram[j, i] *= factor
            self.gram[i, j] *= factor
            self.matrix[j, i] *= factor

    @kernel
    def turn(self, rng: Generator) -> None:
        """Offer sign changes and rotations, which only the prior can tell apart.

        Barker's rule, unlike Metropolis's, does not alternate when the prior is indifferent.
        """
        for j in range(len(self.matrix)):
            q, slope = self._prior_sums(j, j)
            if rng.random() * (1.0 + math.exp(2.0 * (q - slope))) < 1.0:
                self._scale(j, -1.0)
            for k in range(j):
                angle = math.pi * (2.0 * rng.random() - 1.0)
                angle *= 0.1 ** int(_DECADES_OF_ANGLES * rng.random())
                before = self._misfit(j) + self._misfit(k)
                self._rotate(j, k, angle)
                loss = 0.5 * (self._misfit(j) + self._misfit(k) - before)
                if not rng.random() * (1.0 + math.exp(loss)) < 1.0:
                    self._rotate(j, k, -angle)

    @kernel
    def _misfit(self, k: int) -> float:
        coefficients, running = self.statistics.scores.coefficients, spread(0.0)
        for d in range(0, coefficients.shape[1], LANES):
            deviation = load(coefficients, (k, d)) - load(self.prior.mean, (k, d))
            running += load(self.prior.precision, (k, d)) * deviation * deviation
        return float(total(running))

    @kernel
    def _rotate(self, j: int, k: int, angle: float) -> None:
        cosine, sine = math.cos(angle), math.sin(angle)
        for rows in (self.statistics.scores.coefficients, self.matrix):
            for d in range(rows.shape[1]):
                first, second = rows[j, d], rows[k, d]
                rows[j, d], rows[k, d] = (
                    cosine * first + sine * second,
                    cosine * second - sine * first,
                )
