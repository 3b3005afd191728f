"""What a state-space model says of its steps: densities, states, predictions and surprises."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._blocks.cells import draws_for, predicted
from pplatent._data.table import TIME
from pplatent._families.statespace import (
    comparing,
    findings,
    paths,
    surprise,
)
from pplatent._families.statespace.inference import StateSpaceInference
from pplatent._families.statespace.leaving_out import LeavingOut
from pplatent._families.statespace.predictions import CELLS_AT_ONCE, predictions
from pplatent._families.statespace.scales import LEAST_WIDE
from pplatent._families.statespace.structure import STATE
from pplatent._families.statespace.student import LeavingOutStudent
from pplatent._families.statespace.wild import wild_findings
from pplatent._findings import Finding
from pplatent._model.capabilities import (
    Tails,
)
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors, batches, evenly_thinned, in_batches
from pplatent._numerics.callbacks import Function

# Each draw gives the states' exact moments, so this many leave an error of under 5% of an sd.
_DRAWS_FOR_SMOOTHING = 400
_DRAWS_OF_SCALES = 20


class StateSpaceFamily(StateSpaceInference, Tails):
    cells_at_once = CELLS_AT_ONCE

    # Comparing models

    def factory_input(self, weights: Floats) -> tuple[Any, dict[str, Any]]:
        return comparing.first_steps(self, weights > 0)

    def unscored_steps(self, parameters: Floats) -> NDArray[np.bool_]:
        return comparing.wide_steps(self, parameters)

    def start_correction(self, parameters: Floats) -> float:
        return comparing.start_correction(self, parameters)

    # Queries

    def row_log_densities(self, parameters: Vectors, progressbar: bool) -> Iterator[Floats]:
        length = len(self.engine.series.values)
        for batch in in_batches(self.row_log_density(), parameters, length, progressbar):
            yield batch[:, self.places]

    def left_out_log_densities(self, parameters: Vectors, progressbar: bool) -> Iterator[Floats]:
        """A step that alone pins down a wide state has no prediction, only the start's width.

        It gets the mean of the other steps, as does a month that a seasonal series holds but once.
        """
        smoother, length = self.engine.leaving_out(), len(self.table.values)
        function = Function.bind(LeavingOut.run, smoother)
        function(parameters[0], np.empty(length))
        alone = self._has_no_prediction(smoother) & self.unscored_steps(parameters[0])
        others = self.table.informative & ~alone
        for batch in self._left_out(function, smoother, parameters, progressbar):
            if alone.any() and others.any():
                batch[:, alone] = batch[:, others].mean(axis=1, keepdims=True)
            yield batch

    def _has_no_prediction(self, smoother: LeavingOut) -> NDArray[np.bool_]:
        sd = np.where(smoother.pivots > 0, smoother.pivots, np.inf) ** -0.5
        return np.asarray(((sd > 0) & ~findings.is_settled(self, sd)).any(axis=1))

    def _left_out(
        self, function: Function, smoother: LeavingOut, parameters: Vectors, progressbar: bool
    ) -> Iterator[Floats]:
        length, rng = len(self.table.values), np.random.default_rng(0)
        if not self.structure.is_student:
            yield from in_batches(self.engine.left_out(function), parameters, length, progressbar)
            return
        function = Function.bind(LeavingOutStudent.run, LeavingOutStudent(smoother))
        for span in batches(len(parameters), length):
            yield function.map(self.with_scales(parameters[span], rng), length)[1]

    def predict(
        self, parameters: Vectors, denoised: bool, tail: float, progressbar: bool
    ) -> xr.Dataset:
        wanted = np.isnan(self.table.values) | denoised
        draws = self.for_smoothing(parameters, int(wanted.sum()))

        def cells(rows: Ints) -> tuple[Function, int]:
            return self.engine.cells(self.places[rows], denoised), 1

        filled = predicted(
            self.table.values, wanted, cells, draws, tail, progressbar, self.cells_at_once
        )
        return self._cell_summary(filled, len(draws))

    def for_smoothing(self, parameters: Vectors, n_cells: int = 0) -> Floats:
        """The evenly spaced draws that smoothed summaries average, with any scales."""
        draws = evenly_thinned(self.affordable(parameters), _DRAWS_FOR_SMOOTHING)
        return self.with_scales(draws_for(draws, n_cells), np.random.default_rng(0))

    def latents(self, parameters: Vectors, progressbar: bool) -> xr.Dataset:
        draws = self.for_smoothing(parameters)
        moments = paths.state_moments(self.engine, draws, False, progressbar)
        coords = self.row_coords | {STATE: self.state_names}
        arrays: dict[str, Any] = {
            name: (self.latent_dims, v[self.places]) for name, v in moments.items()
        }
        if self.structure.is_student:
            weights = (1 / draws[:, self.layout.size + self.places]).mean(axis=0)
            arrays["weight"] = (TIME,), np.where(self.table.informative, weights, np.nan)
        return xr.Dataset(arrays, coords, {"n_draws": len(draws)})

    def _predictions(
        self, parameters: Vectors, rows: Ints, tail: float, progressbar: bool, is_future: bool
    ) -> xr.Dataset:
        """The scales of Student's t rest on all the data, so they are drawn only for the future."""
        draws = draws_for(self.affordable(parameters), len(rows) * len(self.table.columns))
        if self.structure.is_student:
            draws = self.for_smoothing(draws)[:, : None if is_future else draws.shape[1]].copy()
        return predictions(self.engine, draws, self.places[rows], tail, progressbar)

    def future_summary(
        self, parameters: Vectors, rows: Ints, tail: float, progressbar: bool
    ) -> xr.Dataset:
        return self._predictions(parameters, rows, tail, progressbar, True)

    def draw_future(self, parameters: Floats, rows: Ints, rng: Generator) -> Floats:
        return paths.draw_cells(
            self.engine, self.with_scales(parameters, rng), rng, self.places[rows]
        )

    def one_step_errors(
        self, parameters: Vectors, tail: float, rng: Generator, progressbar: bool
    ) -> xr.Dataset:
        found = self._predictions(parameters, np.arange(len(self.places)), tail, progressbar, False)
        errors = self.table.values - found["mean"]
        return found.assign(
            residual=errors, standardised=errors / found["sd"].where(found["sd"] > 0)
        )

    def is_settled(self, sd: Floats) -> NDArray[np.bool_]:
        return findings.is_settled(self, sd)

    def draw_paths(self, parameters: Floats, rng: Generator) -> xr.DataArray:
        drawn = paths.draw_paths(self.engine, self.with_scales(parameters, rng), rng, self.places)
        names = self.state_names
        return xr.DataArray(drawn[..., : len(names)], {STATE: names}, ("sample", TIME, STATE))

    def simulate(self, parameters: Vectors, chosen: Ints, rng: Generator) -> Floats:
        draws = self.with_scales(parameters[chosen], rng)
        return paths.simulate(self.engine, self.longest, draws, self.options["wide_start"], rng)

    def complete(self, parameters: Floats, rng: Generator) -> Iterator[Floats]:
        for span in batches(len(parameters), self.engine.series.values.size):
            draws = self.with_scales(parameters[span], rng)
            yield from paths.draw_cells(self.engine, draws, rng, self.places)

    def _each_left_out(self, parameters: Floats) -> Iterator[tuple[LeavingOut, Floats, Floats]]:
        """The smoother at each draw, with that draw and the steps' log densities."""
        smoother, length = self.engine.leaving_out(), len(self.engine.series.values)
        function, draws = Function.bind(LeavingOut.run, smoother), self.affordable(parameters)
        if self.structure.is_student:  # even one estimate leaves the scales in doubt
            draws = np.repeat(draws, -(-_DRAWS_OF_SCALES // len(draws)), axis=0)
        for draw in self.with_scales(draws, np.random.default_rng(0)):
            yield smoother, draw, function.map(draw, length)[1]

    def log_tails(self, parameters: Floats) -> Floats:
        found = []
        for smoother, draw, log_densities in self._each_left_out(parameters):
            if self.structure.is_student:
                tails = surprise.student_log_tails(smoother, draw)
            else:
                tails = surprise.gaussian_log_tails(smoother, log_densities)
            found.append(tails[self.places])
        return np.where(self._unjudged(parameters[0])[self.places], np.nan, found)

    def _unjudged(self, parameters: Floats) -> NDArray[np.bool_]:
        """Steps that alone pin down a wide state. New data may have too little spread to tell."""
        smoother = self.engine.leaving_out()
        Function.bind(LeavingOut.run, smoother).map(parameters, len(pivots := smoother.pivots))
        is_vague = (pivots > 0) & (LEAST_WIDE**2 * pivots < pivots.max(axis=0))
        return self._has_no_prediction(smoother) & is_vague.any(axis=1) & self.wide_states.any()

    def cell_surprises(self, parameters: Floats) -> Floats:
        total, count = np.zeros(()), 0
        for count, (smoother, _, _) in enumerate(self._each_left_out(parameters), 1):  # noqa: B007
            total = total + smoother.errors**2 / np.maximum(smoother.precisions, 1e-300)
        return total[self.places] / (2 * count)

    def light_tailed_columns(self) -> Ints:
        """`findings` judges each value by its neighbours in time instead."""
        return np.arange(0)

    def student_columns(self) -> Ints:
        return np.arange(len(self.table.columns) * self.structure.is_student)

    def findings(self, parameters: Vectors, used_prior: bool) -> list[Finding]:
        draws = evenly_thinned(parameters, 200)
        can_be_spoilt = not self.structure.is_student and np.isfinite(
            self.log_likelihood(draws[-1])
        )
        wild = wild_findings(self, draws[-1]) if can_be_spoilt else []
        return wild + findings.examine(self, draws, used_prior)
