"""Where the search for a Gaussian mixture's maxima starts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from pplatent._data.table import Table
from pplatent._data.tiles import Tiles
from pplatent._families.mixture.emissions.gaussian import GaussianEmission
from pplatent._families.mixture.lloyd import Lloyd
from pplatent._families.mixture.moves import Maximum
from pplatent._families.mixture.partitions import Rows, nearest, whitened
from pplatent._families.mixture.passes import Mixture
from pplatent._families.mixture.shape import Shape
from pplatent._numerics.arrays import Floats

_LLOYD_STEPS = 3
_NEIGHBOURHOOD_STEPS = 3
_THINNEST_NEIGHBOURHOOD = 1e-4


@dataclass(frozen=True)
class Starts:
    gaussians: GaussianEmission
    table: Table
    tiles: Tiles

    @property
    def shape(self) -> Shape:
        return self.gaussians.shape

    @property
    def within(self) -> Floats:
        return self.gaussians.within

    def fresh(self, rng: Generator) -> Iterator[Floats]:
        """Several kinds in turn: each finds maxima that the others tend to miss.

        Those from `lloyd` measure distance in the columns' sds, which serves best among many
        columns of noise. The others do not depend on how the axes are turned.
        """
        shape, count = self.shape, self.shape.n_components
        variances = np.maximum(self.table.summary.sd**2, self.within)
        metric = np.ones_like(variances) if shape.covariance_type == "spherical" else 1 / variances
        lloyd = Lloyd.of(self.table, count, metric)

        def around(centres: Floats, variances: Floats) -> Floats:
            blocks = shape.blocks_from_variances(variances)
            return np.concatenate([np.full(count, 1 / count), centres, blocks.ravel()])

        while True:
            yield around(_k_means(lloyd, rng), self.within)
            yield self._by_neighbourhoods(rng)
            yield around(lloyd.seeds(rng), self.within)
            yield self._by_splits(rng)
            yield around(lloyd.seeds(rng, spread_out=False), self.within)
            yield around(lloyd.seeds(rng), variances)
            yield self._rows.labelled(rng.integers(count, size=len(self._rows.values)))

    @cached_property
    def _rows(self) -> Rows:
        """In the order of the tiles, with each gap at its column's mean."""
        table, source = self.table, self.tiles.source
        values, weights = table.values[source], table.weights[source]
        values = np.where(np.isnan(values), table.summary.mean, values)
        return Rows(self.shape, values, weights / min(weights.mean(), 1), self.within)

    @cached_property
    def _whitened(self) -> tuple[Floats, Lloyd]:
        """The rows with a covariance of I, and k-means on a copy that may be overwritten."""
        rows = self._rows
        points = rows.standardised(np.ones(len(rows.values)))
        table = Table(points.copy(), self.table.columns, row_weights=rows.weights)
        return points, Lloyd.of(table, self.shape.n_components, np.ones(self.shape.n_features))

    def _by_neighbourhoods(self, rng: Generator) -> Floats:
        """k-means in the covariance of some rows' neighbourhoods, which follows long clusters."""
        rows, count, (points, lloyd) = self._rows, self.shape.n_components, self._whitened
        size = max(int(len(points) / count * rng.uniform(0.3, 1)), 2 * rows.fewest)
        seeds = rows.pick(np.ones(len(points)), count, rng)
        for _ in range(rng.integers(_NEIGHBOURHOOD_STEPS + 1)):
            near = points[[nearest(points, seed, size) for seed in seeds]]
            deviations = (near - near.mean(axis=1, keepdims=True)).reshape(-1, points.shape[1])
            block = rows.scatter(deviations, np.full(len(deviations), 1 / len(deviations)))
            identity = np.eye(len(block)) if self.shape.dense else 1
            points = whitened(points, block + _THINNEST_NEIGHBOURHOOD * identity)
        lloyd.values[:] = points
        _k_means(lloyd, rng)
        return rows.labelled(lloyd.labels)

    def _by_splits(self, rng: Generator) -> Floats:
        rows = self._rows
        shares = np.zeros((self.shape.n_components, len(rows.values)))
        shares[0] = 1
        for k in range(1, len(shares)):
            parent = shares[:, rows.pick(np.ones(len(rows.values)), 1, rng)[0]].argmax()
            shares[k] = rows.split(shares[parent], rng)
            shares[parent] -= shares[k]
        return rows.parameters(shares)

    def moves(self, parameters: Floats, rng: Generator) -> Iterator[Floats]:
        """Starts near a maximum, without end."""
        if self.shape.n_components > 1:
            yield from Maximum(self._completed(parameters), parameters).moves(rng)

    def _completed(self, parameters: Floats) -> Rows:
        """The rows with each gap at its mean under the row's most probable component."""
        rows, tiles = self._rows, self.tiles
        if tiles.n_complete == len(rows.values):
            return rows
        mixture, parts = Mixture.of([self.gaussians], [tiles]), []
        mixture.parameters[:] = parameters
        mixture.refresh()
        for tile in range(len(tiles.values)):
            mixture.weigh(tile)
            labels = mixture.shares.argmax(axis=0)
            deviations = mixture.emission.deviations[labels, :, np.arange(len(labels))]
            parts.append(mixture.emission.means[labels] + deviations)
        return replace(rows, values=np.concatenate(parts)[: len(rows.values)])


def _k_means(lloyd: Lloyd, rng: Generator) -> Floats:
    centres = lloyd.seeds(rng)
    for _ in range(_LLOYD_STEPS):
        lloyd.step(centres.copy(), centres)
    return centres
