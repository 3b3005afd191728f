"""Moves between the bases of learned states, along which a Gibbs sweep only creeps.

z -> T z, with A -> T A T^-1, C -> C T^-1 and Q -> T Q T', changes the joint density only through
the priors and the first states, so Metropolis's test needs no pass over the data. Where those tell
the states' signs or order apart, reflections carry a chain between the modes. Dynamic factors keep
Q = I, so for them the shocks' scatter E -> T E T' has a say too.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pplatent._families.statespace.alignment import Bases
from pplatent._families.statespace.binding import Binding
from pplatent._families.statespace.checks import example_start, singular_rows
from pplatent._families.statespace.prior import Prior
from pplatent._families.statespace.smoother import Smoother
from pplatent._families.statespace.start_density import StartDensity
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, linalg, padded
from pplatent._numerics.arrays import Floats, Ints

STRETCH_ALL, STRETCH, SHEAR, TURN = range(4)


class Menu(NamedTuple):
    """`kinds` lists the moves to try, in order. The parameters' volume changes by |T|^`power`.

    One of the `reflections` (G, S, S) follows them. It is judged `by_likelihood`, with the states
    integrated out, if it would carry the first ones away from their prior.
    """

    kinds: Ints = np.arange(0)
    power: float = 0.0
    reflections: Floats = np.zeros((0, 0, 0))
    by_likelihood: bool = False
    keeps_noise: bool = False


class BasisMoves(Struct):
    binding: Binding
    smoother: Smoother
    prior: Prior
    kinds: Ints
    power: float
    reflections: Floats
    by_likelihood: bool
    keeps_noise: bool
    is_free: Ints
    proposal: Floats
    matrices: Floats
    shocks: Floats
    first: StartDensity
    moved: Floats

    @classmethod
    def of(
        cls, binding: Binding, smoother: Smoother, prior: Prior, menu: Menu, template: Floats
    ) -> "BasisMoves":
        size, is_free = len(binding.system.transition), np.isnan(template).astype(np.int64)
        scratch = np.zeros(len(template)), np.zeros((3, size, size)), np.zeros((2, size, size))
        first = StartDensity.of(binding, smoother)
        return cls(binding, smoother, prior, *menu, is_free, *scratch, first, first.states.copy())

    @kernel
    def run(self, rng: Generator, parameters: Floats, stats: Floats) -> float:
        first, moved, forward = self.first, self.moved, self.matrices[0]
        first.take()
        n_shocks = self._gather_shocks(parameters) if self.keeps_noise else 0
        for kind in self.kinds:
            gain = -first.log_density(parameters, first.states)
            log_volume = self._propose(rng, kind, n_shocks)
            gain += self._transform(parameters) + (self.power + len(moved)) * log_volume
            if self.keeps_noise:
                gain += n_shocks * log_volume + self._transform_shocks()
            for s, state in enumerate(first.states):
                for i in range(len(forward)):
                    moved[s, i] = padded.dot(forward[i], state, len(forward))
            if math.log(rng.random()) < gain + first.log_density(self.proposal, moved):
                linalg.copy(self.proposal, parameters)
                for s, state in enumerate(first.states):
                    linalg.copy(moved[s], state)
                for i in range(len(forward)):
                    linalg.copy(self.shocks[1, i], self.shocks[0, i])
        if len(self.reflections):
            self._reflect(rng, parameters)
        return 0.0

    @kernel
    def _gather_shocks(self, parameters: Floats) -> int:
        """shocks[0] = E; returns how many shocks it sums."""
        self.binding.read(parameters)
        path, starts, shock = self.smoother.means, self.smoother.series.starts, self.shocks[1, 0]
        transition, size = self.binding.system.transition, len(shock)
        linalg.fill(self.shocks, 0.0)
        for s in range(len(starts) - 1):
            for t in range(starts[s] + 1, starts[s + 1]):
                for i in range(size):
                    shock[i] = path[t, i] - padded.dot(transition[i], path[t - 1], size)
                for i in range(size):
                    for j in range(size):
                        self.shocks[0, i, j] += shock[i] * shock[j]
        return int(starts[-1] - len(starts) + 1)

    @kernel
    def _transform_shocks(self) -> float:
        """shocks[1] = T E T'. Returns the gain in the shocks' log density."""
        forward, product, gain = self.matrices[0], self.matrices[2], 0.0
        linalg.multiply(forward, self.shocks[0], product)
        for i in range(len(forward)):
            for j in range(len(forward)):
                self.shocks[1, i, j] = padded.dot(product[i], forward[j], len(forward))
            gain += 0.5 * (self.shocks[0, i, i] - self.shocks[1, i, i])
        return gain

    @kernel
    def _reflect(self, rng: Generator, parameters: Floats) -> None:
        """This leaves the first states behind, so it comes last. Barker's rule is aperiodic."""
        chosen = self.reflections[int(rng.random() * len(self.reflections))]
        for i in range(len(chosen)):
            linalg.copy(chosen[i], self.matrices[0, i])
            linalg.copy(chosen[i], self.matrices[1, i])
        self.binding.read(parameters)
        gain = self._transform(parameters)
        if self.by_likelihood:
            gain -= self.smoother.filter.log_likelihood(self.smoother.series)
            self.binding.read(self.proposal)
            gain += self.smoother.filter.log_likelihood(self.smoother.series)
        if rng.random() * (1.0 + math.exp(-gain)) < 1.0:
            linalg.copy(self.proposal, parameters)

    @kernel
    def _propose(self, rng: Generator, kind: int, n_shocks: int) -> float:
        """Make T, as likely as its inverse, and that inverse; returns log |T|."""
        forward, backward, size = self.matrices[0], self.matrices[1], len(self.first.root)
        i, amount = int(rng.random() * size), draws.normal(rng)
        j = (i + 1 + int(rng.random() * (size - 1))) % size
        spread = 1.0 / math.sqrt(len(self.binding.system.observation) + size)
        if self.keeps_noise:
            spread = 2.0 / math.sqrt(n_shocks + 4.0)
        log_volume, noise = 0.0, self.binding.system.state_cov
        linalg.fill(self.matrices, 0.0)
        for k in range(size):
            stretch = (
                spread * amount if kind == STRETCH_ALL or (kind == STRETCH and k == i) else 0.0
            )
            forward[k, k], backward[k, k] = math.exp(stretch), math.exp(-stretch)
            log_volume += stretch
        if kind == SHEAR:
            forward[i, j], backward[i, j] = spread * amount, -spread * amount
        if kind == TURN:  # scaled to leave a diagonal Q as it is
            ratio = math.sqrt(noise[i, i] / noise[j, j]) if self._is_diagonal() else 1.0
            cosine, sine = math.cos(2.0 * amount), math.sin(2.0 * amount)
            forward[i, i] = forward[j, j] = backward[i, i] = backward[j, j] = cosine
            forward[i, j], backward[i, j] = sine * ratio, -sine * ratio
            forward[j, i], backward[j, i] = -sine / ratio, sine / ratio
        return log_volume

    @kernel
    def _is_diagonal(self) -> bool:
        shears = 0
        for kind in self.kinds:
            shears += kind == SHEAR
        return shears == 0

    @kernel
    def _transform(self, parameters: Floats) -> float:
        """Move the parameters into `proposal` by way of the system. Returns the prior's gain."""
        binding, system, size = self.binding, self.binding.system, len(self.first.root)
        forward, backward, product = self.matrices[0], self.matrices[1], self.matrices[2]
        moved = binding.gradient  # scratch of the right layout, which a sweep does not use
        linalg.copy(binding.entries, binding.slopes)
        linalg.multiply(forward, system.transition, product)
        linalg.multiply(product, backward, moved.transition)
        for cov, out in (
            (system.state_cov, moved.state_cov),
            (system.initial_cov, moved.initial_cov),
        ):
            linalg.multiply(forward, cov, product)
            for i in range(size):
                for j in range(i + 1):
                    out[i, j] = out[j, i] = padded.dot(product[i], forward[j], size)
        linalg.multiply(system.observation, backward, moved.observation)
        linalg.multiply(forward, system.initial_mean, moved.initial_mean)
        linalg.copy(parameters, self.proposal)
        for slot, source in zip(binding.slots, binding.sources):
            if self.is_free[source]:
                self.proposal[source] = binding.slopes[slot]
        return self.prior.density.value(self.proposal) - self.prior.density.value(parameters)


