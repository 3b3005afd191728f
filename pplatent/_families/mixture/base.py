"""What every mixture does, whichever emissions its columns have."""

import math
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import entr

from pplatent._blocks.cells import draws_for, predicted
from pplatent._blocks.dirichlet import DirichletUpdates, infinite_prior
from pplatent._blocks.parameter import Goal, Hyperparameters, Parameter
from pplatent._blocks.transforms.simplex import Simplex
from pplatent._data.table import COMPONENT, OBS, Table
from pplatent._data.tiles import Tiles
from pplatent._families.mixture import findings
from pplatent._families.mixture.collapsed import Collapsed
from pplatent._families.mixture.emissions.emission import Emission, simulated_rows
from pplatent._families.mixture.emissions.gaussian import GaussianEmission
from pplatent._families.mixture.emissions.logit import COEFFICIENTS, MembershipLogit
from pplatent._families.mixture.expected import Gradient, Maximiser, expect
from pplatent._families.mixture.gibbs import Sweep, draw_latents
from pplatent._families.mixture.labels import LABELS, Permutations
from pplatent._families.mixture.passes import Mixture
from pplatent._families.mixture.queries import MixtureQueries
from pplatent._families.mixture.rows import RowQueries
from pplatent._families.mixture.shared import shared_draw, shared_expect
from pplatent._findings import Finding, size_findings
from pplatent._jit.structs import Struct
from pplatent._model.capabilities import Classifying, Degenerate, Sparse, Sweeping, SweepTraits
from pplatent._model.density import prior_terms
from pplatent._model.family import Draws
from pplatent._model.symmetry import Symmetric, Symmetry
from pplatent._numerics.arrays import Bools, Floats, Ints
from pplatent._numerics.averaging import Vectors, average, evenly_thinned, in_batches
from pplatent._numerics.callbacks import Function, Schedule, Terms, Transition
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._numerics.resampling import choose
from pplatent._optimise.squarem import Ascent

_ROWS_IN_USE = 2


