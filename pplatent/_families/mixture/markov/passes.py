"""A mixture's emissions joined to the chain: the passes over the steps."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from pplatent._blocks.parameter import Goal
from pplatent._blocks.transforms.simplex import LEAST_PROBABILITY
from pplatent._data.tiles import TILE, Tiles
from pplatent._families.mixture.emissions.emission import Emission
from pplatent._families.mixture.markov.chain import Chain
from pplatent._families.mixture.markov.transitions import Stationary
from pplatent._families.mixture.passes import Mixture
from pplatent._jit.lanes import LANES, load, spread, store, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros

STATIONARY, LEARNED, UNIFORM = "stationary", "learned", "uniform"


def workspace_of(
    emissions: Sequence[Emission], tiles: Sequence[Tiles], goal: Goal | None = None
) -> Mixture:
    count, is_learned = emissions[0].count, emissions[0].options["initial"] == LEARNED
    return Mixture.of(emissions, tiles, goal, (count * (count + is_learned), count * (count + 1)))


def chain_views(mixture: Mixture, initial: str) -> tuple[Floats, Floats, Floats, Floats]:
    """The transition matrix and any learned initial law, and the statistics of the two."""
    count = len(mixture.counts)
    values = mixture.parameters[: count * (count + (initial == LEARNED))].reshape(-1, count)
    sums = mixture.statistics[-count * (count + 1) :].reshape(-1, count)
    return values[:count], values[count:].reshape(-1), sums[:count], sums[count]


class Markov(Struct):
    """The chain's columns follow the mixture's tiles, and then come the steps with no cell.

    The mixture's parameters begin with the `n_own` of the chain.
    """

    mixture: Mixture
    chain: Chain
    stationary: Stationary
    is_stationary: bool
    n_own: int

    @classmethod
    def of(cls, mixture: Mixture, starts: Ints, initial: str) -> "Markov":
        (transition, law, moves, firsts), source = (
            chain_views(mixture, initial),
            mixture.tiles.source,
        )
        count, stationary, n_own = (
            len(firsts),
            Stationary.of(transition),
            transition.size + len(law),
        )
        law = {LEARNED: law, STATIONARY: stationary.law}.get(initial, np.full(count, 1 / count))
        places, is_empty = np.empty(starts[-1], np.uint32), np.ones(starts[-1], bool)
        places[source], is_empty[source] = np.arange(len(source)), False
        tiled = -(-len(source) // LANES) * LANES
        places[is_empty] = tiled + np.arange(n_empty := starts[-1] - len(source))
        width = tiled - (-n_empty // LANES) * LANES
        tapes: list[Any] = [*aligned_zeros(3, count, width), *aligned_zeros(3, width)]
        tapes += [np.zeros((count, count)), np.zeros(count), np.zeros(count), 0]
        chain = Chain(transition, law, starts, places, moves, firsts, *tapes)
        return cls(mixture, chain, stationary, initial == STATIONARY, n_own)

    @kernel
    def _emit(self, tile: int) -> None:
        logs, mixture, first = self.chain.logs, self.mixture, tile * TILE
        for k in range(len(logs)):
            for n in range(0, mixture.tiles.rows_in(tile), LANES):
                store(logs, (k, first + n), spread(0.0))
            mixture.emission.add_log_densities(tile, k, logs[k, first:])

    @kernel
    def filter(self, parameters: Floats, _: Floats) -> float:
        """The log-likelihood."""
        linalg.copy(parameters, self.mixture.parameters)
        for value in parameters[: self.n_own]:
            if not value >= 0:
                return -math.inf
        if not self.mixture.refresh():
            return -math.inf
        if self.is_stationary:
            self.stationary.solve()
        for tile in range(len(self.mixture.tiles.values)):
            self._emit(tile)
        log_likelihood = self.chain.filter()
        return log_likelihood if log_likelihood > -math.inf else -math.inf

    @kernel
    def expect(self, parameters: Floats, out: Floats) -> float:
        """The E-step. An emission keeps only its last tile's errors, so the others are redone."""
        mixture, tiles, log_likelihood = (
            self.mixture,
            self.mixture.tiles,
            self.filter(parameters, out),
        )
        if not log_likelihood > -math.inf:
            return log_likelihood
        self.chain.smooth()
        for tile in range(len(tiles.values) - 1, -1, -1):
            if tile < len(tiles.values) - 1:
                self._emit(tile)
            for k in range(len(mixture.counts)):
                for n in range(0, tiles.rows_in(tile), LANES):
                    share = load(self.chain.shares, (k, tile * TILE + n))
                    store(
                        mixture.shares,
                        (k, n),
                        where_less(0.0, load(tiles.weights, (tile, n)), share, 0.0),
                    )
            mixture.add_expected(tile)
        return log_likelihood

    @kernel
    def draw(self, rng: Generator, parameters: Floats, out: Floats) -> float:
        """Filter forwards and sample backwards (Chib, 1996), and leave that path's statistics."""
        mixture, tiles, log_likelihood = (
            self.mixture,
            self.mixture.tiles,
            self.filter(parameters, out),
        )
        if not log_likelihood > -math.inf:
            return math.nan
        self.chain.sample(rng, 0)
        for tile in range(len(tiles.values) - 1, -1, -1):
            if tile < len(tiles.values) - 1:
                self._emit(tile)
            for k in range(len(mixture.counts)):
                for n in range(0, tiles.rows_in(tile), LANES):
                    miss = load(self.chain.labels, (tile * TILE + n,)) - float(k)
                    store(
                        mixture.shares,
                        (k, n),
                        where_less(miss * miss, 0.5, load(tiles.weights, (tile, n)), 0.0),
                    )
            mixture.add_drawn(rng, tile)
        return log_likelihood

    @kernel
    def gradient(self, parameters: Floats, out: Floats) -> float:
        """By Fisher's identity, the gradient is the expected complete-data one."""
        chain, own, count = self.chain, self.stationary, len(self.mixture.counts)
        log_likelihood = self.expect(parameters, out)
        if not log_likelihood > -math.inf:
            return log_likelihood
        if self.is_stationary:
            own.differentiate(chain.firsts)
        for i in range(count):
            for j in range(count):
                slope = chain.moves[i, j] / max(chain.transition[i, j], LEAST_PROBABILITY)
                out[i * count + j] = slope + own.law[i] * own.potential[j]
        for k in range(self.n_own - count * count):
            out[count * count + k] = chain.firsts[k] / max(chain.initial[k], LEAST_PROBABILITY)
        self.mixture.emission.gradient(self.mixture.counts, out[self.n_own :])
        return log_likelihood
