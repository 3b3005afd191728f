"""The mixture's kernels, put together for inference and queries."""

from collections.abc import Collection, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator

from pplatent._families.family import Objective
from pplatent._families.mixture import findings, soundness
from pplatent._families.mixture.collapse import collapsed_columns
from pplatent._families.mixture.definition import MixtureDefinition
from pplatent._families.mixture.expected import Coordinates, Density, Maximiser, expect
from pplatent._families.mixture.gibbs import Sweep, draw_latents
from pplatent._families.mixture.label_posterior import LabelPosterior
from pplatent._families.mixture.passes import Mixture
from pplatent._families.mixture.prior import Prior, kernel_prior
from pplatent._families.mixture.rows import RowQueries
from pplatent._families.mixture.shared import shared_draw, shared_expect
from pplatent._families.mixture.starts import Starts
from pplatent._families.mixture.variational import MixtureApproximation
from pplatent._findings import Finding, size_findings
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors, average, evenly_thinned, in_batches
from pplatent._numerics.callbacks import Function, Transition
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._optimise.climb import Ascent
from pplatent._optimise.search import Landscape
from pplatent._tables.coreset import coreset
from pplatent._tables.table import COMPONENT, OBS, Table
from pplatent._tables.tiles import Tiles

_COLLAPSED_VARIANCE = 1e-12


