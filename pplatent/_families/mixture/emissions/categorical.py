"""Categorical and binary columns that are independent given the component: latent classes.

The levels of all columns lie end to end along the dimension `category`.
"""

import math
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._arguments import within_memory
from pplatent._blocks.dirichlet import DirichletUpdates
from pplatent._blocks.likelihoods import observed_cells
from pplatent._blocks.parameter import Goal, Hyperparameters, Numbers, Parameter
from pplatent._blocks.priors.kinds import KINDS, Density, Kind, dirichlet_density
from pplatent._blocks.transforms.simplex import LEAST_PROBABILITY, Simplex
from pplatent._data.mixed import CATEGORY, Levels, checked_codes, level_summary
from pplatent._data.table import COMPONENT
from pplatent._data.tiles import TILE, Tiles
from pplatent._families.mixture.emissions.emission import Emission, Fitted
from pplatent._findings import Finding, problem
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._model.family import Draws
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._numerics.resampling import choose
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor


class DirichletsRV(bridge.SymbolicRandomVariable):
    name = "dirichlets"
    extended_signature = "[rng],[size],(l),(l)->[rng],(l)"
    _print_name = ("Dirichlets", "\\operatorname{Dirichlets}")

    @classmethod
    def rv_op(cls, a: Tensor, column: Tensor, *, size: Any = None, rng: Any = None) -> Any:
        rng, size = bridge.normalize_rng_param(rng), bridge.normalize_size_param(size)
        shape = tuple((a + column).shape) if bridge.rv_size_is_none(size) else (*size, a.shape[-1])
        after, gammas = pt.random.gamma(a, scale=1.0, size=shape, rng=rng, return_next_rng=True)
        draw = gammas / _by_column(gammas, column)
        return cls([rng, size, a, column], [after, draw])(rng, size, a, column)


def _by_column(values: Tensor, column: Tensor) -> Tensor:
    """For each category, the sum over its column's."""
    return (values[..., None, :] * pt.eq(column[..., None], column[..., None, :])).sum(axis=-1)


class Dirichlets(bridge.Continuous):
    """Independent Dirichlet distributions, end to end: the prior of a mixture's `probabilities`.

    Parameters
    ----------
    a
        The concentration of each category, (..., L).
    column
        The number, from 1, of the column that each category belongs to, in rising order.
    """

    rv_type = DirichletsRV
    rv_op = DirichletsRV.rv_op

    @classmethod
    def dist(cls, a: Any, column: Any, **kwargs: Any) -> Tensor:
        a, column = np.broadcast_arrays(np.asarray(a, np.float64), np.asarray(column, np.float64))
        return super().dist([pt.constant(a.copy()), pt.constant(column.copy())], **kwargs)

    def support_point(rv: Tensor, size: Tensor, a: Tensor, column: Tensor) -> Tensor:
        return pt.zeros_like(rv) + a / _by_column(a, column)

    def logp(value: Tensor, a: Tensor, column: Tensor) -> Tensor:
        constants = pt.gammaln(_by_column(a, column)) / _by_column(pt.ones_like(a), column)
        density = (
            constants - pt.gammaln(a) + pt.switch(pt.eq(a, 1), 0, (a - 1) * pt.log(value))
        ).sum(axis=-1)
        return pt.switch((value >= 0).all(axis=-1), density, -math.inf)


@bridge.register_default_transform(DirichletsRV)
def _transform(op: DirichletsRV, variable: Tensor) -> Simplex:
    column = np.asarray(bridge.constant_value(variable.owner.inputs[-1]))
    return Simplex(np.unique_counts(column.reshape(-1, column.shape[-1])[0]).counts.tolist())


def _prior_density(parameter: Parameter, numbers: Numbers, goal: Goal | None) -> Density:
    firsts = np.cumsum(parameter.transform.unit) - parameter.transform.unit
    return dirichlet_density(numbers["a"], np.add.reduceat(numbers["a"], firsts, axis=-1))


KINDS[Dirichlets] = Kind({"a": 1, "column": 1}, _prior_density)