def choose(bases: Bases | None, prior_is_symmetric: bool) -> Menu:
    """The moves that a structure allows, and that are of any use."""
    if bases is None:
        return Menu()
    by_likelihood = not bases.keeps_start
    kinds, power = _continuous_moves(bases, prior_is_symmetric)
    reflections = bases.generators()[: None if by_likelihood or not prior_is_symmetric else 0]
    keeps_noise = bases.freedom.structure.is_factor_model
    return Menu(np.array(kinds, np.int64), power, reflections, by_likelihood, keeps_noise)


def _continuous_moves(bases: Bases, prior_is_symmetric: bool) -> tuple[list[int], float]:
    freedom, structure = bases.freedom, bases.freedom.structure
    size = structure.n_states
    moves, power = [TURN] * size * freedom.can_rotate, 0.0
    if structure.is_factor_model:
        moves = ([] if prior_is_symmetric else moves) + [STRETCH] * size + [SHEAR] * (size - 1) * 2
        return moves, -float(len(structure.matrices["observation"]))
    if {"initial_mean", "initial_cov"} & structure.variables.keys():
        return [], power
    if singular_rows(example_start(structure)).any():
        return [], power
    learned = np.isnan(structure.matrices["observation"][:, :size])
    noise = structure.variables.get("state_cov")
    columns, zeros = int(learned[:, 0].sum()), structure.matrices["transition"] == 0
    # Otherwise each state would have a power of its own.
    alike = (learned.sum(axis=0) == columns).all() and (zeros == zeros.T).all()
    if freedom.is_total:
        moves, power = moves + [STRETCH] * size + [SHEAR] * (size - 1) * 2, size + 1.0 - columns
    elif alike and noise is not None and freedom.has_unit_noise:
        shared = noise.pattern.ndim == 0
        moves += [STRETCH_ALL] if shared else [STRETCH] * size
        power = 2.0 / (size if shared else 1) - columns
    return moves * 2, power
