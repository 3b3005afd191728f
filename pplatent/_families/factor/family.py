"""The factor models' kernels, put together for inference and queries."""

from collections.abc import Collection, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator

from pplatent._blocks.parameter import Goal
from pplatent._blocks.priors.relevance import Relevance
from pplatent._data.table import Table
from pplatent._families.factor import findings
from pplatent._families.factor.definition import FactorDefinition
from pplatent._families.factor.distribution import PPCA, FactorAnalysis
from pplatent._families.factor.exchanges import MOST_COLUMNS, anchored, exchanges
from pplatent._families.factor.expansion import Expansion
from pplatent._families.factor.expected import Gradient, Maximiser
from pplatent._families.factor.gibbs import Sweep
from pplatent._families.factor.latents import Latents
from pplatent._families.factor.passes import Statistics
from pplatent._families.factor.prior import Prior, flat_prior, kernel_prior
from pplatent._families.factor.queries import RowQueries, WithBases
from pplatent._families.factor.regression import Regression
from pplatent._families.factor.rows import Rows
from pplatent._families.factor.score_posterior import ScorePosterior
from pplatent._families.factor.scores import Scores
from pplatent._families.factor.stored import Factors
from pplatent._families.factor.ungrouped import RowScores, entered
from pplatent._families.factor.uniqueness import Uniqueness
from pplatent._families.factor.variational import FactorApproximation
from pplatent._families.factor.variational_scales import ScaledApproximation
from pplatent._findings import Finding, note, size_findings
from pplatent._model.capabilities import ExactLatents, MeanField, Sweeping, SweepTraits, Tails
from pplatent._model.density import posterior
from pplatent._model.loadings import WithLoadings
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors, average, batches, evenly_thinned
from pplatent._numerics.callbacks import Function, Terms, Transition
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._numerics.surprise import log_distance_tail
from pplatent._optimise.quasi_newton import Slope
from pplatent._optimise.search import Objective
from pplatent._optimise.squarem import Ascent

# The least noise variance of a likelihood's maximum, as a share of the variance.
_HEYWOOD_FLOOR, _COLLAPSED_NOISE = 1e-7, 1e-13
_WORK_FOR_STARTS = 4e6
# The standard error of a log noise variance, beyond which zero is under ten errors away.
_LOOSE_LOG_NOISE = 0.1


