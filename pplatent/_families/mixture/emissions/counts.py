"""Poisson and negative binomial columns that are independent given the component."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import special

from pplatent._blocks.likelihoods import observed_cells
from pplatent._blocks.parameter import Goal, Hyperparameters, Parameter
from pplatent._blocks.priors.kinds import GIG
from pplatent._blocks.transforms.entrywise import LogVariance
from pplatent._data.coding import check_counts
from pplatent._data.table import COMPONENT, FEATURE
from pplatent._data.tiles import TILE, Tiles
from pplatent._families.mixture.emissions.count_kernels import Counts, CountUpdates
from pplatent._families.mixture.emissions.emission import Emission, Fitted, Profile
from pplatent._families.mixture.emissions.negative_binomial import BINS, SMALL, summed
from pplatent._families.mixture.factors import Factors, LaplaceFactors, Named
from pplatent._jit.structs import Struct
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros
from pplatent._numerics.averaging import batches, evenly_thinned
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._pymc.bridge import Tensor

POISSON, NEGATIVE_BINOMIAL = "poisson", "negative_binomial"
COUNT, OVERDISPERSED = "count", "overdispersed"
_MEAN_DISPERSION, _FIRST_DISPERSION = 2.0, 0.3
_DRAWS_FOR_QUANTILES = 200
# A variance that is closer than this to Poisson's is taken for it.
_NEGLIGIBLE = 1e-10
_LEAST_CURVATURE = 0.25


class CountEmission(Emission):
    """A count has the mean `rates` and the variance rates + dispersion * rates^2."""

    likelihoods = POISSON, NEGATIVE_BINOMIAL

    @cached_property
    def _overdispersed(self) -> Ints:
        kinds = np.array(self.options["likelihood"])[self.columns]
        return np.flatnonzero(kinds == NEGATIVE_BINOMIAL)

    @property
    def names(self) -> tuple[str, ...]:
        return ("rates", "dispersion")[: 1 + bool(len(self._overdispersed))]

    @property
    def _dims(self) -> tuple[str, str]:
        dim = FEATURE if self.is_whole else COUNT
        return dim, dim if len(self._overdispersed) == len(self.columns) else OVERDISPERSED

    def _dispersions(self, values: Draws) -> Floats:
        """In the shape of the rates, with zeros for Poisson's columns."""
        full = np.zeros_like(values["rates"])
        full[..., self._overdispersed] = values.get("dispersion", 0.0)
        return full

    # The model

    def check(self) -> None:
        check_counts(self.table, np.ones(len(self.columns), bool))
        self.check_rows(self.table)

    @property
    def coords(self) -> dict[str, NDArray[Any]]:
        labels = self.table.columns, self.table.columns[self._overdispersed]
        return dict(zip(self._dims[: len(self.names)], labels, strict=False))

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        sizes = len(self.columns), len(self._overdispersed)
        units = np.sqrt(self.units["rates"]), np.sqrt(_FIRST_DISPERSION)
        return {
            name: Parameter((COMPONENT, dim), (self.count, size), pm.Gamma, LogVariance(unit))
            for name, dim, size, unit in zip(self.names, self._dims, sizes, units, strict=False)
        }

    @property
    def default_prior(self) -> Hyperparameters:
        """Exponential. A rate's mean is E y^2 / E y, which reaches a rare class of large counts."""
        _, mean, sd, _, _ = self.table.summary
        means: dict[str, Any] = {
            "rates": mean + sd**2 / self.units["rates"],
            "dispersion": _MEAN_DISPERSION,
        }
        return {
            name: {"alpha": np.ones(part.shape), "beta": np.ones(part.shape) / means[name]}
            for name, part in self.parameters.items()
        }

    def log_density(self, cells: Tensor, values: Mapping[str, Tensor]) -> Tensor:
        (cells, seen), own = observed_cells(cells), self._overdispersed
        cells, rates = cells[..., None, :], values["rates"]
        logs = pm.logp(pm.Poisson.dist(rates), cells)
        if len(own):
            y, mu, size = cells[..., own], rates[..., own], 1 / values["dispersion"]
            ways = pt.gammaln(y + size) - pt.gammaln(size) - pt.gammaln(y + 1)
            logs = logs[..., own].set(ways - y * pt.log1p(size / mu) - size * pt.log1p(mu / size))
        return (logs if seen is None else pt.switch(seen[..., None, :], logs, 0.0)).sum(axis=-1)

    def simulate(self, values: Draws, chosen: Ints, labels: Ints, rng: Generator) -> Floats:
        rates, phi = values["rates"][chosen, labels], self._dispersions(values)[chosen, labels]
        mixing = rng.gamma(1 / np.maximum(phi, 1e-300)) * phi
        return rng.poisson(rates * np.where(phi > 0, mixing, 1.0)).astype(np.float64)

    # Inference

    @property
    def statistics(self) -> dict[str, tuple[int, ...]]:
        shape = self.count, len(self.columns)
        histograms = self.count, len(self._overdispersed), len(BINS)
        own: dict[str, tuple[int, ...]] = {"count_sums": shape, "count_cells": shape}
        return own | {"count_histograms": histograms} if len(self._overdispersed) else own

    def cost(self, n_rows: int) -> float:
        size = len(self._overdispersed)
        large = int((self.table.summary.highest[self._overdispersed] >= SMALL).sum())
        by_row = 6 + len(self.columns) + 12 * size + 60 * large
        return self.count * (
            n_rows * by_row + 6000 * size + 20_000 * large + 300 * len(self.columns)
        )

    def workspace(self, tiles: Tiles, values: Floats, statistics: Floats, goal: Goal | None) -> Any:
        (count, size), own = (self.count, len(self.columns)), self._overdispersed
        places = np.full(size, -1)
        places[own] = np.arange(len(own))
        if (log_factorials := vars(tiles).get("log_factorials")) is None:  # shared by all threads
            log_factorials = aligned_zeros(len(tiles.values), TILE)
            for d in range(size):
                log_factorials += special.gammaln(tiles.values[:, d] + 1)
            vars(tiles)["log_factorials"] = log_factorials
        sums, cells = statistics[: 2 * count * size].reshape(2, count, size)
        return Counts(
            tiles,
            places,
            rates=values[: count * size].reshape(count, size),
            dispersion=values[count * size :].reshape(count, len(own)),
            slopes=np.zeros((count, size)),
            costs=np.zeros((count, size)),
            small=np.zeros((count, len(own), SMALL + 1)),
            log_factorials=log_factorials,
            seen=aligned_zeros(size, TILE),
            sums=sums,
            cells=cells,
            histograms=statistics[2 * count * size :].reshape(count, len(own), len(BINS)),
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
        found: list[Struct] = []
        for name in (name for name in self.names if name in names):
            power, _, rate, _ = GIG.of(self.parameters[name], prior[name])
            used = goal is not Goal.LIKELIHOOD
            numbers = used * (power + (goal is not Goal.POSTERIOR)), used * rate
            found.append(CountUpdates(workspace, name == "rates", *numbers, update))
        return found

    def factors(
        self, workspace: Any, counts: Floats, prior: Hyperparameters, values: Named
    ) -> list[Factors]:
        given = Goal.UNCONSTRAINED, self.names, Overrelaxation(0.0)
        updates: list[Any] = self.updates(workspace, counts, prior, *given)

        def precision() -> Floats:
            flat = np.zeros(self.layout.size)
            for update, out in zip(updates, self.layout.split(flat).values(), strict=True):
                update.curvatures(out)
            return np.diag(np.maximum(flat, _LEAST_CURVATURE))

        return [LaplaceFactors(self.parameters, prior, values, self.units, updates, precision)]

    def log_joint(self, workspace: Any, counts: Floats) -> float:
        value = (workspace.sums * workspace.slopes - workspace.cells * workspace.costs).sum()
        each = zip(workspace.histograms.reshape(-1, len(BINS)), workspace.dispersion.flat)
        return float(value + sum(summed(histogram, phi, False) for histogram, phi in each))

    @property
    def pooled(self) -> dict[str, Floats]:
        return self.units

    @property
    def units(self) -> dict[str, Floats]:
        mean = self.table.summary.mean
        return {"rates": np.where(mean > 0, mean, 1.0), "dispersion": np.array(_FIRST_DISPERSION)}

    def points(self) -> Floats:
        logs = np.log1p(self.table.values)
        return np.nan_to_num((logs - np.nanmean(logs, axis=0)) / np.nanstd(logs, axis=0))

    def features(self, draws: Draws) -> list[tuple[Floats, Floats | float]]:
        rates = draws["rates"]
        parts = [(np.sqrt(rates), (1 + rates * self._dispersions(draws)) / 4)]
        if len(own := self._overdispersed):
            return [*parts, (np.log1p(rates[..., own] * draws["dispersion"]), 2.0)]
        return [*parts]

    # Queries

    def profile(self, draws: Draws) -> Profile:
        return Profile(self.columns, [""] * len(self.columns), draws["rates"])

    def impute(self, fitted: Fitted, tail: float) -> tuple[Floats, xr.Dataset]:
        """Its bounds are counts, so an interval holds at least its stated probability."""
        values, draws = self.table.values, fitted.draws
        summary = np.stack([values, np.zeros_like(values), values, values])
        rates, phi = draws["rates"], self._dispersions(draws)
        rows = np.flatnonzero(np.isnan(values).any(axis=1))
        for span in batches(len(rows), rates[..., 0].size // 4):
            shares = np.concatenate(list(fitted.memberships(rows[span])))
            for d, missing in enumerate(np.isnan(values[rows[span]]).T):
                own = shares[:, missing], rates[..., d], phi[..., d]
                summary[:, rows[span][missing], d] = _summarised(*own, tail)
        return summary, xr.Dataset()

    def tails(self, draws: Draws, d: int, rows: slice) -> Floats:
        rates, phi = draws["rates"][:, None, :, d], self._dispersions(draws)[:, None, :, d]
        counts, places = np.unique(np.nan_to_num(self.table.values[rows, d]), return_inverse=True)
        y = counts[:, None]
        below = np.where(y > 0, _at_most(np.maximum(y - 1, 0), rates, phi), 0.0)
        return np.array([below, _at_most(y, rates, phi, opposite=True)])[:, :, places]

    def least_sd(self, values: Draws) -> Floats:
        return np.full(len(self.columns), np.inf)


def _summarised(shares: Floats, rates: Floats, phi: Floats, tail: float) -> Floats:
    """The SUMMARY (4, cells), from memberships (S, cells, K) and a column's parameters (S, K)."""
    moments = np.array([rates, rates + (1 + phi) * rates**2])
    mean, square = np.einsum("sck,msk->mc", shares, moments) / len(shares)
    sd = np.sqrt(np.maximum(square - mean**2, 0))
    kept = evenly_thinned(np.arange(len(rates)), _DRAWS_FOR_QUANTILES)
    some = shares[kept], rates[kept], phi[kept]
    # By Cantelli's inequality, with room for the thinning.
    highest = np.ceil(2 * (mean + sd / np.sqrt(tail)))
    return np.array([mean, sd, *(_quantiles(*some, p, highest) for p in (tail, 1 - tail))])


def _at_most(y: Floats, rates: Floats, phi: Floats, opposite: bool = False) -> Floats:
    """P(count <= y), or one less that."""
    extra = np.maximum(rates * phi, _NEGLIGIBLE)
    beta, poisson = (
        (special.betainc, special.pdtrc) if opposite else (special.betaincc, special.pdtr)
    )
    dispersed = beta(y + 1, np.maximum(rates, 1e-300) / extra, extra / (1 + extra))
    return np.where(extra > _NEGLIGIBLE, dispersed, poisson(y, rates))


def _quantiles(shares: Floats, rates: Floats, phi: Floats, level: float, high: Floats) -> Floats:
    """The least counts whose cumulative probability reaches the level, by bisection."""
    low = np.full_like(high, -1.0)
    while (high - low > 1).any():
        middle = np.ceil((low + high) / 2)
        tried, places = np.unique(middle, return_inverse=True)
        below = _at_most(tried[:, None, None], rates, phi)
        reached = np.einsum("sck,csk->c", shares, below[places]) >= level * len(shares)
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high