class GaussianMixtureFamily(MixtureDefinition):
    collapse = (
        "components shrink onto too few rows, where the likelihood has no maximum. Outliers, "
        "repeated values, collinear columns and too many components cause this. Use "
        'fit(model, "map") or `sample`, whose priors prevent it, or simplify the model'
    )

    @cached_property
    def _tiles(self) -> Tiles:
        return Tiles.of(self.table, self.table.informative)

    def _prior_for(self, mixture: Mixture, objective: Objective) -> Prior:
        inverses = mixture.gaussians.precision
        return kernel_prior(self.shape, self.prior, objective, self._unit, inverses)

    # Inference

    @property
    def pass_cost(self) -> float:
        return float((len(self._tiles.source) + 100) * self.n_parameters)

    def _pass(self, mixture: Mixture) -> Function:
        return Function.bind(expect, mixture)

    def collapsed_columns(self, points: Iterable[Floats]) -> Ints:
        return collapsed_columns(self.shape, self.table.summary.sd, points)

    def landscape(self, objective: Objective) -> Landscape:
        if objective is Objective.POSTERIOR and (self.prior["weights"]["a"] < 1).any():
            raise ValueError(
                "A Dirichlet prior with `a` below 1 is infinite at a weight of zero, so the "
                'posterior has no mode. Use `sample` or fit(model, "vb"), or raise `a` to 1.'
            )
        return self._landscape(objective, self.table, self._tiles)

    def _landscape(self, objective: Objective, table: Table, tiles: Tiles) -> Landscape:
        shape, unit, floor = self.shape, self._unit, None
        if objective is Objective.LIKELIHOOD:
            resolution = 4 * np.spacing(np.abs(self.table.summary.mean))
            floor = _COLLAPSED_VARIANCE * self._within + resolution**2
        mixture = Mixture.of(shape, tiles, floor)
        maximiser = Maximiser(
            mixture, self._pass(mixture), self._prior_for(mixture, objective), np.zeros(len(unit))
        )
        squares = np.outer(unit, unit) if shape.dense else unit[: shape.blocks[1]] ** 2
        units = {"weights": np.ones(1), "means": unit, "covariances": squares}

        is_map = objective is Objective.POSTERIOR
        has_spurious_maxima = floor is not None or (is_map and self._learns_scale)

        def is_sound(parameters: Floats) -> bool:
            return floor is None or not soundness.has_collapsed(shape, parameters, self._n_rows)

        def is_spurious(parameters: Floats) -> bool:
            # On a sample of the table, it is the sampled rows that chance can line up.
            n_rows = self._n_unlike_rows if table is self.table else len(tiles.source)
            return has_spurious_maxima and bool(soundness.spurious(shape, parameters, n_rows))

        def miniature(rng: Generator) -> tuple[Landscape, float] | None:
            if (sample := coreset(table, self.n_parameters, rng)) is None:
                return None
            return self._landscape(objective, sample[0], Tiles.of(sample[0])), sample[1]

        starts = Starts(shape, table, tiles, self._within)
        return Landscape(
            Ascent(Function.bind(Maximiser.step, maximiser), self.layout.join(units)),
            starts.fresh,
            self.signature,
            len(tiles.source) * (self.n_parameters + 10 * shape.n_components),
            starts.moves,
            is_sound,
            miniature,
            is_spurious=is_spurious,
        )

    @property
    def _learns_scale(self) -> bool:
        """Such a prior lets a component be as thin as its rows, even if chance lined them up."""
        return "hyper_df" in self.prior["covariances"]

    @cached_property
    def _n_rows(self) -> float:
        """How many rows there are to support a covariance, whatever the weights sum to."""
        return max(self.table.total_weight, float(len(self._tiles.source)))

    @cached_property
    def _n_unlike_rows(self) -> float:
        return self._n_rows * soundness.distinct_share(self._tiles)

    def approximation(self) -> MixtureApproximation:
        return MixtureApproximation(self, Mixture.of(self.shape, self._tiles), self._unit)

    def _coordinates(self) -> Coordinates:
        return Coordinates(Mixture.of(self.shape, self._tiles), self.table.summary.mean, self._unit)

    def density(self, gradient: bool = True) -> Function:
        coordinates = self._coordinates()
        density = Density(
            coordinates.mixture,
            Function.bind(Coordinates.constrain, coordinates),
            shared_expect(self.shape, coordinates.mixture) or self._pass(coordinates.mixture),
            self._prior_for(coordinates.mixture, Objective.UNCONSTRAINED),
            self._unit,
        )
        return Function.bind(Density.with_gradient, density)

    @property
    def gibbs_obstacle(self) -> str | None:
        weights = self.table.row_weights
        if weights is None or (weights[self.table.informative] % 1 == 0).all():
            return None
        return "a row of fractional weight has no label to draw"

    def sweep(self, names: Collection[str], update: Overrelaxation) -> Transition:
        mixture = Mixture.of(self.shape, self._tiles)
        mixture.parameters[:] = np.nan
        exchange = len(names) == len(self.parameters) and not self.prior_is_symmetric
        sweep = Sweep(
            mixture,
            shared_draw(self.shape, mixture) or Transition.bind(draw_latents, mixture),
            update,
            self._prior_for(mixture, Objective.POSTERIOR),
            self._prior_for(mixture, Objective.UNCONSTRAINED),
            update_weights="weights" in names,
            update_means="means" in names,
            update_covariances="covariances" in names,
            slots=self._component_slots() if exchange else np.zeros((0, 0), np.int64),
            noise=np.zeros(self.shape.n_features),
            concentration=np.zeros(self.shape.n_components),
        )
        return Transition.bind(Sweep.run, sweep)

    def _component_slots(self) -> Ints:
        own = [name for name, parameter in self.parameters.items() if COMPONENT in parameter.dims]
        count = self.shape.n_components
        return np.hstack([self.layout.indices([name]).reshape(count, -1) for name in own])

    def draw_explicit_latents(self, parameters: Vectors, rng: Generator) -> Ints:
        n_rows, count = len(self.table.values), self.shape.n_components
        labels, done = np.empty((len(parameters), n_rows), np.int64), 0
        for batch in in_batches(self._own_membership, parameters, n_rows * count, False):
            membership = batch.reshape(len(batch), n_rows, count)
            weights = parameters[done : done + len(batch)][:, None, :count]
            membership[:, ~self.table.informative] = weights
            labels[done : done + len(batch)] = _choose(membership, rng)
            done += len(batch)
        return labels

    # Queries

    @cached_property
    def _all_tiles(self) -> Tiles:
        if self.table.row_weights is None and self.table.informative.all():
            return self._tiles
        return Tiles.of(Table(self.table.values, self.table.columns))

    def _query(self, entry: Any, first_gap: Ints | None = None) -> Function:
        first_gap = np.zeros(0, np.int64) if first_gap is None else first_gap
        return Function.bind(entry, RowQueries(Mixture.of(self.shape, self._all_tiles), first_gap))

    def row_log_density(self) -> Function:
        return self._query(RowQueries.log_density)

    def membership(self) -> Function:
        return self._query(RowQueries.membership)

    @cached_property
    def _own_membership(self) -> Function:
        return self.membership()

    def cell_mixtures(self, denoised: bool) -> tuple[Function, int]:
        if denoised:
            raise ValueError(
                "A mixture does not split a row into signal and noise. Use `impute` for missing "
                "cells, or `latents` for each row's components."
            )
        gaps = self.table.gaps_by_row.astype(np.int64)
        return self._query(RowQueries.gaps, np.cumsum(gaps) - gaps), self.shape.n_components

    def latents(self, parameters: Vectors, progressbar: bool) -> xr.Dataset:
        n_rows, count = len(self.table.values), self.shape.n_components
        membership = average(self.membership(), parameters, n_rows * count, progressbar)
        return xr.Dataset(
            {"membership": ((OBS, COMPONENT), membership.reshape(n_rows, count))},
            {OBS: self.table.row_labels, COMPONENT: np.arange(count)},
        )

    def latent_posterior(self) -> partial[LabelPosterior]:
        return partial(LabelPosterior, self.table, self.shape)

    def simulate(self, parameters: Vectors, chosen: Ints, rng: Generator) -> Floats:
        weights, means, blocks = self.shape.split(parameters[:])
        labels = _choose(weights[chosen], rng)
        noise = rng.standard_normal((len(chosen), self.shape.n_features))
        block = chosen, labels % blocks.shape[1]
        if not self.shape.dense:
            return means[chosen, labels] + np.sqrt(blocks)[block] * noise
        roots, rows = np.linalg.cholesky(blocks), means[chosen, labels]
        for d, column in enumerate(noise.T):  # a column at a time, to hold no matrix for each row
            rows += roots[..., d][block] * column[:, None]
        return rows

    def findings(self, parameters: Vectors, used_prior: bool) -> list[Finding]:
        parameters = evenly_thinned(parameters, 200)
        if self.is_sparse and used_prior:
            found = size_findings(self.effective_sizes(parameters), self.shape.n_components)
        else:
            found = findings.empty_components(self, parameters, self.membership)
        found += findings.unequal_columns(self) + findings.coincident_components(self, parameters)
        if not used_prior or (len(parameters) == 1 and self._learns_scale):
            found += soundness.findings(self.shape, parameters[0], self._n_unlike_rows)
        return found + findings.collinear_columns(self) if used_prior else found


def _choose(probabilities: Floats, rng: Generator) -> Ints:
    """One categorical draw along the last axis."""
    uniforms = rng.random((*probabilities.shape[:-1], 1))
    labels: Ints = (probabilities[..., :-1].cumsum(axis=-1) <= uniforms).sum(axis=-1)
    return labels
