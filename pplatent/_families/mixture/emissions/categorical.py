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
from pplatent._blocks.parameter import Goal, Hyperparameters, Parameter
from pplatent._blocks.priors.dirichlets import Dirichlets
from pplatent._blocks.transforms.simplex import Simplex
from pplatent._data.mixed import CATEGORY, Levels, checked_codes, level_moments, level_summary
from pplatent._data.table import COMPONENT, Table
from pplatent._data.tiles import TILE, Tiles
from pplatent._families.mixture.emissions.categorical_kernels import (
    Categoricals,
    Fold,
    encode,
    grouped,
)
from pplatent._families.mixture.emissions.emission import Emission, Fitted, Profile
from pplatent._families.mixture.factors import DirichletFactors, Factors, Named
from pplatent._jit.structs import Struct
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Bools, Floats, Ints
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._numerics.resampling import choose
from pplatent._pymc.bridge import Tensor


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

    @cached_property
    def _groups(self) -> tuple[Ints, Ints]:
        return grouped(self._sizes)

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
        self.check_rows(checked_codes(self.table, self._sizes))
        within_memory(
            f"{len(self.table.values):,} rows of {self._shape[1]:,} categories",
            4 * len(self.table.values) * self._shape[1],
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
    def statistics(self) -> dict[str, tuple[int, ...]]:
        return {"joint_counts": (self.count, int(self._groups[1][-1]))}

    def cost(self, n_rows: int) -> float:
        starts, offsets = self._groups
        by_row = 6.0 + 4 * (len(starts) - 1)
        return float(self.count * (n_rows * by_row + 12 * offsets[-1]) + 200 * self.layout.size)

    def tiles(self, table: Table, keep: Bools | bool) -> Tiles:
        starts = self._groups[0]
        codes = np.empty((len(table.values), len(starts) - 1), np.uint16)
        encode(table.values, self.columns, self._sizes, starts, codes)
        return Tiles.of(table, keep, codes)

    def workspace(self, tiles: Tiles, values: Floats, statistics: Floats, goal: Goal | None) -> Any:
        joint = statistics.reshape(self.count, -1)
        return Categoricals(
            tiles,
            np.r_[0, np.cumsum(self._sizes)],
            *self._groups,
            probabilities=values.reshape(self._shape),
            logs=np.zeros(self._shape),
            counts=np.zeros(self._shape),
            tables=np.zeros(joint.shape),
            joint=joint,
            spare=np.zeros(joint.shape[1]),
            places=np.zeros(TILE, np.int64),
        )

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
        return [Fold(workspace), DirichletUpdates.of(*views, a, self._sizes.tolist(), goal, update)]

    def factors(
        self, workspace: Any, counts: Floats, prior: Hyperparameters, values: Named
    ) -> list[Factors]:
        def folded() -> Floats:
            workspace.fold()
            return np.asarray(workspace.counts)

        def use(logs: Floats) -> None:
            workspace.logs[:] = logs
            workspace.tabulate()

        a, n_rows = prior["probabilities"]["a"], self.whole.total_weight
        return [DirichletFactors("probabilities", a, self._sizes, folded, use, n_rows)]

    def log_joint(self, workspace: Any, counts: Floats) -> float:
        return float((workspace.joint * workspace.tables).sum())

    @property
    def pooled(self) -> dict[str, Floats]:
        return {"probabilities": np.repeat(1 / self._sizes, self._sizes)}

    @property
    def units(self) -> dict[str, Floats]:
        return {"probabilities": np.ones(1)}

    def points(self) -> Floats:
        """Centred indicators. Two levels are as far apart as two typical standardised values."""
        indicators, weights = self._indicators(self.table.values), self.table.weights
        seen = np.repeat(np.isfinite(self.table.values), self._sizes, axis=1)
        shares = weights @ indicators / (weights @ seen + 1e-300)
        return math.sqrt(2) * seen * (indicators - shares)

    def features(self, draws: Draws) -> list[tuple[Floats, Floats | float]]:
        """The mean rank of the levels, which orders classes from low answers to high; and the
        angles whose sines squared are the probabilities, which have one variance at every value.
        """
        chances = np.minimum(draws["probabilities"], 1)
        ranks = np.concatenate([np.linspace(0, 1, size) for size in self._sizes]) / len(self._sizes)
        return [(chances @ ranks[:, None], 0.25), (np.arcsin(np.sqrt(chances)), 0.25)]

    # Queries

    def profile(self, draws: Draws) -> Profile:
        levels = [level for own in self._levels for level in own]
        return Profile(np.repeat(self.columns, self._sizes), levels, draws["probabilities"])

    def impute(self, fitted: Fitted, tail: float) -> tuple[Floats, xr.Dataset]:
        values, drawn, done = self.table.values, fitted.draws["probabilities"], 0
        expected = np.zeros((len(values), self._shape[1]))
        rows = np.flatnonzero(np.isnan(values).any(axis=1))
        for batch in fitted.memberships(rows) if len(rows) else ():
            expected[rows] += np.tensordot(batch, drawn[done : done + len(batch)], ([0, 2], [0, 1]))
            done += len(batch)
        missing = np.repeat(np.isnan(values), self._sizes, axis=1)
        chances = np.where(missing, expected / len(drawn), self._indicators(values))
        by_column = dict(enumerate(np.split(chances, self._firsts[1:], axis=1)))
        summary = [level_moments(by_column[d], own, tail) for d, own in enumerate(self._levels)]
        return np.stack(summary, -1), level_summary(self.table.columns, self._levels, by_column)

    def tails(self, draws: Draws, d: int, rows: slice) -> Floats:
        chances = np.split(draws["probabilities"], self._firsts[1:], axis=-1)[d]
        sides = self.table.values[rows, d, None] - np.arange(self._sizes[d])
        return np.array([(sides > 0) @ chances.mT, (sides < 0) @ chances.mT])

    def least_sd(self, values: Draws) -> Floats:
        return np.full(len(self.columns), np.inf)
