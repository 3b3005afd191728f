"""A mixture of Student distributions, fitted to a density by adaptive importance sampling."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from pplatent._mcmc.moments import Moments
from pplatent._numerics.arrays import Floats

# The last component is always a wide guard, which bounds the weights where the rest fall short.
_GUARD_SHARE, _GUARD_WIDTH = 0.04, 2.5
_MOST_ROUNDS, _EM_STEPS = 8, 6
_GOOD_TIME = 2.2
_NEW_SHARE, _LEAST_SHARE = 0.15, 0.01

# Points (n, P) -> their log densities.
type Density = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class StudentMixture:
    """`shares` (K), `means` (K, P), and Cholesky `roots` (K, P, P) of the scale matrices."""

    shares: Floats
    means: Floats
    roots: Floats

    @classmethod
    def guarded(cls, shares: Floats, means: Floats, scales: Floats) -> "StudentMixture":
        shares = shares / shares.sum()
        centre = shares @ means
        spread = np.tensordot(shares, scales, 1) + (shares * (means - centre).T) @ (means - centre)
        return cls(
            np.append((1 - _GUARD_SHARE) * shares, _GUARD_SHARE),
            np.vstack([means, centre]),
            np.linalg.cholesky(np.concatenate([scales, [_GUARD_WIDTH**2 * spread]])),
        )

    @property
    def power(self) -> int:
        """(freedom + P) / 2, a whole number, so that densities need no logarithm."""
        return 5 + math.ceil(1.5 * self.means.shape[1])

    @property
    def freedom(self) -> float:
        return float(2 * self.power - self.means.shape[1])

    @cached_property
    def whiteners(self) -> Floats:
        return np.linalg.inv(self.roots)

    @cached_property
    def peaks(self) -> Floats:
        """Each component's term at its own mean, up to a common factor."""
        widths = np.diagonal(self.roots, axis1=1, axis2=2)
        peaks: Floats = self.shares * (widths[-1] / widths).prod(axis=1)
        return peaks

    def draw(self, rng: Generator, count: int) -> Floats:
        stretch = np.sqrt(self.freedom / rng.chisquare(self.freedom, (count, 1)))
        white = stretch * rng.standard_normal((count, self.means.shape[1]))
        parts = np.split(white, rng.multinomial(count, self.shares).cumsum()[:-1])
        each = zip(self.means, self.roots, parts, strict=True)
        return np.concatenate([mean + part @ root.T for mean, root, part in each])

    def terms(self, points: Floats) -> tuple[Floats, Floats]:
        """Each component's term at the points (K, n), and its 1 + distance^2 / freedom."""
        white = (points - self.means[:, None]) @ self.whiteners.mT
        remoteness = 1 + np.einsum("knp,knp->kn", white, white) / self.freedom
        return self.peaks[:, None] * remoteness**-self.power, remoteness

    def weights(self, points: Floats, log_density: Floats) -> Floats:
        """p / q, relative to the largest."""
        logs = log_density - np.log(self.terms(points)[0].sum(axis=0) + 1e-300)
        weights: Floats = np.exp(logs - logs.max(initial=-np.inf))
        return weights

    def exploring(self) -> "StudentMixture":
        """With the same share for each component, so that the guard looks into the tails."""
        return StudentMixture(
            np.full(len(self.shares), 1 / len(self.shares)), self.means, self.roots
        )

    def refitted(self, points: Floats, weights: Floats) -> "StudentMixture":
        """A step of EM. `weights` are in effective draws; the old scales count for P + 2 more."""
        terms, remoteness = (part[:-1] for part in self.terms(points))
        counts = terms * (weights / (terms.sum(axis=0) + 1e-300))
        weighted, totals = counts / remoteness * (2 * self.power / self.freedom), counts.sum(axis=1)
        means = (weighted @ points + self.means[:-1]) / (weighted.sum(axis=1) + 1)[:, None]
        centred, held = points - means[:, None], points.shape[1] + 2
        scatter = (centred.mT * weighted[:, None]) @ centred + held * (self.roots @ self.roots.mT)[
            :-1
        ]
        kept = totals >= _LEAST_SHARE * totals.max()
        scales = scatter / (totals + held)[:, None, None]
        return self.guarded(totals[kept], means[kept], scales[kept])

    def extended(self, point: Floats) -> "StudentMixture":
        """With a further component at a point, as wide as the nearest one."""
        scales = (self.roots @ self.roots.mT)[:-1]
        nearest = self.terms(point[None])[0][:-1, 0].argmax()
        return self.guarded(
            np.append(self.shares[:-1], _NEW_SHARE),
            np.vstack([self.means[:-1], point]),
            np.concatenate([scales, scales[[nearest]]]),
        )


