"""The symmetry of a confirmatory model: each factor may point either way."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pplatent._data.table import COMPONENT
from pplatent._families.factor.measurement.structure import GROUP
from pplatent._model.family import Dims, Draws
from pplatent._model.symmetry import SIGN
from pplatent._numerics.arrays import Floats, Ints

_MOST_ROUNDS = 30


@dataclass(frozen=True)
class Signs:
    """A transformation is (K), or (G, K) if each group has its own loadings.

    `unit` (D) makes the columns comparable. Each factor's `anchors` column is to load positively.
    """

    name: ClassVar[str] = "signs"
    extent: ClassVar[str] = SIGN

    shape: tuple[int, ...]
    unit: Floats
    anchors: Ints

    @property
    def dims(self) -> tuple[str, ...]:
        return (GROUP, COMPONENT)[-len(self.shape) :]

    def subgroups(self) -> list["Signs"]:
        return []

    def generators(self) -> Floats:
        return 1 - 2 * np.eye(np.prod(self.shape)).reshape(-1, *self.shape)

    def invert(self, transformations: Floats) -> Floats:
        return transformations

    def apply(self, draws: Draws, dims: Dims, transformations: Floats) -> Draws:
        moved = dict(draws)
        for name, values in draws.items():
            own: list[Any] = list(dims.get(name, ()))
            if name == "factor_variance" or values.dtype.kind != "f":
                continue
            for dim in (COMPONENT, COMPONENT + "_"):
                if (wanted := {*self.dims[:-1], dim}) <= set(own):
                    axes = [1 + own.index(each) for each in (*self.dims[:-1], dim)]
                    others = tuple(range(1 + len(wanted), values.ndim))
                    signs = np.expand_dims(transformations, others)
                    # Adding zero keeps a fixed zero from showing as minus zero.
                    moved[name] = (
                        moved[name] * np.moveaxis(signs, range(1, len(axes) + 1), axes) + 0
                    )
        return moved

    def match(self, draws: Draws, log_density: Floats, reference: Draws | None) -> Floats:
        """Each draw is brought closest to the mean of all, since one loading may be near zero."""
        loadings = draws["loadings"] / self.unit[:, None]
        mean, signs = loadings[np.nanargmax(log_density)], np.zeros(())
        for _ in range(_MOST_ROUNDS):
            previous, signs = signs, _sign((loadings * mean).sum(axis=-2))
            mean = (loadings * signs[..., None, :]).mean(axis=0)
            if np.array_equal(signs, previous):
                break
        if reference is None:
            return signs * _sign(mean[..., self.anchors, np.arange(len(self.anchors))])
        target = reference["loadings"].mean(axis=0) / self.unit[:, None]
        return signs * _sign((mean * target).sum(axis=-2))


def _sign(values: Floats) -> Floats:
    return np.where(values < 0, -1.0, 1.0)
