"""The state-space kernels, put together for inference, comparison and queries."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._blocks.cells import draws_for, predicted
from pplatent._blocks.parameter import Goal
from pplatent._data.table import TIME
from pplatent._families.statespace import (
    basis_moves,
    checks,
    collinear,
    comparing,
    findings,
    paths,
    scale_mixture,
    surprise,
)
from pplatent._families.statespace.definition import StateSpaceDefinition
from pplatent._families.statespace.fitting import (
    LEAST_VARIANCE,
    Finish,
    FreeParameters,
    starting_points,
)
from pplatent._families.statespace.leaving_out import LeavingOut
from pplatent._families.statespace.predictions import CELLS_AT_ONCE, predictions
from pplatent._families.statespace.queries import DENSITIES
from pplatent._families.statespace.scales import LEAST_WIDE
from pplatent._families.statespace.structure import STATE
from pplatent._families.statespace.student import AssumedDensity, LeavingOutStudent
from pplatent._families.statespace.wild import wild_findings
from pplatent._findings import Finding
from pplatent._model.capabilities import (
    AutoMove,
    Degenerate,
    Estimated,
    Sweeping,
    SweepTraits,
    Tails,
    Vectorised,
)
from pplatent._model.density import posterior
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors, batches, evenly_thinned, in_batches
from pplatent._numerics.callbacks import Function, Transition
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._optimise.search import Objective
from pplatent._optimise.squarem import Ascent

_WORK_FOR_STARTS = 2e7
# The likelihood of a hidden cycle has a maximum for each period that the data hint at.
_STARTS_FOR_CYCLES = 32
_FEWEST_STARTS_FOR_ROOTS = 6
# Each draw gives the states' exact moments, so this many leave an error of under 5% of an sd.
_DRAWS_FOR_SMOOTHING = 400
_PASSES_FOR_A_SLICE = 4
_DRAWS_OF_SCALES = 20


class StateSpaceFamily(StateSpaceDefinition, Sweeping, Degenerate, Estimated, Tails, Vectorised):
    collapse = (
        "the fixed entries give the data no density. Look for a variance that is fixed at zero, "
        "or fixed covariances too large for their variances"
    )
    other_remedies = 'or noise="gaussian"'
    cells_at_once = CELLS_AT_ONCE

    # Inference

    @property
    def pass_cost(self) -> float:
        structure, (length, columns) = self.filtered_structure, self.engine.series.values.shape
        size, entries = structure.size, np.count_nonzero(structure.matrices["transition"])
        return float(
            length * (4 * max(size, 16) * (columns * (size + 2) + entries + 2 * size) + 300)
        )

    @property
    def evaluation_cost(self) -> float:
        slices = _PASSES_FOR_A_SLICE * self.layout.size if self.structure.is_student else 1
        return self.pass_cost * slices

    @property
    def why_estimated(self) -> str | None:
        return scale_mixture.WHY_ESTIMATED if self.structure.is_student else None

    @property
    def has_flat_directions(self) -> bool:
        return self.freedom.can_rotate and self.prior_is_symmetric

    @property
    def _auto_move(self) -> AutoMove:
        """Only sweeps move between the bases of learned states, or between unlike mirror images."""
        alike = self.prior_is_symmetric and self.likelihood_is_symmetric
        return AutoMove.MARGINAL if self.freedom.dimension == 0 and alike else AutoMove.SWEEPS

    def likelihood(self, gradient: bool) -> Function:
        if self.structure.is_student:
            own = scale_mixture.assumed_density(self, self.engine.binding())
            return Function.bind(AssumedDensity.run, own)
        return self.engine.likelihood(gradient)

    def log_likelihoods(self, parameters: Vectors) -> Floats:
        if len(self.places) < len(self.engine.series.values):  # earlier steps are only given
            return super().log_likelihoods(parameters)
        function, spans = self.likelihood(False), batches(len(parameters), self.layout.size)
        return np.concatenate([function.map(parameters[span], 0)[0] for span in spans])

    def likelihood_in_lanes(self) -> Function | None:
        return self.engine.likelihood_in_lanes()

    def log_likelihood(self, parameters: Floats) -> float:
        return self.likelihood(False)(parameters, np.empty(0))

    @cached_property
    def _signature(self) -> tuple[Function, int]:
        return self.row_log_density(), len(self.table.values)

    def objective(self, goal: Goal) -> Objective:
        """Learned states that grow make a wide start narrow, which the likelihood would reward.

        Its maximum is therefore sought with their noise held at unit variance.
        """
        structure, engine, entries = self.structure, self.engine, FreeParameters.of(self.scales)
        plain, jacobian = (
            goal is Goal.LIKELIHOOD,
            float(goal is Goal.UNCONSTRAINED),
        )
        if plain:
            collinear.refuse(structure, self.table, "its likelihood has no maximum")
        elif goal is Goal.POSTERIOR:
            self.check_posterior()
        penalty = self.penalty(goal)
        held = plain and self.options["wide_start"] and self.freedom.has_unit_noise
        names = [name for name in structure.variables if not (held and name == "state_cov")]
        units, floor = np.full(structure.layout.size, np.inf), np.zeros(structure.layout.size)
        units[entries.places] = entries.units
        floor[structure.lone_variances] = 0.5 * LEAST_VARIANCE * units[structure.lone_variances]
        errors = np.where(entries.is_logged, 3.0, 1.0) / np.sqrt(self.table.total_weight)
        finish = Finish(
            self.parameterisation.of_position(posterior(self.likelihood(True), penalty), True),
            self.parameterisation.maps(),
            entries,
            np.flatnonzero(np.isin(entries.places, structure.layout.indices(names))),
            errors,
            self.likelihood(False) if plain else None,
        )
        few = len(entries.places) <= 2 and not structure.learns_from_states
        most = 1 if goal is Goal.POSTERIOR or (few and not plain) else 8
        if plain and structure.stable and not structure.is_factor_model:
            most = _STARTS_FOR_CYCLES
        work, fewest = self.pass_cost * len(entries.places) ** 0.5, 1
        if structure.cycle is not None or {"ar", "ma"} & structure.variables.keys():
            fewest, most = _FEWEST_STARTS_FOR_ROOTS, 2 * _FEWEST_STARTS_FOR_ROOTS
        if structure.is_student:
            ascent = self._standing_still(goal)
        else:
            regressed = [name for name in names if engine.structure.variables[name].is_regressed]
            step = engine.em_step(self._prior(goal), penalty, jacobian, regressed, floor)
            ascent = Ascent(step, units)
        return Objective(
            ascent,
            lambda rng: map(self._oriented, starting_points(self.scales, rng, held)),
            self.signature,
            self.pass_cost,
            default_starts=int(np.clip(_WORK_FOR_STARTS / work, fewest, most)),
            slope=finish,
            needs_slope=True,
        )

    def _oriented(self, start: Floats) -> Floats:
        """With the signs and order that suit a given initial state, lest a climb shrink it away."""
        while self.symmetry is not None and not self.likelihood_is_symmetric:
            turns = self.symmetry.generators()
            copies = self.layout.split(np.tile(start, (len(turns), 1)))
            others = self.layout.join(self.symmetry.apply(copies, {}, turns), turns.shape[:1])
            best = max(others, key=self.log_likelihood)
            if not self.log_likelihood(best) > self.log_likelihood(start) + 1e-6:
                break
            start = best
        return start

    def check_posterior(self) -> None:
        noise = {
            name for name, part in self.structure.variables.items() if part.matrix == "obs_cov"
        }
        if noise <= self.given_prior.keys():  # another kind of prior may keep it from zero
            collinear.refuse(self.structure, self.table, "has no posterior")

    def is_spike(self, parameters: Floats) -> bool:
        return checks.is_spike(self.structure, self.table, self.scales.column, parameters)

    @cached_property
    def sweep_traits(self) -> SweepTraits:
        if self.structure.is_student:
            return SweepTraits(kind="collapsed", returns_likelihood=True, cost=self.evaluation_cost)
        counts = (
            len(self.starts) - 1,
            self.starts[-1] - len(self.starts) + 1,
            self.table.total_weight,
        )
        reason = checks.why_no_sweep(self.filtered_structure, counts)
        return SweepTraits(reason, self._auto_move)

    def sweep(self, names: Collection[str], update: Overrelaxation) -> Transition:
        if self.structure.is_student:
            return scale_mixture.student_sweep(self, names)
        bases = self.symmetry if set(names) == set(self.structure.variables) else None
        menu = basis_moves.choose(bases, self.prior_is_symmetric)
        return self.engine.sweep(self._prior(), names, update, menu)

    def draw_explicit_latents(self, parameters: Vectors, rng: Generator) -> Floats:
        return paths.draw_paths(self.engine, self.with_scales(parameters[:], rng), rng)

    def with_scales(self, draws: Floats, rng: Generator) -> Floats:
        """Under Student's t, each followed by the scales of the steps, drawn given the data."""
        if not self.structure.is_student:
            return draws
        own, size = scale_mixture.scaling(self), draws.shape[1]
        longer = np.c_[draws, np.empty((len(draws), len(own.residuals)))]
        for row in longer:
            own.settle(rng, row[:size])
            row[size:] = own.binding.system.scales
        return longer

    # Comparing models

    def factory_input(self, weights: Floats) -> tuple[Any, dict[str, Any]]:
        return comparing.first_steps(self, weights > 0)

    def unscored_steps(self, parameters: Floats) -> NDArray[np.bool_]:
        return comparing.wide_steps(self, parameters)

    def start_correction(self, parameters: Floats) -> float:
        return comparing.start_correction(self, parameters)

    # Queries

    def row_log_density(self) -> Function:
        return self.engine.forward(DENSITIES)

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

    def affordable(self, parameters: Vectors) -> Floats:
        """All draws, or on a long series evenly spaced ones, never under 100."""
        return evenly_thinned(parameters, max(100, int(paths.WORK_FOR_A_QUERY / self.pass_cost)))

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

    def findings(self, parameters: Vectors, used_prior: bool) -> list[Finding]:
        draws = evenly_thinned(parameters, 200)
        can_be_spoilt = not self.structure.is_student and np.isfinite(
            self.log_likelihood(draws[-1])
        )
        wild = wild_findings(self, draws[-1]) if can_be_spoilt else []
        return wild + findings.examine(self, draws, used_prior)
