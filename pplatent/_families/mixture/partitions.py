"""Ways to divide rows among a mixture's components, and the parameters that a division implies.

A division is an array of shares (K, N) whose columns sum to one. Distances are measured in a
covariance that the rows themselves supply. So with full or tied covariances nothing here depends
on the units or on how the axes are turned.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.linalg.lapack import dtrtri

from pplatent._families.mixture.shape import Shape
from pplatent._numerics.arrays import Floats, Ints

_RIDGE = 1e-9
_TWO_MEANS_STEPS = 4


@dataclass(frozen=True)
class Rows:
    """`values` (N, D) have no gaps, and `weights` (N) average one or more."""

    shape: Shape
    values: Floats
    weights: Floats
    within: Floats

    @property
    def fewest(self) -> int:
        """How many rows a component's own covariance needs."""
        return self.shape.n_features + 1 if self.shape.covariance_type == "full" else 2

    def parameters(self, shares: Floats) -> Floats:
        """An M-step, in which a component of too few rows borrows from the pooled covariance."""
        mass = shares * self.weights
        counts = mass.sum(axis=1)
        means = mass @ self.values / np.maximum(counts, 1e-300)[:, None]
        means[counts == 0] = self.values[0]
        blocks = np.array(
            [self.scatter(self.values - mean, m) for mean, m in zip(means, mass, strict=True)]
        )
        pooled = self.widened(blocks.sum(axis=0) / counts.sum())
        if self.shape.covariance_type == "tied":
            blocks = pooled
        else:
            own = counts.reshape(-1, *[1] * pooled.ndim)
            borrowed = np.maximum(self.fewest + 1 - own, 1e-6)
            blocks = (blocks + borrowed * pooled) / (own + borrowed)
        counts = np.maximum(counts, 0.5)
        return np.concatenate([counts / counts.sum(), means.ravel(), blocks.ravel()])

    def scatter(self, deviations: Floats, mass: Floats) -> Floats:
        """In the shape of one of the kernels' covariances."""
        if self.shape.dense:
            return (deviations.T * mass) @ deviations
        squares = mass @ deviations**2
        return squares if self.shape.covariance_type == "diag" else squares.mean(keepdims=True)

    def widened(self, block: Floats) -> Floats:
        """Positive definite, even for collinear rows."""
        if self.shape.dense:
            return block + np.diag(_RIDGE * (block.diagonal() + self.within))
        return block + _RIDGE * self.within[: len(block)]

    def standardised(self, share: Floats) -> Floats:
        """All rows, in coordinates where those of one component have mean 0 and covariance I."""
        mass = share * self.weights + 1e-300
        mass /= mass.sum()
        deviations = self.values - mass @ self.values
        return whitened(deviations, self.widened(self.scatter(deviations, mass)))

    def pick(self, share: Floats, size: int, rng: Generator) -> Ints:
        """Rows drawn in proportion to their shares and weights."""
        cumulative = np.cumsum(share * self.weights + 1e-300)
        return np.searchsorted(cumulative, rng.random(size) * cumulative[-1])

    def split(self, share: Floats, rng: Generator) -> Floats:
        """The part of a component's share (N) that a new one takes: one side, or its core."""
        points, kind = self.standardised(share), rng.integers(3)
        if kind == 0:
            return self.halved(share, points, rng)
        first, second, third = self.pick(share, 3, rng)
        if kind == 1 and self.shape.covariance_type != "tied":
            logps = np.vecdot(points, points)
        else:
            logps = points @ (points[first] - points[second])
        return share * (logps < logps[third])

    def halved(self, share: Floats, points: Floats, rng: Generator) -> Floats:
        """One side's part of the share, by 2-means on the rows' `points` (N, D)."""
        centres, mass = points[self.pick(share, 2, rng)], share * self.weights
        for _ in range(_TWO_MEANS_STEPS):
            side = (points - (centres[0] + centres[1]) / 2) @ (centres[0] - centres[1]) > 0
            halves = np.array([side, ~side]) * mass
            centres = halves @ points / (halves.sum(axis=1)[:, None] + 1e-300)
        return share * side

    def labelled(self, labels: Ints) -> Floats:
        """The parameters of a division in which each row has one component."""
        return self.parameters(1.0 * (np.arange(self.shape.n_components)[:, None] == labels))


def whitened(deviations: Floats, covariance: Floats) -> Floats:
    """(N, D) in coordinates where a covariance, or its diagonal, is the identity."""
    points: Floats
    if covariance.ndim == 2:
        points = deviations @ dtrtri(np.linalg.cholesky(covariance), lower=True)[0].T
    else:
        points = deviations / np.sqrt(covariance)
    return points


def nearest(points: Floats, row: int, count: int) -> Ints:
    """The `count` rows whose `points` (N, D) are nearest to those of one."""
    gaps = points - points[row]
    return np.argpartition(np.vecdot(gaps, gaps), min(count, len(points)) - 1)[:count]
