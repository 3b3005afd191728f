"""ICA with noise on every sensor, whose sources are small Gaussian mixtures."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
import xarray as xr
from numpy.random import Generator

from pplatent._arguments import within_memory
from pplatent._blocks.parameter import Goal
from pplatent._families.ica import findings
from pplatent._families.ica.ascent import Curvature
from pplatent._families.ica.blocked import BlockedSweep
from pplatent._families.ica.blocked import Sources as DrawnSources
from pplatent._families.ica.definition import SOURCES
from pplatent._families.ica.distribution import NoisyICA, Sources
from pplatent._families.ica.family import ICAFamily
from pplatent._families.ica.group_moves import GroupMoves
from pplatent._families.ica.marginal import Marginal, RowQueries
from pplatent._families.ica.rows import Rows
from pplatent._families.ica.shapes import GAUSSIAN, Mixture, Shape
from pplatent._families.ica.starts import Whitened, sample_of
from pplatent._families.ica.states import PARTICLES, States, count_states, too_many_states
from pplatent._families.ica.variational import NoisyApproximation
from pplatent._findings import Finding, problem
from pplatent._jit.lanes import LANES
from pplatent._model.capabilities import AutoMove, Estimated, SweepTraits
from pplatent._numerics.arrays import Floats, aligned_zeros
from pplatent._numerics.averaging import Vectors, average, evenly_thinned
from pplatent._numerics.callbacks import Function, Transition
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._optimise.search import Objective
from pplatent._optimise.squarem import Ascent, Optimiser
from pplatent._pymc.bridge import Tensor

MOST_SOURCES = 40
_MOST_PARTS = 36
_GAUSSIAN_CLIMB = 60, 0.05
# The least noise of a start: as a share of a column's variance, and of the columns' mean share.
_LEAST_NOISE, _LEAST_OF_THE_MEAN = 1e-6, 0.1
_LEAST_SIGNAL = 0.05
_WORK_FOR_SOURCES, _FEWEST_DRAWS = 2e10, 100


class NoisyICAFamily(ICAFamily, Estimated):
    name = "noisy_ica"
    distribution = NoisyICA
    noise_floor = 1e-9
    collapse = 'the columns are too nearly collinear. Drop some, or use fit(model, "map")'

    @property
    def noise_shape(self) -> tuple[int, ...]:
        return (self.size,)

    def check(self) -> None:
        super().check()
        if self.count > MOST_SOURCES:
            raise ValueError(
                f"With `noise=True` there can be at most {MOST_SOURCES} sources, not {self.count}. "
                "Lower `n_components`."
            )
        self._check_explicit_weights()
        named = self.options["source"] != "auto"
        if self.has_explicit_latents and named and (reason := self.why_estimated):
            raise ValueError(
                f"`explicit_latents` is not possible here, because {reason}. Use fewer sources."
            )

    def observe(self, model: pm.Model, parameters: dict[str, Tensor], data: Tensor) -> None:
        sources, shape = None, (len(self.table.values), self.count)
        if self.has_explicit_latents:
            sources = Sources(SOURCES, self.names, shape=shape, dims=self.latent_dims)
        self._observe(parameters, data, _sources=sources)

    # The first separation

    def _gaussian(self, parameters: Floats) -> Self:
        """Factor analysis, which starts at these parameters."""
        return self.with_options([GAUSSIAN] * self.count, parameters)

    @cached_property
    def _whitened(self) -> Whitened:
        """From a factor analysis, which takes care of the noise and the missing cells."""
        (variances, axes), table, count, unit = self._axes, self.table, self.count, self.unit
        noise = max(variances[min(count, self.size - 1) :].mean() / 2, _LEAST_NOISE)
        loadings = (
            unit[:, None] * axes[:, :count] * np.sqrt(np.maximum(variances[:count] - noise, noise))
        )
        factors = self._gaussian(np.r_[table.summary.mean, loadings.ravel(), noise * unit**2])
        optimiser = Optimiser(factors.objective(Goal.LIKELIHOOD).ascent, factors.start)
        optimiser.advance(*_GAUSSIAN_CLIMB)
        intercept, loadings, shares = self.split(optimiser.position)
        shares /= unit**2
        shares[:] = unit**2 * np.maximum(
            shares, max(_LEAST_OF_THE_MEAN * shares.mean(), _LEAST_NOISE)
        )
        rows = findings.fullest(table, sample_of(table, count))
        scores = factors.with_table(table.take(rows)).linear_sources(optimiser.position)
        weights = table.weights[rows]
        signal, turn = np.linalg.eigh(scores.T @ (scores * weights[:, None]) / weights.sum())
        whitener = turn / np.sqrt(np.maximum(signal, 1e-12)) @ turn.T
        signal = np.clip(signal, _LEAST_SIGNAL, 1)
        loadings, blur = loadings @ (turn / np.sqrt(signal) @ turn.T), turn * (1 - signal) @ turn.T
        return Whitened(intercept, loadings, shares, scores @ whitener, weights, blur)

    @property
    def _variances(self) -> Floats:
        return np.array([shape.mixture.variance for shape in self.shapes])

    def linear_sources(self, parameters: Floats) -> Floats:
        scaled, sd = parameters.copy(), np.sqrt(self._variances)
        self.split(scaled)[1][:] *= sd
        shape = len(self.table.values), self.count, 2
        moments = (
            self._gaussian(self.start)
            ._query(RowQueries.moments)
            .map(scaled, 2 * shape[0] * shape[1])
        )
        return moments[1].reshape(shape)[..., 0] * sd

    def explained(self, mixing: Floats) -> Floats:
        return self._variances * ((mixing / self.unit[:, None]) ** 2).sum(axis=0)

    # Inference

    @property
    def why_estimated(self) -> str | None:
        return too_many_states(self.names)

    @property
    def pass_cost(self) -> float:
        states = self.count if self.why_estimated else 2 * count_states(self.names)
        return float(len(self.table.values) * (100 * states + 2 * self.size * self.count**2))

    def likelihood(self, gradient: bool) -> Function:
        entry = Marginal.with_gradient if gradient else Marginal.value
        return Function.bind(entry, Marginal.of(States.of(self._rows, self.names)))

    def _curved_likelihood(self) -> tuple[Function, Callable[[], Curvature]]:
        return self.likelihood(True), lambda: self._curvature

    @cached_property
    def _curvature(self) -> Curvature:
        return Curvature(*np.array([_expected_curvature(s.mixture) for s in self.shapes]).T)

    def approximation(self) -> NoisyApproximation | None:
        """Only where there is no exact likelihood for a Gaussian to be fitted to."""
        if not self.why_estimated:
            return None
        marginal = Marginal.of(States.of(self._rows, self.names))
        return NoisyApproximation(self, marginal, lambda: self._curvature)

    def objective(self, goal: Goal) -> Objective:
        objective = super().objective(goal)
        if not self.why_estimated:
            return replace(objective, default_starts=min(self._n_starts, 3))
        likelihood = self.likelihood(False)

        def stay(parameters: Floats, out: Floats) -> float:
            out[:] = parameters
            return likelihood(parameters, np.empty(0))

        # An estimated likelihood cannot be climbed, so chains set out from the first separation.
        return replace(objective, ascent=Ascent(stay, None), default_starts=1)

    @property
    def sweep_traits(self) -> SweepTraits:
        fractional = self.table.row_weights is not None and (self.table.row_weights % 1).any()
        reason = "rows of fractional weight have no sources to draw"
        return SweepTraits(
            reason if fractional else None, AutoMove.HAMILTONIAN, returns_likelihood=True
        )

    @cached_property
    def _repeated_rows(self) -> Rows:
        if not self._rows.weighted:
            return self._rows
        table, remedy = self.table, 'Lower `row_weights`, or use the method "nuts".'
        within_memory("Gibbs's sources", table.total_weight * (self.size + 4 * self.count), remedy)
        values = np.repeat(table.values, (table.weights * table.informative).astype(int), axis=0)
        return Rows.of(values, np.ones(len(values)), self._rows.centre)

    def _drawn(
        self, rows: Rows, sources: Floats, precision: Floats, linear_term: Floats
    ) -> DrawnSources:
        noise = aligned_zeros(self.count, LANES)
        return DrawnSources(States.of(rows, self.names), sources, precision, linear_term, noise)

    def sweep(self, names: Collection[str], update: Overrelaxation) -> Transition:
        return Transition.bind(BlockedSweep.run, self._blocked(names, update, False))

    def partly_collapsed(self) -> tuple[Transition, Function]:
        sweep = self._blocked(self.parameters, Overrelaxation(0.0), True)
        held = sweep.group_moves.precision, sweep.group_moves.linear_term
        marginal = Marginal.of(States.of(self._repeated_rows, self.names), held)
        likelihood = Function.bind(Marginal.with_gradient, marginal)
        return Transition.bind(BlockedSweep.run, sweep), likelihood

    def _blocked(
        self, names: Collection[str], update: Overrelaxation, keeps_states: bool
    ) -> BlockedSweep:
        rows, width = self._repeated_rows, self.count + 1
        group_moves = self._group_moves(rows, np.ones(self.count, np.int64), names, update)
        shapes = [(width, width)] * 3 + [(width,), (width,), (rows.weights.size,), (width,)]
        return BlockedSweep(
            self._drawn(rows, group_moves.sources, group_moves.precision, group_moves.linear_term),
            group_moves,
            update,
            *("noise_variance" in names, keeps_states, np.full(len(self.start), np.nan)),
            *(np.zeros(shape) for shape in shapes),
        )

    def draw_explicit_latents(self, parameters: Vectors, rng: Generator) -> Floats:
        table, length = self.table, len(self.table.values)
        values = np.where(table.informative[:, None], table.values, np.nan)
        rows = Rows.of(values, np.ones(length), self._rows.centre)
        latents = self._drawn(rows, *GroupMoves.workspace(self.count, rows.weights.size)[:3])
        drawn = np.empty((len(parameters), length, self.count))
        for s, own in enumerate(drawn):
            latents.draw(rng, parameters[s], True)
            own[:] = latents.sources[:-1, :length].T
        return drawn

    # Queries

    @property
    def _n_parts(self) -> int:
        return PARTICLES if self.why_estimated else min(count_states(self.names), _MOST_PARTS)

    def _query(self, entry: Any) -> Function:
        marginal = Marginal.of(States.of(self._each_row, self.names))
        block = aligned_zeros(1 + 2 * self.size, LANES)
        return Function.bind(entry, RowQueries(marginal, self._kept, self._n_parts, block))

    def row_log_density(self) -> Function:
        return self._query(RowQueries.log_density)

    def row_log_density_error(self, parameters: Vectors) -> Floats | None:
        if not self.why_estimated:
            return None
        draws, length = evenly_thinned(parameters, 10), len(self.table.values)
        return np.sqrt(average(self._query(RowQueries.error_variance), draws, length, False))

    def cell_mixtures(self, denoised: bool) -> tuple[Function, int]:
        if denoised:
            return self._query(RowQueries.signals), 1
        return self._query(RowQueries.gaps), self._n_parts

    def latents(self, parameters: Vectors, progressbar: bool) -> xr.Dataset:
        shape = len(self.table.values), self.count, 2
        work = self.pass_cost * (PARTICLES if self.why_estimated else 1)
        draws = evenly_thinned(parameters, max(_FEWEST_DRAWS, int(_WORK_FOR_SOURCES / work)))
        moments = average(self._query(RowQueries.moments), draws, int(np.prod(shape)), progressbar)
        mean, square = np.moveaxis(moments.reshape(shape), -1, 0)
        return self._sources_dataset(mean, square - mean**2).assign_attrs(n_draws=len(draws))

    def _draw_source(self, shape: Shape, rng: Generator, size: int) -> Floats:
        return shape.mixture.draw(rng, size)

    def _errors(self, mixing: Floats, noise: Floats, normals: Floats) -> Floats:
        return np.sqrt(noise) * normals

    def complete(self, parameters: Floats, rng: Generator) -> Iterator[Floats]:
        for vector in parameters:
            intercept, mixing, noise = self.split(vector)
            (sources,) = self.draw_explicit_latents(vector[None], rng)
            yield rng.normal(intercept + sources @ mixing.T, np.sqrt(noise))

    @property
    def row_cost(self) -> float:
        return self.pass_cost / len(self.table.values) * (PARTICLES if self.why_estimated else 1)

    def findings(self, parameters: Vectors, used_prior: bool) -> list[Finding]:
        return super().findings(parameters, used_prior) + findings.of_noise(
            self, parameters, used_prior
        )

    def mean_field_findings(self, parameters: Vectors) -> list[Finding]:
        text = (
            "With so many noisy sources, variational Bayes ignores how they would move with "
            "`mixing` and `intercept`. Their intervals can be many times too narrow, and the more "
            "so the less noise there is. Use `sample` for intervals."
        )
        return [*super().mean_field_findings(parameters), problem(text)]


@cache
def _expected_curvature(mixture: Mixture) -> tuple[float, float, float]:
    s = np.linspace(-8, 8, 801) * max(mixture.sds)
    log_density = mixture.log_density(s)
    shares, curvature = np.exp(log_density), -np.gradient(np.gradient(log_density, s), s)
    shares /= shares.sum()
    return float(shares @ curvature), mixture.variance, float(shares @ (curvature * s**2))
