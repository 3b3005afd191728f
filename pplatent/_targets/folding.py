"""Keep to one of the copies into which order and signs divide a symmetric posterior.

The group is taken in levels, as a chain of stabilisers. Each level settles some values, such as one
component's, by whichever of its moves brings them closest to a reference, and later levels leave
those values alone. Just one of a point's copies is then left as it is, so those points are a
fundamental domain.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._model.symmetry import ROTATION, Symmetry
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import evenly_thinned
from pplatent._numerics.callbacks import Function, Transition, evaluate, move
from pplatent._targets.target import Target

_PROBES, _DRAWS_FITTED = 6, 600
_MOST_ENTRIES = 2**23


class Folder(Struct):
    """A move p takes values v to sign(p[i]) v[|p[i]| - 1].

    moves (T, V)     level l has those from firsts[l] to firsts[l + 1], the identity first
    slots, spans     level l settles the values slots[spans[l] : spans[l + 1]]
    applied (V)      what the last `fold` did, as one move
    """

    constrain: Function
    unconstrain: Function
    moves: Ints
    firsts: Ints
    slots: Ints
    spans: Ints
    centre: Floats
    weights: Floats
    values: Floats
    spare: Floats
    applied: Ints

    @kernel
    def _closest(self, level: int) -> int:
        best, least, values = 0, math.inf, self.values
        for at in range(self.firsts[level], self.firsts[level + 1]):
            distance = 0.0
            for i in self.slots[self.spans[level] : self.spans[level + 1]]:
                source = self.moves[at, i]
                gap = (values[source - 1] if source > 0 else -values[-source - 1]) - self.centre[i]
                distance += self.weights[i] * gap * gap
            if distance < least or at == self.firsts[level]:
                best, least = at, distance
        return best

    @kernel
    def log_indicator(self, position: Floats, unused: Floats) -> float:
        evaluate(self.constrain, position, self.values)
        for level in range(len(self.firsts) - 1):
            if self._closest(level) != self.firsts[level]:
                return -math.inf
        return 0.0

    @kernel
    def fold(self, position: Floats, out: Floats) -> float:
        """Write the position's copy in the domain. Returns 1 if that is another point, else 0."""
        values, spare, applied, moved = self.values, self.spare, self.applied, 0.0
        evaluate(self.constrain, position, values)
        for i in range(len(applied)):
            applied[i] = i + 1
        for level in range(len(self.firsts) - 1):
            at = self._closest(level)
            if at != self.firsts[level]:
                moved = 1.0
                linalg.copy(values, spare)
                for i, source in enumerate(self.moves[at]):
                    values[i] = spare[source - 1] if source > 0 else -spare[-source - 1]
                for i in range(len(applied)):
                    spare[i] = applied[i]
                for i, source in enumerate(self.moves[at]):
                    applied[i] = int(spare[source - 1] if source > 0 else -spare[-source - 1])
        if moved:
            evaluate(self.unconstrain, values, out)
        else:
            linalg.copy(position, out)
        return moved

    @kernel
    def unfold(self, position: Floats, out: Floats) -> None:
        """Undo the last `fold`, for any point."""
        evaluate(self.constrain, position, self.spare)
        for i, source in enumerate(self.applied):
            self.values[abs(source) - 1] = self.spare[i] if source > 0 else -self.spare[i]
        evaluate(self.unconstrain, self.values, out)


class _InDomain(Struct):
    """Fold, make a move that keeps to the domain, and unfold."""

    folder: Folder
    inner: Transition
    folded: Floats
    before: Floats

    @kernel
    def run(self, rng: Generator, position: Floats, stats: Floats) -> float:
        if not self.folder.fold(position, self.folded):
            return move(self.inner, rng, position, stats)
        linalg.copy(self.folded, self.before)
        lp = move(self.inner, rng, self.folded, stats)
        if not linalg.equal(self.folded, self.before):
            self.folder.unfold(self.folded, position)
        return lp