class Categoricals(Struct):
    """The tiles hold each cell's level, and column d's categories begin at firsts[d].

    probabilities, logs, counts (K, L)
    seen (D, TILE)   1, or 0 in a missing cell of the last tile
    """

    tiles: Tiles
    firsts: Ints
    probabilities: Floats
    logs: Floats
    counts: Floats
    seen: Floats

    @kernel
    def refresh(self) -> bool:
        for k, own in enumerate(self.probabilities):
            for category, probability in enumerate(own):
                if not probability >= 0:
                    return False
                self.logs[k, category] = math.log(max(probability, LEAST_PROBABILITY))
        return True

    @kernel
    def add_log_densities(self, tile: int, k: int, out: Floats) -> None:
        tiles, seen = self.tiles, self.seen
        if k == 0:
            linalg.fill(seen, 1.0)
            for run in range(*tiles.runs_in(tile)):
                start, stop, gaps = tiles.run(tile, run)
                for d in gaps:
                    linalg.fill(seen[d, start:stop], 0.0)
        for d, first in enumerate(self.firsts):
            levels, logs = tiles.values[tile, d], self.logs[k, first:]
            for n in range(tiles.rows_in(tile)):
                out[n] += seen[d, n] * logs[np.uint64(levels[n])]

    @kernel
    def expect(self, tile: int, k: int, shares: Floats) -> None:
        for d, first in enumerate(self.firsts):
            levels, counts = self.tiles.values[tile, d], self.counts[k, first:]
            for n in range(self.tiles.rows_in(tile)):
                counts[np.uint64(levels[n])] += self.seen[d, n] * shares[n]

    @kernel
    def draw(self, rng: Generator, tile: int, k: int, copies: Floats) -> None:
        self.expect(tile, k, copies)

    @kernel
    def gradient(self, counts: Floats, out: Floats) -> None:
        for k, own in enumerate(self.probabilities):
            for category, probability in enumerate(own):
                slope = self.counts[k, category] / max(probability, LEAST_PROBABILITY)
                out[k * len(own) + category] = slope


