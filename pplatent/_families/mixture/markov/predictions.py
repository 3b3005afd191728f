"""The cells of some steps, given the probabilities of their components."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator
from scipy.special import ndtri

from pplatent._blocks.cells import summarise
from pplatent._data.table import FEATURE, OBS, TIME, Table
from pplatent._families.mixture.emissions.emission import Emission, imputed
from pplatent._families.mixture.markov.passes import workspace_of
from pplatent._families.mixture.markov.regression import markov_emissions
from pplatent._families.mixture.rows import RowQueries
from pplatent._model.family import SUMMARY, Draws
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import batches
from pplatent._numerics.callbacks import Function
from pplatent._numerics.layout import Layout
from pplatent._progress import Progress

_CELLS_AT_ONCE = 512


@dataclass(frozen=True)
class Steps:
    """Some rows, and their components' `chances` (S, rows, K) under each of the `parameters`."""

    table: Table
    options: dict[str, Any]
    layout: Layout
    parameters: Floats
    chances: Floats

    @property
    def draws(self) -> Draws:
        return self.layout.split(self.parameters)

    def take(self, rows: Ints | slice) -> "Steps":
        return replace(self, table=self.table.take(rows), chances=self.chances[:, rows])

    def memberships(self, rows: Ints) -> Iterator[Floats]:
        yield self.chances[:, rows]

    def summarise(self, emission: Emission, n_parts: int, tail: float) -> Floats:
        values, emissions = emission.table.values, markov_emissions(self.table, self.options)
        filled, missing = (
            np.stack([values, np.zeros_like(values), values, values]),
            np.isnan(values),
        )
        if missing.any():
            mixture = workspace_of(emissions, [own.tiles(self.table, True) for own in emissions])
            number = [type(own) for own in emissions].index(type(emission))
            gaps = Function.bind(
                RowQueries.gaps, RowQueries.of(mixture, emissions, number, n_parts)
            )
            given = np.c_[self.parameters, self.chances.reshape(len(self.chances), -1)]
            filled[:, missing] = summarise(gaps, n_parts, given, missing.sum(), tail)
        return filled

    def summary(self, tail: float, progressbar: bool) -> xr.Dataset:
        """The unlabelled SUMMARY of the missing cells, with all that `impute` returns."""
        parts, size = [], max(_CELLS_AT_ONCE // len(self.table.columns), 1)
        with Progress("Predicting cells", progressbar) as progress:
            for first in range(0, len(self.table.values), size):
                own = self.take(slice(first, first + size))
                filled, more = imputed(markov_emissions(own.table, self.options), own, tail)
                arrays = {name: ((OBS, FEATURE), part) for name, part in zip(SUMMARY, filled)}
                parts.append(xr.Dataset(arrays).merge(more))
                progress.update(first + len(own.table.values), len(self.table.values))
        whole = xr.concat(parts, OBS, coords="minimal", compat="override")
        return whole.rename({OBS: TIME}).assign_attrs(n_draws=len(self.parameters))

    def quantile_residuals(self, rng: Generator) -> Floats:
        """(rows, D): the normal quantile of each cell's probability transform."""
        values, draws = self.table.values, self.draws
        sides = np.empty((2, *values.shape))
        for emission in markov_emissions(self.table, self.options):
            for rows in batches(len(values), self.chances[:, 0].size):
                for d, column in enumerate(emission.columns):
                    tails = emission.tails(draws, d, rows)
                    sides[:, rows, column] = np.einsum("isnk,snk->in", tails, self.chances[:, rows])
        below, above = sides / len(self.chances)
        mass, share = 1 - below - above, rng.random(values.shape)
        mass = np.where(mass > 1e-12, mass, 0.0)  # a continuous cell's is rounding error
        below, above = below + share * mass, above + (1 - share) * mass
        far = ndtri(np.maximum(np.minimum(below, above), np.finfo(float).tiny))
        return np.where(np.isnan(values), np.nan, np.where(below < above, far, -far))
