"""ICA without sensor noise, whose sources follow from each row and the parameters."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.random import Generator

from pplatent._arguments import quoted
from pplatent._blocks.parameter import Goal
from pplatent._data.tiles import TILE
from pplatent._families.ica.ascent import Curvature
from pplatent._families.ica.definition import LEAST_RESIDUAL
from pplatent._families.ica.distribution import ICA
from pplatent._families.ica.family import ICAFamily
from pplatent._families.ica.group_moves import Sweep, has_latents
from pplatent._families.ica.rank import NO_VARIANCE
from pplatent._families.ica.rows import Rows
from pplatent._families.ica.shapes import AUTOMATIC, Shape, best_shapes, suitability
from pplatent._families.ica.starts import Whitened, sample_of
from pplatent._families.ica.unmixer import Likelihood, RowQueries, Unmixer
from pplatent._findings import Finding, note, problem
from pplatent._model.capabilities import AutoMove, SweepTraits
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import Vectors, batches
from pplatent._numerics.callbacks import Function, Transition
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._numerics.team import Team, spans
from pplatent._optimise.search import Objective
from pplatent._optimise.squarem import Optimiser
from pplatent._pymc.bridge import Tensor

# A Student's t source that is so many times wider than its density may collapse, or has.
_SUSPECT, _COLLAPSED = 4.0, 1e8
_TRIAL_CLIMB = 300, 1e-3
_LEAST_SHARED_ROWS = 4096
_TIES = (
    'most rows tie in some direction, where the likelihood of "student_t" has no upper bound. Use '
    '`source="sech"` or "laplace", or `noise=True`'
)


class NoiseFreeICAFamily(ICAFamily):
    name = "ica"
    distribution = ICA
    noise_floor = 1e-12
    collapse = _TIES

    @property
    def noise_shape(self) -> tuple[int, ...] | None:
        return () if self.count < self.size else None

    def _check_complete(self) -> None:
        if self.table.gaps_by_row.any():
            gaps = np.isnan(self.table.values).any(axis=0)
            raise ValueError(
                f"Column {quoted(self.table.columns[gaps])} has missing cells, and without sensor "
                "noise ICA needs whole rows. Use `ica(data, noise=True)`, or drop those rows."
            )

    def check(self) -> None:
        self._check_complete()
        super().check()
        if self.has_explicit_latents:
            raise ValueError(
                "Without sensor noise the sources are a function of the rows and the parameters, "
                "so `explicit_latents` cannot make them variables. Use `latents(result)`, or "
                "`noise=True`."
            )
        variances, axes = self._axes
        if (rank := int((variances > NO_VARIANCE * variances[0]).sum())) < self.count:
            tied = self.table.columns[np.abs(axes[:, rank:]).max(axis=1) > 1e-4]
            raise ValueError(
                f"The columns {quoted(tied)} are collinear, so the rows span only {rank} "
                f"dimensions. Drop a column, or use at most n_components={rank}."
            )

    def observe(self, model: pm.Model, parameters: dict[str, Tensor], data: Tensor) -> None:
        self._observe(parameters, data)

    # The first separation

    @cached_property
    def _whitened(self) -> Whitened:
        (variances, axes), table, count = self._axes, self.table, self.count
        rows, sd, unit = sample_of(table, count), np.sqrt(variances[:count]), self.unit[:, None]
        scores = (table.values[rows] - table.summary.mean) @ (axes[:, :count] / sd / unit)
        others = max(self.size - count, 1)
        if (residual := variances[count:].sum() / others) < LEAST_RESIDUAL:
            residual += LEAST_RESIDUAL / (2 * others * table.total_weight + 2)  # the prior's part
        loadings, noise = unit * axes[:, :count] * sd, residual * self._noise_unit
        return Whitened(table.summary.mean, loadings, noise, scores, table.weights[rows])

    def linear_sources(self, parameters: Floats) -> Floats:
        intercept, mixing, _ = self.split(parameters)
        return (self.table.values - intercept) @ self.unmixing(mixing, None).T

    def explained(self, mixing: Floats) -> Floats:
        return self._source_variances(mixing) * ((mixing / self.unit[:, None]) ** 2).sum(axis=0)

    def _source_variances(self, mixing: Floats) -> Floats:
        (variances, axes), scaled = self._axes, mixing / self.unit[:, None]
        sizes = np.linalg.norm(scaled, axis=0)
        return (np.linalg.pinv(scaled / sizes) @ axes) ** 2 @ variances / sizes**2

    def _is_too_wide(self, parameters: Floats, times: float) -> bool:
        """Student's t gains without limit by shrinking, if over three quarters of a source tie."""
        wide = self._source_variances(self.split(parameters)[1]) > times**2
        return bool((wide & (np.array(self.names) == "student_t")).any())

    def _with_a_posterior(self, names: list[str], start: Floats) -> tuple[list[str], Floats]:
        """If a Student's t would collapse, the next heaviest tail takes its place."""
        if not (trial := self.with_options(names, start))._is_too_wide(start, _SUSPECT):
            return names, start
        optimiser = Optimiser(trial.objective(Goal.POSTERIOR).ascent, start)
        optimiser.advance(*_TRIAL_CLIMB)
        if not trial._is_too_wide(optimiser.position, _COLLAPSED):
            return names, start
        if self.options["source"] != "auto":
            raise ValueError(f"This model has no posterior: {_TIES}.")
        first = self._first_guess(None).names  # a collapse spoils the other sources too
        return self._first_guess(["sech" if name == "student_t" else name for name in first])[:2]

    def _reconsidered(self, parameters: Floats) -> tuple[list[str], Floats]:
        gains, scales = suitability(self.linear_sources(parameters), self.table.weights, AUTOMATIC)
        names = best_shapes(gains * self.table.total_weight)
        start = super()._reconsidered(parameters)[1]
        self.split(start)[1][:] *= scales[np.arange(self.count), [*map(AUTOMATIC.index, names)]]
        return names, start

    # Inference

    @property
    def pass_cost(self) -> float:
        return float(len(self.table.values) * self.count * (2 * self.size + 40) + 4 * self.size**3)

    @property
    def evaluation_cost(self) -> float:
        by_row = self.count * (self.size + 5)
        return float(len(self.table.values) * by_row + 9 * self.size**3 + 100 * self.n_parameters)

    def objective(self, goal: Goal) -> Objective:
        objective = super().objective(goal)
        return replace(objective, is_sound=lambda top: not self._is_too_wide(top, _COLLAPSED))

    def _unmixer(self, rows: Rows) -> Unmixer:
        return Unmixer.of(rows, self.names, self._reach)

    def _pass(self, curved: bool) -> Likelihood:
        variances, axes = self._axes
        roots = (axes * np.sqrt(self.table.total_weight * variances)).T * self.unit
        mean = self.table.summary.mean
        return Likelihood.of(self._unmixer(self._rows), mean, roots.copy("C"), curved)

    def likelihood(self, gradient: bool) -> Function:
        """On a long table, in parts that spare cores can take."""
        entry, size = Likelihood.with_gradient if gradient else Likelihood.value, len(self.start)
        parts = [Function.bind(entry, self._part(*part)) for part in self._parts]
        if not parts:
            return Function.bind(entry, self._pass(False))
        return Function.bind(Team.total, Team.of(parts, size, size * gradient))

    def _part(self, rows: Rows, mean: Floats, roots: Floats) -> Likelihood:
        return Likelihood.of(self._unmixer(rows), mean, roots, False)

    @cached_property
    def _parts(self) -> list[tuple[Rows, Floats, Floats]]:
        # Each part inverts the mixing matrix again, which must be slight beside its rows.
        least = -(-max(_LEAST_SHARED_ROWS, 200 * self.size) // TILE)
        parts = [self._rows.part(*span) for span in spans(len(self._rows.values), least)]
        return [(rows, *rows.moments()) for rows in parts]

    def _curved_likelihood(self) -> tuple[Function, Callable[[], Curvature]]:
        likelihood = self._pass(True)
        return Function.bind(Likelihood.with_gradient, likelihood), self._curvature_of(likelihood)

    def _curvature_of(self, likelihood: Likelihood) -> Callable[[], Curvature]:
        sums, weight = likelihood.sums.reshape(self.count, 3, -1), self.table.total_weight
        return lambda: Curvature(*sums.sum(axis=2).T / weight)

    @property
    def sweep_traits(self) -> SweepTraits:
        reason = "with fewer sources than columns, their span has no conjugate update"
        return SweepTraits(
            None if self.count == self.size else reason,
            AutoMove.HAMILTONIAN,
            "conjugate or slice",
            returns_likelihood=True,
        )

    def sweep(self, names: Collection[str], update: Overrelaxation) -> Transition:
        unmixer = self._unmixer(self._rows)
        group_moves = self._group_moves(self._rows, has_latents(unmixer.densities), names, update)
        likelihood = Function.bind(Likelihood.value, self._pass(False))
        return Transition.bind(Sweep.run, Sweep(unmixer, group_moves, likelihood))

    # Queries

    def _query(self, entry: Any) -> Function:
        self._check_complete()
        return Function.bind(
            entry, RowQueries(self._unmixer(self._each_row), self._kept, np.zeros(TILE))
        )

    def row_log_density(self) -> Function:
        return self._query(RowQueries.log_density)

    def cell_mixtures(self, denoised: bool) -> tuple[Function, int]:
        return self._query(RowQueries.cells), 1

    def latents(self, parameters: Vectors, progressbar: bool) -> xr.Dataset:
        """Each draw's sources are an affine map of the row, so only the maps are averaged."""
        self._check_complete()
        centre, maps = self.split(self.start)[0], []
        for span in batches(len(parameters), parameters.shape[1]):
            intercept, mixing, _ = self.split(parameters[span])
            unmixing = self.unmixing(mixing, None)
            maps.append(np.dstack([unmixing, np.matvec(unmixing, centre - intercept)]))
        drawn = np.concatenate(maps)
        mean = drawn.mean(axis=0)
        rows = np.column_stack([self.table.values - centre, np.ones(len(self.table.values))])
        roots = np.linalg.qr((drawn - mean).swapaxes(0, 1), mode="r")
        squares = np.column_stack([((rows @ root.T) ** 2).sum(axis=1) for root in roots])
        return self._sources_dataset(rows @ mean.T, squares / len(drawn))

    def _draw_source(self, shape: Shape, rng: Generator, size: int) -> Floats:
        return shape.draw(rng, size)

    def _errors(self, mixing: Floats, noise: Floats, normals: Floats) -> Floats:
        if self.count == self.size:
            return np.zeros_like(normals)
        along = np.matvec(mixing, np.matvec(np.linalg.pinv(mixing), normals))
        return np.sqrt(noise) * (normals - along)

    def tail_rates(self, parameters: Floats) -> float:
        """Student's t with 3 degrees of freedom has a density s^-4, and so a tail s^-3."""
        return 0.75 if "student_t" in self.names else 1.0

    def cell_surprises(self, parameters: Floats) -> Floats:
        """Those of a Gaussian with the same covariance, since no cell can be left out here."""
        self._check_complete()
        variances, total = np.array([shape.variance for shape in self.shapes]), np.zeros(())
        for intercept, mixing, noise in zip(*self.split(parameters), strict=True):
            unmixing = self.unmixing(mixing, None)
            precision = unmixing.T / variances @ unmixing
            if len(noise):
                precision += (np.eye(self.size) - mixing @ unmixing) / noise
            total = total + ((self.table.values - intercept) @ precision) ** 2 / np.diag(precision)
        return total / (2 * len(parameters))

    def findings(self, parameters: Vectors, used_prior: bool) -> list[Finding]:
        found = super().findings(parameters, used_prior)
        if self.count == self.size:
            return found
        if caution := self.table.unequal_scales("ICA with fewer sources than columns"):
            found.append(note(f"{caution} `noise=True` does not depend on the units."))
        if self._axes[0][self.count :].mean() < self.noise_floor:
            text = (
                f"The rows span only {self.count} dimensions. The sources are sound, but "
                "`noise_variance`, the likelihood's value and the BIC mean nothing."
            )
            found.append(note(text) if used_prior else problem(text))
        return found