class MixtureBase(MixtureQueries, Symmetric, Sparse, Degenerate, Classifying, Sweeping):
    latent_name = LABELS
    latent_dims = (OBS,)
    collapse = (
        "components shrink onto too few rows, where the likelihood has no maximum. Outliers, "
        "repeated values, collinear columns and too many components cause this. Use "
        'fit(model, "map") or `sample`, whose priors prevent it, or simplify the model'
    )

    @cached_property
    @abstractmethod
    def emissions(self) -> Sequence[Emission]: ...

    @property
    def count(self) -> int:
        return int(self.options["n_components"])

    @property
    def logit(self) -> MembershipLogit | None:
        """What takes the weights' place, if there are covariates."""
        last = self.emissions[-1]
        return last if isinstance(last, MembershipLogit) else None

    def sizes(self, parameters: Floats) -> Floats:
        """The components' shares of all rows (S, K), under each parameter vector (S, P)."""
        return self._sizes(self.layout.split(parameters), False)

    def _sizes(self, draws: Draws, is_rough: bool = True) -> Floats:
        if self.logit is None:
            return draws["weights"]
        return self.logit.sizes(draws[COEFFICIENTS], is_rough)

    # The model

    def check(self) -> None:
        for emission in self.emissions:
            emission.check()
        self._check_explicit_weights()

    @property
    def coords(self) -> dict[str, NDArray[Any]]:
        own = {dim: labels for e in self.emissions for dim, labels in e.coords.items()}
        return super().coords | own

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        weights = Parameter((COMPONENT,), (self.count,), pm.Dirichlet, Simplex([self.count]))
        own = {name: part for e in self.emissions for name, part in e.parameters.items()}
        return own if self.logit else {"weights": weights} | own

    @cached_property
    def default_prior(self) -> Hyperparameters:
        own = {name: numbers for e in self.emissions for name, numbers in e.default_prior.items()}
        return own if self.logit else {"weights": {"a": np.ones(self.count)}} | own

    @property
    def has_one_scale(self) -> bool:
        return self.options["covariance_type"] == "spherical"

    @property
    def is_sparse(self) -> bool:
        return "weights" in self.given_prior and bool((self.prior["weights"]["a"] < 0.5).all())

    @property
    def symmetry(self) -> Permutations:
        least = self._least_weight if self.is_sparse else 0.0
        return Permutations(self.emissions, self._sizes, least)

    def prior_respects(self, symmetry: Symmetry) -> bool:
        return all(
            (value == value[0]).all()
            for name, parameter in self.parameters.items()
            if COMPONENT in parameter.dims
            for value in self.prior[name].values()
            if value.ndim
        )

    @property
    def _least_weight(self) -> float:
        return _ROWS_IN_USE / self.table.total_weight

    def effective_sizes(self, parameters: Floats) -> Ints:
        return np.count_nonzero(self.sizes(parameters) >= self._least_weight, axis=-1)

    # Inference

    def _tiles_of(self, table: Table, keep: Bools | bool) -> list[Tiles]:
        return [emission.tiles(table, keep) for emission in self.emissions]

    @cached_property
    def _tiles(self) -> list[Tiles]:
        return self._tiles_of(self.table, self.table.informative)

    def workspace(self, goal: Goal | None = None) -> Mixture:
        return Mixture.of(self.emissions, self._tiles, goal)

    @property
    def pass_cost(self) -> float:
        return float((len(self._tiles[0].source) + 100) * self.n_parameters)

    @property
    def evaluation_cost(self) -> float:
        n_rows = len(self._tiles[0].source)
        return sum(emission.cost(n_rows) for emission in self.emissions)

    def _pass(self, mixture: Mixture) -> Function:
        return Function.bind(expect, mixture)

    def likelihood(self, gradient: bool) -> Function:
        mixture = self.workspace()
        for emission, part in zip(self.emissions, mixture.parts, strict=True):
            emission.for_gradient_alone(part)
        value = shared_expect(self.emissions, mixture) or self._pass(mixture)
        return Function.bind(Gradient.run, Gradient(mixture, value)) if gradient else value

    def _updates(
        self, mixture: Mixture, goal: Goal | None, names: Collection[str], update: Overrelaxation
    ) -> list[Any]:
        updates: list[Struct] = []
        if "weights" in names:
            views, a = (mixture.weights, mixture.counts), self.prior["weights"]["a"]
            updates.append(DirichletUpdates.of(*views, a, [self.count], goal, update))
        for emission, part in zip(self.emissions, mixture.parts, strict=True):
            updates += emission.updates(part, mixture.counts, self.prior, goal, names, update)
        return updates

    def _maximiser(self, mixture: Mixture, goal: Goal) -> Maximiser:
        if goal is Goal.POSTERIOR and (name := infinite_prior(self.prior)):
            raise ValueError(
                f"The Dirichlet prior of {name!r} has an `a` below 1, and so is infinite at zero: "
                'the posterior has no mode. Use `sample` or fit(model, "vb"), or raise `a` to 1.'
            )
        updates = self._updates(mixture, goal, self.parameters, Overrelaxation(0.0))
        steps = Terms.of([(block, "maximise", slice(0, 0)) for block in updates])
        return Maximiser(mixture, self._pass(mixture), steps, self.penalty(goal))

    def _ascent(self, mixture: Mixture, goal: Goal) -> Ascent:
        units = {name: unit for e in self.emissions for name, unit in e.units.items()}
        step = Function.bind(Maximiser.step, self._maximiser(mixture, goal))
        return Ascent(step, self.layout.join(units | {"weights": np.ones(1)}))

    @cached_property
    def _n_rows(self) -> float:
        """How many rows there are to support a component, whatever the weights sum to."""
        return max(self.table.total_weight, float(len(self._tiles[0].source)))

    @property
    def sweep_traits(self) -> SweepTraits:
        weights = self.table.row_weights
        if weights is None or (weights[self.table.informative] % 1 == 0).all():
            return SweepTraits(returns_likelihood=True)
        return SweepTraits(
            "a row of fractional weight has no label to draw", returns_likelihood=True
        )

    def sweep(self, names: Collection[str], update: Overrelaxation) -> Transition:
        mixture = self.workspace()
        mixture.parameters[:] = np.nan
        exchange = len(names) == len(self.parameters) and not self.prior_is_symmetric
        updates = self._updates(mixture, None, names, update)
        sweep = Sweep(
            mixture,
            shared_draw(self.emissions, mixture) or Transition.bind(draw_latents, mixture),
            Schedule.of([Transition.bind(type(block).draw, block) for block in updates]),
            prior_terms(self.parameters, self.prior if exchange else {}, self.layout),
            self._component_slots() if exchange else np.zeros((0, 0), np.int64),
        )
        return Transition.bind(Sweep.run, sweep)

    def _can_split(self, names: Collection[str]) -> bool:
        emission, *others = self.emissions
        is_full = (
            isinstance(emission, GaussianEmission) and emission.shape.covariance_type == "full"
        )
        return (
            is_full and not others and self.count > 1 and {"weights", "covariances"} <= set(names)
        )

    def split_and_merge(
        self, names: Collection[str], users_prior: Function | None = None
    ) -> Transition | None:
        if not self._can_split(names) or self._tiles[0].weighted:
            return None
        (emission,) = self.emissions
        mixture, update = self.workspace(), Overrelaxation(0.0)
        (part,) = mixture.parts
        updates: Any = emission.updates(part, mixture.counts, self.prior, None, names, update)[0]
        masses = part.weighted if emission.has_latents else None
        own = None if "means" in names else users_prior
        collapsed = Collapsed.of(mixture, updates, self.prior["weights"]["a"], masses, own)
        return Transition.bind(Collapsed.run, collapsed)

    def _component_slots(self) -> Ints:
        own = [name for name, parameter in self.parameters.items() if COMPONENT in parameter.dims]
        count = self.count
        return np.hstack([self.layout.indices([name]).reshape(count, -1) for name in own])

    def draw_explicit_latents(self, parameters: Vectors, rng: Generator) -> Ints:
        n_rows, count = len(self.table.values), self.count
        labels, done = np.empty((len(parameters), n_rows), np.int64), 0
        for batch in in_batches(self._own_membership, parameters, n_rows * count, False):
            membership = batch.reshape(len(batch), n_rows, count)
            weights = parameters[done : done + len(batch)][:, None, :count]
            membership[:, ~self.table.informative] = weights
            labels[done : done + len(batch)] = choose(membership, rng)
            done += len(batch)
        return labels

    # Queries

    @cached_property
    def _all_tiles(self) -> list[Tiles]:
        if self.table.row_weights is None and self._tiles_hold_every_row:
            return self._tiles
        return self._tiles_of(self.table.weighted(None), True)

    @property
    def _tiles_hold_every_row(self) -> bool:
        return bool(self.table.informative.all())

    def _query(self, entry: Any, emission: int = 0, n_parts: int = 0) -> Function:
        mixture = Mixture.of(self.emissions, self._all_tiles)
        table = self.emissions[emission].table if n_parts else self.table
        gaps = table.gaps_by_row.astype(np.int64) if n_parts else np.arange(0)
        cells = np.zeros((len(table.columns), n_parts, 3))
        queries = RowQueries(mixture, mixture.parts[emission], np.cumsum(gaps) - gaps, cells)
        return Function.bind(entry, queries)

    def row_log_density(self) -> Function:
        return self._query(RowQueries.log_density)

    def membership(self) -> Function:
        return self._query(RowQueries.membership)

    @cached_property
    def _own_membership(self) -> Function:
        return self.membership()

    def gap_mixtures(self, emission: int, n_parts: int) -> Function:
        """parameters -> the Gaussian mixture (cells, M, 3) of an emission's missing cells."""
        return self._query(RowQueries.gaps, emission, n_parts)

    def predict(
        self, parameters: Vectors, denoised: bool, tail: float, progressbar: bool
    ) -> xr.Dataset:
        if denoised:
            raise ValueError(
                "A mixture does not split a row into signal and noise. Use `impute` for missing "
                "cells, or `latents` for each row's components."
            )
        draws = draws_for(parameters, int(self.table.gaps_by_row.sum()))
        fitted, filled = _Fitted(self, draws, progressbar), np.empty((4, *self.table.values.shape))
        more = xr.Dataset()
        for emission in self.emissions:
            filled[..., emission.columns], own = emission.impute(fitted, tail)
            more = more.merge(own)
        return self._cell_summary(filled, len(draws)).merge(more)

    def latents(self, parameters: Vectors, progressbar: bool) -> xr.Dataset:
        n_rows, count = len(self.table.values), self.count
        membership = average(self.membership(), parameters, n_rows * count, progressbar)
        return xr.Dataset(
            {"membership": ((OBS, COMPONENT), membership.reshape(n_rows, count))},
            {OBS: self.table.row_labels, COMPONENT: np.arange(count)},
        )

    def simulate(self, parameters: Vectors, chosen: Ints, rng: Generator) -> NDArray[Any]:
        values = self.layout.split(parameters[:])
        return simulated_rows(self.emissions, values, chosen, values["weights"][chosen], rng)

    def label_entropy(self, parameters: Vectors) -> float:
        membership = self.latents(evenly_thinned(parameters, 200), False)["membership"].values
        return float((self.table.weights * self.table.informative) @ entr(membership).sum(axis=1))

    def findings(self, parameters: Vectors, used_prior: bool) -> list[Finding]:
        parameters = evenly_thinned(parameters, 200)
        if self.is_sparse and used_prior:
            found = size_findings(self.effective_sizes(parameters), self.count)
        else:
            weights = self.sizes(parameters)
            found = findings.empty_components(self.table, weights, parameters, self.membership)
        if len(parameters) == 1:
            found += findings.coincident_components(self.emissions, self.layout.split(parameters))
        return found + [own for e in self.emissions for own in e.findings(used_prior)]


@dataclass(frozen=True)
class _Fitted:
    family: MixtureBase
    parameters: Floats
    progressbar: bool

    @property
    def draws(self) -> Draws:
        return self.family.layout.split(self.parameters)

    def memberships(self, rows: Ints) -> Iterator[Floats]:
        family, shape = (
            self.family.with_table(self.family.table.take(rows)),
            (len(rows), self.family.count),
        )
        each = in_batches(family.membership(), self.parameters, math.prod(shape), self.progressbar)
        return (batch.reshape(-1, *shape) for batch in each)

    def summarise(self, emission: Emission, n_parts: int, tail: float) -> Floats:
        family, number = self.family, self.family.emissions.index(emission)

        def mixtures(rows: Ints) -> tuple[Function, int]:
            return family.with_table(family.table.take(rows)).gap_mixtures(number, n_parts), n_parts

        values = emission.table.values
        return predicted(
            values, np.isnan(values), mixtures, self.parameters, tail, self.progressbar
        )
