"""The state-space kernels, put together for fits and samplers."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
from numpy.random import Generator

from pplatent._blocks.parameter import Goal
from pplatent._families.statespace import (
    basis_moves,
    checks,
    collinear,
    paths,
    scale_mixture,
)
from pplatent._families.statespace.definition import StateSpaceDefinition
from pplatent._families.statespace.fitting import (
    LEAST_VARIANCE,
    Finish,
    FreeParameters,
    starting_points,
)
from pplatent._families.statespace.queries import DENSITIES
from pplatent._families.statespace.student import AssumedDensity
from pplatent._model.capabilities import (
    AutoMove,
    Degenerate,
    Estimated,
    Sweeping,
    SweepTraits,
    Vectorised,
)
from pplatent._model.density import posterior
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import Vectors, batches
from pplatent._numerics.callbacks import Function, Transition
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._optimise.search import Objective
from pplatent._optimise.squarem import Ascent

_WORK_FOR_STARTS = 2e7
# The likelihood of a hidden cycle has a maximum for each period that the data hint at.
_STARTS_FOR_CYCLES = 32
_FEWEST_STARTS_FOR_ROOTS = 6
_PASSES_FOR_A_SLICE = 4


class StateSpaceInference(StateSpaceDefinition, Sweeping, Degenerate, Estimated, Vectorised):
    collapse = (
        "the fixed entries give the data no density. Look for a variance that is fixed at zero, "
        "or fixed covariances too large for their variances"
    )
    other_remedies = 'or noise="gaussian"'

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

    def row_log_density(self) -> Function:
        return self.engine.forward(DENSITIES)

    @cached_property
    def _signature(self) -> tuple[Function, int]:
        return self.row_log_density(), len(self.table.values)

    def objective(self, goal: Goal) -> Objective:
        """Learned states that grow make a wide start narrow, which the likelihood would reward.

        Its maximum is therefore sought with their noise held at unit variance.
        """
        structure, engine, entries = self.structure, self.engine, FreeParameters.of(self.scales)
        plain, jacobian = goal is Goal.LIKELIHOOD, float(goal is Goal.UNCONSTRAINED)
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
