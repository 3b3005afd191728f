"""Continuous columns that are jointly Student's t given the component, with one shared `df`."""

import math
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.random import Generator
from scipy.special import stdtr

from pplatent._blocks.likelihoods import observed_cells
from pplatent._blocks.parameter import Goal, Hyperparameters, Parameter
from pplatent._blocks.priors.kinds import GIG
from pplatent._blocks.transforms.entrywise import LogVariance
from pplatent._data.digest import AbsentRows
from pplatent._data.table import HEAVY_TAILED, ColumnSummary, Table
from pplatent._data.tiles import TILE, Tiles
from pplatent._data.wild import without_gross_cells
from pplatent._families.mixture.emissions.emission import Fitted
from pplatent._families.mixture.emissions.gaussian import GaussianEmission, Gaussians
from pplatent._families.mixture.factors import Factors, LaplaceFactors, Named
from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, spread, store, total
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._model.family import Draws
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros
from pplatent._numerics.layout import Layout
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._numerics.student import (
    DF_PRIOR,
    MOST_DF,
    NODES,
    TYPICAL_DF,
    as_gaussians,
    log_less_digamma,
)
from pplatent._numerics.univariate import curvature, slice_update
from pplatent._pymc.bridge import Tensor

# A fit keeps `df` in this range.
_DF_RANGE = 1e-2, MOST_DF
_BISECTIONS = 50
_WILD_VARIANCE = 25.0