def fit_mixture(
    density: Density, modes: Sequence[Moments], shares: Floats, rng: Generator
) -> StudentMixture:
    """From a Gaussian at each mode, add components wherever a chain would lose the most time."""
    means, roots = (np.array(part) for part in zip(*modes, strict=True))
    mixture = StudentMixture.guarded(np.maximum(shares, _NEW_SHARE), means, roots @ roots.mT)
    size, batches = means.shape[1], list[_Evidence]()
    for number in range(_MOST_ROUNDS):
        batches.append(_Evidence.gather(density, mixture.exploring(), rng, 200 * size))
        evidence = _Evidence(*map(np.concatenate, zip(*batches, strict=True)))
        if not evidence.masses.any():
            break
        delays = evidence.delays(mixture)
        if delays.sum() < _GOOD_TIME:
            break
        if number > 0:
            mixture = mixture.extended(evidence.points[delays.argmax()])
        for _ in range(_EM_STEPS if number > 0 else 2):
            mixture = mixture.refitted(evidence.points, evidence.emphasis(mixture))
    return mixture


class _Evidence(NamedTuple):
    """Points (n, P) where p is positive, with log p and weights that count effective draws."""

    points: Floats
    log_density: Floats
    masses: Floats

    @classmethod
    def gather(cls, density: Density, source: StudentMixture, rng: Generator, count: int) -> Self:
        points = source.draw(rng, count)
        log_density = density(points)
        points, log_density = (part[np.isfinite(log_density)] for part in (points, log_density))
        return cls(points, log_density, _in_effective_draws(source.weights(points, log_density)))

    def emphasis(self, mixture: StudentMixture) -> Floats:
        """Leaning towards points that the mixture underrates, which is the costlier error."""
        weights = mixture.weights(self.points, self.log_density)
        return _in_effective_draws(self.masses * np.sqrt(weights))

    def delays(self, mixture: StudentMixture) -> Floats:
        """Each point's part in the autocorrelation time of its distance from the centre.

        From a point of weight w = p / q, a chain moves with the probability m = E_p min(1 / w,
        1 / w'), for weights that average one under q. That makes a time of 2 / m - 1.
        """
        weights, shares = mixture.weights(self.points, self.log_density), self.masses
        shares, order = shares / shares.sum(), np.argsort(weights)
        proposed = (shares / np.maximum(weights, 1e-3 * (shares @ weights)))[order]
        moving = np.empty_like(weights)
        moving[order] = shares[order].cumsum() / (weights[order] + 1e-300) - proposed.cumsum()
        moving = np.clip(moving / proposed.sum() + 1, 1e-6, 1)
        spread = shares * (mixture.terms(self.points)[1][-1] - 1)
        delays: Floats = spread / spread.sum() * (2 / moving - 1)
        return delays


def _in_effective_draws(weights: Floats) -> Floats:
    """Truncated, so that one draw cannot decide a fit, and summing to their effective number."""
    if not len(weights):
        return weights
    weights = np.minimum(weights, weights.mean() * math.sqrt(len(weights)))
    scaled: Floats = weights * weights.sum() / (weights @ weights)
    return scaled
