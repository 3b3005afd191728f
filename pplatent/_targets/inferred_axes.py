"""Which axes of a user's own variables run over the components, where no dimension says so."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from pplatent._model.family import Dims, Draws
from pplatent._model.symmetry import Symmetry
from pplatent._numerics.arrays import Bools
from pplatent._targets.model_space import ModelSpace

_MOST_GUESSES, _MOST_GENERATORS = 512, 12


def inferred_dims(
    space: ModelSpace, symmetries: list[Symmetry], dims: Dims, axes: list[tuple[str, int]]
) -> Dims | None:
    """`dims`, with the symmetry's own on those of the `axes` that let it act on the whole model.

    The best guess keeps the density, and any guess must move the derived parameters as the symmetry
    does. None if no guess does that.
    """
    noise = np.random.default_rng(0).normal(0, 0.3, space.layout.size)
    noise[space.layout.indices(space.discrete)] = 0
    fallback = None
    for symmetry in symmetries:
        generators = symmetry.generators()[-_MOST_GENERATORS:]
        if not len(generators):
            return dims
        values = space.to_values(np.tile(space.initial + noise, (len(generators), 1)))
        before = space.log_density_of_values(values, generators.shape[:1])
        for guess in itertools.islice(
            _guesses(dims, values, axes, symmetry.dims[0]), _MOST_GUESSES
        ):
            moved = symmetry.apply(values, guess, generators)
            if carries_derived(space, moved).all():
                after = space.log_density_of_values(moved, generators.shape[:1])
                if np.allclose(before, after, rtol=1e-9, atol=1e-5):
                    return guess
                fallback = fallback or guess
    return fallback


def carries_derived(space: ModelSpace, moved: Draws) -> Bools:
    """For each draw, whether its derived parameters still follow from its free variables."""
    size = len(next(iter(moved.values())))
    holds = np.ones(size, bool)
    again = space.to_values(space.to_positions(moved, (size,))) if space.derived else {}
    for name in space.derived:
        slack = 1e-9 * np.abs(moved[name]).max()
        holds &= np.isclose(again[name], moved[name], 1e-6, slack).reshape(size, -1).all(axis=1)
    return holds


def _guesses(
    dims: Dims, values: Mapping[str, np.ndarray], axes: list[tuple[str, int]], dim: str
) -> Iterator[Dims]:
    """None of the axes, and then all of them, all but one, and so on."""
    sizes = dict.fromkeys([0, *range(len(axes), 0, -1)])
    for chosen in itertools.chain(*(itertools.combinations(axes, size) for size in sizes)):
        guess = dict(dims)
        for name, axis in chosen:
            own = list(guess.get(name) or [None] * (values[name].ndim - 1))
            own[axis] = dim
            guess[name] = tuple(own)
        yield guess