@dataclass(frozen=True)
class Folding:
    """`is_whole` says whether its group is all of the family's symmetry."""

    target: Target
    levels: list[tuple[Ints, Ints]]
    centre: Floats
    weights: Floats
    is_whole: bool

    @classmethod
    def around(cls, target: Target, positions: Floats, near: Floats) -> Self | None:
        """A domain that holds the positions well; None if the model has no finite symmetry.

        `near` are some of them that lie in one copy, for a first guess.
        """
        space, positions = target.space, evenly_thinned(positions, _DRAWS_FITTED)
        for number, symmetry in enumerate(() if target.is_identified else target.symmetries()):
            if (generators := _as_moves(target, symmetry, near[-1])) is None:
                continue
            folded = near
            for _ in range(3):
                values = space.maps().constrain.map(folded, space.values.size)[1]
                low, centre, high = np.quantile(values, (0.1, 0.5, 0.9), axis=0)
                spread = np.maximum(high - low, 1e-6 * np.abs(centre) + 1e-100)
                levels = _levels(generators, -np.log(spread))
                folding = cls(target, levels, centre, spread**-2.0, number == 0)
                folded = folding.fold(positions)
            if folding._is_sound(generators, evenly_thinned(positions, _PROBES)):
                return folding
        return None

    @property
    def log_copies(self) -> float:
        return sum(math.log(len(moves)) for moves, _ in self.levels)

    def folder(self) -> Folder:
        """Each thread needs its own."""
        moves, slots = zip(*self.levels, strict=True)
        firsts, spans = (np.cumsum([0, *map(len, parts)]) for parts in (moves, slots))
        return Folder(
            *self.target.space.maps(),
            np.concatenate(moves),
            firsts,
            np.concatenate(slots),
            spans,
            self.centre,
            self.weights,
            values=np.zeros(len(self.centre)),
            spare=np.zeros(len(self.centre)),
            applied=np.zeros(len(self.centre), np.int64),
        )

    def fold(self, positions: Floats) -> Floats:
        return Function.bind(Folder.fold, self.folder()).map(positions, positions.shape[-1])[1]

    def log_indicator(self) -> Function:
        return Function.bind(Folder.log_indicator, self.folder())

    def within(self, inner: Transition) -> Transition:
        """A move of the whole posterior, from one that keeps its part in the domain as it is."""
        scratch = np.zeros((2, self.target.space.layout.size))
        return Transition.bind(_InDomain.run, _InDomain(self.folder(), inner, *scratch))

    def _is_sound(self, generators: Ints, probes: Floats) -> bool:
        """Whether each point's copies have its density, and all fold onto one."""
        space = self.target.space
        constrain, unconstrain = space.maps()
        values = constrain.map(probes, space.values.size)[1]
        moved = values[:, np.abs(generators) - 1] * np.sign(generators)
        copies = unconstrain.map(moved, space.layout.size)[1]
        densities = space.log_density(copies), space.log_density(probes)[:, None]
        return bool(
            np.allclose(*densities, 1e-8, 1e-4)
            and np.allclose(self.fold(copies), self.fold(probes)[:, None], 1e-4, 1e-5)
        )


def _as_moves(target: Target, symmetry: Symmetry, position: Floats) -> Ints | None:
    """Its generators (G, V), if they only reorder values and change their signs."""
    layout, generators = target.space.values, symmetry.generators()
    if not 0 < len(generators) * layout.size <= _MOST_ENTRIES:
        return None
    if symmetry.extent == ROTATION and len(generators) > 1:
        return None

    def transformed(vector: Floats) -> Floats:
        copies = layout.split(np.tile(vector, (len(generators), 1)))
        return layout.join(target.transformed(copies, generators), (len(generators),))

    numbered, real = np.arange(1.0, layout.size + 1), layout.join(target.space.to_values(position))
    # A fixed entry comes back with its own value, and not with its number.
    moved = np.where((transformed(real) == real).all(axis=0), numbered, transformed(numbered))
    moves = np.rint(moved).astype(np.int64)
    is_signed_order = (np.sort(np.abs(moves)) == numbered).all() and np.allclose(moves, moved)
    return moves if is_signed_order and (moves != numbered).any() else None


def _levels(generators: Ints, sharpness: Floats) -> list[tuple[Ints, Ints]]:
    """The moves and the slots of each level, with the best-determined values first."""
    identity = np.arange(1, generators.shape[1] + 1)
    levels = []
    while (changes := generators != identity).any():
        counts = changes.sum(axis=0)
        candidates = np.flatnonzero(counts == counts[counts > 0].min())
        kinds = np.unique(changes[:, candidates], axis=1, return_inverse=True)[1].ravel()
        base = candidates[kinds == np.bincount(kinds, sharpness[candidates]).argmax()][0]
        orbit, waiting = {base + 1: identity}, [identity]
        while waiting:
            known = waiting.pop()
            for composed in generators[:, np.abs(known) - 1] * np.sign(known):
                if composed[base] not in orbit:
                    orbit[composed[base]] = composed
                    waiting.append(composed)
        kept = ~changes[:, base]
        slots = np.flatnonzero(changes.any(axis=0) & ~changes[kept].any(axis=0))
        levels.append((np.array(list(orbit.values())), slots))
        generators = generators[kept]
    return levels
