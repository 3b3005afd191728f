"""k-means++ seeding and Lloyd's step, over the observed cells of weighted rows."""

import math

import numpy as np
from numpy.random import Generator

from pplatent._data.table import Table
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints


class Lloyd(Struct):
    """Distances are sum_d metric_d (x_d - centre_d)^2 over a row's observed cells.

    Centres are flat vectors (K * D). `labels` and `distances` (N) are those of the last step.
    """

    values: Floats
    weights: Floats
    column_means: Floats
    metric: Floats
    labels: Ints
    distances: Floats
    mass: Floats

    @classmethod
    def of(cls, table: Table, n_centres: int, metric: Floats) -> "Lloyd":
        n_rows, size = table.values.shape
        weights = table.informative * table.weights
        scratch = np.zeros(n_rows, np.int64), np.zeros(n_rows), np.zeros(n_centres * size)
        return cls(table.values, weights, table.summary.mean, metric, *scratch)

    def seeds(self, rng: Generator, spread_out: bool = True) -> Floats:
        """Centres on rows: by greedy k-means++, or else drawn by weight alone."""
        n_centres = len(self.mass) // len(self.metric)
        centres = np.empty(len(self.mass))
        self._seed(rng.random((n_centres, 2 + int(math.log(n_centres)))), spread_out, centres)
        return centres

    @kernel
    def _distance(self, n: int, centres: Floats, k: int) -> float:
        size, distance = len(self.metric), 0.0
        row, centre, metric = self.values[n], centres[k * size : (k + 1) * size], self.metric
        for d in range(size):
            difference = row[d] - centre[d]
            distance += 0.0 if np.isnan(difference) else metric[d] * difference * difference
        return distance

    @kernel
    def _place(self, n: int, centres: Floats, k: int) -> None:
        for d in range(len(self.metric)):
            x = self.values[n, d]
            centres[k * len(self.metric) + d] = self.column_means[d] if np.isnan(x) else x

    @kernel
    def _pick(self, target: float) -> int:
        """The row at which the running sum of weight * distance passes `target`."""
        chosen = 0
        for n in range(len(self.weights)):
            if self.weights[n] * self.distances[n] > 0:
                chosen = n
                target -= self.weights[n] * self.distances[n]
                if target < 0:
                    break
        return chosen

    @kernel
    def _seed(self, uniforms: Floats, spread_out: bool, centres: Floats) -> None:
        """Draw several rows in proportion to their distance, and keep the one that helps most."""
        weights, distances = self.weights, self.distances
        linalg.fill(distances, 1.0)
        for k in range(len(uniforms)):
            total = 0.0
            for n in range(len(weights)):
                total += weights[n] * distances[n]
            best, least = self._pick(uniforms[k, 0] * total), math.inf
            for trial in range(uniforms.shape[1] if k and spread_out else 0):
                row, remaining = self._pick(uniforms[k, trial] * total), 0.0
                self._place(row, centres, k)
                for n in range(len(weights)):
                    remaining += weights[n] * min(distances[n], self._distance(n, centres, k))
                if remaining < least:
                    best, least = row, remaining
            self._place(best, centres, k)
            for n in range(len(weights) if spread_out else 0):
                distance = self._distance(n, centres, k)
                distances[n] = min(distances[n], distance) if k else distance

    @kernel
    def step(self, centres: Floats, out: Floats) -> float:
        """Return minus the inertia at `centres`, and put the clusters' means in `out`.

        An empty cluster restarts on the row that is served worst, which cannot raise the inertia.
        """
        size, mass, distances, inertia = len(self.metric), self.mass, self.distances, 0.0
        linalg.fill(out, 0.0)
        linalg.fill(mass, 0.0)
        for n in range(len(self.values)):
            nearest, least = 0, math.inf
            for k in range(len(centres) // size):
                distance = self._distance(n, centres, k)
                if distance < least:
                    nearest, least = k, distance
            self.labels[n], distances[n] = nearest, self.weights[n] * least
            inertia += distances[n]
            for d in range(size):
                at = nearest * size + d
                if not np.isnan(self.values[n, d]):
                    mass[at] += self.weights[n]
                    out[at] += self.weights[n] * (self.values[n, d] - centres[at])
        for k in range(len(centres) // size):
            occupied = False
            for at in range(k * size, (k + 1) * size):
                out[at] = centres[at] + (out[at] / mass[at] if mass[at] > 0 else 0.0)
                occupied |= mass[at] > 0
            if not occupied:
                worst = 0
                for n in range(len(distances)):
                    worst = n if distances[n] > distances[worst] else worst
                self._place(worst, out, k)
                distances[worst] = 0.0
        return -inertia
