"""The pass over categorical columns, which looks several of them up at once.

A group of columns has one code for each joint state, in which missing is one more level of each
column. A row then costs one look-up for each group, and not one for each column.
"""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._blocks.transforms.simplex import LEAST_PROBABILITY
from pplatent._data.tiles import Tiles
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints

_MOST_STATES = 128


def grouped(sizes: Ints) -> tuple[Ints, Ints]:
    """Where each group's columns begin, and where its joint states do; each ends with the total."""
    starts, states = [0], [1]
    for d, size in enumerate(sizes.tolist()):
        if d and states[-1] * (size + 1) > _MOST_STATES:
            starts, states = [*starts, d], [*states, 1]
        states[-1] *= size + 1
    return np.array([*starts, len(sizes)]), np.cumsum([0, *states])


@kernel
def encode(
    cells: Floats, columns: Ints, sizes: Ints, starts: Ints, out: NDArray[np.uint16]
) -> None:
    """out (N, G) = each group's joint state, in which the first column varies fastest."""
    for n in range(len(cells)):
        for g in range(len(starts) - 1):
            code = 0
            for d in range(starts[g + 1] - 1, starts[g] - 1, -1):
                level = cells[n, columns[d]]
                code = code * (sizes[d] + 1) + (int(level) if 0 <= level < sizes[d] else sizes[d])
            out[n, g] = code


class Categoricals(Struct):
    """The tiles hold the groups' codes, and column d's categories begin at firsts[d].

    probabilities, logs, counts (K, L)   `fold` leaves the counts
    starts, offsets (G + 1)              as `grouped` gives them
    tables, joint (K, J)                 each joint state's log probability, and its count
    places (TILE)                        where each row's drawn component begins in `joint`
    """

    tiles: Tiles
    firsts: Ints
    starts: Ints
    offsets: Ints
    probabilities: Floats
    logs: Floats
    counts: Floats
    tables: Floats
    joint: Floats
    spare: Floats
    places: Ints

    @kernel
    def refresh(self) -> bool:
        for k, own in enumerate(self.probabilities):
            for category, probability in enumerate(own):
                if not probability >= 0:
                    return False
                self.logs[k, category] = math.log(max(probability, LEAST_PROBABILITY))
        self.tabulate()
        return True

    @kernel
    def tabulate(self) -> None:
        for k in range(len(self.tables)):
            for g in range(len(self.starts) - 1):
                table, length = self.tables[k, self.offsets[g] :], 1
                table[0] = 0.0
                for d in range(self.starts[g], self.starts[g + 1]):
                    logs = self.logs[k, self.firsts[d] : self.firsts[d + 1]]
                    linalg.copy(table[:length], table[len(logs) * length :])
                    for level in range(len(logs) - 1, -1, -1):
                        own = table[level * length :]
                        for i in range(length):
                            own[i] = table[i] + logs[level]
                    length *= len(logs) + 1

    @kernel
    def fold(self) -> None:
        """Sum the joint counts over all columns but one, for each in turn."""
        spare = self.spare
        for k in range(len(self.joint)):
            for g in range(len(self.starts) - 1):
                length = self.offsets[g + 1] - self.offsets[g]
                linalg.copy(self.joint[k, self.offsets[g] : self.offsets[g + 1]], spare)
                for d in range(self.starts[g + 1] - 1, self.starts[g] - 1, -1):
                    counts = self.counts[k, self.firsts[d] : self.firsts[d + 1]]
                    length //= len(counts) + 1
                    for level in range(len(counts) + 1):
                        own, total = spare[level * length :], 0.0
                        for i in range(length):
                            total += own[i]
                        for i in range(length if level else 0):
                            spare[i] += own[i]
                        if level < len(counts):
                            counts[level] = total

    @kernel
    def add_log_densities(self, tile: int, k: int, out: Floats) -> None:
        codes, n_rows, n_groups = (
            self.tiles.values[tile],
            self.tiles.rows_in(tile),
            len(self.starts) - 1,
        )
        # Two groups at a time: loads and stores limit this loop.
        for g in range(0, n_groups - 1, 2):
            first, second = self.tables[k, self.offsets[g] :], self.tables[k, self.offsets[g + 1] :]
            for n in range(n_rows):
                out[n] += first[codes[g, n]] + second[codes[g + 1, n]]
        if n_groups % 2:
            table = self.tables[k, self.offsets[n_groups - 1] :]
            for n in range(n_rows):
                out[n] += table[codes[n_groups - 1, n]]

    @kernel
    def expect(self, tile: int, k: int, shares: Floats) -> None:
        codes = self.tiles.values[tile]
        for g in range(len(codes)):
            joint = self.joint[k, self.offsets[g] :]
            for n in range(self.tiles.rows_in(tile)):
                joint[codes[g, n]] += shares[n]

    @kernel
    def draw(self, rng: Generator, tile: int, k: int, copies: Floats) -> None:
        """An unweighted row lies in one component, so all are counted when the last has come."""
        if self.tiles.weighted:
            self.expect(tile, k, copies)
            return
        codes, n_rows, places = self.tiles.values[tile], self.tiles.rows_in(tile), self.places
        for n in range(n_rows):
            own = k * self.joint.shape[1] if copies[n] > 0 else 0
            places[n] = own + places[n] if k else 0
        if k == len(self.joint) - 1:
            flat, weights = self.joint.reshape(-1), self.tiles.weights[tile]
            for g in range(len(codes)):
                joint = flat[self.offsets[g] :]
                for n in range(n_rows):
                    joint[np.uint64(places[n]) + codes[g, n]] += weights[n]

    @kernel
    def gradient(self, counts: Floats, out: Floats) -> None:
        self.fold()
        for k, own in enumerate(self.probabilities):
            for category, probability in enumerate(own):
                slope = self.counts[k, category] / max(probability, LEAST_PROBABILITY)
                out[k * len(own) + category] = slope


class Fold(Struct):
    """The update that goes before the probabilities' own."""

    categoricals: Categoricals

    @kernel
    def maximise(self, _: Floats, __: Floats) -> float:
        self.categoricals.fold()
        return 0.0

    @kernel
    def draw(self, rng: Generator, _: Floats, __: Floats) -> float:
        self.categoricals.fold()
        return 0.0
