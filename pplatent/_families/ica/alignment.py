"""ICA's symmetry: each source's sign, and the order of sources that have one shape."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from pplatent._data.table import COMPONENT
from pplatent._model.family import Dims, Draws
from pplatent._model.symmetry import ORDER_AND_SIGN, SIGN
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.matching import assign

_MOST_ROUNDS = 20


@dataclass(frozen=True)
class SignedPermutations:
    """In a transformation p (K), source k becomes sign(p[k]) times the old source |p[k]| - 1.

    kinds (K)   equal for sources that may change places
    unit (D)    makes the columns comparable
    explained   the standardised variance that each source explains, given a mixing matrix
    """

    name: ClassVar[str] = "signed_permutation"
    dims: ClassVar[tuple[str, ...]] = (COMPONENT,)

    kinds: Ints
    unit: Floats
    explained: Callable[[Floats], Floats]
    extent: str = ORDER_AND_SIGN

    def subgroups(self) -> list["SignedPermutations"]:
        return [replace(self, kinds=np.arange(len(self.kinds)), extent=SIGN)]

    def generators(self) -> Ints:
        count = len(self.kinds)
        same = np.arange(1, count + 1)
        moves = list(same * (1 - 2 * np.eye(count, dtype=np.int64)))
        for i, j in itertools.combinations(range(count), 2):
            if self.kinds[i] == self.kinds[j]:
                moves.append(same.copy())
                moves[-1][[i, j]] = j + 1, i + 1
        return np.array(moves)

    def invert(self, transformations: Ints) -> Ints:
        order = np.argsort(np.abs(transformations), axis=1)
        inverse: Ints = (order + 1) * np.sign(np.take_along_axis(transformations, order, 1))
        return inverse

    def apply(self, draws: Draws, dims: Dims, transformations: Ints) -> Draws:
        moved = dict(draws)
        for name, values in draws.items():
            for axis, dim in enumerate(dims.get(name, ()), start=1):
                if dim == COMPONENT and values.dtype.kind == "f":
                    moved[name] = _relabelled(moved[name], transformations, axis)
        return moved

    def match(self, draws: Draws, log_density: Floats, reference: Draws | None) -> Ints:
        """Match each draw's sources to those of the mean of all, then order and sign that mean."""
        mixing = draws["mixing"] / self.unit[:, None]
        mean, moves = mixing[np.nanargmax(log_density)], None
        for _ in range(_MOST_ROUNDS):
            previous, moves = moves, self._closest(mixing, mean)
            mean = _relabelled(mixing, moves, 2).mean(axis=0)
            if previous is not None and np.array_equal(previous, moves):
                break
        assert moves is not None
        if reference is None:
            final = self._canonical(mean)
        else:
            final = self._closest(
                mean[None], reference["mixing"].mean(axis=0) / self.unit[:, None]
            )[0]
        composed: Ints = moves[:, np.abs(final) - 1] * np.sign(final)
        return composed

    def _closest(self, mixing: Floats, target: Floats) -> Ints:
        """Compared as sources, since the columns of a mixing matrix may be nearly parallel."""
        overlaps = np.linalg.pinv(target) @ mixing
        forbidden = self.kinds[:, None] != self.kinds
        order = assign(np.where(forbidden, np.inf, -np.abs(overlaps)))
        negative = np.take_along_axis(overlaps, order[..., None], 2)[..., 0] < 0
        return np.where(negative, -1, 1) * (order + 1)

    def _canonical(self, mean: Floats) -> Ints:
        explained, order = self.explained(mean * self.unit[:, None]), np.arange(len(self.kinds))
        for kind in np.unique(self.kinds):
            places = np.flatnonzero(self.kinds == kind)
            order[places] = places[np.argsort(-explained[places], kind="stable")]
        return (np.where(mean.max(axis=0) < -mean.min(axis=0), -1, 1)[order]) * (order + 1)


def _relabelled(values: Floats, transformations: Ints, axis: int) -> Floats:
    shape = [len(values)] + [1] * (values.ndim - 1)
    shape[axis] = -1
    moves = transformations.reshape(shape)
    moved: Floats = np.take_along_axis(values, np.abs(moves) - 1, axis) * np.sign(moves)
    return moved
