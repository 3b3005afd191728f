"""A model's value variables as one flat position, with a compiled density over it."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from pytensor.gradient import NullTypeGradError

from pplatent._blocks.parameter import Goal
from pplatent._jit.lanes import LANES
from pplatent._model.capabilities import Vectorised
from pplatent._model.density import Parameterisation
from pplatent._model.family import Draws
from pplatent._model.marginal import MarginalFamily
from pplatent._model.symmetry import Symmetric
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import batches
from pplatent._numerics.callbacks import Function, Maps
from pplatent._numerics.layout import Layout
from pplatent._numerics.wrapped import with_differences
from pplatent._optimise.search import Objective, Search
from pplatent._optimise.squarem import Optimiser
from pplatent._progress import Progress

_MOST_DIFFERENCED, _FEWEST_FOR_LANES = 50, 100


class Space(ABC):
    """`layout` places each free variable in the position, and `values` in the model's units."""

    layout: Layout
    values: Layout
    discrete: tuple[str, ...] = ()
    needs_python = False
    has_flat_directions = False

    @cached_property
    def has_gradient(self) -> bool:
        try:
            self.density(gradient=True)
        except (NotImplementedError, NullTypeGradError):
            return False
        return True

    def scores(self) -> Function | None:
        """The density with a gradient that is good enough to adapt by, if one is affordable."""
        if self.has_gradient:
            return self.density(gradient=True)
        if self.discrete or self.layout.size > _MOST_DIFFERENCED:
            return None
        return with_differences(self.density(gradient=False), self.layout.size)

    @abstractmethod
    def density(self, gradient: bool) -> Function:
        """position -> logp, with the gradient if asked. Each thread needs its own."""

    def density_in_lanes(self) -> Function | None:
        """`LANES` positions, end to end -> their logps, if that is far cheaper than one by one."""
        return None

    @abstractmethod
    def prior_density(self, gradient: bool) -> Function:
        """The same without the likelihood, of which a potential is part."""

    @abstractmethod
    def maps(self) -> Maps: ...

    @abstractmethod
    def climb(self, position: Floats) -> Floats:
        """The local mode above a position."""

    def to_values(self, positions: Floats) -> Draws:
        """For the calling thread only, like `to_positions` and `log_density`."""
        return self._named(self._constrain.map(positions, self.values.size)[1])

    def replace_by_values(self, rows: Floats) -> tuple[Draws, Floats]:
        """Turn positions, at the start of `rows` (S, any), into values, in place if they fit.

        Also gives their `log_jacobian_difference`.
        """
        size, excess = self.values.size, np.empty(len(rows))
        out = rows[:, :size] if rows.shape[1] >= size else np.empty((len(rows), size))
        for span in batches(len(rows), size):
            out[span] = values = self._constrain.map(rows[span, : self.layout.size], size)[1]
            excess[span] = self.log_jacobian_difference(values)
        return self._named(out), excess

    def log_jacobian_difference(self, values: Floats) -> Floats:
        """The log factor by which this space's density exceeds the model's, at values (..., V)."""
        return np.zeros(values.shape[:-1])

    def _named(self, vectors: Floats) -> Draws:
        values = self.values.split(vectors)
        return values | {name: values[name].astype(np.int64) for name in self.discrete}

    def to_positions(self, values: Draws, batch: tuple[int, ...] = ()) -> Floats:
        return self._unconstrain.map(self.values.join(values, batch), self.layout.size)[1]

    def log_density(self, positions: Floats) -> Floats:
        size, count = self.layout.size, len(positions) if positions.ndim == 2 else 0
        if count > _FEWEST_FOR_LANES and (in_lanes := self._density_in_lanes):
            padded = np.resize(positions, (-(-count // LANES), LANES * size))
            return in_lanes.map(padded, LANES)[1].ravel()[:count]
        lp = self._density.map(positions, size)[0]
        return np.where(np.isfinite(lp), lp, -np.inf)

    @property
    def _constrain(self) -> Function:
        return self._maps.constrain

    @property
    def _unconstrain(self) -> Function:
        return self._maps.unconstrain

    @cached_property
    def _maps(self) -> Maps:
        return self.maps()

    @cached_property
    def _density(self) -> Function:
        return self.density(gradient=False)

    @cached_property
    def _density_in_lanes(self) -> Function | None:
        return self.density_in_lanes()


def mode_tolerance(objective: Objective) -> float:
    """Steps that are known to crawl would stop at many points of one ridge, as if at many modes."""
    return 1e-4 if objective.slope is None else 1e-7


class FamilySpace(Space):
    """An unchanged factory model, for which nothing is compiled but the family's kernels."""

    def __init__(self, family: MarginalFamily, own: Parameterisation) -> None:
        self.family, self.parameterisation, self.has_gradient = family, own, True
        self.layout, self.values = own.free, own.values
        self.has_flat_directions = Symmetric.of(family).has_flat_directions and not own.identified

    def density(self, gradient: bool) -> Function:
        return self.with_prior(self.family.likelihood(gradient), gradient)

    def density_in_lanes(self) -> Function | None:
        likelihood = Vectorised.of(self.family).likelihood_in_lanes()
        return likelihood and self.parameterisation.density_in_lanes(likelihood, self.family.prior)

    def prior_density(self, gradient: bool) -> Function:
        return self.with_prior(None, gradient)

    def with_prior(self, likelihood: Function | None, gradient: bool) -> Function:
        return self.parameterisation.density(likelihood, self.family.prior, gradient)

    def maps(self) -> Maps:
        return self.parameterisation.maps()

    def log_jacobian_difference(self, values: Floats) -> Floats:
        if self.parameterisation.is_the_models:
            return super().log_jacobian_difference(values)
        own, models = (jacobian.map(values, 0)[0] for jacobian in self._jacobians)
        return own - models

    @cached_property
    def _jacobians(self) -> tuple[Function, Function]:
        return self.parameterisation.log_jacobian(), self.family.parameterisation.log_jacobian()

    def climb(self, position: Floats) -> Floats:
        objective = self.family.objective(Goal.UNCONSTRAINED)
        climb = Optimiser(objective.ascent, self._constrain.map(position, self.values.size)[1])
        Search(objective, mode_tolerance(objective), 500, Progress("", False)).finish(climb)
        return self._unconstrain.map(climb.position, self.layout.size)[1]
