"""The mixtures on rows that are elsewhere."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from numpy.random import Generator

from pplatent._data.repeats import condensed
from pplatent._data.table import Table
from pplatent._data.tiles import Tiles
from pplatent._families.mixture.base import MixtureBase
from pplatent._families.mixture.expected import expect
from pplatent._families.mixture.family import GaussianMixtureFamily
from pplatent._families.mixture.general import MixtureFamily
from pplatent._families.mixture.gibbs import Sweep, draw_latents
from pplatent._families.mixture.passes import Mixture
from pplatent._model.summed import Summed
from pplatent._model.sums import Conditional, Sums
from pplatent._model.variational import Approximation
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import Vectors
from pplatent._numerics.callbacks import Function
from pplatent._numerics.layout import Layout
from pplatent._numerics.overrelaxation import Overrelaxation


class MixtureSums(Sums):
    """Each component's count, and then each emission's statistics."""

    def __init__(
        self, family: MixtureBase, mixture: Mixture, approximation: Approximation | None = None
    ) -> None:
        super().__init__(approximation)
        self._mixture, self._values = mixture, family.layout
        self._parts = list(zip(family.emissions, mixture.parts, strict=True))
        own = {name: shape for e in family.emissions for name, shape in e.statistics.items()}
        self.layout = Layout({"counts": (family.count,)} | own)

    def _expect(self, parameters: Floats) -> float:
        return expect(self._mixture, parameters, parameters)

    def draw_latents(self, rng: Generator, parameters: Floats) -> float:
        return draw_latents(self._mixture, rng, parameters, parameters)

    def read(self) -> Floats:
        return self._mixture.statistics.copy()

    def write(self, statistics: Floats) -> None:
        self._mixture.statistics[:] = statistics

    def moved(self, statistics: Floats, old: Floats, new: Floats) -> Floats:
        named = self.layout.split(statistics := statistics.copy())
        for emission, workspace in self._parts:
            emission.recentre(workspace, named, self._values.split(old), self._values.split(new))
        return statistics

    def log_joint(self, position: Floats) -> float:
        counts = self._mixture.counts
        own = sum(emission.log_joint(workspace, counts) for emission, workspace in self._parts)
        return float(counts @ self._mixture.log_weights + own)


class _MixtureConditional(Conditional):
    def __init__(self, family: MixtureBase, sweep: Sweep) -> None:
        self._sweep, self.sums = sweep, MixtureSums(family, sweep.mixture)

    def draw(self, rng: Generator, out: Floats) -> None:
        self._sweep.draw_parameters(rng)
        out[:] = self._sweep.mixture.parameters


class _Summed(Summed, MixtureBase):
    @classmethod
    def sums_of(cls, family: Any, approximation: Any = None) -> Sums:
        mixture = family.workspace() if approximation is None else approximation.mixture
        return MixtureSums(family, mixture, approximation)

    def conditional(self, update: Overrelaxation) -> Conditional:
        return _MixtureConditional(self, self.in_memory.sweep(self, self.parameters, update).owner)

    @cached_property
    def _tiles(self) -> list[Tiles]:
        """One row, whose statistics the totals replace, unless the rows are condensed."""
        return self._tiles_of(self.local.table if self.is_condensed else self.one_row, True)

    def _pass(self, mixture: Mixture) -> Function:
        if self.is_condensed:
            return super()._pass(mixture)
        return self._summed_pass(MixtureSums(self, mixture))


class SummedGaussianMixture(_Summed, GaussianMixtureFamily):
    in_memory = GaussianMixtureFamily


class SummedMixture(_Summed, MixtureFamily):
    in_memory = MixtureFamily
    condense = staticmethod(condensed)

    @property
    def distinct_rows(self) -> Table:
        return self.local.table

    @property
    def needs_mean_field(self) -> bool:
        return not self.is_condensed or super().needs_mean_field

    def stand_ins(self, parameters: Vectors, size: int, rng: Generator) -> Table:
        covariates = self._some_covariates(size, rng)
        values = self._simulated(
            parameters, rng.integers(len(parameters), size=size), covariates, rng
        )
        return replace(self.one_row, values=values, covariates=covariates)
