"""Additive statistics: what a family gives to streaming and to Dask."""

from abc import ABC, abstractmethod

from numpy.random import Generator

from pplatent._model.variational import Approximation
from pplatent._numerics.arrays import Floats
from pplatent._numerics.layout import Layout


class Sums(ABC):
    """One workspace's statistics, as a vector in the data's units that can be added to another.

    A position is the parameters, or with an `approximation` its q. Statistics are taken about
    the position's `centre`.
    """

    layout: Layout

    def __init__(self, approximation: Approximation | None) -> None:
        self._approximation = approximation

    def expect(self, position: Floats) -> float:
        """The pass over the workspace's own rows, even if the approximation's has been replaced."""
        own = self._approximation
        return self._expect(position) if own is None else type(own).expect(own, position)

    def centre(self, position: Floats) -> Floats:
        return position if self._approximation is None else self._approximation.centre(position)

    @abstractmethod
    def _expect(self, parameters: Floats, /) -> float:
        """The E-step; returns the log-likelihood."""

    @abstractmethod
    def draw_latents(self, rng: Generator, parameters: Floats) -> float:
        """The same, leaving sampled statistics."""

    @abstractmethod
    def read(self) -> Floats: ...

    @abstractmethod
    def write(self, statistics: Floats) -> None:
        """Replace what the last pass left."""

    @abstractmethod
    def moved(self, statistics: Floats, old: Floats, new: Floats) -> Floats:
        """The statistics of the same latents, about other parameters."""

    @abstractmethod
    def log_joint(self, position: Floats) -> float:
        """E log p(x, latents) for the present statistics, after a pass at the position."""


class Conditional(ABC):
    """The parameters' half of a Gibbs sweep."""

    sums: Sums

    def given(self, parameters: Floats, statistics: Floats) -> None:
        """Take in sampled statistics."""
        self.sums.expect(parameters)
        self.sums.write(statistics)

    @abstractmethod
    def draw(self, rng: Generator, out: Floats) -> None: ...
