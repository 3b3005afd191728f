"""The measurement models' kernels, put together for inference and queries."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._blocks.cells import predicted
from pplatent._blocks.parameter import Goal
from pplatent._blocks.transforms.ascending import LogGaps
from pplatent._data.mixed import labelled, level_moments, level_summary
from pplatent._data.repeats import condensed
from pplatent._data.table import Table
from pplatent._families.factor.common import Exploratory
from pplatent._families.factor.measurement import findings, starts
from pplatent._families.factor.measurement.complete import Complete
from pplatent._families.factor.measurement.definition import MeasurementDefinition
from pplatent._families.factor.measurement.distribution import rows_for, workspace_for
from pplatent._families.factor.measurement.grid import MOST_MULTIPLIED, GridRows
from pplatent._families.factor.measurement.passes import Pass
from pplatent._families.factor.measurement.queries import RowQueries
from pplatent._families.factor.measurement.reduced import Reduced
from pplatent._families.factor.measurement.rows import Tiles, groups_of, shortened
from pplatent._families.factor.measurement.signs import Signs
from pplatent._families.factor.measurement.solution import simulated
from pplatent._families.factor.measurement.sweep import Sweep
from pplatent._families.factor.queries import WithBases
from pplatent._families.factor.stored import Factors
from pplatent._findings import Finding
from pplatent._model.capabilities import AutoMove, Estimated, Sweeping, SweepTraits, Tails
from pplatent._model.density import prior_terms
from pplatent._model.family import Estimator
from pplatent._model.loadings import WithLoadings
from pplatent._model.symmetry import Symmetry
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors, evenly_thinned
from pplatent._numerics.callbacks import Function, Transition
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._numerics.quadrature import rule_for
from pplatent._numerics.resampling import resample
from pplatent._numerics.student import NODES
from pplatent._numerics.wrapped import in_python
from pplatent._optimise.search import Objective
from pplatent._progress import Progress

# In multiplications: an ordinal cell at one node, and one cell in a sweep.
_COST_OF_A_CELL, _COST_OF_A_SWEPT_CELL = 15, 125
_WORK_FOR_STARTS, _WORK_FOR_A_QUERY, _FEWEST_DRAWS, _MOST_DRAWS = 5e7, 5e9, 100, 1000
_MOST_REPEATED_CELLS, _FEW_PARAMETERS = 2e7, 300
# An item this steep cuts a row's posterior off more sharply than the nodes can follow.
_STEEP = 2.5


class MeasurementFamily(MeasurementDefinition, Sweeping, Estimated, WithLoadings, Tails):
    collapse = 'the likelihood has no maximum. Use fit(model, "map") or `sample`'

    # Inference

    @property
    def _is_gaussian(self) -> bool:
        return not (self.structure.is_ordinal.any() or self.structure.is_student)

    @cached_property
    def _distinct(self) -> Table:
        """Fewer rows with the same likelihood."""
        return shortened(self.table) if self._is_gaussian else condensed(self.table)

    @cached_property
    def _rows(self) -> GridRows | Tiles:
        return rows_for(self.structure, self._distinct)

    def likelihood(self, gradient: bool) -> Function:
        is_complete = self._is_gaussian and not np.isnan(self._distinct.values).any()
        make: Any = Complete.of if is_complete else workspace_for
        work = make(self.structure, self._rows)
        return Function.bind(type(work).run if gradient else type(work).value, work)

    def log_likelihoods(self, parameters: Vectors) -> Floats:
        return self.likelihood(False).map(parameters[:], 0)[0]

    def _cost(self, n_rows: int, on_grid: bool) -> float:
        structure = self.structure
        size, width = structure.size, structure.width
        fixed = structure.n_groups * (2000 + 20 * size * width**2)
        if on_grid:
            each = 70 if size <= MOST_MULTIPLIED else 30 * (size + 3)
            return float(fixed + n_rows * each + 2000 * (size + len(structure.owners)))
        expansion = size * (width**2 / 2 + 10) + width**3
        if not structure.is_ordinal.any():
            return float(fixed + (n_rows + 16) * expansion)
        at_a_node = _COST_OF_A_CELL * size + width * (size + width + 8)
        return float(fixed + n_rows * (rule_for(width).nodes.shape[1] * at_a_node + 12 * expansion))

    @property
    def pass_cost(self) -> float:
        return self._cost(len(self._distinct.values), self.structure.has_grid)

    @property
    def row_density_cost(self) -> float:
        has_nodes = self.structure.is_ordinal.any()
        return has_nodes * self._cost(len(self.table.values), self.structure.has_grid) / 2

    def _starts(self, rng: Generator) -> Iterator[Floats]:
        raise NotImplementedError

    @property
    def _least_starts(self) -> int:
        return 1

    def objective(self, goal: Goal) -> Objective:
        """Few rows for each parameter leave room for more maxima, and make climbs cheap."""
        rows_each = self.table.total_weight / self.n_parameters
        wanted = 8 if goal is not Goal.UNCONSTRAINED or rows_each < 8 else 1
        count = int(max(min(wanted, _WORK_FOR_STARTS / self.pass_cost), self._least_starts))
        return replace(super().objective(goal), starts=self._starts, default_starts=count)

    @cached_property
    def sweep_traits(self) -> SweepTraits:
        structure, table = self.structure, self.table
        cells = table.total_weight * structure.size
        if not structure.is_ordinal.any():
            return SweepTraits(
                "the factors are integrated out in closed form", AutoMove.HAMILTONIAN
            )
        if table.row_weights is not None and (
            (table.row_weights % 1).any() or cells > max(_MOST_REPEATED_CELLS, table.values.size)
        ):
            reason = "rows whose weights are fractional or vast have no factors to draw"
            return SweepTraits(reason, AutoMove.HAMILTONIAN)
        # With more parameters than rows, a Gaussian fits badly and trajectories are long.
        if structure.has_grid and self.n_parameters <= max(_FEW_PARAMETERS, table.total_weight):
            return SweepTraits(None, AutoMove.HAMILTONIAN, "metropolis")
        cost = cells * (_COST_OF_A_SWEPT_CELL + structure.width**2) + 300 * self.layout.size
        return SweepTraits(None, AutoMove.SWEEPS, "metropolis", returns_likelihood=True, cost=cost)

    @cached_property
    def swept_rows(self) -> Tiles:
        """Each row as often as it counts."""
        table = self.table
        copies = np.arange(len(table.values)).repeat(
            (table.weights * table.informative).astype(int)
        )
        return Tiles.of(table.take(copies), self.structure.n_groups, self.structure.is_ordinal)

    def sweep(self, names: Collection[str], update: Overrelaxation) -> Transition:
        priors = {name: self.prior[name] for name in names}
        precision = dict.fromkeys(self.parameters, np.zeros(()))
        for name, numbers in priors.items():
            if "mu" in numbers or "nu" in numbers:
                precision[name] = (
                    numbers["sigma"] if "mu" in numbers else self.unit[:, None]
                ) ** -2
        gaps: LogGaps = self.parameters["thresholds"].transform
        prior = prior_terms(self.parameters, priors, self.layout), self.layout.join(precision)
        steps = gaps.steps[: len(self.structure.owners)]
        sweep = Sweep.of(self.structure, self.swept_rows, names, *prior, steps, update)
        return Transition.bind(Sweep.run, sweep)

    # Queries

    def row_log_density(self) -> Function:
        work: Any = workspace_for(self.structure, rows_for(self.structure, self.table))
        return Function.bind(type(work).log_densities, work)

    def integration_errors(self, parameters: Floats) -> Floats:
        """Each row's log density, less what a far finer rule gives."""
        structure, size = self.structure, len(self.table.values)
        tiles = Tiles.of(self.table, structure.n_groups, structure.is_ordinal)
        finer = Function.bind(Pass.log_densities, Pass.of(structure, tiles, is_finer=True))
        return self.row_log_density().map(parameters, size)[1] - finer.map(parameters, size)[1]

    def row_log_density_error(self, parameters: Vectors) -> Floats | None:
        if not self._has_nodes:
            return None
        return np.abs(self.integration_errors(parameters[len(parameters) // 2]))

    def _affordable(self, parameters: Vectors, n_rows: int) -> Floats:
        cost = self._cost(n_rows, False) + 100 * n_rows * self.structure.width**2
        most = np.clip(_WORK_FOR_A_QUERY / cost, _FEWEST_DRAWS, _MOST_DRAWS)
        return evenly_thinned(parameters, int(most))

    def predictive_density(
        self, parameters: Vectors, progressbar: bool, estimator: Estimator | None = None
    ) -> xr.DataArray:
        if self.row_density_cost * len(parameters) > _WORK_FOR_A_QUERY:
            parameters = self._affordable(parameters, len(self.table.values))
        return super().predictive_density(parameters, progressbar, estimator)

    def latents(self, parameters: Vectors, progressbar: bool) -> xr.Dataset:
        bases, size = WithBases(parameters, self.layout), self.layout.size
        draws = self._affordable(bases, len(self.table.values))
        queries, first, second = RowQueries(self.structure, self.table), np.zeros(()), np.zeros(())
        with Progress("Evaluating draws", progressbar) as progress:
            for done, draw in enumerate(draws, 1):
                mean, variance = queries.factors(draw[:size], draw[size:].reshape(self.count, -1))
                first, second = (
                    first + mean / len(draws),
                    second + (mean**2 + variance) / len(draws),
                )
                progress.update(done, len(draws))
        axes = "pattern" if bases.is_oblique else "loadings"
        return self.latent_summary(first, second - first**2).assign_attrs(
            axes=axes, n_draws=len(draws)
        )

    def predict(
        self, parameters: Vectors, denoised: bool, tail: float, progressbar: bool
    ) -> xr.Dataset:
        structure, table = self.structure, self.table
        wanted = (np.isnan(table.values) & ~structure.is_ordinal) | denoised
        draws = self._affordable(parameters, int(np.count_nonzero(table.gaps_by_row + denoised)))

        def mixtures(rows: Ints) -> tuple[Function, int]:
            cells = partial(RowQueries(structure, table.take(rows)).cells, wanted[rows], denoised)
            return in_python(cells), NODES if structure.is_student else 1

        at_once = 512 if structure.is_student else 4096
        filled = predicted(table.values, wanted, mixtures, draws, tail, progressbar, at_once)
        if denoised or not structure.is_ordinal.any():
            return self._cell_summary(filled, len(draws))
        chances = self._level_chances(draws)
        for d, own in chances.items():
            filled[..., d] = level_moments(own, structure.levels[d], tail)
        levels = level_summary(table.columns, structure.levels, chances)
        return self._cell_summary(filled, len(draws)).merge(levels)

    def _level_chances(self, draws: Floats) -> dict[int, Floats]:
        """(N, levels) for each ordinal column, by its position."""
        structure, values = self.structure, self.table.values
        cells = values[:, structure.owners]
        exceeds = 1.0 * (
            cells > np.arange(len(structure.owners)) - structure.firsts[structure.owners]
        )
        if len(rows := np.flatnonzero(np.isnan(cells).any(axis=1))):
            queries = RowQueries(structure, self.table.take(rows))
            mean = sum(queries.given(draw).exceeds for draw in draws) / len(draws)
            exceeds[rows] = np.where(np.isnan(cells[rows]), mean, exceeds[rows])
        runs = enumerate(np.split(exceeds, structure.firsts[1:-1], axis=1))
        return {d: np.abs(np.diff(run, prepend=1, append=0)) for d, run in runs if run.size}

    def simulate(self, parameters: Vectors, chosen: Ints, rng: Generator) -> NDArray[Any]:
        """Each row is of the group of a fitted one."""
        weights = self.table.weights * self.table.informative
        groups = groups_of(self.table)[rng.permutation(resample(rng, weights, len(chosen)))]
        rows = simulated(self.structure, parameters, chosen, groups, rng)
        return labelled(rows, self.structure.levels)

    def complete(self, parameters: Floats, rng: Generator) -> Iterator[Floats]:
        queries = RowQueries(self.structure, self.table)
        return (queries.drawn(vector, rng) for vector in parameters)

    def log_tails(self, parameters: Floats) -> Floats | None:
        if self.structure.is_ordinal.any():
            return None
        return np.array([*map(RowQueries(self.structure, self.table).log_tails, parameters)])

    @property
    def row_cost(self) -> float:
        return self.row_density_cost / len(self.table.values)

    def findings(self, parameters: Vectors, used_prior: bool) -> list[Finding]:
        return findings.of_model(self, parameters, used_prior)

    def _steepness(self, parameters: Floats) -> Floats:
        """(S): the largest ratio of an ordinal column's signal to its own noise, in sds."""
        reduced, found = Reduced.of(self.structure), []
        for vector in parameters:
            reduced.read(np.array(vector))
            found.append(
                np.linalg.norm(reduced.slopes[:, self.structure.is_ordinal], axis=-1).max()
            )
        return np.array(found)

    @property
    def _has_nodes(self) -> bool:
        return bool(self.structure.is_ordinal.any()) and not self.structure.has_grid

    def is_rough_at(self, parameters: Floats) -> bool:
        return self._has_nodes and bool(self._steepness(parameters[None]) > _STEEP)

    def integration_findings(self, parameters: Vectors, is_relied_on: bool) -> list[Finding]:
        """They are measured at one of the steeper draws, on some of the rows."""
        if not self._has_nodes:
            return []
        draws, table = evenly_thinned(parameters, 50), self.table
        draw = draws[self._steepness(draws).argsort()[int(0.8 * len(draws))]]
        some = table.take(evenly_thinned(np.flatnonzero(table.informative), 256))
        errors = self.with_table(some).integration_errors(draw)
        return findings.of_integration(self, errors, is_relied_on, self.is_rough_at(draw))

    def stored_loadings(self, result: xr.DataTree, group: Any = None) -> Factors:
        return Factors(result, self, group)


class ItemFactorFamily(MeasurementFamily, Exploratory):
    """`factor_analysis` with ordinal columns, or with Student's t."""

    name = "item_factor_analysis"
    streaming_advice = (
        "`fit_stream` fits factors only to Gaussian columns, and boolean and ordered columns are "
        'ordinal by default. Pass likelihood="gaussian" to stream them as numbers, or use `fit`.'
    )

    @property
    def n_parameters(self) -> int:
        return super().n_parameters - self.count * (self.count - 1) // 2

    @cached_property
    def _first_starts(self) -> list[Floats]:
        return starts.exploratory_starts(self)

    def _starts(self, rng: Generator) -> Iterator[Floats]:
        return starts.with_random_changes(self, self._first_starts, rng)

    @property
    def _least_starts(self) -> int:
        return len(self._first_starts)


class ConfirmatoryFamily(MeasurementFamily):
    name = "confirmatory_factor"
    parts_name = "factors"

    @property
    def symmetry(self) -> Signs:
        anchors = np.array([columns[0] for _, columns in self.options["factors"]])
        by_group = self.layout.shapes["loadings"][:-2]
        return Signs((*by_group, self.count), self.unit, anchors)

    def prior_respects(self, symmetry: Symmetry) -> bool:
        signed = {"loadings", "factor_mean"} & self.prior.keys()
        return not any(self.prior[n]["mu"][np.isnan(self.structure.fixed[n])].any() for n in signed)

    def _starts(self, rng: Generator) -> Iterator[Floats]:
        return starts.confirmatory_starts(self, rng)
