"""Starting points for chains, scattered about the best mode."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.random import Generator

from pplatent._model.capabilities import Sweeping
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Transition, move
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._targets.model_space import ModelSpace
from pplatent._targets.modes import ModeSearch
from pplatent._targets.starts import check_start, with_values

DISPERSION = 2.0
_TRIES_TO_START = 10


class Dispersal:
    def __init__(self, search: ModeSearch) -> None:
        self._search, self._target, self._space = search, search.target, search.target.space

    def for_chains(self, rngs: Sequence[Generator], given: Sequence[Draws]) -> list[Floats]:
        """One for each chain; an error names what rules one out."""
        starts: list[Floats] = []
        for rng, own in zip(rngs, given, strict=True):
            starts.append(self.start(rng, own, starts))
            check_start(self._target, starts[-1])
        return starts

    def start(
        self, rng: Generator, given: Draws | None = None, others: Sequence[Floats] = ()
    ) -> Floats:
        """A point around the best mode, with the user's values; of zero density if all else is."""
        for candidate in self._candidates(rng, others):
            position = with_values(self._space, candidate, given)
            if np.isfinite(self._space.log_density(position)):
                break
        return position

    def _candidates(self, rng: Generator, others: Sequence[Floats]) -> Iterator[Floats]:
        """Discrete values unlike the other chains' come first: R-hat then shows if they stick."""
        space = self._space
        discrete = space.layout.indices(space.discrete)
        if isinstance(space, ModelSpace) and space.discrete and self._target.family is None:
            for point in sorted(
                rng.permutation(space.scattered),
                key=lambda point: sum(np.array_equal(point[discrete], o[discrete]) for o in others),
            ):
                yield self._search.jittered(rng, 1.0, point)
        for _ in range(_TRIES_TO_START):
            yield self._dispersed(rng)
        yield self._search.centre

    def _dispersed(self, rng: Generator) -> Floats:
        """About twice as far out as a posterior draw."""
        # A sweep could land on a mirror image, far from the Gaussian that some samplers start with.
        mirrored = self._search.gets_aligned and not self._search.symmetric
        unswept = mirrored or (self._target.uses_fourth_roots and self._search.laplace is not None)
        if self._target.uses_family_density and not (
            self._target.sweep_traits.why_unavailable or unswept
        ):
            moved = self._swept(rng)
            # With unlike priors the sweep may have changed labels, which must not be stretched.
            stretched = self._search.centre + DISPERSION * (moved - self._search.centre)
            return (
                stretched if self._search.symmetric and self._is_within_reach(stretched) else moved
            )
        for shrink in 0.7 ** np.arange(30):
            if self._search.laplace is not None:
                offset = self._search.laplace.draw(rng, 1)[0][0] - self._search.centre
                position = self._search.centre + shrink * DISPERSION * offset
            else:
                position = self._search.jittered(
                    rng, shrink * (0.05 if self._target.family else 1.0)
                )
            if np.isfinite(self._space.log_density(position)):
                return position
        return self._search.centre

    def _is_within_reach(self, position: Floats) -> bool:
        """Whether it lies no lower than a Gaussian's dispersed draw could.

        Stretching a skewed posterior can end on a cliff, from which no Hamiltonian move returns.
        """
        top, logp = self._space.log_density(np.array([self._search.centre, position]))
        return bool(top - logp < DISPERSION**2 * (len(position) + 5))

    def _swept(self, rng: Generator) -> Floats:
        """The centre after one sweep."""
        space = self._space
        parameters = space.values.join(space.to_values(self._search.centre))
        if not math.isfinite(move(self._sweep, rng, parameters, np.empty(0))):
            parameters[:] = np.nan
        return space.to_positions(space.values.split(parameters))

    @cached_property
    def _sweep(self) -> Transition:
        return Sweeping.of(self._target.family).sweep(
            self._space.values.shapes, Overrelaxation(0.0)
        )
