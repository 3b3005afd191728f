"""Moves from one maximum of a mixture to starts that may lead to a better one.

Merging and splitting follow Ueda, Nakano, Ghahramani and Hinton's split-and-merge EM. On a short
table each component also fits its own rows so closely that EM never moves one, so other moves do.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from pplatent._families.mixture.partitions import Rows, nearest, whitened
from pplatent._numerics.arrays import Floats, Ints

# Rows for each parameter, beyond which no single row holds a component in place.
_SHORT_TABLE = 20
_TEMPERATURES = 0.5, 4.0


class Maximum:
    """Scores (K, N) are log weight + log density, less a constant."""

    def __init__(self, rows: Rows, parameters: Floats) -> None:
        self._rows, shape = rows, rows.shape
        weights, self._means, blocks = shape.split(parameters)
        self._blocks = blocks = np.array([rows.widened(block) for block in blocks])
        self._pooled = np.tensordot(weights, blocks, 1) if len(blocks) > 1 else blocks[0]
        counts = np.maximum(weights * rows.weights.sum(), 1e-300)
        distances = np.array([np.square(self._points(k)).sum(axis=1) for k in range(len(weights))])
        if shape.dense:
            log_volumes = np.linalg.slogdet(blocks)[1] / 2
        else:
            log_volumes = np.log(shape.variances(blocks)).sum(axis=1) / 2
        peaks = (np.log(counts) - log_volumes)[:, None]
        self._scores = peaks - distances / 2
        self._shares = _softmax(self._scores)
        self._labels = self._shares.argmax(axis=0)
        self._held_out = peaks - self._held_out_distances(distances, counts) / 2
        second, first = np.sort(self._scores, axis=0)[-2:]
        # Components by what is lost if their rows go to the next best, and by their size.
        self._spare = np.argsort(self._shares @ (rows.weights * np.logaddexp(0, first - second)))
        self._large = np.argsort(-np.log(counts) - log_volumes)
        self._worst_rows = np.argsort(first)

    def moves(self, rng: Generator) -> Iterator[Floats]:
        is_short = len(self._labels) < _SHORT_TABLE * self._rows.shape.size
        for turn in itertools.count():
            yield self._merged_and_split(turn, rng)
            if is_short:
                yield self._redrawn(rng)
            else:
                yield self._merged_and_split(turn + 1, rng)
            yield self._reborn(turn, rng)
            if is_short:
                yield self._with_rows_moved(rng)
            yield self._divided_again(rng)

    def _points(self, k: int) -> Floats:
        return whitened(self._rows.values - self._means[k], self._blocks[k % len(self._blocks)])

    def _held_out_distances(self, distances: Floats, counts: Floats) -> Floats:
        """About what a row would cost a component that was fitted again with or without it."""
        shape, own = self._rows.shape, np.maximum(counts, 1.5)[:, None]
        freedom = counts.sum() if shape.covariance_type == "tied" else own
        freedom = freedom * (1 if shape.dense else shape.n_features**0.5)
        leaving = -np.log(np.maximum(1 - distances * own / (own - 1) / freedom, 1e-3))
        joining = np.log1p(distances * own / (own + 1) / freedom)
        costs: Floats = freedom * (self._shares * leaving + (1 - self._shares) * joining)
        return costs

    def _without(self, k: int) -> Floats:
        scores = self._scores.copy()
        scores[k] = -np.inf
        return _softmax(scores)

    def _split(
        self, shares: Floats, parent: int, child: int, by_shape: bool, rng: Generator
    ) -> Floats:
        """`by_shape` cuts across the direction in which the parent is longer than the rest."""
        rows = self._rows
        if by_shape:
            points = whitened(rows.values - self._means[parent], self._pooled)
            shares[child] = rows.halved(shares[parent], points, rng)
        else:
            shares[child] = rows.split(shares[parent], rng)
        shares[parent] -= shares[child]
        return rows.parameters(shares)

    def _merged_and_split(self, turn: int, rng: Generator) -> Floats:
        """A spare component gives its rows to its neighbours, and takes part of a large one."""
        freed = _early(self._spare, turn, rng)
        parent = _early(self._large[self._large != freed], turn, rng)
        return self._split(self._without(freed), parent, freed, turn % 3 < 2, rng)

    def _divided_again(self, rng: Generator) -> Floats:
        """Two neighbours pool their rows, and divide them in another way."""
        shares, freed = self._shares.copy(), int(rng.integers(len(self._shares)))
        host = int(self._without(freed)[:, self._rows.pick(shares[freed], 1, rng)[0]].argmax())
        shares[host] += shares[freed]
        return self._split(shares, host, freed, False, rng)

    def _reborn(self, turn: int, rng: Generator) -> Floats:
        """A spare component starts again, on the rows that fit worst or on those around one row."""
        rows, freed = self._rows, _early(self._spare, 2 * turn + 1, rng)
        shares, n_rows, kind = self._without(freed), len(self._labels), rng.integers(3)
        size = int(_log_uniform(rows.fewest, max(n_rows / len(shares), 2 * rows.fewest), rng))
        if kind == 0:
            taken = self._worst_rows[:size]
        else:
            rank = int(_log_uniform(1, n_rows, rng)) - 1 if kind == 1 else rng.integers(n_rows)
            row = self._worst_rows[rank]
            taken = nearest(self._points(self._labels[row]), row, size)
        shares[:, taken] = 0
        shares[freed, taken] = 1
        return rows.parameters(shares)

    def _noisy_scores(self, rng: Generator) -> Floats:
        temperature = _log_uniform(*_TEMPERATURES, rng)
        return self._held_out + temperature * rng.gumbel(size=self._held_out.shape)

    def _redrawn(self, rng: Generator) -> Floats:
        """Every row draws its component, by its density had it been left out."""
        return self._rows.labelled(self._noisy_scores(rng).argmax(axis=0))

    def _with_rows_moved(self, rng: Generator) -> Floats:
        """One component takes, or gives up, the few rows that are most in doubt."""
        scores, shares, labels = self._noisy_scores(rng), self._shares.copy(), self._labels
        (count, n_rows), everyone = shares.shape, np.arange(len(labels))
        own, k = scores[labels, everyone], rng.integers(count)
        scores[labels, everyone] = -np.inf
        if rng.integers(2):
            targets, margins = np.full(n_rows, k), own - scores[k]
        else:
            targets = scores.argmax(axis=0)
            margins = np.where(labels == k, own - scores.max(axis=0), np.inf)
        moved = np.argsort(margins)[: int(_log_uniform(1, max(n_rows / count / 2, 2), rng))]
        shares[:, moved] = 0
        shares[targets[moved], moved] = 1
        return self._rows.parameters(shares)


def _early(ranking: Ints, turn: int, rng: Generator) -> int:
    """The first of a ranking at the first turn, and in time any."""
    return int(ranking[rng.integers(min(turn + 1, len(ranking)))])


def _log_uniform(low: float, high: float, rng: Generator) -> float:
    return float(low * (high / low) ** rng.random())


def _softmax(scores: Floats) -> Floats:
    shares: Floats = np.exp(scores - scores.max(axis=0))
    shares /= shares.sum(axis=0)
    return shares