class CategoricalEmission(Emission):
    likelihoods = "categorical", "bernoulli"
    names = ("probabilities",)
    has_levels = True

    @cached_property
    def _levels(self) -> Levels:
        return [self.options["levels"][d] for d in self.columns]

    @cached_property
    def _sizes(self) -> Ints:
        return np.array([len(own) for own in self._levels])

    @property
    def _firsts(self) -> Ints:
        return np.cumsum(self._sizes) - self._sizes

    @property
    def _shape(self) -> tuple[int, int]:
        return self.count, int(self._sizes.sum())

    def _indicators(self, cells: Floats) -> Floats:
        """(N, L), with zeros for a missing cell."""
        levels = np.arange(self._shape[1]) - np.repeat(self._firsts, self._sizes)
        return (np.repeat(cells, self._sizes, axis=1) == levels).astype(np.float64)

    # The model

    def check(self) -> None:
        table, count = checked_codes(self.table, self._sizes), self.count
        table.check_fittable(max(count, 2), f"a mixture with n_components={count}")
        within_memory(
            f"{len(table.values):,} rows of {self._shape[1]:,} categories",
            4 * len(table.values) * self._shape[1],
            "Merge rare categories, or use fewer rows.",
        )

    @property
    def coords(self) -> dict[str, NDArray[Any]]:
        each = zip(self.table.columns, self._levels, strict=True)
        return {CATEGORY: np.array([f"{name}={level}" for name, own in each for level in own])}

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        transform = Simplex(self._sizes.tolist())
        return {
            "probabilities": Parameter((COMPONENT, CATEGORY), self._shape, Dirichlets, transform)
        }

    @property
    def default_prior(self) -> Hyperparameters:
        column = np.repeat(np.arange(1.0, len(self._sizes) + 1), self._sizes)
        return {
            "probabilities": {"a": np.ones(self._shape), "column": np.tile(column, (self.count, 1))}
        }

    def log_density(self, cells: Tensor, values: Mapping[str, Tensor]) -> Tensor:
        cells, seen = observed_cells(cells)
        logs = pt.log(values["probabilities"]).T[cells.astype("int64") + self._firsts]
        return (logs if seen is None else pt.switch(seen[..., None], logs, 0.0)).sum(axis=-2)

    def simulate(self, values: Draws, chosen: Ints, labels: Ints, rng: Generator) -> Floats:
        each = np.split(values["probabilities"][chosen, labels], self._firsts[1:], axis=-1)
        return np.column_stack([choose(own, rng) for own in each]).astype(np.float64)

    # Inference

    @property
    def n_statistics(self) -> int:
        return math.prod(self._shape)

    def workspace(self, tiles: Tiles, values: Floats, statistics: Floats, goal: Goal | None) -> Any:
        matrices = (
            values.reshape(self._shape),
            np.zeros(self._shape),
            statistics.reshape(self._shape),
        )
        return Categoricals(tiles, self._firsts, *matrices, np.zeros((len(self.columns), TILE)))

    def updates(
        self,
        workspace: Any,
        counts: Floats,
        prior: Hyperparameters,
        goal: Goal | None,
        names: Collection[str],
        update: Overrelaxation,
    ) -> list[Struct]:
        if "probabilities" not in names:
            return []
        views, a = (workspace.probabilities, workspace.counts), prior["probabilities"]["a"]
        return [DirichletUpdates.of(*views, a, self._sizes.tolist(), goal, update)]

    @property
    def pooled(self) -> dict[str, Floats]:
        return {"probabilities": np.repeat(1 / self._sizes, self._sizes)}

    @property
    def units(self) -> dict[str, Floats]:
        return {"probabilities": np.ones(1)}

    def points(self) -> Floats:
        """Centred indicators. Two levels are as far apart as two typical standardised values."""
        indicators = self._indicators(self.table.values)
        seen = np.repeat(np.isfinite(self.table.values), self._sizes, axis=1)
        return math.sqrt(2) * seen * (indicators - indicators.sum(axis=0) / seen.sum(axis=0))

    def features(self, draws: Draws) -> list[tuple[Floats, Floats | float]]:
        """The angle whose sine squared is a probability has the same variance at every value."""
        return [(np.arcsin(np.sqrt(np.minimum(draws["probabilities"], 1))), 0.25)]

    def findings(self, used_prior: bool) -> list[Finding]:
        """Counting cells shows some models to be unidentified, though not all that are."""
        free, cells = (
            self.count * (1 + int((self._sizes - 1).sum())),
            math.prod(self._sizes.tolist()),
        )
        if not self.is_whole or free <= cells:
            return []
        text = (
            f"These columns have {cells:,} patterns of levels, which cannot identify the "
            f"{free - 1:,} parameters of {self.count} classes: other values fit equally well. "
            "Lower `n_components`, or add columns."
        )
        return [problem(text)]

    # Queries

    def impute(self, fitted: Fitted, tail: float) -> tuple[Floats, xr.Dataset]:
        """A binary column's summary is that of the indicator of its second level."""
        values, drawn, done = self.table.values, fitted.draws["probabilities"], 0
        expected = np.zeros((len(values), self._shape[1]))
        for batch in fitted.memberships():
            expected += np.tensordot(batch, drawn[done : done + len(batch)], ([0, 2], [0, 1]))
            done += len(batch)
        missing = np.repeat(np.isnan(values), self._sizes, axis=1)
        chances = np.where(missing, expected / done, self._indicators(values))
        second = np.where(self._sizes == 2, chances[:, self._firsts + 1], np.nan)
        bounds = [np.heaviside(second - level, 0) for level in (1 - tail, tail)]
        summary = np.stack([second, np.sqrt(np.abs(second * (1 - second))), *bounds])
        by_column = dict(enumerate(np.split(chances, self._firsts[1:], axis=1)))
        return summary, level_summary(self.table.columns, self._levels, by_column)

    def least_sd(self, values: Draws) -> Floats:
        return np.full(len(self.columns), np.inf)
