"""The hidden Markov model's queries and findings."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._blocks.cells import draws_for
from pplatent._data.mixed import as_numbers, labelled
from pplatent._data.table import COMPONENT, FEATURE, TIME
from pplatent._families.mixture import findings
from pplatent._families.mixture.completing import completed_rows
from pplatent._families.mixture.markov import findings as own_findings
from pplatent._families.mixture.markov import surprise
from pplatent._families.mixture.markov.chain import most_probable
from pplatent._families.mixture.markov.gaps import RegressionGaps
from pplatent._families.mixture.markov.inference import HiddenMarkovInference
from pplatent._families.mixture.markov.predictions import Steps
from pplatent._families.mixture.markov.regression import AR, gaussian_columns, step_numbers
from pplatent._families.mixture.markov.simulation import (
    INITIAL,
    TRANSITION,
    emitted,
    initial_laws,
    simulated_series,
)
from pplatent._families.mixture.markov.steps import StepQueries
from pplatent._findings import Finding
from pplatent._model.family import SUMMARY, MainTable
from pplatent._numerics.arrays import Bools, Floats, Ints
from pplatent._numerics.averaging import Vectors, average, batches, evenly_thinned, in_batches

_DRAWS_FOR_A_PATH, _DRAWS_FOR_EVERY_STEP = 200, 400
_CELLS_FOR_TAILS = 10_000
# Cells that follow an unknown lag are summarised by this many joint draws, if memory allows.
_SIMULATIONS, _FEWEST_SIMULATIONS, _MOST_SIMULATED = 4000, 200, 20_000_000


class HiddenMarkovFamily(HiddenMarkovInference):
    # Densities

    def unscored_steps(self, parameters: Floats) -> Bools:
        seen = ~np.isnan(self.table.values[:, gaussian_columns(self.options)])
        return np.asarray(self.lacks_terms[self.places] & seen.any(axis=1))

    def start_correction(self, parameters: Floats) -> float:
        if not (unscored := self.unscored_steps(parameters)).any():
            return 0.0
        terms = self.row_log_density().map(parameters, len(unscored))[1]
        return self.gain_from_averaging(
            unscored, terms, np.where(self.is_discrete, 1.0, self.table.summary.sd)
        )

    def left_out_log_densities(self, parameters: Vectors, progressbar: bool) -> Iterator[Floats]:
        """A step keeps its part as a lag. One whose own lags are unknown gets the others' mean."""
        function, unscored = (
            self.query(StepQueries.left_out_log_density),
            self.unscored_steps(parameters[0]),
        )
        for batch in in_batches(function, parameters, len(unscored), progressbar):
            if unscored.any():
                batch[:, unscored] = batch[:, self.table.informative & ~unscored].mean(
                    axis=1, keepdims=True
                )
            yield batch

    # States

    def latents(self, parameters: Vectors, progressbar: bool) -> xr.Dataset:
        draws, size = self.affordable(parameters), len(self.places) * self.count
        entries = {"membership": StepQueries.smoothed, "filtered": StepQueries.filtered}
        arrays: dict[str, Any] = {
            name: (
                (TIME, COMPONENT),
                average(self.query(entry), draws, size, progressbar).reshape(-1, self.count),
            )
            for name, entry in entries.items()
        }
        arrays[self.latent_name] = (
            TIME,
            self._labelled(self._most_probable(evenly_thinned(draws, _DRAWS_FOR_A_PATH))),
        )
        return xr.Dataset(
            arrays, self.row_coords | {COMPONENT: self.coords[COMPONENT]}, {"n_draws": len(draws)}
        )

    def _labelled(self, paths: Ints) -> NDArray[Any]:
        """Names stand as objects, which take no more room than numbers."""
        labels = self.component_labels
        return (labels.astype(object) if labels.dtype.kind == "U" else labels)[paths]

    def _most_probable(self, draws: Floats) -> Ints:
        """Viterbi's path, under the mean over draws of each probability and each density."""
        starts, values = self.all_steps[2], self.layout.split(draws)
        logs, path = np.full((starts[-1], self.count), -np.inf), np.empty(starts[-1], np.int64)
        for batch in in_batches(
            self.query(StepQueries.emitted, np.arange(len(path))), draws, logs.size, False
        ):
            logs = np.logaddexp(logs, np.logaddexp.reduce(batch).reshape(logs.shape))
        laws = values[TRANSITION], initial_laws(values, self.options[INITIAL])
        with np.errstate(divide="ignore"):
            transition, initial = (np.log(law.mean(axis=0)) for law in laws)
        most_probable(transition, initial, logs, starts, np.empty(logs.shape, np.int64), path)
        return path[self.places]

    def _paths(self, parameters: Floats, steps: Ints, rng: Generator) -> Ints:
        paths = np.empty((len(parameters), len(steps)), np.int64)
        self._queries(steps).draw_paths(rng, np.array(parameters, order="C"), paths)
        return paths

    def draw_paths(self, parameters: Floats, rng: Generator) -> xr.DataArray:
        paths = self._labelled(self._paths(parameters, self.places, rng))
        return xr.DataArray(paths, dims=("sample", TIME))

    # Cells

    def _steps(self, entry: Any, draws: Floats, rows: Ints) -> Steps:
        steps = self.places[rows]
        chances = self.query(entry, steps).map(draws, len(rows) * self.count)[1]
        given = self.options, self.layout, draws, chances.reshape(len(draws), -1, self.count)
        return Steps(self.modelled.take(steps), *given)

    def _summary(
        self, parameters: Vectors, rows: Ints, tail: float, progressbar: bool
    ) -> xr.Dataset:
        """Of these rows' missing cells, given all the observed ones."""
        values, gaussian = self.table.values[rows], gaussian_columns(self.options)
        has_gap = np.isnan(values).any(axis=1)
        draws = draws_for(
            self.affordable(parameters), int(has_gap.sum()) * (values.shape[1] + self.count)
        )
        parts = []
        for wanted, some in ((has_gap, draws), (~has_gap, draws[:1])):
            if wanted.any():
                steps = self._steps(StepQueries.smoothed, some, rows[wanted])
                steps = replace(steps, table=replace(steps.table, values=values[wanted]))
                parts.append(steps.summary(tail, progressbar))
        found = xr.concat(parts, TIME, coords="minimal", compat="override")
        found = found.isel({TIME: np.argsort(np.argsort(~has_gap, kind="stable"))})
        filled = np.array([found[name].values for name in SUMMARY])
        missing = np.isnan(values) & np.isin(np.arange(values.shape[1]), gaussian)
        if self.options[AR] and (own := missing.any(axis=1)).any():
            filled[:, missing] = self._simulated_summary(draws, rows[own], tail)[
                :, missing[own][:, gaussian]
            ]
        filled[:, missing & np.isnan(self.exog[rows]).any(axis=1, keepdims=True)] = np.nan
        return found.assign({name: ((TIME, FEATURE), part) for name, part in zip(SUMMARY, filled)})

    def _gaps(self) -> RegressionGaps:
        assert self.regression is not None
        values, exog, starts = self.all_steps
        return RegressionGaps(self.regression, values[:, self.regression.columns], exog, starts)

    def _simulated_summary(self, draws: Floats, rows: Ints, tail: float) -> Floats:
        """(4, rows, Gaussian columns). The seed is fixed, so every call gives the same."""
        gaps, rng = self._gaps(), np.random.default_rng(0)
        size = int(np.clip(_MOST_SIMULATED // gaps.size, _FEWEST_SIMULATIONS, _SIMULATIONS))
        draws, at = (
            draws[np.arange(size) * len(draws) // size],
            np.searchsorted(gaps.steps, self.places[rows]),
        )
        paths = self._paths(draws, gaps.steps, rng)
        each = (
            gaps.draw(self.layout.split(draws[span]), paths[span], rng)[:, at]
            for span in batches(size, gaps.size)
        )
        cells = np.concatenate(list(each))
        return np.array(
            [cells.mean(axis=0), cells.std(axis=0), *np.quantile(cells, [tail, 1 - tail], axis=0)]
        )

    def _imputed(self, parameters: Vectors, tail: float, progressbar: bool) -> xr.Dataset:
        found = self._summary(parameters, np.arange(len(self.places)), tail, progressbar)
        return found.assign_coords(self.row_coords | {FEATURE: self.table.columns})

    def future_summary(
        self, parameters: Vectors, rows: Ints, tail: float, progressbar: bool
    ) -> xr.Dataset:
        self._check_lags(rows)
        return self._summary(parameters, rows, tail, progressbar)

    def _check_lags(self, rows: Ints) -> None:
        if (least := step_numbers(self.all_steps[2])[self.places[rows]].min()) < self.options[AR]:
            raise ValueError(
                f"A forecast needs the last {self.options[AR]} steps of each series, and one has "
                f"only {least}. Pass longer series as `data`."
            )

    def draw_future(self, parameters: Floats, rows: Ints, rng: Generator) -> Floats:
        self._check_lags(rows)
        draws, steps = self.layout.split(parameters), self.places[rows]
        if self.regression is None:
            return emitted(self.emissions, draws, self._paths(parameters, steps, rng), rng)
        gaps = self._gaps()
        paths, at = self._paths(parameters, gaps.steps, rng), np.searchsorted(gaps.steps, steps)
        cells = emitted(self.emissions, draws, paths[:, at], rng)
        cells[..., self.regression.columns] = gaps.draw(draws, paths, rng)[:, at]
        return cells

    def main_table(self, parameters: Floats) -> MainTable:
        table, transition = (
            super().main_table(parameters),
            self.layout.split(parameters)[TRANSITION],
        )
        return table._replace(
            draws=np.insert(table.draws, 1, np.diagonal(transition, axis1=1, axis2=2), axis=1),
            rows=[table.rows[0], "(chance of staying)", *table.rows[1:]],
            is_unitless=np.r_[True, table.is_unitless],
        )

    def complete(self, parameters: Floats, rng: Generator) -> Iterator[Floats]:
        every, gaps = np.arange(len(self.modelled.values)), self.regression and self._gaps()
        values, exog, _ = self.all_steps
        for vector in parameters[:, None]:
            draws, path = self.layout.split(vector), self._paths(vector, every, rng)
            rows = completed_rows(self.emissions, draws, path[0], rng)
            if gaps:
                own = gaussian_columns(self.options)
                rows[gaps.steps[:, None], own] = gaps.draw(draws, path[:, gaps.steps], rng)[0]
                rows[np.flatnonzero(np.isnan(exog).any(axis=1))[:, None], own] = np.nan
            yield np.where(np.isnan(values), rows, values)[self.places]

    def _left_out(self, draws: Floats) -> Steps:
        return self._steps(StepQueries.left_out, draws, np.arange(len(self.places)))

    def log_tails(self, parameters: Floats) -> Floats:
        """By simulation, under as many of the draws as the series' length allows."""
        count, rng, found = (
            np.clip(_CELLS_FOR_TAILS // self.table.values.size, 1, 20),
            np.random.default_rng(0),
            [],
        )
        for draw in evenly_thinned(parameters, count):
            rates = np.broadcast_to(self.tail_rates(draw), len(self.modelled.values))[self.places]
            found.append(surprise.log_tails(self._left_out(draw[None]), rates, rng))
        return np.array(found)

    def cell_surprises(self, parameters: Floats) -> Floats:
        return surprise.cell_surprises(self, self._left_out(parameters))

    def one_step(self, draws: Floats) -> Steps:
        """Every row, with its components' probabilities given the earlier rows."""
        return self._steps(StepQueries.predicted, draws, np.arange(len(self.places)))

    def one_step_errors(
        self, parameters: Vectors, tail: float, rng: Generator, progressbar: bool
    ) -> xr.Dataset:
        values, draws = self.table.values, evenly_thinned(parameters, _DRAWS_FOR_EVERY_STEP)
        steps = self.one_step(draws_for(draws, values.size * self.count))
        blank = replace(steps.table, values=np.full_like(values, np.nan))
        found = replace(steps, table=blank).summary(tail, progressbar)
        is_gaussian = np.isin(np.arange(values.shape[1]), gaussian_columns(self.options))
        for name in SUMMARY:
            found[name].values[self.lacks_terms[self.places, None] & is_gaussian] = np.nan
        errors = as_numbers(values, self.levels) - found["mean"]
        return found.assign(
            residual=errors, standardised=((TIME, FEATURE), steps.quantile_residuals(rng))
        )

    def simulate(self, parameters: Vectors, chosen: Ints, rng: Generator) -> NDArray[Any]:
        values, exog = self.table.values[self.longest], self.exog[self.longest]
        first, starts = (
            values[: self.options[AR], gaussian_columns(self.options)],
            np.array([0, len(values)]),
        )
        cells = simulated_series(
            self.emissions, self.layout.split(parameters[chosen]), starts, exog, first, rng
        )
        return labelled(cells.reshape(-1, values.shape[1]), self.levels).reshape(cells.shape)

    def findings(self, parameters: Vectors, used_prior: bool) -> list[Finding]:
        draws = evenly_thinned(parameters, 100)
        if not np.isfinite(self.log_likelihood(draws[-1])):
            return own_findings.impossible()
        found = findings.empty_components(self.table, self.sizes(draws), draws, self.membership)
        if len(draws) == 1:
            found += findings.coincident_components(self.emissions, self.layout.split(draws))
        found += [own for emission in self.emissions for own in emission.findings(used_prior)]
        found += self._unsound_findings(parameters)
        residuals = self.one_step(evenly_thinned(draws, 10)).quantile_residuals(
            np.random.default_rng(0)
        )
        return found + own_findings.examine(self, draws, residuals)