class StudentTs(Struct):
    """The Gaussians' statistics, with each row weighted by its u.

    observed (TILE), distances (K, TILE)   p and d for a tile's rows
    constants, offsets (D + 1)             by p: what the t adds to the Gaussian's log constant, and
                                           log E u - E log u
    masses (K), absent (K, D)              the sum of u, and its part in rows that lack each column
    spread (1)                             the sum of u - log u - 1, which is all that `df` needs
    blur (K, 1 + D)                        what doubt about a mean adds to d in variational Bayes,
                                           and the part of that which a missing column takes away
    """

    gaussians: Gaussians
    tiles: Tiles
    df: Floats
    most_df: float
    observed: Floats
    distances: Floats
    constants: Floats
    offsets: Floats
    masses: Floats
    absent: Floats
    spread: Floats
    weighted: Floats
    blur: Floats

    @kernel
    def refresh(self) -> bool:
        half = 0.5 * self.df[0]
        if not 0 < self.df[0] <= self.most_df:
            return False
        for p in range(len(self.constants)):
            growth = math.lgamma(half + 0.5 * p) - math.lgamma(half)
            self.constants[p] = growth - 0.5 * p * math.log(half)
            self.offsets[p] = log_less_digamma(half + 0.5 * p)
        return self.gaussians.refresh()

    @kernel
    def add_log_densities(self, tile: int, k: int, out: Floats) -> None:
        tiles, observed, df = self.tiles, self.observed, self.df[0]
        if k == 0:
            linalg.fill(observed, len(self.constants) - 1.0)
            for run in range(*tiles.runs_in(tile)):
                start, stop, gaps = tiles.run(tile, run)
                linalg.fill(observed[start:stop], len(self.constants) - 1.0 - len(gaps))
        self.gaussians.measure(tile, k, 0.0, out)  # a wild row's d / 2 would swallow the rest
        plain, distances = self.gaussians.distances, self.distances[k]
        for n in range(0, tiles.rows_in(tile), LANES):
            store(distances, (n,), load(plain, (n,)) + self.blur[k, 0])
        for run in range(*tiles.runs_in(tile)):
            start, stop, gaps = tiles.run(tile, run)
            for d in gaps:
                for n in range(start, stop):
                    distances[n] -= self.blur[k, 1 + d]
        for n in range(0, tiles.rows_in(tile), LANES):
            tail = (df + load(observed, (n,))) * lanes.log(1.0 + load(distances, (n,)) / df)
            store(out, (n,), load(out, (n,)) - 0.5 * tail)
        for n in range(tiles.rows_in(tile)):
            out[n] += self.constants[int(observed[n])]

    @kernel
    def expect(self, tile: int, k: int, shares: Floats) -> None:
        df, running = self.df[0], spread(0.0)
        for n in range(0, self.tiles.rows_in(tile), LANES):
            u = (df + load(self.observed, (n,))) / (df + load(self.distances, (k, n)))
            store(self.weighted, (n,), load(shares, (n,)) * u)
            running += load(shares, (n,)) * (u - lanes.log(u) - 1.0)
        self.spread[0] += total(running)
        for n in range(self.tiles.rows_in(tile)):
            self.spread[0] += shares[n] * self.offsets[int(self.observed[n])]
        for run in range(*self.tiles.runs_in(tile)):
            self.gaussians.expect_gaps(tile, run, k, shares)
        self._accumulate(tile, k)

    @kernel
    def draw(self, rng: Generator, tile: int, k: int, copies: Floats) -> None:
        linalg.fill(self.weighted, 0.0)
        for n in range(self.tiles.rows_in(tile)):
            shape, rate = (
                0.5 * (self.df[0] + self.observed[n]),
                0.5 * (self.df[0] + self.distances[k, n]),
            )
            for _ in range(int(copies[n])):
                u = draws.gamma(rng, shape) / rate
                self.weighted[n] += u
                self.spread[0] += u - math.log(u) - 1.0
        for run in range(*self.tiles.runs_in(tile)):
            self.gaussians.draw_gaps(rng, tile, run, k, copies, self.weighted)
        self._accumulate(tile, k)

    @kernel
    def _accumulate(self, tile: int, k: int) -> None:
        for n in range(self.tiles.rows_in(tile)):
            self.masses[k] += self.weighted[n]
        for run in range(*self.tiles.runs_in(tile)):
            start, stop, gaps = self.tiles.run(tile, run)
            for n in range(start, stop):
                for d in gaps:
                    self.absent[k, d] += self.weighted[n]
        self.gaussians.accumulate(tile, k, self.weighted)

    @kernel
    def df_term(self, counts: Floats, df: float) -> float:
        """N (h log h - lgamma(h) - h) - h spread, for h = df / 2."""
        half, n_rows = 0.5 * df, 0.0
        for count in counts:
            n_rows += count
        own = n_rows * (half * math.log(half) - math.lgamma(half) - half)
        return float(own - half * self.spread[0])

    @kernel
    def df_slope(self, counts: Floats, df: float) -> float:
        n_rows = 0.0
        for count in counts:
            n_rows += count
        return 0.5 * (n_rows * log_less_digamma(0.5 * df) - self.spread[0])

    @kernel
    def gradient(self, counts: Floats, out: Floats) -> None:
        last = self.gaussians.means.size + self.gaussians.covariances.size
        self.gaussians.gradient(counts, out[:last])
        out[last] = self.df_slope(counts, self.df[0])

    @kernel
    def gap_variances(self, k: int, gaps: Ints) -> None:
        self.gaussians.gap_variances(k, gaps)

    @kernel
    def describe_gaps(self, k: int, gaps: Ints, n: int, share: float, out: Floats) -> None:
        gaussians, shape = self.gaussians, 0.5 * (self.df[0] + self.observed[n])
        mean_u = 2.0 * shape / (self.df[0] + self.distances[k, n])
        for a, d in enumerate(gaps):
            mean = gaussians.means[k, d] + gaussians.deviations[k, d, n]
            as_gaussians(shape, share, mean, gaussians.vector[a] / mean_u, out[a, k * NODES :])


