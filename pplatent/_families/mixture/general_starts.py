"""Starts and moves for a mixture of any emissions, each made from a partition of the rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from pplatent._families.mixture.expected import Maximiser
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.callbacks import Function
from pplatent._numerics.resampling import resample

_LLOYD_STEPS = 3
# The first M-step weighs rows by their distance from pooled parameters, which the next one mends.
_M_STEPS = 2


@dataclass(frozen=True)
class PartitionStarts:
    """`points` (N, F) place the rows, which have these `weights`.

    `smoothed` makes M-steps under a prior, so that no start has a probability of zero.
    """

    points: Floats
    weights: Floats
    pooled: Floats
    smoothed: Maximiser
    membership: Function

    @property
    def _count(self) -> int:
        return len(self.smoothed.mixture.counts)

    def _parameters(self, shares: Floats) -> Floats:
        self.smoothed.mixture.parameters[:] = self.pooled
        out = np.empty_like(self.pooled)
        for _ in range(_M_STEPS):
            self.smoothed.assume(shares.ravel(), out)
        return out

    def _k_means(self, weights: Floats, count: int, steps: int, rng: Generator) -> Ints:
        """Labels after some of Lloyd's steps, at times on only some of the coordinates.

        Centres are rows, drawn by their weights, and at times by their squared distance from the
        earlier centres too, which lets a few far rows have a component.
        """
        points, power = self.points, rng.integers(2)
        if rng.random() < 0.5:
            points = points[
                :, rng.permutation(points.shape[1])[: rng.integers(points.shape[1]) + 1]
            ]
        centres, distances = np.empty((count, points.shape[1])), np.full(len(points), np.inf)
        for k in range(count):
            centres[k] = points[resample(rng, weights * distances ** (power * (k > 0)) + 1e-300, 1)]
            if power:
                distances = np.minimum(distances, ((points - centres[k]) ** 2).sum(axis=1))
        centres = centres + 1e-3 * rng.standard_normal(centres.shape)  # equal rows may be drawn
        for _ in range(steps + 1):
            labels: Ints = (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
            members = np.eye(count)[labels].T * weights
            centres = (members @ points + 1e-9 * centres) / (members.sum(axis=1)[:, None] + 1e-9)
        return labels

    def fresh(self, rng: Generator) -> Iterator[Floats]:
        count, each = self._count, np.eye(self._count)
        while True:
            yield self._parameters(each[self._k_means(self.weights, count, _LLOYD_STEPS, rng)])
            yield self._parameters(each[self._k_means(self.weights, count, 0, rng)])
            yield self._parameters(each[rng.integers(count, size=len(self.points))])

    def moves(self, parameters: Floats, rng: Generator) -> Iterator[Floats]:
        """One component gives its rows to the others, and takes part of one of them."""
        count = self._count
        current = self.membership.map(parameters, len(self.points) * count)[1].reshape(-1, count)
        while count > 1:
            freed, parent = rng.permutation(count)[:2]
            shares = (current + 1e-300) * (np.arange(count) != freed)
            shares /= shares.sum(axis=1, keepdims=True)
            sides = self._k_means(
                self.weights * shares[:, parent], 2, int(rng.integers(_LLOYD_STEPS)), rng
            )
            shares[:, freed] = shares[:, parent] * sides
            shares[:, parent] -= shares[:, freed]
            yield self._parameters(shares)
