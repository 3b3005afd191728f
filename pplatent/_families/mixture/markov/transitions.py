"""The transition matrix: its stationary law, and its updates when each series starts from that."""

import math

import numpy as np
from numpy.random import Generator

from pplatent._blocks.dirichlet import DirichletUpdates
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats
from pplatent._numerics.univariate import slice_update

# This makes every chain irreducible, so that it has one stationary law.
_LEAST_TRANSITION = 1e-100
_CLIMBS, _HALVINGS = 2, 8


class Stationary(Struct):
    """law = law A, for a view of A (K, K).

    It removes one state after another (Grassmann, Taksar and Heyman, 1985). That subtracts nothing,
    so it keeps its precision however rare the transitions are. `exits` are the pivots.
    """

    transition: Floats
    law: Floats
    reduced: Floats
    exits: Floats
    potential: Floats

    @classmethod
    def of(cls, transition: Floats) -> "Stationary":
        law, exits, potential = np.zeros((3, len(transition)))
        return cls(transition, law, np.zeros(transition.shape), exits, potential)

    @kernel
    def solve(self) -> None:
        reduced, law, count, total = self.reduced, self.law, len(self.law), 1.0
        for i in range(count):
            for j in range(count):
                reduced[i, j] = max(self.transition[i, j], _LEAST_TRANSITION)
        for n in range(count - 1, 0, -1):
            self.exits[n] = 0.0
            for j in range(n):
                self.exits[n] += reduced[n, j]
            for i in range(n):
                reduced[i, n] /= self.exits[n]
                for j in range(n):
                    reduced[i, j] += reduced[i, n] * reduced[n, j]
        law[0] = 1.0
        for n in range(1, count):
            law[n] = 0.0
            for i in range(n):
                law[n] += law[i] * reduced[i, n]
            total = 1.0 / (1.0 + law[n])
            for i in range(n + 1):
                law[i] *= total

    @kernel
    def log_density(self, firsts: Floats) -> float:
        """sum_k firsts[k] log law[k]."""
        self.solve()
        total = 0.0
        for k in range(len(firsts)):
            total += firsts[k] * math.log(self.law[k])
        return total

    @kernel
    def differentiate(self, firsts: Floats) -> None:
        """After `solve`: on the simplex, the gradient of that in A[i, j] is law[i] potential[j].

        The potential solves Poisson's equation (I - A) h = g - law g, where g = firsts / law.
        """
        h, count, mean = self.potential, len(self.law), 0.0
        for k in range(count):
            mean += firsts[k]
        for k in range(count):
            h[k] = firsts[k] / self.law[k] - mean
        for n in range(count - 1, 0, -1):
            for i in range(n):
                h[i] += self.reduced[i, n] * h[n]
        h[0] = 0.0
        for n in range(1, count):
            for j in range(n):
                h[n] += self.reduced[n, j] * h[j]
            h[n] /= self.exits[n]

    @kernel
    def of_each(self, transitions: Floats, out: Floats) -> None:
        for s in range(len(out)):
            for i in range(len(self.law)):
                linalg.copy(transitions[s, i], self.transition[i])
            self.solve()
            linalg.copy(self.law, out[s])


def stationary_laws(transitions: Floats) -> Floats:
    """(S, K), for matrices (S, K, K)."""
    laws = np.empty(transitions.shape[:2])
    Stationary.of(np.zeros(transitions.shape[1:])).of_each(np.array(transitions, order="C"), laws)
    return laws


class StationaryUpdates(Struct):
    """The conditional of A is that of `rows`, times the stationary chances of the first states.

    With several series that factor can be far from flat, so each entry also gets a slice update.
    `entry` is the one in hand, and `old` and `step` (K K) are scratch.
    """

    rows: DirichletUpdates
    stationary: Stationary
    firsts: Floats
    slices: bool
    entry: int
    old: Floats
    step: Floats

    @kernel
    def _power(self, entry: int) -> float:
        return float(self.rows.counts[entry] + self.rows.concentration[entry] - 1.0)

    @kernel
    def _objective(self) -> float:
        total = self.stationary.log_density(self.firsts)
        for entry, value in enumerate(self.rows.values):
            total += self._power(entry) * math.log(max(value, 1e-300))
        return total

    @kernel
    def maximise(self, _: Floats, __: Floats) -> float:
        """Generalised EM steps, each halved until it gains."""
        values, height = self.rows.values, self._objective()
        for _climb in range(_CLIMBS):
            linalg.copy(values, self.old)
            self._aim()
            for halving in range(_HALVINGS + 1):
                for entry in range(len(values)):
                    share = 0.5**halving if halving < _HALVINGS else 0.0
                    values[entry] = (1.0 - share) * self.old[entry] + share * self.step[entry]
                reached = self._objective()
                if reached >= height - 1e-14 * abs(height):  # any more lets an overshoot cycle
                    break
            height = reached
        return 0.0

    @kernel
    def _aim(self) -> None:
        """Baum and Welch's ratios, with the first states' slope added above or below the line."""
        own, count = self.stationary, len(self.firsts)
        own.differentiate(self.firsts)
        for i in range(count):
            mean, moves, total, aim = 0.0, 1e-3, 0.0, self.step[i * count : (i + 1) * count]
            for j in range(count):
                mean += own.transition[i, j] * own.potential[j]
                moves += self._power(i * count + j)
            for j in range(count):
                slope = own.law[i] * (own.potential[j] - mean)
                above = self._power(i * count + j) + own.transition[i, j] * (max(slope, 0.0) + 1e-3)
                aim[j] = above / (moves + max(-slope, 0.0))
                total += aim[j]
            for j in range(count):
                aim[j] /= total

    @kernel
    def draw(self, rng: Generator, given: Floats, out: Floats) -> float:
        """The Dirichlets propose, and the first states decide."""
        values, before = self.rows.values, self.stationary.log_density(self.firsts)
        linalg.copy(values, self.old)
        self.rows.draw(rng, given, out)
        if not math.log(rng.random()) < self.stationary.log_density(self.firsts) - before:
            linalg.copy(self.old, values)
        for entry in range(len(values) if self.slices else 0):
            linalg.copy(values, self.old)
            self.entry = entry
            self.log_density(slice_update(rng, self, 0.0))
        return 0.0

    @kernel
    def log_density(self, shift: float) -> float:
        """Add `shift` to the entry's log ratios. In those, a Dirichlet's powers are one higher."""
        count, values, density = len(self.firsts), self.rows.values, 0.0
        first, total = self.entry - self.entry % count, 0.0
        for at in range(first, first + count):
            values[at] = self.old[at] * (math.exp(shift) if at == self.entry else 1.0)
            total += values[at]
        for at in range(first, first + count):
            values[at] /= total
            density += (self._power(at) + 1.0) * math.log(values[at])
        return density + self.stationary.log_density(self.firsts)
