"""The state-space kernels, put together for inference, comparison and queries."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._blocks.cells import draws_for, predicted
from pplatent._blocks.parameter import Goal
from pplatent._data.folds import Fold, forward_folds
from pplatent._data.table import FEATURE
from pplatent._families.statespace import basis_moves, checks, collinear, comparing, findings, paths
from pplatent._families.statespace.definition import StateSpaceDefinition
from pplatent._families.statespace.fitting import (
    LEAST_VARIANCE,
    Finish,
    FreeParameters,
    starting_points,
)
from pplatent._families.statespace.leaving_out import LeavingOut
from pplatent._families.statespace.queries import DENSITIES
from pplatent._families.statespace.structure import SERIES, STATE, TIME
from pplatent._families.statespace.wild import wild_findings
from pplatent._findings import Finding
from pplatent._model.capabilities import AutoMove, Degenerate, Sweeping, SweepTraits
from pplatent._model.density import posterior
from pplatent._model.family import Family
from pplatent._model.series import TimeSeries
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors, evenly_thinned, in_batches
from pplatent._numerics.callbacks import Function, Transition
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._optimise.search import Objective
from pplatent._optimise.squarem import Ascent

_WORK_FOR_STARTS = 2e7
# The likelihood of a hidden cycle has a maximum for each period that the data hint at.
_STARTS_FOR_CYCLES = 32


class StateSpaceFamily(StateSpaceDefinition, TimeSeries, Sweeping, Degenerate):
    collapse = (
        "the fixed entries give the data no density. Look for a variance that is fixed at zero, "
        "or fixed covariances too large for their variances"
    )
    cells_at_once = 20_000

    # Inference

    @property
    def pass_cost(self) -> float:
        size, (length, columns) = self.structure.size, self.engine.series.values.shape
        entries = np.count_nonzero(self.structure.matrices["transition"])
        return float(
            length * (4 * max(size, 16) * (columns * (size + 2) + entries + 2 * size) + 300)
        )

    @property
    def has_flat_directions(self) -> bool:
        return self.freedom.can_rotate and self.prior_is_symmetric

    @property
    def _auto_move(self) -> AutoMove:
        """Only sweeps move between the bases of learned states, or between unlike mirror images."""
        alike = self.prior_is_symmetric and self.likelihood_is_symmetric
        return AutoMove.MARGINAL if self.freedom.dimension == 0 and alike else AutoMove.SWEEPS

    def likelihood(self, gradient: bool) -> Function:
        return self.engine.likelihood(gradient)

    def log_likelihood(self, parameters: Floats) -> float:
        return self.engine.likelihood(False)(parameters, np.empty(0))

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
            self.parameterisation.of_position(posterior(engine.likelihood(True), penalty), True),
            self.parameterisation.maps(),
            entries,
            np.flatnonzero(np.isin(entries.places, structure.layout.indices(names))),
            errors,
            engine.likelihood(False) if plain else None,
        )
        few = len(entries.places) <= 2 and not structure.learns_from_states
        most = 1 if goal is Goal.POSTERIOR or (few and not plain) else 8
        if plain and structure.stable and not structure.is_factor_model:
            most = _STARTS_FOR_CYCLES
        work = self.pass_cost * len(entries.places) ** 0.5
        return Objective(
            Ascent(engine.em_step(self._prior(goal), penalty, jacobian, names, floor), units),
            lambda rng: map(self._oriented, starting_points(self.scales, rng, held)),
            self.signature,
            self.pass_cost,
            default_starts=int(np.clip(_WORK_FOR_STARTS / work, 1, most)),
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
        counts = (
            len(self.starts) - 1,
            self.starts[-1] - len(self.starts) + 1,
            self.table.total_weight,
        )
        reason = checks.why_no_sweep(self.structure, counts)
        return SweepTraits(reason, self._auto_move)

    def sweep(self, names: Collection[str], update: Overrelaxation) -> Transition:
        bases = self.symmetry if set(names) == set(self.structure.variables) else None
        menu = basis_moves.choose(bases, self.prior_is_symmetric)
        return self.engine.sweep(self._prior(), names, update, menu)

    def draw_explicit_latents(self, parameters: Vectors, rng: Generator) -> Floats:
        return paths.draw_paths(self.engine, parameters, rng)

    # Comparing models

    def folds(self, count: int) -> list[Fold]:
        return forward_folds(self.table, self.starts, count)

    def factory_input(self, weights: Floats) -> tuple[Any, dict[str, Any]]:
        return comparing.first_steps(self, weights > 0)

    def with_rows_of(self, other: Family) -> Self:
        by_row = {name: v for name, v in other.constants.items() if name in ("lengths", "exog")}
        return self.on(other.table, by_row)

    def wide_start_rows(self, parameters: Floats) -> NDArray[np.bool_]:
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
        sd = np.where(smoother.pivots > 0, smoother.pivots, np.inf) ** -0.5
        alone = ((sd > 0) & ~findings.is_settled(self, sd)).any(axis=1)
        alone &= self.wide_start_rows(parameters[0])
        others = self.table.informative & ~alone
        for batch in in_batches(function, parameters, length, progressbar):
            if alone.any() and others.any():
                batch[:, alone] = batch[:, others].mean(axis=1, keepdims=True)
            yield batch

    def predict(
        self, parameters: Vectors, denoised: bool, tail: float, progressbar: bool
    ) -> xr.Dataset:
        wanted = np.isnan(self.table.values) | denoised
        draws = draws_for(parameters, int(wanted.sum()))

        def cells(rows: Ints) -> tuple[Function, int]:
            return self.engine.cells(self.places[rows], denoised), 1

        filled = predicted(
            self.table.values, wanted, cells, draws, tail, progressbar, self.cells_at_once
        )
        return self._cell_summary(filled, len(draws))

    def affordable(self, parameters: Vectors) -> Floats:
        """All draws, or on a long series evenly spaced ones, never under 100."""
        return evenly_thinned(parameters, max(100, int(paths.WORK_FOR_A_QUERY / self.pass_cost)))

    def latents(self, parameters: Vectors, progressbar: bool) -> xr.Dataset:
        draws = self.affordable(parameters)
        moments = paths.state_moments(self.engine, draws, False, progressbar)
        coords = self.row_coords | {STATE: self.state_names}
        arrays = {name: (self.latent_dims, v[self.places]) for name, v in moments.items()}
        return xr.Dataset(arrays, coords, {"n_draws": len(draws)})

    @property
    def _longest(self) -> slice:
        number = np.diff(self.starts).argmax()
        return slice(self.starts[number], self.starts[number + 1])

    @property
    def simulated_coords(self) -> dict[str, NDArray[Any]]:
        return {
            SERIES: np.arange(1),
            TIME: self.table.row_labels[self._longest],
            FEATURE: self.table.columns,
        }

    def simulate(self, parameters: Vectors, chosen: Ints, rng: Generator) -> Floats:
        return paths.simulate(
            self.engine, self._longest, parameters[chosen], self.options["wide_start"], rng
        )

    def light_tailed_columns(self) -> Ints:
        """`findings` judges each value by its neighbours in time instead."""
        return np.arange(0)

    def findings(self, parameters: Vectors, used_prior: bool) -> list[Finding]:
        draws = evenly_thinned(parameters, 200)
        wild = wild_findings(self, draws[-1]) if np.isfinite(self.log_likelihood(draws[-1])) else []
        return wild + findings.examine(self, draws, used_prior)
