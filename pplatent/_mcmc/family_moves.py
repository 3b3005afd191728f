"""Moves that a changed factory model needs beside its family's sweep."""

import math

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from pplatent._mcmc.moves import Move
from pplatent._model.capabilities import Sweeping
from pplatent._numerics.arrays import Floats
from pplatent._targets.model_space import ModelSpace
from pplatent._targets.target import Target


class DrawLatents(Move):
    """The explicit latent variable, given the parameters."""

    def __init__(self, target: Target) -> None:
        assert target.marginal is not None
        self._family, self._space = (
            target.marginal.with_table(target.marginal.table),
            target.space,
        )

    def apply(self, rng: Generator, position: Floats, stats: Floats) -> float:
        family, name = self._family, self._family.latent_name
        values, span = self._space.to_values(position), self._space.layout.slices[name]
        values[name] = Sweeping.of(family).draw_explicit_latents(
            family.layout.join(values)[None], rng
        )[0]
        position[span] = self._space.to_positions(values)[span]
        return math.nan


class Relabel(Move):
    """Offer one of the symmetry's generators, each its own inverse, and accept by Barker's rule."""

    def __init__(self, target: Target) -> None:
        assert target.family is not None and isinstance(target.space, ModelSpace)
        self._target, self._space = target, target.space
        self._generators = target.symmetries()[0].generators()

    def apply(self, rng: Generator, position: Floats, stats: Floats) -> float:
        values = self._space.to_values(position[None])
        chosen = self._generators[rng.integers(len(self._generators), size=1)]
        moved = self._target.transformed(values, chosen)
        stay, go = (self._space.log_density_of_values(v, (1,))[0] for v in (values, moved))
        if np.isfinite(go) and rng.random() < expit(go - stay):
            position[:] = self._space.to_positions(moved, (1,))[0]
        return math.nan
