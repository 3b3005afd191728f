"""The mixture on rows that are elsewhere."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from pplatent._data.table import Table
from pplatent._data.tiles import Tiles
from pplatent._families.mixture.emissions.dense import HALF_LOG_TAU, DenseGaussians
from pplatent._families.mixture.expected import expect
from pplatent._families.mixture.family import GaussianMixtureFamily
from pplatent._families.mixture.gibbs import Sweep, draw_latents
from pplatent._families.mixture.passes import Mixture
from pplatent._model.summed import Summed
from pplatent._model.sums import Conditional, Sums
from pplatent._model.variational import Approximation
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function
from pplatent._numerics.layout import Layout
from pplatent._numerics.overrelaxation import Overrelaxation


class MixtureSums(Sums):
    """Each component's count, and its sums of x - mean and of the squares of that."""

    def __init__(self, mixture: Mixture, approximation: Approximation | None = None) -> None:
        super().__init__(approximation)
        self._mixture, gaussians = mixture, mixture.emission
        arrays = {"counts": mixture.counts, "sums": gaussians.sums, "scatter": gaussians.scatter}
        if not isinstance(gaussians, DenseGaussians):
            arrays["absent"] = gaussians.absent
        self.layout = Layout({name: array.shape for name, array in arrays.items()})

    def _expect(self, parameters: Floats) -> float:
        return expect(self._mixture, parameters, parameters)

    def draw_latents(self, rng: Generator, parameters: Floats) -> float:
        return draw_latents(self._mixture, rng, parameters, parameters)

    def read(self) -> Floats:
        return self._mixture.statistics.copy()

    def write(self, statistics: Floats) -> None:
        self._mixture.statistics[:] = statistics

    def moved(self, statistics: Floats, old: Floats, new: Floats) -> Floats:
        parts = self.layout.split(statistics := statistics.copy())
        sums, scatter = parts["sums"], parts["scatter"]
        shift = (new - old)[len(sums) : len(sums) + sums.size].reshape(sums.shape)
        seen = parts["counts"][:, None] - parts.get("absent", 0)
        half = seen * shift / 2 - sums
        if scatter.ndim == 3:
            cross = shift[..., None] * half[:, None]
            scatter += np.tril(cross + cross.mT)
        else:
            scatter += 2 * shift * half
        sums -= seen * shift
        return statistics

    def log_joint(self, position: Floats) -> float:
        mixture, gaussians = self._mixture, self._mixture.emission
        counts, scatter = mixture.counts, gaussians.scatter
        if isinstance(gaussians, DenseGaussians):
            scatter = scatter + np.tril(scatter, -1)
            logs = counts * (gaussians.log_root_determinant + scatter.shape[1] * HALF_LOG_TAU)
        else:
            logs = (counts[:, None] - gaussians.absent) * (gaussians.log_sd + HALF_LOG_TAU)
        squared_error = (gaussians.precision * scatter).sum()
        return float(counts @ mixture.log_weights - logs.sum() - squared_error / 2)


class _MixtureConditional(Conditional):
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self.sums = sweep, MixtureSums(sweep.mixture)

    def draw(self, rng: Generator, out: Floats) -> None:
        self._sweep.draw_parameters(rng)
        out[:] = self._sweep.mixture.parameters


class SummedMixture(Summed, GaussianMixtureFamily):
    in_memory = GaussianMixtureFamily

    @classmethod
    def sums_of(cls, family: Any, approximation: Any = None) -> Sums:
        if approximation is None:
            return MixtureSums(family.workspace())
        return MixtureSums(approximation.mixture, approximation)

    def conditional(self, update: Overrelaxation) -> Conditional:
        return _MixtureConditional(self.in_memory.sweep(self, self.parameters, update).owner)

    @cached_property
    def _tiles(self) -> list[Tiles]:
        """One row, whose statistics the totals replace."""
        return [Tiles.of(Table(self.table.summary.mean[None].copy(), self.table.columns))]

    def _pass(self, mixture: Mixture) -> Function:
        return self._summed_pass(MixtureSums(mixture))
