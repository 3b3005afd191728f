"""Starts and moves for a hidden Markov model, each made from a partition of the steps."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.ndimage import uniform_filter1d

from pplatent._families.mixture.general_starts import PartitionStarts
from pplatent._numerics.arrays import Floats

_WINDOW_RATIO, _MOST_WINDOWS = 4, 4


@dataclass(frozen=True)
class SeriesStarts(PartitionStarts):
    """Steps are also grouped by their local mean and spread, which show regimes that overlap."""

    def _parameters(self, shares: Floats) -> Floats:
        parameters, moves = super()._parameters(shares), 1 + shares[:-1].T @ shares[1:]
        parameters[: moves.size] = (moves / moves.sum(axis=1, keepdims=True)).ravel()
        return parameters

    @cached_property
    def _views(self) -> list["SeriesStarts"]:
        views, longest = [self], len(self.points) / (2 * self._count)
        for power in range(1, _MOST_WINDOWS + 1):
            if (window := _WINDOW_RATIO**power) < longest:
                means = uniform_filter1d(self.points, window, axis=0)
                spreads = uniform_filter1d(np.abs(self.points - means), window, axis=0)
                views.append(replace(self, points=np.c_[means, 2 * spreads]))
        return views

    def fresh(self, rng: Generator) -> Iterator[Floats]:
        return _in_turn([PartitionStarts.fresh(view, rng) for view in self._views])

    def moves(self, parameters: Floats, rng: Generator) -> Iterator[Floats]:
        return _in_turn([PartitionStarts.moves(view, parameters, rng) for view in self._views])


def _in_turn(sources: list[Iterator[Floats]]) -> Iterator[Floats]:
    for source in itertools.cycle(sources):
        if (start := next(source, None)) is None:
            return
        yield start