class FactorFamily(FactorDefinition, Sweeping, MeanField, ExactLatents, WithLoadings, Tails):
    def _prior(self, goal: Goal | None = None) -> Prior:
        return kernel_prior(self._rows, self.parameters["noise_variance"], self.prior, goal)

    def _relevance(self, statistics: Statistics, polar: bool = False) -> Relevance:
        return Relevance.of(
            statistics.scores.coefficients, self.unit, self.prior["loadings"], polar
        )

    # Inference

    @property
    def pass_cost(self) -> float:
        rows, count = self._rows, self.count
        by_group = len(rows.counts) * count * (rows.values.shape[1] + count) * count
        return float(3 * (rows.values.size + 40 * len(rows.values)) * count + by_group + 3000)

    def _statistics(self) -> Statistics:
        return Statistics.of(Scores.of(self._rows, self.count, self.isotropic))

    def _pass(self, statistics: Statistics) -> Function:
        return Function.bind(Statistics.expect, statistics)

    def likelihood(self, gradient: bool) -> Function:
        statistics = self._statistics()
        if not gradient:
            return self._pass(statistics)
        flat = flat_prior(self._rows, self.count, self.width)
        return Function.bind(Gradient.run, Gradient(statistics, self._pass(statistics), flat))

    def objective(self, goal: Goal) -> Objective:
        """Plain EM crawls on weak factors, so each step also expands the parameters.

        The `slope` lets L-BFGS finish a slow climb. On complete data, the first start is already
        the maximum of probabilistic PCA's likelihood.
        """
        statistics, unit = self._statistics(), self.unit
        prior, penalty = self._prior(goal), self.penalty(goal)
        relevance = self._relevance(statistics, self.parameters["loadings"].polar_mode)
        floor, closed_form = 0.0, self.isotropic and not self._rows.has_gaps.any()
        if goal is Goal.LIKELIHOOD:
            floor = _COLLAPSED_NOISE if self.isotropic else _HEYWOOD_FLOOR
            relevance = Relevance.of(statistics.scores.coefficients, unit, None)
        maximiser = Maximiser(
            self._pass(statistics),
            Regression.of(statistics, prior, relevance, loadings=True, intercept=True),
            Expansion.of(statistics, prior, relevance, intercept=True, sampling=False),
            penalty,
            floor,
        )
        step = Function.bind(Maximiser.step, maximiser)
        variances = (unit[0] if self.isotropic else unit) ** 2
        units = self.layout.join(
            {"intercept": unit, "loadings": unit[:, None], "noise_variance": variances}
        )
        lowest = np.where(np.arange(len(units)) < len(units) - self.width, -np.inf, floor * units)
        most = 24 if goal is Goal.LIKELIHOOD or not self.prior_is_symmetric else 6
        n_starts = int(np.clip(_WORK_FOR_STARTS / self.pass_cost, 1 if self.isotropic else 2, most))
        return Objective(
            Ascent(step, units),
            self._starts,
            self.signature,
            self.pass_cost,
            self._moves_from,
            default_starts=1 if closed_form and self.prior_is_symmetric else n_starts,
            slope=Slope(
                posterior(self.likelihood(True), penalty),
                units / self._rows.counts.sum() ** 0.5,
                lowest,
            ),
        )

    def has_long_tail(self, variances: dict[str, Floats]) -> bool:
        """The default prior lets a loosely measured noise variance wander down to zero."""
        loose = np.max(variances.get("noise_variance", 0)) > _LOOSE_LOG_NOISE**2
        return bool(loose and self.width > 1 and "sigma" in self.prior["noise_variance"])

    def _starts(self, rng: Generator) -> Iterator[Floats]:
        """Probabilistic PCA's closed form, then anchored factors and random ones in turn."""
        axes, unit = self.axes, self.unit
        # A factor of exactly zero would stay so, and has no identified coordinates.
        loadings = np.where(axes.loadings.any(axis=0), axes.loadings, 1e-7 * axes.directions)
        noise = np.full(self.width, max(axes.residual, 1e-15))
        if not self.isotropic:
            noise = np.maximum(1 - (loadings**2).sum(axis=1), 0.05)
        spread = np.sqrt(axes.variances.mean() / len(unit))

        def start(loadings: Floats, noise: Floats) -> Floats:
            parts = self._rows.centre, unit[:, None] * loadings, unit[: self.width] ** 2 * noise
            return np.concatenate([part.ravel() for part in parts])

        yield start(loadings, noise)
        anchors = anchored(self._rows, len(unit), self.count, rng)
        while True:
            if not self.isotropic and len(unit) <= MOST_COLUMNS:
                yield start(*next(anchors))
            loadings = 0.7 * axes.loadings + spread * rng.standard_normal(loadings.shape)
            noise = rng.uniform(0.02, 1, self.width) * (axes.variances[-1] if self.isotropic else 1)
            yield start(loadings, noise)

    def _moves_from(self, parameters: Floats, rng: Generator) -> Iterator[Floats]:
        rows, unit = self._rows, self.unit
        if self.isotropic or len(unit) > MOST_COLUMNS:
            return
        intercept, loadings, noise = self.layout.split(parameters).values()
        scaled = (intercept - rows.centre) / unit, loadings / unit[:, None], noise / unit**2
        for loadings, noise in exchanges(rows, *scaled):
            yield np.r_[intercept, (unit[:, None] * loadings).ravel(), unit**2 * noise]

    def approximation(self) -> FactorApproximation:
        kind = ScaledApproximation if self.learns_scales else FactorApproximation
        return kind(self, self._statistics(), self._prior())

    def log_likelihoods(self, parameters: Vectors) -> Floats:
        return Function.bind(Statistics.expect, self._statistics()).map(parameters[:], 0)[0]

    @property
    def sweep_traits(self) -> SweepTraits:
        zeros = self._rows.zeros
        is_exact = ((zeros > self.count - 1) | ((zeros >= 0) & (zeros % 1 == 0))).all()
        reason = "rows whose weights are fractional and few have no factors to draw"
        return SweepTraits(
            None if is_exact else reason, returns_likelihood=True, overrelaxes_latents=True
        )

    def sweep(self, names: Collection[str], update: Overrelaxation) -> Transition:
        statistics, prior = self._statistics(), self._prior()
        relevance = self._relevance(statistics)
        sweep = Sweep(
            Latents.of(statistics),
            Regression.of(statistics, prior, relevance, "loadings" in names, "intercept" in names),
            Expansion.of(statistics, prior, relevance, "intercept" in names, sampling=True),
            Uniqueness.of(statistics.scores, prior),
            update,
            Overrelaxation(0.0),
            update_noise="noise_variance" in names,
            turns=not self.prior_is_symmetric,
            known=np.full(self.layout.size, np.nan),
        )
        return Transition.bind(Sweep.run, sweep)

    def draw_explicit_latents(self, parameters: Vectors, rng: Generator) -> Floats:
        scores = rng.standard_normal((len(parameters), len(self.table.values), self.count))
        left_out = ~self.table.informative
        for s, drawn in enumerate(scores):
            from_prior = drawn[left_out]
            self._shifted(parameters[s], drawn.reshape(-1))
            drawn[left_out] = from_prior
        return scores

    # Queries

    @cached_property
    def _each_row(self) -> Rows:
        return Rows.one_for_each(self.table)

    @cached_property
    def _shifted(self) -> Function:
        return self._query(RowQueries.shifted)

    def _query(self, entry: Any, denoised: bool = False) -> Function:
        size, gaps = len(self.table.columns), self.table.gaps_by_row
        cells = np.full(len(gaps), size) if denoised else gaps.astype(np.int64)
        scores = Scores.of(self._each_row, self.count, self.isotropic)
        own = Terms.of([])
        if entry is RowQueries.log_density:
            own = entered(scores, lambda: RowScores.of(scores), "log_density", len(gaps))
        return Function.bind(
            entry, RowQueries(scores, np.cumsum(cells) - cells, denoised, np.zeros(size), own)
        )

    def row_log_density(self) -> Function:
        return self._query(RowQueries.log_density)

    def cell_mixtures(self, denoised: bool) -> tuple[Function, int]:
        return self._query(RowQueries.cells, denoised), 1

    def latents(self, parameters: Vectors, progressbar: bool) -> xr.Dataset:
        shape, draws = (len(self.table.values), self.count, 2), WithBases(parameters, self.layout)
        moments = average(self._query(RowQueries.moments), draws, int(np.prod(shape)), progressbar)
        mean, square = np.moveaxis(moments.reshape(shape), -1, 0)
        summary = self.latent_summary(mean, square - mean**2)
        return summary.assign_attrs(axes="pattern" if draws.is_oblique else "loadings")

    def latent_posterior(self) -> partial[ScorePosterior]:
        return partial(ScorePosterior, self.table)

    def simulate(self, parameters: Vectors, chosen: Ints, rng: Generator) -> Floats:
        rows = rng.standard_normal((len(chosen), len(self.table.columns)))
        scores = rng.standard_normal((len(chosen), self.count, 1))
        for span in batches(len(chosen), self.layout.size):
            intercept, loadings, noise = self.layout.split(parameters[chosen[span]]).values()
            rows[span] *= np.sqrt(noise).reshape(-1, self.width)
            rows[span] += intercept + (loadings @ scores[span])[..., 0]
        return rows

    def complete(self, parameters: Floats, rng: Generator) -> Iterator[Floats]:
        for vector in parameters:
            intercept, loadings, noise = self.layout.split(vector).values()
            (scores,) = self.draw_explicit_latents(vector[None], rng)
            yield rng.normal(intercept + scores @ loadings.T, np.sqrt(noise))

    def log_tails(self, parameters: Floats) -> Floats:
        """A row's squared distance is twice the fall in log density from the centre."""
        table, centred = self.table, parameters.copy()
        self.layout.split(centred)["intercept"][:] = 0
        centres = self.with_table(Table(0 * table.values, table.columns))
        peaks = centres.row_log_density().map(centred, len(table.values))[1]
        falls = peaks - self.row_log_density().map(parameters, len(table.values))[1]
        return log_distance_tail(2 * falls, len(table.columns) - table.gaps_by_row)

    def cell_surprises(self, parameters: Floats) -> Floats:
        """Given its row, a cell's residual has the noise's variance less that of the signal."""
        values, signals, total = self.table.values, self.cell_mixtures(True)[0], np.zeros(())
        for vector in parameters:
            _, mean, variance = signals.map(vector, 3 * values.size)[1].reshape(-1, 3).T
            noise = self.layout.split(vector)["noise_variance"]
            left = np.maximum(noise - variance.reshape(values.shape), 1e-12 * noise)
            total = total + (values - mean.reshape(values.shape)) ** 2 / left
        return total / (2 * len(parameters))

    def findings(self, parameters: Vectors, used_prior: bool) -> list[Finding]:
        draws = self.layout.split(evenly_thinned(parameters, 50))
        if self.is_sparse and used_prior:
            found = size_findings(self.effective_sizes(evenly_thinned(parameters, 200)), self.count)
        else:
            found = findings.too_many_factors(self) + findings.weak_factors(self, draws)
        found += findings.barely_observed(self) if self.table.gaps_by_row.any() else []
        if self.isotropic and (caution := self.table.unequal_scales("probabilistic PCA")):
            found.append(note(caution))
        found += findings.few_levels(self)
        check = findings.exact_dependence if used_prior else findings.heywood_cases
        return found + check(self, draws)

    def stored_loadings(self, result: xr.DataTree, group: Any = None) -> Factors:
        return Factors(result, self, group)


class PPCAFamily(FactorFamily):
    name = "ppca"
    isotropic = True
    distribution = PPCA
    collapse = (
        "the data lie exactly in that many dimensions, so the likelihood has no maximum. Lower "
        '`n_components`, or use `pca`, fit(model, "map") or `sample`'
    )


class FactorAnalysisFamily(FactorFamily):
    name = "factor_analysis"
    isotropic = False
    distribution = FactorAnalysis
    collapse = 'the columns are too nearly collinear. Drop some, or use fit(model, "map")'
