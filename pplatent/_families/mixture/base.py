"""What every mixture does, whichever emissions its columns have."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._blocks.cells import draws_for, predicted
from pplatent._blocks.dirichlet import DirichletUpdates
from pplatent._blocks.parameter import Goal
from pplatent._data.table import COMPONENT, OBS
from pplatent._data.tiles import Tiles
from pplatent._families.mixture import findings
from pplatent._families.mixture.collapsed import Collapsed
from pplatent._families.mixture.components import ComponentFamily
from pplatent._families.mixture.emissions.emission import Emission, imputed, simulated_rows
from pplatent._families.mixture.emissions.gaussian import GaussianEmission
from pplatent._families.mixture.emissions.logit import COEFFICIENTS, MembershipLogit
from pplatent._families.mixture.expected import Gradient, expect
from pplatent._families.mixture.gibbs import draw_latents
from pplatent._families.mixture.labels import LABELS, Permutations
from pplatent._families.mixture.passes import Mixture
from pplatent._families.mixture.rows import RowQueries
from pplatent._families.mixture.shared import shared_draw, shared_expect
from pplatent._findings import Finding, size_findings
from pplatent._jit.structs import Struct
from pplatent._model.capabilities import MeanField, Sparse, SweepTraits
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors, average, evenly_thinned, in_batches
from pplatent._numerics.callbacks import Function, Transition
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._numerics.resampling import choose

_ROWS_IN_USE = 2


class MixtureBase(ComponentFamily, MeanField, Sparse):
    latent_name = LABELS
    latent_dims = (OBS,)

    @property
    def logit(self) -> MembershipLogit | None:
        """What takes the weights' place, if there are covariates."""
        last = self.emissions[-1]
        return last if isinstance(last, MembershipLogit) else None

    def sizes(self, parameters: Floats) -> Floats:
        return self._sizes(self.layout.split(parameters), False)

    def _sizes(self, draws: Draws, is_rough: bool = True) -> Floats:
        if self.logit is None:
            return draws["weights"]
        return self.logit.sizes(draws[COEFFICIENTS], is_rough)

    # The model

    def check(self) -> None:
        super().check()
        self._check_explicit_weights()

    @property
    def label_dims(self) -> dict[str, tuple[str, ...]]:
        return {} if self.logit else {"weights": (COMPONENT,)}

    @property
    def is_sparse(self) -> bool:
        return "weights" in self.given_prior and bool((self.prior["weights"]["a"] < 0.5).all())

    @property
    def symmetry(self) -> Permutations:
        least = self._least_weight if self.is_sparse else 0.0
        return Permutations(self.emissions, self._sizes, least)

    @property
    def _least_weight(self) -> float:
        return _ROWS_IN_USE / self.table.total_weight

    def effective_sizes(self, parameters: Floats) -> Ints:
        return np.count_nonzero(self.sizes(parameters) >= self._least_weight, axis=-1)

    # Inference

    def workspace(self, goal: Goal | None = None) -> Mixture:
        return Mixture.of(self.emissions, self._tiles, goal)

    def _pass(self, mixture: Mixture) -> Function:
        return Function.bind(expect, mixture)

    def _drawing_pass(self, mixture: Mixture) -> Transition:
        return shared_draw(self.emissions, mixture) or Transition.bind(draw_latents, mixture)

    def _gradient(self, mixture: Mixture) -> Function:
        return Function.bind(Gradient.run, Gradient(mixture, self._pass(mixture)))

    def _label_updates(
        self, mixture: Mixture, goal: Goal | None, names: Collection[str], update: Overrelaxation
    ) -> list[Struct]:
        if "weights" not in names:
            return []
        views, a = (mixture.weights, mixture.counts), self.prior["weights"]["a"]
        return [DirichletUpdates.of(*views, a, [self.count], goal, update)]

    def likelihood(self, gradient: bool) -> Function:
        mixture = self.workspace()
        for emission, part in zip(self.emissions, mixture.parts, strict=True):
            emission.for_gradient_alone(part)
        value = shared_expect(self.emissions, mixture) or self._pass(mixture)
        return Function.bind(Gradient.run, Gradient(mixture, value)) if gradient else value

    @property
    def sweep_traits(self) -> SweepTraits:
        weights = self.table.row_weights
        if weights is None or (weights[self.table.informative] % 1 == 0).all():
            return super().sweep_traits
        return SweepTraits(
            "a row of fractional weight has no label to draw", returns_likelihood=True
        )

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
        return Function.bind(entry, RowQueries.of(mixture, self.emissions, emission, n_parts))

    def row_log_density(self) -> Function:
        return self._query(RowQueries.log_density)

    def membership(self) -> Function:
        return self._query(RowQueries.membership)

    def gap_mixtures(self, emission: int, n_parts: int) -> Function:
        """parameters -> the Gaussian mixture (cells, M, 3) of an emission's missing cells."""
        return self._query(RowQueries.gaps, emission, n_parts)

    def _imputed(self, parameters: Vectors, tail: float, progressbar: bool) -> xr.Dataset:
        draws = draws_for(parameters, int(self.table.gaps_by_row.sum()))
        filled, more = imputed(self.emissions, _Fitted(self, draws, progressbar), tail)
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