class _DfUpdates(Struct):
    """The prior adds power log df - rate df. For a draw, the power takes in the Jacobian."""

    students: StudentTs
    counts: Floats
    power: float
    rate: float

    @kernel
    def maximise(self, _: Floats, __: Floats) -> float:
        """By bisection, since the slope only falls."""
        low, high = _DF_RANGE
        for _step in range(_BISECTIONS):
            df = math.sqrt(low * high)
            rises = self.students.df_slope(self.counts, df) + self.power / df > self.rate
            low, high = (df, high) if rises else (low, df)
        self.students.df[0] = low
        return 0.0

    @kernel
    def log_density(self, log_df: float) -> float:
        own = self.students.df_term(self.counts, math.exp(log_df))
        return own - self.rate * math.exp(log_df) + self.power * log_df

    @kernel
    def draw(self, rng: Generator, _: Floats, __: Floats) -> float:
        self.students.df[0] = math.exp(slice_update(rng, self, math.log(self.students.df[0])))
        return 0.0


class StudentTEmission(GaussianEmission):
    """Its `covariances` are scale matrices. Beside Gaussian columns, it has names of its own."""

    likelihoods = ("student_t",)
    has_light_tails = False
    has_latents = True

    @property
    def names(self) -> tuple[str, ...]:
        is_second = GaussianEmission.likelihoods[0] in self.options["likelihood"]
        return *(("locations", "scales") if is_second else super().names), "df"

    @property
    def _dim(self) -> str:
        return super()._dim if self.names[0] == "means" else HEAVY_TAILED

    @cached_property
    def _rows(self) -> Table:
        return without_gross_cells(super()._rows)

    @property
    def _summary(self) -> ColumnSummary:
        is_gone = isinstance(self.table, AbsentRows) and not self.table.digest.has_stand_in
        return super()._summary if is_gone else self._rows.summary

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        df = Parameter((), (), pm.Gamma, LogVariance(np.sqrt(TYPICAL_DF)))
        return super().parameters | {"df": df}

    @property
    def default_prior(self) -> Hyperparameters:
        alpha, beta = map(np.array, DF_PRIOR)
        return super().default_prior | {"df": {"alpha": alpha, "beta": beta}}

    def log_density(self, cells: Tensor, values: Mapping[str, Tensor]) -> Tensor:
        """The Gaussian's at its mean and at the cells, c and c - d / 2, give c and d."""
        seen, df = observed_cells(cells)[1], values["df"]
        half = len(self.columns) / 2 if seen is None else seen.sum(axis=-1, keepdims=True) / 2
        origin = np.zeros((1,) * (cells.ndim - 1) + (len(self.columns),))
        origin = origin if seen is None else np.where(seen, 0.0, np.nan)
        centred = {**values, self.names[0]: pt.zeros_like(values[self.names[0]])}
        peak = super().log_density(pt.constant(origin), centred)
        distance = 2 * (peak - super().log_density(cells, values))
        constant = pt.gammaln(df / 2 + half) - pt.gammaln(df / 2) - half * pt.log(df / 2)
        return peak + constant - (df / 2 + half) * pt.log1p(distance / df)

    def _errors(self, values: Draws, chosen: Ints, labels: Ints, rng: Generator) -> Floats:
        df = values["df"][chosen, None]
        return super()._errors(values, chosen, labels, rng) * np.sqrt(df / rng.chisquare(df))

    @property
    def statistics(self) -> dict[str, tuple[int, ...]]:
        vectors = self.count, len(self.columns)
        own = {"masses": vectors[:1], "absent_masses": vectors, "spread": (1,)}
        return {f"student_t_{name}": shape for name, shape in (super().statistics | own).items()}

    def workspace(self, tiles: Tiles, values: Floats, statistics: Floats, goal: Goal | None) -> Any:
        count, size = self.count, len(self.columns)
        *_, masses, absent, last = Layout(self.statistics).split(statistics).values()
        own = statistics[: -count * (1 + size) - 1]
        return StudentTs(
            super().workspace(tiles, values, own, goal),
            tiles,
            df=values[-1:],
            most_df=math.inf if goal is None else _DF_RANGE[1],
            observed=aligned_zeros(TILE),
            distances=aligned_zeros(count, TILE),
            constants=np.zeros(size + 1),
            offsets=np.zeros(size + 1),
            masses=masses,
            absent=absent,
            spread=last,
            weighted=aligned_zeros(TILE),
            blur=np.zeros((count, 1 + size)),
        )

    def _weighted(self, workspace: Any, counts: Floats) -> tuple[Gaussians, Floats, Floats]:
        return workspace.gaussians, workspace.masses, workspace.absent

    def updates(
        self,
        workspace: Any,
        counts: Floats,
        prior: Hyperparameters,
        goal: Goal | None,
        names: Collection[str],
        update: Overrelaxation,
    ) -> list[Struct]:
        own = GIG.of(self.parameters["df"], prior["df"])
        power, rate = float(own.power) + (goal is not Goal.POSTERIOR), float(own.rate)
        df = _DfUpdates(workspace, counts, *((0, 0) if goal is Goal.LIKELIHOOD else (power, rate)))
        return super().updates(workspace, counts, prior, goal, names, update) + [df] * (
            "df" in names
        )

    def factors(
        self, workspace: Any, counts: Floats, prior: Hyperparameters, values: Named
    ) -> list[Factors]:
        given = Goal.UNCONSTRAINED, ["df"], Overrelaxation(0.0)
        update = self.updates(workspace, counts, prior, *given)[-1]

        def precision() -> Floats:
            return np.full((1, 1), curvature(update, math.log(workspace.df[0])))

        own = {"df": self.parameters["df"]}
        df = LaplaceFactors(own, prior, values, self.units, [update], precision)
        return [*super().factors(workspace, counts, prior, values), df]

    def log_joint(self, workspace: Any, counts: Floats) -> float:
        blur = workspace.blur[:, 0] @ workspace.masses - np.vdot(
            workspace.blur[:, 1:], workspace.absent
        )
        own = workspace.df_term(counts, workspace.df[0]) - blur / 2
        return float(super().log_joint(workspace, counts) + own)

    def _seen(self, statistics: Named) -> Floats:
        absent = 0 if self.shape.dense else statistics["student_t_absent_masses"]
        return statistics["student_t_masses"][:, None] - absent

    @property
    def pooled(self) -> dict[str, Floats]:
        return super().pooled | {"df": np.array(TYPICAL_DF)}

    @property
    def units(self) -> dict[str, Floats]:
        return super().units | {"df": np.array(TYPICAL_DF)}

    def points(self) -> Floats:
        """By ranks, so that a wild cell draws no start to itself."""
        ranks = pd.DataFrame(self.table.values).rank(pct=True).to_numpy()
        return np.nan_to_num((ranks - 0.5) * math.sqrt(12))

    def unsound(self, values: Draws, rows: Floats) -> list[int]:
        """Also a wide component of a few rows: it gathers the wild ones that the tails are for."""
        found, scales = super().unsound(values, rows), values[self.names[1]]
        if self.shape.covariance_type == "tied" or self.count == 1:
            return found
        variances = (
            scales.diagonal(0, -2, -1) if self.shape.dense else scales.reshape(len(rows), -1)
        )
        is_few = rows < 5 * (len(self.columns) + 1 if self.shape.dense else 2)
        if is_few.all():
            return found
        is_wide = (variances > _WILD_VARIANCE * variances[~is_few].max(axis=0)).any(axis=1)
        return sorted({*found, *np.flatnonzero(is_few & is_wide).tolist()})

    def tails(self, draws: Draws, d: int, rows: slice) -> Floats:
        errors = self._standardised(draws, d, rows)
        lesser = stdtr(draws["df"][:, None, None], -np.abs(errors))
        return np.where([errors < 0, errors >= 0], lesser, 1 - lesser)

    def impute(self, fitted: Fitted, tail: float) -> tuple[Floats, xr.Dataset]:
        return fitted.summarise(self, self.count * NODES, tail), xr.Dataset()
