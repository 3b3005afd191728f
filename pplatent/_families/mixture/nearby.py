"""Labels for a mixture of many Gaussians, drawn among only the components that are near.

The rows are sorted so that a tile holds a few compact runs. A bound on each component's density
over a run then rules out those whose probability is below rounding error in all of its rows.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage

from pplatent._data.table import Table
from pplatent._data.tiles import TILE, Tiles
from pplatent._families.mixture.emissions.dense import HALF_LOG_TAU
from pplatent._families.mixture.passes import Mixture
from pplatent._jit.lanes import LANES, load, spread, sqrt, store, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros
from pplatent._numerics.averaging import batches, evenly_thinned
from pplatent._numerics.padded import width_for

FEWEST_COMPONENTS, FEWEST_TILES = 10, 8
# exp(-40) is a fiftieth of the spacing of the uniforms that draw a label.
_NEGLIGIBLE = 40.0
_ROWS_FOR_ANCHORS = 4096


class SortedRows(NamedTuple):
    """Tile t has the runs from first_run[t] on. Run r has the rows from edges[r] to edges[r + 1].

    centres, reaches (R, D)   every row of a run has |(x - centre) / reach| <= 1
    """

    tiles: Tiles
    first_run: Ints
    edges: Ints
    centres: Floats
    reaches: Floats

    @classmethod
    def of(cls, rows: Table, count: int) -> "SortedRows":
        """For whole tiles of complete rows. A run shares its tile, and the nearest anchor."""
        points = (rows.values - rows.summary.mean) / np.where(
            rows.summary.sd > 0, rows.summary.sd, 1
        )
        anchors = _anchors(evenly_thinned(points, _ROWS_FOR_ANCHORS), count)
        halves, spans = np.vecdot(anchors, anchors) / 2, batches(len(points), len(anchors))
        nearest = np.concatenate([(points[at] @ anchors.T - halves).argmax(axis=1) for at in spans])
        rows, tops = (
            rows.take(order := np.argsort(nearest, kind="stable")),
            np.arange(0, len(points) + 1, TILE),
        )
        edges = np.union1d(tops, 1 + np.flatnonzero(np.diff(nearest[order])))
        firsts, lengths = edges[:-1], np.diff(edges)
        centres = np.add.reduceat(rows.values, firsts) / lengths[:, None]
        squares = (rows.values - centres.repeat(lengths, axis=0)) ** 2
        variances = np.add.reduceat(squares, firsts) / lengths[:, None] + 1e-300
        farthest = np.maximum.reduceat(
            (squares / variances.repeat(lengths, axis=0)).sum(axis=1), firsts
        )
        reaches = np.sqrt(variances * farthest[:, None])
        return cls(Tiles.of(rows), np.searchsorted(edges, tops), edges, centres, reaches)


def _anchors(points: Floats, count: int) -> Floats:
    """Evenly spaced rows, then those farthest from all so far; ordered to keep like with like."""
    chosen, gaps = [], np.full(len(points), np.inf)
    for i in range(3 * count):
        chosen.append(i * len(points) // (2 * count) if i < 2 * count else int(gaps.argmax()))
        deviations = points - points[chosen[-1]]
        gaps = np.minimum(gaps, np.vecdot(deviations, deviations))
    anchors: Floats = points[chosen][leaves_list(linkage(points[chosen], "average"))]
    return anchors


class Nearby(Struct):
    """Tiles `first` to `stop` of `SortedRows`. The components lie in the lanes of its arrays.

    precisions (D, D, padded K), means (D, padded K)
    peaks                 each component's log weight and log density, at its mean
    at_centre, highest    the same at a run's centre, and a bound on it in the run
    near (K), place (K)   the components in a tile's `shares`, and each one's row there or -1
    """

    mixture: Mixture
    first: int
    stop: int
    first_run: Ints
    edges: Ints
    centres: Floats
    reaches: Floats
    precisions: Floats
    means: Floats
    peaks: Floats
    at_centre: Floats
    highest: Floats
    near: Ints
    place: Ints
    n_near: int = 0

    @classmethod
    def of(cls, mixture: Mixture, first: int, stop: int, rows: SortedRows) -> "Nearby":
        count, size = mixture.emission.means.shape
        wide, (near, place) = width_for(count), np.zeros((2, count), np.int64)
        gaussians = aligned_zeros(size, size, wide), aligned_zeros(size, wide)
        peaks, at_centre, highest = aligned_zeros(3, wide)
        return cls(
            mixture, first, stop, *rows[1:], *gaussians, peaks, at_centre, highest, near, place
        )

    @kernel
    def _begin(self, parameters: Floats) -> None:
        mixture, gaussians, size = self.mixture, self.mixture.emission, len(self.means)
        linalg.copy(parameters, mixture.parameters)
        mixture.refresh()
        for k in range(len(self.near)):
            g = k % len(gaussians.covariances)
            volume = gaussians.log_root_determinant[g] + size * HALF_LOG_TAU
            self.peaks[k] = mixture.log_weights[k] - volume
            for i in range(size):
                self.means[i, k] = gaussians.means[k, i]
                for j in range(size):
                    self.precisions[i, j, k] = gaussians.precision[g, i, j]

    @kernel
    def _bound(self, run: int) -> None:
        """With v = Sigma^-1 (centre - mean) and q = v'(centre - mean), by Cauchy and Schwarz,

        a row's squared distance is at least (v'(x - mean))^2 / q >= (q - |v reach|)^2 / q.
        """
        centre, reach, means, precisions = (
            self.centres[run],
            self.reaches[run],
            self.means,
            self.precisions,
        )
        for at in range(0, len(self.peaks), LANES):
            square, slack = spread(0.0), spread(0.0)
            for i in range(len(centre)):
                slope = spread(0.0)
                for j in range(len(centre)):
                    slope += load(precisions, (i, j, at)) * (centre[j] - load(means, (j, at)))
                square += slope * (centre[i] - load(means, (i, at)))
                slack += (reach[i] * slope) * (reach[i] * slope)
            least, peak = square - sqrt(slack), load(self.peaks, (at,))
            store(self.at_centre, (at,), peak - 0.5 * square)
            store(
                self.highest,
                (at,),
                peak - where_less(0.0, least, 0.5 * least * least / square, 0.0),
            )

    @kernel
    def _include(self, tile: int, k: int) -> None:
        if self.place[k] < 0:
            self.mixture.score(tile, k, self.mixture.shares[self.n_near])
            self.near[self.n_near], self.place[k] = k, self.n_near
            self.n_near += 1

    @kernel
    def _choose(self, tile: int) -> None:
        """Score each run's likeliest component, and all that may come near it in some row."""
        place, at_centre, highest, shares = (
            self.place,
            self.at_centre,
            self.highest,
            self.mixture.shares,
        )
        self.n_near = 0
        for k in range(len(place)):
            place[k] = -1
        for run in range(self.first_run[tile], self.first_run[tile + 1]):
            self._bound(run)
            best, lowest = 0, math.inf
            for k in range(len(place)):
                best = k if at_centre[k] > at_centre[best] else best
            self._include(tile, best)
            for score in shares[
                place[best], self.edges[run] - tile * TILE : self.edges[run + 1] - tile * TILE
            ]:
                lowest = min(lowest, score)
            for k in range(len(place)):
                if not highest[k] < lowest - _NEGLIGIBLE:
                    self._include(tile, k)

    @kernel
    def draw_labels(self, given: Floats, out: Floats) -> float:
        """From the parameters and a key to the uniforms: the statistics, and the log-likelihood."""
        mixture, log_likelihood = self.mixture, 0.0
        self._begin(given[:-1])
        for tile in range(self.first, self.stop):
            self._choose(tile)
            shares = mixture.shares[: self.n_near]
            log_likelihood += mixture.normalise(tile, shares)
            mixture.draw_among(given[-1], tile, shares)
            for at in range(self.n_near):
                k, own = self.near[at], shares[at]
                count = mixture.count(tile, own)
                if count > 0:
                    mixture.counts[k] += count
                    mixture.emission.expect(tile, k, own)
        linalg.copy(mixture.statistics, out)
        return log_likelihood
